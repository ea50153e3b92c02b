/* The input is a script (scripts.h), which one client sends to a whole daemon in this process, on
 * the CPU backend with small limits. A `ticket`, a `buffer` or an `if_generation` of 1 stands for
 * the latest that the daemon has given.
 *
 * Every call must get one well-formed reply, none `internal`; a script of refused calls must change
 * no table; and once the client has left, nothing of it may remain. */
#include <inttypes.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/memory/host_memory.h"
#include "daemon/server/loop.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/scripts.h"
#include "tests/support/daemon/wire.h"

enum {
    MOST_CALLS = 16,
    MOST_TABLE_BYTES = 4 << 20,
    ROWS = 64,
    DIM = 4,
    HANDLES = 3,
};

static const char *const handle_arguments[HANDLES] = {"ticket", "buffer", "if_generation"};
static const char *const handle_results[HANDLES] = {"ticket", "buffer", "generation"};

struct client {
    struct wire wire;
    uint32_t unanswered; /* a bit for each msgid */
    uint64_t handles[HANDLES];
    bool succeeded;
};

static struct server *server;
static struct wire expiry_lane;
static uint64_t fresh_versions;

/* The linker puts these in the place of the account's: the host has little memory. */
enum status_code __wrap_host_memory_check(uint64_t bytes, struct status *status);
enum status_code __wrap_host_memory_take(uint64_t bytes, struct status *status);
void __wrap_host_memory_settle(uint64_t bytes);

enum status_code __wrap_host_memory_take(uint64_t bytes, struct status *status)
{
    return __wrap_host_memory_check(bytes, status);
}

void __wrap_host_memory_settle(uint64_t bytes)
{
    (void)bytes;
}

enum status_code __wrap_host_memory_check(uint64_t bytes, struct status *status)
{
    if (bytes > MOST_TABLE_BYTES)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "needs %" PRIu64 " bytes", bytes);
    return STATUS_OK;
}

