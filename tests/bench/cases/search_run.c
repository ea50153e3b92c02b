#include "tests/bench/cases/search_run.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum {
    QUERY_SEED = 200,
    MOST_DIM = 768,
    ROWS_GRAIN = 4096,
};

struct scoring {
    const struct bench_table *table;
    const float *query;
    float *scores;
};

/* Values that float16 holds, so that rounding the query changes nothing. */
static void make_query(const struct bench_table *table, uint32_t from_last, float *vector)
{
    const struct bench_table source = {.dim = table->dim, .seed = QUERY_SEED};
    bench_table_row(&source, (UINT64_C(1) << 32) + from_last, vector);
}

static double score_row(const struct bench_table *table, const float *query, uint64_t row)
{
    float values[MOST_DIM];
    bench_table_row(table, row, values);
    if (row_is_quantised(table->row_type)) {
        const struct row_format format = row_format_of(table->row_type, table->dim);
        float stored[MOST_DIM];
        row_encode(format, values, stored);
        row_decode(format, stored, values);
    }
    double sum = 0;
    for (uint32_t i = 0; i < table->dim; i++)
        sum += (double)query[i] * values[i];
    return sum;
}

/* Every term is below 1. */
static double tolerance(const struct bench_table *table)
{
    return table->dim * 0x1p-20;
}

static void score_rows(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct scoring *scoring = context;
    for (uint64_t row = begin; row < end; row++)
        scoring->scores[row] = (float)score_row(scoring->table, scoring->query, row);
}

enum status_code search_table_load(struct bench *bench, struct search_table *table)
{
    float probe[MOST_DIM];
    make_query(&table->table, 0, probe);
    struct request load;
    TRY(bench_table_write(bench, &table->table, &load));
    load.args.load.options.search_copy = (struct optional){true, SEARCH_COPY_NONE};
    TRY(bench_engine_run(bench, table->engine, &load));
    TRY(bench_alloc(bench, MEMORY_HOST, table->table.rows * sizeof(float), &table->probe_scores));
    struct scoring scoring = {&table->table, probe, table->probe_scores};
    workers_run(bench->backend->workers, table->table.rows, ROWS_GRAIN, score_rows, &scoring);
    return STATUS_OK;
}

static uint64_t scores_offset(const struct search_run *run)
{
    return round_up((uint64_t)run->queries * run->k * sizeof(int64_t), 256);
}

static uint64_t counts_offset(const struct search_run *run)
{
    return scores_offset(run) + round_up((uint64_t)run->queries * run->k * sizeof(float), 256);
}

enum status_code search_run_open(struct bench *bench, const struct search_table *table,
                                 uint32_t queries, uint32_t k, float *vectors,
                                 struct search_run *run)
{
    const uint64_t dim = table->table.dim;
    *run = (struct search_run){table->engine, {.kind = REQUEST_TOPK}, queries, k, vectors, NULL, 0};
    if (!vectors) {
        TRY(bench_alloc(bench, MEMORY_HOST, queries * dim * sizeof(float), &run->vectors));
        for (uint32_t i = 0; i < queries; i++)
            make_query(&table->table, queries - 1 - i, run->vectors + i * dim);
    }
    struct topk_args *args = &run->request.args.topk;
    *args = (struct topk_args){
        .table.name = table->table.name,
        .k = k,
        .queries = {DTYPE_FLOAT32, MEMORY_DEVICE, 2, {queries, dim}, .data = NULL},
        .out = {NULL, counts_offset(run) + queries * sizeof(int32_t), MEMORY_DEVICE},
    };
    TRY(bench_upload(bench, run->vectors, queries * dim * sizeof(float), &args->queries.data));
    return bench_alloc(bench, MEMORY_DEVICE, args->out.bytes, &args->out.data);
}

enum status_code search_run_exclude_best(struct bench *bench, const struct search_table *table,
                                         uint32_t count, struct search_run *run)
{
    struct search_run best;
    TRY(search_run_open(bench, table, run->queries, count, run->vectors, &best));
    TRY(bench_engine_run(bench, run->engine, &best.request));
    void *ids = best.request.args.topk.out.data;
    const uint64_t total = (uint64_t)run->queries * count;
    run->exclusions = count;
    TRY(bench_download(bench, ids, total * sizeof(int64_t), &run->excluded));
    int64_t *offsets;
    TRY(bench_alloc(bench, MEMORY_HOST, (run->queries + 1) * sizeof *offsets, &offsets));
    for (uint32_t i = 0; i <= run->queries; i++)
        offsets[i] = (int64_t)i * count;
    run->request.args.topk.exclude = (struct id_lists){
        bench_device_tensor(DTYPE_INT64, ids, total),
        {DTYPE_INT64, MEMORY_HOST, 1, {run->queries + 1}, .data = offsets},
    };
    return STATUS_OK;
}

