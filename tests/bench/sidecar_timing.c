#include "tests/bench/sidecar.h"

#include <inttypes.h>
#include <math.h>

#include "common/base/clock.h"
#include "common/base/half.h"
#include "tests/bench/floors.h"
#include "tests/support/random.h"

enum {
    MOST_SAMPLES = 100000,
    DRAWN_IDS = 1 << 22, /* Their rows are far more than any cache holds, so they may come again. */
    CHECK_GRAIN_ROWS = 1024,
    LAUNCH_ROWS = 1 << 20,
    TIMEOUT_MS = 30000,
};

static double run_seconds(const struct bench *bench)
{
    return bench->small ? 0.02 : 0.4;
}

enum status_code sidecar_check(struct bench *bench, const struct hotrow_client *client,
                               enum hotrow_code code)
{
    return code == HOTROW_OK
               ? STATUS_OK
               : bench_fail(bench, "%s: %s", hotrow_code_name(code), hotrow_message(client));
}

static void close_client(struct bench *bench, void *client)
{
    (void)bench;
    hotrow_close(client);
}

enum status_code sidecar_connect(struct bench *bench, const struct sidecar *sidecar,
                                 struct hotrow_client **client)
{
    const struct hotrow_options options = {.socket = sidecar->socket, .timeout_ms = TIMEOUT_MS};
    const enum hotrow_code code = hotrow_connect(&options, client);
    TRY(bench_defer(bench, close_client, *client));
    return sidecar_check(bench, *client, code);
}

/* Calls `step` with nothing in between: for a quarter of the time to warm up, and then timed. */
static enum status_code time_loop(struct bench *bench, enum bench_role role, const char *name,
                                  bench_step *step, void *context, double quantiles_us[2])
{
    const uint64_t run_ns = (uint64_t)(run_seconds(bench) * 1e9) / (role == BENCH_OURS ? 1 : 4);
    double *times_us;
    size_t count = 0;
    TRY(bench_alloc(bench, MEMORY_HOST, MOST_SAMPLES * sizeof *times_us, &times_us));
    for (const uint64_t end = clock_ns() + run_ns / 4; clock_ns() < end;)
        TRY(step(bench, context));
    for (uint64_t now = clock_ns(), end = now + run_ns; now < end && count < MOST_SAMPLES;) {
        const uint64_t start = now;
        TRY(step(bench, context));
        now = clock_ns();
        times_us[count++] = (double)(now - start) / 1e3;
    }
    quantiles_us[1] = bench_samples(bench, role, name, times_us, count, 0.99);
    quantiles_us[0] = times_us[count / 2];
    return STATUS_OK;
}

/* Batches of ids that are used in turn. */
struct draws {
    int64_t *ids;
    uint64_t count;
    uint32_t batch;
    uint64_t first; /* of the latest batch */
};

static enum status_code draw(struct bench *bench, enum memory_kind kind, uint64_t rows,
                             uint32_t batch, struct draws *draws)
{
    *draws =
        (struct draws){.count = bench->small ? 4 * (uint64_t)batch : DRAWN_IDS, .batch = batch};
    TRY(bench_alloc(bench, kind, draws->count * sizeof *draws->ids, &draws->ids));
    uint64_t state = batch;
    for (uint64_t i = 0; i < draws->count; i++)
        draws->ids[i] = (int64_t)random_below(&state, rows);
    return STATUS_OK;
}

static uint64_t next_batch(struct draws *draws)
{
    draws->first = (draws->first + draws->batch) % draws->count;
    return draws->first;
}

struct lookup_loop {
    const struct bench_table *table;
    struct hotrow_client *client;
    const struct hotrow_buffer *inputs;
    const struct hotrow_buffer *outputs;
    struct draws draws;
    uint16_t *found;
    _Atomic uint64_t wrong_rows;
};

static enum status_code look_up(struct bench *bench, void *context)
{
    struct lookup_loop *loop = context;
    const struct hotrow_feature feature = {
        .table = loop->table->name,
        .ids = hotrow_in_buffer(hotrow_vector(HOTROW_INT64, NULL, loop->draws.batch), loop->inputs,
                                next_batch(&loop->draws) * sizeof(int64_t))};
    const struct hotrow_lookup_args args = {.features = &feature,
                                            .feature_count = 1,
                                            .dtype = HOTROW_FLOAT16,
                                            .out.buffer = loop->outputs->id};
    return sidecar_check(bench, loop->client, hotrow_lookup(loop->client, &args, NULL));
}

