/* The DLRM-v2 shape, with a tenth of its tables' bytes as the GPU budget. */
#include <math.h>
#include <semaphore.h>

#include "common/base/clock.h"
#include "tests/bench/cases/cache_misses.h"
#include "tests/bench/dlrm_peer.h"
#include "tests/bench/dlrm_shape.h"
#include "tests/bench/footprint.h"

enum {
    MOST_LATENCIES = 4096,
};

static struct {
    struct dlrm_shape shape;
    struct bench_engine engine;
    struct batch batches[2];
    uint64_t gpu_used_before;
    double torch_us;
} model;

/* All of the harness's own device memory is allocated before the engine opens, so that the driver's
 * count of what comes later is the engine's. */
static enum status_code load_model(struct bench *bench)
{
    dlrm_shape_init(&model.shape, bench->small ? 250 : 1);
    for (uint64_t i = 0; i < 2; i++) {
        model.batches[i] = dlrm_shape_batch(&model.shape, bench->small ? 16 : 4096);
        model.batches[i].engine = &model.engine;
        model.batches[i].serial = i << 40;
        TRY(batch_open(bench, &model.batches[i]));
    }
    const uint64_t start = clock_ns();
    TRY(dlrm_peer_time(bench, &model.batches[0], &model.torch_us));
    const uint64_t peer_done = clock_ns();
    model.gpu_used_before = floor_gpu_bytes_used(bench);
    TRY(bench_engine_open(bench, model.shape.bytes / 10, &model.engine));
    for (int i = 0; i < DLRM_TABLES; i++)
        TRY(bench_table_load(bench, &model.engine, &model.shape.tables[i]));
    const uint64_t loaded = clock_ns();
    for (int i = 0; i < (bench->small ? 10 : 500); i++) {
        TRY(batch_refresh(bench, &model.batches[0]));
        TRY(batch_lookup(bench, &model.batches[0]));
    }
    bench_figure(bench, "set-up: the peer", (double)(peer_done - start) / 1e9, "s");
    bench_figure(bench, "set-up: loading", (double)(loaded - peer_done) / 1e9, "s");
    bench_figure(bench, "set-up: warming the cache", (double)(clock_ns() - loaded) / 1e9, "s");
    return STATUS_OK;
}

/* By the wall clock, like the peer and the pipeline that it is compared with. */
static enum status_code time_lookups(struct bench *bench, double *median_us)
{
    const struct bench_call call = {.prepare = batch_refresh,
                                    .run = batch_lookup,
                                    .context = &model.batches[0],
                                    .wall_clock = true};
    TRY(bench_time(bench, BENCH_OURS, "lookup, by the wall clock", &call, median_us));
    return batch_check(bench, &model.batches[0]);
}

static enum status_code time_zero_copy(struct bench *bench, double *median_us)
{
    struct batch *batch = &model.batches[0];
    for (int i = 0; i < DLRM_TABLES; i++)
        TRY(batch_host_rows(bench, &model.engine, &model.shape.tables[i],
                            &batch->features[i].floor_rows));
    return batch_time_floor(bench, batch, "plain bags from pinned memory", median_us);
}

