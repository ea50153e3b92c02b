/* Tables that are attached on a GPU: a client maps the GPU's copy or the cache, and runs the gather
 * on its own stream. Names, the channel and its failures are as attachments.c tells them.
 * kernels/attached_gpu.h has the layout, and kernels/cuda/attached/ is the other side.
 *
 * Attaching. The client gets the descriptors of each array (export.c), and maps them. A cached
 * table comes with its host tier. Kernels find all this behind one address, which a graph can keep.
 *
 * A lookup sets a pin in host memory, and then reads each table's state there. It gathers, checks
 * that the daemon lives and has not cut it off, and clears the pin. It never waits. To wait for
 * readers is to wait until each pin that is set has changed (gpu_view.c).
 *
 * A write copies its rows into the overlay, fills the idle image, shows that in the table's state,
 * and waits for readers. From then on none looks at these ids in the table, so the host tier
 * changes. A write that needs kernels for more than its rows changes the GPU's copy now, and hides
 * the overlay again. Any other is deferred: the overlay stays, and later ones are added to it.
 *
 * Folding moves all deferred rows into the GPU's copies (gpu_views.c). It happens within 50 ms,
 * when an overlay is full, and before the daemon itself reads a table. It needs no wait for
 * readers. A folded overlay is hidden, and starts afresh after one more wait.
 *
 * A miss is read from the host tier, and noted in a ring, from which engine/cache/views.c admits
 * rows. Whoever evicts a line waits for readers before it fills it. Before a shared cache is
 * resized its epoch rises, so lookups read only the host tier until they are told its new arrays.
 *
 * What else can fail:
 *   No room for an overlay      Attaching is refused. A write's overlay goes into host memory.
 *   No descriptors after growth Lookups of that table are refused until attachments_retry().
 *   A client writes to a table  Nothing can stop it, so it needs the role that may write. */
#include "daemon/store/attach/gpu_share.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/store/attach/gpu_view.h"
#include "daemon/store/write/reshape.h"

#define GROWTH 4 /* of an overlay that is full before it is due */

#define EACH_SHARE(share, table)                                                                   \
    for (struct gpu_share * (share) = share_from(table, 0); share;                                 \
         (share) = share_from(table, (share)->residency->device->number + 1))

static struct gpu_share *share_from(const struct table *table, uint32_t device)
{
    for (; device < table->residency_count; device++)
        if (table->residencies[device].share)
            return table->residencies[device].share;
    return NULL;
}

static struct gpu_views *views_of(const struct residency *residency)
{
    return &residency->device->views;
}

static struct attachments *attachments_of(const struct residency *residency)
{
    return &views_of(residency)->store->attachments;
}

/* ---- States. ---- */

/* With the attachments' `lists`. */
static void show(const struct gpu_share *share)
{
    const struct binding *binding;
    LIST_FOREACH(binding, &share->bindings, link)
    gpu_view_show(binding);
}

static void hide(struct gpu_share *share)
{
    pthread_mutex_lock(&attachments_of(share->residency)->lists);
    share->state.shift = 0;
    show(share);
    pthread_mutex_unlock(&attachments_of(share->residency)->lists);
}

void gpu_share_hide_if_folded(struct gpu_share *share)
{
    pthread_mutex_lock(&attachments_of(share->residency)->lists);
    if (share->state.shift > 0 && !share->is_written && !share->residency->is_unfolded) {
        share->state.shift = 0;
        show(share);
    }
    pthread_mutex_unlock(&attachments_of(share->residency)->lists);
}

void gpu_shares_show(struct table *table)
{
    if (!share_from(table, 0))
        return;
    pthread_mutex_lock(&attachments_of(table->residencies)->lists);
    EACH_SHARE(share, table)
    {
        share->state.lacks_rows = table->lacks_rows;
        show(share);
    }
    pthread_mutex_unlock(&attachments_of(table->residencies)->lists);
}

static void await_readers(const struct gpu_share *share)
{
    struct attachments *attachments = attachments_of(share->residency);
    struct gpu_gathers gathers = {.attachments = attachments};
    const struct binding *binding;
    pthread_mutex_lock(&attachments->mutex);
    LIST_FOREACH(binding, &share->bindings, link)
    gpu_gathers_add(&gathers, binding->attachment->gpu);
    gpu_gathers_await(&gathers);
    pthread_mutex_unlock(&attachments->mutex);
}

