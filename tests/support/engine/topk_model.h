/* A table in the fixture's engine, beside a plain copy that searches are checked against.
 * It needs topk_add_fixtures(), and lives until the test ends. */
#ifndef HOTROW_TESTS_TOPK_MODEL_H
#define HOTROW_TESTS_TOPK_MODEL_H

#include "tests/support/engine/engine.h"
#include "tests/support/kernels/device.h"
#include "tests/support/random.h"

/* As a test's loop index, its bits are the kinds of table. */
enum {
    TOPK_CACHED = 1,
    TOPK_SPARSE = 2,
    TOPK_KINDS = 4,
    TOPK_ON_DISK = 4, /* beyond those, since its engine needs a state directory */
};

/* The test sets the first group. Row r of a sparse table has some id, which topk_model_id() gives.
 */
struct topk_model {
    const char *name;
    enum row_type type;
    uint32_t dim;
    uint32_t rows;
    unsigned kind;
    bool whole; /* values are small whole numbers, so dot and l2 must be exact */
    uint64_t seed;

    struct row_format format;
    uint8_t *stored;
    uint64_t *tags;
    uint32_t *absent; /* a bit a row */
    uint32_t *lives;  /* a row that is deleted comes back under another sparse id */
    uint64_t version;
};

void topk_add_fixtures(TCase *tests);

/* Only the copy, with every row present and zero. */
void topk_model_init(struct topk_model *model);
/* The table too. `values` is [rows, dim], or NULL for random ones. Tags are random. */
void topk_model_open(struct topk_model *model, const float *values);
struct topk_model topk_model_copy(const struct topk_model *model);

int64_t topk_model_id(const struct topk_model *model, uint64_t row);
/* [count, dim] random values of the model's kind. */
float *topk_model_draw(struct topk_model *model, uint64_t count);
/* Row numbers: `first`, and others `step` apart. */
uint64_t *topk_model_rows(uint64_t first, uint64_t step, uint64_t count);

/* Each changes the copy, and returns the request that changes the table alike. Rows are distinct.
 */
struct request *topk_model_update(struct topk_model *model, const uint64_t *rows, uint64_t count,
                                  const float *values);
struct request *topk_model_delete(struct topk_model *model, const uint64_t *rows, uint64_t count);
/* Runs such a request. */
void topk_model_apply(struct topk_model *model, struct request *write);

/* A request whose tensors, and `out` unless that is host memory, lie in `memory`. */
struct request *topk_request_in(enum memory_kind memory, struct topk_args args);
/* The result of a request that has succeeded, in host memory. */
struct topk_result topk_result_of(const struct request *request);
/* Fails the test unless the result is the model's. The arguments' tensors lie in host memory.
 * Of a request with many queries, a spread of 64 or so is checked. */
void topk_model_check(const struct topk_model *model, const struct topk_args *args,
                      const struct topk_result *result);
/* Does all three, for the model's table. */
struct topk_result topk_model_search(const struct topk_model *model, enum memory_kind memory,
                                     struct topk_args args);

static inline int64_t topk_id_at(struct topk_result result, uint64_t place)
{
    return tensor_integer(&result.ids, place);
}

static inline int64_t topk_count_at(struct topk_result result, uint64_t query)
{
    return tensor_integer(&result.counts, query);
}

#endif
