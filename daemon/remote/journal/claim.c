#include "daemon/remote/journal/claim.h"

#include <stdlib.h>

#include "daemon/remote/journal/push.h"
#include "daemon/remote/remote.h"

struct claimed {
    struct push push;
    struct lease lease;
};

static void ask(struct replica *replica, bool renews);

static void begin_step(struct replica *replica)
{
    replica->follower.claims++;
    table_retain(replica->table);
}

static void end_step(struct replica *replica, const struct status *status)
{
    struct follower *follower = &replica->follower;
    if (status->code != STATUS_OK) {
        follower->claims_more = false;
        if (status->code != STATUS_CONFLICT && status->code != STATUS_BUSY &&
            follower->remote->client && log_allow(&replica->backing.log_limit))
            log_write(LOG_LEVEL_WARNING, "table \"%s\": cannot store a waiting write: %s",
                      replica->head.table, status->message);
    }
    if (--follower->claims == 0 && follower->claims_more && replica->backing.freezes == 0)
        ask(replica, true);
    table_release(replica->table);
}

static void on_pushed(struct push *push)
{
    struct claimed *claimed = (struct claimed *)push;
    struct replica *replica = push->context;
    replica->backing.figures[REMOTE_CLAIMED] += push->fanout.status.code == STATUS_OK;
    end_step(replica, &push->fanout.status);
    lease_end(&claimed->lease);
    free(claimed);
}

/* One that is no write is finished without rows, so that it holds up no other. */
static enum status_code push_entry(struct replica *replica, const struct redis_reply *item,
                                   uint64_t epoch, struct status *status)
{
    struct remote *remote = replica->follower.remote;
    struct lease lease = {.scratch = replica->backing.store->scratch};
    struct push push = {.epoch = epoch, .done = on_pushed, .context = replica};
    struct entry entry;
    if (!entry_read_id(redis_item(item, 0), &push.id))
        return journal_check(JOURNAL_NONSENSE, status);
    const enum status_code code =
        entry_read(&replica->head, redis_item(item, 1), &lease, &entry, status);
    if (code == STATUS_OK)
        push.batch = row_set_batch(&entry.set, entry.has_tags);
    struct claimed *claimed = code != STATUS_OUT_OF_MEMORY ? malloc(sizeof *claimed) : NULL;
    if (!claimed) {
        lease_end(&lease);
        return status_fail(status, STATUS_OUT_OF_MEMORY, "there is no memory for it");
    }
    *claimed = (struct claimed){push, lease};
    begin_step(replica);
    push_start(&claimed->push, remote->client, replica);
    return status->code = STATUS_OK;
}

static void on_claimed(const struct redis_result *result)
{
    struct replica *replica = result->context;
    const struct journal_reply reply = journal_read(result->reply);
    struct status status = {.code = STATUS_OK};
    if (result->failure)
        status = *result->failure;
    else
        journal_check(reply.outcome, &status);
    replica->follower.claims_more = redis_item(reply.more, 0) != NULL;
    for (size_t i = 0; status.code == STATUS_OK && redis_item(reply.more, i); i++)
        push_entry(replica, redis_item(reply.more, i), reply.epoch, &status);
    end_step(replica, &status);
}

static void ask(struct replica *replica, bool renews)
{
    struct remote *remote = replica->follower.remote;
    const struct redis_call call = {.done = on_claimed,
                                    .context = replica,
                                    .repeatable = true,
                                    .replicated = true,
                                    .steady = true,
                                    .failovers = replica->verdict.failovers};
    struct status ignored;
    if (remote->client &&
        redis_send(journal_claim(remote->client, &replica->head, remote->config.timeout_ms, renews),
                   &call, &ignored) == STATUS_OK)
        begin_step(replica);
}

void claim_start(struct replica *replica)
{
    if (replica->follower.claims == 0)
        ask(replica, false);
}
