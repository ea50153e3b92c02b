/* What searching and selecting cost on a backend, roughly, in the time of one multiply-add.
 * It sizes steps and decides which request may pass which, and changes no result. Any thread. */
#ifndef HOTROW_ENGINE_PACE_H
#define HOTROW_ENGINE_PACE_H

#include "kernels/backend.h"

struct pace {
    double longest_step;   /* about 10 ms */
    double shortest_step;  /* below this, a step's own overhead would be most of it */
    double place;          /* of a result */
    double listed_id;      /* in `exclude` or `candidates` */
    double score;          /* for select to read one */
    double host_byte;      /* for a GPU to read one over PCIe */
    uint32_t free_queries; /* reading a row costs as much as scoring it for this many */
    uint32_t sorters;      /* result lists that are sorted in the time of one */
};

struct pace pace_of(const struct backend *backend);

/* For tests, whose tables are small: scales the steps of later requests. 0 is the backend's own. */
void pace_set_longest_step(double cost);

#endif
