#include "daemon/store/host/host_tier.h"

#include <string.h>

#include "kernels/locate.h"

#define PREFETCH_DISTANCE 16

void host_tier_init(struct host_tier *host, struct row_format format, bool sparse)
{
    static const struct schema no_attributes;
    *host = (struct host_tier){.format = format, .sparse = sparse, .first_deleted = ROW_NONE};
    for (int i = 0; i < VALUE_COLUMNS; i++)
        host->widths[i] = column_width(format, i);
    host_tier_declare(host, &no_attributes);
}

void host_tier_declare(struct host_tier *host, const struct schema *schema)
{
    host->schema = schema;
    host->column_count = column_of_values(schema->total);
    for (uint32_t i = 0; i < schema->total; i++) {
        const enum attribute_type type = schema->items[i].type;
        host->widths[column_of_values(i)] =
            type == ATTRIBUTE_INT ? sizeof(int64_t) : sizeof(uint32_t);
        host->widths[column_of_presence(i)] = attribute_is_number(type);
    }
    for (int i = 0; i < host->column_count; i++)
        host->columns[i].elastic = host->sparse;
}

struct attribute_column host_tier_attribute(const struct host_tier *host, uint32_t attribute)
{
    return (struct attribute_column){.type = host->schema->items[attribute].type,
                                     .values = host->columns[column_of_values(attribute)].base,
                                     .present = host->columns[column_of_presence(attribute)].base,
                                     .strings = host->dictionaries[attribute].strings,
                                     .sets = host->dictionaries[attribute].sets};
}

void host_tier_set_shared(struct host_tier *host, bool shared)
{
    host->columns[COLUMN_ROWS].shared = shared;
    (host->sparse ? &host->index.pages : &host->columns[COLUMN_DELETED])->shared = shared;
}

struct host_shape host_tier_shape(const struct host_tier *host)
{
    struct host_shape shape = {.capacity = host->capacity, .keys = host->index.capacity};
    for (int i = 0; i < COLUMN_COUNT; i++)
        shape.has[i] = host->columns[i].base != NULL;
    return shape;
}

bool host_tier_has_shape(const struct host_tier *host, struct host_shape shape)
{
    const struct host_shape now = host_tier_shape(host);
    return shape.capacity == now.capacity && shape.keys == now.keys &&
           memcmp(shape.has, now.has, sizeof now.has) == 0;
}

uint64_t host_shape_bytes(const struct host_tier *host, struct host_shape shape, enum column column)
{
    if (column < COLUMN_COUNT && !shape.has[column])
        return 0;
    return column == COLUMN_DELETED ? bitmap_words(shape.capacity) * sizeof(uint32_t)
                                    : shape.capacity * host->widths[column];
}

uint64_t host_tier_bytes(const struct host_tier *host)
{
    uint64_t bytes = host->index.pages.bytes + host->slots.bytes;
    for (int i = 0; i < host->column_count; i++)
        bytes += host->columns[i].bytes;
    for (uint32_t i = 0; i < host->schema->total; i++)
        bytes += dictionary_memory(host->dictionaries[i].strings) +
                 dictionary_memory(host->dictionaries[i].sets);
    return bytes;
}

static bool is_deleted(const struct host_tier *host, uint64_t row)
{
    return host->deleted_count > 0 && bitmap_get(host_tier_deleted(host), row);
}

enum status_code host_tier_grow(struct host_tier *host, struct host_shape shape,
                                struct backend *backend, struct status *status)
{
    for (int i = 0; i < host->column_count; i++)
        TRY(pages_grow(&host->columns[i], backend, host_shape_bytes(host, shape, i), status));
    return STATUS_OK;
}

