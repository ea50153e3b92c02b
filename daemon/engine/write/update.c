#include "daemon/engine/write/update.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/base/secret.h"
#include "daemon/engine/keys.h"
#include "daemon/engine/lookup/bounds.h"
#include "daemon/engine/write/delta.h"
#include "daemon/engine/write/update_attributes.h"
#include "daemon/engine/write/write_keys.h"
#include "kernels/rounding.h"

#define PIECE_VALUES 262144
#define NONE UINT32_MAX

static const uint8_t pending_deletion;

struct update {
    struct staging *staging;
    const struct table *table;
    enum update_op op;
    uint64_t version;     /* that it will make */
    struct tensor values; /* where the host reads them */
    uint64_t *ids;        /* distinct */
    uint32_t count;
    uint32_t *first; /* for each distinct id, its first and last position in the request */
    uint32_t *last;
    uint32_t *later; /* for each position, the next with the same id, or NONE */
    uint32_t *set;   /* a hash set of the distinct ids: their places in `ids`, plus 1 */
    uint64_t set_size;
    uint64_t seed;
    const uint8_t **pending_rows; /* for each distinct id, what a pending write gives it, or NULL */
    uint8_t *rows;
    float *buffers; /* two rows of floats for each worker */

    pthread_mutex_t mutex;
    uint64_t bad_value; /* the lowest, counted through all the values */
};

/* Of a row of `values`. Codes are followed by their scale and bias. */
static uint32_t values_width(enum update_op op, const struct table *table)
{
    return table->host.format.dim + (op == UPDATE_CODES ? 2 : 0);
}

static enum status_code check_shapes(const struct request *request, const struct table *table,
                                     const struct limits *limits, struct status *status)
{
    const struct write_args *args = &request->args.write;
    const struct tensor *values = &args->values;
    const uint32_t dim = values_width(args->op, table);
    TRY(staging_check_integers(&args->ids, "ids", status));
    TRY(keys_check(table, &args->ids, "ids", status));
    const uint64_t count = args->ids.shape[0];
    if (count > limits->ids)
        return status_fail(status, STATUS_TOO_LARGE,
                           "the request has %" PRIu64 " ids, but the limit is %" PRIu64, count,
                           limits->ids);
    if (request->kind == REQUEST_DELETE)
        return STATUS_OK;
    if (!tensor_given(values) && !tensor_given(&args->tags) && args->attributes.count == 0)
        return status_fail(status, STATUS_BAD_REQUEST, "update needs values, tags or attributes");
    if (tensor_given(&args->tags)) {
        TRY(staging_check_integers(&args->tags, "tags", status));
        if (args->tags.shape[0] != count)
            return status_fail(status, STATUS_BAD_REQUEST,
                               "tags has %" PRIu64 " masks, but there are %" PRIu64 " ids",
                               args->tags.shape[0], count);
    }
    if (args->op == UPDATE_CODES && !row_has_integer_codes(table->host.format.type))
        return status_fail(status, STATUS_BAD_REQUEST,
                           "op codes needs int8 or int4 rows, but table \"%s\" has %s", table->name,
                           row_type_names[table->host.format.type]);
    const bool fits = values->rank == 2 ? values->shape[0] == count && values->shape[1] == dim
                                        : count <= 1 && values->shape[0] == count * dim;
    if (tensor_given(values) && !fits)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "values has shape [%" PRIu64 ", %" PRIu64 "], but must have [%" PRIu64
                           ", %u]: a row of table \"%s\" for each id",
                           values->rank == 2 ? values->shape[0] : 1,
                           values->shape[values->rank - 1], count, dim, table->name);
    /* Tags or attributes alone would otherwise let a small request copy any number of wide rows. */
    if (count * table->host.format.stride > 4 * limits->message_bytes)
        return status_fail(status, STATUS_TOO_LARGE,
                           "the update covers %" PRIu64 " bytes of rows, but the limit is %" PRIu64,
                           count * table->host.format.stride, 4 * limits->message_bytes);
    return STATUS_OK;
}

static enum status_code check_id(const struct table *table, uint64_t position, int64_t id,
                                 struct status *status)
{
    if (id == ID_PADDING)
        return status_fail(status, STATUS_OUT_OF_BOUNDS,
                           "ids[%" PRIu64 "] is -1, which is padding and cannot be written",
                           position);
    if ((uint64_t)id >= table_id_count(table))
        return bounds_refuse_id(table, "ids", position, id, status);
    return STATUS_OK;
}

/* The entry of the set that has an id, or the free one where it belongs. */
static uint32_t *entry_of(const struct update *update, uint64_t id)
{
    uint64_t at = (mix_u64(id ^ update->seed) >> 32) * update->set_size >> 32;
    while (update->set[at] != 0 && update->ids[update->set[at] - 1] != id)
        at = at + 1 == update->set_size ? 0 : at + 1;
    return &update->set[at];
}

