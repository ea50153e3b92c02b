/* The inside of the harness: what a run was asked for, and what it holds. Main thread only. */
#ifndef HOTROW_BENCH_HARNESS_H
#define HOTROW_BENCH_HARNESS_H

#include "tests/bench/bench.h"
#include "tests/bench/harness/python.h"
#include "tests/bench/harness/report.h"

/* Several times any L2 cache. */
#define HARNESS_FLUSH_BYTES ((size_t)256 << 20)

struct harness {
    struct bench_options options;
    struct report report;
    struct python python;
    void *flush; /* HARNESS_FLUSH_BYTES of device memory, on a GPU */
    struct resource *resources;
};

/* Releases what was deferred since `harness->resources` was `mark`. */
void harness_release(struct bench *bench, const struct resource *mark);

/* All cases, in the order in which they run. */
const struct bench_case *harness_cases(void);

/* Whether a pattern is the case's name or the start of it. A whole name selects that case alone. */
bool harness_selects(const char *pattern, const struct bench_case *candidate);

/* Runs the cases that the options select. Returns the program's exit status. */
int harness_run(const struct bench_options *options);

#endif
