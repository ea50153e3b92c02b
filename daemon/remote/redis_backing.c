/* Redis as a backing: a table's misses and commits become tasks of the remote thread. */
#include "daemon/remote/follow.h"
#include "daemon/remote/journal/commit.h"

/* Redis copies an entry several times, and serves nobody else meanwhile. */
#define MOST_ENTRY_BYTES (UINT64_C(64) << 20)

struct remote_miss {
    struct backing_miss miss;
    struct remote_task task;
    uint64_t deadline_ns;
};

struct remote_fetch {
    struct inflight_fetch inflight;
    struct pull pull;
    unsigned awaited; /* its start and its end, since a pull may end while it starts */
};

/* A miss that has found the generation gone waits for the swap, and one that has met a failover for
 * the audit. Its request then starts again. */
static void conclude(struct remote *remote, struct remote_task *task)
{
    struct remote_miss *self = REMOTE_TASK_OWNER(task, struct remote_miss, task);
    struct replica *replica = replica_of(self->miss.table);
    struct status *status = &self->miss.status;
    bool waits = false;
    task->run = conclude;
    if (status->code == STATUS_CONFLICT)
        waits = follow_await_swap(remote, replica, task, self->deadline_ns, status) == STATUS_OK;
    else if (status->code == STATUS_BUSY && follow_is_audited(replica))
        status_set(status, STATUS_CONFLICT, "the store has changed");
    else if (status->code == STATUS_BUSY)
        waits = follow_await_audit(replica, task, self->deadline_ns, status) == STATUS_OK;
    if (waits)
        return;
    if (status->code != STATUS_OK && status->code != STATUS_CONFLICT)
        replica->backing.figures[REMOTE_FAILURES]++;
    self->miss.done(&self->miss);
}

static void on_answered(struct backing_miss *miss)
{
    conclude(remote_of(miss->table), &((struct remote_miss *)miss)->task);
}

static void end_wait(struct remote_fetch *fetch)
{
    const struct pull *pull = &fetch->pull;
    if (--fetch->awaited == 0)
        inflight_finish(&fetch->inflight, &pull->fanout.status,
                        entry_stamp(pull->replica->position.id));
}

static void on_pulled(struct pull *pull)
{
    end_wait((struct remote_fetch *)pull->fetch);
}

/* The store works on the commands while the fetch is entered. */
static void start_pull(struct remote *remote, struct backing_miss *miss)
{
    struct remote_fetch *fetch = (struct remote_fetch *)inflight_join(miss, sizeof *fetch);
    if (!fetch)
        return;
    fetch->awaited = 2;
    fetch->pull =
        (struct pull){.set = &fetch->inflight.set, .done = on_pulled, .fetch = &fetch->inflight};
    pull_start(&fetch->pull, remote->client, replica_of(miss->table));
    redis_flush(remote->client);
    inflight_enter(&fetch->inflight);
    end_wait(fetch);
}

static void run_miss(struct remote *remote, struct remote_task *task)
{
    struct remote_miss *self = REMOTE_TASK_OWNER(task, struct remote_miss, task);
    self->deadline_ns = remote_deadline(remote);
    if (inflight_begin_wait(&self->miss, on_answered) &&
        remote_check_open(remote, &self->miss.status) == STATUS_OK)
        start_pull(remote, &self->miss);
    inflight_end_wait(&self->miss);
}

static void post_miss(struct backing_miss *miss)
{
    struct remote_task *task = &((struct remote_miss *)miss)->task;
    task->run = run_miss;
    remote_post(remote_of(miss->table), task);
}

static const struct backing_ops redis_ops = {
    .size = sizeof(struct replica),
    .miss_size = sizeof(struct remote_miss),
    .commit_size = sizeof(struct commit),
    .most_commit_bytes = MOST_ENTRY_BYTES,
    .fetch = post_miss,
    .commit = commit_post,
    .close = backing_free,
};

enum status_code redis_backing_attach(struct remote *remote, struct table *table,
                                      const struct layout_head *head, uint64_t host_rows,
                                      struct status *status)
{
    TRY(backing_attach(table, remote->store, &redis_ops, head->rows, host_rows,
                       remote->config.absent_ms, status));
    struct replica *replica = replica_of(table);
    replica->backing.streams = &remote->streams;
    replica->table = table;
    replica->head = *head;
    replica->page = 1;
    return STATUS_OK;
}
