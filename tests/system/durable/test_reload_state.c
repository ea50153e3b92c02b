/* What a reload does to a table that has been written, and what the next start makes of that. */
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/service/reload_channel.h"
#include "tests/support/daemon/client.h"
#include "tests/support/daemon/wire.h"
#include "tests/support/files.h"

#define NPY "[table t]\npath = t.npy\n"

enum {
    WITH_STATE = 1, /* the second round of a loop test */
};

static struct daemon hotrowd;
static struct daemon asker;
static struct wire wire;
static bool keeps_state;

static void prepare(void)
{
    files_setup_in_memory();
    files_write_table("t.npy", 2, 1, (const float[]){1, 2});
    keeps_state = true;
}

static void clean_up(void)
{
    wire_close(&wire);
    daemon_stop(&hotrowd);
    if (asker.root[0])
        daemon_stop(&asker);
    files_teardown();
}

static void configure(const char *text)
{
    files_write("h.conf", text, strlen(text));
}

static void start(void)
{
    daemon_start(&hotrowd, DAEMON_FLAGS("--config", files_path("h.conf"), "--state-dir",
                                        keeps_state ? files_path("state") : "none"));
    wire = wire_open(&hotrowd);
    wire_call(&wire, "hello", "{}");
}

static void crash(void)
{
    wire_close(&wire);
    kill(hotrowd.pid, SIGKILL);
    daemon_wait(&hotrowd);
}

static void crash_and_start(void)
{
    crash();
    start();
}

static void start_and_write(const char *text)
{
    configure(text);
    start();
    wire_call(&wire, "update", "{'table':'t','ids':[1],'values':[[7]]}");
}

/* Returns the exit status of hotrowd --reload. */
static int reload(void)
{
    daemon_spawn(&asker, DAEMON_FLAGS("--reload", wire_format("%d", hotrowd.pid)));
    return daemon_wait(&asker);
}

static void reload_well(void)
{
    ck_assert_msg(reload() == 0, "%s", daemon_log(&asker));
}

static void replace_file(uint32_t dim, const float *values)
{
    ck_assert_int_eq(rename(files_write_table("next.npy", 2, dim, values), files_path("t.npy")), 0);
}

static void expect_rows(const char *rows)
{
    wire_expect(&wire, "lookup", "{'features':[{'table':'t','ids':[0,1]}]}",
                wire_format("{'outputs':[{'data':%s}]}", rows));
}

static void expect_table(const char *facts)
{
    wire_expect(&wire, "tables", "{}", wire_format("{'tables':{'t':%s}}", facts));
}

static long long generation(void)
{
    return wire_integer(wire_call(&wire, "tables", "{}"), "tables.t.generation");
}

