/* Reads and rewrites rows of row files, many at a time, through libaio.
 *
 * A transfer's rows that lie in the same or in adjacent blocks go together, as one run. A read
 * checks each row. A write reads its run first, so the other rows in those blocks get the bytes
 * that they had, and a torn write cannot harm them. A run that fails is gone through again in
 * parts, one after another, so that a bad block fails only its own rows. Several transfers take
 * turns, run by run.
 *
 * A queue is for one thread at a time. Queues are slow to destroy, so the process keeps them. */
#ifndef HOTROW_STORE_DISK_ROW_QUEUE_H
#define HOTROW_STORE_DISK_ROW_QUEUE_H

#include <sys/queue.h>

#include "daemon/store/disk/row_file.h"
#include "daemon/store/row_places.h"

#define ROW_QUEUE_DEPTH 128 /* runs that are under way at once */

/* Give it the fields down to `done`. Only one transfer at a time may write to a file. */
struct row_transfer {
    const struct row_file *file;
    struct row_place *places; /* by rising number; the `row` of one that fails becomes NULL */
    uint64_t count;
    bool writes;
    void (*done)(struct row_transfer *transfer); /* or NULL */

    struct status status;           /* the first failure */
    const struct row_place *failed; /* the row that met it, or NULL */
    uint64_t started;               /* places */
    unsigned running;               /* runs */
    TAILQ_ENTRY(row_transfer) link;
};

struct row_queue;

enum status_code row_queue_take(struct row_queue **queue, struct status *status);
/* It must be idle. */
void row_queue_give_back(struct row_queue *queue);

void row_queue_add(struct row_queue *queue, struct row_transfer *transfer);
bool row_queue_is_idle(const struct row_queue *queue);
/* Starts what it can, and ends the transfers that are complete. If it `waits`, it does so for at
 * least one run, unless there is none. */
void row_queue_turn(struct row_queue *queue, bool waits);

/* All of that, for one transfer. Any thread. */
enum status_code row_transfer_run(struct row_transfer *transfer, struct status *status);

/* Reads or writes one block, whatever it holds, and gives an errno value. `data` is aligned to a
 * block. Any thread. */
int row_block_transfer(const struct row_file *file, uint64_t block, uint8_t *data, bool writes);

#endif
