#include "daemon/store/host_tier.h"

#include "kernels/locate.h"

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
    return (struct host_shape){host->capacity, host->deleted.base != NULL, host->tags.base != NULL};
}

uint64_t host_tier_bytes(const struct host_tier *host)
{
    return host->rows.bytes + host->deleted.bytes + host->tags.bytes + host->ids.bytes +
           host->index.pages.bytes;
}

typedef enum status_code grow_pages(struct pages *pages, struct backend *backend, uint64_t bytes,
                                    struct status *status);

static enum status_code grow_each(struct host_tier *host, struct host_shape shape, grow_pages *grow,
                                  struct backend *backend, struct status *status)
{
    const uint64_t rows = shape.capacity;
    TRY(grow(&host->rows, backend, rows * host->format.stride, status));
    if (shape.deleted)
        TRY(grow(&host->deleted, backend, bitmap_words(rows) * sizeof(uint32_t), status));
    if (shape.tags)
        TRY(grow(&host->tags, backend, rows * sizeof(uint64_t), status));
    if (host->sparse)
        TRY(grow(&host->ids, backend, rows * sizeof(uint64_t), status));
    return STATUS_OK;
}

enum status_code host_tier_grow(struct host_tier *host, struct host_shape shape,
                                struct backend *backend, struct status *status)
{
    return grow_each(host, shape, pages_grow, backend, status);
}

enum status_code host_tier_grow_ahead(struct host_tier *host, struct host_shape shape,
                                      struct backend *backend, struct status *status)
{
    return grow_each(host, shape, pages_grow_in_place, backend, status);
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

void host_tier_foresee(const struct host_tier *host, uint64_t id)
{
    if (host->sparse)
        __builtin_prefetch(
            &host->index.view.entries[index_home(host->index.view, HOST_INDEX_TAG, id)]);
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