/* Chains the positions of equal ids. */
static enum status_code group_ids(struct update *update, const struct tensor *tensor)
{
    struct staging *staging = update->staging;
    const uint32_t count = (uint32_t)tensor->shape[0];
    const uint64_t size = 2 * (uint64_t)count + 1;
    uint32_t *set = staging_host_alloc(staging, size + 3 * (uint64_t)count, sizeof *set);
    update->ids = set ? staging_take(staging, MEMORY_PINNED, count * sizeof *update->ids) : NULL;
    if (!update->ids)
        return STATUS_OUT_OF_MEMORY;
    update->set = set;
    update->set_size = size;
    update->seed = mix_u64(secret_seed());
    update->first = set + size;
    update->last = update->first + count;
    update->later = update->last + count;
    for (uint32_t position = 0; position < count; position++) {
        const uint64_t id = (uint64_t)tensor_integer(tensor, position);
        TRY(check_id(update->table, position, (int64_t)id, &staging->request->status));
        uint32_t *entry = entry_of(update, id);
        if (*entry == 0) {
            update->ids[update->count] = id;
            update->first[update->count] = position;
            *entry = ++update->count;
        } else {
            update->later[update->last[*entry - 1]] = position;
        }
        update->last[*entry - 1] = position;
        update->later[position] = NONE;
    }
    return STATUS_OK;
}

/* A batch's rows get their write times in its order, so a repeated id must stand where it came
 * last. Otherwise `max_rows` would displace first the rows that are written most often. */
static enum status_code order_by_last(struct update *update, uint32_t positions)
{
    struct {
        uint64_t id;
        uint32_t first;
    } *ending = staging_host_alloc(update->staging, positions, sizeof *ending);
    if (!ending)
        return STATUS_OUT_OF_MEMORY;
    for (uint32_t which = 0; which < update->count; which++) {
        ending[update->last[which]].id = update->ids[which];
        ending[update->last[which]].first = update->first[which];
    }
    memset(update->set, 0, update->set_size * sizeof *update->set);
    for (uint32_t position = 0, which = 0; position < positions; position++) {
        if (update->later[position] != NONE)
            continue;
        update->ids[which] = ending[position].id;
        update->first[which] = ending[position].first;
        update->last[which] = position;
        *entry_of(update, ending[position].id) = ++which;
    }
    return STATUS_OK;
}

static enum status_code find_pending_rows(struct update *update,
                                          const struct pending_write *pending, size_t count)
{
    update->pending_rows =
        staging_host_alloc(update->staging, update->count, sizeof *update->pending_rows);
    if (!update->pending_rows)
        return STATUS_OUT_OF_MEMORY;
    for (const struct pending_write *write = pending; write < pending + count; write++) {
        const struct write_batch *batch = &write->batch;
        for (uint64_t i = 0; write->table == update->table && i < write_batch_ids(batch); i++) {
            const bool is_written = batch->rows && i < batch->count;
            const uint32_t entry = *entry_of(
                update, i < batch->count ? batch->ids[i] : batch->deleted[i - batch->count]);
            if (entry != 0)
                update->pending_rows[entry - 1] =
                    is_written ? batch->rows + i * update->table->host.format.stride
                               : &pending_deletion;
        }
    }
    return STATUS_OK;
}

static void refuse_value(struct update *update, uint32_t position, uint64_t column)
{
    pthread_mutex_lock(&update->mutex);
    update->bad_value = min_u64(
        update->bad_value, (uint64_t)position * values_width(update->op, update->table) + column);
    pthread_mutex_unlock(&update->mutex);
}

static void read_values(struct update *update, uint32_t position, float *values)
{
    const uint32_t dim = values_width(update->op, update->table);
    const uint64_t first = (uint64_t)position * dim;
    tensor_read_floats(&update->values, first, dim, values);
    for (uint32_t i = 0; update->values.dtype == DTYPE_FLOAT64 && i < dim; i++)
        if (isinf(values[i]) && isfinite(tensor_real(&update->values, first + i)))
            refuse_value(update, position, i);
}

static void encode(struct update *update, uint32_t position, const float *values, uint8_t *row)
{
    const struct row_format format = update->table->host.format;
    const int32_t bad = update->op == UPDATE_CODES ? row_encode_codes(format, values, row)
                                                   : row_encode(format, values, row);
    if (bad >= 0)
        refuse_value(update, position, (uint64_t)bad);
}

static const uint8_t *pending_row(const struct update *update, uint32_t which)
{
    return update->pending_rows ? update->pending_rows[which] : NULL;
}

/* These two see the table as it is once the pending writes have been applied. */
static bool has_row(const struct update *update, uint32_t which)
{
    const uint8_t *pending = pending_row(update, which);
    return pending ? pending != &pending_deletion
                   : host_tier_find(&update->table->host, update->ids[which]) != ROW_NONE;
}

