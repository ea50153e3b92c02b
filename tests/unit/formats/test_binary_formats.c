/* word2vec's binary files, fvecs, fbin, HugeCTR folders, packed rows, shards and files of ids. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/sources.h"

static const float values[] = {0.5F, -1.25F, 3, 40, 0.125F, -6.5F};
static const int64_t ids[] = {7, -9};

static const char *write_text(const char *name, const char *text)
{
    return files_write(name, text, strlen(text));
}

static size_t make_word2vec(char *bytes, const char *header, const char *between)
{
    char *end = mempcpy(stpcpy(stpcpy(bytes, header), "k\xf6nig "), values, 12);
    end = mempcpy(stpcpy(stpcpy(end, between), "queen "), values + 3, 12);
    return (size_t)(stpcpy(end, between) - bytes);
}

START_TEST(word2vec_is_read_with_and_without_newlines)
{
    char bytes[64];
    const char *between = _i ? "\n" : "";
    const size_t size = make_word2vec(bytes, "2 3\n", between);
    const struct source_options options = SOURCE_AT(files_write("words", bytes, size));
    sources_assert_values(options, 2, 3, values);
    struct source source = sources_open(options);
    struct labels labels;
    struct status status;
    ASSERT_OK(source_take_labels(&source, &labels, &status), &status);
    ck_assert_mem_eq(labels.text, "k\xf6nig\0queen", 12);
    labels_free(&labels);
    source_close(&source);
    sources_assert_unreadable(SOURCE_AT(files_write("cut", bytes, size - 2)),
                              "row 1: it is cut short");
    sources_assert_unreadable(
        SOURCE_AT(files_write("more", bytes, make_word2vec(bytes, "1 3\n", between))), "too long");
    sources_assert_unreadable(
        SOURCE_AT(files_write("fewer", bytes, make_word2vec(bytes, "99999999999 3\n", between))),
        "cut short");
}
END_TEST

START_TEST(fvecs_and_fbin_are_told_apart_and_checked)
{
    struct {
        uint32_t dim;
        float values[3];
    } fvecs[] = {{3, {0.5F, -1.25F, 3}}, {3, {40, 0.125F, -6.5F}}};
    sources_assert_values(SOURCE_AT(files_write("a", fvecs, sizeof fvecs)), 2, 3, values);
    sources_assert_unreadable(SOURCE_AT(files_write("a", fvecs, 28)),
                              "the row at offset 16 has 12");
    fvecs[1].dim = 2;
    sources_assert_unreadable(SOURCE_AT(files_write("a", fvecs, sizeof fvecs)),
                              "row 1, at offset 16, has dim 2");
    uint32_t fbin[8] = {2, 3};
    memcpy(fbin + 2, values, sizeof values);
    sources_assert_values(SOURCE_AT(files_write("a", fbin, sizeof fbin)), 2, 3, values);
    sources_assert_unreadable(SOURCE_AT(files_write("a", fbin, 28)), "cut short");
    sources_assert_unreadable(SOURCE_AT(files_write("a", (int32_t[]){3, 50000, 7, 12}, 16)),
                              "ivecs");
    sources_assert_unreadable(SOURCE_AT(files_write("a", (int32_t[]){1, 2, 7, 12}, 16)), "ibin");
}
END_TEST

/* The rest of each phrase has another length, and so shifts the values in another way. */
START_TEST(a_word2vec_word_may_hold_spaces)
{
    static const char *const words[][2] = {{"blood orange", "fig"},
                                           {"fig", "the cat"},
                                           {"new york", "a b c"},
                                           {"route 66", "\u65b0 \u5bbf"}};
    static const float reals[] = {0.11F, -0.21F, 0.31F, 0.41F, 0.51F, -0.61F};
    char bytes[128];
    char *end = stpcpy(bytes, "2 3\n");
    for (size_t row = 0; row < 2; row++)
        end = mempcpy(stpcpy(stpcpy(end, words[_i][row]), " "), reals + 3 * row, 12);
    const struct source_options options = SOURCE_AT(files_write("a", bytes, (size_t)(end - bytes)));
    sources_assert_values(options, 2, 3, reals);
    sprintf(bytes, "%s|%s", words[_i][0], words[_i][1]);
    sources_assert_words(options, bytes);
}
END_TEST

/* Now and then, the rest of a phrase and the start of a short row look like values, or values look
 * like the rest of a phrase. Half of the files have no phrase, and half have newlines. */