static void check_rows(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    struct lookup_loop *loop = context;
    (void)slot;
    for (uint64_t row = begin; row < end; row++) {
        float values[FLOOR_DIM];
        bool wrong = false;
        bench_table_row(loop->table, (uint64_t)loop->draws.ids[loop->draws.first + row], values);
        for (unsigned column = 0; column < FLOOR_DIM; column++)
            wrong |= loop->found[row * FLOOR_DIM + column] != float16_narrow(values[column]);
        if (wrong)
            loop->wrong_rows++;
    }
}

static enum status_code check_last_output(struct bench *bench, struct lookup_loop *loop)
{
    const uint64_t bytes = loop->draws.batch * FLOOR_ROW_BYTES;
    TRY(bench_alloc(bench, MEMORY_HOST, bytes, &loop->found));
    TRY(sidecar_check(bench, loop->client,
                      hotrow_buffer_read(loop->client, loop->outputs, 0, loop->found, bytes)));
    workers_run(bench->backend->workers, loop->draws.batch, CHECK_GRAIN_ROWS, check_rows, loop);
    if (loop->wrong_rows > 0)
        return bench_fail(bench, "%" PRIu64 " rows are wrong", (uint64_t)loop->wrong_rows);
    return STATUS_OK;
}

enum status_code sidecar_alloc(struct bench *bench, struct hotrow_client *client,
                               enum hotrow_memory memory, uint64_t bytes,
                               const struct hotrow_buffer **buffer)
{
    const struct hotrow_alloc_args args = {.bytes = bytes, .memory = memory};
    return sidecar_check(bench, client, hotrow_alloc(client, &args, buffer));
}

enum status_code sidecar_time_lookups(struct bench *bench, const struct sidecar *sidecar,
                                      struct sidecar_lookups *lookups)
{
    struct lookup_loop loop = {.table = &sidecar->table};
    TRY(sidecar_connect(bench, sidecar, &loop.client));
    TRY(draw(bench, MEMORY_HOST, loop.table->rows, lookups->ids, &loop.draws));
    const uint64_t id_bytes = loop.draws.count * sizeof(int64_t);
    TRY(sidecar_alloc(bench, loop.client, lookups->inputs, id_bytes, &loop.inputs));
    TRY(sidecar_alloc(bench, loop.client, lookups->outputs, lookups->ids * FLOOR_ROW_BYTES,
                      &loop.outputs));
    TRY(sidecar_check(bench, loop.client,
                      hotrow_buffer_write(loop.client, loop.inputs, 0, loop.draws.ids, id_bytes)));
    double quantiles_us[2];
    TRY(time_loop(bench, BENCH_OURS, lookups->name, look_up, &loop, quantiles_us));
    lookups->p50_us = quantiles_us[0];
    lookups->p99_us = quantiles_us[1];
    return check_last_output(bench, &loop);
}

static enum status_code say_hello(struct bench *bench, void *client)
{
    return sidecar_check(bench, client, hotrow_hello(client, NULL));
}

enum status_code sidecar_time_hello(struct bench *bench, const struct sidecar *sidecar)
{
    struct hotrow_client *client;
    TRY(sidecar_connect(bench, sidecar, &client));
    return time_loop(bench, BENCH_FLOOR, "hello's round trip", say_hello, client, (double[2]){0});
}

struct launch_loop {
    struct floor_feature feature;
    struct draws draws;
};

static enum status_code launch(struct bench *bench, void *context)
{
    struct launch_loop *loop = context;
    loop->feature.ids = loop->draws.ids + next_batch(&loop->draws);
    floor_gather(bench, &loop->feature);
    return bench->ops->wait(bench->stream, &bench->status);
}

enum status_code sidecar_time_launch(struct bench *bench, const char *name, uint32_t ids,
                                     enum memory_kind outputs, double *p99_us)
{
    const uint64_t rows = bench->small ? 1000 : LAUNCH_ROWS;
    struct launch_loop loop = {.feature = {.out_rows = ids, .bag = 1}};
    void *table;
    TRY(bench_alloc(bench, MEMORY_DEVICE, rows * FLOOR_ROW_BYTES, &table));
    bench->ops->clear(bench->stream, table, rows * FLOOR_ROW_BYTES);
    loop.feature.rows = table;
    TRY(bench_alloc(bench, outputs, ids * FLOOR_ROW_BYTES, &loop.feature.out));
    TRY(draw(bench, MEMORY_PINNED, rows, ids, &loop.draws));
    double quantiles_us[2];
    TRY(time_loop(bench, BENCH_FLOOR, name, launch, &loop, quantiles_us));
    *p99_us = quantiles_us[1];
    return STATUS_OK;
}

