#include "daemon/remote/follow.h"

#include "common/base/clock.h"
#include "common/redis/generations.h"
#include "daemon/remote/journal/claim.h"
#include "daemon/store/attach/share.h"

#define BLOCK_MS 1000
#define POLL_NS UINT64_C(250000000)
#define FIRST_PAUSE_NS UINT64_C(250000000)
#define LONGEST_PAUSE_NS UINT64_C(30000000000)

static void show_lag(struct replica *replica)
{
    struct follower *follower = &replica->follower;
    const uint64_t number = replica->position.number;
    if (number >= follower->awaited_number && !follower->stale)
        follower->behind_since_ns = 0;
    replica->backing.figures[REMOTE_LAG] = follower->logged - min_u64(number, follower->logged);
    replica->backing.figures[REMOTE_LAG_MS] =
        follower->behind_since_ns ? (clock_ns() - follower->behind_since_ns) / 1000000 : 0;
}

/* Notes that the table may lack entries, up to this number. */
static void fall_behind(struct follower *follower, uint64_t number)
{
    if (follower->behind_since_ns == 0 || follower->awaited_number == UINT64_MAX)
        follower->awaited_number = number;
    if (follower->behind_since_ns == 0)
        follower->behind_since_ns = clock_ns();
}

static void go_stale(struct follower *follower, const char *reason)
{
    fall_behind(follower, UINT64_MAX);
    if (!follower->stale)
        follower->stale = reason;
}

static void note_trouble(struct replica *replica, const char *message)
{
    struct follower *follower = &replica->follower;
    fall_behind(follower, UINT64_MAX);
    if (!follower->troubled && follower->remote->client)
        log_write(LOG_LEVEL_WARNING, "table \"%s\": cannot follow the store: %s",
                  replica->head.table, message);
    follower->troubled = true;
}

static void note_loss(struct replica *replica)
{
    struct follower *follower = &replica->follower;
    fall_behind(follower, UINT64_MAX);
    if (!follower->lost_rows)
        log_write(LOG_LEVEL_ERROR,
                  "table \"%s\": the store has lost rows, so it takes no writes: publish it again, "
                  "as from a snapshot of a whole copy, or see `hotrow accept-loss --help`",
                  replica->head.table);
    follower->troubled = follower->lost_rows = true;
}

/* A command holds a reference to the table. */
static bool ask(struct replica *replica, struct redis_command *command, struct redis_call call)
{
    struct status ignored;
    call.context = replica;
    if (redis_send(command, &call, &ignored) != STATUS_OK)
        return false;
    table_retain(replica->table);
    return true;
}

bool follow_is_audited(const struct replica *replica)
{
    const struct follower *follower = &replica->follower;
    const struct redis_client *client = follower->remote->client;
    return client && !follower->doubts && !follower->auditing &&
           replica->verdict.failovers == redis_counters(client)->failovers;
}

static void on_read(const struct redis_result *result);

static void read_log(struct replica *replica)
{
    struct follower *follower = &replica->follower;
    struct redis_client *client = follower->remote->client;
    if (!follow_is_audited(replica) || replica->verdict.loss >= LOSS_HISTORY || follower->reading ||
        follower->stale || replica->backing.freezes > 0)
        return;
    struct redis_command *command =
        journal_follow(client, &replica->head, replica->position, replica->page, BLOCK_MS);
    const struct redis_call call = {.done = on_read,
                                    .block_ms = BLOCK_MS,
                                    .steady = true,
                                    .failovers = replica->verdict.failovers};
    follower->reading = ask(replica, command, call) ? command : NULL;
}

/* It may be waiting at a master that has been replaced. */
static void stop_reading(struct replica *replica)
{
    if (!replica->follower.reading)
        return;
    redis_cancel(replica->follower.reading);
    replica->follower.reading = NULL;
    table_release(replica->table);
}

/* The reply may have been too large. */
static void note_failed_read(struct replica *replica, const struct status *failure)
{
    struct follower *follower = &replica->follower;
    replica->page = 1;
    if (!follower->troubled && follower->remote->client && log_allow(&replica->backing.log_limit))
        log_write(LOG_LEVEL_WARNING, "table \"%s\": cannot read the stream: %s",
                  replica->head.table, failure->message);
}

