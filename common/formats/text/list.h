/* Text that holds only numbers: a list, or vectors. Unlike a table it has no columns to tell apart,
 * and its brackets may span lines. What could be read in two ways is refused, with the line and the
 * cause. Any thread. */
#ifndef HOTROW_FORMATS_TEXT_LIST_H
#define HOTROW_FORMATS_TEXT_LIST_H

#include "common/formats/text/fields.h"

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

/* `text` is UTF-8, and a NUL follows it. What was `saved` as a file may have headings and decimal
 * commas; in what was typed, those are slips. */
enum status_code list_parse(struct slice text, enum numbers_kind kind, bool saved,
                            struct numbers *numbers, struct status *status);

#endif
