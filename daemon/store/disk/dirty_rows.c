#include "daemon/store/disk/dirty_rows.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/memory/host_memory.h"
#include "daemon/store/disk/row_repair.h"

enum {
    LOCKED_ROWS = 512,   /* are handled under one hold of the mutex */
    FLUSHED_ROWS = 8192, /* share a sync */
    MAP_BYTES_A_ROW = 4 * sizeof(struct id_map_entry),
    MOST_IDLE_ENTRIES = 1 << 17,
    MOST_STUCK_ROWS = 1024, /* Both are less than any flush that makes room takes. */
    MOST_STUCK_BYTES = 768 << 10,
    REPAIR_REST = 10, /* After repairs in vain, none is tried for so many times as long. */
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
                                 .flushing = PTHREAD_MUTEX_INITIALIZER,
                                 .mutex = PTHREAD_MUTEX_INITIALIZER};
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
    pthread_mutex_lock(&dirty->mutex);
    *pin = (struct row_pin){.epoch = dirty->epoch, .yields = yields};
    TAILQ_INSERT_TAIL(&dirty->pins, pin, link);
    pthread_mutex_unlock(&dirty->mutex);
}

void dirty_rows_unpin(struct dirty_rows *dirty, struct row_pin *pin)
{
    pthread_mutex_lock(&dirty->mutex);
    if (!pin->revoked)
        TAILQ_REMOVE(&dirty->pins, pin, link);
    pthread_mutex_unlock(&dirty->mutex);
}

