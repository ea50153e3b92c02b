/* Reads the parts of an open source. A read fails if a file has changed since it was opened. */
#include <inttypes.h>

#include "common/formats/source_state.h"
#include "common/formats/tensors/snapshot.h"

static enum status_code check_range(const struct array *array, uint64_t first, uint64_t count,
                                    uint64_t columns, struct status *status)
{
    if (first <= array->rows && count <= array->rows - first && columns == array->columns)
        return STATUS_OK;
    return status_fail(status, STATUS_INTERNAL,
                       "%" PRIu64 " x %" PRIu64 " values from row %" PRIu64
                       " were asked of a file with %" PRIu64 " x %" PRIu64,
                       count, columns, first, array->rows, array->columns);
}

static enum status_code finish_read(const struct source_state *state, enum status_code code,
                                    struct status *status)
{
    if (code == STATUS_OK)
        code = file_check_unchanged(&state->file, status);
    for (int part = 0; part < PART_COUNT && code == STATUS_OK; part++)
        if (state->layout.files[part].descriptor >= 0)
            code = file_check_unchanged(&state->layout.files[part], status);
    return code == STATUS_OK ? STATUS_OK : source_name_file(state, status);
}

enum status_code source_verify(const struct source *source, struct workers *workers,
                               struct status *status)
{
    const struct source_state *state = source->state;
    if (state->layout.seal.count == 0)
        return STATUS_OK;
    return finish_read(state, snapshot_verify(&state->file, &state->layout, workers, status),
                       status);
}

enum status_code source_read_rows(const struct source *source, uint64_t first, uint64_t count,
                                  struct row_format format, void *rows, struct status *status)
{
    const struct source_state *state = source->state;
    const struct layout *layout = &state->layout;
    const struct file *file = layout_file(layout, PART_ROWS, &state->file);
    TRY(check_range(&layout->rows, first, count, format.dim, status));
    const enum status_code code =
        layout->read_rows
            ? layout->read_rows(file, layout, (struct row_range){first, count, format, rows},
                                status)
            : array_read_rows(file, &layout->rows, first, count, format, rows, status);
    return finish_read(state, code, status);
}

static enum status_code read_integers(const struct source_state *state, enum layout_part part,
                                      const struct array *array, uint64_t first, uint64_t count,
                                      uint64_t *values, struct status *status)
{
    const struct layout *layout = &state->layout;
    TRY(check_range(array, first, count, 1, status));
    const enum status_code code =
        part == PART_IDS && layout->read_ids
            ? layout->read_ids(layout_file(layout, PART_ROWS, &state->file), layout, first, count,
                               values, status)
            : array_read_integers(layout_file(layout, part, &state->file), array, first, count,
                                  values, status);
    return finish_read(state, code, status);
}

enum status_code source_read_ids(const struct source *source, uint64_t first, uint64_t count,
                                 uint64_t *ids, struct status *status)
{
    const struct source_state *state =
        source->state->companion ? source->state->companion : source->state;
    return read_integers(state, PART_IDS, &state->layout.ids, first, count, ids, status);
}

enum status_code source_read_tags(const struct source *source, uint64_t first, uint64_t count,
                                  uint64_t *tags, struct status *status)
{
    struct array masks = source->state->layout.tags;
    masks.element.kind = ELEMENT_UNSIGNED; /* A narrow mask's top bit is one tag, not a sign. */
    return read_integers(source->state, PART_TAGS, &masks, first, count, tags, status);
}

enum status_code source_read_times(const struct source *source, uint64_t first, uint64_t count,
                                   uint64_t *times, struct status *status)
{
    const struct source_state *state = source->state;
    TRY(read_integers(state, PART_ROWS, &state->layout.times, first, count, times, status));
    for (uint64_t i = 0; i < count; i++)
        if (times[i] >= SNAPSHOT_TIME_LIMIT)
            return status_fail(status, STATUS_BAD_FILE,
                               "$written[%" PRIu64 "] is %" PRId64 ", which is no write time",
                               first + i, (int64_t)times[i]);
    return STATUS_OK;
}

static enum status_code read_attributes(const struct source_state *state, uint64_t first,
                                        uint64_t count, struct arena *arena,
                                        struct attribute_values *values, struct status *status)
{
    const struct layout *layout = &state->layout;
    const struct schema *schema = &layout->schema;
    for (uint32_t i = 0; i < schema->total; i++)
        values[i] = (struct attribute_values){.number = i, .type = schema->items[i].type};
    TRY(layout->read_attributes(&state->file, layout, first, count, arena, values, status));
    for (uint32_t i = 0; i < schema->total; i++) {
        uint64_t row;
        if (attribute_values_check(&values[i], count, i < schema->count, &row, status) == STATUS_OK)
            continue;
        status->code = status->code == STATUS_TOO_LARGE ? status->code : STATUS_BAD_FILE;
        return status_prefix(status, "attribute \"%s\" of row %" PRIu64, schema->items[i].name,
                             first + row);
    }
    return STATUS_OK;
}

enum status_code source_read_attributes(const struct source *source, uint64_t first, uint64_t count,
                                        struct arena *arena, struct attribute_values *values,
                                        struct status *status)
{
    const struct source_state *state = source->state;
    TRY(check_range(&state->layout.rows, first, count, state->layout.rows.columns, status));
    return finish_read(state, read_attributes(state, first, count, arena, values, status), status);
}

enum status_code source_read_deleted(const struct source *source, uint64_t first, uint64_t count,
                                     uint64_t *ids, struct status *status)
{
    return read_integers(source->state, PART_DELETED, &source->state->layout.deleted, first, count,
                         ids, status);
}

enum status_code source_take_deleted_keys(const struct source *source, struct labels *keys,
                                          struct status *status)
{
    *keys = source->state->layout.deleted_keys;
    source->state->layout.deleted_keys = (struct labels){0};
    return finish_read(source->state, labels_index(keys, source->deleted, status), status);
}

/* In a file of records the rows lie further on than this reckons, but in text they may not. */
void source_forget_rows(const struct source *source, uint64_t end)
{
    const struct layout *layout = &source->state->layout;
    const struct array *rows = &layout->rows;
    const uint64_t stride =
        layout->packed.bytes ? layout->packed.bytes : rows->columns * rows->element.bytes;
    if (!rows->column_major && !layout->read_ids)
        file_forget(layout_file(layout, PART_ROWS, &source->state->file), rows->offset,
                    end * stride);
}

static enum status_code take_labels(struct source_state *state, struct labels *labels,
                                    struct status *status)
{
    const struct array *stored = &state->layout.label_bytes;
    *labels = state->layout.labels;
    state->layout.labels = (struct labels){0};
    if (stored->columns != 0) {
        TRY(labels_extend(labels, stored->rows, status));
        TRY(file_read(&state->file, stored->offset, stored->rows, labels->text, status));
    }
    return labels_index(labels, state->layout.rows.rows, status);
}

enum status_code source_take_labels(const struct source *source, struct labels *labels,
                                    struct status *status)
{
    return finish_read(source->state, take_labels(source->state, labels, status), status);
}
