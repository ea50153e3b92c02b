/* The benchmark's floors on the GPU. They follow the rules of a backend's operations, but trust
 * their ids, and know only rows of 128 float16 or float8 values. */
#ifndef HOTROW_BENCH_CUDA_FLOORS_H
#define HOTROW_BENCH_CUDA_FLOORS_H

#include "kernels/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

#define FLOOR_DIM 128
#define FLOOR_ROW_BYTES ((size_t)256)
#define FLOOR_FEATURES 32

struct floor_feature {
    const void *rows; /* in device or pinned memory */
    const int64_t *ids;
    void *out;
    uint32_t out_rows;
    uint32_t bag; /* ids summed into each output row; a gather takes one */
    bool float8;  /* the rows are a float8 table's; the output is float16 all the same */
};

void cuda_floor_read(struct stream *stream, const void *memory, size_t bytes);
void cuda_floor_gather(struct stream *stream, const struct floor_feature *feature);
/* One launch for at most FLOOR_FEATURES features with the same number of output rows, or for one of
 * float8. */
void cuda_floor_bags(struct stream *stream, const struct floor_feature *features, uint32_t count);

uint64_t cuda_bench_bytes_used(void);

#ifdef __cplusplus
}
#endif
#endif
