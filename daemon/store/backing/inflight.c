#include "daemon/store/backing/inflight.h"

#include <stdlib.h>

#define PREFETCH_DISTANCE 16
#define MOST_IDLE_ENTRIES (1 << 17)

/* A miss that waits for an entry of another's fetch. */
struct waiter {
    struct backing_miss *miss;
    uint32_t place; /* in the miss's set */
    uint32_t entry;
};

static bool takes_rows(const struct backing_miss *miss)
{
    return miss->set->stride > 0;
}

void inflight_end_wait(struct backing_miss *miss)
{
    if (--miss->awaited == 0)
        miss->answered(miss);
}

static void deliver(const struct inflight_fetch *fetch, struct waiter waiter,
                    const struct status *failure)
{
    const struct row_set *set = &fetch->set;
    struct row_set *wanted = waiter.miss->set;
    if (set->states[waiter.entry] == ROW_UNKNOWN && waiter.miss->status.code == STATUS_OK)
        waiter.miss->status = *failure;
    if (waiter.miss != fetch->owner && set->states[waiter.entry] != ROW_UNKNOWN)
        memcpy(row_set_row(wanted, waiter.place), inflight_row(fetch, waiter.entry),
               wanted->stride);
    wanted->states[waiter.place] = set->states[waiter.entry];
    wanted->tags[waiter.place] = set->tags[waiter.entry];
}

static void choose_admitted(struct inflight_fetch *fetch)
{
    struct backing *backing = fetch->table->backing;
    const struct row_set *set = &fetch->set;
    const uint64_t room = backing->host_cache.rows - backing->figures[REMOTE_HELD];
    const uint64_t free_places = takes_rows(fetch->owner) ? room : set->count;
    fetch->urgent = free_places > 0;
    for (uint64_t entry = 0; entry < set->count; entry++) {
        host_cache_prefetch(&backing->host_cache,
                            set->ids[min_u64(entry + PREFETCH_DISTANCE, set->count - 1)]);
        fetch->keeps[entry] =
            entry < free_places || host_cache_lets_in(&backing->host_cache, set->ids[entry]);
    }
}

static bool is_in_flight(const struct inflight_fetch *fetch, uint64_t entry)
{
    return id_map_get(&fetch->table->backing->in_flight, fetch->set.ids[entry]) ==
           (uintptr_t)&fetch->entries[entry];
}

static bool is_wanted(const struct inflight_fetch *fetch, uint64_t entry)
{
    const enum row_state state = fetch->set.states[entry];
    return state == ROW_ABSENT || (state == ROW_PRESENT && fetch->keeps[entry]);
}

/* A row that is newer than the table is not admitted either: a write before its own could take it
 * back in time. Without memory, none is. */
static struct row_set copy_admitted(struct inflight_fetch *fetch, uint64_t latest)
{
    const struct row_set *set = &fetch->set;
    struct row_set kept;
    uint64_t most = 0;
    for (uint64_t entry = 0; entry < set->count; entry++)
        most += is_wanted(fetch, entry);
    if (most == 0 || row_set_open(&kept, most, fetch->table->host.format.stride, &fetch->lease,
                                  &(struct status){0}) != STATUS_OK)
        return (struct row_set){0};
    for (uint64_t entry = 0; entry < set->count; entry++)
        if (is_wanted(fetch, entry) && set->stamps[entry] <= latest && is_in_flight(fetch, entry))
            row_set_put(&kept, row_set_add(&kept, set->ids[entry]),
                        set->states[entry] == ROW_PRESENT ? inflight_row(fetch, entry) : NULL,
                        set->tags[entry]);
    return kept;
}

static void remove_entries(const struct inflight_fetch *fetch)
{
    struct id_map *entries = &fetch->table->backing->in_flight;
    const struct row_set *set = &fetch->set;
    for (uint64_t entry = 0; entry < set->count; entry++) {
        id_map_prefetch(entries, set->ids[min_u64(entry + PREFETCH_DISTANCE, set->count - 1)]);
        if (is_in_flight(fetch, entry))
            id_map_remove(entries, set->ids[entry]);
    }
    if (entries->count == 0 && entries->mask > MOST_IDLE_ENTRIES)
        id_map_free(entries);
}

static void end_waits(struct inflight_fetch *fetch, bool with_rows)
{
    if (fetch->owner && takes_rows(fetch->owner) == with_rows) {
        inflight_end_wait(fetch->owner);
        fetch->owner = NULL;
    }
    for (uint64_t i = 0; i < fetch->waiter_count; i++) {
        struct waiter *waiter = &fetch->waiters[i];
        if (waiter->miss && takes_rows(waiter->miss) == with_rows) {
            inflight_end_wait(waiter->miss);
            waiter->miss = NULL;
        }
    }
}

static void free_fetch(struct inflight_fetch *fetch)
{
    lease_end(&fetch->lease);
    table_release(fetch->table);
    free(fetch->waiters);
    free(fetch);
}

/* A miss that takes no rows is there to have them admitted, so it waits for that. */
void inflight_finish(struct inflight_fetch *fetch, const struct status *failure, uint64_t latest)
{
    struct backing_miss *owner = fetch->owner;
    uint64_t fetched = 0;
    for (uint32_t entry = 0; entry < fetch->set.count; entry++) {
        fetched += fetch->set.states[entry] != ROW_UNKNOWN;
        deliver(fetch, (struct waiter){owner, owner->missing.places[entry], entry}, failure);
    }
    fetch->table->backing->figures[REMOTE_FETCHED] += fetched;
    for (uint64_t i = 0; i < fetch->waiter_count; i++)
        deliver(fetch, fetch->waiters[i], failure);
    struct row_set kept = copy_admitted(fetch, latest);
    end_waits(fetch, true);
    remove_entries(fetch);
    admission_queue_enter(fetch->table, &kept, fetch->urgent);
    end_waits(fetch, false);
    free_fetch(fetch);
}

