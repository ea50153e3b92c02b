#include "daemon/store/disk/disk_backing.h"

#include <errno.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "daemon/store/backing/inflight.h"
#include "daemon/store/disk/disk_table.h"

#define ADMISSION_WAIT_NS 5000000 /* for which fetched rows wait for company */
#define PREFETCH_DISTANCE 16

/* Each missing id has its row number as its stamp. */
struct disk_miss {
    struct backing_miss miss;
    struct row_pin pin;
    STAILQ_ENTRY(disk_miss) link;
};

struct disk_fetch {
    struct inflight_fetch inflight;
    struct row_transfer transfer;
};

struct disk_backing {
    struct backing backing;
    struct table *admitting; /* a reference to its table, while that is in the thread's list */
    SLIST_ENTRY(disk_backing) link;
};

struct disk_thread {
    int folder;
    pthread_t thread;
    struct streams streams;

    pthread_mutex_t mutex;
    pthread_cond_t wake;
    bool started;
    bool stopping;
    STAILQ_HEAD(, disk_miss) misses;

    /* The thread's own. */
    struct row_queue *queue;
    SLIST_HEAD(, disk_backing) admitting;
    uint64_t admission_ns;
};

static struct disk_thread *thread_of(const struct table *held)
{
    return held->backing->store->disk_thread;
}

static void on_answered(struct backing_miss *miss)
{
    disk_table_unpin(miss->table->whole, &((struct disk_miss *)miss)->pin);
    miss->done(miss);
}

static void admit_soon(struct table *held)
{
    struct disk_thread *self = thread_of(held);
    struct disk_backing *own = (struct disk_backing *)held->backing;
    if (own->admitting || own->backing.admissions.set.count == 0)
        return;
    if (SLIST_EMPTY(&self->admitting))
        self->admission_ns = clock_ns() + ADMISSION_WAIT_NS;
    own->admitting = table_retain(held);
    SLIST_INSERT_HEAD(&self->admitting, own, link);
}

static void admit_waiting(struct disk_thread *self)
{
    while (!SLIST_EMPTY(&self->admitting)) {
        struct disk_backing *own = SLIST_FIRST(&self->admitting);
        struct table *held = own->admitting;
        SLIST_REMOVE_HEAD(&self->admitting, link);
        own->admitting = NULL;
        pthread_mutex_lock(&held->whole->disk->changing);
        admission_queue_admit(held);
        pthread_mutex_unlock(&held->whole->disk->changing);
        table_release(held);
    }
}

static bool has_failed(const struct row_transfer *transfer, uint64_t number)
{
    if (transfer->status.code == STATUS_OK)
        return false;
    const struct row_place *place = row_places_find(transfer->places, transfer->count, number);
    return !transfer->places || (place && !place->row);
}

static void on_read(struct row_transfer *transfer)
{
    struct disk_fetch *fetch =
        (struct disk_fetch *)((char *)transfer - offsetof(struct disk_fetch, transfer));
    struct table *held = table_retain(fetch->inflight.table);
    struct row_set *set = &fetch->inflight.set;
    struct status failure = transfer->status;
    disk_table_name_row(held->whole, transfer, &failure);
    for (uint64_t entry = 0; entry < set->count; entry++) {
        set->states[entry] = has_failed(transfer, set->stamps[entry]) ? ROW_UNKNOWN : ROW_PRESENT;
        set->tags[entry] = 0;
    }
    if (failure.code != STATUS_OK)
        disk_table_note_failure(held->whole, &failure);
    pthread_mutex_lock(&held->whole->disk->changing);
    inflight_finish(&fetch->inflight, &failure, UINT64_MAX);
    admit_soon(held);
    pthread_mutex_unlock(&held->whole->disk->changing);
    table_release(held);
}

