/* What it costs that the tables are in another process. */
#include "tests/bench/sidecar.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "tests/bench/batch.h"

#define SIZED .host_gib = 12, .gpu_gib = 16

enum {
    CHECKED_ROWS = 20000,
};

static struct sidecar sidecar;

static enum status_code start_on_gpu_route(struct bench *bench)
{
    sidecar = (struct sidecar){.route = "gpu"};
    return sidecar_open(bench, &sidecar);
}

static enum status_code start_by_default(struct bench *bench)
{
    sidecar = (struct sidecar){.route = "auto", .with_neighbour = true};
    return sidecar_open(bench, &sidecar);
}

static enum status_code start_under_mps(struct bench *bench)
{
    sidecar = (struct sidecar){.route = "auto", .under_mps = true, .with_neighbour = true};
    return sidecar_open(bench, &sidecar);
}

BENCH_CASE(latency, .name = "sidecar/latency",
           .summary = "256 ids into a host buffer, on the GPU route", .setup = start_on_gpu_route,
           .gpu_sized = true, SIZED)
{
    struct sidecar_lookups ours = {.name = "hotrow", .ids = 256};
    TRY(sidecar_time_lookups(bench, &sidecar, &ours));
    TRY(sidecar_time_hello(bench, &sidecar));
    TRY(sidecar_time_launch(bench, "plain gather, in process", 256, MEMORY_PINNED, &(double){0}));
    bench_at_most(bench, "p50", ours.p50_us, 35, "us");
    bench_at_most(bench, "p99", ours.p99_us, 80, "us");
    return STATUS_OK;
}

/* hotrow's own gather, by CUDA events, in an engine of this process. */
static enum status_code time_kernel(struct bench *bench, uint32_t ids, double *median_us)
{
    static struct bench_engine engine;
    struct batch batch = {.engine = &engine,
                          .features = {{.table = &sidecar.table, .bag = 1}},
                          .feature_count = 1,
                          .samples = ids,
                          .draw = batch_draw_uniform};
    TRY(bench_engine_open(bench, UINT64_C(4) << 30, &engine));
    TRY(bench_table_load(bench, &engine, &sidecar.table));
    TRY(batch_open(bench, &batch));
    const struct bench_call call = {.prepare = batch_refresh,
                                    .run = batch_lookup,
                                    .context = &batch,
                                    .stream = inspect_lookup_stream(engine.engine)};
    TRY(bench_time(bench, BENCH_FLOOR, "the kernel alone", &call, median_us));
    return batch_check(bench, &batch);
}

BENCH_CASE(gpu_buffers, .name = "sidecar/gpu-buffers",
           .summary = "1,048,576 ids, with GPU buffers in and out", .setup = start_by_default,
           .gpu_only = true, SIZED)
{
    struct sidecar_lookups ours = {.name = "hotrow",
                                   .ids = bench->small ? 4096 : 1 << 20,
                                   .inputs = HOTROW_MEMORY_GPU,
                                   .outputs = HOTROW_MEMORY_GPU};
    double kernel;
    TRY(time_kernel(bench, ours.ids, &kernel));
    TRY(sidecar_time_lookups(bench, &sidecar, &ours));
    bench_at_most(bench, "time beyond the kernel's", ours.p50_us - kernel, 40, "us");
    return STATUS_OK;
}

struct transfer {
    void *to;
    void *from;
    size_t bytes;
};

static enum status_code copy_to_host(struct bench *bench, void *context)
{
    const struct transfer *transfer = context;
    bench->ops->copy(bench->stream, transfer->to, transfer->from, transfer->bytes);
    return STATUS_OK;
}

BENCH_CASE(host_buffer, .name = "sidecar/host-buffer", .summary = "262,144 ids into a host buffer",
           .setup = start_by_default, .gpu_sized = true, SIZED)
{
    struct sidecar_lookups ours = {.name = "hotrow", .ids = bench->small ? 4096 : 1 << 18};
    struct transfer transfer = {.bytes = ours.ids * FLOOR_ROW_BYTES};
    double floor;
    TRY(sidecar_time_lookups(bench, &sidecar, &ours));
    TRY(bench_alloc(bench, MEMORY_PINNED, transfer.bytes, &transfer.to));
    TRY(bench_alloc(bench, MEMORY_DEVICE, transfer.bytes, &transfer.from));
    TRY(bench_time(bench, BENCH_FLOOR, "copy to pinned memory",
                   &(struct bench_call){.run = copy_to_host, .context = &transfer}, &floor));
    bench_figure(bench, "rate", (double)transfer.bytes / ours.p50_us / 1e3, "GB/s");
    bench_at_least(bench, "share of the copy's rate", 100 * floor / ours.p50_us, 80, "%");
    return STATUS_OK;
}

/* Checking every reply would make the generator the limit, so the same load runs a second time for
 * that, on a table of the generator's own. */
static enum status_code run_and_check(struct bench *bench, struct load_plan plan,
                                      struct load_pace pace, struct sidecar_rate *rate)
{
    TRY(sidecar_run_load(bench, &plan, pace, rate));
    plan.table = NULL;
    plan.rows = bench->small ? 1000 : CHECKED_ROWS;
    plan.verify = true;
    return sidecar_run_load(bench, &plan, pace, &(struct sidecar_rate){0});
}

