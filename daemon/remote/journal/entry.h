/* An entry of a table's streams: one write, as whole rows or as deleted ids.
 * Anyone may have written it, so all of it is checked. Any thread. */
#ifndef HOTROW_REMOTE_JOURNAL_ENTRY_H
#define HOTROW_REMOTE_JOURNAL_ENTRY_H

#include "common/redis/layout.h"
#include "daemon/store/backing/row_set.h"

struct entry_id {
    uint64_t milliseconds;
    uint64_t sequence;
};

/* Entries are ordered by this, and stored rows carry it. */
static inline uint64_t entry_stamp(struct entry_id id)
{
    return min_u64(id.milliseconds, UINT64_MAX >> 20) << 20 | min_u64(id.sequence, (1 << 20) - 1);
}

bool entry_read_id(const struct redis_reply *reply, struct entry_id *id);
void entry_add_id(struct redis_command *command, struct entry_id id);

/* Adds the names and values of an entry's fields, the ids first. */
void entry_add_fields(struct redis_command *command, const struct write_batch *batch,
                      uint32_t stride);

struct entry {
    struct row_set set; /* of repeated ids, the last */
    bool has_tags;
};

/* Fails `bad_request` for fields that are no write to this table, which every sidecar skips. */
enum status_code entry_read(const struct layout_head *head, const struct redis_reply *reply,
                            struct lease *lease, struct entry *entry, struct status *status);

#endif
