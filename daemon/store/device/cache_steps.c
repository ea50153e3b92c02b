#include "daemon/store/device/cache_steps.h"

#include "daemon/store/attach/gpu_views.h"
#include "daemon/store/device/device.h"

enum {
    CPU_STEP_LINES = 1 << 13,
    GPU_STEP_LINES = 1 << 20,
    CPU_STEP_IDS = 1 << 12,
    GPU_STEP_IDS = 1 << 15,
    /* Without MPS, each wait takes the GPU from an attached model for longer than a launch runs. */
    LAUNCHES_BESIDE_VIEWS = 32,
};

static uint32_t lines_a_step(const struct caches *caches)
{
    return caches->budget->backend->is_gpu ? GPU_STEP_LINES : CPU_STEP_LINES;
}

static uint64_t ids_a_step(const struct caches *caches)
{
    return caches->budget->backend->is_gpu ? GPU_STEP_IDS : CPU_STEP_IDS;
}

static enum status_code end_step(struct caches *caches, struct stream *stream,
                                 struct status *status)
{
    const enum status_code code = caches->budget->backend->ops->wait(stream, status);
    caches_end_probing(caches);
    return code;
}

void cache_queue_patch(struct stream *stream, const struct residency *residency,
                       const uint64_t *ids, const uint8_t *rows, uint64_t count)
{
    const struct cache_ops *ops = residency->device->backend->ops->cache;
    struct patch_job job = {.table = {.tag = residency->tag,
                                      .id_count = table_id_count(residency->table),
                                      .slots = residency->slots.data,
                                      .index = residency->cache->index},
                            .lines = cache_lines(residency->cache),
                            .ids = ids,
                            .rows = rows,
                            .count = (uint32_t)count};
    ops->patch(stream, &job);
    job.table.index = residency->cache->old_index;
    if (job.table.index.entries && !job.table.slots)
        ops->patch(stream, &job);
}

enum status_code cache_patch(struct caches *caches, struct stream *stream,
                             const struct residency *residency, const uint64_t *ids,
                             const uint8_t *rows, uint64_t count, uint64_t step_rows,
                             struct status *status)
{
    const uint32_t stride = residency->table->host.format.stride;
    const uint64_t step = min_u64(ids_a_step(caches), rows ? step_rows : UINT64_MAX);
    const uint64_t launches = caches->views->count > 0 ? LAUNCHES_BESIDE_VIEWS : 1;
    enum status_code code = STATUS_OK;
    for (uint64_t first = 0; code == STATUS_OK && first < count;) {
        const uint64_t end = min_u64(first + launches * step, count);
        caches_enter(caches);
        caches_begin_probing(caches);
        for (; first < end; first += step)
            cache_queue_patch(stream, residency, ids + first, rows ? rows + first * stride : NULL,
                              min_u64(step, count - first));
        code = end_step(caches, stream, status);
        caches_leave(caches);
    }
    return code;
}

static enum status_code evict_by_ids(struct caches *caches, const struct residency *residency,
                                     uint64_t *ids, struct status *status)
{
    for (uint64_t row = 0; row < residency->table->host.row_count;) {
        const uint64_t count =
            host_tier_list(&residency->table->host, &row, ids, ids_a_step(caches));
        TRY(cache_patch(caches, caches->budget->stream, residency, ids, NULL, count, 0, status));
    }
    return STATUS_OK;
}

static enum status_code evict_by_lines(struct caches *caches, const struct residency *residency,
                                       struct status *status)
{
    const struct table_view view = residency_view(residency);
    struct lines_view lines = cache_lines(residency->cache);
    for (uint32_t first = 0; first < residency->cache->line_count; first = lines.count) {
        lines.count = (uint32_t)min_u64(first + lines_a_step(caches), residency->cache->line_count);
        caches_begin_probing(caches);
        caches->budget->backend->ops->cache->evict(caches->budget->stream, &lines, first, &view);
        TRY(end_step(caches, caches->budget->stream, status));
    }
    return STATUS_OK;
}

