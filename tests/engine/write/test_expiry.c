/* `ttl_s` and `max_rows`: which rows go, and when. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "daemon/engine/context.h"
#include "tests/support/engine/aging.h"
#include "tests/support/engine/disk_spy.h"
#include "tests/support/engine/inspect.h"
#include "tests/support/engine/keyed.h"

static void create(const char *state, struct table_options options)
{
    aging_config = oracle_config(state);
    oracle_restart(aging_config);
    fixture_create("t", 0, AGING_DIM, aging_expected.options = options);
}

static void expire_keys(struct keyed *model, unsigned first, unsigned end)
{
    memset(model->values + first, 0, (end - first) * sizeof *model->values);
}

START_TEST(an_expired_key_is_missing_for_every_reader)
{
    static struct keyed model;
    model = (struct keyed){"t", 2000, {0}};
    oracle_restart(aging_config = oracle_config("state"));
    keyed_create(&model,
                 (struct table_options){.ttl_s = given(100), .cache_rows = {_i, _i ? 4096 : 0}});
    keyed_run(keyed_set(&model, keyed_range(0, 1500), 1));
    aging_pass(60);
    keyed_run(keyed_set(&model, keyed_range(1200, 800), 2));
    keyed_run(keyed_add(&model, keyed_range(0, 3), 2));
    aging_pass(39);
    keyed_run(keyed_delete(&model, KEYS(1999)));
    keyed_check(&model);
    struct request *prefetch = keyed_lookup(&model, REQUEST_PREFETCH);
    keyed_run(prefetch);
    const struct table_info before = aging_described();

    aging_pass(2);
    while (aging_described().version == before.version)
        usleep(1000); /* Nothing but its own timer wakes the lane. */
    expire_keys(&model, 3, 1200);
    struct request redeem = {REQUEST_LOOKUP,
                             .args.lookup.ticket = prefetch->result.prefetch.ticket};
    keyed_run(&redeem);
    keyed_check_lookup(&model, &redeem);
    keyed_check(&model);
    ck_assert_uint_eq(fixture_count("t", COUNTER_EXPIRED), 1197);
    ck_assert_uint_eq(aging_described().written_rows, before.written_rows);
    aging_restart_after(0);
    keyed_check(&model);
    aging_restart_after(60);
    expire_keys(&model, 0, 2000);
    keyed_check(&model);
}
END_TEST

START_TEST(string_keys_that_were_written_longest_ago_are_displaced)
{
    static struct keyed model;
    model = (struct keyed){"t", 40, {0}};
    oracle_restart(aging_config = oracle_config("state"));
    keyed_create(&model, (struct table_options){.max_rows = given(4)});
    keyed_run(keyed_set(&model, keyed_range(0, 4), 1));
    keyed_run(keyed_add(&model, KEYS(0), 1));
    keyed_run(keyed_set(&model, KEYS(4, 5), 3));
    expire_keys(&model, 1, 3);
    keyed_check(&model);
    keyed_run(keyed_set(&model, keyed_range(10, 30), 4));
    expire_keys(&model, 0, 36);
    keyed_check(&model);
    ck_assert_uint_eq(fixture_count("t", COUNTER_DISPLACED), 32);
    aging_restart_after(AGING_YEAR_S);
    keyed_check(&model);
}
END_TEST

/* Time passes by even seconds, and rows last an odd number. */
START_TEST(random_writes_restarts_and_swaps_leave_what_a_plain_model_has)
{
    uint64_t seed = _i;
    create(_i == 3 ? NULL : "state", (struct table_options){.ttl_s = {_i != 1, 41},
                                                            .max_rows = {_i != 0, 500},
                                                            .cache_rows = {_i == 2, 64}});
    aging_config.state.checkpoint_after = 2 << 20;
    aging_write(AGING_SET_TAGGED, 0, 1, 1);
    for (int step = 0; step < 90; step++) {
        const unsigned count = 1 + mix_u64(++seed) % (step % 10 == 0 ? AGING_IDS : 150);
        aging_pass(2 * (int64_t)(mix_u64(++seed) % (step % 16 == 15 ? 20 : 4)));
        const enum aging_edit change = mix_u64(++seed) % AGING_EDIT_COUNT;
        aging_write(change, mix_u64(++seed) % AGING_IDS, count, 1 + step);
        if (step % 20 == 9 && aging_config.state.directory)
            aging_restart_after(4);
        if (step % 30 == 14) {
            struct request *load = aging_snapshot_and_plan_swap();
            aging_pass(6);
            FIXTURE_OK(load);
        }
        aging_check();
        fixture_forget();
    }
}
END_TEST

