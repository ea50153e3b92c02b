/* Lists of rows that are not at hand, and are to be read or written. Any thread. */
#ifndef HOTROW_STORE_ROW_PLACES_H
#define HOTROW_STORE_ROW_PLACES_H

#include <stdint.h>

struct row_place {
    uint64_t number;
    uint64_t id;
    uint8_t *row; /* its place in memory; NULL once it has failed */
};

/* By rising number. */
void row_places_sort(struct row_place *places, uint64_t count);
/* In a sorted list; NULL if it has no such row. */
const struct row_place *row_places_find(const struct row_place *places, uint64_t count,
                                        uint64_t number);
/* Moves those that have failed to the front, in their order, and counts them. */
uint64_t row_places_keep_failed(struct row_place *places, uint64_t count);

#endif
