/* The load tester's report, for people. */
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "clients/cli/loadtest/bench.h"
#include "clients/cli/output/grid.h"
#include "clients/cli/output/output.h"
#include "clients/cli/output/text.h"

#define BUSY_SHARE 0.9
#define ENOUGH_REQUESTS 1000

const struct bench_quantile bench_quantiles[BENCH_QUANTILES] = {
    {"p50", "p50", 0.5}, {"p90", "p90", 0.9}, {"p99", "p99", 0.99}, {"p99.9", "p999", 0.999}};

static void print_table(const struct load_plan *plan)
{
    if (plan->draw == LOAD_DLRM)
        printf("tables    DLRM-v2's 26, generated, up to");
    else
        printf("table     %s,", plan->table ? text_plain(plan->table).text : "generated");
    printf(" %" PRIu64 " row%s of %" PRIu64 " %s\n", plan->rows, text_plural(plan->rows), plan->dim,
           text_plain(plan->options.row_type).text);
}

static void print_requests(const struct load_plan *plan)
{
    double total = 0;
    for (enum load_kind kind = 0; kind < LOAD_TICKET; kind++)
        total += plan->mix[kind];
    printf("requests  ");
    for (enum load_kind kind = 0; kind < LOAD_TICKET; kind++)
        if (plan->mix[kind] > 0)
            printf("%.3g%% %s, ", 100 * (plan->mix[kind] / total), load_kind_names[kind]);
    if (plan->mix[LOAD_TOPK] < total)
        printf("%" PRIu64 " %s %s%s, ", plan->ids, load_draw_names[plan->draw],
               plan->draw == LOAD_DLRM ? "sample" : "id", text_plural(plan->ids));
    if (plan->bag)
        printf("bags of %" PRIu32 ", ", plan->bag);
    if (plan->mix[LOAD_TOPK])
        printf("top %" PRIu32 " x %" PRIu32 ", ", plan->k, plan->queries);
    if (plan->has_device)
        printf("device %" PRIu64 ", ", plan->device);
    printf("inputs %s, results %s\n", load_memory_names[plan->inputs],
           load_memory_names[plan->outputs]);
}

static void print_pace(const struct bench *bench)
{
    const struct load_pace *pace = &bench->pace;
    const char *arrivals = pace->poisson ? "Poisson" : "fixed";
    if (bench->limit_us > 0)
        printf("load      sweep of %s rates", arrivals);
    else if (pace->rate > 0)
        printf("load      %s rate of %s/s", arrivals, text_count(pace->rate).text);
    else
        printf("load      closed loop");
    printf(", %" PRIu32 " connection%s of depth %" PRIu32 ", %" PRIu32 " thread%s",
           pace->connections, text_plural(pace->connections), pace->depth, pace->threads,
           text_plural(pace->threads));
    if (pace->seconds < LOAD_MOST_SECONDS)
        printf(", %g s", pace->seconds);
    if (bench->plan.draw == LOAD_TRACE)
        printf(", %s the trace", load_replays_once(&bench->plan) ? "once through" : "looping");
    puts("\n");
}

void bench_print_heading(const struct bench *bench)
{
    output_daemon(load_daemon(bench->subjects[0].load));
    print_table(&bench->plan);
    print_requests(&bench->plan);
    print_pace(bench);
    fflush(stdout);
}

static void add_titles(struct grid *grid, const char *first)
{
    grid_left(grid, first);
    grid_right(grid, "requests");
    grid_right(grid, "errors");
    for (size_t i = 0; i < BENCH_QUANTILES; i++)
        grid_right(grid, "%s", bench_quantiles[i].name);
    grid_right(grid, "max");
}

static void add_latency(struct grid *grid, const struct histogram *latency, double microseconds)
{
    grid_right(grid, "%s", latency->count ? text_latency(microseconds).text : "-");
}

