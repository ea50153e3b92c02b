#include "daemon/store/backing/backing.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/base/spin.h"
#include "daemon/store/attach/share.h"

#define FETCH_SPIN_NS 5000000
#define SETTLE_NS UINT64_C(2000000000)
#define SETTLE_PAUSE_US 2000
#define QUEUE_MOST_BYTES (256 << 10)
#define QUEUE_LEAST_TABLE_MULTIPLE 64

enum status_code backing_attach(struct table *table, struct store *store,
                                const struct backing_ops *ops, uint64_t id_count,
                                uint64_t host_rows, uint64_t absent_ms, struct status *status)
{
    struct backing *backing = table->backing = calloc(1, ops->size);
    if (!backing)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate a table's backing");
    *backing = (struct backing){.ops = ops, .store = store, .mutex = PTHREAD_MUTEX_INITIALIZER};
    table->bounded_ids = host_rows > 0 ? id_count : 0;
    if (host_rows > 0)
        store->has_had_bounded = true;
    table_show(table);
    return host_cache_init(&backing->host_cache, host_rows, absent_ms, status);
}

void backing_free(struct backing *backing)
{
    host_cache_free(&backing->host_cache);
    id_map_free(&backing->in_flight);
    admission_queue_clear(&backing->admissions);
    free(backing);
}

enum status_code backing_enter(struct store *store, struct status *status)
{
    store->backing_users++;
    if (!store->closing)
        return STATUS_OK;
    backing_leave(store);
    return status_fail(status, STATUS_UNAVAILABLE, "the daemon is stopping");
}

void backing_leave(struct store *store)
{
    store->backing_users--;
}

uint64_t backing_spin_limit(const struct store *store)
{
    const uint64_t missed_ns = store->missed_ns;
    return missed_ns != 0 && clock_ns() < missed_ns + FETCH_SPIN_NS ? FETCH_SPIN_NS : SPIN_NS;
}

enum status_code backing_blame(const char *table, struct status *status)
{
    if (status->code == STATUS_DENIED)
        status->code = STATUS_UNAVAILABLE;
    return status_prefix(status, "table \"%s\": ", table);
}

/* Two lists of places follow the backing's own struct. */
struct backing_miss *backing_miss_make(struct table *table, struct row_set *set,
                                       struct lease *lease, struct status *status)
{
    const size_t size = table->backing->ops->miss_size;
    struct backing_miss *miss =
        lease_take(lease, MEMORY_PINNED, size + 2 * set->count * sizeof(uint32_t), status);
    if (!miss)
        return NULL;
    uint32_t *places = (uint32_t *)((char *)memset(miss, 0, size) + size);
    for (uint64_t i = 0; i < set->count; i++)
        places[i] = (uint32_t)i;
    miss->table = table;
    miss->set = set;
    miss->missing = (struct missing){places, set->count};
    miss->local = (struct missing){places + set->count, 0};
    return miss;
}

/* The local rows are copied while the others are on their way. False if there are no others. */
static bool fill(struct backing_miss *miss)
{
    const struct host_tier *host = &miss->table->host;
    struct backing *backing = miss->table->backing;
    struct row_set *set = miss->set;
    struct missing local = miss->local;
    if (miss->has_no_local)
        host_cache_recall_absent(&backing->host_cache, set, &miss->missing);
    else
        host_cache_probe(&backing->host_cache, host, set, &miss->missing, &local);
    miss->local = local;
    miss->spare = local.places + local.count;
    const bool fetches = miss->missing.count > 0;
    if (fetches && backing->store->backend->is_gpu)
        backing->store->missed_ns = clock_ns();
    if (fetches)
        backing->ops->fetch(miss);
    host_cache_copy(&backing->host_cache, host, set, local);
    return fetches;
}

void backing_read(struct backing_miss *miss)
{
    const struct table *table = miss->table;
    bool fetches = false;
    miss->version = table_whole(table)->version;
    if (table->successor && (!table->whole || table->dropped))
        miss->status.code = STATUS_CONFLICT;
    else if (table->dropped)
        status_set(&miss->status, STATUS_NOT_FOUND, "it has been dropped");
    else
        fetches = fill(miss);
    if (!fetches)
        miss->done(miss);
}

enum status_code backing_await_settled(const struct table *table, struct status *status)
{
    const struct backing *backing = table->backing;
    const uint64_t end_ns = clock_ns() + SETTLE_NS;
    while (backing->unsettled && !backing->store->closing && clock_ns() < end_ns)
        usleep(SETTLE_PAUSE_US);
    if (!backing->unsettled || table_positions_most_bytes(table) == 0)
        return STATUS_OK;
    return status_fail(status, STATUS_UNAVAILABLE,
                       "table \"%s\" was joined while writes were being stored, and its positions "
                       "have yet to catch up with its rows",
                       table->name);
}

void backing_freeze(struct backing *backing)
{
    pthread_mutex_lock(&backing->mutex);
    backing->freezes++;
    pthread_mutex_unlock(&backing->mutex);
}

void backing_thaw(struct backing *backing)
{
    backing->freezes--;
}

void backing_drop(struct backing *backing)
{
    pthread_mutex_lock(&backing->mutex);
    backing->freezes++;
    backing->left = true;
    pthread_mutex_unlock(&backing->mutex);
}

enum status_code backing_begin_change(struct backing *backing, struct status *status)
{
    pthread_mutex_lock(&backing->mutex);
    if (backing->freezes == 0)
        return STATUS_OK;
    pthread_mutex_unlock(&backing->mutex);
    return status_fail(status, STATUS_BUSY, "the table is being replaced");
}

