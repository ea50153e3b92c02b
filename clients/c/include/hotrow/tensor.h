/* Tensors: views of the numbers in arguments and results. They own no memory. */
#ifndef HOTROW_TENSOR_H
#define HOTROW_TENSOR_H

#include <stdint.h>

#include "buffers.h"

#ifdef __cplusplus
extern "C" {
#endif

enum hotrow_dtype {
    HOTROW_FLOAT32 = 0,
    HOTROW_FLOAT16 = 1,
    HOTROW_BFLOAT16 = 2,
    HOTROW_FLOAT64 = 3, /* inputs only */
    HOTROW_INT32 = 4,
    HOTROW_INT64 = 5,
    HOTROW_UINT64 = 6,
    HOTROW_STRING = 16, /* inputs only: see hotrow_strings() */
};

/* A row-major view: of `data`, or of a shared buffer from `offset` on. In a result, `data` is
 * aligned to 16 bytes; it points into a host buffer, and is NULL for a GPU buffer. */
struct hotrow_tensor {
    enum hotrow_dtype dtype;
    uint32_t rank; /* 1 or 2; 0 leaves the argument out */
    uint64_t shape[2];
    const void *data;
    uint64_t buffer; /* a buffer's id, or 0 */
    uint64_t offset; /* in bytes: a multiple of the element's size */
    uint64_t reserved[2];
};

struct hotrow_tensor hotrow_vector(enum hotrow_dtype dtype, const void *data, uint64_t count);
struct hotrow_tensor hotrow_matrix(enum hotrow_dtype dtype, const void *data, uint64_t rows,
                                   uint64_t columns);

/* The ids of a table with string keys. One that is NULL is padding. */
struct hotrow_tensor hotrow_strings(const char *const *keys, uint64_t count);

/* A tensor of the same dtype and shape that lies in a buffer. Nothing is copied. */
struct hotrow_tensor hotrow_in_buffer(struct hotrow_tensor tensor,
                                      const struct hotrow_buffer *buffer, uint64_t offset);

/* The element at a row-major index, as a double. NaN outside the tensor, or without `data`. */
double hotrow_tensor_value(const struct hotrow_tensor *tensor, uint64_t index);

#ifdef __cplusplus
}
#endif
#endif
