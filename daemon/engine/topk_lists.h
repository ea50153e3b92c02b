/* A topk request's `exclude` or `candidates`, as lists of row numbers that kernels reach.
 * For the topk lane. Failures are written to the request's status. */
#ifndef HOTROW_ENGINE_TOPK_LISTS_H
#define HOTROW_ENGINE_TOPK_LISTS_H

#include "daemon/engine/staging.h"

/* Zero gives every query an empty list. */
struct row_lists {
    const int64_t *numbers;
    uint64_t count;
    const uint64_t *offsets; /* NULL where one list serves all queries */
    int64_t *unresolved;     /* `numbers`, while they still are ids */
};

/* `name` is the argument's. Unless `resolves` is set, each id is taken as its row's number. */
enum status_code row_lists_stage(struct staging *staging, const struct id_lists *given,
                                 const char *name, uint64_t query_count, bool resolves,
                                 struct row_lists *lists);

/* Turns ids into row numbers, if that was asked for: -1 for an id without a row, or one whose tags
 * fail the filter. Needs one of the table's locks. */
void row_lists_resolve(struct row_lists *lists, const struct host_tier *host,
                       struct tag_filter filter, struct workers *workers);

struct row_list row_lists_at(const struct row_lists *lists, uint64_t query);

#endif
