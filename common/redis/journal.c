#include "common/redis/journal.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/redis/journal_scripts.h"

enum {
    /* How long others leave an entry to its writer. */
    GRACE_MS = 250,
    IDS_A_GRACE_MS = 50,
    PAGE_ENTRIES = 64,
    PAGE_BYTES = 4 << 20,
};

bool entry_read_id(const struct redis_reply *reply, struct entry_id *id)
{
    char *end;
    if (!redis_is(reply, REDIS_STRING))
        return false;
    id->milliseconds = strtoull(reply->bytes, &end, 10);
    if (*end != '-')
        return false;
    id->sequence = strtoull(end + 1, &end, 10);
    return end == reply->bytes + reply->length;
}

static void entry_add_id(struct redis_command *command, struct entry_id id)
{
    char text[48];
    snprintf(text, sizeof text, "%" PRIu64 "-%" PRIu64, id.milliseconds, id.sequence);
    redis_add_text(command, text);
}

struct journal_reply journal_read(const struct redis_reply *reply)
{
    struct journal_reply read = {.outcome = JOURNAL_NONSENSE, .more = redis_item(reply, 5)};
    uint64_t outcome;
    uint64_t loss;
    if (redis_number(redis_item(reply, 0), &outcome) && outcome < JOURNAL_NONSENSE &&
        redis_number(redis_item(reply, 1), &read.epoch) &&
        entry_read_id(redis_item(reply, 2), &read.position.id) &&
        redis_number(redis_item(reply, 3), &read.position.number) &&
        redis_number(redis_item(reply, 4), &loss) && loss <= LOSS_ALL) {
        read.outcome = (enum journal_outcome)outcome;
        read.loss = (enum journal_loss)loss;
    }
    return read;
}

enum status_code journal_check(enum journal_outcome outcome, struct status *status)
{
    switch (outcome) {
    case JOURNAL_DONE:
        return STATUS_OK;
    case JOURNAL_GONE:
        return status_fail(status, STATUS_CONFLICT, "the store no longer has this generation");
    case JOURNAL_FULL:
        return status_fail(status, STATUS_UNAVAILABLE,
                           "too many earlier writes are waiting to be stored");
    case JOURNAL_CROWDED:
        return status_fail(status, STATUS_TOO_LARGE,
                           "the source is new, but a table keeps the positions of at most %d",
                           LIMIT_SOURCES);
    case JOURNAL_LOST:
        return status_fail(status, STATUS_UNAVAILABLE, "the store has lost the write's entry");
    case JOURNAL_FORGOTTEN:
        return status_fail(status, STATUS_UNAVAILABLE,
                           "the store has lost some of its rows: publish it again, as from a "
                           "sidecar's snapshot, or see `hotrow accept-loss --help`");
    default:
        return status_fail(status, STATUS_UNAVAILABLE, "its state in the store is damaged");
    }
}

enum status_code journal_take_outcome(const struct redis_reply *reply, void *unused,
                                      struct status *status)
{
    (void)unused;
    return journal_check(journal_read(reply).outcome, status);
}

static struct redis_command *start(struct redis_client *client, const struct layout_head *head,
                                   const char *script)
{
    struct redis_command *command = redis_script(client, script, 3);
    for (enum layout_key key = LAYOUT_STATE; key <= LAYOUT_LOG; key++)
        layout_add_key(command, head, key);
    return command;
}

struct redis_command *journal_begin(struct redis_client *client, const struct layout_head *head,
                                    struct position reached)
{
    struct redis_command *command = start(client, head, journal_begin_script);
    entry_add_id(command, reached.id);
    redis_add_number(command, reached.number);
    return command;
}

struct redis_command *journal_poll(struct redis_client *client, const struct layout_head *head)
{
    return start(client, head, journal_poll_script);
}

struct redis_command *journal_positions(struct redis_client *client, const struct layout_head *head)
{
    return start(client, head, journal_positions_script);
}

struct redis_command *journal_note_loss(struct redis_client *client, const struct layout_head *head)
{
    return start(client, head, journal_loss_script);
}

struct redis_command *journal_accept_loss(struct redis_client *client,
                                          const struct layout_head *head)
{
    return start(client, head, journal_accept_script);
}

