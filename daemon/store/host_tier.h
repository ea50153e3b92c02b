/* The host tier: all of a table's rows. It is the truth, and the GPU only holds copies.
 *
 * A dense table's row number is its id. A sparse table numbers its rows as they come, and reuses
 * the numbers of deleted ones. Reading needs one of the table's locks, and changing needs all. */
#ifndef HOTROW_STORE_HOST_TIER_H
#define HOTROW_STORE_HOST_TIER_H

#include "daemon/store/host_index.h"

#define SPARSE_MAX_ROWS (UINT64_C(1) << 31)

struct host_tier {
    struct row_format format;
    bool sparse;
    bool tagged;        /* a refused write may have made `tags`, but does not set this */
    uint64_t row_count; /* row numbers in use, deleted rows included */
    uint64_t deleted_count;
    uint64_t capacity;
    struct pages rows;
    struct pages deleted; /* a bit a row; empty until a row is deleted */
    struct pages tags;    /* a mask a row; empty until tags are written */

    /* Sparse tables only. */
    struct pages ids; /* of each row; for a deleted one, the next deleted row or ROW_NONE */
    struct host_index index;
    uint64_t first_deleted;
    uint64_t renumberings; /* rises when rows get other numbers, which changes no version */
};

static inline uint8_t *host_tier_row(const struct host_tier *host, uint64_t row)
{
    return host->rows.base + row * host->format.stride;
}

/* Each of these is NULL where the table has none. */
static inline uint32_t *host_tier_deleted(const struct host_tier *host)
{
    return (uint32_t *)host->deleted.base;
}

static inline uint64_t *host_tier_tags(const struct host_tier *host)
{
    return (uint64_t *)host->tags.base;
}

static inline uint64_t *host_tier_ids(const struct host_tier *host)
{
    return (uint64_t *)host->ids.base;
}

/* What a host tier is to have room for. */
struct host_shape {
    uint64_t capacity;
    bool deleted;
    bool tags;
};

struct host_shape host_tier_shape(const struct host_tier *host);
uint64_t host_tier_bytes(const struct host_tier *host);

void host_tier_init(struct host_tier *host, struct row_format format, bool sparse);
/* Grows every array but the index. The capacity stays, for the caller to raise once all else that
 * depends on it has grown too. */
enum status_code host_tier_grow(struct host_tier *host, struct host_shape shape,
                                struct backend *backend, struct status *status);
/* Does the part of that which readers cannot notice, so it needs no lock. */
enum status_code host_tier_grow_ahead(struct host_tier *host, struct host_shape shape,
                                      struct backend *backend, struct status *status);
void host_tier_free(struct host_tier *host, struct backend *backend);

/* An id's row number, or ROW_NONE if it is padding, invalid or missing. */
uint64_t host_tier_find(const struct host_tier *host, uint64_t id);
/* Starts loading what host_tier_find() will read first. */
void host_tier_foresee(const struct host_tier *host, uint64_t id);

/* The row numbers that the next additions to a sparse table will get: pass 0 in `taken` and
 * ROW_NONE as the `previous` one at first. */
uint64_t host_tier_next_row(const struct host_tier *host, uint64_t taken, uint64_t previous);

/* Each makes an id's row exist, or not, and returns the index entry that changed (sparse tables).
 * There must be room, and sparse rows must be added in the order of host_tier_next_row(). */
uint64_t host_tier_add(struct host_tier *host, uint64_t id, uint64_t row);
uint64_t host_tier_remove(struct host_tier *host, uint64_t id, uint64_t row);

#endif
