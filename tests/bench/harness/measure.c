/* Timing a call. peers/method.py does the same for Python.
 *
 * On a GPU a repeat is: prepare, flush L2, start event, call, stop event. The flush only reads, so
 * it leaves no dirty line for the call to write back. It is still running when the call begins, so
 * the events do not see the host's way to its first launch. The wall clock does: it is taken in
 * repeats of its own, which wait for the flush first. */
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "tests/bench/cuda/floors.h"
#include "tests/bench/harness/harness.h"

enum {
    ESTIMATE_CALLS = 3,
    REPEATS_PER_WALL_REPEAT = 4,
    /* They outlast the 200 us for which the engine's thread may wait for a core. */
    COVERING_FLUSHES = 4,
};

static double microseconds_since(uint64_t start_ns)
{
    return (double)(clock_ns() - start_ns) / 1e3;
}

static void flush_cache(const struct bench *bench, struct stream *stream)
{
#if HOTROW_HAS_CUDA
    if (bench->gpu)
        cuda_floor_read(stream, bench->harness->flush, HARNESS_FLUSH_BYTES);
#else
    (void)bench;
    (void)stream;
#endif
}

static enum status_code run_and_wait(struct bench *bench, const struct bench_call *call)
{
    TRY(call->run(bench, call->context));
    const bool own_stream = !call->stream || call->stream == bench->stream;
    return own_stream ? bench->ops->wait(bench->stream, &bench->status) : STATUS_OK;
}

static enum status_code repeat_once(struct bench *bench, const struct bench_call *call,
                                    bool by_events, double *time_us)
{
    if (call->prepare)
        TRY(call->prepare(bench, call->context));
    struct stream *stream = by_events && call->stream ? call->stream : bench->stream;
    for (int flush = 0; flush < (by_events ? COVERING_FLUSHES : 1); flush++)
        flush_cache(bench, stream);
    if (by_events)
        bench->ops->timer_start(stream);
    else
        TRY(bench->ops->wait(stream, &bench->status));
    const uint64_t start = clock_ns();
    const enum status_code code = run_and_wait(bench, call);
    *time_us = by_events ? bench->ops->timer_stop_us(stream) : microseconds_since(start);
    if (code == STATUS_OK && by_events && !(*time_us > 0))
        return bench_fail(bench, "the call never waited for the stream that was timed");
    return code;
}

/* Keeps the times if `times_us` is given. */
static enum status_code repeat(struct bench *bench, const struct bench_call *call, bool by_events,
                               size_t count, double *times_us)
{
    double unused;
    for (size_t i = 0; i < count; i++)
        TRY(repeat_once(bench, call, by_events, times_us ? &times_us[i] : &unused));
    return STATUS_OK;
}

/* A whole repeat's time, so that the budgets bound how long a run takes. The first call may load
 * code or grow scratch memory, and is left out. */
static enum status_code estimate(struct bench *bench, const struct bench_call *call,
                                 double *repeat_us)
{
    TRY(repeat(bench, call, false, 1, NULL));
    const uint64_t start = clock_ns();
    TRY(repeat(bench, call, false, ESTIMATE_CALLS, NULL));
    *repeat_us = microseconds_since(start) / ESTIMATE_CALLS;
    return STATUS_OK;
}

static enum status_code measure(struct bench *bench, const struct bench_call *call,
                                struct timing *timing)
{
    const struct bench_options *options = &bench->harness->options;
    const bool by_events = bench->gpu && !call->wall_clock;
    double repeat_us;
    TRY(estimate(bench, call, &repeat_us));
    timing->warmups = summary_calls(options->warmup_ms, repeat_us, 0);
    timing->count = summary_calls(options->repeat_ms, repeat_us, SUMMARY_LEAST_REPEATS);
    TRY(bench_alloc(bench, MEMORY_HOST, 2 * timing->count * sizeof(double), &timing->times_us));
    TRY(repeat(bench, call, by_events, timing->warmups, NULL));
    TRY(repeat(bench, call, by_events, timing->count, timing->times_us));
    timing->walls_us = by_events ? timing->times_us + timing->count : timing->times_us;
    timing->wall_count = divide_up(timing->count, by_events ? REPEATS_PER_WALL_REPEAT : 1);
    return by_events ? repeat(bench, call, false, timing->wall_count, timing->walls_us) : STATUS_OK;
}

