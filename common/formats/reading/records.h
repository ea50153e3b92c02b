/* Rows that lie one after another in a file, and are decoded one at a time. Any thread. */
#ifndef HOTROW_FORMATS_READING_RECORDS_H
#define HOTROW_FORMATS_READING_RECORDS_H

#include "common/formats/reading/window.h"
#include "common/rows/row.h"

/* Rows of a file, and the memory that they go to. */
struct row_range {
    uint64_t first;
    uint64_t count;
    struct row_format format;
    void *rows;
};

/* Takes row `row` from the window, and gives its values. */
typedef enum status_code record_decoder(void *context, struct window *window, uint64_t row,
                                        float *values, struct status *status);

/* The range's first row lies at the window, which this closes. */
enum status_code records_read(struct window *window, struct row_range range, record_decoder *decode,
                              void *context, struct status *status);

#endif
