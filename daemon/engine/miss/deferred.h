/* Deferred requests: those that wait for a table's backing, without holding up their lane. The
 * functions that take a `struct deferred` are for its lane, except where noted, and write failures
 * to the request's status. deferred.c tells the whole sequence. */
#ifndef HOTROW_ENGINE_MISS_DEFERRED_H
#define HOTROW_ENGINE_MISS_DEFERRED_H

#include "daemon/engine/lookup/feature.h"
#include "daemon/store/backing/backing.h"

/* A local row that a waiting lookup will read in place, so that it need not copy it. Nothing keeps
 * the row from being evicted, so it is checked before use. */
struct row_ref {
    uint64_t id;
    uint64_t row;
};

struct row_refs {
    struct row_ref *list; /* with room for one an id; NULL if all rows are copied */
    uint64_t count;
    uint64_t version; /* of the table before the first */
};

/* A copy of each distinct row that a request needs of one table, local or fetched. */
struct fetch_buffer {
    struct table *table;    /* a reference */
    struct table *stand_in; /* a reference, or NULL; see read_through_topk.c */
    struct row_set set;
    struct id_map places;
    struct row_refs row_refs;
    struct backing_miss *miss;
    bool *were_local; /* for each place, by fetch_buffer_mark_local(); NULL if none was */
    struct fetch_buffer *next;
};

struct deferred {
    struct staging staging; /* of the deferred lane */
    const struct deferred_kind *kind;
    void *subject;                /* the kind's */
    struct fetch_buffer *buffers; /* in the order in which tables are locked */
    _Atomic unsigned awaited;     /* answers; each comes by deferred_answer() */
    void (*step)(struct deferred *deferred);
    void (*done)(struct request *request); /* the caller's */
};

struct deferred_kind {
    size_t size;      /* of a zeroed struct that begins with a `struct deferred` */
    bool only_admits; /* Its fetch buffers take no rows. */
    /* Lists ids in fetch buffers, or starts a commit and counts that as awaited. */
    void (*ask)(struct deferred *deferred);
    /* After the answers, or a failure: finishes the request, or hands it on. False to ask again. */
    bool (*resume)(struct deferred *deferred);
};

/* Takes the request over. False, with its status filled, if it cannot. */
bool deferred_start(struct lane *from, struct request *request, const struct deferred_kind *kind,
                    void *subject);
/* Its two halves, for a lane that reads some fetch buffers by itself in between. The first gives
 * NULL on failure. If nothing is left to ask, deferred_answer() takes the place of the second. */
struct deferred *deferred_open(struct lane *from, struct request *request,
                               const struct deferred_kind *kind, void *subject);
void deferred_ask(struct deferred *deferred);
/* Any thread may call these two. The second has the lane take a step before the answer. */
void deferred_answer(struct deferred *deferred);
void deferred_continue(struct deferred *deferred, void (*step)(struct deferred *deferred));
/* For an `ask` that has the table's slow or host lock: starts to fill a buffer whose ids are
 * listed. Otherwise that is done after `ask`. */
enum status_code deferred_read(struct deferred *deferred, struct fetch_buffer *buffer);
/* For `resume`: queues the request at a lane, or finishes it if it has failed. Returns true. */
bool deferred_hand_on(struct deferred *deferred, enum lane_name to);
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
 * ids and its fallback id, that first. Unless the kind only admits, the features get their
 * locations. With `refers`, local rows get row references. It passes over a table that has a
 * buffer.
 */
enum status_code fetch_buffers_list_features(struct deferred *deferred,
                                             const struct feature_list *list, bool refers);
/* That for one table, whose slow or host lock the caller has, and deferred_read() too. */
enum status_code fetch_buffer_read_features(struct deferred *deferred,
                                            const struct feature_list *list, struct table *table,
                                            bool refers);
enum status_code fetch_buffer_mark_local(struct deferred *deferred, struct fetch_buffer *buffer);
/* True if each row is still its id's. Needs a lock. */
bool row_refs_are_valid(const struct row_refs *row_refs, const struct table *table);

/* What the lanes call. */

struct lookup;

/* Before the gather, with the tables locked: asks for the rows of the features that are set aside,
 * if that costs no more than the allowance, which is in the units of cpu_row_cost() and is reduced.
 * If the request is `deferred` then, it must go to read_through_lookup() even after a failure. */
void read_through_ask_at_once(struct lookup *lookup, uint64_t *allowance);
/* Each takes the request over. */
void read_through_lookup(struct lookup *lookup);
void write_through(struct lane *lane, struct request *request, struct table *table);
/* Each does that if the request needs it, and has not been deferred yet. */
bool read_through_takes_prefetch(struct lane *lane, struct request *request);
bool read_through_takes_topk(struct lane *lane, struct request *request);
/* store_keep() for a search, which gets a stand-in for a bounded table. */
enum status_code read_through_keep(struct lane *lane, struct request *request,
                                   struct table_reference reference, struct table **table);

/* For those two: defers the request if a table of this name is bounded, and says whether it did. */
bool read_through_takes(struct lane *lane, struct request *request, const char *name,
                        const struct deferred_kind *kind);

#endif
