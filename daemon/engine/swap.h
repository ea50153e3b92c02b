/* Making a table and putting it to work, in the place of another if it is to replace one.
 *
 * The new table is built beside the old one, and its cache is warmed with the ids that are hot in
 * the old one's. It catches up with the writes that the old one has taken meanwhile (carry.h), and
 * then the name switches, between two writes. Lookups and tickets that have found
 * the old table follow it to the new one; searches finish on the old one, which is freed after
 * them. For the lanes that build. */
#ifndef HOTROW_ENGINE_SWAP_H
#define HOTROW_ENGINE_SWAP_H

#include "daemon/engine/lane.h"
#include "daemon/store/build.h"

/* On success `info` describes the table as it started. A failure leaves the old one serving.
 * `source` is for state_commit_tables(). It and `carry` may be NULL. */
enum status_code swap_in(struct lane *lane, const struct build *build,
                         const struct source_record *source, struct carry *carry,
                         struct table_info *info, struct status *status);
/* All or none, under names that are free. */
enum status_code swap_in_all(struct lane *lane, const struct build *builds, size_t count,
                             struct table_info *infos, struct status *status);

/* The last step by itself, for a table that is kept elsewhere than in the state directory. */
enum status_code swap_commit(struct lane *lane, struct building *building, struct table_info *info,
                             struct status *status);

#endif
