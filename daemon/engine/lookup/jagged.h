/* The jagged form of a lookup or prefetch: one tensor of ids and one of lengths, cut into parts
 * that the features read. For lanes. Failures are written to the request's status.
 *
 * Every tensor stays where it is. Of lengths on the device, the host reads only each part's sum. */
#ifndef HOTROW_ENGINE_LOOKUP_JAGGED_H
#define HOTROW_ENGINE_LOOKUP_JAGGED_H

#include "daemon/engine/staging.h"

/* Gives the request's features as if each had come with its own ids, offsets and weights. They last
 * as long as the request, and their offsets as long as the lease. */
enum status_code jagged_split(struct staging *staging, const struct feature_args **features);

#endif