static void add_totals(struct grid *grid, const char *name, const struct load_totals *totals)
{
    const struct histogram *latency = &totals->latency;
    grid_left(grid, name);
    grid_unsigned(grid, latency->count);
    grid_unsigned(grid, totals->errors);
    for (size_t i = 0; i < BENCH_QUANTILES; i++)
        add_latency(grid, latency, histogram_quantile_us(latency, bench_quantiles[i].share));
    add_latency(grid, latency, (double)latency->max_ns / 1000);
}

static enum status_code print_kinds(const struct bench *bench, const struct subject *subject)
{
    const struct load_result *result = subject->result;
    struct grid grid = {0};
    unsigned shown = 0;
    add_titles(&grid, subject->name);
    grid_end_row(&grid);
    for (enum load_kind kind = 0; kind < LOAD_KINDS; kind++) {
        if (!bench->plan.mix[kind == LOAD_TICKET ? LOAD_PREFETCH : kind])
            continue;
        add_totals(&grid, load_kind_names[kind], &result->kinds[kind]);
        grid_end_row(&grid);
        shown++;
    }
    if (shown > 1 || result->unsent > 0)
        add_totals(&grid, "all", &result->all);
    return grid_print(bench->cli, &grid);
}

double bench_hit_percent(const struct load_result *result)
{
    const uint64_t asked = result->hits + result->misses;
    return asked > 0 ? 100 * (double)result->hits / (double)asked : NAN;
}

static void print_figures(const struct load_plan *plan, const struct load_result *result)
{
    printf("%s requests/s", text_count(result->throughput).text);
    if (result->ids_per_second > 0)
        printf(", %s ids/s", text_count(result->ids_per_second).text);
    if (result->bytes_per_second > 0)
        printf(", %s/s of rows", text_bytes((uint64_t)result->bytes_per_second).text);
    if (result->hits + result->misses > 0)
        printf(", %.1f%% hits", bench_hit_percent(result));
    if (result->cpu_routed > 0)
        printf(", %s ids routed to the CPU", text_count((double)result->cpu_routed).text);
    putchar('\n');
    if (plan->verify)
        printf("verified %" PRIu64 " rows and scores: %" PRIu64 " wrong\n", result->checked,
               result->wrong);
    if (result->unchecked > 0)
        printf("could not know the right value of %" PRIu64 " more\n", result->unchecked);
}

static void print_trace_cautions(const struct load_plan *plan, const struct load_result *result)
{
    if (load_replays_once(plan) && result->sent_ids < plan->trace_count)
        printf("replayed only %" PRIu64 " of the trace's %zu ids\n", result->sent_ids,
               plan->trace_count);
    if (result->hits + result->misses == 0)
        return;
    if (plan->loop && result->sent_ids > plan->trace_count)
        printf("the trace ran %.3g times, so the cache had seen its ids before\n",
               (double)result->sent_ids / (double)plan->trace_count);
    if (plan->table && plan->verify)
        printf("--verify read the trace's rows first, so the cache had seen its ids before\n");
}

static void print_cautions(const struct load_plan *plan, const struct load_result *result)
{
    const double lag_us = histogram_quantile_us(&result->lag, 0.99);
    if (result->interrupted)
        printf("interrupted after %.2f s\n", result->seconds);
    if (result->all.latency.count < ENOUGH_REQUESTS)
        printf("too few requests for a firm p99; try a longer %s\n",
               load_replays_once(plan) && result->sent_ids == plan->trace_count ? "trace"
                                                                                : "--duration");
    if (plan->draw == LOAD_TRACE)
        print_trace_cautions(plan, result);
    if (result->unsent > 0)
        printf("overloaded: %" PRIu64
               " requests were never sent, and count with their wait so far\n",
               result->unsent);
    else if (lag_us > histogram_quantile_us(&result->all.latency, 0.99) / 2)
        printf("requests left late (p99 %s), for want of --depth or of a free processor\n",
               text_latency(lag_us).text);
    if (result->busy > BUSY_SHARE)
        printf("a sending thread was %.0f%% busy, and may be the limit; try more %s\n",
               100 * result->busy,
               result->pace.threads < result->pace.connections ? "--threads" : "--connections");
}

