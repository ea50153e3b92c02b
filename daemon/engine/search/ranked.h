/* What topk and select have in common: k, ragged offsets, and a result of three tensors.
 * For their lanes. Failures are written to the request's status. */
#ifndef HOTROW_ENGINE_SEARCH_RANKED_H
#define HOTROW_ENGINE_SEARCH_RANKED_H

#include "daemon/engine/staging.h"

/* Lists side by side, best first, and how many places of each are in use. */
struct ranking {
    int64_t *ids;
    float *scores;
    int32_t *counts;
};

/* Lists in pinned memory, with this many places in all. They have any content. */
enum status_code ranking_take(struct ranking *ranking, uint64_t places, uint32_t lists,
                              struct lease *lease, struct status *status);
void ranking_clear(struct ranking ranking, uint64_t places, uint32_t lists, bool largest);
/* Keeps the k best of two sorted lists in the first. The lower id wins a tie. */
void ranking_merge(struct ranking best, struct ranking found, uint32_t k, bool largest);
/* The lowest first. */
void ids_sort(int64_t *ids, uint32_t count);

/* Fails `unavailable` if the request's client has left. */
enum status_code ranked_check_wanted(struct staging *staging);
enum status_code ranked_check_k(struct staging *staging, int64_t k);

/* Copies offsets of at least one entry, since the client may rewrite them at any time, and checks
 * that they rise from 0 to `total`. Errors name the argument that they lie `within`, or "", and the
 * `items` that they count. */
enum status_code ranked_take_offsets(struct staging *staging, const struct tensor *given,
                                     const char *within, uint64_t total, const char *items,
                                     const uint64_t **offsets);

/* The steps of staging.h, for all of the request's result. */
enum status_code ranked_count(struct staging *staging, uint64_t lists, uint64_t k);
enum status_code ranked_place(struct staging *staging, struct ranking *targets);
void ranked_deliver(struct staging *staging, struct ranking targets);
/* Copies pinned lists to their part of the targets. Wait for the stream afterwards. */
void ranked_put(const struct staging *staging, struct ranking to, struct ranking from,
                uint64_t lists, uint64_t k);

#endif
