/* Lookups that always miss, with a full cache, so that each row also evicts one. */
#include "tests/bench/cases/cache_misses.h"

#include <math.h>

#include "tests/bench/batch.h"

static struct {
    struct bench_engine engine;
    struct bench_table table;
    unsigned row_bits;
    uint64_t drawn;
} cold;

static double large_rate = NAN;

double cache_misses_rate(void)
{
    return large_rate;
}

/* A permutation, so no row comes again until all the others have. */
static void draw_new(const struct batch *batch, uint32_t feature, uint64_t serial, int64_t *rows)
{
    (void)batch;
    (void)feature;
    for (int round = 0; round < 3; round++) {
        serial = serial * UINT64_C(0x9e3779b97f4a7c15) % cold.table.rows;
        serial ^= serial >> cold.row_bits / 2;
    }
    *rows = (int64_t)serial;
}

static enum status_code open_batch(struct bench *bench, uint32_t ids, struct batch *batch)
{
    *batch = (struct batch){.engine = &cold.engine,
                            .features = {{&cold.table, 1, NULL}},
                            .feature_count = 1,
                            .samples = ids,
                            .draw = draw_new,
                            .serial = cold.drawn};
    TRY(batch_host_rows(bench, &cold.engine, &cold.table, &batch->features[0].floor_rows));
    return batch_open(bench, batch);
}

static enum status_code load_table(struct bench *bench)
{
    cold.row_bits = bench->small ? 16 : 26;
    cold.drawn = 0;
    cold.table = (struct bench_table){
        .name = "cold",
        .rows = UINT64_C(1) << cold.row_bits,
        .dim = FLOOR_DIM,
        .row_type = ROW_FLOAT16,
        .cache_rows = bench->small ? 4096 : 1 << 21,
    };
    TRY(bench_engine_open(bench, 0, &cold.engine));
    TRY(bench_table_load(bench, &cold.engine, &cold.table));
    struct batch batch;
    TRY(open_batch(bench, (uint32_t)cold.table.cache_rows / 8, &batch));
    while (batch.serial < 2 * cold.table.cache_rows) {
        TRY(batch_refresh(bench, &batch));
        TRY(batch_lookup(bench, &batch));
    }
    cold.drawn = batch.serial;
    return STATUS_OK;
}

static enum status_code time_misses(struct bench *bench, uint32_t ids, double *rate)
{
    struct engine_stats before;
    struct engine_stats after;
    struct batch batch;
    double ours;
    double floor;
    TRY(open_batch(bench, bench->small ? ids / 256 : ids, &batch));
    TRY(bench_engine_stats(bench, &cold.engine, &before));
    const struct stage_times stages_before = inspect_stage_times(cold.engine.engine);
    TRY(batch_time_engine(bench, &batch, &ours));
    TRY(bench_engine_stats(bench, &cold.engine, &after));
    const struct stage_times stages_after = inspect_stage_times(cold.engine.engine);
    const double asked = (double)(batch.serial - cold.drawn);
    TRY(batch_time_floor(bench, &batch, "plain gather from pinned memory", &floor));
    cold.drawn = batch.serial;

    /* A long run goes round the table, and may then hit. Only misses count towards the rate. */
    const double missed = bench_engine_counted(&before, &after, COUNTER_MISSES) / asked;
    const double evicted = bench_engine_counted(&before, &after, COUNTER_EVICTIONS) / asked;
    const double floor_rate = batch.samples / floor;
    *rate = missed * batch.samples / ours;
    bench_figure(bench, "ids that missed", 100 * missed, "%");
    bench_figure(bench, "ids that evicted a row", 100 * evicted, "%");
    bench_engine_stages(bench, &stages_before, &stages_after, asked / batch.samples);
    bench_figure(bench, "misses served", *rate, "M rows/s");
    bench_figure(bench, "the plain gather", floor_rate, "M rows/s");
    bench_at_least(bench, "speed over the plain gather's", *rate / floor_rate, 2, "x");
    return STATUS_OK;
}

BENCH_CASE(small, .name = "cache/misses-32k", .summary = "32,768 distinct misses of a 16 GiB table",
           .setup = load_table, .gpu_sized = true, .host_gib = 40, .gpu_gib = 4)
{
    double rate;
    return time_misses(bench, 1 << 15, &rate);
}

BENCH_CASE(large, .name = "cache/misses-256k",
           .summary = "262,144 distinct misses of a 16 GiB table", .setup = load_table,
           .gpu_sized = true, .host_gib = 40, .gpu_gib = 4)
{
    return time_misses(bench, 1 << 18, &large_rate);
}
