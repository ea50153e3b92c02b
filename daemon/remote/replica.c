#include "daemon/remote/replica.h"

#include <inttypes.h>

static enum status_code follow_entry(struct replica *replica, const struct streams *streams,
                                     const struct redis_reply *item, struct lease *lease,
                                     struct status *status)
{
    const struct redis_reply *fields = redis_item(item, 1);
    struct position next;
    struct entry entry;
    if (!entry_read_id(redis_item(item, 0), &next.id) ||
        !redis_number(redis_field(fields, "number"), &next.number) ||
        next.number != replica->position.number + 1)
        return status_fail(status, STATUS_CONFLICT, "the stream has been trimmed past its place");
    const enum status_code code = entry_read(&replica->head, fields, lease, &entry, status);
    if (code == STATUS_BAD_REQUEST && log_allow(&replica->backing.log_limit))
        log_write(LOG_LEVEL_WARNING, "table \"%s\": skipping entry %" PRIu64 "-%" PRIu64 ": %s",
                  replica->head.table, next.id.milliseconds, next.id.sequence, status->message);
    if (code != STATUS_BAD_REQUEST)
        TRY(code == STATUS_OK ? backing_apply(replica->table, streams, &entry.set, entry.has_tags,
                                              position_of_entry(&entry.position), status)
                              : code);
    replica->backing.figures[code == STATUS_OK ? REMOTE_APPLIED : REMOTE_SKIPPED]++;
    if (code == STATUS_OK && entry.set.count > 0)
        table_note_write(replica->table, entry.set.count);
    replica->position = next;
    replica->backing.unsettled = next.number < replica->settled_number;
    return STATUS_OK;
}

enum status_code replica_follow(struct replica *replica, const struct streams *streams,
                                const struct redis_reply *entries, struct status *status)
{
    struct lease lease = {.scratch = replica->backing.store->scratch};
    enum status_code code = STATUS_OK;
    TRY(backing_begin_change(&replica->backing, status));
    replica->page = journal_next_page(entries);
    for (size_t i = 0; code == STATUS_OK && redis_item(entries, i); i++) {
        code = follow_entry(replica, streams, redis_item(entries, i), &lease, status);
        lease_end(&lease);
    }
    pthread_mutex_unlock(&replica->backing.mutex);
    return code;
}
