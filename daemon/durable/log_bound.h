/* Keeps the log within a bound, however slow the checkpoints are and however large the disk is.
 *
 * The tables' allowance is the sum of their sizes, each counted as at least the log that calls for
 * its checkpoint. The log is full at twice the greatest allowance of this run, so some checkpoint
 * is then overdue. Writes wait for it, and are refused while checkpoints fail. Free pages that lie
 * too scattered to be used would let the file grow beside a short log, so at three times the
 * allowance writes wait for a copy of it.
 * For daemon/durable only. All of it needs the state's mutex. */
#ifndef HOTROW_DURABLE_LOG_BOUND_H
#define HOTROW_DURABLE_LOG_BOUND_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/status.h"

struct state;

struct log_bound {
    uint64_t allowance;
    uint64_t uncopied; /* its room on the disk, if a copy has failed since the last checkpoint */
    uint64_t next_warning_ns;
    uint64_t last_held_ns; /* when a write was last told to wait; 0 once they go on */
    _Atomic uint64_t wait_ns;
    _Atomic bool reached;   /* It is full or scattered. Any thread may read this. */
    bool newly_reached;     /* since the checkpointer's round began */
    bool reached_all_round; /* from that round's start until now */
    bool checkpoints_fail;  /* A whole round has failed to make it shorter. */
};

/* After the log has grown. */
void log_bound_review(struct state *state);
/* Fails if the log is full, and there is no checkpoint to wait for. */
enum status_code log_bound_admit(struct state *state, struct status *status);
/* For the checkpointer. A round is `sound` if nothing in it has failed. */
void log_bound_begin_round(struct state *state);
void log_bound_end_round(struct state *state, bool sound);
/* For the checkpointer: copies the log if its file calls for that. */
enum status_code log_bound_compact(struct state *state, struct status *status);

#endif
