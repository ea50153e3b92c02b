/* Which device a request runs on, unless it says so itself. Any thread.
 *
 *   a ticket's lookup or release   where the ticket was prefetched
 *   a prefetch for a ticket        the first, where a GPU buffer for its lookup lies by default
 *   any other lookup or prefetch   the session's own; sessions are dealt to the devices in turn
 *   topk and select                the least busy
 *   the rest                       the first; a write changes all devices wherever it runs */
#ifndef HOTROW_ENGINE_DISPATCH_H
#define HOTROW_ENGINE_DISPATCH_H

#include "daemon/engine/lane.h"
#include "daemon/engine/lookup/router.h"

/* What is known of the work of one device. */
struct device_load {
    struct router router;
    _Alignas(64) _Atomic uint64_t searches; /* that it has been given, and has not finished */
};

static inline struct router *router_of(const struct lane *lane)
{
    return &lane->context->loads[lane->device->number].router;
}

/* Sets the request's `device.value`, and counts a search until request_finish(). */
enum status_code dispatch_choose(struct lane_context *context, struct request *request);
/* Fails `bad_request` for a device that the daemon does not have. */
enum status_code dispatch_check(const struct lane_context *context, uint64_t device,
                                struct status *status);
/* How many requests the device's lanes have taken. Lookups that the CPU answered are left out. */
uint64_t dispatch_requests(const struct lane_context *context, uint32_t device);

#endif
