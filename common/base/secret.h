/* Numbers that nobody can foretell, so that clients cannot choose ids that collide. Any thread. */
#ifndef HOTROW_BASE_SECRET_H
#define HOTROW_BASE_SECRET_H

#include <sys/random.h>

#include "common/base/clock.h"
#include "common/base/portable.h"

static inline uint32_t secret_seed(void)
{
    uint32_t seed;
    return getrandom(&seed, sizeof seed, 0) == sizeof seed ? seed : (uint32_t)mix_u64(clock_ns());
}

#endif
