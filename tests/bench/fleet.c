#include "tests/bench/fleet.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/half.h"
#include "common/redis/publish.h"
#include "tests/bench/floors.h"
#include "tests/support/random.h"

enum {
    ROUNDS = 4,
    TURN_IDS = 1 << 16,
    MOST_WAYS = 3,
    TIMEOUT_MS = 30000,
};

static void close_fleet(struct bench *bench, void *resource)
{
    (void)bench;
    struct fleet *fleet = resource;
    redis_close(fleet->client);
    uv_run(&fleet->loop, UV_RUN_DEFAULT);
    uv_loop_close(&fleet->loop);
    cluster_stop(&fleet->cluster);
}

static void close_file(struct bench *bench, void *descriptor)
{
    (void)bench;
    close(*(int *)descriptor);
}

static enum status_code publish_file(struct bench *bench, struct fleet *fleet)
{
    static int descriptor;
    TRY(sidecar_write_table(bench, &fleet->table, &descriptor));
    TRY(bench_defer(bench, close_file, &descriptor));
    snprintf(fleet->path, sizeof fleet->path, "/proc/%d/fd/%d", getpid(), descriptor);
    const uint64_t started = clock_ns();
    struct source source;
    TRY(source_open(&(struct source_options){.path = fleet->path, .trusted = true}, &source,
                    &bench->status));
    struct publish publish = {.client = fleet->client,
                              .table = fleet->table.name,
                              .source = &source,
                              .workers = bench->backend->workers};
    const enum status_code code = publish_table(&publish, &bench->status);
    source_close(&source);
    fleet->head = publish.head;
    fleet->publish_s = (double)(clock_ns() - started) / 1e9;
    return code;
}

static enum status_code shuffle(struct bench *bench, struct fleet *fleet)
{
    TRY(bench_alloc(bench, MEMORY_HOST, fleet->table.rows * sizeof(int64_t), &fleet->shuffled));
    uint64_t state = 1;
    for (uint64_t i = 0; i < fleet->table.rows; i++) {
        const uint64_t other = random_below(&state, i + 1);
        fleet->shuffled[i] = fleet->shuffled[other];
        fleet->shuffled[other] = (int64_t)i;
    }
    return STATUS_OK;
}

enum status_code fleet_open(struct bench *bench, bool tls, struct fleet *fleet)
{
    *fleet = (struct fleet){.table = {.name = "items",
                                      .rows = bench->small ? 10000 : 2000000,
                                      .dim = FLOOR_DIM,
                                      .row_type = ROW_FLOAT16}};
    if (uv_loop_init(&fleet->loop) != 0)
        return bench_fail(bench, "cannot make a loop");
    TRY(bench_defer(bench, close_fleet, fleet));
    TRY(cluster_start(&fleet->cluster,
                      &(struct cluster_options){.masters = bench->small ? 0 : 3, .tls = tls},
                      &bench->status));
    const struct redis_config config = {.address = fleet->cluster.address,
                                        .timeout_ms = TIMEOUT_MS};
    TRY(redis_open(&fleet->loop, &config, &fleet->client, &bench->status));
    TRY(publish_file(bench, fleet));
    TRY(shuffle(bench, fleet));
    for (unsigned i = 0; i < FLEET_MOST_DEPTH; i++)
        TRY(bare_open(bench, &fleet->cluster, &fleet->head, FLEET_MOST_IDS, &fleet->bare[i]));
    return STATUS_OK;
}

double fleet_store_us(struct fleet *fleet)
{
    double sum = 0;
    for (unsigned i = 0; i < fleet->cluster.count; i++) {
        clockid_t clock;
        if (clock_getcpuclockid(fleet->cluster.nodes[i].pid, &clock) == 0)
            sum += (double)clock_read_ns(clock) / 1e3;
    }
    return sum;
}

enum status_code member_start(struct bench *bench, const struct fleet *fleet, bool local,
                              struct member *member)
{
    char table[96];
    snprintf(table, sizeof table, "--table=local=%s", fleet->path);
    return member_start_with(bench, fleet, local ? table : NULL, member);
}

