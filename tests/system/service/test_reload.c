/* SIGHUP. */
#include <signal.h>
#include <string.h>

#include "tests/support/daemon/wire.h"
#include "tests/support/files.h"

#define TWO_TABLES "[table a]\npath = a.npy\n[table b]\npath = b.npy\n"

static struct daemon hotrowd;
static struct wire wire;

static const char *configure(const char *text)
{
    return files_write("h.conf", text, strlen(text));
}

static void replace_file(const char *name, uint32_t dim, float value)
{
    const char *next = files_write_table("next.npy", 1, dim, (const float[]){value, value});
    ck_assert_int_eq(rename(next, files_path(name)), 0);
}

static void start(void)
{
    files_setup();
    replace_file("a.npy", 1, 1);
    replace_file("b.npy", 1, 2);
    daemon_start(&hotrowd, DAEMON_FLAGS("--config", configure(TWO_TABLES)));
    wire = wire_open(&hotrowd);
}

static void stop(void)
{
    wire_close(&wire);
    daemon_stop(&hotrowd);
    files_teardown();
}

static void reload(const char *words)
{
    kill(hotrowd.pid, SIGHUP);
    daemon_await_log(&hotrowd, words);
}

static void expect_value(const char *table, int value)
{
    wire_expect(&wire, "lookup", wire_format("{'features':[{'table':'%s','ids':[0]}]}", table),
                wire_format("{'outputs':[{'data':[%d]}]}", value));
}

START_TEST(a_changed_file_is_swapped_in_and_an_unchanged_one_keeps_its_updates)
{
    wire_call(&wire, "update", "{'table':'b','ids':[0],'values':[[7]]}");
    replace_file("a.npy", 1, 3);
    reload("1 loaded, 1 unchanged, 0 failed");
    expect_value("a", 3);
    expect_value("b", 7);
    reload("0 loaded, 2 unchanged, 0 failed");
}
END_TEST

START_TEST(sections_may_change_come_and_go)
{
    configure("[table c]\npath = b.npy\n[table a]\npath = a.npy\nrow_type = float16");
    reload("2 loaded, 0 unchanged, 0 failed");
    wire_expect(&wire, "tables", "{}", "{'tables':{'a':{'row_type':'float16'}}}");
    expect_value("c", 2);
    expect_value("b", 2);
    daemon_await_log(&hotrowd, "table \"b\" is no longer configured");
}
END_TEST

START_TEST(what_fails_leaves_the_old_table_and_is_tried_again)
{
    replace_file("a.npy", 2, 3);
    replace_file("b.npy", 1, 4);
    configure(TWO_TABLES "colour = red");
    reload("h.conf:5: colour is an unknown key");
    expect_value("b", 2);

    configure(TWO_TABLES);
    reload("1 loaded, 0 unchanged, 1 failed");
    daemon_await_log(&hotrowd, "h.conf:1: [table a]: ");
    expect_value("a", 1);
    expect_value("b", 4);
    reload("0 loaded, 1 unchanged, 1 failed");
}
END_TEST

START_TEST(the_last_of_many_signals_counts_and_a_stop_may_follow_at_once)
{
    for (int value = 10; value <= 30; value++) {
        replace_file("a.npy", 1, (float)value);
        kill(hotrowd.pid, SIGHUP);
    }
    const char *lookup = "{'features':[{'table':'a','ids':[0]}]}";
    while (wire_number(wire_call(&wire, "lookup", lookup), "outputs.0.data.0") != 30)
        continue;
    replace_file("b.npy", 1, 5);
    kill(hotrowd.pid, SIGHUP);
}
END_TEST

static void restart_with_state(void)
{
    wire_close(&wire);
    daemon_stop(&hotrowd);
    daemon_prepare(&hotrowd);
    hotrowd.default_flags = true;
    daemon_start(&hotrowd, DAEMON_FLAGS("--config", configure("state_dir = state\n" TWO_TABLES)));
    wire = wire_open(&hotrowd);
}

START_TEST(a_state_directory_goes_by_content_and_keeps_what_follows_a_swap)
{
    restart_with_state();
    wire_call(&wire, "update", "{'table':'b','ids':[0],'values':[[7]]}");
    replace_file("a.npy", 1, 3);
    replace_file("b.npy", 1, 2);
    reload("1 loaded, 1 unchanged, 0 failed");
    wire_call(&wire, "update", "{'table':'a','ids':[0],'values':[[10]],'op':'add'}");
    replace_file("a.npy", 1, 3);
    reload("0 loaded, 2 unchanged, 0 failed");
    restart_with_state();
    expect_value("a", 13);
    expect_value("b", 7);

    replace_file("a.npy", 1, 4);
    reload("1 loaded, 1 unchanged, 0 failed");
    replace_file("a.npy", 1, 3);
    replace_file("b.npy", 1, 5);
    reload("2 loaded, 0 unchanged, 0 failed");
    expect_value("a", 3);
}
END_TEST

SUITE(reload)
{
    tcase_add_checked_fixture(tests, start, stop);
    tcase_add_test(tests, a_changed_file_is_swapped_in_and_an_unchanged_one_keeps_its_updates);
    tcase_add_test(tests, a_state_directory_goes_by_content_and_keeps_what_follows_a_swap);
    tcase_add_test(tests, sections_may_change_come_and_go);
    tcase_add_test(tests, what_fails_leaves_the_old_table_and_is_tried_again);
    tcase_add_test(tests, the_last_of_many_signals_counts_and_a_stop_may_follow_at_once);
}
