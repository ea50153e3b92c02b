/* Tables on disk, beside fio on the same file. They lie in a folder under /tmp. */
#include <glob.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "daemon/store/disk/row_queue.h"
#include "tests/bench/batch.h"
#include "tests/bench/cases/search_rows.h"
#include "tests/bench/child.h"

enum {
    REQUEST_IDS = 4096,
    HOT_ROWS = 16384,
    HELD_ROWS = 2 * HOT_ROWS,
    HIT_TURNS = 3,
    READING_BYTES = 1 << 20,
    READING_DEPTH = 32,
};

static char state[PATH_MAX];

static enum status_code open_engine(struct bench *bench, struct bench_engine *engine)
{
    const char *folder;
    TRY(child_folder(bench, &folder));
    snprintf(state, sizeof state, "%s/state", folder);
    return bench_engine_open_with(bench, (struct engine_config){.state.directory = state}, engine);
}

/* Reads a second, of the one table's file; NAN without fio. */
static double run_fio(struct bench *bench, const char *pattern, unsigned bytes, unsigned depth)
{
    char text[PATH_MAX + 256];
    glob_t found = {0};
    snprintf(text, sizeof text, "%s/checkpoints/*" ROW_FILE_SUFFIX, state);
    glob(text, 0, NULL, &found);
    snprintf(text, sizeof text,
             "fio --name=floor --readonly --filename=%s --ioengine=libaio --direct=1 --rw=%s "
             "--bs=%u --iodepth=%u --norandommap --time_based --runtime=%s --minimal 2>/dev/null",
             found.gl_pathc == 1 ? found.gl_pathv[0] : "", pattern, bytes, depth,
             bench->small ? "100ms" : "1s");
    globfree(&found);
    FILE *output = popen(text, "re"); /* NOLINT(cert-env33-c) */
    const char *field = output ? fgets(text, sizeof text, output) : NULL;
    for (int skipped = 0; field && skipped < 7; skipped++)
        field = strchr(field + 1, ';');
    const double rate = field ? strtod(field + 1, NULL) : 0;
    if (output)
        pclose(output);
    return rate > 0 ? rate : bench_absent(bench, BENCH_FLOOR, "fio", "it is not on PATH, or fails");
}

static enum status_code load(struct bench *bench, const struct bench_engine *engine,
                             const struct bench_table *table, bool on_disk)
{
    struct request request;
    TRY(bench_table_write(bench, table, &request));
    request.args.load.options.host_rows = (struct optional){on_disk, HELD_ROWS};
    return bench_engine_run(bench, engine, &request);
}

static enum status_code count_fetched(struct bench *bench, const struct bench_engine *engine,
                                      uint64_t *fetched)
{
    struct engine_stats stats;
    TRY(bench_engine_stats(bench, engine, &stats));
    *fetched = 0;
    for (size_t i = 0; i < stats.table_count; i++)
        *fetched += stats.tables[i].remote[REMOTE_FETCHED];
    return STATUS_OK;
}

static struct batch batch_for(const struct bench_engine *engine, const struct bench_table *table,
                              batch_drawer *draw)
{
    return (struct batch){.engine = engine,
                          .features = {{.table = table, .bag = 1}},
                          .feature_count = 1,
                          .samples = REQUEST_IDS,
                          .draw = draw};
}

