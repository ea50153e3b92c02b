/* From a delta to a batch for one table: its ids checked, its rows in the table's type, and its
 * attributes by the table's numbers. Nothing is changed here. */
#include <inttypes.h>
#include <string.h>

#include "common/base/secret.h"
#include "daemon/engine/lookup/bounds.h"
#include "daemon/engine/write/delta.h"
#include "daemon/engine/write/update.h"
#include "daemon/engine/write/write_keys.h"
#include "daemon/store/host/keys.h"

#define PIECE_VALUES 262144
#define PREFETCH_DISTANCE 16
#define SHOWN_BYTES 100

struct preparing {
    struct staging *staging;
    const struct table *table;
    const struct delta *delta;
    struct status *status;
    uint64_t *ids; /* of the rows, and then of the deletions */
    uint64_t total;
};

static enum status_code check_bounds(const struct preparing *self)
{
    const uint64_t count = self->delta->count;
    const uint64_t end = table_id_count(self->table);
    for (uint64_t i = 0; i < self->total; i++) {
        const char *name = i < count ? "ids" : "deleted";
        const uint64_t place = i < count ? i : i - count;
        if ((int64_t)self->ids[i] == ID_PADDING)
            return status_fail(self->status, STATUS_OUT_OF_BOUNDS,
                               "%s[%" PRIu64 "] is -1, which is padding and cannot be written",
                               name, place);
        if (self->ids[i] >= end)
            return bounds_refuse_id(self->table, name, place, (int64_t)self->ids[i], self->status);
        if (self->delta->keys && i < count && self->ids[i] == KEY_MISSING)
            return status_fail(self->status, STATUS_CONFLICT,
                               "the key of row %" PRIu64 KEY_NO_PLACE, i);
    }
    return STATUS_OK;
}

static enum status_code refuse_repeat(const struct preparing *self, uint64_t row, uint64_t again)
{
    const struct slice *keys = self->delta->keys;
    if (keys)
        status_set(self->status, STATUS_BAD_FILE, "the key \"%.*s\"",
                   (int)min_u64(slice_length(keys[row]), SHOWN_BYTES), keys[row].start);
    else
        status_set(self->status, STATUS_BAD_FILE, "id %" PRId64, (int64_t)self->ids[row]);
    if (again < self->delta->count)
        return status_prefix(self->status, "rows %" PRIu64 " and %" PRIu64 " both have ", row,
                             again);
    return status_prefix(self->status, "the delta both deletes and, in row %" PRIu64 ", writes ",
                         row);
}

/* A hash set of the ids that have been kept: their places, plus 1. Clearing the memory of an
 * id_map would take longer than the second load does. */
struct id_set {
    uint32_t *places;
    uint64_t size;
    uint64_t seed;
};

static uint64_t home_of(struct id_set set, uint64_t id)
{
    return (mix_u64(id ^ set.seed) >> 32) * set.size >> 32;
}

/* A deletion that comes again is left out. */
static enum status_code keep_distinct(struct preparing *self, struct id_set set)
{
    uint64_t *ids = self->ids;
    uint32_t kept = 0;
    for (uint64_t i = 0; i < self->total; i++) {
        const uint64_t later = ids[min_u64(i + PREFETCH_DISTANCE, self->total - 1)];
        __builtin_prefetch(&set.places[home_of(set, later)], 1);
        uint64_t at = home_of(set, ids[i]);
        while (set.places[at] != 0 && ids[set.places[at] - 1] != ids[i])
            at = at + 1 == set.size ? 0 : at + 1;
        if (set.places[at] == 0) {
            ids[kept] = ids[i];
            set.places[at] = ++kept;
        } else if (set.places[at] <= self->delta->count) {
            return refuse_repeat(self, set.places[at] - 1, i);
        }
    }
    self->total = kept;
    return STATUS_OK;
}

static enum status_code take_ids(struct preparing *self, const struct pending_write *pending,
                                 size_t pending_count)
{
    struct tensor ids = self->staging->request->args.write.ids;
    TRY(write_keys_to_ids(self->staging, self->table, pending, pending_count, &ids));
    self->ids = staging_take(self->staging, MEMORY_PINNED, self->total * sizeof *self->ids);
    if (!self->ids)
        return self->status->code;
    memcpy(self->ids, ids.data, self->total * sizeof *self->ids);
    TRY(check_bounds(self));
    struct id_set set = {.size = min_u64(3 * self->total + 1, UINT32_MAX),
                         .seed = mix_u64(secret_seed())};
    set.places = staging_host_alloc(self->staging, set.size, sizeof *set.places);
    return set.places ? keep_distinct(self, set) : self->status->code;
}

