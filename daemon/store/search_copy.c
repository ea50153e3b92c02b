#include "daemon/store/search_copy.h"

#include "common/base/clock.h"
#include "common/base/memory/host_memory.h"
#include "daemon/store/device/streams.h"
#include "daemon/store/search_centre.h"
#include "daemon/store/table.h"

#define LARGE_TABLE_BYTES (UINT64_C(16) << 20)
#define STEP_VALUES (UINT64_C(1) << 20) /* for each thread: about 2 ms */
#define REST_NS UINT64_C(10000000000)

enum {
    JUDGED_SCANS = 8,    /* of the whole table */
    FETCH_FACTOR = 2,    /* a byte of a survivor costs as much as so many that are read in order */
    CHANGED_SHARE = 4,   /* one row in so many */
    HEADROOM_SHARE = 16, /* of host memory, which a copy leaves available */
};

/* Host memory is the process's, and so is this list. Its mutex comes before a copy's. */
static pthread_mutex_t list_mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, search_copy) copies;
static _Thread_local bool growing;

static struct backend *backend_of(const struct table *table)
{
    return table->residencies->device->backend;
}

/* Needs its mutex, as all that change it do. */
static void show(struct search_copy *copy)
{
    host_memory_note_spare((int64_t)(copy->pages.bytes - copy->bytes));
    copy->bits = copy->narrow.format.bits;
    copy->rows = copy->narrow.row_count;
    copy->bytes = copy->pages.bytes;
}

static void empty(struct search_copy *copy, struct backend *backend)
{
    pages_free(&copy->pages, backend);
    copy->narrow = (struct narrow_copy){0};
    copy->counts = (struct narrow_counts){0};
    show(copy);
}

static void rest(struct search_copy *copy)
{
    copy->rests_until_ns = clock_coarse_ns() + REST_NS;
    copy->has_work = false;
}

/* It may be called from within malloc(). One copy never takes the place of another. */
static void give_up(uint64_t bytes)
{
    if (growing)
        return;
    pthread_mutex_lock(&list_mutex);
    for (struct search_copy *copy = LIST_FIRST(&copies); copy && bytes > 0;
         copy = LIST_NEXT(copy, link)) {
        pthread_mutex_lock(&copy->mutex);
        bytes -= min_u64(bytes, copy->bytes);
        empty(copy, backend_of(copy->table));
        rest(copy);
        pthread_mutex_unlock(&copy->mutex);
    }
    pthread_mutex_unlock(&list_mutex);
}

static bool is_narrow_enough(struct row_format format, uint32_t bits)
{
    return 3 * narrow_tile_bytes(narrow_format_of(bits, format.dim)) <=
           UINT64_C(2) * NARROW_TILE_ROWS * format.stride;
}

/* 0 for no copy. A bounded table has too few of its rows to be scanned. */
static uint32_t first_bits(const struct table *table)
{
    const struct host_tier *host = &table->host;
    if (!backend_of(table)->ops->narrow_rows || table_is_bounded(table))
        return 0;
    switch ((enum search_copy_choice)table->options.search_copy.value) {
    case SEARCH_COPY_AUTO:
        return host->row_count * host->format.stride >= LARGE_TABLE_BYTES &&
                       is_narrow_enough(host->format, 4)
                   ? 4
                   : 0;
    case SEARCH_COPY_INT8:
        return 8;
    case SEARCH_COPY_INT4:
        return 4;
    case SEARCH_COPY_NONE:
        break;
    }
    return 0;
}

/* Empties a copy that lets too many rows survive, if another would do better. */
static void judge(struct search_copy *copy, const struct table *table)
{
    const struct row_format format = table->host.format;
    const struct narrow_counts counts = copy->counts;
    if (counts.scanned <= JUDGED_SCANS * table->host.row_count)
        return;
    copy->counts = (struct narrow_counts){0};
    if (counts.survivors * FETCH_FACTOR * format.stride <= counts.scanned * format.dim / 2)
        return;
    const bool changed = copy->written > copy->centred_rows / CHANGED_SHARE;
    const bool widens = !changed && copy->wanted_bits == 4 && is_narrow_enough(format, 8) &&
                        table->options.search_copy.value == SEARCH_COPY_AUTO;
    if (widens)
        copy->wanted_bits = 8;
    if (changed || widens)
        empty(copy, backend_of(table));
}

const struct narrow_copy *search_copy_offer(struct table *table)
{
    struct search_copy *copy = &table->search_copy;
    if (!copy->table) {
        copy->wanted_bits = first_bits(table);
        if (copy->wanted_bits == 0)
            return NULL;
        host_memory_on_shortage(give_up);
        pthread_mutex_lock(&list_mutex);
        copy->table = table;
        LIST_INSERT_HEAD(&copies, copy, link);
        pthread_mutex_unlock(&list_mutex);
    }
    pthread_mutex_lock(&copy->mutex);
    judge(copy, table);
    copy->has_work =
        copy->narrow.row_count < table->host.row_count && clock_coarse_ns() >= copy->rests_until_ns;
    pthread_mutex_unlock(&copy->mutex);
    return &copy->narrow;
}

struct narrow_counts *search_copy_hold(struct table *table)
{
    pthread_mutex_lock(&table->search_copy.mutex);
    return &table->search_copy.counts;
}

void search_copy_release(struct table *table)
{
    pthread_mutex_unlock(&table->search_copy.mutex);
}

