/* Lookups that always hit: half of a table's rows, scattered over it, fill its cache. */
#include <inttypes.h>

#include "tests/bench/batch.h"
#include "tests/bench/footprint.h"

enum {
    RUN_ROWS = 256, /* The hot rows are kept, or given up, in runs of this many. */
    WHOLE_PASSES = 3,
    MOST_PASSES = 12,
};

static struct {
    struct bench_engine engine;
    struct bench_table table;
    struct bench_table floor_table; /* as many rows as the cache has, side by side */
    const void *floor_rows;
    uint32_t *runs; /* those that stay cached */
    uint64_t run_count;
} hot;

static int64_t hot_row(uint64_t place)
{
    const uint64_t pair = (uint64_t)hot.runs[place / RUN_ROWS] * RUN_ROWS + place % RUN_ROWS;
    return (int64_t)(2 * pair + mix_u64(pair) % 2);
}

static void draw_in_turn(const struct batch *batch, uint32_t feature, uint64_t serial,
                         int64_t *rows)
{
    (void)batch;
    (void)feature;
    *rows = hot_row(serial % (hot.run_count * RUN_ROWS));
}

static void draw_hot(const struct batch *batch, uint32_t feature, uint64_t serial, int64_t *rows)
{
    (void)batch;
    (void)feature;
    *rows = hot_row(mix_u64(serial) % (hot.run_count * RUN_ROWS));
}

static enum status_code open_batch(struct bench *bench, uint32_t ids, batch_drawer *draw,
                                   struct batch *batch)
{
    *batch = (struct batch){.engine = &hot.engine,
                            .features = {{&hot.table, 1, NULL}},
                            .feature_count = 1,
                            .samples = ids,
                            .draw = draw};
    return batch_open(bench, batch);
}

/* Looks up the next `count` hot rows. */
static enum status_code count_misses(struct bench *bench, struct batch *batch, uint64_t count,
                                     uint64_t *misses)
{
    uint64_t before[COUNTER_COUNT];
    uint64_t after[COUNTER_COUNT];
    TRY(bench_engine_counters(bench, &hot.engine, before));
    for (uint64_t done = 0; done < count; done += batch->samples) {
        TRY(batch_refresh(bench, batch));
        TRY(batch_lookup(bench, batch));
    }
    TRY(bench_engine_counters(bench, &hot.engine, after));
    *misses = after[COUNTER_MISSES] - before[COUNTER_MISSES];
    return STATUS_OK;
}

static enum status_code drop_runs_that_miss(struct bench *bench, struct batch *one_run)
{
    uint64_t kept = 0;
    one_run->serial = 0;
    for (uint64_t run = 0; run < hot.run_count; run++) {
        uint64_t misses;
        TRY(count_misses(bench, one_run, RUN_ROWS, &misses));
        if (misses == 0)
            hot.runs[kept++] = hot.runs[run];
    }
    if (kept < hot.run_count / 2)
        return bench_fail(bench, "only %" PRIu64 " of %" PRIu64 " rows stay cached",
                          kept * RUN_ROWS, hot.run_count * RUN_ROWS);
    hot.run_count = kept;
    return STATUS_OK;
}

/* Ends with a pass over the hot rows that has no miss. */
static enum status_code fill_cache(struct bench *bench)
{
    hot.run_count = hot.table.cache_rows / RUN_ROWS;
    TRY(bench_alloc(bench, MEMORY_HOST, hot.run_count * sizeof *hot.runs, &hot.runs));
    for (uint32_t run = 0; run < hot.run_count; run++)
        hot.runs[run] = run;
    struct batch many;
    struct batch one_run;
    TRY(open_batch(bench, (uint32_t)hot.table.cache_rows / 16, draw_in_turn, &many));
    TRY(open_batch(bench, RUN_ROWS, draw_in_turn, &one_run));
    uint64_t misses = 0;
    for (int pass = 1; pass <= MOST_PASSES; pass++) {
        TRY(count_misses(bench, &many, hot.run_count * RUN_ROWS, &misses));
        if (misses == 0)
            return STATUS_OK;
        if (pass >= WHOLE_PASSES)
            TRY(drop_runs_that_miss(bench, &one_run));
    }
    return bench_fail(bench, "%" PRIu64 " rows still miss after %d passes", misses, MOST_PASSES);
}

