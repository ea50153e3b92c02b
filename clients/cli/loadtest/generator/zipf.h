/* Ids drawn from a Zipf law, in a few nanoseconds each. Any thread may draw.
 * The first 511 ranks have their exact weights. Later ones share the weight of a group that spans a
 * 256th of their rank. */
#ifndef HOTROW_CLI_LOADTEST_GENERATOR_ZIPF_H
#define HOTROW_CLI_LOADTEST_GENERATOR_ZIPF_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/arena.h"

struct zipf {
    uint64_t rows;
    uint64_t group_count;
    struct zipf_group *groups;
};

/* False without memory. */
bool zipf_init(struct zipf *zipf, uint64_t rows, double exponent, struct arena *arena);
uint64_t zipf_draw(const struct zipf *zipf, uint64_t *random);

/* The id of a rank from 1 to `rows`. A prime scatters the hot ids over the table. */
static inline uint64_t zipf_id(uint64_t rank, uint64_t rows)
{
    return rank * UINT64_C(2654435761) % rows;
}

#endif