START_TEST(writes_that_share_a_commit_lose_no_sum_and_keep_the_bound)
{
    struct request *requests[40];
    create("state", (struct table_options){.max_rows = given(50)});
    for (unsigned i = 0; i < 40; i++) {
        requests[i] = i % 2 ? aging_plan(AGING_SET, 10 * i, 10, 7) : aging_plan(AGING_ADD, 0, 5, 1);
        for (unsigned id = i % 2 ? 10 * i : 0; id < (i % 2 ? 10 * i + 10 : 5); id++)
            aging_enter(&aging_expected.rows[id], i % 2 ? AGING_SET : AGING_ADD, i % 2 ? 7 : 1);
        requests[i]->session = engine_session_open(fixture_engine());
    }
    for (unsigned i = 0; i < 40; i++)
        fixture_submit(requests[i]);
    for (unsigned i = 0; i < 40; i++) {
        ASSERT_OK(fixture_await(requests[i]), &requests[i]->status);
        engine_session_close(fixture_engine(), requests[i]->session);
    }
    aging_check();
    aging_restart_after(0);
    aging_check();
}
END_TEST

static struct table *watched;
static _Atomic unsigned replies;
static _Atomic unsigned bad_replies;

static void check_bound_at_reply(struct request *request)
{
    const struct host_tier *host = &watched->host;
    bad_replies += host->row_count - host->deleted_count > watched->options.max_rows.value;
    bad_replies += request->status.code != STATUS_OK;
    arena_clear(&request->arena);
    replies++;
}

START_TEST(writes_that_share_a_commit_displace_as_they_would_one_by_one)
{
    enum {
        WRITES = 40
    };
    struct status status;
    uint64_t seed = UINT64_C(100) * _i;
    create("state", (struct table_options){.max_rows = given(50)});
    aging_write(AGING_SET_TAGGED, 0, 50, 1);
    struct store *store = engine_context(fixture_engine())->store;
    ASSERT_OK(store_find(store, OWNER_PUBLIC, "t", (struct optional){0}, &watched, &status),
              &status);
    replies = bad_replies = 0;
    store_pause_writes(store);
    for (int i = 0; i < WRITES; i++) {
        const enum aging_edit change = _i == 0 ? AGING_SET : mix_u64(++seed) % AGING_EDIT_COUNT;
        const unsigned first = _i == 0 ? 50 + 10 * (uint64_t)i : mix_u64(++seed) % 90;
        const unsigned count = 1 + mix_u64(++seed) % 10;
        struct request *request = aging_plan(change, first, count, 2 + i);
        for (unsigned id = first; id < first + count; id++)
            aging_enter(&aging_expected.rows[id], change, 2 + i);
        aging_displace();
        request->session = fixture_session();
        request->done = check_bound_at_reply;
        engine_submit(fixture_engine(), request);
    }
    store_resume_writes(store);
    while (replies < WRITES)
        usleep(100);
    table_release(watched);
    ck_assert_uint_eq(bad_replies, 0);
    aging_check();
    aging_restart_after(0);
    aging_check();
}
END_TEST

START_TEST(a_step_of_the_time_of_day_makes_no_row_older_or_younger)
{
    create("state", (struct table_options){.ttl_s = given(101)});
    aging_write(AGING_SET_TAGGED, 0, 10, 1);
    const uint64_t version = aging_described().version;
    aging_time_of_day_s += _i % 2 ? AGING_YEAR_S : -AGING_YEAR_S;
    aging_await_version_above(version);
    aging_check();
    if (_i >= 2) {
        struct request *load = aging_snapshot_and_plan_swap();
        FIXTURE_OK(load);
    }
    aging_restart_after(50);
    aging_write(AGING_SET, 10, 10, 2);
    aging_check();
    aging_restart_after(50);
    aging_check();
    aging_restart_after(2);
    aging_check();
    ck_assert_uint_eq(aging_described().rows, 10);
}
END_TEST

START_TEST(a_clock_that_is_set_back_between_runs_brings_no_row_back)
{
    create("state", (struct table_options){.ttl_s = given(101)});
    aging_write(AGING_SET, 0, 10, 1);
    aging_pass(102);
    aging_await_rows(0);
    aging_write(AGING_SET, 10, 10, 2);
    fixture_close();
    aging_time_of_day_s = 5;
    aging_restart_after(0);
    aging_check();
    aging_pass(100);
    aging_check_once_swept();
    aging_pass(2);
    aging_check_once_swept();
    ck_assert_uint_eq(aging_described().rows, 0);
}
END_TEST

START_TEST(rows_expire_while_the_disk_is_full_and_leave_nothing_behind)
{
    disk_spy_start(files_make_folder("state"));
    create("state", (struct table_options){.ttl_s = given(101)});
    aging_write(AGING_SET_TAGGED, 0, 20, 5);
    aging_pass(50);
    aging_write(AGING_SET, 10, 10, 6);
    const uint64_t version = aging_described().version;
    disk_spy_fail((struct fault){.error = ENOSPC, .lasting = true});
    aging_pass(52);
    aging_await_rows(10);
    fixture_refused(aging_plan(AGING_ADD, 0, 5, 1), STATUS_UNAVAILABLE, "state directory");
    aging_check();
    ck_assert_uint_eq(aging_described().version, version);
    disk_spy_heal();
    aging_await_version_above(version);
    aging_write(AGING_ADD, 0, 5, 1);
    aging_check();
    aging_restart_after(0);
    aging_check();
    fixture_close();
    disk_spy_stop();
}
END_TEST

