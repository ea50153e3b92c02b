/* Where a hotrowd that is given no --state-dir keeps its state. */
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/config/state_directory.h"
#include "tests/support/daemon/wire.h"
#include "tests/support/files.h"

#define STATES DAEMON_STATE_HOME "/hotrow/*"

static struct daemon hotrowd;

static void prepare(void)
{
    files_setup();
    daemon_prepare(&hotrowd);
    hotrowd.default_flags = true;
}

static void clean_up(void)
{
    daemon_stop(&hotrowd);
    files_teardown();
}

static void crash(void)
{
    kill(hotrowd.pid, SIGKILL);
    daemon_wait(&hotrowd);
}

static void write_and_crash(const char *const *flags)
{
    daemon_start(&hotrowd, flags);
    struct wire wire = wire_open(&hotrowd);
    wire_call(&wire, "create", "{'table':'a','dim':1,'rows':1}");
    wire_call(&wire, "update", "{'table':'a','ids':[0],'values':[[7]]}");
    wire_close(&wire);
    crash();
}

static void expect_the_write(const char *const *flags)
{
    daemon_start(&hotrowd, flags);
    struct wire wire = wire_open(&hotrowd);
    wire_expect(&wire, "hello", "{}", "{'durable':true}");
    wire_expect(&wire, "lookup", "{'features':[{'table':'a','ids':[0]}]}",
                "{'outputs':[{'data':[7]}]}");
    wire_close(&wire);
}

/* Under the daemon's root. */
static size_t count_files(const char *pattern)
{
    glob_t found = {0};
    glob(daemon_path(&hotrowd, pattern), 0, NULL, &found);
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void make_folder(const char *name)
{
    ck_assert_int_eq(mkdir(daemon_path(&hotrowd, name), 0700), 0);
}

static void listen_on(const char *name)
{
    snprintf(hotrowd.socket, sizeof hotrowd.socket, "%s/%s", hotrowd.root, name);
}

START_TEST(a_bare_daemon_keeps_its_writes_and_says_where_before_it_loads)
{
    write_and_crash(NULL);
    expect_the_write(NULL);
    const char *log = daemon_log(&hotrowd);
    const char *place = strstr(
        log, wire_format("writes are kept in %s/" DAEMON_STATE_HOME "/hotrow/", hotrowd.root));
    ck_assert_msg(place && place < strstr(log, "table \"a\": restored"), "%s", log);
    ck_assert_ptr_nonnull(strstr(place, "the state takes 0."));
    ck_assert_uint_eq(count_files(STATES "-hotrow.sock-*/format"), 1);
}
END_TEST

START_TEST(the_environment_says_where)
{
    static const char *const cases[][2] = {
        {"unset XDG_STATE_HOME; HOME=$PWD/home", "home/.local/state/hotrow/*/format"},
        {"XDG_STATE_HOME=relative HOME=$PWD/home", "home/.local/state/hotrow/*/format"},
        {"STATE_DIRECTORY=$PWD/unit:$PWD/unit/data", "unit/state/format"},
    };
    char launcher[128];
    snprintf(launcher, sizeof launcher, "%s exec \"$@\"", cases[_i][0]);
    hotrowd.launcher = launcher;
    write_and_crash(NULL);
    expect_the_write(NULL);
    ck_assert_uint_eq(count_files(cases[_i][1]), 1);
    ck_assert_uint_eq(count_files(DAEMON_STATE_HOME) + count_files("relative"), 0);
}
END_TEST

START_TEST(its_folders_are_private)
{
    hotrowd.launcher = "umask 0; exec \"$@\"";
    daemon_start(&hotrowd, NULL);
    glob_t found;
    const char *folders = daemon_path(&hotrowd, DAEMON_STATE_HOME "{,/hotrow,/hotrow/*}");
    ck_assert_int_eq(glob(folders, GLOB_BRACE, NULL, &found), 0);
    ck_assert_uint_eq(found.gl_pathc, 3);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct stat folder;
        ck_assert(stat(found.gl_pathv[i], &folder) == 0 && (folder.st_mode & 0777) == 0700);
    }
    globfree(&found);
}
END_TEST

START_TEST(every_spelling_of_a_socket_has_the_same_state)
{
    write_and_crash(DAEMON_FLAGS("--socket", "hotrow.sock"));
    ck_assert_int_eq(symlink(".", daemon_path(&hotrowd, "link")), 0);
    expect_the_write(DAEMON_FLAGS("--socket", "link/.//hotrow.sock"));
    crash();
    expect_the_write(NULL);
    ck_assert_uint_eq(count_files(STATES), 1);
}
END_TEST

START_TEST(sockets_that_read_alike_have_a_state_each)
{
    static const char *const names[] = {"a/b-c", "a-b/c", "a/b c", "a/b\nc"};
    make_folder("a");
    make_folder("a-b");
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        listen_on(names[i]);
        write_and_crash(NULL);
        ck_assert_uint_eq(count_files(STATES), i + 1);
    }
}
END_TEST