START_TEST(short_rows_are_told_from_phrases)
{
    enum {
        ROWS = 4000
    };
    static const char *const rests[] = {"", "", " b", " 66", " 2020", " A 1", " york", " \u00e9"};
    const uint32_t dim = 2 + _i % 2;
    char *bytes = malloc((size_t)ROWS * 32);
    char *words = malloc((size_t)ROWS * 16);
    float *reals = malloc(sizeof(float) * ROWS * dim);
    char *end = bytes + sprintf(bytes, "%d %u\n", ROWS, dim);
    char *words_end = words;
    for (uint64_t row = 0, seed = (uint64_t)_i << 32; row < ROWS; row++) {
        const char *rest = _i & 2 ? rests[(row + 6) % 8] : "";
        for (uint32_t i = 0; i < dim; i++)
            reals[row * dim + i] = (float)((double)(mix_u64(++seed) >> 11) / 0x1p52 - 1);
        words_end += sprintf(words_end, "%s%d%s", row > 0 ? "|" : "", (int)row, rest);
        end += sprintf(end, "%d%s ", (int)row, rest);
        end = stpcpy(mempcpy(end, reals + row * dim, dim * sizeof(float)), _i & 4 ? "\n" : "");
    }
    const struct source_options options = SOURCE_AT(files_write("a", bytes, (size_t)(end - bytes)));
    sources_assert_values(options, ROWS, dim, reals);
    sources_assert_words(options, words);
    free(bytes);
    free(words);
    free(reals);
}
END_TEST

START_TEST(a_phrase_may_be_longer_than_the_first_row)
{
    static const char bytes[] = "1 2\nthe united states \0\0\0\x3f\0\0\x80\x3f";
    sources_assert_words(SOURCE_AT(files_write("a", bytes, sizeof bytes - 1)), "the united states");
}
END_TEST

/* Its second word is "fig", or "fig a" with a third that lacks "b>". */
START_TEST(a_word_that_could_end_in_two_places_is_refused)
{
    static const char bytes[] = "3 2\nnew york \0\0\0\x3e\0\0\0\x3e"
                                "fig a b>b>b>b>c \0\0\0\x3e\0\0\0\x3e";
    sources_assert_unreadable(SOURCE_AT(files_write("a", bytes, sizeof bytes - 1)),
                              "row 1: some words have spaces");
}
END_TEST

START_TEST(values_that_look_like_text_are_no_phrase)
{
    static const char bytes[] = "2 2\nfig ab \x3e\0\0\x80\x3fkiwi \0\0\0\x3f\0\0\0\x3f";
    sources_assert_words(SOURCE_AT(files_write("a", bytes, sizeof bytes - 1)), "fig|kiwi");
}
END_TEST

START_TEST(bytes_and_halves_go_by_name)
{
    static const char bin[] = "\2\0\0\0\2\0\0\0\1\xff\0\x3c\0\xc0\0\x38";
    static const char bvecs[] = "\2\0\0\0\1\xff\2\0\0\0\0\x3c";
    static const float unsigned_values[] = {1, 255, 0, 60};
    sources_assert_values(SOURCE_AT(files_write("a.u8bin", bin, 12)), 2, 2, unsigned_values);
    sources_assert_values(SOURCE_AT(files_write("a.I8BIN", bin, 12)), 2, 2,
                          (float[]){1, -1, 0, 60});
    sources_assert_values(SOURCE_AT(files_write("a", bin, 12), .format = "u8bin"), 2, 2,
                          unsigned_values);
    sources_assert_unreadable(SOURCE_AT("a"), "set format to u8bin or i8bin");
    sources_assert_unreadable(SOURCE_AT(files_write("a", bin, 16)), "set format to f16bin");
    sources_assert_unreadable(SOURCE_AT(files_write("a.u8bin", bin, 11)), "cut short");
    static const char halves[] = "\1\0\0\0\2\0\0\0\0\xc0\0\x38";
    ck_assert_int_eq(sources_assert_values(SOURCE_AT(files_write("a.f16bin", halves, 12)), 1, 2,
                                           (float[]){-2, 0.5F}),
                     ROW_FLOAT16);
    sources_assert_values(SOURCE_AT(files_write("a", bvecs, 12)), 2, 2, unsigned_values);
    sources_assert_values(SOURCE_AT(files_write("a.bvecs", bvecs, 6)), 1, 2, unsigned_values);
    sources_assert_unreadable(SOURCE_AT(files_write("a.bvecs", bvecs, 11)), "as bvecs of dim 2");
    /* Any file may have a small number in its second word. */
    sources_assert_unreadable(SOURCE_AT(files_write("a", "ELF?\2\1\0\0\1\0\0\0more", 16)),
                              "no known format");
}
END_TEST

