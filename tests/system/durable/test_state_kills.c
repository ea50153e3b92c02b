/* A real daemon is killed at random moments, while it starts or while several clients write and it
 * takes checkpoints. Each client has a table for writes of every kind, and all add to a shared one.
 */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "clients/c/include/hotrow.h"
#include "common/base/log.h"
#include "tests/support/daemon/daemon.h"
#include "tests/support/engine/oracle.h"
#include "tests/support/random.h"

#define WRITERS 6
#define KILLS (suite_is_small() ? 50 : 200)

struct writer {
    pthread_t thread;
    struct hotrow_client *client;
    int64_t number;
    uint64_t seed;
    struct oracle oracle;
    struct oracle_write write;
    bool unanswered;
    uint64_t additions; /* acknowledged, to the shared table */
    enum hotrow_code code;
};

static atomic_uint answers;
static atomic_uint stopped;

static struct hotrow_tensor sent(const struct tensor *tensor)
{
    const enum hotrow_dtype dtype = tensor->dtype == DTYPE_INT64 ? HOTROW_INT64 : HOTROW_FLOAT32;
    return (struct hotrow_tensor){
        dtype, tensor->rank, {tensor->shape[0], tensor->shape[1]}, .data = tensor->data};
}

#define CALL(method, ...)                                                                          \
    hotrow_##method(client, &(struct hotrow_##method##_args){table, __VA_ARGS__}, reply)

#define POSITION(args)                                                                             \
    .source = (args)->source, .position = (args)->position.value,                                  \
    .if_position = (args)->if_position.value, .has_if_position = (args)->if_position.given

static enum hotrow_code call(struct hotrow_client *client, const char *table,
                             const struct request *request, struct hotrow_reply **reply)
{
    const struct create_args *create = &request->args.create;
    const struct load_args *load = &request->args.load;
    const struct write_args *write = &request->args.write;
    switch (request->kind) {
    case REQUEST_CREATE:
        return CALL(create, .dim = create->dim, .rows = create->rows.value,
                    .sparse = create->sparse, .options.max_rows = create->options.max_rows.value,
                    .options.host_rows = create->options.host_rows.value);
    case REQUEST_LOAD:
        return CALL(load, .path = load->file.path, .ids_tensor = load->file.ids_tensor,
                    .tags_tensor = load->file.tags_tensor, .replace = load->replace,
                    .options.max_rows = load->options.max_rows.value,
                    .options.host_rows = load->options.host_rows.value, .merge = load->merge,
                    POSITION(load));
    case REQUEST_DROP:
        return CALL(drop, .if_generation = 0);
    case REQUEST_DELETE:
        return CALL(delete, .ids = sent(&write->ids), POSITION(write));
    default:
        return CALL(update, .ids = sent(&write->ids), .values = sent(&write->values),
                    .tags = sent(&write->tags),
                    .op = write->op == UPDATE_ADD ? HOTROW_OP_ADD : HOTROW_OP_SET, POSITION(write));
    }
}

static enum hotrow_code write_own(struct writer *writer)
{
    struct hotrow_reply *reply = NULL;
    oracle_plan_any(&writer->oracle, &writer->seed, &writer->write);
    enum hotrow_code code =
        call(writer->client, writer->oracle.name, &writer->write.request, &reply);
    writer->unanswered = code != HOTROW_OK;
    if (code == HOTROW_OK) {
        struct write_result result = {0};
        if (writer->write.request.kind != REQUEST_DROP)
            result =
                (struct write_result){reply->write->version, .generation = reply->write->generation,
                                      .repeated = !reply->write->applied};
        code = oracle_enter(&writer->oracle, &writer->write, &result) ? code : HOTROW_CONFLICT;
    }
    hotrow_reply_free(reply);
    return code;
}

/* Adds 1 to the writer's own row, and to the last, which all share. */
static enum hotrow_code add_to_shared(struct writer *writer)
{
    const struct request request = {
        .kind = REQUEST_UPDATE,
        .args.write = {.ids = vector_of(DTYPE_INT64, (int64_t[]){writer->number, WRITERS}, 2),
                       .values = matrix_of(DTYPE_FLOAT32, (float[]){1, 1}, 2, 1),
                       .op = UPDATE_ADD}};
    const enum hotrow_code code = call(writer->client, "shared", &request, NULL);
    writer->additions += code == HOTROW_OK;
    return code;
}

static void *write_until_killed(void *argument)
{
    struct writer *writer = argument;
    writer->unanswered = false;
    do {
        writer->code = random_below(&writer->seed, 3) ? write_own(writer) : add_to_shared(writer);
        answers++;
    } while (writer->code == HOTROW_OK);
    stopped++;
    return NULL;
}

