/* A table's home: where the values of its rows lie. Its other columns are always in the host tier.
 *
 * Every table has one for life: the host tier too (memory_home.c), or a file (disk/disk_table.h).
 * Code that builds, writes or stores a table takes the same steps for both. Code that reads rows
 * asks only whether they are at hand. */
#ifndef HOTROW_STORE_ROW_HOME_H
#define HOTROW_STORE_ROW_HOME_H

#include <sys/queue.h>

#include "daemon/store/host/host_tier.h"
#include "daemon/store/row_places.h"
#include "daemon/store/table_info.h"

struct building;
struct lease;
struct source;
struct streams;
struct table;
struct write;
struct write_batch;

/* A reader's hold on the rows of one version. */
struct row_pin {
    uint64_t epoch;
    bool yields;          /* It is revoked before a write is refused for want of memory. */
    _Atomic bool revoked; /* What has been read under it since may be newer. */
    TAILQ_ENTRY(row_pin) link;
};

/* For rows that are not at hand. A reader pins them and finds their numbers under a lock on the
 * table, which is alive, or as its writer. It then lets go of that lock, and reads. */
struct row_reading_ops {
    void (*pin)(const struct table *table, struct row_pin *pin, bool yields);
    void (*unpin)(const struct table *table, struct row_pin *pin);
    /* Waits for them. It spoils the list, in which a row that has failed is then NULL. */
    enum status_code (*read)(const struct table *table, const struct row_pin *pin,
                             struct row_place *places, uint64_t count, struct status *status);
    /* With the lock again, and the pin still: copies, as they are now, at least those rows that
     * have been written since. It spoils the list, and never waits. */
    void (*read_newer)(const struct table *table, struct row_place *places, uint64_t count);
};

/* For rows that their home stores itself. A checkpoint leaves those out, and keeps their numbers.
 */
struct row_storing_ops {
    /* Makes them outlast the table, before the state first names it; or takes that back. */
    enum status_code (*keep)(const struct table *table, struct status *status);
    void (*unkeep)(const struct table *table);
    /* For a writer that keeps other tables' writes paused: meanwhile it only keeps them in memory.
     */
    void (*defer)(const struct table *table, bool defers);
    /* Stores all that has been written so far, which may have to wait for readers. */
    enum status_code (*sync)(const struct table *table, const _Atomic bool *closing,
                             struct status *status);
};

/* What a home takes, beside the table's host tier. */
struct home_bytes {
    uint64_t host;
    uint64_t disk;
};

struct row_home {
    const struct row_reading_ops *reading; /* NULL if they are at hand, as COLUMN_ROWS */
    const struct row_storing_ops *storing; /* NULL if checkpoints have them */

    /* The steps of a build: before any long work; before the table has a column; and once its
     * source has filled those that it has. */
    enum status_code (*open)(const struct building *building, uint64_t rows, struct status *status);
    enum status_code (*place)(const struct building *building, const struct streams *streams,
                              struct host_shape shape, enum placement wanted,
                              struct status *status);
    enum status_code (*fill)(struct building *building, const struct source *source,
                             struct status *status);

    /* For the writer: whether so many more rows, after those that are reserved, may have to wait
     * for a disk. `builds_on_rows` says that their old values will be read. */
    bool (*write_may_wait)(const struct table *table, uint64_t count, bool builds_on_rows);
    /* The steps of a write. Only the first two can fail, and they come before it is logged. A batch
     * that has been reserved is then cancelled, or goes through the last five. */
    enum status_code (*grow)(const struct table *table, uint64_t rows, struct status *status);
    enum status_code (*reserve_write)(const struct table *table, struct write_batch *batch,
                                      struct lease *lease, struct status *status);
    void (*cancel_write)(const struct table *table, const struct write_batch *batch);
    /* Gives the reserved batch that the held table is to take at the same moment, or NULL. */
    const struct write_batch *(*begin_write)(const struct table *table,
                                             const struct write_batch *batch);
    void (*stage_write)(const struct write *write); /* with no lock, and unseen */
    void (*show_write)(const struct table *table);  /* with all of them */
    void (*end_write)(const struct table *table, const struct write_batch *batch); /* with none */
    /* It may wait for a disk, so all the parts of a joint write end first. */
    void (*settle_write)(const struct table *table, const struct write_batch *batch);

    struct home_bytes (*measure)(const struct table *table);
    /* Once the table has been dropped, or its build has failed. */
    void (*close)(const struct table *table);
};

extern const struct row_home memory_home;
extern const struct row_home disk_home;

#endif
