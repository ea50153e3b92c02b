/* Remote operations: how requests read through and write through to Redis without holding up their
 * lane.
 *
 * A lane hands such a request to a deferred lane, which takes it in steps. Between two steps it is
 * with the remote thread. It ends on the deferred lane, or goes back to its own; in either case
 * request_finish() frees the remote operation.
 *
 * Rows are not pinned in a bounded table for a request that waits. It collects a fetch buffer of
 * its own: a copy of each distinct row that it needs, local or fetched. So no eviction can take one
 * away, and a request may need more rows than the table holds. A lookup first tries to do with row
 * references to the local ones. */
#ifndef HOTROW_ENGINE_MISS_DEFERRED_H
#define HOTROW_ENGINE_MISS_DEFERRED_H

#include "daemon/engine/lookup/feature.h"
#include "daemon/engine/miss/row_ref.h"
#include "daemon/remote/fetch/miss.h"

struct fetch_buffer {
    struct table *table;    /* a reference */
    struct table *stand_in; /* a reference, or NULL; see read_through_topk.c */
    struct row_set set;
    struct id_map places;
    struct row_refs row_refs;
    struct remote_miss miss;
    struct fetch_buffer *next;
};

/* The first member of each kind of remote operation. */
struct deferred {
    struct staging staging; /* of the deferred lane */
    struct remote *remote;
    void (*step)(struct deferred *deferred);
    struct fetch_buffer *buffers; /* in the order in which tables are locked */
    bool borrows;
    _Atomic unsigned pending_misses;
};

/* Gives the request a zeroed remote operation of this size, for deferred_continue(). NULL, with
 * the request's status filled, on failure. */
void *deferred_begin(struct lane *from, struct request *request, size_t size);
/* Has the deferred lane take the next step. Any thread. */
void deferred_continue(struct deferred *deferred, void (*step)(struct deferred *deferred));
void deferred_end(struct request *request);

/* The functions below are for the deferred lane, and write failures to the request's status. */

/* Moves on to the table that serves in place of this one, if it has been replaced. */
enum status_code deferred_follow(struct deferred *deferred, struct table **table,
                                 struct optional if_generation);

/* The table's fetch buffer; NULL if it has none. */
struct fetch_buffer *fetch_buffer_find(const struct deferred *deferred, const struct table *table);
/* Starts one for at most this many ids. NULL on failure. */
struct fetch_buffer *fetch_buffer_open(struct deferred *deferred, struct table *table,
                                       uint64_t most_ids);
/* Adds a tensor's ids. `locations`, unless it is NULL, gets each one's location: in `host_rows`
 * for a place in the fetch buffer, or in `rows` for a row reference. */
enum status_code fetch_buffer_add(struct deferred *deferred, struct fetch_buffer *buffer,
                                  const struct tensor *ids, uint64_t *locations);
/* Opens a fetch buffer for each table of the features that have `reads_through` set, and adds their
 * ids and its fallback id, that first. With `locates`, the features get their locations, and if the
 * remote operation `borrows`, local rows get row references. */
enum status_code fetch_buffers_list_features(struct deferred *deferred,
                                             const struct feature_list *list, bool locates);

/* Has every fetch buffer filled, or without `with_rows` only admitted to its table, and then takes
 * the step. That may be at once. */
void fetch_buffers_fetch(struct deferred *deferred, bool with_rows,
                         void (*step)(struct deferred *deferred));
/* For that step: true if a table has been replaced, so that the fetch buffers, which are then gone,
 * must be collected again. Otherwise the request's status tells how it went. */
bool fetch_buffers_are_outdated(struct deferred *deferred);
/* Makes way for collecting them again. */
void fetch_buffers_discard(struct deferred *deferred);

/* What the lanes call. */

struct lookup;

/* After the gather, with the table locked: whether its counts may stem from rows that are only in
 * Redis. */
bool read_through_is_needed(const struct feature *feature);
/* Each takes the request over. */
void read_through_lookup(struct lookup *lookup);
void write_through(struct lane *lane, struct request *request, struct table *table);
/* Each does that if the request needs it, and has not been there yet. */
bool read_through_takes_prefetch(struct lane *lane, struct request *request);
bool read_through_takes_topk(struct lane *lane, struct request *request);
/* store_keep() for a search, which gets a stand-in for a bounded table. */
enum status_code read_through_keep(struct lane *lane, struct request *request,
                                   struct table_reference reference, struct table **table);

/* True if a table of this name is bounded. */
bool read_through_applies(struct lane *lane, const struct request *request, const char *name);

#endif
