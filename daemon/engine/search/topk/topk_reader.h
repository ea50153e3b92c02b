/* A reader: finds single rows in the view that the requests of one scan have of their table (see
 * read_view.h). For the topk lane, during a step; workers may call the functions that take it as
 * const. */
#ifndef HOTROW_ENGINE_SEARCH_TOPK_TOPK_READER_H
#define HOTROW_ENGINE_SEARCH_TOPK_TOPK_READER_H

#include "common/base/id_map.h"
#include "daemon/engine/lane.h"
#include "daemon/store/read_view.h"

/* Give it its lane, leave the rest zero, and begin the view. */
struct reader {
    struct lane *lane;
    struct read_view view;
    /* Of the first `indexed` saved rows: each one's place among them, plus 1. */
    struct id_map saved_by_number;
    struct id_map saved_by_id;
    uint64_t indexed;
};

/* A row as it was in the reader's version. */
struct viewed_row {
    bool exists;
    const uint8_t *data; /* in host memory; NULL if the table is on disk */
    uint64_t number;
    uint64_t id;
    uint64_t tags;
    bool saved;
    uint64_t place; /* of its attributes: among the saved rows, or else its number */
};

/* By attribute: the columns of the table's rows, and of the saved ones. A write may move them. */
struct viewed_columns {
    struct value_column own[LIMIT_ATTRIBUTES];
    struct value_column saved[LIMIT_ATTRIBUTES];
};

void reader_find_columns(const struct reader *reader, struct viewed_columns *columns);

static inline const struct value_column *viewed_columns_of(const struct viewed_columns *columns,
                                                           struct viewed_row row)
{
    return row.saved ? columns->saved : columns->own;
}

/* Ends the view too. */
void reader_close(struct reader *reader);

/* Those below need this in each step, and the view's cursor at 0. */
enum status_code reader_catch_up(struct reader *reader, struct status *status);
struct viewed_row reader_row_at(const struct reader *reader, uint64_t number);
/* The first that there was, of those with numbers from `first` up to `end`. */
struct viewed_row reader_first_row(const struct reader *reader, uint64_t first, uint64_t end);
struct viewed_row reader_row_of(const struct reader *reader, uint64_t id);

#endif
