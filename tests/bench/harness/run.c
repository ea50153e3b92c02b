/* The list of cases, and a run through it. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "tests/bench/harness/harness.h"

enum {
    EXIT_SKIPPED = 77,
};

struct run {
    struct harness harness;
    struct workers *workers;
    struct bench chosen; /* on the backend that the options chose */
    struct bench cpu;    /* opened for the first case that asks for it */
    struct bench *active;
    enum status_code (*setup)(struct bench *bench); /* the one whose resources are held */
};

static struct bench_case *cases;

static bool runs_before(const struct bench_case *a, const struct bench_case *b)
{
    const int order = strcmp(a->file, b->file);
    return order != 0 ? order < 0 : a->line <= b->line;
}

void bench_register(struct bench_case *registered)
{
    struct bench_case **place = &cases;
    while (*place && runs_before(*place, registered))
        place = &(*place)->next;
    registered->next = *place;
    *place = registered;
}

const struct bench_case *harness_cases(void)
{
    return cases;
}

bool harness_selects(const char *pattern, const struct bench_case *candidate)
{
    for (const struct bench_case *entry = cases; entry; entry = entry->next)
        if (strcmp(entry->name, pattern) == 0)
            return entry == candidate;
    return strncmp(candidate->name, pattern, strlen(pattern)) == 0;
}

static bool is_selected(const struct bench_options *options, const struct bench_case *candidate)
{
    for (size_t i = 0; i < options->pattern_count; i++)
        if (harness_selects(options->patterns[i], candidate))
            return true;
    return options->pattern_count == 0;
}

const char *bench_data_path(const char *relative)
{
    static char path[PATH_MAX];
    const char *root = getenv("HOTROW_TEST_DATA");
    snprintf(path, sizeof path, "%s/%s", root ? root : "$HOTROW_TEST_DATA", relative);
    return path;
}

static enum status_code open_bench(struct run *run, enum backend_choice choice, struct bench *bench)
{
    if (bench->stream)
        return STATUS_OK;
    bench->harness = &run->harness;
    bench->small = run->harness.options.small;
    const uint64_t resident = bench_resident_bytes();
    if (!bench->backend)
        TRY(backend_open(choice, run->workers, &bench->backend, &bench->status));
    bench->ops = bench->backend->ops;
    bench->gpu = bench->backend->is_gpu;
    TRY(bench->ops->stream_open(bench->backend, false, &bench->stream, &bench->status));
    if (!bench->gpu)
        return STATUS_OK;
    bench->context_bytes = max_u64(bench_resident_bytes(), resident) - resident;
    TRY(bench->ops->alloc(bench->backend, MEMORY_DEVICE, HARNESS_FLUSH_BYTES, &run->harness.flush,
                          &bench->status));
    bench->ops->clear(bench->stream, run->harness.flush, HARNESS_FLUSH_BYTES);
    return bench->ops->wait(bench->stream, &bench->status);
}

static void close_bench(struct bench *bench)
{
    if (bench->gpu && bench->harness->flush)
        bench->ops->free(bench->backend, MEMORY_DEVICE, bench->harness->flush);
    if (bench->stream)
        bench->ops->stream_close(bench->stream);
    if (bench->backend)
        bench->ops->close(bench->backend);
}

static void end_setup(struct run *run)
{
    if (run->active)
        harness_release(run->active, NULL);
    run->active = NULL;
    run->setup = NULL;
}

static enum status_code execute(struct run *run, const struct bench_case *entry,
                                struct bench *bench)
{
    if (bench != run->active || entry->setup != run->setup)
        end_setup(run);
    TRY(open_bench(run, BACKEND_CPU, bench));
    run->active = bench;
    if (entry->setup && !run->setup) {
        TRY(entry->setup(bench));
        run->setup = entry->setup;
    }
    const struct resource *mark = run->harness.resources;
    const enum status_code code = entry->run(bench);
    harness_release(bench, mark);
    return code;
}

/* OUTCOME_PASSED if the case can run; otherwise `why` says why not. */
static enum outcome admit(const struct run *run, const struct bench_case *entry, struct status *why)
{
    if (!run->chosen.gpu && (entry->gpu_only || (entry->gpu_sized && !run->chosen.small))) {
        status_set(why, STATUS_OK, "it needs a GPU%s", entry->gpu_only ? "" : ", or --small");
        return OUTCOME_SKIPPED;
    }
    const uint64_t host_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    if (!run->chosen.small && (entry->host_gib > host_bytes >> 30 ||
                               entry->gpu_gib > run->chosen.backend->free_bytes >> 30)) {
        status_set(why, STATUS_OK, "it needs %u GiB of host memory and %u GiB on the GPU",
                   entry->host_gib, entry->gpu_gib);
        return OUTCOME_SKIPPED;
    }
    const char *reason = entry->skip_reason ? entry->skip_reason() : NULL;
    if (reason) {
        status_set(why, STATUS_OK, "%s", reason);
        return OUTCOME_SKIPPED;
    }
    if (entry->data && access(bench_data_path(entry->data), R_OK) != 0) {
        status_set(why, STATUS_OK, "%s is missing", bench_data_path(entry->data));
        return getenv("HOTROW_REQUIRE_DATA") ? OUTCOME_FAILED : OUTCOME_SKIPPED;
    }
    return OUTCOME_PASSED;
}

static void run_case(struct run *run, const struct bench_case *entry)
{
    const uint64_t start = clock_ns();
    struct bench *bench = entry->cpu_only && run->chosen.gpu ? &run->cpu : &run->chosen;
    report_begin(&run->harness.report, entry, bench->gpu ? "cuda" : "cpu");
    enum outcome outcome = admit(run, entry, &bench->status);
    if (outcome == OUTCOME_PASSED && execute(run, entry, bench) != STATUS_OK)
        outcome = OUTCOME_FAILED;
    report_end(&run->harness.report, outcome,
               outcome == OUTCOME_PASSED ? "" : bench->status.message,
               (double)(clock_ns() - start) / 1e9);
    if (outcome == OUTCOME_FAILED)
        end_setup(run);
}

static int run_cases(struct run *run)
{
    const struct bench_options *options = &run->harness.options;
    struct report *report = &run->harness.report;
    report_open(report, options, run->chosen.backend, stdout);
    bool saved = report_save(report);
    for (const struct bench_case *entry = cases; entry && saved; entry = entry->next) {
        if (!is_selected(options, entry))
            continue;
        run_case(run, entry);
        saved = report_save(report);
    }
    report_close(report);
    end_setup(run);
    if (!saved || report->outcomes[OUTCOME_FAILED] > 0)
        return EXIT_FAILURE;
    return report->outcomes[OUTCOME_PASSED] > 0 ? EXIT_SUCCESS : EXIT_SKIPPED;
}

int harness_run(const struct bench_options *options)
{
    struct run run = {.harness.options = *options, .chosen.status.message = "out of memory"};
    for (const struct bench_case *entry = cases; entry; entry = entry->next)
        if (options->peers && entry->python && is_selected(options, entry))
            python_start(&run.harness.python);
    int exit_status = EXIT_FAILURE;
    run.workers = workers_open(0);
    if (run.workers && open_bench(&run, options->backend, &run.chosen) == STATUS_OK)
        exit_status = run_cases(&run);
    else
        fprintf(stderr, "hotrow-perf: %s\n", run.chosen.status.message);
    python_stop(&run.harness.python);
    close_bench(&run.cpu);
    close_bench(&run.chosen);
    if (run.workers)
        workers_close(run.workers);
    return exit_status;
}
