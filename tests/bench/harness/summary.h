/* The harness's arithmetic: budgets into counts, and times into quantiles. Any thread. */
#ifndef HOTROW_BENCH_SUMMARY_H
#define HOTROW_BENCH_SUMMARY_H

#include <stdbool.h>
#include <stddef.h>

enum {
    SUMMARY_QUANTILES = 16,
    SUMMARY_LEAST_REPEATS = 5,
    SUMMARY_MOST_CALLS = 10000,
};

struct quantiles {
    double levels[SUMMARY_QUANTILES];
    size_t count;
};

/* Of no times at all, every member is NAN. */
struct summary {
    double median;
    double min;
    double mean;
    double quantiles[SUMMARY_QUANTILES];
};

/* How many calls of `call_us` fit a budget: from `least` to SUMMARY_MOST_CALLS. */
size_t summary_calls(double budget_ms, double call_us, size_t least);

/* Interpolates between the two nearest of some sorted times. */
double summary_quantile(const double *sorted, size_t count, double level);

/* Sorts the times. */
struct summary summary_of(double *times, size_t count, const struct quantiles *quantiles);

/* Reads a list such as "0.5,0.2,0.8". False unless it has 1 to SUMMARY_QUANTILES, each in [0, 1].
 */
bool summary_parse_quantiles(const char *text, struct quantiles *quantiles);

#endif
