/* An engine for a case, and tables of random rows that a check can compute again.
 *
 * Every table is a stretch of one endless sequence of values, multiples of 2^-11 in [-1, 1), and
 * its seed says where the stretch starts. The sequence lies in a memory file that grows as needed
 * and lasts for the run, so that making a table costs one ordinary `load`. */
#ifndef HOTROW_BENCH_TABLES_H
#define HOTROW_BENCH_TABLES_H

#include "daemon/engine/engine.h"
#include "tests/bench/bench.h"
#include "tests/support/engine/inspect.h"

struct bench_engine {
    struct engine *engine;
    struct session *session;
};

struct bench_table {
    const char *name;
    uint64_t rows;
    uint32_t dim;
    enum row_type row_type;
    uint8_t seed;
    enum placement placement;
    uint64_t cache_rows; /* 0 for none of its own */
    bool sparse;         /* row r has the id bench_table_id(r), not r */
    bool tagged;         /* row r has the tags bench_table_tags(r) */
};

/* `gpu_memory` is the budget; 0 for the default. */
enum status_code bench_engine_open(struct bench *bench, uint64_t gpu_memory,
                                   struct bench_engine *engine);
/* The backend and the limits are filled in. */
enum status_code bench_engine_open_with(struct bench *bench, struct engine_config config,
                                        struct bench_engine *engine);
/* Runs a request in the engine's session, and clears its arena: the results that are left are
 * numbers, and what went to `out`. */
enum status_code bench_engine_run(struct bench *bench, const struct bench_engine *engine,
                                  struct request *request);
/* Ends a call's preparation: an empty request wakes the thread that serves this kind, which under
 * load would not have gone to sleep. */
void bench_engine_wake(const struct bench_engine *engine, enum request_kind kind);
/* The lists last until the case ends. */
enum status_code bench_engine_stats(struct bench *bench, const struct bench_engine *engine,
                                    struct engine_stats *stats);

/* Each counter, summed over the tables. */
enum status_code bench_engine_counters(struct bench *bench, const struct bench_engine *engine,
                                       uint64_t counters[COUNTER_COUNT]);

/* What a counter gained between two readings of the same tables. */
double bench_engine_counted(const struct engine_stats *before, const struct engine_stats *after,
                            enum counter counter);
/* Reports the mean time that some batches spent in each stage of the cache pipeline. */
void bench_engine_stages(struct bench *bench, const struct stage_times *before,
                         const struct stage_times *after, double batches);

/* Writes the file, and makes the request that loads it. That holds until the next file is written.
 */
enum status_code bench_table_write(struct bench *bench, const struct bench_table *table,
                                   struct request *load);
enum status_code bench_table_load(struct bench *bench, const struct bench_engine *engine,
                                  const struct bench_table *table);

/* The same rows as float16, in a plain array on the device. `pointer` is as for bench_alloc(). */
enum status_code bench_table_upload(struct bench *bench, const struct bench_table *table,
                                    void *pointer);

/* Any thread may call the rest. */

/* A row as it was loaded. It is what a float16 or float32 table holds; for what another type holds,
 * pass it through row_encode() and row_decode(). */
void bench_table_row(const struct bench_table *table, uint64_t row, float *values);

static inline int64_t bench_table_id(const struct bench_table *table, uint64_t row)
{
    return (int64_t)(table->sparse ? mix_u64(row + 1) : row);
}

/* Bit b is set in one row of 100 for b = 0, and in every other row, at random, for the rest. */
static inline uint64_t bench_table_tags(uint64_t row)
{
    return mix_u64(~row) << 1 | (mix_u64(row) % 100 == 0);
}

static inline struct tensor bench_device_tensor(enum dtype dtype, void *data, uint64_t count)
{
    return (struct tensor){
        .dtype = dtype, .memory = MEMORY_DEVICE, .rank = 1, .shape = {count}, .data = data};
}

#endif
