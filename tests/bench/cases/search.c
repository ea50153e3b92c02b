/* Exact search at the engine. The cases share one engine and one table of 10M x 128 float16. */
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "protocol/clock.h"
#include "protocol/half.h"
#include "tests/bench/cases/search_run.h"
#include "tests/bench/floors.h"
#include "tests/support/random.h"

enum {
    DIM = 128,
    K = 100,
    LARGE_K = 2048,
    LARGE_BATCH = 1024,
    NAME_BYTES = 64,
};

static struct bench_engine engine;
static struct search_table narrow;

static struct search_table describe(const struct bench *bench, const char *name, uint64_t rows,
                                    uint32_t dim, enum row_type type)
{
    const struct bench_table table = {.name = name,
                                      .rows = bench->small ? rows / 400 : rows,
                                      .dim = dim,
                                      .row_type = type,
                                      .placement = PLACEMENT_RESIDENT};
    return (struct search_table){&engine, table, NULL};
}

static enum status_code load_narrow(struct bench *bench)
{
    TRY(bench_engine_open(bench, 0, &engine));
    narrow = describe(bench, "narrow", 10000000, DIM, ROW_FLOAT16);
    narrow.table.tagged = true;
    return search_table_load(bench, &narrow);
}

#define SEARCH_CASE(identifier, ...)                                                               \
    BENCH_CASE(identifier, .setup = load_narrow, .gpu_sized = true, __VA_ARGS__)

static uint32_t scaled_batch(const struct bench *bench, uint32_t queries)
{
    return bench->small ? (uint32_t)divide_up(queries, 32) : queries;
}

static enum status_code time_search(struct bench *bench, const struct search_table *table,
                                    uint32_t queries, uint32_t k, const char *note, double *time)
{
    struct search_run run;
    TRY(search_run_open(bench, table, queries, k, NULL, &run));
    TRY(search_run_time(bench, &run, note, time));
    return search_run_check(bench, table, &run);
}

/* Memory of the same size as the table's, since the engine keeps its own to itself. */
static enum status_code time_read(struct bench *bench, const struct bench_table *table,
                                  double *time)
{
    const size_t bytes = table->rows * row_format_of(table->row_type, table->dim).stride;
    void *memory;
    TRY(bench_alloc(bench, MEMORY_DEVICE, bytes, &memory));
    bench->ops->clear(bench->stream, memory, bytes);
    return floor_time_read(bench, memory, bytes, time);
}

static double time_pytorch(struct bench *bench, const struct bench_table *table, uint32_t queries)
{
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "PyTorch, %u x k %d", queries, K);
    return bench_python(bench, name, "search.matmul_topk",
                        "{\"gpu\": %s, \"rows\": %" PRIu64 ", \"dim\": %u, \"queries\": %u, "
                        "\"k\": %d}",
                        bench->gpu ? "true" : "false", table->rows, table->dim, queries, K);
}

static void target_at_most(struct bench *bench, uint32_t queries, const char *what, double ratio,
                           double bound)
{
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%u x %s", queries, what);
    bench_at_most(bench, name, ratio, bound, "x");
}

static enum status_code measure_scratch(struct bench *bench, const struct search_table *table,
                                        double *megabytes)
{
    struct search_run run;
    struct engine_stats stats;
    TRY(search_run_open(bench, table, scaled_batch(bench, LARGE_BATCH), K, NULL, &run));
    TRY(bench_engine_run(bench, &engine, &run.request));
    TRY(bench_engine_stats(bench, &engine, &stats));
    *megabytes = (double)stats.gpu_scratch_bytes / 1e6;
    return search_run_check(bench, table, &run);
}

/* It comes first, since the engine keeps the scratch of its largest search. */
SEARCH_CASE(scratch, .name = "search/scratch",
            .summary = "the engine's scratch after 1,024 queries, k 100, of 1M and 10M rows")
{
    struct search_table shorter = describe(bench, "shorter", 1000000, DIM, ROW_FLOAT16);
    double megabytes;
    TRY(search_table_load(bench, &shorter));
    TRY(measure_scratch(bench, &shorter, &megabytes));
    bench_figure(bench, "scratch at 1M rows", megabytes, "MB");
    TRY(measure_scratch(bench, &narrow, &megabytes));
    bench_at_most(bench, "scratch at 10M rows", megabytes, 256, "MB");
    return STATUS_OK;
}

