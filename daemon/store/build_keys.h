/* The string keys of a table that is being read from a file; see host/keys.h. For its builder. */
#ifndef HOTROW_STORE_BUILD_KEYS_H
#define HOTROW_STORE_BUILD_KEYS_H

#include "daemon/store/table.h"

/* Adds a row for each of the table's labels, with that word as its key, and frees the labels. */
enum status_code build_keys_from_labels(struct table *table, struct status *status);
/* For a table whose rows came with both ids and keys: fails unless each key leads to its row. */
enum status_code build_keys_check(const struct host_tier *host, struct status *status);

#endif
