#include "daemon/remote/follow.h"

#include "common/base/clock.h"
#include "common/redis/generations.h"
#include "daemon/remote/journal/claim.h"

#define BLOCK_MS 1000
#define POLL_NS UINT64_C(250000000)
#define FIRST_PAUSE_NS UINT64_C(250000000)
#define LONGEST_PAUSE_NS UINT64_C(30000000000)

static void show_lag(struct link *link)
{
    struct follower *follower = &link->follower;
    const uint64_t number = link->position.number;
    if (number >= follower->awaited_number && !follower->stale)
        follower->behind_since_ns = 0;
    link->table->remote[REMOTE_LAG] = follower->logged - min_u64(number, follower->logged);
    link->table->remote[REMOTE_LAG_MS] =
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

static void note_trouble(struct link *link, const char *message)
{
    struct follower *follower = &link->follower;
    fall_behind(follower, UINT64_MAX);
    if (!follower->troubled && follower->remote->client)
        log_write(LOG_LEVEL_WARNING, "table \"%s\": cannot follow the store: %s", link->head.table,
                  message);
    follower->troubled = true;
}

static void note_loss(struct link *link)
{
    struct follower *follower = &link->follower;
    fall_behind(follower, UINT64_MAX);
    if (!follower->bereft)
        log_write(LOG_LEVEL_ERROR,
                  "table \"%s\": the store has lost rows, so it takes no writes: publish it again, "
                  "as from a snapshot of a whole copy, or see `hotrow accept-loss --help`",
                  link->head.table);
    follower->troubled = follower->bereft = true;
}

/* A command holds a reference to the table. */
static bool ask(struct link *link, struct redis_command *command, struct redis_call call)
{
    struct status ignored;
    call.context = link;
    if (redis_send(command, &call, &ignored) != STATUS_OK)
        return false;
    table_retain(link->table);
    return true;
}

bool follow_is_audited(const struct link *link)
{
    const struct follower *follower = &link->follower;
    const struct redis_client *client = follower->remote->client;
    return client && !follower->doubts && !follower->auditing &&
           link->verdict.failovers == redis_counters(client)->failovers;
}

static void on_read(const struct redis_result *result);

static void read_log(struct link *link)
{
    struct follower *follower = &link->follower;
    struct redis_client *client = follower->remote->client;
    if (!follow_is_audited(link) || link->verdict.loss >= LOSS_HISTORY || follower->reading ||
        follower->stale || link->freezes > 0)
        return;
    struct redis_command *command =
        journal_follow(client, &link->head, link->position, link->page, BLOCK_MS);
    const struct redis_call call = {.done = on_read,
                                    .block_ms = BLOCK_MS,
                                    .steady = true,
                                    .failovers = link->verdict.failovers};
    follower->reading = ask(link, command, call) ? command : NULL;
}

/* It may be waiting at a master that has been replaced. */
static void stop_reading(struct link *link)
{
    if (!link->follower.reading)
        return;
    redis_cancel(link->follower.reading);
    link->follower.reading = NULL;
    table_release(link->table);
}

/* The reply may have been too large. */
static void note_failed_read(struct link *link, const struct status *failure)
{
    struct follower *follower = &link->follower;
    link->page = 1;
    if (!follower->troubled && follower->remote->client && log_allow(&follower->log_limit))
        log_write(LOG_LEVEL_WARNING, "table \"%s\": cannot read the stream: %s", link->head.table,
                  failure->message);
}

/* After a failure, the next poll that succeeds reads again. */
static void on_read(const struct redis_result *result)
{
    struct link *link = result->context;
    struct follower *follower = &link->follower;
    struct status status;
    follower->reading = NULL;
    if (result->failure && result->failure->code != STATUS_BUSY)
        note_failed_read(link, result->failure);
    admission_queue_admit(link);
    const enum status_code code =
        result->failure
            ? STATUS_BUSY
            : link_follow(link, follower->remote->stream, journal_entries(result->reply), &status);
    if (code == STATUS_OK)
        read_log(link);
    else if (code == STATUS_CONFLICT)
        go_stale(follower, "the stream has been trimmed past its place");
    else if (code != STATUS_BUSY && log_allow(&follower->log_limit))
        log_write(LOG_LEVEL_ERROR, "cannot apply a remote write: %s", status.message);
    show_lag(link);
    remote_note_change(follower->remote);
    table_release(link->table);
}

static void take_state(struct link *link, struct journal_reply reply, uint64_t number_before)
{
    struct follower *follower = &link->follower;
    uint64_t pending = 0;
    redis_number(reply.more, &pending);
    link->table->lacks_rows = reply.loss == LOSS_ALL;
    follower->removed = false;
    follower->logged = reply.position.number;
    link->table->remote[REMOTE_PENDING] = pending;
    /* After a failover, entries that have been applied may be back in the intake. */
    follower->doubts |= link->verdict.gone || reply.loss != link->verdict.loss ||
                        (follower->logged + pending < number_before && reply.loss == LOSS_NONE);
    read_log(link);
    if (reply.loss != LOSS_NONE) {
        note_loss(link);
        return;
    }
    if (follower->troubled)
        log_write(LOG_LEVEL_INFO, "table \"%s\": following the store again", link->head.table);
    follower->troubled = follower->bereft = false;
    fall_behind(follower, follower->logged);
    if (pending > 0 && link->freezes == 0 && follow_is_audited(link))
        claim_start(link);
}

static void on_fate(const struct redis_result *result)
{
    struct link *link = result->context;
    struct follower *follower = &link->follower;
    const enum generations_fate fate = generations_read_fate(result->reply);
    follower->polling = false;
    follower->removed = result->failure ? follower->removed : fate != GENERATION_REPLACED;
    if (result->failure) {
        note_trouble(link, result->failure->message);
    } else if (fate == GENERATION_REMOVED) {
        note_trouble(link, "it has no such table");
    } else if (fate == GENERATION_LOST) {
        note_loss(link);
        link->verdict.gone = true;
    } else {
        follower->bereft = false;
        go_stale(follower, "the store has another generation");
    }
    show_lag(link);
    table_release(link->table);
}

static void on_polled(const struct redis_result *result)
{
    struct link *link = result->context;
    struct follower *follower = &link->follower;
    const struct journal_reply reply = journal_read(result->reply);
    struct status status;
    follower->polling = false;
    if (result->failure)
        note_trouble(link, result->failure->message);
    else if (reply.outcome == JOURNAL_GONE)
        follower->polling =
            !link->left && ask(link, generations_ask_fate(follower->remote->client, &link->head),
                               (struct redis_call){.done = on_fate, .repeatable = true});
    else if (journal_check(reply.outcome, &status) != STATUS_OK)
        note_trouble(link, status.message);
    else
        take_state(link, reply, result->tag);
    show_lag(link);
    table_release(link->table);
}

static void on_audited(struct audit *audit)
{
    struct link *link = audit->context;
    struct follower *follower = &link->follower;
    const enum status_code code = audit->fanout.status.code;
    follower->auditing = false;
    if (code == STATUS_OK) {
        link->verdict = audit->verdict;
        follower->poll_ns = follower->polling ? follower->poll_ns : 0;
    } else {
        follower->doubts = true;
        follower->audit_ns = code == STATUS_BUSY ? 0 : clock_ns() + POLL_NS;
    }
    if (code != STATUS_OK && code != STATUS_BUSY && follower->remote->client &&
        log_allow(&follower->log_limit))
        log_write(LOG_LEVEL_WARNING, "table \"%s\": cannot check the store: %s", link->head.table,
                  audit->fanout.status.message);
    read_log(link);
    remote_note_change(follower->remote);
    table_release(link->table);
}

static void audit_if_due(struct remote *remote, struct link *link, uint64_t now_ns)
{
    struct follower *follower = &link->follower;
    if (follower->auditing || follow_is_audited(link) || now_ns < follower->audit_ns)
        return;
    stop_reading(link);
    follower->auditing = true;
    follower->doubts = false;
    follower->audit =
        (struct audit){.position = link->position, .done = on_audited, .context = link};
    table_retain(link->table);
    audit_start(&follower->audit, remote->client, &link->head);
}

static void reload_if_due(struct remote *remote, struct link *link, uint64_t now_ns)
{
    struct follower *follower = &link->follower;
    const char *reason = follower->stale;
    if (!reason && follower->failovers != remote->failovers)
        reason = "a master of the store has been replaced or restarted";
    if (!reason || follower->reloading || follower->removed || follower->bereft ||
        link->freezes > 0 || now_ns < follower->retry_ns)
        return;
    if (follower->retry_ns == 0)
        log_write(LOG_LEVEL_WARNING, "table \"%s\": starting afresh, since %s", link->head.table,
                  reason);
    follower->reloading = true;
    remote->reloader.start(remote->reloader.context, table_retain(link->table));
}

void follow_reloaded(struct link *link, const struct status *failure)
{
    struct follower *follower = &link->follower;
    if (!failure)
        return;
    if (!link->store->closing && !link->left)
        log_write(LOG_LEVEL_WARNING, "cannot start afresh, so the old copy serves on: %s",
                  failure->message);
    follower->pause_ns = min_u64(max_u64(2 * follower->pause_ns, FIRST_PAUSE_NS), LONGEST_PAUSE_NS);
    follower->retry_ns = clock_ns() + follower->pause_ns;
    follower->reloading = false;
}

static void tend(struct remote *remote, struct link *link)
{
    struct follower *follower = &link->follower;
    const uint64_t now_ns = clock_ns();
    if (follower->polling && now_ns >= follower->poll_ns)
        fall_behind(follower, UINT64_MAX);
    if (!follower->polling && now_ns >= follower->poll_ns) {
        follower->poll_ns = now_ns + POLL_NS;
        follower->polling =
            ask(link, journal_poll(remote->client, &link->head),
                (struct redis_call){
                    .done = on_polled, .tag = link->position.number, .repeatable = true});
    }
    if (!follower->swap_awaited)
        follower->hurry_ns = 0;
    follower->swap_awaited = false;
    admission_queue_admit(link);
    audit_if_due(remote, link, now_ns);
    reload_if_due(remote, link, now_ns);
    show_lag(link);
}

void follow_tend(struct remote *remote)
{
    for (struct link **place = &remote->links; *place;) {
        struct link *link = *place;
        if (remote->client && !link->left && !link->table->successor) {
            tend(remote, link);
            place = &link->follower.next;
        } else {
            *place = link->follower.next;
            admission_queue_clear(&link->admissions);
            table_release(link->table);
        }
    }
}

static void run_start(struct remote *remote, struct remote_task *task)
{
    struct link *link = REMOTE_TASK_OWNER(task, struct link, follower.start);
    link->follower.next = remote->links;
    remote->links = link;
    read_log(link);
}

void follow_start(struct remote *remote, struct link *link)
{
    table_retain(link->table);
    link->follower.remote = remote;
    link->follower.start.run = run_start;
    remote_post(remote, &link->follower.start);
}

static enum status_code check_serving(const struct link *link, struct status *status)
{
    if (link->table->successor)
        return status_fail(status, STATUS_CONFLICT, "the table has been replaced");
    return link->left ? status_fail(status, STATUS_NOT_FOUND, "it has been dropped") : STATUS_OK;
}

enum status_code follow_await_audit(struct link *link, struct remote_task *task,
                                    uint64_t deadline_ns, struct status *status)
{
    struct remote *remote = link->follower.remote;
    TRY(check_serving(link, status));
    TRY(remote_check_open(remote, status));
    if (!remote_wait(remote, task, deadline_ns))
        return status_fail(status, STATUS_UNAVAILABLE,
                           "the store may have lost rows, and has not answered the check for that");
    return STATUS_OK;
}

enum status_code follow_await_swap(struct remote *remote, struct link *link,
                                   struct remote_task *task, uint64_t deadline_ns,
                                   struct status *status)
{
    TRY(check_serving(link, status));
    if (link->follower.removed)
        return status_fail(status, STATUS_UNAVAILABLE, "the store no longer has it");
    if (!link->follower.stale && !link->follower.polling)
        link->follower.poll_ns = 0;
    if (link->follower.hurry_ns == 0)
        link->follower.hurry_ns = clock_ns() + remote->config.timeout_ms * 1000000 / 4;
    TRY(remote_check_open(remote, status));
    if (!remote_wait(remote, task, deadline_ns))
        return status_fail(status, STATUS_UNAVAILABLE,
                           "the store has another generation, which is still being read");
    link->follower.swap_awaited = true;
    return STATUS_OK;
}
