/* Many clients at once: their lookups share a launch, take turns, and are refused past a bound. */
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/engine/watch.h"
#include "tests/support/kernels/device.h"

enum {
    CLIENTS = 24,
    ROWS = 5000,
};

static struct model *items(uint64_t lines)
{
    return model_filled((struct model){"items", ROWS, 4, .options = model_placed(lines)});
}

static struct request *lookup_of(const struct model *model, uint64_t first, uint64_t count)
{
    return model_request(REQUEST_LOOKUP, model_args(model, model_ids(model, first, count)));
}

/* Each comes from a client of its own, and they all wait behind one lookup. Returns how many
 * launches they took. */
static uint64_t run_together(struct request *const *requests)
{
    struct request *first = lookup_of(model_filled((struct model){"first", 1, .dim = 1}), 0, 1);
    watch_stop_at(WATCH_GATHER, first);
    watch_calls(WATCH_GATHER);
    watch_calls(WATCH_PROBE);
    for (int i = 0; i < CLIENTS; i++) {
        requests[i]->session = engine_session_open(fixture_engine());
        fixture_submit(requests[i]);
        engine_session_close(fixture_engine(), requests[i]->session);
    }
    watch_release();
    model_await(first);
    for (int i = 0; i < CLIENTS; i++)
        fixture_await(requests[i]);
    return watch_calls(WATCH_GATHER);
}

START_TEST(waiting_lookups_share_one_launch_whatever_they_ask)
{
    struct request *requests[CLIENTS];
    struct feature_args features[CLIENTS][2];
    const struct tensor lengths = INTEGERS(2, 3);
    watch_open(fixture_config());
    const struct model *model = items(0);
    const struct model *users =
        model_filled((struct model){"users", 60, 7, true, .options = model_placed(64)});
    model_lookup_ids(users, model_ids(users, 0, 60));
    for (uint64_t i = 0; i < CLIENTS; i++) {
        features[i][0] =
            (struct feature_args){.table.name = "items", .ids = model_ids(model, 9 * i, 3 + i)};
        features[i][1] = (struct feature_args){.table.name = "users",
                                               .ids = model_ids(users, i, 5),
                                               .lengths = lengths,
                                               .pooling = POOLING_SUM + i % 3,
                                               .tile = true};
        requests[i] = model_request(REQUEST_LOOKUP, (struct lookup_args){.features = features[i],
                                                                         .feature_count = 2,
                                                                         .dtype = i % 3,
                                                                         .batch = given(3 + i),
                                                                         .concat = i % 2});
        const enum memory_kind kind = i / 3 % 3;
        if (kind != MEMORY_HOST)
            requests[i]->args.lookup.out = (struct out_range){device_alloc(kind, 4096), 4096, kind};
    }
    ck_assert_uint_eq(run_together(requests), 1);
    for (int i = 0; i < CLIENTS; i++)
        model_await(requests[i]);
}
END_TEST

START_TEST(a_row_that_many_miss_is_fetched_once)
{
    struct request *requests[CLIENTS];
    watch_open(fixture_config());
    const struct model *model = items(16);
    for (uint64_t i = 0; i < CLIENTS; i++)
        requests[i] = lookup_of(model, i, 40);
    ck_assert_uint_eq(run_together(requests), 2);
    ck_assert_uint_eq(watch_calls(WATCH_PROBE), 1);
    ck_assert_uint_eq(fixture_count("items", COUNTER_FETCHED), CLIENTS - 1 + 40);
    for (int i = 0; i < CLIENTS; i++)
        model_await(requests[i]);
}
END_TEST

