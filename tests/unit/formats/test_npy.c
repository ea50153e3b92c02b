#include <stdio.h>
#include <string.h>

#include "tests/support/sources.h"

static const float six[] = {0, 1, 2, 3, 4, 5};

/* Three values of each dtype, little-endian, that tell signs, widths and byte orders apart. */
static const struct {
    const char *code;
    const void *data;
    float values[3];
} samples[] = {
    {"f2", (const uint16_t[]){0x3c00, 0xfbff, 0x0001}, {1, -65504, 0x1p-24F}},
    {"f4", (const float[]){1.5F, -0.0F, 3e38F}, {1.5F, -0.0F, 3e38F}},
    {"f8", (const double[]){0.1, -3e38, 1e-300}, {0.1F, -3e38F, 0}},
    {"i1", (const int8_t[]){1, -128, 127}, {1, -128, 127}},
    {"i2", (const int16_t[]){1, -32768, 258}, {1, -32768, 258}},
    {"i4", (const int32_t[]){1, INT32_MIN, 66051}, {1, -0x1p31F, 66051}},
    {"i8", (const int64_t[]){1, INT64_MIN, -2}, {1, -0x1p63F, -2}},
    {"u1", (const uint8_t[]){1, 128, 255}, {1, 128, 255}},
    {"u2", (const uint16_t[]){1, 32768, 65535}, {1, 32768, 65535}},
    {"u4", (const uint32_t[]){1, UINT32_MAX, 66051}, {1, 0x1p32F, 66051}},
    {"u8", (const uint64_t[]){1, UINT64_MAX, 2}, {1, 0x1p64F, 2}},
};

START_TEST(reads_every_dtype_in_either_byte_order)
{
    const size_t size = (size_t)(samples[_i].code[1] - '0');
    for (const char *order = "<=>"; *order; order++) {
        uint8_t data[3 * sizeof(uint64_t)];
        for (size_t i = 0; i < 3 * size; i++)
            data[i] = ((const uint8_t *)samples[_i].data)[*order == '>' ? i ^ (size - 1) : i];
        char descr[4];
        snprintf(descr, sizeof descr, "%c%s", *order, samples[_i].code);
        files_write_npy("t", &(struct files_tensor){NULL, descr, 2, {1, 3}, data, false});
        const enum row_type type = sources_assert_values(SOURCE_AT("t"), 1, 3, samples[_i].values);
        ck_assert_int_eq(type, strcmp(samples[_i].code, "f2") == 0 ? ROW_FLOAT16 : ROW_FLOAT32);
    }
}
END_TEST

START_TEST(reads_fortran_order)
{
    files_write_npy("t", &(struct files_tensor){NULL, "<f4", 2, {2, 3}, six, true});
    sources_assert_values(SOURCE_AT("t"), 2, 3, (const float[]){0, 2, 4, 1, 3, 5});
}
END_TEST

START_TEST(reads_every_version_at_every_alignment)
{
    for (unsigned version = 1; version <= 3; version++) {
        for (int padding = 0; padding < 8; padding++) {
            char header[128];
            snprintf(header, sizeof header,
                     "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }%*s\n", padding,
                     "");
            files_write_npy_raw("t", version, header, six, sizeof six);
            sources_assert_values(SOURCE_AT("t"), 2, 3, six);
        }
    }
}
END_TEST

static const char *const spellings[] = {
    "{'descr':'<f4','fortran_order':False,'shape':(2,3)}",
    "{\"shape\": (2, 3,), \"fortran_order\": False, \"descr\": \"<f4\"}\r\n",
    " { 'descr' : 'f4' , 'fortran_order' : False , 'shape' : ( 2L , 3L ) , } ",
};

START_TEST(reads_headers_as_other_writers_spell_them)
{
    files_write_npy_raw("t", 1, spellings[_i], six, sizeof six);
    sources_assert_values(SOURCE_AT("t"), 2, 3, six);
}
END_TEST

#define HEADER(descr, shape) "{'descr': " descr ", 'fortran_order': False, 'shape': " shape "}"

