/* `ttl_s` and `max_rows`, by clocks that move only when a test moves them. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "daemon/engine/admin/configured.h"
#include "daemon/engine/write/sweep.h"
#include "daemon/store/write/table_clock.h"
#include "tests/support/engine/disk_spy.h"
#include "tests/support/engine/inspect.h"
#include "tests/support/engine/keyed.h"
#include "tests/support/engine/oracle.h"
#include "tests/support/engine/watch.h"

#define SECOND_NS INT64_C(1000000000)
#define YEAR_S INT64_C(31536000)
#define IDS 900
#define DIM 384 /* so wide that tables are compacted, and long writes are replayed in pieces */

static _Atomic int64_t uptime_s;
static _Atomic int64_t time_of_day_s;
static _Atomic int64_t fraction_ns; /* of both */
static struct engine_config config;

/* What table "t" must hold. Id n's row has one value throughout. */
static struct {
    struct table_options options;
    int64_t now_s;
    uint64_t writes; /* of single rows */
    struct entry {
        uint64_t place; /* among those writes; 0 without a row */
        int64_t written_s;
        float value;
        int64_t tags;
    } rows[IDS];
} expected;

static uint64_t read_clock(clockid_t clock)
{
    return (uint64_t)((clock == CLOCK_REALTIME ? time_of_day_s : uptime_s) * SECOND_NS +
                      fraction_ns);
}

static void setup(void)
{
    uptime_s = 1000;
    fraction_ns = 0;
    time_of_day_s = 56 * YEAR_S;
    table_clock_source = read_clock;
    memset(&expected, 0, sizeof expected);
}

static void teardown(void)
{
    fixture_close();
    table_clock_source = clock_read_ns;
}

/* Rows of one second differ by nanoseconds, so no test looks at the very second in which one goes.
 */
static void expire_expected(void)
{
    const struct optional ttl_s = expected.options.ttl_s;
    for (struct entry *row = expected.rows; ttl_s.given && row < expected.rows + IDS; row++)
        if (expected.now_s - row->written_s > (int64_t)ttl_s.value)
            *row = (struct entry){0};
}

static uint64_t displace_expected(void)
{
    for (;;) {
        struct entry *oldest = NULL;
        uint64_t count = 0;
        for (struct entry *row = expected.rows; row < expected.rows + IDS; row++) {
            count += row->place > 0;
            oldest = row->place > 0 && (!oldest || row->place < oldest->place) ? row : oldest;
        }
        if (!oldest || !expected.options.max_rows.given || count <= expected.options.max_rows.value)
            return count;
        *oldest = (struct entry){0};
    }
}

static void pass(int64_t seconds)
{
    uptime_s += seconds;
    time_of_day_s += seconds;
    expected.now_s += seconds;
    expire_expected();
}

/* The host restarts too. */
static void restart_after(int64_t seconds)
{
    fixture_close();
    pass(seconds);
    uptime_s = 7;
    oracle_restart(config);
}

/* The only table, which may be temporary. */
static struct table_info described(void)
{
    struct arena arena = {0};
    struct engine_stats stats;
    struct status status;
    if (engine_stats(fixture_engine(), fixture_session(), &arena, &stats, &status) != STATUS_OK ||
        stats.table_count != 1)
        ck_abort_msg("there is not just one table");
    const struct table_info info = stats.tables[0];
    arena_clear(&arena);
    return info;
}

static void await_rows(uint64_t rows)
{
    while (described().rows != rows) {
        sweep_soon(engine_context(fixture_engine()));
        usleep(500);
    }
}

static void await_version_above(uint64_t version)
{
    while (described().version <= version) {
        sweep_soon(engine_context(fixture_engine()));
        usleep(500);
    }
}

static void create(const char *state, struct table_options options)
{
    config = oracle_config(state);
    oracle_restart(config);
    fixture_create("t", 0, DIM, expected.options = options);
}

