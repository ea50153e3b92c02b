#include "common/formats/text/stream.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "common/formats/reading/meaning.h"
#include "common/formats/reading/packed.h"
#include "common/formats/text/index.h"
#include "protocol/limits.h"

enum {
    STEP_BYTES = 2 << 20,
    /* What must be unpacked beyond the reader, so that its next line is whole. */
    AHEAD_BYTES = (WINDOW_MOST_LINE_MIB + 1) << 20,
    BLOCK_ROWS = 256,
    /* Text that takes more than this holds no table, and might never end. */
    MOST_BYTES_A_ROW = 4096,
    MOST_BYTES_A_VALUE = 64,
};

enum side {
    SIDE_UNPACK,
    SIDE_PARSE,
    SIDE_COUNT,
};

struct stream {
    struct layout *layout;
    struct dialect dialect;
    struct file text; /* as far as it was unpacked when this step began */
    bool whole;
    struct text_cursor cursor;
    struct row_format format;
    uint64_t rows;

    float *values;
    char *block; /* rows and ids that are not yet in their files */
    uint64_t ids[BLOCK_ROWS];
    size_t held;
    struct status outcomes[SIDE_COUNT];
};

static enum status_code flush(struct stream *stream, struct status *status)
{
    struct file *files = stream->layout->files;
    const size_t held = stream->held;
    stream->held = 0;
    if (stream->dialect.has_ids)
        TRY(file_append(&files[PART_IDS], stream->ids, held * sizeof *stream->ids, status));
    return file_append(&files[PART_ROWS], stream->block, held * stream->format.stride, status);
}

static enum status_code parse_row(struct stream *stream, struct slice line, struct status *status)
{
    const struct dialect *dialect = &stream->dialect;
    const uint64_t offset = stream->cursor.lines.window.offset - slice_length(line);
    if (dialect->has_ids)
        TRY(text_row_id(dialect, line, &stream->ids[stream->held], status));
    if (dialect->has_labels)
        TRY(text_row_label(dialect, line, offset, &stream->layout->labels, status));
    TRY(text_row_values(dialect, line, stream->values, status));
    const int32_t bad = row_encode(stream->format, stream->values,
                                   stream->block + stream->held * stream->format.stride);
    if (bad >= 0)
        return array_refuse_value(stream->rows, (uint64_t)bad, stream->values[bad],
                                  stream->format.type, status);
    stream->rows++;
    return ++stream->held == BLOCK_ROWS ? flush(stream, status) : STATUS_OK;
}

static enum status_code check_bounds(const struct stream *stream, struct status *status)
{
    const struct window *window = &stream->cursor.lines.window;
    const struct optional promised = stream->dialect.promised_rows;
    const uint64_t row_bytes = MOST_BYTES_A_ROW + MOST_BYTES_A_VALUE * stream->dialect.dim;
    if (promised.given && stream->rows > promised.value)
        return status_fail(status, STATUS_BAD_FILE,
                           "it has more than the %" PRIu64 " rows that its first line promises",
                           promised.value);
    if (!stream->whole &&
        (window_at_end(window) || window->offset > AHEAD_BYTES + stream->rows * row_bytes))
        return status_fail(status, STATUS_TOO_LARGE,
                           "it unpacks to %" PRIu64 " bytes or more for %" PRIu64
                           " rows, which is mostly not a table; unpack it first",
                           window->offset, stream->rows);
    return STATUS_OK;
}

static enum status_code parse_step(struct stream *stream, struct status *status)
{
    struct lines *lines = &stream->cursor.lines;
    while (stream->whole || lines->window.offset + AHEAD_BYTES <= stream->text.bytes) {
        struct slice line;
        TRY(text_cursor_find(&stream->cursor, &line, status));
        TRY(check_bounds(stream, status));
        if (!line.start)
            return flush(stream, status);
        if (parse_row(stream, line, status) != STATUS_OK)
            return lines_blame(lines, status);
    }
    return STATUS_OK;
}

static void run_sides(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    struct stream *stream = context;
    for (uint64_t side = begin; side < end; side++) {
        struct status *status = &stream->outcomes[side];
        status->code = side == SIDE_PARSE ? parse_step(stream, status)
                                          : unpacker_fill(&stream->layout->unpacker,
                                                          stream->text.bytes + STEP_BYTES, status);
    }
}

static enum status_code run_steps(struct stream *stream, struct workers *workers,
                                  struct status *status)
{
    for (uint64_t forgotten = 0;;) {
        if (workers)
            workers_run(workers, SIDE_COUNT, 1, run_sides, stream);
        else
            run_sides(stream, 0, SIDE_COUNT, 0);
        for (int side = 0; side < SIDE_COUNT; side++)
            if (stream->outcomes[side].code != STATUS_OK)
                return (*status = stream->outcomes[side]).code;
        if (stream->whole)
            return STATUS_OK;
        const uint64_t read = stream->cursor.lines.window.offset / STEP_BYTES * STEP_BYTES;
        file_forget(&stream->text, forgotten, read - forgotten);
        forgotten = read;
        stream->text.bytes = stream->layout->unpacker.copy.bytes;
        stream->whole = stream->layout->unpacker.ended;
    }
}

static void describe(const struct stream *stream, struct layout *layout)
{
    const struct row_format format = stream->format;
    layout->dialect = meaning_of_dialect(&stream->dialect);
    layout->rows = array_of_floats(0, stream->rows, format.dim);
    layout->ids = (struct array){{ELEMENT_SIGNED, sizeof(int64_t), false},
                                 .rows = stream->rows,
                                 .columns = stream->dialect.has_ids};
    if (format.type != ROW_FLOAT32)
        packed_describe_own(format, layout);
}

static enum status_code read_stream(struct stream *stream, const struct source_options *options,
                                    struct dialect_hints hints, struct status *status)
{
    struct unpacker *unpacker = &stream->layout->unpacker;
    struct dialect *dialect = &stream->dialect;
    TRY(unpacker_fill(unpacker, AHEAD_BYTES, status));
    if (dialect_rewrites(&unpacker->copy, hints))
        TRY(unpacker_fill(unpacker, UINT64_MAX, status));
    stream->whole = unpacker->ended;
    TRY(file_duplicate(&unpacker->copy, &stream->text, status));
    TRY(dialect_find(&stream->text, hints, dialect, status));
    stream->format = row_format_of(options->row_type.given ? options->row_type.value : ROW_FLOAT32,
                                   (uint32_t)dialect->dim);
    stream->layout->rows.columns = dialect->dim;
    if (dialect->dim == 0 || dialect->dim > LIMIT_DIM)
        return STATUS_OK; /* The shared check on the shape refuses it. */
    stream->cursor = text_cursor_at(&stream->text, dialect, dialect->offset, dialect->line - 1);
    stream->values = calloc(dialect->dim, sizeof *stream->values);
    stream->block = calloc(BLOCK_ROWS, stream->format.stride);
    if (!stream->values || !stream->block)
        return file_fail(ENOMEM, status);
    TRY(run_steps(stream, options->workers, status));
    describe(stream, stream->layout);
    return text_check_promise(dialect, stream->rows, status);
}

enum status_code text_stream_read(const struct source_options *options, struct dialect_hints hints,
                                  struct layout *layout, struct status *status)
{
    struct stream stream = {.layout = layout, .text.descriptor = -1};
    const enum status_code code = read_stream(&stream, options, hints, status);
    window_close(&stream.cursor.lines.window);
    dialect_free(&stream.dialect);
    file_close(&stream.text);
    free(stream.values);
    free(stream.block);
    unpacker_close(&layout->unpacker);
    return code;
}