static size_t count_set_aside(void)
{
    glob_t found = {0};
    glob(files_path("state/set-aside/*"), 0, NULL, &found);
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

/* In place of the daemon. There must be one such state. */
static void serve_set_aside(void)
{
    glob_t found;
    ck_assert_int_eq(glob(files_path("state/set-aside/*"), 0, NULL, &found), 0);
    ck_assert_uint_eq(found.gl_pathc, 1);
    crash();
    daemon_start(&hotrowd, DAEMON_FLAGS("--state-dir", found.gl_pathv[0]));
    wire = wire_open(&hotrowd);
    globfree(&found);
}

START_TEST(touching_copying_or_moving_the_file_is_no_change)
{
    keeps_state = _i == WITH_STATE;
    start_and_write(NPY);
    const long long first = generation();
    const struct timespec long_ago[2] = {{1, 0}, {1, 0}};
    ck_assert_int_eq(utimensat(AT_FDCWD, files_path("t.npy"), long_ago, 0), 0);
    reload_well();
    replace_file(1, (const float[]){1, 2});
    reload_well();
    ck_assert_int_eq(rename(files_path("t.npy"), files_path("moved")), 0);
    configure("[table t]\npath = moved");
    reload_well();
    configure("");
    reload_well();
    configure("[table t]\npath = moved");
    reload_well();
    expect_rows("[1,7]");
    ck_assert_int_eq(generation(), first);
    ck_assert_uint_eq(count_set_aside(), 0);
}
END_TEST

static void write_other_formats(void)
{
    static const char text[] = "id,x,y\n0,1,5\n1,2,6\n";
    files_write("t.csv", text, strlen(text));
    files_write_safetensors("t.safetensors",
                            (const struct files_tensor[]){
                                {"a", "F32", 2, {2, 1}, .data = (const float[]){1, 2}},
                                {"b", "F32", 2, {2, 1}, .data = (const float[]){5, 6}},
                            },
                            2);
    files_write_table("one.safetensors", 2, 1, (const float[]){1, 2});
}

#define CSV "[table t]\npath = t.csv\n"
#define ONE "[table t]\npath = one.safetensors\n"
#define TWO "[table t]\npath = t.safetensors\n"

static const char *const spellings[][2] = {
    {NPY, NPY "row_type = float32"},
    {NPY, NPY "format = npy\npacking = none\nplacement = auto\npolicy = auto"},
    {NPY "cache_rows = 2", NPY "cache_rows = 2\nplacement = cached"},
    {ONE, ONE "tensor = rows"},
    {CSV "id_column = 1\nskip_columns = 3",
     CSV "id_column = id\nskip_columns = y\nheader_lines = 1\ndecimal = point\nformat = csv"},
};

START_TEST(another_spelling_is_no_change_at_a_reload_or_a_start)
{
    const char *const *both = spellings[_i / 2];
    keeps_state = _i % 2 == WITH_STATE;
    write_other_formats();
    start_and_write(both[0]);
    const long long first = generation();
    for (int turn = 1; turn <= (keeps_state ? 4 : 2); turn++) {
        configure(both[turn % 2]);
        (turn <= 2 ? reload_well : crash_and_start)();
        expect_rows("[1,7]");
        ck_assert_int_eq(generation(), first);
    }
}
END_TEST

static const char *const changes[][3] = {
    {NPY, NPY "row_type = float16", "[1,2]"},
    {NPY "row_type = float16", NPY, "[1,2]"},
    {TWO "tensor = a", TWO "tensor = b", "[5,6]"},
    {CSV "id_column = 1\nskip_columns = y", CSV "id_column = 1\nskip_columns = x", "[5,6]"},
    {NPY, TWO "tensor = b", "[5,6]"},
};

START_TEST(another_meaning_or_content_sets_the_writes_aside)
{
    write_other_formats();
    start_and_write(changes[_i][0]);
    configure(changes[_i][1]);
    reload_well();
    const char *why = _i == 4 ? "\"t\": its file has changed" : "\"t\": its file is the same";
    daemon_await_log(&hotrowd, "is set aside in");
    daemon_await_log(&hotrowd, why);
    daemon_await_log(&asker, why);
    expect_rows(changes[_i][2]);
    crash_and_start();
    expect_rows(changes[_i][2]);
    serve_set_aside();
    expect_rows("[1,7]");
}
END_TEST

static void start_with_root(const char *root)
{
    daemon_start(&hotrowd, DAEMON_FLAGS("--config", files_path("h.conf"), "--data-root", root,
                                        "--state-dir", keeps_state ? files_path("state") : "none"));
    wire = wire_open(&hotrowd);
}

START_TEST(a_snapshot_does_not_replace_the_file_that_a_stored_table_grew_from)
{
    static const char own[] = "{'table':'t','path':'t.safetensors','replace':true}";
    keeps_state = _i == WITH_STATE;
    write_other_formats();
    configure(TWO "tensor = a");
    start_with_root(files_folder());
    if (!keeps_state) {
        wire_call(&wire, "snapshot", own);
        return;
    }
    wire_refused(&wire, "snapshot", own, "denied", "is configured with it");
    wire_call(&wire, "snapshot", "{'table':'t','path':'other.safetensors'}");
    crash();
    ck_assert_int_eq(unlink(files_path("t.safetensors")), 0);
    start_with_root(files_folder());
    wire_refused(&wire, "snapshot", own, "denied", "is configured with it");
}
END_TEST

START_TEST(a_state_directory_that_is_the_data_root_keeps_only_its_own_files)
{
    configure(NPY);
    start();
    crash();
    start_with_root(files_path("state"));
    wire_call(&wire, "snapshot", "{'table':'t','path':'s.safetensors'}");
    wire_call(&wire, "load", "{'table':'u','path':'s.safetensors'}");
    wire_refused(&wire, "snapshot", "{'table':'t','path':'checkpoints/s'}", "denied", "state");
    wire_refused(&wire, "load", "{'table':'v','path':'log.mdb'}", "denied", "state");
    ck_assert_ptr_null(strstr(daemon_log(&hotrowd), "upgraded"));
}
END_TEST

START_TEST(only_a_table_with_something_to_lose_is_set_aside)
{
    configure(NPY);
    start();
    replace_file(1, (const float[]){3, 4});
    reload_well();
    ck_assert_uint_eq(count_set_aside(), 0);

    wire_call(&wire, "update", "{'table':'t','ids':[1],'values':[[7]]}");
    configure(NPY "cache_rows = 1");
    reload_well();
    ck_assert_uint_eq(count_set_aside(), 0);
    replace_file(1, (const float[]){5, 6});
    reload_well();
    serve_set_aside();
    expect_rows("[3,7]");
}
END_TEST

START_TEST(options_come_and_go_and_the_writes_stay)
{
    static const char invalid[] = "{'features':[{'table':'t','ids':[9]}],'bounds':'ignore'}";
    keeps_state = _i == WITH_STATE;
    start_and_write(NPY);
    configure(NPY "cache_rows = 1\npolicy = lfu\nfallback_id = 1");
    reload_well();
    expect_table("{'placement':'cached','cache_rows':1,'policy':'lfu'}");
    wire_expect(&wire, "lookup", invalid, "{'outputs':[{'data':[7]}]}");
    wire_call(&wire, "delete", "{'table':'t','ids':[0]}");
    configure(NPY);
    reload_well();
    configure(NPY "search_copy = int4");
    reload_well();
    for (int run = 0; run <= keeps_state; run++) {
        expect_table("{'placement':'resident','options':{'search_copy':'int4'}}");
        expect_rows("[0,7]");
        wire_expect(&wire, "lookup", invalid, "{'outputs':[{'data':[0]}]}");
        configure("");
        crash_and_start();
    }
}
END_TEST

START_TEST(an_option_that_goes_with_a_new_file_does_not_linger)
{
    keeps_state = _i == WITH_STATE;
    start_and_write(NPY "row_type = float16\ncache_rows = 1");
    replace_file(1, (const float[]){3, 4});
    configure(NPY);
    reload_well();
    expect_table("{'row_type':'float32','placement':'resident'}");
}
END_TEST

struct adder {
    pthread_t thread;
    atomic_bool stop;
    _Atomic long long count;
};

static void *add_ones(void *argument)
{
    struct adder *adder = argument;
    struct wire own = wire_open(&hotrowd);
    for (; !adder->stop; adder->count++)
        wire_call(&own, "update", "{'table':'t','ids':[0],'values':[[1]],'op':'add'}");
    wire_close(&own);
    return NULL;
}

static void await_adds(const struct adder *adder, long long more)
{
    for (const long long goal = adder->count + more; adder->count < goal;)
        usleep(100);
}

static long long stop_adding(struct adder *adder)
{
    await_adds(adder, 5);
    adder->stop = true;
    pthread_join(adder->thread, NULL);
    return adder->count;
}

static long long first_value(void)
{
    const json_t *result = wire_call(&wire, "lookup", "{'features':[{'table':'t','ids':[0]}]}");
    return (long long)wire_number(result, "outputs.0.data.0");
}

START_TEST(adds_beside_changes_of_options_count_once_each)
{
    struct adder adder = {0};
    keeps_state = _i == WITH_STATE;
    start_and_write(NPY);
    ck_assert_int_eq(pthread_create(&adder.thread, NULL, add_ones, &adder), 0);
    for (int round = 0; round < 10; round++) {
        await_adds(&adder, 5);
        configure(round % 2 ? NPY : NPY "cache_rows = 1");
        reload_well();
    }
    const long long count = stop_adding(&adder);
    if (keeps_state)
        crash_and_start();
    ck_assert_int_eq(first_value(), 1 + count);
}
END_TEST

/* The log is long enough to be copied in several steps. Each add makes a version, in either table,
 * and those that were carried over are in both. */
START_TEST(no_write_falls_between_the_state_set_aside_and_the_new_table)
{
    struct adder adder = {0};
    start_and_write(NPY);
    const long long first = generation();
    ck_assert_int_eq(pthread_create(&adder.thread, NULL, add_ones, &adder), 0);
    await_adds(&adder, suite_is_small() ? 100 : 4500);
    replace_file(1, (const float[]){0, 0});
    reload_well();
    const long long count = stop_adding(&adder);
    const long long in_new = first_value();
    const long long version = wire_integer(wire_call(&wire, "tables", "{}"), "tables.t.version");
    serve_set_aside();
    const long long in_old = first_value() - 1;
    expect_table(wire_format("{'generation':%lld,'version':%lld}", first, 2 + in_old));
    ck_assert_int_ge(in_old + in_new, count);
    ck_assert_int_eq(version, 2 + count + 1);
}
END_TEST

/* The state keeps a write of over 1 MiB in a file of its own. */
START_TEST(a_large_write_is_set_aside_too)
{
    enum {
        ROWS = 100000,
    };
    static float values[ROWS];
    static int64_t ids[ROWS];
    files_write_table("t.npy", ROWS, 1, values);
    start_and_write(NPY);
    for (int i = 0; i < ROWS; i++) {
        ids[i] = i;
        values[i] = 9;
    }
    client_open(hotrowd.socket);
    CLIENT_OK(hotrow_update(
        test_client,
        &(struct hotrow_update_args){.table = "t",
                                     .ids = hotrow_vector(HOTROW_INT64, ids, ROWS),
                                     .values = hotrow_matrix(HOTROW_FLOAT32, values, ROWS, 1)},
        NULL));
    client_close();
    replace_file(1, (const float[]){3, 4});
    reload_well();
    serve_set_aside();
    expect_rows("[9,9]");
}
END_TEST

static void write_refused_file(int kind)
{
    if (kind == 0)
        replace_file(2, (const float[]){3, 4, 5, 6});
    else if (kind == 1)
        ck_assert_int_eq(truncate(files_path("t.npy"), 20), 0);
    else
        files_write("t.npy", "", 0);
}

START_TEST(a_refused_file_does_not_take_over_at_a_crash)
{
    start_and_write(NPY);
    write_refused_file(_i);
    ck_assert_int_eq(reload(), 1);
    daemon_await_log(&asker, "h.conf:1: [table t]: ");
    for (int run = 0; run < 2; run++) {
        crash_and_start();
        daemon_await_log(&hotrowd, "a reload has refused its file, so the stored state stands");
        expect_rows("[1,7]");
        write_refused_file(_i);
    }
    ck_assert_int_eq(reload(), 1);
    ck_assert_uint_eq(count_set_aside(), 0);

    replace_file(1, (const float[]){8, 9});
    crash_and_start();
    expect_rows("[8,9]");
}
END_TEST

START_TEST(a_refused_file_is_taken_once_the_table_is_out_of_its_way)
{
    start_and_write(NPY);
    write_refused_file(0);
    ck_assert_int_eq(reload(), 1);
    crash_and_start();
    if (_i == 0) {
        wire_call(&wire, "drop", "{'table':'t'}");
        reload_well();
    } else {
        crash();
        daemon_start(&hotrowd, DAEMON_FLAGS("--config", files_path("h.conf"), "--state-dir",
                                            files_path("state"), "--set-aside", "t"));
        wire = wire_open(&hotrowd);
    }
    crash_and_start();
    expect_rows("[3,4,5,6]");
}
END_TEST

START_TEST(a_refused_option_or_new_section_does_not_stop_the_next_start)
{
    start_and_write(NPY);
    configure(NPY "fallback_id = 5\n[table u]\npath = absent");
    ck_assert_int_eq(reload(), 1);
    daemon_await_log(&asker, "fallback_id is 5");
    daemon_await_log(&asker, "[table u]: ");
    crash_and_start();
    expect_rows("[1,7]");
    daemon_await_log(&hotrowd, "\"u\": a reload has refused its file, so it is not loaded");
    ck_assert_int_eq(reload(), 1);
    configure(NPY);
    reload_well();
}
END_TEST

START_TEST(a_reload_that_cannot_set_the_writes_aside_fails)
{
    start_and_write(NPY);
    files_write("state/set-aside", "", 0);
    replace_file(1, (const float[]){3, 4});
    ck_assert_int_eq(reload(), 1);
    expect_rows("[1,7]");
    files_remove("state/set-aside");
    reload_well();
    expect_rows("[3,4]");
}
END_TEST

/* Its records have hashes of the keys as they were spelt then. */
START_TEST(the_sample_of_format_1_is_the_same_with_its_defaults_spelt_out)
{
    static const char spelt[] = "[table items]\npath = sample/items.npy\nrow_type = float32\n"
                                "format = npy\n[table packed]\npath = sample/packed.safetensors\n"
                                "tensor = rows\ntags_tensor = masks\nids_path = sample/ids.txt\n"
                                "row_type = int4\nformat = safetensors\n";
    files_copy(suite_program_path("samples/format-1"), "sample");
    ck_assert_int_eq(rename(files_path("sample/state"), files_path("state")), 0);
    configure(_i == 0 ? spelt : "[table items]\npath = sample/items.npy\nrow_type = float16\n");
    start();
    ck_assert_uint_eq(count_set_aside(), _i);
    daemon_await_log(&hotrowd, "upgraded from format 1 to 2");
}
END_TEST

START_TEST(the_command_fails_unless_a_daemon_has_reloaded)
{
    start_and_write(NPY);
    configure(NPY "colour = red");
    ck_assert_int_eq(reload(), 1);
    daemon_await_log(&asker, "h.conf:3: colour is an unknown key");
    configure(NPY);
    reload_well();
    ck_assert_str_eq(daemon_log(&asker), "");
    daemon_expect_exit(DAEMON_FLAGS("--reload", wire_format("%d", getpid())), 1, "is no hotrowd");
}
END_TEST

START_TEST(another_user_cannot_ask_for_a_reload)
{
    start_and_write(NPY);
    replace_file(1, (const float[]){3, 4});
    ck_assert_int_eq(seteuid(50001), 0);
    const bool reloaded = reload_channel_ask(hotrowd.pid);
    ck_assert_int_eq(seteuid(0), 0);
    ck_assert(!reloaded);
    expect_rows("[1,7]");
    ck_assert(reload_channel_ask(hotrowd.pid));
}
END_TEST

/* By a reload, and the second time by a start. */
START_TEST(a_table_moves_to_the_disk_and_back_with_its_writes)
{
    start_and_write(NPY);
    for (int on_disk = 1; on_disk >= 0; on_disk--) {
        configure(on_disk ? NPY "host_rows = 1" : NPY);
        if (_i == 0)
            reload_well();
        for (int run = _i; run < 3; run++) {
            if (run > 0)
                crash_and_start();
            expect_rows(on_disk ? "[1,7]" : "[1,8]");
            const json_t *tables = json_object_get(wire_call(&wire, "stats", "{}"), "tables");
            const json_t *bytes = json_object_get(json_object_get(tables, "t"), "disk_bytes");
            ck_assert_int_eq(json_integer_value(bytes), on_disk ? 4096 : 0);
            ck_assert(json_is_true(json_object_get(json_object_get(tables, "t"), "on_disk")) ==
                      on_disk);
        }
        wire_call(&wire, "update", "{'table':'t','ids':[1],'values':[[8]]}");
    }
    ck_assert_uint_eq(count_set_aside(), 0);
}
END_TEST

START_TEST(a_table_on_disk_cannot_be_attached)
{
    struct hotrow_view *view;
    start_and_write(NPY "host_rows = 1");
    client_open(hotrowd.socket);
    CLIENT_FAILS(hotrow_attach(test_client, (const char *[]){"t", NULL}, HOTROW_DEVICE_HOST, &view),
                 HOTROW_NOT_ATTACHABLE, "only some of its rows are in host memory");
    client_close();
}
END_TEST

START_TEST(a_table_on_disk_is_set_aside_with_its_rows)
{
    start_and_write(NPY "host_rows = 1");
    replace_file(1, (const float[]){5, 6});
    if (_i == 0)
        reload_well();
    else
        crash_and_start();
    expect_rows("[5,6]");
    serve_set_aside();
    expect_rows("[1,7]");
}
END_TEST

SUITE(reload_state)
{
    tcase_add_checked_fixture(tests, prepare, clean_up);
    tcase_add_loop_test(tests, touching_copying_or_moving_the_file_is_no_change, 0, 2);
    tcase_add_loop_test(tests, another_spelling_is_no_change_at_a_reload_or_a_start, 0,
                        2 * sizeof spellings / sizeof *spellings);
    tcase_add_loop_test(tests, another_meaning_or_content_sets_the_writes_aside, 0,
                        sizeof changes / sizeof *changes);
    tcase_add_loop_test(tests, a_snapshot_does_not_replace_the_file_that_a_stored_table_grew_from,
                        0, 2);
    tcase_add_test(tests, a_state_directory_that_is_the_data_root_keeps_only_its_own_files);
    tcase_add_test(tests, only_a_table_with_something_to_lose_is_set_aside);
    tcase_add_loop_test(tests, options_come_and_go_and_the_writes_stay, 0, 2);
    tcase_add_loop_test(tests, an_option_that_goes_with_a_new_file_does_not_linger, 0, 2);
    tcase_add_loop_test(tests, adds_beside_changes_of_options_count_once_each, 0, 2);
    tcase_add_test(tests, no_write_falls_between_the_state_set_aside_and_the_new_table);
    tcase_add_test(tests, a_large_write_is_set_aside_too);
    tcase_add_loop_test(tests, a_table_moves_to_the_disk_and_back_with_its_writes, 0, 2);
    tcase_add_test(tests, a_table_on_disk_cannot_be_attached);
    tcase_add_loop_test(tests, a_table_on_disk_is_set_aside_with_its_rows, 0, 2);
    tcase_add_loop_test(tests, a_refused_file_does_not_take_over_at_a_crash, 0, 3);
    tcase_add_loop_test(tests, a_refused_file_is_taken_once_the_table_is_out_of_its_way, 0, 2);
    tcase_add_test(tests, a_refused_option_or_new_section_does_not_stop_the_next_start);
    tcase_add_test(tests, a_reload_that_cannot_set_the_writes_aside_fails);
    tcase_add_loop_test(tests, the_sample_of_format_1_is_the_same_with_its_defaults_spelt_out, 0,
                        2);
    tcase_add_test(tests, the_command_fails_unless_a_daemon_has_reloaded);
    if (geteuid() == 0)
        tcase_add_test(tests, another_user_cannot_ask_for_a_reload);
    else
        puts("reload_state: skipped: acting as another user needs root");
}