enum status_code bench_time(struct bench *bench, enum bench_role role, const char *name,
                            const struct bench_call *call, double *median_us)
{
    struct timing timing = {.role = role, .name = name};
    *median_us = NAN;
    if (measure(bench, call, &timing) != STATUS_OK)
        return status_prefix(&bench->status, "%s: ", name);
    *median_us = report_timing(&bench->harness->report, &timing);
    return STATUS_OK;
}

double bench_samples(struct bench *bench, enum bench_role role, const char *name, double *times_us,
                     size_t count, double quantile)
{
    struct timing timing = {.role = role, .name = name, .count = count, .wall_count = count};
    timing.times_us = timing.walls_us = times_us;
    report_timing(&bench->harness->report, &timing);
    return summary_quantile(times_us, count, quantile);
}

double bench_absent(struct bench *bench, enum bench_role role, const char *name, const char *why)
{
    const struct timing timing = {.role = role, .name = name, .absent = why};
    return report_timing(&bench->harness->report, &timing);
}

/* NULL without memory. */
static double *read_times(const json_t *reply, const char *key, size_t *count)
{
    const json_t *list = json_object_get(reply, key);
    *count = json_array_size(list);
    double *times = calloc(*count + 1, sizeof *times);
    for (size_t i = 0; times && i < *count; i++)
        times[i] = json_number_value(json_array_get(list, i));
    return times;
}

static double report_reply(struct bench *bench, const char *name, const json_t *reply)
{
    const char *why = json_string_value(json_object_get(reply, "absent"));
    if (why)
        return bench_absent(bench, BENCH_PEER, name, why);
    struct timing timing = {.role = BENCH_PEER, .name = name};
    timing.warmups = (size_t)json_integer_value(json_object_get(reply, "warmups"));
    timing.times_us = read_times(reply, "times_us", &timing.count);
    timing.walls_us = read_times(reply, "walls_us", &timing.wall_count);
    const double median = timing.times_us && timing.walls_us
                              ? report_timing(&bench->harness->report, &timing)
                              : bench_absent(bench, BENCH_PEER, name, "out of memory");
    free(timing.times_us);
    free(timing.walls_us);
    return median;
}

double bench_python(struct bench *bench, const char *name, const char *function, const char *format,
                    ...)
{
    struct harness *harness = bench->harness;
    if (!harness->options.peers)
        return bench_absent(bench, BENCH_PEER, name, "--no-peers was given");
    char text[4096];
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    json_t *request = json_pack(
        "{ss so s{sf sf si si si si sI}}", "function", function, "arguments",
        json_loads(text, 0, NULL), "method", "warmup_ms", harness->options.warmup_ms, "repeat_ms",
        harness->options.repeat_ms, "estimate_calls", ESTIMATE_CALLS, "least_repeats",
        SUMMARY_LEAST_REPEATS, "most_calls", SUMMARY_MOST_CALLS, "repeats_per_wall_repeat",
        REPEATS_PER_WALL_REPEAT, "flush_bytes", (json_int_t)HARNESS_FLUSH_BYTES);
    if (!request)
        return bench_absent(bench, BENCH_PEER, name, "its arguments are not JSON");
    json_t *reply = python_ask(&harness->python, request);
    const double median = reply ? report_reply(bench, name, reply)
                                : bench_absent(bench, BENCH_PEER, name, harness->python.why);
    json_decref(request);
    json_decref(reply);
    return median;
}

void bench_figure(struct bench *bench, const char *name, double value, const char *unit)
{
    report_figure(&bench->harness->report, name, value, unit);
}

void bench_at_most(struct bench *bench, const char *name, double value, double bound,
                   const char *unit)
{
    report_target(&bench->harness->report, &(struct target){name, value, false, bound, unit});
}

void bench_at_least(struct bench *bench, const char *name, double value, double bound,
                    const char *unit)
{
    report_target(&bench->harness->report, &(struct target){name, value, true, bound, unit});
}