static enum status_code start(struct bench *bench, const char *address, const char *flag,
                              struct member *member)
{
    *member = (struct member){
        .sidecar = {.route = "auto", .empty = true, .flags = {"--remote", address, flag}}};
    TRY(sidecar_open(bench, &member->sidecar));
    TRY(sidecar_connect(bench, &member->sidecar, &member->client));
    TRY(sidecar_alloc(bench, member->client, HOTROW_MEMORY_HOST, FLEET_MOST_IDS * sizeof(int64_t),
                      &member->ids));
    return sidecar_alloc(bench, member->client, HOTROW_MEMORY_HOST,
                         FLEET_MOST_IDS * FLOOR_ROW_BYTES, &member->rows);
}

enum status_code member_start_with(struct bench *bench, const struct fleet *fleet, const char *flag,
                                   struct member *member)
{
    return start(bench, fleet->cluster.address, flag, member);
}

enum status_code member_start_tls(struct bench *bench, const struct fleet *fleet,
                                  struct member *member)
{
    char authority[96];
    snprintf(authority, sizeof authority, "--remote-ca-file=%s", fleet->cluster.ca_file);
    return start(bench, fleet->cluster.tls_address, authority, member);
}

enum status_code member_join(struct bench *bench, const struct member *member, const char *table,
                             uint64_t host_rows)
{
    const struct hotrow_create_args args = {.table = table,
                                            .options = {.remote = true, .host_rows = host_rows}};
    return sidecar_check(bench, member->client, hotrow_create(member->client, &args, NULL));
}

/* Requests in flight together have their own places in the buffers. */
static enum status_code send_lookup(struct bench *bench, const struct member *member,
                                    const char *table, const int64_t *ids, uint32_t count,
                                    uint64_t place, uint64_t *call)
{
    memcpy((int64_t *)member->ids->data + place * count, ids, count * sizeof *ids);
    const struct hotrow_feature feature = {
        .table = table,
        .ids = hotrow_in_buffer(hotrow_vector(HOTROW_INT64, NULL, count), member->ids,
                                place * count * sizeof *ids)};
    const struct hotrow_lookup_args args = {.features = &feature,
                                            .feature_count = 1,
                                            .dtype = HOTROW_FLOAT16,
                                            .out = {.buffer = member->rows->id,
                                                    .offset = place * count * FLOOR_ROW_BYTES,
                                                    .bytes = count * FLOOR_ROW_BYTES}};
    return sidecar_check(bench, member->client, hotrow_send_lookup(member->client, &args, call));
}

static enum status_code await_lookup(struct bench *bench, const struct member *member,
                                     uint64_t call)
{
    return sidecar_check(bench, member->client,
                         hotrow_wait(member->client, call, TIMEOUT_MS, NULL));
}

enum status_code member_look_up(struct bench *bench, const struct member *member, const char *table,
                                const int64_t *ids, uint32_t count)
{
    uint64_t call;
    TRY(send_lookup(bench, member, table, ids, count, 0, &call));
    return await_lookup(bench, member, call);
}

enum status_code member_stats(struct bench *bench, const struct member *member, const char *table,
                              struct hotrow_table_stats *stats)
{
    struct hotrow_reply *reply;
    TRY(sidecar_check(bench, member->client, hotrow_stats(member->client, &reply)));
    *stats = (struct hotrow_table_stats){0};
    for (size_t i = 0; i < reply->stats->table_count; i++)
        if (strcmp(reply->stats->tables[i]->name, table) == 0)
            *stats = *reply->stats->tables[i];
    hotrow_reply_free(reply);
    return stats->remote ? STATUS_OK : bench_fail(bench, "\"%s\" is not a remote table", table);
}

enum status_code fleet_check_rows(struct bench *bench, const struct fleet *fleet,
                                  const int64_t *ids, uint32_t count, const void *rows)
{
    const uint16_t *found = rows;
    for (uint32_t i = 0; i < count; i++) {
        float values[FLOOR_DIM];
        bench_table_row(&fleet->table, (uint64_t)ids[i], values);
        for (unsigned column = 0; column < FLOOR_DIM; column++)
            if (*found++ != float16_narrow(values[column]))
                return bench_fail(bench, "the row of id %" PRId64 " is wrong", ids[i]);
    }
    return STATUS_OK;
}

