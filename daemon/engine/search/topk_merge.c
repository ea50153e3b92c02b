#include "daemon/engine/search/topk_merge.h"

#include "kernels/score_key.h"

#define PIECE_QUERIES 64

enum status_code merge_open(struct merge *merge, struct lease *lease, struct status *status)
{
    uint64_t places = 0;
    for (uint32_t i = 0; i < merge->query_count; i++)
        places += merge->queries[i].k;
    TRY(ranking_take(&merge->found, places, merge->query_count, lease, status));
    TRY(ranking_take(&merge->best, places, merge->query_count, lease, status));
    ranking_clear(merge->best, places, merge->query_count, merge->largest);
    for (uint64_t i = 0, place = 0; i < merge->query_count; place += merge->queries[i++].k) {
        merge->queries[i].numbers = merge->found.ids + place;
        merge->queries[i].scores = merge->found.scores + place;
        merge->queries[i].count = merge->found.counts + i;
    }
    return STATUS_OK;
}

struct ranking merge_best(const struct merge *merge, uint32_t query)
{
    const ptrdiff_t place = merge->queries[query].numbers - merge->found.ids;
    return (struct ranking){merge->best.ids + place, merge->best.scores + place,
                            merge->best.counts + query};
}

struct adding {
    const struct merge *merge;
    const struct chunk *chunk;
};

static void add_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct adding *adding = context;
    const struct chunk *chunk = adding->chunk;
    const bool largest = adding->merge->largest;
    for (uint32_t i = (uint32_t)begin; i < end; i++) {
        struct search_query *query = &adding->merge->queries[i];
        const struct ranking best = merge_best(adding->merge, i);
        for (int32_t place = 0; chunk->ids && place < *query->count; place++)
            query->numbers[place] =
                (int64_t)chunk->ids[(uint64_t)query->numbers[place] - chunk->first];
        ranking_merge(best, (struct ranking){query->numbers, query->scores, query->count}, query->k,
                      largest);
        if ((uint32_t)*best.counts == query->k)
            query->threshold = nextafterf(best.scores[query->k - 1], -score_worst(largest));
    }
}

void merge_add(const struct merge *merge, const struct chunk *chunk, struct workers *workers)
{
    workers_run(workers, merge->query_count, PIECE_QUERIES, add_task,
                &(struct adding){merge, chunk});
}
