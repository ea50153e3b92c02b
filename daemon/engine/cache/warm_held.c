#include "daemon/engine/cache/warm_held.h"

#include <semaphore.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "daemon/engine/cache/warm.h"
#include "daemon/store/backing/backing.h"

/* A lookup's miss may find one step's reads ahead of its own. */
#define STEP_IDS 512
#define STEP_BYTES (UINT64_C(1) << 20)
#define MOST_FAILED_STEPS                                                                          \
    8 /* in a row. One damaged row fails a step, whose other rows are held.                        \
       */

struct warming {
    struct table *held;
    struct hot_ids hot;
    uint64_t done; /* so many of those */
    unsigned failed_steps;
    struct log_limit log_limit;
    struct warming *next;
};

static void on_read(struct backing_miss *miss)
{
    sem_post(miss->context);
}

static enum status_code list_ids(struct row_set *set, struct hot_ids some, struct lease *lease,
                                 struct status *status)
{
    struct id_map places = {0};
    TRY(row_set_open(set, some.count, 0, lease, status));
    TRY(id_map_reserve(&places, some.count, status));
    for (uint64_t i = 0; i < some.count; i++)
        row_set_add_once(set, &places, some.ids[i]);
    id_map_free(&places);
    return STATUS_OK;
}

/* As for a prefetch, the set takes no rows, and the answer comes once they are admitted. */
static enum status_code read_rows(struct table *held, struct hot_ids some, struct lease *lease,
                                  struct status *status)
{
    struct row_set set;
    sem_t answered;
    TRY(list_ids(&set, some, lease, status));
    struct backing_miss *miss = backing_miss_make(held, &set, lease, status);
    if (!miss)
        return status->code;
    miss->done = on_read;
    miss->context = &answered;
    sem_init(&answered, 0, 0);
    table_read_lock(held, TABLE_SLOW);
    backing_read(miss);
    table_read_unlock(held, TABLE_SLOW);
    while (sem_wait(&answered) != 0)
        ;
    sem_destroy(&answered);
    *status = miss->status;
    return status->code;
}

static void log_failure(const struct table *table, const struct status *status)
{
    log_write(LOG_LEVEL_WARNING, "table \"%s\": cannot read its hot rows: %s", table->name,
              status->message);
}

/* No more than there is room for, so that no row which a lookup has brought is evicted. */
static uint64_t step_size(const struct warming *self)
{
    const struct backing *backing = self->held->backing;
    const uint64_t room = backing->host_cache.rows - backing->figures[REMOTE_HELD];
    const uint64_t most = min_u64(STEP_IDS, divide_up(STEP_BYTES, self->held->host.format.stride));
    return min_u64(min_u64(room, most), self->hot.count - self->done);
}

bool warm_held_step(struct lane *lane, struct warming *self)
{
    const uint64_t count = self ? step_size(self) : 0;
    if (count == 0 || self->failed_steps == MOST_FAILED_STEPS || self->held->successor ||
        self->held->backing->left || lane->store->closing)
        return false;
    struct lease lease = {.scratch = lane->store->scratch};
    struct status status;
    const enum status_code code =
        read_rows(self->held, (struct hot_ids){self->hot.ids + self->done, count}, &lease, &status);
    lease_end(&lease);
    self->done += count;
    self->failed_steps = code == STATUS_OK ? 0 : self->failed_steps + 1;
    if (code != STATUS_OK && !self->held->backing->left && log_allow(&self->log_limit))
        log_failure(self->held, &status);
    lane_note_progress();
    return true;
}

static struct warming *new_warming(struct table *table)
{
    struct warming *self = calloc(1, sizeof *self);
    if (self)
        self->held = table_retain(table->held);
    return self;
}

struct warming *warm_held_begin(struct lane *lane, struct table *table, const struct table *old)
{
    struct warming *self = new_warming(table);
    struct status status;
    if (self && hot_list_everywhere(old, &lane->streams, &self->hot, &status) != STATUS_OK)
        log_failure(table, &status);
    return self;
}

void warm_held_end(struct warming *self)
{
    if (!self)
        return;
    free(self->hot.ids);
    table_release(self->held);
    free(self);
}

void warm_held_later(struct lane *lane, struct table *table)
{
    struct warming *self = new_warming(table);
    if (!self)
        return;
    table->held->backing->is_cold = true;
    self->next = lane->context->warmings;
    lane->context->warmings = self;
}

/* With the ids from `first` on that have just been read, as far as each cache has lines. */
static void warm_devices(struct lane *lane, const struct warming *self, uint64_t first)
{
    for (struct residency *each = self->held->residencies; each < residencies_end(self->held);
         each++) {
        const uint64_t end = min_u64(self->done, each->cache_rows);
        if (first < end)
            warm_cache(lane, each, (struct hot_ids){self->hot.ids + first, end - first});
    }
}

static bool tend_one(struct lane *lane, struct warming *self)
{
    const uint64_t first = self->done;
    if (first == 0)
        self->hot = state_recall_hot(lane->context->state, self->held->whole);
    if (!warm_held_step(lane, self))
        return false;
    warm_devices(lane, self, first);
    return true;
}

/* A stop cuts it short, and then leaves the stored list as it is. */
uint64_t warm_held_tend(struct lane *lane)
{
    for (struct warming **place = &lane->context->warmings; *place;) {
        struct warming *self = *place;
        if (tend_one(lane, self)) {
            place = &self->next;
            continue;
        }
        *place = self->next;
        self->held->backing->is_cold = lane->store->closing && step_size(self) > 0;
        warm_held_end(self);
    }
    return lane->context->warmings ? clock_ns() : 0;
}