BENCH_CASE(throughput, .name = "sidecar/throughput",
           .summary = "16 connections of depth 16, 32 ids a request, host buffers",
           .setup = start_by_default, .gpu_sized = true, SIZED)
{
    const struct load_plan plan = {.socket = sidecar.socket,
                                   .table = sidecar.table.name,
                                   .ids = 32,
                                   .inputs = LOAD_HOST,
                                   .outputs = LOAD_HOST};
    struct sidecar_rate rate;
    TRY(run_and_check(bench, plan, (struct load_pace){.connections = 16, .depth = 16}, &rate));
    bench_figure(bench, "p50", rate.p50_us, "us");
    bench_figure(bench, "p99", rate.p99_us, "us");
    bench_at_least(bench, "throughput", rate.per_second, 500000, "requests/s");
    return STATUS_OK;
}

#define ROUTES 3

static struct sidecar by_route[ROUTES];

static enum status_code start_on_each_route(struct bench *bench)
{
    for (int route = 0; route < ROUTES; route++) {
        by_route[route] = (struct sidecar){.route = route_names[route]};
        TRY(sidecar_open(bench, &by_route[route]));
    }
    return STATUS_OK;
}

static enum status_code race_routes(struct bench *bench, uint32_t ids, struct load_pace pace)
{
    double rates[ROUTES];
    char name[96];
    for (int route = 0; route < ROUTES; route++) {
        const struct sidecar *daemon = &by_route[route];
        const struct load_plan plan = {.socket = daemon->socket,
                                       .table = daemon->table.name,
                                       .ids = ids,
                                       .inputs = LOAD_HOST,
                                       .outputs = LOAD_HOST};
        struct sidecar_rate rate;
        TRY(sidecar_run_load(bench, &plan, pace, &rate));
        rates[route] = rate.per_second;
    }
    const int length =
        snprintf(name, sizeof name, "%u ids, %u x %u: ", ids, pace.connections, pace.depth);
    for (int route = 0; route < ROUTES; route++) {
        snprintf(name + length, sizeof name - (size_t)length, "%s", route_names[route]);
        bench_figure(bench, name, round(rates[route]), "requests/s");
    }
    snprintf(name + length, sizeof name - (size_t)length, "auto over the faster");
    bench_at_least(bench, name, rates[ROUTE_AUTO] / fmax(rates[ROUTE_GPU], rates[ROUTE_CPU]), 1,
                   "x");
    return STATUS_OK;
}

BENCH_CASE(routes, .name = "sidecar/routes",
           .summary = "small lookups into host buffers, on the default route and the fixed ones",
           .setup = start_on_each_route, .gpu_only = true, .host_gib = 20, .gpu_gib = 16)
{
    const struct load_pace alone = {.connections = 1, .depth = 1};
    TRY(race_routes(bench, 32, (struct load_pace){.connections = 16, .depth = 16}));
    TRY(race_routes(bench, 256, (struct load_pace){.connections = 16, .depth = 4}));
    TRY(race_routes(bench, 32, alone));
    return race_routes(bench, 1024, alone);
}

BENCH_CASE(searches, .name = "sidecar/searches",
           .summary = "64 connections, each with one-query topk on 10M x 128, k 100",
           .setup = start_by_default, .gpu_sized = true, SIZED)
{
    const struct load_plan plan = {
        .socket = sidecar.socket, .table = sidecar.table.name, .mix[LOAD_TOPK] = 1, .k = 100};
    struct sidecar_rate one;
    struct sidecar_rate many;
    TRY(sidecar_run_load(bench, &plan, (struct load_pace){.connections = 1}, &one));
    TRY(run_and_check(bench, plan, (struct load_pace){.connections = 64}, &many));
    TRY(sidecar_check_searches(bench, &sidecar, 64, plan.k));
    bench_figure(bench, "one connection", one.per_second, "requests/s");
    bench_figure(bench, "64 connections", many.per_second, "requests/s");
    bench_figure(bench, "their p50", many.p50_us, "us");
    bench_at_least(bench, "throughput over one connection's", many.per_second / one.per_second, 25,
                   "x");
    return STATUS_OK;
}

static double seconds_on(clockid_t clock)
{
    struct timespec time;
    return clock_gettime(clock, &time) == 0 ? (double)time.tv_sec + (double)time.tv_nsec / 1e9
                                            : NAN;
}

