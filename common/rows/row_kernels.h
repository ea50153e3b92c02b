/* The arithmetic on rows: decoding, pooling and encoding. row_kernels_body.h writes it once, and is
 * compiled for each vector width. Every width gives the same bits. Any thread; nothing fails. */
#ifndef HOTROW_ROWS_ROW_KERNELS_H
#define HOTROW_ROWS_ROW_KERNELS_H

#include "common/rows/row.h"

/* How far ahead rows are prefetched: enough to cover a read from memory. */
#define ROWS_AHEAD 16

/* The float32 NaNs that plain rounding turns into HALF_NAN. */
#define NAN_FOR_FLOAT16 0x7fffffff
#define NAN_FOR_BFLOAT16 0x7fff0000

/* Rows that become one row. */
struct row_pool {
    struct row_format format;
    const uint8_t *const *rows; /* `count`, and then ROWS_AHEAD that are only prefetched */
    const float *weights;       /* one a row, or NULL */
    uint32_t count;
    bool maximum;
    const float *start; /* the result of earlier rows, or NULL; it may be `out` */
    uint32_t divisor;   /* 0 for none */
    enum dtype out_dtype;
    void *out;
};

struct row_kernels {
    void (*convert)(struct row_format format, const uint8_t *row, enum dtype dtype, void *out);
    void (*pool)(const struct row_pool *pool);
    /* As row_encode(), for any type but float32. */
    int32_t (*encode)(struct row_format format, const float *values, uint8_t *row);
};

extern const struct row_kernels row_kernels_portable;
extern const struct row_kernels row_kernels_avx2;
extern const struct row_kernels row_kernels_avx512;

/* Those of cpu_level(). */
const struct row_kernels *row_kernels(void);

/* Past its first kilobyte, the processor's own prefetcher follows a row. */
static inline __attribute__((always_inline)) void row_prefetch(const uint8_t *row, uint32_t stride)
{
    const uint32_t bytes = stride < 1024 ? stride : 1024;
    for (uint32_t at = 0; at < bytes; at += 64)
        __builtin_prefetch(row + at);
    __builtin_prefetch(row + bytes - 1);
}

#endif
