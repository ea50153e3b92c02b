/* An export: the descriptors by which a view on a GPU maps an array as it is now. They keep its
 * memory, even once the daemon has freed it. An export never changes, and any thread may hold one.
 */
#ifndef HOTROW_STORE_ATTACH_EXPORT_H
#define HOTROW_STORE_ATTACH_EXPORT_H

#include "daemon/store/device/budget.h"
#include "daemon/store/host/pages.h"
#include "kernels/attached_gpu.h"

struct export
{
    _Atomic unsigned references;
    struct gpu_place place;
    enum gpu_memory_kind kind;
    uint64_t memory_bytes;
    const void *array; /* where the daemon has it */
    uint64_t array_bytes;
    size_t piece_count;
    struct exported_piece pieces[];
};

/* Each puts the array's export in `*export`, unless that is it already; or NULL, for an empty array
 * and after a failure. The array must not change meanwhile. Pages must be sealed or in pieces. */
enum status_code export_gpu_array(struct backend *backend, const struct gpu_array *array,
                                  struct export **export, struct status *status);
enum status_code export_pages(struct backend *backend, const struct pages *pages,
                              struct export **export, struct status *status);

/* Takes NULL for either. */
void export_set(struct export **place, struct export *export);

#endif
