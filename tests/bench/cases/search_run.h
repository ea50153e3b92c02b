/* One topk request for the search cases: dot products, with inputs and results on the device. */
#ifndef HOTROW_BENCH_SEARCH_RUN_H
#define HOTROW_BENCH_SEARCH_RUN_H

#include "tests/bench/tables.h"

/* A loaded table. The last query of every run is the same one, the probe. */
struct search_table {
    const struct bench_engine *engine;
    struct bench_table table;
    float *probe_scores; /* of every row, from float64 */
};

struct search_run {
    const struct bench_engine *engine;
    struct request request;
    uint32_t queries;
    uint32_t k;
    float *vectors;    /* on the host */
    int64_t *excluded; /* on the host: `exclusions` for each query */
    uint32_t exclusions;
};

/* Host copies of what a run wrote. */
struct search_found {
    const int64_t *ids;
    const float *scores;
    const int32_t *counts;
};

/* Without a narrow copy, which has cases of its own. */
enum status_code search_table_load(struct bench *bench, struct search_table *table);

/* `vectors` may be NULL, for random ones that end with the probe. */
enum status_code search_run_open(struct bench *bench, const struct search_table *table,
                                 uint32_t queries, uint32_t k, float *vectors,
                                 struct search_run *run);
/* Has each query exclude its own `count` best rows. */
enum status_code search_run_exclude_best(struct bench *bench, const struct search_table *table,
                                         uint32_t count, struct search_run *run);

/* Reports as "hotrow, <queries> x k <k><note>". */
enum status_code search_run_time(struct bench *bench, struct search_run *run, const char *note,
                                 double *median_us);
enum status_code search_run_fetch(struct bench *bench, const struct search_run *run,
                                  struct search_found *found);
/* Checks every query's rows, scores and order. */
enum status_code search_run_check_found(struct bench *bench, const struct search_table *table,
                                        const struct search_run *run);
/* Checks that too, and that the probe missed no row of the table. */
enum status_code search_run_check(struct bench *bench, const struct search_table *table,
                                  const struct search_run *run);

#endif
