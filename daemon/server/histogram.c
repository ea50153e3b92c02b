#include "daemon/server/histogram.h"

enum {
    STEPS = 1 << HISTOGRAM_STEP_BITS,
};

void histogram_add(struct histogram *histogram, uint64_t nanoseconds)
{
    const unsigned shift = 63 - HISTOGRAM_STEP_BITS - __builtin_clzll(nanoseconds | STEPS);
    histogram->buckets[(uint64_t)shift * STEPS + (nanoseconds >> shift)]++;
    histogram->count++;
}

static double bucket_middle(unsigned bucket)
{
    const unsigned shift = bucket < STEPS ? 0 : bucket / STEPS - 1;
    const uint64_t first = (uint64_t)(bucket - shift * STEPS) << shift;
    return (double)first + (double)((UINT64_C(1) << shift) - 1) / 2;
}

double histogram_quantile_us(const struct histogram *histogram, double quantile)
{
    uint64_t seen = 0;
    for (unsigned bucket = 0; histogram->count > 0 && bucket < HISTOGRAM_BUCKETS; bucket++) {
        seen += histogram->buckets[bucket];
        if (seen > 0 && (double)seen >= quantile * (double)histogram->count)
            return bucket_middle(bucket) / 1000;
    }
    return 0;
}
