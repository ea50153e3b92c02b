#include "daemon/engine/search/topk/topk_merge.h"

#include "daemon/engine/search/topk/topk_ties.h"
#include "kernels/score_key.h"

#define PIECE_QUERIES 64

static uint32_t spare_places(const struct merge *merge)
{
    return merge->settles_ties ? TIES_SPARE_PLACES : 0;
}

static bool has_groups(const struct merge *merge, uint32_t query)
{
    return merge->options && merge->options[query].group.limit > 0;
}

static enum status_code open_shortlists(struct merge *merge, struct lease *lease,
                                        struct status *status)
{
    merge->shortlists =
        lease_take(lease, MEMORY_PINNED, merge->query_count * sizeof *merge->shortlists, status);
    if (!merge->shortlists)
        return status->code;
    for (uint32_t i = 0; i < merge->query_count; i++)
        if (has_groups(merge, i))
            TRY(shortlist_open(&merge->shortlists[i],
                               min_u64(merge->queries[i].k, merge->row_count + 1),
                               merge->options[i].group.limit, lease, status));
    return STATUS_OK;
}

enum status_code merge_open(struct merge *merge, struct lease *lease, struct status *status)
{
    uint64_t places = 0;
    for (uint32_t i = 0; i < merge->query_count; i++)
        places += merge->queries[i].k;
    TRY(ranking_take(&merge->found, places + (uint64_t)merge->query_count * spare_places(merge),
                     merge->query_count, lease, status));
    TRY(ranking_take(&merge->best, places, merge->query_count, lease, status));
    ranking_clear(merge->best, places, merge->query_count, merge->largest);
    for (uint64_t i = 0, place = 0; i < merge->query_count; place += merge->queries[i++].k) {
        merge->queries[i].k += spare_places(merge);
        merge->queries[i].numbers = merge->found.ids + place;
        merge->queries[i].scores = merge->found.scores + place;
        merge->queries[i].count = merge->found.counts + i;
    }
    return merge->options ? open_shortlists(merge, lease, status) : STATUS_OK;
}

struct ranking merge_best(const struct merge *merge, uint32_t query)
{
    const ptrdiff_t place =
        merge->queries[query].numbers - merge->found.ids - (ptrdiff_t)query * spare_places(merge);
    return (struct ranking){merge->best.ids + place, merge->best.scores + place,
                            merge->best.counts + query};
}

struct adding {
    const struct merge *merge;
    const struct search_job *job;
};

/* A query with groups hands all that it found to its shortlist. */
static void add_grouped_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct merge *merge = ((const struct adding *)context)->merge;
    const struct search_job *job = ((const struct adding *)context)->job;
    const float sign = merge->largest ? 1 : -1;
    for (uint32_t i = (uint32_t)begin; i < end; i++) {
        if (!has_groups(merge, i))
            continue;
        struct search_query *query = &merge->queries[i];
        struct shortlist *list = &merge->shortlists[i];
        const struct value_column *column = &job->columns[merge->options[i].group.attribute];
        for (int32_t place = 0; place < *query->count; place++) {
            const uint64_t row = (uint64_t)query->numbers[place] - job->first;
            shortlist_add(list,
                          (struct scored){.ordered_score = sign * query->scores[place],
                                          .id = job->ids ? job->ids[row] : query->numbers[place],
                                          .group = value_key(column, row),
                                          .grouped = value_is_present(column, row)});
        }
        *query->count = 0;
        if (shortlist_floor(list))
            query->threshold = sign * (float)shortlist_floor(list)->ordered_score;
    }
}

/* Turns a sparse table's row numbers into ids, and puts each run of equal scores in their order. */
static void name_rows_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct search_job *job = ((const struct adding *)context)->job;
    for (const struct search_query *query = job->queries + begin; query < job->queries + end;
         query++) {
        for (int32_t place = 0; place < *query->count; place++)
            query->numbers[place] = job->ids[(uint64_t)query->numbers[place] - job->first];
        for (int32_t first = 0, next = 1; first < *query->count; first = next++) {
            while (next < *query->count && query->scores[next] == query->scores[first])
                next++;
            ids_sort(query->numbers + first, (uint32_t)(next - first));
        }
    }
}

/* Chunks come in rising order, so in a dense table a later one loses every tie. */
static void add_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct adding *adding = context;
    const bool largest = adding->merge->largest;
    for (uint32_t i = (uint32_t)begin; i < end; i++) {
        struct search_query *query = &adding->merge->queries[i];
        const uint32_t k = query->k - spare_places(adding->merge);
        const struct ranking best = merge_best(adding->merge, i);
        ranking_merge(best, (struct ranking){query->numbers, query->scores, query->count}, k,
                      largest);
        if ((uint32_t)*best.counts < k)
            continue;
        const float last = best.scores[k - 1];
        query->threshold = adding->job->ids ? last : nextafterf(last, -score_worst(largest));
    }
}

enum status_code merge_add(const struct merge *merge, struct lane *lane,
                           const struct search_job *job, struct status *status)
{
    struct workers *workers = lane->device->backend->workers;
    struct adding adding = {merge, job};
    if (merge->options)
        workers_run(workers, merge->query_count, PIECE_QUERIES, add_grouped_task, &adding);
    if (merge->settles_ties)
        TRY(ties_settle(lane, job, status));
    if (job->ids)
        workers_run(workers, merge->query_count, PIECE_QUERIES, name_rows_task, &adding);
    workers_run(workers, merge->query_count, PIECE_QUERIES, add_task, &adding);
    return STATUS_OK;
}

void merge_finish(const struct merge *merge)
{
    for (uint32_t i = 0; i < merge->query_count; i++) {
        if (!has_groups(merge, i))
            continue;
        struct shortlist *list = &merge->shortlists[i];
        const struct ranking best = merge_best(merge, i);
        shortlist_cut(list);
        *best.counts = (int32_t)list->count;
        for (uint64_t place = 0; place < list->count; place++) {
            const float ordered_score = (float)list->rows[place].ordered_score;
            best.ids[place] = list->rows[place].id;
            best.scores[place] = merge->largest ? ordered_score : 0.0F - ordered_score;
        }
    }
}
