#include <string.h>

#include "kernels/locate.h"
#include "tests/support/kernels/gather_case.h"
#include "tests/support/random.h"

enum {
    MEBIBYTE = 1 << 20,
    MOST_FEATURES = 300,
    MODES = 5, /* the four poolings, and a weighted sum */
};

static struct gather_case cases[MOST_FEATURES];

static struct gather_shape shape_in_mode(int mode, uint64_t *seed)
{
    struct gather_shape shape = gather_shape_random(seed);
    shape.weighted = mode > POOLING_MAX;
    shape.pooling = shape.weighted ? POOLING_SUM : (enum pooling)mode;
    return shape;
}

static void check_alone(struct gather_shape shape, uint64_t *seed)
{
    gather_case_build(cases, shape, seed);
    gather_cases_check(cases, 1);
}

START_TEST(every_type_dtype_pooling_and_dim)
{
    static const uint32_t dims[] = {1, 2, 3, 4, 8, 20, 64, 100, 128, 136, 1025, 4100, 16384};
    uint64_t seed = 1;
    image_open(MEMORY_DEVICE, 6 * (size_t)MEBIBYTE);
    for (size_t d = 0; d < sizeof dims / sizeof *dims; d++) {
        for (int choice = 0; choice < ROW_TYPE_COUNT * 3 * MODES; choice++) {
            struct gather_shape shape = shape_in_mode(choice % MODES, &seed);
            shape.dtype = (enum dtype)(choice / MODES % 3);
            shape.type = (enum row_type)(choice / MODES / 3);
            shape.dim = dims[d];
            shape.table_rows = shape.dim > 1000 ? 3 : 20;
            shape.outputs = shape.dim > 1000 ? 3 : 21;
            shape.longest_bag = shape.dim > 1000 ? 4 : 9;
            if (!suite_is_small() || (choice + d) % 7 == 0)
                check_alone(shape, &seed);
        }
    }
}

/* The usual shapes, which kernels treat specially: aligned outputs, and every id with a row. */
START_TEST(aligned_outputs_on_every_path)
{
    uint64_t seed = 2;
    image_open(MEMORY_DEVICE, MEBIBYTE);
    for (int choice = 0; choice < PATH_COUNT * ROW_TYPE_COUNT * 3 * MODES; choice++) {
        struct gather_shape shape = shape_in_mode(choice % MODES, &seed);
        shape.dtype = (enum dtype)(choice / MODES % 3);
        shape.type = (enum row_type)(choice / MODES / 3 % ROW_TYPE_COUNT);
        shape.path = (enum case_path)(choice / MODES / 3 / ROW_TYPE_COUNT);
        shape.dim = 8U << random_below(&seed, 6);
        shape.outputs += 30;
        shape.out_gap = shape.out_skew = shape.rowless = 0;
        if (!suite_is_small() || choice % 7 == 0)
            check_alone(shape, &seed);
    }
}

START_TEST(many_features_in_one_call)
{
    static const uint32_t counts[] = {1, 2, 3, 7, 26, 33, 65, 130, MOST_FEATURES};
    uint64_t seed = 3 + (uint64_t)_i;
    image_open(_i ? MEMORY_PINNED : MEMORY_DEVICE, 10 * (size_t)MEBIBYTE);
    for (size_t round = 0; round < sizeof counts / sizeof *counts; round++) {
        for (uint32_t i = 0; i < counts[round]; i++)
            gather_case_build(&cases[i], gather_shape_random(&seed), &seed);
        gather_cases_check(cases, counts[round]);
    }
}

START_TEST(empty_features_and_bags)
{
    uint64_t seed = 5;
    image_open(MEMORY_DEVICE, MEBIBYTE);
    for (int choice = 0; choice < 3 * MODES; choice++) {
        struct gather_shape shape = shape_in_mode(choice % MODES, &seed);
        shape.outputs = choice / MODES == 0 ? 0 : 70;
        shape.longest_bag = choice / MODES == 1 ? 0 : 2;
        shape.rowless = 100;
        check_alone(shape, &seed);
    }
}

START_TEST(long_bags)
{
    uint64_t seed = 6;
    image_open(MEMORY_DEVICE, 4 * (size_t)MEBIBYTE);
    for (int round = 0; round < (suite_is_small() ? 8 : 40); round++) {
        struct gather_shape shape = shape_in_mode(1 + round % 4, &seed);
        shape.outputs = 5;
        shape.longest_bag = round % 5 == 4 && !suite_is_small() ? 20000 : 1200;
        shape.rowless = round % 3 == 0 ? 99 : shape.rowless;
        check_alone(shape, &seed);
    }
}

START_TEST(large_counts)
{
    uint64_t seed = 7;
    image_open(MEMORY_DEVICE, 24 * (size_t)MEBIBYTE);
    for (int round = 0; round < 2 * PATH_COUNT; round++) {
        struct gather_shape shape = shape_in_mode(round % 2 ? 1 + round / 2 % 4 : 0, &seed);
        shape.path = (enum case_path)(round / 2);
        shape.dim = round % 3 == 0 ? 128 : round % 3 == 1 ? 8 : 3;
        shape.table_rows = 3000;
        shape.outputs = (shape.dim == 128 ? 12001 : 150001) / (suite_is_small() ? 50 : 1);
        shape.longest_bag = 3;
        check_alone(shape, &seed);
    }
}

