/* 5,000 SIFT vectors, through the socket, against the neighbours that NGT publishes for them.
 * The data is Yahoo Japan's, from yahoojapan/NGT (Apache-2.0). */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clients/cli/input/numbers.h"
#include "tests/support/daemon/client.h"
#include "tests/support/daemon/daemon.h"
#include "tests/support/files.h"

enum {
    ROWS = 5000,
    DIM = 128,
    K = 20,
};

/* Counted from 1. */
static const int64_t published[K] = {3031, 4079, 3164, 3718, 157,  2422, 1313, 379,  3521, 2594,
                                     4627, 2159, 3519, 1764, 4400, 2717, 3168, 4236, 4700, 679};
static const double first_distance = 239.332;

static float *read_vectors(const char *name, size_t rows, size_t columns)
{
    char source[1024];
    snprintf(source, sizeof source, "@%s", suite_data_path(name));
    struct numbers numbers;
    struct status status;
    ASSERT_OK(numbers_read(source, NUMBERS_VECTORS, &numbers, &status), &status);
    ck_assert(numbers.rows == rows && numbers.count == rows * columns);
    return numbers.data;
}

static const char *write_table(void)
{
    float *values = read_vectors("sift5k/sift-dataset-5k.tsv", ROWS, DIM + 1);
    for (size_t row = 0; row < ROWS; row++) /* The last column is a label. */
        memmove(values + row * DIM, values + row * (DIM + 1), DIM * sizeof *values);
    const char *path = files_write_table("sift.safetensors", ROWS, DIM, values);
    free(values);
    return path;
}

static void expect_published(const char *table, struct hotrow_tensor queries)
{
    CLIENT_CALL(topk, .table = table, .k = K, .metric = HOTROW_METRIC_L2, .queries = queries);
    const int64_t *ids = test_reply->topk->ids.data;
    for (int rank = 0; rank < K; rank++)
        ck_assert_msg(ids[rank] + 1 == published[rank], "%s: rank %d is row %ld", table, rank,
                      (long)ids[rank] + 1);
    ck_assert_double_eq_tol(sqrt(hotrow_tensor_value(&test_reply->topk->scores, 0)), first_distance,
                            0.001);
}

START_TEST(l2_gives_the_published_neighbours)
{
    static const struct hotrow_load_args loads[] = {
        {.table = "resident32", .options = {.row_type = "float32", .placement = "resident"}},
        {.table = "resident16", .options = {.row_type = "float16", .placement = "resident"}},
        {.table = "cached32", .options = {.row_type = "float32", .cache_rows = 256}},
        {.table = "cached16", .options = {.row_type = "float16", .cache_rows = 256}},
    };
    struct daemon server = {0};
    daemon_start(&server, (const char *[]){"--data-root", files_folder(), NULL});
    client_open(server.socket);
    const char *path = write_table();
    float *queries = read_vectors("sift5k/sift-query-3.tsv", 3, DIM);
    for (size_t i = 0; i < sizeof loads / sizeof *loads; i++) {
        struct hotrow_load_args load = loads[i];
        load.path = path;
        CLIENT_OK(hotrow_load(test_client, &load, client_next_reply()));
        ck_assert(test_reply->write->rows == ROWS && test_reply->write->dim == DIM);
        expect_published(load.table, hotrow_vector(HOTROW_FLOAT32, queries, DIM));
        expect_published(load.table, hotrow_matrix(HOTROW_FLOAT32, queries, 3, DIM));
    }
    free(queries);
    client_close();
    daemon_stop(&server);
}
END_TEST

SUITE_WITH(client_sift, .data = "sift5k")
{
    tcase_add_checked_fixture(tests, files_setup, files_teardown);
    tcase_add_test(tests, l2_gives_the_published_neighbours);
}
