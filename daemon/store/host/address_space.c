#include "daemon/store/host/address_space.h"

#include "kernels/backend.h"

#define SHARED_BYTES (UINT64_C(32) << 40) /* a quarter of what a process has */

enum {
    LARGEST_SHARE = 64, /* one part in so many of what is left */
    LEAST_GROWTH = 4,
};

static _Atomic uint64_t taken_bytes;

uint64_t address_space_take(uint64_t bytes, uint64_t most)
{
    const uint64_t left = SHARED_BYTES - min_u64(taken_bytes, SHARED_BYTES);
    const uint64_t share = max_u64(left / LARGEST_SHARE, LEAST_GROWTH * bytes);
    const uint64_t taken = round_up(max_u64(min_u64(share, most), bytes), REGION_UNIT);
    taken_bytes += taken;
    return taken;
}

void address_space_give(uint64_t taken)
{
    taken_bytes -= taken;
}
