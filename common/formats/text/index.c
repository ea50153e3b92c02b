#include "common/formats/text/index.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define PIECE_BYTES (UINT64_C(1) << 19)

/* The lines that start in PIECE_BYTES of the file. */
struct text_piece {
    uint64_t offset; /* of the first */
    uint64_t rows;   /* in it; and once all are counted, before it */
    uint64_t lines;  /* likewise */
};

struct counting {
    const struct file *file;
    const struct dialect *dialect;
    struct text_piece *pieces;
    struct labels *labels; /* of each piece */
    _Atomic bool failed;
    struct status *failure;
};

static enum status_code count_piece(const struct counting *counting, uint64_t number,
                                    struct lines *lines, struct status *status)
{
    struct window *window = &lines->window;
    const struct dialect *dialect = counting->dialect;
    const uint64_t begin = dialect->offset + number * PIECE_BYTES;
    struct slice line;
    window->offset = begin - (number > 0);
    if (number > 0)
        TRY(window_take_until(window, dialect->newline, &line, status));
    struct text_piece piece = {.offset = window->offset};
    while (window->offset < begin + PIECE_BYTES && !window_at_end(window)) {
        const uint64_t offset = window->offset;
        TRY(lines_next(lines, &line, status));
        if (text_line_kind(dialect, line) != LINE_ROW)
            continue;
        piece.rows++;
        if (dialect->has_labels)
            TRY(text_row_label(dialect, line, offset, &counting->labels[number], status));
    }
    piece.lines = lines->number;
    counting->pieces[number] = piece;
    return STATUS_OK;
}

static void count_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    struct counting *counting = context;
    struct status status;
    for (uint64_t number = begin; number < end && !counting->failed; number++) {
        struct lines lines = text_cursor_at(counting->file, counting->dialect, 0, 0).lines;
        if (count_piece(counting, number, &lines, &status) != STATUS_OK &&
            !atomic_exchange(&counting->failed, true))
            *counting->failure = status;
        window_close(&lines.window);
    }
}

static enum status_code join(const struct counting *counting, struct text_index *index,
                             struct labels *labels, struct status *status)
{
    uint64_t lines = counting->dialect->line - 1;
    uint64_t bytes = 0;
    for (uint64_t i = 0; i < index->count; i++) {
        const struct text_piece piece = index->pieces[i];
        index->pieces[i] = (struct text_piece){piece.offset, index->rows, lines};
        index->rows += piece.rows;
        lines += piece.lines;
        bytes += counting->labels[i].bytes;
    }
    if (bytes == 0)
        return STATUS_OK;
    TRY(labels_extend(labels, bytes, status));
    char *end = labels->text;
    for (uint64_t i = 0; i < index->count; i++)
        if (counting->labels[i].bytes > 0)
            end = mempcpy(end, counting->labels[i].text, counting->labels[i].bytes);
    return STATUS_OK;
}

enum status_code text_index_build(const struct file *file, const struct dialect *dialect,
                                  struct workers *workers, struct text_index *index,
                                  struct labels *labels, struct status *status)
{
    index->count = divide_up(file->bytes - dialect->offset, PIECE_BYTES);
    index->pieces = calloc(index->count, sizeof *index->pieces);
    struct counting counting = {.file = file,
                                .dialect = dialect,
                                .pieces = index->pieces,
                                .labels = calloc(index->count, sizeof *labels),
                                .failure = status};
    if (!counting.pieces || !counting.labels) {
        free(counting.labels);
        return file_fail(ENOMEM, status);
    }
    if (workers)
        workers_run(workers, index->count, 1, count_task, &counting);
    else
        count_task(&counting, 0, index->count, 0);
    const enum status_code code =
        counting.failed ? status->code : join(&counting, index, labels, status);
    for (uint64_t i = 0; i < index->count; i++)
        labels_free(&counting.labels[i]);
    free(counting.labels);
    return code;
}

struct text_cursor text_cursor_at(const struct file *file, const struct dialect *dialect,
                                  uint64_t offset, uint64_t lines)
{
    const struct window window = {
        .file = file, .offset = offset, .any_length = dialect->any_length};
    return (struct text_cursor){{window, dialect->newline, lines, dialect->has_attributes},
                                dialect};
}

/* It walks from before the row before, so that it sees every line between the two. */
enum status_code text_cursor_open(const struct file *file, const struct dialect *dialect,
                                  const struct text_index *index, uint64_t row,
                                  struct text_cursor *cursor, struct status *status)
{
    uint64_t low = 0;
    for (uint64_t high = index->count; high - low > 1;) {
        const uint64_t middle = (low + high) / 2;
        *(index->pieces[middle].rows < row ? &low : &high) = middle;
    }
    const struct text_piece piece = index->pieces[low];
    *cursor = text_cursor_at(file, dialect, piece.offset, piece.lines);
    struct slice line;
    for (uint64_t at = piece.rows; at < row; at++)
        TRY(text_cursor_next(cursor, &line, status));
    return STATUS_OK;
}

/* A file that was written in parts has a header for each, and 0,1,2 would pass for a row. */
static bool repeats_names(const struct dialect *dialect, struct slice line)
{
    return dialect->names && slice_length(line) == dialect->names_bytes &&
           memcmp(line.start, dialect->names, dialect->names_bytes) == 0;
}

/* A data frame writes a row of NaN as a spreadsheet writes an empty one. Where a row's place is its
 * id, the wrong guess would move all later rows. */
enum status_code text_cursor_find(struct text_cursor *cursor, struct slice *line,
                                  struct status *status)
{
    const struct dialect *dialect = cursor->dialect;
    uint64_t hollow = 0;
    for (enum line_kind kind = LINE_BLANK; kind != LINE_ROW;) {
        *line = (struct slice){0};
        if (window_at_end(&cursor->lines.window))
            return STATUS_OK;
        TRY(lines_next(&cursor->lines, line, status));
        kind = text_line_kind(dialect, *line);
        hollow = kind == LINE_HOLLOW ? cursor->lines.number : hollow;
    }
    if (repeats_names(dialect, *line))
        return status_fail(status, STATUS_BAD_FILE,
                           "line %" PRIu64 " repeats the header; remove it, or if it is a row, "
                           "write its values with decimal places",
                           cursor->lines.number);
    if (hollow == 0 || dialect->has_ids || dialect->has_labels)
        return STATUS_OK;
    return status_fail(status, STATUS_BAD_FILE,
                       "line %" PRIu64 " has only empty fields, so it may be a gap or a row of "
                       "missing values; remove it, or fill it in",
                       hollow);
}

enum status_code text_cursor_next(struct text_cursor *cursor, struct slice *line,
                                  struct status *status)
{
    TRY(text_cursor_find(cursor, line, status));
    return line->start ? STATUS_OK
                       : status_fail(status, STATUS_BAD_FILE, "it changed while it was being read");
}

enum status_code text_check_promise(const struct dialect *dialect, uint64_t rows,
                                    struct status *status)
{
    if (!dialect->promised_rows.given ||
        (dialect->promised_rows.value == rows && dialect->promised_dim == dialect->dim))
        return STATUS_OK;
    return status_fail(status, STATUS_BAD_FILE,
                       "its first line promises %" PRIu64 " rows of %" PRIu64
                       " values, but from line %" PRIu64 " it has %" PRIu64 " of %" PRIu64,
                       dialect->promised_rows.value, dialect->promised_dim, dialect->line, rows,
                       dialect->dim);
}
