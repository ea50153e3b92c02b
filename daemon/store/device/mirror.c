#include "daemon/store/device/mirror.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/store/device/device.h"
#include "daemon/store/device/spare.h"
#include "daemon/store/table.h"

enum {
    /* Past one row in so many, copying whole columns is faster than picking the rows out. */
    STALE_SHARE = 64,
    LEAST_STALE_ROWS = 1024,
    CACHE_SHARE = 8, /* of the budget, which mirrors leave to the shared caches */
};

struct mirrored {
    struct spare spare;
    uint64_t filled; /* the rows, codes or bytes that it has, apart from stale ones */
};

struct mirrored_sets {
    struct mirrored entries; /* from `filled` on, a code may since have been given out */
    struct mirrored members;
    uint64_t serial; /* of the dictionary */
};

struct mirror {
    pthread_mutex_t mutex; /* guards the arrays */
    struct mirrored columns[MOST_COLUMNS];
    struct mirrored_sets sets[SCHEMA_MOST];

    /* The table's slow lock guards these. */
    uint64_t *stale_rows;
    uint64_t stale_capacity;
    uint64_t stale_count;
    bool is_all_stale;
};

static void lose(struct spare *spare)
{
    ((struct mirrored *)spare)->filled = 0;
}

/* NULL without memory. */
static struct mirror *open_mirror(struct residency *residency)
{
    if (!residency->mirror && (residency->mirror = calloc(1, sizeof *residency->mirror)))
        pthread_mutex_init(&residency->mirror->mutex, NULL);
    return residency->mirror;
}

/* An array keeps its size while that is from `least` to twice `wanted`. */
static void reserve(struct residency *residency, struct mirrored *array, uint64_t least,
                    uint64_t wanted)
{
    struct mirror *mirror = residency->mirror;
    pthread_mutex_lock(&mirror->mutex);
    const uint64_t bytes = array->spare.array.bytes;
    if (bytes > 2 * wanted)
        array->filled = 0;
    pthread_mutex_unlock(&mirror->mutex);
    if (bytes >= least && bytes <= 2 * wanted)
        return;
    if (!array->spare.mutex)
        array->spare = (struct spare){.mutex = &mirror->mutex,
                                      .lost = lose,
                                      .cache_bytes = residency->device->budget.limit / CACHE_SHARE,
                                      .array.elastic = true};
    spare_resize(residency->device, &array->spare, wanted);
}

/* Without memory the list stays as it is, and only overflows sooner. */
static void widen_stale_list(struct mirror *mirror, uint64_t rows)
{
    const uint64_t capacity = max_u64(rows / STALE_SHARE, LEAST_STALE_ROWS);
    if (capacity <= mirror->stale_capacity)
        return;
    uint64_t *wider = reallocarray(mirror->stale_rows, capacity, sizeof *wider);
    mirror->stale_rows = wider ? wider : mirror->stale_rows;
    mirror->stale_capacity = wider ? capacity : mirror->stale_capacity;
}

/* Kernels copy no less than two bytes, so a column of single ones is written in pairs. */
static uint64_t column_bytes(const struct host_tier *host, enum column column, uint64_t rows)
{
    return round_up(rows * host->widths[column], 2);
}

uint64_t mirror_reserve(struct residency *residency, enum column column)
{
    const struct host_tier *host = &residency->table->host;
    const uint64_t least = column_bytes(host, column, host->row_count);
    struct mirror *mirror = open_mirror(residency);
    if (!mirror)
        return 0;
    struct mirrored *own = &mirror->columns[column];
    widen_stale_list(mirror, host->capacity);
    reserve(residency, own, least, column_bytes(host, column, host->capacity));
    pthread_mutex_lock(&mirror->mutex);
    const uint64_t rows = own->spare.array.bytes < least || mirror->is_all_stale ? 0 : own->filled;
    pthread_mutex_unlock(&mirror->mutex);
    return rows;
}

