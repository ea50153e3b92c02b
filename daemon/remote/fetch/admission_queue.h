/* The admission queue of a full bounded table: fetched rows that wait to be admitted together,
 * since each admission stops the table's lookups twice. They are right only at the replica's
 * position, so admit them before that moves. For the remote thread. */
#ifndef HOTROW_REMOTE_FETCH_ADMISSION_QUEUE_H
#define HOTROW_REMOTE_FETCH_ADMISSION_QUEUE_H

#include "daemon/store/backing/row_set.h"

struct replica;

/* Zero is an empty one. */
struct admission_queue {
    struct lease lease;
    struct row_set set;
    struct id_map places;
};

/* Takes rows that replica_admit() could, and spoils the set. Unless they are `urgent`, or many,
 * they wait. Rows that cannot be admitted are dropped. */
void admission_queue_enter(struct replica *replica, struct row_set *set, bool urgent);
void admission_queue_admit(struct replica *replica);
/* Drops the rows. Any thread, once the remote thread has let go of the replica. */
void admission_queue_clear(struct admission_queue *admissions);

#endif
