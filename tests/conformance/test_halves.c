/* The 16-bit conversions of the gather: every value, and every point where rounding turns. */
#include <math.h>

#include "common/base/half.h"
#include "tests/support/kernels/image.h"
#include "tests/support/kernels/reference.h"

enum {
    HALVES = 1 << 16,
    DIM = 256,
};

static const struct half_type {
    enum row_type row_type;
    enum dtype dtype;
    int fraction_bits;
    int bias;
} types[] = {
    {ROW_FLOAT16, DTYPE_FLOAT16, 10, 15},
    {ROW_BFLOAT16, DTYPE_BFLOAT16, 7, 127},
};

static uint32_t infinity_of(const struct half_type *type)
{
    return (uint32_t)(2 * type->bias + 1) << type->fraction_bits;
}

/* From the definition. Infinity counts as the power of two after the largest value. */
static double magnitude_of(const struct half_type *type, uint32_t bits)
{
    const int exponent = (int)(bits >> type->fraction_bits);
    const uint32_t one = 1U << type->fraction_bits;
    return ldexp(bits % one + (exponent ? one : 0),
                 (exponent ? exponent : 1) - type->bias - type->fraction_bits);
}

/* Gathers every row of a table that holds `count` values. */
static void convert(enum row_type type, void *values, uint32_t count, enum dtype dtype, void *out)
{
    const uint32_t rows = count / DIM;
    int32_t *ids = image_take(rows * sizeof *ids);
    for (uint32_t i = 0; i < rows; i++)
        ids[i] = (int32_t)i;
    const struct gather_feature feature = {.table = {row_format_of(type, DIM), .id_count = rows,
                                                     .rows = image_device(values),
                                                     .row_count = rows},
                                           .ids = {image_device(ids), rows, sizeof *ids},
                                           .out = image_device(out),
                                           .out_stride = DIM,
                                           .out_dtype = dtype};
    image_upload();
    device_ops()->gather(device_stream(), &feature, 1);
    image_download();
}

static void check_widened(const struct half_type *type, uint32_t half, float value)
{
    const uint32_t rest = half & 0x7fff;
    const float size = rest >= infinity_of(type) ? INFINITY : (float)magnitude_of(type, rest);
    const uint32_t expected = float_bits(half == rest ? size : -size);
    REQUIRE(rest > infinity_of(type) ? isnan(value) : float_bits(value) == expected,
            "%s %#x widens to %a", dtype_names[type->dtype], half, value);
}

START_TEST(every_half_widens_exactly_and_is_copied_unchanged)
{
    const struct half_type *type = &types[_i];
    image_open(MEMORY_DEVICE, 1 << 20);
    for (int level = 0; image_enter_level(level); level++) {
        image_clear();
        uint16_t *halves = image_take(HALVES * sizeof *halves);
        uint16_t *copies = image_take(HALVES * sizeof *copies);
        float *wide = image_take(HALVES * sizeof *wide);
        for (uint32_t half = 0; half < HALVES; half++)
            halves[half] = (uint16_t)half;
        convert(type->row_type, halves, HALVES, DTYPE_FLOAT32, wide);
        convert(type->row_type, halves, HALVES, type->dtype, copies);
        for (uint32_t half = 0; half < HALVES; half++) {
            check_widened(type, half, wide[half]);
            check_widened(type, half, reference_widen(type->dtype, half));
            REQUIRE(copies[half] == half, "%#x is copied as %#x", half, copies[half]);
        }
    }
}

/* Each half gives four floats: itself, and the tie with the next half with its two neighbours. */
static float probe_at(const struct half_type *type, uint32_t at, uint32_t *expected)
{
    const uint32_t half = at / 4;
    const uint32_t rest = half & 0x7fff;
    const uint32_t sign = (half - rest) << 16;
    if (rest >= infinity_of(type)) {
        const uint32_t fraction = (at - 4 * (half - rest + infinity_of(type))) * 0x7ff % 0x800000;
        *expected = fraction ? HALF_NAN : half;
        return float_from_bits(sign | 0x7f800000U | fraction);
    }
    const double low = magnitude_of(type, rest);
    const uint32_t tie = float_bits((float)((low + magnitude_of(type, rest + 1)) / 2));
    const uint32_t floats[] = {float_bits((float)low), tie - 1, tie, tie + 1};
    const uint32_t halves[] = {half, half, half + half % 2, half + 1};
    *expected = halves[at % 4];
    return float_from_bits(sign | floats[at % 4]);
}

START_TEST(floats_narrow_to_the_nearest_even_half)
{
    static uint32_t expected[4 * HALVES];
    const struct half_type *type = &types[_i];
    image_open(MEMORY_DEVICE, 2 << 20);
    for (int level = 0; image_enter_level(level); level++) {
        image_clear();
        float *floats = image_take(sizeof *floats * 4 * HALVES);
        uint16_t *halves = image_take(sizeof *halves * 4 * HALVES);
        for (uint32_t at = 0; at < 4 * HALVES; at++)
            floats[at] = probe_at(type, at, &expected[at]);
        convert(ROW_FLOAT32, floats, 4 * HALVES, type->dtype, halves);
        for (uint32_t at = 0; at < 4 * HALVES; at++)
            REQUIRE(halves[at] == expected[at] &&
                        reference_narrow(type->dtype, floats[at]) == expected[at],
                    "level %d: %#x narrows to %#x, not %#x", level, float_bits(floats[at]),
                    halves[at], expected[at]);
    }
}

SUITE(halves)
{
    tcase_add_checked_fixture(tests, device_setup, device_teardown);
    tcase_add_loop_test(tests, every_half_widens_exactly_and_is_copied_unchanged, 0, 2);
    tcase_add_loop_test(tests, floats_narrow_to_the_nearest_even_half, 0, 2);
}