BENCH_CASE(lookup, .name = "dlrm/lookup",
           .summary = "batches of 4,096; GPU memory a tenth of 52 GB", .setup = load_model,
           .gpu_sized = true, .python = true, .host_gib = 80, .gpu_gib = 8)
{
    struct engine_stats before;
    struct engine_stats after;
    double ours;
    double by_events;
    double zero_copy;
    TRY(bench_engine_stats(bench, &model.engine, &before));
    const struct stage_times stages_before = inspect_stage_times(model.engine.engine);
    TRY(time_lookups(bench, &ours));
    TRY(batch_time_engine(bench, &model.batches[0], &by_events));
    TRY(bench_engine_stats(bench, &model.engine, &after));
    const struct stage_times stages_after = inspect_stage_times(model.engine.engine);
    TRY(footprint_gpu(bench, &model.engine, model.gpu_used_before));
    TRY(footprint_bookkeeping(bench, &model.engine));
    TRY(time_zero_copy(bench, &zero_copy));

    const double ids = bench_engine_counted(&before, &after, COUNTER_IDS);
    const double batches = ids / (double)model.batches[0].id_count;
    const double fetched = bench_engine_counted(&before, &after, COUNTER_FETCHED) / batches;
    bench_figure(bench, "hit rate", 100 * bench_engine_counted(&before, &after, COUNTER_HITS) / ids,
                 "%");
    bench_figure(bench, "rows fetched a batch", round(fetched), "");
    bench_figure(bench, "misses served, over the whole lookup", fetched / by_events, "M rows/s");
    bench_engine_stages(bench, &stages_before, &stages_after, batches);
    bench_at_least(bench, "speed over the pinned bags'", zero_copy / ours, 2, "x");
    bench_at_least(bench, "speed over PyTorch's", model.torch_us / ours, 2, "x");
    bench_at_least(bench, "miss rate over cache/misses-256k's",
                   fetched / by_events / cache_misses_rate(), 0.8, "x");
    return STATUS_OK;
}

/* One batch holds a ticket. A step prefetches the other, looks this one up, and swaps the two. */
struct pipeline {
    struct batch *ticketed;
    struct batch *other;
    struct optional ticket;
    struct request prefetch;
    sem_t prefetched;
    double latencies_us[MOST_LATENCIES]; /* of the latest lookups that ran beside a prefetch */
    size_t steps;
};

static void post_prefetched(struct request *request)
{
    sem_post(request->owner);
}

static void start_prefetch(struct pipeline *pipeline)
{
    pipeline->prefetch = (struct request){
        .kind = REQUEST_PREFETCH,
        .session = model.engine.session,
        .args.lookup = {.features = pipeline->other->arguments, .feature_count = DLRM_TABLES},
        .done = post_prefetched,
        .owner = &pipeline->prefetched,
    };
    engine_submit(model.engine.engine, &pipeline->prefetch);
}

static enum status_code finish_prefetch(struct bench *bench, struct pipeline *pipeline)
{
    while (sem_wait(&pipeline->prefetched) != 0)
        continue;
    arena_clear(&pipeline->prefetch.arena);
    if (pipeline->prefetch.status.code != STATUS_OK)
        bench->status = pipeline->prefetch.status;
    return pipeline->prefetch.status.code;
}

static void swap_batches(struct pipeline *pipeline)
{
    struct batch *done = pipeline->ticketed;
    pipeline->ticketed = pipeline->other;
    pipeline->other = done;
    pipeline->ticket = pipeline->prefetch.result.prefetch.ticket;
}

static enum status_code look_up_ticket(struct bench *bench, const struct pipeline *pipeline)
{
    struct request request = batch_request(pipeline->ticketed);
    request.args.lookup.features = NULL;
    request.args.lookup.feature_count = 0;
    request.args.lookup.ticket = pipeline->ticket;
    return bench_engine_run(bench, &model.engine, &request);
}

static enum status_code refresh_other(struct bench *bench, void *context)
{
    TRY(batch_refresh(bench, ((struct pipeline *)context)->other));
    bench_engine_wake(&model.engine, REQUEST_PREFETCH);
    bench_engine_wake(&model.engine, REQUEST_LOOKUP);
    return STATUS_OK;
}

static enum status_code prefetch_other(struct bench *bench, void *context)
{
    TRY(refresh_other(bench, context));
    start_prefetch(context);
    TRY(finish_prefetch(bench, context));
    bench_engine_wake(&model.engine, REQUEST_LOOKUP);
    return STATUS_OK;
}

static enum status_code step_after_prefetch(struct bench *bench, void *context)
{
    TRY(look_up_ticket(bench, context));
    swap_batches(context);
    return STATUS_OK;
}

