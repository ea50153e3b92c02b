/* The embedding tables and batches of MLPerf's DLRM-v2: 26 tables of 128 float16 values a row, and
 * 214 ids a sample, summed in a bag for each table. */
#ifndef HOTROW_BENCH_DLRM_SHAPE_H
#define HOTROW_BENCH_DLRM_SHAPE_H

#include "clients/cli/loadtest/generator/dlrm.h"
#include "tests/bench/batch.h"

struct dlrm_shape {
    struct bench_table tables[DLRM_TABLES];
    char names[DLRM_TABLES][16];
    uint64_t bytes;
};

/* Each table has 1 / `divisor` of its rows, rounded up. */
void dlrm_shape_init(struct dlrm_shape *shape, uint64_t divisor);

/* A batch that still needs its engine, and batch_open(). The first id of a bag is drawn from a Zipf
 * law of exponent 1.05, with the ranks scattered over the table; the others are hashes of it. */
struct batch dlrm_shape_batch(const struct dlrm_shape *shape, uint32_t samples);

#endif
