/* Remote tables: real daemons over a real Cluster, on loopback. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "clients/cli/loadtest/generator/zipf.h"
#include "common/base/clock.h"
#include "common/base/half.h"
#include "tests/bench/fleet.h"
#include "tests/bench/floors.h"
#include "tests/support/random.h"

#define SHARED .setup = open_store, .host_gib = 6, .skip_reason = cluster_skip_reason

enum {
    REQUEST_IDS = 4096,
    UPDATE_ROWS = 16,
    MANY_ROWS = 250,
    UPDATED_IDS = 1024,
    MANY_READERS = 100,
    POLL_US = 50,
    TIMEOUT_S = 10,
};

static struct fleet fleet;

static enum status_code open_store(struct bench *bench)
{
    return fleet_open(bench, false, &fleet);
}

static enum status_code open_tls_store(struct bench *bench)
{
    return fleet_open(bench, true, &fleet);
}

static uint64_t tenth(void)
{
    return fleet.table.rows / 10;
}

static uint32_t request_ids(const struct bench *bench)
{
    return bench->small ? 250 : REQUEST_IDS;
}

/* Returns a buffer that the next call overwrites. */
static const char *label(const struct race *race, const char *what)
{
    static char text[96];
    snprintf(text, sizeof text, "%u x %u ids: %s", race->depth, race->ids, what);
    return text;
}

/* The shuffled ids in turn, from the position that `context` holds. */
static void draw_unseen(void *context, int64_t *ids, uint32_t count)
{
    uint64_t *position = context;
    for (uint32_t i = 0; i < count; i++)
        ids[i] = fleet.shuffled[(*position)++ % fleet.table.rows];
}

static enum status_code walk(struct bench *bench, const struct member *member, uint64_t *position,
                             uint64_t rows)
{
    int64_t ids[REQUEST_IDS];
    uint32_t count = 0;
    for (; rows > 0; rows -= count) {
        count = (uint32_t)min_u64(rows, request_ids(bench));
        draw_unseen(position, ids, count);
        TRY(member_look_up(bench, member, fleet.table.name, ids, count));
    }
    return fleet_check_rows(bench, &fleet, ids, count, member->rows->data);
}

static enum status_code start_bounded(struct bench *bench, bool local, struct member *member)
{
    TRY(member_start(bench, &fleet, local, member));
    return member_join(bench, member, fleet.table.name, tenth());
}

struct among {
    uint64_t rows; /* the first of the shuffled ids */
    uint64_t state;
};

static void draw_among(void *context, int64_t *ids, uint32_t count)
{
    struct among *among = context;
    for (uint32_t i = 0; i < count; i++)
        ids[i] = fleet.shuffled[random_below(&among->state, among->rows)];
}

static enum status_code time_hits(struct bench *bench, const struct member *member,
                                  const char *name, uint64_t held)
{
    struct hotrow_table_stats before;
    struct hotrow_table_stats after;
    TRY(member_stats(bench, member, fleet.table.name, &before));
    for (uint32_t ids = 256; ids <= (bench->small ? 256 : 16384); ids *= 64) {
        struct way ways[] = {
            {.name = name, .role = BENCH_OURS, .member = member, .table = fleet.table.name},
            {.name = "local table", .role = BENCH_FLOOR, .member = member, .table = "local"}};
        TRY(fleet_race(bench, &fleet,
                       &(struct race){ways, 2, ids, 1, draw_among, &(struct among){held, ids}}));
        char text[96];
        snprintf(text, sizeof text, "%s, %u ids: time over local", name, ids);
        bench_at_most(bench, text, ways[0].p50_us / ways[1].p50_us, 1.1, "x");
    }
    TRY(member_stats(bench, member, fleet.table.name, &after));
    return after.remote_fetched == before.remote_fetched
               ? STATUS_OK
               : bench_fail(bench, "rows were fetched, so these were not all hits");
}

BENCH_CASE(hits, .name = "remote/hits", .summary = "Rows that the sidecar holds", SHARED)
{
    static struct member member;
    bench_figure(bench, "publishing", (double)fleet.table.rows / fleet.publish_s / 1e6, "M rows/s");
    TRY(start_bounded(bench, true, &member));
    TRY(walk(bench, &member, &(uint64_t){0}, tenth() * 9 / 10));
    TRY(time_hits(bench, &member, "host_rows 10%", tenth() * 9 / 10));
    TRY(sidecar_check(
        bench, member.client,
        hotrow_drop(member.client, &(struct hotrow_drop_args){.table = fleet.table.name}, NULL)));
    const uint64_t started = clock_ns();
    TRY(member_join(bench, &member, fleet.table.name, 0));
    bench_figure(bench, "joining, for a whole copy",
                 (double)fleet.table.rows / (double)(clock_ns() - started) * 1e3, "M rows/s");
    return time_hits(bench, &member, "whole copy", fleet.table.rows);
}

