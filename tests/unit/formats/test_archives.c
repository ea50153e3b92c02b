/* Compressed files and .npz archives. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/archives.h"
#include "tests/support/sources.h"

static const float values[] = {0.5F, -1.25F, 3, 40, 0.125F, -6.5F};
static const int64_t ids[] = {7, -9};

static const char *write_text(const char *text)
{
    return files_write("plain", text, strlen(text));
}

static struct source_options packed(const char *method, const char *path)
{
    return SOURCE_AT(archives_pack("packed", method, path));
}

START_TEST(each_method_holds_each_format)
{
    static const uint16_t utf16[] = u"\ufeff0.5\t-1.25\t3\r\n40\t0.125\t-6.5";
    const char *method = archives_methods[_i];
    uint32_t fbin[8] = {2, 3};
    memcpy(fbin + 2, values, sizeof values);
    sources_assert_values(packed(method, files_write("plain", fbin, sizeof fbin)), 2, 3, values);
    sources_assert_values(packed(method, files_write_table("t.npy", 2, 3, values)), 2, 3, values);
    sources_assert_values(packed(method, files_write_table("plain", 2, 3, values)), 2, 3, values);
    sources_assert_values(packed(method, files_write("plain", utf16, sizeof utf16 - 2)), 2, 3,
                          values);
    sources_assert_values(packed(method, write_text("[[0.5,-1.25,3],\n[40,0.125,-6.5]]")), 2, 3,
                          values);
    struct source_options options =
        packed(method, write_text("id,x,y,z\n7,0.5,-1.25,3\n-9,40,0.125,-6.5"));
    sources_assert_values(options, 2, 3, values);
    sources_assert_ids(options, 2, ids);
    options = packed(method, write_text("2 3\nfig 0.5 -1.25 3\nkiwi 40 0.125 -6.5\n"));
    sources_assert_values(options, 2, 3, values);
    sources_assert_words(options, "fig|kiwi");
    options = SOURCE_AT(files_write_table("t.npy", 2, 3, values),
                        .ids_path = archives_pack("ids", method, write_text("7\n-9\n")));
    sources_assert_ids(options, 2, ids);
    sources_assert_unreadable(packed(method, write_text("\n")), "it has no rows");
    sources_assert_unreadable(packed(method, write_text("1.5,2\n3,4.5\n5\n")),
                              "line 3: it has 1 field");
    sources_assert_unreadable(packed(method, write_text("{\"id\": 7}\n")), "hotrow convert");
}
END_TEST

/* Whichever byte is wrong or missing, the result is an error or the same table. But zstd's
 * checksum is optional, and libarchive writes none. */
START_TEST(damage_never_gives_other_rows)
{
    size_t bytes;
    const char *text = write_text("0.5 -1.25 3\n40 0.125 -6.5\n");
    char *data = files_read(archives_pack("packed", archives_methods[_i], text), &bytes);
    const size_t step = strcmp(archives_methods[_i], "zstd") == 0 ? 2 : 1;
    size_t refused = 0;
    for (size_t trial = 8; trial < 2 * bytes; trial += step) {
        const size_t at = trial / 2;
        data[at] = (char)(data[at] ^ trial % 2);
        const struct source_options options =
            SOURCE_AT(files_write("damaged", data, trial % 2 ? bytes : at));
        data[at] = (char)(data[at] ^ trial % 2);
        struct source source;
        struct status status;
        if (sources_try(options, &source, &status) == STATUS_OK)
            sources_assert_values(options, 2, 3, values);
        else
            refused++;
        source_close(&source);
    }
    ck_assert_uint_gt(refused, bytes / 2);
}
END_TEST

