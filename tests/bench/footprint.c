#include "tests/bench/footprint.h"

#include <math.h>

#include "tests/bench/floors.h"

static double mebibytes(uint64_t bytes)
{
    return (double)bytes / (1 << 20);
}

enum status_code footprint_host(struct bench *bench, const struct bench_engine *engine)
{
    struct engine_stats stats;
    TRY(bench_engine_stats(bench, engine, &stats));
    uint64_t table_bytes = 0;
    for (size_t i = 0; i < stats.table_count; i++) {
        const struct table_info *table = &stats.tables[i];
        table_bytes += table->rows * row_format_of(table->row_type, table->dim).stride;
    }
    const uint64_t resident = bench_resident_bytes();
    if (resident < table_bytes)
        return bench_fail(bench, "the resident set, %.0f MiB, cannot hold the tables' %.0f MiB",
                          mebibytes(resident), mebibytes(table_bytes));
    bench_figure(bench, "the tables' rows", mebibytes(table_bytes), "MiB");
    bench_figure(bench, "CUDA context", mebibytes(bench->context_bytes), "MiB");
    bench_at_most(bench, "resident set without the context",
                  mebibytes(resident) - mebibytes(bench->context_bytes),
                  1.1 * mebibytes(table_bytes) + 512, "MiB");
    return STATUS_OK;
}

enum status_code footprint_bookkeeping(struct bench *bench, const struct bench_engine *engine)
{
    struct engine_stats stats;
    TRY(bench_engine_stats(bench, engine, &stats));
    uint64_t lines = 0;
    uint64_t dense_rows = 0;
    for (size_t i = 0; i < stats.table_count; i++) {
        const struct table_info *table = &stats.tables[i];
        if (table->placement == PLACEMENT_CACHED) {
            lines = table->cache_rows;
            dense_rows += table->sparse ? 0 : table->rows;
        }
    }
    const uint64_t allowed = dense_rows > 0 ? 5 * dense_rows + 16 * lines : 40 * lines;
    bench_figure(bench, "cache lines", (double)lines, "");
    bench_at_most(bench, "bookkeeping", mebibytes(stats.gpu_bookkeeping_bytes), mebibytes(allowed),
                  "MiB");
    return STATUS_OK;
}

enum status_code footprint_gpu(struct bench *bench, const struct bench_engine *engine,
                               uint64_t used_before)
{
    struct engine_stats stats;
    TRY(bench_engine_stats(bench, engine, &stats));
    const double grown = mebibytes(floor_gpu_bytes_used(bench)) - mebibytes(used_before);
    bench_figure(bench, "GPU memory, by the engine's count", mebibytes(stats.gpu_bytes), "MiB");
    bench_figure(bench, "of which scratch", mebibytes(stats.gpu_scratch_bytes), "MiB");
    bench_at_most(bench, "GPU memory, by the driver's count", bench->gpu ? grown : NAN,
                  mebibytes(stats.gpu_budget), "MiB");
    return STATUS_OK;
}
