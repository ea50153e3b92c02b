/* The CPU route. Small lookups that the host can answer by itself come to the host lane, which runs
 * them on the host tier or passes them to the lookup lane, as the router says. It takes no lock
 * that is ever held while the GPU works. */
#include <string.h>

#include "common/base/clock.h"
#include "daemon/engine/dispatch.h"
#include "daemon/engine/lane_kinds.h"
#include "kernels/cpu/interface.h"

enum {
    /* More would keep the small ones behind it waiting. */
    MOST_BYTES = 8 << 20,
    PING_BYTES = 16,
    COLD_LAUNCH_NS = 250000,
};

static bool lies_on_host(const struct feature_args *feature)
{
    return feature->ids.memory != MEMORY_DEVICE && feature->offsets.memory != MEMORY_DEVICE &&
           feature->lengths.memory != MEMORY_DEVICE && feature->weights.memory != MEMORY_DEVICE &&
           feature->out.memory != MEMORY_DEVICE;
}

bool host_route_takes(const struct request *request, enum route route)
{
    const struct lookup_args *args = &request->args.lookup;
    if (route == ROUTE_GPU || (route == ROUTE_AUTO && request->device.given) ||
        args->ticket.given || args->out.memory == MEMORY_DEVICE ||
        args->jagged.ids.memory == MEMORY_DEVICE || args->jagged.lengths.memory == MEMORY_DEVICE ||
        args->jagged.weights.memory == MEMORY_DEVICE)
        return false;
    for (uint32_t i = 0; i < args->feature_count; i++)
        if (!lies_on_host(&args->features[i]))
            return false;
    return route == ROUTE_CPU || lookup_weigh(request) <= MOST_BYTES / cpu_row_cost(0);
}

/* The table that a round asked about last. That spares the store's mutex, which the lookup lane
 * needs too. */
struct known_table {
    uint64_t owner;
    char name[LIMIT_NAME_BYTES + 1];
    struct row_format format;
};

static struct row_format format_of(struct store *store, struct known_table *known, uint64_t owner,
                                   const char *name)
{
    if (name && (known->owner != owner || strcmp(known->name, name) != 0)) {
        known->format = store_peek(store, owner, name).format;
        known->owner = owner;
        known->name[0] = '\0';
        strncat(known->name, name, LIMIT_NAME_BYTES);
    }
    return known->format;
}

/* Roughly what a request reads and writes. One that will be refused may count as anything. */
static uint64_t bytes_of(struct store *store, struct known_table *known,
                         const struct request *request)
{
    const struct lookup_args *args = &request->args.lookup;
    uint64_t bytes = 1;
    for (uint32_t i = 0; i < args->feature_count; i++) {
        const struct feature_args *feature = &args->features[i];
        const struct row_format format =
            format_of(store, known, request_owner(request), feature->table.name);
        const uint64_t ids = lookup_most_ids(args, i);
        const uint64_t bags = lookup_most_bags(args, i);
        const uint64_t rows = args->batch.given ? args->batch.value : bags > 0 ? bags : ids;
        bytes += ids * cpu_row_cost(format.stride) + rows * format.dim * dtype_size(args->dtype);
    }
    return bytes;
}

struct host_batch {
    struct request *first;
    struct request *last;
    uint64_t bytes;
};

static void dispatch(struct lane *lane, struct host_batch *batch)
{
    struct router *router = router_of(lane);
    if (!batch->first)
        return;
    const uint64_t now_ns = clock_ns();
    batch->last->timed = (struct route_timing){now_ns, batch->bytes};
    const enum route route = router_choose(router, batch->bytes, now_ns);
    if (route == ROUTE_CPU)
        lookup_serve(lane, batch->first);
    else
        lane_push(lane_beside(lane, LANE_LOOKUP), batch->first);
    router->crowded = route == ROUTE_CPU && (lane->backlogs || lane->queue);
    if (router->ping_due)
        lane_rouse(lane_beside(lane, LANE_PING));
    *batch = (struct host_batch){0};
}

void host_serve(struct lane *lane, struct request *waiting)
{
    if (lane->context->route == ROUTE_CPU) {
        lookup_serve(lane, waiting);
        return;
    }
    struct host_batch batch = {0};
    struct known_table known = {0};
    while (waiting) {
        struct request *request = waiting;
        const uint64_t bytes = bytes_of(lane->store, &known, request);
        waiting = request->next;
        request->next = NULL;
        if (bytes > MOST_BYTES) {
            lane_push(lane_beside(lane, LANE_LOOKUP), request);
            continue;
        }
        if (batch.bytes + bytes > MOST_BYTES)
            dispatch(lane, &batch);
        *(batch.first ? &batch.last->next : &batch.first) = request;
        batch.last = request;
        batch.bytes += bytes;
    }
    dispatch(lane, &batch);
}

static uint64_t time_launch(struct lane *lane, const struct row_copy *copy)
{
    struct status ignored;
    const uint64_t start_ns = clock_ns();
    lane->ops->copy_rows(lane->stream, copy);
    lane->ops->wait(lane->stream, &ignored);
    return max_u64(clock_ns() - start_ns, 1);
}

/* A thread that has slept launches slowly at first, which says nothing about the GPU. */
uint64_t ping_tend(struct lane *lane)
{
    struct router *router = router_of(lane);
    struct lease lease = {.scratch = lane->scratch};
    struct status ignored;
    uint8_t *rows =
        router->ping_due ? lease_take(&lease, MEMORY_PINNED, PING_BYTES, &ignored) : NULL;
    if (!rows)
        return 0;
    const struct row_copy copy = {.to = rows,
                                  .to_count = 1,
                                  .from = rows + PING_BYTES / 2,
                                  .from_count = 1,
                                  .count = 1,
                                  .stride = PING_BYTES / 2};
    uint64_t took_ns = time_launch(lane, &copy);
    if (took_ns < COLD_LAUNCH_NS)
        took_ns = time_launch(lane, &copy);
    router_note_ping(router, took_ns, clock_ns());
    lease_end(&lease);
    return 0;
}
