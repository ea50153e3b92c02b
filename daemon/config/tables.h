/* The operator's tables: those of the configuration file and of --table.
 * A failure's message says where the table was configured. */
#ifndef HOTROW_CONFIG_TABLES_H
#define HOTROW_CONFIG_TABLES_H

#include "daemon/config/settings.h"

/* Checks each table's options and its file's header, and reads no rows. */
enum status_code tables_check(const struct options *options, struct status *status);
/* Loads them and the stored ones, and waits for that. Those that ask for their place on the GPU go
 * first, and the others take what is left. Any thread. */
enum status_code tables_load(struct engine *engine, const struct options *options,
                             struct status *status);

/* Puts where the table was configured before the message. */
enum status_code tables_locate(const struct options *options, const struct configured_table *table,
                               struct status *status);
struct fingerprint tables_fingerprint(const struct configured_table *table);

#endif