START_TEST(a_short_path_may_stand_for_one_longer_than_a_name)
{
    for (int i = 0; i < 2; i++) {
        const char *outer = wire_format("%d%0250d", i, 0);
        const char *inner = wire_format("%s/%0250d", outer, 0);
        make_folder(outer);
        make_folder(inner);
        unlink(daemon_path(&hotrowd, "link"));
        ck_assert_int_eq(symlink(inner, daemon_path(&hotrowd, "link")), 0);
        listen_on("link/s");
        write_and_crash(NULL);
    }
    expect_the_write(NULL);
    ck_assert_uint_eq(count_files(STATES), 2);
}
END_TEST

START_TEST(none_keeps_nothing_as_a_flag_or_a_key)
{
    const char *config = files_write("h.conf", "state_dir = none", strlen("state_dir = none"));
    write_and_crash(DAEMON_FLAGS("--state-dir", "none"));
    write_and_crash(DAEMON_FLAGS("--config", config));
    daemon_await_log(&hotrowd, "writes are not kept");
    ck_assert_uint_eq(count_files(DAEMON_STATE_HOME) + count_files("none"), 0);
    ck_assert_int_ne(access(files_path("none"), F_OK), 0);

    write_and_crash(DAEMON_FLAGS("--config", config, "--state-dir", "./none"));
    ck_assert_uint_eq(count_files("none/format"), 1);
    daemon_expect_exit(DAEMON_FLAGS("--state-dir="), 2, "must be a directory or none");
}
END_TEST

START_TEST(a_check_makes_nothing)
{
    daemon_spawn(&hotrowd, DAEMON_FLAGS("--check"));
    ck_assert_int_eq(daemon_wait(&hotrowd), 0);
    ck_assert_uint_eq(count_files("*"), 1); /* its log */
}
END_TEST

START_TEST(a_home_that_cannot_hold_it_stops_the_start)
{
    hotrowd.launcher = "XDG_STATE_HOME=$PWD/hotrowd.log exec \"$@\"";
    daemon_spawn(&hotrowd, NULL);
    ck_assert_int_eq(daemon_wait(&hotrowd), 1);
    daemon_await_log(&hotrowd, "Not a directory; pass --state-dir with a directory, or with none");
}
END_TEST

/* A later release must find the states of this one. */
START_TEST(the_name_of_a_sockets_folder_is_fixed)
{
    const struct sockaddr_un socket = {.sun_path = "//hotrow test.sock"};
    char buffer[PATH_MAX];
    const char *directory;
    struct status status;
    ck_assert(setenv("XDG_STATE_HOME", files_folder(), 1) == 0 && unsetenv("STATE_DIRECTORY") == 0);
    ASSERT_OK(
        state_directory_choose(&(struct state_setting){0}, &socket, buffer, &directory, &status),
        &status);
    ck_assert_str_eq(directory, files_path("hotrow/hotrow-test.sock-3f7e001f52e9f4d6"));
}
END_TEST

START_TEST(without_home_the_user_database_must_have_one)
{
    struct status status;
    ck_assert(unsetenv("HOME") == 0 && unsetenv("XDG_STATE_HOME") == 0 &&
              unsetenv("STATE_DIRECTORY") == 0);
    ASSERT_OK(state_directory_check(&(struct state_setting){0}, &status), &status);
    ck_assert_int_eq(seteuid(50001), 0);
    const enum status_code code = state_directory_check(&(struct state_setting){0}, &status);
    ASSERT_OK(state_directory_check(&(struct state_setting){.none = true}, &status), &status);
    ck_assert_int_eq(seteuid(0), 0);
    ck_assert(code != STATUS_OK && strstr(status.message, "no home directory"));
}
END_TEST

SUITE(default_state)
{
    tcase_add_checked_fixture(tests, prepare, clean_up);
    tcase_add_test(tests, a_bare_daemon_keeps_its_writes_and_says_where_before_it_loads);
    tcase_add_loop_test(tests, the_environment_says_where, 0, 3);
    tcase_add_test(tests, its_folders_are_private);
    tcase_add_test(tests, every_spelling_of_a_socket_has_the_same_state);
    tcase_add_test(tests, sockets_that_read_alike_have_a_state_each);
    tcase_add_test(tests, a_short_path_may_stand_for_one_longer_than_a_name);
    tcase_add_test(tests, none_keeps_nothing_as_a_flag_or_a_key);
    tcase_add_test(tests, a_check_makes_nothing);
    tcase_add_test(tests, a_home_that_cannot_hold_it_stops_the_start);
    tcase_add_test(tests, the_name_of_a_sockets_folder_is_fixed);
    if (geteuid() == 0)
        tcase_add_test(tests, without_home_the_user_database_must_have_one);
    else
        puts("default_state: skipped: acting as another user needs root");
}
