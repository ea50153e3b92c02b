/* Dirty rows: those of a table on disk that have been written, and are not yet in its file.
 *
 * Each write begins an epoch. A reader pins the present one, and then finds each row as it was at
 * that moment: the newest dirty copy that is no newer than its pin, or else the one in the file.
 * That holds because rows go to the file only up to the oldest pin, and stop being dirty only once
 * they are there, and synced. So a reader needs no lock on the table while it waits for the disk.
 *
 * Any thread, except where noted. */
#ifndef HOTROW_STORE_DISK_DIRTY_ROWS_H
#define HOTROW_STORE_DISK_DIRTY_ROWS_H

#include <pthread.h>

#include "common/base/id_map.h"
#include "daemon/store/row_home.h"

/* One write's copy of its rows. */
struct dirty_batch;

struct dirty_rows {
    uint32_t stride;
    _Atomic uint64_t epoch;
    _Atomic uint64_t bytes;

    pthread_mutex_t mutex;              /* guards the next three, at times for long */
    struct id_map newest;               /* for each row number, the address of its newest copy */
    uint64_t promised;                  /* rows of the batches that have been made, and not added */
    STAILQ_HEAD(, dirty_batch) batches; /* the oldest first, like the pins */

    pthread_mutex_t pins_mutex; /* apart, since a lookup that pins holds up others */
    TAILQ_HEAD(, row_pin) pins;
};

void dirty_rows_init(struct dirty_rows *dirty, uint32_t stride);
/* Forgets them. There must be no pin. */
void dirty_rows_clear(struct dirty_rows *dirty);

/* For the table's writer. A batch is made before its write is logged, and then either cancelled or
 * added, neither of which can fail. Readers see it from the next dirty_rows_advance() on. */
enum status_code dirty_batch_make(struct dirty_rows *dirty, const uint8_t *rows, uint64_t count,
                                  struct dirty_batch **batch, struct status *status);
void dirty_batch_cancel(struct dirty_rows *dirty, struct dirty_batch *batch);
void dirty_batch_add(struct dirty_rows *dirty, struct dirty_batch *batch, const uint64_t *numbers,
                     const uint64_t *ids);
void dirty_rows_advance(struct dirty_rows *dirty);
/* What so many rows add to `bytes`. */
uint64_t dirty_rows_cost(const struct dirty_rows *dirty, uint64_t count);

void dirty_rows_pin(struct dirty_rows *dirty, struct row_pin *pin, bool yields);
void dirty_rows_unpin(struct dirty_rows *dirty, struct row_pin *pin);
/* Revokes the pins that yield. False if there were none. */
bool dirty_rows_revoke(struct dirty_rows *dirty);
/* No reader has an older one, or will. */
uint64_t dirty_rows_oldest_epoch(struct dirty_rows *dirty);

/* Copies the rows that are dirty for this pin, and takes them off the list, which keeps its order.
 * Returns how many are left, for the file to give. */
uint64_t dirty_rows_read(struct dirty_rows *dirty, const struct row_pin *pin,
                         struct row_place *places, uint64_t count);
bool dirty_rows_has_newer(struct dirty_rows *dirty, const struct row_pin *pin, uint64_t number);
/* True if a reader at this epoch, or a later one, does not need the file for the row. */
bool dirty_rows_has(struct dirty_rows *dirty, uint64_t epoch, uint64_t number);

/* The oldest copies, on their way to the file. One thread at a time may list and forget them. */
struct dirty_oldest {
    struct row_place *places; /* the caller's, with room for as many as may be passed */
    uint64_t count;
    uint64_t passed; /* Copies that no reader can ask for any more are not listed. */
    uint64_t epoch;
};

struct dirty_limits {
    uint64_t epoch; /* It stops before newer rows, */
    uint64_t bytes; /* once no more are left, */
    uint64_t rows;  /* after so many, or at the oldest pin. */
};

/* No row comes twice. */
void dirty_rows_list_oldest(struct dirty_rows *dirty, struct dirty_limits limits,
                            struct dirty_oldest *oldest);
/* Forgets those that were passed, but for the first `kept` of the list, which stay the oldest.
 * Without memory for those it forgets none, and returns false. */
bool dirty_rows_forget_oldest(struct dirty_rows *dirty, const struct dirty_oldest *oldest,
                              uint64_t kept);
/* True if the file has all that was written up to this epoch. */
bool dirty_rows_are_flushed(struct dirty_rows *dirty, uint64_t epoch);

#endif
