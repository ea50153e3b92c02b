#include "daemon/formats/source.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/formats/roots.h"
#include "daemon/formats/snapshot.h"
#include "protocol/limits.h"

struct source_state {
    struct file file;
    struct layout layout;
    char label[256]; /* the path, short enough to leave room in a message for the cause */
};

/* In the order in which they are tried: the surest signature first. */
static const struct format *const formats[] = {&format_npy, &format_safetensors, NULL};

/* Files that people mistake for a table. */
static const struct {
    const char *start;
    const char *advice;
} lookalikes[] = {
    {"version https://git-lfs", "a Git LFS pointer; fetch the real file with git lfs pull"},
    {"PK\3\4", "a zip archive, as .npz and .pt files are; save the table as .npy or safetensors"},
    {"\x1f\x8b", "compressed with gzip; unpack it first"},
    {"\3757zXZ", "compressed with xz; unpack it first"},
    {"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it first"},
};

static enum status_code list_formats(struct status *status)
{
    for (const struct format *const *format = formats; *format; format++) {
        const size_t length = strlen(status->message);
        snprintf(status->message + length, sizeof status->message - length, "%s%s",
                 format == formats ? "; the formats are " : ", ", (*format)->name);
    }
    return status->code;
}

static enum status_code refuse_content(const char *head, struct status *status)
{
    for (size_t i = 0; i < sizeof lookalikes / sizeof *lookalikes; i++)
        if (strncmp(head, lookalikes[i].start, strlen(lookalikes[i].start)) == 0)
            return status_fail(status, STATUS_BAD_FILE, "it is %s", lookalikes[i].advice);
    status_set(status, STATUS_BAD_FILE, "its first bytes are those of no known format");
    return list_formats(status);
}

static const struct format *choose_format(const char *name, const char *head)
{
    const struct format *const *format = formats;
    while (*format && !(name ? strcmp(name, (*format)->name) == 0 : (*format)->recognise(head)))
        format++;
    return *format;
}

static enum status_code read_layout(struct source_state *state,
                                    const struct source_options *options, struct status *status)
{
    char head[FORMAT_HEAD_BYTES] = {0};
    if (state->file.bytes == 0)
        return status_fail(status, STATUS_BAD_FILE, "it is empty");
    TRY(file_read(&state->file, 0, min_u64(sizeof head, state->file.bytes), head, status));
    const struct format *format = choose_format(options->format, head);
    if (!format && !options->format)
        return refuse_content(head, status);
    if (!format) {
        status_set(status, STATUS_BAD_REQUEST, "format \"%.64s\" is unknown", options->format);
        return list_formats(status);
    }
    if (!format->recognise(head))
        return status_fail(status, STATUS_BAD_FILE, "its first bytes are not those of format %s",
                           format->name);
    if (!format->names_tensors && (options->tensor || options->ids_tensor || options->tags_tensor))
        return status_fail(status, STATUS_BAD_REQUEST,
                           "format %s has no named tensors; leave out tensor, ids_tensor and "
                           "tags_tensor",
                           format->name);
    return format->open(&state->file, options, &state->layout, status);
}

static enum status_code check_shape(const struct layout *layout, uint64_t most_dim,
                                    struct status *status)
{
    const struct array *rows = &layout->rows;
    const uint64_t dim = layout->packed.dim ? layout->packed.dim : rows->columns;
    if (dim > most_dim)
        return status_fail(status, STATUS_TOO_LARGE,
                           "its dim is %" PRIu64 ", and the limit is %" PRIu64, dim, most_dim);
    if (layout->ids.columns != 0 && layout->deleted.columns != 0)
        return status_fail(status, STATUS_BAD_FILE, "it has both ids and a list of deleted rows");
    /* A table with ids of its own can grow, so it may start empty. */
    if (rows->columns == 0 || (rows->rows == 0 && layout->ids.columns == 0))
        return status_fail(status, STATUS_BAD_FILE,
                           "it holds no values: the shape is [%" PRIu64 ", %" PRIu64 "]",
                           rows->rows, rows->columns);
    return STATUS_OK;
}

