/* Lookups of a resident table. */
#include <inttypes.h>

#include "tests/bench/batch.h"
#include "tests/bench/footprint.h"

static struct {
    struct bench_engine engine;
    struct bench_table table;
    const void *floor_rows;
    uint32_t ids;
} resident;

static enum status_code load_as(struct bench *bench, enum row_type type)
{
    resident.ids = bench->small ? 4096 : 1 << 20;
    resident.table = (struct bench_table){
        .name = "resident",
        .rows = bench->small ? 10000 : 10000000,
        .dim = FLOOR_DIM,
        .row_type = type,
        .placement = PLACEMENT_RESIDENT,
    };
    TRY(bench_engine_open(bench, 0, &resident.engine));
    return bench_table_load(bench, &resident.engine, &resident.table);
}

static enum status_code load_resident(struct bench *bench)
{
    TRY(load_as(bench, ROW_FLOAT16));
    return bench_table_upload(bench, &resident.table, &resident.floor_rows);
}

static enum status_code load_float8(struct bench *bench)
{
    const void *rows;
    TRY(load_as(bench, ROW_FLOAT8));
    TRY(batch_host_rows(bench, &resident.engine, &resident.table, &rows));
    return bench_upload(bench, rows,
                        resident.table.rows * row_format_of(ROW_FLOAT8, FLOOR_DIM).stride,
                        &resident.floor_rows);
}

static enum status_code open_batch(struct bench *bench, uint32_t bag, struct batch *batch)
{
    *batch = (struct batch){
        .engine = &resident.engine,
        .features = {{&resident.table, bag, resident.floor_rows}},
        .feature_count = 1,
        .samples = resident.ids / bag,
        .pooled = bag > 1,
        .draw = batch_draw_uniform,
    };
    return batch_open(bench, batch);
}

static double time_torch(struct bench *bench, const char *name, uint32_t bag)
{
    return bench_python(bench, name, "lookup.embedding",
                        "{\"gpu\": %s, \"rows\": %" PRIu64 ", \"dim\": %d, \"ids\": %" PRIu32
                        ", \"bag\": %" PRIu32 "}",
                        bench->gpu ? "true" : "false", resident.table.rows, FLOOR_DIM, resident.ids,
                        bag);
}

BENCH_CASE(memory, .name = "lookup/memory", .summary = "host memory with a resident table",
           .setup = load_resident, .gpu_sized = true, .host_gib = 8, .gpu_gib = 10)
{
    struct batch batch;
    TRY(open_batch(bench, 16, &batch));
    TRY(batch_refresh(bench, &batch));
    TRY(batch_lookup(bench, &batch));
    TRY(footprint_host(bench, &resident.engine));
    return batch_check(bench, &batch);
}

BENCH_CASE(gather, .name = "lookup/gather",
           .summary = "1,048,576 ids of 10M resident rows of 256 bytes", .setup = load_resident,
           .gpu_sized = true, .python = true, .host_gib = 8, .gpu_gib = 10)
{
    struct batch batch;
    double ours;
    double floor;
    TRY(open_batch(bench, 1, &batch));
    TRY(batch_time_engine(bench, &batch, &ours));
    TRY(batch_time_floor(bench, &batch, "plain gather", &floor));
    const double torch = time_torch(bench, "PyTorch embedding", 1);
    bench_figure(bench, "speed over PyTorch's", torch / ours, "x");
    bench_at_most(bench, "time over the plain gather's", ours / floor, 1.1, "x");
    return STATUS_OK;
}

BENCH_CASE(bags, .name = "lookup/bags", .summary = "as many ids of that table, in bags of 16",
           .setup = load_resident, .gpu_sized = true, .python = true, .host_gib = 8, .gpu_gib = 10)
{
    struct batch batch;
    double ours;
    double floor;
    TRY(open_batch(bench, 16, &batch));
    TRY(batch_time_engine(bench, &batch, &ours));
    TRY(batch_time_floor(bench, &batch, "plain bags", &floor));
    const double torch = time_torch(bench, "PyTorch embedding_bag", 16);
    bench_at_most(bench, "time over the plain bags'", ours / floor, 1.2, "x");
    bench_at_least(bench, "speed over PyTorch's", torch / ours, 2.5, "x");
    return STATUS_OK;
}

static enum status_code time_float8(struct bench *bench, uint32_t bag, const char *floor_name)
{
    struct batch batch;
    double ours;
    double floor;
    TRY(open_batch(bench, bag, &batch));
    TRY(batch_time_engine(bench, &batch, &ours));
    TRY(batch_time_floor(bench, &batch, floor_name, &floor));
    bench_at_most(bench, "time over the floor's", ours / floor, 1.1, "x");
    return STATUS_OK;
}

BENCH_CASE(float8_gather, .name = "lookup/float8-gather",
           .summary = "1,048,576 ids of 10M resident float8 rows of 136 bytes, into float16",
           .setup = load_float8, .gpu_sized = true, .host_gib = 8, .gpu_gib = 10)
{
    return time_float8(bench, 1, "plain gather");
}

BENCH_CASE(float8_bags, .name = "lookup/float8-bags",
           .summary = "as many ids of that table, in bags of 16", .setup = load_float8,
           .gpu_sized = true, .host_gib = 8, .gpu_gib = 10)
{
    return time_float8(bench, 16, "plain bags");
}
