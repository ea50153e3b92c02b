#include "daemon/store/device/placement.h"

#include <inttypes.h>

#include "daemon/store/exclusion.h"
#include "daemon/store/host/throttle.h"

enum {
    RESIDENT_INDEX = RESIDENT_ARRAYS - 1,
    UPLOAD_BYTES = 4 << 20,        /* that reach the GPU in well under a millisecond */
    PINNED_BYTES_A_GPU_BYTE = 512, /* The driver maps each 4 KiB page with 8 bytes. */
};

struct resident_array {
    struct gpu_array *copy;
    const struct pages *original;
    uint64_t bytes;
};

static void list_arrays(struct table *table, struct host_shape shape,
                        struct resident_array arrays[RESIDENT_ARRAYS])
{
    const struct host_tier *host = &table->host;
    const uint64_t rows = shape.capacity;
    arrays[0] =
        (struct resident_array){&table->resident.rows, &host->rows, rows * host->format.stride};
    arrays[1] = (struct resident_array){&table->resident.deleted, &host->deleted,
                                        shape.deleted ? bitmap_words(rows) * sizeof(uint32_t) : 0};
    arrays[2] = (struct resident_array){&table->resident.tags, &host->tags,
                                        shape.tags ? rows * sizeof(uint64_t) : 0};
    arrays[RESIDENT_INDEX] =
        (struct resident_array){&table->resident.index, &host->index.pages,
                                host->sparse ? host_index_bytes(shape.keys) : 0};
}

static uint64_t resident_need(struct table *table, struct host_shape shape)
{
    struct resident_array arrays[RESIDENT_ARRAYS];
    list_arrays(table, shape, arrays);
    uint64_t need = 0;
    for (int i = 0; i < RESIDENT_ARRAYS; i++)
        need += gpu_array_need(arrays[i].copy, arrays[i].bytes);
    return need;
}

static enum status_code grow_resident(struct store *store, struct table *table,
                                      struct host_shape shape, struct status *status)
{
    struct resident_array arrays[RESIDENT_ARRAYS];
    list_arrays(table, shape, arrays);
    TRY(caches_make_room(&store->caches, resident_need(table, shape), status));
    for (int i = 0; i < RESIDENT_ARRAYS; i++) {
        struct gpu_array *copy = arrays[i].copy;
        copy->elastic = table->host.sparse;
        copy->bookkeeping = copy != &table->resident.rows;
        copy->unbacked = store->backend->shares_host_memory;
        TRY(gpu_array_resize(&store->gpu, copy, arrays[i].bytes, status));
    }
    return STATUS_OK;
}

static void free_resident(struct store *store, struct table *table)
{
    struct resident_array arrays[RESIDENT_ARRAYS];
    list_arrays(table, (struct host_shape){0}, arrays);
    for (int i = 0; i < RESIDENT_ARRAYS; i++)
        gpu_array_free(&store->gpu, arrays[i].copy);
}

/* Left to choose, a table does not starve the caches that others depend on. */
static bool fits_resident(struct store *store, struct table *table, struct host_shape shape)
{
    return resident_need(table, shape) <= caches_room(&store->caches, store->gpu.limit / 8);
}

static uint64_t page_table_bytes(const struct table *table, struct host_shape shape)
{
    return shape.capacity * table->host.format.stride / PINNED_BYTES_A_GPU_BYTE;
}

static enum status_code grow_cached(struct store *store, struct table *table,
                                    struct host_shape shape, struct status *status)
{
    const uint64_t bytes = page_table_bytes(table, shape);
    if (store->backend->shares_host_memory || bytes <= table->page_tables.bytes)
        return STATUS_OK;
    table->page_tables.unbacked = true;
    TRY(caches_make_room(&store->caches, gpu_array_need(&table->page_tables, bytes), status));
    return gpu_array_resize(&store->gpu, &table->page_tables, bytes, status);
}

