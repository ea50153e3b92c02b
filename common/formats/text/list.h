/* Text that holds only numbers, read as a table is: a list, or vectors. Any thread. */
#ifndef HOTROW_FORMATS_TEXT_LIST_H
#define HOTROW_FORMATS_TEXT_LIST_H

#include "common/formats/reading/file.h"

enum numbers_kind {
    NUMBERS_INTEGERS, /* one row or one column; int64, where 2^63 and up keep their bits */
    NUMBERS_REALS,    /* one row or one column; float32 */
    NUMBERS_VECTORS,  /* rows of equal length; float32 */
    NUMBERS_QUERIES,  /* vectors, but for one so small that rounding would lose its direction */
};

static inline bool numbers_are_vectors(enum numbers_kind kind)
{
    return kind == NUMBERS_VECTORS || kind == NUMBERS_QUERIES;
}

struct numbers {
    void *data; /* the caller frees it, after a success */
    size_t count;
    size_t rows;
};

/* In what was `typed`, headings and decimal commas are slips. The file may be replaced. */
enum status_code list_read(struct file *file, enum numbers_kind kind, bool typed,
                           struct numbers *numbers, struct status *status);

#endif
