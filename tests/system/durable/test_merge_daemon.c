/* Delta files in a real daemon: under attached readers, across kills, and from the command. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "tests/support/cli/command.h"
#include "tests/support/daemon/attached.h"
#include "tests/support/daemon/daemon.h"
#include "tests/support/files.h"
#include "tests/support/random.h"

enum {
    ROWS = 4000,
    DIM = 160, /* so that the larger deltas have a file in the log */
    TABLES = 2,
};

static const char *const names[] = {"m/a", "m/b", NULL};
static struct daemon hotrowd;
static int64_t ids[2][ROWS / 2]; /* the even ones, and the odd ones */

static void start(const char *flag, const char *value)
{
    daemon_start(&hotrowd,
                 DAEMON_FLAGS("--data-root", files_folder(), "--state-dir", "state", flag, value));
    client_open(hotrowd.socket);
}

/* Delta n writes n + 1 to the ids of its parity, and deletes the others. */
static void write_deltas(uint64_t count)
{
    static float rows[ROWS / 2 * DIM];
    for (int n = 0; n < 2; n++) {
        for (int i = 0; i < ROWS / 2; i++)
            ids[n][i] = 2 * i + n;
    }
    for (int n = 0; n < 2; n++) {
        for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
            rows[i] = (float)n + 1;
        const struct files_tensor tensors[] = {
            {"a.ids", "I64", 1, {count}, ids[n], false},
            {"a.rows", "F32", 2, {count, DIM}, rows, false},
            {"a.deleted", "I64", 1, {count}, ids[1 - n], false},
            {"embedding_bags.b.ids", "I64", 1, {count}, ids[n], false},
            {"embedding_bags.b.weight", "F32", 2, {count, DIM}, rows, false},
            {"embedding_bags.b.deleted", "I64", 1, {count}, ids[1 - n], false}};
        files_write_safetensors(n ? "1" : "0", tensors, 6);
    }
}

static void set_up(void)
{
    files_setup();
    start(NULL, NULL);
    CLIENT_CALL(create, .table = "m/a", .dim = DIM, .rows = ROWS);
    CLIENT_CALL(create, .table = "m/b", .dim = DIM, .sparse = true);
}

static void tear_down(void)
{
    client_close();
    daemon_stop(&hotrowd);
    files_teardown();
}

static struct hotrow_load_args merge_at(uint64_t position)
{
    return (struct hotrow_load_args){.table = "m",
                                     .path = position % 2 ? "1" : "0",
                                     .all = true,
                                     .merge = true,
                                     .source = "trainer",
                                     .position = position};
}

static void merge(uint64_t position)
{
    const struct hotrow_load_args args = merge_at(position);
    CLIENT_OK(hotrow_load(test_client, &args, client_next_reply()));
}

/* Gathers the first and the last ids of the deltas. Returns the position that both tables show, or
 * 0 if they show no one. */
static uint64_t gather_position(struct hotrow_view *view, int64_t count)
{
    const int64_t wanted[] = {0, 1, 2 * count - 2, 2 * count - 1};
    float rows[TABLES][4][DIM];
    struct hotrow_feature features[TABLES];
    struct hotrow_output outputs[TABLES];
    struct hotrow_gathered gathered[TABLES];
    for (int t = 0; t < TABLES; t++) {
        features[t] = (struct hotrow_feature){.table = names[t],
                                              .ids = hotrow_vector(HOTROW_INT64, wanted, 4)};
        outputs[t] = (struct hotrow_output){.data = rows[t], .rows = 4, .columns = DIM};
    }
    const struct hotrow_gather_args args = {
        .features = features, .feature_count = TABLES, .outputs = outputs, .gathered = gathered};
    if (hotrow_gather(view, &args, NULL) != HOTROW_OK || gathered[0].version != gathered[1].version)
        return 0;
    const uint64_t position = gathered[0].version - 1;
    for (uint64_t i = 0; i < (uint64_t)TABLES * 4 * DIM; i++)
        if (rows[i / DIM / 4][i / DIM % 4][i % DIM] !=
            (i / DIM % 2 == position % 2 ? (float)(position % 2 + 1) : 0))
            return 0;
    return position;
}

struct reader {
    struct hotrow_view *view;
    int64_t count;
    _Atomic uint64_t acknowledged;
    _Atomic bool stops;
    _Atomic uint64_t reads;
    uint64_t faults;
};

static void *keep_gathering(void *context)
{
    struct reader *reader = context;
    for (; !reader->stops; reader->reads++) {
        const uint64_t least = reader->acknowledged;
        reader->faults += gather_position(reader->view, reader->count) < least;
    }
    return NULL;
}

START_TEST(attached_readers_see_all_of_a_models_delta_or_none)
{
    struct reader reader = {.count = _i ? ROWS / 2 : 4, .acknowledged = 1};
    pthread_t thread;
    write_deltas((uint64_t)reader.count);
    merge(1);
    reader.view = attached_open(names);
    ck_assert_int_eq(pthread_create(&thread, NULL, keep_gathering, &reader), 0);
    for (uint64_t position = 2; position < (_i ? 8 : 100) || reader.reads < 100; position++) {
        merge(position);
        reader.acknowledged = position;
    }
    reader.stops = true;
    pthread_join(thread, NULL);
    hotrow_detach(reader.view);
    ck_assert_uint_eq(reader.faults, 0);
}
END_TEST