static enum status_code add_keys(const struct preparing *self, struct attribute_batch *batch)
{
    const uint32_t count = (uint32_t)self->delta->count;
    uint32_t *positions = staging_host_alloc(self->staging, count, sizeof *positions);
    if (!positions)
        return self->status->code;
    for (uint32_t i = 0; i < count; i++)
        positions[i] = i;
    return write_keys_add(self->staging, self->table, positions, count, batch);
}

static enum status_code take_attributes(const struct preparing *self, struct attribute_batch *batch)
{
    const struct schema *given = &self->delta->schema;
    const struct schema *schema = self->table->host.schema;
    struct attribute_values *items =
        staging_host_alloc(self->staging, given->count + 1, sizeof *items);
    if (!items)
        return self->status->code;
    for (uint32_t i = 0; i < given->count; i++) {
        const struct attribute *attribute = &given->items[i];
        const int number = schema_find(schema, attribute->name, strlen(attribute->name));
        if (number < 0 || schema->items[number].type != attribute->type)
            return status_fail(self->status, STATUS_BAD_REQUEST,
                               "the delta has the attribute \"%s\" (%s), but table \"%s\" has not",
                               attribute->name, attribute_type_names[attribute->type],
                               self->table->name);
        items[i] = self->delta->attributes[i];
        items[i].number = (uint32_t)number;
    }
    *batch = (struct attribute_batch){items, given->count};
    return self->delta->keys ? add_keys(self, batch) : STATUS_OK;
}

struct conversion {
    const struct delta *delta;
    struct row_format format;
    uint8_t *rows;
    float *buffers;             /* a row for each worker */
    _Atomic uint64_t bad_value; /* the lowest, counted through all the values */
};

static void convert_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    struct conversion *self = context;
    const struct row_format from = self->delta->format;
    float *values = self->buffers + (uint64_t)slot * from.dim;
    for (uint64_t row = begin; row < end; row++) {
        row_decode(from, self->delta->rows + row * from.stride, values);
        const int32_t column =
            row_encode(self->format, values, self->rows + row * self->format.stride);
        const uint64_t bad = column < 0 ? UINT64_MAX : row * from.dim + (uint64_t)column;
        uint64_t lowest = self->bad_value;
        while (bad < lowest && !atomic_compare_exchange_weak(&self->bad_value, &lowest, bad))
            ;
    }
}

static enum status_code convert_rows(const struct preparing *self, const uint8_t **rows)
{
    const struct delta *delta = self->delta;
    const struct row_format format = self->table->host.format;
    struct workers *workers = self->staging->lane->device->backend->workers;
    struct conversion job = {.delta = delta, .format = format, .bad_value = UINT64_MAX};
    job.buffers = staging_host_alloc(self->staging, (uint64_t)workers_count(workers) * format.dim,
                                     sizeof(float));
    if (job.buffers)
        job.rows = staging_take(self->staging, MEMORY_PINNED, delta->count * format.stride);
    if (!(*rows = job.rows))
        return self->status->code;
    workers_run(workers, delta->count, PIECE_VALUES / format.dim, convert_task, &job);
    if (job.bad_value == UINT64_MAX)
        return STATUS_OK;
    const uint64_t row = job.bad_value / format.dim;
    const uint64_t column = job.bad_value % format.dim;
    row_decode(delta->format, delta->rows + row * delta->format.stride, job.buffers);
    return status_fail(
        self->status, STATUS_BAD_REQUEST,
        "rows[%" PRIu64 "][%" PRIu64 "] is %g, which the %s rows of table \"%s\" cannot hold", row,
        column, job.buffers[column], row_type_names[format.type], self->table->name);
}

enum status_code delta_prepare(struct staging *staging, const struct table *table,
                               const struct pending_write *pending, size_t pending_count,
                               struct write_batch *batch)
{
    const struct delta *delta = staging->request->args.write.delta;
    struct preparing self = {.staging = staging,
                             .table = table,
                             .delta = delta,
                             .status = &staging->request->status,
                             .total = delta->count + delta->deleted_count};
    TRY(delta_check_fit(table, delta->keys != NULL, delta->format.dim, self.status));
    TRY(take_ids(&self, pending, pending_count));
    *batch = (struct write_batch){.ids = self.ids, .count = self.total};
    TRY(update_check_position(&staging->request->args.write, &batch->position, self.status));
    if (delta->count == 0)
        return STATUS_OK;
    batch->count = delta->count;
    batch->rows = delta->rows;
    batch->tags = delta->tags;
    batch->deleted = self.ids + delta->count;
    batch->deleted_count = self.total - delta->count;
    TRY(take_attributes(&self, &batch->attributes));
    return delta->format.type == table->host.format.type ? STATUS_OK
                                                         : convert_rows(&self, &batch->rows);
}
