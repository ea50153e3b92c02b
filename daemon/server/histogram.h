/* Durations, counted in buckets that are at most a sixteenth of their value wide.
 * One thread at a time. Zero is an empty one. */
#ifndef HOTROW_SERVER_HISTOGRAM_H
#define HOTROW_SERVER_HISTOGRAM_H

#include <stdint.h>

#define HISTOGRAM_STEP_BITS 4
#define HISTOGRAM_BUCKETS ((64 - HISTOGRAM_STEP_BITS + 1) << HISTOGRAM_STEP_BITS)

struct histogram {
    uint64_t count;
    uint64_t buckets[HISTOGRAM_BUCKETS];
};

void histogram_add(struct histogram *histogram, uint64_t nanoseconds);
/* The middle of the bucket that holds this quantile, from 0 to 1. An empty histogram gives 0. */
double histogram_quantile_us(const struct histogram *histogram, double quantile);

#endif
