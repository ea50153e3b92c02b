#include "daemon/store/search_copy.h"

#include <string.h>

#include "common/base/clock.h"
#include "daemon/store/device/streams.h"
#include "daemon/store/search_centre.h"
#include "daemon/store/table.h"
#include "protocol/limits.h"

#define LARGE_TABLE_BYTES (UINT64_C(16) << 20)
#define LARGE_RESIDENT_BYTES                                                                       \
    (UINT64_C(256) << 20)                   /* A GPU reads less in the time of few kernels. */
#define STEP_VALUES (UINT64_C(1) << 20)     /* for each thread: about 2 ms */
#define GPU_STEP_VALUES (UINT64_C(1) << 24) /* about as long from host memory */
#define READ_STEP_BYTES (UINT64_C(8) << 20)
#define REST_NS UINT64_C(10000000000)

enum {
    JUDGED_SCANS = 8,  /* of the whole table */
    CHANGED_SHARE = 4, /* one row in so many */
    /* A byte of a survivor costs as much as so many that are read in order. */
    FETCH_FACTOR = 2,
    GPU_FETCH_FACTOR = 4,    /* which also lists some times as many */
    HOST_FETCH_FACTOR = 128, /* for a GPU that reads it from the host, and from disk */
};

static pthread_mutex_t list_mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, search_copy) copies;

static void lock(struct search_copy *copy)
{
    pthread_mutex_lock(&copy->memory.mutex);
}

static uint64_t axis_bytes(uint32_t dim)
{
    return round_up(dim, 8) * sizeof(double);
}

static uint64_t bytes_for(struct narrow_format format, uint64_t rows)
{
    return axis_bytes(format.dim) + narrow_bytes(format, rows);
}

static void show(struct search_copy *copy)
{
    copy->bits = copy->narrow.format.bits;
    copy->rows = copy->narrow.row_count;
    copy->bytes = copy_memory_bytes(&copy->memory);
}

static void unlock(struct search_copy *copy)
{
    show(copy);
    pthread_mutex_unlock(&copy->memory.mutex);
}

/* Needs its mutex, as do the next two. */
static void empty(struct search_copy *copy)
{
    copy->narrow = (struct narrow_copy){.rows_are_far = copy->narrow.rows_are_far};
    copy->counts = (struct narrow_counts){0};
}

static void rest(struct search_copy *copy)
{
    copy->rests_until_ns = clock_coarse_ns() + REST_NS;
    copy->has_work = false;
}

static void lose(struct copy_memory *memory)
{
    struct search_copy *copy = (struct search_copy *)memory;
    empty(copy);
    rest(copy);
    show(copy);
}

static bool is_narrow_enough(struct row_format format, uint32_t bits)
{
    return 3 * narrow_tile_bytes(narrow_format_of(bits, format.dim)) <=
           UINT64_C(2) * NARROW_TILE_ROWS * format.stride;
}

static bool is_large(const struct residency *residency)
{
    const struct table *table = residency->table;
    return table->host.row_count * table->host.format.stride >=
           (residency->device->backend->is_gpu && !table->cached ? LARGE_RESIDENT_BYTES
                                                                 : LARGE_TABLE_BYTES);
}

/* 0 for no copy. A bounded table has too few of its rows to be scanned. */
static uint32_t first_bits(const struct residency *residency)
{
    const struct table *table = residency->table;
    if (table_is_bounded(table))
        return 0;
    switch ((enum search_copy_choice)table->options.search_copy.value) {
    case SEARCH_COPY_AUTO:
        return is_large(residency) && is_narrow_enough(table->host.format, 4) ? 4 : 0;
    case SEARCH_COPY_INT8:
        return 8;
    case SEARCH_COPY_INT4:
        return 4;
    case SEARCH_COPY_NONE:
        break;
    }
    return 0;
}

