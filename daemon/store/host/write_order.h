/* The order in which a sparse table's rows were last written, for a table whose rows expire.
 *
 * Each row has a write time, in nanoseconds by its table's clock. No two rows have the same, and
 * each write's are above all earlier ones. A list through the row numbers keeps the rows in that
 * order, so finding the oldest takes no search.
 *
 * For the table's writer. Changing a time needs the slow lock, since read views copy those. Nothing
 * here allocates, or fails. */
#ifndef HOTROW_STORE_HOST_WRITE_ORDER_H
#define HOTROW_STORE_HOST_WRITE_ORDER_H

#include <stdbool.h>
#include <stdint.h>

struct host_tier;

/* Row numbers plus 1, and 0 for none. The list is a ring through its `ends`. */
struct order_links {
    uint32_t older;
    uint32_t newer;
};

struct write_order {
    bool kept;               /* It never changes, and may be read without a lock. */
    struct order_links ends; /* `newer` is the oldest row, and `older` the newest */
    uint64_t last;           /* No row has, or has been promised, a later time. */
};

/* For a new table without gaps: lists its rows by the times that they have been given. */
void write_order_sort(struct host_tier *host);
/* Likewise, but gives them times in the order of their numbers, from the one after `last`. */
void write_order_fill(struct host_tier *host);

/* These rows have been written, at the time `first` and those that follow it. With a `first` of 0,
 * those that have a time keep it. */
void write_order_renew(struct host_tier *host, const uint64_t *rows, uint64_t count,
                       uint64_t first);
void write_order_remove(struct host_tier *host, uint64_t row);
/* A row has been copied to this number, with all its columns. */
void write_order_follow_move(struct host_tier *host, uint64_t row);

/* The row that was written next after this one, or the oldest after ROW_NONE. ROW_NONE at the end.
 */
uint64_t write_order_next(const struct host_tier *host, uint64_t row);

#endif
