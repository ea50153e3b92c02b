/* Quantised tables as TorchRec saves them, and the tables of its checkpoints. The Python tests load
 * files that TorchRec itself has made. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "tests/support/sources.h"

#define TABLE "m.embedding_bags.t.weight"
#define DIM(value) .dim = {true, (value)}

/* Scale 0.5 and bias -1, then scale 2 and bias 1. */
static const uint16_t scales[] = {0x3800, 0x4000};
static const uint16_t biases[] = {0xbc00, 0x3c00};
static const char padded[2][16] = {"\0\x38\0\xbc\x21\xf0", "\0\x40\0\x3c\x01\x02"};
static const float bytes[] = {15.5F, 119, 3, 5};
static const float nibbles[] = {-0.5F, 0, -1, 6.5F, 3, 1, 5, 1};

static const char *write_bytes(const void *data, uint64_t width)
{
    return files_write_safetensors(
        "a", &(struct files_tensor){TABLE, "U8", 2, {2, width}, data, false}, 1);
}

START_TEST(padded_rows_need_packing_and_dim)
{
    const char *path = write_bytes(padded, 16);
    sources_assert_refused(SOURCE_AT(path), STATUS_BAD_REQUEST, "set packing");
    sources_assert_unreadable(SOURCE_AT(path, .packing = PACKING_FBGEMM_INT8), "give dim");
    sources_assert_values(SOURCE_AT(path, .packing = PACKING_FBGEMM_INT8, DIM(2)), 2, 2, bytes);
    sources_assert_values(SOURCE_AT(path, .packing = PACKING_FBGEMM_INT4, DIM(4)), 2, 4, nibbles);
    sources_assert_values(SOURCE_AT(path, .packing = PACKING_FBGEMM_FLOAT16, DIM(3)), 2, 3,
                          (float[]){0.5F, -1, -8456, 2, 1, 0x201p-24F});
    sources_assert_unreadable(SOURCE_AT(path, .packing = PACKING_FBGEMM_INT8, DIM(1)),
                              "row 0 has values past dim 1");
    sources_assert_unreadable(SOURCE_AT(path, .packing = PACKING_FBGEMM_INT8, DIM(13)), "needs 17");
    sources_assert_unreadable(SOURCE_AT(path, .packing = PACKING_TORCH_INT8, DIM(2)), "needs 10");
}
END_TEST

START_TEST(scales_may_lie_apart)
{
    struct files_tensor tensors[] = {{TABLE, "U8", 2, {2, 2}, "\x21\xf0\x01\x02", false},
                                     {TABLE "_qscale", "F16", 2, {2, 1}, scales, false},
                                     {TABLE "_qbias", "U8", 2, {2, 2}, biases, false}};
    const char *path = files_write_safetensors("a", tensors, 3);
    sources_assert_refused(SOURCE_AT(path), STATUS_BAD_REQUEST, "set packing");
    sources_assert_refused(SOURCE_AT(path, .packing = PACKING_FBGEMM_FLOAT16), STATUS_BAD_REQUEST,
                           "lie apart");
    sources_assert_values(SOURCE_AT(path, .packing = PACKING_FBGEMM_INT8), 2, 2, bytes);
    sources_assert_values(SOURCE_AT(path, .packing = PACKING_FBGEMM_INT4, DIM(4)), 2, 4, nibbles);

    static const char index[] = "{\"weight_map\": {\"" TABLE "\": \"a\", \"" TABLE
                                "_qscale\": \"a\", \"" TABLE "_qbias\": \"b\"}}";
    files_write_safetensors("a", tensors, 2);
    files_write_safetensors("b", tensors + 2, 1);
    sources_assert_unreadable(SOURCE_AT(path, .packing = PACKING_FBGEMM_INT8), "needs both");
    sources_assert_values(SOURCE_AT(files_write("index", index, strlen(index)), .tensor = TABLE,
                                    .packing = PACKING_FBGEMM_INT8),
                          2, 2, bytes);
}
END_TEST

START_TEST(a_scale_or_bias_must_be_finite)
{
    float rows[2][3] = {{0, 1, 1}, {0, 1, 1}};
    rows[1][1 + _i] = _i ? NAN : INFINITY;
    struct source_options options =
        SOURCE_AT(write_bytes(rows, sizeof *rows), .packing = PACKING_TORCH_INT8);
    sources_assert_unreadable(options, "row 1 has scale");
    struct source source = sources_open(options);
    struct status status;
    ck_assert_int_eq(source_read_rows(&source, 0, 2, row_format_of(ROW_INT8, 4), rows, &status),
                     STATUS_BAD_FILE);
    source_close(&source);
    options = SOURCE_AT(
        write_bytes(_i ? "\0\x38\0\xfc\1\0\x38\0\x38\1" : "\0\x7e\0\x38\1\0\x38\0\x38\1", 5),
        .packing = PACKING_FBGEMM_INT8);
    sources_assert_unreadable(options, "row 0 has scale");
}
END_TEST

START_TEST(all_accounts_for_every_matrix)
{
    static const char *const names[] = {"a.embedding_bags.id.weight",
                                        "b.embedding_bags.id.weight",
                                        "b.embedding_bags.tag.weight",
                                        "b.embedding_bags.tag.weight_qbias",
                                        "b.embedding_bags.tag.weight_qscale",
                                        "history.embeddings.id.weight",
                                        "top.0.weight"};
    struct files_tensor tensors[7];
    for (size_t i = 0; i < 7; i++)
        tensors[i] = (struct files_tensor){names[i], "F16", 2, {2, 1}, scales, false};
    struct arena arena = {0};
    struct source_list list = {.arena = &arena};
    struct status status;
    ASSERT_OK(
        source_list_tables(&SOURCE_AT(files_write_safetensors("a", tensors, 7), .trusted = true),
                           &list, &status),
        &status);
    char text[256] = "";
    for (size_t i = 0; i < list.count; i++)
        sprintf(strchr(text, '\0'), "%s ", list.tables[i].name);
    ck_assert_str_eq(text, "a.embedding_bags.id b.embedding_bags.id tag history.embeddings.id ");
    ck_assert_str_eq(list.skipped, "top.0.weight");
    arena_clear(&arena);
}
END_TEST

SUITE(quantised)
{
    tcase_add_checked_fixture(tests, files_setup, files_teardown);
    tcase_add_test(tests, padded_rows_need_packing_and_dim);
    tcase_add_test(tests, scales_may_lie_apart);
    tcase_add_loop_test(tests, a_scale_or_bias_must_be_finite, 0, 2);
    tcase_add_test(tests, all_accounts_for_every_matrix);
}