/* Whether too many rows have survived of late. Needs its mutex. */
static bool is_leaky(struct search_copy *copy)
{
    const struct table *table = copy->residency->table;
    const struct row_format format = table->host.format;
    const struct narrow_counts counts = copy->counts;
    if (counts.scanned <= JUDGED_SCANS * table->host.row_count)
        return false;
    copy->counts = (struct narrow_counts){0};
    const bool are_far = copy->narrow.rows_are_far || !table_has_rows_at_hand(table);
    const uint64_t factor = are_far                                    ? HOST_FETCH_FACTOR
                            : copy->residency->device->backend->is_gpu ? GPU_FETCH_FACTOR
                                                                       : FETCH_FACTOR;
    return counts.survivors * factor * format.stride > counts.scanned * format.dim / 2;
}

static bool can_widen(struct search_copy *copy)
{
    const struct table *table = copy->residency->table;
    const struct row_format format = table->host.format;
    return copy->wanted_bits == 4 && table->options.search_copy.value == SEARCH_COPY_AUTO &&
           is_narrow_enough(format, 8) &&
           copy_memory_fits(&copy->memory,
                            bytes_for(narrow_format_of(8, format.dim), table->host.row_count));
}

/* Empties a copy that lets too many rows survive, if another would do better. */
static void judge(struct search_copy *copy)
{
    lock(copy);
    const bool leaky = is_leaky(copy);
    const bool changed = copy->written > copy->centred_rows / CHANGED_SHARE;
    unlock(copy);
    if (!leaky || (!changed && !can_widen(copy)))
        return;
    lock(copy);
    copy->wanted_bits = changed ? copy->wanted_bits : 8;
    empty(copy);
    unlock(copy);
    if (!changed)
        copy_memory_free(&copy->memory);
}

static void enlist(struct search_copy *copy, struct residency *residency)
{
    copy->memory.lost = lose;
    copy->memory.table = residency->table;
    copy->memory.device = residency->device;
    copy_memory_open(&copy->memory);
    pthread_mutex_lock(&list_mutex);
    copy->residency = residency;
    LIST_INSERT_HEAD(&copies, copy, link);
    pthread_mutex_unlock(&list_mutex);
}

const struct narrow_copy *search_copy_offer(struct residency *residency)
{
    struct search_copy *copy = &residency->search_copy;
    if (!copy->residency) {
        copy->wanted_bits = first_bits(residency);
        if (copy->wanted_bits == 0)
            return NULL;
        enlist(copy, residency);
        if (!table_has_rows_at_hand(residency->table) && can_widen(copy))
            copy->wanted_bits = 8;
    }
    judge(copy);
    lock(copy);
    copy->narrow.rows_are_far = residency->table->cached && residency->device->backend->is_gpu;
    copy->has_work =
        (copy->has_work || copy->narrow.row_count < residency->table->host.row_count) &&
        clock_coarse_ns() >= copy->rests_until_ns;
    unlock(copy);
    return &copy->narrow;
}

struct narrow_counts *search_copy_hold(struct residency *residency)
{
    lock(&residency->search_copy);
    return &residency->search_copy.counts;
}

void search_copy_release(struct residency *residency)
{
    unlock(&residency->search_copy);
}

/* Needs its mutex, as do the next two. The job says which rows, and has their values if the table
 * is on disk. */
static void encode(const struct search_copy *copy, struct stream *stream, struct narrow_job job)
{
    const struct residency *residency = copy->residency;
    const struct backend_ops *ops = residency->device->backend->ops;
    job.copy = copy->narrow;
    job.format = residency->table->host.format;
    job.rows_are_listed = job.rows != NULL;
    if (!job.rows_are_listed)
        job.rows = residency_column(residency, COLUMN_ROWS);
    if (job.copy.row_count > 0)
        ops->narrow_rows(stream, &job);
    if (job.rows_are_listed)
        ops->wait(stream, &(struct status){0});
}

