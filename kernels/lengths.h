/* Turning a jagged batch's lengths into offsets, where the lengths lie. */
#ifndef HOTROW_KERNELS_LENGTHS_H
#define HOTROW_KERNELS_LENGTHS_H

#include <string.h>

#include "kernels/lookup.h"
#include "kernels/span.h"

/* Each length is read once. One that is negative or wider than 32 bits counts as UINT32_MAX, so the
 * totals tell whether the offsets, which are cut to 32 bits, can be used. */
struct length_sums {
    struct integers lengths; /* as many for each part */
    uint32_t parts;
    uint32_t *offsets; /* for each part 0, and then the end of each of its bags */
    uint64_t *totals;  /* one a part */
};

PORTABLE uint64_t length_counted(int64_t length)
{
    return min_u64((uint64_t)length, UINT32_MAX);
}

static inline struct integers integers_of(const struct tensor *tensor)
{
    const struct integers integers = {tensor->data, (uint32_t)tensor->shape[0],
                                      (uint32_t)dtype_size(tensor->dtype)};
    return integers;
}

/* On the host the lengths need not be aligned. */
static inline int64_t length_on_host(struct integers lengths, uint64_t at)
{
    const uint8_t *bytes = (const uint8_t *)lengths.data;
    int32_t narrow;
    int64_t wide;
    if (lengths.size == sizeof narrow) {
        memcpy(&narrow, SPAN_ROW(bytes, at, lengths.count, sizeof narrow), sizeof narrow);
        return narrow;
    }
    memcpy(&wide, SPAN_ROW(bytes, at, lengths.count, sizeof wide), sizeof wide);
    return wide;
}

static inline void length_sums_on_host(struct length_sums job)
{
    const uint64_t bags = job.lengths.count / job.parts;
    for (uint64_t part = 0; part < job.parts; part++) {
        uint32_t *offsets = SPAN_ROW(job.offsets, part, job.parts, bags + 1);
        uint64_t total = 0;
        offsets[0] = 0;
        for (uint64_t bag = 0; bag < bags; bag++) {
            total += length_counted(length_on_host(job.lengths, part * bags + bag));
            offsets[bag + 1] = (uint32_t)total;
        }
        SPAN(job.totals, part, job.parts) = total;
    }
}

/* Turns the totals of the parts, from `starts[1]` on, into where each part's ids start. Returns
 * where the last one's end. */
static inline uint64_t length_totals_to_starts(uint64_t *starts, uint64_t parts)
{
    starts[0] = 0;
    for (uint64_t part = 0; part < parts; part++)
        starts[part + 1] += starts[part];
    return starts[parts];
}

#endif
