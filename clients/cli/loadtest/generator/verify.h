/* Holds replies against the truth, and keeps the score. A verifier belongs to one thread. */
#ifndef HOTROW_CLI_LOADTEST_GENERATOR_VERIFY_H
#define HOTROW_CLI_LOADTEST_GENERATOR_VERIFY_H

#include "clients/cli/loadtest/generator/internal.h"

struct verifier {
    const struct load *load;
    struct load_result *result; /* its `checked`, `unchecked`, `wrong` and `first_wrong` */
    struct arena arena;
    uint64_t random;
    float *row;
    float *sum;
    void *narrowed;           /* the sum, in the dtype of replies */
    struct truth_span *spans; /* of one bag */
    int64_t *found;           /* of one query */
};

/* False without memory. Close it either way. */
bool verify_open(struct verifier *verifier, const struct load *load, struct load_result *result);
void verify_close(struct verifier *verifier);

void verify_fault(struct verifier *verifier, const struct load_table *table, const char *format,
                  ...) __attribute__((format(printf, 3, 4)));
/* A vector has 0 columns. */
bool verify_is_shaped(const struct hotrow_tensor *tensor, enum hotrow_dtype dtype, uint64_t rows,
                      uint64_t columns);
/* A reply must see each write that was answered before its request was sent. */
void verify_version(struct verifier *verifier, uint64_t version, uint64_t least);
/* One row of a lookup's output, in the load's dtype: the sum of `count` rows. */
void verify_row(struct verifier *verifier, const struct load_table *table, const int64_t *ids,
                uint32_t count, uint64_t version, const void *row);

/* verify_search.c: one query's results from the first table. Checks their order and each score,
 * and that none of a sample of the other rows is better. */
void verify_search(struct verifier *verifier, const float *query, const int64_t *ids,
                   const float *scores, int32_t count, uint64_t version);

#endif
