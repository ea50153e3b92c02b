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

/* Hits on one line write the same values side by side. */
#ifdef __CUDA_ARCH__
#define RELAXED_LOAD(place) (*(place))
#define RELAXED_STORE(place, value) (*(place) = (value))
#else
#define RELAXED_LOAD(place) __atomic_load_n(place, __ATOMIC_RELAXED)
#define RELAXED_STORE(place, value) __atomic_store_n(place, value, __ATOMIC_RELAXED)
#endif

PORTABLE struct index_entry index_entry_load(const struct index_entry *entry)
{
#ifdef __CUDA_ARCH__
    return *entry;
#else
    const struct index_entry loaded = {entry->id, entry->table, RELAXED_LOAD(&entry->word)};
    return loaded;
#endif
}

PORTABLE bool index_entry_holds(struct index_entry entry, uint32_t table, uint64_t id)
{
    return (entry.id == id) & (entry.table == table) & (entry.word >> 31);
}

PORTABLE bool index_ends_at(const struct index_entry *bucket)
{
    bool ends = false;
    for (uint32_t way = 0; way < INDEX_BUCKET; way++)
        ends |= bucket[way].table == INDEX_END;
    return ends;
}

/* A word, and where it lies. */
struct found_word {
    uint32_t word;
    uint32_t *place;
};

/* The key's word if it is present, or else 0. A whole bucket is read before any of it is compared,
 * so that its loads overlap. */
PORTABLE struct found_word index_seek(struct index_view index, uint32_t table, uint64_t id)
{
    const uint64_t home = index_home(index, table, id);
    uint32_t word = 0;
    uint32_t distance = 0;
    for (uint32_t at = 0; word == 0 && at < INDEX_WINDOW; at += INDEX_BUCKET) {
        const struct index_entry *bucket =
            SPAN_RANGE(index.entries, home + at, INDEX_BUCKET, index_size(index.buckets));
        for (uint32_t way = 0; way < INDEX_BUCKET; way++) {
            const struct index_entry entry = index_entry_load(&bucket[way]);
            const bool found = index_entry_holds(entry, table, id);
            word = found ? entry.word : word;
            distance = found ? at + way : distance;
        }
#ifndef __CUDA_ARCH__
        if (word == 0 && index_ends_at(bucket))
            break;
#endif
    }
    const struct found_word found = {word, &index.entries[home + distance].word};
    return found;
}

PORTABLE uint32_t index_find(struct index_view index, uint32_t table, uint64_t id)
{
    return index_seek(index, table, id).word;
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

/* Where a word of an overlay's index leads. */
PORTABLE uint64_t locate_overlay_word(const struct overlay_view *overlay, uint32_t word)
{
    const uint64_t row = word & ~WORD_PRESENT;
    return row < overlay->row_count ? LOCATION_HOST | LOCATION_OVERLAID | row : LOCATION_MISSING;
}

/* LOCATION_MISS for an id that the overlay lacks. It reads an entry at a time, so that the kernels
 * which nearly never come here need no more registers for it. */
PORTABLE uint64_t locate_in_overlay(const struct overlay_view *overlay, uint64_t id)
{
    const struct index_view index = overlay->index;
    const struct index_entry *entry = SPAN_RANGE(index.entries, index_home(index, OVERLAY_TAG, id),
                                                 INDEX_WINDOW, index_size(index.buckets));
    for (const struct index_entry *end = entry + INDEX_WINDOW; entry < end; entry++) {
        const struct index_entry loaded = *entry;
        if (loaded.table == INDEX_END)
            break;
        if (loaded.id == id)
            return locate_overlay_word(overlay, loaded.word);
    }
    return LOCATION_MISS;
}

/* All that comes before the table itself. LOCATION_MISS for an id to look for there. */
PORTABLE uint64_t locate_first(uint64_t id_count, const struct overlay_view *overlay, int64_t id)
{
    const uint64_t bounds = locate_bounds_of(id_count, id);
    return __builtin_expect(overlay != NULL, 0) && bounds == LOCATION_MISS
               ? locate_in_overlay(overlay, (uint64_t)id)
               : bounds;
}

/* Where a word leads. A hit is noted for the cache policy. */
PORTABLE uint64_t locate_word(const struct table_view *table, struct found_word found)
{
    if (!(found.word & WORD_PRESENT))
        return table->touched ? LOCATION_MISS : LOCATION_MISSING;
    if (!table->touched)
        return LOCATION_ROW | (found.word & ~WORD_PRESENT);
    const uint32_t line = found.word & WORD_LINE;
    if (!(found.word & WORD_TOUCHED)) {
        RELAXED_STORE(found.place, found.word | WORD_TOUCHED);
        RELAXED_STORE(&SPAN(table->touched, line, table->row_count), 1);
    }
    return LOCATION_ROW | line;
}

/* Finds an id that is within bounds, in a table that has no index. */
PORTABLE uint64_t locate_dense(const struct table_view *table, uint64_t id)
{
    if (table->slots) {
        uint32_t *slot = &SPAN(table->slots, id, table->id_count);
        const struct found_word found = {RELAXED_LOAD(slot), slot};
        return locate_word(table, found);
    }
    const bool deleted =
        table->deleted &&
        SPAN(table->deleted, id / 32, bitmap_words(table->id_count)) >> id % 32 & 1U;
    return deleted ? LOCATION_MISSING : LOCATION_ROW | id;
}

/* Finds an id that is within bounds. */
PORTABLE uint64_t locate_key(const struct table_view *table, uint64_t id)
{
    if (!table->slots && table->index.entries)
        return locate_word(table, index_seek(table->index, table->tag, id));
    return locate_dense(table, id);
}

/* The location of a feature's id, saved or found now. `overlay` is its table's, so that a kernel
 * which knows that there is none has no code for one. */
PORTABLE uint64_t locate_id(const struct gather_feature *feature,
                            const struct overlay_view *overlay, uint64_t position)
{
    if (feature->locations)
        return SPAN(feature->locations, position, feature->ids.count);
    const int64_t id = integers_at(feature->ids, position);
    const uint64_t first = locate_first(feature->table.id_count, overlay, id);
    return first == LOCATION_MISS ? locate_key(&feature->table, (uint64_t)id) : first;
}

/* The row at a location, or NULL where it reads as zeros. */
PORTABLE const uint8_t *locate_row(const struct table_view *table, uint64_t location)
{
    const uint64_t number = location & LOCATION_NUMBER;
    if (location & LOCATION_ROW)
        return SPAN_ROW(table->rows, number, table->row_count, table->format.stride);
    if (table->overlay && (location & LOCATION_OVERLAID))
        return SPAN_ROW(table->overlay->rows, number, table->overlay->row_count,
                        table->format.stride);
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
