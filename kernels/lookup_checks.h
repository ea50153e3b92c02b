/* What a lookup's arguments must be, and the words for their faults: the same for a request and for
 * a gather from attached tables. Any thread. A message starts with the argument's own name. */
#ifndef HOTROW_KERNELS_LOOKUP_CHECKS_H
#define HOTROW_KERNELS_LOOKUP_CHECKS_H

#include "common/base/optional.h"
#include "common/base/status.h"
#include "kernels/bags_fault.h"
#include "kernels/lookup.h"

/* ---- These read no tensor's data. ---- */

struct feature_tensors {
    const struct tensor *ids;
    const struct tensor *offsets; /* NULL for `jagged` */
    const struct tensor *lengths;
    const struct tensor *weights;
};

enum status_code lookup_check_integers(const struct tensor *tensor, const char *name,
                                       struct status *status);
enum status_code lookup_check_count(uint64_t feature_count, struct status *status);
enum status_code lookup_check_dtype(enum dtype dtype, struct status *status);
enum status_code lookup_check_feature(struct feature_tensors feature, enum pooling pooling,
                                      struct optional part, struct status *status);

enum status_code lookup_check_jagged(struct feature_tensors jagged, uint64_t parts, uint64_t limit,
                                     struct status *status);
/* The message follows the feature's name. */
enum status_code lookup_check_jagged_feature(struct feature_tensors feature, enum pooling pooling,
                                             uint64_t part, uint64_t parts, struct status *status);

struct feature_rows {
    uint32_t number; /* of the feature */
    uint32_t rows;
    bool tile;
    bool concat;
    uint32_t first_rows; /* of feature 0 */
    struct optional batch;
};

enum status_code lookup_check_rows(struct feature_rows feature, struct status *status);

/* ---- These take tensors in host memory. ---- */

/* Fills one offset more than there are lengths. Sums wrap, so that each length can be read back
 * from the offsets, however wild it is. */
void lookup_sum_lengths(const struct tensor *lengths, uint64_t *offsets);

/* Fails `out_of_bounds` for the first fault. `from_lengths` words it for lookup_sum_lengths(). */
enum status_code lookup_check_offsets(const struct tensor *offsets, bool from_lengths, int64_t ids,
                                      struct status *status);
/* Raises each offset to the one before it, and lowers it to the number of ids. Returns how many ids
 * are then outside every bag. */
uint32_t lookup_clamp_offsets(struct tensor *offsets, int64_t ids);

/* These always fail. The second is for lengths that were found not to add up. */
enum status_code lookup_refuse_bags(struct bags_fault fault, struct status *status);
enum status_code lookup_refuse_jagged_lengths(const struct tensor *lengths, uint64_t ids,
                                              struct status *status);
enum status_code lookup_refuse_id(const char *name, uint64_t position, int64_t id,
                                  const char *table, uint64_t id_count, struct status *status);

#endif
