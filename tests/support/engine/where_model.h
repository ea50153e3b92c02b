/* A table with attributes of every type, beside a plain copy that answers searches by sorting all
 * its rows. Vectors have 4 or 16 elements of one size, a power of 2, so every score is exact under
 * every metric, and many tie. It needs the fixtures of topk_model.h and json_request.h. */
#ifndef HOTROW_TESTS_WHERE_MODEL_H
#define HOTROW_TESTS_WHERE_MODEL_H

#include "tests/support/engine/json_request.h"
#include "tests/support/engine/topk_model.h"

/* The test sets the first group. */
struct where_model {
    unsigned kind; /* as in topk_model.h */
    enum row_type type;
    enum search_copy_choice search_copy;
    uint32_t dim; /* at least 16 */
    uint32_t rows;
    uint64_t seed;

    json_t *items; /* for each row, its id, vector, tags and attributes; null once it is deleted */
    uint64_t version;
};

/* A search, and what it must give. */
struct where_search {
    struct request *request;
    const char *text;
    uint64_t version;
    uint64_t queries;
    int64_t *ids;
    float *scores;
    int32_t *counts;
};

void where_model_open(struct where_model *model);
void where_model_close(struct where_model *model);

/* Each changes about one row in `step` of the copy, and returns the request that changes the table
 * alike. */
struct request *where_model_update(struct where_model *model, uint32_t step);
struct request *where_model_delete(struct where_model *model, uint32_t step);

/* Draws every argument but the metric, with one of where, boost, group and query_offsets at least.
 * Its tensors lie in `memory`. */
struct where_search where_model_draw(struct where_model *model, enum metric metric,
                                     enum memory_kind memory);
/* Its request has ended. */
void where_model_check(const struct where_search *search);

#endif
