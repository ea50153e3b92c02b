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
    const uint8_t *data; /* in host memory; NULL if there was no such row */
    uint64_t number;
    uint64_t id;
    uint64_t tags;
    bool saved;
    uint64_t place; /* of its attributes: among the saved rows, or else its number */
};

/* Ends the view too. */
void reader_close(struct reader *reader);

/* Those below need this in each step, and the view's cursor at 0. */
enum status_code reader_catch_up(struct reader *reader, struct status *status);
struct viewed_row reader_row_at(const struct reader *reader, uint64_t number);
/* The first that there was, of those with numbers from `first` up to `end`. */
struct viewed_row reader_first_row(const struct reader *reader, uint64_t first, uint64_t end);
struct viewed_row reader_row_of(const struct reader *reader, uint64_t id);

#endif
