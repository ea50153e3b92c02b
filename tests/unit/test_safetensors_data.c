/* The tables of model2vec and safetensors-cpp, against what the safetensors package reads. */
#include <stdlib.h>

#include "tests/support/sources.h"

static const struct {
    const char *file;
    const char *tensor;
    uint64_t rows;
    uint32_t dim;
    enum row_type row_type;
    uint64_t hash; /* 64-bit FNV-1a of safetensors.numpy's array.astype("<f4").tobytes() */
} tables[] = {
    {"model2vec/float32.safetensors", NULL, 29528, 2, ROW_FLOAT32, 0x1b2d313108e9603f},
    {"model2vec/float16.safetensors", NULL, 29528, 2, ROW_FLOAT16, 0xa8335bf15fea8523},
    {"model2vec/int8.safetensors", NULL, 29528, 2, ROW_FLOAT32, 0x9ef53369463b33db},
    {"model2vec/vocab-quantized.safetensors", NULL, 128, 64, ROW_FLOAT32, 0x9f8cb6e246f436e2},
    {"safetensors-cpp/model.safetensors", "weight1", 8, 8, ROW_FLOAT32, 0xa7d04adae7e85776},
    {"safetensors-cpp/model.safetensors", "weight2", 16, 16, ROW_FLOAT32, 0x14e6ca9a17cb4955},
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
    struct source source = sources_open(
        SOURCE_AT(suite_data_path(tables[_i].file), .tensor = tables[_i].tensor, .trusted = true));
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
    source_close(&source);
}
END_TEST

SUITE_WITH(safetensors_data, .data = "model2vec/../safetensors-cpp") /* both folders */
{
    tcase_add_checked_fixture(tests, files_setup, files_teardown);
    tcase_add_loop_test(tests, reads_what_the_reference_reads, 0, sizeof tables / sizeof *tables);
}
