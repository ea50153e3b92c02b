#include "daemon/remote/journal/commit.h"

#include "common/base/clock.h"
#include "daemon/remote/follow.h"

static struct commit *commit_of(struct remote_task *task)
{
    return REMOTE_TASK_OWNER(task, struct commit, task);
}

/* A copy that has been resynced goes on where the old one stopped. */
static struct replica *current_replica(const struct commit *commit)
{
    struct table *table = commit->write.table;
    while (table->successor && table->successor->generation == table->generation)
        table = table->successor;
    return replica_of(table);
}

static bool has_reached(const struct replica *replica, struct entry_id id)
{
    return entry_stamp(replica->position.id) >= entry_stamp(id);
}

static void finish(struct commit *commit)
{
    struct remote *remote = commit->remote;
    struct replica *replica = replica_of(commit->write.table);
    struct status *status = &commit->write.status;
    const bool had_turn = replica->turn == commit;
    if (had_turn)
        replica->turn = NULL;
    if (status->code == STATUS_UNAVAILABLE ||
        (commit->appended && status->code != STATUS_OK && status->code != STATUS_CONFLICT)) {
        replica->backing.figures[REMOTE_FAILURES]++;
        status->code = STATUS_UNAVAILABLE;
        status_prefix(status, commit->appended ? "the write may yet be applied: "
                                               : "nothing was written: ");
    }
    commit->write.version = current_replica(commit)->table->version;
    commit->write.finished = true;
    commit->write.hand_back(&commit->write);
    if (had_turn)
        remote_note_change(remote);
}

static void await_swap(struct remote *remote, struct remote_task *task)
{
    struct commit *commit = commit_of(task);
    task->run = await_swap;
    if (follow_await_swap(remote, current_replica(commit), task, commit->deadline_ns,
                          &commit->write.status) != STATUS_OK)
        finish(commit);
}

static void await_audit(struct remote *remote, struct remote_task *task)
{
    struct commit *commit = commit_of(task);
    struct replica *replica = current_replica(commit);
    task->run = await_audit;
    if (follow_is_audited(replica)) {
        commit->write.status.code = STATUS_OK;
        commit->again(remote, task);
        return;
    }
    if (follow_await_audit(replica, task, commit->deadline_ns, &commit->write.status) == STATUS_OK)
        return;
    /* A fresh copy may have come this instant, and then the write must not be made again. */
    if (current_replica(commit) != replica)
        await_audit(remote, task);
    else
        finish(commit);
}

static void take_again(struct commit *commit, void (*step)(struct remote *, struct remote_task *))
{
    if (!commit->interrupted)
        commit->deadline_ns = remote_deadline(commit->remote);
    commit->interrupted = true;
    commit->again = step;
    await_audit(commit->remote, &commit->task);
}

/* What was appended to a generation that is gone has gone with it. */
static void fail(struct commit *commit, const struct status *status)
{
    commit->write.status = *status;
    if (status->code != STATUS_CONFLICT) {
        commit->write.status.code = STATUS_UNAVAILABLE;
        finish(commit);
        return;
    }
    commit->appended = false;
    await_swap(commit->remote, &commit->task);
}

static bool is_applied(const struct commit *commit, const struct replica *replica)
{
    return commit->write.repeated ? table_has_had(replica->table, commit->write.batch.position)
                                  : has_reached(replica, commit->push.id);
}

static void await_own_entry(struct remote *remote, struct remote_task *task)
{
    struct commit *commit = commit_of(task);
    struct replica *replica = current_replica(commit);
    /* A fresh copy may have come this instant, and then the write must not be made again. */
    const struct table *successor = replica->table->successor;
    task->run = await_own_entry;
    if (successor && successor->generation != replica->table->generation)
        status_set(&commit->write.status, STATUS_CONFLICT, "the table has been replaced");
    else if (!replica->backing.left && !is_applied(commit, replica)) {
        if (remote_wait(remote, task, commit->deadline_ns))
            return;
        status_set(&commit->write.status, STATUS_UNAVAILABLE,
                   "it is stored, but this daemon has not caught up with it");
    }
    finish(commit);
}

static void push_rows(struct remote *remote, struct remote_task *task)
{
    push_start(&commit_of(task)->push, remote->client, current_replica(commit_of(task)));
}

static void on_pushed(struct push *push)
{
    struct commit *commit = push->context;
    if (push->fanout.status.code == STATUS_BUSY) {
        take_again(commit, push_rows);
        return;
    }
    commit->deadline_ns = remote_deadline(commit->remote);
    if (push->fanout.status.code == STATUS_OK)
        await_own_entry(commit->remote, &commit->task);
    else
        fail(commit, &push->fanout.status);
}

static void read_basis(struct remote *remote, struct remote_task *task);
static void append(struct remote *remote, struct remote_task *task);

/* A master that was being replaced has answered, or none has been asked. */
static void append_again(struct commit *commit, struct journal_reply reply)
{
    if (reply.outcome == JOURNAL_DONE) {
        commit->appended = true;
        commit->push.id = reply.position.id;
    }
    take_again(commit, append);
}

/* False unless the journal has turned the entry down for its position. */
static bool settle_by_position(struct commit *commit, struct journal_reply reply)
{
    struct backing_commit *write = &commit->write;
    uint64_t last;
    if (reply.outcome == JOURNAL_REPEATED) {
        write->repeated = commit->appended = true;
        await_own_entry(commit->remote, &commit->task);
        return true;
    }
    if (reply.outcome == JOURNAL_CROWDED)
        journal_check(reply.outcome, &write->status);
    else if (reply.outcome == JOURNAL_ELSEWHERE && redis_number(reply.more, &last))
        write->misplaced = positions_check_last(write->batch.position.source, write->if_position,
                                                last, &write->status) != STATUS_OK;
    if (write->status.code == STATUS_OK && reply.outcome == JOURNAL_ELSEWHERE)
        write->status = commit->refusal;
    if (write->status.code == STATUS_OK)
        return false;
    finish(commit);
    return true;
}

