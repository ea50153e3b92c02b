/* Attached tables: a client maps a table's host tier, and gathers rows from it itself.
 * kernels/attached.h has the layout, and clients/c/attach/ is the other side. gpu_share.c tells
 * what differs on a GPU.
 *
 * Attaching. The tables' arrays come to lie in sealed files of memory (share.c), and the client
 * gets a channel (attachment.c). On that it is told, for each name, the table and its files.
 *
 * A lookup pins the current image of each of its tables, gathers, and unpins them. Then it checks
 * that the daemon lives, and that the view has not been cut off. It never waits.
 *
 * A write puts its rows into the table's overlay, and makes the overlaid image the current one.
 * Once the plain image has no pins, no reader looks at the rows concerned, so the write is applied
 * in place, as in any table. Then the plain image becomes current again, and the write is answered.
 * The next write waits until the overlaid image has no pins.
 *
 * A joint write makes the overlaid images of all its tables current between two marks. A lookup of
 * several tables that finds a mark, or an image that is no longer current, pins them all again.
 *
 * A swap, a rename, a drop or a growth gives names other files. The old ones never change again,
 * and last as long as they are mapped. Each client is told all the changes as one update. Its
 * thread maps the files, switches its lookups over at once, and answers when the last lookup on the
 * old files has ended. Only then is the change acknowledged, or any attached table written to.
 *
 * What can fail:
 *   No room to move a table     Attaching is refused, and the table stays as it was. If it is one
 *                               that takes an attached name, lookups of that name are refused,
 *                               until attachments_retry() has found room.
 *   No room for an overlay      The write is refused before it is logged.
 *   A client dies               Its channel hangs up, and its pins count no more.
 *   A client stalls             It keeps a pin or owes an answer. After the stall time-out it is
 *                               cut off: its lookups under way fail, and it attaches again.
 *   A client writes nonsense    It can write only its pins and counts, and so stall or miscount.
 *   The daemon dies             The kernel marks its life (watcher.c), so lookups fail from that
 *                               moment. The client's thread unmaps all, and attaches again. */
#include "daemon/store/attach/attachments.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "daemon/store/attach/gpu_share.h"
#include "daemon/store/attach/gpu_view.h"
#include "daemon/store/attach/share.h"
#include "daemon/store/store.h"

#define RETRY_NS UINT64_C(1000000000)
#define RETRY_DOUBLINGS 4

void attachments_init(struct attachments *attachments)
{
    const struct limits limits = limits_default();
    *attachments = (struct attachments){.limit = limits.connections,
                                        .stall_timeout_ms = limits.stall_timeout_ms,
                                        .mutex = PTHREAD_MUTEX_INITIALIZER,
                                        .lists = PTHREAD_MUTEX_INITIALIZER};
}

static void end(struct attachments *self, struct attachment *attachment)
{
    pthread_mutex_lock(&self->mutex);
    attachment_cut_off(attachment);
    pthread_mutex_lock(&self->lists);
    for (size_t i = 0; i < attachment->binding_count; i++) {
        binding_count(&attachment->bindings[i]);
        binding_set(&attachment->bindings[i], NULL);
    }
    LIST_REMOVE(attachment, link);
    self->count--;
    pthread_mutex_unlock(&self->lists);
    pthread_mutex_unlock(&self->mutex);
    if (attachment->gpu)
        gpu_view_close(attachment->gpu);
    attachment_free(attachment);
}

void attachments_close(struct store *store)
{
    struct attachments *self = &store->attachments;
    watcher_stop(&self->watcher, store->backend);
    for (struct attachment *attachment = LIST_FIRST(&self->all), *next; attachment;
         attachment = next) {
        next = LIST_NEXT(attachment, link);
        end(self, attachment);
    }
}

void attachments_count(struct attachments *attachments)
{
    struct attachment *attachment;
    pthread_mutex_lock(&attachments->lists);
    LIST_FOREACH(attachment, &attachments->all, link)
    for (size_t i = 0; i < attachment->binding_count; i++)
        binding_count(&attachment->bindings[i]);
    pthread_mutex_unlock(&attachments->lists);
}

/* Counting at each tick lets warnings reach the log though nobody asks for statistics. */
static void on_watched(void *attachments, void *hung_up)
{
    if (hung_up)
        end(attachments, hung_up);
    else
        attachments_count(attachments);
}

struct client_wait attachments_wait(const struct attachments *attachments)
{
    return (struct client_wait){.deadline_ns =
                                    clock_ns() + attachments->stall_timeout_ms * 1000000};
}

/* All clients go on side by side, so that one that stalls makes no other late. A GPU may take
 * longer than the time-out to map a large table, so that counts from a client's last step. */
