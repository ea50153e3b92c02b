/* `hotrow publish` and `unpublish`, judged by what a real server holds afterwards. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

#include "common/base/half.h"
#include "common/redis/publish.h"
#include "tests/support/cli/command.h"
#include "tests/support/cli/screen.h"
#include "tests/support/daemon/daemon.h"
#include "tests/support/files.h"
#include "tests/support/redis/redis_rig.h"

enum {
    ROWS = 1000,
    DIM = 3,
    BUCKETS = 251
};

static struct cluster cluster;
static struct redis_rig rig;
static struct command command;
static struct status status;
static struct layout_head head;
static float values[ROWS][DIM];

static void start_store(struct cluster_options options)
{
    ASSERT_OK(cluster_start(&cluster, &options, &status), &status);
    redis_rig_open(&rig, (struct redis_config){.address = cluster.address});
}

static void setup(void)
{
    files_setup_in_memory();
    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < DIM; column++)
            values[row][column] = (float)(row - column);
    files_write_table("t.npy", ROWS, DIM, values[0]);
    command = (struct command){.socket = "none", .folder = files_folder()};
    start_store((struct cluster_options){0});
}

static void stop_store(void)
{
    redis_rig_close(&rig);
    cluster_stop(&cluster);
}

static void teardown(void)
{
    stop_store();
    files_teardown();
}

static void start(const char *arguments)
{
    char line[512];
    snprintf(line, sizeof line, "%s --remote %s", arguments, cluster.address);
    command_start(&command, line);
}

static void run(const char *arguments, int exit_status)
{
    start(arguments);
    command_finish(&command, exit_status);
}

static void read_head(void)
{
    ASSERT_OK(layout_read_head(rig.client, "t", &head, &status), &status);
}

static void write_text(const char *name, const char *text)
{
    files_write(name, text, strlen(text));
}

struct wanted {
    const void *row; /* NULL for a deleted one */
    uint64_t tags;
};

static enum status_code check_value(const struct redis_reply *reply, void *context,
                                    struct status *failure)
{
    const struct wanted *wanted = context;
    struct layout_prefix prefix;
    const uint8_t *row;
    if (layout_read_value(&head, reply, &prefix, &row) && prefix.tags == wanted->tags &&
        !row == !wanted->row && (!row || memcmp(row, wanted->row, head.format.stride) == 0))
        return STATUS_OK;
    return status_fail(failure, STATUS_INTERNAL, "a row is wrong or missing");
}

static void expect_row(uint64_t id, const void *row, uint64_t tags)
{
    struct redis_command *get = redis_command(rig.client, "HGET");
    layout_add_bucket_key(get, &head, layout_bucket(&head, id));
    redis_add(get, &id, sizeof id);
    ASSERT_OK(layout_ask(rig.client, get, check_value, &(struct wanted){row, tags}, &status),
              &status);
}

static void expect_table(void)
{
    read_head();
    ck_assert(head.rows == ROWS && head.filled && head.buckets == BUCKETS);
    for (uint64_t id = 0; id < ROWS; id++)
        expect_row(id, values[id], 0);
}

static void expect_buckets(size_t expected)
{
    size_t count = 0;
    for (unsigned node = 0; node < cluster.count; node++)
        count += cluster_ask(&cluster, (int)node, "KEYS hotrow:t:*")->length;
    ck_assert_uint_eq(count, expected);
}

START_TEST(a_table_is_published_replaced_and_removed)
{
    run("publish t t.npy --row-type float16 --json", 0);
    command_expect_json(&command,
                        "{'table':'t','rows':1000,'dim':3,'keys':'dense','row_type':'float16'}");
    read_head();
    const uint64_t first = head.generation;
    ck_assert_int_eq(json_integer_value(json_object_get(command_json(&command), "generation")),
                     first);
    run("publish t t.npy --if-generation 5", 1);
    command_expect_error(&command, "conflict");

    write_text("t.txt", "1 2 3\n4 5 6\n");
    run("publish t t.txt", 0);
    command_expect_words(&command, "published t: 2 rows of dim 3 (generation ");
    read_head();
    ck_assert(head.generation > first && head.rows == 2 && head.format.type == ROW_FLOAT16);
    expect_row(1, (uint16_t[]){float16_narrow(4), float16_narrow(5), float16_narrow(6)}, 0);
    expect_buckets(2);

    run("unpublish t --json", 0);
    command_expect_json(&command, "{'table':'t'}");
    ck_assert_int_eq(cluster_ask(&cluster, 0, "DBSIZE")->integer, 1);
    run("unpublish t", 1);
    command_expect_error(&command, "not_found");
}

