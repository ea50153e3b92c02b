#include "daemon/engine/write/delta.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/memory/host_memory.h"
#include "daemon/store/host/keys.h"

#define PIECE_BYTES (UINT64_C(2) << 20)
#define MOST_IDS (SPARSE_MAX_ROWS - 1) /* that an overlay can number */

struct reading {
    const struct source *source;
    struct delta *delta;
    const struct store *store;
};

static enum status_code read_piece(void *context, uint64_t first, uint64_t end,
                                   struct status *status)
{
    const struct reading *reading = context;
    const uint64_t count = end - first;
    const struct source *source = reading->source;
    const struct delta *delta = reading->delta;
    if (reading->store->closing)
        return status_fail(status, STATUS_UNAVAILABLE, "the daemon is stopping");
    if (delta->ids)
        TRY(source_read_ids(source, first, count, delta->ids + first, status));
    if (delta->tags)
        TRY(source_read_tags(source, first, count, delta->tags + first, status));
    return source_read_rows(source, first, count, delta->format,
                            delta->rows + first * delta->format.stride, status);
}

static enum status_code read_rows(struct lane *lane, const struct source *source,
                                  struct delta *delta, struct status *status)
{
    struct reading reading = {.source = source, .delta = delta, .store = lane->store};
    struct lease *lease = &delta->lease;
    delta->format = row_format_of(source->row_type, source->dim);
    delta->rows = lease_take(lease, MEMORY_PINNED, delta->count * delta->format.stride, status);
    if (delta->rows && source->has_tags)
        delta->tags = lease_take(lease, MEMORY_PINNED, delta->count * sizeof *delta->tags, status);
    if (!delta->rows || (source->has_tags && !delta->tags))
        return status->code;
    TRY(workers_try(lane->device->backend->workers, delta->count,
                    divide_up(PIECE_BYTES, delta->format.stride), read_piece, &reading, status));
    delta->schema = *source->schema;
    if (delta->schema.total == 0)
        return STATUS_OK;
    return source_read_attributes(source, 0, delta->count, &delta->arena, delta->attributes,
                                  status);
}

/* A snapshot has its keys as its last attribute. */
static struct slice key_of_row(const struct delta *delta, uint64_t row)
{
    if (delta->schema.total == delta->schema.count)
        return labels_name(&delta->words, row);
    const struct attribute_values *keys = &delta->attributes[delta->schema.count];
    const char *text = keys->data;
    return keys->present[row]
               ? (struct slice){text + keys->strings[row], text + keys->strings[row + 1]}
               : (struct slice){0};
}

static enum status_code read_keys(const struct source *source, struct delta *delta,
                                  struct status *status)
{
    if (source->has_labels)
        TRY(source_take_labels(source, &delta->words, status));
    if (delta->deleted_count > 0)
        TRY(source_take_deleted_keys(source, &delta->deleted_words, status));
    for (uint64_t i = 0; i < delta->count + delta->deleted_count; i++) {
        const bool is_row = i < delta->count;
        const uint64_t place = is_row ? i : i - delta->count;
        delta->keys[i] = is_row ? key_of_row(delta, i) : labels_name(&delta->deleted_words, place);
        if (!delta->keys[i].start)
            return status_fail(status, STATUS_BAD_FILE, "row %" PRIu64 " has no key", i);
        if (key_check(delta->keys[i], status) != STATUS_OK) {
            status->code = STATUS_BAD_FILE;
            return status_prefix(status, "the key of %s %" PRIu64, is_row ? "row" : "deletion",
                                 place);
        }
    }
    return STATUS_OK;
}

enum status_code delta_check_fit(const struct table *table, bool keyed, uint32_t dim,
                                 struct status *status)
{
    if (dim != 0 && dim != table->host.format.dim)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "the delta's rows have %u values, but those of table \"%s\" have %u",
                           dim, table->name, table->host.format.dim);
    if (keyed != table->host.keyed)
        return status_fail(status, STATUS_BAD_REQUEST, "the delta has %s, but table \"%s\" has %s",
                           keyed ? "string keys" : "ids", table->name,
                           keyed ? "ids" : "string keys");
    return STATUS_OK;
}