/* The first way is the member's. Gives the share of its ids that were fetched. */
static enum status_code race_counting(struct bench *bench, const struct race *race, double *share)
{
    const struct way *ours = &race->ways[0];
    struct hotrow_table_stats before;
    struct hotrow_table_stats after;
    TRY(member_stats(bench, ours->member, ours->table, &before));
    TRY(fleet_race(bench, &fleet, race));
    TRY(member_stats(bench, ours->member, ours->table, &after));
    *share = (double)(after.remote_fetched - before.remote_fetched) / (double)ours->rows;
    return STATUS_OK;
}

static enum status_code time_misses(struct bench *bench, const struct member *member, uint32_t ids,
                                    unsigned depth, uint64_t *position)
{
    struct way ways[] = {
        {.name = "hotrow", .role = BENCH_OURS, .member = member, .table = fleet.table.name},
        {.name = "bare pipelined read", .role = BENCH_FLOOR}};
    const struct race race = {ways, 2, ids, depth, draw_unseen, position};
    double share;
    TRY(race_counting(bench, &race, &share));
    /* An id that comes round again may still be held. Only fetched rows count. */
    const double rate = ways[0].per_second * share;
    bench_figure(bench, label(&race, "rows fetched"), rate / 1e6, "M/s");
    bench_figure(bench, label(&race, "store's time a row"),
                 ways[0].store_us / (share * (double)ways[0].rows), "us");
    bench_figure(bench, label(&race, "the same, read bare"),
                 ways[1].store_us / (double)ways[1].rows, "us");
    bench_at_least(bench, label(&race, "rate over bare"), rate / ways[1].per_second, 0.8, "x");
    return STATUS_OK;
}

BENCH_CASE(misses, .name = "remote/misses",
           .summary = "Rows that are all fetched, with host_rows full", SHARED)
{
    static struct member member;
    uint64_t position = 0;
    TRY(start_bounded(bench, false, &member));
    TRY(walk(bench, &member, &position, tenth()));
    TRY(time_misses(bench, &member, request_ids(bench), FLEET_MOST_DEPTH, &position));
    TRY(time_misses(bench, &member, request_ids(bench), 1, &position));
    return time_misses(bench, &member, 256, 1, &position);
}

static enum status_code time_tls(struct bench *bench, const struct member members[2], uint32_t ids,
                                 unsigned depth, uint64_t *position)
{
    struct way ways[] = {
        {.name = "TLS", .role = BENCH_OURS, .member = &members[0], .table = fleet.table.name},
        {.name = "plain", .role = BENCH_FLOOR, .member = &members[1], .table = fleet.table.name}};
    const struct race race = {ways, 2, ids, depth, draw_unseen, position};
    TRY(fleet_race(bench, &fleet, &race));
    bench_at_least(bench, label(&race, "rate over plain"), ways[0].per_second / ways[1].per_second,
                   0.7, "x");
    return STATUS_OK;
}

BENCH_CASE(tls, .name = "remote/tls",
           .summary = "Misses from the same servers, with TLS and without", .setup = open_tls_store,
           .host_gib = 6, .skip_reason = cluster_skip_reason)
{
    static struct member members[2];
    uint64_t position = 0;
    TRY(member_start_tls(bench, &fleet, &members[0]));
    TRY(member_start(bench, &fleet, false, &members[1]));
    for (int i = 0; i < 2; i++) {
        TRY(member_join(bench, &members[i], fleet.table.name, tenth()));
        TRY(walk(bench, &members[i], &position, tenth()));
    }
    TRY(time_tls(bench, members, request_ids(bench), FLEET_MOST_DEPTH, &position));
    TRY(time_tls(bench, members, request_ids(bench), 1, &position));
    return time_tls(bench, members, 256, 1, &position);
}

struct skew {
    struct zipf zipf;
    struct arena arena;
    uint64_t state;
};

static void draw_zipf(void *context, int64_t *ids, uint32_t count)
{
    struct skew *skew = context;
    for (uint32_t i = 0; i < count; i++)
        ids[i] = (int64_t)zipf_draw(&skew->zipf, &skew->state);
}

static void clear_arena(struct bench *bench, void *arena)
{
    (void)bench;
    arena_clear(arena);
}