/* These two are what a wire needs of tests/support/daemon/daemon.h. */
int daemon_connect(const struct daemon *daemon)
{
    (void)daemon;
    int ends[2];
    ck_assert(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    loop_adopt(server->loops, ends[1]);
    return ends[0];
}

const char *daemon_log(const struct daemon *daemon)
{
    (void)daemon;
    return "";
}

static void write_files(void)
{
    static float values[ROWS * DIM];
    static int64_t ids[ROWS];
    for (int i = 0; i < ROWS * DIM; i++) {
        values[i] = (float)(i % 23 - 11) / 4;
        ids[i / DIM] = 3 * (i / DIM) - 2;
    }
    const struct files_tensor tensors[] = {
        {"rows", "F32", 2, {ROWS, DIM}, values, false},
        {"ids", "I64", 1, {ROWS}, ids, false},
        {"tags", "I64", 1, {ROWS}, ids, false},
    };
    files_write_safetensors("t.safetensors", tensors, 3);
    const struct files_tensor deltas[] = {
        {"a.rows", "F32", 2, {2, DIM}, values, false},
        {"a.ids", "I64", 1, {2}, ids, false},
        {"a.p", "I64", 1, {2}, ids, false},
        {"a.deleted", "I64", 1, {2}, ids + 2, false},
        {"b.rows", "F32", 2, {1, DIM}, values, false},
        {"b.keys", "U8", 1, {2}, "a", false},
        {"b.deleted", "U8", 1, {2}, "b", false},
    };
    files_write_safetensors("delta", deltas, sizeof deltas / sizeof *deltas);
    files_write_table("t.npy", ROWS, DIM, values);
    files_write("t.txt", "a 0.5 1\nb 2 3\n", 14);
}

/* It lasts until the next. */
static struct engine_stats survey(void)
{
    static struct arena arena;
    struct engine_stats stats;
    struct status status;
    arena_rewind(&arena);
    ASSERT_OK(engine_stats(server->config.engine, NULL, &arena, &stats, &status), &status);
    return stats;
}

/* Versions only rise, so any write changes this. */
static uint64_t sum_versions(void)
{
    const struct engine_stats stats = survey();
    uint64_t sum = 0;
    for (size_t i = 0; i < stats.table_count; i++)
        sum += stats.tables[i].version + stats.tables[i].generation;
    return sum;
}

static bool has_remains(void)
{
    const struct engine_stats stats = survey();
    uint64_t count = stats.tickets + server->pool.lent + server_connection_count(server) - 1;
    for (size_t i = 0; i < stats.table_count; i++)
        count += stats.tables[i].counters[COUNTER_LOCKED];
    pthread_mutex_lock(&server->statistics.mutex);
    count += server->statistics.buffers.count;
    pthread_mutex_unlock(&server->statistics.mutex);
    return count > 0;
}

/* Leaves a dense table, a cached one, and a sparse one with tags. */
static void reset_tables(void)
{
    const struct engine_stats stats = survey();
    for (size_t i = 0; i < stats.table_count; i++)
        wire_call(&expiry_lane, "drop", wire_format("{'table':'%s'}", stats.tables[i].name));
    write_files(); /* A snapshot may have replaced them. */
    wire_call(&expiry_lane, "load", "{'table':'d','path':'t.npy'}");
    wire_call(&expiry_lane, "load",
              "{'table':'c','path':'t.npy','row_type':'float16','cache_rows':4}");
    wire_call(&expiry_lane, "load",
              "{'table':'s','path':'t.safetensors','tensor':'rows','ids_tensor':'ids',"
              "'tags_tensor':'tags','row_type':'int8','placement':'cached'}");
    fresh_versions = sum_versions();
}

static struct limits small_limits(void)
{
    struct limits limits = limits_default();
    limits.message_bytes = 16 << 10;
    limits.reply_bytes = 32 << 10;
    limits.ids = 512;
    limits.k = 256;
    limits.tables = 5;
    limits.ticket_timeout_ms = INT32_MAX;
    limits.tickets = 3;
    limits.buffers = 2;
    limits.buffer_bytes = 64 << 10;
    return limits;
}

static void open_server(void)
{
    static struct listener listener;
    static const char *root;
    struct status status;
    struct server_config config = {.listener = &listener,
                                   .limits = small_limits(),
                                   .connection_memory = 1 << 20,
                                   .io_threads = 1};
    root = files_folder();
    ASSERT_OK(backend_open(BACKEND_CPU, workers_open(2), &config.backend, &status), &status);
    const struct engine_config engine = {.backend = config.backend,
                                         .gpu_memory = 16 << 20,
                                         .limits = config.limits,
                                         .data_roots = &root,
                                         .data_root_count = 1};
    ASSERT_OK(engine_open(&engine, &config.engine, &status), &status);
    ASSERT_OK(listener_claim(&listener, files_path("socket"), &status), &status);
    ASSERT_OK(server_open(&config, &server, &status), &status);
    /* libFuzzer takes only the signals that nobody has. */
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
}

static void put_handles(const struct client *client, msgpack_object *value)
{
    for (uint32_t i = 0; value->type == MSGPACK_OBJECT_ARRAY && i < value->via.array.size; i++)
        put_handles(client, &value->via.array.ptr[i]);
    for (uint32_t i = 0; value->type == MSGPACK_OBJECT_MAP && i < value->via.map.size; i++) {
        msgpack_object_kv *entry = &value->via.map.ptr[i];
        put_handles(client, &entry->val);
        for (int kind = 0; kind < HANDLES; kind++)
            if (entry->val.type == MSGPACK_OBJECT_POSITIVE_INTEGER && entry->val.via.u64 == 1 &&
                unpack_equals(&entry->key, handle_arguments[kind]))
                entry->val.via.u64 = client->handles[kind];
    }
}

static void receive_replies(struct client *client, bool all_must_succeed)
{
    while (client->unanswered) {
        const json_t *reply = wire_receive(&client->wire);
        ck_assert_msg(reply, "the connection closed");
        const long long msgid = wire_integer(reply, "1");
        const char *code = json_string_value(wire_find(reply, "2.0"));
        const json_t *result = wire_find(reply, "3");
        const bool refused = code && strcmp(code, "internal") != 0 && !all_must_succeed &&
                             json_string_length(wire_find(reply, "2.1")) > 0;
        ck_assert_msg(msgid >= 0 && msgid < MOST_CALLS && (client->unanswered >> msgid & 1) &&
                          (code ? refused : json_is_object(result)),
                      "%s", wire_json_show(reply));
        client->unanswered &= ~(1U << msgid);
        client->succeeded |= !code;
        for (int kind = 0; kind < HANDLES; kind++)
            if (json_object_get(result, handle_results[kind]))
                client->handles[kind] = (uint64_t)wire_integer(result, handle_results[kind]);
    }
}

static void send_call(struct client *client, uint32_t msgid, msgpack_object *call)
{
    msgpack_object parts[] = {
        {MSGPACK_OBJECT_POSITIVE_INTEGER, .via.u64 = MESSAGE_REQUEST},
        {MSGPACK_OBJECT_POSITIVE_INTEGER, .via.u64 = msgid},
        call[0],
        {MSGPACK_OBJECT_ARRAY, .via.array = {1, &call[1]}},
    };
    put_handles(client, &call[1]);
    msgpack_sbuffer message =
        mutate_pack((msgpack_object){MSGPACK_OBJECT_ARRAY, .via.array = {4, parts}});
    wire_send_bytes(&client->wire, message.data, message.size);
    msgpack_sbuffer_destroy(&message);
    client->unanswered |= 1U << msgid;
}

/* Even a daemon with a flaw must not be able to harm the files of whoever fuzzes it. */
static bool may_leave_folder(const msgpack_object *arguments)
{
    const msgpack_object *path = unpack_find(arguments, "path");
    if (!path || !unpack_is_text(path))
        return false;
    const msgpack_object_str text = unpack_text(path);
    return text.size > 0 && (text.ptr[0] == '/' || memmem(text.ptr, text.size, "..", 2));
}

/* Calls are pipelined, but for those that give a handle. True if any has succeeded. */
static bool play(msgpack_object_array script, bool all_must_succeed)
{
    struct client client = {.wire = wire_open(NULL)};
    for (uint32_t i = 0; i < script.size && i < MOST_CALLS; i++) {
        if (script.ptr[i].type != MSGPACK_OBJECT_ARRAY || script.ptr[i].via.array.size < 2)
            continue;
        msgpack_object *call = script.ptr[i].via.array.ptr;
        if (may_leave_folder(&call[1]))
            continue;
        send_call(&client, i, call);
        if (unpack_equals(call, "prefetch") || unpack_equals(call, "alloc") ||
            unpack_equals(call, "create") || unpack_equals(call, "load"))
            receive_replies(&client, all_must_succeed);
    }
    receive_replies(&client, all_must_succeed);
    wire_close(&client.wire);
    return client.succeeded;
}

static void run(const uint8_t *data, size_t size, bool all_must_succeed)
{
    msgpack_zone *zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    msgpack_object script;
    if (size <= server->config.limits.message_bytes / 4 &&
        mutate_unpack(data, size, server->config.limits.nesting, zone, &script) &&
        script.type == MSGPACK_OBJECT_ARRAY) {
        const bool succeeded = play(script.via.array, all_must_succeed);
        /* What stays for good is a time-out of libFuzzer's. */
        while (has_remains())
            usleep(50);
        if (sum_versions() != fresh_versions) {
            ck_assert_msg(succeeded, "refused calls have changed the tables");
            reset_tables();
        }
    }
    msgpack_zone_free(zone);
}

void fuzz_start(void)
{
    open_server();
    expiry_lane = wire_open(NULL);
    reset_tables();
    const msgpack_object_array scripts = scripts_all()->via.array;
    for (uint32_t i = 0; i < scripts.size; i++) {
        msgpack_sbuffer seed = mutate_pack(scripts.ptr[i]);
        fuzz_seed(seed.data, seed.size);
        run((uint8_t *)seed.data, seed.size, true);
        msgpack_sbuffer_destroy(&seed);
    }
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    return mutate_value(data, size, most, seed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    run(data, size, false);
    return 0;
}
