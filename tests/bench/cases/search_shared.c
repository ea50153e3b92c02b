#include "tests/bench/cases/search_shared.h"

#include <stdio.h>

struct bench_engine search_engine;
struct search_table search_narrow;

struct search_table search_describe(const struct bench *bench, const char *name, uint64_t rows,
                                    uint32_t dim, enum row_type type)
{
    const struct bench_table table = {.name = name,
                                      .rows = bench->small ? rows / 400 : rows,
                                      .dim = dim,
                                      .row_type = type,
                                      .placement = PLACEMENT_RESIDENT};
    return (struct search_table){&search_engine, table, NULL};
}

enum status_code search_load_narrow(struct bench *bench)
{
    TRY(bench_engine_open(bench, 0, &search_engine));
    search_narrow = search_describe(bench, "narrow", 10000000, DIM, ROW_FLOAT16);
    search_narrow.table.tagged = true;
    return search_table_load(bench, &search_narrow);
}

uint32_t search_scaled_batch(const struct bench *bench, uint32_t queries)
{
    return bench->small ? (uint32_t)divide_up(queries, 32) : queries;
}

enum status_code search_time(struct bench *bench, const struct search_table *table,
                             uint32_t queries, uint32_t k, const char *note, double *time)
{
    struct search_run run;
    TRY(search_run_open(bench, table, queries, k, NULL, &run));
    TRY(search_run_time(bench, &run, note, time));
    return search_run_check(bench, table, &run);
}

void search_at_most(struct bench *bench, uint32_t queries, const char *what, double ratio,
                    double bound)
{
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%u x %s", queries, what);
    bench_at_most(bench, name, ratio, bound, "x");
}
