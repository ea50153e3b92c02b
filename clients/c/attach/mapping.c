#include "clients/c/attach/mapping.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/memory/shared_file.h"

enum status_code mapping_garbled(struct status *status)
{
    return status_fail(status, STATUS_INTERNAL, "the daemon sent a view what it does not expect");
}

void mapping_set(struct mapping **place, struct mapping *mapping)
{
    struct mapping *old = *place;
    *place = mapping;
    if (mapping)
        mapping->references++;
    if (!old || --old->references > 0)
        return;
    if (old->reader)
        gpu_reader_unmap(old->reader, &old->on_gpu);
    if (old->data)
        munmap(old->data, old->bytes);
    free(old);
}

static enum status_code begin(struct mapping made, struct mapping **place, struct status *status)
{
    struct mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "no memory for a view");
    *mapping = made;
    mapping_set(place, mapping);
    return STATUS_OK;
}

static enum status_code map_file(int file, bool writable, struct mapping *mapping,
                                 struct status *status)
{
    mapping->data = shared_file_map(file, mapping->bytes, writable);
    if (!mapping->data)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot map a table: %s", strerror(errno));
    if (!mapping->reader)
        return STATUS_OK;
    return gpu_reader_map_host(mapping->reader, mapping->data, mapping->bytes, writable,
                               &mapping->on_gpu, status);
}

enum status_code mapping_take_file(struct descriptors *files, bool writable,
                                   struct gpu_reader *reader, struct mapping **mapping,
                                   struct status *status)
{
    struct stat about;
    if (files->taken == files->count || fstat(files->each[files->taken], &about) != 0)
        return mapping_garbled(status);
    const int file = files->each[files->taken++];
    const uint64_t bytes = (uint64_t)about.st_size;
    if (*mapping && (*mapping)->identity == about.st_ino && (*mapping)->bytes == bytes)
        return STATUS_OK;
    TRY(begin((struct mapping){.bytes = bytes, .identity = about.st_ino, .reader = reader}, mapping,
              status));
    return map_file(file, writable, *mapping, status);
}

enum status_code mapping_take_pieces(const struct gpu_pieces *pieces,
                                     const struct descriptors *files, struct gpu_reader *reader,
                                     struct mapping **mapping, struct status *status)
{
    const bool is_known = *mapping && (*mapping)->identity == pieces->memory;
    if (pieces->count == 0 || pieces->count != files->count || (!is_known && pieces->offset > 0))
        return mapping_garbled(status);
    if (is_known && ((*mapping)->data || (*mapping)->on_gpu.mapped_bytes > pieces->offset))
        return STATUS_OK;
    if (!is_known)
        TRY(begin((struct mapping){.bytes = pieces->memory_bytes,
                                   .identity = pieces->memory,
                                   .reader = reader},
                  mapping, status));
    if (pieces->kind == GPU_MEMORY_FILE)
        return map_file(files->each[0], false, *mapping, status);
    return gpu_reader_map_pieces(reader, pieces, files->each, &(*mapping)->on_gpu, status);
}
