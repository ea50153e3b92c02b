/* The narrow copy, on clustered and on normal rows: what it gains, on data that is hard for a
 * bound, and beside writes. */
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "tests/bench/cases/search_rows.h"
#include "tests/bench/floors.h"

enum {
    BATCH = 64,
    UPDATED_ROWS = 1000,
    UPDATE_PERIOD_NS = 10000000,
    DISTINCT_UPDATES = 50,
};

/* With --small, no table is large enough to get a copy unasked. */
static struct search_rows rows_of(const struct bench *bench, const char *name, uint64_t rows,
                                  uint32_t dim, enum row_type type)
{
    return (struct search_rows){.search = search_describe(bench, name, rows, dim, type),
                                .clustered = strcmp(name, "normal") != 0,
                                .search_copy = bench->small ? SEARCH_COPY_INT4 : SEARCH_COPY_AUTO};
}

static void at_most(struct bench *bench, const struct search_rows *rows, const char *what,
                    double ratio, double bound)
{
    char name[2 * NAME_BYTES];
    snprintf(name, sizeof name, "%s: %s", rows->search.table.name, what);
    bench_at_most(bench, name, ratio, bound, "x");
}

static enum status_code judge_memory(struct bench *bench, const struct search_rows *rows)
{
    struct table_info info;
    TRY(search_rows_describe(bench, rows, &info));
    if (info.search_copy == SEARCH_COPY_INT4)
        at_most(bench, rows, "4-bit copy over the float16 table",
                (double)info.search_copy_bytes / (double)(info.rows * info.dim * 2), 0.3);
    return STATUS_OK;
}

static enum status_code check_same(struct bench *bench, const struct search_run *run,
                                   const struct search_run *other)
{
    struct search_found a;
    struct search_found b;
    TRY(search_run_fetch(bench, run, &a));
    TRY(search_run_fetch(bench, other, &b));
    for (uint32_t i = 0; i < run->queries * K; i++)
        if (a.ids[i] != b.ids[i] || a.scores[i] != b.scores[i])
            return bench_fail(bench, "place %u differs between two runs", i);
    return STATUS_OK;
}

static enum status_code against_no_copy(struct bench *bench, const char *name)
{
    const struct search_rows rows = rows_of(bench, name, 1000000, DIM, ROW_FLOAT32);
    struct search_rows plain = rows;
    plain.search.table.name = "plain";
    plain.search_copy = SEARCH_COPY_NONE;
    TRY(search_rows_load(bench, &rows));
    TRY(search_rows_load(bench, &plain));
    for (uint32_t queries = 1; queries <= BATCH; queries *= BATCH) {
        for (enum metric metric = METRIC_DOT; metric <= (queries == 1 ? METRIC_L2 : METRIC_DOT);
             metric++) {
            struct search_run runs[2];
            double times[2];
            TRY(search_rows_time(bench, &plain, queries, metric, &runs[0], &times[0]));
            TRY(search_rows_time(bench, &rows, queries, metric, &runs[1], &times[1]));
            TRY(check_same(bench, &runs[0], &runs[1]));
            if (queries == 1 && !bench->gpu)
                bench_at_least(bench, "speed over no copy", times[0] / times[1], 2, "x");
            else
                bench_figure(bench, "speed over no copy", times[0] / times[1], "x");
        }
        TRY(judge_memory(bench, &rows));
    }
    TRY(search_rows_drop(bench, &plain));
    return search_rows_drop(bench, &rows);
}

BENCH_CASE(gain, .name = "search/copy-gain",
           .summary = "1M x 128 float32, 1 and 64 queries, with and without the narrow copy")
{
    TRY(bench_engine_open(bench, 0, &search_engine));
    TRY(against_no_copy(bench, "clustered"));
    return against_no_copy(bench, "normal");
}

static enum status_code time_batch(struct bench *bench, const struct search_rows *rows,
                                   enum metric metric, double *time)
{
    struct search_run run;
    TRY(search_rows_load(bench, rows));
    TRY(search_rows_time(bench, rows, BATCH, metric, &run, time));
    return search_rows_drop(bench, rows);
}

struct cliff {
    const char *name;
    enum row_type type;
    enum metric metric;
    float offset; /* 0 for a tenth of equal rows */
    bool sparse;
    double bound;
};

static const struct cliff cliffs[] = {
    {"plus-30", ROW_FLOAT32, METRIC_L2, 30, false, 1.5},
    {"plus-1", ROW_FLOAT32, METRIC_COSINE, 1, false, 1.5},
    {"tenth", ROW_FLOAT16, METRIC_COSINE, 0, false, 4},
    {"sparse-tenth", ROW_FLOAT16, METRIC_COSINE, 0, true, 4},
};

