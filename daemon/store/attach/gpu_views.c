#include "daemon/store/attach/gpu_views.h"

#include "daemon/store/attach/gpu_share.h"
#include "daemon/store/attach/gpu_view.h"
#include "daemon/store/backing/backing.h"

/* Without MPS, each time that the daemon runs kernels costs the model about 0.3 ms. */
#define FOLD_NS UINT64_C(50000000)

void gpu_views_init(struct gpu_views *views, struct device *device)
{
    *views = (struct gpu_views){.device = device, .folding = PTHREAD_MUTEX_INITIALIZER};
    fair_lock_init(&views->lock);
}

void gpu_views_close(struct gpu_views *views)
{
    if (views->stream)
        views->device->backend->ops->stream_close(views->stream);
}

bool gpu_views_read(const struct gpu_views *views, const struct cache *cache)
{
    return views->count > 0 && cache && cache->is_exported;
}

void gpu_views_await(struct gpu_views *views)
{
    struct gpu_gathers gathers = {.attachments = &views->store->attachments};
    const struct gpu_view *view;
    pthread_rwlock_rdlock(&views->lock);
    LIST_FOREACH(view, &views->all, link)
    gpu_gathers_add(&gathers, view);
    gpu_gathers_await(&gathers);
    pthread_rwlock_unlock(&views->lock);
}

/* A cache of a table's own never changes its size, and goes only after the table's views. */
void gpu_views_withdraw(struct gpu_views *views, struct cache *cache)
{
    struct attachments *attachments = &views->store->attachments;
    struct gpu_view *view;
    const bool was_told = cache->shared && cache->exports[CACHE_ROWS];
    for (int array = 0; array < CACHE_ARRAY_COUNT; array++)
        export_set(&cache->exports[array], NULL);
    if (!was_told)
        return;
    pthread_mutex_lock(&attachments->lists);
    views->cache_epoch++;
    LIST_FOREACH(view, &views->all, link)
    SHARED_STORE(view->signals->cache_epoch, views->cache_epoch);
    pthread_mutex_unlock(&attachments->lists);
    gpu_views_await(views);
}

static bool folds_into_cache(const struct gpu_views *views)
{
    const struct gpu_share *share;
    LIST_FOREACH(share, &views->shares, link)
    if (share->residency->is_unfolded && share->residency->table->cached)
        return true;
    return false;
}

/* All are launched before the one wait, so that they take the GPU from the model only once. */
static void fold_all(struct gpu_views *views)
{
    struct caches *caches = &views->device->caches;
    const bool patches = folds_into_cache(views);
    struct gpu_share *share;
    struct status status;
    if (patches) {
        caches_enter(caches);
        caches_begin_probing(caches);
    }
    LIST_FOREACH(share, &views->shares, link)
    if (share->residency->is_unfolded)
        gpu_overlay_fold(&share->overlay, views->stream);
    if (views->device->backend->ops->wait(views->stream, &status) != STATUS_OK)
        log_write(LOG_LEVEL_ERROR, "cannot fold deferred writes: %s", status.message);
    if (patches) {
        caches_end_probing(caches);
        caches_leave(caches);
    }
    LIST_FOREACH(share, &views->shares, link)
    share->residency->is_unfolded = false;
    views->unfolded_ns = 0;
}

void gpu_views_fold(struct gpu_views *views)
{
    pthread_mutex_lock(&views->folding);
    if (views->unfolded_ns)
        fold_all(views);
    pthread_mutex_unlock(&views->folding);
}

/* Returns when it is next due. */
static uint64_t fold_if_due(struct gpu_views *views)
{
    struct gpu_share *share;
    pthread_mutex_lock(&views->folding);
    if (views->unfolded_ns && clock_ns() >= views->unfolded_ns + FOLD_NS)
        fold_all(views);
    LIST_FOREACH(share, &views->shares, link)
    gpu_share_hide_if_folded(share);
    const uint64_t due_ns = (views->unfolded_ns ? views->unfolded_ns : clock_ns()) + FOLD_NS;
    pthread_mutex_unlock(&views->folding);
    return due_ns;
}

/* Writers wait for the attachments' mutex, so it does not wait for the budget's. */
static void follow_caches(struct gpu_views *views)
{
    struct attachments *attachments = &views->store->attachments;
    struct gpu_share *share;
    pthread_mutex_lock(&attachments->mutex);
    if (pthread_mutex_trylock(&views->device->budget.mutex) == 0) {
        views->followed_epoch = views->cache_epoch;
        LIST_FOREACH(share, &views->shares, link)
        gpu_share_follow_cache(share);
        pthread_mutex_unlock(&views->device->budget.mutex);
        attachments_tell(attachments);
    }
    pthread_mutex_unlock(&attachments->mutex);
}

/* A reference to a table that has a share which no view needs, or NULL. */
static struct table *find_unwanted(struct gpu_views *views)
{
    struct attachments *attachments = &views->store->attachments;
    struct table *table = NULL;
    const struct gpu_share *share;
    pthread_mutex_lock(&attachments->mutex);
    LIST_FOREACH(share, &views->shares, link)
    if (!table && LIST_EMPTY(&share->bindings) &&
        !attachments_want(attachments, share->residency->table->name, views->device))
        table = table_retain(share->residency->table);
    pthread_mutex_unlock(&attachments->mutex);
    return table;
}

/* It takes the place of every writer meanwhile, and keeps tables from being shared. */
static void close_unwanted(struct gpu_views *views)
{
    store_pause_writes(views->store);
    for (struct table *table; (table = find_unwanted(views)); table_release(table)) {
        if (table->backing)
            pthread_mutex_lock(&table->backing->mutex);
        gpu_share_close(residency_on(table, views->device), true);
        if (table->backing)
            pthread_mutex_unlock(&table->backing->mutex);
    }
    store_resume_writes(views->store);
}

uint64_t gpu_views_tend(struct gpu_views *views)
{
    const bool has_views = views->count > 0;
    if (atomic_exchange(&views->some_left, false))
        close_unwanted(views);
    if (views->followed_epoch != views->cache_epoch)
        follow_caches(views);
    const uint64_t due_ns = fold_if_due(views);
    return has_views ? due_ns : 0;
}

bool gpu_views_have_missed(struct gpu_views *views)
{
    const struct gpu_view *view;
    bool missed = false;
    pthread_rwlock_rdlock(&views->lock);
    LIST_FOREACH(view, &views->all, link)
    missed |= gpu_view_new_misses(view) > 0;
    pthread_rwlock_unlock(&views->lock);
    return missed;
}

void gpu_views_take_misses(struct gpu_views *views, struct missed *missed)
{
    struct gpu_view *view;
    pthread_rwlock_rdlock(&views->lock);
    uint64_t left = 0;
    LIST_FOREACH(view, &views->all, link)
    left += gpu_view_new_misses(view) > 0;
    LIST_FOREACH(view, &views->all, link)
    if (left > 0 && gpu_view_new_misses(view) > 0)
        gpu_view_take_misses(view, (missed->id_room - missed->id_count) / left--, missed);
    pthread_rwlock_unlock(&views->lock);
}
