/* Every call of libhotrow, against a real daemon. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/memory/host_memory.h"
#include "protocol/limits.h"
#include "tests/support/daemon/client.h"
#include "tests/support/daemon/daemon.h"

/* A table of ten rows, in which row i is (i, 10 - i). */
static uint64_t make_table(const char *name, uint64_t cache_rows)
{
    CLIENT_CALL(create, .table = name, .dim = 2, .rows = 10, .options.cache_rows = cache_rows);
    const uint64_t generation = test_reply->write->generation;
    float values[10][2];
    for (int i = 0; i < 10; i++) {
        values[i][0] = (float)i;
        values[i][1] = (float)(10 - i);
    }
    const struct hotrow_tensor ids = CLIENT_IDS(0, 1, 2, 3, 4, 5, 6, 7, 8, 9);
    CLIENT_CALL(update, .table = name, .ids = ids, .tags = ids,
                .values = hotrow_matrix(HOTROW_FLOAT32, values, 10, 2));
    return generation;
}

START_TEST(hello_reports_every_limit)
{
    CLIENT_OK(hotrow_hello(test_client, client_next_reply()));
    const struct hotrow_hello_result *hello = test_reply->hello;
    ck_assert_uint_eq(hello->protocol, PROTOCOL_VERSION);
    ck_assert_str_eq(hello->version, hotrow_version());
    ck_assert_str_eq(hello->backend, suite_backend_name());
    ck_assert_str_ne(hello->device, "");
    ck_assert_str_eq(hello->route, "auto");
    ck_assert_str_eq(hello->role, "admin");
    ck_assert_int_eq(strcmp(hello->gpu_sharing, "none") == 0, strcmp(hello->backend, "cpu") == 0);
    const struct limits limits = limits_default();
    const struct hotrow_limits expected = {limits.message_bytes,
                                           limits.nesting,
                                           limits.reply_bytes,
                                           limits.ids,
                                           LIMIT_DIM,
                                           limits.k,
                                           limits.tables,
                                           limits.connections,
                                           limits.tickets,
                                           limits.ticket_timeout_ms,
                                           limits.buffers,
                                           limits.buffer_bytes,
                                           host_memory_limit() / 4,
                                           host_memory_limit() / 8,
                                           limits.ids + 65536,
                                           limits.lookup_values,
                                           LIMIT_FEATURES,
                                           limits.message_timeout_ms,
                                           limits.stall_timeout_ms,
                                           LIMIT_SOURCES};
    ck_assert_mem_eq(hello->limits, &expected, sizeof expected);
}
END_TEST

START_TEST(a_table_is_listed_until_it_is_dropped)
{
    const uint64_t generation = make_table("a_listed", 0);
    ck_assert_uint_ne(generation, 0);
    const uint64_t version = test_reply->write->version;
    CLIENT_OK(hotrow_tables(test_client, client_next_reply()));
    const struct hotrow_table *table = test_reply->tables->tables[0];
    ck_assert_str_eq(table->name, "a_listed");
    ck_assert(table->rows == 10 && table->dim == 2 && table->version == version &&
              table->generation == generation);
    ck_assert_str_eq(table->keys, "dense");
    ck_assert_str_eq(table->row_type, "float32");
    ck_assert_str_eq(table->placement, "resident");

    struct hotrow_drop_args drop = {.table = "a_listed", .if_generation = generation + 1};
    CLIENT_FAILS(hotrow_drop(test_client, &drop, NULL), HOTROW_CONFLICT, "generation");
    drop.if_generation = generation;
    CLIENT_OK(hotrow_drop(test_client, &drop, NULL));
    CLIENT_FAILS(hotrow_drop(test_client, &drop, NULL), HOTROW_NOT_FOUND, "a_listed");
}
END_TEST

START_TEST(a_temporary_table_outlasts_its_connection_only_if_it_is_renamed)
{
    CLIENT_CALL(create, .table = "left", .dim = 1, .rows = 2, .options.temporary = true);
    CLIENT_CALL(create, .table = "upload", .dim = 1, .sparse = true, .options.temporary = true);
    const uint64_t generation = test_reply->write->generation;
    CLIENT_CALL(update, .table = "upload", .ids = CLIENT_IDS(7, 8), .tags = CLIENT_IDS(1, 1));
    ck_assert_uint_eq(test_reply->write->missing, 2);
    CLIENT_OK(hotrow_tables(test_client, client_next_reply()));
    size_t temporary = 0;
    for (size_t i = 0; i < test_reply->tables->table_count; i++)
        temporary += test_reply->tables->tables[i]->temporary;
    ck_assert_uint_eq(temporary, 2);

    CLIENT_CALL(rename, .tables = &(struct hotrow_renaming){"upload", "shown"}, .table_count = 1);
    ck_assert_uint_eq(test_reply->write->table_count, 1);
    ck_assert_str_eq(test_reply->write->tables[0]->name, "shown");
    ck_assert_uint_eq(test_reply->write->tables[0]->generation, generation);
    client_close();
    client_open_shared();
    CLIENT_FAILS(hotrow_drop(test_client, CLIENT_ARGS(drop, .table = "left"), NULL),
                 HOTROW_NOT_FOUND, "left");
    CLIENT_CALL(drop, .table = "shown", .if_generation = generation);
}
END_TEST

