/* The ids of a write to a table with string keys; see store/host/keys.h. For the table's writer.
 * Failures are written to the request's status. */
#ifndef HOTROW_ENGINE_WRITE_WRITE_KEYS_H
#define HOTROW_ENGINE_WRITE_WRITE_KEYS_H

#include "daemon/engine/staging.h"
#include "daemon/store/write/write.h"

/* Does nothing unless the ids have keys. Then it points them to their numbers: distinct keys get
 * distinct ids, none of which is another key's, now or after the pending writes. A deletion's keys
 * must be given ids too, since they may get their rows from those writes. */
enum status_code write_keys_to_ids(struct staging *staging, const struct table *table,
                                   const struct pending_write *pending, size_t pending_count,
                                   struct tensor *ids);

/* Adds the keys at these `positions` of the request's ids to a batch from update_take_attributes().
 */
enum status_code write_keys_add(struct staging *staging, const struct table *table,
                                const uint32_t *positions, uint32_t count,
                                struct attribute_batch *batch);

#endif
