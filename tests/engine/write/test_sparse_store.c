/* A sparse table's size, as the store's own callers see it: groups, views and replays. */
#include <sched.h>

#include "daemon/store/build.h"
#include "daemon/store/read_view.h"
#include "daemon/store/write/write.h"
#include "tests/support/kernels/device.h"
#include "tests/support/suite.h"

enum {
    DIM = 2, /* A row is its id, as it lies in memory. */
    ROWS = 30000,
};

static struct store store;
static struct streams streams;
static struct lease lease;
static struct building building;
static struct table *table;
static struct status status;

static void setup(void)
{
    static const struct build build = {.name = "keys", .dim = DIM, .sparse = true};
    device_setup();
    ASSERT_OK(store_open(&store, suite_backend(), UINT64_C(256) << 20, 1, &status), &status);
    ASSERT_OK(store_open_streams(&store, false, &streams, &status), &status);
    ASSERT_OK(build_begin(&store, &streams, &build, &building, &status), &status);
    table = building.table;
    lease = (struct lease){.scratch = store.scratch};
}

static void teardown(void)
{
    lease_end(&lease);
    build_abandon(&store, &building);
    build_end(&building);
    streams_close(&streams);
    store_close(&store);
    device_teardown();
}

static struct write_batch batch_of(uint64_t first, uint64_t count, bool deletes)
{
    uint64_t *ids = lease_take(&lease, MEMORY_PINNED, count * sizeof *ids, &status);
    for (uint64_t i = 0; i < count; i++)
        ids[i] = first + i;
    return (struct write_batch){.ids = ids, .count = count, .rows = deletes ? NULL : (void *)ids};
}

static void apply(struct write_batch batch)
{
    ASSERT_OK(write_apply(&store, &streams, table, &batch, &status), &status);
}

static void assert_has(uint64_t first, uint64_t count)
{
    for (uint64_t id = first; id < first + count; id++) {
        const uint64_t row = host_tier_find(&table->host, id);
        if (row == ROW_NONE || *(const uint64_t *)host_tier_row(&table->host, row) != id)
            ck_abort_msg("id %d has lost its row", (int)id);
    }
}

START_TEST(a_group_keeps_its_room_until_its_last_write)
{
    apply(batch_of(0, ROWS, false));
    struct write_batch batches[] = {batch_of(0, ROWS - 10, true), batch_of(0, ROWS / 4, false)};
    for (int i = 0; i < 2; i++)
        ASSERT_OK(write_reserve(&store, &streams, table, &batches[i], 0, &lease, &status), &status);
    apply(batches[0]);
    ck_assert_uint_eq(table->host.capacity, ROWS);
    apply(batches[1]);
    ck_assert_uint_eq(table->host.row_count, ROWS / 4 + 10);
    ck_assert_uint_lt(table->host.capacity, ROWS / 3);
    assert_has(0, ROWS / 4);
    assert_has(ROWS - 10, 10);
}
END_TEST

START_TEST(a_snapshot_outlasts_shrinking_and_growing_again)
{
    struct read_view view;
    apply(batch_of(0, ROWS, false));
    ASSERT_OK(read_view_begin_snapshot(&view, table, &status), &status);
    apply(batch_of(0, ROWS - 1000, true));
    ck_assert_uint_eq(table->host.row_count, 1000);
    if (_i)
        apply(batch_of(ROWS, ROWS, false));
    uint64_t next = 0;
    do {
        ASSERT_OK(read_view_advance(&view, &status), &status);
        const uint64_t *rows = (const uint64_t *)view.piece.values[COLUMN_ROWS];
        const uint64_t *ids = (const uint64_t *)view.piece.values[COLUMN_IDS];
        for (uint64_t i = 0; i < view.piece.count; i++, next++)
            if (ids[i] != next || rows[i] != next)
                ck_abort_msg("row %d is not as it was", (int)next);
    } while (view.piece.count > 0);
    read_view_end(&view);
    ck_assert_uint_eq(next, ROWS);
}
END_TEST

struct overtaking {
    pthread_barrier_t holding;
    struct read_view early;
    struct read_view late;
    enum status_code code;
};

/* Keeps a write from the table's lock, and begins a snapshot once it has saved for the others. */
static void *overtake_write(void *context)
{
    struct overtaking *overtaking = context;
    struct status failure;
    pthread_rwlock_rdlock(&table->locks.each[TABLE_BULK]);
    pthread_barrier_wait(&overtaking->holding);
    for (bool saved = false; !saved; sched_yield()) {
        pthread_mutex_lock(&table->snapshot_mutex);
        saved = bitmap_get(overtaking->early.skip, 0);
        pthread_mutex_unlock(&table->snapshot_mutex);
    }
    overtaking->code = read_view_begin_snapshot(&overtaking->late, table, &failure);
    pthread_rwlock_unlock(&table->locks.each[TABLE_BULK]);
    return NULL;
}

