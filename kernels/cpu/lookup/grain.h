/* How the CPU's row-moving kernels cut their work for the worker threads. */
#ifndef HOTROW_KERNELS_CPU_LOOKUP_GRAIN_H
#define HOTROW_KERNELS_CPU_LOOKUP_GRAIN_H

#include "kernels/cpu/interface.h"

/* The cost of one piece of a job. A job that is over before a thread could wake stays whole; a
 * larger one has several pieces a thread, so that late and slow threads even out. */
static inline uint64_t grain_of(const struct workers *workers, uint64_t cost)
{
    const uint64_t least = 48 << 10;
    const uint64_t share = cost / (8 * (uint64_t)workers_count(workers));
    return cost < 4 * least ? 4 * least : min_u64(max_u64(share, least), 2 << 20);
}

/* The same in rows of `bytes` each. */
static inline uint64_t grain_in_rows(const struct workers *workers, uint64_t rows, uint64_t bytes)
{
    return divide_up(grain_of(workers, rows * cpu_row_cost(bytes)), cpu_row_cost(bytes));
}

#endif
