/* Small requests on one table of a real daemon, while heavy ones follow each other on another.
 *
 * Small requests fall due at a steady rate, and each is timed from then, so a stall counts for
 * every one that it holds up. Rows hold small integers, so every result has one right value. */
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/half.h"
#include "tests/bench/sidecar.h"

enum {
    DIM = 256,
    ROW_BYTES = DIM * sizeof(uint16_t),
    BAG_IDS = 256,
    PARTS = 5, /* of the large table, each the size of a heavy update */
    K = 10,
    SMALL_ROWS = 1024,
    SMALL_IDS = 32,
    CHECKED_ROWS = 16, /* of each result */
    HEAVY_TURNS = 3,
    QUIET_TURNS = 21,
    MOST_SAMPLES = 1 << 16,
    LEAST_INTERVAL_US = 2000,
    POLLED_NS = 150000,
    RUN_NS = 1500000000,
};

/* One connection, with the arguments of its requests on one table. One thread at a time. */
struct caller {
    struct hotrow_client *client;
    const char *table;
    int32_t *ids; /* random ones, for lookups */
    uint64_t id_count;
    uint64_t bag_ids;
    int64_t *offsets;
    int32_t *written_ids; /* consecutive ones, for updates; the first of their rows are queries */
    uint16_t *written_rows;
    uint64_t written_count;
    uint64_t query_count;
    const struct hotrow_buffer *id_buffer;
    const struct hotrow_buffer *out_buffer;
    uint64_t version;
    struct status status;
};

struct operation {
    const char *name;
    enum status_code (*run)(struct caller *caller);
};

static int value_at(uint64_t row, uint64_t column)
{
    return (int)(mix_u64(row * DIM + column / 16) >> column % 16 * 4 & 7) - 4;
}

static enum status_code settle(struct caller *caller, enum hotrow_code code,
                               struct hotrow_reply *reply, bool right)
{
    hotrow_reply_free(reply);
    if (code != HOTROW_OK)
        return status_fail(&caller->status, STATUS_INTERNAL, "%s", hotrow_message(caller->client));
    if (!right)
        return status_fail(&caller->status, STATUS_INTERNAL, "a result of table \"%s\" is wrong",
                           caller->table);
    return STATUS_OK;
}

static uint64_t bag_count(const struct caller *caller)
{
    return caller->id_count / caller->bag_ids;
}

static bool bags_are_right(const struct caller *caller, const uint16_t *out)
{
    for (uint64_t i = 0; i < CHECKED_ROWS; i++) {
        const uint64_t bag = i * (bag_count(caller) - 1) / (CHECKED_ROWS - 1);
        const uint64_t column = mix_u64(i) % DIM;
        int total = 0;
        for (uint64_t at = bag * caller->bag_ids; at < (bag + 1) * caller->bag_ids; at++)
            total += value_at((uint64_t)caller->ids[at], column);
        if (float16_widen(out[bag * DIM + column]) != (float)total)
            return false;
    }
    return true;
}

static struct hotrow_feature bags_of(const struct caller *caller)
{
    return (struct hotrow_feature){
        .table = caller->table,
        .ids = hotrow_vector(HOTROW_INT32, caller->ids, caller->id_count),
        .offsets = hotrow_vector(HOTROW_INT64, caller->offsets, bag_count(caller) + 1),
        .pool = HOTROW_POOL_SUM};
}

static enum status_code pool(struct caller *caller, struct hotrow_lookup_args lookup)
{
    struct hotrow_reply *reply;
    lookup.dtype = HOTROW_FLOAT16;
    const enum hotrow_code code = hotrow_lookup(caller->client, &lookup, &reply);
    return settle(caller, code, reply,
                  reply && bags_are_right(caller, reply->lookup->outputs[0].data));
}

static enum status_code look_up(struct caller *caller)
{
    const struct hotrow_feature feature = bags_of(caller);
    return pool(caller, (struct hotrow_lookup_args){.features = &feature, .feature_count = 1});
}

static enum status_code look_up_in_buffers(struct caller *caller)
{
    struct hotrow_feature feature = bags_of(caller);
    feature.ids = hotrow_in_buffer(feature.ids, caller->id_buffer, 0);
    return pool(caller, (struct hotrow_lookup_args){.features = &feature,
                                                    .feature_count = 1,
                                                    .out.buffer = caller->out_buffer->id});
}

