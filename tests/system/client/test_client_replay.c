/* The web12 trace, through the socket and a cache of 1,024 rows, with prefetches and updates mixed
 * in. Every row is held against a model. The trace is by headissue GmbH, Jens Wilke (CC BY 4.0). */
#include <stdlib.h>
#include <string.h>

#include "tests/support/daemon/client.h"
#include "tests/support/daemon/daemon.h"
#include "tests/support/random.h"
#include "tests/support/trace.h"

enum {
    DIM = 16,
    CACHE_ROWS = 1024,
    BATCH = 256,
    AHEAD = 3, /* batches between a prefetch and its lookup */
    UPDATED = 24,
};

struct replay {
    const char *table;
    struct trace trace;
    size_t batches;
    float (*model)[DIM];
    uint64_t random;
    size_t rows_checked;
};

static struct hotrow_feature batch_feature(const struct replay *replay, size_t batch)
{
    const size_t left = replay->trace.count - batch * BATCH;
    return (struct hotrow_feature){.table = replay->table,
                                   .ids = hotrow_vector(HOTROW_INT64,
                                                        replay->trace.ids + batch * BATCH,
                                                        left < BATCH ? left : BATCH)};
}

/* Small integers, so that additions are exact in any order. */
static void update(struct replay *replay, const int64_t *ids, size_t count, enum hotrow_op op)
{
    float(*values)[DIM] = calloc(count, sizeof *values);
    ck_assert_ptr_nonnull(values);
    for (size_t i = 0; i < count; i++) {
        float *row = replay->model[ids[i]];
        for (size_t column = 0; column < DIM; column++) {
            values[i][column] = (float)random_below(&replay->random, 4096);
            row[column] = values[i][column] + (op == HOTROW_OP_ADD ? row[column] : 0);
        }
    }
    CLIENT_CALL(update, .table = replay->table, .op = op,
                .ids = hotrow_vector(HOTROW_INT64, ids, count),
                .values = hotrow_matrix(HOTROW_FLOAT32, values, count, DIM));
    free(values);
}

/* Rows of the batches that are prefetched now: cached, locked or on their way. */
static void update_ahead(struct replay *replay, size_t batch)
{
    int64_t ids[UPDATED];
    for (size_t i = 0; i < UPDATED; i++) {
        const size_t position =
            batch * BATCH + random_below(&replay->random, (uint64_t)(AHEAD + 1) * BATCH);
        ids[i] = replay->trace.ids[position % replay->trace.count];
    }
    update(replay, ids, UPDATED, random_below(&replay->random, 2) ? HOTROW_OP_ADD : HOTROW_OP_SET);
}

/* Returns the call, or 0 where the batch is to be looked up without a prefetch. */
static uint64_t maybe_prefetch(struct replay *replay, size_t batch)
{
    const uint64_t way = random_below(&replay->random, 4);
    if (way == 0 || batch >= replay->batches)
        return 0;
    const struct hotrow_feature feature = batch_feature(replay, batch);
    uint64_t call;
    CLIENT_OK(hotrow_send_prefetch(
        test_client,
        CLIENT_ARGS(prefetch, .features = &feature, .feature_count = 1, .warm_only = way == 1),
        &call));
    return call;
}

static void look_up(struct replay *replay, size_t batch, uint64_t prefetch)
{
    uint64_t ticket = 0;
    if (prefetch) {
        CLIENT_OK(hotrow_wait(test_client, prefetch, HOTROW_FOREVER, client_next_reply()));
        ticket = test_reply->prefetch->ticket;
    }
    const struct hotrow_feature feature = batch_feature(replay, batch);
    if (ticket)
        CLIENT_CALL(lookup, .ticket = ticket);
    else
        CLIENT_CALL(lookup, .features = &feature, .feature_count = 1);
    const struct hotrow_tensor *output = &test_reply->lookup->outputs[0];
    ck_assert(output->shape[0] == feature.ids.shape[0] && output->shape[1] == DIM);
    const int64_t *ids = feature.ids.data;
    const float *rows = output->data;
    for (size_t i = 0; i < output->shape[0]; i++, replay->rows_checked++)
        for (size_t column = 0; column < DIM; column++)
            if (rows[i * DIM + column] != replay->model[ids[i]][column])
                ck_abort_msg("batch %zu, ticket %lu: row %zu, of id %ld, is wrong", batch,
                             (unsigned long)ticket, i, (long)ids[i]);
}

static void expect_a_busy_cache(const char *table, size_t distinct)
{
    CLIENT_OK(hotrow_stats(test_client, client_next_reply()));
    const struct hotrow_stats_result *stats = test_reply->stats;
    ck_assert(stats->tickets == 0 && stats->table_count == 1);
    const struct hotrow_table_stats *counters = stats->tables[0];
    ck_assert_str_eq(counters->name, table);
    ck_assert_uint_gt(counters->hits, 0);
    ck_assert_uint_gt(counters->evictions, CACHE_ROWS);
    ck_assert_uint_gt(counters->fetched, distinct);
    ck_assert(counters->locked == 0 && counters->invalid == 0 && counters->missing == 0);
}

START_TEST(every_row_is_right)
{
    static const char *const policies[] = {"auto", "lru", "lfu"};
    struct replay replay = {.table = policies[_i], .random = (uint64_t)_i};
    struct status status;
    size_t distinct;
    ASSERT_OK(
        trace_read(suite_data_path(TRACE_WEB12), TRACE_WEB12_ID_BYTES, &replay.trace, &status),
        &status);
    ASSERT_OK(trace_make_dense(&replay.trace, &distinct, &status), &status);
    replay.batches = (replay.trace.count + BATCH - 1) / BATCH;
    replay.model = calloc(distinct, sizeof *replay.model);
    ck_assert_ptr_nonnull(replay.model);
    CLIENT_CALL(create, .table = replay.table, .dim = DIM, .rows = distinct,
                .options = {.cache_rows = CACHE_ROWS, .policy = policies[_i]});
    update(&replay, replay.trace.ids, replay.trace.count, HOTROW_OP_SET);

    uint64_t prefetches[AHEAD + 1] = {0};
    for (size_t batch = 0; batch < replay.batches; batch++) {
        prefetches[(batch + AHEAD) % (AHEAD + 1)] = maybe_prefetch(&replay, batch + AHEAD);
        if (random_below(&replay.random, 2))
            update_ahead(&replay, batch);
        look_up(&replay, batch, prefetches[batch % (AHEAD + 1)]);
    }
    ck_assert_uint_eq(replay.rows_checked, 95607);
    expect_a_busy_cache(replay.table, distinct);
    CLIENT_CALL(drop, .table = replay.table);
    free(replay.model);
    trace_free(&replay.trace);
}
END_TEST

SUITE_WITH(client_replay, .data = TRACE_WEB12)
{
    tcase_add_unchecked_fixture(tests, daemon_shared_start, daemon_shared_stop);
    tcase_add_checked_fixture(tests, client_open_shared, client_close);
    tcase_add_loop_test(tests, every_row_is_right, 0, 3);
}
