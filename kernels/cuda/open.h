/* The way into the CUDA backend, for backend_open(). */
#ifndef HOTROW_KERNELS_CUDA_OPEN_H
#define HOTROW_KERNELS_CUDA_OPEN_H

#include "kernels/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

/* On success it writes a message only if the card lacks something that the backend can do without.
 */
enum status_code cuda_open(struct workers *workers, struct backend **backend,
                           struct status *status);

#ifdef __cplusplus
}
#endif
#endif