START_TEST(a_snapshot_lacks_a_write_that_it_overtook)
{
    struct overtaking overtaking;
    pthread_t thread;
    apply(batch_of(0, 10, false));
    struct write_batch batch = batch_of(0, 1, false);
    batch.rows = batch_of(77, 1, false).rows;
    ASSERT_OK(read_view_begin_snapshot(&overtaking.early, table, &status), &status);
    pthread_barrier_init(&overtaking.holding, NULL, 2);
    ck_assert_int_eq(pthread_create(&thread, NULL, overtake_write, &overtaking), 0);
    pthread_barrier_wait(&overtaking.holding);
    apply(batch);
    pthread_join(thread, NULL);
    pthread_barrier_destroy(&overtaking.holding);

    ck_assert_int_eq(overtaking.code, STATUS_OK);
    ck_assert_uint_eq(overtaking.late.version, table->version - 1);
    ASSERT_OK(read_view_advance(&overtaking.late, &status), &status);
    ck_assert_uint_eq(*(const uint64_t *)overtaking.late.piece.values[COLUMN_ROWS], 0);
    ck_assert_uint_eq(*(const uint64_t *)host_tier_row(&table->host, 0), 77);
    read_view_end(&overtaking.late);
    read_view_end(&overtaking.early);
}
END_TEST

START_TEST(a_replay_ends_with_no_room_to_spare)
{
    int rebuilds = 0;
    for (uint64_t first = 0; first < ROWS; first += 100) {
        const uint64_t keys = table->host.index.capacity;
        struct write_batch batch = batch_of(first, 100, false);
        batch.unserved = true;
        apply(batch);
        rebuilds += table->host.index.capacity != keys;
        if (first == ROWS / 2)
            apply(batch_of(0, 500, true));
    }
    ck_assert_int_lt(rebuilds, 30);
    apply(batch_of(500, 10, true));
    ASSERT_OK(write_trim(&store, &streams, table, &status), &status);
    ck_assert_uint_eq(table->host.capacity, ROWS - 500);
    ck_assert_uint_eq(table->host.index.capacity, ROWS - 500);
    assert_has(510, ROWS - 510);
    for (uint64_t id = 0; id < 510; id++)
        ck_assert_uint_eq(host_tier_find(&table->host, id), ROW_NONE);
}
END_TEST

START_TEST(rows_that_come_and_go_at_the_threshold_move_once)
{
    apply(batch_of(0, ROWS, false));
    ck_assert(!write_may_take_long(table, ROWS / 2, true));
    ck_assert(write_may_take_long(table, ROWS / 2 + 1, true));
    ck_assert(write_may_take_long(table, 1, false));
    apply(batch_of(0, ROWS / 2 + 1, true));
    const uint64_t renumberings = table->host.renumberings;
    const uint64_t capacity = table->host.capacity;
    ck_assert_uint_gt(renumberings, 0);
    for (int turn = 0; turn < 20; turn++)
        apply(batch_of(0, 1000, turn % 2));
    ck_assert(table->host.renumberings == renumberings && table->host.capacity == capacity);
}
END_TEST

START_TEST(deletions_that_are_reserved_count_towards_shrinking)
{
    apply(batch_of(0, ROWS, false));
    struct write_batch batch = batch_of(0, ROWS / 2, true);
    ASSERT_OK(write_reserve(&store, &streams, table, &batch, 0, &lease, &status), &status);
    ck_assert(write_may_take_long(table, 1, true));
    apply(batch);
    ck_assert(!write_may_take_long(table, 0, true));
}
END_TEST

/* Growing may make it cached, and a view can save only so much. */
START_TEST(a_write_that_may_wait_for_a_search_takes_long)
{
    const uint64_t half_full = (UINT64_C(32) << 20) / read_view_row_bytes(table);
    struct read_view view;
    apply(batch_of(0, 1000, false));
    apply(batch_of(0, 100, true));
    ck_assert(!write_may_take_long(table, 101, false));
    read_view_begin_search(&view, table->residencies);
    table_read_unlock(table, TABLE_SLOW);
    ck_assert(write_may_take_long(table, 101, false) && !write_may_take_long(table, 100, false));
    apply(batch_of(100, 900, false));
    ck_assert_uint_eq(table->host.saved_rows, 900);
    table->host.saved_rows = half_full;
    ck_assert(write_may_take_long(table, 1, false));
    table_read_lock(table, TABLE_SLOW);
    read_view_end(&view);
    ck_assert(!write_may_take_long(table, 1, false));
}
END_TEST

SUITE(sparse_store)
{
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, a_group_keeps_its_room_until_its_last_write);
    tcase_add_loop_test(tests, a_snapshot_outlasts_shrinking_and_growing_again, 0, 2);
    tcase_add_test(tests, a_snapshot_lacks_a_write_that_it_overtook);
    tcase_add_test(tests, a_replay_ends_with_no_room_to_spare);
    tcase_add_test(tests, rows_that_come_and_go_at_the_threshold_move_once);
    tcase_add_test(tests, deletions_that_are_reserved_count_towards_shrinking);
    tcase_add_test(tests, a_write_that_may_wait_for_a_search_takes_long);
}