struct track {
    struct fleet *fleet;
    const struct race *race;
    int64_t *ids; /* of a whole turn, drawn beforehand */
    uint64_t requests;
    uint8_t *rows;
    uint64_t calls[FLEET_MOST_DEPTH];
    double *times_us[MOST_WAYS];
    size_t counts[MOST_WAYS];
    uint64_t total_ns[MOST_WAYS];
};

static const int64_t *ids_of(const struct track *track, uint64_t request)
{
    return track->ids + request * track->race->ids;
}

static enum status_code send_request(struct bench *bench, struct track *track, struct way *way,
                                     uint64_t request)
{
    const unsigned place = (unsigned)(request % track->race->depth);
    const uint32_t count = track->race->ids;
    way->rows += count;
    if (!way->member)
        return bare_send(bench, track->fleet->bare[place], ids_of(track, request), count,
                         way->once);
    return send_lookup(bench, way->member, way->table, ids_of(track, request), count, place,
                       &track->calls[place]);
}

static enum status_code await_request(struct bench *bench, struct track *track,
                                      const struct way *way, uint64_t request)
{
    const unsigned place = (unsigned)(request % track->race->depth);
    if (!way->member)
        return bare_receive(bench, track->fleet->bare[place], track->race->ids, track->rows);
    return await_lookup(bench, way->member, track->calls[place]);
}

/* A first request, which is not timed, wakes what has gone to sleep. */
static enum status_code take_turn(struct bench *bench, struct track *track, unsigned number)
{
    const struct race *race = track->race;
    struct way *way = &race->ways[number];
    race->draw(race->context, track->ids, (uint32_t)(track->requests * race->ids));
    way->store_us -= fleet_store_us(track->fleet);
    TRY(send_request(bench, track, way, 0));
    TRY(await_request(bench, track, way, 0));
    uint64_t sent = 1;
    uint64_t sent_ns[FLEET_MOST_DEPTH] = {0};
    const uint64_t start_ns = clock_ns();
    for (uint64_t done = 1; done < track->requests; done++) {
        while (sent < min_u64(done + race->depth, track->requests)) {
            sent_ns[sent % race->depth] = clock_ns();
            TRY(send_request(bench, track, way, sent++));
        }
        TRY(await_request(bench, track, way, done));
        track->times_us[number][track->counts[number]++] =
            (double)(clock_ns() - sent_ns[done % race->depth]) / 1e3;
    }
    track->total_ns[number] += clock_ns() - start_ns;
    way->store_us += fleet_store_us(track->fleet);
    const uint64_t place = (sent - 1) % race->depth;
    const uint8_t *rows = way->member ? way->member->rows->data : NULL;
    return fleet_check_rows(bench, track->fleet, ids_of(track, sent - 1), race->ids,
                            rows ? rows + place * race->ids * FLOOR_ROW_BYTES : track->rows);
}

enum status_code fleet_race(struct bench *bench, struct fleet *fleet, const struct race *race)
{
    const uint64_t timed =
        bench->small ? 2 : max_u64(TURN_IDS / race->ids, 16 * (uint64_t)race->depth);
    struct track track = {.fleet = fleet, .race = race, .requests = timed + 1};
    TRY(bench_alloc(bench, MEMORY_HOST, track.requests * race->ids * sizeof *track.ids,
                    &track.ids));
    TRY(bench_alloc(bench, MEMORY_HOST, race->ids * FLOOR_ROW_BYTES, &track.rows));
    for (unsigned i = 0; i < race->way_count; i++)
        TRY(bench_alloc(bench, MEMORY_HOST, ROUNDS * timed * sizeof(double), &track.times_us[i]));
    for (unsigned turn = 0; turn < (bench->small ? 1 : ROUNDS) * race->way_count; turn++)
        TRY(take_turn(bench, &track, turn % race->way_count));
    for (unsigned i = 0; i < race->way_count; i++) {
        struct way *way = &race->ways[i];
        char name[96];
        snprintf(name, sizeof name, "%s, %u x %u ids", way->name, race->depth, race->ids);
        way->p50_us =
            bench_samples(bench, way->role, name, track.times_us[i], track.counts[i], 0.5);
        way->per_second = (double)track.counts[i] * race->ids / (double)track.total_ns[i] * 1e9;
    }
    return STATUS_OK;
}
