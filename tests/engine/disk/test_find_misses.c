/* When a lookup finds its misses, when it asks for them, and how often it is gathered. */
#include <stdatomic.h>
#include <unistd.h>

#include "tests/support/engine/disk_spy.h"
#include "tests/support/engine/model.h"
#include "tests/support/engine/oracle.h"
#include "tests/support/kernels/device.h"

enum {
    HELD_ROWS = 4000, /* too many ids for the lookup's own lane to ask for */
    LONG_CALM_IDS = 20000,
};

static const struct backend_ops *real_ops;
static _Atomic uint64_t gathered_features;
static atomic_bool gather_awaits_disk;
static const struct model *items, *users;

static void count_gather(struct stream *stream, const struct gather_feature *features,
                         uint32_t count)
{
    if (atomic_exchange(&gather_awaits_disk, false)) {
        while (disk_spy_held() == 0)
            usleep(100);
        disk_spy_hold_transfers(false);
    }
    gathered_features += count;
    real_ops->gather(stream, features, count);
}

/* `items` lies on disk, and holds its first rows. `users` lies in memory. */
static void setup(void)
{
    static struct backend_ops ops;
    const struct table_options on_disk = {.host_rows = given(HELD_ROWS + 500),
                                          .placement = given(PLACEMENT_RESIDENT)};
    fixture_setup();
    files_setup_in_memory();
    real_ops = suite_backend()->ops;
    ops = *real_ops;
    ops.gather = count_gather;
    suite_backend()->ops = &ops;
    struct engine_config config = oracle_config("state");
    config.state.checkpoint_after = 1;
    oracle_restart(config);
    items = model_filled((struct model){"items", 5000, 8, .options = on_disk});
    users = model_filled((struct model){"users", 10, 8, .options = model_placed(0)});
    while (fixture_table("items").log_bytes > 0)
        usleep(1000);
    model_lookup_ids(items, model_ids(items, 0, HELD_ROWS));
    while (fixture_table("items").remote[REMOTE_HELD] < HELD_ROWS)
        usleep(100);
}

static void teardown(void)
{
    fixture_close();
    suite_backend()->ops = real_ops;
    model_free_all();
    fixture_teardown();
    files_teardown();
}

/* How often it gathers, and how many of its ids count as misses. */
static void expect_lookup(enum memory_kind memory, struct tensor ids, uint64_t gathers,
                          uint64_t misses)
{
    const uint64_t ids_before = fixture_count("items", COUNTER_IDS);
    const uint64_t misses_before = fixture_count("items", COUNTER_MISSES);
    const uint64_t hits_before = fixture_count("items", COUNTER_HITS);
    const struct lookup_args on_host = model_args(items, ids);
    if (memory == MEMORY_DEVICE)
        ids.data = device_upload(ids.data, tensor_bytes(&ids));
    ids.memory = memory;
    struct request *request = model_request(REQUEST_LOOKUP, model_args(items, ids));
    gathered_features = 0;
    ASSERT_OK(fixture_run(request), &request->status);
    model_check(&on_host, &request->result.lookup);
    ck_assert_uint_eq(gathered_features, gathers);
    ck_assert_uint_eq(fixture_count("items", COUNTER_IDS) - ids_before, ids.shape[0]);
    ck_assert_uint_eq(fixture_count("items", COUNTER_MISSES) - misses_before, misses);
    ck_assert_uint_eq(fixture_count("items", COUNTER_HITS) - hits_before, ids.shape[0] - misses);
}

START_TEST(a_table_that_misses_now_and_then_is_gathered_once)
{
    for (int64_t round = 0; round < 4; round++) {
        for (uint64_t hit = 0; hit < 20; hit++)
            expect_lookup(MEMORY_HOST, model_ids(items, 100 * hit, 100), 1, 0);
        expect_lookup(MEMORY_HOST, INTEGERS(0, 1, 4900 + round, 4900 + round, 1), 1, 2);
    }
    expect_lookup(MEMORY_HOST, model_ids(items, 1, HELD_ROWS), 1, 1);
}
END_TEST

START_TEST(after_a_long_calm_only_the_first_miss_is_left_to_the_gather)
{
    for (uint64_t ids = 0; ids < LONG_CALM_IDS; ids += HELD_ROWS)
        expect_lookup(MEMORY_HOST, model_ids(items, 0, HELD_ROWS), 1, 0);
    expect_lookup(MEMORY_HOST, INTEGERS(1, 4900), 2, 1);
    expect_lookup(MEMORY_HOST, INTEGERS(1, 2), 1, 0);
    expect_lookup(MEMORY_HOST, INTEGERS(1, 4901), 1, 1);
}
END_TEST

