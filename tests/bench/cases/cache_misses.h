/* What the all-miss case leaves for the cases that are judged against it. */
#ifndef HOTROW_BENCH_CASES_CACHE_MISSES_H
#define HOTROW_BENCH_CASES_CACHE_MISSES_H

/* Rows a microsecond in cache/misses-256k; NAN until that has run. */
double cache_misses_rate(void);

#endif