static enum status_code apply(struct table *table, const struct streams *streams,
                              const struct row_set *set, bool with_tags,
                              struct source_position position, struct status *status)
{
    struct write_batch batch = row_set_batch(set, with_tags);
    batch.position = position;
    return set->count > 0 ? write_apply(table->backing->store, streams, table, &batch, status)
                          : STATUS_OK;
}

static bool is_local(void *host, const struct row_set *set, uint64_t place)
{
    return host_tier_find(host, set->ids[place]) != ROW_NONE;
}

void backing_forget(struct backing *backing, const uint64_t *ids, uint64_t count)
{
    const struct admission_queue *admissions = &backing->admissions;
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t waiting = id_map_get(&admissions->places, ids[i]);
        if (waiting != 0)
            admissions->set.states[waiting - 1] = ROW_UNKNOWN;
        id_map_remove(&backing->in_flight, ids[i]);
    }
}

/* A bounded table takes only the rows that it has. What it knows of the others is now void. */
enum status_code backing_apply(struct table *table, const struct streams *streams,
                               struct row_set *set, bool with_tags, struct source_position position,
                               struct status *status)
{
    struct backing *backing = table->backing;
    TRY(table_reserve_position(table, position.source, status));
    if (backing->host_cache.rows > 0) {
        host_cache_forget(&backing->host_cache, set);
        backing_forget(backing, set->ids, set->count);
        row_set_filter(set, is_local, &table->host);
    }
    if (set->count == 0) {
        table->version++;
        table_advance_position(table, position);
        share_show(table);
    }
    return apply(table, streams, set, with_tags, position, status);
}

/* If a host tier is given, the rows that it has are left out. */
static bool enters(void *host, const struct row_set *set, uint64_t place)
{
    return set->states[place] == ROW_PRESENT && !(host && is_local(host, set, place));
}

static enum status_code admit(struct table *table, const struct streams *streams,
                              struct row_set *set, struct lease *lease, struct status *status)
{
    struct host_cache *host_cache = &table->backing->host_cache;
    struct row_set leaving;
    if (host_cache->rows > 0) {
        host_cache_remember(host_cache, set);
        row_set_filter(set, enters, &table->host);
        set->count = min_u64(set->count, host_cache->rows);
        TRY(host_cache_choose(host_cache, &table->host, set->count, lease, &leaving, status));
        table->backing->figures[REMOTE_EVICTIONS] += leaving.count;
    } else {
        TRY(row_set_list_absent(set, lease, &leaving, status));
        row_set_filter(set, enters, NULL);
    }
    TRY(apply(table, streams, &leaving, false, (struct source_position){0}, status));
    bool with_tags = host_tier_tags(&table->host) != NULL;
    for (uint64_t i = 0; !with_tags && i < set->count; i++)
        with_tags = set->tags[i] != 0;
    return apply(table, streams, set, with_tags, (struct source_position){0}, status);
}

enum status_code backing_admit(struct table *table, const struct streams *streams,
                               struct row_set *set, struct status *status)
{
    struct lease lease = {.scratch = table->backing->store->scratch};
    TRY(backing_begin_change(table->backing, status));
    const enum status_code code = admit(table, streams, set, &lease, status);
    pthread_mutex_unlock(&table->backing->mutex);
    lease_end(&lease);
    return code;
}

static void admit_or_drop(struct table *table, struct row_set *set)
{
    struct status status;
    if (set->count > 0 &&
        backing_admit(table, table->backing->streams, set, &status) != STATUS_OK &&
        status.code != STATUS_BUSY && log_allow(&table->backing->log_limit))
        log_write(LOG_LEVEL_WARNING, "cannot keep fetched rows: %s", status.message);
}

void admission_queue_clear(struct admission_queue *admissions)
{
    lease_end(&admissions->lease);
    id_map_free(&admissions->places);
    *admissions = (struct admission_queue){0};
}

void admission_queue_admit(struct table *table)
{
    admit_or_drop(table, &table->backing->admissions.set);
    admission_queue_clear(&table->backing->admissions);
}

static bool make_room(struct table *table, uint64_t count)
{
    struct admission_queue *admissions = &table->backing->admissions;
    const uint32_t stride = table->host.format.stride;
    const uint64_t capacity = min_u64(QUEUE_MOST_BYTES / stride,
                                      table->backing->host_cache.rows / QUEUE_LEAST_TABLE_MULTIPLE);
    struct status ignored;
    if (count > capacity)
        return false;
    if (admissions->set.count + count > capacity)
        admission_queue_admit(table);
    admissions->lease.scratch = table->backing->store->scratch;
    return id_map_reserve(&admissions->places, count, &ignored) == STATUS_OK &&
           (admissions->set.rows || row_set_open(&admissions->set, capacity, stride,
                                                 &admissions->lease, &ignored) == STATUS_OK);
}

void admission_queue_enter(struct table *table, struct row_set *set, bool urgent)
{
    struct admission_queue *admissions = &table->backing->admissions;
    if (urgent || set->count == 0 || table->backing->freezes > 0 || !make_room(table, set->count)) {
        admit_or_drop(table, set);
        return;
    }
    host_cache_remember(&table->backing->host_cache, set);
    for (uint64_t i = 0; i < set->count; i++)
        if (set->states[i] == ROW_PRESENT)
            row_set_put(&admissions->set,
                        row_set_add_once(&admissions->set, &admissions->places, set->ids[i]),
                        row_set_row(set, i), set->tags[i]);
}
