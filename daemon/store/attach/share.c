#include "daemon/store/attach/share.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/secret.h"
#include "daemon/store/attach/gpu_share.h"
#include "daemon/store/backing/backing.h"
#include "daemon/store/write/overlay.h"
#include "daemon/store/write/reshape.h"

#define LEAST_OVERLAY_BYTES (UINT64_C(64) << 10)
#define KEPT_OVERLAY_BYTES (UINT64_C(16) << 20)

static struct attached_header *header_of(const struct share *share)
{
    return (struct attached_header *)share->overlay.base;
}

enum status_code share_check(const struct table *table, struct status *status)
{
    const char *reason = table->options.host_rows.given ? "only some of its rows are in host memory"
                         : table->host.keyed            ? "its keys are strings"
                                                        : NULL;
    if (reason)
        return status_fail(status, STATUS_BAD_REQUEST, "table \"%s\" cannot be attached, since %s",
                           table->name, reason);
    return STATUS_OK;
}

/* A model beside a GPU seldom attaches, so there the rows stay in ordinary memory until one does.
 */
void share_plan(struct store *store, struct table *table)
{
    if (share_check(table, &(struct status){0}) != STATUS_OK)
        return;
    table->host.columns[COLUMN_ROWS].shareable = store->backend->shares_host_memory;
    host_tier_set_shared(&table->host,
                         !table_is_temporary(table) &&
                             attachments_want(&store->attachments, table->name, NULL));
}

/* With the attachments' `lists`. */
static void show(const struct table *table)
{
    struct attached_header *header = header_of(table->share);
    header->versions[IMAGE_PLAIN] = table->version;
    header->rows = table->stats.rows;
    header->lacks_rows = table->lacks_rows;
}

void share_show(struct table *table)
{
    struct share *share = table->share;
    gpu_shares_show(table);
    if (!share)
        return;
    pthread_mutex_lock(&share->store->attachments.lists);
    show(table);
    pthread_mutex_unlock(&share->store->attachments.lists);
}

/* True if they are not the files that were noted before. */
static bool note_files(const struct table *table, struct share *share)
{
    const struct host_tier *host = &table->host;
    const struct pages *arrays[ATTACHED_FILES] = {[ATTACHED_OVERLAY] = &share->overlay,
                                                  [ATTACHED_ROWS] = &host->columns[COLUMN_ROWS],
                                                  [ATTACHED_INDEX] = &host->index.pages,
                                                  [ATTACHED_DELETED] =
                                                      &host->columns[COLUMN_DELETED]};
    bool changed = false;
    for (int i = 0; i < ATTACHED_FILES; i++) {
        const int file = arrays[i]->sealed ? arrays[i]->file : -1;
        changed |= file != share->files[i];
        share->files[i] = file;
        share->told.has_file[i] = file >= 0;
    }
    share->told.buckets = host->index.view.buckets;
    share->told.seed = host->index.view.seed;
    return changed;
}

size_t share_describe(const struct table *table, struct attached_table *description, int *files)
{
    const struct share *share = table->share;
    size_t count = 0;
    memcpy(description, &share->told, sizeof *description);
    description->generation = table->generation;
    for (int i = 0; i < ATTACHED_FILES; i++)
        if (share->files[i] >= 0)
            files[count++] = share->files[i];
    return count;
}

/* With the attachments' `mutex`. */
static void tell_files(const struct table *table, struct share *share)
{
    struct binding *binding;
    if (!note_files(table, share))
        return;
    LIST_FOREACH(binding, &share->bindings, link)
    binding_mark_untold(binding);
    attachments_tell(&share->store->attachments);
}

void share_follow_arrays(struct table *table)
{
    struct share *share = table->share;
    gpu_shares_follow_arrays(table);
    if (!share)
        return;
    pthread_mutex_lock(&share->store->attachments.mutex);
    tell_files(table, share);
    pthread_mutex_unlock(&share->store->attachments.mutex);
}