static void on_appended(const struct redis_result *result)
{
    struct commit *commit = result->context;
    const struct journal_reply reply = journal_read(result->reply);
    struct status status;
    if (result->failure && result->failure->code == STATUS_BUSY) {
        append_again(commit, reply);
        return;
    }
    commit->appended = result->failure
                           ? commit->appended || result->uncertain
                           : reply.outcome == JOURNAL_DONE || reply.outcome == JOURNAL_LOST;
    if (!result->failure && settle_by_position(commit, reply))
        return;
    if (result->failure) {
        fail(commit, result->failure);
    } else if (reply.outcome == JOURNAL_CONFLICT && commit->write.basis) {
        commit->write.table->backing->figures[REMOTE_RETRIES]++;
        commit->contended = true;
        commit->awaited = reply.position.id;
        read_basis(commit->remote, &commit->task);
    } else if (journal_check(reply.outcome, &status) != STATUS_OK) {
        fail(commit, &status);
    } else {
        commit->push = (struct push){.batch = commit->write.batch,
                                     .id = reply.position.id,
                                     .epoch = reply.epoch,
                                     .done = on_pushed,
                                     .context = commit};
        push_rows(commit->remote, &commit->task);
    }
}

/* For a refused write it only asks. A journal that has not had a position is not beyond it, and so
 * turns that entry down in any case. */
static struct journal_append entry_of(const struct commit *commit)
{
    const struct write_batch *batch = &commit->write.batch;
    if (commit->refusal.code != STATUS_OK)
        return (struct journal_append){.ids = batch->ids,
                                       .position = batch->position,
                                       .if_position = {true, batch->position.position + 1}};
    return (struct journal_append){.ids = batch->ids,
                                   .count = batch->count,
                                   .rows = batch->rows,
                                   .tags = batch->tags,
                                   .basis = commit->write.basis ? &commit->basis_position : NULL,
                                   .position = batch->position,
                                   .if_position = commit->write.if_position,
                                   .token = commit->token,
                                   .earlier = commit->appended ? &commit->push.id : NULL};
}

static void append(struct remote *remote, struct remote_task *task)
{
    struct commit *commit = commit_of(task);
    const struct replica *replica = current_replica(commit);
    struct status *status = &commit->write.status;
    if (status->code == STATUS_BAD_REQUEST && commit->write.batch.position.source) {
        commit->refusal = *status;
        status->code = STATUS_OK;
    }
    const struct redis_call call = {.done = on_appended,
                                    .context = commit,
                                    .replicated = true,
                                    .steady = true,
                                    .failovers = replica->verdict.failovers};
    if (status->code != STATUS_OK || remote_check_open(remote, status) != STATUS_OK ||
        redis_send(journal_append(remote->client, &replica->head, entry_of(commit)), &call,
                   status) != STATUS_OK)
        finish(commit);
}

static void on_pulled(struct pull *pull)
{
    struct commit *commit = pull->context;
    if (pull->fanout.status.code == STATUS_OK)
        commit->write.hand_back(&commit->write);
    else if (pull->fanout.status.code == STATUS_BUSY)
        take_again(commit, read_basis);
    else
        fail(commit, &pull->fanout.status);
}

static void give_up(struct commit *commit)
{
    if (current_replica(commit)->position.number > commit->first_number)
        status_set(&commit->write.status, STATUS_BUSY,
                   "nothing was written, since other writes kept changing these rows: try again");
    else
        status_set(&commit->write.status, STATUS_UNAVAILABLE,
                   "earlier writes are not getting through");
    finish(commit);
}

static void read_basis(struct remote *remote, struct remote_task *task)
{
    struct commit *commit = commit_of(task);
    struct replica *replica = current_replica(commit);
    struct commit **turn = &replica_of(commit->write.table)->turn;
    task->run = read_basis;
    if (replica->table->successor || replica->backing.left) {
        await_swap(remote, task);
        return;
    }
    if (remote_check_open(remote, &commit->write.status) != STATUS_OK) {
        finish(commit);
        return;
    }
    if (!commit->contended)
        commit->first_number = replica->position.number;
    commit->contended |= *turn != NULL;
    if (commit->contended && !*turn)
        *turn = commit;
    const bool ready =
        !commit->contended || (*turn == commit && has_reached(replica, commit->awaited));
    if (!ready && remote_wait(remote, task, commit->deadline_ns))
        return;
    if (!ready || (commit->contended && clock_ns() >= commit->deadline_ns)) {
        give_up(commit);
        return;
    }
    commit->basis_position = replica->position;
    commit->write.basis_writes = replica->position.number;
    memset(commit->write.basis->states, ROW_UNKNOWN, commit->write.basis->count);
    commit->pull = (struct pull){.set = commit->write.basis, .done = on_pulled, .context = commit};
    pull_start(&commit->pull, remote->client, replica);
}

void commit_post(struct backing_commit *write)
{
    struct commit *commit = (struct commit *)write;
    commit->task.run = write->basis && !commit->remote ? read_basis : append;
    if (!commit->remote) {
        commit->remote = remote_of(write->table);
        commit->token = commit->remote->tokens++;
        commit->deadline_ns = remote_deadline(commit->remote);
    }
    remote_post(commit->remote, &commit->task);
}
