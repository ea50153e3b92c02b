#include "daemon/store/host/host_tier.h"

#include <string.h>

#include "kernels/locate.h"

#define PREFETCH_DISTANCE 16

void host_tier_init(struct host_tier *host, struct row_format format, bool sparse)
{
    const struct pages empty = {.elastic = sparse};
    *host = (struct host_tier){.format = format,
                               .sparse = sparse,
                               .rows = empty,
                               .deleted = empty,
                               .tags = empty,
                               .ids = empty,
                               .first_deleted = ROW_NONE};
}

struct host_shape host_tier_shape(const struct host_tier *host)
{
    return (struct host_shape){host->capacity, host->deleted.base != NULL, host->tags.base != NULL,
                               host->index.capacity};
}

bool host_tier_has_shape(const struct host_tier *host, struct host_shape shape)
{
    const struct host_shape now = host_tier_shape(host);
    return shape.capacity == now.capacity && shape.deleted == now.deleted &&
           shape.tags == now.tags && shape.keys == now.keys;
}

uint64_t host_tier_bytes(const struct host_tier *host)
{
    return host->rows.bytes + host->deleted.bytes + host->tags.bytes + host->ids.bytes +
           host->index.pages.bytes;
}

struct host_arrays {
    struct pages *pages[HOST_ARRAYS];
    uint64_t bytes[HOST_ARRAYS];
};

static struct host_arrays arrays_of(struct host_tier *host, struct host_shape shape)
{
    const uint64_t rows = shape.capacity;
    return (struct host_arrays){
        {&host->rows, &host->deleted, &host->tags, &host->ids},
        {rows * host->format.stride, shape.deleted ? bitmap_words(rows) * sizeof(uint32_t) : 0,
         shape.tags ? rows * sizeof(uint64_t) : 0, host->sparse ? rows * sizeof(uint64_t) : 0}};
}

static bool is_deleted(const struct host_tier *host, uint64_t row)
{
    return host->deleted_count > 0 && bitmap_get(host_tier_deleted(host), row);
}

enum status_code host_tier_grow(struct host_tier *host, struct host_shape shape,
                                struct backend *backend, struct status *status)
{
    const struct host_arrays arrays = arrays_of(host, shape);
    for (int i = 0; i < HOST_ARRAYS; i++)
        TRY(pages_grow(arrays.pages[i], backend, arrays.bytes[i], status));
    return STATUS_OK;
}

uint64_t host_tier_need(struct host_tier *host, struct host_shape shape)
{
    const struct host_arrays arrays = arrays_of(host, shape);
    uint64_t need = shape.keys == host->index.capacity ? 0 : host_index_bytes(shape.keys);
    for (int i = 0; i < HOST_ARRAYS; i++)
        need += arrays.bytes[i] - min_u64(arrays.pages[i]->bytes, arrays.bytes[i]);
    return need;
}

static void index_rows(const struct host_tier *host, struct host_index *index)
{
    const uint64_t *ids = host_tier_ids(host);
    for (uint64_t row = 0; row < host->row_count; row++) {
        const uint64_t later = ids[min_u64(row + PREFETCH_DISTANCE, host->row_count - 1)];
        __builtin_prefetch(&index->view.entries[index_home(index->view, HOST_INDEX_TAG, later)]);
        if (!is_deleted(host, row))
            host_index_insert(index, ids[row], row);
    }
}

enum status_code host_tier_prepare(struct host_tier *host, struct host_shape shape,
                                   struct host_spares *spares, struct backend *backend,
                                   struct status *status)
{
    const struct host_arrays arrays = arrays_of(host, shape);
    for (int i = 0; i < HOST_ARRAYS; i++)
        TRY(pages_prepare(arrays.pages[i], backend, arrays.bytes[i], &spares->arrays[i], status));
    if (shape.keys == host->index.capacity)
        return STATUS_OK;
    TRY(host_index_build(&spares->index, &host->index, shape.keys, backend, status));
    if (!host->index.view.entries)
        index_rows(host, &spares->index);
    spares->index.shuffle_count = 0;
    return STATUS_OK;
}

bool host_spares_any(const struct host_spares *spares)
{
    bool any = spares->index.pages.base != NULL;
    for (int i = 0; i < HOST_ARRAYS; i++)
        any |= spares->arrays[i].base != NULL;
    return any;
}

