/* Requests that must not be kept waiting: one that is alone, and those past a limit. */
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/bench/batch.h"
#include "tests/bench/sidecar.h"

enum {
    NESTING = 1000,
    QUERIES = 256,
    MOST_REFUSAL_US = 50000,
};

BENCH_CASE(lone_lookup, .name = "waits/lone-lookup",
           .summary = "one id, with no other lookup to merge with")
{
    static struct bench_engine engine;
    static const struct bench_table table = {.name = "items",
                                             .rows = 5000,
                                             .dim = FLOOR_DIM,
                                             .row_type = ROW_FLOAT16,
                                             .placement = PLACEMENT_RESIDENT};
    struct batch batch = {.engine = &engine,
                          .features = {{.table = &table, .bag = 1}},
                          .feature_count = 1,
                          .samples = 1,
                          .draw = batch_draw_uniform};
    const struct bench_call call = {
        .prepare = batch_refresh, .run = batch_lookup, .context = &batch, .wall_clock = true};
    double median_us;
    TRY(bench_engine_open(bench, UINT64_C(2) << 30, &engine));
    TRY(bench_table_load(bench, &engine, &table));
    TRY(batch_open(bench, &batch));
    TRY(bench_time(bench, BENCH_OURS, "hotrow", &call, &median_us));
    bench_at_most(bench, "p50", median_us, 200, "us");
    return batch_check(bench, &batch);
}

struct excess {
    const char *name;
    bench_step *ask;
    const char *bytes; /* a message that libhotrow would not send */
    size_t size;
    const char *socket;
    struct hotrow_client *client;
};

/* The daemon hangs up after such a message, so each has a connection of its own. */
static enum status_code send_bytes(struct bench *bench, void *context)
{
    const struct excess *excess = context;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", excess->socket);
    const int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return bench_fail(bench, "cannot make a socket");
    const struct timeval timeout = {.tv_sec = 30};
    char reply[256];
    ssize_t got = -1;
    if (setsockopt(descriptor, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0 &&
        connect(descriptor, (struct sockaddr *)&address, sizeof address) == 0 &&
        send(descriptor, excess->bytes, excess->size, MSG_NOSIGNAL) > 0)
        got = recv(descriptor, reply, sizeof reply, 0);
    close(descriptor);
    return got > 0 && memmem(reply, (size_t)got, "too_large", strlen("too_large"))
               ? STATUS_OK
               : bench_fail(bench, "%s was not refused", excess->name);
}

static enum status_code check_refused(struct bench *bench, const struct excess *excess,
                                      enum hotrow_code code)
{
    return code == HOTROW_TOO_LARGE
               ? STATUS_OK
               : bench_fail(bench, "%s was answered %s", excess->name, hotrow_code_name(code));
}

static enum status_code ask_for_rows(struct bench *bench, void *context)
{
    const struct excess *excess = context;
    const struct hotrow_feature feature = {
        .table = "wide", .ids = hotrow_vector(HOTROW_INT64, &(int64_t){0}, 1), .tile = true};
    const struct hotrow_lookup_args args = {
        .features = &feature, .feature_count = 1, .batch = 1 << 20};
    return check_refused(bench, excess, hotrow_lookup(excess->client, &args, NULL));
}

static enum status_code ask_for_neighbours(struct bench *bench, void *context)
{
    static const int64_t ids[QUERIES];
    const struct excess *excess = context;
    const struct hotrow_topk_args args = {
        .table = "wide", .k = 1 << 20, .query_ids = hotrow_vector(HOTROW_INT64, ids, QUERIES)};
    return check_refused(bench, excess, hotrow_topk(excess->client, &args, NULL));
}

BENCH_CASE(refusals, .name = "waits/refusals", .summary = "small messages that ask for too much",
           .cpu_only = true)
{
    static struct sidecar sidecar = {.route = "auto", .empty = true};
    char nested[NESTING + 1] = {0};
    struct excess excesses[] = {
        {"a header that claims 4 GiB", send_bytes, .bytes = "\x94\x00\x00\xc6\xff\xff\xff\xff",
         .size = 8},
        {"a header that claims 2^32 values", send_bytes,
         .bytes = "\x94\x00\x00\xdd\xff\xff\xff\xff", .size = 8},
        {"nesting 1,000 deep", send_bytes, .bytes = memset(nested, 0x91, NESTING),
         .size = sizeof nested},
        {"a lookup for 4 GiB", .ask = ask_for_rows},
        {"a topk for 3 GiB", .ask = ask_for_neighbours},
    };
    const struct hotrow_create_args wide = {.table = "wide", .dim = 1024, .rows = 1};
    struct hotrow_client *client;
    TRY(sidecar_open(bench, &sidecar));
    TRY(sidecar_connect(bench, &sidecar, &client));
    TRY(sidecar_check(bench, client, hotrow_create(client, &wide, NULL)));
    double slowest_us = 0;
    for (size_t i = 0; i < sizeof excesses / sizeof *excesses; i++) {
        struct excess *excess = &excesses[i];
        const struct bench_call call = {.run = excess->ask, .context = excess, .wall_clock = true};
        double median_us;
        excess->socket = sidecar.socket;
        excess->client = client;
        TRY(bench_time(bench, BENCH_OURS, excess->name, &call, &median_us));
        slowest_us = median_us > slowest_us ? median_us : slowest_us;
    }
    bench_at_most(bench, "the slowest p50", slowest_us, MOST_REFUSAL_US, "us");
    return STATUS_OK;
}