/* ---- Describing the table. ---- */

static void copy_description(struct gpu_description *to, const struct gpu_description *from)
{
    memcpy(&to->facts, &from->facts, sizeof to->facts);
    for (int part = 0; part < GPU_PARTS; part++)
        export_set(&to->parts[part], from->parts[part]);
}

static void clear_description(struct gpu_description *description)
{
    static const struct gpu_description none;
    copy_description(description, &none);
}

/* With the budget's mutex. Without descriptors for the cache, views read the host tier. */
static void describe_cache(const struct residency *residency, struct gpu_description *description)
{
    static const enum cache_array arrays[] = {CACHE_ROWS, CACHE_TOUCHED, CACHE_INDEX};
    struct cache *cache = residency->cache;
    struct gpu_facts *facts = &description->facts;
    struct status status;
    bool exported = true;
    if (!atomic_exchange(&cache->is_exported, true))
        caches_await_users(&residency->device->caches);
    for (int i = 0; i < 3; i++) {
        const enum cache_array array = arrays[i];
        exported = exported && export_gpu_array(residency->device->backend, &cache->arrays[array],
                                                &cache->exports[array], &status) == STATUS_OK;
        export_set(&description->parts[GPU_PART_LINES + i], cache->exports[array]);
    }
    if (!exported)
        log_write(LOG_LEVEL_WARNING, "views of \"%s\" will do without its cache: %s",
                  residency->table->name, status.message);
    facts->cache_is_shared = cache->shared;
    facts->cache_epoch = cache->shared ? views_of(residency)->cache_epoch : 0;
    facts->line_count =
        exported && (residency->slots.data || cache->index.entries) ? cache->line_count : 0;
    facts->cache_tag = residency->tag;
    facts->cache_buckets = cache->index.buckets;
    facts->cache_seed = cache->index.seed;
}

static enum status_code export_cached(const struct residency *residency, struct export **parts,
                                      struct status *status)
{
    struct store *store = views_of(residency)->store;
    const struct host_tier *host = &residency->table->host;
    static const struct pages none;
    TRY(reshape_share(store, residency->table, true, status));
    TRY(export_pages(store->backend, &host->columns[COLUMN_ROWS], &parts[GPU_PART_ROWS], status));
    TRY(export_pages(store->backend, &host->index.pages, &parts[GPU_PART_INDEX], status));
    TRY(export_pages(store->backend, host->sparse ? &none : &host->columns[COLUMN_DELETED],
                     &parts[GPU_PART_DELETED], status));
    return export_gpu_array(residency->device->backend, &residency->slots, &parts[GPU_PART_SLOTS],
                            status);
}

static enum status_code export_resident(const struct residency *residency, struct export **parts,
                                        struct status *status)
{
    struct backend *backend = residency->device->backend;
    const struct gpu_array *arrays = residency->resident;
    const bool sparse = residency->table->host.sparse;
    TRY(export_gpu_array(backend, &arrays[COLUMN_ROWS], &parts[GPU_PART_ROWS], status));
    return export_gpu_array(backend, &arrays[sparse ? RESIDENT_INDEX : COLUMN_DELETED],
                            &parts[sparse ? GPU_PART_INDEX : GPU_PART_DELETED], status);
}

/* All but the cache. */
static enum status_code describe(const struct gpu_share *share, struct gpu_description *description,
                                 struct status *status)
{
    const struct residency *residency = share->residency;
    const struct table *table = residency->table;
    struct gpu_facts *facts = &description->facts;
    struct export **parts = description->parts;
    const struct gpu_overlay *overlay = &share->overlay;
    struct backend *backend = residency->device->backend;
    TRY(overlay->array.data
            ? export_gpu_array(backend, &overlay->array, &parts[GPU_PART_OVERLAY], status)
            : export_pages(backend, &overlay->on_host, &parts[GPU_PART_OVERLAY], status));
    TRY((table->cached ? export_cached : export_resident)(residency, parts, status));
    facts->format = table->host.format;
    facts->id_count = table_id_count(table);
    facts->row_room =
        parts[GPU_PART_ROWS] ? parts[GPU_PART_ROWS]->array_bytes / facts->format.stride : 0;
    facts->fallback_id.given = table->options.fallback_id.given;
    facts->fallback_id.value = table->options.fallback_id.value;
    facts->tag = HOST_INDEX_TAG;
    facts->buckets = table->host.index.view.buckets;
    facts->seed = table->host.index.view.seed;
    facts->overlay_shift = share->overlay.most_shift;
    facts->overlay_row_room = share->overlay.room.rows;
    facts->cached = table->cached;
    return STATUS_OK;
}

