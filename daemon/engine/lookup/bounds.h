/* The bounds modes. Kernels only say that a feature has a fault, and where the first one is. Here
 * it becomes an error, a line in the log, or clamped offsets. For lanes. */
#ifndef HOTROW_ENGINE_LOOKUP_BOUNDS_H
#define HOTROW_ENGINE_LOOKUP_BOUNDS_H

#include "daemon/engine/lookup/feature.h"

/* Acts on the faults in a feature's counters; an error goes to its request's status. True if its
 * offsets were clamped, so that it must run again. */
bool bounds_judge(struct feature *feature);

/* Checks a lone offset, which no kernel reads. */
enum status_code bounds_check_without_bags(struct feature *feature);

/* Writes "`name`[position] is id, but table ... has ids 0 to ..." for an id outside a dense table.
 */
enum status_code bounds_refuse_id(const struct table *table, const char *name, uint64_t position,
                                  int64_t id, struct status *status);

/* Copies some of a feature's staged integers, wherever they lie, to pinned memory. */
enum status_code bounds_read_back(struct feature *feature, struct integers integers, uint32_t first,
                                  uint32_t count, struct tensor *copy);

#endif
