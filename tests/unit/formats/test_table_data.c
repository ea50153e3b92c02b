/* Every table in the public data, apart from npy-npyio's, against what safetensors, NumPy and
 * gensim read from it. */
#include <stdlib.h>

#include "tests/support/sources.h"

/* The hashes are 64-bit FNV-1a: of array.astype("<f4").tobytes(), and of gensim's words, each with
 * a NUL after it. */
static const struct {
    struct source_options options;
    uint64_t rows;
    uint32_t dim;
    enum row_type row_type;
    uint64_t hash;
    uint64_t words_hash;
} tables[] = {
#define AT(...)                                                                                    \
    {                                                                                              \
        .trusted = true, .path = __VA_ARGS__                                                       \
    }
    {AT("model2vec/float32.safetensors"), 29528, 2, ROW_FLOAT32, 0x1b2d313108e9603f, 0},
    {AT("model2vec/float16.safetensors"), 29528, 2, ROW_FLOAT16, 0xa8335bf15fea8523, 0},
    {AT("model2vec/int8.safetensors"), 29528, 2, ROW_FLOAT32, 0x9ef53369463b33db, 0},
    {AT("model2vec/vocab-quantized.safetensors"), 128, 64, ROW_FLOAT32, 0x9f8cb6e246f436e2, 0},
    {AT("safetensors-cpp", .tensor = "weight1"), 8, 8, ROW_FLOAT32, 0xa7d04adae7e85776, 0},
    {AT("safetensors-cpp", .tensor = "weight2"), 16, 16, ROW_FLOAT32, 0x14e6ca9a17cb4955, 0},
    {AT("glove/glove.6B.100d_100.txt"), 100, 100, ROW_FLOAT32, 0x8658f831a02ce637,
     0xdc1d046e2ecf76ec},
    {AT("finalfusion/similarity.bin"), 41, 100, ROW_FLOAT32, 0xb824064daafed1ac,
     0xa301f63757732f9c},
    {AT("finalfusion/similarity.txt"), 41, 100, ROW_FLOAT32, 0xb824064daafed1ac,
     0xa301f63757732f9c},
    {AT("finalfusion/similarity.nodims"), 41, 100, ROW_FLOAT32, 0xb824064daafed1ac,
     0xa301f63757732f9c},
    {AT("fvecs/siftsmall_query.fvecs"), 100, 128, ROW_FLOAT32, 0xa25cf358b62f8c3a, 0},
    {AT("sift5k/sift-dataset-5k.tsv", .text.id_column = "none"), 5000, 129, ROW_FLOAT32,
     0x63005cea6c277990, 0},
    {AT("sift5k/sift-dataset-5k.tsv", .text.skip_columns = "129"), 5000, 128, ROW_FLOAT32,
     0xe62d4d950b61ca32, 0},
    {AT("sift5k/sift-query-3.tsv"), 3, 128, ROW_FLOAT32, 0xa671244475aa6d7b, 0},
};

static uint64_t hash_bytes(const uint8_t *bytes, size_t count)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < count; i++)
        hash = (hash ^ bytes[i]) * 0x100000001b3;
    return hash;
}

START_TEST(reads_what_the_reference_reads)
{
    struct source_options options = tables[_i].options;
    options.path = suite_data_path(options.path);
    struct source source = sources_open(options);
    ck_assert_uint_eq(source.rows, tables[_i].rows);
    ck_assert_uint_eq(source.dim, tables[_i].dim);
    ck_assert_int_eq(source.row_type, tables[_i].row_type);
    const struct row_format format = row_format_of(ROW_FLOAT32, source.dim);
    uint8_t *rows = calloc(source.rows, format.stride);
    ck_assert_ptr_nonnull(rows);
    struct status status;
    ASSERT_OK(source_read_rows(&source, 0, source.rows, format, rows, &status), &status);
    ck_assert_uint_eq(hash_bytes(rows, source.rows * format.stride), tables[_i].hash);
    free(rows);
    struct labels labels = {0};
    ck_assert(!source.has_ids && source.has_labels == (tables[_i].words_hash != 0));
    if (source.has_labels) {
        ASSERT_OK(source_take_labels(&source, &labels, &status), &status);
        ck_assert_uint_eq(hash_bytes((uint8_t *)labels.text, labels.bytes), tables[_i].words_hash);
    }
    labels_free(&labels);
    source_close(&source);
}
END_TEST

SUITE_WITH(table_data,
           .data = "model2vec/../safetensors-cpp/../glove/../finalfusion/../fvecs/../sift5k")
{
    tcase_add_checked_fixture(tests, files_setup, files_teardown);
    tcase_add_loop_test(tests, reads_what_the_reference_reads, 0, sizeof tables / sizeof *tables);
}
