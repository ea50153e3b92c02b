/* Waiting without sleeping. Waking a thread takes 6 us, or 150 on some virtual machines, so a
 * thread that has just had work looks for more for a short while before it sleeps. Any thread.
 *
 * It yields meanwhile, since the thread that it waits for may need this core. But a thread that
 * only computes keeps a yielded core for milliseconds, whereas it gives way at once to one that
 * wakes. So a thread that finds its core crowded in that way hardly polls for a while. */
#ifndef HOTROW_BASE_SPIN_H
#define HOTROW_BASE_SPIN_H

#include <sched.h>
#include <stdbool.h>

#include "common/base/clock.h"

#define SPIN_NS 200000
/* Beside a GPU, which leaves the cores free: from a reply to the next request of a model in Python.
 */
#define SPIN_MODEL_STEP_NS 1000000

#define SPIN_LONG_YIELD_NS 500000
#define SPIN_LEAST_RESPITE_NS 250000
#define SPIN_MOST_RESPITE_NS 64000000
#define SPIN_RELAPSE_NS 10000000
#define SPIN_CROWDED_DIVISOR 128

/* Zero is a fresh wait. */
struct spin {
    uint64_t start_ns;
    unsigned turns;
};

/* A time without yields. */
struct spin_respite {
    uint64_t end_ns;
    uint64_t length_ns;
};

/* One long yield may be chance. Each that follows soon on a respite makes the next one longer. */
static inline void spin_note_yield(struct spin_respite *respite, uint64_t start_ns, uint64_t end_ns)
{
    if (end_ns - start_ns < SPIN_LONG_YIELD_NS)
        return;
    if (respite->length_ns == 0 || start_ns > respite->end_ns + SPIN_RELAPSE_NS)
        respite->length_ns = SPIN_LEAST_RESPITE_NS;
    else if (respite->length_ns < SPIN_MOST_RESPITE_NS)
        respite->length_ns *= 4;
    respite->end_ns = end_ns + respite->length_ns;
}

/* One turn of a wait whose every look is a system call. False once it has lasted `limit_ns`. */
static inline bool spin_yield(struct spin *spin, uint64_t limit_ns)
{
    static __thread struct spin_respite respite;
    const uint64_t now = clock_ns();
    if (spin->start_ns == 0)
        spin->start_ns = now;
    if (now < respite.end_ns)
        return now - spin->start_ns < limit_ns / SPIN_CROWDED_DIVISOR;
    if (now - spin->start_ns >= limit_ns)
        return false;
    sched_yield();
    spin_note_yield(&respite, now, clock_ns());
    return true;
}

/* The same for a wait that only looks at memory. */
static inline bool spin_turn(struct spin *spin, uint64_t limit_ns)
{
    if (++spin->turns % 16 == 0)
        return spin_yield(spin, limit_ns);
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
    return true;
}

#endif