void cache_evict_table(struct caches *caches, const struct residency *residency)
{
    /* One that failed as it joined has no lines. */
    if (!residency->table->cached || (!residency->slots.data && !residency->cache->index.entries))
        return;
    struct status status;
    struct lease lease = {.scratch = caches->scratch};
    const uint64_t most = min_u64(residency->table->host.row_count, ids_a_step(caches));
    uint64_t *ids = cache_dwarfs(residency->cache, residency)
                        ? lease_take(&lease, MEMORY_PINNED, most * sizeof *ids, &status)
                        : NULL;
    const enum status_code code = ids ? evict_by_ids(caches, residency, ids, &status)
                                      : evict_by_lines(caches, residency, &status);
    if (code != STATUS_OK)
        log_write(LOG_LEVEL_ERROR, "table \"%s\": %s", residency->table->name, status.message);
    lease_end(&lease);
}

static void set_indexes(struct caches *caches, struct cache *cache, struct index_view index,
                        struct index_view old_index)
{
    pthread_rwlock_wrlock(&caches->layout);
    cache->index = index;
    cache->old_index = old_index;
    pthread_rwlock_unlock(&caches->layout);
}

/* Makes these zeroed entries the cache's index. Afterwards nothing points at the old one. */
static enum status_code move_keys(struct caches *caches, struct cache *cache, void *entries,
                                  uint32_t buckets, struct status *status)
{
    const struct index_view from = cache->index;
    const struct index_view to = {entries, buckets, from.seed};
    const uint32_t count = from.entries && to.entries ? cache->line_count : 0;
    enum status_code code = STATUS_OK;
    set_indexes(caches, cache, to, from);
    for (uint32_t first = 0; code == STATUS_OK && first < count; first += lines_a_step(caches)) {
        struct lines_view part = cache_lines(cache);
        part.owners += first;
        part.scores += first;
        part.touched += first;
        part.count = (uint32_t)min_u64(lines_a_step(caches), count - first);
        caches_begin_probing(caches);
        caches->budget->backend->ops->cache->reindex(caches->budget->stream, &part, from, to);
        code = end_step(caches, caches->budget->stream, status);
    }
    set_indexes(caches, cache, to, (struct index_view){0});
    return code;
}

static enum status_code clear_and_move_keys(struct caches *caches, struct cache *cache,
                                            void *entries, uint32_t buckets, struct status *status)
{
    const struct budget *budget = caches->budget;
    budget->backend->ops->clear(budget->stream, entries,
                                index_size(buckets) * sizeof(struct index_entry));
    TRY(budget->backend->ops->wait(budget->stream, status));
    return move_keys(caches, cache, entries, buckets, status);
}

/* Where the budget has no room for two indexes, the keys wait in scratch meanwhile. */
static enum status_code resize_index_in_place(struct caches *caches, struct cache *cache,
                                              uint32_t buckets, uint64_t bytes,
                                              struct status *status)
{
    struct gpu_array *array = &cache->arrays[CACHE_INDEX];
    const uint32_t before = cache->index.buckets;
    struct lease lease = {.scratch = caches->scratch};
    void *waiting = lease_take(&lease, MEMORY_DEVICE, array->bytes, status);
    if (!waiting)
        return status->code;
    enum status_code code = clear_and_move_keys(caches, cache, waiting, before, status);
    if (code == STATUS_OK)
        code = gpu_array_resize(caches->budget, array, bytes, status);
    if (clear_and_move_keys(caches, cache, array->data, code == STATUS_OK ? buckets : before,
                            status) != STATUS_OK)
        code = status->code;
    lease_end(&lease);
    return code;
}

