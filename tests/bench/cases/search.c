/* Exact search at the engine, against one read of the table and against its peers. */
#include <inttypes.h>
#include <stdio.h>

#include "kernels/query.h"
#include "tests/bench/cases/search_shared.h"
#include "tests/bench/floors.h"

enum {
    LARGE_K = 2048,
};

/* Memory of the same size as the table's, since the engine keeps its own to itself. */
static enum status_code time_read(struct bench *bench, const struct bench_table *table,
                                  double *time)
{
    const size_t bytes = table->rows * row_format_of(table->row_type, table->dim).stride;
    void *memory;
    TRY(bench_alloc(bench, MEMORY_DEVICE, bytes, &memory));
    bench->ops->clear(bench->stream, memory, bytes);
    return floor_time_read(bench, memory, bytes, time);
}

static double time_pytorch(struct bench *bench, const struct bench_table *table, uint32_t queries)
{
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "PyTorch, %u x k %d", queries, K);
    return bench_python(bench, name, "search.matmul_topk",
                        "{\"gpu\": %s, \"rows\": %" PRIu64 ", \"dim\": %u, \"queries\": %u, "
                        "\"k\": %d}",
                        bench->gpu ? "true" : "false", table->rows, table->dim, queries, K);
}

/* What the engine borrows for one step over the whole table. */
static double scratch_megabytes(const struct bench *bench, uint32_t rows)
{
    static struct search_query queries[LARGE_BATCH];
    for (int i = 0; i < LARGE_BATCH; i++)
        queries[i].k = K;
    const struct search_job job = {.format = row_format_of(ROW_FLOAT16, DIM),
                                   .row_count = rows,
                                   .queries = queries,
                                   .query_count = LARGE_BATCH,
                                   .narrow = &(struct narrow_copy){.row_count = rows}};
    return (double)bench->ops->search_scratch(bench->backend, &job) / 1e6;
}

BENCH_CASE(scratch, .name = "search/scratch",
           .summary = "the scratch for 1,024 queries, k 100, of 1M to 100M x 128 float16")
{
    bench_at_most(bench, "scratch at 1M rows", scratch_megabytes(bench, 1000000), 256, "MB");
    bench_at_most(bench, "scratch at 10M rows", scratch_megabytes(bench, 10000000), 256, "MB");
    bench_at_most(bench, "scratch at 100M rows", scratch_megabytes(bench, 100000000), 256, "MB");
    return STATUS_OK;
}

BENCH_CASE(cpu, .name = "search/cpu", .cpu_only = true, .python = true,
           .summary = "1M x 128 float32 on the CPU backend, 1 and 64 queries, k 100")
{
    struct search_table table = search_describe(bench, "floats", 1000000, DIM, ROW_FLOAT32);
    double time;
    TRY(bench_engine_open(bench, 0, &search_engine));
    TRY(search_table_load(bench, &table));
    TRY(time_read(bench, &table.table, &time));
    for (uint32_t queries = 1; queries <= 64; queries *= 64) {
        char name[NAME_BYTES];
        snprintf(name, sizeof name, "NumPy, %u x k %d", queries, K);
        TRY(search_time(bench, &table, queries, K, "", &time));
        const double numpy =
            bench_python(bench, name, "search.matmul_argpartition",
                         "{\"rows\": %" PRIu64 ", \"dim\": %d, \"queries\": %u, \"k\": %d}",
                         table.table.rows, DIM, queries, K);
        search_at_most(bench, queries, "k 100 over NumPy's time", time / numpy, 1);
    }
    return STATUS_OK;
}

static enum status_code against_one_read(struct bench *bench, const struct search_table *table)
{
    static const uint32_t batches[] = {1, 16, 64};
    double read;
    TRY(time_read(bench, &table->table, &read));
    for (size_t i = 0; i < (bench->small ? 1 : sizeof batches / sizeof *batches); i++) {
        double time;
        TRY(search_time(bench, table, batches[i], K, "", &time));
        search_at_most(bench, batches[i], "k 100 over one read", time / read, 1.2);
        TRY(search_time(bench, table, batches[i], LARGE_K, "", &time));
        search_at_most(bench, batches[i], "k 2048 over one read", time / read, 1.4);
        time_pytorch(bench, &table->table, batches[i]);
    }
    return STATUS_OK;
}

SEARCH_CASE(narrow, .name = "search/narrow", .python = true,
            .summary = "10M x 128 float16, 1 to 64 queries, k 100 and 2,048")
{
    return against_one_read(bench, &search_narrow);
}

SEARCH_CASE(wide, .name = "search/wide", .python = true,
            .summary = "1M x 768 float16, 1 to 64 queries, k 100 and 2,048")
{
    struct search_table wide = search_describe(bench, "wide", 1000000, 768, ROW_FLOAT16);
    TRY(search_table_load(bench, &wide));
    return against_one_read(bench, &wide);
}

