/* What the search cases share: one engine, and one table of 10M x 128 float16 with tags. */
#ifndef HOTROW_BENCH_SEARCH_SHARED_H
#define HOTROW_BENCH_SEARCH_SHARED_H

#include "tests/bench/cases/search_run.h"

enum {
    DIM = 128,
    K = 100,
    LARGE_BATCH = 1024,
    NAME_BYTES = 64,
};

extern struct bench_engine search_engine;
extern struct search_table search_narrow;

enum status_code search_load_narrow(struct bench *bench);

#define SEARCH_CASE(identifier, ...)                                                               \
    BENCH_CASE(identifier, .setup = search_load_narrow, .gpu_sized = true, __VA_ARGS__)

/* A resident table, yet to be loaded. --small shrinks it, and a large batch too. */
struct search_table search_describe(const struct bench *bench, const char *name, uint64_t rows,
                                    uint32_t dim, enum row_type type);
uint32_t search_scaled_batch(const struct bench *bench, uint32_t queries);

/* Times and checks random queries. */
enum status_code search_time(struct bench *bench, const struct search_table *table,
                             uint32_t queries, uint32_t k, const char *note, double *time);
/* A target called "<queries> x <what>". */
void search_at_most(struct bench *bench, uint32_t queries, const char *what, double ratio,
                    double bound);

#endif
