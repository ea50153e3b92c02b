/* Lookups and prefetches in bounded tables, once they are known to miss; see deferred.c. */
#include "common/base/spin.h"
#include "daemon/engine/lookup/bounds.h"
#include "daemon/engine/lookup/lookup.h"
#include "daemon/engine/miss/find_misses.h"
#include "daemon/engine/miss/regather.h"
#include "kernels/cpu/interface.h"

struct lookup_op {
    struct deferred deferred;
    bool copies; /* Row references have failed it once. */
    bool moved;  /* to a table that has replaced the first */
    bool regathers;
};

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

/* How many of a feature's ids have a row that was not local. */
static uint32_t count_fetched(const struct feature *feature, const struct fetch_buffer *buffer)
{
    const uint64_t *locations = feature->gather.locations;
    uint32_t count = 0;
    for (uint64_t i = 0; i < feature->given_ids.shape[0]; i++)
        count += (locations[i] & LOCATION_HOST) &&
                 !(buffer->were_local && buffer->were_local[locations[i] & LOCATION_NUMBER]);
    return count;
}

/* A cached table's local rows are read from the host tier here, so for a GPU they miss too. */
static void count_only_gather(const struct lookup_op *self, const struct feature *feature,
                              const struct fetch_buffer *buffer)
{
    const bool on_host = self->deferred.staging.lane->kind->on_host;
    const struct kernel_counters *counters = &feature->counters;
    struct table *table = feature->table;
    const uint32_t found = feature->gather.ids.count - feature->unused_ids - counters->padding -
                           counters->invalid - counters->missing;
    const uint32_t misses = table->cached && !on_host
                                ? found
                                : (uint32_t)min_u64(count_fetched(feature, buffer), found);
    table_count(table, on_host ? COUNTER_CPU_ROUTED : COUNTER_HITS, found - misses);
    table_count(table, COUNTER_MISSES, misses);
    table_count(table, COUNTER_INVALID, counters->invalid);
}

/* The ids that a first gather took for missing, and that have a row, count as misses. */
static void record(struct lookup_op *self, struct feature *feature, uint32_t doubtful)
{
    const struct fetch_buffer *buffer = fetch_buffer_find(&self->deferred, feature->table);
    const uint32_t missing = feature->counters.missing;
    lookup_record_result(feature, buffer->miss->version);
    table_count(feature->table, COUNTER_MISSING, missing);
    if (feature->set_aside)
        count_only_gather(self, feature, buffer);
    else
        table_count(feature->table, COUNTER_MISSES,
                    doubtful - (uint32_t)min_u64(doubtful, missing));
}

/* True if it has to be gathered again, with its offsets clamped. */
static bool judge(struct lookup_op *self, struct feature *feature, bool may_repeat)
{
    if (!feature->counters.bad_bag || (feature->set_aside && may_repeat))
        return (feature->set_aside || self->moved) && bounds_judge(feature);
    status_set(&self->deferred.staging.request->status, STATUS_BAD_REQUEST,
               "offsets changed while they were in use");
    return false;
}

/* True if a feature is left to be gathered again. */
static bool gather_once(struct lookup_op *self, bool may_repeat)
{
    struct lane *lane = self->deferred.staging.lane;
    const struct feature_list *list = &((struct lookup *)self->deferred.subject)->list;
    struct feature *const end = list->features + list->count;
    uint32_t count = 0;
    bool again = false;
    for (struct feature *feature = list->features; feature < end; feature++) {
        if (!feature->reads_through)
            continue;
        aim(lane, feature, fetch_buffer_find(&self->deferred, feature->table));
        lane->gathers[count++] = feature->gather;
    }
    lane->ops->gather(lane->stream, lane->gathers, count);
    if (lane->ops->collect(lane->stream, lane->counter_sets, count,
                           &self->deferred.staging.request->status) != STATUS_OK)
        return false;
    const struct kernel_counters *counters = lane->counter_sets;
    for (struct feature *feature = list->features; feature < end; feature++) {
        if (!feature->reads_through)
            continue;
        const uint32_t doubtful = feature->counters.missing;
        feature->counters = *counters++;
        feature->reads_through = judge(self, feature, may_repeat);
        again |= feature->reads_through;
        if (!feature->reads_through && !feature_failed(feature))
            record(self, feature, doubtful);
    }
    return again;
}

