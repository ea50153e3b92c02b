/* The survey of witness.h, which finds witnesses among rows that are stored already. */
#include "common/redis/journal.h"

#include <stdlib.h>

enum {
    WINDOW = 1024,
    /* Among so many buckets, the chance that a given slot has none is e^-32. */
    MOST_SURVEYED = 32 * WITNESS_PARTS,
};

struct survey {
    const struct layout_head *head;
    struct layout_stem stem;
    struct parts asked;
    struct status failure;
    size_t count;
    struct witness found[WITNESS_PARTS];
};

static void take_sample(const struct redis_result *result)
{
    struct survey *survey = result->context;
    const struct redis_reply *field = redis_item(result->reply, 0);
    struct layout_prefix prefix;
    const uint8_t *row;
    uint64_t id;
    if (result->failure)
        survey->failure = *result->failure;
    if (!redis_is(field, REDIS_STRING) || field->length != sizeof id ||
        !layout_read_value(survey->head, redis_item(result->reply, 1), &prefix, &row))
        return;
    memcpy(&id, field->bytes, sizeof id);
    if (layout_bucket(survey->head, id) == result->tag)
        survey->found[survey->count++] = (struct witness){
            witness_part(survey->head, &survey->stem, result->tag), id, prefix.row_stamp};
}

static void sample(struct redis_client *client, struct survey *survey, uint64_t bucket)
{
    const uint16_t part = witness_part(survey->head, &survey->stem, bucket);
    if (bitmap_get(survey->asked.bits, part))
        return;
    bitmap_put(survey->asked.bits, part, true);
    struct redis_command *command = redis_command(client, "HRANDFIELD");
    layout_stem_add_key(command, &survey->stem, bucket);
    redis_add_number(command, 1);
    redis_add_text(command, "WITHVALUES");
    const struct redis_call call = {.done = take_sample,
                                    .context = survey,
                                    .tag = bucket,
                                    .repeatable = true,
                                    .replicated = true};
    redis_send(command, &call, &survey->failure);
    redis_wait(client, WINDOW);
}

static enum status_code run(struct redis_client *client, struct survey *survey,
                            struct status *status)
{
    const uint64_t buckets = min_u64(survey->head->buckets, MOST_SURVEYED);
    layout_stem_init(&survey->stem, survey->head);
    for (uint64_t bucket = 0; bucket < buckets && survey->failure.code == STATUS_OK; bucket++)
        sample(client, survey, bucket);
    redis_wait(client, 0);
    *status = survey->failure;
    TRY(status->code);
    return layout_ask(client, journal_survey(client, survey->head, survey->found, survey->count),
                      journal_take_outcome, NULL, status);
}

static enum status_code take_surveyed(const struct redis_reply *reply, void *surveyed,
                                      struct status *status)
{
    (void)status;
    *(bool *)surveyed = redis_is(reply, REDIS_STRING);
    return STATUS_OK;
}

enum status_code witness_survey(struct redis_client *client, const struct layout_head *head,
                                struct status *status)
{
    bool surveyed = false;
    struct redis_command *command = redis_command(client, "HGET");
    layout_add_key(command, head, LAYOUT_STATE);
    redis_add_text(command, "surveyed");
    TRY(layout_ask(client, command, take_surveyed, &surveyed, status));
    if (surveyed)
        return STATUS_OK;
    struct survey *survey = calloc(1, sizeof *survey);
    if (!survey)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot survey its buckets");
    survey->head = head;
    const enum status_code code = run(client, survey, status);
    free(survey);
    return code;
}
