#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/sources.h"

static const float six[] = {0, 1, 2, 3, 4, 5};

static const struct {
    const char *dtype;
    const void *data;
    float values[2];
    enum row_type row_type;
} samples[] = {
    {"F64", (const double[]){0.1, -3e38}, {0.1F, -3e38F}, ROW_FLOAT32},
    {"F32", (const float[]){1.5F, -0.0F}, {1.5F, -0.0F}, ROW_FLOAT32},
    {"F16", (const uint16_t[]){0x3c00, 0xc000}, {1, -2}, ROW_FLOAT16},
    {"BF16", (const uint16_t[]){0x3f80, 0xff00}, {1, -0x1p127F}, ROW_BFLOAT16},
    {"I64", (const int64_t[]){1, -1}, {1, -1}, ROW_FLOAT32},
    {"I32", (const int32_t[]){1, -1}, {1, -1}, ROW_FLOAT32},
    {"I16", (const int16_t[]){1, -1}, {1, -1}, ROW_FLOAT32},
    {"I8", (const int8_t[]){1, -1}, {1, -1}, ROW_FLOAT32},
    {"U64", (const uint64_t[]){1, UINT64_MAX}, {1, 0x1p64F}, ROW_FLOAT32},
    {"U32", (const uint32_t[]){1, UINT32_MAX}, {1, 0x1p32F}, ROW_FLOAT32},
    {"U16", (const uint16_t[]){1, UINT16_MAX}, {1, 65535}, ROW_FLOAT32},
    {"U8", (const uint8_t[]){1, UINT8_MAX}, {1, 255}, ROW_FLOAT32},
};

START_TEST(reads_every_dtype)
{
    const struct files_tensor tensor = {"a", samples[_i].dtype, 2, {1, 2}, samples[_i].data, false};
    files_write_safetensors("t", &tensor, 1);
    ck_assert_int_eq(sources_assert_values(SOURCE_AT("t"), 1, 2, samples[_i].values),
                     samples[_i].row_type);
}
END_TEST

static const struct files_tensor checkpoint[] = {
    {"bias", "F32", 1, {3}, six, false},
    {"bags.items.weight", "F32", 2, {3, 2}, six, false},
    {"scalar", "F32", 0, {0}, six, false},
    {"ids", "I64", 1, {3}, (const int64_t[]){-2, INT64_MAX, INT64_MIN}, false},
    {"short", "I32", 1, {2}, (const int32_t[]){1, 2}, false},
    {"signed", "I32", 1, {3}, (const int32_t[]){-2, 0, 7}, false},
    {"tags", "U8", 1, {3}, (const uint8_t[]){1, 128, 255}, false},
    {"bags.users.weight", "F32", 2, {1, 2}, six + 4, false},
    {"tiny", "F8_E5M2", 2, {1, 2}, six, false},
};

START_TEST(takes_the_only_matrix)
{
    files_write_safetensors("t", checkpoint, 7);
    sources_assert_values(SOURCE_AT("t", .ids_tensor = "none"), 3, 2, six);
    files_write_safetensors("t", checkpoint, 1);
    sources_assert_refused(SOURCE_AT("t"), STATUS_BAD_FILE, "no 2-D tensor; its tensors: \"bias\"");
}
END_TEST

START_TEST(takes_the_named_tensor_or_lists_them)
{
    files_write_safetensors("t", checkpoint, 9);
    const char *list = "\"bags.items.weight\", \"bags.users.weight\", \"tiny\"";
    sources_assert_values(SOURCE_AT("t", .tensor = "bags.users.weight"), 1, 2, six + 4);
    sources_assert_refused(SOURCE_AT("t"), STATUS_BAD_REQUEST, list);
    sources_assert_refused(SOURCE_AT("t", .tensor = "users"), STATUS_NOT_FOUND, list);
    sources_assert_refused(SOURCE_AT("t", .tensor = "bias"), STATUS_BAD_FILE, "\"bias\" is 1-D");
    sources_assert_refused(SOURCE_AT("t", .tensor = "tiny"), STATUS_BAD_FILE, "F8_E5M2");
}
END_TEST

START_TEST(a_long_list_keeps_the_tallest)
{
    char names[200][24];
    struct files_tensor tensors[200];
    for (int i = 0; i < 200; i++) {
        snprintf(names[i], sizeof names[i], "table.%03d", i);
        tensors[i] = (struct files_tensor){names[i], "F32", 2, {i == 150 ? 2 : 1, 1}, six, false};
    }
    files_write_safetensors("t", tensors, 200);
    sources_assert_refused(SOURCE_AT("t"), STATUS_BAD_REQUEST, "\"table.025\" and 173 more");
    sources_assert_refused(SOURCE_AT("t"), STATUS_BAD_REQUEST, ": \"table.150\", \"table.000\"");
}
END_TEST

