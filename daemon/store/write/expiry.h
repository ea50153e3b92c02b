/* Expiry: the rows of a table with `ttl_s` or `max_rows` go in the order in which they were
 * written.
 *
 * They go as in a `delete`, a few at a time, so lookups, views, caches and searches need no code
 * for it. But nothing is logged first, and the version stays. The rows that have gone are always
 * all those up to some write time, the table's floor. So each write's record has the floor, and
 * replay takes the same rows away before the same write. Expiry thus needs no sync, and goes on
 * while the disk is full. After rows have expired the table is owed a write, which raises its
 * version and logs the floor; an empty one will do. Rows that `max_rows` displaces count as part of
 * the write that did so, and a start displaces them again.
 *
 * For the table's writer, while it has no batch reserved. Each does nothing for other tables.
 * Taking rows away fails as a `delete` does, and what is left goes with the next call. */
#ifndef HOTROW_STORE_WRITE_EXPIRY_H
#define HOTROW_STORE_WRITE_EXPIRY_H

#include "daemon/store/write/write.h"

/* For a new table that has its options, with what its file says of the clock. */
void expiry_declare(struct table *table, int64_t clock_ahead_ns);
/* Then, once its rows have been read, with their times or without. */
void expiry_begin(struct table *table, bool has_times);
/* The option that is to be stored with the table now. Any thread. */
struct optional expiry_clock_ahead(const struct table *table);

/* Takes away the rows that have expired by this uptime, and those beyond `max_rows`. */
enum status_code expiry_enforce(struct store *store, const struct streams *streams,
                                struct table *table, uint64_t uptime_ns, struct status *status);

/* Gives a batch its `times`, as of this uptime. Other batches may be reserved. */
void expiry_stamp(struct table *table, struct write_batch *batch, bool has_values,
                  uint64_t uptime_ns);
/* True if a batch would do something else once `max_rows` has been enforced after the reserved
 * batches, which write so many rows. It must then wait for that. */
bool expiry_must_precede(const struct table *table, const struct write_batch *batch,
                         uint64_t earlier_rows);
/* After the last of the stamped batches has been applied: enforces `max_rows`. */
enum status_code expiry_end_writes(struct store *store, const struct streams *streams,
                                   struct table *table, struct status *status);

/* True if rows have to go, or the table is owed a write. */
bool expiry_is_due(const struct table *table);
/* As write_may_take_long(), for the rows that go with a write which adds at most so many. */
bool expiry_may_take_long(const struct table *table, uint64_t additions);

/* Before a batch of the log is applied. One from before the table kept times gets its own here. */
enum status_code expiry_replay(struct store *store, const struct streams *streams,
                               struct table *table, struct write_batch *batch, bool is_stamped,
                               struct status *status);
/* After the last. `stored` are the options under which the log was written, and `floor` was stored
 * with them, or is 0. */
enum status_code expiry_end_replay(struct store *store, const struct streams *streams,
                                   struct table *table, const struct table_options *stored,
                                   uint64_t floor, struct status *status);

#endif
