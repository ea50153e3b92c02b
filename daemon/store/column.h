/* Columns: the arrays of a table that go by row number. Growth, placement, writes, compaction, read
 * views and snapshots loop over this list. A table has its rows, and of the others those it needs.
 * The columns of its attributes follow these, and reach a device only in a mirror (mirror.h). */
#ifndef HOTROW_STORE_COLUMN_H
#define HOTROW_STORE_COLUMN_H

#include "common/rows/row.h"
#include "protocol/schema.h"

enum column {
    COLUMN_ROWS,
    COLUMN_TAGS, /* once tags are written */
    COLUMN_IDS,  /* of a sparse table; for a deleted row, the next deleted one or ROW_NONE */
    /* These two, of a table whose rows expire, are the writer's own; see host/write_order.h. */
    COLUMN_TIMES,
    COLUMN_ORDER,
    /* Those above hold a value for each row. */
    VALUE_COLUMNS,
    COLUMN_DELETED = VALUE_COLUMNS, /* a bit a row, once a row is deleted */
    COLUMN_COUNT,
    /* From there on each attribute has two: its values, and for a number whether it has one. */
    MOST_COLUMNS = COLUMN_COUNT + 2 * SCHEMA_MOST,
};

static inline enum column column_of_values(uint32_t attribute)
{
    return COLUMN_COUNT + 2 * attribute;
}

static inline enum column column_of_presence(uint32_t attribute)
{
    return column_of_values(attribute) + 1;
}

struct column_traits {
    uint32_t width; /* of a value, in bytes; 0 where the row format gives it */
    bool resident;  /* a resident table has a copy on its device */
    bool cleared;   /* a deleted row's value is zero, and has at most 8 bytes */
};

static const struct column_traits column_traits[COLUMN_COUNT] = {
    [COLUMN_ROWS] = {.resident = true},
    [COLUMN_TAGS] = {.width = sizeof(uint64_t), .resident = true, .cleared = true},
    [COLUMN_IDS] = {.width = sizeof(uint64_t)},
    [COLUMN_TIMES] = {.width = sizeof(uint64_t), .cleared = true},
    [COLUMN_ORDER] = {.width = 2 * sizeof(uint32_t)},
    [COLUMN_DELETED] = {.resident = true},
};

static inline uint32_t column_width(struct row_format format, enum column column)
{
    return column == COLUMN_ROWS ? format.stride : column_traits[column].width;
}

static inline bool column_is_cleared(enum column column)
{
    return column >= COLUMN_COUNT || column_traits[column].cleared;
}

#endif