START_TEST(dim_tells_the_width_of_hugectr_keys)
{
    files_make_folder("table");
    files_write("table/emb_vector", values, sizeof values);
    files_write("table/key", (uint32_t[]){10, 20}, 8);
    sources_assert_unreadable(SOURCE_AT("table"), "give dim");
    sources_assert_ids(SOURCE_AT("table", .dim = {true, 3}), 2, (int64_t[]){10, 20});
    sources_assert_values(SOURCE_AT("table", .dim = {true, 3}), 2, 3, values);
    sources_assert_ids(SOURCE_AT("table", .dim = {true, 6}), 1,
                       (int64_t[]){10 + (INT64_C(20) << 32)});
    sources_assert_unreadable(SOURCE_AT("table", .dim = {true, 4}),
                              "dim is 4, but its rows have 6");
    files_write("table/key", (int64_t[]){10, 20}, 16);
    sources_assert_values(SOURCE_AT("table"), 2, 3, values);
}
END_TEST

START_TEST(a_hugectr_folder_is_a_sparse_table)
{
    files_make_folder("table");
    files_write("table/emb_vector", values, sizeof values);
    sources_assert_refused(SOURCE_AT("table"), STATUS_NOT_FOUND, "the key file");
    files_write("table/key", ids, sizeof ids);
    sources_assert_values(SOURCE_AT("table/"), 2, 3, values);
    sources_assert_ids(SOURCE_AT("table"), 2, ids);
    files_write("table/emb_vector", values, 20);
    sources_assert_unreadable(SOURCE_AT("table"), "key ends at offset 16 and emb_vector at 20");
}
END_TEST

/* Two rows of two bytes of codes: scale 0.5 and bias -1, then scale 2 and bias 1. */
static const struct {
    enum packing packing;
    uint64_t bytes;
    const char *data;
    uint32_t dim;
    float values[8];
} packed[] = {
    {PACKING_TORCH_INT8,
     10,
     "\x21\xf0\0\0\0\x3f\0\0\x80\xbf\x01\x02\0\0\0\x40\0\0\x80\x3f",
     2,
     {15.5F, 119, 3, 5}},
    {PACKING_TORCH_INT4,
     6,
     "\x21\xf0\0\x38\0\xbc\x01\x02\0\x40\0\x3c",
     4,
     {-0.5F, 0, -1, 6.5F, 3, 1, 5, 1}},
    {PACKING_FBGEMM_INT8, 6, "\0\x38\0\xbc\x21\xf0\0\x40\0\x3c\x01\x02", 2, {15.5F, 119, 3, 5}},
    {PACKING_FBGEMM_INT4,
     6,
     "\0\x38\0\xbc\x21\xf0\0\x40\0\x3c\x01\x02",
     4,
     {-0.5F, 0, -1, 6.5F, 3, 1, 5, 1}},
};

START_TEST(packed_rows_keep_their_codes)
{
    const struct files_tensor tensor = {"w",  "U8", 2, {2, packed[_i].bytes}, packed[_i].data,
                                        false};
    struct source_options options =
        SOURCE_AT(files_write_safetensors("a", &tensor, 1), .packing = packed[_i].packing);
    const uint32_t dim = packed[_i].dim;
    const enum row_type type = sources_assert_values(options, 2, dim, packed[_i].values);
    ck_assert_int_eq(type, dim == 4 ? ROW_INT4 : ROW_INT8);
    struct source source = sources_open(options);
    struct status status;
    uint32_t row[3];
    float got[4];
    ASSERT_OK(source_read_rows(&source, 1, 1, row_format_of(type, dim), row, &status), &status);
    ck_assert_uint_eq(row[0], 0x0201);
    row_decode(row_format_of(type, dim), row, got);
    ck_assert_mem_eq(got, packed[_i].values + dim, dim * sizeof *got);
    source_close(&source);
    options.path = files_write_table("floats", 2, 3, values);
    sources_assert_unreadable(options, "matrix of bytes");
}
END_TEST