static struct tensor range(unsigned first, unsigned count)
{
    int64_t *ids = fixture_alloc(count + 1, sizeof *ids);
    for (unsigned i = 0; i < count; i++)
        ids[i] = (first + i) % IDS;
    return vector_of(DTYPE_INT64, ids, count);
}

enum edit {
    SET,
    SET_TAGGED,
    ADD,
    ONLY_TAGS,
    DELETE,
    CHANGE_COUNT,
};

static void enter(struct entry *row, enum edit change, int value)
{
    if (change == DELETE)
        *row = (struct entry){0};
    if (change <= ADD)
        *row = (struct entry){++expected.writes, expected.now_s,
                              (float)value + (change == ADD ? row->value : 0), row->tags};
    if (row->place > 0 && (change == SET_TAGGED || change == ONLY_TAGS))
        row->tags = value;
}

static struct request *plan(enum edit change, unsigned first, unsigned count, int value)
{
    struct request *request = fixture_alloc(1, sizeof *request);
    float *values = fixture_alloc(count, DIM * sizeof *values);
    int64_t *tags = fixture_alloc(count, sizeof *tags);
    for (unsigned i = 0; i < count * DIM; i++) {
        values[i] = (float)value;
        tags[i / DIM] = value;
    }
    request->kind = change == DELETE ? REQUEST_DELETE : REQUEST_UPDATE;
    request->args.write = (struct write_args){.table.name = "t",
                                              .ids = range(first, count),
                                              .op = change == ADD ? UPDATE_ADD : UPDATE_SET};
    if (change <= ADD)
        request->args.write.values = matrix_of(DTYPE_FLOAT32, values, count, DIM);
    if (change == SET_TAGGED || change == ONLY_TAGS)
        request->args.write.tags = vector_of(DTYPE_INT64, tags, count);
    return request;
}

static void write_rows(enum edit change, unsigned first, unsigned count, int value)
{
    struct request *request = plan(change, first, count, value);
    FIXTURE_OK(request);
    for (unsigned i = 0; i < count; i++)
        enter(&expected.rows[(first + i) % IDS], change, value);
    displace_expected();
}

static void check(void)
{
    const struct feature_args feature = {.table.name = "t", .ids = range(0, IDS)};
    struct request lookup = {REQUEST_LOOKUP, .args.lookup = {&feature, 1}};
    struct request get = {REQUEST_GET, .args.get = {.table.name = "t", .ids = feature.ids}};
    const uint64_t count = displace_expected();
    FIXTURE_OK(&lookup);
    FIXTURE_OK(&get);
    const float *values = lookup.result.lookup.outputs[0].data;
    for (unsigned id = 0; id < IDS; id++) {
        const struct entry row = expected.rows[id];
        const int64_t tags = tensor_integer(&get.result.get.tags, id);
        if (get.result.get.found[id] != (row.place > 0) || tags != row.tags ||
            values[id * DIM + DIM - 1] != row.value)
            ck_abort_msg("at %d s, id %u has %g and tags %d, but must have %g and %d",
                         (int)expected.now_s, id, values[(size_t)id * DIM], (int)tags, row.value,
                         (int)row.tags);
    }
    ck_assert_uint_eq(lookup.result.lookup.missing[0], IDS - count);
    ck_assert_uint_eq(described().rows, count);
}

static void check_once_swept(void)
{
    await_rows(displace_expected());
    check();
}

static struct request *snapshot_and_plan_swap(void)
{
    struct request snapshot = {REQUEST_SNAPSHOT,
                               .args.snapshot = {{"t"}, "t.safetensors", .replace = true}};
    FIXTURE_OK(&snapshot);
    struct request *load = fixture_alloc(1, sizeof *load);
    *load = (struct request){REQUEST_LOAD,
                             .args.load = {"t", .file.path = "t.safetensors", .replace = true}};
    return load;
}

static void expire_keys(struct keyed *model, unsigned first, unsigned end)
{
    memset(model->values + first, 0, (end - first) * sizeof *model->values);
}

