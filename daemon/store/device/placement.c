#include "daemon/store/device/placement.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/store/attach/gpu_share.h"
#include "daemon/store/device/mirror.h"
#include "daemon/store/read_view.h"

enum {
    UPLOAD_BYTES = 4 << 20,        /* that reach the GPU in well under a millisecond */
    PINNED_BYTES_A_GPU_BYTE = 512, /* The driver maps each 4 KiB page with 8 bytes. */
};

static uint64_t resident_bytes(const struct residency *residency, struct host_shape shape,
                               int array)
{
    const struct host_tier *host = &residency->table->host;
    if (array == RESIDENT_INDEX)
        return host->sparse ? host_index_bytes(shape.keys) : 0;
    return column_traits[array].resident ? host_shape_bytes(host, shape, array) : 0;
}

static uint64_t resident_need(struct residency *residency, struct host_shape shape)
{
    /* Views cannot be made to wait, so their new index goes beside the old one. */
    const bool has_two = residency->share && shape.keys != residency->table->host.index.capacity;
    uint64_t need = 0;
    for (int i = 0; i < RESIDENT_ARRAYS; i++)
        need += i == RESIDENT_INDEX && has_two
                    ? gpu_cost(resident_bytes(residency, shape, i))
                    : gpu_array_need(&residency->resident[i], resident_bytes(residency, shape, i));
    return need;
}

static enum status_code grow_resident(struct residency *residency, struct host_shape shape,
                                      struct status *status)
{
    struct device *device = residency->device;
    TRY(caches_make_room(&device->caches, resident_need(residency, shape), status));
    for (int i = 0; i < RESIDENT_ARRAYS; i++) {
        struct gpu_array *copy = &residency->resident[i];
        copy->elastic = residency->table->host.sparse;
        copy->bookkeeping = i != COLUMN_ROWS;
        copy->unbacked = device->backend->shares_host_memory;
        TRY(gpu_array_resize(&device->budget, copy, resident_bytes(residency, shape, i), status));
    }
    return STATUS_OK;
}

static void free_resident(struct residency *residency)
{
    for (int i = 0; i < RESIDENT_ARRAYS; i++)
        gpu_array_free(&residency->device->budget, &residency->resident[i]);
}

/* Left to choose, a table does not starve the caches that others depend on. */
static bool fits_resident(struct residency *residency, struct host_shape shape)
{
    return resident_need(residency, shape) <=
           caches_room(&residency->device->caches, residency->device->budget.limit / 8);
}

static uint64_t page_table_bytes(const struct residency *residency, struct host_shape shape)
{
    return host_shape_bytes(&residency->table->host, shape, COLUMN_ROWS) / PINNED_BYTES_A_GPU_BYTE;
}

static enum status_code grow_cached(struct residency *residency, struct host_shape shape,
                                    struct status *status)
{
    struct device *device = residency->device;
    const uint64_t bytes = page_table_bytes(residency, shape);
    if (device->backend->shares_host_memory || bytes <= residency->page_tables.bytes)
        return STATUS_OK;
    residency->page_tables.unbacked = true;
    TRY(caches_make_room(&device->caches, gpu_array_need(&residency->page_tables, bytes), status));
    return gpu_array_resize(&device->budget, &residency->page_tables, bytes, status);
}

static void free_cached(struct residency *residency)
{
    caches_detach(&residency->device->caches, residency);
    gpu_array_free(&residency->device->budget, &residency->page_tables);
}

#define LONGEST_TTL_S UINT32_MAX

static enum status_code check_expiry(const char *name, struct optional option, uint64_t most,
                                     const struct table_options *options, struct status *status)
{
    if (option.given && option.value - 1 >= most)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "%s is %" PRIu64 ", but must be 1 to %" PRIu64, name, option.value,
                           most);
    if (option.given && (options->remote || options->once_renamed.remote))
        return status_fail(status, STATUS_BAD_REQUEST, "%s does not go with remote", name);
    return STATUS_OK;
}

enum status_code placement_check(const struct table_options *options, struct status *status)
{
    if (options->cache_rows.given && (int64_t)options->cache_rows.value < 1)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "cache_rows is %" PRIu64 ", but must be at least 1 and below 2^63",
                           options->cache_rows.value);
    if (options->cache_rows.given && options->placement.value == PLACEMENT_RESIDENT)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "cache_rows implies placement cached, but placement is resident");
    TRY(check_expiry("ttl_s", options->ttl_s, LONGEST_TTL_S, options, status));
    TRY(check_expiry("max_rows", options->max_rows, SPARSE_MAX_ROWS, options, status));
    if (options->host_rows.given && options->host_rows.value - 1 >= SPARSE_MAX_ROWS)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "host_rows is %" PRIu64 ", but must be 1 to %" PRIu64,
                           options->host_rows.value, SPARSE_MAX_ROWS);
    return STATUS_OK;
}