static void check_shared(struct writer *writers)
{
    const struct feature_args feature = {
        .table.name = "shared",
        .ids = vector_of(DTYPE_INT64, (int64_t[]){0, 1, 2, 3, 4, 5, 6}, WRITERS + 1)};
    struct request lookup = {.kind = REQUEST_LOOKUP,
                             .args.lookup = {.features = &feature, .feature_count = 1}};
    FIXTURE_OK(&lookup);
    const float *rows = lookup.result.lookup.outputs[0].data;
    uint64_t sum = 0;
    for (int i = 0; i < WRITERS; i++) {
        ck_assert_uint_le((uint64_t)rows[i] - writers[i].additions, !writers[i].unanswered);
        sum += writers[i].additions = (uint64_t)rows[i];
    }
    ck_assert_uint_eq((uint64_t)rows[WRITERS], sum);
    ck_assert_uint_eq(lookup.result.lookup.versions[0], 1 + sum);
}

static void kill_after(struct daemon *daemon, uint64_t microseconds)
{
    usleep((useconds_t)microseconds);
    kill(daemon->pid, SIGKILL);
    const int ending = daemon_wait(daemon);
    ck_assert_msg(ending == 128 + SIGKILL, "it ended with %d:\n%s", ending, daemon_log(daemon));
}

static void kill_under_writers(struct daemon *daemon, struct writer *writers, uint64_t *seed)
{
    const unsigned enough = answers + (unsigned)random_below(seed, 24);
    stopped = 0;
    for (int i = 0; i < WRITERS; i++) {
        const struct hotrow_options options = {.socket = daemon->socket, .spin_us = -1};
        ck_assert_int_eq(hotrow_connect(&options, &writers[i].client), HOTROW_OK);
        /* A client that has a buffer does not wait for the daemon, to repeat a write. */
        const struct hotrow_buffer *buffer;
        ck_assert_int_eq(hotrow_alloc(writers[i].client,
                                      &(struct hotrow_alloc_args){64, .memory = HOTROW_MEMORY_HOST},
                                      &buffer),
                         HOTROW_OK);
        pthread_create(&writers[i].thread, NULL, write_until_killed, &writers[i]);
    }
    while (answers < enough && stopped == 0)
        usleep(200);
    kill_after(daemon, random_below(seed, 2000));
    for (int i = 0; i < WRITERS; i++) {
        pthread_join(writers[i].thread, NULL);
        ck_assert_msg(writers[i].code == HOTROW_DISCONNECTED, "code %d: %s", writers[i].code,
                      hotrow_message(writers[i].client));
        hotrow_close(writers[i].client);
    }
}

START_TEST(acknowledged_writes_survive)
{
    static const char *const names[WRITERS] = {"a", "b", "c", "d", "e", "f"};
    static struct writer writers[WRITERS];
    const char *const flags[] = {"--state-dir",
                                 files_path("state"),
                                 "--data-root",
                                 files_folder(),
                                 "--checkpoint-after",
                                 "20K",
                                 NULL};
    const struct engine_config config = oracle_config("state");
    struct daemon daemon = {0};
    uint64_t seed = 2024;
    int kept = 0;
    log_set_level(LOG_LEVEL_WARNING);
    for (int i = 0; i < WRITERS; i++)
        writers[i] = (struct writer){
            .number = i, .seed = random_next(&seed), .oracle = {names[i], .sparse = i % 2}};
    writers[3].oracle.options.max_rows = given(90);
    writers[4].oracle.options.host_rows = writers[5].oracle.options.host_rows = given(40);
    oracle_restart(config);
    fixture_create("shared", WRITERS + 1, 1, (struct table_options){0});
    for (int round = 0; round < KILLS; round++) {
        fixture_close();
        fixture_forget();
        if (round % 4 == 0) {
            daemon_spawn(&daemon, flags);
            kill_after(&daemon, random_below(&seed, 8000));
        }
        daemon_start(&daemon, flags);
        kill_under_writers(&daemon, writers, &seed);
        oracle_restart(config);
        for (int i = 0; i < WRITERS; i++)
            kept += oracle_check_either(&writers[i].oracle,
                                        writers[i].unanswered ? &writers[i].write : NULL);
        check_shared(writers);
    }
    daemon_stop(&daemon);
    /* Some kills must have come between a commit and its reply. */
    ck_assert_int_gt(kept, 0);
}
END_TEST

SUITE(state_kills)
{
    oracle_add_fixture(tests);
    tcase_add_test(tests, acknowledged_writes_survive);
}
