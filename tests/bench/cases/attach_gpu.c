/* Attached tables on the GPU, from C: the time to attach, and the lookup of the DLRM-v2 shape as a
 * graph of its own. */
#include <stdio.h>
#include <string.h>

#include "common/base/clock.h"
#include "tests/bench/dlrm_shape.h"
#include "tests/bench/floors.h"
#include "tests/bench/sidecar.h"
#include "tests/support/gpu/gpu.h"

#if HOTROW_HAS_CUDA

#include "clients/cli/loadtest/generator/zipf.h"

enum {
    MOST_ROWS = 5000000,
    SAMPLE_IDS = 214,
    COLUMNS = DLRM_TABLES * FLOOR_DIM,
    GATHERS_A_GRAPH = 10,
    UPDATE_ROWS = 16384,
};

static struct {
    struct sidecar sidecar;
    struct hotrow_client *client;
    struct dlrm_shape shape;
    struct hotrow_view *view;
    void *stream;
    void *graph;
} attached;

static enum status_code set_up(struct bench *bench)
{
    attached.sidecar = (struct sidecar){.route = "gpu", .gpu_memory = "24G", .empty = true};
    TRY(sidecar_open(bench, &attached.sidecar));
    return sidecar_connect(bench, &attached.sidecar, &attached.client);
}

