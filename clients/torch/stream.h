/* PyTorch's CUDA streams. The library links neither PyTorch's CUDA part nor the driver, so that one
 * build serves with and without a GPU. A process that has a CUDA tensor has loaded both. */
#ifndef HOTROW_TORCH_STREAM_H
#define HOTROW_TORCH_STREAM_H

namespace hotrow
{

/* The calling thread's, as a cudaStream_t. */
void *current_stream(int gpu);

bool is_capturing(void *stream);

/* Makes the stream's capture fail, as any call that a capture forbids does. */
void spoil_capture(void *stream);

} // namespace hotrow
#endif
