/* The client of Redis given bad addresses, bad password files, and a server of the test's own that
 * answers what it is told to. */
#include <arpa/inet.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/redis/client/address.h"
#include "common/redis/client/reader.h"
#include "common/redis/client/resp.h"
#include "tests/support/files.h"
#include "tests/support/random.h"
#include "tests/support/redis/redis_rig.h"

static struct status status;

static unsigned slot_of(const char *key)
{
    return redis_slot(key, strlen(key));
}

/* The examples of the Redis Cluster specification. */
START_TEST(slots_are_as_specified)
{
    ck_assert_uint_eq(slot_of("123456789"), 0x31C3);
    ck_assert_uint_eq(slot_of("{user1000}.following"), slot_of("user1000"));
    ck_assert_uint_eq(slot_of("foo{{bar}}zap"), slot_of("{bar"));
    ck_assert_uint_eq(slot_of("foo{bar}{zap}"), slot_of("bar"));
    ck_assert_uint_eq(slot_of("foo{}{bar}"), 8363);
    ck_assert_uint_eq(slot_of(""), 0);
}

START_TEST(addresses_are_read)
{
    struct redis_address address;
    ASSERT_OK(redis_address_parse("redis://a-1.b_c,[::1]:7000,10.0.0.1:1/15", &address, &status),
              &status);
    ck_assert(address.seed_count == 3 && address.database == 15);
    ck_assert_str_eq(address.seeds[0].host, "a-1.b_c");
    ck_assert_str_eq(address.seeds[1].host, "::1");
    ck_assert(address.seeds[0].port == 6379 && address.seeds[1].port == 7000);
    ASSERT_OK(redis_address_parse("valkey://a:65535/", &address, &status), &status);
    ck_assert(address.seed_count == 1 && address.database == 0);
}