static void copy_stored(const struct update *update, uint32_t which, uint8_t *row)
{
    const struct host_tier *host = &update->table->host;
    const uint8_t *pending = pending_row(update, which);
    const uint64_t number = pending ? ROW_NONE : host_tier_find(host, update->ids[which]);
    if (pending && pending != &pending_deletion)
        memcpy(row, pending, host->format.stride);
    else if (number == ROW_NONE)
        memset(row, 0, host->format.stride);
    else if (table_has_rows_at_hand(update->table))
        memcpy(row, host_tier_row(host, number), host->format.stride);
}

/* Stored rows that are not at hand are read ahead, into the places of the new ones. */
static enum status_code read_stored(const struct update *update)
{
    const struct host_tier *host = &update->table->host;
    struct row_place *places = staging_host_alloc(update->staging, update->count, sizeof *places);
    uint64_t count = 0;
    if (!places)
        return STATUS_OUT_OF_MEMORY;
    for (uint32_t which = 0; which < update->count; which++) {
        const uint64_t number = host_tier_find(host, update->ids[which]);
        if (number != ROW_NONE && !pending_row(update, which))
            places[count++] = (struct row_place){
                number, update->ids[which], update->rows + (uint64_t)which * host->format.stride};
    }
    const struct row_reading_ops *reading = update->table->home->reading;
    struct row_pin pin;
    reading->pin(update->table, &pin, false);
    const enum status_code code =
        reading->read(update->table, &pin, places, count, &update->staging->request->status);
    reading->unpin(update->table, &pin);
    return code;
}

/* Only values make a row. After this, the set and the chains of positions are void. */
static void leave_out_missing(struct update *update, struct write_batch *batch)
{
    uint32_t kept = 0;
    for (uint32_t which = 0; which < update->count; which++) {
        if (!has_row(update, which))
            continue;
        update->ids[kept] = update->ids[which];
        update->last[kept] = update->last[which];
        if (update->pending_rows)
            update->pending_rows[kept] = update->pending_rows[which];
        kept++;
    }
    batch->missing = update->count - kept;
    batch->count = update->count = kept;
}

/* Values that a later one replaces are encoded too, so that each is checked. */
static void set_row(struct update *update, uint32_t which, float *values, uint8_t *row)
{
    const struct row_format format = update->table->host.format;
    if (row_holds_dtype(format.type, update->values.dtype)) {
        memcpy(row, (uint8_t *)update->values.data + (uint64_t)update->last[which] * format.stride,
               format.stride);
        return;
    }
    for (uint32_t position = update->first[which]; position != NONE;
         position = update->later[position]) {
        read_values(update, position, values);
        encode(update, position, values, row);
    }
}

/* Sums in float32, in the order of the request, and rounds to the row type once, without bias. */
static void add_row(struct update *update, uint32_t which, float *values, uint8_t *row)
{
    const struct row_format format = update->table->host.format;
    float *sums = values + format.dim;
    copy_stored(update, which, row);
    row_decode(format, row, sums);
    for (uint32_t position = update->first[which]; position != NONE;
         position = update->later[position]) {
        read_values(update, position, values);
        for (uint32_t i = 0; i < format.dim; i++) {
            const float sum = sums[i] + values[i];
            if (isinf(sum) && isfinite(sums[i]) && isfinite(values[i]))
                refuse_value(update, position, i);
            sums[i] = sum;
        }
    }
    const int32_t bad = row_encode_sums(format, sums, update->ids[which], update->version, row);
    if (bad >= 0)
        refuse_value(update, update->last[which], (uint64_t)bad);
}

static void rows_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    struct update *update = context;
    const struct row_format format = update->table->host.format;
    float *values = update->buffers + (uint64_t)slot * 2 * values_width(update->op, update->table);
    for (uint32_t which = (uint32_t)begin; which < end; which++) {
        uint8_t *row = update->rows + (uint64_t)which * format.stride;
        if (!tensor_given(&update->values))
            copy_stored(update, which, row);
        else if (update->op != UPDATE_ADD)
            set_row(update, which, values, row);
        else
            add_row(update, which, values, row);
    }
}

