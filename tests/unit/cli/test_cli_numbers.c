/* The command's reader of ids, lists and vectors. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clients/cli/input/numbers.h"
#include "tests/support/sources.h"

/* What the source reads as ("1 2|3 4"), or "refused: " and the message. */
static const char *outcome(const char *source, enum numbers_kind kind)
{
    static char text[1024];
    struct numbers numbers;
    struct status status;
    if (numbers_read(source, kind, &numbers, &status) != STATUS_OK) {
        snprintf(text, sizeof text, "refused: %s", status.message);
        return text;
    }
    text[0] = '\0';
    for (size_t i = 0; i < numbers.count; i++) {
        const size_t used = strlen(text);
        const bool new_row = numbers_are_vectors(kind) && i % (numbers.count / numbers.rows) == 0;
        const char *gap = i == 0 ? "" : new_row ? "|" : " ";
        if (kind == NUMBERS_INTEGERS)
            snprintf(text + used, sizeof text - used, "%s%" PRId64, gap,
                     ((int64_t *)numbers.data)[i]);
        else
            snprintf(text + used, sizeof text - used, "%s%g", gap, ((float *)numbers.data)[i]);
    }
    free(numbers.data);
    return text;
}

static const char *as_file(const char *bytes, size_t size)
{
    static char source[256];
    snprintf(source, sizeof source, "@%s", files_write("numbers.txt", bytes, size));
    return source;
}

static void expect_all(const char *const *texts, enum numbers_kind kind, const char *expected)
{
    for (; *texts; texts++) {
        const char *actual = outcome(as_file(*texts, strlen(*texts)), kind);
        ck_assert_msg(strcmp(actual, expected) == 0, "%s gave %s", *texts, actual);
    }
}

static void expect_refusal(const char *source, enum numbers_kind kind, const char *words)
{
    const char *actual = outcome(source, kind);
    ck_assert_msg(strstr(actual, "refused: ") && strstr(actual, words), "%s gave %s", source,
                  actual);
}

START_TEST(ids_as_people_save_them)
{
    static const char *const texts[] = {
        "7 -8 900",
        "7,-8,900",
        "7, -8, 900,",
        "7;-8;900",
        "7\t-8\t900\n",
        "7\r\n-8\r\n900\r\n",
        "7\r-8\r900",
        "\xef\xbb\xbf\n 7 \n\n-8\n,,\n900\n\n",
        "[7, -8, 900]",
        "[\n 7,\n -8,\n 900\n]",
        "[[7], [-8], [900]]",
        "(7, -8, 900)",
        "{7,-8,900}",
        "\"7\",\"-8\",\"900\"",
        "['7', '-8', '900']",
        "\"[7,-8,900]\"",
        "\"7, -8, 900\"",
        "\"[\"\"7\"\", \"\"-8\"\", \"\"900\"\"]\"",
        "[7\n, -8 # second\n, 900]",
        "# Exported: 2024-01-02\nid\n7\n-8\n900",
        "Items\n\"\"\nid\n7\n-8\n900",
        "\u7f16\u53f7\n7\n-8\n900",
        "\u00c9l\u00e9ment\n7\n-8\n900",
        "\xc9l\xe9ment\n7\n-8\n900",
        "# ids\n7 # first\n-8\n900",
        "7.0\n-8.0\n900.0",
        "7E+00 -8.000000000000000000e+00 9.00e+02",
        "+7 -8 0x384",
        "007 -008 900",
        NULL,
    };
    expect_all(texts, NUMBERS_INTEGERS, "7 -8 900");
    expect_all((const char *[]){"", "\r\n", "[]", NULL}, NUMBERS_INTEGERS, "");
}
END_TEST

START_TEST(ids_use_all_64_bits)
{
    ck_assert_str_eq(
        outcome("9223372036854775807 -9223372036854775808 18446744073709551614 9007199254740993",
                NUMBERS_INTEGERS),
        "9223372036854775807 -9223372036854775808 -2 9007199254740993");
}
END_TEST

