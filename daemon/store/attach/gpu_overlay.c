#include "daemon/store/attach/gpu_overlay.h"

#include <string.h>

#include "common/base/secret.h"
#include "daemon/store/device/cache_steps.h"

/* The driver sends a smaller copy the way of kernels, so that it waits for the model's turn. */
#define LEAST_COPY_BYTES (UINT64_C(32) << 10)
#define LEAST_SHIFT 11
#define MOST_SHIFT 31
#define MOST_DEFERRED_ROWS (UINT64_C(1) << 16)
#define MOST_DEFERRED_BYTES (UINT64_C(16) << 20)
#define MOST_KEPT_BYTES (UINT64_C(32) << 20)
#define BUDGET_A_KEPT_BYTE 32
#define MOST_STEPS 128 /* from a key's home. Only ids that were chosen for the seed take more. */
#define PREFETCH_DISTANCE 16

_Static_assert(sizeof(struct index_entry) << LEAST_SHIFT == LEAST_COPY_BYTES, "an image is a copy");

static uint32_t stride_of(const struct gpu_overlay *self)
{
    return self->residency->table->host.format.stride;
}

static struct backend *host_backend_of(const struct gpu_overlay *self)
{
    return self->residency->device->views.store->backend;
}

/* A quarter full, so that most ids find a free entry at once; but a large write saves memory. */
static uint32_t shift_for(uint64_t keys)
{
    const uint64_t entries = max_u64(4 * min_u64(keys, MOST_DEFERRED_ROWS), 2 * keys);
    uint32_t shift = LEAST_SHIFT;
    while (UINT64_C(1) << shift < entries)
        shift++;
    return shift;
}

static uint64_t image_bytes(uint32_t shift)
{
    return sizeof(struct index_entry) << shift;
}

static uint8_t *image_of(const struct gpu_overlay *self, unsigned number)
{
    uint8_t *base = self->array.data ? self->array.data : self->on_host.base;
    return base + number * image_bytes(self->most_shift);
}

static uint8_t *rows_of(const struct gpu_overlay *self)
{
    return image_of(self, 2);
}

struct overlay_room gpu_overlay_least_room(const struct table *table)
{
    const uint64_t keys = (UINT64_C(1) << LEAST_SHIFT) / 4;
    return (struct overlay_room){
        keys, min_u64(keys, divide_up(LEAST_COPY_BYTES, table->host.format.stride))};
}

uint64_t gpu_overlay_most_deferred(const struct table *table)
{
    return min_u64(MOST_DEFERRED_ROWS, MOST_DEFERRED_BYTES / table->host.format.stride);
}

static enum status_code open_staging(struct gpu_overlay *self, struct status *status)
{
    const uint64_t count = self->deferred_room;
    const uint64_t row_bytes = sizeof *self->entries + 5 * sizeof(uint64_t);
    TRY(pages_grow(&self->staging, host_backend_of(self),
                   image_bytes(self->most_shift) + LEAST_COPY_BYTES + count * row_bytes, status));
    self->image = (struct index_entry *)self->staging.base;
    self->padded = self->staging.base + image_bytes(self->most_shift);
    self->entries = (struct index_entry *)(self->padded + LEAST_COPY_BYTES);
    self->ids = (uint64_t *)(self->entries + count);
    self->earlier = self->ids + count;
    self->places = self->earlier + count;
    self->sources = self->places + count;
    self->positions = self->sources + count;
    return STATUS_OK;
}

static bool may_stay(const struct budget *budget, uint64_t bytes)
{
    return bytes <= REGION_UNIT / 2 ||
           bytes <= min_u64(MOST_KEPT_BYTES, budget->limit / BUDGET_A_KEPT_BYTE);
}

bool gpu_overlay_is_small(const struct gpu_overlay *overlay)
{
    return overlay->array.data &&
           may_stay(&overlay->residency->device->budget, overlay->array.bytes);
}

