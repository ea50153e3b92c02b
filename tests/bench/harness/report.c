#include "tests/bench/harness/report.h"

#include <errno.h>
#include <math.h>
#include <string.h>

static const char *const role_names[] = {"ours", "floor", "peer"};
static const char *const outcome_names[] = {"passed", "failed", "skipped"};
static const char *const verdict_names[] = {"met", "missed", "not_judged"};

/* JSON has no NaN. */
static json_t *number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static void append(struct report *report, json_t *object, const char *list, json_t *entry)
{
    report->incomplete |= json_array_append_new(json_object_get(object, list), entry) != 0;
}

void report_open(struct report *report, const struct bench_options *options,
                 const struct backend *backend, FILE *text)
{
    *report = (struct report){.options = options, .text = text};
    json_t *settings = json_pack("{sf sf s[] sb sb}", "warmup_ms", options->warmup_ms, "repeat_ms",
                                 options->repeat_ms, "quantiles", "small", options->small, "peers",
                                 options->peers);
    const unsigned threads = workers_count(backend->workers);
    fprintf(text, "hotrow %s, backend %s on %s, %u threads; times in microseconds\n%47s",
            HOTROW_VERSION, backend->name, backend->device, threads, "");
    for (size_t i = 0; i < options->quantiles.count; i++) {
        char heading[16];
        snprintf(heading, sizeof heading, "p%.4g", options->quantiles.levels[i] * 100);
        fprintf(text, " %9s", heading);
        append(report, settings, "quantiles", json_real(options->quantiles.levels[i]));
    }
    fprintf(text, " %9s %9s %9s %6s\n", "min", "mean", "wall", "calls");
    report->document =
        json_pack("{ss si ss s{ss ss si} so s[]}", "format", "hotrow-bench", "version",
                  REPORT_VERSION, "hotrow", HOTROW_VERSION, "machine", "backend", backend->name,
                  "device", backend->device, "threads", (int)threads, "options", settings, "cases");
}

void report_close(struct report *report)
{
    fprintf(report->text,
            "%u cases passed, %u failed, %u skipped; %u targets met, %u missed, %u not judged\n",
            report->outcomes[OUTCOME_PASSED], report->outcomes[OUTCOME_FAILED],
            report->outcomes[OUTCOME_SKIPPED], report->verdicts[VERDICT_MET],
            report->verdicts[VERDICT_MISSED], report->verdicts[VERDICT_NOT_JUDGED]);
    json_decref(report->document);
}

void report_begin(struct report *report, const struct bench_case *begun, const char *backend)
{
    fprintf(report->text, "%s: %s\n", begun->name, begun->summary);
    report->current =
        json_pack("{ss ss ss s[] s[] s[]}", "name", begun->name, "summary", begun->summary,
                  "backend", backend, "timings", "figures", "targets");
}

static json_t *summary_json(struct report *report, const struct summary *summary, size_t count)
{
    const struct quantiles *quantiles = &report->options->quantiles;
    json_t *object = json_pack("{sI so so so s[]}", "calls", (json_int_t)count, "median",
                               number(summary->median), "min", number(summary->min), "mean",
                               number(summary->mean), "quantiles");
    for (size_t i = 0; i < quantiles->count; i++)
        append(report, object, "quantiles",
               json_pack("{sf so}", "level", quantiles->levels[i], "value",
                         number(summary->quantiles[i])));
    return object;
}

double report_timing(struct report *report, const struct timing *timing)
{
    const struct quantiles *quantiles = &report->options->quantiles;
    const struct summary time = summary_of(timing->times_us, timing->count, quantiles);
    const struct summary wall = summary_of(timing->walls_us, timing->wall_count, quantiles);
    fprintf(report->text, "  %-6s %-38s", role_names[timing->role], timing->name);
    if (timing->absent) {
        fprintf(report->text, " cannot run: %s\n", timing->absent);
    } else {
        for (size_t i = 0; i < quantiles->count; i++)
            fprintf(report->text, " %9.1f", time.quantiles[i]);
        fprintf(report->text, " %9.1f %9.1f %9.1f %6zu\n", time.min, time.mean, wall.median,
                timing->count);
    }
    append(report, report->current, "timings",
           json_pack("{ss ss ss sI so so}", "name", timing->name, "role", role_names[timing->role],
                     "absent", timing->absent ? timing->absent : "", "warmups",
                     (json_int_t)timing->warmups, "time_us",
                     summary_json(report, &time, timing->count), "wall_us",
                     summary_json(report, &wall, timing->wall_count)));
    return time.median;
}

static void print_value(const struct report *report, const char *label, const char *name,
                        double value, const char *unit)
{
    const int decimals = fabs(value) >= 1000 || value == floor(value) ? 0 : 3;
    fprintf(report->text, "  %-6s %-38s", label, name);
    if (isnan(value))
        fprintf(report->text, " %9s", "-");
    else
        fprintf(report->text, " %9.*f%s%s", decimals, value, *unit ? " " : "", unit);
}

void report_figure(struct report *report, const char *name, double value, const char *unit)
{
    print_value(report, "", name, value, unit);
    fputc('\n', report->text);
    append(report, report->current, "figures",
           json_pack("{ss so ss}", "name", name, "value", number(value), "unit", unit));
}

static enum verdict judge(const struct report *report, const struct target *target)
{
    if (report->options->small || isnan(target->value))
        return VERDICT_NOT_JUDGED;
    const bool met =
        target->at_least ? target->value >= target->bound : target->value <= target->bound;
    return met ? VERDICT_MET : VERDICT_MISSED;
}

void report_target(struct report *report, const struct target *target)
{
    static const char *const printed[] = {"met", "MISSED", "not judged"};
    const enum verdict verdict = judge(report, target);
    report->verdicts[verdict]++;
    print_value(report, "target", target->name, target->value, target->unit);
    fprintf(report->text, ", at %s %.6g: %s\n", target->at_least ? "least" : "most", target->bound,
            printed[verdict]);
    append(report, report->current, "targets",
           json_pack("{ss so ss ss so ss}", "name", target->name, "value", number(target->value),
                     "unit", target->unit, "relation", target->at_least ? "at_least" : "at_most",
                     "bound", number(target->bound), "verdict", verdict_names[verdict]));
}

void report_end(struct report *report, enum outcome outcome, const char *message, double seconds)
{
    report->outcomes[outcome]++;
    if (outcome == OUTCOME_SKIPPED)
        fprintf(report->text, "  skipped: %s\n", message);
    else if (outcome == OUTCOME_FAILED)
        fprintf(report->text, "  FAILED after %.1f s: %s\n", seconds, message);
    else
        fprintf(report->text, "  checked, %.1f s\n", seconds);
    json_t *ending = json_pack("{ss ss sf}", "outcome", outcome_names[outcome], "message", message,
                               "seconds", seconds);
    report->incomplete |= json_object_update(report->current, ending) != 0;
    json_decref(ending);
    append(report, report->document, "cases", report->current);
    report->current = NULL;
}

bool report_save(const struct report *report)
{
    const char *path = report->options->json_path;
    if (!path)
        return true;
    if (!report->incomplete &&
        json_dump_file(report->document, path, JSON_INDENT(1) | JSON_REAL_PRECISION(9)) == 0)
        return true;
    fprintf(stderr, "hotrow-perf: cannot write %s: %s\n", path,
            report->incomplete ? "a result could not be recorded" : strerror(errno));
    return false;
}
