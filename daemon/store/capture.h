/* Captures: how a table is copied out at one version, however long that takes, while writes go on.
 *
 * The reader walks the row numbers a piece at a time. A write first saves the rows that it changes
 * and the reader has yet to reach, and they are freed as the reader passes. Unlike a view, a
 * capture never makes a write wait for it to end: without memory it is the capture that fails. Each
 * capture belongs to one thread, and a table may have several. */
#ifndef HOTROW_STORE_CAPTURE_H
#define HOTROW_STORE_CAPTURE_H

#include "daemon/store/table.h"

/* Row numbers [first, first + count) as they were, deleted ones included. */
struct capture_piece {
    uint64_t first;
    uint64_t count;
    uint64_t *ids;  /* of a sparse table */
    uint64_t *tags; /* if it has them */
    uint8_t *rows;
};

struct capture {
    struct table *table;
    uint64_t version;
    uint64_t row_count;
    uint64_t deleted_count;
    bool has_tags;
    uint32_t *deleted; /* NULL if none are */
    uint64_t piece_rows;
    struct capture_piece piece;

    /* Guarded by the table's `capturing`. */
    uint64_t cursor;
    uint32_t *saved;            /* a bit a row */
    struct capture_pile *piles; /* the saved rows of each piece */
    bool starved;
    struct capture *next;
};

/* Needs the store's writes paused. The caller keeps a reference to the table. */
enum status_code capture_begin(struct capture *capture, struct table *table, struct status *status);
void capture_end(struct capture *capture);

/* Moves `piece` on; after the last its count is 0. Fails `not_found` if the table has gone. */
enum status_code capture_advance(struct capture *capture, struct status *status);

static inline bool capture_is_deleted(const struct capture *capture, uint64_t row)
{
    return capture->deleted && bitmap_get(capture->deleted, row);
}

/* For the writer, before it changes these rows (ROW_NONE is passed over). Needs no table lock. */
void captures_save(struct table *table, const uint64_t *rows, uint64_t count);

#endif
