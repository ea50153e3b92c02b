/* Where a request's string keys become ids, and ids become names again. For lanes. Failures are
 * written to the request's status.
 *
 * Ids that were given as strings are a tensor that has `keys`. They are turned into ids under the
 * very lock, or read view, in which their rows are then read. So no write or swap can come between,
 * and all that follows, kernels included, sees only ids. Writes have write/write_keys.h. */
#ifndef HOTROW_ENGINE_KEYS_H
#define HOTROW_ENGINE_KEYS_H

#include "daemon/engine/staging.h"
#include "daemon/store/host/keys.h"

/* Refuses strings for a table that has none, and numbers for one that has. No ids suit both. */
enum status_code keys_check(const struct table *table, const struct tensor *ids, const char *name,
                            struct status *status);

/* These two need the table's slow or host lock. The second does nothing unless the ids have keys,
 * and then points them to their numbers, in the request's arena. */
void keys_find_all(const struct lane *lane, const struct table *table, const struct tensor *ids,
                   uint64_t *found);
enum status_code keys_to_ids(struct staging *staging, const struct table *table,
                             struct tensor *ids);

/* For keys that must outlive their request: what a copy takes, and making it, in room that is
 * aligned for a pointer. */
uint64_t keys_copy_bytes(const struct tensor *ids);
void keys_copy(struct tensor *ids, void *room);

/* Room for the names of a result. Once they point into a table, keep them, before it is unlocked.
 * Both count against the limit on a reply. */
struct slice *keys_take_names(struct staging *staging, uint64_t count);
enum status_code keys_keep_names(struct staging *staging, struct slice *names, uint64_t count);

#endif