static struct search_rows rows_of_cliff(const struct bench *bench, const struct cliff *cliff)
{
    struct search_rows rows =
        rows_of(bench, cliff->name, bench->gpu ? 2000000 : 1000000, DIM, cliff->type);
    rows.search.table.sparse = cliff->sparse;
    rows.offset = cliff->offset;
    rows.tenth_equal = cliff->offset == 0;
    return rows;
}

static void judge_against_pytorch(struct bench *bench, const struct search_rows *rows, double time)
{
    const struct bench_table *table = &rows->search.table;
    const double peer =
        bench_python(bench, "PyTorch", "search.matmul_topk",
                     "{\"gpu\": true, \"rows\": %" PRIu64
                     ", \"dim\": %d, \"queries\": %d, \"k\": %d, \"dtype\": \"%s\"}",
                     table->rows, DIM, BATCH, K, row_type_names[table->row_type]);
    at_most(bench, rows, "time over PyTorch's", time / peer, 1);
}

/* The usual time is that of the same kind of table, without the offset or the equal rows. */
BENCH_CASE(cliffs, .name = "search/cliffs", .python = true,
           .summary = "2M x 128, or 1M on the CPU, 64 queries: a common offset; many equal rows")
{
    TRY(bench_engine_open(bench, 0, &search_engine));
    for (size_t i = 0; i < sizeof cliffs / sizeof *cliffs; i++) {
        const struct search_rows rows = rows_of_cliff(bench, &cliffs[i]);
        struct search_rows usual = rows;
        usual.search.table.name = "usual";
        usual.offset = 0;
        usual.tenth_equal = false;
        double times[2];
        TRY(time_batch(bench, &usual, cliffs[i].metric, &times[0]));
        TRY(time_batch(bench, &rows, cliffs[i].metric, &times[1]));
        at_most(bench, &rows, "time over the usual", times[1] / times[0], cliffs[i].bound);
        if (bench->gpu)
            judge_against_pytorch(bench, &rows, times[1]);
    }
    return STATUS_OK;
}

BENCH_CASE(bare_cliffs, .name = "search/cliffs-no-copy", .python = true, .gpu_only = true,
           .summary = "the same without a narrow copy")
{
    TRY(bench_engine_open(bench, 0, &search_engine));
    for (size_t i = 0; i < sizeof cliffs / sizeof *cliffs; i++) {
        struct search_rows rows = rows_of_cliff(bench, &cliffs[i]);
        double time;
        rows.search_copy = SEARCH_COPY_NONE;
        TRY(time_batch(bench, &rows, cliffs[i].metric, &time));
        judge_against_pytorch(bench, &rows, time);
    }
    return STATUS_OK;
}

/* Writes scattered rows anew with the values that they have, so that every answer stays. */
struct updater {
    const struct search_rows *rows;
    int64_t *ids;
    float *values;
    atomic_bool stop;
    uint64_t updates;
    struct request request;
};

static void *keep_updating(void *context)
{
    struct updater *self = context;
    for (uint64_t due_ns = clock_ns(); !self->stop && self->request.status.code == STATUS_OK;) {
        const uint64_t first = self->updates++ % DISTINCT_UPDATES * UPDATED_ROWS;
        self->request = search_rows_update(self->rows, self->ids + first,
                                           self->values + first * DIM, UPDATED_ROWS);
        engine_run(search_engine.engine, &self->request);
        arena_clear(&self->request.arena);
        due_ns += UPDATE_PERIOD_NS;
        const uint64_t now_ns = clock_ns();
        if (now_ns < due_ns)
            usleep((useconds_t)((due_ns - now_ns) / 1000));
    }
    return NULL;
}

/* Means, since a median would hide the searches that meet a write. */
static enum status_code mean_time(struct bench *bench, struct search_run *run, double *time)
{
    const uint64_t start_ns = clock_ns();
    uint64_t count = 0;
    for (; count == 0 || clock_ns() - start_ns < (bench->small ? 20000000 : 1000000000); count++)
        TRY(bench_engine_run(bench, &search_engine, &run->request));
    *time = (double)(clock_ns() - start_ns) / 1e3 / (double)count;
    return STATUS_OK;
}

static enum status_code time_beside_updates(struct bench *bench, struct updater *updater,
                                            struct search_run *run, double *time)
{
    pthread_t thread;
    updater->stop = false;
    updater->updates = 0;
    const uint64_t start_ns = clock_ns();
    if (pthread_create(&thread, NULL, keep_updating, updater) != 0)
        return bench_fail(bench, "cannot start a thread");
    const enum status_code code = mean_time(bench, run, time);
    updater->stop = true;
    pthread_join(thread, NULL);
    if (updater->request.status.code != STATUS_OK)
        return bench_fail(bench, "an update failed: %s", updater->request.status.message);
    bench_figure(bench, "updated",
                 (double)updater->updates * UPDATED_ROWS * 1e9 / (double)(clock_ns() - start_ns),
                 "rows/s");
    return code;
}

