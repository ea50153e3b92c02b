#include "daemon/remote/fetch/pull.h"

#include <inttypes.h>
#include <stdlib.h>

struct empty_bucket {
    uint64_t number;
    bool exists;
    bool witnessed;
};

enum status_code pull_refuse_value(const struct layout_head *head, uint64_t id,
                                   struct status *status)
{
    return status_fail(status, STATUS_UNAVAILABLE,
                       "the store's value for id %" PRId64 " is no row of %u x %s", (int64_t)id,
                       head->format.dim, row_type_names[head->format.type]);
}

static void put(struct pull *pull, uint64_t place, const uint8_t *row, uint64_t tags)
{
    const uint32_t stride = pull->fanout.head->format.stride;
    pull->set->states[place] = row ? ROW_PRESENT : ROW_ABSENT;
    pull->set->tags[place] = tags;
    uint8_t *target =
        pull->fetch ? inflight_row(pull->fetch, place) : row_set_row(pull->set, place);
    if (row)
        memcpy(target, row, stride);
    else
        memset(target, 0, stride);
}

static void refuse_lost(struct pull *pull, uint64_t id)
{
    status_set(&pull->fanout.status, STATUS_UNAVAILABLE,
               "the store has lost the row of id %" PRId64, (int64_t)id);
}

static bool is_lost(struct pull *pull, uint64_t id)
{
    struct fanout *fanout = &pull->fanout;
    return bitmap_get(pull->replica->verdict.lost.bits,
                      witness_part(fanout->head, &fanout->stem, layout_bucket(fanout->head, id)));
}

static void note_empty(struct pull *pull, uint64_t id)
{
    if (!pull->empty && !(pull->empty = calloc(pull->set->count, sizeof *pull->empty)))
        status_set(&pull->fanout.status, STATUS_OUT_OF_MEMORY, "cannot allocate a fetch");
    else
        pull->empty[pull->empty_count++].number = layout_bucket(pull->fanout.head, id);
}

static void take(struct fanout *fanout, struct piece piece, const struct redis_reply *reply)
{
    struct pull *pull = (struct pull *)fanout;
    struct row_set *set = pull->set;
    const uint64_t unwritten = pull->unwritten;
    if (pull->replica->verdict.loss != LOSS_NONE && is_lost(pull, set->ids[piece.places[0]])) {
        refuse_lost(pull, set->ids[piece.places[0]]);
        return;
    }
    for (uint32_t i = 0; i < piece.count; i++) {
        const struct redis_reply *value = redis_item(reply, i);
        const uint32_t place = piece.places[i];
        struct layout_prefix prefix;
        const uint8_t *row;
        if (layout_read_value(fanout->head, value, &prefix, &row)) {
            put(pull, place, row, prefix.tags);
            set->stamps[place] = max_u64(prefix.row_stamp, prefix.tags_stamp);
        } else if (redis_is(value, REDIS_NIL)) {
            set->states[place] = ROW_UNWRITTEN;
            pull->unwritten++;
        } else {
            pull_refuse_value(fanout->head, set->ids[place], &fanout->status);
        }
    }
    if (pull->unwritten - unwritten == piece.count && !fanout->head->filled)
        note_empty(pull, set->ids[piece.places[0]]);
}

/* Either it is lost, or it has been made this instant. An audit tells which. */
static void doubt_missing_buckets(struct pull *pull)
{
    for (uint64_t i = 0; i < pull->empty_count && pull->fanout.status.code == STATUS_OK; i++)
        if (pull->empty[i].witnessed && !pull->empty[i].exists) {
            pull->replica->follower.doubts = true;
            status_set(&pull->fanout.status, STATUS_BUSY, "the store may have lost rows");
        }
}