static void start_reading(struct disk_thread *self, struct disk_miss *owner,
                          struct disk_fetch *fetch)
{
    struct disk_table *disk = owner->miss.table->whole->disk;
    struct row_set *set = &fetch->inflight.set;
    struct row_transfer *transfer = &fetch->transfer;
    *transfer = (struct row_transfer){.file = &disk->file, .done = on_read};
    transfer->places = lease_take(&fetch->inflight.lease, MEMORY_PINNED,
                                  set->count * sizeof *transfer->places, &transfer->status);
    if (!transfer->places) {
        on_read(transfer);
        return;
    }
    for (uint64_t entry = 0; entry < set->count; entry++) {
        set->stamps[entry] = owner->miss.set->stamps[owner->miss.missing.places[entry]];
        transfer->places[entry] = (struct row_place){set->stamps[entry], set->ids[entry],
                                                     inflight_row(&fetch->inflight, entry)};
    }
    transfer->count = dirty_rows_read(&disk->dirty, &owner->pin, transfer->places, set->count);
    row_places_sort(transfer->places, transfer->count);
    row_queue_add(self->queue, transfer);
}

static bool is_outdated(const struct backing_miss *miss, uint32_t place)
{
    const struct table *table = miss->table->whole;
    const struct row_pin *pin = &((const struct disk_miss *)miss)->pin;
    const uint64_t number = miss->set->stamps[place];
    return pin->epoch != table->disk->dirty.epoch &&
           (table->dropped || host_tier_find(&table->host, miss->set->ids[place]) != number ||
            dirty_rows_has_newer(&table->disk->dirty, pin, number));
}

static void serve_miss(struct disk_thread *self, struct disk_miss *own)
{
    struct backing_miss *miss = &own->miss;
    struct table *table = miss->table->whole;
    inflight_begin_pinned_wait(miss, on_answered, is_outdated);
    pthread_mutex_lock(&table->disk->changing);
    table_read_lock(table, TABLE_HOST);
    struct inflight_fetch *fetch = inflight_join(miss, sizeof(struct disk_fetch));
    if (fetch)
        inflight_enter(fetch);
    table_read_unlock(table, TABLE_HOST);
    pthread_mutex_unlock(&table->disk->changing);
    if (fetch)
        start_reading(self, own, (struct disk_fetch *)fetch);
    inflight_end_wait(miss);
}

/* Waits only while the disk has nothing to do. Gives the first of all that have come, or NULL. */
static struct disk_miss *take_misses(struct disk_thread *self, bool *stops)
{
    const struct timespec until = clock_deadline(self->admission_ns);
    const bool idle = row_queue_is_idle(self->queue);
    pthread_mutex_lock(&self->mutex);
    *stops = idle && self->stopping && STAILQ_EMPTY(&self->misses);
    if (idle && !self->stopping && STAILQ_EMPTY(&self->misses)) {
        if (SLIST_EMPTY(&self->admitting))
            pthread_cond_wait(&self->wake, &self->mutex);
        else
            pthread_cond_timedwait(&self->wake, &self->mutex, &until);
    }
    struct disk_miss *miss = STAILQ_FIRST(&self->misses);
    STAILQ_INIT(&self->misses);
    pthread_mutex_unlock(&self->mutex);
    return miss;
}

static void *run_thread(void *argument)
{
    struct disk_thread *self = argument;
    pthread_setname_np(pthread_self(), "disk");
    for (bool stops = false; !stops;) {
        struct disk_miss *first = take_misses(self, &stops);
        for (struct disk_miss *miss = first, *next; miss; miss = next) {
            next = STAILQ_NEXT(miss, link);
            serve_miss(self, miss);
        }
        row_queue_turn(self->queue, !first);
        if (stops || (!SLIST_EMPTY(&self->admitting) && clock_ns() >= self->admission_ns))
            admit_waiting(self);
    }
    return NULL;
}

