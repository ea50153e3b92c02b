/* Probes an index for many keys at once. */
#include "kernels/cpu/interface.h"
#include "kernels/locate.h"

#define KEYS_AHEAD 8

/* Keys that their first bucket leaves open are put off, so that no branch depends on one key. */
void probe_keys(struct index_view index, uint32_t table, const uint64_t *ids, uint32_t count,
                uint32_t *words)
{
    const struct index_entry *buckets[PROBE_MOST_KEYS];
    uint32_t open[PROBE_MOST_KEYS];
    uint32_t open_count = 0;
    for (uint32_t i = 0; i < count; i++) {
        buckets[i] = SPAN_RANGE(index.entries, index_home(index, table, ids[i]), INDEX_BUCKET,
                                index_size(index.buckets));
        __builtin_prefetch(buckets[i], 0, 2);
    }
    for (uint32_t i = 0; i < count; i++) {
        uint32_t word = 0;
        bool ends = false;
        __builtin_prefetch(buckets[min_u64(i + KEYS_AHEAD, count - 1)]);
#pragma GCC unroll 4
        for (uint32_t way = 0; way < INDEX_BUCKET; way++) {
            const struct index_entry entry = index_entry_load(&buckets[i][way]);
            word |= entry.word & -(uint32_t)index_entry_holds(entry, table, ids[i]);
            ends |= entry.table == INDEX_END;
        }
        const bool is_open = (word == 0) & !ends;
        __builtin_prefetch(buckets[i] + (size_t)is_open * INDEX_BUCKET);
        words[i] = word;
        open[open_count] = i;
        open_count += is_open;
    }
    for (uint32_t i = 0; i < open_count; i++)
        words[open[i]] = index_find(index, table, ids[open[i]]);
}