static enum status_code time_zipf(struct bench *bench, const struct member *member, unsigned depth,
                                  struct skew *skew)
{
    struct way ways[] = {
        {.name = "hotrow", .role = BENCH_OURS, .member = member, .table = fleet.table.name},
        {.name = "every row, bare", .role = BENCH_FLOOR},
        {.name = "distinct rows, bare", .role = BENCH_FLOOR, .once = true}};
    const struct race race = {ways, 3, request_ids(bench), depth, draw_zipf, skew};
    double share;
    TRY(race_counting(bench, &race, &share));
    const double rate = ways[0].per_second;
    struct way misses = {.name = "only the misses, bare", .role = BENCH_FLOOR};
    const uint32_t missed = (uint32_t)(share * race.ids) + 1;
    TRY(fleet_race(bench, &fleet,
                   &(struct race){&misses, 1, missed, depth, draw_unseen, &(uint64_t){0}}));
    bench_figure(bench, label(&race, "rate"), rate / 1e6, "M ids/s");
    bench_figure(bench, label(&race, "fetched"), 100 * share, "%");
    bench_figure(bench, label(&race, "rate over distinct rows"), rate / ways[2].per_second, "x");
    bench_figure(bench, label(&race, "if only the store took time"),
                 misses.per_second / share / ways[1].per_second, "x");
    bench_at_least(bench, label(&race, "rate over every row"), rate / ways[1].per_second, 3, "x");
    return STATUS_OK;
}

BENCH_CASE(zipf, .name = "remote/zipf", .summary = "Zipf 1.05, with host_rows 10% of the table",
           SHARED)
{
    static struct member member;
    static struct skew skew;
    TRY(bench_defer(bench, clear_arena, &skew.arena));
    if (!zipf_init(&skew.zipf, fleet.table.rows, 1.05, &skew.arena))
        return bench_fail(bench, "out of memory");
    TRY(start_bounded(bench, false, &member));
    int64_t ids[REQUEST_IDS];
    for (uint64_t sent = 0; sent < 3 * fleet.table.rows; sent += request_ids(bench)) {
        draw_zipf(&skew, ids, request_ids(bench));
        TRY(member_look_up(bench, &member, fleet.table.name, ids, request_ids(bench)));
    }
    TRY(time_zipf(bench, &member, FLEET_MOST_DEPTH, &skew));
    return time_zipf(bench, &member, 1, &skew);
}

static enum status_code await_update(struct bench *bench, const struct member *member,
                                     const int64_t *ids, const uint16_t *values)
{
    const uint64_t deadline = clock_ns() + TIMEOUT_S * UINT64_C(1000000000);
    for (;; usleep(POLL_US)) {
        TRY(member_look_up(bench, member, "live", ids, UPDATE_ROWS));
        if (memcmp(member->rows->data, values, UPDATE_ROWS * FLOOR_ROW_BYTES) == 0)
            return STATUS_OK;
        if (clock_ns() > deadline)
            return bench_fail(bench, "an update did not reach another sidecar");
    }
}

static enum status_code time_update(struct bench *bench, const struct member members[3],
                                    unsigned number, double *time_us)
{
    int64_t ids[UPDATE_ROWS];
    uint16_t values[UPDATE_ROWS * FLOOR_DIM];
    uint64_t state = number;
    for (unsigned i = 0; i < UPDATE_ROWS; i++)
        ids[i] = (number * UPDATE_ROWS + i) % UPDATED_IDS;
    for (size_t i = 0; i < sizeof values / sizeof *values; i++)
        values[i] = float16_narrow((float)random_below(&state, 1000));
    const struct hotrow_update_args args = {
        .table = "live",
        .ids = hotrow_vector(HOTROW_INT64, ids, UPDATE_ROWS),
        .values = hotrow_matrix(HOTROW_FLOAT16, values, UPDATE_ROWS, FLOOR_DIM)};
    struct hotrow_client *writer = members[0].client;
    uint64_t call;
    const uint64_t started = clock_ns();
    TRY(sidecar_check(bench, writer, hotrow_send_update(writer, &args, &call)));
    TRY(await_update(bench, &members[1], ids, values));
    TRY(await_update(bench, &members[2], ids, values));
    *time_us = (double)(clock_ns() - started) / 1e3;
    return sidecar_check(bench, writer, hotrow_wait(writer, call, TIMEOUT_S * 1000, NULL));
}

static void note_failure(const struct redis_result *result)
{
    if (result->failure)
        *(struct status *)result->context = *result->failure;
}