static enum status_code resize_index(struct caches *caches, struct cache *cache,
                                     struct cache_size size, struct status *status)
{
    struct gpu_array *array = &cache->arrays[CACHE_INDEX];
    const uint32_t buckets = cache_buckets(cache, size);
    const uint64_t bytes = cache_array_bytes(cache, CACHE_INDEX, size);
    if (buckets == cache->index.buckets)
        return STATUS_OK;
    if (array->data && gpu_cost(bytes) > budget_room(caches->budget))
        return resize_index_in_place(caches, cache, buckets, bytes, status);
    struct gpu_array next = {.elastic = array->elastic, .bookkeeping = true};
    TRY(gpu_array_resize(caches->budget, &next, bytes, status));
    const enum status_code code = move_keys(caches, cache, next.data, buckets, status);
    gpu_array_free(caches->budget, array);
    *array = next;
    return code;
}

/* Lookups wait only while a small array moves: a large one grows and shrinks where it lies. */
static enum status_code resize_array(struct caches *caches, struct gpu_array *array, uint64_t bytes,
                                     struct status *status)
{
    if (gpu_array_moves(array, bytes) && array->data) {
        gpu_array_trim(caches->budget, array, max_u64(bytes, REGION_UNIT));
        const bool grows_on = array->elastic && !array->region.base;
        pthread_rwlock_wrlock(&caches->layout);
        const enum status_code code = gpu_array_resize(
            caches->budget, array, grows_on ? min_u64(bytes, REGION_UNIT) : bytes, status);
        pthread_rwlock_unlock(&caches->layout);
        TRY(code);
    }
    return gpu_array_resize(caches->budget, array, bytes, status);
}

static enum status_code resize_lines(struct caches *caches, struct cache *cache, uint64_t lines,
                                     struct status *status)
{
    const struct cache_size size = {lines, 0};
    for (int array = 0; array < CACHE_INDEX; array++)
        TRY(resize_array(caches, &cache->arrays[array], cache_array_bytes(cache, array, size),
                         status));
    return STATUS_OK;
}

static enum status_code evict_from(struct caches *caches, struct cache *cache, uint64_t first,
                                   struct status *status)
{
    struct budget *budget = caches->budget;
    enum status_code code = STATUS_OK;
    while (code == STATUS_OK && cache->line_count > first) {
        const struct lines_view lines = cache_lines(cache);
        pthread_rwlock_wrlock(&caches->layout);
        cache_drop_locks(cache, budget);
        cache->line_count -= (uint32_t)min_u64(lines.count - first, lines_a_step(caches));
        budget->backend->ops->cache->evict(budget->stream, &lines, cache->line_count, NULL);
        code = budget->backend->ops->wait(budget->stream, status);
        pthread_rwlock_unlock(&caches->layout);
    }
    return code;
}

/* The index changes while the lines take least, when there is most likely room for two. */
static enum status_code resize(struct caches *caches, struct cache *cache, struct cache_size size,
                               struct status *status)
{
    if (size.lines < cache->line_count) {
        TRY(evict_from(caches, cache, size.lines, status));
        TRY(resize_lines(caches, cache, size.lines, status));
    }
    TRY(resize_index(caches, cache, size, status));
    TRY(resize_lines(caches, cache, size.lines, status));
    pthread_rwlock_wrlock(&caches->layout);
    cache->line_count = (uint32_t)size.lines;
    pthread_rwlock_unlock(&caches->layout);
    return STATUS_OK;
}

enum status_code cache_resize(struct caches *caches, struct cache *cache, struct cache_size size,
                              struct status *status)
{
    gpu_views_withdraw(caches->views, cache);
    const enum status_code code = resize(caches, cache, size, status);
    if (code != STATUS_OK) /* Arrays that stay too large do no harm. */
        resize_lines(caches, cache, cache->line_count, &(struct status){0});
    for (struct residency *each = LIST_FIRST(&cache->tables); each;
         each = LIST_NEXT(each, in_cache))
        each->cache_rows = cache->line_count;
    return code;
}
