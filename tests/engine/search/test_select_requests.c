/* select through the engine: its shapes, its memories and its refusals. */
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>

#include "common/base/half.h"
#include "tests/support/engine/engine.h"
#include "tests/support/kernels/device.h"
#include "tests/support/random.h"

#define LENGTH_OF(type, ...) (sizeof((type[]){__VA_ARGS__}) / sizeof(type))
#define SCORES(...) vector_of(DTYPE_FLOAT32, (float[]){__VA_ARGS__}, LENGTH_OF(float, __VA_ARGS__))
#define OFFSETS(...)                                                                               \
    vector_of(DTYPE_INT64, (int64_t[]){__VA_ARGS__}, LENGTH_OF(int64_t, __VA_ARGS__))
#define REQUEST(...)                                                                               \
    (&(struct request){.kind = REQUEST_SELECT, .args.select = {.scores = __VA_ARGS__}})
#define EXPECT_DATA(tensor, type, ...)                                                             \
    expect_data(&(tensor), (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}))

static struct topk_result run(struct request *request)
{
    FIXTURE_OK(request);
    return request->result.topk;
}

static void expect_data(const struct tensor *tensor, const void *expected, size_t bytes)
{
    ck_assert_uint_eq(tensor_bytes(tensor), bytes);
    ck_assert_int_eq(memcmp(device_download(tensor->data, bytes), expected, bytes), 0);
}

/* In MEMORY_HOST the copy is not aligned, as in a message. */
static struct tensor moved(struct tensor tensor, enum memory_kind memory)
{
    const size_t skew = memory == MEMORY_HOST;
    uint8_t *copy = (uint8_t *)device_alloc(memory, tensor_bytes(&tensor) + skew) + skew;
    device_ops()->copy(device_stream(), copy, tensor.data, tensor_bytes(&tensor));
    device_wait();
    tensor.data = copy;
    tensor.memory = memory;
    return tensor;
}

START_TEST(infinities_nans_ties_and_zeros)
{
    struct topk_result best =
        run(REQUEST(SCORES(0.5F, -INFINITY, -INFINITY, -INFINITY, -INFINITY), 3));
    EXPECT_DATA(best.ids, int64_t, 0, 1, 2);
    EXPECT_DATA(best.counts, int32_t, 3);
    best = run(REQUEST(SCORES(0.5F, NAN, -NAN, NAN), 3));
    EXPECT_DATA(best.ids, int64_t, 0, -1, -1);
    EXPECT_DATA(best.scores, float, 0.5F, -INFINITY, -INFINITY);
    EXPECT_DATA(best.counts, int32_t, 1);
    best = run(REQUEST(SCORES(3, 2, 3, 2, 1, 1), 3));
    EXPECT_DATA(best.ids, int64_t, 0, 2, 1);
    best = run(REQUEST(SCORES(-0.0F, 0.0F, -1), 1));
    EXPECT_DATA(best.ids, int64_t, 0);
    EXPECT_DATA(best.scores, float, -0.0F);
}
END_TEST

START_TEST(a_matrix_has_a_result_for_each_row)
{
    const struct tensor scores = matrix_of(DTYPE_FLOAT32, (float[]){4, 2, 8, 1, NAN, NAN}, 2, 3);
    const struct topk_result best = run(REQUEST(scores, 2, .smallest = true));
    ck_assert(best.ids.rank == 2 && best.ids.shape[0] == 2 && best.ids.shape[1] == 2);
    EXPECT_DATA(best.ids, int64_t, 1, 0, 0, -1);
    EXPECT_DATA(best.scores, float, 2, 4, 1, INFINITY);
    EXPECT_DATA(best.counts, int32_t, 2, 1);
}
END_TEST

START_TEST(nothing_to_select_from)
{
    struct topk_result best = run(REQUEST(vector_of(DTYPE_FLOAT32, "", 0), 2));
    EXPECT_DATA(best.ids, int64_t, -1, -1);
    EXPECT_DATA(best.counts, int32_t, 0);
    best = run(REQUEST(matrix_of(DTYPE_FLOAT32, "", 0, 5), 2));
    ck_assert(best.ids.shape[0] == 0 && best.ids.shape[1] == 2 && best.counts.shape[0] == 0);
    best = run(REQUEST(vector_of(DTYPE_FLOAT32, "", 0), 2, OFFSETS(0)));
    ck_assert_uint_eq(best.scores.shape[0], 0);
}
END_TEST

