#include "clients/c/tensor.h"

#include <assert.h>
#include <math.h>

static_assert((int)HOTROW_FLOAT32 == DTYPE_FLOAT32 && (int)HOTROW_FLOAT16 == DTYPE_FLOAT16 &&
                  (int)HOTROW_BFLOAT16 == DTYPE_BFLOAT16 && (int)HOTROW_FLOAT64 == DTYPE_FLOAT64 &&
                  (int)HOTROW_INT32 == DTYPE_INT32 && (int)HOTROW_INT64 == DTYPE_INT64 &&
                  (int)HOTROW_UINT64 == DTYPE_UINT64,
              "public dtypes convert by a cast");

struct hotrow_tensor hotrow_vector(enum hotrow_dtype dtype, const void *data, uint64_t count)
{
    return (struct hotrow_tensor){.dtype = dtype, .rank = 1, .shape = {count}, .data = data};
}

struct hotrow_tensor hotrow_matrix(enum hotrow_dtype dtype, const void *data, uint64_t rows,
                                   uint64_t columns)
{
    return (struct hotrow_tensor){
        .dtype = dtype, .rank = 2, .shape = {rows, columns}, .data = data};
}

struct hotrow_tensor hotrow_strings(const char *const *keys, uint64_t count)
{
    return hotrow_vector(HOTROW_STRING, keys, count);
}

struct hotrow_tensor hotrow_in_buffer(struct hotrow_tensor tensor,
                                      const struct hotrow_buffer *buffer, uint64_t offset)
{
    tensor.data = NULL;
    tensor.buffer = buffer->id;
    tensor.offset = offset;
    return tensor;
}

struct tensor client_tensor_view(const struct hotrow_tensor *tensor)
{
    return (struct tensor){.dtype = (enum dtype)tensor->dtype,
                           .rank = tensor->rank,
                           .shape = {tensor->shape[0], tensor->shape[1]},
                           .data = (void *)tensor->data};
}

double hotrow_tensor_value(const struct hotrow_tensor *tensor, uint64_t index)
{
    const struct tensor view = client_tensor_view(tensor);
    if (!tensor_given(&view) || !view.data || (unsigned)view.dtype >= DTYPE_COUNT ||
        index >= tensor_count(&view))
        return NAN;
    return tensor_real(&view, index);
}
