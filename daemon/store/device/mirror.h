/* A mirror: copies, on one device, of those host columns of a table that its searches read. They
 * are attributes, the dictionaries of sets, and a sparse table's ids, of resident and cached tables
 * alike. Each is made when a search first needs it, in spare memory (spare.h). A search that finds
 * none brings the column through scratch.
 *
 * A write only notes its rows, and the next step of a search copies their values before it reads
 * any. Both hold the table's slow lock, so a search sees attributes change with their rows. */
#ifndef HOTROW_STORE_DEVICE_MIRROR_H
#define HOTROW_STORE_DEVICE_MIRROR_H

#include "daemon/store/attributes/dictionary.h"
#include "daemon/store/column.h"
#include "daemon/store/device/scratch.h"

struct residency;
struct table;

/* Where copies are queued, and what they borrow until the stream has been waited for. */
struct uploads {
    struct stream *stream;
    struct lease *lease;
    struct status *status;
};

/* A dictionary of sets where kernels reach it; see struct value_column. */
struct device_sets {
    uint64_t *entries;
    uint8_t *members;
};

/* These are for the device's one thread that searches, with the table's slow lock.
 * First, each of these two makes room, if there is any to spare. The one for a column returns the
 * rows that need no upload. */
uint64_t mirror_reserve(struct residency *residency, enum column column);
void mirror_reserve_sets(struct residency *residency, uint32_t attribute,
                         const struct dictionary *sets);
/* Whether the column has room for all its rows. */
bool mirror_has(struct residency *residency, enum column column);

/* Keeps every copy where it is, and queues what has been written. Whatever it returns, wait for the
 * stream and then release it. Meanwhile nothing may ask for any of the budget. */
enum status_code mirror_hold(struct residency *residency, struct uploads uploads);
/* After a failure, which may have lost uploads, all is copied anew. */
void mirror_release(struct residency *residency, bool has_failed);
/* While it is held: the column's copy, with the rows up to `end`; or NULL if it has no room. */
const uint8_t *mirror_column(struct residency *residency, enum column column, uint64_t end,
                             struct stream *stream);
/* While it is held. Without room, the copy lies in the lease. */
enum status_code mirror_sets(struct residency *residency, uint32_t attribute,
                             const struct dictionary *sets, struct uploads uploads,
                             struct device_sets *copy);

/* For the table's writer, with the slow lock: these rows have new ids or attributes. It cannot
 * fail, and passes over ROW_NONE. */
void mirrors_note(struct table *table, const uint64_t *rows, uint64_t count);
/* Of a table that nobody searches any more. Not with the budget's mutex. */
void mirror_free(struct residency *residency);

#endif
