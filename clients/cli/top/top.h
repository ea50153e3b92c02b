/* `hotrow top`: what happened between two readings of the daemon's statistics.
 * The main thread only. */
#ifndef HOTROW_CLI_TOP_H
#define HOTROW_CLI_TOP_H

#include <jansson.h>

#include "clients/cli/cli.h"
#include "clients/cli/output/terminal.h"

enum top_order {
    TOP_BY_REQUESTS,
    TOP_BY_IDS,
    TOP_BY_P99,
    TOP_BY_MEMORY,
    TOP_BY_NAME,
};

/* Counts are per second. A figure is NaN where nothing happened that it could describe. */
struct top_table {
    const struct hotrow_table_stats *totals;
    double requests;
    double ids;
    double fetched;
    double disk_fetched;
    double disk_failures;
    double p50_us;
    double p99_us;
    double hit_rate;
    double cpu_share; /* of the ids */
};

struct top_method {
    const char *name;
    double requests;
    double errors;
};

struct top_frame {
    double seconds;
    const struct hotrow_stats_result *stats; /* the later reading */
    struct top_table *tables;                /* as many as that has */
    struct top_method *methods;              /* likewise */
    double *device_requests;                 /* likewise */
};

/* frame.c. The frame points into `now` and `arena`. False without memory. */
bool top_compare(const struct hotrow_stats_result *before, const struct hotrow_stats_result *now,
                 double seconds, struct arena *arena, struct top_frame *frame);
void top_sort(struct top_frame *frame, enum top_order order);

/* report.c. Leaves out the tables, and the parts of names, that have no room. */
void top_print(const struct top_frame *frame, const struct hotrow_hello_result *daemon,
               struct terminal_size room);
json_t *top_json(const struct top_frame *frame);

#endif