START_TEST(an_expired_key_is_missing_for_every_reader)
{
    static struct keyed model;
    model = (struct keyed){"t", 2000, {0}};
    oracle_restart(config = oracle_config("state"));
    keyed_create(&model,
                 (struct table_options){.ttl_s = given(100), .cache_rows = {_i, _i ? 4096 : 0}});
    keyed_run(keyed_set(&model, keyed_range(0, 1500), 1));
    pass(60);
    keyed_run(keyed_set(&model, keyed_range(1200, 800), 2));
    keyed_run(keyed_add(&model, keyed_range(0, 3), 2));
    pass(39);
    keyed_run(keyed_delete(&model, KEYS(1999)));
    keyed_check(&model);
    struct request *prefetch = keyed_lookup(&model, REQUEST_PREFETCH);
    keyed_run(prefetch);
    const struct table_info before = described();

    pass(2);
    while (described().version == before.version)
        usleep(1000); /* Nothing but its own timer wakes the lane. */
    expire_keys(&model, 3, 1200);
    struct request redeem = {REQUEST_LOOKUP,
                             .args.lookup.ticket = prefetch->result.prefetch.ticket};
    keyed_run(&redeem);
    keyed_check_lookup(&model, &redeem);
    keyed_check(&model);
    ck_assert_uint_eq(fixture_count("t", COUNTER_EXPIRED), 1197);
    ck_assert_uint_eq(described().written_rows, before.written_rows);
    restart_after(0);
    keyed_check(&model);
    restart_after(60);
    expire_keys(&model, 0, 2000);
    keyed_check(&model);
}
END_TEST

START_TEST(string_keys_that_were_written_longest_ago_are_displaced)
{
    static struct keyed model;
    model = (struct keyed){"t", 40, {0}};
    oracle_restart(config = oracle_config("state"));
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
    restart_after(YEAR_S);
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
    config.state.checkpoint_after = 2 << 20;
    write_rows(SET_TAGGED, 0, 1, 1);
    for (int step = 0; step < 90; step++) {
        const unsigned count = 1 + mix_u64(++seed) % (step % 10 == 0 ? IDS : 150);
        pass(2 * (int64_t)(mix_u64(++seed) % (step % 16 == 15 ? 20 : 4)));
        const enum edit change = mix_u64(++seed) % CHANGE_COUNT;
        write_rows(change, mix_u64(++seed) % IDS, count, 1 + step);
        if (step % 20 == 9 && config.state.directory)
            restart_after(4);
        if (step % 30 == 14) {
            struct request *load = snapshot_and_plan_swap();
            pass(6);
            FIXTURE_OK(load);
        }
        check();
        fixture_forget();
    }
}
END_TEST

START_TEST(writes_that_share_a_commit_lose_no_sum_and_keep_the_bound)
{
    struct request *requests[40];
    create("state", (struct table_options){.max_rows = given(50)});
    for (unsigned i = 0; i < 40; i++) {
        requests[i] = i % 2 ? plan(SET, 10 * i, 10, 7) : plan(ADD, 0, 5, 1);
        for (unsigned id = i % 2 ? 10 * i : 0; id < (i % 2 ? 10 * i + 10 : 5); id++)
            enter(&expected.rows[id], i % 2 ? SET : ADD, i % 2 ? 7 : 1);
        requests[i]->session = engine_session_open(fixture_engine());
    }
    for (unsigned i = 0; i < 40; i++)
        fixture_submit(requests[i]);
    for (unsigned i = 0; i < 40; i++) {
        ASSERT_OK(fixture_await(requests[i]), &requests[i]->status);
        engine_session_close(fixture_engine(), requests[i]->session);
    }
    check();
    restart_after(0);
    check();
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
    write_rows(SET_TAGGED, 0, 50, 1);
    struct store *store = engine_context(fixture_engine())->store;
    ASSERT_OK(store_find(store, OWNER_PUBLIC, "t", (struct optional){0}, &watched, &status),
              &status);
    replies = bad_replies = 0;
    store_pause_writes(store);
    for (int i = 0; i < WRITES; i++) {
        const enum edit change = _i == 0 ? SET : mix_u64(++seed) % CHANGE_COUNT;
        const unsigned first = _i == 0 ? 50 + 10 * (uint64_t)i : mix_u64(++seed) % 90;
        const unsigned count = 1 + mix_u64(++seed) % 10;
        struct request *request = plan(change, first, count, 2 + i);
        for (unsigned id = first; id < first + count; id++)
            enter(&expected.rows[id], change, 2 + i);
        displace_expected();
        request->session = fixture_session();
        request->done = check_bound_at_reply;
        engine_submit(fixture_engine(), request);
    }
    store_resume_writes(store);
    while (replies < WRITES)
        usleep(100);
    table_release(watched);
    ck_assert_uint_eq(bad_replies, 0);
    check();
    restart_after(0);
    check();
}
END_TEST