static enum status_code load_table(struct bench *bench, bool sparse)
{
    const uint64_t cache_rows = bench->small ? 8192 : 1 << 22;
    hot.floor_table = (struct bench_table){
        .name = "hot", .rows = cache_rows, .dim = FLOOR_DIM, .row_type = ROW_FLOAT16};
    hot.table = hot.floor_table;
    hot.table.rows = 2 * cache_rows;
    hot.table.cache_rows = cache_rows;
    hot.table.sparse = sparse;
    TRY(bench_engine_open(bench, 0, &hot.engine));
    TRY(bench_table_load(bench, &hot.engine, &hot.table));
    TRY(fill_cache(bench));
    return bench_table_upload(bench, &hot.floor_table, &hot.floor_rows);
}

static enum status_code load_dense(struct bench *bench)
{
    return load_table(bench, false);
}

static enum status_code load_sparse(struct bench *bench)
{
    return load_table(bench, true);
}

static enum status_code time_hits(struct bench *bench, uint32_t ids, double target)
{
    uint64_t before[COUNTER_COUNT];
    uint64_t after[COUNTER_COUNT];
    struct batch batch;
    double ours;
    double floor;
    TRY(open_batch(bench, bench->small ? ids / 256 : ids, draw_hot, &batch));
    TRY(bench_engine_counters(bench, &hot.engine, before));
    TRY(batch_time_engine(bench, &batch, &ours));
    TRY(bench_engine_counters(bench, &hot.engine, after));
    const uint64_t hits = after[COUNTER_HITS] - before[COUNTER_HITS];
    if (hits != batch.serial || after[COUNTER_MISSES] != before[COUNTER_MISSES])
        return bench_fail(bench, "%" PRIu64 " ids had %" PRIu64 " hits and %" PRIu64 " misses",
                          batch.serial, hits, after[COUNTER_MISSES] - before[COUNTER_MISSES]);

    batch.features[0] = (struct batch_feature){&hot.floor_table, 1, hot.floor_rows};
    batch.draw = batch_draw_uniform;
    TRY(batch_time_floor(bench, &batch, "plain gather", &floor));
    bench_figure(bench, "cached rows that ids were drawn from", (double)hot.run_count * RUN_ROWS,
                 "");
    bench_at_most(bench, "time over the plain gather's", ours / floor, target, "x");
    return STATUS_OK;
}

static enum status_code report_memory(struct bench *bench)
{
    struct batch batch;
    TRY(open_batch(bench, (uint32_t)hot.table.cache_rows / 64, draw_hot, &batch));
    TRY(batch_refresh(bench, &batch));
    TRY(batch_lookup(bench, &batch));
    TRY(footprint_host(bench, &hot.engine));
    TRY(footprint_bookkeeping(bench, &hot.engine));
    return batch_check(bench, &batch);
}

#define HITS_CASE(identifier, ...)                                                                 \
    BENCH_CASE(identifier, .gpu_sized = true, .host_gib = 8, .gpu_gib = 4, __VA_ARGS__)

HITS_CASE(dense_memory, .name = "cache/hits-dense-memory", .setup = load_dense,
          .summary = "memory with 4,194,304 cached rows of a dense table of 2^23")
{
    return report_memory(bench);
}

HITS_CASE(dense_large, .name = "cache/hits-dense-1m", .setup = load_dense,
          .summary = "1,048,576 dense ids that all hit")
{
    return time_hits(bench, 1 << 20, 1.15);
}

HITS_CASE(dense_small, .name = "cache/hits-dense-64k", .setup = load_dense,
          .summary = "65,536 dense ids that all hit")
{
    return time_hits(bench, 1 << 16, 1.4);
}

HITS_CASE(sparse_memory, .name = "cache/hits-sparse-memory", .setup = load_sparse,
          .summary = "memory with 4,194,304 cached rows of a sparse table of 2^23")
{
    return report_memory(bench);
}

HITS_CASE(sparse_large, .name = "cache/hits-sparse-1m", .setup = load_sparse,
          .summary = "1,048,576 64-bit keys that all hit")
{
    return time_hits(bench, 1 << 20, 1.2);
}

HITS_CASE(sparse_small, .name = "cache/hits-sparse-64k", .setup = load_sparse,
          .summary = "65,536 64-bit keys that all hit")
{
    return time_hits(bench, 1 << 16, 1.4);
}