static enum status_code wake_engine(struct bench *bench, void *context)
{
    (void)bench;
    const struct search_run *run = context;
    bench_engine_wake(run->engine, REQUEST_TOPK);
    return STATUS_OK;
}

static enum status_code run_once(struct bench *bench, void *context)
{
    struct search_run *run = context;
    return bench_engine_run(bench, run->engine, &run->request);
}

enum status_code search_run_time(struct bench *bench, struct search_run *run, const char *note,
                                 double *median_us)
{
    char name[64];
    snprintf(name, sizeof name, "hotrow, %u x k %u%s", run->queries, run->k, note);
    const struct out_range out = run->request.args.topk.out;
    bench->ops->clear(bench->stream, out.data, out.bytes);
    TRY(bench->ops->wait(bench->stream, &bench->status));
    const struct bench_call call = {
        .prepare = wake_engine,
        .run = run_once,
        .context = run,
        .stream = inspect_topk_stream(run->engine->engine),
    };
    return bench_time(bench, BENCH_OURS, name, &call, median_us);
}

enum status_code search_run_fetch(struct bench *bench, const struct search_run *run,
                                  struct search_found *found)
{
    const struct out_range out = run->request.args.topk.out;
    const uint8_t *copy;
    TRY(bench_download(bench, out.data, out.bytes, &copy));
    *found =
        (struct search_found){(const int64_t *)copy, (const float *)(copy + scores_offset(run)),
                              (const int32_t *)(copy + counts_offset(run))};
    for (uint32_t i = 0; i < run->queries; i++)
        if (found->counts[i] != (int32_t)run->k)
            return bench_fail(bench, "query %u has %d rows, not %u", i, found->counts[i], run->k);
    return STATUS_OK;
}

static bool is_listed(const int64_t *ids, uint32_t count, int64_t id)
{
    bool listed = false;
    for (uint32_t i = 0; i < count; i++)
        listed |= ids[i] == id;
    return listed;
}

static bool is_allowed(const struct search_run *run, uint64_t query, int64_t id)
{
    return tag_filter_passes(run->request.args.topk.filter, bench_table_tags((uint64_t)id)) &&
           !(run->exclusions &&
             is_listed(run->excluded + query * run->exclusions, run->exclusions, id));
}

static enum status_code check_found(struct bench *bench, const struct bench_table *table,
                                    const struct search_run *run, struct search_found found)
{
    for (uint64_t i = 0; i < (uint64_t)run->queries * run->k; i++) {
        const uint64_t query = i / run->k;
        const int64_t id = found.ids[i];
        const float score = found.scores[i];
        if ((uint64_t)id >= table->rows || !is_allowed(run, query, id))
            return bench_fail(bench, "query %" PRIu64 " may not have row %" PRId64, query, id);
        const double right = score_row(table, run->vectors + query * table->dim, (uint64_t)id);
        if (!(fabs(score - right) <= tolerance(table)))
            return bench_fail(bench, "row %" PRId64 " scores %g, not %g", id, score, right);
        if (i % run->k > 0 && !(found.scores[i - 1] > score ||
                                (found.scores[i - 1] == score && found.ids[i - 1] < id)))
            return bench_fail(bench, "query %" PRIu64 " is out of order", query);
    }
    return STATUS_OK;
}

enum status_code search_run_check_found(struct bench *bench, const struct search_table *table,
                                        const struct search_run *run)
{
    struct search_found found;
    TRY(search_run_fetch(bench, run, &found));
    return check_found(bench, &table->table, run, found);
}

enum status_code search_run_check(struct bench *bench, const struct search_table *table,
                                  const struct search_run *run)
{
    struct search_found found;
    TRY(search_run_fetch(bench, run, &found));
    TRY(check_found(bench, &table->table, run, found));
    const uint64_t probe = run->queries - 1;
    const double cut = found.scores[(probe + 1) * run->k - 1] + tolerance(&table->table);
    for (int64_t id = 0; id < (int64_t)table->table.rows; id++)
        if (table->probe_scores[id] > cut && is_allowed(run, probe, id) &&
            !is_listed(found.ids + probe * run->k, run->k, id))
            return bench_fail(bench, "row %" PRId64 " is missing from the last query's", id);
    return STATUS_OK;
}
