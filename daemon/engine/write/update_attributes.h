/* From the attributes that an update names to a batch of values in the table's types. For the write
 * lanes. Nothing is changed here, and failures are written to the request's status. */
#ifndef HOTROW_ENGINE_WRITE_UPDATE_ATTRIBUTES_H
#define HOTROW_ENGINE_WRITE_UPDATE_ATTRIBUTES_H

#include "daemon/engine/staging.h"
#include "daemon/store/table.h"

/* Checks every value that the request gives, and takes those at these `positions` of its ids. The
 * array of `batch` has room for one more item, the key. */
enum status_code update_take_attributes(struct staging *staging, const struct table *table,
                                        const uint32_t *positions, uint32_t count,
                                        struct attribute_batch *batch);

/* About the memory that they hold. */
uint64_t given_attributes_bytes(struct given_attributes given);

#endif
