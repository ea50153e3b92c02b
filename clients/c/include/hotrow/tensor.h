/* Tensors: views of the numbers in arguments and results. They own no memory. */
#ifndef HOTROW_TENSOR_H
#define HOTROW_TENSOR_H

#include <stdbool.h>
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
    HOTROW_STRING = 16, /* see hotrow_strings() */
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

/* An attribute's values, one for each id. Those of `get` can be given to `update` as they are. */
struct hotrow_attribute {
    const char *name;
    struct hotrow_tensor
        values;          /* a vector of numbers, or hotrow_strings(); of sets, the members */
    const bool *present; /* false for an id whose value is absent; NULL if all have one */
    /* Of sets only: set i has the members from offsets[i] to offsets[i + 1]. */
    const uint64_t *offsets;
    uint64_t set_count;
    uint64_t reserved[4];
};

struct hotrow_tensor hotrow_vector(enum hotrow_dtype dtype, const void *data, uint64_t count);
struct hotrow_tensor hotrow_matrix(enum hotrow_dtype dtype, const void *data, uint64_t rows,
                                   uint64_t columns);

/* The ids of a table with string keys, or an attribute's values. NULL is padding, or absent. */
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
