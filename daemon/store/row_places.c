#include "daemon/store/row_places.h"

#include <stdlib.h>

static int compare_places(const void *left, const void *right)
{
    const uint64_t a = ((const struct row_place *)left)->number;
    const uint64_t b = ((const struct row_place *)right)->number;
    return (a > b) - (a < b);
}

void row_places_sort(struct row_place *places, uint64_t count)
{
    uint64_t rising = 1;
    while (rising < count && places[rising - 1].number <= places[rising].number)
        rising++;
    if (rising < count)
        qsort(places, count, sizeof *places, compare_places);
}

const struct row_place *row_places_find(const struct row_place *places, uint64_t count,
                                        uint64_t number)
{
    const struct row_place sought = {.number = number};
    return count == 0 ? NULL : bsearch(&sought, places, count, sizeof *places, compare_places);
}

uint64_t row_places_keep_failed(struct row_place *places, uint64_t count)
{
    uint64_t failed = 0;
    for (uint64_t i = 0; i < count; i++)
        if (!places[i].row)
            places[failed++] = places[i];
    return failed;
}
