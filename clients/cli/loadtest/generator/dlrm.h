/* The shape of MLPerf's DLRM-v2: 26 tables, and 214 ids a sample, summed in a bag for each table.
 * Any thread. */
#ifndef HOTROW_CLI_LOADTEST_GENERATOR_DLRM_H
#define HOTROW_CLI_LOADTEST_GENERATOR_DLRM_H

#include "common/base/random.h"

#define DLRM_TABLES 26

static const uint32_t dlrm_table_rows[DLRM_TABLES] = {
    40000000, 39060,    17295,    7424,     20265,  3,     7122, 1543, 63,
    40000000, 3067956,  405282,   10,       2209,   11938, 155,  4,    976,
    14,       40000000, 40000000, 40000000, 590152, 12973, 108,  36};

static const uint32_t dlrm_bag_ids[DLRM_TABLES] = {3, 2, 1, 2, 6, 1, 1,  1,   1,  7,  3, 8, 1,
                                                   6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1};

/* A bag is a fixed expansion of its first id. */
static inline void dlrm_fill_bag(uint32_t table, uint64_t rows, uint64_t first, int64_t *ids)
{
    uint64_t state = mix_u64(~(first * DLRM_TABLES + table));
    ids[0] = (int64_t)first;
    for (uint32_t i = 1; i < dlrm_bag_ids[table]; i++)
        ids[i] = (int64_t)random_below(&state, rows);
}

#endif
