/* A push stores the rows of an entry of the intake, and finishes it. A row, and its tags, yield
 * only to a later entry, so any number of sidecars may push any entries, in any order. For the
 * thread of the client's loop. */
#ifndef HOTROW_REMOTE_JOURNAL_PUSH_H
#define HOTROW_REMOTE_JOURNAL_PUSH_H

#include "daemon/remote/replica.h"

/* Give it the fields from `batch` to `context`. `done` may be called from push_start(). The
 * fan-out's status then tells the outcome: `conflict` if the generation is gone, and `busy` if the
 * replica needs an audit first. */
struct push {
    struct fanout fanout;
    struct write_batch batch;
    struct entry_id id;
    uint64_t epoch;
    void (*done)(struct push *push);
    void *context;

    struct journal_finish finish;
    struct parts written;
};

void push_start(struct push *push, struct redis_client *client, const struct replica *replica);

#endif
