/* The router: says whether the CPU or the GPU will answer a batch of small lookups sooner.
 *
 * It keeps the time that each route takes for each size of batch, and now and then tries the slower
 * one. It also keeps the GPU's round trip, which pings measure at no client's cost. While that is
 * longer than the CPU needs, as it is when another process takes turns on the GPU, nothing goes to
 * the GPU, not even a trial. A batch on the CPU holds up those behind it, so while they queue there
 * the GPU shares the load even if it is somewhat slower. It reads no clock. One thread chooses; any
 * may note. */
#ifndef HOTROW_ENGINE_LOOKUP_ROUTER_H
#define HOTROW_ENGINE_LOOKUP_ROUTER_H

#include <stdatomic.h>

#include "daemon/engine/engine.h"

#define ROUTER_SIZES 128

struct router_size {
    _Atomic uint64_t cpu_ns; /* 0 until measured, like the next */
    _Atomic uint64_t gpu_ns;
    uint32_t batches;
};

/* Zero is one that knows nothing. */
struct router {
    struct router_size sizes[ROUTER_SIZES];
    _Atomic uint64_t round_trip_ns;
    _Atomic uint64_t next_ping_ns;
    _Atomic bool ping_due;
    bool crowded; /* set by the chooser: its last batch ran on the CPU, and others had to wait */
    _Alignas(64) _Atomic uint64_t gpu_busy_since_ns; /* set by the lookup lane; 0 while idle */
};

/* `bytes` are what the batch reads and writes. It may set `ping_due`. */
enum route router_choose(struct router *router, uint64_t bytes, uint64_t now_ns);
/* How long a batch took, from the choice to its last result. */
void router_note(struct router *router, enum route route, uint64_t bytes, uint64_t took_ns);
/* Answers `ping_due`. */
void router_note_ping(struct router *router, uint64_t took_ns, uint64_t now_ns);

#endif
