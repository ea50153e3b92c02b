/* Gathers on a GPU, held against requests: the same bits, counts and errors. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/daemon/attached.h"
#include "tests/support/gpu/gpu.h"
#include "tests/system/attach/lookups.h"

static void start(void)
{
    attached_use_gpu();
    attached_start_daemon(&daemon_shared, NULL);
}

static void stop(void)
{
    daemon_shared_stop();
    attached_use_host();
}

static void create_numbered(uint64_t rows, uint64_t dim, const char *row_type)
{
    int64_t *ids = calloc(rows, sizeof *ids);
    float *values = calloc(rows * dim, sizeof *values);
    for (uint64_t i = 0; i < rows * dim; i++) {
        ids[i / dim] = (int64_t)(i / dim);
        values[i] = (float)(i % 1009) / 7;
    }
    CLIENT_CALL(create, .table = "t", .rows = rows, .dim = dim, .options.row_type = row_type);
    CLIENT_CALL(update, .table = "t", .ids = hotrow_vector(HOTROW_INT64, ids, rows),
                .values = hotrow_matrix(HOTROW_FLOAT32, values, rows, dim));
    free(ids);
    free(values);
}

/* More features than a launch takes, more parts than a block scans at once, more bags than a tile,
 * and rows that are wider than a warp. */
START_TEST(large_batches_give_the_bits_of_a_request)
{
    static const struct {
        uint64_t features, parts, bags, dim;
    } shapes[] = {{70, 300, 2, 8}, {70, 0, 3, 8},  {2, 2, 2100, 8},
                  {1, 0, 4200, 8}, {2, 2, 3, 264}, {2, 2, 3, 520}};
    const uint64_t count = shapes[_i].features, parts = shapes[_i].parts, bags = shapes[_i].bags;
    const uint64_t columns = count * shapes[_i].dim, length_count = (parts ? parts : 1) * bags;
    static int32_t lengths[4200], ids[20000];
    struct hotrow_feature features[70];
    uint64_t id_count = 0;
    create_numbered(500, shapes[_i].dim, "float16");
    for (uint64_t bag = 0; bag < length_count; bag++)
        id_count += (uint64_t)(lengths[bag] = bag == 1 ? 150 : (int32_t)(bag * 7 % 4));
    for (uint64_t i = 0; i < id_count; i++)
        ids[i] = (int32_t)(i * 31 % 500);
    const struct hotrow_jagged jagged = {.ids = hotrow_vector(HOTROW_INT32, ids, id_count),
                                         .lengths =
                                             hotrow_vector(HOTROW_INT32, lengths, length_count),
                                         .parts = parts};
    for (uint64_t i = 0; i < count; i++) {
        features[i] = (struct hotrow_feature){.table = "t", .pool = HOTROW_POOL_SUM + i % 3};
        features[i].has_part = parts > 0;
        features[i].part = parts ? (int64_t)(parts - 1 - i * parts / count) : 0;
        features[i].ids = parts ? features[i].ids : jagged.ids;
        features[i].lengths = parts ? features[i].lengths : jagged.lengths;
    }
    float *rows = calloc(bags * columns + 1, sizeof *rows);
    struct hotrow_view *view = attached_open(NAMES("t"));
#define BATCH                                                                                      \
    .features = features, .feature_count = count, .jagged = parts ? &jagged : NULL, .concat = true
    ck_assert_msg(attached_gather(
                      view, CLIENT_ARGS(gather, BATCH,
                                        .outputs = &(struct hotrow_output){rows, bags, columns})) ==
                      HOTROW_OK,
                  "%s", hotrow_view_message());
    CLIENT_CALL(lookup, BATCH);
    ck_assert(memcmp(rows, test_reply->lookup->outputs[0].data, bags * columns * sizeof *rows) ==
              0);
    hotrow_detach(view);
    free(rows);
}
END_TEST

START_TEST(a_fault_makes_its_own_feature_nan_and_is_reported_once)
{
    attached_create("t", 10, 2, 7);
    struct hotrow_view *view = attached_open(NAMES("t"));
    int64_t *ids = gpu_alloc_pinned(4 * sizeof *ids);
    float(*rows)[4] = gpu_alloc_pinned(2 * sizeof *rows);
    memcpy(ids, (int64_t[]){1, 2, 3, 10}, 4 * sizeof *ids);
    const struct hotrow_feature features[] = {
        {.table = "t", .ids = hotrow_vector(HOTROW_INT64, ids, 2)},
        {.table = "t", .ids = hotrow_vector(HOTROW_INT64, ids + 2, 2)}};
    struct hotrow_gather_args args = {.features = features,
                                      .feature_count = 2,
                                      .concat = true,
                                      .outputs = &(struct hotrow_output){rows, 2, 4}};
    for (int64_t bad = 10; bad < 12; bad++) {
        ids[3] = bad;
        ck_assert_int_eq(hotrow_gather(view, &args, NULL), HOTROW_OK);
        gpu_wait(NULL);
        for (int i = 0; i < 8; i++)
            ck_assert(i % 4 < 2 ? rows[i / 4][i % 4] == 7 : isnan(rows[i / 4][i % 4]));
    }
    args.wait = true;
    ids[3] = 9;
    ck_assert_int_eq(hotrow_gather(view, &args, NULL), HOTROW_OK);
    ck_assert_int_eq(hotrow_view_status(view, NULL), HOTROW_OK);
    ck_assert_int_eq(hotrow_view_check(view), HOTROW_OUT_OF_BOUNDS);
    ck_assert_str_eq(hotrow_view_message(),
                     "features[1].ids[1] is 10, but table \"t\" has ids 0 to 9");
    ids[3] = -2;
    ck_assert_int_eq(hotrow_gather(view, &args, NULL), HOTROW_OUT_OF_BOUNDS);
    ck_assert_int_eq(hotrow_view_check(view), HOTROW_OK);

    void *stream = gpu_stream_open();
    gpu_capture_begin(stream);
    ck_assert_int_eq(hotrow_gather(view, &args, stream), HOTROW_BAD_REQUEST);
    gpu_graph_free(gpu_capture_end(stream));
    args.gathered = &(struct hotrow_gathered){0};
    ck_assert_int_eq(hotrow_gather(view, &args, stream), HOTROW_BAD_REQUEST);
    gpu_stream_close(stream);
    hotrow_detach(view);
    gpu_free_pinned(ids);
    gpu_free_pinned(rows);
}
END_TEST

SUITE_WITH(attach_gpu_lookups, .skip_reason = attached_gpu_skip_reason)
{
    tcase_add_unchecked_fixture(tests, start, stop);
    attach_lookups_add_shared(tests, !HOTROW_HAS_CUDA);
    tcase_add_loop_test(tests, large_batches_give_the_bits_of_a_request, 0, 6);
    tcase_add_test(tests, a_fault_makes_its_own_feature_nan_and_is_reported_once);
}
