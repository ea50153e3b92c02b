/* Roles, and clients' words in the log. */
#include <string.h>
#include <unistd.h>

#include "daemon/server/rpc/method.h"
#include "tests/support/daemon/wire.h"
#include "tests/support/files.h"

static struct daemon hotrowd;
static struct wire wire;

static void start(const char *const *flags)
{
    daemon_start(&hotrowd, flags);
    wire = wire_open(&hotrowd);
}

static void stop(void)
{
    if (hotrowd.pid) {
        wire_close(&wire);
        daemon_stop(&hotrowd);
    }
    files_teardown();
}

static const char *user(unsigned past_own)
{
    return wire_format("%u", geteuid() + past_own);
}

START_TEST(each_role_is_denied_just_the_methods_above_it)
{
    static const char *const roles[] = {"read", "write", "admin"};
    /* Any other method is for admins. */
    static const char *const granted[] = {" hello tables stats labels get scan lookup prefetch "
                                          "release topk select alloc free attach ",
                                          " update delete attach_gpu "};
    start(DAEMON_FLAGS("--allow-admin", user(1), "--allow-read", "*",
                       wire_format("--allow-%s", roles[_i]), user(0)));
    wire_expect(&wire, "hello", "{}", wire_format("{'role':'%s'}", roles[_i]));
    for (size_t i = 0; i < method_count; i++) {
        const char *word = wire_format(" %s ", methods[i].name);
        const int needed = strstr(granted[0], word) ? 0 : strstr(granted[1], word) ? 1 : 2;
        if (needed <= _i)
            wire_refused(&wire, methods[i].name, "{'colour':1}", "bad_request", "colour");
        else
            wire_refused(&wire, methods[i].name, "{'colour':1}", "denied",
                         wire_format("needs the %s role, but uid %u has %s", roles[needed],
                                     geteuid(), roles[_i]));
    }
}
END_TEST

START_TEST(a_readers_notification_changes_nothing)
{
    const char *path = files_write_table("rows.npy", 1, 1, (const float[]){5});
    start(DAEMON_FLAGS("--allow-read", wire_format("@%u", getegid()), "--table",
                       wire_format("a=%s", path)));
    wire_send_json(&wire, "[2,'update',[{'table':'a','ids':[0],'values':[[1]]}]]");
    wire_send_json(&wire, "[2,'drop',[{'table':'a'}]]");
    wire_expect(&wire, "lookup", "{'features':[{'table':'a','ids':[0]}]}",
                "{'outputs':[{'data':[5]}]}");
}
END_TEST

START_TEST(without_grants_a_client_is_an_admin)
{
    start(NULL);
    wire_expect(&wire, "hello", "{}", "{'role':'admin'}");
}
END_TEST

START_TEST(with_any_grant_a_stranger_is_turned_away)
{
    start(DAEMON_FLAGS("--allow-write", wire_format("%s, @%u", user(1), 4000000000U)));
    wire_error(&wire, 0, "denied", "connecting needs the read role");
    ck_assert_ptr_null(wire_receive(&wire));
    daemon_await_log(&hotrowd, wire_format("refusing pid %d", getpid()));
}
END_TEST

START_TEST(grants_must_name_someone)
{
    daemon_expect_exit(DAEMON_FLAGS("--allow-read", "root,@root", "--check"), 0, "valid");
    daemon_expect_exit(DAEMON_FLAGS("--allow-read", "root no-one"), 2, "no user \"no-one\"");
    daemon_expect_exit(DAEMON_FLAGS("--allow-read", "@"), 2, "no group \"\"");
    daemon_expect_exit(DAEMON_FLAGS("--allow-read", "4294967296"), 2, "no user");
    daemon_expect_exit(DAEMON_FLAGS("--allow-admin", ""), 2, "must be users, @groups or *");
}
END_TEST

START_TEST(a_clients_words_stay_on_one_plain_line)
{
    start(NULL);
    wire_send_json(&wire, "[2,'load',[{'table':'a','path':'\\u00e9\\n\\u001b\\u009b\\u202e.'}]]");
    daemon_await_log(&hotrowd, "\"\xc3\xa9"
                               "???????.\"");
}
END_TEST

START_TEST(slow_requests_are_logged_with_their_table_and_client)
{
    start(DAEMON_FLAGS("--slow-request-ms", "1"));
    wire_call(&wire, "create", "{'table':'a','dim':1,'rows':500000}");
    wire_send(&wire, "topk", "{'table':'a','queries':[1],'k':500000}");
    daemon_await_log(&hotrowd, "warning: slow request: topk on a took ");
    daemon_await_log(&hotrowd, wire_format("from pid %d, uid %u\n", getpid(), geteuid()));
}
END_TEST

SUITE(access)
{
    tcase_add_checked_fixture(tests, files_setup, stop);
    tcase_add_loop_test(tests, each_role_is_denied_just_the_methods_above_it, 0, 3);
    tcase_add_test(tests, a_readers_notification_changes_nothing);
    tcase_add_test(tests, without_grants_a_client_is_an_admin);
    tcase_add_test(tests, with_any_grant_a_stranger_is_turned_away);
    tcase_add_test(tests, grants_must_name_someone);
    tcase_add_test(tests, a_clients_words_stay_on_one_plain_line);
    tcase_add_test(tests, slow_requests_are_logged_with_their_table_and_client);
}
