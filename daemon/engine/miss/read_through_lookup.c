/* Lookups and prefetches in bounded tables; see deferred.c. A hit costs nothing more than in any
 * other table. */
#include "daemon/engine/lookup/bounds.h"
#include "daemon/engine/lookup/lookup.h"
#include "daemon/engine/miss/deferred.h"

enum {
    SAMPLED_LOOKUPS = 8, /* one in so many */
    SAMPLED_IDS = 16,
};

struct lookup_op {
    struct deferred deferred;
    bool copies; /* Row references have failed it once. */
    bool moved;  /* to a table that has replaced the first */
};

/* Hits pass the host by, so a sample of them tells the clock which rows are in use. */
static void sample(const struct feature *feature)
{
    struct host_cache *host_cache = &feature->table->backing->host_cache;
    const struct host_tier *host = &feature->table->host;
    const struct tensor *ids = &feature->given_ids;
    const unsigned turn = atomic_fetch_add_explicit(&host_cache->lookups, 1, memory_order_relaxed);
    if (ids->memory == MEMORY_DEVICE || mix_u64(turn) % SAMPLED_LOOKUPS != 0)
        return;
    const uint64_t step = max_u64(divide_up(ids->shape[0], SAMPLED_IDS), 1);
    for (uint64_t at = turn % step; at < ids->shape[0]; at += step)
        host_tier_prefetch(host, (uint64_t)tensor_integer(ids, at));
    for (uint64_t at = turn % step; at < ids->shape[0]; at += step) {
        const uint64_t row = host_tier_find(host, (uint64_t)tensor_integer(ids, at));
        if (row != ROW_NONE)
            host_cache_warm(host_cache, row);
    }
}

bool read_through_is_needed(struct feature *feature)
{
    const bool lacks_fallback =
        feature->table->options.fallback_id.given && !feature->gather.table.fallback;
    if (feature->counters.missing == 0 && (feature->counters.invalid == 0 || !lacks_fallback)) {
        sample(feature);
        return false;
    }
    feature->keeps_table = feature->table->whole != NULL;
    if (feature->keeps_table)
        feature->table->whole->keep_count++;
    return true;
}

/* With the table's slow lock, which only a buffer that refers to rows takes. */
static uint8_t *local_rows(const struct lane *lane, const struct table *table)
{
    return lane->kind->on_host ? table->host.columns[COLUMN_ROWS].base
                               : residency_column(residency_on(table, lane->device), COLUMN_ROWS);
}

static void aim(const struct lane *lane, struct feature *feature, const struct fetch_buffer *buffer)
{
    const struct row_set *set = &buffer->set;
    const struct table *table = buffer->table;
    struct gather_feature *gather = &feature->gather;
    uint64_t *locations = (uint64_t *)gather->locations;
    const bool refers = buffer->row_refs.count > 0;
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
        .rows = refers ? local_rows(lane, table) : NULL,
        .row_count = refers ? table->host.row_count : 0,
        .host_rows = set->rows,
        .host_row_count = set->count,
        .fallback = table->options.fallback_id.given ? set->rows : NULL, /* zeros if it is absent */
    };
}

/* The ids that the first gather took for missing, and that have a row, count as misses. */
static void record(struct lookup_op *self, struct feature *feature, struct kernel_counters counters)
{
    struct request *request = self->deferred.staging.request;
    const struct lookup_result *result = &request->result.lookup;
    const uint32_t doubtful = feature->counters.missing;
    feature->counters = counters;
    if (counters.bad_bag)
        status_set(&request->status, STATUS_BAD_REQUEST, "offsets changed while they were in use");
    else if (self->moved)
        bounds_judge(feature);
    result->versions[feature->number] =
        fetch_buffer_find(&self->deferred, feature->table)->miss->version;
    result->invalid[feature->number] = counters.invalid;
    result->missing[feature->number] = counters.missing;
    table_count(feature->table, COUNTER_MISSING, counters.missing);
    table_count(feature->table, COUNTER_MISSES,
                doubtful - (uint32_t)min_u64(doubtful, counters.missing));
}

