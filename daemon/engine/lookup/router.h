/* The router: says whether the CPU or the GPU will answer a small lookup sooner.
 *
 * It keeps the time that each route takes for each size of lookup, and now and then tries the
 * slower one. To that it adds the wait for the lookups that the route has been given already, so
 * under load the two share them. It also keeps the GPU's round trip, which pings measure at no
 * client's cost. While that is longer than the CPU needs, as it is when another process takes turns
 * on the GPU, nothing goes to the GPU, not even a trial. It reads no clock. Any thread may choose,
 * and one for each route may note. */
#ifndef HOTROW_ENGINE_LOOKUP_ROUTER_H
#define HOTROW_ENGINE_LOOKUP_ROUTER_H

#include <stdatomic.h>

#include "daemon/engine/engine.h"

#define ROUTER_SIZES 128

struct router_size {
    _Atomic uint64_t cpu_ns; /* 0 until measured, like the next */
    _Atomic uint64_t gpu_ns;
    _Atomic uint32_t turns; /* lookups that found the CPU's route idle */
};

/* The bytes that a route has been given, and has served. Different threads count the two. */
struct router_queue {
    _Alignas(64) _Atomic uint64_t given;
    _Alignas(64) _Atomic uint64_t served;
    _Atomic uint64_t mebibyte_ns; /* that its latest batches took for a MiB */
};

/* Zero is one that knows nothing. */
struct router {
    struct router_size sizes[ROUTER_SIZES];
    _Atomic uint64_t round_trip_ns;
    _Atomic uint64_t doubted_ns; /* a lone stall, which counts only until the next ping */
    _Atomic uint64_t next_ping_ns;
    _Atomic bool ping_due;
    struct router_queue cpu;
    struct router_queue gpu;
    _Alignas(64) _Atomic uint64_t gpu_busy_since_ns; /* set by the lookup lane; 0 while idle */
    uint64_t calm_batches;                           /* on the GPU, since its last stall */
};

/* `bytes` are what the lookup reads and writes. They wait on the route until they are noted. It may
 * set `ping_due`. */
enum route router_choose(struct router *router, uint64_t bytes, uint64_t now_ns);
/* A batch of lookups has been served. `took_ns` is 0 if its time says nothing of theirs. */
void router_note(struct router *router, enum route route, uint64_t bytes, uint64_t took_ns);
/* Answers `ping_due`. */
void router_note_ping(struct router *router, uint64_t took_ns, uint64_t now_ns);

#endif
