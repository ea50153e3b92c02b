/* Probes a sparse table's own index for many keys at once. All their buckets are asked for before
 * one is read, and nearly every probe ends in its first. Any thread. */
#ifndef HOTROW_KERNELS_CPU_LOOKUP_PROBE_H
#define HOTROW_KERNELS_CPU_LOOKUP_PROBE_H

#include "kernels/locate.h"

#define PROBE_MOST_KEYS 512

/* Gives what index_find() would for each id. */
void probe_keys(struct index_view index, uint32_t table, const uint64_t *ids, uint32_t count,
                uint32_t *words);

#endif
