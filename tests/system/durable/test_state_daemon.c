/* hotrowd with a state directory, as an operator meets it. */
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/service/reload_channel.h"
#include "tests/support/cli/command.h"
#include "tests/support/daemon/client.h"
#include "tests/support/daemon/strain.h"
#include "tests/support/daemon/subject.h"

static void write_source(float first)
{
    files_write_table("items.npy", 2, 1, (const float[]){first, 2});
}

static void start_configured(void)
{
    subject_start("state", "--table", wire_format("items=%s", files_path("items.npy")));
}

static void start_and_update(void)
{
    write_source(1);
    start_configured();
    wire_expect(&subject_wire, "update", "{'table':'items','ids':[1],'values':[[7]]}",
                "{'version':2}");
}

START_TEST(it_says_whether_writes_are_kept)
{
    daemon_start(&subject, NULL);
    subject_wire = wire_open(&subject);
    daemon_await_log(&subject, "writes are not kept");
    wire_expect(&subject_wire, "hello", "{}", "{'durable':false}");
    subject_crash();
    subject_start("state", NULL, NULL);
    daemon_await_log(&subject, "writes are kept in");
    client_open(subject.socket);
    CLIENT_OK(hotrow_hello(test_client, client_next_reply()));
    ck_assert(test_reply->hello->durable);
    client_close();
    daemon_expect_exit(DAEMON_FLAGS("--state-dir", files_path("state")), 1, "another hotrowd");
    daemon_expect_exit(DAEMON_FLAGS("--state-dir", files_path("new"), "--set-aside", "a"), 1,
                       "no table \"a\" to set aside");
}
END_TEST

START_TEST(updates_outlast_a_source_that_is_copied_or_gone)
{
    start_and_update();
    for (int run = 0; run < 3; run++) {
        subject_crash();
        if (run > 0)
            files_remove("items.npy");
        if (run == 1)
            write_source(1);
        start_configured();
        subject_expect_rows("items", "[0,1]", "[1,7]", 2);
    }
    daemon_await_log(&subject, "the stored state stands");
}
END_TEST

/* The new file has the old one's size and time. */
START_TEST(a_changed_source_sets_the_state_aside)
{
    struct stat old;
    char aside[96];
    start_and_update();
    snprintf(aside, sizeof aside, "state/set-aside/%lld-2",
             wire_integer(wire_call(&subject_wire, "tables", "{}"), "tables.items.generation"));
    subject_crash();
    ck_assert_int_eq(stat(files_path("items.npy"), &old), 0);
    files_write("items.npy", "no table", 8);
    daemon_expect_exit(DAEMON_FLAGS("--state-dir", files_path("state"), "--table",
                                    wire_format("items=%s", files_path("items.npy"))),
                       1, "no row of numbers");
    write_source(5);
    utimensat(AT_FDCWD, files_path("items.npy"), (struct timespec[]){old.st_atim, old.st_mtim}, 0);
    for (int run = 0; run < 2; run++) {
        start_configured();
        subject_expect_rows("items", "[0,1]", "[5,2]", 3);
        ck_assert_int_eq(strstr(daemon_log(&subject), aside) != NULL, run == 0);
        subject_crash();
    }
    subject_start(aside, NULL, NULL);
    subject_expect_rows("items", "[0,1]", "[1,7]", 2);
}
END_TEST

START_TEST(a_reload_is_the_source_from_then_on)
{
    start_and_update();
    files_remove("items.npy");
    files_write_table("items.npy", 3, 1, (const float[]){4, 5, 6});
    kill(subject.pid, SIGHUP);
    daemon_await_log(&subject, "3 dense rows");
    wire_expect(&subject_wire, "update", "{'table':'items','ids':[1],'values':[[8]]}",
                "{'version':4}");
    subject_crash();
    start_configured();
    subject_expect_rows("items", "[0,1]", "[4,8]", 4);
}
END_TEST