static void settle(struct pull *pull)
{
    const struct layout_head *head = pull->fanout.head;
    struct row_set *set = pull->set;
    doubt_missing_buckets(pull);
    const bool confirmed = pull->fanout.status.code == STATUS_OK;
    for (uint64_t place = 0; pull->unwritten > 0 && place < set->count; place++) {
        if (set->states[place] != ROW_UNWRITTEN)
            continue;
        put(pull, place, NULL, 0);
        set->stamps[place] = 0;
        if (!confirmed || head->filled)
            set->states[place] = ROW_UNKNOWN;
        else if (!head->sparse)
            set->states[place] = ROW_PRESENT;
        if (confirmed && head->filled)
            refuse_lost(pull, set->ids[place]);
    }
    free(pull->empty);
    pull->done(pull);
}

static void end_question(struct pull *pull, const struct status *failure)
{
    if (failure)
        pull->fanout.status = *failure;
    if (--pull->questions == 0)
        settle(pull);
}

static void on_bucket(const struct redis_result *result)
{
    struct pull *pull = result->context;
    pull->empty[result->tag].exists =
        redis_is(result->reply, REDIS_INTEGER) && result->reply->integer == 1;
    end_question(pull, result->failure);
}

static void on_state(const struct redis_result *result)
{
    struct pull *pull = result->context;
    const struct layout_head *head = pull->fanout.head;
    struct witness witness;
    if (!redis_is(redis_item(result->reply, 0), REDIS_STRING))
        journal_check(JOURNAL_GONE, &pull->fanout.status);
    else if (redis_is(redis_item(result->reply, 1), REDIS_STRING))
        journal_check(JOURNAL_FORGOTTEN, &pull->fanout.status);
    for (uint64_t i = 0; i < pull->empty_count; i++)
        pull->empty[i].witnessed =
            witness_read_value(head, redis_item(result->reply, 2 + i), &witness) &&
            layout_bucket(head, witness.id) == pull->empty[i].number;
    end_question(pull, result->failure);
}

static void ask(struct pull *pull, struct redis_command *command,
                void (*done)(const struct redis_result *result), uint64_t tag)
{
    const struct redis_call call = {.done = done,
                                    .context = pull,
                                    .tag = tag,
                                    .repeatable = true,
                                    .steady = true,
                                    .failovers = pull->fanout.failovers};
    pull->questions += redis_send(command, &call, &pull->fanout.status) == STATUS_OK;
}

/* All in one round trip. */
static void ask_about_unwritten(struct pull *pull)
{
    struct fanout *fanout = &pull->fanout;
    struct redis_command *state = redis_command(fanout->client, "HMGET");
    layout_add_key(state, fanout->head, LAYOUT_STATE);
    redis_add_text(state, "epoch");
    redis_add_text(state, "lost");
    for (uint64_t i = 0; i < pull->empty_count; i++) {
        struct redis_command *exists = redis_command(fanout->client, "EXISTS");
        layout_stem_add_key(exists, &fanout->stem, pull->empty[i].number);
        ask(pull, exists, on_bucket, i);
        witness_add_field(state, witness_part(fanout->head, &fanout->stem, pull->empty[i].number));
    }
    ask(pull, state, on_state, 0);
}

static void confirm(struct fanout *fanout)
{
    struct pull *pull = (struct pull *)fanout;
    pull->questions = 1;
    if (pull->unwritten > 0 && fanout->status.code == STATUS_OK)
        ask_about_unwritten(pull);
    end_question(pull, NULL);
}

void pull_start(struct pull *pull, struct redis_client *client, struct replica *replica)
{
    static const struct fanout_work work = {fanout_ask_values, take, confirm};
    const struct verdict *verdict = &replica->verdict;
    pull->fanout = (struct fanout){.work = &work,
                                   .client = client,
                                   .head = &replica->head,
                                   .ids = pull->set->ids,
                                   .count = pull->set->count,
                                   .failovers = verdict->failovers};
    pull->replica = replica;
    pull->unwritten = pull->empty_count = 0;
    pull->empty = NULL;
    if (!verdict->gone && verdict->loss < LOSS_HISTORY) {
        fanout_start(&pull->fanout);
        return;
    }
    journal_check(verdict->gone ? JOURNAL_GONE : JOURNAL_FORGOTTEN, &pull->fanout.status);
    pull->done(pull);
}
