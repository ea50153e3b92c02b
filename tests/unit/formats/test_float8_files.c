/* Tensors of F8_E4M3, and the scales that checkpoints keep beside them. */
#include <math.h>

#include "tests/support/sources.h"
#include "tests/support/suite.h"

static const uint8_t codes[] = {0x7e, 0x01, 0xb8, 0x00, 0x3b, 0xc0};
static const float plain[] = {448, 0x1p-9F, -1, 0, 1.375F, -2};

#define WEIGHT                                                                                     \
    {                                                                                              \
        "table.weight", "F8_E4M3", 2, {3, 2}, codes, false                                         \
    }

/* In the file's own row type, nothing is rounded. */
static void expect_kept(const float *values)
{
    const struct row_format format = row_format_of(ROW_FLOAT8, 2);
    struct source source = sources_open(SOURCE_AT("t"));
    struct status status;
    ck_assert_int_eq(sources_assert_values(SOURCE_AT("t"), 3, 2, values), ROW_FLOAT8);
    for (uint64_t row = 0; row < 3; row++) {
        uint8_t stored[12];
        float decoded[2];
        ASSERT_OK(source_read_rows(&source, row, 1, format, stored, &status), &status);
        row_decode(format, stored, decoded);
        ck_assert_mem_eq(decoded, values + 2 * row, sizeof decoded);
    }
    source_close(&source);
}

START_TEST(codes_without_a_scale_are_the_values)
{
    files_write_safetensors("t", &(struct files_tensor)WEIGHT, 1);
    expect_kept(plain);
}
END_TEST

START_TEST(a_scale_for_each_row_or_for_all_is_applied)
{
    static const float scales[] = {0.3F, 7, 0.011F};
    static const uint16_t brain[] = {0x40e0};
    static const struct {
        struct files_tensor tensor;
        float rows[3];
    } cases[] = {
        {{"table.weight_scale", "F32", 2, {3, 1}, scales, false}, {0.3F, 7, 0.011F}},
        {{"table.weight_scale_inv", "F32", 1, {3}, scales, false}, {0.3F, 7, 0.011F}},
        {{"table.scale_weight", "F32", 0, {0}, scales, false}, {0.3F, 0.3F, 0.3F}},
        {{"table.scale", "BF16", 2, {1, 1}, brain, false}, {7, 7, 7}},
    };
    float values[6];
    for (int i = 0; i < 6; i++)
        values[i] = plain[i] * cases[_i].rows[i / 2];
    files_write_safetensors("t", (struct files_tensor[]){WEIGHT, cases[_i].tensor}, 2);
    expect_kept(values);
}
END_TEST

START_TEST(what_cannot_be_applied_is_refused)
{
    static const float scales[] = {1, INFINITY, 1};
    static const uint8_t with_nan[] = {0, 0, 0, 0, 0, 0xff};
    struct files_tensor tensors[] = {WEIGHT,
                                     {"table.weight_scale", "F32", 2, {1, 3}, scales, false},
                                     {"table.scale", "F32", 0, {0}, scales, false}};
    files_write_safetensors("t", tensors, 2);
    sources_assert_unreadable(SOURCE_AT("t"), "one float, or one for each of the 3 rows");
    files_write_safetensors("t", tensors, 3);
    sources_assert_unreadable(SOURCE_AT("t"), "are named as its scale");
    tensors[1] = (struct files_tensor){"table.weight_scale", "F32", 1, {3}, scales, false};
    files_write_safetensors("t", tensors, 2);
    sources_assert_unreadable(SOURCE_AT("t"), "row 1 has the scale inf");
    tensors[0].data = with_nan;
    tensors[1] = tensors[2];
    files_write_safetensors("t", tensors, 2);
    sources_assert_unreadable(SOURCE_AT("t"), "row 2, column 1 is nan");
}
END_TEST

START_TEST(a_scale_is_found_in_another_shard)
{
    static const char index[] =
        "{\"weight_map\": {\"table.weight\": \"a\", \"table.weight_scale\": \"b\"}}";
    const float scales[] = {2, 2, 4};
    files_write_safetensors("a", &(struct files_tensor)WEIGHT, 1);
    files_write_safetensors(
        "b", &(struct files_tensor){"table.weight_scale", "F32", 1, {3}, scales, false}, 1);
    files_write("t", index, sizeof index - 1);
    sources_assert_values(SOURCE_AT("t", .tensor = "table.weight"), 3, 2,
                          (const float[]){896, 0x1p-8F, -2, 0, 5.5F, -8});
}
END_TEST

SUITE(float8_files)
{
    tcase_add_checked_fixture(tests, files_setup, files_teardown);
    tcase_add_test(tests, codes_without_a_scale_are_the_values);
    tcase_add_loop_test(tests, a_scale_for_each_row_or_for_all_is_applied, 0, 4);
    tcase_add_test(tests, what_cannot_be_applied_is_refused);
    tcase_add_test(tests, a_scale_is_found_in_another_shard);
}
