#include "daemon/engine/search/topk/topk_chunk.h"

#include <string.h>

#define DEVICE_COPY_BYTES (UINT64_C(128) << 20)
#define HOST_COPY_BYTES (UINT64_C(16) << 20)

struct opening {
    const struct lane *lane;
    const struct chunk_order *order;
    const struct table *table;
    struct lease *lease;
    struct chunk *chunk;
    struct status *status;
    bool patched; /* it holds saved rows */
};

static bool is_cached_behind_gpu(const struct lane *lane, const struct table *table)
{
    return table->cached && !lane->device->backend->shares_host_memory;
}

static uint64_t narrow_end(const struct chunk_order *order)
{
    return order->narrow_rows >= order->view->row_count
               ? order->view->row_count
               : order->narrow_rows - order->narrow_rows % CHUNK_UNIT;
}

bool chunk_is_narrow(const struct chunk_order *order)
{
    return order->first < narrow_end(order);
}

static bool is_streamed(const struct lane *lane, const struct chunk_order *order)
{
    return is_cached_behind_gpu(lane, order->view->table) && !order->by_candidates &&
           !chunk_is_narrow(order);
}

static bool takes_replaced_rows(const struct lane *lane, const struct chunk_order *order)
{
    return lane->device->backend->shares_host_memory && !order->by_candidates;
}

/* The lowest saved row from `first` on, or else UINT64_MAX. */
static uint64_t next_saved(const struct read_view *view, uint64_t first)
{
    uint64_t lowest = UINT64_MAX;
    for (uint64_t i = 0; i < view->saved.count; i++)
        if (view->saved.numbers[i] >= first)
            lowest = min_u64(lowest, view->saved.numbers[i]);
    return lowest;
}

static uint64_t rows_of_a_copy(const struct lane *lane, uint64_t row_bytes)
{
    const uint64_t bytes = lane->device->backend->shares_host_memory
                               ? HOST_COPY_BYTES
                               : min_u64(lane->scratch->device_bytes / 4, DEVICE_COPY_BYTES);
    const uint64_t rows = bytes / row_bytes;
    return max_u64(rows / CHUNK_UNIT, 1) * CHUNK_UNIT;
}

uint32_t chunk_length(const struct lane *lane, const struct chunk_order *order)
{
    const struct read_view *view = order->view;
    const uint64_t unwritten = view->pinned || takes_replaced_rows(lane, order)
                                   ? UINT64_MAX
                                   : next_saved(view, order->first) - order->first;
    const uint64_t in_place = is_streamed(lane, order) ? 0 : unwritten - unwritten % CHUNK_UNIT;
    const uint64_t end = chunk_is_narrow(order) ? narrow_end(order) : view->row_count;
    uint64_t rows =
        max_u64(in_place, rows_of_a_copy(lane, view->table->host.format.stride + sizeof(uint64_t)));
    if (order->filtered && !order->by_candidates && is_cached_behind_gpu(lane, view->table))
        rows = min_u64(rows, rows_of_a_copy(lane, sizeof(uint64_t)));
    return (uint32_t)min_u64(min_u64(rows, order->most_rows), end - order->first);
}

static void *take(const struct opening *opening, enum memory_kind kind, uint64_t bytes)
{
    return lease_take(opening->lease, kind, bytes, opening->status);
}

static const void *column_of(const struct opening *opening, enum column column)
{
    return residency_column(residency_on(opening->table, opening->lane->device), column);
}

/* A saved row's place in the chunk, which is not below its count if it lies outside. */
static uint64_t place_of(const struct opening *opening, uint64_t saved)
{
    return opening->order->view->saved.numbers[saved] - opening->chunk->first;
}

/* Puts the saved values back into the chunk's copy of a column. */
static enum status_code put_back(const struct opening *opening, enum column column, void *copy)
{
    const uint8_t *values = opening->order->view->saved.values[column];
    const uint32_t size = opening->order->view->widths[column];
    const uint64_t saved_count = opening->order->view->saved.count;
    const uint64_t most = min_u64(saved_count, opening->chunk->count);
    if (!opening->patched)
        return STATUS_OK;
    uint64_t *places = take(opening, MEMORY_PINNED, most * sizeof *places);
    uint8_t *staged = places ? take(opening, MEMORY_PINNED, most * size) : NULL;
    if (!staged)
        return opening->status->code;
    uint64_t count = 0;
    for (uint64_t i = 0; i < saved_count; i++) {
        if (place_of(opening, i) >= opening->chunk->count)
            continue;
        memcpy(staged + count * size, values + i * size, size);
        places[count++] = place_of(opening, i);
    }
    const struct row_copy scatter = {.to = copy,
                                     .to_rows = places,
                                     .to_count = opening->chunk->count,
                                     .from = staged,
                                     .from_count = count,
                                     .count = count,
                                     .stride = size};
    opening->lane->ops->copy_rows(opening->lane->stream, &scatter);
    return STATUS_OK;
}

