/* Waiting without sleeping. Waking a thread takes about 6 us, so a thread that has just had work
 * looks for more for a short while before it sleeps. */
#ifndef HOTROW_KERNELS_SPIN_H
#define HOTROW_KERNELS_SPIN_H

#include <sched.h>
#include <stdbool.h>

#include "protocol/clock.h"

#define SPIN_NS 200000

/* Zero is a fresh wait. */
struct spin {
    uint64_t start_ns;
    unsigned turns;
};

/* One turn of a wait. False once it has lasted `limit_ns`. It yields now and then, since on a busy
 * machine the thread that it waits for may need this core. */
static inline bool spin_turn(struct spin *spin, uint64_t limit_ns)
{
    if (++spin->turns % 16 != 0) {
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
        return true;
    }
    const uint64_t now = clock_ns();
    if (spin->start_ns == 0)
        spin->start_ns = now;
    sched_yield();
    return now - spin->start_ns < limit_ns;
}

#endif
