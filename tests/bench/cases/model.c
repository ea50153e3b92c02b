/* What a PyTorch model of the DLRM-v2 shape pays for its lookups, beside FBGEMM in its own process.
 * Times are by the wall clock, to a synchronised result. */
#include <math.h>

#include "tests/bench/serving.h"

#define MODEL_CASE(identifier, ...)                                                                \
    BENCH_CASE(identifier, .gpu_only = true, .host_gib = 48, .gpu_gib = 60, __VA_ARGS__)

enum {
    WORKER_SAMPLES = 512,
    UPDATED_ROWS_A_SECOND = 500000,
    UPDATE_ROUNDS = 3,
};

static const uint32_t batches[] = {1, 64, 512, 4096};

static struct serving serving;

static enum status_code open_time_sliced(struct bench *bench)
{
    return serving_open(bench, false, &serving);
}

static enum status_code open_under_mps(struct bench *bench)
{
    return serving_open(bench, true, &serving);
}

static bool workers_are_absent(struct bench *bench)
{
    if (serving.absent[0])
        bench_absent(bench, BENCH_OURS, "the model", serving.absent);
    return serving.absent[0];
}

static double seconds(const struct bench *bench, double usual)
{
    return bench->small ? 0.02 : usual;
}

struct race {
    const char *method;
    const char *tables; /* resident or cached */
    const char *way;    /* attached, captured or by request */
    uint32_t samples;
    double bound; /* on our time over FBGEMM's; NAN for none */
};

static enum status_code compare(struct bench *bench, struct race what)
{
    const json_t *result;
    char name[96];
    serving_send(&serving, 0, what.method,
                 "{\"tables\": \"%s\", \"way\": \"%s\", \"samples\": %u, \"seconds\": %g}",
                 what.tables, what.way, what.samples, seconds(bench, 0.2));
    TRY(serving_receive(bench, &serving, 0, &result));
    snprintf(name, sizeof name, "batch %u, %s", what.samples, what.way);
    const double ours = serving_times(bench, BENCH_OURS, name, json_object_get(result, what.way));
    snprintf(name, sizeof name, "batch %u, FBGEMM", what.samples);
    const double peer = serving_times(bench, BENCH_PEER, name, json_object_get(result, "FBGEMM"));
    snprintf(name, sizeof name, "batch %u, %s over FBGEMM", what.samples, what.way);
    if (isnan(what.bound))
        bench_figure(bench, name, ours / peer, "x");
    else
        bench_at_most(bench, name, ours / peer, what.bound, "x");
    return STATUS_OK;
}

static enum status_code compare_batches(struct bench *bench, const char *method, const char *way,
                                        double bound)
{
    for (size_t i = 0; i < sizeof batches / sizeof *batches; i++)
        TRY(compare(bench, (struct race){method, "resident", way, batches[i], bound}));
    return STATUS_OK;
}

MODEL_CASE(model_graph, .name = "model/graph", .setup = open_time_sliced,
           .summary = "the whole model as one CUDA graph, against FBGEMM")
{
    return workers_are_absent(bench) ? STATUS_OK
                                     : compare_batches(bench, "time_steps", "attached", 1);
}

MODEL_CASE(model_eager, .name = "model/eager", .setup = open_time_sliced,
           .summary = "the model's lookup, called from Python, against FBGEMM")
{
    if (workers_are_absent(bench))
        return STATUS_OK;
    TRY(compare_batches(bench, "time_lookups", "attached", 1));
    return compare_batches(bench, "time_lookups", "by request", NAN);
}

/* Has the first `count` workers capture the model. `*bytes` is the GPU memory that their tables
 * take, or NAN if they cannot look up that way. */
static enum status_code capture(struct bench *bench, const char *way, unsigned count, double *bytes)
{
    *bytes = 0;
    for (unsigned i = 0; i < count; i++)
        serving_send(&serving, i, "capture", "{\"way\": \"%s\", \"samples\": %d}", way,
                     WORKER_SAMPLES);
    for (unsigned i = 0; i < count; i++) {
        const json_t *result;
        TRY(serving_receive(bench, &serving, i, &result));
        if (json_is_string(result) && !isnan(*bytes))
            *bytes = bench_absent(bench, BENCH_OURS, way, json_string_value(result));
        *bytes += json_number_value(result);
    }
    return STATUS_OK;
}

/* Adds the samples a second that the first `count` workers serve together. */
static enum status_code serve(struct bench *bench, unsigned count, double duration, double *rate)
{
    for (unsigned i = 0; i < count; i++)
        serving_send(&serving, i, "serve", "{\"seconds\": %g}", duration);
    for (unsigned i = 0; i < count; i++) {
        const json_t *result;
        TRY(serving_receive(bench, &serving, i, &result));
        *rate += json_number_value(result);
    }
    return STATUS_OK;
}

