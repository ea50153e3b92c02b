/* Tables on disk: those with `host_rows` that are not remote. The rest of the daemon knows them
 * only by `disk_home` (row_home.h), and by their held table.
 *
 * Such a table is a local one whose host tier has every column but the rows. So its ids, tags,
 * attributes, log, checkpoints and read views are those of any other. Its rows lie by number in a
 * file (row_file.h), or if they have lately been written, in memory (dirty_rows.h). Row numbers
 * therefore never change: it is not compacted, and its checkpoints keep the gaps.
 *
 * Lookups and prefetches see only its `held` table, a bounded one whose backing reads that file
 * (disk_backing.h). A write changes both at one moment (disk_write.c).
 *
 * A row reaches the file only after the log has it, and the log keeps it until a checkpoint, which
 * first has the file synced. So a start replays whatever a crash may have torn.
 *
 * What can go wrong:
 *  - A row cannot be read, or fails its checksum. Whoever needs it gets `unavailable`, until it is
 *    written again.
 *  - A few blocks cannot be read or written. Their written rows stay dirty, and no checkpoint ends;
 *    writes go on. An unreadable one is repaired once none of its rows is needed (row_repair.h).
 *  - The file cannot be written. Its dirty rows stay, and are served. Once they are too many,
 *    writes are refused before they are logged, as is one for which the file cannot grow.
 *  - A snapshot or a search keeps rows dirty until they have a third of the spare memory. Then it
 *    fails, not the write.
 *
 * Any thread, except where noted. */
#ifndef HOTROW_STORE_DISK_DISK_TABLE_H
#define HOTROW_STORE_DISK_DISK_TABLE_H

#include "daemon/store/disk/dirty_rows.h"
#include "daemon/store/disk/row_queue.h"
#include "daemon/store/table.h"

struct disk_table {
    struct row_file file;
    struct dirty_rows dirty;
    _Atomic unsigned users; /* of those two: the table until it ends, and each reader */
    /* Held for each change to the `held` table or its backing, by the table's writer or the disk's
     * thread. It comes before the backing's mutex. */
    pthread_mutex_t changing;
    pthread_mutex_t flushing; /* for a step of a flush; it comes before the table's locks */
    bool defers;              /* its flushes; the writer's */
    struct log_limit failure_limit;
    struct log_limit repair_limit;
};

/* For a table that is being built, with so many row numbers. It opens the file that the table's
 * options name, or else makes one, to be filled, and names that there. */
enum status_code disk_table_open(struct table *table, int folder, uint64_t rows,
                                 struct status *status);

/* As in `struct row_reading_ops`. The file stays open for as long as it is pinned. */
void disk_table_pin(const struct table *table, struct row_pin *pin, bool yields);
void disk_table_unpin(const struct table *table, struct row_pin *pin);
/* Adds the id or the key of the transfer's failed row to the message. It may take the host lock. */
void disk_table_name_row(const struct table *table, const struct row_transfer *transfer,
                         struct status *status);
/* Counts and logs a failure of its file. Returns the code. */
enum status_code disk_table_note_failure(const struct table *table, const struct status *status);

/* For its writer: whether writing so many more rows may have to wait for the disk; and writing
 * dirty rows out if there are too many, but not many more than twice those that it has `added`. */
bool disk_table_is_nearly_full(const struct table *table, uint64_t count);
enum status_code disk_table_make_room(const struct table *table, uint64_t added,
                                      struct status *status);

#endif