static enum status_code step_beside_prefetch(struct bench *bench, void *context)
{
    struct pipeline *pipeline = context;
    start_prefetch(pipeline);
    const uint64_t start = clock_ns();
    const enum status_code code = look_up_ticket(bench, pipeline);
    pipeline->latencies_us[pipeline->steps++ % MOST_LATENCIES] = (double)(clock_ns() - start) / 1e3;
    TRY(finish_prefetch(bench, pipeline));
    swap_batches(pipeline);
    return code;
}

static enum status_code time_pipeline(struct bench *bench, struct pipeline *pipeline,
                                      double *ticket_us, double *step_us)
{
    const struct bench_call alone = {.prepare = prefetch_other,
                                     .run = step_after_prefetch,
                                     .context = pipeline,
                                     .stream = inspect_lookup_stream(model.engine.engine)};
    const struct bench_call together = {.prepare = refresh_other,
                                        .run = step_beside_prefetch,
                                        .context = pipeline,
                                        .wall_clock = true};
    TRY(prefetch_other(bench, pipeline));
    swap_batches(pipeline);
    TRY(bench_time(bench, BENCH_OURS, "ticket's lookup", &alone, ticket_us));
    TRY(batch_check(bench, pipeline->other));
    const struct stage_times stages_before = inspect_stage_times(model.engine.engine);
    TRY(bench_time(bench, BENCH_OURS, "ticket's lookup and the next prefetch", &together, step_us));
    const struct stage_times stages_after = inspect_stage_times(model.engine.engine);
    bench_engine_stages(bench, &stages_before, &stages_after, (double)pipeline->steps);
    TRY(batch_check(bench, pipeline->other));
    bench_samples(bench, BENCH_OURS, "of which the ticket's lookup", pipeline->latencies_us,
                  min_u64(pipeline->steps, MOST_LATENCIES), 0.5);
    struct request release = {.kind = REQUEST_RELEASE, .args.lookup.ticket = pipeline->ticket};
    return bench_engine_run(bench, &model.engine, &release);
}

static enum status_code gather_resident(struct bench *bench, void *context)
{
    const struct batch *batch = context;
    bench->ops->gather(bench->stream, batch->context, DLRM_TABLES);
    return STATUS_OK;
}

/* The kernel that the engine runs for resident tables, on copies of the tables. A second engine
 * would need a second host tier. */
static enum status_code time_all_resident(struct bench *bench, double *median_us)
{
    struct batch *batch = &model.batches[0];
    struct gather_feature *features;
    TRY(bench_alloc(bench, MEMORY_HOST, DLRM_TABLES * sizeof *features, &features));
    for (int i = 0; i < DLRM_TABLES; i++) {
        const struct bench_table *table = &model.shape.tables[i];
        const struct feature_args *given = &batch->arguments[i];
        features[i] = (struct gather_feature){
            .table = {.format = row_format_of(ROW_FLOAT16, FLOOR_DIM),
                      .id_count = table->rows,
                      .row_count = table->rows},
            .ids = {given->ids.data, (uint32_t)given->ids.shape[0], sizeof(int64_t)},
            .offsets = {given->offsets.data, batch->samples + 1, sizeof(int64_t)},
            .out = batch->floors[i].out,
            .out_stride = FLOOR_DIM,
            .out_dtype = DTYPE_FLOAT16,
            .pooling = POOLING_SUM,
        };
        const void *rows;
        TRY(batch_host_rows(bench, &model.engine, table, &rows));
        TRY(bench_upload(bench, rows, table->rows * FLOOR_ROW_BYTES, &features[i].table.rows));
    }
    batch->context = features;
    const struct bench_call call = {
        .prepare = batch_refresh, .run = gather_resident, .context = batch};
    TRY(bench_time(bench, BENCH_FLOOR, "our gather, every table resident", &call, median_us));
    return batch_check(bench, batch);
}

