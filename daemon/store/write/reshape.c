#include "daemon/store/write/reshape.h"

#include "common/base/memory/host_memory.h"
#include "daemon/store/attach/gpu_share.h"
#include "daemon/store/attach/share.h"
#include "daemon/store/device/placement.h"
#include "daemon/store/read_view.h"

#define SPARE_BYTES (UINT64_C(16) << 20)

struct spares {
    struct host_spares host;
    struct resident_spares resident;
};

static enum status_code prepare(const struct reshaping *self, struct host_shape shape,
                                struct spares *spares, struct status *status)
{
    struct store *store = self->store;
    TRY(placement_demote_if_outgrown(self->table, shape, status));
    TRY(placement_prepare(self->table, shape, &spares->resident, status));
    TRY(host_tier_prepare(&self->table->host, shape, &spares->host, store->backend, status));
    return placement_upload_index(self->streams, &spares->host.index, &spares->resident, status);
}

static enum status_code switch_in(const struct reshaping *self, struct host_shape shape,
                                  struct spares *spares, struct status *status)
{
    struct table *table = self->table;
    const bool has_new_index = shape.keys != table->host.index.capacity;
    if (!host_spares_any(&spares->host) && !resident_spares_any(table, &spares->resident)) {
        table->host.capacity = shape.capacity;
        return STATUS_OK;
    }
    table_write_lock(table);
    table_host_lock(table);
    host_tier_switch(&table->host, shape, &spares->host);
    table_host_unlock(table);
    const enum status_code code =
        placement_switch(table, self->streams, has_new_index, &spares->resident, status);
    table_write_unlock(table);
    return code;
}

static enum status_code reshape(const struct reshaping *self, struct host_shape shape,
                                struct status *status)
{
    struct host_tier *host = &self->table->host;
    struct spares spares = {0};
    if (host_tier_has_shape(host, shape))
        return STATUS_OK;
    if (self->unserved && shape.keys != host->index.capacity)
        host_tier_drop_index(host, self->store->backend);
    const uint64_t need = host_tier_need(host, shape);
    if (need > 0)
        TRY(host_memory_check(need, status));
    gpu_shares_fold(self->table);
    enum status_code code = prepare(self, shape, &spares, status);
    if (code == STATUS_OK)
        code = switch_in(self, shape, &spares, status);
    share_follow_arrays(self->table);
    host_tier_trim(host, &spares.host, self->store->backend);
    placement_trim(self->table, &spares.resident);
    gpu_shares_follow_arrays(self->table); /* so that views let go of what was trimmed */
    table_show(self->table);
    return code;
}

/* Large arrays grow in place, which costs little. Small ones are copied, as every index is, so they
 * take larger steps. */
static uint64_t roomy_capacity(const struct host_tier *host, uint64_t rows)
{
    const uint64_t spare = max_u64(rows / 16, min_u64(rows / 4, SPARE_BYTES / host->format.stride));
    return min_u64(rows + spare, SPARSE_MAX_ROWS);
}

static uint64_t roomy_keys(uint64_t keys)
{
    return min_u64(keys + keys / 4, SPARSE_MAX_ROWS);
}

enum status_code reshape_grow(const struct reshaping *reshaping, struct host_shape shape,
                              uint64_t rows, struct status *status)
{
    const struct host_tier *host = &reshaping->table->host;
    const bool index_can_do = rows <= host_index_most_keys(&host->index);
    struct host_shape roomy = shape;
    if (rows > shape.capacity)
        roomy.capacity = max_u64(rows, roomy_capacity(host, shape.capacity));
    if (rows > shape.keys)
        roomy.keys = max_u64(rows, roomy_keys(shape.keys));
    if (reshape(reshaping, roomy, status) == STATUS_OK)
        return STATUS_OK;

    shape.capacity = max_u64(rows, shape.capacity);
    if (host->sparse && (!index_can_do || !host->index.view.entries))
        shape.keys = max_u64(rows, SPARSE_LEAST_CAPACITY);
    if (status->code != STATUS_OUT_OF_MEMORY ||
        (shape.capacity == roomy.capacity && shape.keys == roomy.keys))
        return status->code;
    *status = (struct status){0};
    return reshape(reshaping, shape, status);
}

/* The rows go first, which may be what makes room for the smaller index. */
enum status_code reshape_shrink(const struct reshaping *reshaping, bool spares,
                                struct status *status)
{
    const struct host_tier *host = &reshaping->table->host;
    const uint64_t rows = max_u64(host->row_count, SPARSE_LEAST_CAPACITY);
    struct host_shape shape = host_tier_shape(host);
    shape.capacity = min_u64(shape.capacity, spares ? roomy_capacity(host, rows) : rows);
    TRY(reshape(reshaping, shape, status));
    shape.keys = min_u64(shape.keys, spares ? roomy_keys(rows) : rows);
    return reshape(reshaping, shape, status);
}

/* Only another capacity makes another index. */
enum status_code reshape_reseed(const struct reshaping *reshaping, struct status *status)
{
    struct host_tier *host = &reshaping->table->host;
    struct host_shape shape = host_tier_shape(host);
    shape.keys++;
    host->index.seed_is_spent = true;
    return reshape(reshaping, shape, status);
}

/* No row and no entry changes its number, so the GPU's copies stay as they are. */
enum status_code reshape_share(struct store *store, struct table *table, bool for_gpu,
                               struct status *status)
{
    struct host_tier *host = &table->host;
    const struct host_shape shape = host_tier_shape(host);
    struct host_spares spares = {0};
    struct pages *rows = &host->columns[COLUMN_ROWS];
    const struct pages *other = host->sparse ? &host->index.pages : &host->columns[COLUMN_DELETED];
    const bool was_shared = other->shared;
    const bool keeps_rows = for_gpu && rows->in_pieces;
    if (rows->shared || (keeps_rows && was_shared))
        return STATUS_OK;
    host_tier_set_shared(host, true);
    rows->shared = !keeps_rows;
    const enum status_code code = host_tier_prepare(host, shape, &spares, store->backend, status);
    if (code == STATUS_OK) {
        exclude_all_readers(table);
        table_host_lock(table);
        host_tier_switch(host, shape, &spares);
        table_host_unlock(table);
        table_write_unlock(table);
    } else {
        host_tier_set_shared(host, was_shared);
        rows->shared = false;
    }
    host_tier_trim(host, &spares, store->backend);
    return code;
}
