/* Lookups and prefetches in bounded tables.
 *
 * A lookup runs as in any table, so a hit costs nothing more. Ids that are only in the store count
 * as missing there, and a table's features are then gathered once more, with its parcel. A prefetch
 * has its rows admitted first, and then runs as in any table. */
#include "daemon/engine/lookup/bounds.h"
#include "daemon/engine/lookup/lookup.h"
#include "daemon/engine/miss/detour.h"

enum {
    SAMPLED_LOOKUPS = 8, /* one in so many */
    SAMPLED_IDS = 16,
};

struct lookup_detour {
    struct detour detour;
    struct lookup *lookup;
    bool moved; /* to a table that has replaced the first */
};

/* Hits pass the host by, so a sample of them tells the clock which rows are in use. */
static void sample(const struct feature *feature)
{
    struct bound *bound = &feature->table->link->bound;
    const struct host_tier *host = &feature->table->host;
    const struct tensor *ids = &feature->given_ids;
    const unsigned turn = atomic_fetch_add_explicit(&bound->lookups, 1, memory_order_relaxed);
    if (ids->memory == MEMORY_DEVICE || mix_u64(turn) % SAMPLED_LOOKUPS != 0)
        return;
    const uint64_t step = max_u64(divide_up(ids->shape[0], SAMPLED_IDS), 1);
    for (uint64_t at = turn % step; at < ids->shape[0]; at += step)
        host_tier_foresee(host, (uint64_t)tensor_integer(ids, at));
    for (uint64_t at = turn % step; at < ids->shape[0]; at += step) {
        const uint64_t row = host_tier_find(host, (uint64_t)tensor_integer(ids, at));
        if (row != ROW_NONE)
            bound_warm(bound, row);
    }
}

bool detour_judge(const struct feature *feature)
{
    const bool lacks_fallback =
        feature->table->fallback_id.given && !feature->gather.table.fallback;
    if (feature->tally.missing > 0 || (feature->tally.invalid > 0 && lacks_fallback))
        return true;
    sample(feature);
    return false;
}

static uint8_t *lent_rows(const struct lane *lane, const struct table *table)
{
    return table->cached || lane->role->on_host ? table->host.rows.base : table_view(table).rows;
}

static void aim(const struct lane *lane, struct feature *feature, const struct parcel *parcel)
{
    const struct row_set *set = &parcel->set;
    const struct table *table = parcel->table;
    struct gather_feature *gather = &feature->gather;
    uint64_t *locations = (uint64_t *)gather->locations;
    const bool lends = parcel->loans.count > 0;
    const bool has_absent = memchr(set->states, ROW_ABSENT, set->count) != NULL;
    for (uint64_t i = 0; has_absent && i < feature->given_ids.shape[0]; i++)
        if ((locations[i] & LOCATION_HOST) &&
            set->states[locations[i] & LOCATION_NUMBER] != ROW_PRESENT)
            locations[i] = LOCATION_MISSING;
    gather->ids.data = feature->given_ids.data;
    gather->ids.size = (uint32_t)dtype_size(feature->given_ids.dtype);
    gather->table = (struct table_view){
        .format = table->host.format,
        .id_count = table_id_count(table),
        .rows = lends ? lent_rows(lane, table) : NULL,
        .row_count = lends ? table->host.row_count : 0,
        .host_rows = set->rows,
        .host_row_count = set->count,
        .fallback = table->fallback_id.given ? set->rows : NULL, /* zeros if it is absent */
    };
}

/* The ids that the first gather took for missing, and that have a row, count as misses. */
static void record(struct lookup_detour *self, struct feature *feature, struct tally tally)
{
    struct request *request = self->detour.staging.request;
    const struct lookup_result *result = &request->result.lookup;
    const uint32_t doubtful = feature->tally.missing;
    feature->tally = tally;
    if (tally.bad_bag)
        status_set(&request->status, STATUS_BAD_REQUEST, "offsets changed while they were in use");
    else if (self->moved)
        bounds_judge(feature);
    result->versions[feature->number] = parcel_find(&self->detour, feature->table)->want.version;
    result->invalid[feature->number] = tally.invalid;
    result->missing[feature->number] = tally.missing;
    table_count(feature->table, COUNTER_MISSING, tally.missing);
    table_count(feature->table, COUNTER_MISSES,
                doubtful - (uint32_t)min_u64(doubtful, tally.missing));
}

static void gather(struct lookup_detour *self)
{
    struct lane *lane = self->detour.staging.lane;
    const struct feature_list *list = &self->lookup->list;
    uint32_t count = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        if (!list->features[i].detoured)
            continue;
        aim(lane, &list->features[i], parcel_find(&self->detour, list->features[i].table));
        lane->gathers[count++] = list->features[i].gather;
    }
    lane->ops->gather(lane->stream, lane->gathers, count);
    if (lane->ops->collect(lane->stream, lane->tallies, count,
                           &self->detour.staging.request->status) != STATUS_OK)
        return;
    for (uint32_t i = 0, at = 0; i < list->count; i++)
        if (list->features[i].detoured)
            record(self, &list->features[i], lane->tallies[at++]);
}