static enum status_code open_rows(const struct opening *opening)
{
    const struct table *table = opening->table;
    struct chunk *chunk = opening->chunk;
    const uint32_t stride = table->host.format.stride;
    const bool at_hand = table_has_rows_at_hand(table);
    const bool patches = opening->patched && at_hand;
    chunk->rows = at_hand ? (const uint8_t *)column_of(opening, COLUMN_ROWS) + chunk->first * stride
                          : opening->order->window;
    if (patches && takes_replaced_rows(opening->lane, opening->order)) {
        const struct row_copies *saved = &opening->order->view->saved;
        chunk->replaced =
            (struct replaced_rows){saved->numbers, saved->values[COLUMN_ROWS], saved->count};
        return STATUS_OK;
    }
    chunk->is_far = !patches && at_hand && is_cached_behind_gpu(opening->lane, table) &&
                    chunk_is_narrow(opening->order);
    if (!patches && !is_streamed(opening->lane, opening->order))
        return STATUS_OK;
    /* A plain copy cannot read across two pinned pieces of the host tier. */
    const struct row_copy copy = {.to =
                                      take(opening, MEMORY_DEVICE, (uint64_t)chunk->count * stride),
                                  .to_count = chunk->count,
                                  .from = chunk->rows,
                                  .from_count = chunk->count,
                                  .count = chunk->count,
                                  .stride = stride};
    if (!copy.to)
        return opening->status->code;
    opening->lane->ops->copy_rows(opening->lane->stream, &copy);
    chunk->rows = copy.to;
    chunk->has_saved_rows = patches;
    return patches ? put_back(opening, COLUMN_ROWS, copy.to) : STATUS_OK;
}

static enum status_code open_tags(const struct opening *opening)
{
    const struct table *table = opening->table;
    struct chunk *chunk = opening->chunk;
    const uint64_t *tags = column_of(opening, COLUMN_TAGS);
    if (opening->order->view->widths[COLUMN_TAGS] == 0 || !opening->order->filtered)
        return STATUS_OK;
    chunk->tags = tags + chunk->first;
    if (!opening->patched && !is_cached_behind_gpu(opening->lane, table))
        return STATUS_OK;
    uint64_t *copy = take(opening, MEMORY_DEVICE, chunk->count * sizeof *copy);
    if (!copy)
        return opening->status->code;
    opening->lane->ops->copy(opening->lane->stream, copy, chunk->tags, chunk->count * sizeof *copy);
    chunk->tags = copy;
    return put_back(opening, COLUMN_TAGS, copy);
}

static enum status_code upload_skip(const struct opening *opening, const uint32_t *bitmap)
{
    struct chunk *chunk = opening->chunk;
    const uint64_t bytes = bitmap_words(chunk->count) * sizeof *bitmap;
    uint32_t *staged = take(opening, MEMORY_PINNED, bytes);
    uint32_t *copy = staged ? take(opening, MEMORY_DEVICE, bytes) : NULL;
    if (!copy)
        return opening->status->code;
    memcpy(staged, bitmap + chunk->first / 32, bytes);
    const bool holds_saved_rows =
        opening->patched && chunk->replaced.count == 0 && !opening->order->by_bounds;
    for (uint64_t i = 0; holds_saved_rows && i < opening->order->view->saved.count; i++)
        if (place_of(opening, i) < chunk->count)
            bitmap_put(staged, place_of(opening, i), false);
    opening->lane->ops->copy(opening->lane->stream, copy, staged, bytes);
    chunk->skip = copy;
    return STATUS_OK;
}

static enum status_code open_skip(const struct opening *opening)
{
    const struct table *table = opening->table;
    if (table->cached && opening->order->by_candidates)
        return STATUS_OK;
    if (opening->order->view->skip)
        return upload_skip(opening, opening->order->view->skip);
    const uint32_t *deleted = column_of(opening, COLUMN_DELETED);
    if (deleted && is_cached_behind_gpu(opening->lane, table))
        return upload_skip(opening, deleted);
    opening->chunk->skip = deleted ? deleted + opening->chunk->first / 32 : NULL;
    return STATUS_OK;
}

enum status_code chunk_open(const struct lane *lane, const struct chunk_order *order,
                            struct lease *lease, struct chunk *chunk, struct status *status)
{
    *chunk = (struct chunk){.first = order->first, .count = chunk_length(lane, order)};
    if (chunk->count == 0)
        return STATUS_OK;
    const struct opening opening = {
        .lane = lane,
        .order = order,
        .table = order->view->table,
        .lease = lease,
        .chunk = chunk,
        .status = status,
        .patched = next_saved(order->view, order->first) - order->first < chunk->count,
    };
    TRY(open_rows(&opening));
    TRY(open_tags(&opening));
    return open_skip(&opening);
}
