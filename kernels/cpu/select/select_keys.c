/* Radix select and sort of 64-bit keys on one thread.
 *
 * Each digit follows the range of the keys that are left, so keys that lie close together still
 * spread over the bins, and no input needs more than eight digits. */
#include "kernels/cpu/cpu.h"

#include <string.h>

#include "common/base/portable.h"

#define BIN_COUNT 256
#define FEW_KEYS 24

struct histogram {
    uint64_t high; /* the best key: bin 0 starts there, and later bins are worse */
    unsigned shift;
    uint32_t bins[BIN_COUNT];
};

static uint32_t bin_of(const struct histogram *histogram, uint64_t key)
{
    return (uint32_t)((histogram->high - key) >> histogram->shift);
}

/* False if all keys are equal. */
static bool histogram_take(struct histogram *histogram, const uint64_t *keys, uint32_t count)
{
    uint64_t low = UINT64_MAX;
    uint64_t high = 0;
    for (uint32_t i = 0; i < count; i++) {
        low = min_u64(low, keys[i]);
        high = max_u64(high, keys[i]);
    }
    const uint64_t width = (high - low) / BIN_COUNT;
    *histogram = (struct histogram){.high = high, .shift = width ? 64 - __builtin_clzll(width) : 0};
    for (uint32_t i = 0; i < count; i++)
        histogram->bins[bin_of(histogram, keys[i])]++;
    return low < high;
}

/* Brings the keys of the bins before `end` to the front, with no branch to mispredict. */
static void partition(uint64_t *keys, uint32_t count, const struct histogram *histogram,
                      uint32_t end)
{
    uint32_t front = 0;
    for (uint32_t i = 0; i < count; i++) {
        const uint64_t key = keys[i];
        keys[i] = keys[front];
        keys[front] = key;
        front += bin_of(histogram, key) < end;
    }
}

static void insertion_sort(uint64_t *keys, uint32_t count)
{
    for (uint32_t i = 1; i < count; i++) {
        const uint64_t key = keys[i];
        uint32_t at = i;
        for (; at > 0 && keys[at - 1] < key; at--)
            keys[at] = keys[at - 1];
        keys[at] = key;
    }
}

uint64_t keys_select(uint64_t *keys, uint32_t count, uint32_t wanted)
{
    struct histogram histogram;
    while (count > FEW_KEYS && histogram_take(&histogram, keys, count)) {
        uint32_t bin = 0;
        uint32_t above = 0;
        for (; above + histogram.bins[bin] < wanted; bin++)
            above += histogram.bins[bin];
        partition(keys, count, &histogram, bin + 1);
        count = histogram.bins[bin];
        partition(keys, above + count, &histogram, bin);
        keys += above;
        wanted -= above;
    }
    insertion_sort(keys, count);
    return keys[wanted - 1];
}

/* Leaves each key within FEW_KEYS places of its own. */
/* NOLINTNEXTLINE(misc-no-recursion): a level a digit, so at most eight. */
static void sort_roughly(uint64_t *keys, uint32_t count, uint64_t *spare)
{
    struct histogram histogram;
    if (count <= FEW_KEYS || !histogram_take(&histogram, keys, count))
        return;
    uint32_t next[BIN_COUNT];
    for (uint32_t bin = 0, first = 0; bin < BIN_COUNT; first += histogram.bins[bin++])
        next[bin] = first;
    for (uint32_t i = 0; i < count; i++)
        spare[next[bin_of(&histogram, keys[i])]++] = keys[i];
    memcpy(keys, spare, count * sizeof *keys);
    for (uint32_t bin = 0; bin < BIN_COUNT; keys += histogram.bins[bin++])
        sort_roughly(keys, histogram.bins[bin], spare);
}

void keys_sort(uint64_t *keys, uint32_t count, uint64_t *spare)
{
    sort_roughly(keys, count, spare);
    insertion_sort(keys, count);
}
