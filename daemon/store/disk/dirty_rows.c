#include "daemon/store/disk/dirty_rows.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/disk.h"
#include "common/base/memory/host_memory.h"

enum {
    LOCKED_ROWS = 512, /* are handled under one hold of the mutex */
    MAP_BYTES_A_ROW = 4 * sizeof(struct id_map_entry),
    MOST_IDLE_ENTRIES = 1 << 17,
};

struct dirty_row {
    uint64_t number;
    uint64_t id;
    struct dirty_batch *batch;
    struct dirty_row *older; /* copies of the same row */
    struct dirty_row *newer;
};

struct dirty_batch {
    uint64_t epoch;
    uint64_t count;
    uint64_t flushed; /* so many, from the first on */
    STAILQ_ENTRY(dirty_batch) link;
    struct dirty_row copies[]; /* and then their bytes */
};

void dirty_rows_init(struct dirty_rows *dirty, uint32_t stride)
{
    *dirty = (struct dirty_rows){.stride = stride,
                                 .mutex = PTHREAD_MUTEX_INITIALIZER,
                                 .pins_mutex = PTHREAD_MUTEX_INITIALIZER};
    STAILQ_INIT(&dirty->batches);
    TAILQ_INIT(&dirty->pins);
}

static void free_oldest(struct dirty_rows *dirty)
{
    struct dirty_batch *batch = STAILQ_FIRST(&dirty->batches);
    STAILQ_REMOVE_HEAD(&dirty->batches, link);
    free(batch);
}

void dirty_rows_clear(struct dirty_rows *dirty)
{
    while (!STAILQ_EMPTY(&dirty->batches))
        free_oldest(dirty);
    id_map_free(&dirty->newest);
    dirty->bytes = 0;
}

uint64_t dirty_rows_cost(const struct dirty_rows *dirty, uint64_t count)
{
    return count * (sizeof(struct dirty_row) + MAP_BYTES_A_ROW + dirty->stride);
}

static uint8_t *bytes_of(const struct dirty_rows *dirty, const struct dirty_row *copy)
{
    struct dirty_batch *batch = copy->batch;
    return (uint8_t *)(batch->copies + batch->count) + (copy - batch->copies) * dirty->stride;
}

/* NULL without memory. */
static struct dirty_batch *new_batch(const struct dirty_rows *dirty, uint64_t count)
{
    struct dirty_batch *batch =
        malloc(sizeof *batch + count * (sizeof *batch->copies + dirty->stride));
    if (batch)
        *batch = (struct dirty_batch){.count = count};
    return batch;
}

static void make_newest(struct dirty_rows *dirty, const struct dirty_row *copy)
{
    id_map_remove(&dirty->newest, copy->number);
    id_map_add(&dirty->newest, copy->number, (uintptr_t)copy);
}

static struct dirty_row *newest_of(const struct dirty_rows *dirty, uint64_t number)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (struct dirty_row *)id_map_get(&dirty->newest, number);
}

enum status_code dirty_batch_make(struct dirty_rows *dirty, const uint8_t *rows, uint64_t count,
                                  struct dirty_batch **batch, struct status *status)
{
    TRY(host_memory_check(dirty_rows_cost(dirty, count), status));
    struct dirty_batch *made = new_batch(dirty, count);
    if (!made)
        return disk_fail(ENOMEM, "keep the rows that are written", status);
    memcpy(made->copies + count, rows, count * dirty->stride);
    pthread_mutex_lock(&dirty->mutex);
    const enum status_code code = id_map_reserve(&dirty->newest, dirty->promised + count, status);
    dirty->promised += code == STATUS_OK ? count : 0;
    pthread_mutex_unlock(&dirty->mutex);
    if (code == STATUS_OK)
        *batch = made;
    else
        free(made);
    return code;
}

void dirty_batch_cancel(struct dirty_rows *dirty, struct dirty_batch *batch)
{
    pthread_mutex_lock(&dirty->mutex);
    dirty->promised -= batch->count;
    pthread_mutex_unlock(&dirty->mutex);
    free(batch);
}

static void add_copy(struct dirty_rows *dirty, struct dirty_batch *batch, uint64_t place,
                     uint64_t number, uint64_t id)
{
    struct dirty_row *copy = &batch->copies[place];
    *copy = (struct dirty_row){
        .number = number, .id = id, .batch = batch, .older = newest_of(dirty, number)};
    if (copy->older)
        copy->older->newer = copy;
    make_newest(dirty, copy);
}