START_TEST(reads_ids_and_tags)
{
    files_write_safetensors("t", checkpoint, 7);
    struct status status;
    uint64_t got[3];
    struct source source = sources_open(SOURCE_AT("t", .ids_tensor = "ids", .tags_tensor = "tags"));
    ck_assert(source.has_ids && source.has_tags);
    ASSERT_OK(source_read_ids(&source, 0, 3, got, &status), &status);
    ck_assert_mem_eq(got, checkpoint[3].data, sizeof got);
    ASSERT_OK(source_read_tags(&source, 1, 2, got, &status), &status);
    ck_assert(got[0] == 128 && got[1] == 255);
    source_close(&source);

    source = sources_open(SOURCE_AT("t", .ids_tensor = "signed"));
    ck_assert(source.has_ids && !source.has_tags);
    ASSERT_OK(source_read_ids(&source, 0, 3, got, &status), &status);
    ck_assert_mem_eq(got, ((const int64_t[]){-2, 0, 7}), sizeof got);
    source_close(&source);

    source = sources_open(SOURCE_AT("t", .ids_tensor = "none", .tags_tensor = "signed"));
    ASSERT_OK(source_read_tags(&source, 0, 3, got, &status), &status);
    ck_assert_mem_eq(got, ((const uint64_t[]){0xfffffffe, 0, 7}), sizeof got);
    source_close(&source);
}
END_TEST

static const struct {
    const char *name;
    bool is_ids;
} neighbours[] = {{"ids", true},        {"item_id", true},     {"items.ids", true},
                  {"users.ids", false}, {"items.bias", false}, {"counts", false}};

START_TEST(leaves_no_ids_behind_without_a_word)
{
    const struct files_tensor tensors[] = {
        {"items.weight", "F32", 2, {3, 2}, six, false},
        {neighbours[_i].name, "I64", 1, {3}, (const int64_t[]){7, 8, 9}, false}};
    files_write_safetensors("t", tensors, 2);
    if (neighbours[_i].is_ids)
        sources_assert_refused(SOURCE_AT("t"), STATUS_BAD_REQUEST, "may hold the rows' ids");
    else
        sources_assert_values(SOURCE_AT("t"), 3, 2, six);
    sources_assert_values(SOURCE_AT("t", .ids_tensor = "none"), 3, 2, six);
    sources_assert_values(SOURCE_AT("t", .tags_tensor = neighbours[_i].name), 3, 2, six);
    sources_assert_values(SOURCE_AT("t", .for_meaning = true), 3, 2, six);
}
END_TEST

START_TEST(reads_many_narrow_ids)
{
    enum {
        ROWS = 5000
    };
    static int16_t ids[ROWS];
    static int64_t got[ROWS];
    for (int i = 0; i < ROWS; i++)
        ids[i] = (int16_t)(i - 100);
    const struct files_tensor tensors[] = {{"rows", "I16", 2, {ROWS, 1}, ids, false},
                                           {"ids", "I16", 1, {ROWS}, ids, false}};
    files_write_safetensors("t", tensors, 2);
    struct source source = sources_open(SOURCE_AT("t", .ids_tensor = "ids"));
    struct status status;
    ASSERT_OK(source_read_ids(&source, 3, ROWS - 3, (uint64_t *)got, &status), &status);
    for (int i = 0; i < ROWS - 3; i++)
        ck_assert_int_eq(got[i], i - 97);
    source_close(&source);
}
END_TEST

START_TEST(refuses_ids_and_tags_that_do_not_fit)
{
    files_write_safetensors("t", checkpoint, 7);
    sources_assert_refused(SOURCE_AT("t", .ids_tensor = "short"), STATUS_BAD_FILE,
                           "ids_tensor \"short\" has 2 entries, but the table has 3 rows");
    sources_assert_refused(SOURCE_AT("t", .tags_tensor = "bias"), STATUS_BAD_FILE,
                           "tags_tensor \"bias\" has dtype \"F32\"");
    sources_assert_refused(SOURCE_AT("t", .ids_tensor = "scalar"), STATUS_BAD_FILE, "is 0-D");
    sources_assert_refused(SOURCE_AT("t", .ids_tensor = "keys"), STATUS_NOT_FOUND, "\"ids\"");
}
END_TEST

START_TEST(only_a_table_with_ids_may_be_empty)
{
    const struct files_tensor tensors[] = {{"rows", "F32", 2, {0, 4}, six, false},
                                           {"ids", "I64", 1, {0}, six, false}};
    files_write_safetensors("t", tensors, 2);
    sources_assert_refused(SOURCE_AT("t", .ids_tensor = "none"), STATUS_BAD_FILE,
                           "no values: the shape is [0, 4]");
    struct source source = sources_open(SOURCE_AT("t", .ids_tensor = "ids"));
    ck_assert(source.rows == 0 && source.dim == 4 && source.has_ids);
    source_close(&source);
}
END_TEST

#define TENSOR(name, shape, offsets)                                                               \
    "\"" name "\":{\"dtype\":\"F32\",\"shape\":" shape ",\"data_offsets\":" offsets "}"

START_TEST(reads_metadata_padding_and_any_order)
{
    const char *header = "{" TENSOR("a", "[2,2]", "[8,24]") ",\"__metadata__\":{\"k\":\"v\"}," //
        TENSOR("none", "[0]", "[8,8]") "," TENSOR("b", "[2]", "[0,8]") "}   ";
    files_write_safetensors_raw("t", header, six, sizeof six);
    sources_assert_values(SOURCE_AT("t"), 2, 2, six + 2);
}
END_TEST

