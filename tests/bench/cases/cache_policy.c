/* The default policy on public traces, from a cold start. It counts rows, and times nothing. */
#include <inttypes.h>

#include "tests/bench/tables.h"
#include "tests/support/s3fifo.h"
#include "tests/support/trace.h"

enum {
    REQUEST_IDS = 256,
    DIM = 4,
    SMALL_TRACE_IDS = 16384,
};

struct replay {
    struct bench_engine engine;
    struct trace trace; /* row numbers */
    size_t distinct;
    float *out; /* pinned */
};

static void free_trace(struct bench *bench, void *trace)
{
    (void)bench;
    trace_free(trace);
}

static enum status_code look_up(struct bench *bench, const struct replay *replay,
                                const struct bench_table *table, size_t first)
{
    const uint64_t count = min_u64(REQUEST_IDS, replay->trace.count - first);
    const int64_t *rows = replay->trace.ids + first;
    int64_t ids[REQUEST_IDS];
    for (uint64_t i = 0; i < count; i++)
        ids[i] = bench_table_id(table, (uint64_t)rows[i]);
    const struct feature_args feature = {
        .table.name = table->name,
        .ids = {.dtype = DTYPE_INT64, .rank = 1, .shape = {count}, .data = ids},
    };
    struct request request = {.kind = REQUEST_LOOKUP};
    request.args.lookup = (struct lookup_args){
        .features = &feature,
        .feature_count = 1,
        .out = {replay->out, sizeof(float[REQUEST_IDS][DIM]), MEMORY_PINNED},
    };
    TRY(bench_engine_run(bench, &replay->engine, &request));
    for (uint64_t i = 0; i < count; i++) {
        float expected[DIM];
        bench_table_row(table, (uint64_t)rows[i], expected);
        for (int column = 0; column < DIM; column++)
            if (replay->out[i * DIM + column] != expected[column])
                return bench_fail(bench,
                                  "table \"%s\" gave a wrong row for id %" PRIu64 " of the trace",
                                  table->name, first + i);
    }
    return STATUS_OK;
}

static enum status_code count_fetched(struct bench *bench, const struct replay *replay,
                                      uint64_t cache_rows, bool sparse, uint64_t *fetched)
{
    const struct bench_table table = {.name = sparse ? "sparse" : "dense",
                                      .rows = replay->distinct,
                                      .dim = DIM,
                                      .row_type = ROW_FLOAT32,
                                      .cache_rows = cache_rows,
                                      .sparse = sparse};
    uint64_t before[COUNTER_COUNT];
    uint64_t after[COUNTER_COUNT];
    TRY(bench_table_load(bench, &replay->engine, &table));
    TRY(bench_engine_counters(bench, &replay->engine, before));
    for (size_t first = 0; first < replay->trace.count; first += REQUEST_IDS)
        TRY(look_up(bench, replay, &table, first));
    TRY(bench_engine_counters(bench, &replay->engine, after));
    *fetched = after[COUNTER_FETCHED] - before[COUNTER_FETCHED];
    if (*fetched < replay->distinct)
        return bench_fail(bench, "%" PRIu64 " rows were fetched for %zu distinct ids", *fetched,
                          replay->distinct);
    return STATUS_OK;
}

static enum status_code compare_policies(struct bench *bench, const char *file, unsigned id_bytes,
                                         uint64_t cache_rows)
{
    struct replay *replay;
    TRY(bench_alloc(bench, MEMORY_HOST, sizeof *replay, &replay));
    TRY(trace_read(bench_data_path(file), id_bytes, &replay->trace, &bench->status));
    TRY(bench_defer(bench, free_trace, &replay->trace));
    if (bench->small)
        replay->trace.count = min_u64(replay->trace.count, SMALL_TRACE_IDS);
    TRY(trace_make_dense(&replay->trace, &replay->distinct, &bench->status));
    TRY(bench_alloc(bench, MEMORY_PINNED, sizeof(float[REQUEST_IDS][DIM]), &replay->out));
    /* Lookups on the CPU route would pass the cache by. */
    TRY(bench_engine_open_with(bench, (struct engine_config){.route = ROUTE_GPU}, &replay->engine));

    uint64_t dense;
    uint64_t sparse;
    uint64_t peer;
    TRY(count_fetched(bench, replay, cache_rows, false, &dense));
    TRY(count_fetched(bench, replay, cache_rows, true, &sparse));
    TRY(s3fifo_fetched(replay->trace.ids, replay->trace.count, REQUEST_IDS, cache_rows, &peer,
                       &bench->status));
    const double percent = 100 / (double)replay->trace.count;
    bench_figure(bench, "dense ids: fetched", (double)dense * percent, "per 100 ids");
    bench_figure(bench, "64-bit keys: fetched", (double)sparse * percent, "per 100 ids");
    bench_figure(bench, "S3-FIFO, simulated: fetched", (double)peer * percent, "per 100 ids");
    bench_at_most(bench, "dense ids over S3-FIFO", (double)dense / (double)peer, 1.02, "x");
    bench_at_most(bench, "64-bit keys over S3-FIFO", (double)sparse / (double)peer, 1.02, "x");
    return STATUS_OK;
}

BENCH_CASE(scarab_small, .name = "cache/policy-scarab-8k", .data = TRACE_SCARAB,
           .summary = "rows fetched for scarab-recs with 8,192 cache rows")
{
    return compare_policies(bench, TRACE_SCARAB, TRACE_SCARAB_ID_BYTES, 8192);
}

BENCH_CASE(scarab_large, .name = "cache/policy-scarab-32k", .data = TRACE_SCARAB,
           .summary = "rows fetched for scarab-recs with 32,768 cache rows")
{
    return compare_policies(bench, TRACE_SCARAB, TRACE_SCARAB_ID_BYTES, 32768);
}

BENCH_CASE(web12_small, .name = "cache/policy-web12-1k", .data = TRACE_WEB12,
           .summary = "rows fetched for web12 with 1,024 cache rows")
{
    return compare_policies(bench, TRACE_WEB12, TRACE_WEB12_ID_BYTES, 1024);
}

BENCH_CASE(web12_large, .name = "cache/policy-web12-2k", .data = TRACE_WEB12,
           .summary = "rows fetched for web12 with 2,048 cache rows")
{
    return compare_policies(bench, TRACE_WEB12, TRACE_WEB12_ID_BYTES, 2048);
}