BENCH_CASE(prefetch, .name = "dlrm/prefetch", .summary = "the same, prefetched one batch ahead",
           .setup = load_model, .gpu_sized = true, .python = true, .host_gib = 80, .gpu_gib = 56)
{
    struct pipeline pipeline = {.ticketed = &model.batches[0], .other = &model.batches[1]};
    double plain;
    double ticket;
    double step;
    double resident;
    TRY(time_lookups(bench, &plain));
    sem_init(&pipeline.prefetched, 0, 0);
    const enum status_code code = time_pipeline(bench, &pipeline, &ticket, &step);
    sem_destroy(&pipeline.prefetched);
    TRY(code);
    TRY(footprint_gpu(bench, &model.engine, model.gpu_used_before));
    TRY(time_all_resident(bench, &resident));
    bench_at_most(bench, "ticket's lookup over all resident", ticket / resident, 1.3, "x");
    bench_at_least(bench, "throughput over plain lookups'", plain / step, 1, "x");
    return STATUS_OK;
}

/* Each large table has at most 5,000,000 rows, and a cache of its own for a tenth of them. */
static enum status_code load_with_own_caches(struct bench *bench)
{
    dlrm_shape_init(&model.shape, 1);
    TRY(bench_engine_open(bench, UINT64_C(4) << 30, &model.engine));
    for (int i = 0; i < DLRM_TABLES; i++) {
        struct bench_table *table = &model.shape.tables[i];
        table->rows = min_u64(table->rows, bench->small ? 2000 : 5000000);
        table->cache_rows = table->rows >= 1000 ? table->rows / 10 : 0;
        TRY(bench_table_load(bench, &model.engine, table));
    }
    struct batch *batch = &model.batches[1];
    *batch = dlrm_shape_batch(&model.shape, bench->small ? 16 : 4096);
    batch->engine = &model.engine;
    TRY(batch_open(bench, batch));
    for (int i = 0; i < (bench->small ? 2 : 100); i++) {
        TRY(batch_refresh(bench, batch));
        TRY(batch_lookup(bench, batch));
    }
    return STATUS_OK;
}

static enum status_code time_batches_of(struct bench *bench, uint32_t samples)
{
    struct batch *batch = &model.batches[0];
    struct engine_stats before;
    struct engine_stats after;
    double fresh;
    double repeated;
    *batch = dlrm_shape_batch(&model.shape, samples);
    batch->engine = &model.engine;
    batch->serial = (uint64_t)samples << 32;
    TRY(batch_open(bench, batch));
    bench_figure(bench, "samples", samples, "");
    TRY(bench_engine_stats(bench, &model.engine, &before));
    const struct stage_times stages_before = inspect_stage_times(model.engine.engine);
    TRY(time_lookups(bench, &fresh));
    TRY(bench_engine_stats(bench, &model.engine, &after));
    const struct stage_times stages_after = inspect_stage_times(model.engine.engine);
    const struct bench_call again = {.run = batch_lookup, .context = batch, .wall_clock = true};
    TRY(bench_time(bench, BENCH_FLOOR, "the same batch again", &again, &repeated));
    const double batches =
        bench_engine_counted(&before, &after, COUNTER_IDS) / (double)batch->id_count;
    bench_figure(bench, "rows fetched a batch",
                 round(bench_engine_counted(&before, &after, COUNTER_FETCHED) / batches), "");
    bench_engine_stages(bench, &stages_before, &stages_after, batches);
    bench_figure(bench, "what the misses add", fresh - repeated, "us");
    return STATUS_OK;
}

BENCH_CASE(small_batches, .name = "dlrm/small-batches",
           .summary = "batches of 1, 64 and 512; each table has a cache of a tenth of it",
           .setup = load_with_own_caches, .gpu_sized = true, .host_gib = 16, .gpu_gib = 8)
{
    TRY(time_batches_of(bench, 1));
    TRY(time_batches_of(bench, bench->small ? 4 : 64));
    return time_batches_of(bench, bench->small ? 8 : 512);
}