static void configure(const char *keys)
{
    const char *text = wire_format("[table items]\npath = items.npy\n%s", keys);
    files_write("h.conf", text, strlen(text));
}

static void start_with(const char *keys)
{
    configure(keys);
    subject_start("state", "--config", files_path("h.conf"));
}

START_TEST(a_reload_of_options_alone_loses_no_write)
{
    write_source(1);
    start_with("");
    configure("cache_rows = 1");
    kill(subject.pid, SIGHUP);
    daemon_await_log(&subject, "1 loaded");
    wire_expect(&subject_wire, "update", "{'table':'items','ids':[1],'values':[[7]]}",
                "{'version':3}");
    configure("cache_rows = 2");
    ck_assert(reload_channel_ask(subject.pid));
    subject_expect_rows("items", "[0,1]", "[1,7]", 4);
    for (int configured = 1; configured >= 0; configured--) {
        subject_crash();
        subject_start("state", configured ? "--config" : NULL, files_path("h.conf"));
        subject_expect_rows("items", "[0,1]", "[1,7]", 4);
        wire_expect(&subject_wire, "tables", "{}", "{'tables':{'items':{'cache_rows':2}}}");
    }
}
END_TEST

/* The budget has room for one of the two. */
START_TEST(a_resident_table_keeps_its_place_at_a_start)
{
    const uint64_t rows = 400000;
    float *values = calloc(rows * 64, sizeof *values);
    files_write_table("items.npy", rows, 64, values);
    free(values);
    char state[PATH_MAX];
    char config[PATH_MAX];
    snprintf(state, sizeof state, "%s", files_path("state"));
    snprintf(config, sizeof config, "%s", files_path("h.conf"));
    const char *flags[] = {"--state-dir", state, "--config", config, "--gpu-memory", "200M", NULL};
    for (int run = 0; run < 3; run++) {
        configure(run < 2 ? "[table first]\npath = items.npy\nplacement = resident" : "");
        daemon_start(&subject, flags);
        subject_wire = wire_open(&subject);
        wire_expect(&subject_wire, "tables", "{}",
                    "{'tables':{'first':{'placement':'resident'},'items':{'placement':'cached'}}}");
        subject_crash();
    }
    configure("placement = resident");
    flags[5] = "64M";
    daemon_spawn(&subject, flags);
    ck_assert_int_eq(daemon_wait(&subject), 1);
    daemon_await_log(&subject, "bytes of GPU memory");
    ck_assert_ptr_null(strstr(daemon_log(&subject), "--set-aside"));
}
END_TEST

/* The log's rows would pass for the other type, which has the same size. */
START_TEST(without_its_file_a_table_keeps_its_row_type)
{
    write_source(1);
    start_with("row_type = float16");
    wire_expect(&subject_wire, "update", "{'table':'items','ids':[1],'values':[[7]]}",
                "{'version':2}");
    subject_crash();
    files_remove("items.npy");
    start_with("row_type = bfloat16");
    subject_expect_rows("items", "[0,1]", "[1,7]", 2);
}
END_TEST

START_TEST(another_way_to_read_the_file_is_a_change)
{
    static const char *const keys[] = {"row_type = float16", "row_type = bfloat16"};
    start_and_update();
    subject_crash();
    start_with(keys[_i]);
    subject_expect_rows("items", "[0,1]", "[1,2]", 3);
    daemon_await_log(&subject, "is set aside");
}
END_TEST

START_TEST(a_swap_or_a_drop_of_a_configured_table_stands)
{
    start_and_update();
    files_write_table("other.npy", 2, 1, (const float[]){8, 9});
    wire_call(&subject_wire, "load", "{'table':'items','path':'other.npy','replace':true}");
    subject_crash();
    start_configured();
    subject_expect_rows("items", "[0,1]", "[8,9]", 3);
    wire_call(&subject_wire, "drop", "{'table':'items'}");
    subject_crash();
    start_configured();
    daemon_await_log(&subject, "was dropped");
    wire_refused(&subject_wire, "drop", "{'table':'items'}", "not_found", "items");
    subject_crash();
    subject_start("state", NULL, NULL);
    subject_crash();
    start_configured();
    subject_expect_rows("items", "[0,1]", "[1,2]", 4);
}
END_TEST

