/* How the CPU tiles an output: by doubling. */
#ifndef HOTROW_KERNELS_CPU_LOOKUP_REPLICATE_H
#define HOTROW_KERNELS_CPU_LOOKUP_REPLICATE_H

#include "kernels/lookup.h"

/* With the first `valid` rows in place, how many the next copy takes from the start of the output:
 * the longest valid prefix in whole periods, or what is left. 0 when there is no more to do. */
static inline uint64_t replicate_step(const struct replicate *replicate, uint64_t valid)
{
    if (valid >= replicate->rows || replicate->period == 0)
        return 0;
    return min_u64(valid - valid % replicate->period, replicate->rows - valid);
}

#endif
