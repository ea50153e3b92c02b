/* A shortlist: the k best of the rows that it is shown, on the host, with at most `limit` of each
 * group. Rows are appended, and after every k of them it is sorted and cut. One thread at a time.
 */
#ifndef HOTROW_ENGINE_SEARCH_TOPK_SHORTLIST_H
#define HOTROW_ENGINE_SEARCH_TOPK_SHORTLIST_H

#include "common/base/id_map.h"
#include "daemon/store/device/scratch.h"

/* Rows go by ordered score, then by detail, and then by the lower id. */
struct scored {
    double ordered_score; /* the score, negated for l2 */
    double detail;
    int64_t id;
    int64_t group;
    bool grouped;
};

struct shortlist {
    struct scored *rows;
    uint64_t k;
    uint32_t limit; /* 0 without groups */
    uint64_t count;
    uint64_t kept; /* by the last cut: they come first, and the best of them first */
    struct id_map counts;
};

bool scored_is_worse(const struct scored *a, const struct scored *b);

/* `k` is at least 1. Its memory is the lease's. */
enum status_code shortlist_open(struct shortlist *list, uint64_t k, uint32_t limit,
                                struct lease *lease, struct status *status);
/* Each id once, and no NaN. */
void shortlist_add(struct shortlist *list, struct scored row);
void shortlist_cut(struct shortlist *list);

/* The row that another must beat, or NULL while there is none. */
static inline const struct scored *shortlist_floor(const struct shortlist *list)
{
    return list->kept == list->k ? &list->rows[list->k - 1] : NULL;
}

#endif
