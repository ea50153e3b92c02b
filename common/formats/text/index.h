/* Where the rows of a text file lie. One pass over the file, by all the workers, counts the rows
 * and lines of each piece and gathers the words; any range of rows can then be read by itself.
 * Any thread, and several at once after text_index_build(). */
#ifndef HOTROW_FORMATS_TEXT_INDEX_H
#define HOTROW_FORMATS_TEXT_INDEX_H

#include "common/formats/text/row.h"

struct text_index {
    struct text_piece *pieces; /* the caller frees them, even after a failure */
    uint64_t count;
    uint64_t rows;
};

/* `workers` may be NULL. */
enum status_code text_index_build(const struct file *file, const struct dialect *dialect,
                                  struct workers *workers, struct text_index *index,
                                  struct labels *labels, struct status *status);

/* Rows in order. Close its window afterwards. */
struct text_cursor {
    struct lines lines;
    const struct dialect *dialect;
};

/* `offset` is where a line starts, with `lines` before it. */
struct text_cursor text_cursor_at(const struct file *file, const struct dialect *dialect,
                                  uint64_t offset, uint64_t lines);
/* The next row will be `row`. */
enum status_code text_cursor_open(const struct file *file, const struct dialect *dialect,
                                  const struct text_index *index, uint64_t row,
                                  struct text_cursor *cursor, struct status *status);
/* After the last row, the line's start is NULL. */
enum status_code text_cursor_find(struct text_cursor *cursor, struct slice *line,
                                  struct status *status);
/* For a row that was counted. */
enum status_code text_cursor_next(struct text_cursor *cursor, struct slice *line,
                                  struct status *status);

/* Holds the file to its first line, if that gives the rows and the dim. */
enum status_code text_check_promise(const struct dialect *dialect, uint64_t rows,
                                    struct status *status);

#endif
