#include "daemon/engine/lookup/outputs.h"

#include <inttypes.h>

static enum status_code check(const struct lookup_args *args, const struct feature_list *list,
                              struct status *status)
{
    TRY(lookup_check_dtype(args->dtype, status));
    if (args->batch.given && (int64_t)args->batch.value < 0)
        return status_fail(status, STATUS_TOO_LARGE, "batch is %" PRIu64 ", which is too large",
                           args->batch.value);
    for (uint32_t i = 0; args->concat && i < args->feature_count; i++)
        if (args->features[i].out.data)
            return status_fail(status, STATUS_BAD_REQUEST,
                               "features[%u].out and concat exclude each other", i);
    for (uint32_t i = 0; i < list->count; i++)
        TRY(lookup_check_rows((struct feature_rows){.number = i,
                                                    .rows = list->features[i].rows,
                                                    .tile = list->features[i].tile,
                                                    .concat = args->concat,
                                                    .first_rows = list->features[0].rows,
                                                    .batch = args->batch},
                              status));
    return STATUS_OK;
}

static enum status_code count_output(struct staging *staging, uint32_t number)
{
    struct request *request = staging->request;
    const struct feature_args *features = request->args.lookup.features;
    struct tensor *output = &request->result.lookup.outputs[number];
    if (!features || !features[number].out.data)
        return staging_count_result(staging, output);
    struct staging own = staging_for(staging->lane, request, features[number].out);
    if (staging_count_result(&own, output) != STATUS_OK)
        return status_prefix(&request->status, "features[%u].", number);
    return STATUS_OK;
}

static enum status_code shape(struct staging *staging, const struct feature_list *list)
{
    const struct lookup_args *args = &staging->request->args.lookup;
    struct lookup_result *result = &staging->request->result.lookup;
    const uint32_t count = args->concat ? 1 : list->count;
    struct tensor *tensors = staging_host_alloc(staging, count, sizeof *tensors);
    uint64_t *lists = staging_host_alloc(staging, 3 * (uint64_t)list->count, sizeof *lists);
    if (!tensors || !lists)
        return STATUS_OUT_OF_MEMORY;
    *result = (struct lookup_result){.outputs = tensors,
                                     .output_count = count,
                                     .feature_count = list->count,
                                     .versions = lists,
                                     .invalid = lists + list->count,
                                     .missing = lists + 2 * (uint64_t)list->count};
    for (uint32_t i = 0; i < list->count; i++) {
        struct tensor *tensor = &tensors[args->concat ? 0 : i];
        tensor->dtype = args->dtype;
        tensor->rank = 2;
        tensor->shape[0] = args->batch.given ? args->batch.value : list->features[i].rows;
        tensor->shape[1] += list->features[i].table->host.format.dim;
    }
    for (uint32_t i = 0; i < count; i++)
        TRY(count_output(staging, i));
    return STATUS_OK;
}

enum status_code outputs_plan(struct staging *staging, struct feature_list *list,
                              struct outputs *outputs)
{
    const struct lookup_args *args = &staging->request->args.lookup;
    const struct lookup_result *result = &staging->request->result.lookup;
    TRY(check(args, list, &staging->request->status));
    TRY(shape(staging, list));
    outputs->targets = staging_host_alloc(staging, result->output_count, sizeof(void *));
    if (!outputs->targets)
        return STATUS_OUT_OF_MEMORY;
    for (uint32_t i = 0; i < result->output_count; i++) {
        TRY(staging_place_result(staging, &result->outputs[i], &outputs->targets[i]));
        outputs->bytes += tensor_bytes(&result->outputs[i]);
    }

    uint64_t column = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        struct feature *feature = &list->features[i];
        const uint32_t output = args->concat ? 0 : i;
        feature->gather.out =
            (uint8_t *)outputs->targets[output] + column * dtype_size(args->dtype);
        feature->gather.out_stride = result->outputs[output].shape[1];
        feature->gather.out_dtype = args->dtype;
        if (args->concat && feature->rows > 0)
            column += feature->table->host.format.dim;
        outputs->tiled |= feature->tile;
    }
    return STATUS_OK;
}

void outputs_replicate(struct staging *staging, const struct feature_list *list)
{
    for (const struct feature *feature = list->features; feature < list->features + list->count;
         feature++) {
        const uint64_t size = dtype_size(feature->gather.out_dtype);
        const struct replicate job = {.out = feature->gather.out,
                                      .period = feature->rows,
                                      .rows = staging->request->args.lookup.batch.value,
                                      .row_bytes = feature->table->host.format.dim * size,
                                      .stride = feature->gather.out_stride * size};
        if (feature->tile)
            staging->lane->ops->replicate(staging->lane->stream, &job);
    }
}

void outputs_deliver(struct staging *staging, const struct outputs *outputs)
{
    const struct lookup_result *result = &staging->request->result.lookup;
    for (uint32_t i = 0; i < result->output_count; i++)
        staging_deliver_result(staging, &result->outputs[i], outputs->targets[i]);
}