BENCH_CASE(disk_misses, .name = "disk/misses",
           .summary = "4,096 random ids a request, of 4M x 128 float16 on disk")
{
    const struct bench_table table = {"disk", bench->small ? 100000 : 4000000, FLOOR_DIM,
                                      .row_type = ROW_FLOAT16};
    struct bench_engine engine;
    struct batch batch = batch_for(&engine, &table, batch_draw_uniform);
    double time;
    uint64_t fetched;
    TRY(open_engine(bench, &engine));
    TRY(load(bench, &engine, &table, true));
    TRY(batch_open(bench, &batch));
    const double before = run_fio(bench, "randread", ROW_FILE_BLOCK, ROW_QUEUE_DEPTH);
    const struct bench_call call = {batch_refresh, batch_lookup, &batch, .wall_clock = true};
    TRY(bench_time(bench, BENCH_OURS, "hotrow", &call, &time));
    TRY(batch_check(bench, &batch));
    TRY(count_fetched(bench, &engine, &fetched));
    const double floor = (before + run_fio(bench, "randread", ROW_FILE_BLOCK, ROW_QUEUE_DEPTH)) / 2;
    const double rate = (double)fetched / (double)batch.serial * REQUEST_IDS / time * 1e6;
    bench_figure(bench, "rows from the disk", rate, "/s");
    bench_figure(bench, "fio's random reads", floor, "/s");
    bench_at_least(bench, "misses over fio's reads", rate / floor, 0.8, "x");
    return STATUS_OK;
}

/* It first goes through them all. They lie all over the table. */
static void draw_hot(const struct batch *batch, uint32_t feature, uint64_t serial, int64_t *rows)
{
    const uint64_t hot = serial < HOT_ROWS ? serial : mix_u64(serial) % HOT_ROWS;
    *rows = (int64_t)(mix_u64(hot) % batch->features[feature].table->rows);
}

static enum status_code warm(struct bench *bench, struct batch *batch, bool on_disk)
{
    TRY(load(bench, batch->engine, batch->features[0].table, on_disk));
    TRY(batch_open(bench, batch));
    while (batch->serial < UINT64_C(16) * HOT_ROWS) {
        TRY(batch_refresh(bench, batch));
        TRY(batch_lookup(bench, batch));
    }
    return STATUS_OK;
}

/* The table in memory and the one on disk take turns. The ratio is that of their medians' sums. */
static enum status_code time_hits(struct bench *bench, const struct bench_engine *engine,
                                  const struct bench_table *tables, double *ratio)
{
    struct batch batches[] = {batch_for(engine, &tables[0], draw_hot),
                              batch_for(engine, &tables[1], draw_hot)};
    uint64_t fetched[2];
    double sums[2] = {0};
    TRY(warm(bench, &batches[0], false));
    TRY(warm(bench, &batches[1], true));
    TRY(count_fetched(bench, engine, &fetched[0]));
    for (int turn = 0; turn < 2 * HIT_TURNS; turn++) {
        const int on_disk = turn % 2;
        const struct bench_call call = {batch_refresh, batch_lookup, &batches[on_disk],
                                        .wall_clock = true};
        double time;
        TRY(bench_time(bench, on_disk ? BENCH_OURS : BENCH_FLOOR, tables[on_disk].name, &call,
                       &time));
        TRY(batch_check(bench, &batches[on_disk]));
        sums[on_disk] += time;
    }
    TRY(count_fetched(bench, engine, &fetched[1]));
    if (fetched[1] != fetched[0])
        return bench_fail(bench, "%" PRIu64 " rows were read", fetched[1] - fetched[0]);
    *ratio = sums[1] / sums[0];
    return STATUS_OK;
}

BENCH_CASE(disk_hits, .name = "disk/hits",
           .summary = "4,096 ids that are held, of a table on disk and of one in memory")
{
    static const struct {
        const char *names[2];
        const char *ratio;
        bool sparse;
        uint64_t cache_rows;
        uint64_t rows;
    } pairs[] = {
        {{"dense-in-memory", "dense-on-disk"},
         "dense: on disk over in memory",
         false,
         HELD_ROWS,
         200000},
        {{"sparse-in-memory", "sparse-on-disk"},
         "sparse: on disk over in memory",
         true,
         HELD_ROWS,
         200000},
        {{"resident-in-memory", "resident-on-disk"},
         "dense, with no cache: the same",
         false,
         0,
         200000},
        {{"large-in-memory", "large-on-disk"},
         "dense, 75 times what is held: the same",
         false,
         HELD_ROWS,
         UINT64_C(75) * HELD_ROWS},
    };
    struct bench_engine engine;
    TRY(open_engine(bench, &engine));
    for (size_t i = 0; i < sizeof pairs / sizeof *pairs; i++) {
        struct bench_table tables[2];
        double ratio = NAN;
        for (int on_disk = 0; on_disk < 2; on_disk++)
            tables[on_disk] = (struct bench_table){pairs[i].names[on_disk],
                                                   bench->small ? 50000 : pairs[i].rows,
                                                   FLOOR_DIM,
                                                   ROW_FLOAT16,
                                                   .cache_rows = pairs[i].cache_rows,
                                                   .sparse = pairs[i].sparse};
        TRY(time_hits(bench, &engine, tables, &ratio));
        bench_at_most(bench, pairs[i].ratio, ratio, 1.1, "x");
    }
    return STATUS_OK;
}

