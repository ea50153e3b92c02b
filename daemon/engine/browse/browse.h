/* Requests that ask what a table holds, apart from its rows' values: get, scan and labels. They
 * read only the host tier. For the browse lane. Failures are written to the request's status. */
#ifndef HOTROW_ENGINE_BROWSE_BROWSE_H
#define HOTROW_ENGINE_BROWSE_BROWSE_H

#include "daemon/engine/staging.h"

/* The rows that a scan looks at in one call, unless its limit is higher. Beyond this many, a
 * request counts as a heavy reader of its table. */
#define BROWSE_LIGHT_ROWS 65536

/* Each answers the staging's request from this table, which it locks as it needs to. */
enum status_code browse_get(struct staging *staging, struct table *table);
enum status_code browse_scan(struct staging *staging, struct table *table);
enum status_code browse_labels(struct staging *staging, struct table *table);

/* Refuses an argument with more entries than a request may have ids. */
enum status_code browse_check_count(const struct staging *staging, const char *argument,
                                    uint64_t count);
/* Runs `read` under the lock that suits a reader of so many rows, if the table has all its rows. */
enum status_code browse_locked(struct staging *staging, struct table *table, uint64_t rows,
                               enum status_code (*read)(struct staging *staging,
                                                        const struct table *table));

#endif
