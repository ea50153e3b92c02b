/* Seeded random numbers for tests, benchmarks and the load generator. Any value is a seed. */
#ifndef HOTROW_BASE_RANDOM_H
#define HOTROW_BASE_RANDOM_H

#include "common/base/portable.h"

PORTABLE uint64_t random_next(uint64_t *state)
{
    *state += UINT64_C(0x9e3779b97f4a7c15);
    return mix_u64(*state);
}

/* In [0, bound). */
PORTABLE uint64_t random_below(uint64_t *state, uint64_t bound)
{
    return random_next(state) % bound;
}

/* In [-1, 1). */
PORTABLE float random_float(uint64_t *state)
{
    return (float)(random_next(state) >> 40) * 0x1p-23F - 1.0F;
}

#endif
