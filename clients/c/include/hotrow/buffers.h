/* Shared buffers: memory that the daemon reads and writes in place. From send to reply, the
 * ranges that a request names are the daemon's, even after a time-out. */
#ifndef HOTROW_BUFFERS_H
#define HOTROW_BUFFERS_H

#include <stdbool.h>
#include <stdint.h>

#include "client.h"

#ifdef __cplusplus
extern "C" {
#endif

enum hotrow_memory {
    HOTROW_MEMORY_HOST = 0,
    HOTROW_MEMORY_GPU = 1,
};

struct hotrow_alloc_args {
    uint64_t bytes;
    enum hotrow_memory memory;
    uint64_t device; /* a position among the `devices` of hello */
    bool has_device; /* Without it, a GPU buffer lies on the first. */
    uint64_t reserved[4];
};

/* The library's, until hotrow_free() or hotrow_close(). */
struct hotrow_buffer {
    uint64_t id;    /* never 0 */
    uint64_t bytes; /* rounded up to whole pages */
    enum hotrow_memory memory;
    int descriptor; /* of a GPU buffer, for cuMemImportFromShareableHandle(); else -1 */
    void *data;     /* of a GPU buffer, a device pointer, and NULL until it is mapped */
};

/* A new buffer holds zeros. Both calls block, and run after the requests sent before them.
 * hotrow_free() takes NULL too, and unmaps the buffer whatever its code. */
enum hotrow_code hotrow_alloc(struct hotrow_client *client, const struct hotrow_alloc_args *args,
                              const struct hotrow_buffer **buffer);
enum hotrow_code hotrow_free(struct hotrow_client *client, const struct hotrow_buffer *buffer);

/* Maps a GPU buffer into its device's primary context, which the CUDA runtime uses too. It loads
 * the driver; without one the code is HOTROW_UNAVAILABLE. A host buffer is mapped already. */
enum hotrow_code hotrow_buffer_map(struct hotrow_client *client,
                                   const struct hotrow_buffer *buffer);
/* These map a buffer of either kind, copy between it and host memory, and wait for the copy. */
enum hotrow_code hotrow_buffer_write(struct hotrow_client *client,
                                     const struct hotrow_buffer *buffer, uint64_t offset,
                                     const void *from, uint64_t bytes);
enum hotrow_code hotrow_buffer_read(struct hotrow_client *client,
                                    const struct hotrow_buffer *buffer, uint64_t offset, void *to,
                                    uint64_t bytes);

/* Where result tensors go: in order, each 256-byte aligned from `offset`. */
struct hotrow_out {
    uint64_t buffer; /* a buffer's id; 0: the results come inline */
    uint64_t offset; /* a multiple of 16 */
    uint64_t bytes;  /* the most that may be written; 0: up to the buffer's end */
};

#ifdef __cplusplus
}
#endif
#endif