static enum status_code open_state(struct source_state *state, const struct source_options *options,
                                   struct status *status)
{
    if (options->trusted)
        TRY(file_open(AT_FDCWD, options->path, true, &state->file, status));
    else
        TRY(roots_open(options->roots, options->root_count, options->path, &state->file, status));
    TRY(read_layout(state, options, status));
    if (options->checksum &&
        (state->layout.seal.count == 0 || state->layout.seal.checksum != *options->checksum))
        return status_fail(status, STATUS_BAD_FILE,
                           "it is damaged, or is another file: it has not the expected checksum");
    return check_shape(&state->layout, options->most_dim ? options->most_dim : LIMIT_DIM, status);
}

static enum status_code name_file(const struct source_state *state, struct status *status)
{
    return status_prefix(status, "file \"%s\": ", state->label);
}

enum status_code source_open(const struct source_options *options, struct source *source,
                             struct status *status)
{
    *source = (struct source){0};
    if (!options->path || !options->path[0])
        return status_fail(status, STATUS_BAD_REQUEST, "path is empty");
    struct source_state *state = calloc(1, sizeof *state);
    if (!state)
        return file_fail(ENOMEM, status);
    source->state = state;
    state->file.descriptor = -1;
    snprintf(state->label, sizeof state->label, "%s", options->path);
    if (open_state(state, options, status) != STATUS_OK) {
        name_file(state, status);
        source_close(source);
        return status->code;
    }
    source->rows = state->layout.rows.rows;
    const struct row_format packed = state->layout.packed;
    source->dim = packed.dim ? packed.dim : (uint32_t)state->layout.rows.columns;
    source->row_type = packed.dim ? packed.type : element_row_type(state->layout.rows.element);
    source->deleted = state->layout.deleted.rows;
    source->has_ids = state->layout.ids.columns != 0;
    source->has_tags = state->layout.tags.columns != 0;
    return STATUS_OK;
}

void source_close(struct source *source)
{
    if (source->state)
        file_close(&source->state->file);
    free(source->state);
    source->state = NULL;
}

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
    return code == STATUS_OK ? STATUS_OK : name_file(state, status);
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
    const struct array *array = &state->layout.rows;
    const struct row_format packed = state->layout.packed;
    TRY(check_range(array, first, count, packed.dim == format.dim ? packed.stride : format.dim,
                    status));
    const enum status_code code =
        packed.dim
            ? snapshot_read_packed(&state->file, &state->layout, first, count, format, rows, status)
            : array_read_rows(&state->file, array, first, count, format, rows, status);
    return finish_read(state, code, status);
}

static enum status_code read_integers(const struct source_state *state, const struct array *array,
                                      uint64_t first, uint64_t count, uint64_t *values,
                                      struct status *status)
{
    TRY(check_range(array, first, count, 1, status));
    return finish_read(
        state, array_read_integers(&state->file, array, first, count, values, status), status);
}

enum status_code source_read_ids(const struct source *source, uint64_t first, uint64_t count,
                                 uint64_t *ids, struct status *status)
{
    return read_integers(source->state, &source->state->layout.ids, first, count, ids, status);
}

enum status_code source_read_tags(const struct source *source, uint64_t first, uint64_t count,
                                  uint64_t *tags, struct status *status)
{
    struct array masks = source->state->layout.tags;
    masks.element.kind = ELEMENT_UNSIGNED; /* A narrow mask's top bit is one tag, not a sign. */
    return read_integers(source->state, &masks, first, count, tags, status);
}

enum status_code source_read_deleted(const struct source *source, uint64_t first, uint64_t count,
                                     uint64_t *ids, struct status *status)
{
    return read_integers(source->state, &source->state->layout.deleted, first, count, ids, status);
}