static enum status_code check_source(const struct source *source, const struct table *table,
                                     struct status *status)
{
    const bool keyed = source->words_are_keys || source->schema->total > source->schema->count;
    if (source->rows > 0 && !keyed && !source->has_ids)
        return status_fail(status, STATUS_BAD_FILE,
                           "a delta needs an id for each row, and this file has none (see "
                           "ids_tensor, ids_path and id_column)");
    if (source->rows > MOST_IDS || source->deleted > MOST_IDS - source->rows)
        return status_fail(status, STATUS_TOO_LARGE, "a delta has at most %" PRIu64 " ids",
                           MOST_IDS);
    return delta_check_fit(table, keyed, source->rows > 0 ? source->dim : 0, status);
}

static enum status_code read_source(struct lane *lane, const struct source *source,
                                    const struct table *table, struct delta *delta,
                                    struct status *status)
{
    TRY(check_source(source, table, status));
    TRY(host_memory_check(source->rows * row_format_of(source->row_type, source->dim).stride,
                          status));
    TRY(source_verify(source, lane->device->backend->workers, status));
    delta->count = source->rows;
    delta->deleted_count = source->deleted;
    delta->stamp = source->stamp;
    const bool keyed = table->host.keyed;
    void *names = arena_alloc(&delta->arena, delta->count + delta->deleted_count + 1,
                              keyed ? sizeof *delta->keys : sizeof *delta->ids);
    if (!names)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate the delta's ids");
    delta->keys = keyed ? names : NULL;
    delta->ids = keyed ? NULL : names;
    if (delta->count > 0)
        TRY(read_rows(lane, source, delta, status));
    if (keyed)
        return read_keys(source, delta, status);
    if (delta->deleted_count == 0)
        return STATUS_OK;
    return source_read_deleted(source, 0, delta->deleted_count, delta->ids + delta->count, status);
}

enum status_code delta_read(struct lane *lane, const struct source_options *file,
                            const struct table *table, struct delta **delta, struct status *status)
{
    struct source_options options = *file;
    struct schema_text attributes;
    struct source source;
    schema_print(table->host.schema, &attributes);
    options.delta = true;
    options.default_attributes = attributes.text;
    options.keys = table->host.keyed ? SOURCE_KEYS_STRING : options.keys;
    if (!(*delta = calloc(1, sizeof **delta)))
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate a delta");
    (*delta)->references = 1;
    (*delta)->lease.scratch = lane->scratch;
    enum status_code code = source_open(&options, &source, status);
    if (code == STATUS_OK)
        code = read_source(lane, &source, table, *delta, status);
    source_close(&source);
    if (code != STATUS_OK) {
        delta_release(*delta);
        *delta = NULL;
    }
    return code;
}

struct delta *delta_retain(struct delta *delta)
{
    delta->references++;
    return delta;
}

void delta_release(struct delta *delta)
{
    if (!delta || --delta->references > 0)
        return;
    lease_end(&delta->lease);
    arena_clear(&delta->arena);
    labels_free(&delta->words);
    labels_free(&delta->deleted_words);
    free(delta);
}

uint64_t delta_bytes(const struct delta *delta)
{
    return delta->lease.bytes + (delta->count + delta->deleted_count) * sizeof *delta->ids +
           delta->words.bytes + delta->deleted_words.bytes;
}

void delta_give(struct delta *delta, struct write_args *args)
{
    args->delta = delta;
    args->ids = (struct tensor){.dtype = DTYPE_INT64,
                                .rank = 1,
                                .shape = {delta->count + delta->deleted_count},
                                .data = delta->ids,
                                .keys = delta->keys};
}
