#include "tests/support/engine/model.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/rounding.h"
#include "tests/support/kernels/image.h"
#include "tests/support/kernels/reference.h"
#include "tests/support/random.h"

#define SCATTER UINT64_C(0x9e3779b97f4a7c15)
#define UNSCATTER UINT64_C(0xf1de83e19937733d) /* its inverse, modulo 2^64 */

enum {
    MOST_MODELS = 64,
    EDGE_IDS = 4,
};

static const int64_t edge_ids[EDGE_IDS] = {-2, 0, INT64_MAX, INT64_MIN};
static struct model models[MOST_MODELS];

/* The model of that name, or else the first free place. */
static struct model *model_named(const char *name)
{
    struct model *model = models;
    while (model->name && strcmp(model->name, name) != 0)
        model++;
    REQUIRE(model < models + MOST_MODELS - 1, "there are too many models");
    return model;
}

static void model_free(struct model *model)
{
    free(model->rows);
    free(model->present);
    *model = (struct model){0};
}

void model_free_all(void)
{
    for (int i = 0; i < MOST_MODELS; i++)
        model_free(&models[i]);
}

struct model *model_adopt(struct model shape)
{
    struct model *model = model_named(shape.name);
    model_free(model);
    *model = shape;
    model->format = row_format_of(shape.options.row_type.value, shape.dim);
    model->version = fixture_table(shape.name).version;
    model->seed = mix_u64((uint64_t)(model - models) + shape.size + model->version);
    model->rows = calloc(shape.size, model->format.stride);
    model->present = malloc(shape.size);
    if (!model->rows || !model->present)
        abort();
    memset(model->present, !shape.sparse, shape.size);
    return model;
}

struct model *model_create(struct model shape)
{
    fixture_create(shape.name, shape.sparse ? 0 : shape.size, shape.dim, shape.options);
    return model_adopt(shape);
}

struct model *model_filled(struct model shape)
{
    struct model *model = model_create(shape);
    model_update(model, model_ids(model, 0, model->size), UPDATE_SET);
    return model;
}

int64_t model_id(const struct model *model, uint64_t number)
{
    if (!model->sparse)
        return (int64_t)number;
    return number < EDGE_IDS ? edge_ids[number] : (int64_t)(number * SCATTER);
}

/* At least `size` for an id that the model does not know. */
static uint64_t number_of(const struct model *model, int64_t id)
{
    for (uint64_t number = 0; model->sparse && number < EDGE_IDS; number++)
        if (id == edge_ids[number])
            return number;
    return model->sparse ? (uint64_t)id * UNSCATTER : (uint64_t)id;
}

struct tensor model_ids(const struct model *model, uint64_t first, uint64_t count)
{
    int64_t *ids = fixture_alloc(count, sizeof *ids);
    for (uint64_t i = 0; i < count; i++)
        ids[i] = model_id(model, first + i);
    return vector_of(DTYPE_INT64, ids, count);
}

static uint8_t *row_at(const struct model *model, uint64_t number)
{
    return model->rows + number * model->format.stride;
}

/* Adds up the values of one id in float32, from its first position on, and rounds once. */
static void add_values(struct model *model, struct tensor ids, uint64_t first, const float *values)
{
    const int64_t id = tensor_integer(&ids, first);
    uint8_t *row = row_at(model, number_of(model, id));
    float *sums = fixture_alloc(model->dim, sizeof *sums);
    for (uint32_t column = 0; column < model->dim; column++)
        sums[column] = reference_row_value(model->format, row, column);
    for (uint64_t at = 0; at < ids.shape[0]; at++) {
        if (tensor_integer(&ids, at) != id)
            continue;
        if (at < first)
            return;
        for (uint32_t column = 0; column < model->dim; column++)
            sums[column] += values[at * model->dim + column];
    }
    row_encode_sums(model->format, sums, (uint64_t)id, model->version, row);
}

static void note_version(struct model *model, const struct request *request)
{
    REQUIRE(request->result.write.version > model->version, "a write did not raise the version");
    model->version = request->result.write.version;
}