/* With the attachments' `mutex`. It takes the description. */
static void set_description(struct gpu_share *share, struct gpu_description *description,
                            bool refusal)
{
    struct binding *binding;
    /* NOLINTNEXTLINE(*-memory-comparison,cert-exp42-c,cert-flp37-c): at worst it tells too much */
    if (refusal != share->refusal || memcmp(description, &share->told, sizeof share->told) != 0)
        LIST_FOREACH(binding, &share->bindings, link)
    binding_mark_untold(binding);
    copy_description(&share->told, description);
    clear_description(description);
    share->refusal = refusal;
}

void gpu_share_follow_cache(struct gpu_share *share)
{
    struct gpu_description description = {0};
    if (!share->told.facts.cache_is_shared)
        return;
    copy_description(&description, &share->told);
    describe_cache(share->residency, &description);
    set_description(share, &description, false);
}

static enum status_code follow(struct gpu_share *share, struct status *status)
{
    struct residency *residency = share->residency;
    struct attachments *attachments = attachments_of(residency);
    struct gpu_description description = {0};
    pthread_mutex_lock(&attachments->mutex);
    copy_description(&description, &share->told);
    pthread_mutex_unlock(&attachments->mutex);
    const enum status_code code = describe(share, &description, status);
    if (code != STATUS_OK) {
        clear_description(&description);
    } else if (residency->table->cached) {
        pthread_mutex_lock(&residency->device->budget.mutex);
        describe_cache(residency, &description);
        pthread_mutex_unlock(&residency->device->budget.mutex);
    }
    pthread_mutex_lock(&attachments->mutex);
    if (description.facts.cache_is_shared &&
        description.facts.cache_epoch != views_of(residency)->cache_epoch)
        views_of(residency)->followed_epoch = 0;
    set_description(share, &description, code != STATUS_OK);
    attachments_tell(attachments);
    pthread_mutex_unlock(&attachments->mutex);
    return code;
}

static void follow_or_refuse(struct gpu_share *share)
{
    struct status status;
    if (follow(share, &status) != STATUS_OK)
        log_write(LOG_LEVEL_WARNING, "views of \"%s\" are refused: %s",
                  share->residency->table->name, status.message);
}

void gpu_shares_follow_arrays(struct table *table)
{
    EACH_SHARE(share, table)
    follow_or_refuse(share);
}

/* ---- Its life. ---- */

static enum status_code enlist(struct gpu_share *share, struct status *status)
{
    struct gpu_views *views = views_of(share->residency);
    struct backend *backend = views->device->backend;
    pthread_mutex_lock(&views->store->attachments.mutex);
    pthread_mutex_lock(&views->folding);
    const enum status_code code =
        views->stream ? STATUS_OK
                      : backend->ops->stream_open(backend, true, &views->stream, status);
    if (code == STATUS_OK) {
        LIST_INSERT_HEAD(&views->shares, share, link);
        share->residency->share = share;
        views->followed_epoch = 0;
    }
    pthread_mutex_unlock(&views->folding);
    pthread_mutex_unlock(&views->store->attachments.mutex);
    return code;
}

static void free_share(struct gpu_share *share)
{
    share->residency->gpu_bytes -= atomic_exchange(&share->residency->overlay_charge, 0);
    clear_description(&share->told);
    gpu_overlay_close(&share->overlay);
    free(share);
}

