/* A table's narrow copy (kernels/narrow.h) on one device, which searches scan before they read any
 * true row.
 *
 * It is derived from the rows, and never stored. It holds the rows below some number, and a search
 * reads the rest as they are, so it may be there in part, or not at all, at any moment:
 *
 *   1. A search notes that the table could use one, or a better one, or that it has grown.
 *   2. Between the steps of searches, the same thread builds it in short steps, from spare memory.
 *   3. A write brings its rows up to date before the next step of a search. That needs no memory.
 *   4. Whichever thread finds that memory short frees it, before anything is refused.
 *
 * Left to choose, it starts at 4 bits. Where so many rows survive that fetching them costs more
 * than 4 bits more would, it is built again: around a new centre if the table has changed much,
 * and else at 8 bits, if there is room. A table on disk starts at 8 bits if there is room, since
 * its survivors cost the most. Nothing here fails. */
#ifndef HOTROW_STORE_SEARCH_COPY_H
#define HOTROW_STORE_SEARCH_COPY_H

#include "daemon/store/search_copy_memory.h"
#include "daemon/store/table_info.h"

struct residency;
struct streams;
struct table;

/* Zero, with its memory's mutex made, is none. That mutex guards the plain fields. */
struct search_copy {
    struct copy_memory memory; /* comes first; it has the axis, and then the tiles */
    struct narrow_copy narrow;
    struct narrow_counts counts; /* since it was last judged */
    uint64_t written;            /* rows, since it was centred */
    uint64_t centred_rows;       /* that the table had then */
    uint64_t rests_until_ns;     /* after memory was short */
    uint32_t wanted_bits;

    struct residency *residency; /* set while it is in the list of all copies */
    LIST_ENTRY(search_copy) link;
    atomic_bool has_work;

    /* For those who hold no lock. */
    _Atomic uint32_t bits;
    _Atomic uint64_t rows;
    _Atomic uint64_t bytes;
};

/* For the device's one thread that searches, with the table's slow lock. The first notes what is to
 * be built, and gives the copy, or NULL if the table is to have none. It may be read only while it
 * is held, and meanwhile no memory may be asked for. */
const struct narrow_copy *search_copy_offer(struct residency *residency);
struct narrow_counts *search_copy_hold(struct residency *residency);
void search_copy_release(struct residency *residency);

/* For that thread, with no lock: one step of building. True if there may be more to do. */
bool search_copies_tend(struct device *device, struct stream *stream);

/* For the table's writer, which holds the slow lock. It has changed the rows of these numbers
 * (ROW_NONE is passed over) on the host, and on the devices or their streams; or it has cut the
 * table short. For a table on disk it also gives their new values, pinned. */
void search_copy_update(struct table *table, const struct streams *streams, const uint64_t *rows,
                        uint64_t count, const uint8_t *values);
void search_copy_truncate(struct table *table);

/* Any thread, with no lock. It gives the copy that holds most rows, and the bytes of all. */
void search_copy_describe(const struct table *table, struct table_info *info);

/* Of a table that has been dropped, or has never served. */
void search_copy_free(struct table *table);

#endif