/* A code that is given out later is the lowest free one. */
static uint64_t most_codes(const struct dictionary *sets)
{
    return max_u64(dictionary_code_end(sets), sets->most_count + 1);
}

void mirror_reserve_sets(struct residency *residency, uint32_t attribute,
                         const struct dictionary *sets)
{
    if (!open_mirror(residency))
        return;
    struct mirrored_sets *own = &residency->mirror->sets[attribute];
    const uint64_t entry_bytes = most_codes(sets) * sizeof *sets->entries;
    reserve(residency, &own->entries, entry_bytes, entry_bytes);
    reserve(residency, &own->members, sets->most_bytes, sets->most_bytes);
}

bool mirror_has(struct residency *residency, enum column column)
{
    const struct host_tier *host = &residency->table->host;
    struct mirror *mirror = residency->mirror;
    if (!mirror)
        return false;
    pthread_mutex_lock(&mirror->mutex);
    const bool has_room = mirror->columns[column].spare.array.bytes >=
                          column_bytes(host, column, max_u64(host->row_count, 1));
    pthread_mutex_unlock(&mirror->mutex);
    return has_room;
}

static enum status_code refresh(const struct residency *residency, enum column column,
                                struct uploads uploads)
{
    const struct mirror *mirror = residency->mirror;
    const struct host_tier *host = &residency->table->host;
    const uint32_t width = host->widths[column];
    const uint32_t unit = (uint32_t)column_bytes(host, column, 1);
    const uint64_t end = min_u64(mirror->columns[column].filled, host->row_count);
    uint64_t *places = lease_take(uploads.lease, MEMORY_PINNED,
                                  mirror->stale_count * (sizeof *places + unit), uploads.status);
    if (!places)
        return uploads.status->code;
    uint8_t *values = memset(places + mirror->stale_count, 0, mirror->stale_count * unit);
    uint64_t count = 0;
    for (uint64_t i = 0; i < mirror->stale_count; i++) {
        if (mirror->stale_rows[i] >= end)
            continue;
        places[count] = mirror->stale_rows[i] * width / unit;
        const uint64_t start = places[count] * unit;
        memcpy(values + count++ * unit, host->columns[column].base + start,
               min_u64(unit, host->row_count * width - start));
    }
    gpu_array_scatter(residency->device->backend, uploads.stream,
                      &mirror->columns[column].spare.array, places, values, count, unit);
    return STATUS_OK;
}

enum status_code mirror_hold(struct residency *residency, struct uploads uploads)
{
    struct mirror *mirror = residency->mirror;
    if (!mirror)
        return STATUS_OK;
    pthread_mutex_lock(&mirror->mutex);
    for (int i = 0; i < MOST_COLUMNS; i++) {
        if (mirror->is_all_stale)
            mirror->columns[i].filled = 0;
        if (mirror->columns[i].filled > 0 && mirror->stale_count > 0)
            TRY(refresh(residency, i, uploads));
    }
    mirror->stale_count = 0;
    mirror->is_all_stale = false;
    return STATUS_OK;
}

void mirror_release(struct residency *residency, bool has_failed)
{
    struct mirror *mirror = residency->mirror;
    if (!mirror)
        return;
    mirror->is_all_stale |= has_failed;
    for (int i = 0; has_failed && i < SCHEMA_MOST; i++)
        mirror->sets[i].entries.filled = 0;
    pthread_mutex_unlock(&mirror->mutex);
}

const uint8_t *mirror_column(struct residency *residency, enum column column, uint64_t end,
                             struct stream *stream)
{
    const struct host_tier *host = &residency->table->host;
    struct mirrored *own = residency->mirror ? &residency->mirror->columns[column] : NULL;
    if (!own || own->spare.array.bytes < column_bytes(host, column, end))
        return NULL;
    uint8_t *copy = own->spare.array.data;
    if (own->filled < end) {
        residency->device->backend->ops->copy(stream, copy + own->filled * host->widths[column],
                                              host_tier_value(host, column, own->filled),
                                              (end - own->filled) * host->widths[column]);
        own->filled = end;
    }
    return copy;
}