START_TEST(ids_on_the_device_are_gathered_once_in_a_streak_of_misses)
{
    expect_lookup(MEMORY_DEVICE, model_ids(items, 0, 10), 1, 0);
    for (uint64_t round = 0; round < 6; round++)
        expect_lookup(MEMORY_DEVICE, model_ids(items, 4100 + 10 * round, 10), round < 4 ? 2 : 1,
                      10);
    expect_lookup(MEMORY_DEVICE, model_ids(items, 0, 10), 1, 0);
    expect_lookup(MEMORY_DEVICE, model_ids(items, 4200, 10), 2, 10);
}
END_TEST

START_TEST(a_lookup_that_is_gathered_once_is_judged_as_ever)
{
    struct feature_args feature = {.table.name = "items", .ids = INTEGERS(4061, 5000, 2)};
    struct lookup_args args = {.features = &feature, .feature_count = 1};
    fixture_refused(model_request(REQUEST_LOOKUP, args), STATUS_OUT_OF_BOUNDS, "ids[1] is 5000");
    feature.ids = INTEGERS(4062, 4063, 2);
    feature.offsets = INTEGERS(0, 2, 5);
    feature.pooling = POOLING_SUM;
    fixture_refused(model_request(REQUEST_LOOKUP, args), STATUS_OUT_OF_BOUNDS, "offsets[2] is 5");
    feature.ids = INTEGERS(4064, 5000, -1, 4065);
    args.bounds = BOUNDS_IGNORE;
    model_lookup(args);
}
END_TEST

/* The first gather goes on only once the disk has been asked. */
START_TEST(misses_are_sent_before_the_other_tables_are_gathered)
{
    const struct feature_args features[] = {{.table.name = "items", .ids = INTEGERS(1, 2)},
                                            {.table.name = "users", .ids = INTEGERS(3)},
                                            {.table.name = "items", .ids = INTEGERS(1, 4900)}};
    gathered_features = 0;
    disk_spy_hold_transfers(true);
    gather_awaits_disk = true;
    model_lookup((struct lookup_args){.features = features, .feature_count = 3});
    ck_assert(!gather_awaits_disk);
    ck_assert_uint_eq(gathered_features, 3);
}
END_TEST

START_TEST(a_lookup_that_fails_meanwhile_still_awaits_its_misses)
{
    const struct feature_args features[] = {{.table.name = "items", .ids = INTEGERS(4900)},
                                            {.table.name = "users", .ids = INTEGERS(10)}};
    struct request *request = model_request(
        REQUEST_LOOKUP, (struct lookup_args){.features = features, .feature_count = 2});
    disk_spy_hold_transfers(true);
    fixture_submit(request);
    while (disk_spy_held() == 0)
        usleep(100);
    model_lookup_ids(users, INTEGERS(9));
    ck_assert_uint_eq(fixture_place(request), 0);
    disk_spy_hold_transfers(false);
    ck_assert_int_eq(fixture_await(request), STATUS_OUT_OF_BOUNDS);
}
END_TEST

/* The calm table's miss shows only in the gather, after the other's has been sent. */
START_TEST(misses_that_are_found_early_and_late_meet_in_one_lookup)
{
    const struct model *other =
        model_filled((struct model){"other", 100, 8, .options = {.host_rows = given(10)}});
    const struct feature_args features[] = {{.table.name = "items", .ids = INTEGERS(1, 4900)},
                                            {.table.name = other->name, .ids = INTEGERS(50, 60)}};
    for (uint64_t ids = 0; ids < LONG_CALM_IDS; ids += HELD_ROWS)
        model_lookup_ids(items, model_ids(items, 0, HELD_ROWS));
    gathered_features = 0;
    model_lookup((struct lookup_args){.features = features, .feature_count = 2});
    ck_assert_uint_eq(gathered_features, 3);
}
END_TEST

SUITE(find_misses)
{
    tcase_add_checked_fixture(tests, device_setup, device_teardown);
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, a_table_that_misses_now_and_then_is_gathered_once);
    tcase_add_test(tests, after_a_long_calm_only_the_first_miss_is_left_to_the_gather);
    tcase_add_test(tests, ids_on_the_device_are_gathered_once_in_a_streak_of_misses);
    tcase_add_test(tests, a_lookup_that_is_gathered_once_is_judged_as_ever);
    tcase_add_test(tests, misses_are_sent_before_the_other_tables_are_gathered);
    tcase_add_test(tests, a_lookup_that_fails_meanwhile_still_awaits_its_misses);
    tcase_add_test(tests, misses_that_are_found_early_and_late_meet_in_one_lookup);
}
