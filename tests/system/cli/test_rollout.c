/* The roll-out and rollback of docs/guides/rollout.md, by the hotrow command, while a client reads.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/support/cli/command.h"
#include "tests/support/daemon/client.h"
#include "tests/support/daemon/daemon.h"
#include "tests/support/daemon/wire.h"
#include "tests/support/files.h"

enum {
    TABLES = 26,
    ROWS = 40,
    DIM = 4,
    NAME_BYTES = 32,
};

/* What a model server knows of its model. Every value of a table is 100 x number + its place. */
struct release {
    int number;
    char names[TABLES][NAME_BYTES];
    struct hotrow_feature features[TABLES];
};

static struct daemon server;
static struct command command;
static _Atomic(const struct release *) serving; /* NULL stops the reader */
static _Atomic uint64_t replies;
static char fault[512];

static void setup(void)
{
    files_setup();
    daemon_start(&server, (const char *[]){"--data-root", files_folder(), NULL});
    command = (struct command){.socket = server.socket, .folder = files_folder()};
}

static void teardown(void)
{
    client_close();
    daemon_stop(&server);
    files_teardown();
}

/* The file has only the first `count` tables. */
static void write_release(struct release *release, int number, int count)
{
    static const int64_t ids[] = {0, 17, ROWS - 1};
    static float values[TABLES][ROWS * DIM];
    char tensor_names[TABLES][NAME_BYTES];
    struct files_tensor tensors[TABLES];
    release->number = number;
    for (int table = 0; table < TABLES; table++) {
        for (int i = 0; i < ROWS * DIM; i++)
            values[table][i] = (float)(100 * number + table);
        snprintf(tensor_names[table], NAME_BYTES, "t%d", table);
        snprintf(release->names[table], NAME_BYTES, "ranker/%d/t%d", number, table);
        tensors[table] =
            (struct files_tensor){tensor_names[table], "F32", 2, {ROWS, DIM}, values[table], false};
        release->features[table] = (struct hotrow_feature){
            .table = release->names[table], .ids = hotrow_vector(HOTROW_INT64, ids, 3)};
    }
    files_write_safetensors(wire_format("ranker-%d.safetensors", number), tensors, (size_t)count);
}

static void load_table(struct release *release, int table, const char *more, int exit_status)
{
    command_run(&command,
                wire_format("load %s ranker-%d.safetensors --tensor t%d --placement %s --json%s",
                            release->names[table], release->number, table,
                            table % 2 ? "cached" : "resident", more),
                exit_status);
}

static void load_release(struct release *release, int count)
{
    for (int table = 0; table < count; table++) {
        load_table(release, table, "", 0);
        release->features[table].if_generation =
            (uint64_t)json_integer_value(json_object_get(command_json(&command), "generation"));
    }
}

static void drop_release(const struct release *release, int count)
{
    for (int table = 0; table < count; table++)
        CLIENT_CALL(drop, .table = release->names[table]);
}

static void read_once(struct hotrow_client *client, const struct release *release)
{
    const struct hotrow_lookup_args args = {.features = release->features, .feature_count = TABLES};
    struct hotrow_reply *reply = NULL;
    if (hotrow_lookup(client, &args, &reply) != HOTROW_OK)
        snprintf(fault, sizeof fault, "%s", hotrow_message(client));
    for (int table = 0; !fault[0] && table < TABLES; table++)
        for (int i = 0; i < 3 * DIM; i++)
            if (((const float *)reply->lookup->outputs[table].data)[i] !=
                (float)(100 * release->number + table))
                snprintf(fault, sizeof fault, "%s has a foreign row", release->names[table]);
    hotrow_reply_free(reply);
}

static void *read_on(void *client)
{
    for (const struct release *release; (release = serving); usleep(500)) {
        read_once(client, release);
        replies++;
    }
    return NULL;
}

/* Returns once no request for the earlier one is under way, and one for this has been answered. */
static void serve(const struct release *release)
{
    serving = release;
    for (const uint64_t before = replies; replies < before + 2;)
        usleep(200);
}

START_TEST(a_model_of_26_tables_is_rolled_out_and_back)
{
    static struct release first;
    static struct release second;
    static struct release damaged;
    struct hotrow_client *reader;
    pthread_t thread;
    client_open(server.socket);
    ck_assert_int_eq(hotrow_connect(&(struct hotrow_options){.socket = server.socket}, &reader),
                     HOTROW_OK);
    write_release(&first, 1, TABLES);
    load_release(&first, TABLES);
    serving = &first;
    ck_assert_int_eq(pthread_create(&thread, NULL, read_on, reader), 0);

    write_release(&damaged, 3, 2);
    load_release(&damaged, 2);
    load_table(&damaged, 2, "", 1);
    drop_release(&damaged, 2);

    write_release(&second, 2, TABLES);
    load_release(&second, TABLES);
    CLIENT_CALL(prefetch, .features = second.features, .feature_count = TABLES, .warm_only = true);
    serve(&second);
    serve(&first);
    drop_release(&second, TABLES);
    serve(&first);
    serving = NULL;
    pthread_join(thread, NULL);
    hotrow_close(reader);
    ck_assert_str_eq(fault, "");
    CLIENT_OK(hotrow_tables(test_client, client_next_reply()));
    ck_assert_uint_eq(test_reply->tables->table_count, TABLES);

    /* A server notices if one of its tables is swapped behind its back. */
    load_table(&first, 25, " --replace --if-generation 1", 1);
    CLIENT_CALL(lookup, .features = first.features, .feature_count = TABLES);
    load_table(&first, 25, " --replace", 0);
    CLIENT_FAILS(
        hotrow_lookup(test_client,
                      CLIENT_ARGS(lookup, .features = first.features, .feature_count = TABLES),
                      client_next_reply()),
        HOTROW_CONFLICT, "features[25]: if_generation");
}
END_TEST

SUITE(rollout)
{
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, a_model_of_26_tables_is_rolled_out_and_back);
}
