/* What a model does on its GPU, which is number 0: memory, streams and graphs. In a build without
 * CUDA that is the emulator. Any thread. Every failure ends the process. */
#ifndef HOTROW_TESTS_GPU_H
#define HOTROW_TESTS_GPU_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

void *gpu_alloc(size_t bytes);
void gpu_free(void *memory);
/* Host memory that kernels reach at the same address. */
void *gpu_alloc_pinned(size_t bytes);
void gpu_free_pinned(void *memory);

void *gpu_stream_open(void);
void gpu_stream_close(void *stream);
/* Between memory of any kinds. Both wait for the stream, which may be NULL. */
void gpu_copy(void *stream, void *to, const void *from, size_t bytes);
void gpu_wait(void *stream);

/* In the strictest mode, where many calls of any thread would spoil the capture. */
void gpu_capture_begin(void *stream);
void *gpu_capture_end(void *stream);
void gpu_replay(void *graph, void *stream);
void gpu_graph_free(void *graph);

#ifdef __cplusplus
}
#endif
#endif
