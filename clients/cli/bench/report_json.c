/* The load tester's report, for programs. Within one `schema`, keys are only ever added. */
#include <math.h>

#include "clients/cli/bench/bench.h"
#include "clients/cli/output.h"

#define SCHEMA 1

static json_t *figure(double value)
{
    return json_real(round(value * 1000) / 1000);
}

static json_t *text_or_null(const char *text)
{
    return text && text[0] ? output_text(text) : json_null();
}

static json_t *latency_json(const struct histogram *latency)
{
    if (latency->count == 0)
        return json_null();
    json_t *object = json_pack("{so}", "mean",
                               figure((double)latency->total_ns / (double)latency->count / 1000));
    for (size_t i = 0; i < BENCH_QUANTILES; i++)
        object = output_set(object, bench_quantiles[i].key,
                            figure(histogram_quantile_us(latency, bench_quantiles[i].share)));
    return output_set(object, "max", figure((double)latency->max_ns / 1000));
}

static json_t *tally_json(const struct load_tally *tally)
{
    return json_pack("{sososo}", "requests", output_unsigned(tally->latency.count), "errors",
                     output_unsigned(tally->errors), "latency_us", latency_json(&tally->latency));
}

static json_t *histogram_json(const struct histogram *latency)
{
    json_t *buckets = json_array();
    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
        if (latency->buckets[i] > 0 &&
            json_array_append_new(buckets,
                                  json_pack("[oo]", figure(histogram_bucket_middle(i) / 1000),
                                            output_unsigned(latency->buckets[i]))) != 0) {
            json_decref(buckets);
            return NULL;
        }
    }
    return buckets;
}

static json_t *verify_json(const struct load_result *result)
{
    return json_pack("{sosososo}", "checked", output_unsigned(result->checked), "unchecked",
                     output_unsigned(result->unchecked), "wrong", output_unsigned(result->wrong),
                     "first_wrong", text_or_null(result->first_wrong));
}

static json_t *run_json(const struct bench *bench, const struct load_result *result)
{
    json_t *kinds = json_object();
    for (enum load_kind kind = 0; kind < LOAD_KINDS; kind++)
        if (bench->plan.mix[kind == LOAD_TICKET ? LOAD_PREFETCH : kind])
            kinds = output_set(kinds, load_kind_names[kind], tally_json(&result->kinds[kind]));
    json_t *run = tally_json(&result->all);
    run = output_set(run, "rate", result->pace.rate > 0 ? figure(result->pace.rate) : json_null());
    run = output_set(run, "seconds", figure(result->seconds));
    run = output_set(run, "throughput", figure(result->throughput));
    run = output_set(run, "ids_per_second", figure(result->ids_per_second));
    run = output_set(run, "bytes_per_second", figure(result->bytes_per_second));
    run = output_set(run, "kinds", kinds);
    run = output_set(run, "first_error", text_or_null(result->first_error));
    run = output_set(run, "unsent", output_unsigned(result->unsent));
    run = output_set(run, "lag_us", latency_json(&result->lag));
    run = output_set(run, "generator_busy", figure(result->busy));
    run = output_set(run, "hits", output_unsigned(result->hits));
    run = output_set(run, "misses", output_unsigned(result->misses));
    run = output_set(run, "cpu_routed", output_unsigned(result->cpu_routed));
    return output_set(run, "verify", bench->plan.verify ? verify_json(result) : json_null());
}

static json_t *result_json(const struct bench *bench, const struct load_result *result)
{
    if (!result)
        return json_null();
    return output_set(run_json(bench, result), "histogram", histogram_json(&result->all.latency));
}

static json_t *steps_json(const struct bench *bench, const struct subject *subject)
{
    if (!subject->capacity)
        return json_null();
    json_t *steps = json_array();
    for (size_t i = 0; i < subject->step_count; i++) {
        const struct load_result *step = subject->steps[i];
        json_t *met = json_boolean(sweep_is_met(bench->limit_us, step));
        if (json_array_append_new(steps, output_set(run_json(bench, step), "met", met)) != 0) {
            json_decref(steps);
            return NULL;
        }
    }
    return json_pack("{soso}", "capacity", run_json(bench, subject->capacity), "steps", steps);
}

static json_t *sweep_json(const struct bench *bench)
{
    if (bench->limit_us == 0)
        return json_null();
    return json_pack("{sososo}", "p99_limit_us", figure(bench->limit_us), "hotrow",
                     steps_json(bench, &bench->subjects[0]), "redis",
                     steps_json(bench, &bench->subjects[1]));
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
    object = output_set(object, "distribution", json_string(load_draw_names[plan->draw]));
    object = output_set(object, "exponent", skewed ? json_real(plan->exponent) : json_null());
    return output_set(object, "seed", output_unsigned(plan->seed));
}

static json_t *pace_json(const struct bench *bench)
{
    const struct load_pace *pace = &bench->pace;
    const char *open = pace->poisson ? "poisson" : "fixed";
    return json_pack("{sssososososo}", "arrivals",
                     pace->rate > 0 || bench->limit_us > 0 ? open : "closed", "connections",
                     output_unsigned(pace->connections), "depth", output_unsigned(pace->depth),
                     "threads", output_unsigned(pace->threads), "warmup",
                     figure(pace->warmup_seconds), "duration", figure(pace->seconds));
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
    return json_pack("{sisososososososb}", "schema", SCHEMA, "daemon",
                     daemon_json(load_daemon(bench->subjects[0].load)), "workload",
                     workload_json(&bench->plan), "load", pace_json(bench), "hotrow",
                     result_json(bench, bench->subjects[0].result), "redis",
                     result_json(bench, bench->subjects[1].result), "sweep", sweep_json(bench),
                     "interrupted", terminal_interrupted());
}
