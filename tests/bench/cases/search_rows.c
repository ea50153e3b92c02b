#include "tests/bench/cases/search_rows.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/random.h"

enum {
    MOST_DIM = 768,
    CENTRES = 4096,
    NORMALS = 1 << 16,
    NOISE_PARTS = 4,
    NOISES = 2048, /* for each part */
    GROUP = 8,
    HEADER_BYTES = 1024,
    PIECE_BYTES = 2 << 20,
    STEADY_SEARCHES = 20,
    CHECKED_ROWS = 20000,
};

#define FIRST_QUERY (UINT64_C(1) << 40) /* as a row */
#define FIRST_CENTRE (UINT64_C(1) << 41)
#define FIRST_NOISE (UINT64_C(1) << 42)

static float normals[NORMALS];
static float column_scales[MOST_DIM]; /* with random signs, which the rotation needs */

/* What clustered rows of one dim are sums of: scaled and rotated, and the centres moved too. */
static struct {
    uint32_t dim;
    float centres[CENTRES * MOST_DIM];
    float noises[NOISE_PARTS * NOISES * MOST_DIM];
} parts;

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

static void draw_part(uint64_t row, float weight, uint32_t dim, float *values)
{
    memset(values, 0, dim * sizeof *values);
    add_normals(row, weight, dim, values);
    for (uint32_t i = 0; i < dim; i++)
        values[i] *= column_scales[i];
    rotate(dim, values);
}

static void fill_parts(uint32_t dim)
{
    parts.dim = dim;
    for (size_t i = 0; i < CENTRES; i++) {
        draw_part(FIRST_CENTRE + i, 1, dim, parts.centres + i * dim);
        add_normals(FIRST_CENTRE - 1, 2 / sqrtf((float)dim), dim, parts.centres + i * dim);
    }
    for (size_t i = 0; i < (size_t)NOISE_PARTS * NOISES; i++)
        draw_part(FIRST_NOISE + i, 0.7F / sqrtf(NOISE_PARTS), dim, parts.noises + i * dim);
}

/* Returns its length. Loops go by GROUP values, so that the compiler vectorises them. */
static float draw_clustered(uint64_t row, size_t dim, float *restrict values)
{
    uint64_t bits = mix_u64(~row);
    memcpy(values, parts.centres + bits % CENTRES * dim, dim * sizeof *values);
    bits /= CENTRES;
    for (size_t part = 0; part < NOISE_PARTS; part++, bits /= NOISES) {
        const float *noise = parts.noises + (part * NOISES + bits % NOISES) * dim;
        for (size_t i = 0; i < dim; i += GROUP)
            for (size_t j = 0; j < GROUP; j++)
                values[i + j] += noise[i + j];
    }
    float squares[GROUP] = {0};
    for (size_t i = 0; i < dim; i += GROUP)
        for (size_t j = 0; j < GROUP; j++)
            squares[j] += values[i + j] * values[i + j];
    for (size_t j = 1; j < GROUP; j++)
        squares[0] += squares[j];
    return sqrtf(squares[0]);
}

static void draw_unrounded(const struct search_rows *rows, uint64_t row, float *restrict values)
{
    const size_t dim = rows->search.table.dim;
    const float offset = rows->offset;
    if (rows->tenth_equal && (row % 10 == 0 || row >= FIRST_QUERY))
        row = 0;
    if (!rows->clustered)
        add_normals(row, 1, dim, memset(values, 0, dim * sizeof *values));
    const float factor = rows->clustered ? 1 / draw_clustered(row, dim, values) : 1;
    for (size_t i = 0; i < dim; i += GROUP)
        for (size_t j = 0; j < GROUP; j++)
            values[i + j] = values[i + j] * factor + offset;
}

static struct row_format format_of(const struct search_rows *rows)
{
    return row_format_of(rows->search.table.row_type, rows->search.table.dim);
}