/* A table on disk is centred on its first step's rows. */
static void centre(struct search_copy *copy, struct stream *stream, struct narrow_job step)
{
    const struct backend_ops *ops = copy->residency->device->backend->ops;
    const struct host_tier *host = &copy->residency->table->host;
    double axis[LIMIT_DIM] = {0};
    const struct centred_rows rows = {host->format, step.rows ? step.rows : host_tier_row(host, 0),
                                      step.rows ? step.count : host->row_count,
                                      host_tier_deleted(host)};
    copy->narrow.centre = search_centre_find(&rows, axis);
    ops->copy(stream, copy_memory_base(&copy->memory), axis, axis_bytes(host->format.dim));
    ops->wait(stream, &(struct status){0});
    copy->centred_rows = host->row_count;
    copy->written = 0;
}

/* Its memory may have moved, whether or not there is room for the step. */
static void extend(struct search_copy *copy, struct stream *stream, struct narrow_format format,
                   struct narrow_job step)
{
    struct narrow_copy *narrow = &copy->narrow;
    uint8_t *base = copy_memory_base(&copy->memory);
    const uint64_t end = step.first + step.count;
    if (copy->has_work && bytes_for(format, end) > copy_memory_bytes(&copy->memory))
        rest(copy);
    if (!base)
        return;
    narrow->axis = (const double *)base;
    narrow->tiles = base + axis_bytes(format.dim);
    if (!copy->has_work || step.first != narrow->row_count)
        return;
    if (narrow->format.bits == 0)
        centre(copy, stream, step);
    narrow->format = format;
    narrow->row_count = end;
    encode(copy, stream, step);
    copy->has_work = end < copy->residency->table->host.row_count;
}

/* Of the step's rows. A deleted one becomes zeros instead. */
static uint64_t list_places(const struct host_tier *host, struct narrow_job step, uint8_t *rows,
                            struct row_place *places)
{
    const uint32_t *deleted = host_tier_deleted(host);
    uint64_t count = 0;
    for (uint64_t number = step.first; number < step.first + step.count; number++) {
        uint8_t *row = rows + (number - step.first) * host->format.stride;
        if (deleted && bitmap_get(deleted, number))
            memset(row, 0, host->format.stride);
        else
            places[count++] = (struct row_place){
                number, host->sparse ? host_tier_ids(host)[number] : number, row};
    }
    return count;
}

/* For rows that are not at hand. It lets go of the slow lock while it waits. NULL on failure. */
static const uint8_t *read_step(struct table *table, struct narrow_job step, struct lease *lease)
{
    const struct row_reading_ops *reading = table->home->reading;
    struct status status;
    struct row_pin pin;
    const uint64_t row_bytes = round_up(step.count * table->host.format.stride, 16);
    uint8_t *rows = lease_take(lease, MEMORY_PINNED,
                               row_bytes + step.count * sizeof(struct row_place), &status);
    if (!rows)
        return NULL;
    struct row_place *places = (struct row_place *)(rows + row_bytes);
    const uint64_t count = list_places(&table->host, step, rows, places);
    reading->pin(table, &pin, false);
    table_read_unlock(table, TABLE_SLOW);
    const enum status_code code = reading->read(table, &pin, places, count, &status);
    table_read_lock(table, TABLE_SLOW);
    if (!table->dropped)
        reading->read_newer(table, places, list_places(&table->host, step, rows, places));
    reading->unpin(table, &pin);
    return code == STATUS_OK ? rows : NULL;
}

static void build_step(struct search_copy *copy, struct stream *stream)
{
    const struct backend *backend = copy->residency->device->backend;
    struct table *table = copy->residency->table;
    const struct host_tier *host = &table->host;
    const struct narrow_format format = narrow_format_of(copy->wanted_bits, host->format.dim);
    const uint64_t values =
        backend->is_gpu ? GPU_STEP_VALUES : STEP_VALUES * workers_count(backend->workers);
    const bool reads = !table_has_rows_at_hand(table);
    const uint64_t rows = reads ? READ_STEP_BYTES / max_u64(host->format.stride, 256)
                                : values / max_u64(format.dim, 64);
    struct narrow_job step = {.first = copy->rows};
    const uint64_t end = min_u64(round_up(step.first + rows, NARROW_BLOCK_ROWS), host->row_count);
    struct lease lease = {.scratch = &copy->residency->device->scratch};
    step.count = end - step.first;
    step.rows = reads ? read_step(table, step, &lease) : NULL;
    if (!table->dropped) {
        copy_memory_reserve(&copy->memory, bytes_for(format, end),
                            bytes_for(format, host->row_count));
        lock(copy);
        if (reads && !step.rows)
            rest(copy);
        extend(copy, stream, format, step);
        unlock(copy);
    }
    lease_end(&lease);
}

