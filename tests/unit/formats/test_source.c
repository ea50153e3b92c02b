/* What holds for every format: recognition, conversion to each row type, and damage. */
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/half.h"
#include "common/base/memory/host_memory.h"
#include "common/base/workers.h"
#include "protocol/limits.h"
#include "tests/support/random.h"
#include "tests/support/sources.h"

static const char *const names[] = {"t.npy", "t.safetensors"};
static const float six[] = {0, 1, 2, 3, 4, 5};

START_TEST(recognises_by_content)
{
    size_t bytes;
    const void *data = files_read(files_write_table(names[_i], 2, 3, six), &bytes);
    const char *misnamed = files_write(names[!_i], data, bytes);
    sources_assert_values(SOURCE_AT(misnamed), 2, 3, six);
    sources_assert_values(SOURCE_AT(misnamed, .format = names[_i] + 2), 2, 3, six);
    sources_assert_refused(SOURCE_AT(misnamed, .format = names[!_i] + 2), STATUS_BAD_FILE,
                           "not those of format");
    sources_assert_refused(SOURCE_AT(misnamed, .format = "pickle"), STATUS_BAD_REQUEST,
                           "format \"pickle\" is unknown; the formats are npy, safetensors");
}
END_TEST

static const char *const strangers[][2] = {
    {"", "file \"t\": it is empty"},
    {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
    {"PK\3\4", "zip"},
    {"PAR1\x15", "a Parquet file; give it to python -m hotrow convert"},
    {"ARROW1", "an Arrow file"},
    {"<!DOCTYPE html>", "a web page"},
    {"{\"id\":1}\n{\"id\":2}\n", "python -m hotrow convert"},
    {"\x1f\x8b\x08", "gzip"},
    {"\3757zXZ", "xz"},
    {"{\"rows\":{}}", "weight_map"},
    {"\1\2\3\4\5\6\7\10\11", "no known format"},
};

START_TEST(says_what_another_file_is)
{
    files_write("t", strangers[_i][0], strlen(strangers[_i][0]));
    sources_assert_refused(SOURCE_AT("t"), STATUS_BAD_FILE, strangers[_i][1]);
}
END_TEST

START_TEST(holds_dim_to_its_limits)
{
    static const float zeros[LIMIT_DIM + 1];
    sources_assert_values(SOURCE_AT(files_write_table(names[_i], 1, LIMIT_DIM, zeros)), 1,
                          LIMIT_DIM, zeros);
    files_write_table(names[_i], 1, LIMIT_DIM + 1, zeros);
    sources_assert_refused(SOURCE_AT(names[_i]), STATUS_TOO_LARGE, "dim is 16385");
    files_write_table(names[_i], 5, 0, zeros);
    sources_assert_refused(SOURCE_AT(names[_i]), STATUS_BAD_FILE, "[5, 0]");
}
END_TEST

enum {
    PARTS = 3,
};

struct reading {
    struct source source;
    struct row_format format;
    uint64_t bounds[PARTS + 1];
    char *rows;
    enum status_code codes[PARTS];
    struct status statuses[PARTS];
};

static void read_part(void *context, uint64_t part, uint64_t end, unsigned slot)
{
    (void)end, (void)slot;
    struct reading *reading = context;
    const uint64_t first = reading->bounds[part];
    reading->codes[part] = source_read_rows(
        &reading->source, first, reading->bounds[part + 1] - first, reading->format,
        reading->rows + first * reading->format.stride, &reading->statuses[part]);
}

/* Reads the file in uneven parts, all at once, as each row type. */
static void assert_converts(const char *path, uint64_t rows, uint32_t dim, const float *values)
{
    struct workers *workers = workers_open(PARTS);
    struct reading reading = {.source = sources_open(SOURCE_AT(path)),
                              .bounds = {0, 1, rows - 2, rows}};
    for (enum row_type type = 0; type < ROW_TYPE_COUNT; type++) {
        reading.format = row_format_of(type, dim);
        const uint64_t stride = reading.format.stride;
        reading.rows = malloc((rows + 1) * stride);
        ck_assert_ptr_nonnull(reading.rows);
        workers_run(workers, PARTS, 1, read_part, &reading);
        for (size_t part = 0; part < PARTS; part++)
            ASSERT_OK(reading.codes[part], &reading.statuses[part]);
        char *expected = reading.rows + rows * stride;
        for (size_t row = 0; row < rows; row++)
            if (row_encode(reading.format, values + row * dim, expected) >= 0 ||
                memcmp(reading.rows + row * stride, expected, stride) != 0)
                ck_abort_msg("row %zu differs as %s", row, row_type_names[type]);
        free(reading.rows);
    }
    source_close(&reading.source);
    workers_close(workers);
}

/* Each needs more than one block. */
static const struct files_tensor layouts[] = {
    {.dtype = "<f4", .shape = {70000, 1}},
    {.dtype = "<f4", .shape = {70000, 1}, .fortran_order = true},
    {.dtype = "<f2", .shape = {30000, 3}},
    {.dtype = ">f2", .shape = {1000, 100}},
    {.dtype = "<f4", .shape = {40, 4100}},
    {.dtype = "<f2", .shape = {1100, 1025}, .fortran_order = true},
};

START_TEST(converts_to_every_row_type)
{
    struct files_tensor tensor = layouts[_i];
    const uint64_t rows = tensor.shape[0];
    const uint64_t dim = tensor.shape[1];
    float *values = calloc(2 * rows * dim, sizeof *values);
    ck_assert_ptr_nonnull(values);
    void *data = values + rows * dim;
    uint64_t seed = 1;
    for (uint64_t i = 0; i < rows * dim; i++) {
        const uint16_t half = float16_narrow(random_float(&seed));
        const uint64_t at = tensor.fortran_order ? i % dim * rows + i / dim : i;
        values[i] = float16_widen(half);
        if (tensor.dtype[2] == '4')
            ((float *)data)[at] = values[i];
        else
            ((uint16_t *)data)[at] = tensor.dtype[0] == '>' ? __builtin_bswap16(half) : half;
    }
    tensor.rank = 2;
    tensor.data = data;
    assert_converts(files_write_npy("t", &tensor), rows, (uint32_t)dim, values);
    free(values);
}
END_TEST

static void assert_read_fails(const struct source *source, enum row_type type, const char *words)
{
    float rows[16];
    struct status status;
    ck_assert_int_eq(source_read_rows(source, 1, source->rows - 1, row_format_of(type, source->dim),
                                      rows, &status),
                     STATUS_BAD_FILE);
    ck_assert_msg(strstr(status.message, words), "%s", status.message);
}

static const struct {
    double value;
    bool fortran_order;
    enum row_type type;
    const char *words;
} misfits[] = {
    {-1e39, false, ROW_FLOAT32, "file \"t\": row 2, column 0 is -1e+39, which float32 cannot hold"},
    {1e39, true, ROW_BFLOAT16, "row 1, column 1 is 1e+39"},
    {65520, false, ROW_FLOAT16, "row 2, column 0 is 65520, which float16 cannot hold"},
    {65520, true, ROW_FLOAT16, "row 1, column 1 is 65520"},
    {INFINITY, false, ROW_INT8, "row 2, column 0 is inf, which int8 cannot hold"},
    {NAN, false, ROW_INT4, "row 2, column 0 is nan"},
};

START_TEST(refuses_a_value_that_the_row_type_cannot_hold)
{
    const double data[] = {0, 1, 2, 3, misfits[_i].value, 5};
    files_write_npy(
        "t", &(struct files_tensor){NULL, "<f8", 2, {3, 2}, data, misfits[_i].fortran_order});
    struct source source = sources_open(SOURCE_AT("t"));
    assert_read_fails(&source, misfits[_i].type, misfits[_i].words);
    source_close(&source);
}
END_TEST

START_TEST(keeps_infinity_and_nan)
{
    const double data[] = {INFINITY, -INFINITY, NAN};
    files_write_npy("t", &(struct files_tensor){NULL, "<f8", 2, {1, 3}, data, false});
    sources_assert_values(SOURCE_AT("t"), 1, 3, (const float[]){INFINITY, -INFINITY, NAN});
}
END_TEST

START_TEST(reads_past_four_gibibytes)
{
    const uint64_t rows = (UINT64_C(1) << 32) + 5;
    const char *path = files_write_npy_raw(
        "t", 1, "{'descr': '<f4', 'fortran_order': False, 'shape': (4294967301, 1)}", NULL, 0);
    const int descriptor = open(path, O_WRONLY);
    ck_assert_int_gt(lseek(descriptor, (off_t)(rows * sizeof(float) - sizeof six), SEEK_END), 0);
    ck_assert_int_eq(write(descriptor, six, sizeof six), sizeof six);
    close(descriptor);

    struct source source = sources_open(SOURCE_AT("t"));
    ck_assert_uint_eq(source.rows, rows);
    for (enum row_type type = ROW_FLOAT32; type <= ROW_FLOAT16; type++) {
        float row;
        float value;
        struct status status;
        ASSERT_OK(source_read_rows(&source, rows - 2, 1, row_format_of(type, 1), &row, &status),
                  &status);
        row_decode(row_format_of(type, 1), &row, &value);
        ck_assert_float_eq(value, 4);
    }
    source_close(&source);
}
END_TEST

START_TEST(notices_a_file_that_changes_while_it_is_read)
{
    const char *path = files_write_table(names[_i], 2, 3, six);
    ck_assert_int_eq(utimensat(AT_FDCWD, path, (struct timespec[2]){{0}}, 0), 0);
    struct source source = sources_open(SOURCE_AT(path));
    files_write_table(names[_i], 2, 3, (const float[6]){9});
    assert_read_fails(&source, ROW_FLOAT32, "changed while it was being read");
    ck_assert_int_eq(truncate(path, 20), 0);
    assert_read_fails(&source, ROW_FLOAT32, "cut short");
    assert_read_fails(&source, ROW_FLOAT16, "cut short");
    source_close(&source);
}
END_TEST

START_TEST(reads_on_when_another_file_is_renamed_over_it)
{
    struct source source = sources_open(SOURCE_AT(files_write_table("t", 2, 3, six)));
    ck_assert_int_eq(rename(files_write("new", "", 0), files_path("t")), 0);
    float rows[6];
    struct status status;
    ASSERT_OK(source_read_rows(&source, 0, 2, row_format_of(ROW_FLOAT32, 3), rows, &status),
              &status);
    ck_assert_mem_eq(rows, six, sizeof six);
    source_close(&source);
}
END_TEST

START_TEST(refuses_every_truncation)
{
    size_t bytes;
    const char *path = files_write_table(names[_i], 2, 3, six);
    files_read(path, &bytes);
    host_memory_account(); /* Its files stay open. */
    const int free_descriptor = dup(0);
    close(free_descriptor);
    while (bytes-- > 0) {
        ck_assert_int_eq(truncate(path, (off_t)bytes), 0);
        sources_assert_refused(SOURCE_AT(path), STATUS_BAD_FILE, names[_i]);
    }
    ck_assert_int_eq(fcntl(free_descriptor, F_GETFD), -1);
}
END_TEST

/* Flips may leave a valid header, with another name or dtype, but it must still fit the data. */
START_TEST(survives_flipped_bits)
{
    size_t bytes;
    const uint8_t *clean = files_read(files_write_table(names[_i], 2, 3, six), &bytes);
    uint64_t seed = 2;
    unsigned refused = 0;
    for (unsigned round = 0; round < 3000; round++) {
        uint8_t data[256];
        memcpy(data, clean, bytes);
        for (unsigned flip = 0; flip <= round % 3; flip++)
            data[random_below(&seed, bytes - sizeof six)] ^= 1U << random_below(&seed, 8);
        struct source source;
        struct status status;
        unlink(files_path("t")); /* Some file systems flush a file that is written over. */
        if (sources_try(SOURCE_AT(files_write("t", data, bytes)), &source, &status) != STATUS_OK) {
            ck_assert_int_eq(status.code, STATUS_BAD_FILE);
            refused++;
            continue;
        }
        ck_assert_uint_eq(source.rows * source.dim, 6);
        float rows[6];
        const struct row_format format = row_format_of(ROW_FLOAT32, source.dim);
        ASSERT_OK(source_read_rows(&source, 0, source.rows, format, rows, &status), &status);
        source_close(&source);
    }
    ck_assert_uint_gt(refused, 2500);
}
END_TEST

SUITE(source)
{
    tcase_add_checked_fixture(tests, files_setup, files_teardown);
    tcase_add_loop_test(tests, recognises_by_content, 0, 2);
    tcase_add_loop_test(tests, says_what_another_file_is, 0, sizeof strangers / sizeof *strangers);
    tcase_add_loop_test(tests, holds_dim_to_its_limits, 0, 2);
    tcase_add_loop_test(tests, converts_to_every_row_type, 0, sizeof layouts / sizeof *layouts);
    tcase_add_loop_test(tests, refuses_a_value_that_the_row_type_cannot_hold, 0,
                        sizeof misfits / sizeof *misfits);
    tcase_add_test(tests, keeps_infinity_and_nan);
    tcase_add_test(tests, reads_past_four_gibibytes);
    tcase_add_loop_test(tests, notices_a_file_that_changes_while_it_is_read, 0, 2);
    tcase_add_test(tests, reads_on_when_another_file_is_renamed_over_it);
    tcase_add_loop_test(tests, refuses_every_truncation, 0, 2);
    tcase_add_loop_test(tests, survives_flipped_bits, 0, 2);
}
