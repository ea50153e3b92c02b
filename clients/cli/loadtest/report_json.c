/* The load tester's report, for programs. Whatever the options, it has the same keys: a figure
 * that does not apply is null, and a list may be empty. Within one `schema`, keys are only added.
 */
#include <math.h>

#include "clients/cli/loadtest/bench.h"
#include "clients/cli/output/output.h"

#define SCHEMA 1

static json_t *text_or_null(const char *text)
{
    return text && text[0] ? output_text(text) : json_null();
}

static json_t *figure_if(bool applies, double value)
{
    return output_figure(applies ? value : NAN);
}

static json_t *latency_json(const struct histogram *latency)
{
    const bool any = latency->count > 0;
    const double mean_ns = any ? (double)latency->total_ns / (double)latency->count : 0;
    json_t *object = json_pack("{so}", "mean", figure_if(any, mean_ns / 1000));
    for (size_t i = 0; i < BENCH_QUANTILES; i++)
        object =
            output_set(object, bench_quantiles[i].key,
                       figure_if(any, histogram_quantile_us(latency, bench_quantiles[i].share)));
    return output_set(object, "max", figure_if(any, (double)latency->max_ns / 1000));
}

static json_t *add_totals(json_t *object, const struct load_totals *totals)
{
    object = output_set(object, "requests", output_unsigned(totals->latency.count));
    object = output_set(object, "errors", output_unsigned(totals->errors));
    return output_set(object, "latency_us", latency_json(&totals->latency));
}

static json_t *histogram_json(const struct histogram *latency)
{
    json_t *buckets = json_array();
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
        if (latency->buckets[i] > 0)
            buckets = output_append(
                buckets, json_pack("[oo]", output_figure(histogram_bucket_middle(i) / 1000),
                                   output_unsigned(latency->buckets[i])));
    return buckets;
}

static json_t *verify_json(const struct load_result *result)
{
    return json_pack("{sosososo}", "checked", output_unsigned(result->checked), "unchecked",
                     output_unsigned(result->unchecked), "wrong", output_unsigned(result->wrong),
                     "first_wrong", text_or_null(result->first_wrong));
}

static json_t *run_json(const struct bench *bench, const struct subject *subject,
                        const struct load_result *result, size_t step)
{
    const uint64_t cache_rows = bench->cache_size_count > 0 ? (uint64_t)bench->cache_sizes[step]
                                                            : bench->plan.options.cache_rows;
    const bool paced = result->pace.rate > 0;
    json_t *kinds = json_object();
    for (enum load_kind kind = 0; kind < LOAD_KINDS; kind++)
        kinds = output_set(kinds, load_kind_names[kind],
                           add_totals(json_object(), &result->kinds[kind]));
    json_t *run =
        json_pack("{sssosososo}", "target", subject->name, "rate",
                  figure_if(paced, result->pace.rate), "within_limit",
                  paced && bench->limit_us > 0 ? json_boolean(sweep_is_met(bench->limit_us, result))
                                               : json_null(),
                  "seconds", output_figure(result->seconds), "requests_per_second",
                  output_figure(result->throughput));
    run = output_set(run, "ids_per_second", output_figure(result->ids_per_second));
    run = output_set(run, "bytes_per_second", output_figure(result->bytes_per_second));
    run = add_totals(run, &result->all);
    run = output_set(run, "kinds", kinds);
    run = output_set(run, "first_error", text_or_null(result->first_error));
    run = output_set(run, "unsent", output_unsigned(result->unsent));
    run = output_set(run, "lag_us", latency_json(&result->lag));
    run = output_set(run, "generator_busy", output_figure(result->busy));
    run = output_set(run, "sent_ids", output_unsigned(result->sent_ids));
    run = output_set(run, "cache_rows", cache_rows ? output_unsigned(cache_rows) : json_null());
    run = output_set(run, "hits", output_unsigned(result->hits));
    run = output_set(run, "misses", output_unsigned(result->misses));
    run = output_set(run, "cpu_routed", output_unsigned(result->cpu_routed));
    run = output_set(run, "verify", verify_json(result));
    return output_set(run, "histogram", histogram_json(&result->all.latency));
}

