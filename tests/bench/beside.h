/* The p99 of lookups while something else happens to their table, against their p99 before it.
 *
 * Lookups fall due at a steady rate, and each is timed from then, so a stall counts for every one
 * that it holds up. They draw from the table's first BESIDE_HOT_SHARE, which a cache must hold. */
#ifndef HOTROW_BENCH_BESIDE_H
#define HOTROW_BENCH_BESIDE_H

#include "tests/bench/tables.h"

#define BESIDE_HOT_SHARE 16 /* one row in so many */

struct beside {
    const struct bench_engine *engine; /* NULL if the lookups go to `view` */
    const struct bench_table *table;   /* loaded, with float16 rows */
    const char *what;                  /* such as "during a swap" */
    /* Is called again and again for two seconds or more. It leaves every row with the values that
     * it was loaded with. */
    bench_step *work;
    void *context;
    struct hotrow_view *view; /* on the GPU, where there is one */
};

/* A table for that, of 4 GiB unless the run is small. */
struct bench_table beside_table(const struct bench *bench, bool cached);

/* Judges large lookups to the device, and unless they go to a view small ones to the host, and
 * checks their rows. */
enum status_code beside_judge(struct bench *bench, const struct beside *beside);

#endif
