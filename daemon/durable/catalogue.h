/* The inside of a state: the stored tables and sources, as the database has them. For
 * daemon/durable only. The mutex guards the database and the lists, and comes after the store's
 * `switching`. Until the state has started, only one thread uses it, and needs no lock. */
#ifndef HOTROW_DURABLE_CATALOGUE_H
#define HOTROW_DURABLE_CATALOGUE_H

#include "daemon/durable/files/directory.h"
#include "daemon/durable/log_bound.h"
#include "daemon/durable/room.h"
#include "daemon/durable/state.h"

struct stored_table {
    struct table_record record;
    struct table *table;    /* a reference; NULL until it has been brought back */
    uint64_t saved_fetches; /* its count of fetched rows when its hot ids were last written */
    struct table_room room;
    uint64_t peak_rows; /* since its checkpoint, if it is sparse */
    bool shrunk;        /* so far below that, that a checkpoint is due */
    struct stored_table *next;
};

struct stored_source {
    struct source_record record;
    bool configured;     /* in this run */
    char path[PATH_MAX]; /* as configured in this run, or empty */
    struct stored_source *next;
};

/* The stored tables are also kept sorted in each of these orders. */
enum table_order {
    BY_GENERATION,
    BY_NAME,
    BY_FILE,
    TABLE_ORDERS,
};

struct state {
    struct store *store;
    struct streams streams;
    struct directory directory;
    uint64_t checkpoint_after;
    struct log_limit failure_limit;
    pthread_t checkpointer;
    bool started;
    bool gc_failed; /* the checkpointer's own, like the next */
    bool sweep_failed;
    _Atomic uint64_t checkpoint_count;

    pthread_mutex_t turnstile;
    pthread_mutex_t mutex;
    struct counters_record counters;
    struct stored_table *tables; /* by rising generation */
    struct stored_table **sorted[TABLE_ORDERS];
    size_t table_count;
    size_t table_capacity;
    struct room room;
    struct log_bound log_bound;
    struct stored_source *sources;
    struct draft *drafts;
    pthread_cond_t wake; /* for the checkpointer, with `room.refused` or one of these set */
    bool checkpoint_due;
    bool gc_due;  /* There is something to remove. */
    bool unswept; /* No garbage record may name it. */
    bool stopping;
};

/* Takes the mutex in turn: a thread that lets it go cannot have it again before one that waits. */
void catalogue_lock(struct state *state);

enum status_code catalogue_read(struct state *state, struct status *status);
void catalogue_free(struct state *state);
/* Frees a member of the list that starts at `link`, which is not the catalogue's own. */
void catalogue_discard(struct stored_table **link, struct stored_table *stored);

/* Each is NULL if there is none. The second gives the first table from that generation on. */
struct stored_table *catalogue_find(const struct state *state, const char *name);
struct stored_table *catalogue_from(const struct state *state, uint64_t generation);
struct stored_table *catalogue_find_generation(const struct state *state, uint64_t generation);
struct stored_source *catalogue_find_source(const struct state *state, const char *name);

/* True if a table's record names this file, or may: a broken database could hold any record. */
bool catalogue_needs_checkpoint(const struct state *state, uint64_t file);

/* Tells the table when its checkpoint was written, for the metrics. */
void catalogue_date_checkpoint(const struct state *state, const struct stored_table *stored);

/* What one commit does to the catalogue. */
struct exchange {
    struct stored_table *const *removed;
    size_t removed_count;
    bool frees_names; /* so no later table may start at or below the versions of those removed */
    struct stored_table *added; /* a list, which is the catalogue's after a success */
    const struct change *extra;
    size_t extra_count;
};

enum status_code catalogue_commit(struct state *state, const struct exchange *exchange,
                                  struct status *status);
/* The same for at most one table that goes and one extra change. Any of the three may be NULL. */
enum status_code catalogue_exchange(struct state *state, struct stored_table *old,
                                    struct stored_table *added, const struct change *extra,
                                    struct status *status);
/* Commits another record for the same generation. A checkpoint that it replaces is left over. */
enum status_code catalogue_amend(struct state *state, struct stored_table *stored,
                                 const struct table_record *record, struct status *status);

/* state.c: the record of a table that is to be stored; and a failure, told to the operator too. */
struct table_record state_record_of(const struct table *table, const struct draft *draft);
enum status_code state_report(struct state *state, enum status_code code, struct status *status);

/* restore.c: makes a stored table serve, with its own options unless `configured` gives others. */
enum status_code restore_table(struct state *state, struct stored_table *stored,
                               const struct table_options *configured, struct status *status);

/* replay.c: brings a table from its record's version to its last, and counts the writes. */
enum status_code replay_log(struct state *state, const struct table_record *record,
                            struct table *table, uint64_t *writes, struct status *status);

/* set_aside.c: copies a stored table to a state directory of its own, and logs where and `why`. */
enum status_code set_aside_copy(struct state *state, const struct stored_table *stored,
                                const char *why, struct status *status);
enum status_code set_aside_table(struct state *state, const char *name, struct status *status);
/* For a table on disk that stays after all: removes such a copy, which shares the file of its rows.
 */
void set_aside_revoke(const struct state *state, const struct table_record *record);

/* sources.c: the first two change only the list; the third the database, so that a dropped table
 * that is configured again later is loaded. */
void sources_note(struct state *state, const struct source_record *source);
void sources_forget(struct state *state, const char *name);
void sources_forget_unused(struct state *state);
/* True if the table is as its configured file made it. */
bool sources_is_as_loaded(const struct state *state, const struct stored_table *stored);
/* For the log, when the configured file takes a stored table's place. */
const char *sources_why_replaced(const struct state *state, const struct source_record *found);

/* checkpointer.c */
#define CHECKPOINTER_LEAST_LOG_BYTES (UINT64_C(1) << 20)
enum status_code checkpointer_start(struct state *state, struct status *status);
void checkpointer_stop(struct state *state);
/* How much of the table's log calls for a checkpoint. */
uint64_t checkpointer_due_bytes(const struct state *state, const struct table *table);
/* Counts a logged write towards the table's next checkpoint. */
void checkpointer_count_write(struct state *state, struct table *table, uint64_t bytes);
/* By the table's writer, before it deletes at most so many rows. */
void checkpointer_count_deletes(struct state *state, const struct table *table, uint64_t count);

/* hot_ids.c: writes the hot ids of the caches that have changed. It lets the mutex go meanwhile.
 */
void hot_ids_save(struct state *state);

/* gc.c: the first removes what garbage records name, and the second whatever else no table
 * needs. For the checkpointer; they take the mutex themselves. */
enum status_code gc_recorded(struct state *state, struct status *status);
enum status_code gc_sweep(struct state *state, struct status *status);
/* Before any table is built: removes the row files of tables that a crash found not yet stored. */
enum status_code gc_row_drafts(struct state *state, struct status *status);

#endif
