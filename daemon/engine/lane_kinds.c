#include "daemon/engine/lane_kinds.h"

#include "common/base/clock.h"
#include "daemon/engine/admin/temporary.h"
#include "daemon/engine/cache/tickets.h"
#include "daemon/engine/cache/warm_held.h"
#include "daemon/engine/write/sweep.h"

static uint64_t topk_weigh(const struct request *request)
{
    (void)request;
    return LANE_TURN / 256;
}

static uint64_t tend_search_copies(struct lane *lane)
{
    return lane->ops->narrow_rows && search_copies_tend(lane->device, lane->stream) ? clock_ns()
                                                                                    : 0;
}

static uint64_t tend_bulk_writes(struct lane *lane)
{
    sweep_tend_bulk(lane);
    const uint64_t soon_ns = bulk_write_tend(lane);
    const uint64_t later_ns = temporary_tend(lane);
    return soon_ns && later_ns ? min_u64(soon_ns, later_ns) : soon_ns + later_ns;
}

const struct lane_kind lane_kinds[LANE_COUNT] = {
    [LANE_LOAD] = {.name = "load", .serve_one = build_serve, .tend = warm_held_tend},
    [LANE_MERGE] = {.name = "merge", .serve_one = merge_serve},
    [LANE_CREATE] = {.name = "create", .serve_one = build_serve},
    [LANE_RENAME] = {.name = "rename", .serve_one = rename_serve},
    [LANE_BROWSE] = {.name = "browse", .serve_one = browse_serve},
    [LANE_ATTACH] = {.name = "attach", .serve_one = attach_serve, .tend = attach_tend},
    [LANE_VIEWS] = {.name = "gpu-views", .per_device = true, .tend = views_tend},
    [LANE_SNAPSHOT] = {.name = "snapshot", .serve_one = snapshot_serve},
    [LANE_WRITE] = {.name = "write", .urgent = true, .serve = write_serve, .tend = sweep_tend},
    [LANE_BULK_WRITE] = {.name = "bulk-write", .serve = bulk_write_serve, .tend = tend_bulk_writes},
    [LANE_TOPK] = {.name = "topk",
                   .per_device = true,
                   .watched = true,
                   .serve = topk_serve,
                   .weigh = topk_weigh,
                   .tend = tend_search_copies},
    [LANE_SELECT] = {.name = "select", .per_device = true, .watched = true, .serve = select_serve},
    [LANE_HOST] = {.name = "host",
                   .per_device = true,
                   .watched = true,
                   .on_host = true,
                   .serve = lookup_serve,
                   .weigh = lookup_weigh},
    [LANE_PING] =
        {.name = "ping", .per_device = true, .watched = true, .urgent = true, .tend = ping_tend},
    [LANE_LOOKUP] = {.name = "lookup",
                     .per_device = true,
                     .watched = true,
                     .urgent = true,
                     .serve = lookup_serve,
                     .weigh = lookup_weigh},
    [LANE_BULK_HOST] = {.name = "bulk-host",
                        .watched = true,
                        .bulk = true,
                        .on_host = true,
                        .serve_one = bulk_lookup_serve},
    [LANE_BULK_LOOKUP] = {.name = "bulk-lookup",
                          .per_device = true,
                          .watched = true,
                          .bulk = true,
                          .serve_one = bulk_lookup_serve},
    [LANE_BULK_PREFETCH] = {.name = "bulk-prefetch",
                            .per_device = true,
                            .watched = true,
                            .bulk = true,
                            .serve_one = prefetch_serve},
    [LANE_PREFETCH] = {.name = "prefetch",
                       .per_device = true,
                       .watched = true,
                       .urgent = true,
                       .serve_one = prefetch_serve,
                       .tend = tickets_expire},
    [LANE_JOIN] = {.name = "join", .serve_one = join_serve},
    [LANE_DEFERRED] = {.name = "deferred",
                       .per_device = true,
                       .urgent = true,
                       .serve_one = deferred_serve},
    [LANE_HOST_DEFERRED] = {.name = "host-deferred", .on_host = true, .serve_one = deferred_serve},
};