/* After a failure, the next poll that succeeds reads again. */
static void on_read(const struct redis_result *result)
{
    struct replica *replica = result->context;
    struct follower *follower = &replica->follower;
    struct status status;
    follower->reading = NULL;
    if (result->failure && result->failure->code != STATUS_BUSY)
        note_failed_read(replica, result->failure);
    admission_queue_admit(replica->table);
    const enum status_code code = result->failure
                                      ? STATUS_BUSY
                                      : replica_follow(replica, &follower->remote->streams,
                                                       journal_entries(result->reply), &status);
    if (code == STATUS_OK)
        read_log(replica);
    else if (code == STATUS_CONFLICT)
        go_stale(follower, "the stream has been trimmed past its place");
    else if (code != STATUS_BUSY && log_allow(&replica->backing.log_limit))
        log_write(LOG_LEVEL_ERROR, "cannot apply a remote write: %s", status.message);
    show_lag(replica);
    remote_note_change(follower->remote);
    table_release(replica->table);
}

static void take_state(struct replica *replica, struct journal_reply reply, uint64_t number_before)
{
    struct follower *follower = &replica->follower;
    uint64_t pending = 0;
    redis_number(reply.more, &pending);
    replica->table->lacks_rows = reply.loss == LOSS_ALL;
    share_show(replica->table);
    follower->removed = false;
    follower->logged = reply.position.number;
    replica->backing.figures[REMOTE_PENDING] = pending;
    /* After a failover, entries that have been applied may be back in the intake. */
    follower->doubts |= replica->verdict.gone || reply.loss != replica->verdict.loss ||
                        (follower->logged + pending < number_before && reply.loss == LOSS_NONE);
    read_log(replica);
    if (reply.loss != LOSS_NONE) {
        note_loss(replica);
        return;
    }
    if (follower->troubled)
        log_write(LOG_LEVEL_INFO, "table \"%s\": following the store again", replica->head.table);
    follower->troubled = follower->lost_rows = false;
    fall_behind(follower, follower->logged);
    if (pending > 0 && replica->backing.freezes == 0 && follow_is_audited(replica))
        claim_start(replica);
}

static void on_fate(const struct redis_result *result)
{
    struct replica *replica = result->context;
    struct follower *follower = &replica->follower;
    const enum generations_fate fate = generations_read_fate(result->reply);
    follower->polling = false;
    follower->removed = result->failure ? follower->removed : fate != GENERATION_REPLACED;
    if (result->failure) {
        note_trouble(replica, result->failure->message);
    } else if (fate == GENERATION_REMOVED) {
        note_trouble(replica, "it has no such table");
    } else if (fate == GENERATION_LOST) {
        note_loss(replica);
        replica->verdict.gone = true;
    } else {
        follower->lost_rows = false;
        go_stale(follower, "the store has another generation");
    }
    show_lag(replica);
    table_release(replica->table);
}

static void on_polled(const struct redis_result *result)
{
    struct replica *replica = result->context;
    struct follower *follower = &replica->follower;
    const struct journal_reply reply = journal_read(result->reply);
    struct status status;
    follower->polling = false;
    if (result->failure)
        note_trouble(replica, result->failure->message);
    else if (reply.outcome == JOURNAL_GONE)
        follower->polling =
            !replica->backing.left &&
            ask(replica, generations_ask_fate(follower->remote->client, &replica->head),
                (struct redis_call){.done = on_fate, .repeatable = true});
    else if (journal_check(reply.outcome, &status) != STATUS_OK)
        note_trouble(replica, status.message);
    else
        take_state(replica, reply, result->tag);
    show_lag(replica);
    table_release(replica->table);
}

static void on_audited(struct audit *audit)
{
    struct replica *replica = audit->context;
    struct follower *follower = &replica->follower;
    const enum status_code code = audit->fanout.status.code;
    follower->auditing = false;
    if (code == STATUS_OK) {
        replica->verdict = audit->verdict;
        follower->poll_ns = follower->polling ? follower->poll_ns : 0;
    } else {
        follower->doubts = true;
        follower->audit_ns = code == STATUS_BUSY ? 0 : clock_ns() + POLL_NS;
    }
    if (code != STATUS_OK && code != STATUS_BUSY && follower->remote->client &&
        log_allow(&replica->backing.log_limit))
        log_write(LOG_LEVEL_WARNING, "table \"%s\": cannot check the store: %s",
                  replica->head.table, audit->fanout.status.message);
    read_log(replica);
    remote_note_change(follower->remote);
    table_release(replica->table);
}

static void audit_if_due(struct remote *remote, struct replica *replica, uint64_t now_ns)
{
    struct follower *follower = &replica->follower;
    if (follower->auditing || follow_is_audited(replica) || now_ns < follower->audit_ns)
        return;
    stop_reading(replica);
    follower->auditing = true;
    follower->doubts = false;
    follower->audit =
        (struct audit){.position = replica->position, .done = on_audited, .context = replica};
    table_retain(replica->table);
    audit_start(&follower->audit, remote->client, &replica->head);
}

