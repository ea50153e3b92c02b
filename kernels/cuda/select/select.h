/* Select with a fixed way of writing its keys, so that a benchmark can compare the two. */
#ifndef HOTROW_KERNELS_CUDA_SELECT_SELECT_H
#define HOTROW_KERNELS_CUDA_SELECT_SELECT_H

#include "kernels/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

enum select_writes {
    SELECT_STAGED, /* gathered in shared memory, then coalesced, with one atomic a class */
    SELECT_DIRECT, /* each key at once, with an atomic for each warp that has one */
};

/* `stream` belongs to the CUDA backend. */
void cuda_select_with(struct stream *stream, const struct select_job *job,
                      enum select_writes writes);

#ifdef __cplusplus
}
#endif
#endif
