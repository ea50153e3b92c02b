/* Search under load: beside lookups, and from many clients at once. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/half.h"
#include "tests/bench/cases/search_clients.h"
#include "tests/support/random.h"

enum {
    LOOKUP_IDS = 256,
    LOOKUPS = 2000,
    LOOKUP_PAUSE_US = 150,
};

struct search_stream {
    struct search_run run;
    atomic_bool stop;
    atomic_uint finished;
};

static void *keep_searching(void *context)
{
    struct search_stream *stream = context;
    struct request *request = &stream->run.request;
    request->session = search_engine.session;
    do {
        engine_run(search_engine.engine, request);
        arena_clear(&request->arena);
        stream->finished++;
    } while (!stream->stop && request->status.code == STATUS_OK);
    return NULL;
}

/* Of all lookups. Ids on the device keep them off the CPU route, which would never meet a search.
 * Rows lie in pinned memory, where the case reaches them without using the busy GPU. */
struct lookup_memory {
    uint64_t *ids;
    uint64_t *device_ids;
    struct out_range out;
};

static enum status_code draw_lookups(struct bench *bench, uint64_t seed,
                                     struct lookup_memory *memory)
{
    const size_t count = (size_t)LOOKUPS * LOOKUP_IDS;
    memory->out = (struct out_range){NULL, sizeof(uint16_t) * LOOKUP_IDS * DIM, MEMORY_PINNED};
    TRY(bench_alloc(bench, MEMORY_PINNED, memory->out.bytes, &memory->out.data));
    TRY(bench_alloc(bench, MEMORY_HOST, count * sizeof *memory->ids, &memory->ids));
    for (size_t i = 0; i < count; i++)
        memory->ids[i] = random_below(&seed, search_narrow.table.rows);
    return bench_upload(bench, memory->ids, count * sizeof *memory->ids, &memory->device_ids);
}

static enum status_code time_lookups(struct bench *bench, const struct lookup_memory *memory,
                                     const char *name, double *p99)
{
    const size_t count = bench->small ? 20 : LOOKUPS;
    const struct out_range out = memory->out;
    double times[LOOKUPS];
    for (size_t turn = 0; turn < count; turn++) {
        const uint64_t *ids = memory->ids + turn * LOOKUP_IDS;
        struct feature_args feature = {
            .table.name = search_narrow.table.name,
            .ids = bench_device_tensor(DTYPE_INT64, memory->device_ids + turn * LOOKUP_IDS,
                                       LOOKUP_IDS)};
        struct request request = {.kind = REQUEST_LOOKUP};
        request.args.lookup = (struct lookup_args){
            .features = &feature, .feature_count = 1, .dtype = DTYPE_FLOAT16, .out = out};
        const uint64_t start = clock_ns();
        TRY(bench_engine_run(bench, &search_engine, &request));
        times[turn] = (double)(clock_ns() - start) / 1e3;
        float right[DIM];
        bench_table_row(&search_narrow.table, ids[turn % LOOKUP_IDS], right);
        for (size_t i = 0; i < DIM; i++)
            if (float16_widen(((uint16_t *)out.data)[turn % LOOKUP_IDS * DIM + i]) != right[i])
                return bench_fail(bench, "lookup %zu gave a wrong row", turn);
        usleep(LOOKUP_PAUSE_US);
    }
    *p99 = bench_samples(bench, BENCH_OURS, name, times, count, 0.99);
    return STATUS_OK;
}

SEARCH_CASE(beside, .name = "search/lookups-beside",
            .summary = "lookups of 256 ids on the GPU during a stream of 1,024-query searches")
{
    struct search_stream stream = {0};
    double p99;
    struct lookup_memory idle;
    struct lookup_memory busy;
    TRY(draw_lookups(bench, 1, &idle));
    TRY(draw_lookups(bench, 2, &busy));
    TRY(time_lookups(bench, &idle, "lookup, idle", &p99));
    bench_figure(bench, "lookup p99, idle", p99, "us");
    TRY(search_run_open(bench, &search_narrow, search_scaled_batch(bench, LARGE_BATCH), K, NULL,
                        &stream.run));
    TRY(bench_engine_run(bench, &search_engine, &stream.run.request));
    pthread_t searcher;
    if (pthread_create(&searcher, NULL, keep_searching, &stream) != 0)
        return bench_fail(bench, "cannot start a thread");
    const enum status_code code = time_lookups(bench, &busy, "lookup, beside searches", &p99);
    stream.stop = true;
    pthread_join(searcher, NULL);
    TRY(code);
    if (stream.run.request.status.code != STATUS_OK)
        return bench_fail(bench, "a search failed: %s", stream.run.request.status.message);
    bench_figure(bench, "searches meanwhile", stream.finished, "");
    bench_at_most(bench, "lookup p99, beside searches", p99, 500, "us");
    return search_run_check(bench, &search_narrow, &stream.run);
}

static enum status_code measure_clients(struct bench *bench, uint32_t count, double *rate)
{
    struct search_client *clients;
    TRY(bench_alloc(bench, MEMORY_HOST, count * sizeof *clients, &clients));
    struct search_run all;
    TRY(search_run_open(bench, &search_narrow, count, K, NULL, &all));
    for (size_t i = 0; i < count; i++)
        TRY(search_run_open(bench, &search_narrow, 1, K, all.vectors + i * DIM, &clients[i].run));
    TRY(search_clients_drive(bench, clients, count, rate));
    for (size_t i = 0; i < count; i++) {
        const struct search_run *run = &clients[i].run;
        TRY(i + 1 < count ? search_run_check_found(bench, &search_narrow, run)
                          : search_run_check(bench, &search_narrow, run));
    }
    return STATUS_OK;
}

SEARCH_CASE(merged, .name = "search/merged",
            .summary = "10M x 128 float16: 1 and 64 clients, each with one query in flight")
{
    double alone;
    double together;
    TRY(measure_clients(bench, 1, &alone));
    TRY(measure_clients(bench, 64, &together));
    bench_figure(bench, "1 client", alone, "requests/s");
    bench_figure(bench, "64 clients", together, "requests/s");
    bench_at_least(bench, "64 clients over 1", together / alone, 25, "x");
    return STATUS_OK;
}