static enum status_code look_up_by_ticket(struct caller *caller)
{
    const struct hotrow_feature feature = bags_of(caller);
    const struct hotrow_prefetch_args prefetch = {.features = &feature, .feature_count = 1};
    struct hotrow_reply *reply;
    const enum hotrow_code code = hotrow_prefetch(caller->client, &prefetch, &reply);
    const uint64_t ticket = reply ? reply->prefetch->ticket : 0;
    TRY(settle(caller, code, reply, ticket != 0));
    return pool(caller, (struct hotrow_lookup_args){.ticket = ticket});
}

/* Each query is a row, which no other row comes near. */
static enum status_code search(struct caller *caller)
{
    const struct hotrow_topk_args topk = {
        .table = caller->table,
        .k = K,
        .queries = hotrow_matrix(HOTROW_FLOAT16, caller->written_rows, caller->query_count, DIM)};
    struct hotrow_reply *reply;
    const enum hotrow_code code = hotrow_topk(caller->client, &topk, &reply);
    bool right = true;
    for (uint64_t i = 0; reply && i < caller->query_count; i++)
        right &= ((const int64_t *)reply->topk->ids.data)[i * K] == caller->written_ids[i];
    return settle(caller, code, reply, right);
}

static enum status_code update(struct caller *caller)
{
    const struct hotrow_update_args args = {
        .table = caller->table,
        .ids = hotrow_vector(HOTROW_INT32, caller->written_ids, caller->written_count),
        .values = hotrow_matrix(HOTROW_FLOAT16, caller->written_rows, caller->written_count, DIM)};
    struct hotrow_reply *reply;
    const enum hotrow_code code = hotrow_update(caller->client, &args, &reply);
    const uint64_t before = caller->version;
    caller->version = reply ? reply->write->version : 0;
    return settle(caller, code, reply, caller->version > before);
}

static enum status_code greet(struct caller *caller)
{
    return settle(caller, hotrow_hello(caller->client, NULL), NULL, true);
}

static enum status_code rest(struct caller *caller)
{
    (void)caller;
    usleep(1000);
    return STATUS_OK;
}

static enum status_code fail_like(struct bench *bench, const struct caller *caller)
{
    bench->status = caller->status;
    return bench->status.code;
}

static void make_rows(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    const struct caller *caller = context;
    (void)slot;
    for (uint64_t at = begin * DIM; at < end * DIM; at++)
        caller->written_rows[at] =
            float16_narrow((float)value_at((uint64_t)caller->written_ids[at / DIM], at % DIM));
}

/* Makes the table and fills it by updates, of which the last stays for update() to repeat. */
static enum status_code make_table(struct bench *bench, struct caller *caller, uint64_t rows,
                                   struct hotrow_table_options options)
{
    const uint64_t count = caller->written_count;
    options.row_type = "float16";
    const struct hotrow_create_args create = {
        .table = caller->table, .dim = DIM, .rows = rows, .options = options};
    TRY(sidecar_check(bench, caller->client, hotrow_create(caller->client, &create, NULL)));
    TRY(bench_alloc(bench, MEMORY_HOST, count * sizeof(int32_t), &caller->written_ids));
    TRY(bench_alloc(bench, MEMORY_HOST, count * ROW_BYTES, &caller->written_rows));
    for (uint64_t first = 0; first < rows; first += count) {
        for (uint64_t i = 0; i < count; i++)
            caller->written_ids[i] = (int32_t)(first + i);
        workers_run(bench->backend->workers, count, SMALL_ROWS, make_rows, caller);
        if (update(caller) != STATUS_OK)
            return fail_like(bench, caller);
    }
    return STATUS_OK;
}

static enum status_code draw_bags(struct bench *bench, struct caller *caller, uint64_t rows)
{
    const uint64_t bags = bag_count(caller);
    const uint64_t id_bytes = caller->id_count * sizeof *caller->ids;
    TRY(sidecar_alloc(bench, caller->client, HOTROW_MEMORY_HOST, id_bytes, &caller->id_buffer));
    TRY(sidecar_alloc(bench, caller->client, HOTROW_MEMORY_HOST, bags * ROW_BYTES,
                      &caller->out_buffer));
    TRY(bench_alloc(bench, MEMORY_HOST, (bags + 1) * sizeof(int64_t), &caller->offsets));
    caller->ids = caller->id_buffer->data;
    for (uint64_t i = 0; i < caller->id_count; i++)
        caller->ids[i] = (int32_t)(mix_u64(i) % rows);
    for (uint64_t bag = 0; bag <= bags; bag++)
        caller->offsets[bag] = (int64_t)(bag * caller->bag_ids);
    return STATUS_OK;
}

