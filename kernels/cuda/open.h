/* The way into the CUDA backend, for backend_open_devices(). */
#ifndef HOTROW_KERNELS_CUDA_OPEN_H
#define HOTROW_KERNELS_CUDA_OPEN_H

#include "kernels/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

/* How many GPUs the process sees. Without any it fails, and says why. */
enum status_code cuda_count(uint32_t *count, struct status *status);
/* On success it writes a message only if the card lacks something that the backend can do without.
 */
enum status_code cuda_open(uint32_t ordinal, struct workers *workers, struct backend **backend,
                           struct status *status);

#ifdef __cplusplus
}
#endif
#endif
