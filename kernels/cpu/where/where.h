/* Runs a condition's program for many rows at once, vectorised. Any thread; it cannot fail. */
#ifndef HOTROW_KERNELS_CPU_WHERE_WHERE_H
#define HOTROW_KERNELS_CPU_WHERE_WHERE_H

#include "kernels/where.h"

/* Writes the words of `passed` that hold the rows from `first`, a multiple of 32, to `end`, and
 * returns how many pass. Rows that have their bit in `skip`, which may be NULL, are not tested. */
uint64_t where_mark(const struct where_program *program, const struct value_column *columns,
                    const uint32_t *skip, uint64_t first, uint64_t end, uint32_t *passed);

#endif