START_TEST(vectors_read_as_tables_do)
{
    static const char *const texts[] = {
        "0.5 -1\n2 0.001",
        "0.5,-1,\r\n2,1e-3,\r\n",
        "0.5;-1\n2;1E-03\n",
        ".5\t-1.\n\n+2\t0.001",
        "[[0.5, -1], [2, 0.001]]",
        "[[ 0.5\n  -1. ]\n [ 2.   0.001]]",
        "[0.5,-1]\n[2,0.001]",
        "\"[0.5, -1]\"\n\"[2, 0.001]\"",
        "\"0.5\",\"-1\"\n\"2\",\"0.001\"",
        "\"0.5,-1\"\n\"2,0.001\"",
        "\"0.5 -1\",\"\"\n\"2 0.001  \",\"\"",
        "x;y\n\"0,5\";-1\n2;0,001",
        "0,5\t-1\n2\t0,001",
        "0.5|-1\n2|0.001",
        "\"0.5\" \"-1\"\n'2' '0.001'",
        "'0.5,-1'\n'2,0.001'",
        "[0.5, -1], [2, 0.001]",
        "\"[[0.5, -1], [2, 0.001]]\"",
        "Saved (twice\r\n[\r\n  [\r\n    0.5, # x\r\n    -1,\r\n  ],\r\n  (2, 0.001)\r\n]\r\n",
        "Model 1.5 of ours\n\u7ef4\u5ea61 \u7ef4\u5ea62\n0.5 -1 # first\n  # second\n2 0.001",
        ",0.5,-1\n,2,0.001",
        NULL,
    };
    expect_all(texts, NUMBERS_VECTORS, "0.5 -1|2 0.001");
    for (const char *const *text = texts; *text; text++)
        sources_assert_values(SOURCE_AT(as_file(*text, strlen(*text)) + 1), 2, 2,
                              (float[]){0.5F, -1, 2, 0.001F});
    ck_assert_str_eq(outcome("nan -inf 1e-60", NUMBERS_REALS), "nan -inf 0");
}
END_TEST

/* Just above the middle between two floats, which is the nearest double. */
START_TEST(a_value_is_rounded_once)
{
    struct numbers numbers;
    struct status status;
    ASSERT_OK(numbers_read("1.0000000596046448", NUMBERS_VECTORS, &numbers, &status), &status);
    ck_assert(*(float *)numbers.data == 0x1.000002p0F);
    free(numbers.data);
}
END_TEST