enum status_code gpu_share_open(struct residency *residency, struct status *status)
{
    if (residency->share)
        return follow(residency->share, status);
    struct gpu_share *share = calloc(1, sizeof *share);
    if (!share)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate its share");
    share->residency = residency;
    share->state.lacks_rows = residency->table->lacks_rows;
    if (gpu_overlay_open(&share->overlay, residency, gpu_overlay_least_room(residency->table),
                         false, status) != STATUS_OK ||
        follow(share, status) != STATUS_OK || enlist(share, status) != STATUS_OK) {
        free_share(share);
        return status->code;
    }
    residency->overlay_charge = share->overlay.array.charge;
    table_show(residency->table);
    return STATUS_OK;
}

void gpu_share_close(struct residency *residency, bool if_unbound)
{
    struct gpu_views *views = views_of(residency);
    if (!residency->share)
        return;
    gpu_shares_fold(residency->table);
    pthread_mutex_lock(&views->store->attachments.mutex);
    struct gpu_share *share = residency->share;
    const bool goes = share && (!if_unbound || LIST_EMPTY(&share->bindings));
    if (goes) {
        pthread_mutex_lock(&views->folding);
        pthread_mutex_lock(&views->store->attachments.lists);
        LIST_REMOVE(share, link);
        residency->share = NULL;
        pthread_mutex_unlock(&views->store->attachments.lists);
        pthread_mutex_unlock(&views->folding);
    }
    pthread_mutex_unlock(&views->store->attachments.mutex);
    if (goes)
        free_share(share);
}

/* ---- The overlay's room. ---- */

static enum status_code replace_overlay(struct gpu_share *share, struct overlay_room room,
                                        bool for_one_write, struct status *status)
{
    struct residency *residency = share->residency;
    struct gpu_overlay overlay;
    const enum status_code code =
        gpu_overlay_open(&overlay, residency, room, for_one_write, status);
    if (code == STATUS_OK) {
        gpu_shares_fold(residency->table);
        hide(share);
        pthread_mutex_lock(&views_of(residency)->folding);
        const struct gpu_overlay old = share->overlay;
        share->overlay = overlay;
        overlay = old;
        pthread_mutex_unlock(&views_of(residency)->folding);
        share->stays_small = false;
        follow_or_refuse(share);
    }
    gpu_overlay_close(&overlay);
    residency->overlay_charge = share->overlay.array.charge;
    table_show(residency->table);
    return code;
}

static void grow_if_full(struct gpu_share *share, uint64_t rows)
{
    const struct gpu_overlay *overlay = &share->overlay;
    const uint64_t most = gpu_overlay_most_deferred(share->residency->table);
    if (share->stays_small || !share->residency->is_unfolded || overlay->room.rows >= most ||
        overlay->rows + rows <= overlay->room.rows)
        return;
    const uint64_t wanted = min_u64(GROWTH * overlay->room.rows, most);
    const struct overlay_room room = {max_u64(wanted, overlay->room.keys), wanted};
    share->stays_small = replace_overlay(share, room, false, &(struct status){0}) != STATUS_OK;
}

enum status_code gpu_shares_reserve(struct table *table, const struct write_batch *batch,
                                    struct status *status)
{
    const uint64_t rows = batch->rows ? batch->count : 0;
    EACH_SHARE(share, table)
    {
        const struct overlay_room now = share->overlay.room;
        struct overlay_room room = {overlay_room_grown(now.keys, write_batch_ids(batch)),
                                    overlay_room_grown(now.rows, rows)};
        room.keys = max_u64(room.keys, room.rows);
        if (room.keys == now.keys && room.rows == now.rows)
            grow_if_full(share, rows);
        else
            TRY(replace_overlay(share, room, true, status));
    }
    return STATUS_OK;
}

void gpu_shares_trim(struct table *table)
{
    EACH_SHARE(share, table)
    if (!gpu_overlay_is_small(&share->overlay))
        replace_overlay(share, gpu_overlay_least_room(table), false, &(struct status){0});
}

/* ---- A write. ---- */

