#include "common/formats/source.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/formats/reading/meaning.h"
#include "common/formats/reading/packed.h"
#include "common/formats/source_state.h"
#include "common/formats/tensors/snapshot.h"
#include "protocol/limits.h"

const char *const source_keys_names[] = {"auto", "string", NULL};
const char *const decimal_names[] = {"auto", "point", "comma", NULL};

static void free_state(struct source_state *state)
{
    while (state) {
        struct source_state *companion = state->companion;
        unpacker_close(&state->layout.unpacker);
        file_close(&state->file);
        for (int part = 0; part < PART_COUNT; part++)
            file_close(&state->layout.files[part]);
        labels_free(&state->layout.labels);
        labels_free(&state->layout.deleted_keys);
        positions_free(&state->layout.positions);
        if (state->layout.free_context)
            state->layout.free_context(state->layout.context);
        free(state);
        state = companion;
    }
}

/* Opens the file and chooses its format. Free `*made` even after a failure. */
static enum status_code find_file(const struct source_options *options, struct source_state **made,
                                  struct status *status)
{
    if (!options->path || !options->path[0])
        return status_fail(status, STATUS_BAD_REQUEST, "path is empty");
    struct source_state *state = *made = calloc(1, sizeof *state);
    if (!state)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate a reader");
    state->file.descriptor = -1;
    for (int part = 0; part < PART_COUNT; part++)
        state->layout.files[part].descriptor = -1;
    state->options = *options;
    state->options.path = state->path;
    snprintf(state->label, sizeof state->label, "%s", options->path);
    const enum status_code code =
        format_find(options, &state->file, state->path, &state->layout, status);
    if (code != STATUS_OK)
        source_name_file(state, status);
    return code;
}

/* With a file of ids, ids_tensor is about that file, and so is id_column. */
static enum status_code find_files(const struct source_options *options, struct source_state **made,
                                   struct status *status)
{
    TRY(find_file(options, made, status));
    if (!options->ids_path)
        return STATUS_OK;
    struct source_options *own = &(*made)->options;
    const struct source_options ids = {.path = options->ids_path,
                                       .ids_tensor = options->ids_tensor,
                                       .keys = options->keys,
                                       .text.id_column = options->text.id_column,
                                       .workers = options->workers,
                                       .roots = options->roots,
                                       .root_count = options->root_count,
                                       .guard = options->guard,
                                       .trusted = options->trusted};
    own->ids_tensor = NULL;
    own->keys = SOURCE_KEYS_AUTO;
    own->text.id_column = (*made)->layout.format->is_text ? "none" : NULL;
    const enum status_code code = find_file(&ids, &(*made)->companion, status);
    if (code != STATUS_OK)
        status_prefix(status, "ids_path: ");
    return code;
}

/* No argument is passed over in silence. */
static enum status_code check_arguments(const struct source_state *state, struct status *status)
{
    const struct source_options *options = &state->options;
    const struct text_options *text = &options->text;
    if (!state->layout.format->list &&
        (options->tensor || options->ids_tensor || options->tags_tensor))
        return status_fail(status, STATUS_BAD_REQUEST,
                           "format %s has no named tensors; leave out tensor, ids_tensor and "
                           "tags_tensor",
                           state->layout.format->name);
    if (!state->layout.format->is_text &&
        (text->id_column || text->label_column || text->skip_columns || text->header_lines.given ||
         text->decimal != DECIMAL_AUTO))
        return status_fail(status, STATUS_BAD_REQUEST,
                           "format %s is not text; leave out id_column, label_column, "
                           "skip_columns, header_lines and decimal",
                           state->layout.format->name);
    return STATUS_OK;
}

static bool has_words(const struct layout *layout)
{
    return layout->labels.bytes > 0 || layout->label_bytes.columns != 0;
}

static enum status_code check_shape(const struct layout *layout,
                                    const struct source_options *options, struct status *status)
{
    const uint64_t most_dim = options->most_dim ? options->most_dim : LIMIT_DIM;
    const struct array *rows = &layout->rows;
    const uint64_t dim = rows->columns;
    if (options->without_rows && dim == 0)
        return STATUS_OK;
    if (dim > most_dim)
        return status_fail(status, STATUS_TOO_LARGE,
                           "its dim is %" PRIu64 ", and the limit is %" PRIu64, dim, most_dim);
    if (layout->ids.columns != 0 && layout->deleted.columns != 0 && !options->delta)
        return status_fail(
            status, STATUS_BAD_FILE,
            "it has both ids and a list of deleted rows, as only a delta may (see merge)");
    if (layout->ids.columns != 0 && layout->label_bytes.columns != 0)
        return status_fail(status, STATUS_BAD_FILE, "it has both ids and labels");
    /* A table with ids of its own can grow, so it may start empty. */
    if (rows->columns == 0 ||
        (rows->rows == 0 && layout->ids.columns == 0 && !layout->words_are_keys))
        return status_fail(status, STATUS_BAD_FILE,
                           "it holds no values: the shape is [%" PRIu64 ", %" PRIu64 "]",
                           rows->rows, rows->columns);
    return STATUS_OK;
}