/* Ids that have no row are answered here. */
static void find_rows(const struct host_tier *host, struct backing_miss *miss)
{
    struct row_set *set = miss->set;
    const struct missing missing = miss->missing;
    miss->missing.count = 0;
    for (uint64_t i = 0; i < missing.count; i++) {
        const uint32_t place = missing.places[i];
        const uint32_t later = missing.places[min_u64(i + PREFETCH_DISTANCE, missing.count - 1)];
        host_tier_prefetch(host, set->ids[later]);
        set->stamps[place] = host_tier_find(host, set->ids[place]);
        if (set->stamps[place] == ROW_NONE)
            row_set_put(set, place, NULL, 0);
        else
            missing.places[miss->missing.count++] = place;
    }
}

/* The caller's lock on the held table keeps writes out, but not growth. */
static void post_miss(struct backing_miss *miss)
{
    struct disk_thread *self = thread_of(miss->table);
    struct disk_miss *own = (struct disk_miss *)miss;
    struct table *table = miss->table->whole;
    table_read_lock(table, TABLE_HOST);
    find_rows(&table->host, miss);
    table_read_unlock(table, TABLE_HOST);
    if (miss->missing.count == 0) {
        miss->done(miss);
        return;
    }
    disk_table_pin(table, &own->pin, false);
    pthread_mutex_lock(&self->mutex);
    STAILQ_INSERT_TAIL(&self->misses, own, link);
    pthread_cond_signal(&self->wake);
    pthread_mutex_unlock(&self->mutex);
}

static const struct backing_ops disk_ops = {
    .size = sizeof(struct disk_backing),
    .miss_size = sizeof(struct disk_miss),
    .fetch = post_miss,
    .close = backing_free,
};

enum status_code disk_backing_open(struct store *store, int folder, struct status *status)
{
    struct disk_thread *self = store->disk_thread = malloc(sizeof *self);
    if (!self)
        return disk_fail(ENOMEM, "prepare for tables on disk", status);
    *self = (struct disk_thread){.folder = folder, .mutex = PTHREAD_MUTEX_INITIALIZER};
    clock_cond_init(&self->wake);
    STAILQ_INIT(&self->misses);
    return STATUS_OK;
}

void disk_backing_close(struct store *store)
{
    struct disk_thread *self = store->disk_thread;
    if (!self)
        return;
    pthread_mutex_lock(&self->mutex);
    self->stopping = true;
    pthread_cond_signal(&self->wake);
    pthread_mutex_unlock(&self->mutex);
    if (self->started)
        pthread_join(self->thread, NULL);
    if (self->queue)
        row_queue_give_back(self->queue);
    streams_close(&self->streams);
    pthread_cond_destroy(&self->wake);
    free(self);
    store->disk_thread = NULL;
}

enum status_code disk_backing_folder(const struct store *store, int *folder, struct status *status)
{
    if (!store->disk_thread)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "host_rows without remote keeps the rows in the state directory, but "
                           "the daemon has none (see --state-dir)");
    *folder = store->disk_thread->folder;
    return STATUS_OK;
}

/* Needs the mutex. After a failure it may be tried again. */
static enum status_code start_thread(struct store *store, struct disk_thread *self,
                                     struct status *status)
{
    if (!self->queue)
        TRY(row_queue_take(&self->queue, status));
    streams_close(&self->streams);
    TRY(store_open_streams(store, true, &self->streams, status));
    const int error = pthread_create(&self->thread, NULL, run_thread, self);
    self->started = error == 0;
    return error == 0 ? STATUS_OK : disk_fail(error, "start a thread", status);
}

enum status_code disk_backing_attach(struct store *store, struct table *table, uint64_t dense_ids,
                                     uint64_t held_rows, struct status *status)
{
    struct disk_thread *self = store->disk_thread;
    pthread_mutex_lock(&self->mutex);
    const enum status_code code = self->started ? STATUS_OK : start_thread(store, self, status);
    pthread_mutex_unlock(&self->mutex);
    TRY(code);
    TRY(backing_attach(table->held, store, &disk_ops, dense_ids, held_rows, 0, status));
    table->held->backing->streams = &self->streams;
    return STATUS_OK;
}