static enum status_code print_sweep(const struct bench *bench, const struct subject *subject)
{
    struct grid grid = {0};
    printf("%s carries %s requests/s in a closed loop\n", subject->name,
           text_count(subject->capacity->throughput).text);
    add_titles(&grid, "rate");
    grid_titles(&grid, "<limit");
    for (size_t i = 0; i < subject->step_count; i++) {
        const struct load_result *step = subject->steps[i];
        add_totals(&grid, text_count(step->pace.rate).text, &step->all);
        grid_left(&grid, sweep_is_met(bench->limit_us, step) ? "met" : "missed");
        grid_end_row(&grid);
    }
    TRY(grid_print(bench->cli, &grid));
    printf("highest rate with p99 within %s: %s\n\n", text_latency(bench->limit_us).text,
           subject->result ? text_count(subject->result->pace.rate).text : "none");
    return STATUS_OK;
}

static enum status_code print_cache_sizes(const struct bench *bench, const struct subject *subject)
{
    struct grid grid = {0};
    bool routed = false;
    add_titles(&grid, "cache rows");
    grid_titles(&grid, "of all rows|hits");
    for (size_t i = 0; i < subject->step_count; i++) {
        const struct load_result *step = subject->steps[i];
        char rows[24];
        snprintf(rows, sizeof rows, "%" PRId64, bench->cache_sizes[i]);
        add_totals(&grid, rows, &step->all);
        grid_right(&grid, "%.1f%%", 100 * (double)bench->cache_sizes[i] / (double)bench->plan.rows);
        if (isnan(bench_hit_percent(step)))
            grid_right(&grid, "-");
        else
            grid_right(&grid, "%.1f%%", bench_hit_percent(step));
        grid_end_row(&grid);
        routed |= step->cpu_routed > 0;
    }
    TRY(grid_print(bench->cli, &grid));
    if (routed)
        puts("some ids were routed to the CPU, past the cache; start the daemon without --route "
             "cpu");
    if (subject->step_count > 0)
        print_trace_cautions(&bench->plan, subject->steps[0]);
    putchar('\n');
    return STATUS_OK;
}

/* A given rate fixes the throughput, and a sweep's latencies are at different rates. */
static void print_comparison(const struct bench *bench)
{
    const struct load_result *own = bench->subjects[0].result;
    const struct load_result *redis = bench->subjects[1].result;
    if (!own || !redis || own->all.latency.count == 0 || redis->throughput == 0)
        return;
    if (bench->pace.rate == 0)
        printf("hotrow has %.3g x Redis's throughput\n", own->throughput / redis->throughput);
    if (bench->limit_us == 0)
        printf("Redis takes %.3g x as long at p50\n",
               histogram_quantile_us(&redis->all.latency, 0.5) /
                   histogram_quantile_us(&own->all.latency, 0.5));
    putchar('\n');
}

static void print_gpu_caution(const struct bench *bench)
{
    const struct load_plan *plan = &bench->plan;
    if ((plan->inputs == LOAD_GPU || (plan->outputs == LOAD_GPU && plan->verify)) &&
        strcmp(load_daemon(bench->subjects[0].load)->gpu_sharing, "time_slicing") == 0)
        puts("without MPS, the test's own copies take turns with the daemon on the GPU, and add "
             "latency\n");
}

enum status_code bench_print(const struct bench *bench)
{
    for (size_t i = 0; i < bench->subject_count; i++) {
        const struct subject *subject = &bench->subjects[i];
        if (subject->capacity)
            TRY(print_sweep(bench, subject));
        if (bench->cache_size_count > 0)
            TRY(print_cache_sizes(bench, subject));
        if (!subject->result)
            continue;
        TRY(print_kinds(bench, subject));
        print_figures(&bench->plan, subject->result);
        print_cautions(&bench->plan, subject->result);
        putchar('\n');
    }
    print_comparison(bench);
    print_gpu_caution(bench);
    struct plot plot;
    bench_plot(bench, &plot);
    plot_print(&plot, terminal_size(STDOUT_FILENO).columns, stdout);
    return STATUS_OK;
}
