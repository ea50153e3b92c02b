/* Short selects beside long ones. Steps are set small, so that a long one takes many. */
#include <math.h>

#include "daemon/engine/pace.h"
#include "tests/support/engine/topk_spy.h"

enum {
    SCORES = 1 << 18,
    K = 20,
};

enum shape {
    ONE_SEGMENT,
    MATRIX,
    RAGGED,
    SHAPE_COUNT,
};

/* Few distinct values, so that ties span the parts of a segment. */
static struct select_args heavy_args(enum shape shape, bool smallest)
{
    static const int64_t offsets[] = {0, 0, 7, 100, 150000, 150001, 151000, 151000, SCORES};
    static const float special[] = {NAN, -0.0F, 0.0F};
    float *scores = fixture_alloc(SCORES, sizeof *scores);
    uint64_t seed = shape;
    for (uint32_t i = 0; i < SCORES; i++) {
        const uint64_t drawn = random_below(&seed, 30000);
        scores[i] = drawn < 3 ? special[drawn] : smallest ? (float)drawn : -(float)drawn;
    }
    struct select_args args = {vector_of(DTYPE_FLOAT32, scores, SCORES), K, .smallest = smallest};
    if (shape == MATRIX)
        args.scores = matrix_of(DTYPE_FLOAT32, scores, 64, SCORES / 64);
    if (shape == RAGGED)
        args.offsets = vector_of(DTYPE_INT64, offsets, sizeof offsets / sizeof *offsets);
    return args;
}

static struct request *submit(struct select_args args, struct session *session)
{
    struct request *request = fixture_alloc(1, sizeof *request);
    *request = (struct request){.kind = REQUEST_SELECT, .session = session, .args.select = args};
    fixture_submit(request);
    return request;
}

static struct topk_result await(struct request *request)
{
    fixture_await(request);
    return topk_result_of(request);
}

static void set_small_steps(void)
{
    const struct pace pace = pace_of(suite_backend());
    pace_set_longest_step(SCORES * fmax(pace.score, sizeof(float) * pace.host_byte) / 24);
}

START_TEST(a_short_select_waits_for_one_step_of_many)
{
    const struct select_args small_args = {vector_of(DTYPE_FLOAT32, (float[]){1, 3, 2}, 3), .k = 1};
    struct select_args args = heavy_args(_i % SHAPE_COUNT, _i / SHAPE_COUNT);
    spy_open_engine(FIXTURE_BUDGET);
    const struct topk_result whole = await(submit(args, NULL));
    ck_assert_uint_eq(spy_read().jobs, 1);
    if (_i % 2)
        args.out = (struct out_range){device_alloc(MEMORY_DEVICE, 1 << 16), 1 << 16, MEMORY_DEVICE};
    set_small_steps();
    spy_hold();
    struct request *heavy = submit(args, NULL);
    int steps = 0;
    for (; spy_await_job(heavy); steps++) {
        struct request *small = submit(small_args, NULL);
        spy_pass_job();
        ck_assert(spy_await_job(small));
        ck_assert_uint_eq(spy_held_rows(), 3);
        spy_pass_job();
        ck_assert_int_eq(topk_id_at(await(small), 0), 1);
    }
    spy_release();
    ck_assert_int_ge(steps, 16);
    const struct topk_result stepped = await(heavy);
    ck_assert_mem_eq(stepped.ids.data, whole.ids.data, tensor_bytes(&whole.ids));
    ck_assert_mem_eq(stepped.scores.data, whole.scores.data, tensor_bytes(&whole.scores));
    ck_assert_mem_eq(stepped.counts.data, whole.counts.data, tensor_bytes(&whole.counts));
}
END_TEST

START_TEST(sessions_take_turns_with_long_selects)
{
    const struct select_args args = heavy_args(ONE_SEGMENT, false);
    struct request *own[4];
    spy_open_engine(FIXTURE_BUDGET);
    struct session *session = engine_session_open(fixture_engine());
    set_small_steps();
    spy_hold();
    for (int i = 0; i < 4; i++)
        own[i] = submit(args, NULL);
    for (int step = 0; step < 8; step++) {
        ck_assert(spy_await_job(own[0]));
        spy_pass_job();
    }
    struct request *other = submit(args, session);
    spy_release();
    for (int i = 0; i < 4; i++)
        await(own[i]);
    await(other);
    ck_assert(fixture_place(other) < fixture_place(own[1]));
    engine_session_close(fixture_engine(), session);
}
END_TEST

START_TEST(a_select_ends_when_its_client_leaves)
{
    spy_open_engine(FIXTURE_BUDGET);
    struct session *session = engine_session_open(fixture_engine());
    set_small_steps();
    spy_hold();
    struct request *heavy = submit(heavy_args(MATRIX, false), session);
    ck_assert(spy_await_job(heavy));
    engine_session_close(fixture_engine(), session);
    spy_release();
    ck_assert_int_eq(fixture_await(heavy), STATUS_UNAVAILABLE);
    ck_assert_uint_eq(spy_read().jobs, 1);
}
END_TEST

SUITE(select_steps)
{
    topk_add_fixtures(tests);
    spy_add_fixture(tests);
    tcase_add_loop_test(tests, a_short_select_waits_for_one_step_of_many, 0, 2 * SHAPE_COUNT);
    tcase_add_test(tests, sessions_take_turns_with_long_selects);
    tcase_add_test(tests, a_select_ends_when_its_client_leaves);
}