void dirty_batch_add(struct dirty_rows *dirty, struct dirty_batch *batch, const uint64_t *numbers,
                     const uint64_t *ids)
{
    batch->epoch = dirty->epoch + 1;
    for (uint64_t done = 0; done < batch->count;) {
        pthread_mutex_lock(&dirty->mutex);
        for (const uint64_t end = min_u64(done + LOCKED_ROWS, batch->count); done < end; done++)
            add_copy(dirty, batch, done, numbers[done], ids[done]);
        pthread_mutex_unlock(&dirty->mutex);
    }
    pthread_mutex_lock(&dirty->mutex);
    STAILQ_INSERT_TAIL(&dirty->batches, batch, link);
    dirty->promised -= batch->count;
    dirty->bytes += dirty_rows_cost(dirty, batch->count);
    pthread_mutex_unlock(&dirty->mutex);
}

void dirty_rows_advance(struct dirty_rows *dirty)
{
    dirty->epoch++;
}

void dirty_rows_pin(struct dirty_rows *dirty, struct row_pin *pin, bool yields)
{
    pthread_mutex_lock(&dirty->pins_mutex);
    *pin = (struct row_pin){.epoch = dirty->epoch, .yields = yields};
    TAILQ_INSERT_TAIL(&dirty->pins, pin, link);
    pthread_mutex_unlock(&dirty->pins_mutex);
}

void dirty_rows_unpin(struct dirty_rows *dirty, struct row_pin *pin)
{
    pthread_mutex_lock(&dirty->pins_mutex);
    if (!pin->revoked)
        TAILQ_REMOVE(&dirty->pins, pin, link);
    pthread_mutex_unlock(&dirty->pins_mutex);
}

bool dirty_rows_revoke(struct dirty_rows *dirty)
{
    bool any = false;
    pthread_mutex_lock(&dirty->pins_mutex);
    for (struct row_pin *pin = TAILQ_FIRST(&dirty->pins), *next; pin; pin = next) {
        next = TAILQ_NEXT(pin, link);
        if (!pin->yields || pin->epoch == dirty->epoch)
            continue;
        TAILQ_REMOVE(&dirty->pins, pin, link);
        pin->revoked = any = true;
    }
    pthread_mutex_unlock(&dirty->pins_mutex);
    return any;
}

uint64_t dirty_rows_oldest_epoch(struct dirty_rows *dirty)
{
    pthread_mutex_lock(&dirty->pins_mutex);
    const struct row_pin *oldest = TAILQ_FIRST(&dirty->pins);
    const uint64_t epoch = oldest ? oldest->epoch : dirty->epoch;
    pthread_mutex_unlock(&dirty->pins_mutex);
    return epoch;
}

/* NULL if the file has it. */
static struct dirty_row *copy_at(const struct dirty_rows *dirty, uint64_t epoch, uint64_t number)
{
    struct dirty_row *copy = newest_of(dirty, number);
    while (copy && copy->batch->epoch > epoch)
        copy = copy->older;
    return copy;
}

static bool read_copy(const struct dirty_rows *dirty, uint64_t epoch, struct row_place place)
{
    const struct dirty_row *copy = copy_at(dirty, epoch, place.number);
    if (copy)
        memcpy(place.row, bytes_of(dirty, copy), dirty->stride);
    return copy != NULL;
}

uint64_t dirty_rows_read(struct dirty_rows *dirty, const struct row_pin *pin,
                         struct row_place *places, uint64_t count)
{
    uint64_t left = 0;
    for (uint64_t done = 0; done < count;) {
        pthread_mutex_lock(&dirty->mutex);
        for (const uint64_t end = min_u64(done + LOCKED_ROWS, count); done < end; done++)
            if (!read_copy(dirty, pin->epoch, places[done]))
                places[left++] = places[done];
        pthread_mutex_unlock(&dirty->mutex);
    }
    return left;
}

bool dirty_rows_has_newer(struct dirty_rows *dirty, const struct row_pin *pin, uint64_t number)
{
    pthread_mutex_lock(&dirty->mutex);
    const struct dirty_row *copy = newest_of(dirty, number);
    const bool newer = copy && copy->batch->epoch > pin->epoch;
    pthread_mutex_unlock(&dirty->mutex);
    return newer;
}

