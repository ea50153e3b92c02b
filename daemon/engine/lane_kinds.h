/* What each lane does: the table of lanes, and the entry points that it names. */
#ifndef HOTROW_ENGINE_LANE_KINDS_H
#define HOTROW_ENGINE_LANE_KINDS_H

#include "daemon/engine/lane.h"

extern const struct lane_kind lane_kinds[LANE_COUNT];

void lookup_serve(struct lane *lane, struct request *waiting);
void prefetch_serve(struct lane *lane, struct request *request); /* and release */
void write_serve(struct lane *lane, struct request *waiting);    /* update, delete and drop */
void bulk_write_serve(struct lane *lane, struct request *waiting);
uint64_t bulk_write_tend(struct lane *lane);
void merge_serve(struct lane *lane, struct request *request);
void rename_serve(struct lane *lane, struct request *request);
void attach_serve(struct lane *lane, struct request *request);
void build_serve(struct lane *lane, struct request *request);       /* create, load and recover */
void bulk_lookup_serve(struct lane *lane, struct request *request); /* and their deferred steps */
void browse_serve(struct lane *lane, struct request *request);      /* get, scan and labels */
void snapshot_serve(struct lane *lane, struct request *request);
void topk_serve(struct lane *lane, struct request *waiting);
void select_serve(struct lane *lane, struct request *waiting);
void join_serve(struct lane *lane, struct request *request);
void deferred_serve(struct lane *lane, struct request *request);
uint64_t attach_tend(struct lane *lane);
uint64_t views_tend(struct lane *lane);
uint64_t ping_tend(struct lane *lane);

uint64_t lookup_weigh(const struct request *request);
/* True if the host lane can answer a lookup. */
bool host_route_takes(const struct request *request, enum route route);
/* For such a one: the host lane, or the lookup lane that is given. It must then be queued there. */
enum lane_name host_route_choose(const struct lane *lookups, struct request *request);

#endif
