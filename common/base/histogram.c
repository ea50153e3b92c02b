#include "common/base/histogram.h"

enum {
    STEPS = 1 << HISTOGRAM_STEP_BITS,
};

void histogram_add(struct histogram *histogram, uint64_t nanoseconds)
{
    const unsigned shift = 63 - HISTOGRAM_STEP_BITS - __builtin_clzll(nanoseconds | STEPS);
    histogram->buckets[(uint64_t)shift * STEPS + (nanoseconds >> shift)]++;
    histogram->count++;
    histogram->total_ns += nanoseconds;
    if (nanoseconds > histogram->max_ns)
        histogram->max_ns = nanoseconds;
}

void histogram_merge(struct histogram *histogram, const struct histogram *other)
{
    for (unsigned bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++)
        histogram->buckets[bucket] += other->buckets[bucket];
    histogram->count += other->count;
    histogram->total_ns += other->total_ns;
    if (other->max_ns > histogram->max_ns)
        histogram->max_ns = other->max_ns;
}

double histogram_bucket_middle(unsigned bucket)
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
        if (seen == 0 || (double)seen < quantile * (double)histogram->count)
            continue;
        const double middle = histogram_bucket_middle(bucket);
        return (middle < (double)histogram->max_ns ? middle : (double)histogram->max_ns) / 1000;
    }
    return 0;
}
