/* A topk request's `exclude` or `candidates`, as lists of row numbers that kernels reach.
 * For the topk lane. Failures are written to the request's status. */
#ifndef HOTROW_ENGINE_SEARCH_TOPK_TOPK_LISTS_H
#define HOTROW_ENGINE_SEARCH_TOPK_TOPK_LISTS_H

#include "daemon/engine/search/topk/topk_reader.h"
#include "daemon/engine/staging.h"

/* Zero gives every query an empty list. */
struct row_lists {
    const int64_t *numbers;
    uint64_t count;
    const uint64_t *offsets; /* NULL where one list serves all queries */
    int64_t *unfilled;       /* `numbers`, if they are yet to be made from `ids` */
    uint64_t filled;         /* of those, so far */
    struct tensor ids;       /* where the host reads them */
    bool resolves;
};

/* `name` is the argument's. Unless `resolves` is set, each id is taken as its row's number. */
enum status_code row_lists_stage(struct staging *staging, const struct id_lists *given,
                                 const char *name, uint64_t query_count, bool resolves,
                                 struct row_lists *lists);

/* Does one step's part of the lists, and is true once they are complete. Where ids are resolved,
 * one without a row, or whose tags fail the filter, becomes -1. Needs a reader that has caught up.
 */
bool row_lists_fill(struct row_lists *lists, const struct reader *reader, struct tag_filter filter);

struct row_list row_lists_at(const struct row_lists *lists, uint64_t query);

#endif