/* In the order of the devices. */
static void lock_budgets(const struct table *table)
{
    for (struct residency *each = table->residencies; each < residencies_end(table); each++)
        pthread_mutex_lock(&each->device->budget.mutex);
}

static void unlock_budget(struct device *device)
{
    if (!*device->closing)
        caches_rebalance(&device->caches);
    pthread_mutex_unlock(&device->budget.mutex);
}

static bool fits_everywhere(const struct table *table, struct host_shape shape)
{
    for (struct residency *each = table->residencies; each < residencies_end(table); each++)
        if (!fits_resident(each, shape))
            return false;
    return true;
}

static enum status_code place_fallback(const struct table *table, struct status *status)
{
    const uint32_t stride = table->host.format.stride;
    for (struct residency *each = table->residencies; each < residencies_end(table); each++) {
        TRY(caches_make_room(&each->device->caches, gpu_cost(stride), status));
        TRY(gpu_array_resize(&each->device->budget, &each->fallback, stride, status));
    }
    return STATUS_OK;
}

static enum status_code place_resident(const struct table *table, struct host_shape shape,
                                       struct status *status)
{
    for (struct residency *each = table->residencies; each < residencies_end(table); each++)
        TRY(grow_resident(each, shape, status));
    return STATUS_OK;
}

static enum status_code place_cached(struct table *table, struct host_shape shape,
                                     struct status *status)
{
    const uint64_t most =
        min_u64(table->host.sparse ? table_id_count(table) : shape.capacity, CACHE_MAX_LINES);
    table->cached = true;
    for (struct residency *each = table->residencies; each < residencies_end(table); each++) {
        TRY(grow_cached(each, shape, status));
        TRY(caches_attach(&each->device->caches, each,
                          min_u64(table->options.cache_rows.value, most), status));
    }
    return STATUS_OK;
}

static enum status_code place(struct table *table, struct host_shape shape, enum placement wanted,
                              struct status *status)
{
    table->may_be_cached = table->options.placement.value == PLACEMENT_AUTO;
    if (table->options.fallback_id.given)
        TRY(place_fallback(table, status));
    if (wanted == PLACEMENT_RESIDENT)
        return place_resident(table, shape, status);
    if (wanted == PLACEMENT_AUTO && fits_everywhere(table, shape)) {
        if (place_resident(table, shape, status) == STATUS_OK)
            return STATUS_OK;
        log_write(LOG_LEVEL_WARNING, "table \"%s\" will be cached: %s", table->name,
                  status->message);
        for (struct residency *each = table->residencies; each < residencies_end(table); each++)
            free_resident(each);
    }
    return place_cached(table, shape, status);
}

enum status_code placement_choose(struct table *table, struct host_shape shape,
                                  enum placement wanted, struct status *status)
{
    shape.keys = shape.capacity;
    table->host.capacity = shape.capacity;
    lock_budgets(table);
    const enum status_code code = place(table, shape, wanted, status);
    for (struct residency *each = table->residencies; each < residencies_end(table); each++)
        if (code == STATUS_OK)
            unlock_budget(each->device);
        else /* Nothing is rebalanced around a table that is about to be freed. */
            pthread_mutex_unlock(&each->device->budget.mutex);
    return code;
}

enum status_code placement_upload(struct table *table, const struct streams *streams,
                                  struct status *status)
{
    const struct host_shape shape = host_tier_shape(&table->host);
    for (struct residency *each = table->residencies; each < residencies_end(table); each++)
        for (int i = 0; i < RESIDENT_ARRAYS; i++)
            if (each->resident[i].data)
                each->device->backend->ops->copy(stream_for(streams, each), each->resident[i].data,
                                                 residency_original(each, i),
                                                 resident_bytes(each, shape, i));
    table->host.index.shuffle_count = 0;
    placement_sync_fallback(table, streams);
    return streams_wait(streams, status);
}

