#include "daemon/engine/lookup/router.h"

enum {
    /* Trials come in runs, since the first finds the other route's thread asleep. */
    TRIAL_PERIOD = 2048,
    TRIAL_RUN = 8,
    STALL_FACTOR = 4,
    LEAST_ROUND_TRIP_NS = 6000, /* that any GPU has */
    /* Each ping makes a time-sliced GPU switch away from the other process. */
    PING_NS = 200000000,
    RECOVERY_PING_NS = 20000000,
};

/* Two sizes to each doubling. */
static struct router_size *size_of(struct router *router, uint64_t bytes)
{
    const int top = 63 - __builtin_clzll(bytes | 2);
    return &router->sizes[2 * top + (int)(bytes >> (top - 1) & 1)];
}

static uint64_t gpu_delay_ns(const struct router *router, uint64_t now_ns)
{
    const uint64_t round_trip = router->round_trip_ns;
    const uint64_t since = router->gpu_busy_since_ns;
    if (round_trip == 0)
        return UINT64_MAX;
    return max_u64(round_trip, since != 0 && since < now_ns ? now_ns - since : 0);
}

enum route router_choose(struct router *router, uint64_t bytes, uint64_t now_ns)
{
    struct router_size *size = size_of(router, bytes);
    const uint64_t cpu_ns = size->cpu_ns;
    if (cpu_ns <= LEAST_ROUND_TRIP_NS || size->batches++ < TRIAL_RUN)
        return ROUTE_CPU;
    if (now_ns >= router->next_ping_ns)
        router->ping_due = true;
    if (gpu_delay_ns(router, now_ns) >= cpu_ns)
        return ROUTE_CPU;
    const uint64_t gpu_ns = size->gpu_ns;
    const uint32_t turn = size->batches % TRIAL_PERIOD;
    if (gpu_ns == 0 || turn < TRIAL_RUN)
        return ROUTE_GPU;
    const uint64_t cpu_cost_ns = router->crowded ? 2 * cpu_ns : cpu_ns;
    return gpu_ns < cpu_cost_ns && turn >= 2 * TRIAL_RUN ? ROUTE_GPU : ROUTE_CPU;
}

/* Falls fast and rises slowly, so that a thread that lost its core once changes no choice. */
static void follow(_Atomic uint64_t *estimate, uint64_t sample)
{
    const uint64_t before = *estimate;
    if (before == 0)
        *estimate = sample;
    else if (sample < before)
        *estimate = before - (before - sample) / 2;
    else
        *estimate = before + min_u64(sample - before, before / 4) / 2;
}

void router_note(struct router *router, enum route route, uint64_t bytes, uint64_t took_ns)
{
    struct router_size *size = size_of(router, bytes);
    follow(route == ROUTE_CPU ? &size->cpu_ns : &size->gpu_ns, took_ns);
    if (route == ROUTE_GPU && took_ns > STALL_FACTOR * size->cpu_ns)
        router->round_trip_ns = max_u64(router->round_trip_ns, took_ns);
}

/* The round trip rises at once and falls slowly, since a neighbour's work comes in bursts. */
void router_note_ping(struct router *router, uint64_t took_ns, uint64_t now_ns)
{
    const uint64_t before = router->round_trip_ns;
    router->round_trip_ns = max_u64(took_ns, before - before / 4);
    router->next_ping_ns = now_ns + (took_ns < before / 2 ? RECOVERY_PING_NS : PING_NS);
    router->ping_due = false;
}
