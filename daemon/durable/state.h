/* The state directory: every table is a checkpoint and a log of the writes since.
 *
 * A change goes to disk first and is served after, so no reader sees what a crash could take back,
 * and a change that the disk refuses has not happened. Whatever can fail for want of memory comes
 * before the disk. A thread of its own writes checkpoints and removes what they make needless.
 *
 * The sequence is state_open(), sources_match() and a load for each configured table,
 * state_restore(), state_start(), changes, state_close(). Drafts, commits and closing also take a
 * state of NULL, which keeps nothing and never fails. */
#ifndef HOTROW_DURABLE_STATE_H
#define HOTROW_DURABLE_STATE_H

#include "common/formats/source.h"
#include "daemon/durable/config.h"
#include "daemon/durable/files/records.h"
#include "daemon/store/device/hot.h"

#define STATE_GROUP_WRITES 64
#define STATE_LOG_POLL_NS 2000000 /* for writes that the log holds */

struct state;

/* `*state` stays NULL if the configuration names no directory. */
enum status_code state_open(const struct state_config *config, struct store *store,
                            struct state **state, struct status *status);
/* Brings back the stored tables that do not serve yet. */
enum status_code state_restore(struct state *state, struct status *status);
/* Only those that claim a place on the GPU, but for the names in `except`, which ends with NULL. */
enum status_code state_restore_placed(struct state *state, const char *const *except,
                                      struct status *status);
/* Starts the thread. */
enum status_code state_start(struct state *state, struct status *status);
/* After the last change, and before the store closes. */
void state_close(struct state *state);

/* An empty file without a name, on the state's disk. For one thread at a time. */
enum status_code state_open_scratch(struct state *state, int *descriptor, struct status *status);

/* A checkpoint that no record names yet. Zero is none. */
struct draft {
    uint64_t file;
    uint64_t version;
    uint64_t checksum;
    uint64_t generation;   /* 0 unless state_log_onto_draft() has been called */
    uint64_t last_version; /* of the writes that have been logged onto it */
    struct draft *next;
};

/* Writes a table's checkpoint, which takes long. Call state_end_draft() whatever the outcome. */
enum status_code state_write_draft(struct state *state, struct table *table, struct draft *draft,
                                   struct status *status);
void state_end_draft(struct state *state, struct draft *draft);
/* Lets the writes of a new table, which has its generation, be logged before the table is stored.
 * They count only once it is. */
void state_log_onto_draft(struct state *state, const struct table *table, struct draft *draft);

/* These need the table to themselves, and are on disk when they return. */

struct new_table {
    struct table *table;
    struct draft draft;
};

/* Stores all or none. A single one may take the place of one of its name, and have a `source`.
 * If that has a generation, the table goes on from what an earlier load of it became. */
enum status_code state_commit_tables(struct state *state, const struct new_table *tables,
                                     size_t count, const struct source_record *source,
                                     struct status *status);
enum status_code state_commit_drop(struct state *state, const struct table *table,
                                   struct status *status);

/* The draft of each move is that of a temporary table, and zero for a stored one. */
enum status_code state_commit_rename(struct state *state, const struct move *moves,
                                     const struct draft *drafts, size_t count,
                                     struct status *status);

/* All or none. */
enum status_code state_commit_writes(struct state *state, const struct pending_write *writes,
                                     size_t count, struct status *status);

/* Checkpoints have fallen so far behind that a write must first wait, with no lock held, until the
 * log is shorter. If they fail, it need not wait, and its commit is refused. Any thread. The first
 * is only a quick hint, and the last sleeps while the second is true. */
bool state_log_is_at_bound(const struct state *state);
bool state_log_holds_writes(struct state *state);
void state_await_log(struct state *state);
/* For how long it has held writes, in all. */
uint64_t state_log_wait_ms(const struct state *state);

/* The ids that were hot in the table's last run, if they are known; free them. */
struct hot_ids state_recall_hot(struct state *state, const struct table *table);

/* Keeps clients from the state's files, wherever the data roots lie. */
struct roots_guard state_guard(const struct state *state);

#endif
