#include "daemon/engine/search/topk/topk_window.h"

#include <string.h>

#include "daemon/engine/search/topk/topk_chunk.h"

#define WINDOW_BYTES (UINT64_C(8) << 20) /* Other searches wait while it is read. */

enum status_code window_open(struct row_window *window, const struct reader *reader,
                             struct status *status)
{
    const uint64_t row_bytes = reader->view.table->host.format.stride + sizeof *window->unread;
    const uint64_t rows = min_u64(WINDOW_BYTES / row_bytes, reader->view.row_count + 1);
    *window = (struct row_window){.reader = reader,
                                  .lease.scratch = reader->lane->scratch,
                                  .capacity = round_up(rows, CHUNK_UNIT)};
    window->rows = lease_take(&window->lease, MEMORY_PINNED, window->capacity * row_bytes, status);
    if (!window->rows)
        return status->code;
    window->unread = (struct row_place *)window_row(window, window->capacity);
    return STATUS_OK;
}

void window_want(struct row_window *window, uint64_t number)
{
    uint8_t *row = (uint8_t *)window_row(window, window->count++);
    const struct viewed_row viewed = reader_row_at(window->reader, number);
    if (viewed.exists)
        window->unread[window->unread_count++] = (struct row_place){number, viewed.id, row};
    else
        memset(row, 0, window->reader->view.table->host.format.stride);
}

enum status_code window_read(struct row_window *window, struct status *status)
{
    const uint64_t count = window->unread_count;
    if (count == 0)
        return STATUS_OK;
    window->unread_count = 0;
    return read_view_read(&window->reader->view, window->unread, count, status);
}