static void free_cached(struct store *store, struct table *table)
{
    caches_detach(&store->caches, table);
    gpu_array_free(&store->gpu, &table->page_tables);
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
    if (options->host_rows.given && !options->remote)
        return status_fail(status, STATUS_BAD_REQUEST, "host_rows goes only with remote");
    if (options->host_rows.given && options->host_rows.value - 1 >= SPARSE_MAX_ROWS)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "host_rows is %" PRIu64 ", but must be 1 to %" PRIu64,
                           options->host_rows.value, SPARSE_MAX_ROWS);
    return STATUS_OK;
}

static enum status_code place(struct store *store, struct table *table, struct host_shape shape,
                              enum placement wanted, struct status *status)
{
    const struct table_options *options = &table->options;
    table->may_be_cached = options->placement.value == PLACEMENT_AUTO;
    if (table->fallback_id.given) {
        TRY(caches_make_room(&store->caches, gpu_cost(table->host.format.stride), status));
        TRY(gpu_array_resize(&store->gpu, &table->fallback, table->host.format.stride, status));
    }
    if (wanted == PLACEMENT_RESIDENT)
        return grow_resident(store, table, shape, status);
    if (wanted == PLACEMENT_AUTO && fits_resident(store, table, shape)) {
        if (grow_resident(store, table, shape, status) == STATUS_OK)
            return STATUS_OK;
        log_write(LOG_LEVEL_WARNING, "table \"%s\" will be cached: %s", table->name,
                  status->message);
        free_resident(store, table);
    }
    table->cached = true;
    TRY(grow_cached(store, table, shape, status));
    const uint64_t most =
        min_u64(table->host.sparse ? UINT64_MAX : shape.capacity, CACHE_MAX_LINES);
    return caches_attach(&store->caches, table, min_u64(options->cache_rows.value, most), status);
}

static void unlock_gpu(struct store *store)
{
    if (!store->closing)
        caches_rebalance(&store->caches);
    pthread_mutex_unlock(&store->gpu.mutex);
}

enum status_code placement_choose(struct store *store, struct table *table, struct host_shape shape,
                                  enum placement wanted, struct status *status)
{
    shape.keys = shape.capacity;
    table->host.capacity = shape.capacity;
    table->fallback_id = table->options.fallback_id;
    table->policy = table->options.policy.value;
    pthread_mutex_lock(&store->gpu.mutex);
    const enum status_code code = place(store, table, shape, wanted, status);
    if (code == STATUS_OK)
        unlock_gpu(store);
    else /* Nothing is rebalanced around a table that is about to be freed. */
        pthread_mutex_unlock(&store->gpu.mutex);
    return code;
}

enum status_code placement_upload(struct store *store, struct stream *stream, struct table *table,
                                  struct status *status)
{
    const struct backend_ops *ops = store->backend->ops;
    struct resident_array arrays[RESIDENT_ARRAYS];
    list_arrays(table, host_tier_shape(&table->host), arrays);
    if (table->cached)
        TRY(throttle_pin(store, &table->host.rows, status));
    for (int i = 0; i < RESIDENT_ARRAYS; i++)
        if (arrays[i].copy->data)
            ops->copy(stream, arrays[i].copy->data, arrays[i].original->base, arrays[i].bytes);
    table->host.index.shuffle_count = 0;
    placement_sync_fallback(store, stream, table);
    return ops->wait(stream, status);
}

static bool is_outgrown(struct store *store, struct table *table, struct host_shape shape)
{
    const struct host_shape now = host_tier_shape(&table->host);
    if (table->cached || !table->may_be_cached ||
        (shape.capacity <= now.capacity && shape.keys <= now.keys))
        return false;
    pthread_mutex_lock(&store->gpu.mutex);
    const bool fits = fits_resident(store, table, shape);
    pthread_mutex_unlock(&store->gpu.mutex);
    return !fits;
}

/* The cache's first few lines count on the room that the resident copy is about to give up. */
static enum status_code attach_in_place_of_resident(struct store *store, struct table *table,
                                                    struct status *status)
{
    struct resident_array arrays[RESIDENT_ARRAYS];
    list_arrays(table, (struct host_shape){0}, arrays);
    uint64_t charge = 0;
    for (int i = 0; i < RESIDENT_ARRAYS; i++)
        charge += arrays[i].copy->charge;
    store->gpu.used -= charge;
    const enum status_code code = caches_attach(&store->caches, table, 0, status);
    store->gpu.used += charge;
    return code;
}