/* The caches lose no rows to one that will go again. */
static enum status_code open_on_gpu(struct gpu_overlay *self, uint64_t bytes, bool for_one_write,
                                    struct status *status)
{
    struct device *device = self->residency->device;
    const bool stays = may_stay(&device->budget, bytes);
    if (!stays && !for_one_write)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "the budget is too small for its overlay");
    pthread_mutex_lock(&device->budget.mutex);
    enum status_code code =
        stays ? caches_make_room(&device->caches, gpu_cost(bytes), status) : STATUS_OK;
    if (code == STATUS_OK)
        code = gpu_array_resize(&device->budget, &self->array, bytes, status);
    pthread_mutex_unlock(&device->budget.mutex);
    return code;
}

enum status_code gpu_overlay_open(struct gpu_overlay *overlay, struct residency *residency,
                                  struct overlay_room room, bool for_one_write,
                                  struct status *status)
{
    *overlay = (struct gpu_overlay){
        .residency = residency,
        .room = room,
        .most_shift = shift_for(room.keys),
        .deferred_room = min_u64(room.rows, gpu_overlay_most_deferred(residency->table)),
        .on_host.shared = true,
        .staging.pinned = true};
    if (overlay->most_shift > MOST_SHIFT)
        return status_fail(status, STATUS_TOO_LARGE,
                           "a write has too many ids for a table that is attached on a GPU");
    const uint64_t bytes =
        2 * image_bytes(overlay->most_shift) + room.rows * stride_of(overlay) + LEAST_COPY_BYTES;
    if (open_on_gpu(overlay, bytes, for_one_write, status) != STATUS_OK) {
        if (!for_one_write)
            return status->code;
        *status = (struct status){0};
        overlay->deferred_room = 0;
        TRY(pages_grow(&overlay->on_host, host_backend_of(overlay), bytes, status));
    }
    return open_staging(overlay, status);
}

void gpu_overlay_close(struct gpu_overlay *overlay)
{
    struct device *device = overlay->residency->device;
    pages_free(&overlay->staging, host_backend_of(overlay));
    pages_free(&overlay->on_host, host_backend_of(overlay));
    pthread_mutex_lock(&device->budget.mutex);
    gpu_array_free(&device->budget, &overlay->array);
    pthread_mutex_unlock(&device->budget.mutex);
    device_refund(device, 0);
}

void gpu_overlay_clear(struct gpu_overlay *overlay)
{
    overlay->state.shift = 0;
    overlay->rows = overlay->folded_rows = overlay->deferred_rows = 0;
}

/* Gives the ids the rows from `first` on, or else deletes them. False if one is too far from home.
 */
static bool enter(struct gpu_overlay *self, const uint64_t *ids, uint64_t count, uint64_t first,
                  uint64_t *earlier)
{
    const uint32_t mask = (1U << self->state.shift) - 1;
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t later = ids[min_u64(i + PREFETCH_DISTANCE, count - 1)];
        __builtin_prefetch(&self->image[gpu_overlay_home(self->state, later)], 1);
        uint32_t at = gpu_overlay_home(self->state, ids[i]);
        for (int steps = 0; self->image[at].word && self->image[at].id != ids[i];
             at = (at + 1) & mask)
            if (++steps == MOST_STEPS)
                return false;
        struct index_entry *entry = &self->image[at];
        if (earlier)
            earlier[i] = entry->word ? entry->word & ~WORD_PRESENT : ROW_NONE;
        entry->id = ids[i];
        entry->word =
            first == ROW_NONE ? GPU_OVERLAY_DELETED : WORD_PRESENT | (uint32_t)(first + i);
    }
    return true;
}

static void begin_image(struct gpu_overlay *self, uint64_t keys)
{
    self->state.shift = shift_for(keys);
    self->state.seed = secret_seed();
    memset(self->image, 0, image_bytes(self->state.shift));
}

static void enter_alone(struct gpu_overlay *self, const struct write_batch *batch)
{
    do
        begin_image(self, write_batch_ids(batch));
    while (!enter(self, batch->ids, batch->count, batch->rows ? 0 : ROW_NONE, NULL) ||
           !enter(self, batch->deleted, batch->deleted_count, ROW_NONE, NULL));
}

static void enter_deferred(struct gpu_overlay *self, const struct write_batch *batch)
{
    const uint64_t first = self->last_first;
    memcpy(self->ids + first, batch->ids, batch->count * sizeof *self->ids);
    if (self->state.shift == shift_for(self->rows) &&
        enter(self, batch->ids, batch->count, first, self->earlier + first))
        return;
    do
        begin_image(self, self->rows);
    while (!enter(self, self->ids, self->rows, 0, self->earlier));
}

