/* The CPU route. A small lookup that the host can answer by itself goes to the host lane or to the
 * lookup lane, as the router tells the thread that submits it. The host lane runs it on the host
 * tier, and takes no lock that is ever held while the GPU works. */
#include "common/base/clock.h"
#include "daemon/engine/dispatch.h"
#include "daemon/engine/lane_kinds.h"
#include "kernels/cpu/interface.h"

enum {
    /* More would keep the small ones behind it waiting. */
    MOST_BYTES = 8 << 20,
    REQUEST_BYTES = 4096, /* that take as long as a request by itself */
    KNOWN_TABLES = 64,
    KNOWN_NS = 20000000,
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

/* What this thread has lately heard of a name. That spares the store's mutex, which the lanes need
 * too. A format that is out of date, or another table's, costs only a poor choice. */
struct known_table {
    uint64_t hash;
    uint64_t until_ns;
    struct row_format format;
};

static struct row_format format_of(struct store *store, uint64_t owner, const char *name,
                                   uint64_t now_ns)
{
    static _Thread_local struct known_table known_tables[KNOWN_TABLES];
    uint64_t hash = 0;
    for (const char *at = name; *at; at++)
        hash = mix_u64(hash + (uint8_t)*at);
    struct known_table *known = &known_tables[hash % KNOWN_TABLES];
    if (known->hash != hash || now_ns >= known->until_ns) {
        const struct row_format format = store_peek(store, owner, name).format;
        *known = (struct known_table){hash, format.dim > 0 ? now_ns + KNOWN_NS : 0, format};
    }
    return known->format;
}

/* Roughly what a request reads and writes. One that will be refused may count as anything. */
static uint64_t bytes_of(struct store *store, const struct request *request, uint64_t now_ns)
{
    const struct lookup_args *args = &request->args.lookup;
    uint64_t bytes = REQUEST_BYTES;
    for (uint32_t i = 0; i < args->feature_count; i++) {
        const struct feature_args *feature = &args->features[i];
        if (!feature->table.name)
            continue;
        const struct row_format format =
            format_of(store, request_owner(request), feature->table.name, now_ns);
        const uint64_t ids = lookup_most_ids(args, i);
        const uint64_t bags = lookup_most_bags(args, i);
        const uint64_t rows = args->batch.given ? args->batch.value : bags > 0 ? bags : ids;
        bytes += ids * cpu_row_cost(format.stride) + rows * format.dim * dtype_size(args->dtype);
    }
    return bytes;
}

enum lane_name host_route_choose(const struct lane *lookups, struct request *request)
{
    struct router *router = router_of(lookups);
    const uint64_t now_ns = clock_ns();
    const uint64_t bytes = bytes_of(lookups->store, request, now_ns);
    if (bytes > MOST_BYTES)
        return LANE_LOOKUP;
    request->routed_bytes = bytes;
    const enum route route = router_choose(router, bytes, now_ns);
    if (router->ping_due)
        lane_rouse(lane_beside(lookups, LANE_PING));
    return route == ROUTE_CPU ? LANE_HOST : LANE_LOOKUP;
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
