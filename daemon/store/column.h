/* Columns: the arrays of a table that go by row number. Growth, placement, writes, compaction, read
 * views and snapshots loop over this list. A table has its rows, and of the others those it needs.
 */
#ifndef HOTROW_STORE_COLUMN_H
#define HOTROW_STORE_COLUMN_H

#include "common/rows/row.h"

enum column {
    COLUMN_ROWS,
    COLUMN_TAGS, /* once tags are written */
    COLUMN_IDS,  /* of a sparse table; for a deleted row, the next deleted one or ROW_NONE */
    /* Those above hold a value for each row. */
    VALUE_COLUMNS,
    COLUMN_DELETED = VALUE_COLUMNS, /* a bit a row, once a row is deleted */
    COLUMN_COUNT,
};

struct column_traits {
    uint32_t width; /* of a value, in bytes; 0 where the row format gives it */
    bool resident;  /* a resident table has a copy on its device */
    bool cleared;   /* a deleted row's value is zero, and has at most 8 bytes */
};

static const struct column_traits column_traits[COLUMN_COUNT] = {
    [COLUMN_ROWS] = {.resident = true},
    [COLUMN_TAGS] = {.width = sizeof(uint64_t), .resident = true, .cleared = true},
    [COLUMN_IDS] = {.width = sizeof(uint64_t)},
    [COLUMN_DELETED] = {.resident = true},
};

static inline uint32_t column_width(struct row_format format, enum column column)
{
    return column == COLUMN_ROWS ? format.stride : column_traits[column].width;
}

static inline uint64_t column_bytes(struct row_format format, enum column column, uint64_t rows)
{
    return column == COLUMN_DELETED ? bitmap_words(rows) * sizeof(uint32_t)
                                    : rows * column_width(format, column);
}

#endif
