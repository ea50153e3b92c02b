/* `hotrow bench`: what was asked for, and what was measured. The main thread only. */
#ifndef HOTROW_CLI_LOADTEST_BENCH_H
#define HOTROW_CLI_LOADTEST_BENCH_H

#include <jansson.h>

#include "clients/cli/cli.h"
#include "clients/cli/loadtest/generator/sweep.h"
#include "clients/cli/loadtest/plot.h"
#include "clients/cli/output/terminal.h"

#define BENCH_TABLE_OPTIONS                                                                        \
    (OPTIONS_FROM(OPTION_DIM, OPTION_ROWS) | OPTIONS_FROM(OPTION_ROW_TYPE, OPTION_POLICY))

/* The daemon, or Redis. */
struct subject {
    const char *name;
    struct load *load;
    struct load_result *capacity; /* of a sweep: its closed loop */
    struct load_result
        *steps[SWEEP_MOST_STEPS]; /* and the rest of it, by rate; or each cache size */
    size_t step_count;
    const struct load_result *result; /* the one run, or a sweep's best; NULL if there is none */
};

struct bench {
    struct cli *cli;
    struct load_plan plan;
    struct load_pace pace;
    double limit_us;            /* 0 without a sweep */
    const int64_t *cache_sizes; /* rising, if there are several */
    size_t cache_size_count;
    void *trace;
    struct subject subjects[2];
    size_t subject_count;
    struct terminal_line line;
    char activity[64]; /* for that line */
};

/* The quantiles that reports give. */
struct bench_quantile {
    const char *name;
    const char *key;
    double share;
};

#define BENCH_QUANTILES 4
extern const struct bench_quantile bench_quantiles[BENCH_QUANTILES];

/* settings.c */
enum status_code bench_read_settings(struct bench *bench);

/* report.c, report_json.c and report_plot.c */
/* Of the ids that went to the cache; NaN if none did. */
double bench_hit_percent(const struct load_result *result);
void bench_print_heading(const struct bench *bench);
enum status_code bench_print(const struct bench *bench);
json_t *bench_json(const struct bench *bench);
void bench_plot(const struct bench *bench, struct plot *plot);

#endif
