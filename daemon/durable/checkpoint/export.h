/* Writes one version of a table to a file, in the format of formats/snapshot.h. Any thread. */
#ifndef HOTROW_DURABLE_CHECKPOINT_EXPORT_H
#define HOTROW_DURABLE_CHECKPOINT_EXPORT_H

#include "daemon/store/store.h"

struct exported {
    uint64_t version;
    uint64_t checksum;
};

/* The file is empty before, and synced after. The table serves, or is about to. Fails `not_found`
 * if it goes meanwhile, and `unavailable` if the store closes. */
enum status_code export_table(struct store *store, struct table *table, int descriptor,
                              struct exported *exported, struct status *status);
/* The same, but a table on disk leaves its rows in their file, which gets all up to that version.
 */
enum status_code export_checkpoint(struct store *store, struct table *table, int descriptor,
                                   struct exported *exported, struct status *status);

#endif
