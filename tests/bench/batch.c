#include "tests/bench/batch.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "common/base/half.h"
#include "tests/support/random.h"

enum {
    DRAW_GRAIN_IDS = 8192,
    CHECK_GRAIN_ROWS = 256,
};

static uint64_t output_rows(const struct batch *batch)
{
    return (uint64_t)batch->feature_count * batch->samples;
}

/* Where the ids of one of those rows start. */
static uint64_t first_id(const struct batch *batch, uint64_t output_row)
{
    const struct floor_feature *feature = &batch->floors[output_row / batch->samples];
    return (uint64_t)(feature->ids - batch->device_ids) +
           output_row % batch->samples * feature->bag;
}

void batch_draw_uniform(const struct batch *batch, uint32_t feature, uint64_t serial, int64_t *rows)
{
    uint64_t state = mix_u64(serial * FLOOR_FEATURES + feature);
    for (uint32_t i = 0; i < batch->features[feature].bag; i++)
        rows[i] = (int64_t)random_below(&state, batch->features[feature].table->rows);
}

static enum status_code upload_offsets(struct bench *bench, const struct batch *batch, uint32_t bag,
                                       struct tensor *tensor)
{
    const uint64_t count = (uint64_t)batch->samples + 1;
    int64_t *offsets;
    TRY(bench_alloc(bench, MEMORY_HOST, count * sizeof *offsets, &offsets));
    for (uint64_t i = 0; i < count; i++)
        offsets[i] = (int64_t)(i * bag);
    *tensor = bench_device_tensor(DTYPE_INT64, NULL, count);
    return bench_upload(bench, offsets, count * sizeof *offsets, &tensor->data);
}

enum status_code batch_open(struct bench *bench, struct batch *batch)
{
    batch->id_count = 0;
    for (uint32_t i = 0; i < batch->feature_count; i++)
        batch->id_count += (uint64_t)batch->samples * batch->features[i].bag;
    TRY(bench_alloc(bench, MEMORY_PINNED, 2 * batch->id_count * sizeof(int64_t), &batch->rows));
    batch->ids = batch->rows + batch->id_count;
    TRY(bench_alloc(bench, MEMORY_DEVICE, batch->id_count * sizeof(int64_t), &batch->device_ids));
    TRY(bench_alloc(bench, MEMORY_DEVICE, output_rows(batch) * FLOOR_ROW_BYTES, &batch->out));

    int64_t *ids = batch->device_ids;
    for (uint32_t i = 0; i < batch->feature_count; i++) {
        const struct batch_feature *feature = &batch->features[i];
        const uint64_t count = (uint64_t)batch->samples * feature->bag;
        batch->floors[i] = (struct floor_feature){
            .ids = ids,
            .out = batch->out + FLOOR_ROW_BYTES * i * batch->samples,
            .out_rows = batch->samples,
            .bag = feature->bag,
            .float8 = feature->table->row_type == ROW_FLOAT8,
        };
        batch->arguments[i] = (struct feature_args){
            .table.name = feature->table->name,
            .ids = bench_device_tensor(DTYPE_INT64, ids, count),
            .pooling = batch->pooled ? POOLING_SUM : POOLING_NONE,
        };
        if (batch->pooled)
            TRY(upload_offsets(bench, batch, feature->bag, &batch->arguments[i].offsets));
        ids += count;
    }
    return STATUS_OK;
}

static void draw_rows(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    const struct batch *batch = context;
    (void)slot;
    for (uint64_t output_row = begin; output_row < end; output_row++) {
        const uint32_t feature = (uint32_t)(output_row / batch->samples);
        const uint64_t first = first_id(batch, output_row);
        batch->draw(batch, feature, batch->serial + output_row % batch->samples,
                    batch->rows + first);
        for (uint64_t i = first; i < first + batch->features[feature].bag; i++)
            batch->ids[i] =
                bench_table_id(batch->features[feature].table, (uint64_t)batch->rows[i]);
    }
}

enum status_code batch_refresh(struct bench *bench, void *context)
{
    struct batch *batch = context;
    const uint64_t grain = divide_up(DRAW_GRAIN_IDS * output_rows(batch), batch->id_count);
    workers_run(bench->backend->workers, output_rows(batch), grain, draw_rows, batch);
    batch->serial += batch->samples;
    TRY(bench_copy(bench, batch->device_ids, batch->ids, batch->id_count * sizeof(int64_t)));
    if (batch->engine->engine)
        bench_engine_wake(batch->engine, REQUEST_LOOKUP);
    return STATUS_OK;
}

