/* All that other layers may use of the CPU's kernels: the backend, and what the host does for
 * itself whichever backend runs. Any thread; only opening can fail. */
#ifndef HOTROW_KERNELS_CPU_INTERFACE_H
#define HOTROW_KERNELS_CPU_INTERFACE_H

#include "kernels/backend.h"

enum status_code cpu_open(struct workers *workers, struct backend **backend, struct status *status);

/* A row costs its bytes, and about a cache line more to find. */
static inline uint64_t cpu_row_cost(uint64_t bytes)
{
    return bytes + 64;
}

#define PROBE_MOST_KEYS 512

/* Gives what index_find() would for each id in a sparse table's own index. All their buckets are
 * asked for before one is read, and nearly every probe ends in its first. */
void probe_keys(struct index_view index, uint32_t table, const uint64_t *ids, uint32_t count,
                uint32_t *words);

/* These three work on the calling thread alone, and need no backend: libhotrow has them too. */
struct kernel_counters gather_on_caller(const struct gather_feature *feature);
void replicate_on_caller(const struct replicate *replicate);
/* Gives the location of each id in a table that lies under an overlay (kernels/attached.h). */
struct overlay;
void overlay_locate(const struct table_view *table, const struct overlay *overlay,
                    struct integers ids, uint64_t *locations);

/* A radix sort on one thread, with higher keys first. `spare` has room for `count` keys. */
void keys_sort(uint64_t *keys, uint32_t count, uint64_t *spare);

#endif
