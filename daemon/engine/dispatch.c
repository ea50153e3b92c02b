#include "daemon/engine/dispatch.h"

#include <inttypes.h>

#include "daemon/engine/cache/tickets.h"
#include "daemon/engine/lane_kinds.h"

static bool works_on_device(enum lane_name name)
{
    return lane_kinds[name].per_device && !lane_kinds[name].on_host;
}

/* Searches count first, and then the lanes that are at work. */
static uint64_t busyness(const struct lane_context *context, uint32_t device)
{
    uint64_t load = context->loads[device].searches * LANE_COUNT;
    for (enum lane_name name = 0; name < LANE_COUNT; name++)
        load += works_on_device(name) && context_lane(context, name, device)->progress_ns != 0;
    return load;
}

static uint32_t least_busy(const struct lane_context *context)
{
    uint32_t best = 0;
    uint64_t least = UINT64_MAX;
    for (uint32_t device = 0; device < context->store->device_count && least > 0; device++) {
        const uint64_t load = busyness(context, device);
        best = load < least ? device : best;
        least = min_u64(load, least);
    }
    return best;
}

static bool is_search(const struct request *request)
{
    return request->kind == REQUEST_TOPK || request->kind == REQUEST_SELECT;
}

static uint32_t choose(const struct lane_context *context, const struct request *request)
{
    const struct lookup_args *args = &request->args.lookup;
    if (is_search(request))
        return least_busy(context);
    if (request->kind == REQUEST_RELEASE || (request->kind == REQUEST_LOOKUP && args->ticket.given))
        return tickets_device(context->tickets, request);
    if (request->kind == REQUEST_LOOKUP || (request->kind == REQUEST_PREFETCH && args->unlocked))
        return (uint32_t)(request_owner(request) % context->store->device_count);
    return 0;
}

enum status_code dispatch_check(const struct lane_context *context, uint64_t device,
                                struct status *status)
{
    const uint32_t count = context->store->device_count;
    if (device < count)
        return STATUS_OK;
    return status_fail(status, STATUS_BAD_REQUEST,
                       "device is %" PRIu64 ", but the daemon has %u device%s, numbered from 0",
                       device, count, count == 1 ? "" : "s");
}

enum status_code dispatch_choose(struct lane_context *context, struct request *request)
{
    if (request->device.given)
        TRY(dispatch_check(context, request->device.value, &request->status));
    else
        request->device.value = context->store->device_count > 1 ? choose(context, request) : 0;
    if (is_search(request)) {
        request->counted = &context->loads[request->device.value].searches;
        ++*request->counted;
    }
    return STATUS_OK;
}

uint64_t dispatch_requests(const struct lane_context *context, uint32_t device)
{
    uint64_t requests = 0;
    for (enum lane_name name = 0; name < LANE_COUNT; name++)
        requests += works_on_device(name) ? context_lane(context, name, device)->taken : 0;
    return requests;
}
