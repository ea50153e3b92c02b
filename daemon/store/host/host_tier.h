/* The host tier: all of a table's rows. It is the truth, and the GPU only holds copies.
 *
 * A dense table's row number is its id. A sparse table numbers its rows as they come, and reuses
 * the numbers of deleted ones until compact.h closes the gaps. Reading needs one of the table's
 * locks, and changing needs all. */
#ifndef HOTROW_STORE_HOST_HOST_TIER_H
#define HOTROW_STORE_HOST_HOST_TIER_H

#include "daemon/store/attributes/attribute_column.h"
#include "daemon/store/column.h"
#include "daemon/store/host/host_index.h"
#include "daemon/store/host/write_order.h"

#define SPARSE_MAX_ROWS (UINT64_C(1) << 31)
#define SPARSE_LEAST_CAPACITY 256

struct host_tier {
    struct row_format format;
    bool sparse;
    bool keyed;  /* its keys are strings, from which its sparse ids are made */
    bool tagged; /* a refused write may have made the column of tags, but does not set this */
    uint64_t row_count; /* row numbers in use, deleted rows included */
    uint64_t deleted_count;
    uint64_t capacity;
    /* These three never change, and may be read without a lock. */
    const struct schema *schema;
    int column_count;
    uint32_t widths[MOST_COLUMNS];      /* 0 for a column that holds no value for each row */
    struct pages columns[MOST_COLUMNS]; /* empty for those that it lacks */
    struct dictionaries dictionaries[SCHEMA_MOST];
    struct attribute_extent
        extents[SCHEMA_MOST]; /* of all rows, which a snapshot must know ahead */

    /* Sparse tables only. */
    struct host_index index;
    struct pages slots; /* If all its ids are small, it may have a slot map too, for lookups. */
    uint64_t first_deleted;
    struct write_order order;
    uint64_t renumberings; /* rises when rows move or expire, which changes no version */
    bool oversized;        /* it has been compacted, and has yet to give the memory back */

    /* The writer's notes. */
    const void *last_reserved; /* the workspace of the last batch that write.h has reserved for */
    uint64_t reserved_ids;     /* of the batches up to that one */
    uint64_t saved_rows;       /* by the fullest view, after the last write */
    uint64_t most_rows;        /* since all its dictionaries were last swept; see intern.h */
    bool sweep_is_due;
};

static inline uint8_t *host_tier_value(const struct host_tier *host, enum column column,
                                       uint64_t row)
{
    return host->columns[column].base + row * host->widths[column];
}

static inline uint8_t *host_tier_row(const struct host_tier *host, uint64_t row)
{
    return host_tier_value(host, COLUMN_ROWS, row);
}

/* Each of these is NULL where the table has none. */
static inline uint32_t *host_tier_deleted(const struct host_tier *host)
{
    return (uint32_t *)host->columns[COLUMN_DELETED].base;
}

static inline uint32_t *host_tier_slots(const struct host_tier *host)
{
    return (uint32_t *)host->slots.base;
}

static inline uint64_t *host_tier_tags(const struct host_tier *host)
{
    return (uint64_t *)host->columns[COLUMN_TAGS].base;
}

static inline uint64_t *host_tier_ids(const struct host_tier *host)
{
    return (uint64_t *)host->columns[COLUMN_IDS].base;
}

static inline uint64_t *host_tier_times(const struct host_tier *host)
{
    return (uint64_t *)host->columns[COLUMN_TIMES].base;
}

/* Needs the slow or the host lock, for as long as the result is used. */
struct attribute_column host_tier_attribute(const struct host_tier *host, uint32_t attribute);

/* What a host tier is to have room for. It always has its attributes' columns. */
struct host_shape {
    uint64_t capacity;
    bool has[COLUMN_COUNT];
    uint64_t keys; /* the capacity of a sparse table's index */
};

struct host_shape host_tier_shape(const struct host_tier *host);
bool host_tier_has_shape(const struct host_tier *host, struct host_shape shape);
uint64_t host_shape_bytes(const struct host_tier *host, struct host_shape shape,
                          enum column column);
uint64_t host_tier_bytes(const struct host_tier *host);

void host_tier_init(struct host_tier *host, struct row_format format, bool sparse);
/* Before it has any column. The schema must outlast it. */
void host_tier_declare(struct host_tier *host, const struct schema *schema);
/* Says whether the arrays that a lookup reads are to lie in shared memory. Those that it has move
 * there with the next host_tier_prepare(). */
void host_tier_set_shared(struct host_tier *host, bool shared);
/* Gives a new table its columns, but no index. */
enum status_code host_tier_grow(struct host_tier *host, struct host_shape shape,
                                struct backend *backend, struct status *status);

/* What is to take the place of a host tier's arrays, and after the switch what has left it. Those
 * that can stay where they are, are empty here. Zero is none. */
struct host_spares {
    struct pages columns[MOST_COLUMNS];
    struct host_index index;
};

/* The steps to another shape, of which only the switch needs the locks; see reshape.h. */

/* About how much memory preparing takes. */
uint64_t host_tier_need(struct host_tier *host, struct host_shape shape);
enum status_code host_tier_prepare(struct host_tier *host, struct host_shape shape,
                                   struct host_spares *spares, struct backend *backend,
                                   struct status *status);
bool host_spares_any(const struct host_spares *spares);
void host_tier_switch(struct host_tier *host, struct host_shape shape, struct host_spares *spares);
/* Frees the spares, and all that the present shape does not need. */
void host_tier_trim(struct host_tier *host, struct host_spares *spares, struct backend *backend);
/* Frees the index of a table that nobody reads. Preparing then makes one from the rows' ids. */
void host_tier_drop_index(struct host_tier *host, struct backend *backend);

void host_tier_free(struct host_tier *host, struct backend *backend);

/* An id's row number, or ROW_NONE if it is padding, invalid or missing. */
uint64_t host_tier_find(const struct host_tier *host, uint64_t id);
/* Starts loading what host_tier_find() will read first. */
void host_tier_prefetch(const struct host_tier *host, uint64_t id);

/* Lists up to `most` ids that have a row, from `*row` on, and moves that past them. */
uint64_t host_tier_list(const struct host_tier *host, uint64_t *row, uint64_t *ids, uint64_t most);

/* The row numbers that the next additions to a sparse table will get: pass 0 in `taken` and
 * ROW_NONE as the `previous` one at first. */
uint64_t host_tier_next_row(const struct host_tier *host, uint64_t taken, uint64_t previous);

/* Each makes an id's row exist, or not, and returns the index entry that changed (sparse tables).
 * There must be room, and sparse rows must be added in the order of host_tier_next_row(). */
uint64_t host_tier_add(struct host_tier *host, uint64_t id, uint64_t row);
uint64_t host_tier_remove(struct host_tier *host, uint64_t id, uint64_t row);
/* The second for a row that is not in the index. */
void host_tier_vacate(struct host_tier *host, uint64_t row);

/* Moves a sparse table's row to the number of a deleted one, and returns the entry that changed.
 * Nothing can be added from then until host_tier_truncate(), which needs all deleted rows last. */
uint64_t host_tier_move(struct host_tier *host, uint64_t from, uint64_t to);
void host_tier_truncate(struct host_tier *host);

#endif