START_TEST(a_step_of_the_time_of_day_makes_no_row_older_or_younger)
{
    create("state", (struct table_options){.ttl_s = given(101)});
    write_rows(SET_TAGGED, 0, 10, 1);
    const uint64_t version = described().version;
    time_of_day_s += _i % 2 ? YEAR_S : -YEAR_S;
    await_version_above(version);
    check();
    if (_i >= 2) {
        struct request *load = snapshot_and_plan_swap();
        FIXTURE_OK(load);
    }
    restart_after(50);
    write_rows(SET, 10, 10, 2);
    check();
    restart_after(50);
    check();
    restart_after(2);
    check();
    ck_assert_uint_eq(described().rows, 10);
}
END_TEST

START_TEST(a_clock_that_is_set_back_between_runs_brings_no_row_back)
{
    create("state", (struct table_options){.ttl_s = given(101)});
    write_rows(SET, 0, 10, 1);
    pass(102);
    await_rows(0);
    write_rows(SET, 10, 10, 2);
    fixture_close();
    time_of_day_s = 5;
    restart_after(0);
    check();
    pass(100);
    check_once_swept();
    pass(2);
    check_once_swept();
    ck_assert_uint_eq(described().rows, 0);
}
END_TEST

START_TEST(rows_expire_while_the_disk_is_full_and_leave_nothing_behind)
{
    disk_spy_start(files_make_folder("state"));
    create("state", (struct table_options){.ttl_s = given(101)});
    write_rows(SET_TAGGED, 0, 20, 5);
    pass(50);
    write_rows(SET, 10, 10, 6);
    const uint64_t version = described().version;
    disk_spy_fail((struct fault){.error = ENOSPC, .lasting = true});
    pass(52);
    await_rows(10);
    fixture_refused(plan(ADD, 0, 5, 1), STATUS_UNAVAILABLE, "state directory");
    check();
    ck_assert_uint_eq(described().version, version);
    disk_spy_heal();
    await_version_above(version);
    write_rows(ADD, 0, 5, 1);
    check();
    restart_after(0);
    check();
    fixture_close();
    disk_spy_stop();
}
END_TEST

/* As a start does for a section of the configuration, or with `replace` a reload. */
static struct request plan_configuring(struct table_options options, bool replace)
{
    static struct load_history history;
    options.complete = true;
    return (struct request){REQUEST_LOAD, .args.load = {"t",
                                                        {.path = files_path("file.safetensors"),
                                                         .ids_tensor = "ids",
                                                         .trusted = true},
                                                        .replace = replace,
                                                        .history = &history,
                                                        .options = options}};
}

static void configure(struct table_options options, bool replace)
{
    struct status status;
    if (!replace)
        fixture_reopen(config);
    struct request load = plan_configuring(options, replace);
    FIXTURE_OK(&load);
    if (!replace)
        ASSERT_OK(engine_recover(fixture_engine(), &status), &status);
    expected.options = options;
    expire_expected();
    check();
}