START_TEST(shards_are_found_through_their_index)
{
    files_make_folder("model");
    const struct files_tensor first[] = {{"a.weight", "F32", 2, {2, 3}, values, false}};
    const struct files_tensor second[] = {{"b", "F32", 2, {1, 2}, values + 4, false},
                                          {"ids", "I64", 1, {2}, ids, false}};
    files_write_safetensors("model/1", first, 1);
    const char *index = write_text("model/model.safetensors.index.json",
                                   "{\n \"metadata\": {}, \"weight_map\": {\"a.weight\": \"1\", "
                                   "\"b\": \"2\", \"ids\": \"2\"}}");
    sources_assert_values(SOURCE_AT(index, .tensor = "a.weight"), 2, 3, values);
    sources_assert_refused(SOURCE_AT(index, .tensor = "b"), STATUS_NOT_FOUND, "shard \"2\"");
    files_write_safetensors("model/2", second, 2);
    sources_assert_values(SOURCE_AT("model", .tensor = "b"), 1, 2, values + 4);
    sources_assert_ids(SOURCE_AT("model", .tensor = "a.weight", .ids_tensor = "ids"), 2, ids);
    sources_assert_refused(SOURCE_AT("model"), STATUS_BAD_REQUEST, "\"a.weight\", \"b\"");
    sources_assert_unreadable(SOURCE_AT(write_text("model/x", "{\"weight_map\": {\"b\": \"1\"}}")),
                              "lacks tensor \"b\"");
    sources_assert_unreadable(
        SOURCE_AT(write_text("model/x", "{\"weight_map\": {\"b\": \"../2\"}}")),
        "beside the index");
    sources_assert_unreadable(SOURCE_AT(write_text("model/x", "{\"weight_map\":\n{")), "line 2: ");
}
END_TEST

START_TEST(ids_come_from_another_file)
{
    const char *rows = files_write_table("rows.npy", 2, 3, values);
    const int16_t narrow[] = {7, -9};
    const char *const paths[] = {
        files_write_npy("ids.npy", &(struct files_tensor){NULL, "<i2", 1, {2}, narrow, false}),
        files_write_npy("column.npy", &(struct files_tensor){NULL, "<i8", 2, {2, 1}, ids, false}),
        files_write_safetensors("ids.st", &(struct files_tensor){"k", "I64", 1, {2}, ids, false},
                                1),
        write_text("ids.txt", "7\n-9"),
        write_text("header.txt", "\xef\xbb\xbfitem\r\n7 \r\n\r\n-9\r\n"),
        write_text("ids.csv", "title,item_id\n\"A, B\",7\nC,-9\n"),
    };
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++)
        sources_assert_ids(SOURCE_AT(rows, .ids_path = paths[i]), 2, ids);
    sources_assert_unreadable(SOURCE_AT(rows, .ids_path = write_text("a", "1\n2\n3\n")),
                              "has 3 ids");
    sources_assert_unreadable(SOURCE_AT(rows, .ids_path = write_text("a", "1,234\n2,345\n")),
                              "one id a line");
    sources_assert_unreadable(SOURCE_AT(rows, .ids_path = write_text("a", "1\n2.5\n")),
                              "line 2: id");
    sources_assert_unreadable(SOURCE_AT(rows, .ids_path = rows), "ids are integers");
    sources_assert_refused(SOURCE_AT(rows, .ids_path = "../ids.txt"), STATUS_DENIED, "ids_path: ");
    sources_assert_refused(
        SOURCE_AT(write_text("a", "a 1\nb 2\n"), .ids_path = paths[0], .format = "glove"),
        STATUS_BAD_REQUEST, "of its own");
}
END_TEST

SUITE(binary_formats)
{
    tcase_add_checked_fixture(tests, files_setup, files_teardown);
    tcase_add_loop_test(tests, word2vec_is_read_with_and_without_newlines, 0, 2);
    tcase_add_test(tests, fvecs_and_fbin_are_told_apart_and_checked);
    tcase_add_loop_test(tests, a_word2vec_word_may_hold_spaces, 0, 4);
    tcase_add_loop_test(tests, short_rows_are_told_from_phrases, 0, 8);
    tcase_add_test(tests, a_phrase_may_be_longer_than_the_first_row);
    tcase_add_test(tests, a_word_that_could_end_in_two_places_is_refused);
    tcase_add_test(tests, values_that_look_like_text_are_no_phrase);
    tcase_add_test(tests, bytes_and_halves_go_by_name);
    tcase_add_test(tests, dim_tells_the_width_of_hugectr_keys);
    tcase_add_test(tests, a_hugectr_folder_is_a_sparse_table);
    tcase_add_loop_test(tests, packed_rows_keep_their_codes, 0, sizeof packed / sizeof *packed);
    tcase_add_test(tests, shards_are_found_through_their_index);
    tcase_add_test(tests, ids_come_from_another_file);
}