/* Segments that are long enough, empty and short, in every type and memory. */
START_TEST(ragged_scores_wherever_they_lie)
{
    const void *const typed[] = {
        [DTYPE_FLOAT32] = (float[]){1, 4, 2, -2},
        [DTYPE_FLOAT16] = (uint16_t[]){0x3c00, 0x4400, 0x4000, 0xc000},
        [DTYPE_BFLOAT16] = (uint16_t[]){0x3f80, 0x4080, 0x4000, 0xc000},
        [DTYPE_FLOAT64] = (double[]){1, 4, 2, -2},
    };
    const struct tensor offsets = vector_of(DTYPE_INT32, (int32_t[]){0, 3, 3, 4}, 4);
    for (enum memory_kind memory = MEMORY_HOST; memory <= MEMORY_DEVICE; memory++) {
        const struct topk_result best =
            run(REQUEST(moved(vector_of(_i, typed[_i], 4), memory), 2, moved(offsets, memory)));
        EXPECT_DATA(best.ids, int64_t, 1, 2, -1, -1, 0, -1);
        EXPECT_DATA(best.scores, float, 4, 2, -INFINITY, -INFINITY, -2, -INFINITY);
        EXPECT_DATA(best.counts, int32_t, 2, 0, 1);
    }
}
END_TEST

START_TEST(results_go_to_out_in_order)
{
    uint8_t *out = device_alloc(_i, 520);
    fixture_refused(REQUEST(SCORES(1, 3, 2), 2, .out = {out, 515, _i}), STATUS_OUT_OF_BOUNDS,
                    "out has 515 bytes, but the results need at least 516");
    const struct topk_result best = run(REQUEST(SCORES(1, 3, 2), 2, .out = {out, 516, _i}));
    ck_assert(best.ids.data == out && best.scores.data == out + 256 &&
              best.counts.data == out + 512);
    EXPECT_DATA(best.ids, int64_t, 1, 2);
    EXPECT_DATA(best.scores, float, 3, 2);
    EXPECT_DATA(best.counts, int32_t, 2);
    const uint8_t *written = device_download(out, 520);
    ck_assert(written[16] == DEVICE_POISON && written[516] == DEVICE_POISON);
}
END_TEST

/* Row r ascends from position r on, and wraps around. The budget has no room for all rows at once.
 */
START_TEST(a_small_budget_serves_a_large_batch)
{
    const uint64_t rows = 7;
    const uint64_t length = 60000;
    const int64_t k = 50000;
    fixture_reopen((struct engine_config){.gpu_memory = 16 << 20, .limits = limits_default()});
    float *scores = fixture_alloc(rows * length, sizeof *scores);
    int64_t *offsets = fixture_alloc(rows + 1, sizeof *offsets);
    int64_t *expected = fixture_alloc(rows * k, sizeof *expected);
    for (uint64_t row = 0; row < rows; row++) {
        offsets[row + 1] = (int64_t)((row + 1) * length);
        for (uint64_t at = 0; at < length; at++)
            scores[row * length + (row + at) % length] = (float)at;
        for (int64_t place = 0; place < k; place++)
            expected[row * k + place] = (int64_t)((row + length - 1 - place) % length);
    }
    struct topk_result best = run(REQUEST(matrix_of(DTYPE_FLOAT32, scores, rows, length), k));
    ck_assert(memcmp(best.ids.data, expected, rows * k * sizeof *expected) == 0);
    best = run(REQUEST(vector_of(DTYPE_FLOAT32, scores, rows * length), k,
                       vector_of(DTYPE_INT64, offsets, rows + 1)));
    ck_assert(memcmp(best.ids.data, expected, rows * k * sizeof *expected) == 0);
    EXPECT_DATA(best.counts, int32_t, k, k, k, k, k, k, k);
}
END_TEST

START_TEST(wrong_arguments_are_refused_by_name)
{
    const struct tensor three = SCORES(1, 2, 3);
    const struct {
        struct request *request;
        const char *words;
    } wrong[] = {
        {REQUEST({0}, .k = 1), "scores is required"},
        {REQUEST(OFFSETS(1, 2), 1), "scores is int64, but must be floats"},
        {REQUEST(three, 0), "k is 0, but must be at least 1"},
        {REQUEST(three, INT64_MIN), "k is -9223372036854775808"},
        {REQUEST(three, 1, SCORES(0, 3)), "offsets is float32, but must be integers"},
        {REQUEST(three, 1, matrix_of(DTYPE_INT64, (int64_t[]){0, 3}, 1, 2)), "offsets has shape"},
        {REQUEST(three, 1, vector_of(DTYPE_INT64, "", 0)), "offsets is empty"},
        {REQUEST(matrix_of(DTYPE_FLOAT32, three.data, 1, 3), 1, OFFSETS(0, 3)),
         "scores has shape [1, 3]"},
        {REQUEST(three, 1, OFFSETS(1, 3)), "offsets[0] is 1, but must be 0"},
        {REQUEST(three, 1, OFFSETS(0, 9, 3)), "offsets[2] is 3, but must not fall below the 9"},
        {REQUEST(three, 1, OFFSETS(0, -1, 3)), "offsets[1] is -1"},
        {REQUEST(three, 1, OFFSETS(0, 2)), "one entry more than there are segments"},
        {REQUEST(three, 1, OFFSETS(0, 4)),
         "offsets[1] is 4, but the last entry must be the number of scores, 3"},
    };
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++)
        fixture_refused(wrong[i].request, STATUS_BAD_REQUEST, wrong[i].words);
}
END_TEST

