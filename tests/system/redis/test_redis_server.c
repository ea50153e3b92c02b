/* The client of Redis against single servers. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/redis/redis_rig.h"

#define PASSWORD "s3cret-word"

static struct cluster cluster;
static struct redis_rig rig;
static struct status status;
static struct redis_outcome outcome;
static const struct redis_call once = {0};
static const struct redis_call repeatable = {.repeatable = true};

static void start(struct cluster_options options, struct redis_config config)
{
    ASSERT_OK(cluster_start(&cluster, &options, &status), &status);
    config.address = cluster.address;
    redis_rig_open(&rig, config);
}

static void start_plain(uint32_t timeout_ms)
{
    start((struct cluster_options){0}, (struct redis_config){.timeout_ms = timeout_ms});
}

static void reopen(struct redis_config config)
{
    redis_rig_close(&rig);
    config.address = config.address ? config.address : cluster.address;
    redis_rig_open(&rig, config);
}

static void teardown(void)
{
    redis_rig_close(&rig);
    cluster_stop(&cluster);
    files_teardown();
}

static void send_line(const char *line, struct redis_call call, struct redis_outcome *into)
{
    redis_rig_send(redis_rig_command(&rig, line), call, into);
}

enum {
    LARGE = 12 << 20
};

static void check_large(const struct redis_result *result)
{
    ck_assert(redis_is(result->reply, REDIS_STRING) && result->reply->length == LARGE);
    ck_assert(memcmp(result->reply->bytes, result->context, LARGE) == 0);
}

START_TEST(values_of_any_bytes_and_size_come_back)
{
    start_plain(0);
    redis_rig_expect(&rig, "GET k", "nil");
    redis_rig_expect(&rig, "SET k ", "OK");
    redis_rig_expect(&rig, "GET k", "");
    ck_assert(
        !redis_rig_expect_failure(&rig, "HGET k f", STATUS_UNAVAILABLE, "WRONGTYPE")->uncertain);
    ck_assert_uint_eq(rig.counters->masters, 1);

    char *value = malloc(LARGE);
    for (size_t i = 0; i < LARGE; i++)
        value[i] = "\r\n$*\0-"[i % 7];
    struct redis_command *command = redis_rig_command(&rig, "SET k");
    redis_add(command, value, LARGE);
    redis_rig_send(command, once, &outcome);
    redis_rig_await_text(&rig, &outcome, "OK");
    const struct redis_call call = {.done = check_large, .context = value};
    ASSERT_OK(redis_send(redis_rig_command(&rig, "GET k"), &call, &status), &status);
    redis_wait(rig.client, 0);
    free(value);

    cluster_ask(&cluster, 0, "CONFIG SET maxmemory 1");
    redis_rig_expect_failure(&rig, "SET k v", STATUS_OUT_OF_MEMORY, "OOM");
}

START_TEST(a_name_and_a_database_are_used)
{
    start_plain(0);
    char address[64];
    sprintf(address, "redis://localhost:%u/3", cluster.nodes[0].port);
    reopen((struct redis_config){.address = address});
    redis_rig_expect(&rig, "SET k v", "OK");
    ck_assert_ptr_nonnull(strstr(cluster_ask(&cluster, 0, "INFO keyspace")->bytes, "db3:keys=1"));
    sprintf(address, "%s/99", cluster.nodes[0].address);
    reopen((struct redis_config){.address = address});
    redis_rig_expect_failure(&rig, "GET k", STATUS_DENIED, "refused the database's number");
}

static const char *password_file(const char *text)
{
    return files_write("password", text, strlen(text));
}

START_TEST(users_and_passwords_are_checked_and_read_again)
{
    start((struct cluster_options){.password = PASSWORD, .config = "user reader on >other ~* +get"},
          (struct redis_config){0});
    redis_rig_expect_failure(&rig, "GET k", STATUS_DENIED, "needs a password");
    reopen((struct redis_config){.password_file = password_file("wrong\n")});
    ck_assert_uint_lt(redis_rig_expect_failure(&rig, "GET k", STATUS_DENIED, "refused")->took_ms,
                      5000);
    password_file(PASSWORD "\r\n");
    do {
        redis_rig_idle(&rig, 50);
        send_line("SET k v", once, &outcome);
        redis_rig_await(&rig, &outcome);
    } while (outcome.status.code == STATUS_DENIED);
    redis_rig_await_text(&rig, &outcome, "OK");

    reopen((struct redis_config){.user = "reader", .password_file = password_file("other")});
    redis_rig_expect(&rig, "GET k", "v");
    redis_rig_expect_failure(&rig, "SET k w", STATUS_DENIED, "NOPERM");
    /* This user may not see whether the server restarted, so a new connection counts as that. */
    cluster_ask(&cluster, 0, "CLIENT KILL USER reader");
    redis_rig_await_failover(&rig, 0);
}

