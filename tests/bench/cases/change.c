/* Tables that change: lookups beside updates and swaps, and the speed and memory of a load. */
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/half.h"
#include "tests/bench/batch.h"
#include "tests/bench/beside.h"

enum {
    UPDATE_ROWS = 1000,
    UPDATE_INTERVAL_NS = 1990000, /* a little over 500,000 rows a second */
    UPDATE_BATCHES = 256,
};

struct updates {
    const struct bench_engine *engine;
    const struct bench_table *table;
    uint64_t *ids;
    uint16_t *values;
    uint64_t batch_count;
    double least_rate; /* in rows a second */
};

static void draw_updates(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct updates *updates = context;
    float row[FLOOR_DIM];
    for (uint64_t at = begin; at < end; at++) {
        updates->ids[at] = mix_u64(at) % updates->table->rows;
        bench_table_row(updates->table, updates->ids[at], row);
        for (int i = 0; i < FLOOR_DIM; i++)
            updates->values[at * FLOOR_DIM + i] = float16_narrow(row[i]);
    }
}

static enum status_code send_updates(struct bench *bench, void *context)
{
    struct updates *updates = context;
    const uint64_t start_ns = clock_ns();
    for (uint64_t batch = 0; batch < updates->batch_count; batch++) {
        const uint64_t first = batch * UPDATE_ROWS;
        struct request request = {.kind = REQUEST_UPDATE};
        request.args.write = (struct write_args){
            .table.name = updates->table->name,
            .ids = {DTYPE_INT64, MEMORY_HOST, 1, {UPDATE_ROWS}, .data = updates->ids + first},
            .values = {DTYPE_FLOAT16,
                       MEMORY_HOST,
                       2,
                       {UPDATE_ROWS, FLOOR_DIM},
                       .data = updates->values + first * FLOOR_DIM}};
        TRY(bench_engine_run(bench, updates->engine, &request));
        const uint64_t next_ns = start_ns + (batch + 1) * UPDATE_INTERVAL_NS;
        usleep((useconds_t)((next_ns - min_u64(clock_ns(), next_ns)) / 1000));
    }
    const double rate =
        (double)(updates->batch_count * UPDATE_ROWS) * 1e9 / (double)(clock_ns() - start_ns);
    if (updates->least_rate == 0 || rate < updates->least_rate)
        updates->least_rate = rate;
    return STATUS_OK;
}

static enum status_code judge_updates(struct bench *bench, bool cached)
{
    const struct bench_table table = beside_table(bench, cached);
    struct bench_engine engine;
    struct updates updates = {&engine, &table, .batch_count = bench->small ? 2 : UPDATE_BATCHES};
    const uint64_t rows = updates.batch_count * UPDATE_ROWS;
    TRY(bench_engine_open(bench, 0, &engine));
    TRY(bench_table_load(bench, &engine, &table));
    TRY(bench_alloc(bench, MEMORY_HOST, rows * sizeof *updates.ids, &updates.ids));
    TRY(bench_alloc(bench, MEMORY_HOST, rows * FLOOR_DIM * sizeof(uint16_t), &updates.values));
    workers_run(bench->backend->workers, rows, UPDATE_ROWS, draw_updates, &updates);
    TRY(beside_judge(
        bench, &(struct beside){&engine, &table, "under updates", send_updates, &updates, NULL}));
    bench_at_least(bench, "updates", updates.least_rate, 500000, "rows/s");
    return STATUS_OK;
}

#define CHANGE_CASE(identifier, ...)                                                               \
    BENCH_CASE(identifier, .gpu_sized = true, .host_gib = 16, .gpu_gib = 24, __VA_ARGS__)

CHANGE_CASE(updates_resident, .name = "change/updates-resident",
            .summary = "lookups of a resident table under 500,000 updated rows/s")
{
    return judge_updates(bench, false);
}

CHANGE_CASE(updates_cached, .name = "change/updates-cached",
            .summary = "lookups of a cached table under 500,000 updated rows/s")
{
    return judge_updates(bench, true);
}

struct swaps {
    const struct bench_engine *engine;
    struct request request;
    uint64_t count;
    uint64_t took_ns;
};

