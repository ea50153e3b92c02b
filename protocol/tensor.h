/* Tensors as requests and results hold them: a typed view that owns nothing. */
#ifndef HOTROW_PROTOCOL_TENSOR_H
#define HOTROW_PROTOCOL_TENSOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum dtype {
    DTYPE_FLOAT32,
    DTYPE_FLOAT16,
    DTYPE_BFLOAT16,
    DTYPE_FLOAT64,
    DTYPE_INT32,
    DTYPE_INT64,
    DTYPE_UINT64,
    DTYPE_COUNT,
};

enum memory_kind {
    MEMORY_HOST,   /* Ordinary memory, at any alignment. Kernels cannot reach it. */
    MEMORY_PINNED, /* Host memory that kernels reach at the same address. */
    MEMORY_DEVICE, /* Only kernels reach it. */
};

struct tensor {
    enum dtype dtype;
    enum memory_kind memory;
    unsigned rank; /* 1 or 2; 0 marks an argument that was not given */
    uint64_t shape[2];
    void *data;
    /* Of ids that were given as strings; else NULL. `data` is then padding, until the engine has
     * found their numbers. */
    const struct slice *keys;
};

/* Where a tensor lies in a shared buffer. */
struct place {
    uint64_t buffer; /* 0 if it lies in none */
    uint64_t offset;
};

/* Indexed by dtype, and ended by NULL. */
extern const char *const dtype_names[];

size_t dtype_size(enum dtype dtype);
bool dtype_is_integer(enum dtype dtype);

static inline bool tensor_given(const struct tensor *tensor)
{
    return tensor->rank != 0;
}

uint64_t tensor_count(const struct tensor *tensor);
uint64_t tensor_bytes(const struct tensor *tensor);
/* For a shape that nothing has checked yet: UINT64_MAX if the product overflows. */
uint64_t tensor_bytes_saturated(const struct tensor *tensor);

/* These read a tensor that is not in device memory. */
int64_t tensor_integer(const struct tensor *tensor, uint64_t index); /* an integer dtype only */
double tensor_real(const struct tensor *tensor, uint64_t index);
void tensor_read_integers(const struct tensor *tensor, uint64_t first, uint64_t count,
                          int64_t *out);
/* A float64 beyond float32's range becomes an infinity. */
void tensor_read_floats(const struct tensor *tensor, uint64_t first, uint64_t count, float *out);

#ifdef __cplusplus
}
#endif
#endif
