#include "clients/cli/loadtest/generator/ids.h"

#include <stdlib.h>
#include <string.h>

static int compare_ids(const void *left, const void *right)
{
    const int64_t a = *(const int64_t *)left;
    const int64_t b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

size_t ids_make_set(int64_t *ids, size_t count)
{
    qsort(ids, count, sizeof *ids, compare_ids);
    size_t distinct = 0;
    for (size_t i = 0; i < count; i++)
        if (distinct == 0 || ids[i] != ids[distinct - 1])
            ids[distinct++] = ids[i];
    return distinct;
}

const int64_t *ids_find(const int64_t *set, size_t count, int64_t id)
{
    return bsearch(&id, set, count, sizeof id, compare_ids);
}

size_t ids_make_dense(int64_t *ids, size_t count)
{
    int64_t *set = malloc(count * sizeof *set);
    if (!set)
        return 0;
    const size_t distinct = ids_make_set(memcpy(set, ids, count * sizeof *set), count);
    for (size_t i = 0; i < count; i++)
        ids[i] = ids_find(set, distinct, ids[i]) - set;
    free(set);
    return distinct;
}
