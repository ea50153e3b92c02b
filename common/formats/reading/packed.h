/* Quantised rows, saved as a matrix of bytes with a scale and a bias in each row. Any thread. */
#ifndef HOTROW_FORMATS_READING_PACKED_H
#define HOTROW_FORMATS_READING_PACKED_H

#include "common/formats/format.h"

/* Makes the layout's matrix of bytes, which lies in `file`, such rows. `dim` may be 0 for rows
 * without padding. */
enum status_code packed_describe(const struct file *file, enum packing packing, uint64_t dim,
                                 struct layout *layout, struct status *status);
/* The same for a matrix of float8 codes. Each row has its scale in the layout's first `scales`, or
 * else this one. */
void packed_describe_float8(float common_scale, struct layout *layout);
/* The same for rows that lie as a table's do. */
void packed_describe_own(struct row_format format, struct layout *layout);

#endif
