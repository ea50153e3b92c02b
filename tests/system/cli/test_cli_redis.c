/* `hotrow bench --redis`, against a Redis of the test's own that listens only on a Unix socket. */
#include "tests/support/cli/command.h"
#include "tests/support/daemon/served.h"
#include "tests/support/redis/cluster.h"

#if HOTROW_HAS_HIREDIS

#include <hiredis/hiredis.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    POLL_US = 2000,
    MOST_POLLS = 30000
};

static pid_t server;
static redisContext *redis;
static struct command command;

/* The reply lasts until the next. */
static const redisReply *ask(const char *line)
{
    static redisReply *reply;
    freeReplyObject(reply);
    reply = redisCommand(redis, line);
    ck_assert_msg(reply && reply->type != REDIS_REPLY_ERROR, "Redis refused %s", line);
    return reply;
}

static void setup(void)
{
    const char *socket = files_path("redis.sock");
    command = (struct command){.socket = daemon_shared.socket, .folder = files_folder()};
    server = fork();
    if (server == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && chdir(files_folder()) == 0)
            execlp(cluster_program(), cluster_program(), "--port", "0", "--unixsocket", socket,
                   "--save", "", "--logfile", "redis.log", NULL);
        _exit(EXIT_FAILURE);
    }
    ck_assert_int_gt(server, 0);
    for (int polls = 0; (redis = redisConnectUnix(socket))->err; polls++) {
        ck_assert_msg(polls < MOST_POLLS && waitpid(server, NULL, WNOHANG) == 0,
                      "redis-server did not start");
        redisFree(redis);
        usleep(POLL_US);
    }
    ask("SET precious 1");
}

static void teardown(void)
{
    ck_assert_int_eq(ask("DBSIZE")->integer, 1);
    ck_assert_int_eq(ask("EXISTS precious")->integer, 1);
    redisFree(redis);
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
}

START_TEST(redis_gets_the_same_requests)
{
    command_run(&command,
                "bench --redis redis.sock --rows 1500 --dim 3 --ids 7 --rate 500 --connections 2 "
                "--duration 0.06 --warmup 0 --verify --json",
                0);
    command_expect_json(&command, "{'results':["
                                  "{'target':'hotrow','requests':30,'verify':{'checked':210}},"
                                  "{'target':'redis','requests':30,'verify':{'checked':210}}]}");
    ck_assert_ptr_nonnull(strstr(ask("INFO commandstats")->str, "cmdstat_mget:calls=30,"));
    ck_assert_ptr_nonnull(strstr(ask("INFO stats")->str, "keyspace_hits:210\r"));

    command_run(&command, "bench t --redis redis.sock --rate 100 --duration 0.3", 0);
    command_expect_words(&command, " x as long at p50\n");
    command_expect_words(&command, "Latency by percentile:  * hotrow  o redis\n");

    command.input = "5 6 7 5 9";
    command_run(&command, "bench --redis redis.sock --trace - --dim 3 --ids 2 --verify --json", 0);
    command_expect_json(&command, "{'results':[{'requests':3,'verify':{'checked':5}},"
                                  "{'requests':3,'verify':{'checked':5}}]}");
}
END_TEST

/* The daemon's turn comes first, and lasts long enough for a row to be spoilt. */
START_TEST(a_wrong_or_lost_row_fails_the_run)
{
    command_start(&command, "bench --redis redis.sock --rows 1 --dim 2 --rate 100 --duration 0.5 "
                            "--warmup 0 --verify");
    wire_await_calls(&served, "lookup", 1);
    ask(wire_format(_i ? "DEL %s" : "SET %s oops", ask("KEYS hotrow-bench:*")->element[0]->str));
    command_finish(&command, 1);
    command_expect_error(&command, _i ? "Redis has lost row 0" : "redis gave ");
}
END_TEST

START_TEST(an_absent_redis_is_named)
{
    command_run(&command, "bench t --redis absent.sock", 3);
    command_expect_error(&command, "Redis at absent.sock: No such file");
    command_run(&command, "bench t --redis redis://", 2);
    command_expect_error(&command, "a socket's path or HOST:PORT");
}
END_TEST

SUITE_WITH(cli_redis, .skip_reason = cluster_skip_reason)
{
    served_add_fixtures(tests);
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, redis_gets_the_same_requests);
    tcase_add_loop_test(tests, a_wrong_or_lost_row_fails_the_run, 0, 2);
    tcase_add_test(tests, an_absent_redis_is_named);
}

#else

SUITE_WITH(cli_redis, .skip_reason = cluster_skip_reason)
{
    (void)tests;
}

#endif
