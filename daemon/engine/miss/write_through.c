/* update and delete in tables that have a backing; see deferred.c. */
#include <inttypes.h>

#include "daemon/engine/miss/deferred.h"
#include "daemon/engine/write/update.h"

/* Its subject is a reference to the table that was found. */
struct write_op {
    struct deferred deferred;
    struct table *table;  /* that, or its successor */
    struct staging batch; /* whose lease lasts for one attempt */
    struct row_set basis;
    struct backing_commit *commit;
};

static struct status *status_of(struct write_op *self)
{
    return &self->deferred.staging.request->status;
}

static enum status_code check_size(const struct table *table, uint64_t bytes, struct status *status)
{
    const uint64_t most = table->backing->ops->most_commit_bytes;
    if (bytes <= most)
        return STATUS_OK;
    return status_fail(status, STATUS_TOO_LARGE,
                       "the write holds %" PRIu64 " bytes, but one to remote table \"%s\" may hold "
                       "%" PRIu64,
                       bytes, table->name, most);
}

/* True if the batch has the basis's ids in their order, but for those that it found missing. */
static bool is_drawn_from(const struct write_batch *batch, const struct row_set *basis)
{
    uint64_t matched = 0;
    for (uint64_t i = 0; i < basis->count && matched < batch->count; i++)
        matched += batch->ids[matched] == basis->ids[i];
    return matched == batch->count && batch->count + batch->missing == basis->count;
}

/* The backing's rows stand in for the table's, as two pending writes: all of the basis, and then a
 * deletion of its ids that have no row. */
static enum status_code stand_in(struct write_op *self, const struct row_set *basis,
                                 struct pending_write stored[2])
{
    struct row_set absent;
    TRY(row_set_list_absent(basis, &self->batch.lease, &absent, status_of(self)));
    stored[0] = (struct pending_write){.table = self->table, .batch = row_set_batch(basis, false)};
    stored[1] =
        (struct pending_write){.table = self->table, .batch = row_set_batch(&absent, false)};
    return STATUS_OK;
}

/* Each sidecar counts versions of its own, so sums are rounded by the backing's count: as in a
 * local table that began at version 1, and has had the same writes. */
static uint64_t fleet_version(const struct backing_commit *commit)
{
    return 1 + commit->basis_writes + 1;
}

/* Fails `conflict` if the table has been replaced. */
static enum status_code encode(struct write_op *self, const struct row_set *basis)
{
    struct table *table = self->table;
    struct write_batch *batch = &self->commit->batch;
    struct pending_write stored[2];
    lease_end(&self->batch.lease);
    if (basis)
        TRY(stand_in(self, basis, stored));
    table_read_lock(table, TABLE_SLOW);
    enum status_code code = table->successor
                                ? status_fail(status_of(self), STATUS_CONFLICT, "replaced")
                                : table_check_alive(table, status_of(self));
    if (code == STATUS_OK)
        code = update_prepare_as(&self->batch, table, fleet_version(self->commit),
                                 basis ? stored : NULL, basis ? 2 : 0, batch);
    table_read_unlock(table, TABLE_SLOW);
    TRY(code);
    if (basis && !is_drawn_from(batch, basis))
        return status_fail(status_of(self), STATUS_BAD_REQUEST,
                           "ids changed while they were in use");
    return check_size(table, write_batch_bytes(table, batch), status_of(self));
}

static enum status_code list_basis(struct write_op *self)
{
    const uint32_t stride = self->table->host.format.stride;
    struct write_batch listed;
    TRY(update_list_ids(&self->batch, self->table, &listed));
    TRY(check_size(self->table, listed.count * (sizeof *listed.ids + stride), status_of(self)));
    TRY(row_set_open(&self->basis, listed.count, stride, &self->deferred.staging.lease,
                     status_of(self)));
    for (uint64_t i = 0; i < listed.count; i++)
        row_set_add(&self->basis, listed.ids[i]);
    self->commit->basis = &self->basis;
    return STATUS_OK;
}

static void compute(struct deferred *deferred)
{
    struct write_op *self = (struct write_op *)deferred;
    if (encode(self, &self->basis) != STATUS_OK)
        self->commit->status = *status_of(self);
    self->table->backing->ops->commit(self->commit);
}

static void hand_back(struct backing_commit *commit)
{
    if (commit->finished)
        deferred_answer(commit->context);
    else
        deferred_continue(commit->context, compute);
}

static void ask_write(struct deferred *deferred)
{
    struct write_op *self = (struct write_op *)deferred;
    const struct request *request = deferred->staging.request;
    const struct write_args *args = &request->args.write;
    const bool builds_on_rows = request->kind == REQUEST_UPDATE && update_builds_on_rows(args);
    self->table = deferred->subject;
    self->batch = deferred->staging;
    self->commit = staging_host_alloc(&self->batch, 1, self->table->backing->ops->commit_size);
    enum status_code code = STATUS_CONFLICT;
    while (self->commit && code == STATUS_CONFLICT) {
        status_of(self)->code = STATUS_OK;
        if (deferred_follow(deferred, &self->table, args->table.if_generation) != STATUS_OK)
            return;
        *self->commit = (struct backing_commit){.table = self->table,
                                                .if_position = args->if_position,
                                                .hand_back = hand_back,
                                                .context = self};
        code = builds_on_rows ? list_basis(self) : encode(self, NULL);
    }
    if (code != STATUS_OK)
        return;
    deferred->awaited++;
    self->table->backing->ops->commit(self->commit);
}

static bool resume_write(struct deferred *deferred)
{
    struct write_op *self = (struct write_op *)deferred;
    struct request *request = deferred->staging.request;
    lease_end(&self->batch.lease);
    if (self->commit && self->commit->finished) {
        const bool refused_here = request->status.code != STATUS_OK;
        request->status = self->commit->status;
        if (request->status.code == STATUS_CONFLICT && !self->commit->misplaced)
            return false;
        if (request->status.code != STATUS_OK && !refused_here)
            backing_blame(self->table->name, &request->status);
        request->result.write = (struct write_result){
            .version = self->commit->version,
            .generation = self->table->generation,
            .dim = self->table->host.format.dim,
            .missing = self->commit->repeated ? 0 : self->commit->batch.missing,
            .repeated = self->commit->repeated};
    }
    table_release(deferred->subject);
    request_finish(request, request->status.code);
    return true;
}

void write_through(struct lane *lane, struct request *request, struct table *table)
{
    static const struct deferred_kind kind = {
        .size = sizeof(struct write_op), .ask = ask_write, .resume = resume_write};
    if (deferred_start(lane, request, &kind, table))
        return;
    table_release(table);
    request_finish(request, request->status.code);
}