static void gather(struct lookup_op *self)
{
    struct lane *lane = self->deferred.staging.lane;
    const struct feature_list *list = &((struct lookup *)self->deferred.subject)->list;
    uint32_t count = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        if (!list->features[i].reads_through)
            continue;
        aim(lane, &list->features[i], fetch_buffer_find(&self->deferred, list->features[i].table));
        lane->gathers[count++] = list->features[i].gather;
    }
    lane->ops->gather(lane->stream, lane->gathers, count);
    if (lane->ops->collect(lane->stream, lane->counter_sets, count,
                           &self->deferred.staging.request->status) != STATUS_OK)
        return;
    for (uint32_t i = 0, at = 0; i < list->count; i++)
        if (list->features[i].reads_through)
            record(self, &list->features[i], lane->counter_sets[at++]);
}

/* False if a row that it refers to has been evicted. */
static bool gather_if_held(struct lookup_op *self)
{
    bool held = true;
    for (struct fetch_buffer *buffer = self->deferred.buffers; buffer; buffer = buffer->next) {
        if (buffer->row_refs.count > 0)
            table_read_lock(buffer->table, TABLE_SLOW);
        held &= row_refs_are_valid(&buffer->row_refs, buffer->table);
    }
    if (held)
        gather(self);
    for (struct fetch_buffer *buffer = self->deferred.buffers; buffer; buffer = buffer->next)
        if (buffer->row_refs.count > 0)
            table_read_unlock(buffer->table, TABLE_SLOW);
    return held;
}

static bool resume_lookup(struct deferred *deferred)
{
    struct lookup_op *self = (struct lookup_op *)deferred;
    if (deferred->staging.request->status.code == STATUS_OK && !gather_if_held(self)) {
        self->copies = true;
        return false;
    }
    lookup_complete(deferred->subject);
    return true;
}

static enum status_code follow(struct lookup_op *self, struct feature *feature)
{
    const struct table *before = feature->table;
    if (deferred_follow(&self->deferred, &feature->table, feature->if_generation) != STATUS_OK)
        return status_prefix(&self->deferred.staging.request->status,
                             "features[%u]: ", feature->number);
    self->moved |= feature->table != before;
    feature->bounds = feature->asked_bounds;
    return STATUS_OK;
}

/* All features of a table go together, so that they read the same rows. */
static void ask_lookup(struct deferred *deferred)
{
    struct lookup_op *self = (struct lookup_op *)deferred;
    struct lookup *lookup = deferred->subject;
    const struct feature_list *list = &lookup->list;
    struct feature *const end = list->features + list->count;
    enum status_code code = STATUS_OK;
    lookup->staging.lane = deferred->staging.lane;
    for (struct feature *feature = list->features; feature < end; feature++)
        for (const struct feature *other = list->features;
             table_is_bounded(feature->table) && !feature->reads_through && other < end; other++)
            feature->reads_through = other->reads_through && other->table == feature->table;
    for (struct feature *feature = list->features; feature < end && code == STATUS_OK; feature++)
        code = feature->reads_through && !feature->table->whole ? follow(self, feature) : STATUS_OK;
    if (code == STATUS_OK)
        fetch_buffers_list_features(deferred, list, !self->copies);
}

void read_through_lookup(struct lookup *lookup)
{
    static const struct deferred_kind kind = {
        .size = sizeof(struct lookup_op), .ask = ask_lookup, .resume = resume_lookup};
    if (!deferred_start(lookup->staging.lane, lookup->staging.request, &kind, lookup))
        lookup_complete(lookup);
}

static void ask_prefetch(struct deferred *deferred)
{
    struct feature_list list = {0};
    if (features_prepare(&deferred->staging, &list) == STATUS_OK) {
        for (uint32_t i = 0; i < list.count; i++)
            list.features[i].reads_through = table_is_bounded(list.features[i].table);
        fetch_buffers_list_features(deferred, &list, false);
    }
    features_free(&list);
    deferred->staging.lane->ops->wait(deferred->staging.lane->stream, &(struct status){0});
}

static bool resume_prefetch(struct deferred *deferred)
{
    const bool bulk = deferred->staging.lane->kind->bulk;
    return deferred_hand_on(deferred, bulk ? LANE_BULK_PREFETCH : LANE_PREFETCH);
}

bool read_through_takes_prefetch(struct lane *lane, struct request *request)
{
    static const struct deferred_kind kind = {.size = sizeof(struct deferred),
                                              .only_admits = true,
                                              .ask = ask_prefetch,
                                              .resume = resume_prefetch};
    const struct lookup_args *args = &request->args.lookup;
    for (uint32_t i = 0; request->kind == REQUEST_PREFETCH && i < args->feature_count; i++)
        if (read_through_takes(lane, request, args->features[i].table.name, &kind))
            return true;
    return false;
}
