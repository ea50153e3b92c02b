#include "tests/support/kernels/search_case.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/limits.h"
#include "tests/support/kernels/search_reference.h"

enum {
    WHOLE_BIAS = -8,
    GUARD_BYTES = 8,
};

/* A host image of one allocation that kernels reach, so that a run needs one copy each way. */
struct image {
    uint8_t *host;
    uint8_t *device;
    size_t used;
};

static void *host_zeroed(size_t count, size_t size)
{
    return memset(device_alloc(MEMORY_HOST, count * size), 0, count * size);
}

static float draw(bool whole, uint64_t *seed)
{
    return whole ? (float)((int)random_below(seed, 16) + WHOLE_BIAS) : random_float(seed);
}

/* Quantising would spread whole numbers over all codes, at a scale that is not exact. */
static void encode(const struct search_case *test, uint64_t position, const float *values)
{
    const struct row_format format = test->job.format;
    uint8_t *row = test->rows + position * format.stride;
    if (!test->whole || !row_has_integer_codes(format.type)) {
        row_encode(format, values, row);
        return;
    }
    const unsigned bits = row_element_bits(format.type);
    const struct row_scale scale = {1, WHOLE_BIAS};
    memset(row, 0, format.stride);
    for (uint32_t i = 0; i < format.dim; i++)
        row[i * bits / 8] |= (uint8_t)((unsigned)(values[i] - WHOLE_BIAS) << i * bits % 8);
    memcpy(row + format.stride - sizeof scale, &scale, sizeof scale);
}

static void fill_rows(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct search_case *test = context;
    float values[LIMIT_DIM];
    for (uint64_t row = begin; row < end; row++) {
        uint64_t seed = mix_u64(test->seed + row);
        for (uint32_t i = 0; i < test->job.format.dim; i++)
            values[i] = draw(test->whole, &seed);
        encode(test, row, values);
    }
}

uint32_t search_case_scale(uint32_t full, uint32_t small)
{
    if (suite_is_small())
        return small;
    return strcmp(suite_backend_name(), "cpu") == 0 ? (uint32_t)max_u64(full / 5, small) : full;
}

struct search_case search_case_open(struct search_shape shape)
{
    const struct row_format format = row_format_of(shape.type, shape.dim);
    struct search_case test = {
        .job = {.format = format, .row_count = shape.rows, .query_count = shape.queries},
        .queries = host_zeroed(shape.queries, sizeof(struct search_query)),
        .rows = host_zeroed(shape.rows, format.stride),
        .vectors = host_zeroed((size_t)shape.queries * shape.dim, sizeof(float)),
        .whole = shape.whole,
        .seed = mix_u64((uint64_t)shape.rows << 32 ^ shape.dim << 12 ^ shape.queries),
    };
    test.job.rows = test.rows;
    test.job.queries = test.queries;
    workers_run(suite_backend()->workers, shape.rows, divide_up(65536, shape.dim), fill_rows,
                &test);
    for (size_t i = 0; i < (size_t)shape.queries * shape.dim; i++)
        test.vectors[i] = draw(shape.whole, &test.seed);
    for (size_t i = 0; i < shape.queries; i++)
        test.queries[i] = (struct search_query){
            .vector = test.vectors + i * shape.dim, .k = shape.k, .threshold = NAN};
    return test;
}

void search_case_put(struct search_case *test, uint32_t row, const float *values)
{
    encode(test, row, values);
    test->uploaded = NULL;
}

void search_case_aim(struct search_case *test, uint32_t query, uint32_t row)
{
    const struct row_format format = test->job.format;
    row_decode(format, test->rows + (size_t)row * format.stride,
               test->vectors + (size_t)query * format.dim);
}

uint32_t *search_case_skip(struct search_case *test)
{
    uint32_t *skip = host_zeroed(bitmap_words(test->job.row_count), sizeof *skip);
    test->job.skip = skip;
    return skip;
}

uint64_t *search_case_tags(struct search_case *test)
{
    uint64_t *tags = host_zeroed(test->job.row_count, sizeof *tags);
    test->job.tags = tags;
    return tags;
}