/* Its table gets a reference. NULL if there is none. */
static struct residency *next_to_build(const struct device *device)
{
    pthread_mutex_lock(&list_mutex);
    struct search_copy *copy = LIST_FIRST(&copies);
    while (copy && !(copy->has_work && copy->residency->device == device))
        copy = LIST_NEXT(copy, link);
    struct residency *residency = copy ? copy->residency : NULL;
    if (residency)
        table_retain(residency->table);
    pthread_mutex_unlock(&list_mutex);
    return residency;
}

bool search_copies_tend(struct device *device, struct stream *stream)
{
    struct residency *residency = next_to_build(device);
    if (!residency)
        return false;
    struct table *table = residency->table;
    struct search_copy *copy = &residency->search_copy;
    table_read_lock(table, TABLE_SLOW);
    if (table->dropped)
        copy->has_work = false;
    if (copy->has_work)
        build_step(copy, stream);
    table_read_unlock(table, TABLE_SLOW);
    table_release(table);
    return true;
}

void search_copy_update(struct table *table, const struct streams *streams, const uint64_t *rows,
                        uint64_t count, const uint8_t *values)
{
    for (struct residency *each = table->residencies; each < residencies_end(table); each++) {
        struct search_copy *copy = &each->search_copy;
        if (copy->bits == 0)
            continue;
        lock(copy);
        encode(copy, stream_for(streams, each),
               (struct narrow_job){.rows = values, .numbers = rows, .count = count});
        copy->written += count;
        unlock(copy);
    }
}

void search_copy_truncate(struct table *table)
{
    const uint64_t rows = table->host.row_count;
    for (struct residency *each = table->residencies; each < residencies_end(table); each++) {
        struct search_copy *copy = &each->search_copy;
        if (copy->rows <= rows)
            continue;
        copy_memory_trim(
            &copy->memory,
            bytes_for(narrow_format_of(copy->wanted_bits, table->host.format.dim), rows));
        lock(copy);
        copy->narrow.row_count = min_u64(copy->narrow.row_count, rows);
        copy->has_work = copy->narrow.format.bits != 0;
        unlock(copy);
    }
}

void search_copy_describe(const struct table *table, struct table_info *info)
{
    info->search_copy = SEARCH_COPY_NONE;
    info->search_copy_rows = info->search_copy_bytes = 0;
    for (struct residency *each = table->residencies; each < residencies_end(table); each++) {
        const uint32_t bits = each->search_copy.bits;
        const uint64_t rows = each->search_copy.rows;
        info->search_copy_bytes += each->search_copy.bytes;
        if (bits == 0 || rows < info->search_copy_rows)
            continue;
        info->search_copy = bits == 4 ? SEARCH_COPY_INT4 : SEARCH_COPY_INT8;
        info->search_copy_rows = rows;
    }
}

void search_copy_free(struct table *table)
{
    for (struct residency *each = table->residencies; each < residencies_end(table); each++) {
        struct search_copy *copy = &each->search_copy;
        if (!copy->residency)
            continue;
        pthread_mutex_lock(&list_mutex);
        LIST_REMOVE(copy, link);
        pthread_mutex_unlock(&list_mutex);
        copy_memory_close(&copy->memory);
        lock(copy);
        empty(copy);
        copy->residency = NULL;
        unlock(copy);
    }
}
