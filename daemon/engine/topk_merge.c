#include "daemon/engine/topk_merge.h"

#include "kernels/score_key.h"

#define PIECE_QUERIES 64

static enum status_code take_ranking(struct ranking *ranking, uint64_t places, uint32_t queries,
                                     struct lease *lease, struct status *status)
{
    const uint64_t bytes = places * (sizeof(int64_t) + sizeof(float)) + queries * sizeof(int32_t);
    ranking->ids = lease_take(lease, MEMORY_PINNED, bytes, status);
    if (!ranking->ids)
        return status->code;
    ranking->scores = (float *)(ranking->ids + places);
    ranking->counts = (int32_t *)(ranking->scores + places);
    return STATUS_OK;
}

enum status_code merge_open(struct merge *merge, struct lease *lease, struct status *status)
{
    uint64_t places = 0;
    for (uint32_t i = 0; i < merge->query_count; i++)
        places += merge->queries[i].k;
    TRY(take_ranking(&merge->found, places, merge->query_count, lease, status));
    TRY(take_ranking(&merge->best, places, merge->query_count, lease, status));
    for (uint64_t place = 0; place < places; place++) {
        merge->best.ids[place] = -1;
        merge->best.scores[place] = score_worst(merge->largest);
    }
    for (uint64_t i = 0, place = 0; i < merge->query_count; place += merge->queries[i++].k) {
        merge->queries[i].numbers = merge->found.ids + place;
        merge->queries[i].scores = merge->found.scores + place;
        merge->queries[i].count = merge->found.counts + i;
        merge->best.counts[i] = 0;
    }
    return STATUS_OK;
}

struct ranking merge_best(const struct merge *merge, uint32_t query)
{
    const ptrdiff_t place = merge->queries[query].numbers - merge->found.ids;
    return (struct ranking){merge->best.ids + place, merge->best.scores + place,
                            merge->best.counts + query};
}

/* From the worst end, so that it needs no room beside the list. */
static void merge_one(struct ranking best, const struct search_query *query,
                      const struct stretch *stretch, bool largest)
{
    uint32_t kept = (uint32_t)*best.counts;
    uint32_t found = (uint32_t)*query->count;
    *best.counts = (int32_t)min_u64(kept + found, query->k);
    while (found > 0) {
        const uint32_t place = kept + found - 1;
        const bool moves = kept > 0 && score_key(best.scores[kept - 1], largest) <
                                           score_key(query->scores[found - 1], largest);
        const uint32_t from = moves ? --kept : --found;
        if (place >= query->k)
            continue;
        const int64_t id = moves ? best.ids[from] : query->numbers[from];
        best.ids[place] =
            moves || !stretch->ids ? id : (int64_t)stretch->ids[(uint64_t)id - stretch->first];
        best.scores[place] = moves ? best.scores[from] : query->scores[from];
    }
}

struct adding {
    const struct merge *merge;
    const struct stretch *stretch;
};

static void add_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct adding *adding = context;
    const bool largest = adding->merge->largest;
    for (uint32_t i = (uint32_t)begin; i < end; i++) {
        struct search_query *query = &adding->merge->queries[i];
        const struct ranking best = merge_best(adding->merge, i);
        merge_one(best, query, adding->stretch, largest);
        if ((uint32_t)*best.counts == query->k)
            query->threshold = nextafterf(best.scores[query->k - 1], -score_worst(largest));
    }
}

void merge_add(const struct merge *merge, const struct stretch *stretch, struct workers *workers)
{
    workers_run(workers, merge->query_count, PIECE_QUERIES, add_task,
                &(struct adding){merge, stretch});
}