/* More caches than one launch takes, of two widths, some too small for their misses. */
START_TEST(the_caches_of_a_lookup_go_through_each_stage_together)
{
    enum {
        TABLES = 40,
        IDS = 300
    };
    static char names[TABLES][8];
    struct feature_args features[TABLES];
    const struct model *models[TABLES];
    watch_open(fixture_config());
    for (uint32_t i = 0; i < TABLES; i++) {
        snprintf(names[i], sizeof names[i], "t%u", i);
        models[i] =
            model_filled((struct model){names[i], UINT64_C(2) * IDS, i % 4 ? 4 : 7, i % 3 == 0,
                                        .options = model_placed(i % 5 ? 2 * IDS : 16)});
    }
    for (uint64_t round = 0; round < 2; round++) {
        for (uint32_t i = 0; i < TABLES; i++)
            features[i] = (struct feature_args){.table.name = names[i],
                                                .ids = model_ids(models[i], 100 * round, IDS - i)};
        watch_calls(WATCH_PROBE);
        watch_calls(WATCH_FILL);
        watch_calls(WATCH_WAIT);
        model_lookup((struct lookup_args){.features = features, .feature_count = TABLES});
        ck_assert_uint_eq(watch_calls(WATCH_PROBE), 1);
        ck_assert_uint_eq(watch_calls(WATCH_FILL), 1);
        ck_assert_uint_eq(watch_calls(WATCH_WAIT), 3); /* the first gather, the probe, the second */
    }
    for (uint32_t i = 0; i < TABLES; i++) {
        ck_assert_uint_eq(fixture_count(names[i], COUNTER_LOCKED), 0);
        if (i % 5)
            ck_assert_uint_eq(fixture_count(names[i], COUNTER_FETCHED), IDS - i + 100);
        else
            ck_assert_uint_gt(fixture_count(names[i], COUNTER_CONFLICTS), 0);
    }
}
END_TEST

START_TEST(a_fault_fails_only_its_own_request)
{
    static const char *const faults[CLIENTS] = {
        [0] = "ids[7] is 5000", [5] = "ids[2] is -9", [6] = "offsets end at 5",
        [9] = "is no table",    [11] = "out has 8 ",  [23] = "ids[0] is 5023"};
    struct request *requests[CLIENTS];
    struct feature_args *features[CLIENTS];
    watch_open(fixture_config());
    const struct model *model = items(_i ? 64 : 0);
    for (uint64_t i = 0; i < CLIENTS; i++) {
        requests[i] = lookup_of(model, i == 23 ? ROWS + i : 5 * i, 8);
        features[i] = (struct feature_args *)requests[i]->args.lookup.features;
    }
    ((int64_t *)features[0]->ids.data)[7] = ROWS;
    ((int64_t *)features[5]->ids.data)[2] = -9;
    features[6]->offsets = features[7]->offsets = INTEGERS(0, 2, 5);
    features[6]->pooling = features[7]->pooling = POOLING_SUM;
    requests[7]->args.lookup.bounds = requests[8]->args.lookup.bounds = BOUNDS_IGNORE;
    ((int64_t *)features[8]->ids.data)[1] = INT64_MAX;
    features[9]->table.name = "absent";
    features[11]->out = (struct out_range){device_alloc(MEMORY_PINNED, 8), 8, MEMORY_PINNED};
    run_together(requests);
    for (int i = 0; i < CLIENTS; i++) {
        const struct status *status = &requests[i]->status;
        if (faults[i])
            ck_assert_msg(strstr(status->message, faults[i]), "%d: %s", i, status->message);
        else
            model_await(requests[i]);
    }
    ck_assert_uint_eq(fixture_count("items", COUNTER_LOCKED), 0);
}
END_TEST

/* Only the host knows that an id has no row, so such an id needs the pipeline as a miss does. */
START_TEST(lookups_that_keep_needing_the_pipeline_stop_trying_without_it)
{
    watch_open(fixture_config());
    struct model *model =
        model_filled((struct model){"ours", 100, 4, .options = model_placed(100)});
    model_delete(model, INTEGERS(99));
    for (uint64_t round = 0; round < 8; round++) {
        const struct feature_args features[] = {
            {.table.name = "ours", .ids = INTEGERS(0)},
            {.table.name = "ours", .ids = model_ids(model, _i ? 99 : round, 1)},
            {.table.name = "ours", .ids = INTEGERS(0)}};
        watch_calls(WATCH_GATHER);
        model_lookup((struct lookup_args){.features = features, .feature_count = 3});
        ck_assert_uint_eq(watch_calls(WATCH_GATHER), round < 4 ? 2 : 1);
    }
    model_lookup_ids(model, INTEGERS(0));
    watch_calls(WATCH_PROBE);
    model_lookup_ids(model, INTEGERS(0));
    ck_assert_uint_eq(watch_calls(WATCH_PROBE), 0);
}
END_TEST

