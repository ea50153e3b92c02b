/* Unbiased rounding, for sums that go back into a narrow row.
 *
 * Rounding to the nearest value loses every addend below half a step, however many there are. Here
 * a sum between two values becomes the upper one with the probability of its distance from the
 * lower. The draws depend only on the id, the version and the column, so every backend and every
 * host makes the same bits. Any thread. */
#ifndef HOTROW_KERNELS_ROUNDING_H
#define HOTROW_KERNELS_ROUNDING_H

#include "common/rows/row.h"

/* `row` comes as it was before the addition, and `sums` is used up. `version` is the one that the
 * write makes. A row of integer codes keeps its scale while the sums fit, and then the codes of the
 * columns that have not changed. A float8 row keeps their values under any scale, unless they
 * become subnormal. Returns what row_encode() does. */
int32_t row_encode_sums(struct row_format format, float *sums, uint64_t id, uint64_t version,
                        void *row);

#endif