START_TEST(features_pool_tile_and_concatenate)
{
    make_table("pooled", 0);
    struct hotrow_feature features[] = {
        {.table = "pooled",
         .ids = CLIENT_IDS(1, 2, 3),
         .lengths = CLIENT_IDS(2, 1),
         .weights = CLIENT_FLOATS(1, 2, 0.5F),
         .pool = HOTROW_POOL_SUM},
        {.table = "pooled", .ids = CLIENT_LIST(HOTROW_INT32, int32_t, 4), .tile = true},
    };
    CLIENT_CALL(lookup, .features = features, .feature_count = 2, .batch = 2, .concat = true,
                .dtype = HOTROW_FLOAT16);
    ck_assert(test_reply->lookup->output_count == 1 && test_reply->lookup->feature_count == 2);
    ck_assert_int_eq(test_reply->lookup->outputs[0].dtype, HOTROW_FLOAT16);
    client_expect_values(&test_reply->lookup->outputs[0], "5 25 4 6 1.5 3.5 4 6");

    features[0] = (struct hotrow_feature){.table = "pooled", .ids = CLIENT_IDS(9, 10)};
    struct hotrow_lookup_args args = {.features = features, .feature_count = 1};
    CLIENT_FAILS(hotrow_lookup(test_client, &args, NULL), HOTROW_OUT_OF_BOUNDS, "ids[1]");
    args.bounds = HOTROW_BOUNDS_IGNORE;
    CLIENT_OK(hotrow_lookup(test_client, &args, client_next_reply()));
    client_expect_values(&test_reply->lookup->outputs[0], "9 1 0 0");
    ck_assert_uint_eq(test_reply->lookup->invalid[0], 1);
}
END_TEST

START_TEST(sparse_rows_are_added_to_and_deleted)
{
    CLIENT_CALL(create, .table = "sparse", .dim = 1, .sparse = true,
                .options = {.fallback_id = 0, .has_fallback_id = true});
    const struct hotrow_feature feature = {.table = "sparse",
                                           .ids = CLIENT_IDS(0, INT64_MIN, INT64_MAX)};
    for (int i = 0; i < 2; i++)
        CLIENT_CALL(update, .table = "sparse", .ids = feature.ids, .op = HOTROW_OP_ADD,
                    .values = hotrow_matrix(HOTROW_FLOAT64, (double[]){1, 2, 3}, 3, 1));
    CLIENT_CALL(delete, .table = "sparse", .ids = CLIENT_IDS(INT64_MAX));
    const uint64_t version = test_reply->write->version;
    CLIENT_CALL(lookup, .features = &feature, .feature_count = 1);
    client_expect_values(&test_reply->lookup->outputs[0], "2 4 2");
    ck_assert(test_reply->lookup->missing[0] == 1 && test_reply->lookup->versions[0] == version);
}
END_TEST

START_TEST(tickets_end_by_lookup_or_release)
{
    make_table("tickets", 64);
    const struct hotrow_feature feature = {.table = "tickets", .ids = CLIENT_IDS(3, 3, 4)};
    uint64_t tickets[2];
    for (int i = 0; i < 2; i++) {
        CLIENT_CALL(prefetch, .features = &feature, .feature_count = 1);
        ck_assert_uint_eq(test_reply->prefetch->unique, 2);
        tickets[i] = test_reply->prefetch->ticket;
    }
    CLIENT_CALL(prefetch, .features = &feature, .feature_count = 1, .warm_only = true);
    ck_assert(test_reply->prefetch->ticket == 0 && test_reply->prefetch->fetched == 0);
    CLIENT_CALL(lookup, .ticket = tickets[0]);
    client_expect_values(&test_reply->lookup->outputs[0], "3 7 3 7 4 6");
    CLIENT_CALL(release, .ticket = tickets[1]);
    for (int i = 0; i < 2; i++)
        CLIENT_FAILS(hotrow_release(test_client, CLIENT_ARGS(release, .ticket = tickets[i]), NULL),
                     HOTROW_NOT_FOUND, "ticket");
}
END_TEST