void attachments_tell(struct attachments *attachments)
{
    struct client_wait wait = attachments_wait(attachments);
    for (bool in_time = true, told = false; !told; in_time = told || client_wait_turn(&wait)) {
        struct attachment *attachment;
        told = true;
        LIST_FOREACH(attachment, &attachments->all, link)
        {
            if (!attachment->started || attachment_tell(attachment))
                continue;
            if (attachment->has_advanced) {
                wait = attachments_wait(attachments);
                in_time = true;
            }
            attachment->has_advanced = false;
            if (in_time)
                told = false;
            else
                attachment_give_up(attachment, "has not followed a change of its tables");
        }
    }
}

/* A reference, or NULL. */
static struct table *find_public(struct store *store, const char *name)
{
    struct table *table = NULL;
    struct status ignored;
    store_find(store, OWNER_PUBLIC, name, (struct optional){0}, &table, &ignored);
    return table;
}

static void bind_names(struct store *store, struct attachment *attachment)
{
    for (size_t i = 0; i < attachment->binding_count; i++) {
        struct binding *binding = &attachment->bindings[i];
        struct table *table = find_public(store, binding->name);
        if (table == binding->table &&
            binding->in_share == (table && share_is_open(table, attachment->device))) {
            table_release(table);
            continue;
        }
        pthread_mutex_lock(&store->attachments.lists);
        binding_set(binding, table);
        pthread_mutex_unlock(&store->attachments.lists);
    }
}

void attachments_begin_change(struct store *store)
{
    pthread_mutex_lock(&store->attachments.mutex);
    attachments_count(&store->attachments);
}

void attachments_end_change(struct store *store)
{
    struct attachments *self = &store->attachments;
    struct attachment *attachment;
    LIST_FOREACH(attachment, &self->all, link)
    if (attachment->started)
        bind_names(store, attachment);
    attachments_tell(self);
    pthread_mutex_unlock(&self->mutex);
}

bool attachments_want(struct attachments *attachments, const char *name,
                      const struct device *device)
{
    const struct attachment *attachment;
    bool wanted = false;
    pthread_mutex_lock(&attachments->lists);
    LIST_FOREACH(attachment, &attachments->all, link)
    for (size_t i = 0; !wanted && attachment->device == device && i < attachment->binding_count;
         i++)
        wanted = strcmp(attachment->bindings[i].name, name) == 0;
    pthread_mutex_unlock(&attachments->lists);
    return wanted;
}

/* The host, which is NULL, comes after the devices. */
static const struct device *place_at(const struct store *store, uint32_t number)
{
    return number < store->device_count ? &store->devices[number] : NULL;
}

static bool is_due(struct store *store, const struct table *table, const char *name,
                   const struct device *device)
{
    return !share_is_open(table, device) && attachments_want(&store->attachments, name, device);
}

void attachments_prepare(struct store *store, struct table *table, const char *name)
{
    struct status status;
    for (uint32_t i = store->device_count + 1; i-- > 0;)
        if (is_due(store, table, name, place_at(store, i)) &&
            share_open(store, table, place_at(store, i), &status) != STATUS_OK)
            log_write(LOG_LEVEL_WARNING, "views of \"%s\" will be refused: %s", name,
                      status.message);
}

void attachments_prepare_early(struct store *store, struct table *table, const char *name)
{
    for (uint32_t i = store->device_count + 1; i-- > 0;) {
        if (!is_due(store, table, name, place_at(store, i)))
            continue;
        store_pause_writes(store);
        store_begin_bulk_write(store, table);
        share_open(store, table, place_at(store, i), &(struct status){0});
        store_end_bulk_write(store);
    }
}

static enum status_code check_name(struct store *store, const struct attaching *attaching,
                                   const char *name, struct status *status)
{
    struct table *table;
    if (attaching->again)
        return store_check_name(name, status);
    TRY(store_find(store, attaching->owner, name, (struct optional){0}, &table, status));
    const enum status_code code =
        table_is_temporary(table)
            ? status_fail(status, STATUS_BAD_REQUEST,
                          "table \"%s\" cannot be attached, since it is temporary", name)
            : share_check(table, status);
    table_release(table);
    return code;
}

/* It counts as a bulk write, so other tables' writes go on. */
static enum status_code share_named(struct store *store, const char *name,
                                    const struct device *device, struct status *status)
{
    store_pause_writes(store);
    struct table *table = find_public(store, name);
    store_begin_bulk_write(store, table);
    const enum status_code code = table ? share_open(store, table, device, status) : STATUS_OK;
    store_end_bulk_write(store);
    table_release(table);
    return code;
}