static enum status_code against_one_read(struct bench *bench, const struct search_table *table)
{
    static const uint32_t batches[] = {1, 16, 64};
    double read;
    TRY(time_read(bench, &table->table, &read));
    for (size_t i = 0; i < (bench->small ? 1 : sizeof batches / sizeof *batches); i++) {
        double time;
        TRY(time_search(bench, table, batches[i], K, "", &time));
        target_at_most(bench, batches[i], "k 100 over one read", time / read, 1.2);
        TRY(time_search(bench, table, batches[i], LARGE_K, "", &time));
        target_at_most(bench, batches[i], "k 2048 over one read", time / read, 1.4);
        time_pytorch(bench, &table->table, batches[i]);
    }
    return STATUS_OK;
}

SEARCH_CASE(narrow, .name = "search/narrow", .python = true,
            .summary = "10M x 128 float16, 1 to 64 queries, k 100 and 2,048")
{
    return against_one_read(bench, &narrow);
}

SEARCH_CASE(wide, .name = "search/wide", .python = true,
            .summary = "1M x 768 float16, 1 to 64 queries, k 100 and 2,048")
{
    struct search_table wide = describe(bench, "wide", 1000000, 768, ROW_FLOAT16);
    TRY(search_table_load(bench, &wide));
    return against_one_read(bench, &wide);
}

SEARCH_CASE(batch, .name = "search/batch", .python = true,
            .summary = "10M x 128 float16, 256 and 1,024 queries, k 100")
{
    double time;
    TRY(time_read(bench, &narrow.table, &time));
    for (uint32_t batch = 256; batch <= LARGE_BATCH; batch *= 4) {
        const uint32_t queries = scaled_batch(bench, batch);
        char name[NAME_BYTES];
        snprintf(name, sizeof name, "%u x k 100, speed over PyTorch's", queries);
        TRY(time_search(bench, &narrow, queries, K, "", &time));
        bench_at_least(bench, name, time_pytorch(bench, &narrow.table, queries) / time, 12, "x");
    }
    return STATUS_OK;
}

SEARCH_CASE(int8, .name = "search/int8", .summary = "10M x 128 int8, 1 and 16 queries, k 100")
{
    struct search_table codes = describe(bench, "codes", 10000000, DIM, ROW_INT8);
    double halves;
    double time;
    TRY(search_table_load(bench, &codes));
    TRY(time_read(bench, &codes.table, &time));
    for (uint32_t queries = 1; queries <= 16; queries *= 16) {
        char name[NAME_BYTES];
        snprintf(name, sizeof name, "%u x k 100, speed over float16's", queries);
        TRY(time_search(bench, &narrow, queries, K, ", float16", &halves));
        TRY(time_search(bench, &codes, queries, K, ", int8", &time));
        bench_at_least(bench, name, halves / time, 1.6, "x");
    }
    return STATUS_OK;
}

SEARCH_CASE(
    filters, .name = "search/filters",
    .summary = "10M x 128 float16: each query's best 1,000 excluded; a filter that passes 1%")
{
    for (uint32_t queries = 1; queries <= (bench->small ? 1 : 64); queries *= 64) {
        struct search_run run;
        double plain;
        double time;
        TRY(time_search(bench, &narrow, queries, K, "", &plain));
        TRY(search_run_open(bench, &narrow, queries, K, NULL, &run));
        TRY(search_run_exclude_best(bench, &narrow, 1000, &run));
        TRY(search_run_time(bench, &run, ", exclusions", &time));
        TRY(search_run_check(bench, &narrow, &run));
        target_at_most(bench, queries, "exclusions over unfiltered", time / plain, 1.2);
        TRY(search_run_open(bench, &narrow, queries, K, NULL, &run));
        run.request.args.topk.filter.all = 1;
        TRY(search_run_time(bench, &run, ", filter", &time));
        TRY(search_run_check(bench, &narrow, &run));
        target_at_most(bench, queries, "filter over unfiltered", time / plain, 1.2);
    }
    return STATUS_OK;
}

/* The ramp: a row's first three values are the bytes of its number, and the rest are the same in
 * every row. One query weighs the bytes and sees rising scores; another ignores them. */

enum {
    RAMP_DIGITS = 3,
    NPY_HEADER_BYTES = 128,
};

static float ramp_constant(uint32_t column)
{
    return (float)((int)(column * 37 % 64) - 32) / 32;
}