START_TEST(topk_takes_every_restriction)
{
    make_table("search", 0);
    CLIENT_CALL(topk, .table = "search", .k = 3, .queries = CLIENT_FLOATS(1, 0),
                .exclude.ids = CLIENT_IDS(9), .filter.all = 1, .threshold = 4,
                .has_threshold = true);
    client_expect_values(&test_reply->topk->ids, "7 5 -1");
    client_expect_values(&test_reply->topk->scores, "7 5 -inf");
    client_expect_values(&test_reply->topk->counts, "2");
    CLIENT_CALL(topk, .table = "search", .k = 1, .query_ids = CLIENT_IDS(0, 9),
                .query_table = "search", .metric = HOTROW_METRIC_L2,
                .candidates = {CLIENT_IDS(5, 2, 1, 6), CLIENT_IDS(0, 2, 4)});
    client_expect_values(&test_reply->topk->ids, "2 6");
    client_expect_values(&test_reply->topk->scores, "8 18");
}
END_TEST

START_TEST(select_ranks_ragged_scores)
{
    CLIENT_CALL(select, .scores = CLIENT_FLOATS(3, 1, 2, NAN, 5), .offsets = CLIENT_IDS(0, 3, 5),
                .k = 2, .smallest = true);
    client_expect_values(&test_reply->select->indices, "1 2 1 -1");
    client_expect_values(&test_reply->select->values, "1 2 5 inf");
    client_expect_values(&test_reply->select->counts, "2 1");
}
END_TEST

START_TEST(a_deep_pipeline_sees_its_own_writes)
{
    enum {
        ROUNDS = 200,
        IDS = 16384
    };
    static const int64_t zeros[IDS];
    CLIENT_CALL(create, .table = "deep", .dim = 4, .rows = 1);
    const struct hotrow_feature feature = {.table = "deep",
                                           .ids = hotrow_vector(HOTROW_INT64, zeros, IDS)};
    uint64_t calls[ROUNDS];
    for (int i = 0; i < ROUNDS; i++) {
        const float row[] = {0, 0, 0, (float)i};
        const struct hotrow_update_args update = {.table = "deep",
                                                  .ids = CLIENT_IDS(0),
                                                  .values =
                                                      hotrow_matrix(HOTROW_FLOAT32, row, 1, 4)};
        CLIENT_OK(hotrow_send_update(test_client, &update, NULL));
        CLIENT_OK(hotrow_send_lookup(
            test_client, CLIENT_ARGS(lookup, .features = &feature, .feature_count = 1), &calls[i]));
    }
    for (int i = ROUNDS; i-- > 0;) {
        CLIENT_OK(hotrow_wait(test_client, calls[i], HOTROW_FOREVER, client_next_reply()));
        const float *rows = test_reply->lookup->outputs[0].data;
        /* A lookup may also see writes that were sent after it. */
        ck_assert(rows[3] >= (float)i && rows[IDS * 4 - 1] == rows[3]);
    }
}
END_TEST

START_TEST(a_message_past_the_limit_gets_its_error)
{
    const uint64_t count = limits_default().message_bytes / sizeof(int64_t) + 1;
    int64_t *ids = calloc(count, sizeof *ids);
    ck_assert_ptr_nonnull(ids);
    const enum hotrow_code code = hotrow_delete(
        test_client,
        CLIENT_ARGS(delete, .table = "any", .ids = hotrow_vector(HOTROW_INT64, ids, count)), NULL);
    free(ids);
    CLIENT_FAILS(code, HOTROW_TOO_LARGE, "");
    CLIENT_FAILS(hotrow_hello(test_client, NULL), HOTROW_DISCONNECTED, "");
    CLIENT_OK(hotrow_hello(test_client, NULL));
}
END_TEST

SUITE(client)
{
    tcase_add_unchecked_fixture(tests, daemon_shared_start, daemon_shared_stop);
    tcase_add_checked_fixture(tests, client_open_shared, client_close);
    tcase_add_test(tests, hello_reports_every_limit);
    tcase_add_test(tests, a_table_is_listed_until_it_is_dropped);
    tcase_add_test(tests, a_temporary_table_outlasts_its_connection_only_if_it_is_renamed);
    tcase_add_test(tests, features_pool_tile_and_concatenate);
    tcase_add_test(tests, sparse_rows_are_added_to_and_deleted);
    tcase_add_test(tests, tickets_end_by_lookup_or_release);
    tcase_add_test(tests, topk_takes_every_restriction);
    tcase_add_test(tests, select_ranks_ragged_scores);
    tcase_add_test(tests, a_deep_pipeline_sees_its_own_writes);
    tcase_add_test(tests, a_message_past_the_limit_gets_its_error);
}