/* None of these scores exists, so reading one would crash. */
START_TEST(limits_are_held_before_any_score_is_read)
{
    const int64_t many = INT64_C(1) << 32;
    const struct tensor endless = vector_of(DTYPE_FLOAT16, "", many + 1);
    fixture_refused(REQUEST(SCORES(1), (1 << 20) + 1), STATUS_TOO_LARGE,
                    "k is 1048577, but the limit is 1048576");
    fixture_refused(REQUEST(matrix_of(DTYPE_FLOAT32, "", many, 0), 1), STATUS_TOO_LARGE,
                    "scores has 4294967296 segments, but the limit is 16777216");
    fixture_refused(REQUEST(matrix_of(DTYPE_FLOAT32, "", 1000, 1000), 1 << 20), STATUS_TOO_LARGE,
                    "the reply would hold");
    fixture_refused(REQUEST(endless, 1), STATUS_TOO_LARGE, "segment 0 of scores has 4294967297");
    fixture_refused(REQUEST(endless, 1, OFFSETS(0, 1, many + 1)), STATUS_TOO_LARGE,
                    "segment 1 of scores has 4294967296");
}
END_TEST

#ifndef __SANITIZE_THREAD__ /* The race is the point. */
enum {
    SHARED_SCORES = 400000
};

struct shared {
    volatile float *scores;
    volatile int64_t *offsets;
    atomic_bool done;
};

static void *rewrite(void *context)
{
    struct shared *shared = context;
    for (uint64_t seed = 1; !shared->done;) {
        const float scale = float_from_bits((uint32_t)random_next(&seed));
        for (uint64_t at = 0; at < SHARED_SCORES; at++) {
            shared->scores[at] = scale * random_float(&seed);
            shared->offsets[1] = at % 4 == 0 ? INT64_C(1) << 31 : 1000;
        }
    }
    return NULL;
}

static bool indices_are_in_range(const struct topk_result *best)
{
    const int64_t *indices = best->ids.data;
    const uint64_t k = best->ids.shape[1];
    for (uint64_t at = 0; at < 2 * k; at++)
        if (indices[at] < -1 || indices[at] >= (at < k ? 1000 : SHARED_SCORES - 1000))
            return false;
    return true;
}

START_TEST(a_client_that_rewrites_its_inputs_harms_only_its_results)
{
    static const int64_t ks[] = {10, 500, 5000};
    const struct tensor offsets = moved(OFFSETS(0, 1000, SHARED_SCORES), MEMORY_PINNED);
    struct tensor scores = vector_of(DTYPE_FLOAT32, NULL, SHARED_SCORES);
    scores.memory = MEMORY_PINNED;
    scores.data = device_alloc(MEMORY_PINNED, tensor_bytes(&scores));
    struct shared shared = {.scores = scores.data, .offsets = offsets.data};
    bool sound = true;
    pthread_t client;
    fixture_engine();
    ck_assert_int_eq(pthread_create(&client, NULL, rewrite, &shared), 0);
    for (unsigned served = 0; sound && served < (suite_is_small() ? 6 : 60);) {
        struct request *request = REQUEST(scores, ks[served % 3], offsets, .unsorted = served % 2);
        const enum status_code code = fixture_run(request);
        sound = code == STATUS_OK ? indices_are_in_range(&request->result.topk)
                                  : code == STATUS_BAD_REQUEST;
        served += code == STATUS_OK;
    }
    shared.done = true;
    pthread_join(client, NULL);
    ck_assert(sound);
}
END_TEST
#endif

SUITE(select_requests)
{
    tcase_add_checked_fixture(tests, fixture_setup, fixture_teardown);
    tcase_add_checked_fixture(tests, device_setup, device_teardown);
    tcase_add_test(tests, infinities_nans_ties_and_zeros);
    tcase_add_test(tests, a_matrix_has_a_result_for_each_row);
    tcase_add_test(tests, nothing_to_select_from);
    tcase_add_loop_test(tests, ragged_scores_wherever_they_lie, DTYPE_FLOAT32, DTYPE_FLOAT64 + 1);
    tcase_add_loop_test(tests, results_go_to_out_in_order, MEMORY_PINNED, MEMORY_DEVICE + 1);
    tcase_add_test(tests, a_small_budget_serves_a_large_batch);
    tcase_add_test(tests, wrong_arguments_are_refused_by_name);
    tcase_add_test(tests, limits_are_held_before_any_score_is_read);
#ifndef __SANITIZE_THREAD__
    tcase_add_test(tests, a_client_that_rewrites_its_inputs_harms_only_its_results);
#endif
}