static bool is_outgrown(const struct table *table, struct host_shape shape)
{
    const struct host_shape now = host_tier_shape(&table->host);
    if (table->cached || !table->may_be_cached ||
        (shape.capacity <= now.capacity && shape.keys <= now.keys))
        return false;
    bool fits = true;
    for (struct residency *each = table->residencies; each < residencies_end(table); each++) {
        pthread_mutex_lock(&each->device->budget.mutex);
        fits &= fits_resident(each, shape);
        pthread_mutex_unlock(&each->device->budget.mutex);
    }
    return !fits;
}

/* The cache's first few lines count on the room that the resident copy is about to give up. */
static enum status_code attach_in_place_of_resident(struct residency *residency,
                                                    struct status *status)
{
    struct device *device = residency->device;
    uint64_t charge = 0;
    for (int i = 0; i < RESIDENT_ARRAYS; i++)
        charge += residency->resident[i].charge;
    device->budget.used -= charge;
    const enum status_code code = caches_attach(&device->caches, residency, 0, status);
    device->budget.used += charge;
    return code;
}

/* Takes all of them, or else none, and then gives the one that is held. */
static struct budget *try_budgets(const struct table *table)
{
    for (struct residency *each = table->residencies; each < residencies_end(table); each++) {
        struct budget *budget = &each->device->budget;
        if (pthread_mutex_trylock(&budget->mutex) == 0)
            continue;
        while (each > table->residencies)
            pthread_mutex_unlock(&(--each)->device->budget.mutex);
        return budget;
    }
    return NULL;
}

/* Lookups must not wait for a budget's mutex, which another thread may hold for long. */
static void lock_table_and_budgets(struct table *table)
{
    struct budget *held;
    for (exclude_all_readers(table); (held = try_budgets(table)); exclude_all_readers(table)) {
        table_write_unlock(table);
        pthread_mutex_lock(&held->mutex);
        pthread_mutex_unlock(&held->mutex);
    }
}

static enum status_code attach_everywhere(const struct table *table, struct status *status)
{
    for (struct residency *each = table->residencies; each < residencies_end(table); each++)
        TRY(attach_in_place_of_resident(each, status));
    return STATUS_OK;
}

static enum status_code pin_rows(struct table *table, struct status *status)
{
    struct host_tier *host = &table->host;
    struct backend *backend = table->residencies->device->backend;
    struct host_spares spares = {0};
    TRY(pages_pin(&host->columns[COLUMN_ROWS], backend, &spares.columns[COLUMN_ROWS], status));
    if (!host_spares_any(&spares))
        return STATUS_OK;
    exclude_all_readers(table);
    table_host_lock(table);
    host_tier_switch(host, host_tier_shape(host), &spares);
    table_host_unlock(table);
    table_write_unlock(table);
    pages_free(&spares.columns[COLUMN_ROWS], backend);
    return STATUS_OK;
}

/* Views read the resident copy until they are told of the cache. They keep a region's memory by
 * themselves, but not a place in a slab, which is left for placement_trim(). */
static void free_unread(struct residency *residency)
{
    for (int i = 0; i < RESIDENT_ARRAYS; i++)
        if (!residency->share || !residency->resident[i].slab)
            gpu_array_free(&residency->device->budget, &residency->resident[i]);
}

/* The resident copies go last, so that a failure leaves the table as it was. */
enum status_code placement_demote_if_outgrown(struct table *table, struct host_shape shape,
                                              struct status *status)
{
    if (!is_outgrown(table, shape))
        return STATUS_OK;
    TRY(pin_rows(table, status));
    lock_table_and_budgets(table);
    const enum status_code code = attach_everywhere(table, status);
    if (code == STATUS_OK)
        table->cached = true;
    else
        for (struct residency *each = table->residencies; each < residencies_end(table); each++)
            free_cached(each);
    table_write_unlock(table);
    if (code == STATUS_OK)
        log_write(LOG_LEVEL_WARNING,
                  "table \"%s\" has outgrown the GPU's budget, and is now cached", table->name);
    for (struct residency *each = table->residencies; each < residencies_end(table); each++) {
        if (code == STATUS_OK)
            free_unread(each);
        unlock_budget(each->device);
    }
    return code;
}

/* Lookups wait while a new index is copied over the old one, so one that takes long goes beside it.
 * Only where the budget has no room for both do they have to wait for that too. */
static bool index_goes_beside(struct device *device, const struct gpu_array *index, uint64_t bytes,
                              uint64_t other_need)
{
    if (index->unbacked || bytes == index->bytes)
        return false;
    return bytes > UPLOAD_BYTES && other_need + gpu_cost(bytes) <= caches_room(&device->caches, 0);
}

