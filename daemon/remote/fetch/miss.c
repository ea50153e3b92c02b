#include "daemon/remote/fetch/miss.h"

#include <stdlib.h>

#include "common/base/clock.h"
#include "daemon/remote/fetch/pull.h"
#include "daemon/remote/follow.h"

#define PREFETCH_DISTANCE 16
#define MOST_IDLE_ENTRIES (1 << 17)

/* A miss that waits for an entry of another's fetch. */
struct waiter {
    struct remote_miss *miss;
    uint32_t place; /* in the miss's set */
    uint32_t entry;
};

struct inflight_fetch {
    struct pull pull;
    struct remote *remote;
    struct replica *replica;
    struct lease lease;
    struct row_set set;
    struct remote_miss *owner; /* whose `missing` gives the place of each entry */
    bool urgent;               /* a prefetch waits for the admission, or the table has room */
    bool *keeps;               /* for each entry, whether its row is to be admitted */
    struct waiter *waiters;
    uint64_t waiter_count;
    uint64_t waiter_capacity;
    /* each points to the fetch; the replica's map holds their addresses */
    struct inflight_fetch *entries[];
};

static bool takes_rows(const struct remote_miss *miss)
{
    return miss->set->stride > 0;
}

static struct remote_miss *miss_of(struct remote_task *task)
{
    return REMOTE_TASK_OWNER(task, struct remote_miss, task);
}

static void hand_back(struct remote_miss *miss)
{
    if (miss->status.code != STATUS_OK && miss->status.code != STATUS_CONFLICT)
        miss->table->remote[REMOTE_FAILURES]++;
    miss->done(miss);
}

static void await_swap(struct remote *remote, struct remote_task *task)
{
    struct remote_miss *miss = miss_of(task);
    if (follow_await_swap(remote, miss->table->replica, task, miss->deadline_ns, &miss->status) !=
        STATUS_OK)
        hand_back(miss);
}

/* The request then starts again, as it does after a swap. */
static void await_audit(struct remote *remote, struct remote_task *task)
{
    (void)remote;
    struct remote_miss *miss = miss_of(task);
    struct replica *replica = miss->table->replica;
    if (follow_is_audited(replica))
        status_set(&miss->status, STATUS_CONFLICT, "the store has changed");
    else if (follow_await_audit(replica, task, miss->deadline_ns, &miss->status) == STATUS_OK)
        return;
    hand_back(miss);
}

static void end_wait(struct remote *remote, struct remote_miss *miss)
{
    if (--miss->awaited > 0)
        return;
    miss->task.run = miss->status.code == STATUS_BUSY ? await_audit : await_swap;
    if (miss->status.code == STATUS_CONFLICT || miss->status.code == STATUS_BUSY)
        miss->task.run(remote, &miss->task);
    else
        hand_back(miss);
}

static void deliver(const struct inflight_fetch *fetch, struct waiter waiter)
{
    const struct row_set *set = &fetch->set;
    struct row_set *wanted = waiter.miss->set;
    if (set->states[waiter.entry] == ROW_UNKNOWN && waiter.miss->status.code == STATUS_OK)
        waiter.miss->status = fetch->pull.fanout.status;
    if (waiter.miss != fetch->owner && set->states[waiter.entry] != ROW_UNKNOWN)
        memcpy(row_set_row(wanted, waiter.place), pull_row(&fetch->pull, waiter.entry),
               wanted->stride);
    wanted->states[waiter.place] = set->states[waiter.entry];
    wanted->tags[waiter.place] = set->tags[waiter.entry];
}

static void choose_admitted(struct inflight_fetch *fetch)
{
    struct replica *replica = fetch->replica;
    const struct row_set *set = &fetch->set;
    const uint64_t room = replica->host_cache.rows - replica->table->remote[REMOTE_HELD];
    const uint64_t free_places = takes_rows(fetch->owner) ? room : set->count;
    fetch->urgent = free_places > 0;
    for (uint64_t entry = 0; entry < set->count; entry++) {
        host_cache_prefetch(&replica->host_cache,
                            set->ids[min_u64(entry + PREFETCH_DISTANCE, set->count - 1)]);
        fetch->keeps[entry] =
            entry < free_places || host_cache_lets_in(&replica->host_cache, set->ids[entry]);
    }
}

static bool is_in_flight(const struct inflight_fetch *fetch, uint64_t entry)
{
    return id_map_get(&fetch->replica->in_flight, fetch->set.ids[entry]) ==
           (uintptr_t)&fetch->entries[entry];
}

static bool is_wanted(const struct inflight_fetch *fetch, uint64_t entry)
{
    const enum row_state state = fetch->set.states[entry];
    return state == ROW_ABSENT || (state == ROW_PRESENT && fetch->keeps[entry]);
}

/* A row from beyond the position is not admitted either: a write before its own could take it
 * back in time. Without memory, none is. */
static struct row_set copy_admitted(struct inflight_fetch *fetch)
{
    const struct row_set *set = &fetch->set;
    const uint64_t latest = entry_stamp(fetch->replica->position.id);
    struct row_set kept;
    uint64_t most = 0;
    for (uint64_t entry = 0; entry < set->count; entry++)
        most += is_wanted(fetch, entry);
    if (most == 0 || row_set_open(&kept, most, fetch->replica->head.format.stride, &fetch->lease,
                                  &(struct status){0}) != STATUS_OK)
        return (struct row_set){0};
    for (uint64_t entry = 0; entry < set->count; entry++)
        if (is_wanted(fetch, entry) && set->stamps[entry] <= latest && is_in_flight(fetch, entry))
            row_set_put(&kept, row_set_add(&kept, set->ids[entry]),
                        set->states[entry] == ROW_PRESENT ? pull_row(&fetch->pull, entry) : NULL,
                        set->tags[entry]);
    return kept;
}