START_TEST(nans_infinities_and_signed_zeros)
{
    uint64_t seed = 8;
    image_open(MEMORY_DEVICE, 8 * (size_t)MEBIBYTE);
    for (int i = 0; i < ROW_TYPE_COUNT * 3 * MODES * 2; i++) {
        struct gather_shape shape = shape_in_mode(i % MODES, &seed);
        shape.dtype = (enum dtype)(i / MODES % 3);
        shape.type = (enum row_type)(i / MODES / 3 % ROW_TYPE_COUNT);
        shape.outputs = 30;
        shape.longest_bag = 3;
        shape.specials = true;
        gather_case_build(&cases[i], shape, &seed);
    }
    gather_cases_check(cases, ROW_TYPE_COUNT * 3 * MODES * 2);
}

START_TEST(misses_are_counted_and_spoil_only_their_feature)
{
    uint64_t seed = 9;
    image_open(MEMORY_DEVICE, 16 * (size_t)MEBIBYTE);
    for (uint32_t i = 0; i < 60; i++) {
        struct gather_shape shape = gather_shape_random(&seed);
        shape.outputs += i % 10 == 0 ? 2000 : 0;
        shape.misses = true;
        gather_case_build(&cases[i], shape, &seed);
    }
    gather_cases_check(cases, 60);
}

START_TEST(loose_ends_leave_ids_out)
{
    uint64_t seed = 10;
    image_open(MEMORY_DEVICE, 2 * (size_t)MEBIBYTE);
    for (int i = 0; i < 24; i++) {
        struct gather_shape shape = shape_in_mode(1 + i % 4, &seed);
        shape.path = i % 3 == 0 ? PATH_SAVED : i % 3 == 1 ? PATH_HASH : PATH_DIRECT;
        shape.loose_ends = true;
        gather_case_build(&cases[i], shape, &seed);
    }
    gather_cases_check(cases, 24);
}

/* Each fault spoils one bag only, so which one is reported is certain. */
static void plant_fault(struct gather_case *built, int kind)
{
    const uint32_t bags = built->shape.outputs;
    const int64_t ids = built->feature.ids.count;
    const int64_t far = built->shape.narrow_offsets ? INT32_MAX : (INT64_C(1) << 32) + ids;
    const struct {
        uint32_t position;
        uint32_t bag;
        int64_t offset;
    } faults[] = {
        {0, 0, 1},
        {0, 0, -1},
        {bags, bags - 1, ids + 1},
        {bags, bags - 1, ids - 1},
        {bags, bags - 1, far},
        {bags, bags - 1, -far},
        {bags / 2, bags / 2 - 1, integers_at(built->feature.offsets, bags / 2 - 1) - 1},
    };
    gather_case_set_offset(built, faults[kind].position, faults[kind].offset);
    built->counters.bad_bag = ~faults[kind].bag;
}

START_TEST(bad_offsets_are_reported_and_spoil_only_their_feature)
{
    uint64_t seed = 11;
    image_open(MEMORY_DEVICE, 8 * (size_t)MEBIBYTE);
    for (int round = 0; round < 28; round++) {
        struct gather_shape shape = shape_in_mode(1 + round % 4, &seed);
        shape.outputs = round % 3 ? 20 : 1500;
        shape.longest_bag = 5;
        gather_case_build(&cases[0], gather_shape_random(&seed), &seed);
        gather_case_build(&cases[1], shape, &seed);
        gather_case_build(&cases[2], gather_shape_random(&seed), &seed);
        plant_fault(&cases[1], round % 7);
        gather_cases_check(cases, 3);
    }
}

/* Pooling each bag that looks sound would read 2^37 rows. */
START_TEST(offsets_that_swing_cost_linear_work)
{
    const uint32_t count = suite_is_small() ? 1 << 9 : 1 << 19;
    image_open(MEMORY_DEVICE, 8 * (size_t)MEBIBYTE);
    int32_t *offsets = image_take(count * sizeof *offsets);
    for (uint32_t i = 0; i < count; i++)
        offsets[i] = (int32_t)(i % 2 * count);
    const struct gather_feature feature = {
        .table = {.format = row_format_of(ROW_FLOAT32, 1)},
        .ids = {image_device(image_zeroed(count * sizeof(int32_t))), count, 4},
        .offsets = {image_device(offsets), count, 4},
        .out = image_device(image_take(count * sizeof(float))),
        .out_stride = 1,
        .pooling = POOLING_SUM};
    image_upload();
    device_ops()->gather(device_stream(), &feature, 1);
    struct kernel_counters counters;
    struct status status;
    ASSERT_OK(device_ops()->collect(device_stream(), &counters, 1, &status), &status);
    ck_assert_msg(counters.bad_bag != 0 && ~counters.bad_bag % 2 == 1, "bad_bag is %#x",
                  counters.bad_bag);
    if (strcmp(suite_backend_name(), "cpu") == 0)
        ck_assert_uint_le(counters.invalid, count);
}

SUITE(gather)
{
    tcase_add_checked_fixture(tests, device_setup, device_teardown);
    tcase_add_test(tests, every_type_dtype_pooling_and_dim);
    tcase_add_test(tests, aligned_outputs_on_every_path);
    tcase_add_loop_test(tests, many_features_in_one_call, 0, 2);
    tcase_add_test(tests, empty_features_and_bags);
    tcase_add_test(tests, long_bags);
    tcase_add_test(tests, large_counts);
    tcase_add_test(tests, nans_infinities_and_signed_zeros);
    tcase_add_test(tests, misses_are_counted_and_spoil_only_their_feature);
    tcase_add_test(tests, loose_ends_leave_ids_out);
    tcase_add_test(tests, bad_offsets_are_reported_and_spoil_only_their_feature);
    tcase_add_test(tests, offsets_that_swing_cost_linear_work);
}