struct pair {
    struct caller small;
    struct caller heavy;
    double *small_us;

    /* Of the run that is under way. */
    const struct operation *small_operation;
    uint64_t interval_ns;
    size_t small_count;
    _Atomic uint64_t end_ns;
};

/* A cache holds a quarter of its table. */
static enum status_code open_caller(struct bench *bench, const struct sidecar *sidecar,
                                    struct caller *caller, uint64_t rows, bool cached)
{
    const struct hotrow_table_options options = {.placement = cached ? "cached" : "resident",
                                                 .cache_rows = cached ? rows / 4 : 0};
    TRY(sidecar_connect(bench, sidecar, &caller->client));
    TRY(make_table(bench, caller, rows, options));
    return draw_bags(bench, caller, rows);
}

static enum status_code open_pair(struct bench *bench, struct pair *pair, bool cached)
{
    struct sidecar sidecar = {.route = cached ? "gpu" : "auto",
                              .gpu_memory = "16G",
                              .empty = true,
                              .flags = {"--state-dir", "state"}};
    const uint64_t queries = bench->gpu ? 1 << 17 : 256 * workers_count(bench->backend->workers);
    *pair = (struct pair){
        .small = {.table = "small",
                  .id_count = SMALL_IDS,
                  .bag_ids = 1,
                  .written_count = SMALL_IDS,
                  .query_count = 1},
        .heavy = {.table = "large",
                  .id_count = bench->small ? 1 << 14
                              : cached     ? 1 << 22
                                           : 1 << 24,
                  .bag_ids = BAG_IDS,
                  .written_count = bench->small ? 256 : (100 << 20) / ROW_BYTES,
                  .query_count = bench->small ? 4 : queries},
    };
    TRY(bench_alloc(bench, MEMORY_HOST, MOST_SAMPLES * sizeof(double), &pair->small_us));
    TRY(sidecar_open(bench, &sidecar));
    TRY(open_caller(bench, &sidecar, &pair->small, bench->small ? 128 : SMALL_ROWS, cached));
    return open_caller(bench, &sidecar, &pair->heavy, PARTS * pair->heavy.written_count, cached);
}

static enum status_code time_once(struct bench *bench, struct caller *caller,
                                  const struct operation *operation, double *took_us)
{
    const uint64_t start_ns = clock_ns();
    if (operation->run(caller) != STATUS_OK)
        return fail_like(bench, caller);
    *took_us = (double)(clock_ns() - start_ns) / 1e3;
    return STATUS_OK;
}

static enum status_code time_alone(struct bench *bench, struct caller *caller,
                                   const struct operation *operation, size_t turns,
                                   double *median_us)
{
    double times_us[QUIET_TURNS];
    char name[96];
    turns = bench->small ? 1 : turns;
    for (size_t turn = 0; turn < turns; turn++)
        TRY(time_once(bench, caller, operation, &times_us[turn]));
    snprintf(name, sizeof name, "%s, alone", operation->name);
    *median_us = bench_samples(bench, BENCH_OURS, name, times_us, turns, 0.5);
    return STATUS_OK;
}

/* It wakes early and polls, since a sleep may end a tenth of a millisecond late. */
static void wait_until(uint64_t due_ns)
{
    const struct timespec early = clock_deadline(due_ns - POLLED_NS);
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &early, NULL) == EINTR)
        continue;
    while (clock_ns() < due_ns)
        continue;
}

static void *send_on_schedule(void *context)
{
    struct pair *pair = context;
    uint64_t due_ns = clock_ns();
    do {
        wait_until(due_ns);
        if (pair->small_operation->run(&pair->small) != STATUS_OK)
            break;
        pair->small_us[pair->small_count++] = (double)(clock_ns() - due_ns) / 1e3;
        due_ns += pair->interval_ns;
    } while (due_ns < pair->end_ns && pair->small_count < MOST_SAMPLES);
    return NULL;
}