enum status_code model_try_update(struct model *model, struct tensor ids, enum update_op op,
                                  struct status *status)
{
    const uint64_t count = ids.shape[0];
    float *values = fixture_alloc(count * model->dim, sizeof *values);
    for (uint64_t i = 0; i < count * model->dim; i++)
        values[i] = random_float(&model->seed);
    struct request request = {
        .kind = REQUEST_UPDATE,
        .args.write = {.table = {.name = model->name},
                       .ids = ids,
                       .values = matrix_of(DTYPE_FLOAT32, values, count, model->dim),
                       .op = op}};
    fixture_run(&request);
    *status = request.status;
    TRY(status->code);
    note_version(model, &request);
    for (uint64_t at = 0; at < count; at++) {
        const uint64_t number = number_of(model, tensor_integer(&ids, at));
        model->present[number] = true;
        if (op == UPDATE_ADD)
            add_values(model, ids, at, values);
        else
            row_encode(model->format, values + at * model->dim, row_at(model, number));
    }
    return STATUS_OK;
}

void model_update(struct model *model, struct tensor ids, enum update_op op)
{
    struct status status;
    REQUIRE(model_try_update(model, ids, op, &status) == STATUS_OK, "%s", status.message);
}

void model_delete(struct model *model, struct tensor ids)
{
    struct request request = {.kind = REQUEST_DELETE,
                              .args.write = {.table = {.name = model->name}, .ids = ids}};
    FIXTURE_OK(&request);
    note_version(model, &request);
    for (uint64_t at = 0; at < ids.shape[0]; at++) {
        const uint64_t number = number_of(model, tensor_integer(&ids, at));
        model->present[number] = false;
        memset(row_at(model, number), 0, model->format.stride);
    }
}

static struct tensor on_host(struct tensor tensor)
{
    if (tensor.memory == MEMORY_DEVICE)
        tensor.data = device_download(tensor.data, tensor_bytes(&tensor));
    return tensor;
}

/* One feature while it is checked. */
struct expectation {
    const struct model *model;
    struct feature_args feature;
    uint64_t rows;
    uint64_t *starts; /* of each row's ids, and of none after the last */
    struct reference_pool *pools;
    uint64_t invalid;
    uint64_t missing;
};

static void find_bags(struct expectation *expected)
{
    const struct tensor offsets = on_host(expected->feature.offsets);
    const struct tensor lengths = on_host(expected->feature.lengths);
    const int64_t ids = (int64_t)expected->feature.ids.shape[0];
    expected->rows = offsets.rank   ? offsets.shape[0] - 1
                     : lengths.rank ? lengths.shape[0]
                                    : (uint64_t)ids;
    expected->starts = fixture_alloc(expected->rows + 1, sizeof *expected->starts);
    int64_t offset = 0;
    int64_t least = 0;
    for (uint64_t row = 0; row <= expected->rows; row++) {
        if (offsets.rank)
            offset = tensor_integer(&offsets, row);
        else if (row > 0)
            offset += lengths.rank ? tensor_integer(&lengths, row - 1) : 1;
        least = offset < least ? least : offset > ids ? ids : offset;
        expected->starts[row] = (uint64_t)least;
    }
}

/* NULL for zeros. */
static const uint8_t *row_of_id(struct expectation *expected, int64_t id)
{
    const struct model *model = expected->model;
    uint64_t number = number_of(model, id);
    if (number < model->size && model->present[number])
        return row_at(model, number);
    *(number >= model->size && !model->sparse ? &expected->invalid : &expected->missing) += 1;
    number = number_of(model, (int64_t)model->options.fallback_id.value);
    return model->options.fallback_id.given && number < model->size ? row_at(model, number) : NULL;
}

static void pool_row(struct expectation *expected, uint64_t row)
{
    const struct feature_args *feature = &expected->feature;
    const struct row_format format = expected->model->format;
    memset(expected->pools, 0, format.dim * sizeof *expected->pools);
    for (uint64_t at = expected->starts[row]; at < expected->starts[row + 1]; at++) {
        const int64_t id = tensor_integer(&feature->ids, at);
        if (id == ID_PADDING)
            continue;
        const uint8_t *stored = row_of_id(expected, id);
        const float weight = feature->weights.rank ? (float)tensor_real(&feature->weights, at) : 0;
        for (uint32_t column = 0; column < format.dim; column++)
            reference_pool_add(&expected->pools[column], feature->pooling,
                               stored ? reference_row_value(format, stored, column) : 0,
                               feature->weights.rank ? &weight : NULL);
    }
}