/* The second renews rows that are there, and has more than the table may hold. */
START_TEST(merged_rows_expire_and_count)
{
    const unsigned count = _i ? AGING_IDS : 200;
    create("state", (struct table_options){.ttl_s = given(101), .max_rows = given(250)});
    aging_write(AGING_SET_TAGGED, 600, 100, 1);
    aging_pass(50);
    aging_write_file(count);
    struct request merge = {REQUEST_LOAD,
                            .args.load = {"t", .file.path = "file.safetensors", .merge = true}};
    FIXTURE_OK(&merge);
    ck_assert_uint_eq(merge.result.write.rows, 250);
    aging_check();
    ck_assert_uint_eq(fixture_count("t", COUNTER_DISPLACED), _i ? 650 : 50);
    for (int i = 0; i < 3; i++) {
        aging_restart_after(i == 0 ? 52 : 30);
        aging_check();
        ck_assert_uint_eq(aging_described().rows, i == 2 ? 0 : _i ? 250 : 200);
    }
}
END_TEST

START_TEST(memory_and_disk_are_given_back_and_temporary_tables_expire_too)
{
    enum {
        ROWS = 60000,
        WIDTH = 32
    };
    int64_t *ids = fixture_alloc(ROWS, sizeof *ids);
    for (int64_t i = 0; i < ROWS; i++)
        ids[i] = i;
    oracle_restart(oracle_config("state"));
    fixture_create("t", 0, WIDTH, (struct table_options){.ttl_s = given(1), .temporary = _i});
    fixture_set("t", ids, ROWS, fixture_alloc(ROWS, WIDTH * sizeof(float)), WIDTH);
    const struct table_info full = aging_described();
    aging_pass(2);
    aging_await_version_above(full.version);
    ck_assert_uint_eq(aging_described().rows, 0);
    ck_assert_uint_lt(aging_described().host_bytes, full.host_bytes / 10);
    while (!_i && inspect_checkpoint_count(fixture_engine()) == 0)
        usleep(1000);
}
END_TEST

START_TEST(limits_that_cannot_hold_are_refused)
{
    static const struct {
        uint64_t rows;
        struct table_options options;
        const char *words;
    } cases[] = {
        {5, {.ttl_s = {true, 1}}, "ttl_s goes only with sparse or string keys"},
        {5, {.max_rows = {true, 1}}, "max_rows goes only with sparse or string keys"},
        {0, {.ttl_s = {true, 0}}, "ttl_s is 0, but must be 1 to 4294967295"},
        {0, {.ttl_s = {true, UINT64_MAX}}, "but must be 1 to 4294967295"},
        {0, {.max_rows = {true, 0}}, "max_rows is 0, but must be 1 to 2147483648"},
    };
    oracle_restart(oracle_config(NULL));
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const uint64_t rows = cases[i].rows;
        fixture_refused(
            &(struct request){REQUEST_CREATE, .args.create = {.table = "t",
                                                              .dim = 1,
                                                              .rows = {rows > 0, rows},
                                                              .sparse = rows == 0,
                                                              .options = cases[i].options}},
            STATUS_BAD_REQUEST, cases[i].words);
    }
}
END_TEST

SUITE(expiry)
{
    aging_add_fixtures(tests);
    tcase_add_loop_test(tests, an_expired_key_is_missing_for_every_reader, 0, 2);
    tcase_add_test(tests, string_keys_that_were_written_longest_ago_are_displaced);
    tcase_add_loop_test(tests, random_writes_restarts_and_swaps_leave_what_a_plain_model_has, 0, 4);
    tcase_add_test(tests, writes_that_share_a_commit_lose_no_sum_and_keep_the_bound);
    tcase_add_loop_test(tests, writes_that_share_a_commit_displace_as_they_would_one_by_one, 0, 4);
    tcase_add_loop_test(tests, a_step_of_the_time_of_day_makes_no_row_older_or_younger, 0, 4);
    tcase_add_test(tests, a_clock_that_is_set_back_between_runs_brings_no_row_back);
    tcase_add_test(tests, rows_expire_while_the_disk_is_full_and_leave_nothing_behind);
    tcase_add_loop_test(tests, memory_and_disk_are_given_back_and_temporary_tables_expire_too, 0,
                        2);
    tcase_add_loop_test(tests, merged_rows_expire_and_count, 0, 2);
    tcase_add_test(tests, limits_that_cannot_hold_are_refused);
}