static enum status_code fill(struct gpu_share *share, const struct streams *streams,
                             const struct write_batch *batch, bool deferrable,
                             struct status *status)
{
    struct gpu_overlay *overlay = &share->overlay;
    pthread_mutex_lock(&attachments_of(share->residency)->lists);
    const bool is_shown = share->state.shift > 0;
    share->is_written = true;
    share->defers = deferrable && batch->count <= overlay->deferred_room;
    pthread_mutex_unlock(&attachments_of(share->residency)->lists);
    if (!is_shown || !share->defers || overlay->rows + batch->count > overlay->deferred_room) {
        gpu_shares_fold(share->residency->table);
        hide(share);
        await_readers(share);
        gpu_overlay_clear(overlay);
    }
    return gpu_overlay_add(overlay, streams, batch, share->defers, status);
}

enum status_code gpu_shares_fill(struct table *table, const struct streams *streams,
                                 const struct write_batch *batch, bool deferrable,
                                 struct status *status)
{
    EACH_SHARE(share, table)
    if (write_batch_ids(batch) > 0)
        TRY(fill(share, streams, batch, deferrable, status));
    return STATUS_OK;
}

/* With the attachments' `lists`. */
static void take_filled_state(struct gpu_share *share)
{
    const bool lacks_rows = share->state.lacks_rows;
    share->state = share->overlay.state;
    share->state.lacks_rows = lacks_rows;
}

/* With the attachments' `lists`. The first table of a joint write does this for them all. */
static void show_staged(struct gpu_views *views)
{
    struct gpu_view *view;
    LIST_FOREACH(view, &views->all, link)
    {
        bool is_concerned = false;
        for (size_t i = 0; i < view->attachment->binding_count; i++) {
            struct gpu_share *share = binding_gpu_share(&view->attachment->bindings[i]);
            if (share && share->is_staged)
                take_filled_state(share);
            is_concerned |= share && share->is_staged;
        }
        if (is_concerned)
            gpu_view_show_jointly(view);
    }
    LIST_FOREACH(view, &views->all, link)
    for (size_t i = 0; i < view->attachment->binding_count; i++)
        if (view->attachment->bindings[i].in_share)
            binding_gpu_share(&view->attachment->bindings[i])->is_staged = false;
}

void gpu_shares_mark_joint(struct table *table, bool is_joint)
{
    EACH_SHARE(share, table)
    {
        pthread_mutex_lock(&attachments_of(share->residency)->lists);
        if (share->is_staged) {
            take_filled_state(share);
            show_staged(views_of(share->residency));
        }
        share->is_staged = false;
        share->is_joint = is_joint;
        pthread_mutex_unlock(&attachments_of(share->residency)->lists);
    }
}

void gpu_shares_show_overlay(struct table *table)
{
    EACH_SHARE(share, table)
    {
        pthread_mutex_lock(&attachments_of(share->residency)->lists);
        share->is_staged = share->is_written && share->is_joint;
        if (share->is_written && !share->is_joint) {
            take_filled_state(share);
            show(share);
        }
        pthread_mutex_unlock(&attachments_of(share->residency)->lists);
    }
}

void gpu_shares_begin_write(struct table *table)
{
    EACH_SHARE(share, table)
    if (share->is_written) {
        await_readers(share);
        table->host.index.lists_moved = !table->cached;
    }
}

void gpu_shares_end_write(struct table *table)
{
    EACH_SHARE(share, table)
    {
        pthread_mutex_lock(&attachments_of(share->residency)->lists);
        if (share->is_written && !share->defers)
            share->state.shift = 0;
        share->is_written = share->defers = table->host.index.lists_moved = false;
        show(share);
        pthread_mutex_unlock(&attachments_of(share->residency)->lists);
    }
}

bool gpu_share_defers(const struct residency *residency)
{
    const struct gpu_share *share = residency->share;
    return share && share->defers;
}

void gpu_share_defer(struct residency *residency, const struct deferral *deferral)
{
    struct gpu_views *views = views_of(residency);
    pthread_mutex_lock(&views->folding);
    gpu_overlay_defer(&residency->share->overlay, deferral);
    residency->is_unfolded = true;
    if (views->unfolded_ns == 0)
        views->unfolded_ns = clock_ns();
    pthread_mutex_unlock(&views->folding);
}

void gpu_shares_fold(const struct table *table)
{
    for (const struct residency *each = table->residencies; each < residencies_end(table); each++)
        if (each->is_unfolded)
            gpu_views_fold(views_of(each));
}
