/* Making a table and putting it to work, in the place of another if it is to replace one.
 *
 * The new table is built beside the old one, and its cache is warmed with the ids that are hot in
 * the old one's. It catches up with the writes that the old one has taken meanwhile (carry.h), and
 * then the name switches, between two writes. Lookups and tickets that have found
 * the old table follow it to the new one; searches finish on the old one, which is freed after
 * them. For the lanes that build. */
#ifndef HOTROW_ENGINE_ADMIN_SWAP_H
#define HOTROW_ENGINE_ADMIN_SWAP_H

#include "daemon/engine/lane.h"
#include "daemon/store/build.h"

/* What the load of a configured table adds. Either step may fail the swap. */
struct swap_steps {
    const struct source_record *source;                              /* for state_commit_tables() */
    enum status_code (*built)(void *context, struct status *status); /* and its draft written */
    /* With writes paused, just before the new table is stored. `carried` if it has taken any. */
    enum status_code (*switching)(void *context, bool carried, struct status *status);
    void *context;
    bool is_copy; /* of the old table, whose `ttl_s` and `max_rows` then hold until the switch */
};

/* On success `info` describes the table as it started. A failure leaves the old one serving.
 * `steps` and `carry` may be NULL. */
enum status_code swap_in(struct lane *lane, const struct build *build,
                         const struct swap_steps *steps, struct carry *carry,
                         struct table_info *info, struct status *status);
/* All or none, under names that are free. */
enum status_code swap_in_all(struct lane *lane, const struct build *builds, size_t count,
                             struct table_info *infos, struct status *status);

/* The last step by itself, for a table that is kept elsewhere than in the state directory. */
enum status_code swap_commit(struct lane *lane, struct building *building, struct table_info *info,
                             struct status *status);

#endif