/* A quarter full, so that nearly every probe ends in its first bucket. */
static uint32_t overlay_buckets(uint64_t keys)
{
    return (uint32_t)keys + 1;
}

static struct overlay_room least_room(const struct table *table)
{
    const uint64_t key_bytes = INDEX_BUCKET * sizeof(struct index_entry);
    const uint64_t keys = divide_up(LEAST_OVERLAY_BYTES, key_bytes + table->host.format.stride);
    return (struct overlay_room){keys, keys};
}

static enum status_code make_overlay(struct store *store, const struct table *table,
                                     struct overlay_room room, struct pages *overlay,
                                     struct status *status)
{
    const uint64_t bytes = attached_overlay_index_offset(room.rows, table->host.format.stride) +
                           index_size(overlay_buckets(room.keys)) * sizeof(struct index_entry);
    *overlay = (struct pages){.shared = true};
    return pages_grow(overlay, store->backend, bytes, status);
}

static enum status_code replace_overlay(struct table *table, struct overlay_room room,
                                        struct status *status)
{
    struct share *share = table->share;
    struct attachments *attachments = &share->store->attachments;
    struct pages overlay;
    TRY(make_overlay(share->store, table, room, &overlay, status));
    pthread_mutex_lock(&attachments->mutex);
    pthread_mutex_lock(&attachments->lists);
    struct pages old = share->overlay;
    share->overlay = overlay;
    share->key_room = room.keys;
    share->told.overlay_row_room = room.rows;
    show(table);
    pthread_mutex_unlock(&attachments->lists);
    tell_files(table, share);
    pthread_mutex_unlock(&attachments->mutex);
    pages_free(&old, share->store->backend);
    return STATUS_OK;
}

static enum status_code open_share(struct store *store, struct table *table, struct status *status)
{
    const struct overlay_room room = least_room(table);
    struct share *share = calloc(1, sizeof *share);
    if (!share)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate its share");
    if (make_overlay(store, table, room, &share->overlay, status) != STATUS_OK ||
        reshape_share(store, table, false, status) != STATUS_OK) {
        pages_free(&share->overlay, store->backend);
        free(share);
        return status->code;
    }
    share->store = store;
    share->key_room = room.keys;
    share->told.format = table->host.format;
    share->told.tag = HOST_INDEX_TAG;
    share->told.id_count = table_id_count(table);
    share->told.fallback_id.given = table->options.fallback_id.given;
    share->told.fallback_id.value = table->options.fallback_id.value;
    share->told.overlay_row_room = room.rows;
    share->overlay_seed = secret_seed();
    note_files(table, share);
    pthread_mutex_lock(&store->attachments.lists);
    table->share = share;
    show(table);
    pthread_mutex_unlock(&store->attachments.lists);
    gpu_shares_follow_arrays(table);
    table_show(table);
    return STATUS_OK;
}

bool share_is_open(const struct table *table, const struct device *device)
{
    return device ? residency_on(table, device)->share != NULL : table->share != NULL;
}

enum status_code share_open(struct store *store, struct table *table, const struct device *device,
                            struct status *status)
{
    if (!device && table->share)
        return STATUS_OK;
    TRY(share_check(table, status));
    if (table->backing)
        pthread_mutex_lock(&table->backing->mutex);
    const bool gone = table->backing ? table->backing->left : table->dropped || table->successor;
    const enum status_code code = gone     ? STATUS_OK
                                  : device ? gpu_share_open(residency_on(table, device), status)
                                           : open_share(store, table, status);
    table->host.index.seed_is_known |= !gone;
    if (table->backing)
        pthread_mutex_unlock(&table->backing->mutex);
    if (code != STATUS_OK)
        status_prefix(status, "table \"%s\" cannot %s: ", table->name,
                      device ? "be attached on the GPU" : "move into shared memory");
    return code;
}

