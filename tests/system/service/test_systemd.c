/* hotrowd under a service manager: what it reports, and the socket that it inherits. */
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/support/daemon/manager.h"
#include "tests/support/daemon/wire.h"
#include "tests/support/files.h"

static struct daemon hotrowd;

static void prepare(void)
{
    files_setup();
    manager_open();
    daemon_prepare(&hotrowd);
}

static void clean_up(void)
{
    manager_close();
    daemon_stop(&hotrowd);
    files_teardown();
}

START_TEST(it_reports_each_stage_and_is_ready_once_it_serves)
{
    const char *path = files_write_table("rows.npy", 1, 1, (const float[]){5});
    daemon_spawn(&hotrowd, DAEMON_FLAGS("--table", wire_format("a=%s", path)));
    manager_await("EXTEND_TIMEOUT_USEC=");
    manager_await("READY=1");
    struct wire wire = wire_open(&hotrowd);
    wire_expect(&wire, "tables", "{}", "{'tables':{'a':{'rows':1}}}");
    wire_close(&wire);
    kill(hotrowd.pid, SIGHUP);
    manager_await("RELOADING=1");
    manager_await("READY=1");
    kill(hotrowd.pid, SIGTERM);
    manager_await("STOPPING=1");
    ck_assert_int_eq(daemon_wait(&hotrowd), 0);
}
END_TEST

START_TEST(a_failed_load_is_never_ready)
{
    daemon_expect_exit(DAEMON_FLAGS("--table", "a=absent.npy"), 1, "absent.npy");
    ck_assert(!manager_hears("READY=1", 0));
}
END_TEST

START_TEST(an_idle_daemon_feeds_the_watchdog)
{
    hotrowd.launcher = "WATCHDOG_USEC=200000 exec \"$@\"";
    daemon_spawn(&hotrowd, NULL);
    for (int i = 0; i < 6; i++)
        manager_await("WATCHDOG=1");
}
END_TEST

/* As the manager does: the daemon finds it as descriptor 3. */
static void pass_socket(int type)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path, hotrowd.socket, sizeof hotrowd.socket);
    const int listening = socket(AF_UNIX, type, 0);
    ck_assert_int_eq(bind(listening, (struct sockaddr *)&address, sizeof address), 0);
    ck_assert_int_eq(listen(listening, SOMAXCONN), 0);
    ck_assert_int_eq(dup2(listening, STDIN_FILENO), STDIN_FILENO);
    hotrowd.launcher = "LISTEN_PID=$$ LISTEN_FDS=1 exec \"$@\" 3<&0";
}

START_TEST(clients_wait_on_an_inherited_socket_across_a_stop_and_a_crash)
{
    static const int endings[] = {SIGTERM, SIGKILL, SIGTERM};
    pass_socket(SOCK_STREAM);
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++) {
        struct wire wire = wire_open(&hotrowd);
        const uint32_t msgid = wire_send(&wire, "hello", "{}");
        daemon_spawn(&hotrowd, DAEMON_FLAGS("--socket", files_path("unused")));
        wire_match(wire_result(&wire, msgid), "{'protocol':1}");
        wire_close(&wire);
        daemon_await_log(&hotrowd, wire_format("listening on %s\n", hotrowd.socket));
        ck_assert_int_ne(access(files_path("unused"), F_OK), 0);
        kill(hotrowd.pid, endings[i]);
        ck_assert_int_eq(daemon_wait(&hotrowd), endings[i] == SIGKILL ? 128 + SIGKILL : 0);
    }
}
END_TEST

START_TEST(the_default_state_is_named_after_an_inherited_socket)
{
    pass_socket(SOCK_STREAM);
    hotrowd.default_flags = true;
    daemon_spawn(&hotrowd, DAEMON_FLAGS("--socket", "unused"));
    daemon_await_log(&hotrowd, "listening on");
    daemon_await_log(&hotrowd, "-hotrow.sock-");
}
END_TEST

START_TEST(the_mode_of_an_inherited_socket_is_not_the_daemons_to_set)
{
    pass_socket(SOCK_STREAM);
    daemon_spawn(&hotrowd, DAEMON_FLAGS("--socket-mode", "600"));
    ck_assert_int_eq(daemon_wait(&hotrowd), 1);
    daemon_await_log(&hotrowd, "set SocketMode and SocketGroup in its unit");
}
END_TEST

START_TEST(a_socket_of_another_kind_is_refused)
{
    pass_socket(SOCK_SEQPACKET);
    daemon_spawn(&hotrowd, NULL);
    ck_assert_int_eq(daemon_wait(&hotrowd), 1);
    daemon_await_log(&hotrowd, "must pass one listening Unix stream socket");
}
END_TEST

START_TEST(lines_for_the_journal_carry_their_priority)
{
    hotrowd.launcher = "JOURNAL_STREAM=$(stat -c %d:%i hotrowd.log) exec \"$@\"";
    daemon_spawn(&hotrowd, DAEMON_FLAGS("--table", "a=absent.npy"));
    ck_assert_int_eq(daemon_wait(&hotrowd), 1);
    daemon_await_log(&hotrowd, "<6>hotrowd: info: ");
    daemon_await_log(&hotrowd, "\n<3>hotrowd: error: ");
}
END_TEST

SUITE_WITH(systemd, .skip_reason = manager_skip_reason)
{
    tcase_add_checked_fixture(tests, prepare, clean_up);
    tcase_add_test(tests, it_reports_each_stage_and_is_ready_once_it_serves);
    tcase_add_test(tests, a_failed_load_is_never_ready);
    tcase_add_test(tests, an_idle_daemon_feeds_the_watchdog);
    tcase_add_test(tests, clients_wait_on_an_inherited_socket_across_a_stop_and_a_crash);
    tcase_add_test(tests, the_default_state_is_named_after_an_inherited_socket);
    tcase_add_test(tests, the_mode_of_an_inherited_socket_is_not_the_daemons_to_set);
    tcase_add_test(tests, a_socket_of_another_kind_is_refused);
    tcase_add_test(tests, lines_for_the_journal_carry_their_priority);
}
