#include "daemon/store/attach/export.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void export_set(struct export **place, struct export *export)
{
    struct export *old = *place;
    *place = export;
    if (export)
        export->references++;
    if (!old || --old->references > 0)
        return;
    for (size_t i = 0; i < old->piece_count; i++)
        close(old->pieces[i].descriptor);
    free(old);
}

static bool is_export_of(const struct export *export, const void *array, uint64_t bytes)
{
    return export && export->array == array && export->array_bytes == bytes;
}

/* One without pieces yet, but with room for so many. */
static enum status_code begin(const void *array, uint64_t bytes, size_t pieces,
                              struct export **place, struct status *status)
{
    static _Atomic uint64_t last_number;
    struct export *export = malloc(sizeof *export + pieces * sizeof *export->pieces);
    if (export)
        *export = (struct export){.place.memory = ++last_number,
                                  .memory_bytes = bytes,
                                  .array = array,
                                  .array_bytes = bytes};
    export_set(place, export);
    return export ? STATUS_OK
                  : status_fail(status, STATUS_OUT_OF_MEMORY, "cannot list an array's pieces");
}

static enum status_code end(struct export **place, enum status_code code)
{
    if (code != STATUS_OK)
        export_set(place, NULL);
    return code;
}

static enum status_code add_region(struct backend *backend, const struct region *region,
                                   struct export *export, struct status *status)
{
    export->memory_bytes = region->bytes;
    for (size_t offset = 0, bytes; offset < region->bytes; offset += bytes) {
        int descriptor;
        TRY(backend->ops->region_share(backend, region, offset, &bytes, &descriptor, status));
        export->pieces[export->piece_count++] = (struct exported_piece){offset, bytes, descriptor};
    }
    return STATUS_OK;
}

enum status_code export_gpu_array(struct backend *backend, const struct gpu_array *array,
                                  struct export **export, struct status *status)
{
    const struct region *region = array->slab ? &array->slab->region : &array->region;
    const uint64_t bytes = array->slab ? array->bytes : region->bytes;
    if (!array->data)
        export_set(export, NULL);
    if (!array->data || is_export_of(*export, array->data, bytes))
        return STATUS_OK;
    TRY(begin(array->data, bytes, region->bytes / REGION_UNIT, export, status));
    (*export)->place.offset = (uint64_t)((uint8_t *)array->data - region->base);
    return end(export, add_region(backend, region, *export, status));
}

static enum status_code add_pages(struct backend *backend, const struct pages *pages,
                                  struct export *export, struct status *status)
{
    for (; pages->in_pieces && export->piece_count < pages->piece_count; export->piece_count++) {
        struct exported_piece *piece = &export->pieces[export->piece_count];
        TRY(pages_export_piece(pages, backend, export->piece_count, piece, status));
        export->memory_bytes = piece->offset + piece->bytes;
    }
    if (pages->in_pieces)
        return STATUS_OK;
    const int file = fcntl(pages->file, F_DUPFD_CLOEXEC, 0);
    if (file < 0)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot hand on shared memory: %s",
                           strerror(errno));
    export->kind = GPU_MEMORY_FILE;
    export->pieces[export->piece_count++] = (struct exported_piece){0, pages->bytes, file};
    return STATUS_OK;
}

enum status_code export_pages(struct backend *backend, const struct pages *pages,
                              struct export **export, struct status *status)
{
    if (pages->bytes == 0)
        export_set(export, NULL);
    if (pages->bytes == 0 || is_export_of(*export, pages->base, pages->bytes))
        return STATUS_OK;
    TRY(begin(pages->base, pages->bytes, pages->piece_count + 1, export, status));
    return end(export, add_pages(backend, pages, *export, status));
}