static void write_file(unsigned count)
{
    const struct request *rows = plan(SET, 0, count, 9);
    const struct files_tensor tensors[] = {
        {"ids", "I64", 1, {count}, .data = rows->args.write.ids.data},
        {"rows", "F32", 2, {count, DIM}, .data = rows->args.write.values.data}};
    files_write_safetensors("file.safetensors", tensors, 2);
    for (unsigned id = 0; id < count; id++)
        enter(&expected.rows[id], SET, 9);
}

START_TEST(a_reload_or_a_start_changes_the_limits_and_brings_no_row_back)
{
    config = oracle_config("state");
    write_file(100);
    configure((struct table_options){0}, false);
    write_rows(SET, 100, 100, 1);
    pass(1000);
    for (unsigned id = 0; id < 200; id++)
        expected.rows[id].written_s = expected.now_s; /* They had no times. */
    configure((struct table_options){.ttl_s = given(101)}, _i);
    pass(50);
    write_rows(SET, 200, 100, 2);
    configure((struct table_options){.ttl_s = given(101), .max_rows = given(250)}, _i);
    write_rows(SET, 300, 10, 3);
    const uint64_t version = described().version;
    configure((struct table_options){.ttl_s = given(201), .max_rows = given(400)}, _i);
    await_version_above(version);
    pass(100);
    configure(expected.options, false);
    ck_assert_uint_eq(described().rows, 250);
    configure((struct table_options){.ttl_s = given(121)}, _i);
    ck_assert_uint_eq(described().rows, 110);
    write_rows(DELETE, 0, 0, 0);
    configure((struct table_options){0}, _i);
    pass(YEAR_S);
    configure(expected.options, false);
    ck_assert_uint_eq(described().rows, 110);
}
END_TEST

/* No write has logged that they went. The new limit comes by a start, or by a reload. */
START_TEST(rows_that_expired_on_a_full_disk_stay_gone_under_a_higher_limit)
{
    disk_spy_start(files_make_folder("state"));
    config = oracle_config("state");
    write_file(100);
    configure((struct table_options){.ttl_s = given(101)}, false);
    pass(50);
    write_rows(SET, 100, 10, 1);
    disk_spy_fail((struct fault){.error = ENOSPC, .lasting = true});
    pass(52);
    await_rows(10);
    if (_i == 0)
        fixture_close();
    disk_spy_heal();
    configure((struct table_options){.ttl_s = given(1001)}, _i);
    configure(expected.options, false);
    ck_assert_uint_eq(described().rows, 10);
    fixture_close();
    disk_spy_stop();
}
END_TEST

START_TEST(a_higher_limit_that_a_start_cannot_store_is_stored_later)
{
    struct status status;
    disk_spy_start(files_make_folder("state"));
    config = oracle_config("state");
    write_file(100);
    configure((struct table_options){.ttl_s = given(101)}, false);
    const uint64_t version = described().version;
    fixture_reopen(config);
    struct request load = plan_configuring((struct table_options){.ttl_s = given(1001)}, false);
    disk_spy_fail((struct fault){.error = ENOSPC, .lasting = true});
    FIXTURE_OK(&load);
    ck_assert(disk_spy_heal());
    ASSERT_OK(engine_recover(fixture_engine(), &status), &status);
    await_version_above(version);
    expected.options = load.args.load.options;
    pass(500);
    configure(expected.options, false);
    ck_assert_uint_eq(described().rows, 100);
    fixture_close();
    disk_spy_stop();
}
END_TEST

/* The start stores the new limits and then ends, as when another table cannot be loaded. */
START_TEST(a_start_that_raises_the_limits_and_fails_brings_no_row_back)
{
    config = oracle_config("state");
    write_file(100);
    configure((struct table_options){.ttl_s = given(101), .max_rows = given(100)}, false);
    pass(50);
    write_rows(SET, 100, 10, 1);
    fixture_reopen(config);
    pass(_i ? 52 : 0);
    struct request load = plan_configuring((struct table_options){0}, false);
    FIXTURE_OK(&load);
    configure((struct table_options){0}, false);
    ck_assert_uint_eq(described().rows, _i ? 10 : 100);
}
END_TEST