/* Without AUTH, Redis answers with the arguments that it got. */
START_TEST(a_refused_password_is_not_told_and_nothing_runs)
{
    start((struct cluster_options){.config = _i ? "rename-command AUTH \"\"" : NULL},
          (struct redis_config){.password_file = password_file(PASSWORD)});
    const struct redis_outcome *refused =
        redis_rig_expect_failure(&rig, "SET k v", STATUS_DENIED, "password");
    ck_assert_ptr_null(strstr(refused->status.message, PASSWORD));
    ck_assert_int_eq(cluster_ask(&cluster, 0, "DBSIZE")->integer, 0);
}

/* The timer is overdue when the wait begins, fails the command, and leaves nothing to wait for. */
START_TEST(a_wait_ends_with_a_command_that_fails_before_the_loop_sleeps)
{
    start((struct cluster_options){.password = PASSWORD}, (struct redis_config){0});
    redis_rig_expect_failure(&rig, "GET k", STATUS_DENIED, "needs a password");
    redis_rig_idle(&rig, 60);
    send_line("GET k", once, &outcome);
    usleep(20000);
    redis_rig_await_failure(&rig, &outcome, STATUS_DENIED, "needs a password");
}

START_TEST(a_script_goes_by_its_digest_until_that_is_forgotten)
{
    static const char script[] = "return redis.call('INCRBY', KEYS[1], ARGV[1])";
    start_plain(0);
    const char *const sums[] = {"5", "10", "15", "20"};
    for (int i = 0; i < 4; i++) {
        if (i == 2)
            cluster_ask(&cluster, 0, "SCRIPT FLUSH");
        struct redis_command *command = redis_script(rig.client, script, 1);
        redis_add_key(command, "k", 1);
        redis_add_number(command, 5);
        redis_rig_send(command, once, &outcome);
        redis_rig_await_text(&rig, &outcome, sums[i]);
    }
    const char *stats = cluster_ask(&cluster, 0, "INFO commandstats")->bytes;
    ck_assert_msg(strstr(stats, "_eval:calls=2,") && strstr(stats, "_evalsha:calls=3,"), "%s",
                  stats);
}

START_TEST(an_error_is_understood_as_redis_6_wraps_it)
{
    static const char script[] = "return {err = 'ERR Error running script (call to f_1): "
                                 "@user_script:1: @user_script: 1: -OOM command not allowed'}";
    start_plain(0);
    redis_rig_send(redis_script(rig.client, script, 0), once, &outcome);
    redis_rig_await_failure(&rig, &outcome, STATUS_OUT_OF_MEMORY, "OOM");
    ck_assert(!outcome.uncertain);
}

START_TEST(blocked_reads_hold_up_nothing_and_can_be_cancelled)
{
    start_plain(0);
    struct redis_outcome blocked[2];
    for (int i = 0; i < 2; i++)
        send_line("XREAD BLOCK 20000 STREAMS s 0", (struct redis_call){.block_ms = 20000},
                  &blocked[i]);
    send_line("XREAD BLOCK 300 STREAMS s 0", (struct redis_call){.block_ms = 300}, &outcome);
    redis_rig_await_text(&rig, &outcome, "nil");
    redis_cancel(blocked[0].command);
    while (!strstr(cluster_ask(&cluster, 0, "INFO clients")->bytes, "\nblocked_clients:1"))
        redis_rig_idle(&rig, 5);
    redis_rig_expect(&rig, "XADD s 1-1 a b", "1-1");
    redis_rig_await_text(&rig, &blocked[1], "[1]");
    ck_assert_uint_eq(blocked[0].calls, 0);
}

