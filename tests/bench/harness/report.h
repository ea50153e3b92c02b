/* A run's results, as a table that is printed line by line and as a JSON document. The document has
 * the same keys whatever the options and the outcomes. Main thread only. */
#ifndef HOTROW_BENCH_REPORT_H
#define HOTROW_BENCH_REPORT_H

#include <jansson.h>
#include <stdio.h>

#include "tests/bench/bench.h"
#include "tests/bench/harness/summary.h"

#define REPORT_VERSION 1

struct bench_options {
    enum backend_choice backend;
    double warmup_ms;
    double repeat_ms;
    struct quantiles quantiles;
    bool small;
    bool peers;
    const char *json_path; /* or NULL */
    char *const *patterns; /* none selects every case */
    size_t pattern_count;
};

enum outcome {
    OUTCOME_PASSED,
    OUTCOME_FAILED,
    OUTCOME_SKIPPED,
    OUTCOME_COUNT,
};

enum verdict {
    VERDICT_MET,
    VERDICT_MISSED,
    VERDICT_NOT_JUDGED,
    VERDICT_COUNT,
};

struct timing {
    enum bench_role role;
    const char *name;
    const char *absent; /* why it could not run, or NULL */
    size_t warmups;
    double *times_us; /* reporting sorts both lists */
    size_t count;
    double *walls_us;
    size_t wall_count;
};

struct target {
    const char *name;
    double value;
    bool at_least;
    double bound;
    const char *unit;
};

struct report {
    const struct bench_options *options;
    FILE *text;
    json_t *document;
    json_t *current; /* the case under way */
    bool incomplete; /* memory ran out */
    unsigned outcomes[OUTCOME_COUNT];
    unsigned verdicts[VERDICT_COUNT];
};

void report_open(struct report *report, const struct bench_options *options,
                 const struct backend *backend, FILE *text);
/* Prints the totals. */
void report_close(struct report *report);

void report_begin(struct report *report, const struct bench_case *begun, const char *backend);
/* Returns the median. */
double report_timing(struct report *report, const struct timing *timing);
void report_figure(struct report *report, const char *name, double value, const char *unit);
void report_target(struct report *report, const struct target *target);
void report_end(struct report *report, enum outcome outcome, const char *message, double seconds);

/* Writes the document so far, if the options name a file. False, with a message, if it cannot. */
bool report_save(const struct report *report);

#endif
