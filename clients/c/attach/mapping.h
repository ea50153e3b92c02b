/* Some of the daemon's memory in this process. Layouts share the mapping of what stays, and so its
 * page tables. */
#ifndef HOTROW_CLIENT_ATTACH_MAPPING_H
#define HOTROW_CLIENT_ATTACH_MAPPING_H

#include "common/base/descriptors.h"
#include "kernels/attached.h"
#include "kernels/gpu_reader.h"

struct mapping {
    void *data; /* NULL if only the GPU reaches it */
    uint64_t bytes;
    uint64_t identity; /* a file's inode, or the daemon's number for a memory of a GPU's table */
    _Atomic unsigned references;
    struct gpu_reader *reader; /* or NULL */
    struct gpu_mapping on_gpu;
};

/* Each puts a mapping in the place of `*mapping`, unless that is of the same memory. */

/* All of the next file, for the GPU too if there is a reader. */
enum status_code mapping_take_file(struct descriptors *files, bool writable,
                                   struct gpu_reader *reader, struct mapping **mapping,
                                   struct status *status);
/* The later pieces of a memory are added to the mapping of its first. */
enum status_code mapping_take_pieces(const struct gpu_pieces *pieces,
                                     const struct descriptors *files, struct gpu_reader *reader,
                                     struct mapping **mapping, struct status *status);

/* Takes NULL for either. */
void mapping_set(struct mapping **place, struct mapping *mapping);

/* For a message that breaks the protocol. */
enum status_code mapping_garbled(struct status *status);

#endif