static void fill_ramp(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    uint16_t row[DIM];
    for (uint32_t i = 0; i < DIM; i++)
        row[i] = float16_narrow(ramp_constant(i));
    for (uint64_t number = begin; number < end; number++) {
        for (int i = 0; i < RAMP_DIGITS; i++)
            row[i] = float16_narrow((float)(number >> 8 * i & 255));
        memcpy((uint16_t *)context + number * DIM, row, sizeof row);
    }
}

static enum status_code load_ramp_from(struct bench *bench, const struct bench_table *table,
                                       int file)
{
    const size_t bytes = NPY_HEADER_BYTES + table->rows * DIM * sizeof(uint16_t);
    char *mapped = file < 0 || ftruncate(file, (off_t)bytes) != 0
                       ? MAP_FAILED
                       : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED)
        return bench_fail(bench, "cannot make a memory file: %s", strerror(errno));
    static const char magic[] = {'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, NPY_HEADER_BYTES - 10, 0};
    char text[NPY_HEADER_BYTES];
    snprintf(text, sizeof text,
             "{'descr': '<f2', 'fortran_order': False, 'shape': (%" PRIu64 ", %d)}", table->rows,
             DIM);
    memcpy(mapped, magic, sizeof magic);
    snprintf(mapped + sizeof magic, NPY_HEADER_BYTES, "%-117.117s\n", text);
    workers_run(bench->backend->workers, table->rows, 8192, fill_ramp, mapped + NPY_HEADER_BYTES);
    munmap(mapped, bytes);
    snprintf(text, sizeof text, "/proc/self/fd/%d", file);
    struct request request = {.kind = REQUEST_LOAD};
    request.args.load = (struct load_args){
        .table = table->name, .path = text, .options.placement = {true, PLACEMENT_RESIDENT}};
    return bench_engine_run(bench, &engine, &request);
}

static enum status_code time_ramp(struct bench *bench, const struct search_table *ramp,
                                  uint32_t queries, bool rising, double *time)
{
    float vectors[64 * DIM];
    float equal_score = 0;
    for (uint32_t i = 0; i < queries * DIM; i++) {
        const uint32_t column = i % DIM;
        const float weight = column < RAMP_DIGITS ? (float)(1 << 8 * column) / 256 : 0;
        vectors[i] = rising ? weight : (float)(column >= RAMP_DIGITS);
        equal_score += i < DIM ? vectors[i] * ramp_constant(i) : 0;
    }
    struct search_run run;
    struct search_found found;
    TRY(search_run_open(bench, ramp, queries, K, vectors, &run));
    TRY(search_run_time(bench, &run, rising ? ", ascending" : ", all equal", time));
    TRY(search_run_fetch(bench, &run, &found));
    for (uint32_t i = 0; i < queries * K; i++) {
        const int64_t id = rising ? (int64_t)ramp->table.rows - 1 - i % K : i % K;
        if (found.ids[i] != id || found.scores[i] != (rising ? (float)id / 256 : equal_score))
            return bench_fail(bench, "place %u has row %" PRId64 " (%g), not %" PRId64, i,
                              found.ids[i], found.scores[i], id);
    }
    return STATUS_OK;
}

SEARCH_CASE(orders, .name = "search/orders",
            .summary = "10M x 128 float16 with all-equal, ascending and random scores")
{
    const struct search_table ramp = describe(bench, "ramp", 10000000, DIM, ROW_FLOAT16);
    const int file = memfd_create("hotrow-ramp", MFD_CLOEXEC);
    const enum status_code loaded = load_ramp_from(bench, &ramp.table, file);
    if (file >= 0)
        close(file);
    TRY(loaded);
    for (uint32_t queries = 1; queries <= (bench->small ? 1 : 64); queries *= 64) {
        double random;
        double time;
        TRY(time_search(bench, &narrow, queries, K, ", random", &random));
        TRY(time_ramp(bench, &ramp, queries, false, &time));
        target_at_most(bench, queries, "all equal over random", time / random, 4);
        TRY(time_ramp(bench, &ramp, queries, true, &time));
        target_at_most(bench, queries, "ascending over random", time / random, 4);
    }
    return STATUS_OK;
}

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
    request->session = engine.session;
    do {
        engine_run(engine.engine, request);
        arena_clear(&request->arena);
        stream->finished++;
    } while (!stream->stop && request->status.code == STATUS_OK);
    return NULL;
}