/* Each kill falls somewhere in a merge, which is then sent again. */
/* The same by request, of all the rows, which a table on disk needs. */
static uint64_t look_up_position(void)
{
    static int64_t wanted[ROWS];
    struct hotrow_feature features[TABLES];
    for (int i = 0; i < ROWS; i++)
        wanted[i] = i;
    for (int t = 0; t < TABLES; t++)
        features[t] = (struct hotrow_feature){.table = names[t],
                                              .ids = hotrow_vector(HOTROW_INT64, wanted, ROWS)};
    CLIENT_CALL(lookup, .features = features, .feature_count = TABLES);
    const struct hotrow_lookup_result *result = test_reply->lookup;
    const uint64_t position = result->versions[0] - 1;
    ck_assert_uint_eq(result->versions[1], result->versions[0]);
    for (int t = 0; t < TABLES; t++)
        for (uint64_t i = 0; i < (uint64_t)ROWS * DIM; i++)
            if (((const float *)result->outputs[t].data)[i] !=
                (i / DIM % 2 == position % 2 ? (float)(position % 2 + 1) : 0))
                return 0;
    return position;
}

static uint64_t read_position(bool on_disk)
{
    if (on_disk)
        return look_up_position();
    struct hotrow_view *view = attached_open(names);
    const uint64_t position = gather_position(view, ROWS / 2);
    hotrow_detach(view);
    return position;
}

/* In the second loop the sparse table lies on disk, and in the third both do. */
START_TEST(a_kill_leaves_all_of_a_models_delta_or_none)
{
    const char *asked = getenv("HOTROW_TEST_ROUNDS");
    const uint64_t kills = asked ? strtoull(asked, NULL, 10) : 6;
    uint64_t seed = 1;
    if (_i > 0) {
        tear_down();
        files_setup();
        start(NULL, NULL);
        CLIENT_CALL(create, .table = "m/a", .dim = DIM, .rows = ROWS,
                    .options.host_rows = _i == 2 ? 100 : 0);
        CLIENT_CALL(create, .table = "m/b", .dim = DIM, .sparse = true, .options.host_rows = 100);
    }
    write_deltas(ROWS / 2);
    for (uint64_t position = 2; position <= 2 * kills; position += 2) {
        const struct hotrow_load_args args = merge_at(position);
        const uint64_t start_ns = clock_ns();
        uint64_t call;
        merge(position - 1);
        const uint64_t took_us = (clock_ns() - start_ns) / 1000;
        CLIENT_OK(hotrow_send_load(test_client, &args, &call));
        usleep((useconds_t)random_below(&seed, took_us + took_us / 4 + 1));
        kill(hotrowd.pid, SIGKILL);
        daemon_wait(&hotrowd);
        client_close();
        start(NULL, NULL);
        const uint64_t kept = read_position(_i > 0);
        ck_assert(kept == position || kept == position - 1);
        merge(position);
        ck_assert_int_eq(test_reply->write->applied, kept != position);
        ck_assert_uint_eq(read_position(_i > 0), position);
    }
}
END_TEST

START_TEST(the_command_merges_one_table_or_all)
{
    static struct command command;
    command = (struct command){.socket = hotrowd.socket, .folder = files_folder()};
    write_deltas(3);
    files_write_safetensors("gone", &(struct files_tensor){"deleted", "I64", 1, {1}, ids, false},
                            1);
    command_run(&command, "load m 0 --merge --all", 0);
    command_expect_words(&command, "merged into 2 tables");
    command_run(&command, "load m/b gone --merge --source s --position 4", 0);
    command_expect_text(&command, "merged into m/b, which has 2 rows (version 3)");
    command_run(&command, "load m/b gone --merge --source s --position 4 --json", 0);
    command_expect_json(&command, "{'table':'m/b','version':3,'rows':2,'dim':160,"
                                  "'applied':false}");
    command_run(&command, "load m/b gone --source s --position 5", 1);
    command_expect_error(&command, "only with merge");
    command_run(&command, "load m 0 --merge --all --source s --position 4", 0);
    command_expect_words(&command, "merged into 1 of 2 tables");
    command_run(&command, "load m 0 --merge --all --source s --position 4", 0);
    command_expect_words(&command, "changed nothing in 2 tables");
}
END_TEST

START_TEST(a_merge_needs_the_admin_role_and_a_data_root)
{
    char user[16];
    write_deltas(3);
    struct hotrow_load_args args = merge_at(1);
    args.path = daemon_path(&hotrowd, "state/format");
    CLIENT_FAILS(hotrow_load(test_client, &args, NULL), HOTROW_DENIED, "data root");
    client_close();
    kill(hotrowd.pid, SIGTERM);
    daemon_wait(&hotrowd);
    snprintf(user, sizeof user, "%u", geteuid());
    start("--allow-write", user);
    args = merge_at(1);
    CLIENT_FAILS(hotrow_load(test_client, &args, NULL), HOTROW_DENIED, "needs the admin role");
}
END_TEST

SUITE(merge_daemon)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_loop_test(tests, attached_readers_see_all_of_a_models_delta_or_none, 0, 2);
    tcase_add_loop_test(tests, a_kill_leaves_all_of_a_models_delta_or_none, 0, 3);
    tcase_add_test(tests, the_command_merges_one_table_or_all);
    tcase_add_test(tests, a_merge_needs_the_admin_role_and_a_data_root);
}
