/* From an id to its location, and from a location to its row: the rules that both backends share.
 */
#ifndef HOTROW_KERNELS_LOCATE_H
#define HOTROW_KERNELS_LOCATE_H

#include "kernels/lookup.h"
#include "kernels/span.h"

PORTABLE int64_t integers_at(struct integers integers, uint64_t position)
{
    const int32_t *narrow = (const int32_t *)integers.data;
    const int64_t *wide = (const int64_t *)integers.data;
    return integers.size == 4 ? SPAN(narrow, position, integers.count)
                              : SPAN(wide, position, integers.count);
}

/* The key's word if it is present, or else 0. A whole bucket is read before any of it is compared,
 * so that its loads overlap. */
PORTABLE uint32_t index_find(struct index_view index, uint32_t table, uint64_t id)
{
    const uint64_t home = index_home(index, table, id);
    uint32_t word = 0;
    for (uint64_t at = home; word == 0 && at < home + INDEX_WINDOW; at += INDEX_BUCKET) {
        const struct index_entry *bucket =
            SPAN_RANGE(index.entries, at, INDEX_BUCKET, index_size(index.buckets));
        for (int way = 0; way < INDEX_BUCKET; way++) {
            const struct index_entry entry = bucket[way];
            const bool found = (entry.id == id) & (entry.table == table) & (entry.word >> 31);
            word = found ? entry.word : word;
        }
    }
    return word;
}

/* The bounds check: LOCATION_PADDING, LOCATION_INVALID, or LOCATION_MISS for an id to look for. */
PORTABLE uint64_t locate_bounds_of(uint64_t id_count, int64_t id)
{
    if (id == ID_PADDING)
        return LOCATION_PADDING;
    return (uint64_t)id >= id_count ? LOCATION_INVALID : LOCATION_MISS;
}

PORTABLE uint64_t locate_bounds(const struct table_view *table, int64_t id)
{
    return locate_bounds_of(table->id_count, id);
}

/* Finds an id that is within bounds. */
PORTABLE uint64_t locate_key(const struct table_view *table, uint64_t id)
{
    uint32_t word;
    if (table->slots)
        word = SPAN(table->slots, id, table->id_count);
    else if (table->index.entries)
        word = index_find(table->index, table->tag, id);
    else if (table->deleted &&
             SPAN(table->deleted, id / 32, bitmap_words(table->id_count)) >> id % 32 & 1U)
        return LOCATION_MISSING;
    else
        return LOCATION_ROW | id;

    if (!(word & WORD_PRESENT))
        return table->touched ? LOCATION_MISS : LOCATION_MISSING;
    return LOCATION_ROW | (word & ~WORD_PRESENT);
}

/* The byte that tells the cache policy of a hit at this location, or NULL if there is none or it
 * is set already. Reading first keeps a hot line's byte from being written again and again. */
PORTABLE uint8_t *locate_untouched(const struct table_view *table, uint64_t location)
{
    if (!table->touched || !(location & LOCATION_ROW))
        return NULL;
    uint8_t *touched = &SPAN(table->touched, location & LOCATION_NUMBER, table->row_count);
#ifdef __CUDA_ARCH__
    return *touched ? NULL : touched;
#else
    return __atomic_load_n(touched, __ATOMIC_RELAXED) ? NULL : touched;
#endif
}

PORTABLE void locate_touch(uint8_t *untouched)
{
    if (!untouched)
        return;
#ifdef __CUDA_ARCH__
    *untouched = 1;
#else
    __atomic_store_n(untouched, 1, __ATOMIC_RELAXED);
#endif
}

/* The location of a feature's id, saved or found now. */
PORTABLE uint64_t locate_id_only(const struct gather_feature *feature, uint64_t position)
{
    if (feature->locations)
        return SPAN(feature->locations, position, feature->ids.count);
    const int64_t id = integers_at(feature->ids, position);
    const uint64_t bounds = locate_bounds(&feature->table, id);
    return bounds == LOCATION_MISS ? locate_key(&feature->table, (uint64_t)id) : bounds;
}

/* The same, and a hit that is found now is noted. */
PORTABLE uint64_t locate_id(const struct gather_feature *feature, uint64_t position)
{
    const uint64_t location = locate_id_only(feature, position);
    if (!feature->locations)
        locate_touch(locate_untouched(&feature->table, location));
    return location;
}

/* The row at a location, or NULL where it reads as zeros. */
PORTABLE const uint8_t *locate_row(const struct table_view *table, uint64_t location)
{
    const uint64_t number = location & LOCATION_NUMBER;
    if (location & LOCATION_ROW)
        return SPAN_ROW(table->rows, number, table->row_count, table->format.stride);
    if (location & LOCATION_HOST)
        return SPAN_ROW(table->host_rows, number, table->host_row_count, table->format.stride);
    return location == LOCATION_INVALID || location == LOCATION_MISSING ? table->fallback : NULL;
}

/* Reads a bag's range among `ids` ids. False if its offsets are at fault; the range is then empty.
 */
PORTABLE bool offsets_bag(struct integers offsets, int64_t ids, bool loose_ends, uint32_t bag,
                          uint32_t *begin, uint32_t *end)
{
    const int64_t first = integers_at(offsets, bag);
    const int64_t last = integers_at(offsets, (uint64_t)bag + 1);
    bool sound = first >= 0 && first <= last && last <= ids;
    if (!loose_ends)
        sound = sound && (bag > 0 || first == 0) && (bag + 2 < offsets.count || last == ids);
    *begin = sound ? (uint32_t)first : 0;
    *end = sound ? (uint32_t)last : 0;
    return sound;
}

PORTABLE bool locate_bag(const struct gather_feature *feature, uint32_t bag, uint32_t *begin,
                         uint32_t *end)
{
    return offsets_bag(feature->offsets, feature->ids.count, feature->loose_ends, bag, begin, end);
}

#endif
