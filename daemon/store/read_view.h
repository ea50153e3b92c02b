/* Read views: how a long reader stays on one version of a table without holding writes back.
 *
 * The reader walks the row numbers in steps, and holds the table's slow lock only during a step.
 * A write in between first saves the rows that it changes and the reader has yet to reach, and
 * marks them in `skip`. So the viewed version is the table without those, plus the saved rows.
 * What a view may save is bounded; a write past that waits for the views to end.
 *
 * A view's fields may be used while its reader holds the slow lock. Only one thread opens views.
 * Between the steps of one view it may begin others, which share the first one's hold on
 * `view_lock`. */
#ifndef HOTROW_STORE_READ_VIEW_H
#define HOTROW_STORE_READ_VIEW_H

#include "daemon/store/table.h"

struct saved_row {
    uint64_t number;
    uint64_t id;
    uint64_t tags;
};

struct read_view {
    struct table *table;
    uint64_t version;
    uint64_t row_count; /* rows from here on came later */
    uint64_t cursor;    /* set by the reader: it is done with the rows below */
    /* NULL until a write comes. Then a bit a row, set for rows that were deleted in the viewed
     * version or have been saved; it replaces the table's own deleted bitmap. */
    uint32_t *skip;
    struct saved_row *saved; /* in the order of the writes */
    uint8_t *saved_rows;
    uint64_t saved_count;
    uint64_t saved_capacity;
    struct read_view *next;
};

/* Opens a view of the current version. Returns with the slow lock held; check that the table is
 * alive. */
void read_view_begin(struct read_view *view, struct table *table);
/* Needs the slow lock, and releases it. */
void read_view_end(struct read_view *view);

/* For a writer that holds the write lock: saves these rows (ROW_NONE is passed over) for every
 * view. False if a view cannot take them. The writer then unlocks, takes `view_lock` for writing,
 * which waits for the views to end, and locks again. */
bool read_views_save(struct table *table, const uint64_t *rows, uint64_t count);

#endif