/* Puts the content of a compressed file in its place. */
static enum status_code unpack(struct source_state *state, struct status *status)
{
    struct unpacker *unpacker = &state->layout.unpacker;
    const struct format *format = state->layout.format;
    struct extent extent = {0, UINT64_MAX};
    if (!unpacker->decoder)
        return STATUS_OK;
    TRY(unpacker_fill(unpacker, FORMAT_MOST_HEADER_BYTES, status));
    if (format->measure && !unpacker->ended)
        TRY(format->measure(format, &unpacker->copy, &extent, status));
    TRY(unpacker_finish(unpacker, extent, &state->file, status));
    unpacker_close(unpacker);
    return STATUS_OK;
}

/* Attributes are read from text as rows are asked for, so it must be kept. */
static bool streams(const struct source_state *state)
{
    const struct source_options *options = &state->options;
    const char *attributes =
        options->attributes ? options->attributes : options->default_attributes;
    return state->layout.format->is_text && !(attributes && attributes[0]);
}

static enum status_code open_companion(struct source_state *state, struct status *status)
{
    TRY(check_arguments(state, status));
    if (!state->layout.format->open_ids)
        return status_fail(status, STATUS_BAD_FILE,
                           "it is %s, but a file of ids is npy, safetensors or text",
                           state->layout.format->name);
    TRY(unpack(state, status));
    return state->layout.format->open_ids(&state->file, &state->options, &state->layout, status);
}

static enum status_code join_companion(struct source_state *state, struct status *status)
{
    struct layout *layout = &state->layout;
    if (layout->ids.columns != 0 || has_words(layout))
        return status_fail(status, STATUS_BAD_REQUEST,
                           "it has ids or words of its own; leave out ids_path");
    struct layout *other = &state->companion->layout;
    other->rows.rows = layout->rows.rows;
    if (open_companion(state->companion, status) != STATUS_OK) {
        source_name_file(state->companion, status);
        return status_prefix(status, "ids_path: ");
    }
    layout->ids = other->ids;
    layout->labels = other->labels;
    other->labels = (struct labels){0};
    if (layout->ids.rows != layout->rows.rows)
        return status_fail(status, STATUS_BAD_FILE,
                           "it has %" PRIu64 " rows, but file \"%s\" has %" PRIu64 " ids",
                           layout->rows.rows, state->companion->label, layout->ids.rows);
    return STATUS_OK;
}

/* A snapshot of a table with string keys has them among its attributes, and ids beside them. */
static enum status_code settle_keys(const struct source_options *options, struct layout *layout,
                                    struct status *status)
{
    if (layout->schema.total > layout->schema.count)
        return layout->ids.columns != 0 && !has_words(layout)
                   ? STATUS_OK
                   : status_fail(status, STATUS_BAD_FILE,
                                 "it has a snapshot's keys, but not their ids, or words too");
    layout->words_are_keys |= options->keys == SOURCE_KEYS_STRING;
    if (!layout->words_are_keys)
        return STATUS_OK;
    if (!has_words(layout) && layout->rows.rows > 0)
        return status_fail(status, STATUS_BAD_FILE,
                           "it has no word for each row, which string keys need (see ids_path)");
    if (layout->ids.columns != 0 || layout->deleted.columns != 0)
        return status_fail(status, STATUS_BAD_FILE,
                           "it has ids or deleted rows, which do not go with string keys");
    return STATUS_OK;
}

static enum status_code open_table(struct source_state *state, struct status *status)
{
    const struct source_options *options = &state->options;
    struct layout *layout = &state->layout;
    TRY(check_arguments(state, status));
    if (!streams(state))
        TRY(unpack(state, status));
    TRY(state->layout.format->open(&state->file, options, layout, status));
    if (options->checksum &&
        (layout->seal.count == 0 || layout->seal.checksum != *options->checksum))
        return status_fail(status, STATUS_BAD_FILE,
                           "it is damaged, or is another file: it has not the expected checksum");
    if (options->attributes && options->attributes[0] && !layout->read_attributes)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "format %s has no attributes; leave them out, or use safetensors or CSV",
                           state->layout.format->name);
    if (options->delta && layout->rows.rows == 0) {
        layout->words_are_keys = options->keys == SOURCE_KEYS_STRING;
        return STATUS_OK;
    }
    if (options->packing != PACKING_NONE)
        TRY(packed_describe(layout_file(layout, PART_ROWS, &state->file), options->packing,
                            options->dim.value, layout, status));
    if (options->dim.given && options->dim.value != layout->rows.columns)
        return status_fail(status, STATUS_BAD_FILE,
                           "dim is %" PRIu64 ", but its rows have %" PRIu64 " values",
                           options->dim.value, layout->rows.columns);
    if (state->companion)
        TRY(join_companion(state, status));
    TRY(settle_keys(state->companion ? &state->companion->options : options, layout, status));
    return check_shape(layout, options, status);
}