struct open_search {
    struct hotrow_client *client;
    uint64_t call;
    uint64_t row;
    float query[FLOOR_DIM]; /* that row, which is therefore by far the best */
};

static enum status_code check_search(struct bench *bench, const struct bench_table *table,
                                     const struct open_search *search,
                                     const struct hotrow_topk_result *result)
{
    const int64_t *ids = result->ids.data;
    const float *scores = result->scores.data;
    if ((uint64_t)ids[0] != search->row)
        return bench_fail(bench, "a search for row %" PRIu64 " found %" PRId64, search->row,
                          ids[0]);
    for (uint64_t i = 0; i < result->ids.shape[1]; i++) {
        float row[FLOOR_DIM];
        double right = 0;
        bench_table_row(table, (uint64_t)ids[i], row);
        for (unsigned column = 0; column < FLOOR_DIM; column++)
            right += (double)row[column] * search->query[column];
        if (!(fabs(scores[i] - right) <= 1e-4 * scores[0]) || (i > 0 && scores[i] > scores[i - 1]))
            return bench_fail(bench, "row %" PRId64 " scores %g in place %" PRIu64 ", not %g",
                              ids[i], scores[i], i, right);
    }
    return STATUS_OK;
}

enum status_code sidecar_check_searches(struct bench *bench, const struct sidecar *sidecar,
                                        uint32_t connections, uint32_t k)
{
    const struct bench_table *table = &sidecar->table;
    struct open_search *searches;
    TRY(bench_alloc(bench, MEMORY_HOST, connections * sizeof *searches, &searches));
    struct open_search *const end = searches + connections;
    uint64_t state = connections;
    for (struct open_search *search = searches; search < end; search++) {
        TRY(sidecar_connect(bench, sidecar, &search->client));
        search->row = random_below(&state, table->rows);
        bench_table_row(table, search->row, search->query);
    }
    for (struct open_search *search = searches; search < end; search++) {
        const struct hotrow_topk_args args = {
            .table = table->name,
            .k = k,
            .queries = hotrow_vector(HOTROW_FLOAT32, search->query, FLOOR_DIM)};
        TRY(sidecar_check(bench, search->client,
                          hotrow_send_topk(search->client, &args, &search->call)));
    }
    for (struct open_search *search = searches; search < end; search++) {
        struct hotrow_reply *reply;
        TRY(sidecar_check(bench, search->client,
                          hotrow_wait(search->client, search->call, TIMEOUT_MS, &reply)));
        const enum status_code code = check_search(bench, table, search, reply->topk);
        hotrow_reply_free(reply);
        TRY(code);
    }
    return STATUS_OK;
}

static enum status_code judge(struct bench *bench, const struct load_plan *plan,
                              const struct load_result *result)
{
    if (result->all.errors > 0)
        return bench_fail(bench, "a request was refused: %s", result->first_error);
    if (result->wrong > 0)
        return bench_fail(bench, "%s", result->first_wrong);
    if (plan->verify && result->checked == 0)
        return bench_fail(bench, "no result was checked");
    return STATUS_OK;
}

enum status_code sidecar_run_load(struct bench *bench, const struct load_plan *plan,
                                  struct load_pace pace, struct sidecar_rate *rate)
{
    struct load_result *result;
    struct load *load;
    TRY(bench_alloc(bench, MEMORY_HOST, sizeof *result, &result));
    pace.seconds = run_seconds(bench);
    pace.warmup_seconds = pace.seconds / 4;
    enum status_code code = load_open(plan, &load, &bench->status);
    if (code == STATUS_OK)
        code = load_run(load, &pace, result, &bench->status);
    load_close(load, &(struct status){0}); /* What it leaves ends with its server. */
    TRY(code);
    *rate =
        (struct sidecar_rate){result->throughput, histogram_quantile_us(&result->all.latency, 0.5),
                              histogram_quantile_us(&result->all.latency, 0.99)};
    return judge(bench, plan, result);
}
