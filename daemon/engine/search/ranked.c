#include "daemon/engine/search/ranked.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/engine/session.h"
#include "kernels/score_key.h"

enum status_code ranking_take(struct ranking *ranking, uint64_t places, uint32_t lists,
                              struct lease *lease, struct status *status)
{
    const uint64_t bytes = places * (sizeof(int64_t) + sizeof(float)) + lists * sizeof(int32_t);
    ranking->ids = lease_take(lease, MEMORY_PINNED, bytes, status);
    if (!ranking->ids)
        return status->code;
    ranking->scores = (float *)(ranking->ids + places);
    ranking->counts = (int32_t *)(ranking->scores + places);
    return STATUS_OK;
}

void ranking_clear(struct ranking ranking, uint64_t places, uint32_t lists, bool largest)
{
    for (uint64_t place = 0; place < places; place++) {
        ranking.ids[place] = -1;
        ranking.scores[place] = score_worst(largest);
    }
    memset(ranking.counts, 0, lists * sizeof *ranking.counts);
}

static bool is_worse(struct ranking a, uint32_t at_a, struct ranking b, uint32_t at_b, bool largest)
{
    const uint32_t key_a = score_key(a.scores[at_a], largest);
    const uint32_t key_b = score_key(b.scores[at_b], largest);
    return key_a != key_b ? key_a < key_b : a.ids[at_a] > b.ids[at_b];
}

/* From the worst end, so that it needs no room beside the list. */
void ranking_merge(struct ranking best, struct ranking found, uint32_t k, bool largest)
{
    uint32_t kept = (uint32_t)*best.counts;
    uint32_t left = (uint32_t)*found.counts;
    *best.counts = (int32_t)min_u64(kept + left, k);
    while (left > 0) {
        const uint32_t place = kept + left - 1;
        const bool moves = kept > 0 && is_worse(best, kept - 1, found, left - 1, largest);
        const uint32_t from = moves ? --kept : --left;
        if (place >= k)
            continue;
        best.ids[place] = moves ? best.ids[from] : found.ids[from];
        best.scores[place] = moves ? best.scores[from] : found.scores[from];
    }
}

static int compare_ids(const void *left, const void *right)
{
    const int64_t a = *(const int64_t *)left;
    const int64_t b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

void ids_sort(int64_t *ids, uint32_t count)
{
    uint32_t rising = 1;
    while (rising < count && ids[rising - 1] <= ids[rising])
        rising++;
    if (rising < count)
        qsort(ids, count, sizeof *ids, compare_ids);
}

enum status_code ranked_check_wanted(struct staging *staging)
{
    struct request *request = staging->request;
    if (request->session && request->session->closed)
        return status_fail(&request->status, STATUS_UNAVAILABLE, "the connection has closed");
    return STATUS_OK;
}

enum status_code ranked_check_k(struct staging *staging, int64_t k)
{
    struct status *status = &staging->request->status;
    const uint64_t most = min_u64(staging->lane->limits->k, INT32_MAX);
    if (k < 1)
        return status_fail(status, STATUS_BAD_REQUEST, "k is %" PRId64 ", but must be at least 1",
                           k);
    if ((uint64_t)k > most)
        return status_fail(status, STATUS_TOO_LARGE, "k is %" PRId64 ", but the limit is %" PRIu64,
                           k, most);
    return STATUS_OK;
}

static enum status_code check_offsets(const int64_t *offsets, uint64_t last, uint64_t total,
                                      const char *items, struct status *status)
{
    if (offsets[0] != 0)
        return status_fail(status, STATUS_BAD_REQUEST, "[0] is %" PRId64 ", but must be 0",
                           offsets[0]);
    for (uint64_t i = 1; i <= last; i++)
        if (offsets[i] < offsets[i - 1])
            return status_fail(status, STATUS_BAD_REQUEST,
                               "[%" PRIu64 "] is %" PRId64 ", but must not fall below the %" PRId64
                               " before it",
                               i, offsets[i], offsets[i - 1]);
    if ((uint64_t)offsets[last] != total)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "[%" PRIu64 "] is %" PRId64
                           ", but the last entry must be the number of %s, %" PRIu64
                           ": offsets has one entry more than there are segments",
                           last, offsets[last], items, total);
    return STATUS_OK;
}

enum status_code ranked_take_offsets(struct staging *staging, const struct tensor *given,
                                     const char *within, uint64_t total, const char *items,
                                     const uint64_t **offsets)
{
    struct status *status = &staging->request->status;
    struct tensor readable;
    TRY(staging_to_host(staging, given, &readable));
    int64_t *copy = staging_host_alloc(staging, given->shape[0], sizeof *copy);
    if (!copy)
        return STATUS_OUT_OF_MEMORY;
    tensor_read_integers(&readable, 0, given->shape[0], copy);
    *offsets = (const uint64_t *)copy;
    if (check_offsets(copy, given->shape[0] - 1, total, items, status) != STATUS_OK)
        return status_prefix(status, "%s%soffsets", within, *within ? "." : "");
    return STATUS_OK;
}

enum status_code ranked_count(struct staging *staging, uint64_t lists, uint64_t k)
{
    struct topk_result *result = &staging->request->result.topk;
    *result = (struct topk_result){
        .ids = {.dtype = DTYPE_INT64, .rank = 2, .shape = {lists, k}},
        .scores = {.dtype = DTYPE_FLOAT32, .rank = 2, .shape = {lists, k}},
        .counts = {.dtype = DTYPE_INT32, .rank = 1, .shape = {lists}},
    };
    TRY(staging_count_result(staging, &result->ids));
    TRY(staging_count_result(staging, &result->scores));
    return staging_count_result(staging, &result->counts);
}

enum status_code ranked_place(struct staging *staging, struct ranking *targets)
{
    struct topk_result *result = &staging->request->result.topk;
    void *ids;
    void *scores;
    void *counts;
    TRY(staging_place_result(staging, &result->ids, &ids));
    TRY(staging_place_result(staging, &result->scores, &scores));
    TRY(staging_place_result(staging, &result->counts, &counts));
    *targets = (struct ranking){ids, scores, counts};
    return STATUS_OK;
}

void ranked_deliver(struct staging *staging, struct ranking targets)
{
    const struct topk_result *result = &staging->request->result.topk;
    staging_deliver_result(staging, &result->ids, targets.ids);
    staging_deliver_result(staging, &result->scores, targets.scores);
    staging_deliver_result(staging, &result->counts, targets.counts);
}

static void put(const struct staging *staging, void *to, const void *from, uint64_t bytes)
{
    if (staging->request->result.topk.ids.memory == MEMORY_DEVICE)
        staging->lane->ops->copy(staging->lane->stream, to, from, bytes);
    else
        memcpy(to, from, bytes);
}

void ranked_put(const struct staging *staging, struct ranking to, struct ranking from,
                uint64_t lists, uint64_t k)
{
    put(staging, to.ids, from.ids, lists * k * sizeof *from.ids);
    put(staging, to.scores, from.scores, lists * k * sizeof *from.scores);
    put(staging, to.counts, from.counts, lists * sizeof *from.counts);
}
