/* The memory targets, which several cases report for the engine that they have just used. */
#ifndef HOTROW_BENCH_FOOTPRINT_H
#define HOTROW_BENCH_FOOTPRINT_H

#include "tests/bench/tables.h"

/* The whole process's resident set, the harness's own buffers included, against the tables' rows.
 */
enum status_code footprint_host(struct bench *bench, const struct bench_engine *engine);

/* For an engine whose cached tables all use the same lines. */
enum status_code footprint_bookkeeping(struct bench *bench, const struct bench_engine *engine);

/* `used_before` is floor_gpu_bytes_used() from just before the engine was opened. The CPU backend
 * has only the engine's own count. */
enum status_code footprint_gpu(struct bench *bench, const struct bench_engine *engine,
                               uint64_t used_before);

#endif
