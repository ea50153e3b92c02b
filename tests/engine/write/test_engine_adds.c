/* Small adds to narrow rows, and updates of tags alone. */
#include <math.h>

#include "tests/support/engine/model.h"
#include "tests/support/random.h"

enum {
    ROWS = 200,
    DIM = 16,
    ADDS = 1000,
    LOWEST = 0, /* the columns that hold -1, a value in between, and 1 */
    INNER = 5,
    HIGHEST = DIM - 1,
};

static int64_t ids[ROWS];
static float start[ROWS][DIM];

static const float *read_rows(const char *table)
{
    const struct feature_args feature = {.table.name = table,
                                         .ids = vector_of(DTYPE_INT64, ids, ROWS)};
    struct request lookup = {.kind = REQUEST_LOOKUP,
                             .args.lookup = {.features = &feature, .feature_count = 1}};
    FIXTURE_OK(&lookup);
    return lookup.result.lookup.outputs[0].data;
}

static void make_table(enum row_type type, float magnitude)
{
    uint64_t seed = 3;
    for (int row = 0; row < ROWS; row++) {
        ids[row] = row;
        for (int column = 0; column < DIM; column++)
            start[row][column] = magnitude * random_float(&seed);
        start[row][INNER] = magnitude * (random_float(&seed) / 4 - 0.5F);
        start[row][LOWEST] = -magnitude;
        start[row][HIGHEST] = magnitude;
    }
    /* The draws follow from the versions, which in a kept engine go on from the test before. */
    fixture_close();
    fixture_create("items", ROWS, DIM, (struct table_options){.row_type = given(type)});
    fixture_set("items", ids, ROWS, start[0], DIM);
    memcpy(start, read_rows("items"), sizeof start);
}

static void add(uint64_t first, uint64_t count, int column, float value)
{
    static float values[ROWS][DIM];
    memset(values, 0, count * sizeof *values);
    for (uint64_t row = 0; row < count; row++)
        values[row][column] = value;
    struct request update = {.kind = REQUEST_UPDATE,
                             .args.write = {.table.name = "items",
                                            .ids = vector_of(DTYPE_INT64, ids + first, count),
                                            .values = matrix_of(DTYPE_FLOAT32, values, count, DIM),
                                            .op = UPDATE_ADD}};
    FIXTURE_OK(&update);
}

struct drift {
    double mean;   /* of the column that was added to */
    double worst;  /* its largest error in a row */
    double others; /* the mean distance that the other columns have moved */
};

static struct drift drift_of(int column, double expected)
{
    const float *rows = read_rows("items");
    struct drift drift = {0};
    for (int i = 0; i < ROWS * DIM; i++) {
        const double moved = (double)rows[i] - start[i / DIM][i % DIM];
        if (i % DIM == column) {
            drift.mean += moved / ROWS;
            drift.worst = fmax(drift.worst, fabs(moved - expected));
        } else {
            drift.others += fabs(moved) / (ROWS * (DIM - 1));
        }
    }
    return drift;
}

START_TEST(a_thousand_small_adds_come_to_their_sum)
{
    const enum row_type type = _i / 3;
    const int column = (int[]){LOWEST, INNER, HIGHEST}[_i % 3];
    const float addend = column == LOWEST ? -0.001F : 0.001F;
    make_table(type, 1);
    for (int i = 0; i < ADDS; i++)
        add(0, ROWS, column, addend);
    const struct drift drift = drift_of(column, ADDS * addend);
    ck_assert_double_eq_tol(drift.mean, ADDS * addend,
                            type == ROW_INT4     ? 0.1
                            : type == ROW_FLOAT8 ? 0.03
                                                 : 0.01);
    if (type != ROW_INT4 && type != ROW_FLOAT8) /* Their steps are larger than that. */
        ck_assert_double_lt(drift.worst, 0.1);
    if (!row_is_quantised(type) || (type == ROW_INT8 && column == INNER))
        ck_assert_double_eq(drift.others, 0);
    else if (type == ROW_FLOAT8)
        ck_assert_double_lt(drift.others, 1e-6);
    else
        ck_assert_double_lt(drift.others, 3 * 2.0 / (type == ROW_INT8 ? 255 : 15));
}
END_TEST

/* Each row is written at every 200th version. */
START_TEST(so_do_those_of_rows_that_take_turns)
{
    make_table(_i ? ROW_INT8 : ROW_BFLOAT16, 1);
    for (int i = 0; i < 20 * ROWS; i++)
        add(i % ROWS, 1, INNER, 0.001F);
    ck_assert_double_eq_tol(drift_of(INNER, 0.02).mean, 0.02, 0.002);
}
END_TEST

START_TEST(so_do_those_below_the_least_float16)
{
    make_table(ROW_FLOAT16, 1e-6F);
    for (int i = 0; i < ADDS; i++)
        add(0, ROWS, INNER, 1e-9F);
    ck_assert_double_eq_tol(drift_of(INNER, 1e-6).mean, 1e-6, 3e-8);
}
END_TEST

START_TEST(a_sum_never_rounds_up_to_infinity)
{
    make_table(ROW_FLOAT16, 65504);
    for (int i = 0; i < 20; i++)
        add(0, ROWS, HIGHEST, 15);
    ck_assert_double_eq(drift_of(HIGHEST, 0).worst, 0);
}
END_TEST

START_TEST(tags_alone_make_no_row)
{
    struct model *model = model_filled(
        (struct model){"items", 10, 2, _i % 2, .options = model_placed(_i < 2 ? 0 : 8)});
    model_delete(model, model_ids(model, 4, 2));
    const int64_t named[] = {model_id(model, 4), model_id(model, 7), model_id(model, 5),
                             model_id(model, 4), model_id(model, 7)};
    struct request update = {.kind = REQUEST_UPDATE,
                             .args.write = {.table.name = "items",
                                            .ids = vector_of(DTYPE_INT64, named, 5),
                                            .tags = INTEGERS(1, 2, 1, 1, 1)}};
    FIXTURE_OK(&update);
    ck_assert_uint_eq(update.result.write.missing, 2);
    model->version++;
    ck_assert_uint_eq(model_lookup_ids(model, model_ids(model, 0, 10)).missing[0], 2);
    struct request topk = {.kind = REQUEST_TOPK,
                           .args.topk = {.table.name = "items",
                                         .k = 10,
                                         .queries = vector_of(DTYPE_FLOAT32, (float[]){1, 1}, 2),
                                         .filter.all = 1}};
    FIXTURE_OK(&topk);
    ck_assert_int_eq(*(const int32_t *)topk.result.topk.counts.data, 1);
    ck_assert_int_eq(*(const int64_t *)topk.result.topk.ids.data, named[1]);
    model_free_all();
}
END_TEST

SUITE(engine_adds)
{
    tcase_add_checked_fixture(tests, fixture_setup, fixture_teardown);
    tcase_add_loop_test(tests, a_thousand_small_adds_come_to_their_sum, 0, 3 * ROW_TYPE_COUNT);
    tcase_add_loop_test(tests, so_do_those_of_rows_that_take_turns, 0, 2);
    tcase_add_test(tests, so_do_those_below_the_least_float16);
    tcase_add_test(tests, a_sum_never_rounds_up_to_infinity);
    tcase_add_loop_test(tests, tags_alone_make_no_row, 0, 4);
}