static enum status_code prepare_resident(struct residency *residency, struct host_shape shape,
                                         struct gpu_array *spares, struct status *status)
{
    struct device *device = residency->device;
    struct budget *budget = &device->budget;
    const struct gpu_array *index = &residency->resident[RESIDENT_INDEX];
    const uint64_t index_bytes = resident_bytes(residency, shape, RESIDENT_INDEX);
    uint64_t need = resident_need(residency, shape);
    const uint64_t other_need = need - gpu_array_need(index, index_bytes);
    const bool beside = residency->share
                            ? shape.keys != residency->table->host.index.capacity
                            : index_goes_beside(device, index, index_bytes, other_need);
    if (beside && !residency->share)
        need = other_need + gpu_cost(index_bytes);
    TRY(caches_make_room(&device->caches, need, status));
    if (need > budget_room(budget))
        return budget_refuse(budget, need, budget_room(budget), status);

    /* Small arrays are there twice until the switch, which the room does not cover. So they go
     * last.
     */
    bool moves[RESIDENT_ARRAYS];
    for (int i = 0; i < RESIDENT_ARRAYS; i++) {
        const uint64_t bytes = resident_bytes(residency, shape, i);
        moves[i] =
            gpu_array_moves(&residency->resident[i], bytes) || (i == RESIDENT_INDEX && beside);
        if (!moves[i] && bytes > residency->resident[i].bytes)
            TRY(gpu_array_resize(budget, &residency->resident[i], bytes, status));
    }
    for (int i = 0; i < RESIDENT_ARRAYS; i++)
        if (moves[i])
            TRY(gpu_array_duplicate(budget, &residency->resident[i],
                                    i == RESIDENT_INDEX ? 0 : residency->resident[i].bytes,
                                    resident_bytes(residency, shape, i), &spares[i], status));
    return STATUS_OK;
}

enum status_code placement_prepare(struct table *table, struct host_shape shape,
                                   struct resident_spares *spares, struct status *status)
{
    for (struct residency *each = table->residencies; each < residencies_end(table); each++) {
        struct device *device = each->device;
        pthread_mutex_lock(&device->budget.mutex);
        const enum status_code code =
            table->cached ? grow_cached(each, shape, status)
                          : prepare_resident(each, shape, spares->arrays[device->number], status);
        pthread_mutex_unlock(&device->budget.mutex);
        TRY(code);
    }
    return STATUS_OK;
}

/* In pieces, since the driver stages pageable memory on the calling thread. */
static enum status_code upload_index(const struct device *device, struct stream *stream,
                                     const struct host_index *index, const struct gpu_array *to,
                                     struct status *status)
{
    const uint64_t bytes = index_size(index->view.buckets) * sizeof(struct index_entry);
    for (uint64_t at = 0; to->data && at < bytes; at += UPLOAD_BYTES) {
        device->backend->ops->copy(stream, (uint8_t *)to->data + at, index->pages.base + at,
                                   min_u64(UPLOAD_BYTES, bytes - at));
        TRY(device->backend->ops->wait(stream, status));
    }
    return STATUS_OK;
}

enum status_code placement_upload_index(const struct streams *streams,
                                        const struct host_index *index,
                                        const struct resident_spares *spares, struct status *status)
{
    for (uint32_t i = 0; i < streams->count; i++)
        TRY(upload_index(&streams->devices[i], streams->on[i], index,
                         &spares->arrays[i][RESIDENT_INDEX], status));
    return STATUS_OK;
}

bool resident_spares_any(const struct table *table, const struct resident_spares *spares)
{
    bool any = false;
    for (uint32_t device = 0; device < table->residency_count; device++)
        for (int i = 0; i < RESIDENT_ARRAYS; i++)
            any |= spares->arrays[device][i].data != NULL;
    return any;
}

enum status_code placement_switch(struct table *table, const struct streams *streams,
                                  bool has_new_index, struct resident_spares *spares,
                                  struct status *status)
{
    for (struct residency *each = table->residencies; each < residencies_end(table); each++) {
        struct gpu_array *own = spares->arrays[each->device->number];
        if (has_new_index && !own[RESIDENT_INDEX].data)
            TRY(upload_index(each->device, stream_for(streams, each), &table->host.index,
                             &each->resident[RESIDENT_INDEX], status));
        for (int i = 0; i < RESIDENT_ARRAYS; i++) {
            if (!own[i].data)
                continue;
            const struct gpu_array old = each->resident[i];
            each->resident[i] = own[i];
            own[i] = old;
        }
    }
    return STATUS_OK;
}