/* Ids and rows lie in pinned memory, where the case reaches them without using the busy GPU. */
static enum status_code time_lookups(struct bench *bench, const char *name, double *p99)
{
    const size_t count = bench->small ? 20 : LOOKUPS;
    double times[LOOKUPS];
    uint64_t seed = 1;
    struct feature_args feature = {.table.name = narrow.table.name,
                                   .ids = {DTYPE_INT64, MEMORY_PINNED, 1, {LOOKUP_IDS}, NULL}};
    struct out_range out = {NULL, sizeof(uint16_t) * LOOKUP_IDS * DIM, MEMORY_PINNED};
    TRY(bench_alloc(bench, MEMORY_PINNED, LOOKUP_IDS * sizeof(int64_t), &feature.ids.data));
    TRY(bench_alloc(bench, MEMORY_PINNED, out.bytes, &out.data));
    uint64_t *ids = feature.ids.data;
    for (size_t turn = 0; turn < count; turn++) {
        for (int i = 0; i < LOOKUP_IDS; i++)
            ids[i] = random_below(&seed, narrow.table.rows);
        struct request request = {.kind = REQUEST_LOOKUP};
        request.args.lookup = (struct lookup_args){
            .features = &feature, .feature_count = 1, .dtype = DTYPE_FLOAT16, .out = out};
        const uint64_t start = clock_ns();
        TRY(bench_engine_run(bench, &engine, &request));
        times[turn] = (double)(clock_ns() - start) / 1e3;
        float right[DIM];
        bench_table_row(&narrow.table, ids[turn % LOOKUP_IDS], right);
        for (size_t i = 0; i < DIM; i++)
            if (float16_widen(((uint16_t *)out.data)[turn % LOOKUP_IDS * DIM + i]) != right[i])
                return bench_fail(bench, "lookup %zu gave a wrong row", turn);
        usleep(LOOKUP_PAUSE_US);
    }
    *p99 = bench_samples(bench, BENCH_OURS, name, times, count, 0.99);
    return STATUS_OK;
}

SEARCH_CASE(beside, .name = "search/lookups-beside",
            .summary = "lookups of 256 ids during a stream of 1,024-query searches")
{
    struct search_stream stream = {0};
    double p99;
    TRY(time_lookups(bench, "lookup, idle", &p99));
    bench_figure(bench, "lookup p99, idle", p99, "us");
    TRY(search_run_open(bench, &narrow, scaled_batch(bench, LARGE_BATCH), K, NULL, &stream.run));
    TRY(bench_engine_run(bench, &engine, &stream.run.request));
    pthread_t searcher;
    if (pthread_create(&searcher, NULL, keep_searching, &stream) != 0)
        return bench_fail(bench, "cannot start a thread");
    const enum status_code code = time_lookups(bench, "lookup, beside searches", &p99);
    stream.stop = true;
    pthread_join(searcher, NULL);
    TRY(code);
    if (stream.run.request.status.code != STATUS_OK)
        return bench_fail(bench, "a search failed: %s", stream.run.request.status.message);
    bench_figure(bench, "searches meanwhile", stream.finished, "");
    bench_at_most(bench, "lookup p99, beside searches", p99, 500, "us");
    return search_run_check(bench, &narrow, &stream.run);
}

BENCH_CASE(cpu, .name = "search/cpu", .cpu_only = true, .python = true,
           .summary = "1M x 128 float32 on the CPU backend, 1 and 64 queries, k 100")
{
    struct search_table table = describe(bench, "floats", 1000000, DIM, ROW_FLOAT32);
    double time;
    TRY(bench_engine_open(bench, 0, &engine));
    TRY(search_table_load(bench, &table));
    TRY(time_read(bench, &table.table, &time));
    for (uint32_t queries = 1; queries <= 64; queries *= 64) {
        char name[NAME_BYTES];
        snprintf(name, sizeof name, "NumPy, %u x k %d", queries, K);
        TRY(time_search(bench, &table, queries, K, "", &time));
        const double numpy =
            bench_python(bench, name, "search.matmul_argpartition",
                         "{\"rows\": %" PRIu64 ", \"dim\": %d, \"queries\": %u, \"k\": %d}",
                         table.table.rows, DIM, queries, K);
        target_at_most(bench, queries, "k 100 over NumPy's time", time / numpy, 1);
    }
    return STATUS_OK;
}
