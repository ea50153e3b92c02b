/* The way into the CPU backend, for backend_open(). */
#ifndef HOTROW_KERNELS_CPU_OPEN_H
#define HOTROW_KERNELS_CPU_OPEN_H

#include "kernels/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

enum status_code cpu_open(struct workers *workers, struct backend **backend, struct status *status);

#ifdef __cplusplus
}
#endif
#endif