static void gather(struct lookup_op *self)
{
    for (struct fetch_buffer *buffer = self->deferred.buffers; buffer; buffer = buffer->next) {
        find_misses_note(buffer->table, buffer->miss->local.count < buffer->set.count);
        if (fetch_buffer_mark_local(&self->deferred, buffer) != STATUS_OK)
            return;
    }
    if (gather_once(self, true))
        gather_once(self, false);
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
    const bool is_read = deferred->staging.request->status.code == STATUS_OK;
    if (is_read && regather_is_due(deferred)) {
        self->regathers = true;
        return false;
    }
    if (is_read && !gather_if_held(self)) {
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
    enum status_code code = self->regathers ? regather(deferred) : STATUS_OK;
    for (struct feature *feature = list->features; feature < end; feature++)
        for (const struct feature *other = list->features;
             table_is_bounded(feature->table) && !feature->reads_through && other < end; other++)
            feature->reads_through = other->reads_through && other->table == feature->table;
    for (struct feature *feature = list->features; feature < end && code == STATUS_OK; feature++)
        code = feature->reads_through && !feature->table->whole ? follow(self, feature) : STATUS_OK;
    if (code == STATUS_OK)
        fetch_buffers_list_features(deferred, list, !self->copies);
}

static struct deferred *open_lookup(struct lookup *lookup)
{
    static const struct deferred_kind kind = {
        .size = sizeof(struct lookup_op), .ask = ask_lookup, .resume = resume_lookup};
    return deferred_open(lookup->staging.lane, lookup->staging.request, &kind, lookup);
}

/* Of listing the features that are set aside, and copying their local rows. */
static uint64_t cost_of_asking(const struct feature_list *list)
{
    uint64_t cost = 0;
    for (const struct feature *feature = list->features; feature < list->features + list->count;
         feature++) {
        if (!feature->set_aside)
            continue;
        if (feature->given_ids.memory == MEMORY_DEVICE)
            return UINT64_MAX;
        cost +=
            (feature->given_ids.shape[0] + 1) * cpu_row_cost(feature->table->host.format.stride);
    }
    return cost;
}

/* While a write is under way, that is left to the deferred lane, which may wait. */
static void ask_for_table(struct deferred *deferred, const struct lookup *lookup,
                          struct table *table)
{
    if (!table_try_slow_lock(table))
        return;
    fetch_buffer_read_features(deferred, &lookup->list, table, true);
    table_read_unlock(table, TABLE_SLOW);
}

void read_through_ask_at_once(struct lookup *lookup, uint64_t *allowance)
{
    const struct feature_list *list = &lookup->list;
    struct feature *const end = list->features + list->count;
    const uint64_t cost = cost_of_asking(list);
    if (cost > *allowance || lookup->staging.lane->kind->bulk)
        return;
    *allowance -= cost;
    struct deferred *deferred = open_lookup(lookup);
    if (!deferred)
        return;
    for (struct feature *feature = list->features; feature < end; feature++)
        feature->reads_through = feature->set_aside;
    for (struct feature *feature = list->features; feature < end; feature++)
        if (feature->set_aside && !feature_failed(feature) &&
            !fetch_buffer_find(deferred, feature->table))
            ask_for_table(deferred, lookup, feature->table);
}

static bool has_more_to_ask(const struct deferred *deferred, const struct feature_list *list)
{
    for (const struct feature *feature = list->features; feature < list->features + list->count;
         feature++)
        if (feature->reads_through && !feature_failed(feature) &&
            !fetch_buffer_find(deferred, feature->table))
            return true;
    return false;
}

void read_through_lookup(struct lookup *lookup)
{
    struct deferred *begun = lookup->staging.request->deferred;
    struct deferred *deferred = begun ? begun : open_lookup(lookup);
    if (!deferred) {
        lookup_complete(lookup);
        return;
    }
    struct lane *lane = lookup->staging.lane = deferred->staging.lane;
    if (!begun || has_more_to_ask(deferred, &lookup->list)) {
        deferred_ask(deferred);
        return;
    }
    deferred_answer(deferred);
    /* So that it is polling when the rows come. */
    if (lane->sleeping && backing_spin_limit(lane->store) > SPIN_NS)
        lane_rouse(lane);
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