/* As many bytes through a stream of their own, to readers that are waiting. */
static enum status_code time_stream(struct bench *bench, unsigned readers, double *time_us)
{
    static const char entry[UPDATE_ROWS * (FLOOR_ROW_BYTES + sizeof(int64_t))];
    static uint64_t last;
    static struct status failure;
    struct redis_call call = {.done = note_failure, .context = &failure, .block_ms = 1000};
    for (unsigned i = 0; i < readers; i++) {
        struct redis_command *command = redis_command(fleet.client, "XREAD");
        redis_add_text(command, "BLOCK");
        redis_add_number(command, call.block_ms);
        redis_add_text(command, "STREAMS");
        redis_add_key(command, "floor", 5);
        redis_add_number(command, last);
        TRY(redis_send(command, &call, &bench->status));
    }
    redis_flush(fleet.client);
    usleep(2 * POLL_US);
    const uint64_t started = clock_ns();
    struct redis_command *command = redis_command(fleet.client, "XADD");
    redis_add_key(command, "floor", 5);
    redis_add_number(command, ++last);
    redis_add_text(command, "rows");
    redis_add(command, entry, sizeof entry);
    call.block_ms = 0;
    TRY(redis_send(command, &call, &bench->status));
    redis_wait(fleet.client, 0);
    *time_us = (double)(clock_ns() - started) / 1e3;
    return failure.code ? bench_fail(bench, "%s", failure.message) : STATUS_OK;
}

/* The first entries make the readers' connections. */
static enum status_code time_fan_out(struct bench *bench, unsigned entries)
{
    double store_us = 0;
    for (unsigned i = 0; i < 2 * entries; i++) {
        if (i == entries)
            store_us = fleet_store_us(&fleet);
        TRY(time_stream(bench, MANY_READERS, &(double){0}));
    }
    bench_figure(bench, "store's time an entry, for each of 100 readers",
                 (fleet_store_us(&fleet) - store_us) / entries / MANY_READERS, "us");
    return STATUS_OK;
}

/* Each row lies in a bucket of its own, as in a very large table. */
static enum status_code time_store(struct bench *bench, const struct member *writer, uint32_t rows,
                                   unsigned count)
{
    static const uint16_t values[MANY_ROWS * FLOOR_DIM];
    int64_t ids[MANY_ROWS];
    for (uint32_t i = 0; i < rows; i++)
        ids[i] = i;
    const struct hotrow_update_args args = {
        .table = "live",
        .ids = hotrow_vector(HOTROW_INT64, ids, rows),
        .values = hotrow_matrix(HOTROW_FLOAT16, values, rows, FLOOR_DIM)};
    const double store_us = fleet_store_us(&fleet);
    for (unsigned i = 0; i < count; i++)
        TRY(sidecar_check(bench, writer->client, hotrow_update(writer->client, &args, NULL)));
    char text[96];
    snprintf(text, sizeof text, "store's time an update of %u", rows);
    bench_figure(bench, text, (fleet_store_us(&fleet) - store_us) / count, "us");
    return STATUS_OK;
}

static enum status_code start_three(struct bench *bench, struct member members[3])
{
    for (int i = 0; i < 3; i++)
        TRY(member_start(bench, &fleet, false, &members[i]));
    const struct hotrow_create_args args = {.table = "live",
                                            .dim = FLOOR_DIM,
                                            .rows = tenth() * 2,
                                            .options = {.row_type = "float16", .remote = true}};
    TRY(sidecar_check(bench, members[0].client, hotrow_create(members[0].client, &args, NULL)));
    TRY(member_join(bench, &members[1], "live", 0));
    TRY(member_join(bench, &members[2], "live", 2 * (uint64_t)UPDATED_IDS));
    int64_t ids[UPDATED_IDS];
    for (int i = 0; i < UPDATED_IDS; i++)
        ids[i] = i;
    return member_look_up(bench, &members[2], "live", ids, UPDATED_IDS);
}

BENCH_CASE(updates, .name = "remote/updates",
           .summary = "From sending an update of 16 rows until two other sidecars serve it", SHARED)
{
    static struct member members[3];
    const unsigned count = bench->small ? 10 : 1000;
    double *times_us;
    TRY(bench_alloc(bench, MEMORY_HOST, count * sizeof *times_us, &times_us));
    TRY(start_three(bench, members));
    for (unsigned i = 0; i < count; i++)
        TRY(time_update(bench, members, i, &times_us[i]));
    const double p99_us = bench_samples(bench, BENCH_OURS, "hotrow", times_us, count, 0.99);
    for (unsigned i = 0; i < count; i++)
        TRY(time_stream(bench, 1, &times_us[i]));
    bench_samples(bench, BENCH_FLOOR, "XADD to a blocked XREAD", times_us, count, 0.99);
    bench_at_most(bench, "p99", p99_us / 1e3, 20, "ms");
    TRY(time_store(bench, &members[0], 1, count / 10));
    TRY(time_store(bench, &members[0], MANY_ROWS, count / 10));
    return time_fan_out(bench, count / 10);
}