uint64_t host_tier_need(struct host_tier *host, struct host_shape shape)
{
    uint64_t need = shape.keys == host->index.capacity ? 0 : host_index_bytes(shape.keys);
    for (int i = 0; i < host->column_count; i++)
        need += max_u64(host_shape_bytes(host, shape, i), host->columns[i].bytes) -
                host->columns[i].bytes;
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
    for (int i = 0; i < host->column_count; i++)
        TRY(pages_prepare(&host->columns[i], backend, host_shape_bytes(host, shape, i),
                          &spares->columns[i], status));
    /* A client that was cut off may still read the old rows, so the index that it has must never
     * lead beyond them. */
    const struct pages *entries = &host->index.pages;
    if (shape.keys == host->index.capacity && entries->shared &&
        (spares->columns[COLUMN_ROWS].base || !entries->sealed))
        return host_index_copy(&spares->index, &host->index, backend, status);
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
    for (int i = 0; i < MOST_COLUMNS; i++)
        any |= spares->columns[i].base != NULL;
    return any;
}

void host_tier_switch(struct host_tier *host, struct host_shape shape, struct host_spares *spares)
{
    for (int i = 0; i < host->column_count; i++) {
        if (!spares->columns[i].base)
            continue;
        const struct pages old = host->columns[i];
        host->columns[i] = spares->columns[i];
        spares->columns[i] = old;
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
    const struct host_shape shape = host_tier_shape(host);
    for (int i = 0; i < host->column_count; i++) {
        pages_trim(&spares->columns[i], backend, 0);
        pages_free(&spares->columns[i], backend);
        pages_trim(&host->columns[i], backend, host_shape_bytes(host, shape, i));
    }
    pages_free(&spares->index.pages, backend);
}

void host_tier_drop_index(struct host_tier *host, struct backend *backend)
{
    const bool shared = host->index.pages.shared;
    pages_free(&host->index.pages, backend);
    host->index = (struct host_index){.pages.shared = shared};
}

void host_tier_free(struct host_tier *host, struct backend *backend)
{
    for (int i = 0; i < host->column_count; i++)
        pages_free(&host->columns[i], backend);
    for (uint32_t i = 0; i < host->schema->total; i++)
        dictionaries_release(&host->dictionaries[i]);
    pages_free(&host->index.pages, backend);
    pages_free(&host->slots, backend);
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

static void set_slot(const struct host_tier *host, uint64_t id, uint64_t row)
{
    if (host_tier_slots(host))
        host_tier_slots(host)[id] = row == ROW_NONE ? 0 : WORD_PRESENT | (uint32_t)row;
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
    set_slot(host, id, row);
    return host_index_insert(&host->index, id, row);
}

static void mark_deleted(struct host_tier *host, uint64_t row)
{
    bitmap_put(host_tier_deleted(host), row, true);
    for (int i = 0; i < host->column_count; i++)
        if (column_is_cleared(i) && host->columns[i].base)
            memset(host_tier_value(host, i, row), 0, host->widths[i]);
}

void host_tier_vacate(struct host_tier *host, uint64_t row)
{
    if (host->order.kept)
        write_order_remove(host, row);
    mark_deleted(host, row);
    host->deleted_count++;
    if (!host->sparse)
        return;
    host_tier_ids(host)[row] = host->first_deleted;
    host->first_deleted = row;
}

uint64_t host_tier_remove(struct host_tier *host, uint64_t id, uint64_t row)
{
    host_tier_vacate(host, row);
    set_slot(host, id, ROW_NONE);
    return host->sparse ? host_index_remove(&host->index, id) : 0;
}

uint64_t host_tier_move(struct host_tier *host, uint64_t from, uint64_t to)
{
    for (int i = 0; i < host->column_count; i++)
        if (host->widths[i] > 0 && host->columns[i].base)
            memcpy(host_tier_value(host, i, to), host_tier_value(host, i, from), host->widths[i]);
    if (host->order.kept)
        write_order_follow_move(host, to);
    bitmap_put(host_tier_deleted(host), to, false);
    mark_deleted(host, from);
    set_slot(host, host_tier_ids(host)[to], to);
    return host_index_renumber(&host->index, host_tier_ids(host)[to], to);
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