/* A small copy is only queued. */
static enum status_code copy_in(const struct gpu_overlay *self, const struct streams *streams,
                                void *to, const void *from, uint64_t bytes, struct status *status)
{
    const struct device *device = self->residency->device;
    void *places[DEVICE_LIMIT] = {0};
    places[device->number] = to;
    if (!self->array.data)
        memcpy(to, from, bytes);
    else if (bytes <= MOST_DEFERRED_BYTES)
        device->backend->ops->copy(stream_for(streams, self->residency), to, from, bytes);
    else
        return streams_upload(streams, places, from, bytes, status);
    return STATUS_OK;
}

/* What follows a few rows in their copy lands where no image leads yet. */
enum status_code gpu_overlay_add(struct gpu_overlay *overlay, const struct streams *streams,
                                 const struct write_batch *batch, bool will_defer,
                                 struct status *status)
{
    const struct backend_ops *ops = overlay->residency->device->backend->ops;
    const uint64_t bytes = batch->rows ? batch->count * stride_of(overlay) : 0;
    overlay->last_first = overlay->rows;
    overlay->rows += batch->rows ? batch->count : 0;
    if (bytes > 0)
        TRY(copy_in(overlay, streams, rows_of(overlay) + overlay->last_first * stride_of(overlay),
                    bytes < LEAST_COPY_BYTES ? memcpy(overlay->padded, batch->rows, bytes)
                                             : batch->rows,
                    max_u64(bytes, LEAST_COPY_BYTES), status));
    (will_defer ? enter_deferred : enter_alone)(overlay, batch);
    overlay->state.image = !overlay->state.image;
    TRY(copy_in(overlay, streams, image_of(overlay, overlay->state.image), overlay->image,
                image_bytes(overlay->state.shift), status));
    return ops->wait(stream_for(streams, overlay->residency), status);
}

void gpu_overlay_defer(struct gpu_overlay *overlay, const struct deferral *deferral)
{
    for (uint64_t row = overlay->last_first; row < overlay->rows; row++) {
        overlay->places[row] = deferral->places[row - overlay->last_first];
        if (overlay->earlier[row] != ROW_NONE)
            overlay->places[overlay->earlier[row]] = ROW_NONE;
    }
    for (uint64_t i = 0; i < deferral->entry_count; i++) {
        overlay->positions[overlay->entry_count] = deferral->positions[i];
        overlay->entries[overlay->entry_count++] = deferral->entries[i];
    }
    overlay->deferred_rows = overlay->rows;
}

static void fold_resident(struct gpu_overlay *self, struct stream *stream)
{
    const struct residency *residency = self->residency;
    const struct backend *backend = residency->device->backend;
    const struct gpu_array *rows = &residency->resident[COLUMN_ROWS];
    uint64_t *places = self->places + self->folded_rows;
    struct row_copy copy = {.to = rows->data,
                            .to_rows = places,
                            .to_count = rows->bytes / stride_of(self),
                            .from = rows_of(self),
                            .from_rows = self->sources,
                            .from_count = self->room.rows,
                            .stride = stride_of(self)};
    for (uint64_t row = self->folded_rows; row < self->deferred_rows; row++) {
        if (self->places[row] == ROW_NONE)
            continue;
        places[copy.count] = self->places[row];
        self->sources[copy.count++] = row;
    }
    backend->ops->copy_rows(stream, &copy);
    if (self->entry_count > 0)
        gpu_array_scatter(backend, stream, &residency->resident[RESIDENT_INDEX], self->positions,
                          self->entries, self->entry_count, sizeof *self->entries);
}

void gpu_overlay_fold(struct gpu_overlay *overlay, struct stream *stream)
{
    const uint64_t first = overlay->folded_rows;
    if (overlay->residency->table->cached)
        cache_queue_patch(stream, overlay->residency, overlay->places + first,
                          rows_of(overlay) + first * stride_of(overlay),
                          overlay->deferred_rows - first);
    else
        fold_resident(overlay, stream);
    overlay->folded_rows = overlay->deferred_rows;
    overlay->entry_count = 0;
}