static double store_bytes(void)
{
    double sum = 0;
    for (unsigned i = 0; i < fleet.cluster.count; i++)
        sum += (double)bench_process_bytes(fleet.cluster.nodes[i].pid);
    return sum;
}

BENCH_CASE(memory, .name = "remote/memory", .summary = "Every row of a table of 10 x host_rows",
           SHARED)
{
    static struct member member;
    TRY(member_start(bench, &fleet, false, &member));
    const pid_t daemon = member.sidecar.daemon->pid;
    const double empty = (double)bench_process_bytes(daemon);
    TRY(member_join(bench, &member, fleet.table.name, tenth()));
    uint64_t position = 0;
    TRY(walk(bench, &member, &position, tenth()));
    const double full = (double)bench_process_bytes(daemon) - empty;
    double most = full;
    uint64_t held = 0;
    while (position < fleet.table.rows) {
        struct hotrow_table_stats stats;
        TRY(walk(bench, &member, &position, tenth() / 4));
        TRY(member_stats(bench, &member, fleet.table.name, &stats));
        held = max_u64(held, stats.remote_held);
        const double now = (double)bench_process_bytes(daemon) - empty;
        most = now > most ? now : most;
    }
    if (held == 0 || held > tenth())
        return bench_fail(bench, "it holds %" PRIu64 " rows of %" PRIu64, held, tenth());
    bench_figure(bench, "the store's resident set a row", store_bytes() / (double)fleet.table.rows,
                 "bytes");
    bench_figure(bench, "what the table adds to the daemon's, at most", most / 1e6, "MB");
    bench_figure(bench, "that for each of host_rows", most / (double)tenth(), "bytes");
    bench_at_most(bench, "that over what it adds when first full", most / full, 1.05, "x");
    return STATUS_OK;
}

static void freeze_store(bool frozen)
{
    for (unsigned node = 0; node < fleet.cluster.count; node++)
        cluster_freeze(&fleet.cluster, node, frozen);
}

/* An update and a miss, sent together. Gives the time until both have been refused. */
static enum status_code time_outage(struct bench *bench, const struct member *member,
                                    double *took_ms)
{
    static const uint16_t values[FLOOR_DIM];
    const int64_t ids[] = {0, 1};
    const struct hotrow_update_args update = {
        .table = "outage",
        .ids = hotrow_vector(HOTROW_INT64, &ids[0], 1),
        .values = hotrow_matrix(HOTROW_FLOAT16, values, 1, FLOOR_DIM)};
    const struct hotrow_feature feature = {.table = "outage",
                                           .ids = hotrow_vector(HOTROW_INT64, &ids[1], 1)};
    const struct hotrow_lookup_args lookup = {.features = &feature, .feature_count = 1};
    struct hotrow_client *writer;
    uint64_t call;
    TRY(sidecar_connect(bench, &member->sidecar, &writer));
    const uint64_t start_ns = clock_ns();
    TRY(sidecar_check(bench, writer, hotrow_send_update(writer, &update, &call)));
    if (hotrow_lookup(member->client, &lookup, NULL) != HOTROW_UNAVAILABLE ||
        hotrow_wait(writer, call, TIMEOUT_S * 1000, NULL) != HOTROW_UNAVAILABLE)
        return bench_fail(bench, "a request was not answered `unavailable`");
    *took_ms = (double)(clock_ns() - start_ns) / 1e6;
    return STATUS_OK;
}

BENCH_CASE(outage, .name = "remote/outage", .summary = "An update and a miss while the store hangs",
           SHARED)
{
    static struct member member;
    const struct hotrow_create_args args = {
        .table = "outage",
        .dim = FLOOR_DIM,
        .rows = tenth(),
        .options = {.row_type = "float16", .remote = true, .host_rows = tenth() / 2}};
    double took_ms = 0;
    TRY(member_start_with(bench, &fleet, "--remote-timeout-ms=1000", &member));
    TRY(sidecar_check(bench, member.client, hotrow_create(member.client, &args, NULL)));
    freeze_store(true);
    const enum status_code code = time_outage(bench, &member, &took_ms);
    freeze_store(false);
    TRY(code);
    bench_at_most(bench, "time to refuse both, with a time-out of 1,000 ms", took_ms, 1900, "ms");
    return STATUS_OK;
}
