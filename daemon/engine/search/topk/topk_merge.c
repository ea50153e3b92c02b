#include "daemon/engine/search/topk/topk_merge.h"

#include "kernels/score_key.h"

#define PIECE_QUERIES 64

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
    TRY(ranking_take(&merge->found, places + (uint64_t)merge->query_count * merge->spare_places,
                     merge->query_count, lease, status));
    TRY(ranking_take(&merge->best, places, merge->query_count, lease, status));
    ranking_clear(merge->best, places, merge->query_count, merge->largest);
    for (uint64_t i = 0, place = 0; i < merge->query_count; place += merge->queries[i++].k) {
        merge->queries[i].k += merge->spare_places;
        merge->queries[i].numbers = merge->found.ids + place;
        merge->queries[i].scores = merge->found.scores + place;
        merge->queries[i].count = merge->found.counts + i;
    }
    return merge->options ? open_shortlists(merge, lease, status) : STATUS_OK;
}

struct ranking merge_best(const struct merge *merge, uint32_t query)
{
    const ptrdiff_t place =
        merge->queries[query].numbers - merge->found.ids - (ptrdiff_t)query * merge->spare_places;
    return (struct ranking){merge->best.ids + place, merge->best.scores + place,
                            merge->best.counts + query};
}

bool merge_has_tie_at_cut(const struct merge *merge)
{
    for (uint32_t i = 0; merge->spare_places > 0 && i < merge->query_count; i++) {
        const struct search_query *query = &merge->queries[i];
        if ((uint32_t)*query->count == query->k &&
            query->scores[query->k - 1] == query->scores[query->k - 2])
            return true;
    }
    return false;
}

struct adding {
    const struct merge *merge;
    uint64_t first;
    const struct column_set *columns;
};

/* A query with groups hands all that it found to its shortlist. */
static void add_grouped_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct adding *adding = context;
    const struct merge *merge = adding->merge;
    const int64_t *ids = adding->columns->ids;
    const float sign = merge->largest ? 1 : -1;
    for (uint32_t i = (uint32_t)begin; i < end; i++) {
        if (!has_groups(merge, i))
            continue;
        struct search_query *query = &merge->queries[i];
        struct shortlist *list = &merge->shortlists[i];
        const struct value_column *column =
            &adding->columns->attributes[merge->options[i].group.attribute];
        for (int32_t place = 0; place < *query->count; place++) {
            const uint64_t row = (uint64_t)query->numbers[place] - adding->first;
            shortlist_add(list, (struct scored){.ordered_score = sign * query->scores[place],
                                                .id = ids ? ids[row] : query->numbers[place],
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
    const struct adding *adding = context;
    const struct search_query *queries = adding->merge->queries;
    for (const struct search_query *query = queries + begin; query < queries + end; query++) {
        for (int32_t place = 0; place < *query->count; place++)
            query->numbers[place] =
                adding->columns->ids[(uint64_t)query->numbers[place] - adding->first];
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
        const uint32_t k = query->k - adding->merge->spare_places;
        const struct ranking best = merge_best(adding->merge, i);
        ranking_merge(best, (struct ranking){query->numbers, query->scores, query->count}, k,
                      largest);
        if ((uint32_t)*best.counts < k)
            continue;
        const float last = best.scores[k - 1];
        query->threshold = adding->columns->ids ? last : nextafterf(last, -score_worst(largest));
    }
}

void merge_add(const struct merge *merge, uint64_t first, const struct column_set *columns)
{
    struct adding adding = {merge, first, columns};
    if (merge->options)
        workers_run(merge->workers, merge->query_count, PIECE_QUERIES, add_grouped_task, &adding);
    if (columns->ids)
        workers_run(merge->workers, merge->query_count, PIECE_QUERIES, name_rows_task, &adding);
    workers_run(merge->workers, merge->query_count, PIECE_QUERIES, add_task, &adding);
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