/* The names are wanted by now. So after one pause, every table that takes one comes shared. */
static enum status_code share_all(struct store *store, const struct attaching *attaching,
                                  struct status *status)
{
    for (size_t i = 0; i < attaching->count; i++) {
        struct table *table = find_public(store, attaching->names[i]);
        const bool needs_share = i == 0 || (table && !share_is_open(table, attaching->device));
        table_release(table);
        if (needs_share &&
            share_named(store, attaching->names[i], attaching->device, status) != STATUS_OK &&
            !attaching->again)
            return status->code;
    }
    return STATUS_OK;
}

/* With `mutex`. True if it is refused only for want of memory or of descriptors. */
static bool lacks_room(const struct binding *binding)
{
    if (binding->in_share)
        return binding->attachment->gpu && binding_gpu_share(binding)->refusal;
    return binding->table && share_check(binding->table, &(struct status){0}) == STATUS_OK;
}

/* A reference to the table of such a binding, after `skipped` others, or NULL. */
static struct table *find_refused(struct attachments *self, size_t skipped,
                                  const struct device **device)
{
    const struct attachment *attachment;
    struct table *table = NULL;
    size_t count = 0;
    pthread_mutex_lock(&self->mutex);
    LIST_FOREACH(attachment, &self->all, link)
    for (size_t i = 0; i < attachment->binding_count; i++)
        if (lacks_room(&attachment->bindings[i]) && count++ == skipped) {
            table = table_retain(attachment->bindings[i].table);
            *device = attachment->device;
        }
    pthread_mutex_unlock(&self->mutex);
    return table;
}

/* Returns how many tries have failed. */
static size_t share_refused(struct store *store)
{
    const struct device *device;
    size_t tried = 0;
    size_t failed = 0;
    for (struct table *table; (table = find_refused(&store->attachments, tried, &device));
         tried++) {
        failed += share_named(store, table->name, device, &(struct status){0}) != STATUS_OK;
        table_release(table);
    }
    if (tried > failed) {
        attachments_begin_change(store);
        attachments_end_change(store);
    }
    return failed;
}

/* Each try pauses all writes for a moment, so tries that keep failing grow rarer. */
uint64_t attachments_retry(struct store *store)
{
    struct attachments *self = &store->attachments;
    if (clock_ns() >= self->retry_due_ns) {
        self->failed_retries = share_refused(store) > 0 ? self->failed_retries + 1 : 0;
        self->retry_due_ns =
            clock_ns() + (RETRY_NS << min_u64(self->failed_retries, RETRY_DOUBLINGS));
    }
    pthread_mutex_lock(&self->lists);
    const bool has_views = self->count > 0;
    pthread_mutex_unlock(&self->lists);
    return has_views ? self->retry_due_ns : 0;
}

static enum status_code enlist(struct attachments *self, const struct attaching *attaching,
                               struct attachment **opened, int *client_end, struct status *status)
{
    if (self->count >= self->limit)
        return status_fail(
            status, STATUS_BUSY,
            "there are %" PRIu64 " views, which is the limit (see --max-connections)", self->count);
    TRY(attachment_new(attaching->names, attaching->count, attaching->device,
                       self->watcher.life.file, opened, client_end, status));
    pthread_mutex_lock(&self->lists);
    LIST_INSERT_HEAD(&self->all, *opened, link);
    self->count++;
    pthread_mutex_unlock(&self->lists);
    return STATUS_OK;
}

enum status_code attachments_open(struct store *store, const struct attaching *attaching,
                                  struct attachment **opened, int *client_end,
                                  struct status *status)
{
    struct attachments *self = &store->attachments;
    for (size_t i = 0; i < attaching->count; i++)
        TRY(check_name(store, attaching, attaching->names[i], status));
    TRY(watcher_start(&self->watcher, store->backend, on_watched, self, status));
    pthread_mutex_lock(&self->mutex);
    const enum status_code code = enlist(self, attaching, opened, client_end, status);
    pthread_mutex_unlock(&self->mutex);
    TRY(code);
    if ((*opened)->gpu)
        gpu_view_open((*opened)->gpu);
    if (share_all(store, attaching, status) == STATUS_OK)
        return STATUS_OK;
    close(*client_end);
    end(self, *opened);
    return status->code;
}

void attachments_start(struct store *store, struct attachment *attachment)
{
    struct attachments *self = &store->attachments;
    attachments_begin_change(store);
    attachment->started = true;
    attachments_end_change(store);
    if (!watcher_add(&self->watcher, attachment->channel, attachment))
        end(self, attachment);
}