START_TEST(a_late_reply_goes_to_no_other_command)
{
    start_plain(0);
    redis_rig_expect(&rig, "MSET a 1 b 2", "OK");
    cluster_freeze(&cluster, 0, true);
    struct redis_outcome patient;
    send_line("GET a", (struct redis_call){.timeout_ms = 80, .repeatable = true}, &outcome);
    send_line("GET b", once, &patient);
    redis_rig_await_failure(&rig, &outcome, STATUS_UNAVAILABLE, "did not answer within 80 ms");
    ck_assert(outcome.uncertain && outcome.took_ms >= 79 && outcome.took_ms < 2000);
    cluster_freeze(&cluster, 0, false);
    redis_rig_await_text(&rig, &patient, "2");
    ck_assert_uint_eq(outcome.calls, 1);
}

START_TEST(a_server_that_hangs_gets_no_more_commands)
{
    start_plain(100);
    const struct redis_call patient = {.timeout_ms = 10000};
    send_line("SET k 0", patient, &outcome);
    redis_rig_await_text(&rig, &outcome, "OK");
    cluster_freeze(&cluster, 0, true);
    ck_assert(redis_rig_expect_failure(&rig, "GET k", STATUS_UNAVAILABLE, "not answer")->uncertain);
    redis_rig_idle(&rig, 150);
    ck_assert(
        !redis_rig_expect_failure(&rig, "INCR k", STATUS_UNAVAILABLE, "not answer")->uncertain);
    cluster_freeze(&cluster, 0, false);
    send_line("GET k", patient, &outcome);
    redis_rig_await_text(&rig, &outcome, "0");
    ck_assert_uint_eq(rig.counters->failovers, 0);
}

START_TEST(only_what_is_repeatable_or_unsent_outlasts_a_restart)
{
    start((struct cluster_options){.config = "key-load-delay 100000\n"
                                             "loading-process-events-interval-bytes 1024\n"
                                             "rdbcompression no"},
          (struct redis_config){0});
    redis_rig_expect(&rig, "SETRANGE a 2000 x", "2001");
    redis_rig_expect(&rig, "SETRANGE b 2000 x", "2001");
    redis_rig_expect(&rig, "SETRANGE c 2000 x", "2001");
    redis_rig_expect(&rig, "SETRANGE d 2000 x", "2001");
    redis_rig_expect(&rig, "SAVE", "OK");
    cluster_freeze(&cluster, 0, true);
    struct redis_outcome read;
    send_line("STRLEN a", repeatable, &read);
    send_line("INCR k", once, &outcome);
    redis_flush(rig.client);
    cluster_kill(&cluster, 0);
    redis_rig_await_failure(&rig, &outcome, STATUS_UNAVAILABLE, "broke the connection");
    ck_assert(outcome.uncertain);

    send_line("INCR k", (struct redis_call){.timeout_ms = 100}, &outcome);
    redis_rig_await_failure(&rig, &outcome, STATUS_UNAVAILABLE, "cannot be reached");
    ck_assert(!outcome.uncertain);
    send_line("INCR k", once, &outcome);
    ASSERT_OK(cluster_restart(&cluster, 0, &status), &status);
    redis_rig_await_text(&rig, &outcome, "1");
    redis_rig_await_text(&rig, &read, "2001");
    ck_assert_uint_eq(rig.counters->failovers, 1);
}

START_TEST(writes_follow_the_master_among_the_seeds)
{
    start((struct cluster_options){.replicas = true}, (struct redis_config){0});
    reopen((struct redis_config){.address = cluster.nodes[1].address, .timeout_ms = 300});
    redis_rig_expect_failure(&rig, "GET k", STATUS_UNAVAILABLE, "is a replica");
    reopen((struct redis_config){0});
    redis_rig_expect(&rig, "SET old 1", "OK");
    ASSERT_OK(cluster_promote(&cluster, 1, &status), &status);
    cluster_ask(&cluster, 0, "REPLICAOF 127.0.0.1 %u", cluster.nodes[1].port);
    struct redis_outcome writes[50];
    for (int i = 0; i < 50; i++)
        send_line("INCR k", once, &writes[i]);
    redis_wait(rig.client, 0);
    ck_assert(redis_equals(cluster_ask(&cluster, 1, "GET k"), "50"));
    ck_assert_uint_eq(rig.counters->failures, 0);
    ck_assert_uint_gt(rig.counters->failovers, 0);
}

