/* Writes: a batch of whole rows, of deletions or of both, applied to the host tier and to every
 * device's copies as one new version. Everything that can fail for want of memory comes before the
 * first change. A table has one writer at a time, which may read it without a lock. Different
 * tables may be written at once, each on streams of its own. */
#ifndef HOTROW_STORE_WRITE_WRITE_H
#define HOTROW_STORE_WRITE_WRITE_H

#include "daemon/store/store.h"

/* Of a batch for a table that keeps write times; see expiry.h. */
struct write_times {
    uint64_t first; /* of its first row, and 1 more for each next one; 0 keeps their times */
    uint64_t floor; /* the table's, before it */
};

struct write_batch {
    /* These lie in pinned memory, and are reached by name or by `enum column`. */
    union {
        struct {
            const uint8_t *rows;  /* in the table's format; NULL deletes the ids */
            const uint64_t *tags; /* NULL keeps them */
            const uint64_t *ids;  /* distinct, and within the table's bounds */
        };
        const void *columns[VALUE_COLUMNS];
    };
    uint64_t count;
    const uint64_t *deleted; /* only with rows: other distinct ids, in pinned memory, which go */
    uint64_t deleted_count;
    struct attribute_batch attributes; /* only with rows; those that it lacks are kept */
    struct source_position position;   /* to which it takes the table */
    uint64_t missing; /* ids that were left out, since they have no row and were given none */
    struct write_times times;
    bool expires; /* It is a deletion that leaves the version as it is. */
    /* Nobody reads the table yet, so it grows with less memory. After a failure it must be freed.
     */
    bool unserved;

    /* Set by write_reserve(). */
    void *workspace;
    uint64_t additions;            /* at most so many ids get a row */
    struct home_write *home_write; /* what the table's home keeps for it, if anything */
};

_Static_assert(offsetof(struct write_batch, tags) == COLUMN_TAGS * sizeof(void *) &&
                   offsetof(struct write_batch, ids) == COLUMN_IDS * sizeof(void *),
               "a batch names its columns in their order");

/* A batch that has been accepted, and is not yet applied. */
struct pending_write {
    struct table *table;
    uint64_t version; /* that it will make */
    struct write_batch batch;
};

static inline uint64_t write_batch_ids(const struct write_batch *batch)
{
    return batch->count + batch->deleted_count;
}

uint64_t write_batch_bytes(const struct table *table, const struct write_batch *batch);

/* Takes all the memory that a batch will need once the table's pending ones, with these additions,
 * have been applied. Then write_apply() fails only with the GPU. Readers see no change. */
enum status_code write_reserve(struct store *store, const struct streams *streams,
                               struct table *table, struct write_batch *batch,
                               uint64_t pending_additions, struct lease *lease,
                               struct status *status);

/* A sparse table that has lost half of its rows shrinks before this returns, unless later batches
 * have been reserved: then it does with the last. */
enum status_code write_apply(struct store *store, const struct streams *streams,
                             struct table *table, const struct write_batch *batch,
                             struct status *status);

/* A joint write: reserved batches for distinct tables, of which a reader sees all or none. `room`
 * has write_joint_bytes(), so that nothing is allocated. */
uint64_t write_joint_bytes(size_t count);
enum status_code write_apply_jointly(struct store *store, const struct streams *streams,
                                     const struct pending_write *writes, size_t count, void *room,
                                     struct status *status);

/* In the place of write_apply(), for a batch that has been reserved. */
void write_cancel(struct table *table, const struct write_batch *batch);

/* True if a batch of so many ids, after those that have been reserved, may take time in proportion
 * to the table or its cache, or wait for a search to end. For the table's writer, or while it has
 * none. */
bool write_may_take_long(const struct table *table, uint64_t count, bool deletes);

/* Frees the room that `unserved` batches have left to spare. After a failure, free the table. */
enum status_code write_trim(struct store *store, const struct streams *streams, struct table *table,
                            struct status *status);

#endif
