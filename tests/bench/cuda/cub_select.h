/* CUB's DeviceTopK, a peer of select. It exists only where HOTROW_HAS_CCCL is 1. */
#ifndef HOTROW_BENCH_CUDA_CUB_SELECT_H
#define HOTROW_BENCH_CUDA_CUB_SELECT_H

#include "kernels/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The largest k of one segment, unsorted, with any of the tied scores. Indices have 32 bits, its
 * fastest form, and `counts` is not written. Without job->scratch it only sets `scratch_bytes`. */
void cuda_cub_select(struct stream *stream, const struct select_job *job, size_t *scratch_bytes);

#ifdef __cplusplus
}
#endif
#endif