START_TEST(a_client_that_floods_takes_only_its_turn)
{
    struct request *flood[100];
    watch_open(fixture_config());
    const struct model *model = items(0);
    const struct lookup_args large = model_args(model, model_ids(model, 0, ROWS));
    for (int i = 0; i < 100; i++) {
        flood[i] = model_request(REQUEST_LOOKUP, large);
        if (i == 0)
            watch_stop_at(WATCH_GATHER, flood[i]);
        else
            fixture_submit(flood[i]);
    }
    struct request *modest = lookup_of(model, 0, 3);
    modest->session = engine_session_open(fixture_engine());
    fixture_submit(modest);
    engine_session_close(fixture_engine(), modest->session);
    watch_release();
    model_await(modest);
    for (int i = 0; i < 100; i++)
        ck_assert_int_eq(fixture_await(flood[i]), STATUS_OK);
    ck_assert_uint_lt(fixture_place(modest), fixture_place(flood[3]));
}
END_TEST

START_TEST(full_queues_answer_busy_and_recover)
{
    struct engine_config config = fixture_config();
    config.queue = 5;
    config.session_queue = 3;
    watch_open(config);
    const struct model *model = items(0);
    struct session *other = engine_session_open(fixture_engine());
    struct request *requests[7];
    for (uint64_t i = 0; i < 7; i++) {
        requests[i] = lookup_of(model, i, 5);
        requests[i]->session = i < 4 ? NULL : other;
    }
    watch_stop_at(WATCH_GATHER, requests[0]);
    fixture_submit(requests[1]);
    fixture_submit(requests[2]);
    fixture_refused(requests[3], STATUS_BUSY, "this connection has 3 requests under way");
    fixture_submit(requests[4]);
    fixture_submit(requests[5]);
    fixture_refused(requests[6], STATUS_BUSY, "the daemon has 5 requests under way");
    watch_release();
    for (int i = 0; i < 6; i++)
        if (i != 3)
            model_await(requests[i]);
    FIXTURE_OK(requests[3]);
    FIXTURE_OK(requests[6]);
    engine_session_close(fixture_engine(), other);
}
END_TEST

START_TEST(an_idle_engine_uses_neither_a_core_nor_the_gpu)
{
    struct engine_config config = fixture_config();
    config.route = ROUTE_AUTO;
    watch_open(config);
    const struct model *model = items(64);
    struct request *request = lookup_of(model, 0, ROWS);
    for (int i = 0; i < 20; i++)
        FIXTURE_OK(request);
    model_prefetch(request->args.lookup);
    bool idle = false;
    for (int tries = 0; tries < 20 && !idle; tries++) {
        const clock_t before = clock();
        usleep(200000);
        idle = watch_calls(WATCH_WAIT) == 0 && clock() - before < CLOCKS_PER_SEC / 5 / 100;
    }
    ck_assert(idle);
}
END_TEST

SUITE(engine_merging)
{
    watch_add_fixture(tests);
    tcase_add_checked_fixture(tests, device_setup, device_teardown);
    tcase_add_test(tests, waiting_lookups_share_one_launch_whatever_they_ask);
    tcase_add_test(tests, the_caches_of_a_lookup_go_through_each_stage_together);
    tcase_add_test(tests, a_row_that_many_miss_is_fetched_once);
    tcase_add_loop_test(tests, a_fault_fails_only_its_own_request, 0, 2);
    tcase_add_test(tests, a_client_that_floods_takes_only_its_turn);
    tcase_add_test(tests, full_queues_answer_busy_and_recover);
    tcase_add_test(tests, an_idle_engine_uses_neither_a_core_nor_the_gpu);
    tcase_add_loop_test(tests, lookups_that_keep_needing_the_pipeline_stop_trying_without_it, 0, 2);
}