BENCH_CASE(idle, .name = "sidecar/idle", .summary = "a daemon with a client, and no requests",
           .setup = start_by_default, .gpu_sized = true, SIZED)
{
    clockid_t daemon;
    double launch_us;
    if (clock_getcpuclockid(sidecar.daemon->pid, &daemon) != 0)
        return bench_fail(bench, "cannot read the daemon's CPU time");
    TRY(sidecar_time_lookups(bench, &sidecar,
                             &(struct sidecar_lookups){.name = "lookups before it", .ids = 256}));
    const double used = seconds_on(daemon);
    const double start = seconds_on(CLOCK_MONOTONIC);
    usleep(bench->small ? 20000 : 500000);
    bench_at_most(bench, "use of a core",
                  100 * (seconds_on(daemon) - used) / (seconds_on(CLOCK_MONOTONIC) - start), 1,
                  "%");
    /* A kernel of the daemon's would take turns with this one, milliseconds at a time. */
    TRY(sidecar_time_launch(bench, "plain gather beside it", 256, MEMORY_PINNED, &launch_us));
    bench_at_most(bench, "p99 of that gather", launch_us, 100, "us");
    return STATUS_OK;
}

BENCH_CASE(neighbour, .name = "sidecar/neighbour",
           .summary = "256 ids into a host buffer beside matrix products, without MPS",
           .setup = start_by_default, .gpu_only = true, SIZED)
{
    struct sidecar_lookups ours = {.name = "hotrow", .ids = 256, .p99_us = NAN};
    if (sidecar_start_neighbour(bench, sidecar.neighbour)) {
        TRY(sidecar_time_lookups(bench, &sidecar, &ours));
        TRY(sidecar_time_launch(bench, "plain gather, in process", 256, MEMORY_PINNED,
                                &(double){0}));
        TRY(sidecar_stop_neighbour(bench, &sidecar, sidecar.neighbour));
    }
    bench_at_most(bench, "p99", ours.p99_us, 150, "us");
    return STATUS_OK;
}

static enum status_code time_beside(struct bench *bench, const struct child *neighbour,
                                    struct sidecar_lookups *lookups)
{
    if (!sidecar_start_neighbour(bench, neighbour))
        return STATUS_OK;
    TRY(sidecar_time_lookups(bench, &sidecar, lookups));
    bench_figure(bench, "its p99", lookups->p99_us, "us");
    return sidecar_stop_neighbour(bench, &sidecar, neighbour);
}

BENCH_CASE(mps, .name = "sidecar/mps", .summary = "4,096 ids into a GPU buffer, under MPS",
           .setup = start_under_mps, .gpu_only = true, SIZED)
{
    struct sidecar_lookups alone = {
        .name = "hotrow", .ids = 4096, .outputs = HOTROW_MEMORY_GPU, .p50_us = NAN, .p99_us = NAN};
    struct sidecar_lookups beside = alone;
    struct sidecar_lookups beside_limited = alone;
    beside.name = "hotrow, beside matrix products";
    beside_limited.name = "hotrow, those on 97% of the GPU";
    if (sidecar.absent) {
        bench_absent(bench, BENCH_OURS, "hotrow", sidecar.absent);
    } else {
        TRY(sidecar_time_lookups(bench, &sidecar, &alone));
        TRY(sidecar_time_launch(bench, "plain gather, in process", 4096, MEMORY_DEVICE,
                                &(double){0}));
        TRY(time_beside(bench, sidecar.neighbour, &beside));
        TRY(time_beside(bench, sidecar.limited_neighbour, &beside_limited));
    }
    bench_at_most(bench, "p50", alone.p50_us, 40, "us");
    bench_at_most(bench, "p50 with the busy neighbour", beside.p50_us, 60, "us");
    return STATUS_OK;
}

static enum status_code time_redis(struct bench *bench, struct load_plan plan,
                                   struct sidecar_rate *rate)
{
    char socket[64];
    struct child *server;
    snprintf(socket, sizeof socket, "%s/redis.sock", sidecar.folder);
    const char *command[] = {"redis-server", "--port", "0", "--unixsocket",
                             socket,         "--save", "",  NULL};
    if (!HOTROW_HAS_HIREDIS) {
        rate->p50_us = bench_absent(bench, BENCH_PEER, "Redis MGET", "this build has no hiredis");
        return STATUS_OK;
    }
    TRY(child_start(bench, sidecar.folder, command, SIGTERM, &server));
    if (!child_await_socket(server, socket)) {
        rate->p50_us =
            bench_absent(bench, BENCH_PEER, "Redis MGET", child_last_output(sidecar.folder));
        return STATUS_OK;
    }
    plan.redis = socket;
    return run_and_check(bench, plan, (struct load_pace){0}, rate);
}

BENCH_CASE(redis, .name = "sidecar/redis",
           .summary = "256 ids inline of 1M rows on the CPU backend, against Redis",
           .cpu_only = true, .host_gib = 2)
{
    sidecar = (struct sidecar){.route = "auto", .empty = true};
    const struct load_plan plan = {.socket = sidecar.socket, .rows = bench->small ? 1000 : 1000000};
    struct sidecar_rate ours;
    struct sidecar_rate redis;
    TRY(sidecar_open(bench, &sidecar));
    TRY(run_and_check(bench, plan, (struct load_pace){0}, &ours));
    TRY(time_redis(bench, plan, &redis));
    bench_figure(bench, "hotrow's p50", ours.p50_us, "us");
    bench_figure(bench, "Redis MGET's p50", redis.p50_us, "us");
    bench_at_least(bench, "speed over Redis's", redis.p50_us / ours.p50_us, 4, "x");
    return STATUS_OK;
}