START_TEST(an_answer_waits_for_the_replica_until_its_deadline_or_the_close)
{
    start((struct cluster_options){.replicas = true}, (struct redis_config){0});
    send_line("INCR k", (struct redis_call){.replicated = true}, &outcome);
    redis_rig_await_text(&rig, &outcome, "1");
    ck_assert(redis_equals(cluster_ask(&cluster, 1, "GET k"), "1"));

    cluster_freeze(&cluster, 1, true);
    struct redis_outcome patient;
    send_line("INCR k", (struct redis_call){.replicated = true, .timeout_ms = 300}, &outcome);
    send_line("INCR k", (struct redis_call){.replicated = true}, &patient);
    redis_rig_expect(&rig, "GET k", "3");
    redis_rig_await_failure(&rig, &outcome, STATUS_UNAVAILABLE, "its replicas within 300 ms");
    ck_assert(outcome.uncertain && patient.calls == 0);
    reopen((struct redis_config){0});
    ck_assert(patient.calls == 1 && patient.uncertain);
}

START_TEST(a_steady_command_does_not_reach_a_restarted_server)
{
    start_plain(0);
    redis_rig_expect(&rig, "SET k 1", "OK");
    cluster_kill(&cluster, 0);
    ASSERT_OK(cluster_restart(&cluster, 0, &status), &status);
    send_line("SET k 2", (struct redis_call){.repeatable = true, .steady = true}, &outcome);
    redis_rig_await_failure(&rig, &outcome, STATUS_BUSY, "replaced or restarted");
    redis_rig_expect(&rig, "GET k", "nil");
}

static void send_while_closing(const struct redis_result *result)
{
    ck_assert_ptr_nonnull(result->failure);
    *(enum status_code *)result->context =
        redis_send(redis_rig_command(&rig, "GET k"), &once, &status);
}

/* It closes with a command at each stage: parked, resolving, greeting, sent, blocked. */
START_TEST(closing_ends_every_command)
{
    start_plain(0);
    char address[64];
    sprintf(address, "redis://localhost:%u", cluster.nodes[0].port);
    for (int turns = 0; turns < 30; turns++) {
        reopen((struct redis_config){.address = address});
        enum status_code code = STATUS_OK;
        const struct redis_call call = {
            .done = send_while_closing, .context = &code, .block_ms = turns % 2 * 9000};
        ASSERT_OK(redis_send(redis_rig_command(&rig, "BLPOP k 9"), &call, &status), &status);
        for (int i = 0; i < turns / 2 && rig.counters->connections < 2; i++)
            redis_rig_idle(&rig, i % 2);
        reopen((struct redis_config){0});
        ck_assert_int_eq(code, STATUS_UNAVAILABLE);
    }
}

SUITE_WITH(redis_server, .skip_reason = cluster_skip_reason)
{
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, files_setup_in_memory, teardown);
    tcase_add_test(tests, values_of_any_bytes_and_size_come_back);
    tcase_add_test(tests, a_name_and_a_database_are_used);
    tcase_add_test(tests, users_and_passwords_are_checked_and_read_again);
    tcase_add_loop_test(tests, a_refused_password_is_not_told_and_nothing_runs, 0, 2);
    tcase_add_test(tests, a_wait_ends_with_a_command_that_fails_before_the_loop_sleeps);
    tcase_add_test(tests, a_script_goes_by_its_digest_until_that_is_forgotten);
    tcase_add_test(tests, an_error_is_understood_as_redis_6_wraps_it);
    tcase_add_test(tests, blocked_reads_hold_up_nothing_and_can_be_cancelled);
    tcase_add_test(tests, a_late_reply_goes_to_no_other_command);
    tcase_add_test(tests, a_server_that_hangs_gets_no_more_commands);
    tcase_add_test(tests, only_what_is_repeatable_or_unsent_outlasts_a_restart);
    tcase_add_test(tests, writes_follow_the_master_among_the_seeds);
    tcase_add_test(tests, an_answer_waits_for_the_replica_until_its_deadline_or_the_close);
    tcase_add_test(tests, a_steady_command_does_not_reach_a_restarted_server);
    tcase_add_test(tests, closing_ends_every_command);
}
