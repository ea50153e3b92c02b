/* row_encode() and row_decode(), at each CPU level. */
#include <float.h>
#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/half.h"
#include "kernels/rounding.h"
#include "tests/support/kernels/image.h"
#include "tests/support/kernels/reference.h"
#include "tests/support/random.h"

enum {
    MOST = 300
};

/* The end of a page, after which any access faults: vector tails must not run over. */
static uint8_t *fence(void)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    uint8_t *pages = mmap(NULL, 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ck_assert(pages != MAP_FAILED && mprotect(pages, page, PROT_READ | PROT_WRITE) == 0);
    return pages + page;
}

static double worst_error(enum row_type type, double size, double range)
{
    static const double relative[] = {0, 0x1p-11, 0x1p-8};
    if (!row_is_quantised(type))
        return size * relative[type] + (type == ROW_FLOAT16 ? 0x1p-25 : 0);
    if (type == ROW_FLOAT8)
        return fmax(size / 16, (size + range) * 0x1p-17);
    return range / (type == ROW_INT8 ? 255 : 15) / 2 + (size + range) * 0x1p-22;
}

static void check_round_trip(struct row_format format, const float *values, uint8_t *row,
                             float *decoded)
{
    uint8_t first[MOST * sizeof(float)];
    float low = INFINITY;
    float high = -INFINITY;
    for (uint32_t i = 0; i < format.dim; i++) {
        low = fminf(low, values[i]);
        high = fmaxf(high, values[i]);
    }
    for (int level = 0; image_enter_level(level); level++) {
        memset(row, 1 + level, format.stride);
        REQUIRE(row_encode(format, values, row) == -1, "dim %u is refused", format.dim);
        if (level == 0)
            memcpy(first, row, format.stride);
        REQUIRE(memcmp(first, row, format.stride) == 0, "dim %u differs at level %d", format.dim,
                level);
        row_decode(format, row, decoded);
        for (uint32_t i = 0; i < format.dim; i++)
            REQUIRE(float_bits(decoded[i]) == float_bits(reference_row_value(format, row, i)) &&
                        fabs((double)decoded[i] - values[i]) <=
                            worst_error(format.type, fabsf(values[i]), (double)high - low),
                    "dim %u, level %d: %a came back as %a", format.dim, level, values[i],
                    decoded[i]);
    }
}

START_TEST(rows_come_back_within_half_a_step)
{
    uint64_t seed = 1;
    uint8_t *ends[] = {fence(), fence(), fence()};
    for (uint32_t dim = 1; dim <= MOST; dim++) {
        const struct row_format format = row_format_of((enum row_type)_i, dim);
        const float spread = dim % 7 == 0 ? 0 : ldexpf(1, (int)random_below(&seed, 24) - 12);
        const float centre = dim % 3 == 0 ? 100 * random_float(&seed) : 0;
        float *values = (float *)ends[0] - dim;
        for (uint32_t i = 0; i < dim; i++)
            values[i] = centre + spread * random_float(&seed);
        check_round_trip(format, values, ends[1] - format.stride, (float *)ends[2] - dim);
    }
}

START_TEST(the_first_value_that_does_not_fit_is_named)
{
    static const struct {
        enum row_type type;
        float value;
        bool fits;
    } cases[] = {
        {ROW_FLOAT32, FLT_MAX, true},
        {ROW_FLOAT32, NAN, true},
        {ROW_FLOAT16, 65519.996F, true},
        {ROW_FLOAT16, -65520, false},
        {ROW_FLOAT16, INFINITY, true},
        {ROW_FLOAT16, NAN, true},
        {ROW_BFLOAT16, 0x1.fefffep127F, true},
        {ROW_BFLOAT16, 0x1.ffp127F, false},
        {ROW_BFLOAT16, -INFINITY, true},
        {ROW_INT8, 1e38F, true},
        {ROW_INT8, NAN, false},
        {ROW_INT8, -INFINITY, false},
        {ROW_INT4, -FLT_MAX, true},
        {ROW_INT4, -NAN, false},
        {ROW_INT4, INFINITY, false},
        {ROW_FLOAT8, -0x1.effffep127F, true},
        {ROW_FLOAT8, 0x1.fp127F, false},
        {ROW_FLOAT8, -NAN, false},
        {ROW_FLOAT8, NAN, false},
        {ROW_FLOAT8, -INFINITY, false},
    };
    for (int level = 0; image_enter_level(level); level++) {
        for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
            for (int32_t at = 0; at < 37; at += 6) {
                float values[37] = {0};
                float row[37];
                values[at] = values[36] = cases[i].value;
                ck_assert_int_eq(row_encode(row_format_of(cases[i].type, 37), values, row),
                                 cases[i].fits ? -1 : at);
            }
        }
    }
}

