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
    struct window window;
    const struct dialect *dialect;
    uint64_t line; /* the number of the latest */
};

/* The next row will be `row`. */
enum status_code text_cursor_open(const struct file *file, const struct dialect *dialect,
                                  const struct text_index *index, uint64_t row,
                                  struct text_cursor *cursor, struct status *status);
enum status_code text_cursor_next(struct text_cursor *cursor, struct slice *line,
                                  struct status *status);

#endif