static uint64_t axis_bytes(uint32_t dim)
{
    return round_up(dim, 8) * sizeof(double);
}

static uint64_t bytes_for(struct narrow_format format, uint64_t rows)
{
    return axis_bytes(format.dim) + narrow_bytes(format, rows);
}

/* It begins only if there is room for all of it. */
static bool grow(struct search_copy *copy, const struct table *table, struct narrow_format format,
                 uint64_t rows)
{
    if (bytes_for(format, rows) <= copy->pages.bytes)
        return true;
    const struct memory_figures memory = host_memory_figures();
    if (bytes_for(format, table->host.row_count) + memory.total / HEADROOM_SHARE >
        copy->pages.bytes + memory.available)
        return false;
    copy->pages.elastic = true;
    growing = true;
    const enum status_code code =
        pages_grow(&copy->pages, backend_of(table), bytes_for(format, rows), &(struct status){0});
    growing = false;
    return code == STATUS_OK;
}

static void encode(const struct table *table, struct stream *stream, const uint64_t *numbers,
                   uint64_t first, uint64_t count)
{
    const struct narrow_job job = {.copy = table->search_copy.narrow,
                                   .format = table->host.format,
                                   .rows = host_tier_row(&table->host, 0),
                                   .numbers = numbers,
                                   .first = first,
                                   .count = count};
    backend_of(table)->ops->narrow_rows(stream, &job);
}

static void build_step(struct search_copy *copy, const struct table *table, struct stream *stream)
{
    const struct host_tier *host = &table->host;
    struct narrow_copy *narrow = &copy->narrow;
    const struct narrow_format format = narrow_format_of(copy->wanted_bits, host->format.dim);
    const uint64_t first = narrow->row_count;
    const uint64_t step_rows =
        STEP_VALUES * workers_count(backend_of(table)->workers) / max_u64(format.dim, 64);
    const uint64_t end = min_u64(round_up(first + step_rows, NARROW_BLOCK_ROWS), host->row_count);
    if (!grow(copy, table, format, end)) {
        rest(copy);
        return;
    }
    if (narrow->format.bits == 0) {
        narrow->centre = search_centre_find(host, (double *)copy->pages.base);
        copy->centred_rows = host->row_count;
        copy->written = 0;
    }
    narrow->format = format;
    narrow->axis = (const double *)copy->pages.base;
    narrow->tiles = copy->pages.base + axis_bytes(format.dim);
    narrow->row_count = end;
    encode(table, stream, NULL, first, end - first);
    copy->has_work = end < host->row_count;
    show(copy);
}

/* A reference, or NULL. */
static struct table *next_to_build(const struct device *device)
{
    pthread_mutex_lock(&list_mutex);
    struct search_copy *copy = LIST_FIRST(&copies);
    while (copy && !(copy->has_work && copy->table->residencies->device == device))
        copy = LIST_NEXT(copy, link);
    struct table *table = copy ? table_retain(copy->table) : NULL;
    pthread_mutex_unlock(&list_mutex);
    return table;
}

bool search_copies_tend(struct device *device, struct stream *stream)
{
    struct table *table = next_to_build(device);
    if (!table)
        return false;
    struct search_copy *copy = &table->search_copy;
    table_read_lock(table, TABLE_SLOW);
    pthread_mutex_lock(&copy->mutex);
    if (table->dropped)
        copy->has_work = false;
    if (copy->has_work)
        build_step(copy, table, stream);
    pthread_mutex_unlock(&copy->mutex);
    table_read_unlock(table, TABLE_SLOW);
    table_release(table);
    return true;
}

void search_copy_update(struct table *table, const struct streams *streams, const uint64_t *rows,
                        uint64_t count)
{
    struct search_copy *copy = &table->search_copy;
    if (copy->bits == 0)
        return;
    pthread_mutex_lock(&copy->mutex);
    encode(table, streams->on[0], rows, 0, count);
    copy->written += count;
    pthread_mutex_unlock(&copy->mutex);
}

void search_copy_truncate(struct table *table)
{
    struct search_copy *copy = &table->search_copy;
    pthread_mutex_lock(&copy->mutex);
    if (copy->narrow.row_count > table->host.row_count) {
        copy->narrow.row_count = table->host.row_count;
        pages_trim(&copy->pages, backend_of(table),
                   bytes_for(copy->narrow.format, copy->narrow.row_count));
        show(copy);
    }
    pthread_mutex_unlock(&copy->mutex);
}

void search_copy_describe(const struct search_copy *copy, struct table_info *info)
{
    const uint32_t bits = copy->bits;
    info->search_copy = bits == 0   ? SEARCH_COPY_NONE
                        : bits == 4 ? SEARCH_COPY_INT4
                                    : SEARCH_COPY_INT8;
    info->search_copy_rows = copy->rows;
    info->search_copy_bytes = copy->bytes;
}

void search_copy_free(struct table *table)
{
    struct search_copy *copy = &table->search_copy;
    if (!copy->table)
        return;
    pthread_mutex_lock(&list_mutex);
    LIST_REMOVE(copy, link);
    copy->table = NULL;
    pthread_mutex_unlock(&list_mutex);
    pthread_mutex_lock(&copy->mutex);
    empty(copy, backend_of(table));
    pthread_mutex_unlock(&copy->mutex);
}