#define CALL(method, ...)                                                                          \
    sidecar_check(                                                                                 \
        bench, attached.client,                                                                    \
        hotrow_##method(attached.client, &(struct hotrow_##method##_args){__VA_ARGS__}, NULL))

#define GPU_CASE(identifier, ...)                                                                  \
    BENCH_CASE(identifier, .setup = set_up, .gpu_only = true, .host_gib = 24, .gpu_gib = 26,       \
               __VA_ARGS__)

static enum status_code time_attaching(struct bench *bench, const char *name, uint64_t cache_rows)
{
    struct hotrow_view *view;
    TRY(CALL(create, .table = "items", .dim = FLOOR_DIM, .rows = bench->small ? 1 << 16 : 1 << 26,
             .options = {.row_type = "float16", .cache_rows = cache_rows}));
    const uint64_t start_ns = clock_ns();
    TRY(sidecar_check(bench, attached.client,
                      hotrow_attach(attached.client, (const char *[]){"items", NULL}, 0, &view)));
    bench_at_most(bench, name, (double)(clock_ns() - start_ns) / 1e9, 1, "s");
    hotrow_detach(view);
    return CALL(drop, .table = "items");
}

GPU_CASE(attach_gpu_time, .name = "attach-gpu/time",
         .summary = "attaching a table of 16 GiB on the GPU")
{
    TRY(time_attaching(bench, "a resident table", 0));
    return time_attaching(bench, "a cached table", 1 << 20);
}

/* A jagged batch, in host memory and on the GPU. */
struct jagged_batch {
    uint32_t samples;
    int32_t *ids;
    int32_t *lengths;
    struct hotrow_jagged on_host;
    struct hotrow_jagged on_gpu;
    struct hotrow_feature features[DLRM_TABLES];
    struct hotrow_output output;
};

/* Only the rows that are read get values. */
static enum status_code write_rows(struct bench *bench, uint32_t table, const int32_t *ids,
                                   uint64_t count)
{
    static float values[UPDATE_ROWS][FLOOR_DIM];
    for (uint64_t first = 0; first < count; first += UPDATE_ROWS) {
        const uint64_t rows = min_u64(UPDATE_ROWS, count - first);
        for (uint64_t i = 0; i < rows; i++)
            bench_table_row(&attached.shape.tables[table], (uint64_t)ids[first + i], values[i]);
        TRY(CALL(update, .table = attached.shape.names[table],
                 .ids = hotrow_vector(HOTROW_INT32, ids + first, rows),
                 .values = hotrow_matrix(HOTROW_FLOAT32, values, rows, FLOOR_DIM)));
    }
    return STATUS_OK;
}

static enum status_code draw_part(struct bench *bench, struct jagged_batch *batch, uint32_t table,
                                  int32_t *ids)
{
    const uint64_t rows = attached.shape.tables[table].rows;
    const uint32_t length = dlrm_bag_ids[table];
    struct zipf zipf;
    uint64_t state = table;
    struct arena arena = {0};
    if (!zipf_init(&zipf, rows, 1.05, &arena))
        return bench_fail(bench, "no memory for a Zipf law");
    for (uint32_t sample = 0; sample < batch->samples; sample++) {
        int64_t bag[SAMPLE_IDS];
        dlrm_fill_bag(table, rows, zipf_draw(&zipf, &state), bag);
        for (uint32_t i = 0; i < length; i++)
            ids[sample * length + i] = (int32_t)bag[i];
        batch->lengths[table * batch->samples + sample] = (int32_t)length;
    }
    arena_clear(&arena);
    batch->features[table] =
        (struct hotrow_feature){.table = attached.shape.names[table], .pool = HOTROW_POOL_SUM};
    return write_rows(bench, table, ids, (uint64_t)batch->samples * length);
}

static enum status_code draw_batch(struct bench *bench, struct jagged_batch *batch)
{
    const uint64_t count = (uint64_t)batch->samples * SAMPLE_IDS;
    const uint64_t bags = (uint64_t)batch->samples * DLRM_TABLES;
    TRY(bench_alloc(bench, MEMORY_HOST, count * sizeof *batch->ids, &batch->ids));
    TRY(bench_alloc(bench, MEMORY_HOST, bags * sizeof *batch->lengths, &batch->lengths));
    for (uint32_t table = 0, first = 0; table < DLRM_TABLES;
         first += batch->samples * dlrm_bag_ids[table++])
        TRY(draw_part(bench, batch, table, batch->ids + first));
    batch->on_gpu = batch->on_host =
        (struct hotrow_jagged){.ids = hotrow_vector(HOTROW_INT32, batch->ids, count),
                               .lengths = hotrow_vector(HOTROW_INT32, batch->lengths, bags)};
    batch->output = (struct hotrow_output){NULL, batch->samples, COLUMNS};
    TRY(bench_upload(bench, batch->ids, count * sizeof *batch->ids, &batch->on_gpu.ids.data));
    TRY(bench_upload(bench, batch->lengths, bags * sizeof *batch->lengths,
                     &batch->on_gpu.lengths.data));
    return bench_alloc(bench, MEMORY_DEVICE, sizeof(uint16_t) * COLUMNS * batch->samples,
                       &batch->output.data);
}

static enum status_code gather(struct bench *bench, const struct jagged_batch *batch, bool wait)
{
    const struct hotrow_gather_args args = {.features = batch->features,
                                            .feature_count = DLRM_TABLES,
                                            .jagged = &batch->on_gpu,
                                            .dtype = HOTROW_FLOAT16,
                                            .concat = true,
                                            .wait = wait,
                                            .outputs = &batch->output};
    return hotrow_gather(attached.view, &args, attached.stream) == HOTROW_OK
               ? STATUS_OK
               : bench_fail(bench, "%s", hotrow_view_message());
}

static enum status_code gather_and_wait(struct bench *bench, void *batch)
{
    return gather(bench, batch, true);
}

static enum status_code replay(struct bench *bench, void *unused)
{
    (void)bench;
    (void)unused;
    gpu_replay(attached.graph, attached.stream);
    gpu_wait(attached.stream);
    return STATUS_OK;
}

static enum status_code check_output(struct bench *bench, const struct jagged_batch *batch)
{
    const size_t bytes = sizeof(uint16_t) * COLUMNS * batch->samples;
    const struct hotrow_lookup_args args = {.features = batch->features,
                                            .feature_count = DLRM_TABLES,
                                            .jagged = &batch->on_host,
                                            .dtype = HOTROW_FLOAT16,
                                            .concat = true};
    struct hotrow_reply *reply;
    void *output;
    TRY(bench_download(bench, batch->output.data, bytes, &output));
    TRY(sidecar_check(bench, attached.client, hotrow_lookup(attached.client, &args, &reply)));
    const bool same = memcmp(output, reply->lookup->outputs[0].data, bytes) == 0;
    hotrow_reply_free(reply);
    return same ? STATUS_OK : bench_fail(bench, "a gather differs from the same request");
}

static enum status_code time_batch(struct bench *bench, struct jagged_batch *batch)
{
    char name[64];
    double microseconds;
    snprintf(name, sizeof name, "batch %u, a call that waits", batch->samples);
    TRY(bench_time(
        bench, BENCH_OURS, name,
        &(struct bench_call){.run = gather_and_wait, .context = batch, .wall_clock = true},
        &microseconds));
    enum status_code code = STATUS_OK;
    gpu_capture_begin(attached.stream);
    for (int i = 0; i < GATHERS_A_GRAPH && code == STATUS_OK; i++)
        code = gather(bench, batch, false);
    attached.graph = gpu_capture_end(attached.stream);
    snprintf(name, sizeof name, "batch %u, a graph of %d", batch->samples, GATHERS_A_GRAPH);
    if (code == STATUS_OK)
        code = bench_time(bench, BENCH_OURS, name,
                          &(struct bench_call){.run = replay, .wall_clock = true}, &microseconds);
    gpu_graph_free(attached.graph);
    TRY(code);
    return check_output(bench, batch);
}

static void release(struct bench *bench, void *unused)
{
    (void)bench;
    (void)unused;
    hotrow_detach(attached.view);
    gpu_stream_close(attached.stream);
}

GPU_CASE(attach_gpu_dlrm, .name = "attach-gpu/dlrm",
         .summary = "the lookup of the DLRM-v2 shape, attached on the GPU")
{
    struct jagged_batch batches[] = {
        {.samples = 1}, {.samples = 64}, {.samples = 512}, {.samples = 4096}};
    const size_t count = bench->small ? 2 : sizeof batches / sizeof *batches;
    const char *names[DLRM_TABLES + 1] = {0};
    dlrm_shape_init(&attached.shape, bench->small ? 1000 : 1);
    for (int i = 0; i < DLRM_TABLES; i++) {
        struct bench_table *table = &attached.shape.tables[i];
        table->rows = min_u64(table->rows, MOST_ROWS);
        TRY(CALL(create, .table = names[i] = attached.shape.names[i], .dim = FLOOR_DIM,
                 .rows = table->rows, .options.row_type = "float16"));
    }
    for (size_t i = 0; i < count; i++)
        TRY(draw_batch(bench, &batches[i]));
    attached.stream = gpu_stream_open();
    TRY(bench_defer(bench, release, NULL));
    TRY(sidecar_check(bench, attached.client,
                      hotrow_attach(attached.client, names, 0, &attached.view)));
    for (size_t i = 0; i < count; i++)
        TRY(time_batch(bench, &batches[i]));
    return STATUS_OK;
}

#endif