static void remove_entries(const struct inflight_fetch *fetch)
{
    struct id_map *entries = &fetch->replica->in_flight;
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
        end_wait(fetch->remote, fetch->owner);
        fetch->owner = NULL;
    }
    for (uint64_t i = 0; i < fetch->waiter_count; i++) {
        struct waiter *waiter = &fetch->waiters[i];
        if (waiter->miss && takes_rows(waiter->miss) == with_rows) {
            end_wait(fetch->remote, waiter->miss);
            waiter->miss = NULL;
        }
    }
}

static void free_fetch(struct inflight_fetch *fetch)
{
    lease_end(&fetch->lease);
    table_release(fetch->replica->table);
    free(fetch->waiters);
    free(fetch);
}

/* A miss that takes no rows is there to have them admitted, so it waits for that. */
static void land(struct pull *pull)
{
    struct inflight_fetch *fetch = (struct inflight_fetch *)pull;
    struct remote_miss *owner = fetch->owner;
    uint64_t fetched = 0;
    for (uint32_t entry = 0; entry < fetch->set.count; entry++) {
        fetched += fetch->set.states[entry] != ROW_UNKNOWN;
        deliver(fetch, (struct waiter){owner, owner->missing.places[entry], entry});
    }
    fetch->replica->table->remote[REMOTE_FETCHED] += fetched;
    for (uint64_t i = 0; i < fetch->waiter_count; i++)
        deliver(fetch, fetch->waiters[i]);
    struct row_set kept = copy_admitted(fetch);
    end_waits(fetch, true);
    remove_entries(fetch);
    admission_queue_enter(fetch->replica, &kept, fetch->urgent);
    end_waits(fetch, false);
    free_fetch(fetch);
}

static enum status_code board(struct inflight_fetch **entry, struct remote_miss *miss,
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
static enum status_code board_all(struct inflight_fetch *own, struct remote_miss *miss)
{
    struct replica *replica = own->replica;
    const uint64_t *ids = miss->set->ids;
    const struct missing missing = miss->missing;
    TRY(row_set_open(&own->set, missing.count, own->pull.home ? 0 : replica->head.format.stride,
                     &own->lease, &miss->status));
    /* Twice the room makes nearly every probe end at once. */
    TRY(id_map_reserve(&replica->in_flight, replica->in_flight.count + 2 * missing.count,
                       &miss->status));
    for (uint64_t i = 0; i < missing.count; i++) {
        const uint32_t place = missing.places[i];
        id_map_prefetch(&replica->in_flight,
                        ids[missing.places[min_u64(i + PREFETCH_DISTANCE, missing.count - 1)]]);
        struct inflight_fetch **free_entry = &own->entries[own->set.count];
        const uintptr_t taken = id_map_get(&replica->in_flight, ids[place]);
        if (taken != 0) {
            /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
            TRY(board((struct inflight_fetch **)taken, miss, place));
            continue;
        }
        *free_entry = own;
        id_map_add(&replica->in_flight, ids[place], (uintptr_t)free_entry);
        missing.places[row_set_add(&own->set, ids[place])] = place;
    }
    return STATUS_OK;
}

/* Rows that were admitted since the probe need no fetch. */
static void probe_again(struct remote_miss *miss)
{
    struct replica *replica = miss->table->replica;
    struct missing local = {.places = miss->spare};
    pthread_mutex_lock(&replica->mutex);
    if (replica->freezes == 0 && miss->table->version != miss->version) {
        replica_probe(replica, miss->set, &miss->missing, &local);
        replica_copy(replica, miss->set, local);
    }
    pthread_mutex_unlock(&replica->mutex);
}

static void take_off(struct remote *remote, struct remote_miss *miss)
{
    struct inflight_fetch *fetch = calloc(
        1, sizeof *fetch + miss->missing.count * (sizeof(struct inflight_fetch *) + sizeof(bool)));
    if (!fetch) {
        status_set(&miss->status, STATUS_OUT_OF_MEMORY, "cannot allocate a fetch");
        return;
    }
    *fetch = (struct inflight_fetch){.pull = {.set = &fetch->set,
                                              .done = land,
                                              .home = takes_rows(miss) ? miss->set : NULL,
                                              .places = miss->missing.places},
                                     .remote = remote,
                                     .replica = table_retain(miss->table)->replica,
                                     .lease = {.scratch = &remote->store->device.scratch},
                                     .owner = miss,
                                     .keeps = (bool *)(fetch->entries + miss->missing.count)};
    board_all(fetch, miss);
    if (fetch->set.count == 0) {
        free_fetch(fetch);
        return;
    }
    miss->awaited++;
    choose_admitted(fetch);
    pull_start(&fetch->pull, remote->client, fetch->replica);
}

static void run_miss(struct remote *remote, struct remote_task *task)
{
    struct remote_miss *miss = miss_of(task);
    probe_again(miss);
    miss->awaited = 1;
    miss->deadline_ns = remote_deadline(remote);
    if (miss->missing.count > 0 && remote_check_open(remote, &miss->status) == STATUS_OK)
        take_off(remote, miss);
    end_wait(remote, miss);
}

void remote_miss_post(struct remote *remote, struct remote_miss *miss)
{
    miss->status.code = STATUS_OK;
    miss->task.run = run_miss;
    remote->wanted_ns = clock_ns();
    remote_post(remote, &miss->task);
}