START_TEST(a_bad_address_is_explained_and_not_quoted)
{
    const char *const cases[][2] = {
        {"", "must start with"},
        {"hush:6379", "must start with"},
        {"rediss://me:hush@a", "--remote-password-file"},
        {"redis://me:hush@a", "--remote-password-file"},
        {"redis://a?password=hush", "needs a host"},
        {"redis://a/0?password=hush", "database"},
        {"redis://", "needs a host"},
        {"redis://:1", "needs a host"},
        {"redis://a,", "needs a host"},
        {"redis://a:", "needs a port"},
        {"redis://a:0", "needs a port"},
        {"redis://a:65536", "needs a port"},
        {"redis://a:18446744073709551617", "needs a port"},
        {"redis://::1", "brackets"},
        {"redis://[::1", "without its ]"},
        {"redis://a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a", "16 servers"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        ck_assert(redis_address_parse(cases[i][0], &(struct redis_address){0}, &status));
        ck_assert_msg(strstr(status.message, cases[i][1]) && !strstr(status.message, "hush"),
                      "%s: %s", cases[i][0], status.message);
    }
}

static void expect_refused(const char *user, const char *path, const char *words)
{
    const struct redis_config config = {"redis://a", user, path, .timeout_ms = 1};
    ck_assert(redis_check(&config, &status));
    ck_assert_msg(strstr(status.message, words) && !strstr(status.message, "hush"), "%s",
                  status.message);
}

START_TEST(a_bad_password_file_is_explained)
{
    static const char zeros[5000];
    expect_refused("me", NULL, "needs a password file");
    expect_refused(NULL, files_path("hush"), "No such file");
    expect_refused(NULL, files_write("a", "\n", 1), "empty");
    expect_refused(NULL, files_write("b", "me\nhush\n", 8), "more than one line");
    expect_refused(NULL, files_write("c", zeros, sizeof zeros), "too long");
    ck_assert_int_eq(mkfifo(files_path("d"), 0600), 0);
    expect_refused(NULL, files_path("d"), "not a regular file");
}

static bool check_nested(void *count, const struct redis_reply *reply)
{
    uint64_t number;
    ck_assert(redis_number(redis_field(reply, "n"), &number) && number == UINT64_MAX);
    const struct redis_reply *inner = redis_field(reply, "in");
    ck_assert(redis_is(redis_item(inner, 0), REDIS_NIL) && !redis_item(inner, 3));
    ck_assert(!redis_number(redis_item(inner, 1), &number));
    ck_assert(redis_error_is(redis_item(inner, 2), "BUSYKEY"));
    ck_assert(!redis_error_is(redis_item(inner, 2), "BUSY") && !redis_field(reply, "odd"));
    ++*(int *)count;
    return true;
}

START_TEST(a_reply_may_arrive_a_byte_at_a_time)
{
    static const char bytes[] = "*5\r\n+n\r\n$20\r\n18446744073709551615\r\n$2\r\nin\r\n"
                                "*3\r\n*-1\r\n:-1\r\n-BUSYKEY x\r\n+odd\r\n";
    struct redis_reader *reader = redis_reader_new();
    int count = 0;
    for (size_t i = 0; i < 2 * strlen(bytes); i++)
        ck_assert(!redis_reader_feed(reader, &bytes[i % strlen(bytes)], 1, check_nested, &count));
    ck_assert_int_eq(count, 2);
    redis_reader_free(reader);
}

static bool digest_reply(void *context, const struct redis_reply *reply)
{
    uint64_t *digest = context;
    *digest = mix_u64(*digest + reply->kind + 8 * reply->length + 1);
    for (size_t i = 0; reply->kind == REDIS_ARRAY && i < reply->length; i++)
        digest_reply(digest, &reply->items[i]);
    if (reply->kind == REDIS_STRING) {
        *digest += (uintptr_t)reply->bytes % 16;
        for (size_t i = 0; i <= reply->length; i++)
            *digest = *digest * 31 + (uint8_t)reply->bytes[i];
    }
    return true;
}

/* Of the replies, and of whether the bytes were at fault. */
static uint64_t digest_of(const struct resp *stream, size_t piece)
{
    struct redis_reader *reader = redis_reader_new();
    const char *fault = NULL;
    uint64_t digest = 0;
    for (size_t at = 0; at < stream->length && !fault; at += piece)
        fault = redis_reader_feed(reader, stream->bytes + at, min_u64(piece, stream->length - at),
                                  digest_reply, &digest);
    redis_reader_free(reader);
    return digest + (fault != NULL);
}

static void add_random_array(struct resp *stream, uint64_t *seed)
{
    static const char *const others[] = {"$-1\r\n", "$-1\r\n", ":1\r\n", "*0\r\n", "-ERR\r\n"};
    static const char filler[20000] = "*1\r\n$-1\r\n$1\r\n";
    const uint64_t count = random_below(seed, random_below(seed, 16) ? 4 : 70);
    resp_begin(stream, count);
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t kind = random_below(seed, 40);
        if (kind < sizeof others / sizeof *others)
            resp_raw(stream, others[kind], strlen(others[kind]));
        else
            resp_word(stream, filler, random_below(seed, random_below(seed, 99) ? 40 : 20000));
    }
}

/* Single bytes never take the shortcut. Every other stream has one byte spoiled. */
START_TEST(the_shortcut_reads_what_hiredis_does)
{
    for (uint64_t round = 0; round < (suite_is_small() ? 20 : 200); round++) {
        struct resp stream = {0};
        uint64_t seed = round;
        for (int i = 0; i < 40; i++)
            add_random_array(&stream, &seed);
        if (round % 2)
            stream.bytes[random_below(&seed, min_u64(stream.length, 200))] = "*$-09\r\n"[round % 7];
        const uint64_t expected = digest_of(&stream, 1);
        ck_assert(digest_of(&stream, stream.length) == expected);
        ck_assert(digest_of(&stream, 2 + random_below(&seed, 300)) == expected);
        resp_reset(&stream, 0);
    }
}
END_TEST

