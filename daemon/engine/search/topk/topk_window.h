/* A window: the rows of a table on disk that a scan has in memory just now, as they were in its
 * view. One step says which it wants, they are read once the table has been unlocked, and the next
 * steps use them. For the topk lane. */
#ifndef HOTROW_ENGINE_SEARCH_TOPK_TOPK_WINDOW_H
#define HOTROW_ENGINE_SEARCH_TOPK_TOPK_WINDOW_H

#include "daemon/engine/search/topk/topk_reader.h"

struct row_window {
    const struct reader *reader;
    struct lease lease;
    uint8_t *rows;     /* pinned */
    uint64_t capacity; /* a multiple of CHUNK_UNIT */
    uint64_t count;
    struct row_place *unread;
    uint64_t unread_count;
};

/* End its lease, even if this fails. */
enum status_code window_open(struct row_window *window, const struct reader *reader,
                             struct status *status);

/* During a step in which the reader has caught up: gives the next place to this row, or to zeros if
 * the view has none. */
void window_want(struct row_window *window, uint64_t number);
/* With no lock. */
enum status_code window_read(struct row_window *window, struct status *status);

static inline const uint8_t *window_row(const struct row_window *window, uint64_t place)
{
    return window->rows + place * window->reader->view.table->host.format.stride;
}

#endif
