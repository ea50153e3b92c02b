/* Read views: how a long reader stays on one version of a table while writes go on.
 *
 * The reader walks the row numbers in steps, and holds the table's slow lock only during a step.
 * A write first saves the rows that it changes and the reader has yet to reach, and marks them in
 * `skip`. So the viewed version is the table without those, plus the saved rows. A table may have
 * several views, of two kinds:
 *
 *   A search's never fails. What it may save is bounded, and a write past that waits for it to end.
 *   The table's slow lock guards it. One thread has all those of a device, and they share its
 *   hold on the residency's `view_lock`.
 *
 *   A snapshot's never makes a write wait for it to end: without memory it is the view that fails.
 *   It frees saved rows as it passes them. The table's `snapshot_mutex` guards it, so that writes
 *   save for it before they lock the table. Each belongs to one thread. */
#ifndef HOTROW_STORE_READ_VIEW_H
#define HOTROW_STORE_READ_VIEW_H

#include "daemon/store/table.h"

/* Copies of rows, with an array for each column that their view has. */
struct row_copies {
    uint64_t count;
    uint64_t capacity;
    uint64_t *numbers;
    uint8_t *values[MOST_COLUMNS];
};

struct read_view {
    struct table *table;
    struct residency *residency; /* a search's */
    uint64_t version;
    uint64_t row_count; /* rows from here on came later */
    uint64_t deleted_count;
    uint32_t widths[MOST_COLUMNS]; /* 0 for a column that the version lacks */
    uint64_t cursor;               /* the reader is done with the rows below; a search sets it */
    /* A bit a row, set for rows that were deleted in the viewed version or have been saved. It
     * replaces the table's own deleted bitmap. A search's is NULL until a write comes. */
    uint32_t *skip;
    struct read_view *next;
    struct dictionaries dictionaries[SCHEMA_MOST]; /* references to those of the version */
    struct attribute_extent extents[SCHEMA_MOST];
    /* Rows that are not at hand have a width of 0, and are not saved. They are read under this pin.
     */
    bool pinned;
    struct row_pin pin;

    struct row_copies saved; /* a search's, in the order of the writes */

    /* A snapshot's. */
    uint64_t piece_rows;
    struct row_copies *saved_by_piece;
    struct row_copies piece;   /* the last rows below the cursor, without their numbers */
    struct row_place *places;  /* for reading its rows, if they are pinned */
    uint64_t unreadable_count; /* of those of the piece, whose places then come first */
    struct positions positions;
    bool starved;
};

/* Returns with the slow lock held; check that the table is alive. */
void read_view_begin_search(struct read_view *view, struct residency *residency);
/* Needs the store's writes paused; a backing's may go on. The caller keeps a reference to the
 * table. */
enum status_code read_view_begin_snapshot(struct read_view *view, struct table *table,
                                          struct status *status);
/* A search's needs the slow lock, and releases it. */
void read_view_end(struct read_view *view);
/* The pieces of a snapshot then lack rows that are not at hand. */
void read_view_unpin(struct read_view *view);

/* Reads such rows, with no lock on the table. It spoils the list. */
enum status_code read_view_read(const struct read_view *view, struct row_place *places,
                                uint64_t count, struct status *status);

/* Copies a snapshot's next `piece`, whose count is 0 after the last. Below the cursor, `skip` then
 * marks only deleted rows. Fails `not_found` if the table has gone. It may go on after a piece with
 * unreadable rows. */
enum status_code read_view_advance(struct read_view *view, struct status *status);

/* An attribute of the view's `saved` rows or `piece`, by their places there. With NULL, that of the
 * table's rows, by row number: take it anew in each step, under the slow lock. Rows in `skip` may
 * then have any code. The dictionaries stay the same, and need no lock, until the view ends. */
struct attribute_column read_view_attribute(const struct read_view *view,
                                            const struct row_copies *copies, uint32_t attribute);

/* What a saved row counts for. */
uint64_t read_view_row_bytes(const struct table *table);

/* Waits for the table's searches to end, and lets none begin. */
void read_views_lock(const struct table *table);
void read_views_unlock(const struct table *table);

/* How a table's writer takes the write lock. The first waits for the searches to end. The second is
 * for a change to these rows (ROW_NONE is passed over), which it saves for every view; it waits
 * only if a search cannot take them. */
void exclude_all_readers(struct table *table);
void exclude_readers_of(struct table *table, const uint64_t *rows, uint64_t count);

/* One table's part of a write. They are listed in the order of their tables' addresses. */
struct changed_rows {
    struct table *table;
    const uint64_t *rows;
    uint64_t count;
    struct changed_rows *next;
    uint64_t snapshots_begun;
};

/* The second for one table or several, but it takes only their slow locks. Searches of several may
 * never all be over at once, so for those only memory bounds what is saved. */
void exclude_slow_readers_of(struct changed_rows *list);

/* Whether exclude_all_readers() would wait just now, and whether the others might for so many rows.
 * Both are only advice, since a search may begin at any time. */
bool read_view_any_search(const struct table *table);
bool read_view_may_overfill(const struct table *table, uint64_t count);

#endif
