/* gpu_reader.h in a build without CUDA. No reader opens, so nothing else is ever called. */
#include <stdlib.h>
#include <sys/mman.h>

#include "kernels/gpu_reader.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */

enum status_code gpu_reader_open(int device, uint32_t name_count, struct gpu_notes *notes,
                                 struct gpu_reader **reader, struct status *status)
{
    munmap(notes, gpu_notes_bytes(name_count));
    return status_fail(status, STATUS_UNAVAILABLE, "this libhotrow was built without CUDA");
}

void gpu_reader_close(struct gpu_reader *reader)
{
    abort();
}

const uint8_t *gpu_reader_uuid(const struct gpu_reader *reader)
{
    abort();
}

enum status_code gpu_reader_map_pieces(struct gpu_reader *reader, const struct gpu_pieces *pieces,
                                       const int *descriptors, struct gpu_mapping *mapping,
                                       struct status *status)
{
    abort();
}

enum status_code gpu_reader_map_host(struct gpu_reader *reader, void *host, uint64_t bytes,
                                     bool writable, struct gpu_mapping *mapping,
                                     struct status *status)
{
    abort();
}

void gpu_reader_unmap(struct gpu_reader *reader, struct gpu_mapping *mapping)
{
    abort();
}

enum status_code gpu_reader_show(struct gpu_reader *reader, const struct gpu_layout *layout,
                                 struct status *status)
{
    abort();
}

enum status_code gpu_reader_gather(struct gpu_reader *reader, const struct gpu_gather *gather,
                                   struct gpu_fault *fault, struct status *status)
{
    abort();
}

struct gpu_fault gpu_reader_take_fault(struct gpu_reader *reader)
{
    abort();
}

/* NOLINTEND(misc-unused-parameters) */