static void reload_if_due(struct remote *remote, struct replica *replica, uint64_t now_ns)
{
    struct follower *follower = &replica->follower;
    const char *reason = follower->stale;
    if (!reason && follower->failovers != remote->failovers)
        reason = "a master of the store has been replaced or restarted";
    if (!reason || follower->reloading || follower->removed || follower->lost_rows ||
        replica->backing.freezes > 0 || now_ns < follower->retry_ns)
        return;
    if (follower->retry_ns == 0)
        log_write(LOG_LEVEL_WARNING, "table \"%s\": starting afresh, since %s", replica->head.table,
                  reason);
    follower->reloading = true;
    remote->reloader.start(remote->reloader.context, table_retain(replica->table));
}

void follow_reloaded(struct replica *replica, const struct status *failure)
{
    struct follower *follower = &replica->follower;
    if (!failure)
        return;
    if (!replica->backing.store->closing && !replica->backing.left)
        log_write(LOG_LEVEL_WARNING, "cannot start afresh, so the old copy serves on: %s",
                  failure->message);
    follower->pause_ns = min_u64(max_u64(2 * follower->pause_ns, FIRST_PAUSE_NS), LONGEST_PAUSE_NS);
    follower->retry_ns = clock_ns() + follower->pause_ns;
    follower->reloading = false;
}

static void tend(struct remote *remote, struct replica *replica)
{
    struct follower *follower = &replica->follower;
    const uint64_t now_ns = clock_ns();
    if (follower->polling && now_ns >= follower->poll_ns)
        fall_behind(follower, UINT64_MAX);
    if (!follower->polling && now_ns >= follower->poll_ns) {
        follower->poll_ns = now_ns + POLL_NS;
        follower->polling =
            ask(replica, journal_poll(remote->client, &replica->head),
                (struct redis_call){
                    .done = on_polled, .tag = replica->position.number, .repeatable = true});
    }
    if (!follower->swap_awaited)
        follower->hurry_ns = 0;
    follower->swap_awaited = false;
    admission_queue_admit(replica->table);
    audit_if_due(remote, replica, now_ns);
    reload_if_due(remote, replica, now_ns);
    show_lag(replica);
}

void follow_tend(struct remote *remote)
{
    for (struct replica **place = &remote->replicas; *place;) {
        struct replica *replica = *place;
        if (remote->client && !replica->backing.left && !replica->table->successor) {
            tend(remote, replica);
            place = &replica->follower.next;
        } else {
            *place = replica->follower.next;
            admission_queue_clear(&replica->backing.admissions);
            table_release(replica->table);
        }
    }
}

static void run_start(struct remote *remote, struct remote_task *task)
{
    struct replica *replica = REMOTE_TASK_OWNER(task, struct replica, follower.start);
    replica->follower.next = remote->replicas;
    remote->replicas = replica;
    read_log(replica);
}

void follow_start(struct remote *remote, struct replica *replica)
{
    table_retain(replica->table);
    replica->follower.remote = remote;
    replica->follower.start.run = run_start;
    remote_post(remote, &replica->follower.start);
}

static enum status_code check_serving(const struct replica *replica, struct status *status)
{
    if (replica->table->successor)
        return status_fail(status, STATUS_CONFLICT, "the table has been replaced");
    return replica->backing.left ? status_fail(status, STATUS_NOT_FOUND, "it has been dropped")
                                 : STATUS_OK;
}

enum status_code follow_await_audit(struct replica *replica, struct remote_task *task,
                                    uint64_t deadline_ns, struct status *status)
{
    struct remote *remote = replica->follower.remote;
    TRY(check_serving(replica, status));
    TRY(remote_check_open(remote, status));
    if (!remote_wait(remote, task, deadline_ns))
        return status_fail(status, STATUS_UNAVAILABLE,
                           "the store may have lost rows, and has not answered the check for that");
    return STATUS_OK;
}

enum status_code follow_await_swap(struct remote *remote, struct replica *replica,
                                   struct remote_task *task, uint64_t deadline_ns,
                                   struct status *status)
{
    TRY(check_serving(replica, status));
    if (replica->follower.removed)
        return status_fail(status, STATUS_UNAVAILABLE, "the store no longer has it");
    if (!replica->follower.stale && !replica->follower.polling)
        replica->follower.poll_ns = 0;
    if (replica->follower.hurry_ns == 0)
        replica->follower.hurry_ns = clock_ns() + remote->config.timeout_ms * 1000000 / 4;
    TRY(remote_check_open(remote, status));
    if (!remote_wait(remote, task, deadline_ns))
        return status_fail(status, STATUS_UNAVAILABLE,
                           "the store has another generation, which is still being read");
    replica->follower.swap_awaited = true;
    return STATUS_OK;
}
