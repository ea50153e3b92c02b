/* Detours: how requests reach the store of remote tables without holding up their lane.
 *
 * A lane hands such a request to a detour lane, which takes it in steps. Between two steps it is
 * with the remote thread. It ends on the detour lane, or goes back to its own; in either case
 * request_finish() frees the detour.
 *
 * Rows are not pinned in a bounded table for a request that waits. It collects a parcel of its own:
 * a copy of each distinct row that it needs, local or fetched. So no eviction can take one away,
 * and a request may need more rows than the table holds. A lookup first tries to do with loans of
 * the local ones. */
#ifndef HOTROW_ENGINE_MISS_DETOUR_H
#define HOTROW_ENGINE_MISS_DETOUR_H

#include "daemon/engine/lookup/feature.h"
#include "daemon/engine/miss/loan.h"
#include "daemon/remote/fetch/want.h"

struct parcel {
    struct table *table;    /* a reference */
    struct table *stand_in; /* a reference, or NULL; see detour_topk.c */
    struct row_set set;
    struct id_map places;
    struct loans loans;
    struct want want;
    struct parcel *next;
};

/* The first member of each kind of detour. */
struct detour {
    struct staging staging; /* of the detour lane */
    struct remote *remote;
    void (*step)(struct detour *detour);
    struct parcel *parcels; /* in the order in which tables are locked */
    bool borrows;
    _Atomic unsigned wants;
};

/* Gives the request a zeroed detour of this size, for detour_continue(). NULL, with the request's
 * status filled, on failure. */
void *detour_begin(struct lane *from, struct request *request, size_t size);
/* Has the detour lane take the next step. Any thread. */
void detour_continue(struct detour *detour, void (*step)(struct detour *detour));
void detour_end(struct request *request);

/* The functions below are for the detour lane, and write failures to the request's status. */

/* Moves on to the table that serves in place of this one, if it has been replaced. */
enum status_code detour_follow(struct detour *detour, struct table **table,
                               struct optional if_generation);

/* The table's parcel; NULL if it has none. */
struct parcel *parcel_find(const struct detour *detour, const struct table *table);
/* Starts one for at most this many ids. NULL on failure. */
struct parcel *parcel_open(struct detour *detour, struct table *table, uint64_t most_ids);
/* Adds a tensor's ids. `locations`, unless it is NULL, gets each one's location: in `host_rows`
 * for a place in the parcel, or in `rows` for a loan. */
enum status_code parcel_add(struct detour *detour, struct parcel *parcel, const struct tensor *ids,
                            uint64_t *locations);
/* Opens a parcel for each table of the features that are `detoured`, and adds their ids and its
 * fallback id, that first. With `locates`, the features get their locations, and if the detour
 * `borrows`, local rows are loans. */
enum status_code parcels_list_features(struct detour *detour, const struct feature_list *list,
                                       bool locates);

/* Has every parcel filled, or without `with_rows` only admitted to its table, and then takes the
 * step. That may be at once. */
void parcels_fetch(struct detour *detour, bool with_rows, void (*step)(struct detour *detour));
/* For that step: true if a table has been replaced, so that the parcels, which are then gone, must
 * be collected again. Otherwise the request's status tells how it went. */
bool parcels_are_outdated(struct detour *detour);
/* Makes way for collecting them again. */
void parcels_discard(struct detour *detour);

/* What the lanes call. */

struct lookup;

/* After the gather, with the table locked: whether its counts may stem from rows that are only in
 * the store. */
bool detour_judge(const struct feature *feature);
/* Each takes the request over. */
void detour_lookup(struct lookup *lookup);
void detour_write(struct lane *lane, struct request *request, struct table *table);
/* Each does that if the request needs it, and has not been there yet. */
bool detour_takes_prefetch(struct lane *lane, struct request *request);
bool detour_takes_topk(struct lane *lane, struct request *request);
/* store_keep() for a search, which gets a stand-in for a bounded table. */
enum status_code detour_keep(struct lane *lane, struct request *request,
                             struct table_reference reference, struct table **table);

/* True if a table of this name is bounded. */
bool detour_is_bounded(struct lane *lane, const struct request *request, const char *name);

#endif
