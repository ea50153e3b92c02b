/* The 5,000 SIFT vectors of yahoojapan/NGT (Apache-2.0), searched for their own neighbours. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clients/cli/input/numbers.h"
#include "tests/support/engine/topk_model.h"

enum {
    ROWS = 5000,
    DIM = 128,
    QUERIES = 24,
};

/* The file's last column is a label. */
static const float *read_rows(void)
{
    char source[1024];
    snprintf(source, sizeof source, "@%s", suite_data_path("sift5k/sift-dataset-5k.tsv"));
    struct numbers numbers;
    struct status status;
    ASSERT_OK(numbers_read(source, NUMBERS_VECTORS, &numbers, &status), &status);
    ck_assert(numbers.rows == ROWS && numbers.count == (size_t)ROWS * (DIM + 1));
    float *values = fixture_alloc(ROWS, DIM * sizeof *values);
    for (size_t row = 0; row < ROWS; row++)
        memcpy(values + row * DIM, (float *)numbers.data + row * (DIM + 1), DIM * sizeof *values);
    free(numbers.data);
    return values;
}

/* The values are whole numbers below 256, which every unquantised type holds. */
START_TEST(neighbours_agree_with_a_full_sort)
{
    struct topk_model model = {
        .type = _i, .dim = DIM, .rows = ROWS, .kind = _i % TOPK_KINDS, .whole = true};
    topk_model_open(&model, read_rows());
    int64_t ids[QUERIES];
    int32_t offsets[QUERIES + 1] = {0};
    for (int i = 0; i < QUERIES; i++) {
        ids[i] = topk_model_id(&model, random_below(&model.seed, ROWS));
        offsets[i + 1] = i + 1;
    }
    struct topk_args args = {.k = 20, .query_ids = vector_of(DTYPE_INT64, ids, QUERIES)};
    args.exclude = (struct id_lists){args.query_ids, vector_of(DTYPE_INT32, offsets, QUERIES + 1)};
    for (args.metric = METRIC_DOT; args.metric <= METRIC_L2; args.metric++)
        topk_model_search(&model, MEMORY_HOST, args);
}
END_TEST

SUITE_WITH(topk_sift, .data = "sift5k")
{
    topk_add_fixtures(tests);
    tcase_add_loop_test(tests, neighbours_agree_with_a_full_sort, 0, ROW_TYPE_COUNT);
}