/* Lookups must not wait for the GPU's mutex, which another thread may hold for long. */
static void lock_table_and_gpu(struct store *store, struct table *table)
{
    for (exclude_all_readers(table); pthread_mutex_trylock(&store->gpu.mutex) != 0;
         exclude_all_readers(table)) {
        table_write_unlock(table);
        pthread_mutex_lock(&store->gpu.mutex);
        pthread_mutex_unlock(&store->gpu.mutex);
    }
}

/* The resident copy goes last, so that a failure leaves the table as it was. */
enum status_code placement_demote_if_outgrown(struct store *store, struct table *table,
                                              struct host_shape shape, struct status *status)
{
    if (!is_outgrown(store, table, shape))
        return STATUS_OK;
    TRY(pages_pin(&table->host.rows, store->backend, status));
    lock_table_and_gpu(store, table);
    const enum status_code code = attach_in_place_of_resident(store, table, status);
    if (code == STATUS_OK)
        table->cached = true;
    else
        free_cached(store, table);
    table_write_unlock(table);
    if (code == STATUS_OK) {
        free_resident(store, table);
        log_write(LOG_LEVEL_WARNING,
                  "table \"%s\" has outgrown the GPU's budget, and is now cached", table->name);
    }
    unlock_gpu(store);
    return code;
}

/* Lookups wait while a new index is copied over the old one, so one that takes long goes beside it.
 * Only where the budget has no room for both do they have to wait for that too. */
static bool index_goes_beside(struct store *store, const struct resident_array *index,
                              uint64_t other_need)
{
    if (index->copy->unbacked || index->bytes == index->copy->bytes)
        return false;
    return index->bytes > UPLOAD_BYTES &&
           other_need + gpu_cost(index->bytes) <= caches_room(&store->caches, 0);
}

static enum status_code prepare_resident(struct store *store, struct table *table,
                                         struct host_shape shape, struct resident_spares *spares,
                                         struct status *status)
{
    struct gpu *gpu = &store->gpu;
    struct resident_array arrays[RESIDENT_ARRAYS];
    list_arrays(table, shape, arrays);
    const struct resident_array *index = &arrays[RESIDENT_INDEX];
    uint64_t need = resident_need(table, shape);
    const uint64_t other_need = need - gpu_array_need(index->copy, index->bytes);
    const bool beside = index_goes_beside(store, index, other_need);
    if (beside)
        need = other_need + gpu_cost(index->bytes);
    TRY(caches_make_room(&store->caches, need, status));
    if (need > gpu_room(gpu))
        return gpu_refuse(gpu, need, gpu_room(gpu), status);

    /* Small arrays are there twice until the switch, which the room does not cover. So they go
     * last.
     */
    bool moves[RESIDENT_ARRAYS];
    for (int i = 0; i < RESIDENT_ARRAYS; i++) {
        moves[i] =
            gpu_array_moves(arrays[i].copy, arrays[i].bytes) || (i == RESIDENT_INDEX && beside);
        if (!moves[i] && arrays[i].bytes > arrays[i].copy->bytes)
            TRY(gpu_array_resize(gpu, arrays[i].copy, arrays[i].bytes, status));
    }
    for (int i = 0; i < RESIDENT_ARRAYS; i++)
        if (moves[i])
            TRY(gpu_array_duplicate(gpu, arrays[i].copy,
                                    i == RESIDENT_INDEX ? 0 : arrays[i].copy->bytes,
                                    arrays[i].bytes, &spares->arrays[i], status));
    return STATUS_OK;
}

enum status_code placement_prepare(struct store *store, struct table *table,
                                   struct host_shape shape, struct resident_spares *spares,
                                   struct status *status)
{
    pthread_mutex_lock(&store->gpu.mutex);
    const enum status_code code = table->cached
                                      ? grow_cached(store, table, shape, status)
                                      : prepare_resident(store, table, shape, spares, status);
    pthread_mutex_unlock(&store->gpu.mutex);
    return code;
}