static void check_row(const struct expectation *expected, const struct tensor *output, uint64_t row,
                      uint64_t first_column)
{
    for (uint32_t column = 0; column < expected->model->dim; column++) {
        const uint32_t right =
            reference_pool_bits(&expected->pools[column], expected->feature.pooling, output->dtype);
        const uint32_t got = reference_bits_at(output->dtype, output->data,
                                               row * output->shape[1] + first_column + column);
        REQUIRE(got == right,
                "table \"%s\" (%s x %u), pooling %d: row %" PRIu64 ", column %u is %a, not %a",
                expected->model->name, row_type_names[expected->model->format.type],
                expected->model->dim, expected->feature.pooling, row, column,
                reference_widen(output->dtype, got), reference_widen(output->dtype, right));
    }
}

static void check_feature(const struct lookup_args *args, const struct lookup_result *result,
                          uint32_t number, uint64_t first_column)
{
    const struct model *model = model_named(args->features[number].table.name);
    const struct tensor output = on_host(result->outputs[args->concat ? 0 : number]);
    struct expectation expected = {.model = model,
                                   .feature = args->features[number],
                                   .pools =
                                       fixture_alloc(model->dim, sizeof(struct reference_pool))};
    expected.feature.ids = on_host(expected.feature.ids);
    expected.feature.weights = on_host(expected.feature.weights);
    find_bags(&expected);
    const bool last = !args->concat || number + 1 == args->feature_count;
    REQUIRE(output.dtype == args->dtype && output.rank == 2 &&
                output.shape[0] == (args->batch.given ? args->batch.value : expected.rows) &&
                (!last || output.shape[1] == first_column + model->dim),
            "features[%u] has the wrong shape or dtype", number);
    for (uint64_t row = 0; row < expected.rows; row++) {
        pool_row(&expected, row);
        for (uint64_t copy = row; copy < output.shape[0]; copy += expected.rows)
            check_row(&expected, &output, copy, first_column);
    }
    REQUIRE(
        result->invalid[number] == expected.invalid && result->missing[number] == expected.missing,
        "table \"%s\": %" PRIu64 " invalid and %" PRIu64 " missing, not %" PRIu64 " and %" PRIu64,
        model->name, result->invalid[number], result->missing[number], expected.invalid,
        expected.missing);
    REQUIRE(result->versions[number] == model->version, "table \"%s\" has the wrong version",
            model->name);
}

void model_check(const struct lookup_args *args, const struct lookup_result *result)
{
    REQUIRE(result->feature_count == args->feature_count &&
                result->output_count == (args->concat ? 1 : args->feature_count),
            "the result has the wrong number of entries");
    uint64_t column = 0;
    for (uint32_t i = 0; i < args->feature_count; i++) {
        check_feature(args, result, i, column);
        column += args->concat ? model_named(args->features[i].table.name)->dim : 0;
    }
}

static struct request run(enum request_kind kind, struct lookup_args args)
{
    struct request request = {.kind = kind, .args.lookup = args};
    REQUIRE(fixture_run(&request) == STATUS_OK, "%s", request.status.message);
    return request;
}

struct lookup_result model_lookup(struct lookup_args args)
{
    const struct lookup_result result = run(REQUEST_LOOKUP, args).result.lookup;
    model_check(&args, &result);
    return result;
}

struct lookup_args model_args(const struct model *model, struct tensor ids)
{
    struct feature_args *feature = fixture_alloc(1, sizeof *feature);
    *feature = (struct feature_args){.table.name = model->name, .ids = ids};
    return (struct lookup_args){.features = feature, .feature_count = 1};
}

struct lookup_result model_lookup_ids(const struct model *model, struct tensor ids)
{
    return model_lookup(model_args(model, ids));
}

struct request *model_request(enum request_kind kind, struct lookup_args args)
{
    struct request *request = fixture_alloc(1, sizeof *request);
    *request = (struct request){.kind = kind, .args.lookup = args};
    return request;
}

void model_await(struct request *request)
{
    REQUIRE(fixture_await(request) == STATUS_OK, "%s", request->status.message);
    model_check(&request->args.lookup, &request->result.lookup);
}

struct prefetch_result model_prefetch(struct lookup_args args)
{
    return run(REQUEST_PREFETCH, (struct lookup_args){.features = args.features,
                                                      .feature_count = args.feature_count,
                                                      .bounds = args.bounds,
                                                      .unlocked = args.unlocked})
        .result.prefetch;
}

struct lookup_result model_redeem(struct optional ticket, struct lookup_args args)
{
    const struct lookup_args redeeming = {.ticket = ticket,
                                          .dtype = args.dtype,
                                          .batch = args.batch,
                                          .concat = args.concat,
                                          .out = args.out};
    const struct lookup_result result = run(REQUEST_LOOKUP, redeeming).result.lookup;
    model_check(&args, &result);
    return result;
}
