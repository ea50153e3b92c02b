/* Floors: the plainest code that moves the same bytes, on either backend. They check nothing. */
#ifndef HOTROW_BENCH_FLOORS_H
#define HOTROW_BENCH_FLOORS_H

#include "tests/bench/bench.h"
#include "tests/bench/cuda/floors.h"

/* Times one read of 16-byte aligned memory, and reports it as the floor "read once". */
enum status_code floor_time_read(struct bench *bench, const void *memory, size_t bytes,
                                 double *median_us);

/* These put work on bench->stream. */
void floor_gather(struct bench *bench, const struct floor_feature *feature);
void floor_bags(struct bench *bench, const struct floor_feature *features, uint32_t count);

/* Device memory in use by every process; 0 on the CPU backend. */
uint64_t floor_gpu_bytes_used(const struct bench *bench);

#endif