START_TEST(extreme_ranges_are_refused_or_decode_finite)
{
    uint64_t seed = 2;
    for (int round = 0; round < 2000; round++) {
        const struct row_format format = row_format_of(round % 2 ? ROW_INT8 : ROW_INT4, 3);
        const float top = round % 4 < 2 ? FLT_MAX : 0x1p-143F;
        float values[] = {top * random_float(&seed), top, top * random_float(&seed)};
        float row[3];
        const int32_t bad = row_encode(format, values, row);
        REQUIRE(bad == -1 || (bad == 1 && top == FLT_MAX), "position %d is refused", bad);
        row_decode(format, row, values);
        REQUIRE(isfinite(values[0]) && isfinite(values[1]) && isfinite(values[2]), "overflow");
    }
}

/* Each value beside the largest, and the middle between each two, which goes to the even code. */
START_TEST(float8_keeps_its_own_values_at_any_power_of_two)
{
    const struct row_format format = row_format_of(ROW_FLOAT8, 4);
    const struct row_scale scale = {ldexpf(1, (int[]){0, 119, -20, -139}[_i]), -0.0F};
    for (int level = 0; image_enter_level(level); level++) {
        for (uint8_t code = 0; code < 126; code++) {
            uint8_t wanted[12] = {code, code + 129, code + 1, 126};
            uint8_t row[12];
            float values[4];
            memcpy(wanted + 4, &scale, sizeof scale);
            for (uint32_t i = 0; i < 4; i++)
                values[i] = reference_row_value(format, wanted, i);
            values[2] = (float)(((double)values[0] + values[2]) / 2);
            wanted[2] = code + code % 2;
            REQUIRE(row_encode(format, values, row) == -1 && memcmp(row, wanted, sizeof row) == 0,
                    "code %d differs at level %d", code, level);
        }
    }
}

/* The scale of a file need be no power of two. */
START_TEST(an_add_to_float8_leaves_the_other_columns_alone)
{
    const struct row_format format = row_format_of(ROW_FLOAT8, 4);
    uint8_t row[12] = {126, 0x35, 0xc7, 0x51};
    float before[4];
    float sums[4];
    memcpy(row + 4, &(struct row_scale){0.0123F, -0.0F}, sizeof(struct row_scale));
    row_decode(format, row, before);
    for (uint64_t version = 1; version <= 600; version++) {
        row_decode(format, row, sums);
        const float sum = sums[0] += version <= 300 ? 0.1F : -0.115F;
        REQUIRE(row_encode_sums(format, sums, 7, version, row) == -1, "it is refused");
        row_decode(format, row, sums);
        REQUIRE(fabsf(sums[0] - sum) <= fabsf(sum) / 8 + 1e-4F && sums[1] == before[1] &&
                    sums[2] == before[2] && sums[3] == before[3],
                "version %d has %g for %g", (int)version, sums[0], sum);
    }
}

SUITE(row_codec)
{
    tcase_add_loop_test(tests, float8_keeps_its_own_values_at_any_power_of_two, 0, 4);
    tcase_add_test(tests, an_add_to_float8_leaves_the_other_columns_alone);
    tcase_add_loop_test(tests, rows_come_back_within_half_a_step, 0, ROW_TYPE_COUNT);
    tcase_add_test(tests, the_first_value_that_does_not_fit_is_named);
    tcase_add_test(tests, extreme_ranges_are_refused_or_decode_finite);
}