START_TEST(ids_tags_and_deleted_rows_are_kept)
{
    write_text("t.csv", "a,key,b\n1,-2,2\n3,9223372036854775807,4\n");
    run("publish t t.csv --id-column key --row-type float32", 0);
    read_head();
    ck_assert(head.sparse && !head.filled);
    expect_row((uint64_t)-2, (float[]){1, 2}, 0);
    expect_row(INT64_MAX, (float[]){3, 4}, 0);
    run("unpublish t", 0);

    struct daemon daemon = {0};
    daemon_start(&daemon, NULL);
    command = (struct command){.socket = daemon.socket, .folder = daemon.root};
    command_run(&command, "create d --dim 2 --rows 3", 0);
    command_run(&command, "update d 1 --values 7,8 --tags 5", 0);
    command_run(&command, "delete d 2", 0);
    command_run(&command, "snapshot d d.safetensors", 0);
    run("publish t d.safetensors", 0);
    daemon_stop(&daemon);
    read_head();
    expect_row(0, (float[]){0, 0}, 0);
    expect_row(1, (float[]){7, 8}, 5);
    expect_row(2, NULL, 0);
}

START_TEST(a_bad_file_or_request_changes_nothing)
{
    write_text("twice.csv", "id,a\n7,1\n4100,2\n7,3\n");
    write_text("padding.csv", "id,a\n7,1\n-1,2\n");
    run("publish t twice.csv --id-column id", 1);
    command_expect_error(&command, "rows 0 and 2 both have id 7");
    run("publish t padding.csv --id-column id", 1);
    command_expect_error(&command, "row 1 has id -1");
    expect_buckets(0);

    run("publish t t.npy", 0);
    write_text("narrow.txt", "1 2\n");
    write_text("ids.csv", "id,a,b,c\n7,1,2,3\n");
    write_text("huge.txt", "0.5 2 3\n4 5 1e30\n");
    const struct {
        const char *line, *words;
        int exit_status;
    } cases[] = {
        {"publish t narrow.txt", "has dim 2, but table \"t\" has dim 3", 1},
        {"publish t ids.csv --id-column id", "is dense, but the file has ids", 1},
        {"publish t huge.txt --row-type float16", "bad_file", 1},
        {"publish t absent.npy", "absent.npy", 2},
        {"publish a{b} t.npy", "a name may hold only", 2},
        {"publish t t.npy --row-type int3", "--row-type must be one of", 2},
        {"publish t t.npy --remote-user me", "needs a password file", 2},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        run(cases[i].line, cases[i].exit_status);
        command_expect_error(&command, cases[i].words);
    }
    command_run(&command, "publish t t.npy", 2);
    command_expect_error(&command, "--remote redis://HOST:PORT");
    expect_table();
    expect_buckets(BUCKETS);

    cluster_kill(&cluster, 0);
    run("publish t t.npy --timeout 0.3 --json", 1);
    command_expect_json(&command, "{'error':{'code':'unavailable'}}");
}

START_TEST(a_terminal_sees_progress_and_can_interrupt)
{
    static struct screen screen;
    screen_open(&screen, 100, 24);
    command.errors_to = screen.device;
    cluster_ask(&cluster, 0, "CLIENT PAUSE 20000 WRITE");
    start("publish t t.npy");
    while (!strstr(cluster_ask(&cluster, 0, "INFO clients")->bytes, "\nblocked_clients:1"))
        redis_rig_idle(&rig, 5);
    kill(command.pid, SIGINT);
    cluster_ask(&cluster, 0, "CLIENT UNPAUSE");
    screen_await(&screen, "of 1000 rows");
    screen_await(&screen, "interrupted");
    command_finish(&command, 1);
    screen_close(&screen);
    expect_buckets(0);
    ck_assert_int_eq(layout_read_head(rig.client, "t", &head, &status), STATUS_NOT_FOUND);
}

static struct publish publish;
static void (*meddle)(void);

static bool meddle_half_way(void *context, uint64_t rows_done)
{
    (void)context;
    if (meddle && rows_done >= ROWS / 2) {
        redis_wait(rig.client, 0);
        meddle();
        meddle = NULL;
    }
    return true;
}

static enum status_code publish_despite(void (*trouble)(void))
{
    const struct source_options options = {.path = files_path("t.npy"), .trusted = true};
    struct source source;
    ASSERT_OK(source_open(&options, &source, &status), &status);
    publish = (struct publish){.client = rig.client,
                               .table = "t",
                               .source = &source,
                               .workers = workers_open(1),
                               .progress = meddle_half_way};
    meddle = trouble;
    const enum status_code code = publish_table(&publish, &status);
    ck_assert(!meddle);
    ASSERT_OK(publish.cleanup.code, &publish.cleanup);
    workers_close(publish.workers);
    source_close(&source);
    return code;
}