int64_t *search_case_list(struct row_list *list, uint64_t count)
{
    int64_t *numbers = host_zeroed(count, sizeof *numbers);
    *list = (struct row_list){numbers, count};
    return numbers;
}

/* The queries, with the metric's own threshold for none. */
static struct search_query *resolve_queries(const struct search_case *test)
{
    struct search_query *queries = host_zeroed(test->job.query_count, sizeof *queries);
    for (uint32_t i = 0; i < test->job.query_count; i++) {
        queries[i] = test->queries[i];
        if (isnan(queries[i].threshold))
            queries[i].threshold = test->job.metric == METRIC_L2 ? INFINITY : -INFINITY;
    }
    return queries;
}

/* Aligned to the element and no further, as a client's tensor may be. */
static void *place(struct image *image, const void *data, size_t count, size_t size)
{
    const size_t offset = round_up(image->used, size);
    if (data && count > 0)
        memcpy(image->host + offset, data, count * size);
    image->used = offset + count * size + GUARD_BYTES;
    return image->device + offset;
}

/* A list that a query shares with the one before it stays shared. */
static void place_list(struct image *image, struct row_list *list, struct row_list last[2])
{
    if (list->numbers != last[0].numbers || list->count != last[0].count) {
        last[0] = *list;
        last[1] = (struct row_list){place(image, list->numbers, list->count, 8), list->count};
    }
    *list = last[1];
}

static struct image upload_queries(const struct search_case *test, struct search_query *queries)
{
    const struct search_job *job = &test->job;
    size_t bytes = 0;
    for (uint32_t i = 0; i < job->query_count; i++)
        bytes += 4 * search_reference_values(job, i) + 12 * (size_t)queries[i].k + 128 +
                 8 * (queries[i].exclude.count + queries[i].candidates.count);
    struct image image = {device_alloc(MEMORY_HOST, bytes),
                          device_alloc(test->pinned ? MEMORY_PINNED : MEMORY_DEVICE, bytes), 0};
    struct row_list exclude[2] = {0};
    struct row_list candidates[2] = {0};
    for (struct search_query *query = queries; query < queries + job->query_count; query++) {
        query->vector =
            place(&image, query->vector, search_reference_values(job, (uint32_t)(query - queries)),
                  sizeof(float));
        place_list(&image, &query->exclude, exclude);
        place_list(&image, &query->candidates, candidates);
        query->numbers = place(&image, NULL, query->k, sizeof(int64_t));
        query->scores = place(&image, NULL, query->k, sizeof(float));
        query->count = place(&image, NULL, 1, sizeof(int32_t));
    }
    device_ops()->copy(device_stream(), image.device, image.host, image.used);
    return image;
}

/* Takes a result out of the image, and leaves the poison that was there before. */
static void *take(struct image after, const void *device, size_t bytes)
{
    uint8_t *found = after.host + ((const uint8_t *)device - after.device);
    void *result = memcpy(device_alloc(MEMORY_HOST, bytes), found, bytes);
    memset(found, DEVICE_POISON, bytes);
    return result;
}

static void download_results(struct search_case *test, const struct search_query *placed,
                             struct image before)
{
    struct image after = before;
    after.host = device_download(before.device, before.used);
    for (uint32_t i = 0; i < test->job.query_count; i++) {
        test->queries[i].numbers = take(after, placed[i].numbers, placed[i].k * sizeof(int64_t));
        test->queries[i].scores = take(after, placed[i].scores, placed[i].k * sizeof(float));
        test->queries[i].count = take(after, placed[i].count, sizeof(int32_t));
    }
    ck_assert_msg(memcmp(before.host, after.host, before.used) == 0,
                  "the search wrote to its inputs, or beside its results");
}

static const struct value_column *upload_columns(const struct search_case *test)
{
    const size_t rows = test->job.row_count;
    struct value_column *columns = host_zeroed(test->column_count, sizeof *columns);
    for (uint32_t i = 0; i < test->column_count; i++) {
        const struct value_column given = test->job.columns[i];
        columns[i].type = given.type;
        columns[i].values =
            device_upload(given.values, rows * (given.type == ATTRIBUTE_INT ? 8 : 4));
        columns[i].present = given.present ? device_upload(given.present, rows) : NULL;
    }
    return columns;
}

