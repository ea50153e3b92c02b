/* Pinned host memory that the GPU's driver makes, in pieces that lie side by side in a range of
 * addresses. Making it holds up no launch, as pinning does, and a process that uses the same driver
 * can map it. The host and every device read and write it. Any thread.
 *
 * Addresses and sizes are multiples of REGION_UNIT. Direct I/O may refuse this memory. */
#ifndef HOTROW_KERNELS_HOST_PIECES_H
#define HOTROW_KERNELS_HOST_PIECES_H

#include "kernels/backend.h"

struct host_piece_ops {
    /* Takes addresses and no memory. NULL if there are not so many. */
    uint8_t *(*reserve)(struct backend *backend, size_t bytes);
    /* Once its pieces are gone. */
    void (*release)(struct backend *backend, uint8_t *base, size_t bytes);
    /* A piece of zeros, all of whose memory is taken now. */
    enum status_code (*add)(struct backend *backend, uint8_t *start, size_t bytes,
                            struct status *status);
    /* Its memory lasts for as long as another process has it mapped, or has its descriptor. */
    void (*remove)(struct backend *backend, uint8_t *start, size_t bytes);
    /* A new descriptor of the piece, which is the caller's to close. */
    enum status_code (*share)(struct backend *backend, uint8_t *start, int *descriptor,
                              struct status *status);
};

#endif