START_TEST(unclear_ids_are_refused)
{
    static const char *const cases[][2] = {
        {"id\n7", "line 1: \"id\" is not a number"},
        {"7\r\n\r\n#N/A", "line 3: \"#N/A\""},
        {"7-9", "\"7-9\" is not"},
        {"0x", "\"0x\" is not"},
        {"1.23457E+17", "may have been rounded"},
        {"1.2E+05", "may have been rounded"},
        {"7.5", "may have been rounded"},
        {"7.5e+00", "may have been rounded"},
        {"\u2212"
         "7",
         "only ASCII"},
        {"1.000", "may have been rounded"},
        {"9007199254740992.0", "may have been rounded"},
        {"18446744073709551616", "64 bits"},
        {"-9223372036854775809", "64 bits"},
        {"1,000", "thousands"},
        {"12 005", "thousands"},
        {"12\n1,234\n", "line 2: several rows and columns"},
        {"1,234, 5,678", "mixed separators"},
        {"\"1,234\"", "inside a quoted number"},
        {"\"1 234\"", "inside a quoted number"},
        {"[\"1,234\", \"5\"]", "thousands separators"},
        {"1'234'567", "thousands separators"},
        {"0,7\n1,8", "line 2: several rows and columns"},
        {"7,,8", "an empty field"},
        {",7", "an empty field"},
        {"(7)", "negative"},
        {"[7, 8", "ends before \"]\""},
        {"[7, 8)", "is not closed"},
        {"[7,\n8)", "line 2: \")\" closes no bracket"},
        {"[7] 8", "\"[7]\" is not a number"},
        {"[[7] 8]", "outside the brackets"},
        {"7 [8]", "\"[8]\" is not a number"},
        {"[7 [8]]", "outside the brackets"},
        {"[[[[[7]]]]]", "nested"},
        {"\"7\n", "not closed"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        expect_refusal(cases[i][0], NUMBERS_INTEGERS, cases[i][1]);

    /* None of these first lines is a header. */
    static const char *const texts[] = {"\u22127\n12", "\u20137\n12", "\uff17\n12", "\u0667\n12",
                                        "\u200b7\n12", "\u00a07\n12", "\u09ed\n12", "\u0e57\n12"};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        expect_refusal(as_file(texts[i], strlen(texts[i])), NUMBERS_INTEGERS, "line 1: ");
}
END_TEST

START_TEST(unclear_vectors_are_refused)
{
    static const char *const cases[][2] = {
        {"0,5;1,5", "decimal points"},
        {"0,5\t1,5", "decimal points"},
        {"0,5, 1,5", "decimal points"},
        {"\"0,5\",\"1,5\"", "decimal commas"},
        {"\"0,5\",1", "decimal commas"},
        {"1 2\n3\n", "line 2: it has 1 field, but the other rows have 2"},
        {"[[1], []]", "line 1: column 1: the vector has 0 values"},
        {"[\n[1,\n2], [3,\n4],\n[5]]", "line 5: column 1: the vector has 1 values"},
        {"[[1, 2], [3, 4]", "ends before \"]\""},
        {"1,,2", "is empty"},
        {"7,[1,2]", "a column of ids"},
        {"[1 2 ... 9]", "\"...\" is not"},
        {"1e39", "too large for float32"},
        {"50%", "\"50%\" is not"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        expect_refusal(cases[i][0], NUMBERS_VECTORS, cases[i][1]);
    expect_refusal("1,0\n1e-50,0", NUMBERS_QUERIES, "line 2: a query that is too small");
    expect_all((const char *[]){"1e-50,1\n0e1,0.0", NULL}, NUMBERS_QUERIES, "0 1|0 0");
    expect_all((const char *[]){"1e-50,0", NULL}, NUMBERS_VECTORS, "0 0");
    static const char headed[] = "0,1,2\n0.5,1.5,2.5\n";
    expect_refusal(as_file(headed, strlen(headed)), NUMBERS_VECTORS, "may be a header");
    expect_all((const char *[]){"0.0,1,2\n3,4,5", "0,1,2\n3,4,5", NULL}, NUMBERS_VECTORS,
               "0 1 2|3 4 5");
}
END_TEST

START_TEST(files_of_other_kinds)
{
    static const char little[] = {'\xff', '\xfe', '7', 0, '\r', 0, '\n', 0, '8', 0};
    static const char big[] = {'\xfe', '\xff', 0, '7', 0, ',', 0, '8'};
    ck_assert_str_eq(outcome(as_file(little, sizeof little), NUMBERS_INTEGERS), "7 8");
    ck_assert_str_eq(outcome(as_file(big, sizeof big), NUMBERS_INTEGERS), "7 8");
    expect_refusal(as_file(big, sizeof big - 1), NUMBERS_INTEGERS,
                   "byte 6 cannot be read as UTF-16");
    expect_refusal(as_file(little + 2, 8), NUMBERS_INTEGERS, "numbers.txt: line 1: a NUL byte");
    char source[256];
    snprintf(source, sizeof source, "@%s", files_folder());
    expect_refusal(source, NUMBERS_INTEGERS, "Is a directory");
    snprintf(source, sizeof source, "@%s", files_path("absent"));
    expect_refusal(source, NUMBERS_INTEGERS, "absent: No such file");
}
END_TEST

/* On one line, it is longer than a table's may be. */
START_TEST(a_long_file_is_read_whole)
{
    enum {
        COUNT = 100000,
        ROOM = COUNT * 48 + 1
    };
    char *text = malloc(ROOM);
    size_t size = 0;
    for (int i = 0; i < COUNT; i++)
        size += (size_t)snprintf(text + size, ROOM - size, "%47d%c", i, "\n ,"[_i]);
    struct numbers numbers;
    struct status status;
    ASSERT_OK(numbers_read(as_file(text, size), NUMBERS_INTEGERS, &numbers, &status), &status);
    size_t right = 0;
    for (size_t i = 0; i < numbers.count; i++)
        right += ((int64_t *)numbers.data)[i] == (int64_t)i;
    free(numbers.data);
    free(text);
    ck_assert_uint_eq(right, COUNT);
}
END_TEST

START_TEST(binary_ids_in_each_layout)
{
    static const char bytes[] = "\0\0\0\x01\xff\xff\xff\xfe";
    static const struct {
        size_t width;
        bool big_endian;
        int64_t ids[2];
    } layouts[] = {{4, true, {1, 0xfffffffe}},
                   {4, false, {0x1000000, 0xfeffffff}},
                   {8, true, {0x1fffffffe}},
                   {8, false, {-0x1000000ff000000}}};
    static const char *const slips[][2] = {{"\x93NUMPY12", "a .npy file"},
                                           {"\x1f\x8b\x08\x08", "is compressed"},
                                           {"123\n456\n", "it is text"},
                                           {"\x01\x02\x03\x04\x05", "no whole number"}};
    struct numbers numbers;
    struct status status;
    ASSERT_OK(numbers_read_binary(as_file(bytes, 8), layouts[_i].width, layouts[_i].big_endian,
                                  &numbers, &status),
              &status);
    ck_assert_uint_eq(numbers.count, 8 / layouts[_i].width);
    ck_assert_mem_eq(numbers.data, layouts[_i].ids, numbers.count * sizeof(int64_t));
    free(numbers.data);
    const char *source = as_file(slips[_i][0], strlen(slips[_i][0]));
    ck_assert_int_eq(numbers_read_binary(source, 4, false, &numbers, &status), STATUS_BAD_FILE);
    ck_assert_ptr_nonnull(strstr(status.message, slips[_i][1]));
    if (_i < 2)
        expect_refusal(source, NUMBERS_VECTORS, slips[_i][1]);
}
END_TEST

SUITE(cli_numbers)
{
    tcase_add_checked_fixture(tests, files_setup, files_teardown);
    tcase_add_test(tests, ids_as_people_save_them);
    tcase_add_test(tests, ids_use_all_64_bits);
    tcase_add_test(tests, vectors_read_as_tables_do);
    tcase_add_test(tests, a_value_is_rounded_once);
    tcase_add_test(tests, unclear_ids_are_refused);
    tcase_add_test(tests, unclear_vectors_are_refused);
    tcase_add_test(tests, files_of_other_kinds);
    tcase_add_loop_test(tests, a_long_file_is_read_whole, 0, 3);
    tcase_add_loop_test(tests, binary_ids_in_each_layout, 0, 4);
}
