#include "daemon/engine/lookup/router.h"

enum {
    /* Trials come in runs, since the first finds the other route's thread asleep. */
    TRIAL_PERIOD = 2048,
    TRIAL_RUN = 8,
    STALL_FACTOR = 4,
    /* A stall after so many batches without one may only mean that the lane lost its core. */
    CALM_BATCHES = 256,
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
    return max_u64(max_u64(round_trip, router->doubted_ns),
                   since != 0 && since < now_ns ? now_ns - since : 0);
}

static uint64_t time_for(const struct router_queue *queue, uint64_t bytes)
{
    return bytes * queue->mebibyte_ns >> 20;
}

static uint64_t queued_bytes(const struct router_queue *queue)
{
    const uint64_t served = queue->served;
    return queue->given - served;
}

static uint64_t cpu_time_ns(struct router *router, uint64_t bytes)
{
    const uint64_t measured = size_of(router, bytes)->cpu_ns;
    return measured ? measured : time_for(&router->cpu, bytes);
}

static enum route choose(struct router *router, uint64_t bytes, uint64_t now_ns)
{
    struct router_size *size = size_of(router, bytes);
    const uint64_t on_cpu = queued_bytes(&router->cpu);
    const uint64_t cpu_ns = time_for(&router->cpu, on_cpu) + cpu_time_ns(router, bytes);
    if (cpu_ns <= LEAST_ROUND_TRIP_NS)
        return ROUTE_CPU;
    const uint32_t turns = on_cpu == 0 ? size->turns++ : 0;
    if (on_cpu == 0 && turns < TRIAL_RUN)
        return ROUTE_CPU;
    if (now_ns >= router->next_ping_ns && !router->ping_due)
        router->ping_due = true;
    if (gpu_delay_ns(router, now_ns) >= cpu_ns)
        return ROUTE_CPU;
    if (on_cpu == 0 && turns % TRIAL_PERIOD < 2 * TRIAL_RUN)
        return turns % TRIAL_PERIOD < TRIAL_RUN ? ROUTE_GPU : ROUTE_CPU;
    const uint64_t gpu_ns = time_for(&router->gpu, queued_bytes(&router->gpu)) + size->gpu_ns;
    return gpu_ns < cpu_ns ? ROUTE_GPU : ROUTE_CPU;
}

static struct router_queue *queue_of(struct router *router, enum route route)
{
    return route == ROUTE_CPU ? &router->cpu : &router->gpu;
}

enum route router_choose(struct router *router, uint64_t bytes, uint64_t now_ns)
{
    const enum route route = choose(router, bytes, now_ns);
    queue_of(router, route)->given += bytes;
    return route;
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

static void note_stall(struct router *router, uint64_t took_ns)
{
    if (router->calm_batches < CALM_BATCHES) {
        router->round_trip_ns = max_u64(router->round_trip_ns, took_ns);
    } else {
        router->doubted_ns = took_ns;
        router->next_ping_ns = 0;
    }
    router->calm_batches = 0;
}

void router_note(struct router *router, enum route route, uint64_t bytes, uint64_t took_ns)
{
    struct router_size *size = size_of(router, bytes);
    struct router_queue *queue = queue_of(router, route);
    queue->served += bytes;
    if (took_ns == 0)
        return;
    follow(route == ROUTE_CPU ? &size->cpu_ns : &size->gpu_ns, took_ns);
    follow(&queue->mebibyte_ns, (took_ns << 20) / bytes);
    if (route == ROUTE_CPU)
        return;
    if (took_ns > STALL_FACTOR * max_u64(cpu_time_ns(router, bytes), router->round_trip_ns))
        note_stall(router, took_ns);
    else
        router->calm_batches++;
}

/* The round trip rises at once and falls slowly, since a neighbour's work comes in bursts. */
void router_note_ping(struct router *router, uint64_t took_ns, uint64_t now_ns)
{
    const uint64_t before = router->round_trip_ns;
    router->round_trip_ns = max_u64(took_ns, before - before / 4);
    router->next_ping_ns = now_ns + (took_ns < before / 2 ? RECOVERY_PING_NS : PING_NS);
    router->doubted_ns = 0;
    router->ping_due = false;
}
