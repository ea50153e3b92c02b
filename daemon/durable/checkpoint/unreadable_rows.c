#include "daemon/durable/checkpoint/unreadable_rows.h"

#include <inttypes.h>

#include "daemon/store/host/keys.h"

#define MOST_NAMED_ROWS 4096 /* With more, it is rather the whole disk that fails. */

static void name_row(const struct read_view *view, const struct row_place *place)
{
    const struct table *table = view->table;
    if (!table->host.keyed) {
        log_write(LOG_LEVEL_ERROR, "table \"%s\": the row of id %" PRId64 " cannot be read",
                  table->name, (int64_t)place->id);
        return;
    }
    const struct attribute_column keys =
        read_view_attribute(view, &view->piece, keys_attribute(&table->host));
    const struct slice key = key_at(&keys, place->number - (view->cursor - view->piece.count));
    log_write(LOG_LEVEL_ERROR, "table \"%s\": the row of key \"%.*s\" cannot be read", table->name,
              (int)slice_length(key), key.start);
}

enum status_code unreadable_rows_report(const struct store *store, struct read_view *view,
                                        struct status *status)
{
    uint64_t count = 0;
    if (view->unreadable_count == 0)
        return status->code;
    for (bool goes_on = true; goes_on && view->piece.count > 0;) {
        for (uint64_t i = 0; i < view->unreadable_count && count < MOST_NAMED_ROWS; i++, count++)
            name_row(view, &view->places[i]);
        goes_on = count < MOST_NAMED_ROWS && !store->closing &&
                  (read_view_advance(view, &(struct status){0}) == STATUS_OK ||
                   view->unreadable_count > 0);
    }
    const struct status first = *status;
    return status_fail(status, first.code,
                       "%s. Rows that cannot be read: %s%" PRIu64
                       ". The daemon's log names them; set or delete them, and try again",
                       first.message, view->piece.count > 0 ? "at least " : "", count);
}