static json_t *add_runs(json_t *report, const struct bench *bench)
{
    json_t *results = json_array();
    json_t *steps = json_array();
    for (size_t i = 0; i < bench->subject_count; i++) {
        const struct subject *subject = &bench->subjects[i];
        if (subject->result)
            results = output_append(results, run_json(bench, subject, subject->result, 0));
        if (subject->capacity)
            steps = output_append(steps, run_json(bench, subject, subject->capacity, 0));
        for (size_t step = 0; step < subject->step_count; step++)
            steps = output_append(steps, run_json(bench, subject, subject->steps[step], step));
    }
    return output_set(output_set(report, "results", results), "steps", steps);
}

static json_t *workload_json(const struct load_plan *plan)
{
    json_t *mix = json_object();
    for (enum load_kind kind = 0; kind < LOAD_TICKET; kind++)
        mix = output_set(mix, load_kind_names[kind], output_unsigned(plan->mix[kind]));
    const bool skewed = plan->draw == LOAD_ZIPF || plan->draw == LOAD_DLRM;
    json_t *object = json_pack(
        "{sosososososososososo}", "table", text_or_null(plan->table), "rows",
        output_unsigned(plan->rows), "dim", output_unsigned(plan->dim), "row_type",
        output_text(plan->options.row_type), "dtype", output_text(plan->dtype), "mix", mix, "ids",
        output_unsigned(plan->ids), "bag", plan->bag ? output_unsigned(plan->bag) : json_null(),
        "k", output_unsigned(plan->k), "queries", output_unsigned(plan->queries));
    object = output_set(object, "inputs", json_string(load_memory_names[plan->inputs]));
    object = output_set(object, "buffers", json_string(load_memory_names[plan->outputs]));
    object = output_set(object, "device",
                        plan->has_device ? output_unsigned(plan->device) : json_null());
    object = output_set(object, "distribution", json_string(load_draw_names[plan->draw]));
    object = output_set(object, "exponent", figure_if(skewed, plan->exponent));
    object = output_set(object, "seed", output_unsigned(plan->seed));
    object = output_set(object, "trace_ids", output_unsigned(plan->trace_count));
    object = output_set(object, "loop", json_boolean(plan->loop));
    return output_set(object, "verify", json_boolean(plan->verify));
}

static json_t *pace_json(const struct bench *bench)
{
    const struct load_pace *pace = &bench->pace;
    const char *open = pace->poisson ? "poisson" : "fixed";
    return json_pack(
        "{sssosososososo}", "arrivals", pace->rate > 0 || bench->limit_us > 0 ? open : "closed",
        "connections", output_unsigned(pace->connections), "depth", output_unsigned(pace->depth),
        "threads", output_unsigned(pace->threads), "warmup", output_figure(pace->warmup_seconds),
        "duration", figure_if(pace->seconds < LOAD_MOST_SECONDS, pace->seconds), "p99_limit_us",
        figure_if(bench->limit_us > 0, bench->limit_us));
}

static json_t *daemon_json(const struct hotrow_hello_result *daemon)
{
    return json_pack("{sososososo}", "version", output_text(daemon->version), "backend",
                     output_text(daemon->backend), "device", output_text(daemon->device),
                     "gpu_sharing", output_text(daemon->gpu_sharing), "route",
                     output_text(daemon->route));
}

json_t *bench_json(const struct bench *bench)
{
    return add_runs(json_pack("{sisosososb}", "schema", SCHEMA, "daemon",
                              daemon_json(load_daemon(bench->subjects[0].load)), "workload",
                              workload_json(&bench->plan), "load", pace_json(bench), "interrupted",
                              terminal_interrupted()),
                    bench);
}