static void limit_files(rlim_t bytes)
{
    const struct rlimit limit = {bytes, RLIM_INFINITY};
    ck_assert_int_eq(prlimit(subject.pid, RLIMIT_FSIZE, &limit, NULL), 0);
}

START_TEST(writes_stop_while_the_log_cannot_grow)
{
    const char *update = "{'table':'items','ids':[0],'values':[[1]],'op':'add'}";
    start_and_update();
    limit_files(8192);
    wire_refused(&subject_wire, "update", update, "unavailable", "File too large");
    subject_expect_rows("items", "[0,1]", "[1,7]", 2);
    limit_files(RLIM_INFINITY);
    wire_expect(&subject_wire, "update", update, "{'version':3}");
    subject_crash();
    start_configured();
    subject_expect_rows("items", "[0,1]", "[2,7]", 3);
}
END_TEST

START_TEST(the_command_writes_a_snapshot)
{
    static struct command command;
    start_and_update();
    command = (struct command){.socket = subject.socket, .folder = files_folder()};
    command_run(&command, "snapshot items out.safetensors", 0);
    command_expect_text(&command, "wrote items (version 2) to out.safetensors");
    command_run(&command, "snapshot items out.safetensors", 1);
    command_expect_error(&command, "exists already");
    command_run(&command, "snapshot items out.safetensors --replace --json", 0);
    command_expect_json(&command, "{'table':'items','version':2}");
    wire_call(&subject_wire, "load", "{'table':'copy','path':'out.safetensors'}");
    subject_expect_rows("copy", "[0,1]", "[1,7]", 1);
}
END_TEST

/* They are saved every 30 seconds. */
START_TEST(hot_ids_outlast_a_crash)
{
    subject_start("state", NULL, NULL);
    const json_t *made =
        wire_call(&subject_wire, "create",
                  "{'table':'t','dim':1,'rows':2000,'placement':'cached','cache_rows':400}");
    const char *hot =
        files_path(wire_format("state/checkpoints/%016llx.hot", wire_integer(made, "generation")));
    wire_call(&subject_wire, "prefetch", "{'features':[{'table':'t','ids':[5,700,1999]}]}");
    for (int polls = 0; access(hot, F_OK) != 0; polls++) {
        ck_assert_int_lt(polls, 900);
        usleep(100000);
    }
    subject_crash();
    subject_start("state", NULL, NULL);
    wire_expect(&subject_wire, "prefetch", "{'features':[{'table':'t','ids':[5,700,1999,8]}]}",
                "{'unique':4,'fetched':1}");
}
END_TEST

SUITE(state_daemon)
{
    subject_add_fixtures(tests);
    tcase_add_test(tests, it_says_whether_writes_are_kept);
    tcase_add_test(tests, updates_outlast_a_source_that_is_copied_or_gone);
    tcase_add_test(tests, a_changed_source_sets_the_state_aside);
    tcase_add_test(tests, a_reload_is_the_source_from_then_on);
    tcase_add_test(tests, a_reload_of_options_alone_loses_no_write);
    tcase_add_test(tests, a_resident_table_keeps_its_place_at_a_start);
    tcase_add_test(tests, without_its_file_a_table_keeps_its_row_type);
    tcase_add_loop_test(tests, another_way_to_read_the_file_is_a_change, 0, 2);
    tcase_add_test(tests, a_swap_or_a_drop_of_a_configured_table_stands);
    tcase_add_test(tests, writes_stop_while_the_log_cannot_grow);
    tcase_add_test(tests, the_command_writes_a_snapshot);
    if (STRAIN_MEASURES)
        tcase_add_test(tests, hot_ids_outlast_a_crash);
    else
        puts("state_daemon: skipped: the wait for hot ids is not repeated under a sanitizer");
}