static enum status_code add_waiter(struct inflight_fetch **entry, struct backing_miss *miss,
                                   uint64_t place)
{
    struct inflight_fetch *fetch = *entry;
    if (fetch->waiter_count == fetch->waiter_capacity) {
        const uint64_t capacity = max_u64(2 * fetch->waiter_count, 64);
        struct waiter *waiters = reallocarray(fetch->waiters, capacity, sizeof *waiters);
        if (!waiters)
            return status_fail(&miss->status, STATUS_OUT_OF_MEMORY, "cannot join a fetch");
        fetch->waiters = waiters;
        fetch->waiter_capacity = capacity;
    }
    fetch->waiters[fetch->waiter_count++] =
        (struct waiter){miss, (uint32_t)place, (uint32_t)(entry - fetch->entries)};
    fetch->keeps[entry - fetch->entries] |= !takes_rows(miss);
    fetch->urgent |= !takes_rows(miss);
    miss->awaited++;
    return STATUS_OK;
}

/* Leaves in the miss's `missing` the places that have an entry in its own fetch. */
static enum status_code add_entries(struct inflight_fetch *own, struct backing_miss *miss)
{
    struct id_map *in_flight = &own->table->backing->in_flight;
    const uint64_t *ids = miss->set->ids;
    const struct missing missing = miss->missing;
    TRY(row_set_open(&own->set, missing.count,
                     takes_rows(miss) ? 0 : own->table->host.format.stride, &own->lease,
                     &miss->status));
    /* Twice the room makes nearly every probe end at once. */
    TRY(id_map_reserve(in_flight, in_flight->count + 2 * missing.count, &miss->status));
    const bool may_merge = in_flight->count > 0;
    for (uint64_t i = 0; i < missing.count; i++) {
        const uint32_t place = missing.places[i];
        if (may_merge)
            id_map_prefetch(in_flight,
                            ids[missing.places[min_u64(i + PREFETCH_DISTANCE, missing.count - 1)]]);
        const bool alone = miss->is_outdated && miss->is_outdated(miss, place);
        const uintptr_t taken = alone || !may_merge ? 0 : id_map_get(in_flight, ids[place]);
        if (taken != 0) {
            /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
            TRY(add_waiter((struct inflight_fetch **)taken, miss, place));
            continue;
        }
        own->entries[own->set.count] = alone ? NULL : own;
        missing.places[row_set_add(&own->set, ids[place])] = place;
    }
    return STATUS_OK;
}

void inflight_begin_pinned_wait(struct backing_miss *miss,
                                void (*answered)(struct backing_miss *miss),
                                bool (*is_outdated)(const struct backing_miss *miss,
                                                    uint32_t place))
{
    miss->awaited = 1;
    miss->answered = answered;
    miss->is_outdated = is_outdated;
}

bool inflight_begin_wait(struct backing_miss *miss, void (*answered)(struct backing_miss *miss))
{
    struct table *table = miss->table;
    struct backing *backing = table->backing;
    struct missing local = {.places = miss->spare};
    miss->awaited = 1;
    miss->answered = answered;
    pthread_mutex_lock(&backing->mutex);
    if (backing->freezes == 0 && table->version != miss->version) {
        host_cache_probe(&backing->host_cache, &table->host, miss->set, &miss->missing, &local);
        host_cache_copy(&backing->host_cache, &table->host, miss->set, local);
    }
    pthread_mutex_unlock(&backing->mutex);
    return miss->missing.count > 0;
}

struct inflight_fetch *inflight_join(struct backing_miss *miss, size_t size)
{
    const uint64_t count = miss->missing.count;
    struct inflight_fetch *fetch =
        calloc(1, size + count * (sizeof(struct inflight_fetch *) + sizeof(bool)));
    if (!fetch) {
        status_set(&miss->status, STATUS_OUT_OF_MEMORY, "cannot allocate a fetch");
        return NULL;
    }
    struct inflight_fetch **entries = (struct inflight_fetch **)((char *)fetch + size);
    *fetch = (struct inflight_fetch){.table = table_retain(miss->table),
                                     .lease = {.scratch = miss->table->backing->store->scratch},
                                     .owner = miss,
                                     .keeps = (bool *)(entries + count),
                                     .entries = entries};
    add_entries(fetch, miss);
    if (fetch->set.count == 0) {
        free_fetch(fetch);
        return NULL;
    }
    miss->awaited++;
    return fetch;
}

void inflight_enter(struct inflight_fetch *fetch)
{
    struct id_map *in_flight = &fetch->table->backing->in_flight;
    const struct row_set *set = &fetch->set;
    for (uint64_t entry = 0; entry < set->count; entry++) {
        id_map_prefetch(in_flight, set->ids[min_u64(entry + PREFETCH_DISTANCE, set->count - 1)]);
        if (fetch->entries[entry])
            id_map_add(in_flight, set->ids[entry], (uintptr_t)&fetch->entries[entry]);
    }
    choose_admitted(fetch);
}
