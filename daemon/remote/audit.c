#include "daemon/remote/audit.h"

#include <stdlib.h>

static void end(struct audit *audit)
{
    free(audit->witnesses);
    free(audit->ids);
    audit->done(audit);
}

static void send_step(struct audit *audit, struct redis_command *command,
                      void (*done)(const struct redis_result *result))
{
    const struct redis_call call = {.done = done,
                                    .context = audit,
                                    .repeatable = true,
                                    .steady = true,
                                    .failovers = audit->verdict.failovers};
    if (redis_send(command, &call, &audit->fanout.status) != STATUS_OK)
        end(audit);
}

/* False if the audit can go no further. */
static bool take_journal(struct audit *audit, const struct redis_result *result)
{
    const struct journal_reply reply = journal_read(result->reply);
    audit->verdict.gone = reply.outcome == JOURNAL_GONE;
    audit->verdict.loss = reply.loss;
    if (result->failure)
        audit->fanout.status = *result->failure;
    else if (!audit->verdict.gone)
        journal_check(reply.outcome, &audit->fanout.status);
    return reply.outcome == JOURNAL_DONE && reply.loss < LOSS_HISTORY;
}

/* The buckets of a generation that has just been replaced are deleted, which is no loss. */
static void on_noted(const struct redis_result *result)
{
    take_journal(result->context, result);
    end(result->context);
}

/* A master that has just been replaced lacks the latest rows too. So a suspicion is checked again,
 * in a way that finds that out. */
static void conclude(struct fanout *fanout)
{
    struct audit *audit = (struct audit *)fanout;
    if (fanout->status.code != STATUS_OK || !audit->suspects) {
        end(audit);
    } else if (fanout->replicated) {
        send_step(audit, journal_note_loss(fanout->client, fanout->head), on_noted);
    } else {
        audit->suspects = false;
        audit->verdict.lost = (struct parts){0};
        fanout->replicated = true;
        fanout_start(fanout);
    }
}

/* A damaged value is refused when it is read. */
static void take_rows(struct fanout *fanout, struct piece piece, const struct redis_reply *reply)
{
    struct audit *audit = (struct audit *)fanout;
    for (uint32_t i = 0; i < piece.count; i++) {
        const struct witness *witness = &audit->witnesses[piece.places[i]];
        const struct redis_reply *value = redis_item(reply, i);
        struct layout_prefix prefix;
        const uint8_t *row;
        if (layout_read_value(fanout->head, value, &prefix, &row)
                ? prefix.row_stamp < witness->stamp
                : redis_is(value, REDIS_NIL)) {
            bitmap_put(audit->verdict.lost.bits, witness->part, true);
            audit->suspects = true;
        }
    }
}

static enum status_code list_witnesses(struct audit *audit, const struct redis_reply *state)
{
    struct fanout *fanout = &audit->fanout;
    const size_t most = redis_is(state, REDIS_ARRAY) ? state->length / 2 : 0;
    audit->witnesses = calloc(most + 1, sizeof *audit->witnesses);
    fanout->ids = audit->ids = calloc(most + 1, sizeof *audit->ids);
    if (!audit->witnesses || !audit->ids)
        return status_fail(&fanout->status, STATUS_OUT_OF_MEMORY, "cannot check the store");
    for (size_t i = 0; i < most; i++) {
        struct witness *witness = &audit->witnesses[fanout->count];
        if (witness_read(fanout->head, &state->items[2 * i], &state->items[2 * i + 1], witness))
            audit->ids[fanout->count++] = witness->id;
    }
    return STATUS_OK;
}

static void on_state(const struct redis_result *result)
{
    struct audit *audit = result->context;
    if (result->failure)
        audit->fanout.status = *result->failure;
    if (!result->failure && list_witnesses(audit, result->reply) == STATUS_OK)
        fanout_start(&audit->fanout);
    else
        end(audit);
}

static void on_begun(const struct redis_result *result)
{
    struct audit *audit = result->context;
    if (!take_journal(audit, result)) {
        end(audit);
        return;
    }
    struct redis_command *command = redis_command(audit->fanout.client, "HGETALL");
    layout_add_key(command, audit->fanout.head, LAYOUT_STATE);
    send_step(audit, command, on_state);
}

void audit_start(struct audit *audit, struct redis_client *client, const struct layout_head *head)
{
    static const struct fanout_work work = {fanout_ask_values, take_rows, conclude};
    const uint64_t failovers = redis_counters(client)->failovers;
    *audit = (struct audit){
        .fanout = {.work = &work, .client = client, .head = head, .failovers = failovers},
        .position = audit->position,
        .done = audit->done,
        .context = audit->context,
        .verdict.failovers = failovers};
    send_step(audit, journal_begin(client, head, audit->position), on_begun);
}
