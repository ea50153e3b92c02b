/* Turns a topk request and its result into a job that the reference of search_reference.h judges.
 */
#include "kernels/score_key.h"
#include "tests/support/engine/topk_model.h"
#include "tests/support/kernels/search_reference.h"

enum {
    CHECKED_QUERIES = 64,
};

/* -1 for an id that is none of the model's. */
static int64_t row_of(const struct topk_model *model, int64_t id)
{
    const uint64_t row = model->kind & TOPK_SPARSE ? ~(uint64_t)id >> 32 : (uint64_t)id;
    return row < model->rows && topk_model_id(model, row) == id ? (int64_t)row : -1;
}

static struct row_list list_of(const struct topk_model *model, const struct id_lists *lists,
                               uint64_t query)
{
    const bool own = tensor_given(&lists->offsets);
    const uint64_t first = own ? (uint64_t)tensor_integer(&lists->offsets, query) : 0;
    const uint64_t end =
        own ? (uint64_t)tensor_integer(&lists->offsets, query + 1) : tensor_count(&lists->ids);
    int64_t *rows = fixture_alloc(end - first, sizeof *rows);
    for (uint64_t i = first; i < end; i++)
        rows[i - first] = row_of(model, tensor_integer(&lists->ids, i));
    return (struct row_list){rows, end - first};
}

/* False for one of `query_ids` that has no row. */
static bool read_vector(const struct topk_model *model, const struct topk_args *args,
                        uint64_t query, float *vector)
{
    if (tensor_given(&args->queries)) {
        tensor_read_floats(&args->queries, query * model->dim, model->dim, vector);
        return true;
    }
    const int64_t row = row_of(model, tensor_integer(&args->query_ids, query));
    if (row < 0 || bitmap_get(model->absent, (uint64_t)row))
        return false;
    row_decode(model->format, model->stored + (uint64_t)row * model->format.stride, vector);
    return true;
}

static int64_t *rows_found(const struct topk_model *model, const int64_t *ids, uint64_t k)
{
    int64_t *rows = fixture_alloc(k, sizeof *rows);
    for (uint64_t i = 0; i < k; i++) {
        rows[i] = row_of(model, ids[i]);
        if (rows[i] < 0 && ids[i] != -1)
            ck_abort_msg("place %lu has the id %ld, which the table lacks", (unsigned long)i,
                         (long)ids[i]);
    }
    return rows;
}

static struct search_query query_of(const struct topk_model *model, const struct topk_args *args,
                                    const struct topk_result *result, uint64_t query)
{
    const uint64_t k = (uint64_t)args->k;
    float *vector = fixture_alloc(model->dim, sizeof *vector);
    const bool exists = read_vector(model, args, query, vector);
    return (struct search_query){
        .vector = vector,
        .k = (uint32_t)k,
        .threshold =
            args->has_threshold ? (float)args->threshold : score_worst(args->metric != METRIC_L2),
        .filter = exists ? args->filter : (struct tag_filter){.all = 1, .none = 1},
        .exclude = list_of(model, &args->exclude, query),
        .candidates = list_of(model, &args->candidates, query),
        .numbers = rows_found(model, (int64_t *)result->ids.data + query * k, k),
        .scores = (float *)result->scores.data + query * k,
        .count = (int32_t *)result->counts.data + query,
    };
}

static uint64_t check_shapes(const struct topk_args *args, const struct topk_result *result)
{
    const uint64_t count = args->queries.rank == 1   ? 1
                           : args->queries.rank == 2 ? args->queries.shape[0]
                                                     : args->query_ids.shape[0];
    ck_assert(result->ids.dtype == DTYPE_INT64 && result->ids.rank == 2 &&
              result->ids.shape[0] == count && result->ids.shape[1] == (uint64_t)args->k);
    ck_assert(result->scores.dtype == DTYPE_FLOAT32 && result->scores.rank == 2 &&
              result->scores.shape[0] == count && result->scores.shape[1] == (uint64_t)args->k);
    ck_assert(result->counts.dtype == DTYPE_INT32 && result->counts.rank == 1 &&
              result->counts.shape[0] == count);
    return count;
}

void topk_model_check(const struct topk_model *model, const struct topk_args *args,
                      const struct topk_result *result)
{
    const uint64_t count = check_shapes(args, result);
    const uint64_t checked = min_u64(count, CHECKED_QUERIES);
    struct search_query queries[CHECKED_QUERIES];
    ck_assert_uint_eq(result->version, model->version);
    for (uint64_t i = 0; i < checked; i++)
        queries[i] = query_of(model, args, result, i * (count - 1) / max_u64(checked - 1, 1));
    int64_t *ids = model->kind & TOPK_SPARSE ? fixture_alloc(model->rows, sizeof *ids) : NULL;
    for (uint32_t row = 0; ids && row < model->rows; row++)
        ids[row] = topk_model_id(model, row);
    const struct search_job job = {.format = model->format,
                                   .rows = model->stored,
                                   .row_count = model->rows,
                                   .skip = model->absent,
                                   .tags = model->tags,
                                   .metric = args->metric,
                                   .by_candidates = tensor_given(&args->candidates.ids),
                                   .queries = queries,
                                   .query_count = (uint32_t)checked,
                                   .ids = ids};
    const bool exact =
        model->whole && !row_is_quantised(model->type) && args->metric != METRIC_COSINE;
    struct status status;
    const enum status_code code =
        search_reference_check(&job, exact, suite_backend()->workers, &status);
    ck_assert_msg(code == STATUS_OK, "table of kind %u: %s", model->kind, status.message);
}
