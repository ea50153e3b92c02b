/* An audit finds out whether Redis still has all of a table. Each sidecar makes one as it
 * joins, and after each failover before it fetches or writes again, since a write could cover up a
 * loss.
 *
 * The journal must still have the sidecar's position, and each witness its row. A loss is noted in
 * the journal, which from then on takes no write, and is joined by nobody. Sidecars keep the rows
 * that they hold. For the thread of the client's loop. */
#ifndef HOTROW_REMOTE_AUDIT_H
#define HOTROW_REMOTE_AUDIT_H

#include "common/redis/journal.h"
#include "daemon/remote/fetch/fanout.h"

struct verdict {
    uint64_t failovers; /* the client's counter, for as long as this holds */
    bool gone;          /* the generation is not Redis's */
    enum journal_loss loss;
    struct parts lost; /* with LOSS_ROWS */
};

/* Give it `position`, `done` and `context`. `done` may be called from audit_start(). The fan-out's
 * status then tells whether there is a verdict: it is `busy` after another failover. */
struct audit {
    struct fanout fanout;
    struct position position; /* that a copy has reached; or zeros */
    void (*done)(struct audit *audit);
    void *context;

    struct verdict verdict;
    struct witness *witnesses;
    uint64_t *ids;
    bool suspects;
};

void audit_start(struct audit *audit, struct redis_client *client, const struct layout_head *head);

#endif
