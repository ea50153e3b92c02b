/* Seeded tables, requests and writes, against a full sort. The GPU budget is tight, so that small
 * tables already take several steps and groups. */
#include "tests/support/engine/topk_spy.h"

enum {
    DIM = 24,
    SEEDS = 28,
};

enum pattern {
    RANDOM,
    ALL_EQUAL,
    ASCENDING,
    DESCENDING,
    FEW_VALUES,
    ONE_CLUSTER,
    BEST_ON_A_GRID, /* where a sample is likely to look */
    PATTERN_COUNT,
};

static uint64_t level_of(enum pattern pattern, uint64_t row, uint64_t rows, uint64_t *seed)
{
    switch (pattern) {
    case ASCENDING:
        return row;
    case DESCENDING:
        return rows - row;
    case FEW_VALUES:
        return random_below(seed, 3);
    case ONE_CLUSTER:
        return random_below(seed, row - rows / 2 < rows / 20 ? 65536 : 16);
    case BEST_ON_A_GRID:
        return random_below(seed, 256) + (row % 1024 == 0 ? 60000 : 0);
    default:
        return 7;
    }
}

/* A patterned row holds the hexadecimal digits of its level, and a query their weights. */
static const float *make_rows(struct topk_model *model, enum pattern pattern)
{
    if (pattern == RANDOM)
        return NULL;
    float *values = fixture_alloc(model->rows, DIM * sizeof *values);
    for (uint64_t row = 0; row < model->rows; row++) {
        const uint64_t level = level_of(pattern, row, model->rows, &model->seed);
        for (int digit = 0; digit < 4; digit++)
            values[row * DIM + digit] = (float)(level >> 4 * digit & 15);
    }
    return values;
}

static struct tensor make_queries(struct topk_model *model, uint64_t count, bool weighs)
{
    float *values = topk_model_draw(model, count);
    for (uint64_t query = 0; weighs && query < count; query++)
        for (int digit = 0; digit < 4; digit++)
            values[query * DIM + digit] = (float)(1 << 4 * digit);
    return matrix_of(DTYPE_FLOAT32, values, count, DIM);
}

static bool one_in(struct topk_model *model, uint64_t odds)
{
    return random_below(&model->seed, odds) == 0;
}

/* With repeats, padding and ids that the table never had. */
static struct tensor make_ids(struct topk_model *model, uint64_t count)
{
    const bool narrow = !(model->kind & TOPK_SPARSE) && one_in(model, 2);
    void *ids = fixture_alloc(count, sizeof(int64_t));
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t row = random_below(&model->seed, model->rows + model->rows / 16);
        const int64_t id = row < model->rows ? topk_model_id(model, row)
                           : row % 2         ? -1
                                             : (int64_t)row;
        if (narrow)
            ((int32_t *)ids)[i] = (int32_t)id;
        else
            ((int64_t *)ids)[i] = id;
    }
    return vector_of(narrow ? DTYPE_INT32 : DTYPE_INT64, ids, count);
}

static struct id_lists make_lists(struct topk_model *model, uint64_t queries)
{
    if (one_in(model, 2))
        return (struct id_lists){.ids = make_ids(model, random_below(&model->seed, model->rows))};
    int32_t *offsets = fixture_alloc(queries + 1, sizeof *offsets);
    for (uint64_t i = 0; i < queries; i++)
        offsets[i + 1] =
            offsets[i] + (one_in(model, 4) ? 0 : (int32_t)random_below(&model->seed, 3000));
    return (struct id_lists){make_ids(model, (uint64_t)offsets[queries]),
                             vector_of(DTYPE_INT32, offsets, queries + 1)};
}

static struct topk_args make_args(struct topk_model *model, enum pattern pattern)
{
    static const int64_t ks[] = {1, 10, 100, 2048};
    const uint64_t queries = 1 + random_below(&model->seed, one_in(model, 8) ? 40 : 4);
    struct topk_args args = {.k = ks[random_below(&model->seed, 4)],
                             .metric = one_in(model, 2) ? 0 : random_below(&model->seed, 3)};
    if (one_in(model, 4))
        args.query_ids = make_ids(model, queries);
    else
        args.queries = make_queries(model, queries, pattern != RANDOM && args.metric == METRIC_DOT);
    if (one_in(model, 3))
        args.exclude = make_lists(model, queries);
    if (one_in(model, 4))
        args.candidates = make_lists(model, queries);
    if (one_in(model, 3)) {
        const uint64_t bits = random_next(&model->seed);
        args.filter = (struct tag_filter){bits & 0x7, bits & 0x38, bits & UINT64_C(3) << 62};
    }
    return args;
}