bool dirty_rows_revoke(struct dirty_rows *dirty)
{
    bool any = false;
    pthread_mutex_lock(&dirty->mutex);
    for (struct row_pin *pin = TAILQ_FIRST(&dirty->pins), *next; pin; pin = next) {
        next = TAILQ_NEXT(pin, link);
        if (!pin->yields || pin->epoch == dirty->epoch)
            continue;
        TAILQ_REMOVE(&dirty->pins, pin, link);
        pin->revoked = any = true;
    }
    pthread_mutex_unlock(&dirty->mutex);
    return any;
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

/* The rows that share a sync. */
struct flush_step {
    struct row_transfer transfer;
    uint64_t epoch;
    uint64_t passed; /* of the oldest copies */
    uint64_t failed; /* of those, whose places then come first */
    bool has_ended;  /* The others are in the file, and those are stuck. */
};

/* A copy that no reader can ask for any more is passed, but not written, so no row comes twice. */
static void plan_step(struct dirty_rows *dirty, const struct flush *flush, struct flush_step *step)
{
    struct row_transfer *transfer = &step->transfer;
    const uint64_t most = min_u64(flush->rows, FLUSHED_ROWS);
    step->passed = transfer->count = 0;
    pthread_mutex_lock(&dirty->mutex);
    const struct row_pin *oldest = TAILQ_FIRST(&dirty->pins);
    step->epoch = min_u64(flush->epoch, oldest ? oldest->epoch : dirty->epoch);
    for (const struct dirty_batch *batch = STAILQ_FIRST(&dirty->batches);
         batch && batch->epoch <= step->epoch && step->passed < most &&
         dirty->bytes > flush->bytes + dirty_rows_cost(dirty, step->passed);
         batch = STAILQ_NEXT(batch, link)) {
        for (uint64_t i = batch->flushed; i < batch->count && step->passed < most;
             i++, step->passed++) {
            const struct dirty_row *copy = &batch->copies[i];
            if (!copy->newer || copy->newer->batch->epoch > step->epoch)
                transfer->places[transfer->count++] =
                    (struct row_place){copy->number, copy->id, bytes_of(dirty, copy)};
        }
    }
    pthread_mutex_unlock(&dirty->mutex);
}

static enum status_code write_step(struct dirty_rows *dirty, const struct flush *flush,
                                   struct flush_step *step, struct status *status)
{
    struct row_transfer *transfer = &step->transfer;
    plan_step(dirty, flush, step);
    row_places_sort(transfer->places, transfer->count);
    const enum status_code code = row_transfer_run(transfer, status);
    step->failed = row_places_keep_failed(transfer->places, transfer->count);
    return code;
}

static bool repair(struct dirty_rows *dirty, struct flush *flush, const struct flush_step *step)
{
    const uint64_t start_ns = clock_ns();
    if (step->failed == 0 || start_ns < dirty->repair_after_ns)
        return false;
    const uint64_t cleared = row_repair(step->transfer.file, step->transfer.places, step->failed);
    if (cleared == 0)
        dirty->repair_after_ns = clock_ns() + REPAIR_REST * (clock_ns() - start_ns);
    flush->cleared_blocks += cleared;
    return cleared > 0;
}

/* Gives each row that has failed a second copy, which follows the first. Needs the mutex. */
static void copy_stuck(struct dirty_rows *dirty, const struct flush_step *step,
                       struct dirty_batch *stuck)
{
    stuck->epoch = STAILQ_FIRST(&dirty->batches)->epoch;
    for (uint64_t i = 0; i < stuck->count; i++) {
        struct dirty_row *first = copy_at(dirty, step->epoch, step->transfer.places[i].number);
        struct dirty_row *copy = &stuck->copies[i];
        *copy = (struct dirty_row){first->number, first->id, stuck, first, first->newer};
        memcpy(bytes_of(dirty, copy), bytes_of(dirty, first), dirty->stride);
        first->newer = copy;
        if (copy->newer)
            copy->newer->older = copy;
        else
            make_newest(dirty, copy);
    }
}

/* Needs the mutex. */
static void forget_oldest(struct dirty_rows *dirty)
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

/* `stuck` has room for the rows that have failed, or is NULL if none has. */
static void end_step(struct dirty_rows *dirty, const struct flush_step *step,
                     struct dirty_batch *stuck)
{
    pthread_mutex_lock(&dirty->mutex);
    if (stuck)
        copy_stuck(dirty, step, stuck);
    for (uint64_t i = 0; i < step->passed; i++)
        forget_oldest(dirty);
    if (stuck) {
        STAILQ_INSERT_HEAD(&dirty->batches, stuck, link);
        dirty->bytes += dirty_rows_cost(dirty, stuck->count);
    }
    if (dirty->newest.count + dirty->promised == 0 && dirty->newest.mask > MOST_IDLE_ENTRIES)
        id_map_free(&dirty->newest);
    pthread_mutex_unlock(&dirty->mutex);
}

static bool may_stick(const struct dirty_rows *dirty, uint64_t count)
{
    return count > 0 && count <= MOST_STUCK_ROWS &&
           dirty_rows_cost(dirty, count) <= MOST_STUCK_BYTES;
}

static enum status_code take_step(struct dirty_rows *dirty, struct flush *flush,
                                  struct flush_step *step, struct status *status)
{
    struct status failure;
    enum status_code code = write_step(dirty, flush, step, &failure);
    if (code != STATUS_OK && repair(dirty, flush, step))
        code = write_step(dirty, flush, step, &failure);
    struct dirty_batch *stuck =
        may_stick(dirty, step->failed) ? new_batch(dirty, step->failed) : NULL;
    step->has_ended = false;
    if (code != STATUS_OK)
        *status = failure;
    if (code != STATUS_OK && !stuck)
        return code;
    if (step->transfer.count > step->failed &&
        disk_sync(step->transfer.file->descriptor, status) != STATUS_OK) {
        free(stuck);
        return status_prefix(status, "the file of its rows: ");
    }
    step->has_ended = true;
    flush->rows -= step->passed - step->failed;
    end_step(dirty, step, stuck);
    return code;
}

/* It frees memory, so it may use the reserve. */
enum status_code dirty_rows_flush(struct dirty_rows *dirty, const struct row_file *file,
                                  struct flush *flush, struct status *status)
{
    if (dirty->bytes <= flush->bytes)
        return STATUS_OK;
    const bool had_reserve = host_memory_use_reserve(true);
    struct row_place *places = malloc(FLUSHED_ROWS * sizeof *places);
    struct flush_step step = {.transfer = {.file = file, .places = places, .writes = true}};
    enum status_code code =
        places ? STATUS_OK : disk_fail(ENOMEM, "write its rows to the disk", status);
    for (bool goes_on = places != NULL; goes_on;) {
        pthread_mutex_lock(&dirty->flushing);
        const enum status_code stepped = take_step(dirty, flush, &step, status);
        pthread_mutex_unlock(&dirty->flushing);
        if (stepped != STATUS_OK) {
            code = stepped;
            flush->went_on = step.has_ended;
        }
        goes_on = step.has_ended && step.passed > step.failed;
    }
    free(places);
    host_memory_use_reserve(had_reserve);
    return code;
}

bool dirty_rows_are_flushed(struct dirty_rows *dirty, uint64_t epoch)
{
    pthread_mutex_lock(&dirty->mutex);
    const struct dirty_batch *oldest = STAILQ_FIRST(&dirty->batches);
    const bool flushed = !oldest || oldest->epoch > epoch;
    pthread_mutex_unlock(&dirty->mutex);
    return flushed;
}
