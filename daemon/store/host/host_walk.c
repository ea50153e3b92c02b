#include "daemon/store/host/host_walk.h"

#include <stdlib.h>

/* An id's rank is its home in the largest index there can be, so in no index does a higher rank
 * have an earlier home. */
static struct walked_row ranked(const struct host_tier *host, uint64_t id, uint64_t row)
{
    const struct index_view largest = {.buckets = UINT32_MAX, .seed = host->index.view.seed};
    return (struct walked_row){id, row, index_home(largest, HOST_INDEX_TAG, id)};
}

static int compare_rows(const void *left, const void *right)
{
    const struct walked_row *a = left;
    const struct walked_row *b = right;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

void host_walk_begin(struct host_walk *walk, const struct host_tier *host, struct optional last)
{
    walk->host = host;
    walk->last = last;
    walk->next_bucket = walk->taken = walk->count = 0;
    if (host->sparse && last.given)
        walk->next_bucket = index_home(host->index.view, HOST_INDEX_TAG, last.value) / INDEX_BUCKET;
}

/* Sorts the ids that are at home in the next buckets. They may lie up to a window further on. */
static void look_ahead(struct host_walk *walk)
{
    const struct index_view index = walk->host->index.view;
    const struct walked_row last = ranked(walk->host, walk->last.value, ROW_NONE);
    const uint64_t begin = walk->next_bucket * INDEX_BUCKET;
    walk->next_bucket = min_u64(walk->next_bucket + HOST_WALK_BUCKETS, index.buckets);
    const uint64_t end = walk->next_bucket * INDEX_BUCKET;
    walk->taken = walk->count = 0;
    for (uint64_t at = begin; at < end + INDEX_WINDOW; at++) {
        const struct index_entry entry = index.entries[at];
        if (entry.word == 0)
            continue;
        const uint64_t home = index_home(index, HOST_INDEX_TAG, entry.id);
        const struct walked_row found = ranked(walk->host, entry.id, entry.word & ~WORD_PRESENT);
        if (home >= begin && home < end && (!walk->last.given || compare_rows(&found, &last) > 0))
            walk->ahead[walk->count++] = found;
    }
    qsort(walk->ahead, walk->count, sizeof *walk->ahead, compare_rows);
}

static bool next_sparse(struct host_walk *walk, struct walked_row *next)
{
    while (walk->taken == walk->count) {
        if (walk->next_bucket == walk->host->index.view.buckets)
            return false;
        look_ahead(walk);
    }
    *next = walk->ahead[walk->taken++];
    return true;
}

static bool next_dense(const struct host_walk *walk, struct walked_row *next)
{
    if (walk->last.given && walk->last.value >= walk->host->row_count - 1)
        return false;
    const uint64_t id = walk->last.given ? walk->last.value + 1 : 0;
    *next = (struct walked_row){id, host_tier_find(walk->host, id), id};
    return true;
}

bool host_walk_next(struct host_walk *walk, struct walked_row *next)
{
    if (!(walk->host->sparse ? next_sparse(walk, next) : next_dense(walk, next)))
        return false;
    walk->last = (struct optional){true, next->id};
    return true;
}

uint64_t host_walk_order(const struct host_tier *host)
{
    return host->sparse ? host->index.view.seed : 0;
}
