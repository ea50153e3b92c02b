#include "daemon/engine/search/topk/shortlist.h"

#include <stdlib.h>

bool scored_is_worse(const struct scored *a, const struct scored *b)
{
    if (a->ordered_score != b->ordered_score)
        return a->ordered_score < b->ordered_score;
    return a->detail != b->detail ? a->detail < b->detail : a->id > b->id;
}

static int compare_rows(const void *left, const void *right)
{
    return scored_is_worse(left, right) - scored_is_worse(right, left);
}

enum status_code shortlist_open(struct shortlist *list, uint64_t k, uint32_t limit,
                                struct lease *lease, struct status *status)
{
    const uint64_t entries = id_map_size_for(limit > 0 ? k : 0);
    struct scored *rows = lease_take(
        lease, MEMORY_PINNED, 2 * k * sizeof *rows + entries * sizeof(struct id_map_entry), status);
    if (!rows)
        return status->code;
    *list = (struct shortlist){
        .rows = rows, .k = k, .limit = limit, .counts = id_map_over(rows + 2 * k, entries)};
    return STATUS_OK;
}

void shortlist_add(struct shortlist *list, struct scored row)
{
    if (list->kept == list->k && scored_is_worse(&row, shortlist_floor(list)))
        return;
    list->rows[list->count++] = row;
    if (list->count == list->kept + list->k)
        shortlist_cut(list);
}

void shortlist_cut(struct shortlist *list)
{
    if (list->count == list->kept)
        return;
    qsort(list->rows, list->count, sizeof *list->rows, compare_rows);
    id_map_clear(&list->counts);
    list->kept = 0;
    for (uint64_t i = 0; i < list->count && list->kept < list->k; i++) {
        const struct scored row = list->rows[i];
        if (!row.grouped || id_map_increment(&list->counts, (uint64_t)row.group) <= list->limit)
            list->rows[list->kept++] = row;
    }
    list->count = list->kept;
}
