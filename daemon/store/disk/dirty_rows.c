#include "daemon/store/disk/dirty_rows.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/memory/host_memory.h"

enum {
    LOCKED_ROWS = 512,   /* are handled under one hold of the mutex */
    FLUSHED_ROWS = 8192, /* share a sync */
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

static struct dirty_row *newest_of(const struct dirty_rows *dirty, uint64_t number)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (struct dirty_row *)id_map_get(&dirty->newest, number);
}

enum status_code dirty_batch_make(struct dirty_rows *dirty, const uint8_t *rows, uint64_t count,
                                  struct dirty_batch **batch, struct status *status)
{
    TRY(host_memory_check(dirty_rows_cost(dirty, count), status));
    struct dirty_batch *made =
        malloc(sizeof *made + count * (sizeof *made->copies + dirty->stride));
    if (!made)
        return disk_fail(ENOMEM, "keep the rows that are written", status);
    *made = (struct dirty_batch){.count = count};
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
    id_map_remove(&dirty->newest, number);
    id_map_add(&dirty->newest, number, (uintptr_t)copy);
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

/* False if the file has it. */
static bool read_copy(const struct dirty_rows *dirty, uint64_t epoch, struct row_place place)
{
    const struct dirty_row *copy = newest_of(dirty, place.number);
    while (copy && copy->batch->epoch > epoch)
        copy = copy->older;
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

/* Lists the oldest copies, and returns how many it has passed. One that no reader can ask for any
 * more is left out of the transfer, so no row comes twice. */
static uint64_t plan_flush(struct dirty_rows *dirty, const struct flush_limit *limit,
                           struct row_transfer *transfer)
{
    uint64_t passed = 0;
    pthread_mutex_lock(&dirty->mutex);
    const struct row_pin *oldest = TAILQ_FIRST(&dirty->pins);
    const uint64_t epoch = min_u64(limit->epoch, oldest ? oldest->epoch : dirty->epoch);
    const uint64_t most = min_u64(limit->rows, FLUSHED_ROWS);
    for (const struct dirty_batch *batch = STAILQ_FIRST(&dirty->batches);
         batch && batch->epoch <= epoch && passed < most &&
         dirty->bytes > limit->bytes + dirty_rows_cost(dirty, passed);
         batch = STAILQ_NEXT(batch, link)) {
        for (uint64_t i = batch->flushed; i < batch->count && passed < most; i++, passed++) {
            const struct dirty_row *copy = &batch->copies[i];
            if (!copy->newer || copy->newer->batch->epoch > epoch)
                transfer->places[transfer->count++] =
                    (struct row_place){copy->number, copy->id, bytes_of(dirty, copy)};
        }
    }
    pthread_mutex_unlock(&dirty->mutex);
    return passed;
}

static void forget_oldest(struct dirty_rows *dirty, uint64_t count)
{
    pthread_mutex_lock(&dirty->mutex);
    for (; count > 0; count--) {
        struct dirty_batch *batch = STAILQ_FIRST(&dirty->batches);
        const struct dirty_row *copy = &batch->copies[batch->flushed++];
        if (copy->newer)
            copy->newer->older = NULL;
        else
            id_map_remove(&dirty->newest, copy->number);
        if (batch->flushed < batch->count)
            continue;
        dirty->bytes -= dirty_rows_cost(dirty, batch->count);
        free_oldest(dirty);
    }
    if (dirty->newest.count + dirty->promised == 0 && dirty->newest.mask > MOST_IDLE_ENTRIES)
        id_map_free(&dirty->newest);
    pthread_mutex_unlock(&dirty->mutex);
}

static enum status_code flush_step(struct dirty_rows *dirty, struct row_transfer transfer,
                                   const struct flush_limit *limit, uint64_t *passed,
                                   struct status *status)
{
    *passed = plan_flush(dirty, limit, &transfer);
    row_places_sort(transfer.places, transfer.count);
    TRY(row_transfer_run(&transfer, status));
    if (transfer.count > 0 && disk_sync(transfer.file->descriptor, status) != STATUS_OK)
        return status_prefix(status, "the file of its rows: ");
    forget_oldest(dirty, *passed);
    return STATUS_OK;
}

/* It frees memory, so it may use the reserve. */
enum status_code dirty_rows_flush(struct dirty_rows *dirty, const struct row_file *file,
                                  struct flush_limit *limit, struct status *status)
{
    if (dirty->bytes <= limit->bytes)
        return STATUS_OK;
    const bool had_reserve = host_memory_use_reserve(true);
    const struct row_transfer transfer = {
        .file = file, .places = malloc(FLUSHED_ROWS * sizeof *transfer.places), .writes = true};
    enum status_code code =
        transfer.places ? STATUS_OK : disk_fail(ENOMEM, "write its rows to the disk", status);
    for (uint64_t passed = transfer.places != NULL; code == STATUS_OK && passed > 0;
         limit->rows -= passed) {
        pthread_mutex_lock(&dirty->flushing);
        code = flush_step(dirty, transfer, limit, &passed, status);
        pthread_mutex_unlock(&dirty->flushing);
    }
    free(transfer.places);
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