void host_tier_switch(struct host_tier *host, struct host_shape shape, struct host_spares *spares)
{
    const struct host_arrays arrays = arrays_of(host, shape);
    for (int i = 0; i < HOST_ARRAYS; i++) {
        if (!spares->arrays[i].base)
            continue;
        const struct pages old = *arrays.pages[i];
        *arrays.pages[i] = spares->arrays[i];
        spares->arrays[i] = old;
    }
    if (spares->index.pages.base) {
        const struct host_index old = host->index;
        host->index = spares->index;
        spares->index = old;
    }
    host->capacity = shape.capacity;
}

void host_tier_trim(struct host_tier *host, struct host_spares *spares, struct backend *backend)
{
    const struct host_arrays arrays = arrays_of(host, host_tier_shape(host));
    for (int i = 0; i < HOST_ARRAYS; i++) {
        pages_trim(&spares->arrays[i], backend, 0);
        pages_free(&spares->arrays[i], backend);
        pages_trim(arrays.pages[i], backend, arrays.bytes[i]);
    }
    pages_free(&spares->index.pages, backend);
}

void host_tier_drop_index(struct host_tier *host, struct backend *backend)
{
    pages_free(&host->index.pages, backend);
    host->index = (struct host_index){0};
}

void host_tier_free(struct host_tier *host, struct backend *backend)
{
    pages_free(&host->rows, backend);
    pages_free(&host->deleted, backend);
    pages_free(&host->tags, backend);
    pages_free(&host->ids, backend);
    pages_free(&host->index.pages, backend);
}

uint64_t host_tier_find(const struct host_tier *host, uint64_t id)
{
    if (host->sparse) {
        const uint32_t word = index_find(host->index.view, HOST_INDEX_TAG, id);
        return word ? word & ~WORD_PRESENT : ROW_NONE;
    }
    const uint32_t *deleted = host_tier_deleted(host);
    return id >= host->row_count || (deleted && bitmap_get(deleted, id)) ? ROW_NONE : id;
}

void host_tier_prefetch(const struct host_tier *host, uint64_t id)
{
    if (host->sparse)
        __builtin_prefetch(
            &host->index.view.entries[index_home(host->index.view, HOST_INDEX_TAG, id)]);
}

uint64_t host_tier_list(const struct host_tier *host, uint64_t *row, uint64_t *ids, uint64_t most)
{
    uint64_t count = 0;
    for (; *row < host->row_count && count < most; ++*row)
        if (!is_deleted(host, *row))
            ids[count++] = host->sparse ? host_tier_ids(host)[*row] : *row;
    return count;
}

uint64_t host_tier_next_row(const struct host_tier *host, uint64_t taken, uint64_t previous)
{
    if (taken >= host->deleted_count)
        return host->row_count + taken - host->deleted_count;
    return taken == 0 ? host->first_deleted : host_tier_ids(host)[previous];
}

uint64_t host_tier_add(struct host_tier *host, uint64_t id, uint64_t row)
{
    if (row < host->row_count) {
        bitmap_put(host_tier_deleted(host), row, false);
        host->deleted_count--;
    }
    if (!host->sparse)
        return 0;
    if (row < host->row_count)
        host->first_deleted = host_tier_ids(host)[row];
    else
        host->row_count++;
    host_tier_ids(host)[row] = id;
    return host_index_insert(&host->index, id, row);
}

uint64_t host_tier_remove(struct host_tier *host, uint64_t id, uint64_t row)
{
    bitmap_put(host_tier_deleted(host), row, true);
    host->deleted_count++;
    if (host->tags.base)
        host_tier_tags(host)[row] = 0;
    if (!host->sparse)
        return 0;
    host_tier_ids(host)[row] = host->first_deleted;
    host->first_deleted = row;
    return host_index_remove(&host->index, id);
}

uint64_t host_tier_move(struct host_tier *host, uint64_t from, uint64_t to)
{
    uint64_t *ids = host_tier_ids(host);
    uint64_t *tags = host_tier_tags(host);
    memcpy(host_tier_row(host, to), host_tier_row(host, from), host->format.stride);
    ids[to] = ids[from];
    if (tags) {
        tags[to] = tags[from];
        tags[from] = 0;
    }
    bitmap_put(host_tier_deleted(host), to, false);
    bitmap_put(host_tier_deleted(host), from, true);
    return host_index_renumber(&host->index, ids[to], to);
}

void host_tier_truncate(struct host_tier *host)
{
    const uint64_t kept = host->row_count - host->deleted_count;
    const uint64_t words = bitmap_words(host->row_count) - kept / 32;
    memset(host_tier_deleted(host) + kept / 32, 0, words * sizeof(uint32_t));
    host->row_count = kept;
    host->deleted_count = 0;
    host->first_deleted = ROW_NONE;
}