void share_close(struct table *table)
{
    struct share *share = table->share;
    if (!share)
        return;
    pages_free(&share->overlay, share->store->backend);
    free(share);
}

enum status_code share_reserve(struct table *table, const struct write_batch *batch,
                               struct status *status)
{
    const struct share *share = table->share;
    TRY(gpu_shares_reserve(table, batch, status));
    if (!share)
        return STATUS_OK;
    const struct overlay_room room = {
        overlay_room_grown(share->key_room, write_batch_ids(batch)),
        overlay_room_grown(share->told.overlay_row_room, batch->rows ? batch->count : 0)};
    if (room.keys == share->key_room && room.rows == share->told.overlay_row_room)
        return STATUS_OK;
    return replace_overlay(table, room, status);
}

void share_trim(struct table *table)
{
    const struct share *share = table->share;
    gpu_shares_trim(table);
    if (!share || share->overlay.bytes <= KEPT_OVERLAY_BYTES)
        return;
    replace_overlay(table, least_room(table), &(struct status){0});
    table_show(table);
}

uint64_t share_bytes(const struct table *table)
{
    const struct share *share = table->share;
    return share ? share->overlay.bytes : 0;
}

static bool holds_pin(const struct binding *binding, unsigned image)
{
    return !binding->attachment->cut_off && binding->slot->pins.counts[image] != 0;
}

/* The image is not the current one, so no new reader keeps a pin. */
static void await_readers(const struct share *share, unsigned image)
{
    struct attachments *attachments = &share->store->attachments;
    const struct binding *binding;
    pthread_mutex_lock(&attachments->mutex);
    struct client_wait wait = attachments_wait(attachments);
    LIST_FOREACH(binding, &share->bindings, link)
    {
        while (holds_pin(binding, image)) {
            if (wait.sleeps && attachment_has_hung_up(binding->attachment))
                attachment_cut_off(binding->attachment);
            else if (!client_wait_turn(&wait) && holds_pin(binding, image))
                attachment_give_up(binding->attachment, "has stalled in a lookup");
        }
    }
    pthread_mutex_unlock(&attachments->mutex);
}

static void fill_overlay(const struct table *table, const struct write_batch *batch)
{
    struct share *share = table->share;
    const uint32_t stride = table->host.format.stride;
    struct attached_header *header = header_of(share);
    uint8_t *entries =
        share->overlay.base + attached_overlay_index_offset(share->told.overlay_row_room, stride);
    struct host_index index = {.view = {(struct index_entry *)entries,
                                        overlay_buckets(write_batch_ids(batch)),
                                        share->overlay_seed}};
    host_index_clear(&index);
    overlay_fill_index(&index, batch);
    if (batch->rows)
        memcpy(header + 1, batch->rows, batch->count * stride);
    header->overlay_buckets = index.view.buckets;
    header->overlay_seed = share->overlay_seed = index.view.seed;
    header->versions[IMAGE_OVERLAID] = table->version + !batch->expires;
}

void share_fill_overlay(struct table *table, const struct write_batch *batch)
{
    if (!table->share)
        return;
    await_readers(table->share, IMAGE_OVERLAID);
    fill_overlay(table, batch);
}

void share_mark_switching(struct table *table, bool switching)
{
    gpu_shares_mark_joint(table, switching);
    if (table->share)
        header_of(table->share)->switching = switching;
}

void share_show_overlay(struct table *table)
{
    gpu_shares_show_overlay(table);
    if (table->share)
        header_of(table->share)->epoch++;
}

void share_begin_write(struct table *table)
{
    struct share *share = table->share;
    gpu_shares_begin_write(table);
    if (!share)
        return;
    await_readers(share, IMAGE_PLAIN);
    table->host.index.moves = &header_of(share)->moves;
}

void share_end_write(struct table *table)
{
    struct share *share = table->share;
    gpu_shares_end_write(table);
    if (!share)
        return;
    table->host.index.moves = NULL;
    share_show(table);
    header_of(share)->epoch++;
}