static void trim(struct residency *residency, struct gpu_array *spares)
{
    struct device *device = residency->device;
    const struct host_shape shape = host_tier_shape(&residency->table->host);
    pthread_mutex_lock(&device->budget.mutex);
    for (int i = 0; i < RESIDENT_ARRAYS; i++) {
        gpu_array_free(&device->budget, &spares[i]);
        gpu_array_trim(&device->budget, &residency->resident[i],
                       resident_bytes(residency, shape, i));
    }
    if (residency->table->cached)
        free_resident(residency);
    gpu_array_trim(&device->budget, &residency->page_tables, page_table_bytes(residency, shape));
    if (residency->cache)
        caches_recount(&device->caches, residency);
    unlock_budget(device);
}

void placement_trim(struct table *table, struct resident_spares *spares)
{
    for (struct residency *each = table->residencies; each < residencies_end(table); each++)
        trim(each, spares->arrays[each->device->number]);
}

static int compare_falling(const void *left, const void *right)
{
    const uint64_t a = *(const uint64_t *)left;
    const uint64_t b = *(const uint64_t *)right;
    return (a < b) - (a > b);
}

/* Views probe meanwhile. Keys move only forward, so from the last to the first each is at its new
 * place before it leaves the old. An entry is free while its id changes. */
static void copy_moved(const struct residency *residency, struct stream *stream,
                       const struct host_index *index)
{
    static const uint32_t no_word;
    const struct backend_ops *ops = residency->device->backend->ops;
    struct index_entry *copy = residency->resident[RESIDENT_INDEX].data;
    for (const uint64_t *at = index->moved; at < index->moved + index->moved_count; at++) {
        const struct index_entry *entry = &index->view.entries[*at];
        if (at > index->moved && at[-1] == *at)
            continue;
        ops->copy(stream, &copy[*at].word, &no_word, sizeof no_word);
        ops->copy(stream, &copy[*at], entry, offsetof(struct index_entry, word));
        ops->copy(stream, &copy[*at].word, &entry->word, sizeof entry->word);
    }
}

static void copy_shuffled(const struct residency *residency, struct stream *stream,
                          const struct host_index *index)
{
    struct index_entry *copy = residency->resident[RESIDENT_INDEX].data;
    for (uint32_t i = 0; i < index->shuffle_count; i++) {
        const struct entry_range range = index->shuffles[i];
        residency->device->backend->ops->copy(stream, copy + range.begin,
                                              index->view.entries + range.begin,
                                              (range.end - range.begin) * sizeof *copy);
    }
}

void placement_sync_index(struct table *table, const struct streams *streams)
{
    struct host_index *index = &table->host.index;
    if (index->moved)
        qsort(index->moved, index->moved_count, sizeof *index->moved, compare_falling);
    for (struct residency *each = table->residencies; each < residencies_end(table); each++)
        (index->moved ? copy_moved : copy_shuffled)(each, stream_for(streams, each), index);
    index->shuffle_count = 0;
    host_index_forget_moved(index);
}

void placement_sync_fallback(struct table *table, const struct streams *streams)
{
    if (!table->options.fallback_id.given || table->held)
        return;
    const struct host_tier *host = &table->host;
    const uint64_t row = host_tier_find(host, table->options.fallback_id.value);
    for (struct residency *each = table->residencies; each < residencies_end(table); each++) {
        const struct backend_ops *ops = each->device->backend->ops;
        each->has_fallback_row = row != ROW_NONE;
        /* A row may straddle two pinned pieces, which a plain copy cannot read. */
        const struct row_copy copy = {.to = each->fallback.data,
                                      .to_count = 1,
                                      .from = row == ROW_NONE ? NULL : host_tier_row(host, row),
                                      .from_count = 1,
                                      .count = 1,
                                      .stride = host->format.stride};
        if (copy.from && table->cached)
            ops->copy_rows(stream_for(streams, each), &copy);
        else if (copy.from)
            ops->copy(stream_for(streams, each), copy.to, copy.from, copy.stride);
    }
}

void placement_free(struct table *table)
{
    for (struct residency *each = table->residencies; each < residencies_end(table); each++) {
        struct device *device = each->device;
        gpu_share_close(each, false);
        mirror_free(each);
        pthread_mutex_lock(&device->budget.mutex);
        free_cached(each);
        free_resident(each);
        gpu_array_free(&device->budget, &each->fallback);
        unlock_budget(device);
    }
}