static int compare_by_id(const void *left, const void *right, void *context)
{
    const struct search_job *job = context;
    const int64_t a = search_reference_id(job, *(const int64_t *)left);
    const int64_t b = search_reference_id(job, *(const int64_t *)right);
    return (a > b) - (a < b);
}

static void order_ties(struct search_job *job, const struct search_query *query)
{
    for (int32_t first = 0, next = 1; first < *query->count; first = next++) {
        while (next < *query->count && query->scores[next] == query->scores[first])
            next++;
        qsort_r(query->numbers + first, (size_t)(next - first), sizeof *query->numbers,
                compare_by_id, job);
    }
}

struct narrow_copy search_case_copy(const struct search_case *test, uint32_t bits, float offset)
{
    const struct row_format format = test->job.format;
    const size_t axis_bytes = round_up(format.dim, 8) * sizeof(double);
    double *axis = memset(device_alloc(MEMORY_HOST, axis_bytes), 0, axis_bytes);
    for (uint32_t i = 0; i < format.dim; i++)
        axis[i] = 1 / sqrt(format.dim);
    struct narrow_job job = {
        .copy = {.format = narrow_format_of(bits, format.dim),
                 .row_count = test->job.first + test->job.row_count,
                 .axis = device_upload(axis, axis_bytes),
                 .centre = offset * sqrtf((float)format.dim)},
        .format = format,
        .rows = device_upload(test->rows, (size_t)test->job.row_count * format.stride),
        .rows_are_listed = true,
        .first = test->job.first,
        .count = test->job.row_count};
    job.copy.tiles = device_alloc(MEMORY_DEVICE, narrow_bytes(job.copy.format, job.copy.row_count));
    device_ops()->narrow_rows(device_stream(), &job);
    device_wait();
    return job.copy;
}

int64_t search_case_run(struct search_case *test, enum metric metric)
{
    test->job.metric = metric;
    struct search_job job = test->job;
    if (!test->uploaded)
        test->uploaded = device_upload(test->rows, (size_t)job.row_count * job.format.stride);
    job.rows = test->uploaded;
    if (job.skip)
        job.skip = device_upload(job.skip, bitmap_words(job.row_count) * sizeof *job.skip);
    if (job.tags)
        job.tags = device_upload(job.tags, job.row_count * sizeof *job.tags);
    if (job.ids)
        job.ids = device_upload(job.ids, job.row_count * sizeof *job.ids);
    if (job.columns)
        job.columns = upload_columns(test);
    struct search_query *queries = resolve_queries(test);
    const struct image image = upload_queries(test, queries);
    int64_t nan_query = INT64_MIN;
    job.queries = queries;
    job.nan_query = &nan_query;
    const size_t scratch_bytes = device_ops()->search_scratch(suite_backend(), &job);
    uint8_t *scratch = device_alloc(MEMORY_DEVICE, scratch_bytes + GUARD_BYTES);
    job.scratch = scratch;
    device_ops()->search(device_stream(), &job);
    download_results(test, queries, image);
    const uint8_t *guard = device_download(scratch + scratch_bytes, GUARD_BYTES);
    ck_assert_mem_eq(guard, device_alloc(MEMORY_HOST, GUARD_BYTES), GUARD_BYTES);
    for (uint32_t i = 0; job.ids && nan_query < 0 && i < job.query_count; i++)
        order_ties(&test->job, &test->queries[i]);
    return nan_query;
}

void search_case_check(struct search_case *test, enum metric metric)
{
    ck_assert_int_eq(search_case_run(test, metric), -1);
    struct search_job job = test->job;
    job.queries = resolve_queries(test);
    struct status status;
    ASSERT_OK(search_reference_check(&job, test->whole && metric != METRIC_COSINE,
                                     suite_backend()->workers, &status),
              &status);
}

void search_case_check_metrics(struct search_case *test)
{
    for (enum metric metric = METRIC_DOT; metric <= METRIC_L2; metric++)
        search_case_check(test, metric);
}