bool dirty_rows_has(struct dirty_rows *dirty, uint64_t epoch, uint64_t number)
{
    pthread_mutex_lock(&dirty->mutex);
    const bool has = copy_at(dirty, epoch, number) != NULL;
    pthread_mutex_unlock(&dirty->mutex);
    return has;
}

void dirty_rows_list_oldest(struct dirty_rows *dirty, struct dirty_limits limits,
                            struct dirty_oldest *oldest)
{
    oldest->passed = oldest->count = 0;
    oldest->epoch = min_u64(limits.epoch, dirty_rows_oldest_epoch(dirty));
    pthread_mutex_lock(&dirty->mutex);
    for (const struct dirty_batch *batch = STAILQ_FIRST(&dirty->batches);
         batch && batch->epoch <= oldest->epoch && oldest->passed < limits.rows &&
         dirty->bytes > limits.bytes + dirty_rows_cost(dirty, oldest->passed);
         batch = STAILQ_NEXT(batch, link)) {
        for (uint64_t i = batch->flushed; i < batch->count && oldest->passed < limits.rows;
             i++, oldest->passed++) {
            const struct dirty_row *copy = &batch->copies[i];
            if (!copy->newer || copy->newer->batch->epoch > oldest->epoch)
                oldest->places[oldest->count++] =
                    (struct row_place){copy->number, copy->id, bytes_of(dirty, copy)};
        }
    }
    pthread_mutex_unlock(&dirty->mutex);
}

/* Gives each row that is kept a second copy, which follows the first. Needs the mutex. */
static void copy_kept(struct dirty_rows *dirty, const struct dirty_oldest *oldest,
                      struct dirty_batch *again)
{
    again->epoch = STAILQ_FIRST(&dirty->batches)->epoch;
    for (uint64_t i = 0; i < again->count; i++) {
        struct dirty_row *first = copy_at(dirty, oldest->epoch, oldest->places[i].number);
        struct dirty_row *copy = &again->copies[i];
        *copy = (struct dirty_row){first->number, first->id, again, first, first->newer};
        memcpy(bytes_of(dirty, copy), bytes_of(dirty, first), dirty->stride);
        first->newer = copy;
        if (copy->newer)
            copy->newer->older = copy;
        else
            make_newest(dirty, copy);
    }
}

/* Needs the mutex. */
static void forget_first(struct dirty_rows *dirty)
{
    struct dirty_batch *batch = STAILQ_FIRST(&dirty->batches);
    const struct dirty_row *copy = &batch->copies[batch->flushed++];
    if (copy->newer)
        copy->newer->older = NULL;
    else
        id_map_remove(&dirty->newest, copy->number);
    if (batch->flushed < batch->count)
        return;
    dirty->bytes -= dirty_rows_cost(dirty, batch->count);
    free_oldest(dirty);
}

bool dirty_rows_forget_oldest(struct dirty_rows *dirty, const struct dirty_oldest *oldest,
                              uint64_t kept)
{
    struct dirty_batch *again = kept > 0 ? new_batch(dirty, kept) : NULL;
    if (kept > 0 && !again)
        return false;
    pthread_mutex_lock(&dirty->mutex);
    if (again)
        copy_kept(dirty, oldest, again);
    for (uint64_t i = 0; i < oldest->passed; i++)
        forget_first(dirty);
    if (again) {
        STAILQ_INSERT_HEAD(&dirty->batches, again, link);
        dirty->bytes += dirty_rows_cost(dirty, again->count);
    }
    if (dirty->newest.count + dirty->promised == 0 && dirty->newest.mask > MOST_IDLE_ENTRIES)
        id_map_free(&dirty->newest);
    pthread_mutex_unlock(&dirty->mutex);
    return true;
}

bool dirty_rows_are_flushed(struct dirty_rows *dirty, uint64_t epoch)
{
    pthread_mutex_lock(&dirty->mutex);
    const struct dirty_batch *oldest = STAILQ_FIRST(&dirty->batches);
    const bool flushed = !oldest || oldest->epoch > epoch;
    pthread_mutex_unlock(&dirty->mutex);
    return flushed;
}
