#include "daemon/engine/lookup/gather.h"

#include "daemon/engine/cache/pipeline.h"
#include "daemon/engine/lookup/bounds.h"
#include "daemon/engine/lookup/gather_steps.h"

/* After this many lookups in a row with a miss, a table's next one goes straight to the pipeline.
 */
#define MISS_STREAK 4

/* Moves the features that `chosen` picks to the front, and returns how many they are. */
static uint32_t choose(struct feature **features, uint32_t count, bool (*chosen)(struct feature *))
{
    uint32_t front = 0;
    for (uint32_t i = 0; i < count; i++) {
        struct feature *feature = features[i];
        if (feature_failed(feature) || !chosen(feature))
            continue;
        features[i] = features[front];
        features[front++] = feature;
    }
    return front;
}

static bool any(struct feature *feature)
{
    (void)feature;
    return true;
}

static bool uses_cache(struct feature *feature)
{
    return feature->gather.table.touched != NULL;
}

static bool probes(struct feature *feature)
{
    return uses_cache(feature) && !feature->gather.locations;
}

static struct residency *residency_of(const struct feature *feature)
{
    return residency_on(feature->table, feature->staging->lane->device);
}

static bool expects_hits(struct feature *feature)
{
    return !probes(feature) || residency_of(feature)->miss_streak < MISS_STREAK;
}

static bool is_unfinished(struct feature *feature)
{
    return !feature->finished;
}

static void fail(struct feature **features, uint32_t count, const struct status *status)
{
    for (uint32_t i = 0; i < count; i++)
        if (!feature_failed(features[i]))
            features[i]->staging->request->status = *status;
}

static void drop_stale_locations(struct feature *feature)
{
    const struct table *table = feature->table;
    if (feature->located_version != table->version ||
        feature->located_renumberings != table->host.renumberings ||
        (uses_cache(feature) && feature->located_epoch != residency_of(feature)->cache->epoch))
        feature->gather.locations = NULL;
}

/* One launch, and with it the release of the line locks that its saved locations relied on. */
static void launch_at_once(struct lane *lane, struct feature **features, uint32_t count,
                           struct line_locks *line_locks)
{
    bool probing = false;
    struct status status;
    for (uint32_t i = 0; i < count; i++) {
        lane->gathers[i] = features[i]->gather;
        probing |= probes(features[i]);
    }
    if (probing)
        caches_begin_probing(&lane->device->caches);
    lane->ops->gather(lane->stream, lane->gathers, count);
    line_locks_release(lane, line_locks);
    const uint32_t counter_sets = (uint32_t)max_u64(count, line_locks->table_count);
    if (lane->ops->collect(lane->stream, lane->counter_sets, counter_sets, &status) != STATUS_OK)
        fail(features, count, &status);
    if (probing)
        caches_end_probing(&lane->device->caches);
    line_locks_settle(lane, line_locks);
    for (uint32_t i = 0; i < count; i++)
        features[i]->counters = lane->counter_sets[i];
}

static bool takes_steps(struct feature *feature)
{
    return probes(feature) || (uses_cache(feature) && feature->host_share > 0 &&
                               !feature->staging->lane->scratch->backend->shares_host_memory);
}

/* A bulk lane keeps the caches, and PCIe, from others only for a step at a time. */
static void launch(struct lane *lane, struct feature **features, uint32_t count,
                   struct line_locks *line_locks)
{
    struct status status;
    const uint32_t stepped = lane->kind->bulk ? choose(features, count, takes_steps) : 0;
    if (stepped > 0 && gather_in_steps(lane, features, stepped, &status) != STATUS_OK)
        fail(features, stepped, &status);
    launch_at_once(lane, features + stepped, count - stepped, line_locks);
    for (uint32_t i = 0; i < count; i++) {
        struct feature *feature = features[i];
        feature->finished =
            !(probes(feature) && feature->counters.misses > 0) && !bounds_judge(feature);
        feature->gather.locations = NULL;
    }
}

static void locate_and_launch(struct lane *lane, struct feature **features, uint32_t count,
                              struct lease *lease)
{
    struct pipeline pipeline = {.lane = lane, .keep = lease, .gathers_next = true};
    struct status status;
    const uint32_t cached = choose(features, count, probes);
    for (uint32_t i = 0; i < cached; i++)
        table_await_host(features[i]->table);
    if (pipeline_run(&pipeline, features, cached, &status) != STATUS_OK)
        fail(features, cached, &status);
    /* Invalid ids are judged after the gather, which passes over those outside every bag. */
    for (uint32_t i = 0; i < cached; i++)
        if (features[i]->counters.bad_bag)
            bounds_judge(features[i]);
    launch(lane, features, choose(features, count, any), &pipeline.line_locks);
    pipeline_end(&pipeline);
}

/* A table's streak goes on if any of its features missed. An id without a row misses every time.
 * Two lanes may count at once, which at worst costs a launch that finds a miss. */
static void note_streaks(struct feature **features, uint32_t count)
{
    count = choose(features, count, uses_cache);
    for (uint32_t i = 0; i < count; i++)
        features[i]->earlier_streak = residency_of(features[i])->miss_streak;
    for (uint32_t i = 0; i < count; i++)
        residency_of(features[i])->miss_streak = 0;
    for (uint32_t i = 0; i < count; i++)
        if (features[i]->counters.misses + features[i]->counters.missing > 0)
            residency_of(features[i])->miss_streak = features[i]->earlier_streak + 1;
}

void gather_run(struct lane *lane, struct feature **features, uint32_t count,
                struct line_locks *line_locks)
{
    static const struct status changed = {STATUS_BAD_REQUEST,
                                          "offsets changed while they were in use"};
    count = choose(features, count, any);
    for (uint32_t i = 0; i < count; i++) {
        features[i]->finished = false;
        drop_stale_locations(features[i]);
    }
    /* A batch that is bound for the pipeline anyway waits for it whole, and is launched once. */
    const bool direct = choose(features, count, expects_hits) == count;
    if (direct || line_locks->tables)
        launch(lane, features, count, line_locks);
    uint32_t left = choose(features, count, is_unfinished);
    struct lease lease = {.scratch = lane->scratch}; /* A round reads the last one's ids. */
    for (int round = 0; left > 0 && round < 2; round++) {
        locate_and_launch(lane, features, left, &lease);
        left = choose(features, left, is_unfinished);
    }
    lease_end(&lease);
    fail(features, left, &changed);
    note_streaks(features, count);
}