/* Adds what lies past `codes` and `bytes`, and moves them on. A writer may be adding more. */
static enum status_code upload_sets(const struct backend *backend, const struct dictionary *sets,
                                    struct device_sets to, uint64_t *codes, uint64_t *bytes,
                                    struct uploads uploads)
{
    const uint64_t first = *codes;
    const uint64_t end = dictionary_code_end(sets);
    if (first >= end || (first > CODE_NONE && !dictionary_get(sets, (uint32_t)first).data))
        return STATUS_OK;
    uint64_t *entries =
        lease_take(uploads.lease, MEMORY_PINNED, (end - first) * sizeof *entries, uploads.status);
    if (!entries)
        return uploads.status->code;
    const uint64_t first_byte = *bytes;
    for (uint64_t code = first; code < end; code++) {
        const uint64_t entry = entries[code - first] = sets->entries[code];
        *bytes = max_u64(*bytes, (entry >> DICTIONARY_LENGTH_BITS) +
                                     (entry & ((1U << DICTIONARY_LENGTH_BITS) - 1)));
        *codes += *codes == code && (entry != 0 || code == CODE_NONE);
    }
    backend->ops->copy(uploads.stream, to.entries + first, entries,
                       (end - first) * sizeof *entries);
    backend->ops->copy(uploads.stream, to.members + first_byte, sets->bytes + first_byte,
                       *bytes - first_byte);
    return STATUS_OK;
}

enum status_code mirror_sets(struct residency *residency, uint32_t attribute,
                             const struct dictionary *sets, struct uploads uploads,
                             struct device_sets *copy)
{
    const struct backend *backend = residency->device->backend;
    const uint64_t entry_bytes = most_codes(sets) * sizeof *sets->entries;
    struct mirrored_sets *own = residency->mirror ? &residency->mirror->sets[attribute] : NULL;
    if (own && own->entries.spare.array.bytes >= entry_bytes &&
        own->members.spare.array.bytes >= sets->most_bytes) {
        if (own->serial != sets->serial || own->entries.filled == 0 || own->members.filled == 0)
            own->entries.filled = own->members.filled = 0;
        own->serial = sets->serial;
        *copy = (struct device_sets){own->entries.spare.array.data, own->members.spare.array.data};
        return upload_sets(backend, sets, *copy, &own->entries.filled, &own->members.filled,
                           uploads);
    }
    uint8_t *both =
        lease_take(uploads.lease, MEMORY_DEVICE, entry_bytes + sets->most_bytes, uploads.status);
    if (!both)
        return uploads.status->code;
    *copy = (struct device_sets){(uint64_t *)both, both + entry_bytes};
    return upload_sets(backend, sets, *copy, &(uint64_t){0}, &(uint64_t){0}, uploads);
}

void mirrors_note(struct table *table, const uint64_t *rows, uint64_t count)
{
    for (struct residency *each = table->residencies; each < residencies_end(table); each++) {
        struct mirror *mirror = each->mirror;
        if (!mirror || count == 0)
            continue;
        mirror->is_all_stale |= mirror->stale_count + count > mirror->stale_capacity;
        if (mirror->is_all_stale)
            continue;
        memcpy(mirror->stale_rows + mirror->stale_count, rows, count * sizeof *rows);
        mirror->stale_count += count;
    }
}

void mirror_free(struct residency *residency)
{
    struct mirror *mirror = residency->mirror;
    if (!mirror)
        return;
    for (int i = 0; i < MOST_COLUMNS; i++)
        spare_free(residency->device, &mirror->columns[i].spare);
    for (int i = 0; i < SCHEMA_MOST; i++) {
        spare_free(residency->device, &mirror->sets[i].entries.spare);
        spare_free(residency->device, &mirror->sets[i].members.spare);
    }
    pthread_mutex_destroy(&mirror->mutex);
    free(mirror->stale_rows);
    free(mirror);
    residency->mirror = NULL;
}
