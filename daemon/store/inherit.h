/* What a table takes over from the one that it replaces, and what it must share with it.
 * Any thread that holds no lock. */
#ifndef HOTROW_STORE_INHERIT_H
#define HOTROW_STORE_INHERIT_H

#include "daemon/store/table.h"

/* The options that a table is to have, and the placement that it must get; PLACEMENT_AUTO for
 * either. `old` may be NULL. */
struct table_options inherit_options(const struct table *old, struct table_options asked);
enum placement inherit_placement(const struct table *old, const struct table_options *asked,
                                 const struct row_home *home);

/* True if the table has these options already, but for the row type, however they are spelt. */
bool inherit_changes_nothing(const struct table *old, const struct table_options *asked);

/* Fails `bad_file` unless the old table's clients could go on with these rows. */
enum status_code inherit_check(struct table *old, const struct host_tier *host,
                               struct status *status);
/* The same for the old table's attributes, which the new one must have unless it was given a list.
 */
enum status_code inherit_check_attributes(const struct table *old, const struct schema *schema,
                                          struct status *status);

#endif
