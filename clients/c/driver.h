/* GPU buffers through the CUDA driver, which is loaded at first use, so that libhotrow builds and
 * starts without it. Any thread. Each call leaves the thread's current context as it was. */
#ifndef HOTROW_CLIENT_DRIVER_H
#define HOTROW_CLIENT_DRIVER_H

#include <stdint.h>

#include "common/base/status.h"

/* Zero is not mapped. */
struct driver_mapping {
    void *data;
    uint64_t bytes;
    int device;
    void *context; /* the device's primary one, retained */
};

enum status_code driver_map(int descriptor, uint64_t bytes, struct driver_mapping *mapping,
                            struct status *status);
void driver_unmap(struct driver_mapping *mapping);
/* Between the mapping and host memory, either way. It waits for the copy. */
enum status_code driver_copy(const struct driver_mapping *mapping, void *to, const void *from,
                             uint64_t bytes, struct status *status);

#endif