BENCH_CASE(
    updates, .name = "search/beside-updates",
    .summary = "10M x 128 float16, or 1M of float32 on the CPU, beside 100,000 updated rows/s")
{
    TRY(bench_engine_open(bench, 0, &search_engine));
    const struct search_rows rows = bench->gpu
                                        ? rows_of(bench, "clustered", 10000000, DIM, ROW_FLOAT16)
                                        : rows_of(bench, "clustered", 1000000, DIM, ROW_FLOAT32);
    const size_t count = (size_t)DISTINCT_UPDATES * UPDATED_ROWS;
    struct updater updater = {.rows = &rows};
    TRY(search_rows_load(bench, &rows));
    TRY(bench_alloc(bench, MEMORY_HOST, count * sizeof *updater.ids, &updater.ids));
    TRY(bench_alloc(bench, MEMORY_HOST, count * DIM * sizeof(float), &updater.values));
    for (size_t i = 0; i < count; i++) {
        updater.ids[i] = (int64_t)(mix_u64(i) % rows.search.table.rows);
        search_rows_draw(&rows, (uint64_t)updater.ids[i], updater.values + i * DIM);
    }
    for (uint32_t queries = 1; queries <= BATCH; queries *= BATCH) {
        struct search_run runs[2];
        double alone;
        double beside;
        TRY(search_rows_time(bench, &rows, queries, METRIC_DOT, &runs[0], &alone));
        TRY(search_run_open(bench, &rows.search, queries, K, runs[0].vectors, &runs[1]));
        TRY(mean_time(bench, &runs[0], &alone));
        TRY(time_beside_updates(bench, &updater, &runs[1], &beside));
        TRY(check_same(bench, &runs[0], &runs[1]));
        search_at_most(bench, queries, "k 100, mean time over that alone", beside / alone, 1.2);
    }
    return STATUS_OK;
}

struct reads_target {
    uint32_t queries;
    double reads;
};

/* One read is that of the float16 table, were it on the device. It is timed on at most 4 GB. */
static enum status_code judge_reads(struct bench *bench, const struct search_rows *rows,
                                    const struct reads_target *targets)
{
    const struct bench_table *table = &rows->search.table;
    const uint64_t bytes = table->rows * table->dim * 2;
    const uint64_t timed = min_u64(bytes, UINT64_C(4) << 30);
    void *memory;
    double read;
    TRY(bench_alloc(bench, MEMORY_DEVICE, timed, &memory));
    bench->ops->clear(bench->stream, memory, timed);
    TRY(floor_time_read(bench, memory, timed, &read));
    TRY(search_rows_load(bench, rows));
    for (; targets->queries > 0; targets++) {
        const uint32_t queries = search_scaled_batch(bench, targets->queries);
        struct search_run run;
        char what[NAME_BYTES / 2];
        double time;
        TRY(search_rows_time(bench, rows, queries, METRIC_DOT, &run, &time));
        snprintf(what, sizeof what, "%u x k 100 over one read", queries);
        at_most(bench, rows, what, time / (read * (double)bytes / (double)timed), targets->reads);
    }
    TRY(judge_memory(bench, rows));
    return search_rows_drop(bench, rows);
}

BENCH_CASE(reads, .name = "search/copy-reads", .gpu_sized = true, .gpu_gib = 24,
           .summary = "10M x 128 and 1M x 768 float16, 1 to 1,024 queries, in reads of the table")
{
    TRY(bench_engine_open(bench, 0, &search_engine));
    for (int normal = 0; normal < 2; normal++) {
        const char *name = normal ? "normal" : "clustered";
        const double wide = normal ? 0.7 : 0.5;
        struct search_rows rows =
            rows_of(bench, name, bench->small ? 1000000 : 10000000, DIM, ROW_FLOAT16);
        TRY(judge_reads(
            bench, &rows,
            (struct reads_target[]){{1, 0.5}, {16, 0.5}, {BATCH, 0.75}, {LARGE_BATCH, 4.5}, {0}}));
        rows = rows_of(bench, name, bench->small ? 200000 : 1000000, 768, ROW_FLOAT16);
        TRY(judge_reads(bench, &rows, (struct reads_target[]){{1, wide}, {16, wide}, {0}}));
    }
    return STATUS_OK;
}

BENCH_CASE(cached_reads, .name = "search/copy-cached", .gpu_sized = true, .host_gib = 48,
           .gpu_gib = 16,
           .summary = "100M x 96 float16, cached, with a GPU budget of half the table")
{
    struct search_rows rows =
        rows_of(bench, "clustered", bench->small ? 1000000 : 100000000, 96, ROW_FLOAT16);
    rows.search.table.placement = PLACEMENT_CACHED;
    TRY(bench_engine_open(bench, bench->small ? 0 : rows.search.table.rows * 96, &search_engine));
    return judge_reads(bench, &rows, (struct reads_target[]){{1, 0.7}, {16, 0.7}, {0}});
}