/* In pieces, since the driver stages pageable memory on the calling thread. */
static enum status_code upload_index(struct store *store, struct stream *stream,
                                     const struct host_index *index, const struct gpu_array *to,
                                     struct status *status)
{
    const uint64_t bytes = index_size(index->view.buckets) * sizeof(struct index_entry);
    for (uint64_t at = 0; to->data && at < bytes; at += UPLOAD_BYTES) {
        store->backend->ops->copy(stream, (uint8_t *)to->data + at, index->pages.base + at,
                                  min_u64(UPLOAD_BYTES, bytes - at));
        TRY(store->backend->ops->wait(stream, status));
    }
    return STATUS_OK;
}

enum status_code placement_upload_index(struct store *store, struct stream *stream,
                                        const struct host_index *index,
                                        const struct resident_spares *spares, struct status *status)
{
    return upload_index(store, stream, index, &spares->arrays[RESIDENT_INDEX], status);
}

bool resident_spares_any(const struct resident_spares *spares)
{
    bool any = false;
    for (int i = 0; i < RESIDENT_ARRAYS; i++)
        any |= spares->arrays[i].data != NULL;
    return any;
}

enum status_code placement_switch(struct store *store, struct stream *stream, struct table *table,
                                  bool has_new_index, struct resident_spares *spares,
                                  struct status *status)
{
    struct resident_array arrays[RESIDENT_ARRAYS];
    list_arrays(table, (struct host_shape){0}, arrays);
    if (has_new_index && !spares->arrays[RESIDENT_INDEX].data)
        TRY(upload_index(store, stream, &table->host.index, &table->resident.index, status));
    for (int i = 0; i < RESIDENT_ARRAYS; i++) {
        if (!spares->arrays[i].data)
            continue;
        const struct gpu_array old = *arrays[i].copy;
        *arrays[i].copy = spares->arrays[i];
        spares->arrays[i] = old;
    }
    return STATUS_OK;
}

void placement_trim(struct store *store, struct table *table, struct resident_spares *spares)
{
    const struct host_shape shape = host_tier_shape(&table->host);
    struct resident_array arrays[RESIDENT_ARRAYS];
    list_arrays(table, shape, arrays);
    pthread_mutex_lock(&store->gpu.mutex);
    for (int i = 0; i < RESIDENT_ARRAYS; i++) {
        gpu_array_free(&store->gpu, &spares->arrays[i]);
        gpu_array_trim(&store->gpu, arrays[i].copy, arrays[i].bytes);
    }
    gpu_array_trim(&store->gpu, &table->page_tables, page_table_bytes(table, shape));
    if (table->cached)
        caches_recount(&store->caches, table);
    unlock_gpu(store);
}

void placement_sync_index(struct store *store, struct stream *stream, struct table *table)
{
    struct host_index *index = &table->host.index;
    struct index_entry *copy = table->resident.index.data;
    for (; index->shuffle_count > 0; index->shuffle_count--) {
        const struct entry_range range = index->shuffles[index->shuffle_count - 1];
        store->backend->ops->copy(stream, copy + range.begin, index->view.entries + range.begin,
                                  (range.end - range.begin) * sizeof *copy);
    }
}

void placement_sync_fallback(struct store *store, struct stream *stream, struct table *table)
{
    if (!table->fallback_id.given)
        return;
    const struct host_tier *host = &table->host;
    const uint64_t row = host_tier_find(host, table->fallback_id.value);
    table->has_fallback_row = row != ROW_NONE;
    /* A row may straddle two pinned pieces, which a plain copy cannot read. */
    const struct row_copy copy = {.to = table->fallback.data,
                                  .to_count = 1,
                                  .from = row == ROW_NONE ? NULL : host_tier_row(host, row),
                                  .from_count = 1,
                                  .count = 1,
                                  .stride = host->format.stride};
    if (copy.from && table->cached)
        store->backend->ops->copy_rows(stream, &copy);
    else if (copy.from)
        store->backend->ops->copy(stream, copy.to, copy.from, copy.stride);
}

void placement_free(struct store *store, struct table *table)
{
    pthread_mutex_lock(&store->gpu.mutex);
    free_cached(store, table);
    free_resident(store, table);
    gpu_array_free(&store->gpu, &table->fallback);
    unlock_gpu(store);
}