START_TEST(a_reload_of_an_unwritten_table_keeps_its_times)
{
    config = oracle_config(NULL);
    write_file(100);
    configure((struct table_options){.ttl_s = given(101), .max_rows = given(60)}, false);
    pass(50);
    configure((struct table_options){.ttl_s = given(101)}, true);
    pass(52);
    check_once_swept();
    ck_assert_uint_eq(described().rows, 0);
}
END_TEST

/* Puts the table's 30 rows into its cache. check() may not, since its ids outnumber the lines. */
static void make_hot(void)
{
    const struct feature_args feature = {.table.name = "t", .ids = range(0, 30)};
    struct request lookup = {REQUEST_LOOKUP, .args.lookup = {&feature, 1}};
    FIXTURE_OK(&lookup);
}

/* The reload stops while it warms the cache of its copy. Meanwhile rows expire and are displaced,
 * and some of them are added to. */
START_TEST(rows_that_go_during_a_reload_stay_gone_under_its_limits)
{
    struct table_options options = {
        .ttl_s = given(101), .max_rows = given(30), .cache_rows = given(128)};
    struct status status;
    watch_open(config = oracle_config("state"));
    write_file(30);
    struct request load = plan_configuring(expected.options = options, false);
    FIXTURE_OK(&load);
    ASSERT_OK(engine_recover(fixture_engine(), &status), &status);
    check();
    options.ttl_s = (struct optional){_i != 1, 1001};
    options.max_rows = (struct optional){_i != 1, _i == 2 ? 10 : 500};
    load = plan_configuring(options, true);
    make_hot();
    watch_stop_at(WATCH_FILL, &load);
    pass(60);
    write_rows(SET, 30, 10, 2);
    write_rows(ADD, 0, 3, 4);
    write_rows(ADD, 15, 3, 4);
    pass(60);
    watch_release();
    ASSERT_OK(fixture_await(&load), &load.status);
    expected.options = options;
    check();
    configure(options, false);
    ck_assert_uint_eq(described().rows, _i == 2 ? 10 : 16);
}
END_TEST

/* With 30 rows. The swap stops while it warms its cache. */
static struct request *begin_swap(struct table_options options)
{
    struct status status;
    watch_open(config = oracle_config("state"));
    ASSERT_OK(engine_recover(fixture_engine(), &status), &status);
    options.cache_rows = given(128);
    fixture_create("t", 0, DIM, expected.options = options);
    write_rows(SET_TAGGED, 0, 30, 1);
    check();
    make_hot();
    struct request *load = snapshot_and_plan_swap();
    watch_stop_at(WATCH_FILL, load);
    return load;
}

static void end_swap(struct request *load)
{
    watch_release();
    ASSERT_OK(fixture_await(load), &load->status);
    check();
    restart_after(0);
    check();
}

START_TEST(a_swap_brings_back_no_row_that_a_carried_write_has_displaced)
{
    struct request *load = begin_swap((struct table_options){.max_rows = given(30)});
    write_rows(SET, 30, 10, 2);
    write_rows(ADD, 0, 3, 4);
    write_rows(ONLY_TAGS, 3, 3, 2);
    write_rows(DELETE, 20, 15, 0);
    end_swap(load);
}
END_TEST

/* The two writes are a tenth of a second apart, and the first rows expire between them. */
START_TEST(a_carried_sum_builds_on_no_expired_row)
{
    struct request *load = begin_swap((struct table_options){.ttl_s = given(101)});
    pass(101);
    fraction_ns = -SECOND_NS / 20;
    write_rows(SET, 30, 10, 2);
    fraction_ns = SECOND_NS / 20;
    memset(expected.rows, 0, 30 * sizeof *expected.rows);
    write_rows(ADD, 0, 3, 4);
    end_swap(load);
}
END_TEST

