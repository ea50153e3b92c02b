/* Tables as text, a row a line: CSV, TSV, GloVe, and the text of word2vec and fastText. They differ
 * only in their dialect. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/formats/reading/meaning.h"
#include "common/formats/text/cells.h"
#include "common/formats/text/encoding.h"
#include "common/formats/text/index.h"
#include "common/formats/text/keys.h"
#include "common/formats/text/stream.h"

struct text_reader {
    struct dialect dialect;
    struct text_index index;
};

static bool recognise(const char *head, uint64_t bytes)
{
    if (encoding_start(head, bytes) > 0)
        return true;
    size_t controls = 0;
    const size_t length = min_u64(bytes, FORMAT_HEAD_BYTES);
    for (size_t i = 0; i < length; i++)
        controls += iscntrl((unsigned char)head[i]) && !isspace((unsigned char)head[i]);
    /* A vocabulary may have a few. */
    return controls * 50 <= length && !memchr(head, '\0', length);
}

static enum status_code decode_row(void *context, struct window *window, uint64_t row,
                                   float *values, struct status *status)
{
    (void)window, (void)row;
    struct text_cursor *cursor = context;
    struct slice line;
    TRY(text_cursor_next(cursor, &line, status));
    if (text_row_values(cursor->dialect, line, values, status) != STATUS_OK)
        return lines_blame(&cursor->lines, status);
    return STATUS_OK;
}

static enum status_code read_rows(const struct file *file, const struct layout *layout,
                                  struct row_range range, struct status *status)
{
    const struct text_reader *reader = layout->context;
    struct text_cursor cursor;
    const enum status_code code =
        text_cursor_open(file, &reader->dialect, &reader->index, range.first, &cursor, status);
    if (code == STATUS_OK)
        return records_read(&cursor.lines.window, range, decode_row, &cursor, status);
    window_close(&cursor.lines.window);
    return code;
}

static enum status_code read_ids(const struct file *file, const struct layout *layout,
                                 uint64_t first, uint64_t count, uint64_t *ids,
                                 struct status *status)
{
    const struct text_reader *reader = layout->context;
    struct text_cursor cursor;
    enum status_code code =
        text_cursor_open(file, &reader->dialect, &reader->index, first, &cursor, status);
    for (uint64_t i = 0; i < count && code == STATUS_OK; i++) {
        struct slice line;
        code = text_cursor_next(&cursor, &line, status);
        if (code == STATUS_OK && text_row_id(cursor.dialect, line, &ids[i], status) != STATUS_OK)
            code = lines_blame(&cursor.lines, status);
    }
    window_close(&cursor.lines.window);
    return code;
}

static enum status_code read_attributes(const struct file *file, const struct layout *layout,
                                        uint64_t first, uint64_t count, struct arena *arena,
                                        struct attribute_values *values, struct status *status)
{
    const struct text_reader *reader = layout->context;
    struct text_cursor cursor;
    enum status_code code = text_cursor_open(layout_file(layout, PART_ROWS, file), &reader->dialect,
                                             &reader->index, first, &cursor, status);
    if (code == STATUS_OK)
        code = cells_read(&cursor, &layout->schema, count, arena, values, status);
    window_close(&cursor.lines.window);
    return code;
}

static void free_reader(void *context)
{
    struct text_reader *reader = context;
    dialect_free(&reader->dialect);
    free(reader->index.pieces);
    free(reader);
}

static enum status_code open_with(const struct file *file, const struct source_options *options,
                                  struct dialect_hints hints, struct layout *layout,
                                  struct status *status)
{
    hints.options = &options->text;
    hints.string_keys = options->keys == SOURCE_KEYS_STRING;
    if (!hints.words && !hints.only_ids)
        TRY(schema_parse(options->attributes ? options->attributes : options->default_attributes,
                         &layout->schema, status));
    if (layout->schema.count > 0) {
        hints.schema = &layout->schema;
        layout->read_attributes = read_attributes;
    }
    if (layout->unpacker.decoder)
        return text_stream_read(options, hints, layout, status);
    struct text_reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return file_fail(ENOMEM, status);
    layout->context = reader;
    layout->free_context = free_reader;
    layout->read_rows = read_rows;
    layout->read_ids = read_ids;
    struct file *text = &layout->files[PART_ROWS];
    TRY(file_duplicate(file, text, status));
    TRY(dialect_find(text, hints, &reader->dialect, status));
    TRY(text_index_build(text, &reader->dialect, options->workers, &reader->index, &layout->labels,
                         status));
    layout->dialect = meaning_of_dialect(&reader->dialect);
    layout->rows = array_of_floats(0, reader->index.rows, reader->dialect.dim);
    layout->ids = (struct array){.rows = reader->index.rows, .columns = reader->dialect.has_ids};
    return text_check_promise(&reader->dialect, reader->index.rows, status);
}

static enum status_code open_any(const struct file *file, const struct source_options *options,
                                 struct layout *layout, struct status *status)
{
    return open_with(file, options, (struct dialect_hints){0}, layout, status);
}

static enum status_code open_ids(const struct file *file, const struct source_options *options,
                                 struct layout *layout, struct status *status)
{
    if (options->keys != SOURCE_KEYS_STRING)
        return open_with(file, options, (struct dialect_hints){.only_ids = true}, layout, status);
    TRY(file_duplicate(file, &layout->files[PART_ROWS], status));
    return text_keys_read(&layout->files[PART_ROWS], options->text.id_column, layout, status);
}

static enum status_code open_tsv(const struct file *file, const struct source_options *options,
                                 struct layout *layout, struct status *status)
{
    return open_with(file, options, (struct dialect_hints){.delimiter = '\t'}, layout, status);
}

static enum status_code open_words(const struct file *file, const struct source_options *options,
                                   struct layout *layout, struct status *status)
{
    const struct dialect_hints hints = {.delimiter = DELIMITER_BLANKS, .words = true};
    return open_with(file, options, hints, layout, status);
}

#define TEXT_FORMAT(format_name, ...)                                                              \
    {                                                                                              \
        .name = (format_name), .is_text = true, .recognise = recognise, __VA_ARGS__                \
    }

const struct format format_csv = TEXT_FORMAT("csv", .open = open_any, .open_ids = open_ids);
const struct format format_tsv = TEXT_FORMAT("tsv", .open = open_tsv);
const struct format format_glove = TEXT_FORMAT("glove", .open = open_words);
const struct format format_word2vec = TEXT_FORMAT("word2vec", .open = open_words);
const struct format format_fasttext = TEXT_FORMAT("fasttext", .open = open_words);