struct request batch_request(const struct batch *batch)
{
    const struct lookup_args lookup = {
        .features = batch->arguments,
        .feature_count = batch->feature_count,
        .dtype = DTYPE_FLOAT16,
        .out = {batch->out, output_rows(batch) * FLOOR_ROW_BYTES, MEMORY_DEVICE},
    };
    return (struct request){.kind = REQUEST_LOOKUP, .args.lookup = lookup};
}

enum status_code batch_lookup(struct bench *bench, void *context)
{
    const struct batch *batch = context;
    struct request request = batch_request(batch);
    return bench_engine_run(bench, batch->engine, &request);
}

static void expected_row(const struct batch *batch, uint64_t output_row, uint16_t *expected)
{
    const struct batch_feature *feature = &batch->features[output_row / batch->samples];
    const int64_t *rows = batch->rows + first_id(batch, output_row);
    float sums[FLOOR_DIM] = {0};
    for (uint32_t i = 0; i < feature->bag; i++) {
        float values[FLOOR_DIM];
        bench_table_row(feature->table, (uint64_t)rows[i], values);
        if (row_is_quantised(feature->table->row_type)) {
            const struct row_format format = row_format_of(feature->table->row_type, FLOOR_DIM);
            uint8_t stored[FLOOR_ROW_BYTES];
            row_encode(format, values, stored);
            row_decode(format, stored, values);
        }
        for (int column = 0; column < FLOOR_DIM; column++)
            sums[column] += values[column];
    }
    for (int column = 0; column < FLOOR_DIM; column++)
        expected[column] = float16_narrow(sums[column]);
}

struct check {
    const struct batch *batch;
    const uint8_t *out;
    _Atomic uint64_t wrong;
    _Atomic uint64_t example;
};

static void check_rows(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    struct check *check = context;
    (void)slot;
    for (uint64_t output_row = begin; output_row < end; output_row++) {
        uint16_t expected[FLOOR_DIM];
        expected_row(check->batch, output_row, expected);
        if (memcmp(expected, check->out + output_row * FLOOR_ROW_BYTES, FLOOR_ROW_BYTES) != 0 &&
            check->wrong++ == 0)
            check->example = output_row;
    }
}

enum status_code batch_check(struct bench *bench, const struct batch *batch)
{
    const size_t bytes = output_rows(batch) * FLOOR_ROW_BYTES;
    uint8_t *out = malloc(bytes);
    if (!out)
        return status_fail(&bench->status, STATUS_OUT_OF_MEMORY, "cannot allocate %zu bytes",
                           bytes);
    struct check check = {.batch = batch, .out = out};
    const enum status_code code = bench_copy(bench, out, batch->out, bytes);
    if (code == STATUS_OK)
        workers_run(bench->backend->workers, output_rows(batch), CHECK_GRAIN_ROWS, check_rows,
                    &check);
    free(out);
    if (check.wrong == 0)
        return code;
    const uint64_t example = check.example;
    return bench_fail(bench,
                      "%" PRIu64 " of %" PRIu64 " output rows are wrong, such as row %" PRIu64
                      " of feature %" PRIu64 ", whose first id is %" PRId64,
                      (uint64_t)check.wrong, output_rows(batch), example % batch->samples,
                      example / batch->samples, batch->ids[first_id(batch, example)]);
}

enum status_code batch_time_engine(struct bench *bench, struct batch *batch, double *median_us)
{
    const struct bench_call call = {
        .prepare = batch_refresh,
        .run = batch_lookup,
        .context = batch,
        .stream = inspect_lookup_stream(batch->engine->engine),
    };
    TRY(bench_time(bench, BENCH_OURS, "lookup", &call, median_us));
    return batch_check(bench, batch);
}

static enum status_code run_floor(struct bench *bench, void *context)
{
    const struct batch *batch = context;
    if (batch->pooled)
        floor_bags(bench, batch->floors, batch->feature_count);
    else
        floor_gather(bench, batch->floors);
    return STATUS_OK;
}

enum status_code batch_time_floor(struct bench *bench, struct batch *batch, const char *name,
                                  double *median_us)
{
    for (uint32_t i = 0; i < batch->feature_count; i++)
        batch->floors[i].rows = batch->features[i].floor_rows;
    const struct bench_call call = {.prepare = batch_refresh, .run = run_floor, .context = batch};
    TRY(bench_time(bench, BENCH_FLOOR, name, &call, median_us));
    if (batch_check(bench, batch) != STATUS_OK)
        return status_prefix(&bench->status, "%s: ", name);
    return STATUS_OK;
}

enum status_code batch_host_rows(struct bench *bench, const struct bench_engine *engine,
                                 const struct bench_table *table, const void **rows)
{
    *rows = inspect_host_rows(engine->engine, table->name);
    return *rows ? STATUS_OK : bench_fail(bench, "table \"%s\" has no host rows", table->name);
}