static double seconds_since(uint64_t start_ns)
{
    return (double)(clock_ns() - start_ns) * 1e-9;
}

/* Even a search that is refused starts the building, and this one reads no row. */
static enum status_code start_copy(struct bench *bench, const struct search_run *run)
{
    float query[DIM] = {NAN};
    struct request search = run->request;
    search.args.topk.queries =
        (struct tensor){.dtype = DTYPE_FLOAT32, .rank = 2, .shape = {1, DIM}, .data = query};
    if (bench_engine_run(bench, &search_engine, &search) != STATUS_BAD_REQUEST)
        return bench_fail(bench, "a query with a NaN was not refused");
    bench->status = (struct status){0};
    return STATUS_OK;
}

static enum status_code search_once(struct bench *bench, void *context)
{
    return bench_engine_run(bench, &search_engine, context);
}

static enum status_code time_search(struct bench *bench, uint64_t count, double least_ratio)
{
    struct search_rows rows = {search_describe(bench, "disk", count, DIM, ROW_FLOAT16),
                               .clustered = true, .host_rows = HELD_ROWS};
    struct search_run run;
    struct table_info info;
    double time;
    rows.search.table.placement = PLACEMENT_AUTO;
    rows.search_copy = bench->small ? SEARCH_COPY_INT8 : SEARCH_COPY_AUTO;
    TRY(open_engine(bench, &search_engine));
    uint64_t start = clock_ns();
    TRY(search_rows_load(bench, &rows));
    bench_figure(bench, "drawing and loading", seconds_since(start), "s");
    TRY(search_rows_open_run(bench, &rows, 0, 1, K, &run));
    start = clock_ns();
    TRY(start_copy(bench, &run));
    for (uint64_t built = UINT64_MAX;; built = info.search_copy_rows, usleep(300000)) {
        TRY(search_rows_describe(bench, &rows, &info));
        if (info.search_copy_rows == built || info.search_copy_rows == info.rows)
            break;
    }
    bench_figure(bench, "building the copy", seconds_since(start), "s");
    if (info.search_copy_rows < info.rows && bench->ops->narrow_rows)
        return bench_fail(bench, "the copy has stopped at %" PRIu64 " rows", info.search_copy_rows);
    TRY(search_rows_time(bench, &rows, 1, METRIC_DOT, &run, &time));
    const struct bench_call call = {
        .run = search_once, .context = &run.request, .wall_clock = true};
    TRY(bench_time(bench, BENCH_OURS, "hotrow, by the wall clock", &call, &time));
    const double reading = (double)info.disk_bytes / READING_BYTES /
                           run_fio(bench, "read", READING_BYTES, READING_DEPTH);
    bench_figure(bench, "reading the file at fio's rate", reading, "s");
    bench_at_least(bench, "reading the file over the search", reading * 1e6 / time, least_ratio,
                   "x");
    return STATUS_OK;
}

BENCH_CASE(disk_search_small, .name = "disk/search-5m",
           .summary = "The top 100 of 5M x 128 float16 on disk, by the narrow copy")
{
    return time_search(bench, 5000000, 5);
}

BENCH_CASE(disk_search, .name = "disk/search-50m",
           .summary = "The same of 50M rows, which take 13 GB of the disk", .gpu_sized = true,
           .host_gib = 32, .gpu_gib = 16)
{
    return time_search(bench, 50000000, 50);
}