/* As bgzip and parallel compressors write them. */
START_TEST(joined_streams_are_one_file)
{
    size_t sizes[2];
    char both[512];
    const char *first = files_read(
        archives_pack("a", archives_methods[_i], write_text("0.5 -1.25 3\n40")), &sizes[0]);
    const char *second = files_read(
        archives_pack("b", archives_methods[_i], write_text(" 0.125 -6.5\n")), &sizes[1]);
    memcpy(mempcpy(both, first, sizes[0]), second, sizes[1]);
    sources_assert_values(SOURCE_AT(files_write("both", both, sizes[0] + sizes[1])), 2, 3, values);
}
END_TEST

/* It takes several steps, whose ends fall inside lines. */
START_TEST(long_text_is_parsed_as_it_is_unpacked)
{
    enum {
        ROWS = 50000,
        LINE_BYTES = 233
    };
    char *text = malloc((size_t)ROWS * LINE_BYTES + 1);
    for (int row = 0; row < ROWS; row++)
        sprintf(text + (size_t)row * LINE_BYTES, "w%06d %0215d.5 -%05d\n", row, row % 1000, row);
    struct workers *workers = workers_open(2);
    const enum row_type type = _i ? ROW_FLOAT16 : ROW_FLOAT32;
    const struct row_format format = row_format_of(type, 2);
    struct source source =
        sources_open(SOURCE_AT(archives_pack("packed", "zstd", write_text(text)),
                               .workers = _i ? workers : NULL, .row_type = {_i, type}));
    struct labels labels;
    struct status status;
    ck_assert(source.rows == ROWS && source.row_type == type && source.in_memory);
    ASSERT_OK(source_take_labels(&source, &labels, &status), &status);
    for (uint64_t row = 0; row < ROWS; row += 7) {
        uint64_t got = 0;
        uint64_t expected = 0;
        row_encode(format, (float[]){(float)(row % 1000) + 0.5F, -(float)row}, &expected);
        source_forget_rows(&source, row);
        if (source_read_rows(&source, row, 1, format, &got, &status) != STATUS_OK ||
            got != expected || strtoull(labels_name(&labels, row).start + 1, NULL, 10) != row)
            ck_abort_msg("row %d is wrong", (int)row);
    }
    labels_free(&labels);
    source_close(&source);
    text[(size_t)(ROWS - 2) * LINE_BYTES + 20] = 'x';
    sources_assert_unreadable(
        SOURCE_AT(archives_pack("packed", "zstd", write_text(text)), .workers = workers),
        "line 49999: ");
    workers_close(workers);
    free(text);
}
END_TEST

START_TEST(more_than_the_start_allows_is_refused_at_once)
{
    static const char word2vec[] = "1 1\nfig \0\0\0\x3f";
    const char *const starts[] = {files_write_table("t.npy", 2, 3, values),
                                  files_write_table("t", 2, 3, values),
                                  files_write("fbin", (uint32_t[]){1, 1, 0x3f000000}, 12),
                                  files_write("words", word2vec, sizeof word2vec - 1)};
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++)
        sources_assert_unreadable(SOURCE_AT(archives_pack_vast("vast", starts[i], "", 1)),
                                  "that its header allows");
    sources_assert_unreadable(
        SOURCE_AT(archives_pack_vast("vast", write_text("2 1\n"), "a 0.5\n", 6)),
        "more than the 2 rows");
    sources_assert_refused(
        SOURCE_AT(archives_pack_vast("vast", write_text("0.5\n"), "       \n", 8)),
        STATUS_TOO_LARGE, "mostly not a table");
    sources_assert_unreadable(SOURCE_AT(archives_pack_vast("vast", write_text("0.5\n"), "1", 1)),
                              "longer than 4 MiB");
    size_t bytes;
    const char *array = files_read(starts[0], &bytes);
    files_write("t.npy", array, bytes + 1);
    sources_assert_unreadable(SOURCE_AT(archives_zip("a", (const char *[]){"t.npy", NULL})),
                              "that its header allows");
}
END_TEST

static const char *write_array(const char *name, const char *dtype, const void *data)
{
    return files_write_npy(name, &(struct files_tensor){NULL, dtype, 1, {2}, data, false});
}