/* In an answer, @ stands for the server's own port. */
static const struct story {
    const char *slots; /* NULL: it is no cluster */
    const char *get;   /* NULL: it hangs up on every connection */
    const char *words; /* of the failure; NULL if it works */
} stories[] = {
    {NULL, "HTTP/1.1 400 Bad Request\r\n", "does not speak as Redis does"},
    {NULL, "*2147483647\r\n", "too large"},
    {NULL, "*16000000\r\n*16000000\r\n", "too large"},
    {NULL, "$-5\r\n", "does not speak as Redis does"},
    {NULL, "*1\r\n,1.5\r\n", "does not speak as Redis does"},
    {NULL, ":99999999999999999999\r\n", "does not speak as Redis does"},
    {NULL, "$9999\r\nshort", "did not answer"},
    {NULL, "-ERR \x1b[2J\r\n", "answered: ERR ?[2J"},
    {NULL, "-MOVED\r\n", "answered: MOVED"},
    {NULL, "-MOVED 16384 :@\r\n", "answered: MOVED"},
    {NULL, "-MOVED 1 ?:@\r\n", "answered: MOVED"},
    {NULL, "-ASK 1 :65536\r\n", "answered: ASK"},
    {NULL, "-MOVED 1 :@\r\n", "the store at"},
    {NULL, "-CLUSTERDOWN The cluster is down\r\n", "the store at"},
    {"*1\r\n*3\r\n:0\r\n:16383\r\n*2\r\n$0\r\n\r\n:@\r\n", "+v\r\n", NULL},
    {"*1\r\n*3\r\n:0\r\n:5\r\n*2\r\n$-1\r\n:@\r\n", "+v\r\n", "serves hash slot 7629"},
    {"*1\r\n*3\r\n:0\r\n:16384\r\n*2\r\n$-1\r\n:@\r\n", "+v\r\n", "did not tell its hash slots"},
    {"*1\r\n*3\r\n:-1\r\n:9999\r\n*2\r\n$-1\r\n:@\r\n", "+v\r\n", "did not tell its hash slots"},
    {"*1\r\n*3\r\n:0\r\n:16383\r\n*2\r\n+?\r\n:@\r\n", "+v\r\n", "did not tell its hash slots"},
    {"*1\r\n*3\r\n:0\r\n:16383\r\n:1\r\n", "+v\r\n", "did not tell its hash slots"},
    {"*1\r\n:0\r\n", "+v\r\n", "did not tell its hash slots"},
    {"*0\r\n", "+v\r\n", "did not tell its hash slots"},
};

struct pretender {
    const struct story *story;
    int listener, connection;
    unsigned port;
    atomic_uint connections, probes, gets;
    pthread_t thread;
};

static bool answer(void *context, const struct redis_reply *command)
{
    struct pretender *server = context;
    const char *text = "-ERR unknown command\r\n";
    if (redis_equals(redis_item(command, 0), "GET") && ++server->gets)
        text = server->story->get;
    else if (redis_equals(redis_item(command, 0), "CLUSTER") && ++server->probes &&
             server->story->slots)
        text = server->story->slots;
    const char *port = strchr(text, '@');
    char bytes[256];
    const int length =
        port ? sprintf(bytes, "%.*s%u%s", (int)(port - text), text, server->port, port + 1)
             : sprintf(bytes, "%s", text);
    send(server->connection, bytes, (size_t)length, MSG_NOSIGNAL);
    return true;
}

static void *pretend(void *context)
{
    struct pretender *server = context;
    while ((server->connection = accept(server->listener, NULL, NULL)) >= 0) {
        struct redis_reader *reader = redis_reader_new();
        char bytes[1024];
        server->connections++;
        for (ssize_t got;
             server->story->get && (got = recv(server->connection, bytes, sizeof bytes, 0)) > 0;)
            redis_reader_feed(reader, bytes, (size_t)got, answer, server);
        redis_reader_free(reader);
        close(server->connection);
    }
    return NULL;
}

static void start_pretending(struct pretender *server, struct redis_rig *rig)
{
    struct sockaddr_in bound = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof bound;
    server->listener = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert(bind(server->listener, (struct sockaddr *)&bound, length) == 0 &&
              getsockname(server->listener, (struct sockaddr *)&bound, &length) == 0 &&
              listen(server->listener, 8) == 0);
    server->port = ntohs(bound.sin_port);
    ck_assert_int_eq(pthread_create(&server->thread, NULL, pretend, server), 0);
    char address[32];
    sprintf(address, "redis://127.0.0.1:%u", server->port);
    redis_rig_open(rig, (struct redis_config){.address = address});
}

