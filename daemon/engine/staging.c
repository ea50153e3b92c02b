#include "daemon/engine/staging.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/memory/host_memory.h"
#include "kernels/lookup_checks.h"

#define RESULT_ALIGNMENT 256
#define COPY_PIECE_BYTES (UINT64_C(1) << 20)

struct staging staging_for(struct lane *lane, struct request *request, struct out_range out)
{
    return (struct staging){
        .lane = lane, .request = request, .lease = {.scratch = lane->scratch}, .out = out};
}

static void *checked(struct staging *staging, void *memory, uint64_t bytes)
{
    if (!memory)
        status_set(&staging->request->status, STATUS_OUT_OF_MEMORY,
                   "cannot allocate %" PRIu64 " bytes of host memory", bytes);
    return memory;
}

void *staging_host_alloc(struct staging *staging, uint64_t count, size_t size)
{
    return checked(staging, arena_zeroed(&staging->request->arena, count, size), count * size);
}

void *staging_take(struct staging *staging, enum memory_kind kind, uint64_t bytes)
{
    return lease_take(&staging->lease, kind, bytes, &staging->request->status);
}

enum status_code staging_check_integers(const struct tensor *tensor, const char *name,
                                        struct status *status)
{
    return lookup_check_integers(tensor, name, status);
}

struct host_copy {
    uint8_t *to;
    const uint8_t *from;
};

static void copy_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct host_copy *copy = context;
    memcpy(copy->to + begin, copy->from + begin, end - begin);
}

static void copy_on_host(const struct staging *staging, void *to, const void *from, uint64_t bytes)
{
    workers_run(staging->lane->scratch->backend->workers, bytes, COPY_PIECE_BYTES, copy_task,
                &(struct host_copy){to, from});
}

enum status_code staging_to_host(struct staging *staging, const struct tensor *tensor,
                                 struct tensor *readable)
{
    struct lane *lane = staging->lane;
    const struct tensor original = *tensor;
    *readable = original;
    if (original.memory != MEMORY_DEVICE)
        return STATUS_OK;
    readable->memory = MEMORY_PINNED;
    readable->data = staging_take(staging, MEMORY_PINNED, tensor_bytes(&original));
    if (!readable->data)
        return staging->request->status.code;
    /* A lane that serves all devices may get a tensor of any. */
    const bool serves_all = lane->streams.count > 0;
    const uint64_t device = staging->request->device.value;
    const struct backend_ops *ops =
        serves_all ? lane->store->devices[device].backend->ops : lane->ops;
    struct stream *stream = serves_all ? lane->streams.on[device] : lane->stream;
    ops->copy(stream, readable->data, original.data, tensor_bytes(&original));
    return ops->wait(stream, &staging->request->status);
}

static enum status_code copy_for_kernels(struct staging *staging, const struct tensor *tensor,
                                         const void **data)
{
    struct lane *lane = staging->lane;
    const bool on_device = tensor->memory == MEMORY_DEVICE;
    void *copy =
        staging_take(staging, on_device ? MEMORY_DEVICE : MEMORY_PINNED, tensor_bytes(tensor));
    if (!copy)
        return staging->request->status.code;
    if (on_device)
        lane->ops->copy(lane->stream, copy, tensor->data, tensor_bytes(tensor));
    else
        copy_on_host(staging, copy, tensor->data, tensor_bytes(tensor));
    *data = copy;
    return STATUS_OK;
}

enum status_code staging_to_kernels(struct staging *staging, const struct tensor *tensor,
                                    const void **data)
{
    const bool aligned = (uintptr_t)tensor->data % dtype_size(tensor->dtype) == 0;
    if (tensor->memory == MEMORY_HOST &&
        !(aligned && staging->lane->scratch->backend->shares_host_memory))
        return copy_for_kernels(staging, tensor, data);
    *data = tensor->data;
    return STATUS_OK;
}

enum status_code staging_floats(struct staging *staging, const struct tensor *tensor,
                                const float **values)
{
    if (tensor->dtype == DTYPE_FLOAT32) {
        const void *data = NULL;
        TRY((staging->keeps ? copy_for_kernels : staging_to_kernels)(staging, tensor, &data));
        *values = data;
        return STATUS_OK;
    }
    struct tensor readable;
    TRY(staging_to_host(staging, tensor, &readable));
    float *converted = staging_take(staging, MEMORY_PINNED, tensor_count(tensor) * sizeof(float));
    if (!converted)
        return staging->request->status.code;
    tensor_read_floats(&readable, 0, tensor_count(tensor), converted);
    *values = converted;
    return STATUS_OK;
}

static uint64_t bytes_or_most(const struct tensor *tensor)
{
    uint64_t bytes = dtype_size(tensor->dtype);
    for (unsigned axis = 0; axis < tensor->rank; axis++)
        if (__builtin_mul_overflow(bytes, tensor->shape[axis], &bytes) || bytes > INT64_MAX)
            return INT64_MAX;
    return bytes;
}

enum status_code staging_count_result(struct staging *staging, struct tensor *result)
{
    struct status *status = &staging->request->status;
    const struct out_range out = staging->out;
    const uint64_t start =
        out.data ? round_up(staging->out_used, RESULT_ALIGNMENT) : staging->out_used;
    const uint64_t end = start + bytes_or_most(result);
    if (out.data && end > out.bytes) {
        staging->request->overrun = out.data;
        return status_fail(status, STATUS_OUT_OF_BOUNDS,
                           "out has %" PRIu64 " bytes, but the results need at least %" PRIu64,
                           out.bytes, end);
    }
    if (!out.data && end > staging->lane->limits->reply_bytes)
        return status_fail(status, STATUS_TOO_LARGE,
                           "the reply would hold at least %" PRIu64
                           " bytes, but the limit is %" PRIu64,
                           end, staging->lane->limits->reply_bytes);
    staging->out_used = end;
    result->memory = out.data ? out.memory : MEMORY_HOST;
    result->data = out.data ? (uint8_t *)out.data + start : NULL;
    return STATUS_OK;
}

enum status_code staging_place_result(struct staging *staging, struct tensor *result, void **target)
{
    const uint64_t bytes = tensor_bytes(result);
    if (!staging->out.data && !staging->placing)
        TRY(host_memory_check_request(staging->out_used, &staging->request->status));
    staging->placing = true;
    if (!result->data)
        result->data = checked(staging, arena_alloc(&staging->request->arena, bytes, 1), bytes);
    *target = result->data;
    if (*target && result->memory == MEMORY_HOST &&
        !staging->lane->scratch->backend->shares_host_memory)
        *target = staging_take(staging, MEMORY_PINNED, bytes);
    return *target ? STATUS_OK : STATUS_OUT_OF_MEMORY;
}

void staging_deliver_result(struct staging *staging, const struct tensor *result,
                            const void *target)
{
    if (target != result->data)
        copy_on_host(staging, result->data, target, tensor_bytes(result));
}