static enum status_code swap_once(struct bench *bench, void *context)
{
    struct swaps *swaps = context;
    const uint64_t start_ns = clock_ns();
    TRY(bench_engine_run(bench, swaps->engine, &swaps->request));
    swaps->took_ns += clock_ns() - start_ns;
    swaps->count++;
    return STATUS_OK;
}

static enum status_code judge_swaps(struct bench *bench, bool cached)
{
    struct bench_table table = beside_table(bench, cached);
    struct bench_engine engine;
    struct swaps swaps = {.engine = &engine};
    if (cached) {
        table.rows *= 4;
        table.cache_rows *= 4;
    }
    TRY(bench_engine_open(bench, 0, &engine));
    TRY(bench_table_write(bench, &table, &swaps.request));
    TRY(bench_engine_run(bench, &engine, &swaps.request));
    swaps.request.args.load.replace = true;
    TRY(beside_judge(bench,
                     &(struct beside){&engine, &table, "during swaps", swap_once, &swaps, NULL}));
    uint64_t counters[COUNTER_COUNT];
    TRY(bench_engine_counters(bench, &engine, counters));
    const double swap_ns = (double)swaps.took_ns / (double)swaps.count;
    bench_figure(bench, "a swap", swap_ns / 1e9, "s");
    bench_at_least(bench, "its rate", (double)(table.rows * FLOOR_ROW_BYTES) / swap_ns, 2, "GB/s");
    bench_figure(bench, "ids that missed", (double)counters[COUNTER_MISSES], "");
    return STATUS_OK;
}

CHANGE_CASE(swap_resident, .name = "change/swap-resident",
            .summary = "lookups of a resident table of 4 GiB while it is swapped")
{
    return judge_swaps(bench, false);
}

BENCH_CASE(swap_cached, .name = "change/swap-cached",
           .summary = "lookups of a cached table of 16 GiB while it is swapped", .gpu_sized = true,
           .host_gib = 56, .gpu_gib = 24)
{
    return judge_swaps(bench, true);
}

static void note_end(struct request *request)
{
    *(_Atomic uint64_t *)request->owner = clock_ns();
}

/* Some rows from all over the table. */
static enum status_code check_loaded(struct bench *bench, const struct bench_engine *engine,
                                     const struct bench_table *table)
{
    struct batch batch = {.engine = engine,
                          .features = {{table, 1}},
                          .feature_count = 1,
                          .samples = 4096,
                          .draw = batch_draw_uniform};
    TRY(batch_open(bench, &batch));
    TRY(batch_refresh(bench, &batch));
    TRY(batch_lookup(bench, &batch));
    return batch_check(bench, &batch);
}

static enum status_code judge_load(struct bench *bench, bool cached)
{
    struct bench_table table = beside_table(bench, cached);
    struct bench_engine engine;
    struct request request;
    table.rows *= 4;
    TRY(bench_engine_open(bench, 0, &engine));
    TRY(bench_table_write(bench, &table, &request));
    _Atomic uint64_t end_ns = 0;
    request.done = note_end;
    request.owner = (void *)&end_ns;
    const uint64_t start_ns = clock_ns();
    engine_submit(engine.engine, &request);
    uint64_t peak = 0;
    for (bool last = false; !last; usleep(1000)) {
        last = end_ns != 0;
        peak = max_u64(peak, bench_resident_bytes());
    }
    if (request.status.code != STATUS_OK)
        return bench_fail(bench, "the load failed: %s", request.status.message);
    const double bytes = (double)table.rows * FLOOR_DIM * sizeof(uint16_t);
    if ((double)peak < bytes)
        return bench_fail(bench, "the resident set cannot hold the table");
    bench_at_least(bench, "load", bytes / (double)(end_ns - start_ns), 3, "GB/s");
    bench_at_most(bench, "peak resident set without the context, over the table",
                  (double)(peak - bench->context_bytes) / bytes, 1.1, "x");
    return check_loaded(bench, &engine, &table);
}

BENCH_CASE(load_resident, .name = "change/load-resident",
           .summary = "the first load of a 16 GiB safetensors file from memory, to the GPU",
           .gpu_sized = true, .host_gib = 40, .gpu_gib = 40)
{
    return judge_load(bench, false);
}

BENCH_CASE(load_cached, .name = "change/load-cached",
           .summary = "the first load of a 16 GiB safetensors file from memory, behind a cache",
           .gpu_sized = true, .host_gib = 40)
{
    return judge_load(bench, true);
}