SEARCH_CASE(batch, .name = "search/batch", .python = true,
            .summary = "10M x 128 float16, 256 and 1,024 queries, k 100")
{
    double time;
    TRY(time_read(bench, &search_narrow.table, &time));
    for (uint32_t batch = 256; batch <= LARGE_BATCH; batch *= 4) {
        const uint32_t queries = search_scaled_batch(bench, batch);
        char name[NAME_BYTES];
        snprintf(name, sizeof name, "%u x k 100, speed over PyTorch's", queries);
        TRY(search_time(bench, &search_narrow, queries, K, "", &time));
        bench_at_least(bench, name, time_pytorch(bench, &search_narrow.table, queries) / time, 12,
                       "x");
    }
    return STATUS_OK;
}

/* The usual queries, moved off the values that float16 holds. */
static enum status_code time_float32_queries(struct bench *bench, uint32_t queries, double *time)
{
    struct search_run run;
    TRY(search_run_open(bench, &search_narrow, queries, K, NULL, &run));
    for (size_t i = 0; i < (size_t)queries * DIM; i++)
        run.vectors[i] *= 1 + (float)(i % 251) * 0x1p-19F;
    TRY(search_run_open(bench, &search_narrow, queries, K, run.vectors, &run));
    TRY(search_run_time(bench, &run, ", float32", time));
    for (size_t i = 0; i < (size_t)queries * DIM; i++)
        run.vectors[i] = query_round(ROW_FLOAT16, run.vectors[i]);
    return search_run_check_found(bench, &search_narrow, &run);
}

SEARCH_CASE(precise, .name = "search/float32-queries",
            .summary = "10M x 128 float16, 1 to 1,024 queries that float16 does not hold, k 100")
{
    static const uint32_t batches[] = {1, 64, LARGE_BATCH};
    for (size_t i = 0; i < (bench->small ? 1 : sizeof batches / sizeof *batches); i++) {
        char name[NAME_BYTES];
        double halves;
        double time;
        snprintf(name, sizeof name, "%u x k 100, time over float16 queries'", batches[i]);
        TRY(search_time(bench, &search_narrow, batches[i], K, ", float16", &halves));
        TRY(time_float32_queries(bench, batches[i], &time));
        bench_at_most(bench, name, time / halves, 1.03, "x");
    }
    return STATUS_OK;
}

SEARCH_CASE(int8, .name = "search/int8", .summary = "10M x 128 int8, 1 and 16 queries, k 100")
{
    struct search_table codes = search_describe(bench, "codes", 10000000, DIM, ROW_INT8);
    double halves;
    double time;
    TRY(search_table_load(bench, &codes));
    TRY(time_read(bench, &codes.table, &time));
    for (uint32_t queries = 1; queries <= 16; queries *= 16) {
        char name[NAME_BYTES];
        snprintf(name, sizeof name, "%u x k 100, speed over float16's", queries);
        TRY(search_time(bench, &search_narrow, queries, K, ", float16", &halves));
        TRY(search_time(bench, &codes, queries, K, ", int8", &time));
        bench_at_least(bench, name, halves / time, 1.6, "x");
    }
    return STATUS_OK;
}

SEARCH_CASE(
    filters, .name = "search/filters",
    .summary = "10M x 128 float16: each query's best 1,000 excluded; a filter that passes 1%")
{
    for (uint32_t queries = 1; queries <= (bench->small ? 1 : 64); queries *= 64) {
        struct search_run run;
        double plain;
        double time;
        TRY(search_time(bench, &search_narrow, queries, K, "", &plain));
        TRY(search_run_open(bench, &search_narrow, queries, K, NULL, &run));
        TRY(search_run_exclude_best(bench, &search_narrow, 1000, &run));
        TRY(search_run_time(bench, &run, ", exclusions", &time));
        TRY(search_run_check(bench, &search_narrow, &run));
        search_at_most(bench, queries, "exclusions over unfiltered", time / plain, 1.2);
        TRY(search_run_open(bench, &search_narrow, queries, K, NULL, &run));
        run.request.args.topk.filter.all = 1;
        TRY(search_run_time(bench, &run, ", filter", &time));
        TRY(search_run_check(bench, &search_narrow, &run));
        search_at_most(bench, queries, "filter over unfiltered", time / plain, 1.2);
    }
    return STATUS_OK;
}

SEARCH_CASE(cached, .name = "search/cached",
            .summary = "4M x 128 float16, cached: streamed from the host tier, 1 and 64 queries")
{
    struct search_table streamed = search_describe(bench, "streamed", 4000000, DIM, ROW_FLOAT16);
    streamed.table.placement = PLACEMENT_CACHED;
    streamed.table.cache_rows = 1024;
    TRY(search_table_load(bench, &streamed));
    for (uint32_t queries = 1; queries <= (bench->small ? 1 : 64); queries *= 64) {
        char name[NAME_BYTES];
        double time;
        snprintf(name, sizeof name, "%u x k 100, rows streamed", queries);
        TRY(search_time(bench, &streamed, queries, K, "", &time));
        bench_figure(bench, name, (double)streamed.table.rows * DIM * 2 / time / 1e3, "GB/s");
    }
    return STATUS_OK;
}
