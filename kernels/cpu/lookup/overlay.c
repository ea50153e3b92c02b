/* Locates ids in a table while a write is applied to it. The write's own ids are taken from its
 * overlay, whatever the table says of them. For all others, each step of the write leaves the table
 * right; see daemon/store/host/host_index.h. */
#include "kernels/attached.h"
#include "kernels/cpu/interface.h"
#include "kernels/locate.h"

static bool has_moved(const struct overlay *overlay, uint64_t moves)
{
#ifndef __SANITIZE_THREAD__ /* which knows no fences */
    atomic_thread_fence(memory_order_acquire);
#endif
    return *overlay->moves != moves;
}

static void probe_table(const struct table_view *table, const struct overlay *overlay,
                        const uint64_t *ids, uint32_t count, uint32_t *words)
{
    uint64_t moves;
    do {
        moves = *overlay->moves;
        probe_keys(table->index, table->tag, ids, count, words);
    } while (has_moved(overlay, moves));
}

static uint64_t locate_overlaid(const struct table_view *table, uint32_t word)
{
    const uint64_t row = word & ~WORD_PRESENT;
    return row < table->host_row_count ? LOCATION_HOST | row : LOCATION_MISSING;
}

/* Turns each id into its location. */
static void locate_window(const struct table_view *table, const struct overlay *overlay,
                          uint64_t *ids, uint32_t count)
{
    uint32_t overlaid[PROBE_MOST_KEYS];
    uint32_t words[PROBE_MOST_KEYS];
    probe_keys(overlay->index, table->tag, ids, count, overlaid);
    if (table->index.entries)
        probe_table(table, overlay, ids, count, words);
    for (uint32_t i = 0; i < count; i++) {
        const uint64_t bounds = locate_bounds(table, (int64_t)ids[i]);
        if (bounds != LOCATION_MISS)
            ids[i] = bounds;
        else if (overlaid[i])
            ids[i] = locate_overlaid(table, overlaid[i]);
        else if (table->index.entries)
            ids[i] = locate_word(table, (struct found_word){words[i], NULL});
        else
            ids[i] = locate_dense(table, ids[i]);
    }
}

void overlay_locate(const struct table_view *table, const struct overlay *overlay,
                    struct integers ids, uint64_t *locations)
{
    for (uint64_t first = 0; first < ids.count; first += PROBE_MOST_KEYS) {
        const uint32_t count = (uint32_t)min_u64(ids.count - first, PROBE_MOST_KEYS);
        for (uint32_t i = 0; i < count; i++)
            locations[first + i] = (uint64_t)integers_at(ids, first + i);
        locate_window(table, overlay, locations + first, count);
    }
}
