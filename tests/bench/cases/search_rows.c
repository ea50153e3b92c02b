#include "tests/bench/cases/search_rows.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "kernels/query.h"
#include "tests/support/random.h"

enum {
    MOST_DIM = 768,
    CENTRES = 4096,
    NORMALS = 1 << 16,
    BATCH_VALUES = 1 << 22,
    STEADY_SEARCHES = 20,
    CHECKED_ROWS = 20000,
};

#define FIRST_QUERY (UINT64_C(1) << 40) /* as a row */
#define FIRST_CENTRE (UINT64_C(1) << 41)

static float normals[NORMALS];
static float column_scales[MOST_DIM]; /* with random signs, which the rotation needs */

static void fill_constants(void)
{
    uint64_t seed = 1;
    for (int i = 0; i < NORMALS; i++)
        normals[i] = (float)(sqrt(-2 * log((i + 0.5) / NORMALS)) * cos(M_PI * random_float(&seed)));
    for (int i = 0; i < MOST_DIM; i++)
        column_scales[i] = (random_below(&seed, 2) ? 1.0F : -1.0F) / sqrtf((float)i + 1);
}

static void add_normals(uint64_t row, float weight, uint32_t dim, float *values)
{
    uint64_t seed = mix_u64(row);
    for (uint32_t i = 0; i < dim; i += 4) {
        const uint64_t bits = random_next(&seed);
        for (uint32_t j = 0; j < 4; j++)
            values[i + j] += weight * normals[(bits >> 16 * j) % NORMALS];
    }
}

/* A Hadamard transform over the largest power of two that divides dim, with the odd rest as the
 * fastest index, so that the long first columns are spread over all. */
static void rotate(uint32_t dim, float *values)
{
    const uint32_t size = dim & -dim;
    for (uint32_t half = dim / size; half < dim; half *= 2) {
        for (uint32_t first = 0; first < dim; first += 2 * half) {
            for (uint32_t i = first; i < first + half; i++) {
                const float a = values[i];
                values[i] = (a + values[i + half]) * (float)M_SQRT1_2;
                values[i + half] = (a - values[i + half]) * (float)M_SQRT1_2;
            }
        }
    }
}

void search_rows_draw(const struct search_rows *rows, uint64_t row, float *values)
{
    const uint32_t dim = rows->search.table.dim;
    if (rows->tenth_equal && (row % 10 == 0 || row >= FIRST_QUERY))
        row = 0;
    memset(values, 0, dim * sizeof *values);
    add_normals(row, rows->clustered ? 0.7F : 1, dim, values);
    float factor = 1;
    if (rows->clustered) {
        add_normals(FIRST_CENTRE + mix_u64(~row) % CENTRES, 1, dim, values);
        for (uint32_t i = 0; i < dim; i++)
            values[i] *= column_scales[i];
        rotate(dim, values);
        add_normals(FIRST_CENTRE - 1, 2 / sqrtf((float)dim), dim, values);
        float square = 0;
        for (uint32_t i = 0; i < dim; i++)
            square += values[i] * values[i];
        factor = 1 / sqrtf(square);
    }
    for (uint32_t i = 0; i < dim; i++)
        values[i] = query_round(rows->search.table.row_type, values[i] * factor + rows->offset);
}

struct drawing {
    const struct search_rows *rows;
    uint64_t first;
    int64_t *ids;
    float *values;
};

static void draw_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct drawing *job = context;
    const struct bench_table *table = &job->rows->search.table;
    for (uint64_t i = begin; i < end; i++) {
        job->ids[i] = bench_table_id(table, job->first + i);
        search_rows_draw(job->rows, job->first + i, job->values + i * table->dim);
    }
}

struct request search_rows_update(const struct search_rows *rows, int64_t *ids, float *values,
                                  uint64_t count)
{
    const struct bench_table *table = &rows->search.table;
    return (struct request){
        .kind = REQUEST_UPDATE,
        .session = search_engine.session,
        .args.write = {
            .table.name = table->name,
            .ids = {.dtype = DTYPE_INT64, .rank = 1, .shape = {count}, .data = ids},
            .values = {
                .dtype = DTYPE_FLOAT32, .rank = 2, .shape = {count, table->dim}, .data = values}}};
}

enum status_code search_rows_load(struct bench *bench, const struct search_rows *rows)
{
    const struct bench_table *table = &rows->search.table;
    const uint64_t batch = min_u64(BATCH_VALUES / table->dim, table->rows);
    struct request request = {.kind = REQUEST_CREATE};
    request.args.create =
        (struct create_args){.table = table->name,
                             .dim = table->dim,
                             .rows = {!table->sparse, table->sparse ? 0 : table->rows},
                             .sparse = table->sparse,
                             .options = {.row_type = {true, table->row_type},
                                         .placement = {true, table->placement},
                                         .search_copy = {true, rows->search_copy}}};
    TRY(bench_engine_run(bench, &search_engine, &request));
    struct drawing job = {.rows = rows};
    TRY(bench_alloc(bench, MEMORY_HOST, batch * sizeof *job.ids, &job.ids));
    TRY(bench_alloc(bench, MEMORY_HOST, batch * table->dim * sizeof(float), &job.values));
    fill_constants();
    for (; job.first < table->rows; job.first += batch) {
        const uint64_t count = min_u64(batch, table->rows - job.first);
        workers_run(bench->backend->workers, count, 256, draw_task, &job);
        request = search_rows_update(rows, job.ids, job.values, count);
        TRY(bench_engine_run(bench, &search_engine, &request));
    }
    return STATUS_OK;
}