static enum status_code make_rows(struct update *update)
{
    struct staging *staging = update->staging;
    struct workers *workers = staging->lane->device->backend->workers;
    const struct row_format format = update->table->host.format;
    const uint32_t width = values_width(update->op, update->table);
    const uint64_t grain = PIECE_VALUES / format.dim;
    const uint64_t slots = update->count > grain ? workers_count(workers) : 1;
    TRY(staging_to_host(staging, &staging->request->args.write.values, &update->values));
    update->buffers = staging_host_alloc(staging, slots * 2 * width, sizeof(float));
    if (update->buffers)
        update->rows =
            staging_take(staging, MEMORY_PINNED, (uint64_t)update->count * format.stride);
    if (!update->rows)
        return STATUS_OUT_OF_MEMORY;
    if (!table_has_rows_at_hand(update->table) &&
        update_builds_on_rows(&staging->request->args.write))
        TRY(read_stored(update));
    workers_run(workers, update->count, grain, rows_task, update);
    if (update->bad_value == UINT64_MAX)
        return STATUS_OK;
    return status_fail(&staging->request->status, STATUS_BAD_REQUEST,
                       "values[%" PRIu64 "][%" PRIu64
                       "] is %g, %s the %s rows of table \"%s\" cannot hold",
                       update->bad_value / width, update->bad_value % width,
                       tensor_real(&update->values, update->bad_value),
                       update->op == UPDATE_ADD ? "and gives a sum that" : "which",
                       row_type_names[format.type], update->table->name);
}

static enum status_code make_tags(struct update *update, struct write_batch *batch)
{
    struct staging *staging = update->staging;
    struct tensor given;
    TRY(staging_to_host(staging, &staging->request->args.write.tags, &given));
    uint64_t *tags = staging_take(staging, MEMORY_PINNED, update->count * sizeof *tags);
    if (!tags)
        return STATUS_OUT_OF_MEMORY;
    for (uint32_t which = 0; which < update->count; which++) {
        const int64_t mask = tensor_integer(&given, update->last[which]);
        tags[which] = given.dtype == DTYPE_INT32 ? (uint32_t)mask : (uint64_t)mask;
    }
    batch->tags = tags;
    return STATUS_OK;
}

enum status_code update_check_position(const struct write_args *args,
                                       struct source_position *position, struct status *status)
{
    TRY(positions_check(args->source, args->position, position, status));
    if (args->if_position.given && !args->source)
        return status_fail(status, STATUS_BAD_REQUEST, "if_position goes only with a position");
    return STATUS_OK;
}

static enum status_code list_ids(struct update *update, const struct pending_write *pending,
                                 size_t pending_count, struct write_batch *batch)
{
    struct staging *staging = update->staging;
    struct request *request = staging->request;
    struct source_position position;
    struct tensor ids;
    TRY(update_check_position(&request->args.write, &position, &request->status));
    TRY(check_shapes(request, update->table, staging->lane->limits, &request->status));
    TRY(staging_to_host(staging, &request->args.write.ids, &ids));
    TRY(write_keys_to_ids(staging, update->table, pending, pending_count, &ids));
    TRY(group_ids(update, &ids));
    if (update->count < ids.shape[0] && update->table->host.order.kept)
        TRY(order_by_last(update, (uint32_t)ids.shape[0]));
    *batch = (struct write_batch){.ids = update->ids, .count = update->count, .position = position};
    return STATUS_OK;
}

enum status_code update_list_ids(struct staging *staging, const struct table *table,
                                 struct write_batch *batch)
{
    return list_ids(&(struct update){.staging = staging, .table = table}, NULL, 0, batch);
}

enum status_code update_prepare_as(struct staging *staging, const struct table *table,
                                   uint64_t version, const struct pending_write *pending,
                                   size_t pending_count, struct write_batch *batch)
{
    struct request *request = staging->request;
    const struct write_args *args = &request->args.write;
    struct update update = {.staging = staging,
                            .table = table,
                            .op = args->op,
                            .version = version,
                            .mutex = PTHREAD_MUTEX_INITIALIZER,
                            .bad_value = UINT64_MAX};
    TRY(list_ids(&update, pending, pending_count, batch));
    if (request->kind == REQUEST_DELETE)
        return STATUS_OK;
    if (pending_count > 0 && update_builds_on_rows(args))
        TRY(find_pending_rows(&update, pending, pending_count));
    if (!tensor_given(&args->values))
        leave_out_missing(&update, batch);
    if (args->attributes.count > 0 || args->ids.keys)
        TRY(update_take_attributes(staging, table, update.last, update.count, &batch->attributes));
    TRY(write_keys_add(staging, table, update.last, update.count, &batch->attributes));
    TRY(make_rows(&update));
    batch->rows = update.rows;
    return tensor_given(&args->tags) ? make_tags(&update, batch) : STATUS_OK;
}

enum status_code update_prepare(struct staging *staging, const struct table *table,
                                const struct pending_write *pending, size_t pending_count,
                                struct write_batch *batch)
{
    if (staging->request->args.write.delta)
        return delta_prepare(staging, table, pending, pending_count, batch);
    uint64_t version = table->version + 1;
    for (size_t i = 0; i < pending_count; i++)
        version += pending[i].table == table;
    return update_prepare_as(staging, table, version, pending, pending_count, batch);
}
