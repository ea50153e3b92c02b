/* Shares the disk out between the log and the checkpoints. Only a checkpoint makes the log shorter,
 * so a log that took the room of the next checkpoint would stop the writes for good.
 * For daemon/durable only. All of it needs the state's mutex. */
#ifndef HOTROW_DURABLE_ROOM_H
#define HOTROW_DURABLE_ROOM_H

#include "daemon/durable/files/records.h"

struct draft;
struct state;
struct stored_table;

struct room {
    uint64_t credit;   /* what the log may gain before the disk is asked again */
    uint64_t promised; /* to the files of large writes that are under way */
    /* Checkpoints whose room will come back: the checkpointer's draft, and then the one it
     * replaced. */
    const struct draft *draft;
    uint64_t passing_file;
    bool scarce;  /* Checkpoints are wanted early. */
    bool refused; /* Something has failed for want of room, which the log's file may be holding. */
};

/* What a stored table means for the disk. */
struct table_room {
    uint64_t next_bytes; /* of a checkpoint made now; 0 until it has a log */
    uint64_t file;       /* the checkpoint that has `file_bytes` */
    uint64_t file_bytes;
    bool awaited; /* The operator has been told that its checkpoint does not fit. */
};

/* Fails if the writes would take room that a checkpoint needs. Otherwise says how to commit them.
 * `filed_bytes` of them go to files. */
enum status_code room_admit(struct state *state, const struct pending_write *writes, size_t count,
                            uint64_t filed_bytes, enum commit_room *how, struct status *status);
/* After replay, or when writes come with a new table. Only the table's writer may call it. */
void room_measure(struct stored_table *stored);
/* Has the checkpointer make what room it can. */
void room_note_refusal(struct state *state);

bool room_fits_checkpoint(const struct state *state, const struct stored_table *stored);
bool room_fits_log_copy(struct state *state);
/* True if a copy of the log fits, and would give much of its file back to the disk. */
bool room_favours_rewrite(struct state *state);

#endif