/* The sums build on rows that expire meanwhile. */
START_TEST(writes_that_are_carried_over_a_swap_keep_their_times)
{
    struct request *load = begin_swap((struct table_options){.ttl_s = given(101)});
    pass(60);
    write_rows(ADD, 0, 10, 2);
    pass(60);
    write_rows(ADD, 5, 10, 4);
    pass(20);
    end_swap(load);
    restart_after(22);
    check();
    ck_assert_uint_eq(described().rows, 10);
}
END_TEST

/* The second renews rows that are there, and has more than the table may hold. */
START_TEST(merged_rows_expire_and_count)
{
    const unsigned count = _i ? IDS : 200;
    create("state", (struct table_options){.ttl_s = given(101), .max_rows = given(250)});
    write_rows(SET_TAGGED, 600, 100, 1);
    pass(50);
    write_file(count);
    struct request merge = {REQUEST_LOAD,
                            .args.load = {"t", .file.path = "file.safetensors", .merge = true}};
    FIXTURE_OK(&merge);
    ck_assert_uint_eq(merge.result.write.rows, 250);
    check();
    ck_assert_uint_eq(fixture_count("t", COUNTER_DISPLACED), _i ? 650 : 50);
    for (int i = 0; i < 3; i++) {
        restart_after(i == 0 ? 52 : 30);
        check();
        ck_assert_uint_eq(described().rows, i == 2 ? 0 : _i ? 250 : 200);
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
    const struct table_info full = described();
    pass(2);
    await_version_above(full.version);
    ck_assert_uint_eq(described().rows, 0);
    ck_assert_uint_lt(described().host_bytes, full.host_bytes / 10);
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
    tcase_add_checked_fixture(tests, files_setup_in_memory, files_teardown);
    watch_add_fixture(tests);
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_loop_test(tests, an_expired_key_is_missing_for_every_reader, 0, 2);
    tcase_add_test(tests, string_keys_that_were_written_longest_ago_are_displaced);
    tcase_add_loop_test(tests, random_writes_restarts_and_swaps_leave_what_a_plain_model_has, 0, 4);
    tcase_add_test(tests, writes_that_share_a_commit_lose_no_sum_and_keep_the_bound);
    tcase_add_loop_test(tests, writes_that_share_a_commit_displace_as_they_would_one_by_one, 0, 4);
    tcase_add_loop_test(tests, a_step_of_the_time_of_day_makes_no_row_older_or_younger, 0, 4);
    tcase_add_test(tests, a_clock_that_is_set_back_between_runs_brings_no_row_back);
    tcase_add_test(tests, rows_expire_while_the_disk_is_full_and_leave_nothing_behind);
    tcase_add_loop_test(tests, a_reload_or_a_start_changes_the_limits_and_brings_no_row_back, 0, 2);
    tcase_add_loop_test(tests, rows_that_expired_on_a_full_disk_stay_gone_under_a_higher_limit, 0,
                        2);
    tcase_add_loop_test(tests, a_start_that_raises_the_limits_and_fails_brings_no_row_back, 0, 2);
    tcase_add_test(tests, a_higher_limit_that_a_start_cannot_store_is_stored_later);
    tcase_add_test(tests, a_reload_of_an_unwritten_table_keeps_its_times);
    tcase_add_loop_test(tests, rows_that_go_during_a_reload_stay_gone_under_its_limits, 0, 3);
    tcase_add_test(tests, a_swap_brings_back_no_row_that_a_carried_write_has_displaced);
    tcase_add_test(tests, a_carried_sum_builds_on_no_expired_row);
    tcase_add_test(tests, writes_that_are_carried_over_a_swap_keep_their_times);
    tcase_add_loop_test(tests, memory_and_disk_are_given_back_and_temporary_tables_expire_too, 0,
                        2);
    tcase_add_loop_test(tests, merged_rows_expire_and_count, 0, 2);
    tcase_add_test(tests, limits_that_cannot_hold_are_refused);
}
