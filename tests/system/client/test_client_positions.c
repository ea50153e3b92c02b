/* Positions through libhotrow and the command, and when the library repeats a write. */
#include <signal.h>

#include "tests/support/cli/command.h"
#include "tests/support/daemon/client.h"
#include "tests/support/daemon/daemon.h"

static struct daemon server;

static void start(void)
{
    daemon_start(&server, DAEMON_FLAGS("--state-dir", "state"));
}

static void setup(void)
{
    start();
    client_open(server.socket);
    CLIENT_CALL(create, .table = "t", .dim = 1, .rows = 2);
}

static void teardown(void)
{
    client_close();
    daemon_stop(&server);
}

static void kill_and_start(void)
{
    kill(server.pid, SIGKILL);
    daemon_wait(&server);
    start();
}

static enum hotrow_code add(const char *source, uint64_t position)
{
    return hotrow_update(test_client,
                         CLIENT_ARGS(update, .table = "t", .ids = CLIENT_IDS(0),
                                     .values = CLIENT_FLOATS(1), .op = HOTROW_OP_ADD,
                                     .source = source, .position = position),
                         client_next_reply());
}

static void expect_sum(const char *sum)
{
    CLIENT_CALL(lookup, .features = &(struct hotrow_feature){.table = "t", .ids = CLIENT_IDS(0)},
                .feature_count = 1);
    client_expect_values(&test_reply->lookup->outputs[0], sum);
}

START_TEST(the_library_gives_and_gets_positions)
{
    for (int round = 0; round < 2; round++) {
        CLIENT_OK(add("b", 0));
        ck_assert(test_reply->write->applied == (round == 0));
    }
    CLIENT_FAILS(add(NULL, 1), HOTROW_BAD_REQUEST, "both or neither");
    struct hotrow_delete_args deletion = {
        .table = "t", .ids = CLIENT_IDS(1), .source = "a", .position = 5, .has_if_position = true};
    CLIENT_OK(hotrow_delete(test_client, &deletion, NULL));
    deletion.position++;
    CLIENT_FAILS(hotrow_delete(test_client, &deletion, NULL), HOTROW_CONFLICT, "is at 5");
    CLIENT_OK(hotrow_tables(test_client, client_next_reply()));
    const struct hotrow_table *table = test_reply->tables->tables[0];
    ck_assert_uint_eq(table->position_count, 2);
    ck_assert_str_eq(table->positions[0]->source, "a");
    ck_assert_uint_eq(table->positions[0]->position, 5);
    expect_sum("1");
}
END_TEST

START_TEST(only_a_write_with_a_position_is_repeated)
{
    kill_and_start();
    CLIENT_OK(add("a", 1));
    kill_and_start();
    CLIENT_FAILS(add(NULL, 0), HOTROW_DISCONNECTED, "");
    expect_sum("1");
}
END_TEST

/* The repeat would reach the public table, or overtake the open call. */
START_TEST(none_is_repeated_if_more_has_gone_with_the_connection)
{
    uint64_t call;
    if (_i == 0) {
        CLIENT_CALL(create, .table = "other", .dim = 1, .rows = 2, .options.temporary = true);
    } else {
        daemon_pause(&server, true);
        CLIENT_OK(hotrow_send_tables(test_client, &call));
        hotrow_abandon(test_client, call);
    }
    kill_and_start();
    CLIENT_FAILS(add("a", 1), HOTROW_DISCONNECTED, "");
    expect_sum("0");
}
END_TEST

START_TEST(the_command_takes_and_shows_positions)
{
    static struct command command;
    command.socket = server.socket;
    command_run(&command, "update t 0 --values 1 --op add --source a --position 0 --json", 0);
    command_expect_json(&command, "{'applied':true}");
    command_run(&command, "delete t 0 --source a --position 0", 0);
    command_expect_words(&command, "changed nothing");
    command_run(&command, "delete t 0 --source a --position 2 --if-position 1", 1);
    command_expect_error(&command, "is at 0");
    command_run(&command, "delete t 0 --source a", 2);
    command_run(&command, "delete t 0 --source a --position -1", 2);
    command_run(&command, "delete t 1 --source b --position 7", 0);
    command_run(&command, "delete t", 2);
    command_expect_error(&command, "needs ids");
    command_run(&command, "delete t --source c --position 9", 0);
    command_run(&command, "tables --json", 0);
    command_expect_json(&command, "{'tables':{'t':{'positions':{'a':0,'b':7,'c':9}}}}");
    command_run(&command, "delete t --source #mark --position 9", 0);
    command_run(&command, "tables", 0);
    command_expect_words(&command, "3 sources");
    expect_sum("1");
}
END_TEST

SUITE(client_positions)
{
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, the_library_gives_and_gets_positions);
    tcase_add_test(tests, only_a_write_with_a_position_is_repeated);
    tcase_add_loop_test(tests, none_is_repeated_if_more_has_gone_with_the_connection, 0, 2);
    tcase_add_test(tests, the_command_takes_and_shows_positions);
}
