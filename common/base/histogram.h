/* Durations, counted in buckets that are at most a 64th of their value wide.
 * One thread at a time. Zero is an empty one. */
#ifndef HOTROW_BASE_HISTOGRAM_H
#define HOTROW_BASE_HISTOGRAM_H

#include <stdint.h>

#define HISTOGRAM_STEP_BITS 6
#define HISTOGRAM_BUCKETS ((64 - HISTOGRAM_STEP_BITS + 1) << HISTOGRAM_STEP_BITS)

struct histogram {
    uint64_t count;
    uint64_t total_ns;
    uint64_t max_ns;
    uint64_t buckets[HISTOGRAM_BUCKETS];
};

void histogram_add(struct histogram *histogram, uint64_t nanoseconds);
void histogram_merge(struct histogram *histogram, const struct histogram *other);
/* The middle of a bucket's durations, in nanoseconds. */
double histogram_bucket_middle(unsigned bucket);
/* The middle of the bucket that holds this quantile, from 0 to 1, but no more than the longest
 * duration. An empty histogram gives 0. */
double histogram_quantile_us(const struct histogram *histogram, double quantile);

#endif