void search_rows_draw(const struct search_rows *rows, uint64_t row, float *values)
{
    float stored[MOST_DIM];
    draw_unrounded(rows, row, values);
    row_encode(format_of(rows), values, stored);
    row_decode(format_of(rows), stored, values);
}

const char *const search_rows_attribute_names[ATTRIBUTES] = {"category", "price", "brand",
                                                             "rating"};

double search_rows_attribute(int attribute, uint64_t row)
{
    const uint64_t bits = mix_u64(mix_u64(row) + (uint64_t)attribute);
    const double fraction = (double)(bits >> 48) * 0x1p-16;
    return attribute == CATEGORY ? (double)(bits % 100)
           : attribute == BRAND  ? (double)(bits % 1000)
                                 : (float)(fraction * (attribute == PRICE ? 1000 : 5));
}

static bool is_real(int attribute)
{
    return attribute == PRICE || attribute == RATING;
}

/* Where the file's attribute starts, after the header. */
static uint64_t offset_of(const struct search_rows *rows, int attribute)
{
    const struct bench_table *table = &rows->search.table;
    return table->rows * (format_of(rows).stride + table->sparse * sizeof(int64_t) +
                          (size_t)attribute * sizeof(float));
}

static void draw_attributes(const struct search_rows *rows, uint64_t row, uint8_t *data)
{
    for (int attribute = 0; attribute < ATTRIBUTES; attribute++) {
        void *column = data + offset_of(rows, attribute);
        if (is_real(attribute))
            ((float *)column)[row] = (float)search_rows_attribute(attribute, row);
        else
            ((int32_t *)column)[row] = (int32_t)search_rows_attribute(attribute, row);
    }
}

/* A safetensors file in memory: the header, the rows, and any ids and attributes. */
struct drawing {
    const struct search_rows *rows;
    uint8_t *mapped;
};

static void draw_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct drawing *job = context;
    const struct bench_table *table = &job->rows->search.table;
    const struct row_format format = format_of(job->rows);
    uint8_t *rows = job->mapped + HEADER_BYTES;
    uint8_t *first = rows + begin * format.stride;
    uint8_t *page = first - (uintptr_t)first % (uintptr_t)sysconf(_SC_PAGESIZE);
    const size_t bytes = (size_t)(rows + end * format.stride - page);
    /* Both calls only save time: one fault a piece, and no single thread left to unmap it all. */
    madvise(page, bytes, MADV_POPULATE_WRITE);
    for (uint64_t row = begin; row < end; row++) {
        float values[MOST_DIM];
        draw_unrounded(job->rows, row, values);
        row_encode(format, values, rows + row * format.stride);
        if (table->sparse)
            ((int64_t *)(rows + table->rows * format.stride))[row] = bench_table_id(table, row);
        if (job->rows->has_attributes)
            draw_attributes(job->rows, row, rows);
    }
    madvise(page, bytes, MADV_DONTNEED);
}

/* Adds a tensor with one value for each row to the header's text. */
static void add_column(const struct bench_table *table, const char *name, const char *dtype,
                       uint64_t start, uint64_t end, char *text)
{
    snprintf(text + strlen(text), HEADER_BYTES / 2 - strlen(text),
             ",\"%s\":{\"dtype\":\"%s\",\"shape\":[%" PRIu64 "],\"data_offsets\":[%" PRIu64
             ",%" PRIu64 "]}",
             name, dtype, table->rows, start, end);
}

