/* Where a table's narrow copy is centred: at the mean of a sample of its rows, less the longest
 * tenth, so that a few huge ones cannot move it. Needs one of the table's locks. */
#ifndef HOTROW_STORE_SEARCH_CENTRE_H
#define HOTROW_STORE_SEARCH_CENTRE_H

#include "common/rows/row.h"

struct centred_rows {
    struct row_format format;
    const uint8_t *rows;
    uint64_t row_count;
    const uint32_t *deleted; /* or NULL */
};

/* Turns `axis`, which has dim zeros, into the centre's direction, and returns its length. */
float search_centre_find(const struct centred_rows *rows, double *axis);

#endif
