/* An entry of a table's streams: one write, as whole rows or as deleted ids.
 * Anyone may have written it, so all of it is checked. Any thread. */
#ifndef HOTROW_REMOTE_JOURNAL_ENTRY_H
#define HOTROW_REMOTE_JOURNAL_ENTRY_H

#include "common/redis/journal.h"
#include "daemon/store/backing/row_set.h"

struct entry {
    struct row_set set; /* of repeated ids, the last */
    bool has_tags;
    struct position_entry position; /* Its source is empty if it has none. */
};

/* Fails `bad_request` for fields that are no write to this table, which every sidecar skips. */
enum status_code entry_read(const struct layout_head *head, const struct redis_reply *reply,
                            struct lease *lease, struct entry *entry, struct status *status);
/* Of an entry, or of the journal's list. Fails `bad_request` too. */
enum status_code entry_read_position(const struct redis_reply *source,
                                     const struct redis_reply *position,
                                     struct position_entry *read, struct status *status);

#endif