static uint64_t count_words(const struct labels *words)
{
    uint64_t count = 0;
    for (uint64_t at = 0; at < words->bytes; at++)
        count += words->text[at] == '\0';
    return count;
}

enum status_code source_open(const struct source_options *options, struct source *source,
                             struct status *status)
{
    *source = (struct source){0};
    enum status_code code = find_files(options, &source->state, status);
    if (code == STATUS_OK && (code = open_table(source->state, status)) != STATUS_OK)
        source_name_file(source->state, status);
    if (code != STATUS_OK) {
        source_close(source);
        return code;
    }
    const struct layout *layout = &source->state->layout;
    source->rows = layout->rows.rows;
    source->dim = (uint32_t)layout->rows.columns;
    source->row_type = layout->packed.format.dim ? layout->packed.format.type
                                                 : element_row_type(layout->rows.element);
    source->deleted = layout->deleted.rows + count_words(&layout->deleted_keys);
    source->stamp = file_stamp(&source->state->file, 0);
    source->has_ids = layout->ids.columns != 0;
    source->has_tags = layout->tags.columns != 0;
    source->has_times = layout->times.columns != 0;
    source->clock_ahead_ns = layout->clock_ahead_ns;
    source->has_labels = has_words(layout) && source->rows > 0;
    source->words_are_keys = layout->words_are_keys;
    source->in_memory = layout_file(layout, PART_ROWS, &source->state->file)->in_memory;
    source->schema = &layout->schema;
    source->positions = &layout->positions;
    source->format = source->state->layout.format->name;
    for (const struct source_state *each = source->state; each; each = each->companion)
        source->meaning = meaning_of_layout(each->layout.format, &each->layout, source->meaning);
    return STATUS_OK;
}

void source_close(struct source *source)
{
    free_state(source->state);
    source->state = NULL;
}

static enum status_code list_tables(const struct source_state *state, struct source_list *list,
                                    struct status *status)
{
    if (!state->layout.format->list)
        return status_fail(status, STATUS_BAD_REQUEST, "format %s holds one table; leave out all",
                           state->layout.format->name);
    if (state->options.delta && state->layout.format != &format_safetensors)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "it is %s, but the deltas of several tables are one safetensors file",
                           state->layout.format->name);
    list->stamp = file_stamp(&state->file, 0);
    if (state->layout.unpacker.decoder)
        return status_fail(
            status, STATUS_BAD_REQUEST,
            "it is compressed, so all would unpack it for each table; unpack it first");
    return state->layout.format->list(&state->file, &state->options, list, status);
}

enum status_code source_list_tables(const struct source_options *options, struct source_list *list,
                                    struct status *status)
{
    struct source_state *state = NULL;
    enum status_code code = find_file(options, &state, status);
    if (code == STATUS_OK && (code = list_tables(state, list, status)) != STATUS_OK)
        source_name_file(state, status);
    free_state(state);
    return code;
}

static void hand_over(struct file *file, struct file *files, size_t *count)
{
    if (file->descriptor >= 0)
        files[(*count)++] = *file;
    file->descriptor = -1;
}

enum status_code source_open_files(const struct source_options *options,
                                   struct file files[SOURCE_MOST_FILES], size_t *count,
                                   struct status *status)
{
    struct source_state *state = NULL;
    *count = 0;
    enum status_code code = find_files(options, &state, status);
    if (code == STATUS_OK &&
        (state->layout.format == &format_safetensors_index ||
         state->layout.format == &format_hugectr) &&
        (code = state->layout.format->open(&state->file, &state->options, &state->layout,
                                           status)) != STATUS_OK)
        source_name_file(state, status);
    for (struct source_state *each = state; code == STATUS_OK && each; each = each->companion) {
        hand_over(&each->file, files, count);
        for (int part = 0; part < PART_COUNT; part++)
            hand_over(&each->layout.files[part], files, count);
    }
    free_state(state);
    return code;
}
