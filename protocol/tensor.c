#include "protocol/tensor.h"

#include "common/base/half.h"

const char *const dtype_names[] = {"float32", "float16", "bfloat16", "float64",
                                   "int32",   "int64",   "uint64",   NULL};

union element {
    float float32;
    double float64;
    uint16_t half;
    int32_t int32;
    int64_t int64;
    uint64_t uint64;
};

size_t dtype_size(enum dtype dtype)
{
    static const uint8_t sizes[DTYPE_COUNT] = {4, 2, 2, 8, 4, 8, 8};
    return sizes[dtype];
}

bool dtype_is_integer(enum dtype dtype)
{
    return dtype == DTYPE_INT32 || dtype == DTYPE_INT64 || dtype == DTYPE_UINT64;
}

uint64_t tensor_count(const struct tensor *tensor)
{
    if (tensor->rank == 0)
        return 0;
    return tensor->rank == 1 ? tensor->shape[0] : tensor->shape[0] * tensor->shape[1];
}

uint64_t tensor_bytes(const struct tensor *tensor)
{
    return tensor_count(tensor) * dtype_size(tensor->dtype);
}

static inline union element element_at(const struct tensor *tensor, uint64_t index, size_t size)
{
    union element element = {.uint64 = 0};
    memcpy(&element, (const char *)tensor->data + index * size, size);
    return element;
}

uint64_t tensor_bytes_saturated(const struct tensor *tensor)
{
    uint64_t bytes;
    if (__builtin_mul_overflow(tensor->shape[0], tensor->rank == 2 ? tensor->shape[1] : 1,
                               &bytes) ||
        __builtin_mul_overflow(bytes, dtype_size(tensor->dtype), &bytes))
        return UINT64_MAX;
    return bytes;
}

int64_t tensor_integer(const struct tensor *tensor, uint64_t index)
{
    if (tensor->dtype == DTYPE_INT32)
        return element_at(tensor, index, 4).int32;
    return element_at(tensor, index, 8).int64;
}

double tensor_real(const struct tensor *tensor, uint64_t index)
{
    switch (tensor->dtype) {
    case DTYPE_FLOAT32:
        return element_at(tensor, index, 4).float32;
    case DTYPE_FLOAT16:
        return float16_widen(element_at(tensor, index, 2).half);
    case DTYPE_BFLOAT16:
        return bfloat16_widen(element_at(tensor, index, 2).half);
    case DTYPE_FLOAT64:
        return element_at(tensor, index, 8).float64;
    case DTYPE_UINT64:
        return (double)element_at(tensor, index, 8).uint64;
    default:
        return (double)tensor_integer(tensor, index);
    }
}

void tensor_read_integers(const struct tensor *tensor, uint64_t first, uint64_t count, int64_t *out)
{
    if (count > 0 && tensor->dtype != DTYPE_INT32) {
        memcpy(out, (const char *)tensor->data + first * sizeof *out, count * sizeof *out);
        return;
    }
    for (uint64_t i = 0; i < count; i++)
        out[i] = element_at(tensor, first + i, 4).int32;
}

void tensor_read_floats(const struct tensor *tensor, uint64_t first, uint64_t count, float *out)
{
    if (count > 0 && tensor->dtype == DTYPE_FLOAT32) {
        memcpy(out, (const char *)tensor->data + first * sizeof *out, count * sizeof *out);
        return;
    }
    for (uint64_t i = 0; i < count; i++)
        out[i] = (float)tensor_real(tensor, first + i);
}