static enum status_code run_workers(struct bench *bench, const char *way, double *rate,
                                    double *bytes)
{
    char name[64];
    TRY(capture(bench, way, SERVING_WORKERS, bytes));
    *rate = isnan(*bytes) ? NAN : 0;
    if (isnan(*bytes))
        return STATUS_OK;
    TRY(serve(bench, SERVING_WORKERS, seconds(bench, 0.5), rate));
    bench_figure(bench, way, *rate, "samples/s");
    snprintf(name, sizeof name, "%s, GPU memory for tables", way);
    bench_figure(bench, name, *bytes / 1e9, "GB");
    return STATUS_OK;
}

static enum status_code compare_workers(struct bench *bench)
{
    double rates[2];
    double bytes[2];
    if (workers_are_absent(bench))
        return STATUS_OK;
    TRY(run_workers(bench, "attached", &rates[0], &bytes[0]));
    TRY(run_workers(bench, "FBGEMM", &rates[1], &bytes[1]));
    bench_at_least(bench, "throughput over FBGEMM's", rates[0] / rates[1], 1, "x");
    bench_at_most(bench, "GPU memory for tables over FBGEMM's", bytes[0] / bytes[1], 0.3, "x");
    return STATUS_OK;
}

MODEL_CASE(model_workers, .name = "model/workers", .setup = open_time_sliced,
           .summary = "four processes that serve the model at batch 512, against FBGEMM")
{
    return compare_workers(bench);
}

/* Quiet spells and spells of writes take turns, so that a drift of the clocks favours neither. */
MODEL_CASE(model_updates, .name = "model/updates", .setup = open_time_sliced,
           .summary = "the model's rate at batch 512 while 500,000 rows a second are updated")
{
    const double duration = seconds(bench, 0.3);
    double bytes = NAN;
    double quiet = 0;
    double written = 0;
    double rows = 0;
    if (!workers_are_absent(bench))
        TRY(capture(bench, "attached", 1, &bytes));
    if (isnan(bytes))
        return STATUS_OK;
    for (int round = 0; round < UPDATE_ROUNDS; round++) {
        const json_t *result;
        TRY(serve(bench, 1, duration, &quiet));
        serving_send(&serving, 1, "write", "{\"rate\": %d, \"seconds\": %g}", UPDATED_ROWS_A_SECOND,
                     1.5 * duration);
        TRY(serve(bench, 1, duration, &written));
        TRY(serving_receive(bench, &serving, 1, &result));
        rows += json_number_value(result);
    }
    bench_figure(bench, "without updates", quiet / UPDATE_ROUNDS, "samples/s");
    bench_figure(bench, "with them", written / UPDATE_ROUNDS, "samples/s");
    bench_at_least(bench, "updated", rows / UPDATE_ROUNDS, 0.99 * UPDATED_ROWS_A_SECOND, "rows/s");
    bench_at_most(bench, "the rate falls by", 100 * (1 - written / quiet), 3, "%");
    return STATUS_OK;
}

static enum status_code warm_cache(struct bench *bench, const char *way, double *hit_rate)
{
    const json_t *result;
    char name[64];
    serving_send(&serving, 0, "warm_cache", "{\"way\": \"%s\"}", way);
    TRY(serving_receive(bench, &serving, 0, &result));
    snprintf(name, sizeof name, "hit rate, %s", way);
    *hit_rate = serving_figure(bench, name, result, "%");
    return STATUS_OK;
}

/* Captured lookups, which never ask the daemon, fill the caches from cold. So their hit rate owes
 * nothing to the requests. */
MODEL_CASE(model_cache, .name = "model/cache", .setup = open_time_sliced,
           .summary = "fresh batches through a 10% cache, against FBGEMM's LRU cache")
{
    static const double bounds[] = {NAN, 0.5, 0.7, 0.55};
    double attached;
    double by_request;
    if (workers_are_absent(bench))
        return STATUS_OK;
    TRY(warm_cache(bench, "captured", &attached));
    for (size_t i = 1; i < sizeof batches / sizeof *batches; i++)
        TRY(compare(bench,
                    (struct race){"time_lookups", "cached", "attached", batches[i], bounds[i]}));
    for (size_t i = 1; i < sizeof batches / sizeof *batches; i++)
        TRY(compare(bench, (struct race){"time_lookups", "cached", "captured", batches[i], NAN}));
    TRY(warm_cache(bench, "by request", &by_request));
    for (size_t i = 1; i < sizeof batches / sizeof *batches; i++)
        TRY(compare(bench, (struct race){"time_lookups", "cached", "by request", batches[i], NAN}));
    bench_at_most(bench, "hit rate below the requests'", by_request - attached, 2, "points");
    return STATUS_OK;
}

MODEL_CASE(model_mps_requests, .name = "model/mps-requests", .setup = open_under_mps,
           .summary = "batches of 64 by request through a 10% cache, under MPS")
{
    double hit_rate;
    if (workers_are_absent(bench))
        return STATUS_OK;
    TRY(warm_cache(bench, "by request", &hit_rate));
    return compare(bench, (struct race){"time_lookups", "cached", "by request", 64, 1});
}

MODEL_CASE(model_mps_workers, .name = "model/mps-workers", .setup = open_under_mps,
           .summary = "four processes that serve the model at batch 512 under MPS, against FBGEMM")
{
    return compare_workers(bench);
}