struct redis_command *journal_survey(struct redis_client *client, const struct layout_head *head,
                                     const struct witness *witnesses, size_t count)
{
    struct redis_command *command = start(client, head, journal_survey_script);
    for (size_t i = 0; i < count; i++)
        witness_add(command, &witnesses[i]);
    return command;
}

static void add_field(struct redis_command *command, const char *name, const void *bytes,
                      uint64_t length)
{
    if (!bytes)
        return;
    redis_add_text(command, name);
    redis_add(command, bytes, length);
}

static void add_position(struct redis_command *command, struct source_position position,
                         struct optional if_position)
{
    if (!position.source)
        return;
    add_field(command, "source", position.source, strlen(position.source));
    redis_add_text(command, "position");
    redis_add_number(command, position.position);
    if (!if_position.given)
        return;
    redis_add_text(command, "if_position");
    redis_add_number(command, if_position.value);
}

struct redis_command *journal_append(struct redis_client *client, const struct layout_head *head,
                                     struct journal_append append)
{
    struct redis_command *command = start(client, head, journal_append_script);
    if (append.basis) {
        entry_add_id(command, append.basis->id);
        redis_add_number(command, append.basis->number);
    } else {
        redis_add_text(command, "");
        redis_add_text(command, "");
    }
    if (append.earlier)
        entry_add_id(command, *append.earlier);
    else
        redis_add_text(command, "");
    add_field(command, append.rows ? "ids" : "deleted", append.ids,
              append.count * sizeof *append.ids);
    add_field(command, "rows", append.rows, append.count * head->format.stride);
    add_field(command, "tags", append.tags, append.count * sizeof *append.tags);
    redis_add_text(command, "grace");
    redis_add_number(command, GRACE_MS + append.count / IDS_A_GRACE_MS);
    add_position(command, append.position, append.if_position);
    redis_add_text(command, "token");
    redis_add(command, &append.token, sizeof append.token);
    return command;
}

struct redis_command *journal_finish(struct redis_client *client, const struct layout_head *head,
                                     const struct journal_finish *finish)
{
    struct redis_command *command = start(client, head, journal_finish_script);
    entry_add_id(command, finish->id);
    redis_add_number(command, finish->epoch);
    redis_add_number(command, finish->log_length);
    redis_add(command, finish->made, finish->made_count * sizeof *finish->made);
    redis_add(command, &finish->since, sizeof finish->since);
    for (size_t i = 0; i < finish->witness_count; i++)
        witness_add(command, &finish->witnesses[i]);
    return command;
}

struct redis_command *journal_claim(struct redis_client *client, const struct layout_head *head,
                                    uint64_t lease_ms, bool renews)
{
    struct redis_command *command = start(client, head, journal_claim_script);
    redis_add_number(command, lease_ms);
    redis_add_number(command, renews);
    return command;
}

struct redis_command *journal_follow(struct redis_client *client, const struct layout_head *head,
                                     struct position after, uint32_t page, uint32_t block_ms)
{
    struct redis_command *command = redis_command(client, "XREAD");
    redis_add_text(command, "COUNT");
    redis_add_number(command, page);
    if (block_ms > 0) {
        redis_add_text(command, "BLOCK");
        redis_add_number(command, block_ms);
    }
    redis_add_text(command, "STREAMS");
    layout_add_key(command, head, LAYOUT_LOG);
    entry_add_id(command, after.id);
    return command;
}

const struct redis_reply *journal_entries(const struct redis_reply *reply)
{
    const struct redis_reply *entries = redis_item(redis_item(reply, 0), 1);
    return redis_is(entries, REDIS_ARRAY) ? entries : NULL;
}

uint32_t journal_next_page(const struct redis_reply *entries)
{
    uint64_t largest = 1;
    size_t count = 0;
    for (; redis_item(entries, count); count++) {
        const struct redis_reply *fields = redis_item(&entries->items[count], 1);
        uint64_t bytes = 0;
        for (size_t i = 0; redis_item(fields, i); i++)
            bytes += fields->items[i].length;
        largest = max_u64(largest, bytes);
    }
    return (uint32_t)max_u64(min_u64(min_u64(2 * count, PAGE_ENTRIES), PAGE_BYTES / largest), 1);
}
