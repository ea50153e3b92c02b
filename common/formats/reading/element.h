/* The kinds of number that table files hold, and how to widen them. Any thread. */
#ifndef HOTROW_FORMATS_READING_ELEMENT_H
#define HOTROW_FORMATS_READING_ELEMENT_H

#include "common/rows/row.h"

/* The numbers go into a file's stored identity, so a new kind comes last. */
enum element_kind {
    ELEMENT_FLOAT,
    ELEMENT_BFLOAT,
    ELEMENT_SIGNED,
    ELEMENT_UNSIGNED,
    ELEMENT_FLOAT8, /* E4M3 */
};

struct element {
    enum element_kind kind;
    unsigned bytes; /* 1, 2, 4 or 8 */
    bool big_endian;
};

bool element_is_integer(struct element element);

/* Whether these four bytes are a float32 that an embedding is likely to hold. */
bool element_is_likely_float(const char *bytes);

/* The row type that holds such values best. */
enum row_type element_row_type(struct element element);
/* Whether a row of this type is the same bytes as its values in the file. */
bool element_matches(struct element element, enum row_type type);

/* In the rest, `raw` is aligned for the element. This one puts it in the host's byte order, which
 * the others expect. */
void element_swap(struct element element, void *raw, uint64_t count);

/* Returns the position of the first finite value that is beyond float32, or `count`. */
uint64_t element_to_floats(struct element element, const void *raw, uint64_t count, float *values);

/* For integers. A negative one extends its sign. */
void element_to_integers(struct element element, const void *raw, uint64_t count, uint64_t *values);

#endif
