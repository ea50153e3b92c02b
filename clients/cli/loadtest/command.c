/* The load tester's course: prepare each subject, measure each in turn, report, and clean up. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "clients/cli/loadtest/bench.h"
#include "clients/cli/output/output.h"
#include "clients/cli/output/text.h"
#include "common/base/clock.h"

#define BAR_WIDTH 10

static bool show_progress(void *context, const struct load_stage *progress)
{
    struct bench *bench = context;
    char figures[128] = "";
    if (progress->throughput > 0)
        snprintf(figures, sizeof figures, ": %s/s, mean %s, max %s",
                 text_count(progress->throughput).text, text_latency(progress->mean_us).text,
                 text_latency(progress->max_us).text);
    if (isatty(STDERR_FILENO))
        terminal_draw_bar(&bench->line, BAR_WIDTH, progress->done, "%s %s%s", progress->stage,
                          bench->activity, figures);
    return !terminal_interrupted();
}

static enum status_code end_stage(struct bench *bench, const struct subject *subject,
                                  enum status_code code)
{
    terminal_erase(&bench->line);
    if (code != STATUS_OK)
        bench->cli->call_code = load_call_code(subject->load);
    return code;
}

static enum status_code open_subject(struct bench *bench, const char *name, struct load_plan plan)
{
    struct subject *subject = &bench->subjects[bench->subject_count++];
    subject->name = name;
    plan.progress = show_progress;
    plan.context = bench;
    snprintf(bench->activity, sizeof bench->activity, "%s", name);
    return end_stage(bench, subject, load_open(&plan, &subject->load, &bench->cli->status));
}

static enum status_code open_subjects(struct bench *bench)
{
    TRY(open_subject(bench, "hotrow", bench->plan));
    bench->plan = *load_settled_plan(bench->subjects[0].load);
    struct load_plan baseline = bench->plan;
    baseline.redis = bench->cli->line.values[OPTION_REDIS];
    return baseline.redis ? open_subject(bench, "redis", baseline) : STATUS_OK;
}

static enum status_code measure(struct bench *bench, const struct subject *subject, double rate,
                                struct load_result **result)
{
    struct load_pace pace = bench->pace;
    pace.rate = rate;
    *result = arena_alloc(&bench->cli->arena, 1, sizeof **result);
    if (!*result)
        return cli_no_memory(bench->cli);
    snprintf(bench->activity, sizeof bench->activity, "%s%s%s", subject->name,
             rate > 0 ? " at " : "", rate > 0 ? text_count(rate).text : "");
    return end_stage(bench, subject, load_run(subject->load, &pace, *result, &bench->cli->status));
}

static void add_step(struct subject *subject, struct load_result *step)
{
    size_t place = subject->step_count++;
    for (; place > 0 && subject->steps[place - 1]->pace.rate > step->pace.rate; place--)
        subject->steps[place] = subject->steps[place - 1];
    subject->steps[place] = step;
}

static enum status_code run_sweep(struct bench *bench, struct subject *subject)
{
    TRY(measure(bench, subject, 0, &subject->capacity));
    struct sweep sweep = sweep_begin(bench->limit_us, subject->capacity->throughput);
    for (double rate; (rate = sweep_next_rate(&sweep)) > 0 && !terminal_interrupted();) {
        struct load_result *step;
        const enum status_code code = measure(bench, subject, rate, &step);
        if (code != STATUS_OK && terminal_interrupted()) { /* while its table was made anew */
            bench->cli->call_code = HOTROW_OK;
            break;
        }
        TRY(code);
        const bool met = sweep_is_met(bench->limit_us, step);
        sweep_record(&sweep, rate, met);
        if (!step->interrupted || step->wrong > 0)
            add_step(subject, step);
        if (met)
            subject->result = step;
    }
    return STATUS_OK;
}

/* Each size gets a new table, and so a cold cache. An interruption keeps the sizes that are done.
 */
static enum status_code run_cache_sizes(struct bench *bench, struct subject *subject)
{
    for (size_t i = 0; i < bench->cache_size_count && !terminal_interrupted(); i++) {
        struct load_result *step;
        load_set_cache_rows(subject->load, (uint64_t)bench->cache_sizes[i]);
        const enum status_code code = measure(bench, subject, bench->pace.rate, &step);
        if (terminal_interrupted()) {
            bench->cli->call_code = HOTROW_OK;
            break;
        }
        TRY(code);
        subject->steps[subject->step_count++] = step;
    }
    return STATUS_OK;
}

static enum status_code run_subject(struct bench *bench, struct subject *subject)
{
    if (bench->limit_us > 0)
        return run_sweep(bench, subject);
    if (bench->cache_size_count > 0)
        return run_cache_sizes(bench, subject);
    struct load_result *result;
    TRY(measure(bench, subject, bench->pace.rate, &result));
    subject->result = result;
    return STATUS_OK;
}