static void stop_pretending(struct pretender *server, struct redis_rig *rig)
{
    redis_rig_close(rig);
    shutdown(server->listener, SHUT_RDWR);
    pthread_join(server->thread, NULL);
    close(server->listener);
}

/* On a busy machine a short deadline may pass before the story is told. */
static void hear_story(struct redis_rig *rig, const struct story *story)
{
    struct redis_outcome outcome;
    for (uint32_t timeout_ms = 60;; timeout_ms *= 4) {
        redis_rig_send(redis_rig_command(rig, "GET k"),
                       (struct redis_call){.timeout_ms = timeout_ms}, &outcome);
        redis_rig_await(rig, &outcome);
        if (timeout_ms > 3000 ||
            (story->words ? strstr(outcome.status.message, story->words) != NULL : outcome.text[0]))
            break;
    }
    if (story->words)
        redis_rig_await_failure(rig, &outcome, STATUS_UNAVAILABLE, story->words);
    else
        redis_rig_await_text(rig, &outcome, "v");
}

START_TEST(a_strange_answer_is_an_error)
{
    struct pretender server = {.story = &stories[_i]};
    struct redis_rig rig;
    start_pretending(&server, &rig);
    hear_story(&rig, server.story);
    if (!server.story->words)
        redis_rig_expect(&rig, "GET k", "v");
    stop_pretending(&server, &rig);
    ck_assert_msg(server.gets < 20, "%u attempts: it does not back off", server.gets);
}

/* With pauses that double, so many attempts take over 200 ms, whatever the jitter. With pauses that
 * stay as short as the first, they take less. A busy machine only adds to the time. */
static const struct obstacle {
    struct story story;
    unsigned connections, probes, gets;
} obstacles[] = {
    {.story = {.get = NULL}, .connections = 7},
    {.story = {.slots = "*0\r\n", .get = "+v\r\n"}, .probes = 5},
    {.story = {.get = "-TRYAGAIN\r\n"}, .gets = 8},
    {.story = {.get = "-MOVED 7629 :@\r\n"}, .gets = 11},
};

START_TEST(attempts_go_on_at_growing_intervals)
{
    const struct obstacle *obstacle = &obstacles[_i];
    struct pretender server = {.story = &obstacle->story};
    struct redis_rig rig;
    struct redis_outcome outcome;
    start_pretending(&server, &rig);
    redis_rig_send(redis_rig_command(&rig, "GET k"), (struct redis_call){0}, &outcome);
    while (server.connections < obstacle->connections || server.probes < obstacle->probes ||
           server.gets < obstacle->gets) {
        ck_assert_msg(outcome.calls == 0, "it gave up: %s", outcome.status.message);
        redis_rig_idle(&rig, 5);
    }
    const uint64_t took_ms = (clock_ns() - outcome.sent_ns) / 1000000;
    stop_pretending(&server, &rig);
    ck_assert_uint_gt(took_ms, 200);
}

static const char *skip_reason(void)
{
    return HOTROW_HAS_HIREDIS ? NULL : "this build has no hiredis";
}

SUITE_WITH(redis_input, .skip_reason = skip_reason)
{
    tcase_set_timeout(tests, 30);
    tcase_add_checked_fixture(tests, files_setup_in_memory, files_teardown);
    tcase_add_test(tests, slots_are_as_specified);
    tcase_add_test(tests, addresses_are_read);
    tcase_add_test(tests, a_bad_address_is_explained_and_not_quoted);
    tcase_add_test(tests, a_bad_password_file_is_explained);
    tcase_add_test(tests, a_reply_may_arrive_a_byte_at_a_time);
    tcase_add_test(tests, the_shortcut_reads_what_hiredis_does);
    tcase_add_loop_test(tests, a_strange_answer_is_an_error, 0, sizeof stories / sizeof *stories);
    tcase_add_loop_test(tests, attempts_go_on_at_growing_intervals, 0,
                        sizeof obstacles / sizeof *obstacles);
}