static void another_publishes(void)
{
    run("publish t t.npy", 0);
}

START_TEST(of_two_at_once_the_first_to_finish_wins)
{
    ck_assert_int_eq(publish_despite(another_publishes), STATUS_CONFLICT);
    expect_table();
    ck_assert_uint_ne(head.generation, publish.head.generation);
    expect_buckets(BUCKETS);
}

static void date_lease(const char *time)
{
    char entry[32];
    snprintf(entry, sizeof entry, "%d %s", BUCKETS, time);
    struct redis_command *set = redis_rig_command(&rig, "HSET hotrow:{t}:generations");
    redis_add_number(set, publish.head.generation);
    redis_add_text(set, entry);
    struct redis_outcome outcome;
    redis_rig_send(set, (struct redis_call){0}, &outcome);
    redis_rig_await_text(&rig, &outcome, "0");
}

/* As if it had been killed some minutes ago. */
static void its_lease_runs_out(void)
{
    run("unpublish t", 1);
    ck_assert_uint_gt(cluster_ask(&cluster, 0, "KEYS hotrow:t:*")->length, 0);
    date_lease("1");
    run("unpublish t", 1);
    expect_buckets(0);
}

START_TEST(what_a_dead_publisher_left_is_deleted_and_never_current)
{
    ck_assert_int_ne(publish_despite(its_lease_runs_out), STATUS_OK);
    expect_buckets(0);
    ck_assert_int_eq(
        layout_install(rig.client, &publish.head, NULL, LAYOUT_REPLACING, NULL, &status),
        STATUS_CONFLICT);
    date_lease("-1");
    run("unpublish t", 1);
    ck_assert_int_eq(cluster_ask(&cluster, 0, "DBSIZE")->integer, 0);
}

static void a_bucket_is_lost(void)
{
    cluster_ask(&cluster, 0, "DEL hotrow:t:%" PRIu64 ":0", publish.head.generation);
}

static void the_store_fills_up(void)
{
    cluster_ask(&cluster, 0, "CONFIG SET maxmemory 1");
}

START_TEST(a_store_that_loses_rows_or_is_full_keeps_the_old_table)
{
    run("publish t t.npy", 0);
    ck_assert_int_eq(publish_despite(a_bucket_is_lost), STATUS_UNAVAILABLE);
    ck_assert_ptr_nonnull(strstr(status.message, "has lost some of the new rows"));
    ck_assert_int_eq(publish_despite(the_store_fills_up), STATUS_OUT_OF_MEMORY);
    expect_table();
    expect_buckets(BUCKETS);
    run("unpublish t", 0);
    expect_buckets(0);
}

static void slots_move(void)
{
    char key[64] = "hotrow:{t}";
    for (int bucket = 0; bucket < BUCKETS; bucket += 50) {
        const unsigned to = (unsigned)(cluster_key_owner(&cluster, key) + 1) % 3;
        ASSERT_OK(cluster_move_slot(&cluster, redis_slot(key, strlen(key)), to, &status), &status);
        sprintf(key, "hotrow:t:%" PRIu64 ":%d", publish.head.generation, bucket);
    }
}

START_TEST(a_cluster_takes_it_while_slots_move)
{
    stop_store();
    start_store((struct cluster_options){.masters = 3});
    ASSERT_OK(publish_despite(slots_move), &status);
    expect_table();
    for (int node = 0; node < 3; node++)
        ck_assert_int_gt(cluster_ask(&cluster, node, "DBSIZE")->integer, BUCKETS / 6);
    run("unpublish t", 0);
    expect_buckets(0);
}

SUITE_WITH(publish, .skip_reason = cluster_skip_reason)
{
    tcase_set_timeout(tests, 60);
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, a_table_is_published_replaced_and_removed);
    tcase_add_test(tests, ids_tags_and_deleted_rows_are_kept);
    tcase_add_test(tests, a_bad_file_or_request_changes_nothing);
    tcase_add_test(tests, a_terminal_sees_progress_and_can_interrupt);
    tcase_add_test(tests, of_two_at_once_the_first_to_finish_wins);
    tcase_add_test(tests, what_a_dead_publisher_left_is_deleted_and_never_current);
    tcase_add_test(tests, a_store_that_loses_rows_or_is_full_keeps_the_old_table);
    tcase_add_test(tests, a_cluster_takes_it_while_slots_move);
}