static const char *const lies[][2] = {
    {HEADER("'<f4'", "()"), "scalar"},
    {HEADER("'<f4'", "(6,)"), "is 1-D"},
    {HEADER("'<f4'", "(1, 2, 3)"), "is 3-D"},
    {HEADER("'<f4'", "(3, 3)"), "cut short: the header promises 3 x 3 values of 4 bytes, but 24"},
    {HEADER("'<f4'", "(1, 3)"), "too long"},
    {HEADER("'<f4'", "(4611686018427387906, 3)"), "cut short"}, /* 24 bytes, modulo 2^64 */
    {HEADER("'<f4'", "(9223372036854775811, 2)"), "cut short"}, /* 6 values, modulo 2^64 */
    {HEADER("'<f4'", "(18446744073709551618, 3)"), "damaged at offset 61"},
    {HEADER("'<f4'", "(-2, -3)"), "damaged at offset 61"},
    {HEADER("'<f4'", "(2 3)"), "damaged"},
    {HEADER("'<f4'", "(2.0, 3)"), "damaged"},
    {HEADER("'<f4'", "(2, 3)") "x", "damaged"},
    {HEADER("'<f4'", "(2, 3), 'shape': (3, 2)"), "damaged"},
    {HEADER("'<f4'", "(2, 3), 'more': 1"), "damaged"},
    {HEADER("'<c8'", "(1, 3)"), "dtype is \"<c8\""},
    {HEADER("'<f16'", "(1, 3)"), "dtype is \"<f16\""},
    {HEADER("'|f1'", "(8, 3)"), "dtype is \"|f1\""},
    {HEADER("'|O'", "(1, 3)"), "dtype is \"|O\""},
    {HEADER("''", "(2, 3)"), "dtype is \"\""},
    {HEADER("'<f4444444444444444444444444444444444444444'", "(2, 3)"), "damaged"},
    {HEADER("[('x', '<f4')]", "(2, 3)"), "named fields"},
    {"{'descr': '<f4', 'fortran_order': 0, 'shape': (2, 3)}", "damaged"},
    {"{'descr': '<f4', 'shape': (2, 3)}", "lacks"},
    {"{'descr': '<f4", "damaged"},
    {"", "damaged"},
};

START_TEST(refuses_a_header_that_lies)
{
    files_write_npy_raw("t", 1, lies[_i][0], six, sizeof six);
    sources_assert_refused(SOURCE_AT("t"), STATUS_BAD_FILE, lies[_i][1]);
}
END_TEST

START_TEST(refuses_a_bad_version_or_length)
{
    files_write_npy_raw("t", 4, HEADER("'<f4'", "(2, 3)"), six, sizeof six);
    sources_assert_refused(SOURCE_AT("t"), STATUS_BAD_FILE, "version is 4.0");
    files_write("t", "\x93NUMPY\2\0\xff\xff\xff\xff{}", 14);
    sources_assert_refused(SOURCE_AT("t"), STATUS_BAD_FILE, "claims 4294967295 bytes");
}
END_TEST

START_TEST(refuses_a_tensor_name)
{
    files_write_table("t.npy", 2, 3, six);
    sources_assert_refused(SOURCE_AT("t.npy", .tensor = "a"), STATUS_BAD_REQUEST, "no named");
    sources_assert_refused(SOURCE_AT("t.npy", .ids_tensor = "a"), STATUS_BAD_REQUEST, "no named");
    sources_assert_refused(SOURCE_AT("t.npy", .tags_tensor = "a"), STATUS_BAD_REQUEST, "no named");
}
END_TEST

SUITE(npy)
{
    tcase_add_checked_fixture(tests, files_setup, files_teardown);
    tcase_add_loop_test(tests, reads_every_dtype_in_either_byte_order, 0,
                        sizeof samples / sizeof *samples);
    tcase_add_test(tests, reads_fortran_order);
    tcase_add_test(tests, reads_every_version_at_every_alignment);
    tcase_add_loop_test(tests, reads_headers_as_other_writers_spell_them, 0,
                        sizeof spellings / sizeof *spellings);
    tcase_add_loop_test(tests, refuses_a_header_that_lies, 0, sizeof lies / sizeof *lies);
    tcase_add_test(tests, refuses_a_bad_version_or_length);
    tcase_add_test(tests, refuses_a_tensor_name);
}