/* Reports the small requests' times, and gives their p99. */
static enum status_code time_together(struct bench *bench, struct pair *pair,
                                      const struct operation *heavy, const char *name,
                                      double *p99_us)
{
    const uint64_t until_ns = clock_ns() + (bench->small ? 0 : RUN_NS);
    pthread_t thread;
    pair->small_count = 0;
    pair->end_ns = UINT64_MAX;
    const int error = pthread_create(&thread, NULL, send_on_schedule, pair);
    if (error != 0)
        return bench_fail(bench, "cannot start a thread: %s", strerror(error));
    enum status_code code = heavy->run(&pair->heavy);
    while (code == STATUS_OK && clock_ns() < until_ns)
        code = heavy->run(&pair->heavy);
    pair->end_ns = clock_ns();
    pthread_join(thread, NULL);
    if (code != STATUS_OK || pair->small.status.code != STATUS_OK)
        return fail_like(bench, code != STATUS_OK ? &pair->heavy : &pair->small);
    *p99_us = bench_samples(bench, pair->small_operation->run == greet ? BENCH_FLOOR : BENCH_OURS,
                            name, pair->small_us, pair->small_count, 0.99);
    return STATUS_OK;
}

/* `hello` is answered by the I/O thread, so it shows that thread's share of a stall. */
static const struct operation small_operations[] = {
    {"hello", greet},
    {"small lookup", look_up},
    {"small search", search},
    {"small update", update},
};

#define SMALL_KINDS (sizeof small_operations / sizeof *small_operations)

/* How one kind of small request is sent, and how it fares without heavy ones. */
struct quiet {
    uint64_t interval_ns;
    double p99_us;
};

static enum status_code time_quiet(struct bench *bench, struct pair *pair,
                                   const struct operation *small, struct quiet *quiet)
{
    char name[96];
    double median_us = NAN;
    TRY(time_alone(bench, &pair->small, small, QUIET_TURNS, &median_us));
    /* A client that could not keep this pace would measure only its own queue. */
    quiet->interval_ns = (uint64_t)(fmax(LEAST_INTERVAL_US, 8 * median_us) * 1e3);
    pair->small_operation = small;
    pair->interval_ns = quiet->interval_ns;
    snprintf(name, sizeof name, "%s, on schedule", small->name);
    TRY(time_together(bench, pair, &(struct operation){"nothing", rest}, name, &quiet->p99_us));
    strncat(name, ": p99", sizeof name - strlen(name) - 1);
    bench_figure(bench, name, quiet->p99_us / 1e3, "ms");
    return STATUS_OK;
}

static enum status_code judge_beside(struct bench *bench, struct pair *pair,
                                     const struct operation *heavy, const struct quiet *quiets)
{
    double heavy_us = NAN;
    TRY(time_alone(bench, &pair->heavy, heavy, HEAVY_TURNS, &heavy_us));
    for (size_t i = 0; i < SMALL_KINDS; i++) {
        char name[96];
        double p99_us = NAN;
        pair->small_operation = &small_operations[i];
        pair->interval_ns = quiets[i].interval_ns;
        snprintf(name, sizeof name, "%s beside %s", small_operations[i].name, heavy->name);
        TRY(time_together(bench, pair, heavy, name, &p99_us));
        strncat(name, ": p99", sizeof name - strlen(name) - 1);
        if (small_operations[i].run == greet)
            bench_figure(bench, name, p99_us / 1e3, "ms");
        else
            bench_at_most(bench, name, p99_us / 1e3, heavy_us / 1e3 / 10, "ms");
    }
    return STATUS_OK;
}

/* `heavies` ends with one that has no name. */
static enum status_code judge(struct bench *bench, bool cached, const struct operation *heavies)
{
    struct pair pair;
    struct quiet quiets[SMALL_KINDS] = {0};
    TRY(open_pair(bench, &pair, cached));
    for (size_t i = 0; i < SMALL_KINDS; i++)
        TRY(time_quiet(bench, &pair, &small_operations[i], &quiets[i]));
    for (const struct operation *heavy = heavies; heavy->name; heavy++)
        TRY(judge_beside(bench, &pair, heavy, quiets));
    return STATUS_OK;
}

BENCH_CASE(resident, .name = "heavy/resident", .host_gib = 4,
           .summary = "small requests beside another table's heavy lookups, searches and updates")
{
    static const struct operation heavies[] = {
        {"pooled lookup", look_up},
        {"lookup in buffers", look_up_in_buffers},
        {"bulk search", search},
        {"durable update", update},
        {0},
    };
    return judge(bench, false, heavies);
}

BENCH_CASE(cached, .name = "heavy/cached", .host_gib = 4,
           .summary = "the same for cached tables, beside heavy lookups that mostly miss")
{
    static const struct operation heavies[] = {
        {"pooled lookup", look_up},
        {"prefetch and lookup", look_up_by_ticket},
        {0},
    };
    return judge(bench, true, heavies);
}
