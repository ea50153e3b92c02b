#include "tests/support/engine/topk_model.h"

#include <string.h>

enum {
    CACHE_ROWS = 64,
};

void topk_add_fixtures(TCase *tests)
{
    tcase_add_checked_fixture(tests, device_setup, device_teardown);
    tcase_add_checked_fixture(tests, fixture_setup, fixture_teardown);
}

void topk_model_init(struct topk_model *model)
{
    model->name = model->name ? model->name : "t";
    model->format = row_format_of(model->type, model->dim);
    model->stored = fixture_alloc(model->rows, model->format.stride);
    model->tags = fixture_alloc(model->rows, sizeof *model->tags);
    model->absent = fixture_alloc(bitmap_words(model->rows), sizeof *model->absent);
    model->lives = fixture_alloc(model->rows, sizeof *model->lives);
}

void topk_model_open(struct topk_model *model, const float *values)
{
    const struct table_options options = {
        .row_type = given(model->type),
        .placement = given(model->kind & TOPK_CACHED ? PLACEMENT_CACHED : PLACEMENT_RESIDENT),
        .cache_rows = {model->kind & TOPK_CACHED, CACHE_ROWS},
        .host_rows = {model->kind & TOPK_ON_DISK, UINT64_C(2) * CACHE_ROWS},
    };
    topk_model_init(model);
    fixture_create(model->name, model->kind & TOPK_SPARSE ? 0 : model->rows, model->dim, options);
    topk_model_apply(
        model, topk_model_update(model, topk_model_rows(0, 1, model->rows), model->rows, values));
}

struct topk_model topk_model_copy(const struct topk_model *model)
{
    struct topk_model copy = *model;
    topk_model_init(&copy);
    memcpy(copy.stored, model->stored, (size_t)model->rows * model->format.stride);
    memcpy(copy.tags, model->tags, model->rows * sizeof *copy.tags);
    memcpy(copy.absent, model->absent, bitmap_words(model->rows) * sizeof *copy.absent);
    memcpy(copy.lives, model->lives, model->rows * sizeof *copy.lives);
    return copy;
}

int64_t topk_model_id(const struct topk_model *model, uint64_t row)
{
    return (int64_t)(model->kind & TOPK_SPARSE ? ~(row << 32 | (model->lives[row] + 1)) : row);
}

float *topk_model_draw(struct topk_model *model, uint64_t count)
{
    float *values = fixture_alloc(count * model->dim, sizeof *values);
    for (uint64_t i = 0; i < count * model->dim; i++)
        values[i] =
            model->whole ? (float)random_below(&model->seed, 16) - 8 : random_float(&model->seed);
    return values;
}

uint64_t *topk_model_rows(uint64_t first, uint64_t step, uint64_t count)
{
    uint64_t *rows = fixture_alloc(count, sizeof *rows);
    for (uint64_t i = 0; i < count; i++)
        rows[i] = first + i * step;
    return rows;
}

static struct request *write_of(const struct topk_model *model, enum request_kind kind,
                                const uint64_t *rows, uint64_t count)
{
    struct request *request = fixture_alloc(1, sizeof *request);
    int64_t *ids = fixture_alloc(count, sizeof *ids);
    for (uint64_t i = 0; i < count; i++)
        ids[i] = topk_model_id(model, rows[i]);
    request->kind = kind;
    request->args.write.table.name = model->name;
    request->args.write.ids = vector_of(DTYPE_INT64, ids, count);
    return request;
}

struct request *topk_model_update(struct topk_model *model, const uint64_t *rows, uint64_t count,
                                  const float *values)
{
    struct request *request = write_of(model, REQUEST_UPDATE, rows, count);
    uint64_t *tags = fixture_alloc(count, sizeof *tags);
    values = values ? values : topk_model_draw(model, count);
    for (uint64_t i = 0; i < count; i++) {
        row_encode(model->format, values + i * model->dim,
                   model->stored + rows[i] * model->format.stride);
        model->tags[rows[i]] = tags[i] = random_next(&model->seed);
        bitmap_put(model->absent, rows[i], false);
    }
    request->args.write.values = matrix_of(DTYPE_FLOAT32, values, count, model->dim);
    request->args.write.tags = vector_of(DTYPE_UINT64, tags, count);
    return request;
}

struct request *topk_model_delete(struct topk_model *model, const uint64_t *rows, uint64_t count)
{
    struct request *request = write_of(model, REQUEST_DELETE, rows, count);
    for (uint64_t i = 0; i < count; i++) {
        bitmap_put(model->absent, rows[i], true);
        model->lives[rows[i]]++;
    }
    return request;
}

void topk_model_apply(struct topk_model *model, struct request *write)
{
    FIXTURE_OK(write);
    model->version = write->result.write.version;
}

/* Aligned to its element and no further, as a client's tensor may be. */
static void move_tensor(enum memory_kind memory, struct tensor *tensor)
{
    if (!tensor_given(tensor))
        return;
    const size_t size = dtype_size(tensor->dtype);
    uint8_t *moved = (uint8_t *)device_alloc(memory, tensor_bytes(tensor) + size) + size;
    device_ops()->copy(device_stream(), moved, tensor->data, tensor_bytes(tensor));
    device_wait();
    tensor->data = moved;
    tensor->memory = memory;
}

struct request *topk_request_in(enum memory_kind memory, struct topk_args args)
{
    struct request *request = fixture_alloc(1, sizeof *request);
    struct tensor *tensors[] = {
        &args.queries,        &args.query_ids,          &args.exclude.ids,  &args.exclude.offsets,
        &args.candidates.ids, &args.candidates.offsets, &args.query_offsets};
    if (memory != MEMORY_HOST) {
        const uint64_t queries =
            max_u64(args.queries.rank == 2 ? args.queries.shape[0] : 1,
                    max_u64(tensor_count(&args.query_ids), tensor_count(&args.query_offsets)));
        const uint64_t bytes = queries * ((uint64_t)args.k * 12 + 4) + 512;
        args.out = (struct out_range){device_alloc(memory, bytes), bytes, memory};
        for (size_t i = 0; i < sizeof tensors / sizeof tensors[0]; i++)
            move_tensor(memory, tensors[i]);
    }
    request->kind = REQUEST_TOPK;
    request->args.topk = args;
    return request;
}

struct topk_result topk_result_of(const struct request *request)
{
    struct topk_result result = request->result.topk;
    struct tensor *tensors[] = {&result.ids, &result.scores, &result.counts};
    ASSERT_OK(request->status.code, &request->status);
    for (size_t i = 0; i < sizeof tensors / sizeof tensors[0]; i++) {
        tensors[i]->data = device_download(tensors[i]->data, tensor_bytes(tensors[i]));
        tensors[i]->memory = MEMORY_HOST;
    }
    return result;
}

struct topk_result topk_model_search(const struct topk_model *model, enum memory_kind memory,
                                     struct topk_args args)
{
    args.table.name = model->name;
    struct request *request = topk_request_in(memory, args);
    fixture_run(request);
    const struct topk_result result = topk_result_of(request);
    topk_model_check(model, &args, &result);
    return result;
}
