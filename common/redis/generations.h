/* Keeps track of the generations of a table that are not current, so that their rows do not stay in
 * Redis for ever. Each is either leased by the program that is writing it, or retired:
 * replaced, given up, or left until its lease ran out. A retired one can never become current.
 *
 * Each function that takes a status runs the client's loop until no command is in flight. */
#ifndef HOTROW_REDIS_GENERATIONS_H
#define HOTROW_REDIS_GENERATIONS_H

#include "common/redis/layout.h"

#define GENERATIONS_LEASE_MS 120000

/* Each leases it for that long from now. The first is before any row is written. They fail
 * `conflict` if the generation is in use, or was retired. */
enum status_code generations_lease(struct redis_client *client, const struct layout_head *head,
                                   struct status *status);
enum status_code generations_renew(struct redis_client *client, const struct layout_head *head,
                                   struct status *status);

/* Deletes the rows of the table's retired generations. It first ends the lease of `abandoned`,
 * which may be 0, and is spared if it has become current. */
enum status_code generations_sweep(struct redis_client *client, const char *table,
                                   uint64_t abandoned, struct status *status);

/* What has become of a generation that is no longer current, in the order of the script's numbers.
 */
enum generations_fate {
    GENERATION_REPLACED,
    GENERATION_REMOVED,
    GENERATION_LOST, /* Redis has no such table, an older generation, or one made anew */
};

/* For a sidecar that holds the generation. If that was lost, asking keeps others from making the
 * table anew for a while, and from joining what has taken its place. */
struct redis_command *generations_ask_fate(struct redis_client *client,
                                           const struct layout_head *head);
enum generations_fate generations_read_fate(const struct redis_reply *reply);

#endif