/* The second time with a threshold that one of the first query's rows meets exactly. */
static void search_twice(struct topk_model *model, enum pattern pattern)
{
    struct topk_args args = make_args(model, pattern);
    const struct topk_result result =
        topk_model_search(model, random_below(&model->seed, MEMORY_DEVICE + 1), args);
    if (topk_count_at(result, 0) == 0 || one_in(model, 2))
        return;
    args.has_threshold = true;
    args.threshold = tensor_real(&result.scores, (uint64_t)topk_count_at(result, 0) / 2);
    topk_model_search(model, MEMORY_HOST, args);
}

static void write_some(struct topk_model *model)
{
    const uint64_t step = 1 + random_below(&model->seed, 50);
    uint64_t *rows = topk_model_rows(random_below(&model->seed, step), step, model->rows / step);
    uint64_t count = 0;
    for (uint64_t i = 0; i < model->rows / step; i++)
        if (one_in(model, 2))
            rows[count++] = rows[i];
    topk_model_apply(model, one_in(model, 2) ? topk_model_delete(model, rows, count)
                                             : topk_model_update(model, rows, count, NULL));
}

START_TEST(searches_agree_with_a_full_sort)
{
    const enum pattern pattern = _i % PATTERN_COUNT;
    struct topk_model model = {.type = _i % ROW_TYPE_COUNT,
                               .dim = DIM,
                               .rows = (suite_is_small() ? 2000 : 24000) + 37 * _i,
                               .kind = _i % TOPK_KINDS,
                               .whole = _i != 0,
                               .seed = _i};
    spy_open_engine(SPY_TIGHT_BUDGET);
    topk_model_open(&model, make_rows(&model, pattern));
    for (int round = 0; round < 6; round++) {
        search_twice(&model, pattern);
        if (round >= 2)
            write_some(&model);
    }
}
END_TEST

START_TEST(a_batch_in_one_narrow_band)
{
    struct topk_model model = {
        .type = ROW_FLOAT16, .dim = 2, .rows = suite_is_small() ? 9000 : 262144, .whole = true};
    float *values = fixture_alloc(model.rows, 2 * sizeof *values);
    for (uint64_t row = 0; row < model.rows; row++) {
        values[2 * row] = 2048;
        values[2 * row + 1] = (float)random_below(&model.seed, 200);
    }
    topk_model_open(&model, values);
    float queries[64][2];
    for (int i = 0; i < 64; i++) {
        queries[i][0] = (float)(2048 - i);
        queries[i][1] = i % 2 ? 1 : -1;
    }
    topk_model_search(
        &model, MEMORY_DEVICE,
        (struct topk_args){.k = 2048, .queries = matrix_of(DTYPE_FLOAT32, queries, 64, 2)});
}
END_TEST

START_TEST(scratch_stays_within_a_tight_budget)
{
    struct topk_model model = {.dim = DIM, .rows = 3000, .kind = _i};
    spy_open_engine(SPY_TIGHT_BUDGET);
    topk_model_open(&model, NULL);
    topk_model_search(&model, MEMORY_DEVICE,
                      (struct topk_args){.k = 1000, .queries = make_queries(&model, 300, false)});
    ck_assert_uint_le(spy_read().most_scratch, fixture_stats().gpu_scratch_bytes / 2);
}
END_TEST

SUITE(topk_random)
{
    topk_add_fixtures(tests);
    tcase_add_loop_test(tests, searches_agree_with_a_full_sort, 0,
                        suite_is_small() ? PATTERN_COUNT : SEEDS);
    tcase_add_test(tests, a_batch_in_one_narrow_band);
    tcase_add_loop_test(tests, scratch_stays_within_a_tight_budget, 0, TOPK_KINDS);
}