static enum status_code judge_run(struct cli *cli, const char *name, const struct load_result *run,
                                  bool errors_count)
{
    if (run && run->wrong > 0)
        return cli_refuse(cli, "%s gave %" PRIu64 " wrong result%s; the first: %s", name,
                          run->wrong, text_plural(run->wrong), run->first_wrong);
    if (run && errors_count && run->all.errors > 0)
        return cli_refuse(cli, "%s refused %" PRIu64 " request%s; the first: %s", name,
                          run->all.errors, text_plural(run->all.errors), run->first_error);
    return STATUS_OK;
}

/* A sweep overloads on purpose, so there a refusal only fails its step. */
static enum status_code judge(struct bench *bench)
{
    for (size_t i = 0; i < bench->subject_count; i++) {
        const struct subject *subject = &bench->subjects[i];
        TRY(judge_run(bench->cli, subject->name, subject->result, true));
        TRY(judge_run(bench->cli, subject->name, subject->capacity, !subject->result));
        for (size_t step = 0; step < subject->step_count; step++)
            TRY(judge_run(bench->cli, subject->name, subject->steps[step], bench->limit_us == 0));
    }
    if (bench->limit_us > 0 && !bench->subjects[0].result)
        return cli_refuse(bench->cli, "no rate kept p99 within %s",
                          text_latency(bench->limit_us).text);
    return STATUS_OK;
}

static enum status_code cannot_write(struct cli *cli)
{
    return cli_refuse(cli, "--svg: %s: %s", cli->line.values[OPTION_SVG], strerror(errno));
}

static enum status_code write_svg(const struct bench *bench)
{
    FILE *file = fopen(bench->cli->line.values[OPTION_SVG], "we");
    if (!file)
        return cannot_write(bench->cli);
    struct plot plot;
    bench_plot(bench, &plot);
    plot_write_svg(&plot, file);
    const bool failed = ferror(file);
    return fclose(file) != 0 || failed ? cannot_write(bench->cli) : STATUS_OK;
}

/* Before the time is spent, and without touching a plot that is there. */
static enum status_code check_svg(struct cli *cli)
{
    const char *path = cli->line.values[OPTION_SVG];
    const bool existed = path && access(path, F_OK) == 0;
    FILE *file = path ? fopen(path, existed ? "ae" : "wxe") : NULL;
    if (!file)
        return path ? cannot_write(cli) : STATUS_OK;
    fclose(file);
    if (!existed)
        unlink(path);
    return STATUS_OK;
}

static enum status_code run_all(struct bench *bench)
{
    struct cli *cli = bench->cli;
    TRY(bench_read_settings(bench));
    TRY(check_svg(cli));
    terminal_catch_signals();
    const uint64_t start_ns = clock_ns();
    TRY(open_subjects(bench));
    if (!cli->json)
        bench_print_heading(bench);
    for (size_t i = 0; i < bench->subject_count && !terminal_interrupted(); i++)
        TRY(run_subject(bench, &bench->subjects[i]));
    cli->elapsed_ns = clock_ns() - start_ns;
    TRY(cli->json ? output_json(cli, bench_json(bench)) : bench_print(bench));
    fflush(stdout);
    cli->reported = true;
    if (cli->line.values[OPTION_SVG])
        TRY(write_svg(bench));
    return judge(bench);
}

static enum status_code run_bench(struct cli *cli)
{
    struct bench bench = {.cli = cli};
    enum status_code code = run_all(&bench);
    while (bench.subject_count > 0) {
        const struct subject *subject = &bench.subjects[--bench.subject_count];
        struct status status;
        snprintf(bench.activity, sizeof bench.activity, "%s", subject->name);
        const enum status_code closed = load_close(subject->load, &status);
        terminal_erase(&bench.line);
        if (closed != STATUS_OK && code == STATUS_OK)
            code = (cli->status = status).code;
        else if (closed != STATUS_OK)
            fprintf(stderr, "hotrow: %s\n", text_plain(status.message).text);
    }
    free(bench.trace);
    return code;
}

const struct cli_command command_bench = {
    .name = "bench",
    .usage = " [TABLE]",
    .summary = "Put load on the daemon, and measure throughput and latency",
    .notes =
        "Without TABLE it makes one, by default of 1000000 float16 rows of dim 128, and drops it\n"
        "afterwards. TABLE is only read, unless you give --overwrite. Rows of 16 bits are looked\n"
        "up in their own type, and others as float32.\n",
    .examples = "  hotrow bench\n"
                "  hotrow bench items --distribution zipf --connections 8 --buffers host\n"
                "  hotrow bench --rate 20000 --arrivals poisson --mix lookup=9,update=1 --verify\n"
                "  hotrow bench --sweep 200us --connections 4 --svg sweep.svg\n"
                "  hotrow bench --trace ids.txt --cache-rows 1024,4096,16384\n",
    .options = BENCH_TABLE_OPTIONS | OPTION_BIT(OPTION_DTYPE) | OPTION_BIT(OPTION_K) |
               OPTIONS_FROM(OPTION_DEVICE, OPTION_SVG),
    .most_operands = 1,
    .run = run_bench,
};