/* False if a loan has been evicted. */
static bool gather_if_held(struct lookup_detour *self)
{
    bool held = true;
    for (struct parcel *parcel = self->detour.parcels; parcel; parcel = parcel->next) {
        if (parcel->loans.count > 0)
            table_read_lock(parcel->table, TABLE_SLOW);
        held &= loans_hold(&parcel->loans, parcel->table);
    }
    if (held)
        gather(self);
    for (struct parcel *parcel = self->detour.parcels; parcel; parcel = parcel->next)
        if (parcel->loans.count > 0)
            table_read_unlock(parcel->table, TABLE_SLOW);
    return held;
}

static void collect(struct detour *detour);

static void complete(struct detour *detour)
{
    struct lookup_detour *self = (struct lookup_detour *)detour;
    if (parcels_are_outdated(detour)) {
        collect(detour);
        return;
    }
    if (detour->staging.request->status.code != STATUS_OK || gather_if_held(self)) {
        lookup_complete(self->lookup);
        return;
    }
    detour->borrows = false;
    parcels_discard(detour);
    collect(detour);
}

static enum status_code follow(struct lookup_detour *self, struct feature *feature)
{
    const struct table *before = feature->table;
    if (detour_follow(&self->detour, &feature->table, feature->if_generation) != STATUS_OK)
        return status_prefix(&self->detour.staging.request->status,
                             "features[%u]: ", feature->number);
    self->moved |= feature->table != before;
    feature->bounds = feature->asked_bounds;
    return STATUS_OK;
}

/* All features of a table go together, so that they read the same rows. */
static void collect(struct detour *detour)
{
    struct lookup_detour *self = (struct lookup_detour *)detour;
    const struct feature_list *list = &self->lookup->list;
    struct feature *const end = list->features + list->count;
    enum status_code code = STATUS_OK;
    self->lookup->staging.lane = detour->staging.lane;
    for (struct feature *feature = list->features; feature < end; feature++)
        for (const struct feature *other = list->features;
             table_is_bounded(feature->table) && !feature->detoured && other < end; other++)
            feature->detoured = other->detoured && other->table == feature->table;
    for (struct feature *feature = list->features; feature < end && code == STATUS_OK; feature++)
        code = feature->detoured ? follow(self, feature) : STATUS_OK;
    if (code == STATUS_OK)
        parcels_list_features(detour, list, true);
    parcels_fetch(detour, true, complete);
}

void detour_lookup(struct lookup *lookup)
{
    struct lookup_detour *self =
        detour_begin(lookup->staging.lane, lookup->staging.request, sizeof *self);
    if (!self) {
        lookup_complete(lookup);
        return;
    }
    self->lookup = lookup;
    self->detour.borrows = true;
    detour_continue(&self->detour, collect);
}

static void warm(struct detour *detour);

static void return_prefetch(struct detour *detour)
{
    struct request *request = detour->staging.request;
    const struct lane *lane = detour->staging.lane;
    request->next = NULL;
    if (parcels_are_outdated(detour))
        warm(detour);
    else if (request->status.code == STATUS_OK)
        lane_push(&lane->context->lanes[lane->role->bulk ? LANE_BULK_PREFETCH : LANE_PREFETCH],
                  request);
    else
        request_finish(request, request->status.code);
}

static void warm(struct detour *detour)
{
    struct feature_list list = {0};
    if (features_prepare(&detour->staging, &list) == STATUS_OK) {
        for (uint32_t i = 0; i < list.count; i++)
            list.features[i].detoured = table_is_bounded(list.features[i].table);
        parcels_list_features(detour, &list, false);
    }
    features_free(&list);
    detour->staging.lane->ops->wait(detour->staging.lane->stream, &(struct status){0});
    parcels_fetch(detour, false, return_prefetch);
}

bool detour_takes_prefetch(struct lane *lane, struct request *request)
{
    const struct lookup_args *args = &request->args.lookup;
    bool bounded = false;
    if (!lane->context->remote || request->detour || request->kind != REQUEST_PREFETCH)
        return false;
    for (uint32_t i = 0; !bounded && i < args->feature_count; i++)
        bounded = detour_is_bounded(lane, request, args->features[i].table.name);
    if (!bounded)
        return false;
    struct detour *detour = detour_begin(lane, request, sizeof *detour);
    if (detour)
        detour_continue(detour, warm);
    else
        request_finish(request, request->status.code);
    return true;
}