START_TEST(npz_arrays_are_picked_as_tensors)
{
    files_write_table("emb.npy", 2, 3, values);
    files_write_table("other.npy", 3, 2, values);
    write_array("ids.npy", "<i8", ids);
    write_array("norms.npy", "<f4", values);
    const char *path = archives_zip("a", (const char *[]){"norms.npy", "emb.npy", NULL});
    sources_assert_values(SOURCE_AT(path), 2, 3, values);
    sources_assert_values(SOURCE_AT(path, .format = "npz"), 2, 3, values);
    write_array("item_id.npy", "<f8", (double[]){7, 9});
    path = archives_zip("b", (const char *[]){"item_id.npy", "emb.npy", NULL});
    sources_assert_refused(SOURCE_AT(path), STATUS_BAD_REQUEST, "\"item_id\" may hold");
    path = archives_zip("b", (const char *[]){"other.npy", "ids.npy", "emb.npy", NULL});
    sources_assert_refused(SOURCE_AT(path), STATUS_BAD_REQUEST, "\"other\", \"emb\"");
    sources_assert_values(SOURCE_AT(path, .tensor = "other"), 3, 2, values);
    sources_assert_refused(SOURCE_AT(path, .tensor = "emb"), STATUS_BAD_REQUEST,
                           "\"ids\" may hold the rows' ids");
    sources_assert_values(SOURCE_AT(path, .tensor = "emb", .ids_tensor = "none"), 2, 3, values);
    sources_assert_ids(SOURCE_AT(path, .tensor = "emb", .ids_tensor = "ids"), 2, ids);
    static const char strings[] = "{'descr': '|S3', 'fortran_order': False, 'shape': (2,)}";
    files_write_npy_raw("ids.npy", 1, strings, "figa\0\0", 6);
    path = archives_zip("b", (const char *[]){"ids.npy", "emb.npy", NULL});
    sources_assert_refused(SOURCE_AT(path), STATUS_BAD_REQUEST, "may hold the rows' ids");
    sources_assert_words(SOURCE_AT(path, .ids_tensor = "ids", .keys = SOURCE_KEYS_STRING), "fig|a");
    size_t bytes;
    const char *array = files_read(files_path("emb.npy"), &bytes);
    files_write("emb.npy", array, bytes - 1);
    sources_assert_unreadable(SOURCE_AT(archives_zip("c", (const char *[]){"emb.npy", NULL})),
                              "array \"emb\": it is cut short");
}
END_TEST

START_TEST(other_zip_archives_are_named)
{
    files_make_folder("model");
    files_write("model/data.pkl", "", 0);
    files_write("[Content_Types].xml", "", 0);
    write_text("0.5\n");
    files_write("more", "", 0);
    sources_assert_unreadable(
        SOURCE_AT(archives_zip("a", (const char *[]){"model/data.pkl", "plain", NULL})),
        "a PyTorch file");
    sources_assert_unreadable(
        SOURCE_AT(archives_zip("a", (const char *[]){"[Content_Types].xml", NULL})),
        "save the table as CSV");
    sources_assert_unreadable(SOURCE_AT(archives_zip("a", (const char *[]){"plain", "more", NULL})),
                              "of 2 files, such as \"plain\"");
}
END_TEST

SUITE(archives)
{
    tcase_add_checked_fixture(tests, files_setup_in_memory, files_teardown);
    tcase_add_loop_test(tests, each_method_holds_each_format, 0, ARCHIVES_METHODS);
    tcase_add_loop_test(tests, damage_never_gives_other_rows, 0, ARCHIVES_METHODS);
    tcase_add_loop_test(tests, joined_streams_are_one_file, 0, ARCHIVES_METHODS - 1);
    tcase_add_loop_test(tests, long_text_is_parsed_as_it_is_unpacked, 0, 2);
    tcase_add_test(tests, more_than_the_start_allows_is_refused_at_once);
    tcase_add_test(tests, npz_arrays_are_picked_as_tensors);
    tcase_add_test(tests, other_zip_archives_are_named);
}