static void write_header(const struct search_rows *rows, uint8_t *header)
{
    const struct bench_table *table = &rows->search.table;
    const uint64_t row_bytes = table->rows * format_of(rows).stride;
    const uint64_t length = HEADER_BYTES - sizeof length;
    char columns[HEADER_BYTES / 2] = "";
    char text[2 * HEADER_BYTES];
    if (table->sparse)
        add_column(table, "ids", "I64", row_bytes, offset_of(rows, 0), columns);
    for (int i = 0; rows->has_attributes && i < ATTRIBUTES; i++)
        add_column(table, search_rows_attribute_names[i], is_real(i) ? "F32" : "I32",
                   offset_of(rows, i), offset_of(rows, i + 1), columns);
    snprintf(text, sizeof text,
             "{\"rows\":{\"dtype\":\"%s\",\"shape\":[%" PRIu64 ",%u],\"data_offsets\":[0,%" PRIu64
             "]}%s}%*s",
             table->row_type == ROW_FLOAT16 ? "F16" : "F32", table->rows, table->dim, row_bytes,
             columns, HEADER_BYTES, "");
    memcpy(header, &length, sizeof length);
    memcpy(header + sizeof length, text, length);
}

static enum status_code load_through(struct bench *bench, const struct search_rows *rows, int file)
{
    const struct bench_table *table = &rows->search.table;
    const uint32_t stride = format_of(rows).stride;
    const size_t bytes = HEADER_BYTES + offset_of(rows, rows->has_attributes ? ATTRIBUTES : 0);
    struct drawing job = {rows, MAP_FAILED};
    if (ftruncate(file, (off_t)bytes) == 0)
        job.mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (job.mapped == MAP_FAILED)
        return bench_fail(bench, "cannot write a memory file: %s", strerror(errno));
    write_header(rows, job.mapped);
    workers_run(bench->backend->workers, table->rows, PIECE_BYTES / stride, draw_task, &job);
    munmap(job.mapped, bytes);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    struct request request = {.kind = REQUEST_LOAD};
    request.args.load = (struct load_args){.table = table->name,
                                           .file = {.path = path,
                                                    .trusted = true,
                                                    .tensor = "rows",
                                                    .ids_tensor = table->sparse ? "ids" : NULL},
                                           .options = {.row_type = {true, table->row_type},
                                                       .placement = {true, table->placement},
                                                       .search_copy = {true, rows->search_copy}}};
    request.args.load.options.host_rows = (struct optional){rows->host_rows > 0, rows->host_rows};
    if (rows->has_attributes)
        request.args.load.file.attributes = "category:int,price:float,brand:int,rating:float";
    return bench_engine_run(bench, &search_engine, &request);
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
    fill_constants();
    if (rows->clustered && parts.dim != rows->search.table.dim)
        fill_parts(rows->search.table.dim);
    const int file = memfd_create("hotrow-perf", MFD_CLOEXEC);
    if (file < 0)
        return bench_fail(bench, "cannot open a memory file: %s", strerror(errno));
    const enum status_code code = load_through(bench, rows, file);
    close(file);
    return code;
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

enum status_code search_rows_open_run(struct bench *bench, const struct search_rows *rows,
                                      uint64_t first, uint32_t queries, uint32_t k,
                                      struct search_run *run)
{
    const uint64_t dim = rows->search.table.dim;
    float *vectors;
    TRY(bench_alloc(bench, MEMORY_HOST, queries * dim * sizeof *vectors, &vectors));
    for (uint32_t i = 0; i < queries; i++)
        search_rows_draw(rows, FIRST_QUERY + first + i, vectors + i * dim);
    return search_run_open(bench, &rows->search, queries, k, vectors, run);
}

enum status_code search_rows_settle(struct bench *bench, const struct search_rows *rows,
                                    struct search_run *run)
{
    const bool may_have_copy = rows->search_copy != SEARCH_COPY_NONE;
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
    TRY(search_rows_open_run(bench, rows, 0, queries, K, run));
    run->request.args.topk.metric = metric;
    TRY(search_rows_settle(bench, rows, run));
    TRY(search_rows_describe(bench, rows, &info));
    snprintf(note, sizeof note, ", %s, %s, copy %s", rows->search.table.name, metrics[metric],
             search_copy_names[info.search_copy]);
    TRY(search_run_time(bench, run, note, time));
    return check(bench, rows, run);
}