static const char *const lies[][2] = {
    {"{" TENSOR("a", "[3,3]", "[0,36]") "}", "cut short"},
    {"{" TENSOR("a", "[1,3]", "[0,12]") "}", "too long"},
    {"{" TENSOR("a", "[1,3]", "[0,24]") "}", "need 12 bytes, but data_offsets span 24"},
    {"{" TENSOR("a", "[1,3]", "[12,24]") "}", "gap"},
    {"{" TENSOR("a", "[2,3]", "[0,24]") "," TENSOR("b", "[1]", "[20,24]") "}", "overlaps"},
    {"{" TENSOR("a", "[1,3]", "[0,12]") "," TENSOR("a", "[1,3]", "[12,24]") "}", "duplicate"},
    {"{" TENSOR("a", "[1,3]", "[0,12]") "," TENSOR("b", "[4]", "[12,24]") "}", "tensor \"b\""},
    {"{" TENSOR("a", "[2,3]", "[24,0]") "}", "not a range"},
    {"{" TENSOR("a", "[2,3]", "[-8,16]") "}", "not a range"},
    {"{" TENSOR("a", "[2,3]", "[9223372036854775783,9223372036854775807]") "}", "gap"},
    {"{" TENSOR("a", "[2,3]", "[0,24,48]") "}", "two data_offsets"},
    {"{" TENSOR("a", "[2,3]", "[0]") "}", "two data_offsets"},
    {"{" TENSOR("a", "[2,3]", "[0,24.0]") "}", "two data_offsets"},
    {"{" TENSOR("a", "[-2,-3]", "[0,24]") "}", "shape[0] is not a count"},
    {"{" TENSOR("a", "[2,\"3\"]", "[0,24]") "}", "shape[1] is not a count"},
    {"{" TENSOR("a", "6", "[0,24]") "}", "shape is not a list"},
    {"{" TENSOR("a", "[4611686018427387906,3]", "[0,24]") "}", "2^64"}, /* wraps to 24 bytes */
    {"{" TENSOR("a", "[18446744073709551618,3]", "[0,24]") "}", "damaged"},
    {"{" TENSOR("a\\u0000b", "[2,3]", "[0,24]") "}", "damaged"},
    {"{" TENSOR("\xff", "[2,3]", "[0,24]") "}", "damaged"},
    {"{" TENSOR("a", "[2,3]", "[0,24]") "}x", "damaged at offset 66"},
    {"{" TENSOR("a", "[2,3]", "[0,24]"), "damaged"},
    {"{\"a\":{\"shape\":[2,3],\"data_offsets\":[0,24]}}", "needs a dtype"},
    {"{\"a\":[]}", "needs a dtype"},
    {"{}", "too long"},
};

START_TEST(refuses_a_header_that_lies)
{
    files_write_safetensors_raw("t", lies[_i][0], six, sizeof six);
    sources_assert_refused(SOURCE_AT("t"), STATUS_BAD_FILE, lies[_i][1]);
}
END_TEST

START_TEST(refuses_a_vast_or_deep_header)
{
    const char *path = files_write("t", "\0\0\0\x40\0\0\0\0{}", 10);
    sources_assert_refused(SOURCE_AT("t"), STATUS_BAD_FILE, "1073741824 bytes, in a file of 10");
    ck_assert_int_eq(truncate(path, (off_t)1 << 31), 0);
    sources_assert_refused(SOURCE_AT("t"), STATUS_BAD_FILE, "the limit is");

    static char header[200000] = "{\"a\":";
    memset(header + 5, '[', sizeof header - 6);
    files_write_safetensors_raw("t", header, NULL, 0);
    sources_assert_refused(SOURCE_AT("t"), STATUS_BAD_FILE, "damaged");
}
END_TEST

SUITE(safetensors)
{
    tcase_add_checked_fixture(tests, files_setup, files_teardown);
    tcase_add_loop_test(tests, reads_every_dtype, 0, sizeof samples / sizeof *samples);
    tcase_add_test(tests, takes_the_only_matrix);
    tcase_add_test(tests, takes_the_named_tensor_or_lists_them);
    tcase_add_test(tests, a_long_list_keeps_the_tallest);
    tcase_add_test(tests, reads_ids_and_tags);
    tcase_add_loop_test(tests, leaves_no_ids_behind_without_a_word, 0,
                        sizeof neighbours / sizeof *neighbours);
    tcase_add_test(tests, reads_many_narrow_ids);
    tcase_add_test(tests, refuses_ids_and_tags_that_do_not_fit);
    tcase_add_test(tests, only_a_table_with_ids_may_be_empty);
    tcase_add_test(tests, reads_metadata_padding_and_any_order);
    tcase_add_loop_test(tests, refuses_a_header_that_lies, 0, sizeof lies / sizeof *lies);
    tcase_add_test(tests, refuses_a_vast_or_deep_header);
}