enum status_code search_rows_drop(struct bench *bench, const struct search_rows *rows)
{
    struct request request = {.kind = REQUEST_DROP};
    request.args.write.table.name = rows->search.table.name;
    return bench_engine_run(bench, &search_engine, &request);
}

enum status_code search_rows_describe(struct bench *bench, const struct search_rows *rows,
                                      struct table_info *info)
{
    struct engine_stats stats;
    TRY(bench_engine_stats(bench, &search_engine, &stats));
    for (size_t i = 0; i < stats.table_count; i++) {
        *info = stats.tables[i];
        if (strcmp(info->name, rows->search.table.name) == 0)
            return STATUS_OK;
    }
    return bench_fail(bench, "the table has gone");
}

static enum status_code open_run(struct bench *bench, const struct search_rows *rows,
                                 uint32_t queries, enum metric metric, struct search_run *run)
{
    const uint64_t dim = rows->search.table.dim;
    float *vectors;
    TRY(bench_alloc(bench, MEMORY_HOST, queries * dim * sizeof *vectors, &vectors));
    for (uint32_t i = 0; i < queries; i++)
        search_rows_draw(rows, FIRST_QUERY + i, vectors + i * dim);
    TRY(search_run_open(bench, &rows->search, queries, K, vectors, run));
    run->request.args.topk.metric = metric;
    return STATUS_OK;
}

enum status_code search_rows_settle(struct bench *bench, const struct search_rows *rows,
                                    struct search_run *run)
{
    const bool may_have_copy = bench->ops->narrow_rows && rows->search_copy != SEARCH_COPY_NONE;
    uint64_t bytes = 0;
    for (int steady = 0; may_have_copy && steady < (bench->small ? 2 : STEADY_SEARCHES);) {
        struct table_info info;
        TRY(bench_engine_run(bench, &search_engine, &run->request));
        TRY(search_rows_describe(bench, rows, &info));
        const bool builds = info.search_copy_rows > 0 && info.search_copy_rows < info.rows;
        steady = builds || info.search_copy_bytes != bytes ? 0 : steady + 1;
        bytes = info.search_copy_bytes;
    }
    return STATUS_OK;
}

/* The score, negated for l2. */
static double ordered_score(const struct search_rows *rows, enum metric metric, const float *query,
                            uint64_t row)
{
    float values[MOST_DIM];
    double product = 0;
    double squares[2] = {0};
    search_rows_draw(rows, row, values);
    for (uint32_t i = 0; i < rows->search.table.dim; i++) {
        product += (double)query[i] * values[i];
        squares[0] += (double)query[i] * query[i];
        squares[1] += (double)values[i] * values[i];
    }
    if (metric == METRIC_L2)
        return 2 * product - squares[0] - squares[1];
    return metric == METRIC_DOT ? product : product / sqrt(squares[0] * squares[1]);
}

static double tolerance(double score)
{
    return 1e-5 * (1 + fabs(score));
}

/* Of the first query. The ids of a sparse table do not tell their rows, so it goes by the rows. */
static enum status_code check(struct bench *bench, const struct search_rows *rows,
                              const struct search_run *run)
{
    const struct bench_table *table = &rows->search.table;
    const enum metric metric = run->request.args.topk.metric;
    const double sign = metric == METRIC_L2 ? -1 : 1;
    struct search_found found;
    TRY(search_run_fetch(bench, run, &found));
    for (uint32_t i = 0; i < K; i++) {
        const double score = sign * found.scores[i];
        if (!table->sparse &&
            !(fabs(score - ordered_score(rows, metric, run->vectors, (uint64_t)found.ids[i])) <=
              tolerance(score)))
            return bench_fail(bench, "id %" PRId64 " has the wrong score", found.ids[i]);
        if (i > 0 && (score > sign * found.scores[i - 1] ||
                      (found.scores[i] == found.scores[i - 1] && found.ids[i] <= found.ids[i - 1])))
            return bench_fail(bench, "place %u is out of order", i);
    }
    for (uint64_t row = 0; row < min_u64(table->rows, CHECKED_ROWS); row++) {
        const int64_t id = bench_table_id(table, row);
        const double score = ordered_score(rows, metric, run->vectors, row);
        const bool wins_tie = rows->tenth_equal && row % 10 == 0 && id < found.ids[K - 1];
        bool listed = false;
        for (uint32_t i = 0; i < K; i++)
            listed |= found.ids[i] == id;
        if (!listed && (wins_tie || score - tolerance(score) > sign * found.scores[K - 1]))
            return bench_fail(bench, "id %" PRId64 " is missing", id);
    }
    return STATUS_OK;
}

enum status_code search_rows_time(struct bench *bench, const struct search_rows *rows,
                                  uint32_t queries, enum metric metric, struct search_run *run,
                                  double *time)
{
    static const char *const metrics[] = {"dot", "cosine", "l2"};
    struct table_info info;
    char note[NAME_BYTES];
    TRY(open_run(bench, rows, queries, metric, run));
    TRY(search_rows_settle(bench, rows, run));
    TRY(search_rows_describe(bench, rows, &info));
    snprintf(note, sizeof note, ", %s, %s, copy %s", rows->search.table.name, metrics[metric],
             search_copy_names[info.search_copy]);
    TRY(search_run_time(bench, run, note, time));
    return check(bench, rows, run);
}
