#include "common/redis/publish.h"

#include <inttypes.h>
#include <unistd.h>

#include "common/redis/generations.h"
#include "common/redis/journal.h"

/* Sidecars that fetch rows as they need them get so long to leave the old generation. */
#define GRACE_US 1000000

/* `old->generation` is 0 if there is no such table. */
static enum status_code find_old(const struct publish *publish, struct layout_head *old,
                                 struct status *status)
{
    const enum status_code code = layout_read_head(publish->client, publish->table, old, status);
    if (code != STATUS_OK)
        return code == STATUS_NOT_FOUND && !publish->if_generation.given ? STATUS_OK : code;
    if (publish->only_new)
        return status_fail(status, STATUS_EXISTS,
                           "the store has it already: join it with create, or give replace");
    if (publish->if_generation.given && publish->if_generation.value != old->generation)
        return status_fail(status, STATUS_CONFLICT,
                           "table \"%s\" is generation %" PRIu64 ", not %" PRIu64, publish->table,
                           old->generation, publish->if_generation.value);
    return STATUS_OK;
}

const char *publish_subject(const struct publish_reader *reader)
{
    return reader ? "the new table" : "the file";
}

const char *publish_keys_text(const struct source *source, const struct publish_reader *reader)
{
    if (reader)
        return source->has_ids ? "sparse keys" : "dense keys";
    return source->has_ids ? "ids" : "no ids";
}

static enum status_code plan(struct publish *publish, const struct layout_head *old,
                             struct status *status)
{
    const struct source *source = publish->source;
    const char *subject = publish_subject(publish->reader);
    if (source->schema)
        TRY(schema_check_remote(source->schema, source->words_are_keys, status));
    if (!source->has_ids && source->rows == 0)
        return status_fail(status, STATUS_BAD_FILE, "%s has no rows", subject);
    if (old->generation && old->format.dim != source->dim)
        return status_fail(status, STATUS_BAD_FILE, "%s has dim %u, but table \"%s\" has dim %u",
                           subject, source->dim, publish->table, old->format.dim);
    if (old->generation && old->sparse != source->has_ids)
        return status_fail(status, STATUS_BAD_FILE, "table \"%s\" is %s, but %s has %s",
                           publish->table, old->sparse ? "sparse" : "dense", subject,
                           publish_keys_text(source, publish->reader));
    enum row_type type = old->generation ? old->format.type : source->row_type;
    if (publish->row_type.given)
        type = (enum row_type)publish->row_type.value;
    publish->head = layout_new_head(publish->table, row_format_of(type, source->dim),
                                    source->has_ids, source->rows);
    publish->head.filled = !source->has_ids;
    return layout_raise_generation(publish->client, &publish->head,
                                   max_u64(old->generation, publish->after), status);
}

static enum status_code fill_and_install(struct publish *publish, const struct layout_head *old,
                                         struct status *status)
{
    TRY(publish_rows(publish, status));
    TRY(generations_renew(publish->client, &publish->head, status));
    TRY(layout_install(publish->client, &publish->head, old->generation ? old : NULL,
                       publish->only_new ? LAYOUT_FIRST : LAYOUT_REPLACING,
                       publish->source->positions, status));
    /* If this fails, the first sidecar to join does it. */
    witness_survey(publish->client, &publish->head, &(struct status){0});
    return STATUS_OK;
}

/* To have been overtaken is the same as to have come late. */
static enum status_code explain_conflict(const struct publish *publish, struct status *status)
{
    struct layout_head winner;
    struct status found;
    if (find_old(publish, &winner, &found) == STATUS_EXISTS)
        *status = found;
    return status->code;
}

enum status_code publish_table(struct publish *publish, struct status *status)
{
    struct layout_head old;
    TRY(find_old(publish, &old, status));
    TRY(plan(publish, &old, status));
    TRY(redis_check_eviction(publish->client, status));
    if (!publish->reader)
        TRY(source_verify(publish->source, publish->workers, status));
    TRY(generations_sweep(publish->client, publish->table, 0, status));
    TRY(generations_lease(publish->client, &publish->head, status));
    enum status_code code = fill_and_install(publish, &old, status);
    if (code == STATUS_CONFLICT && publish->only_new)
        code = explain_conflict(publish, status);
    if (code == STATUS_OK && old.generation)
        usleep(GRACE_US);
    generations_sweep(publish->client, publish->table, publish->head.generation, &publish->cleanup);
    return code;
}

enum status_code publish_removal(struct publish *publish, struct status *status)
{
    TRY(find_old(publish, &publish->head, status));
    if (publish->head.generation)
        TRY(layout_install(publish->client, NULL, &publish->head, LAYOUT_REPLACING, NULL, status));
    generations_sweep(publish->client, publish->table, 0, &publish->cleanup);
    if (!publish->head.generation)
        return status_fail(status, STATUS_NOT_FOUND, "the store has no table \"%s\"",
                           publish->table);
    return STATUS_OK;
}

enum status_code publish_accept_loss(struct publish *publish, struct status *status)
{
    struct redis_client *client = publish->client;
    TRY(find_old(publish, &publish->head, status));
    if (!publish->head.generation)
        return status_fail(status, STATUS_NOT_FOUND, "the store has no table \"%s\"",
                           publish->table);
    TRY(layout_ask(client, journal_accept_loss(client, &publish->head), journal_take_outcome, NULL,
                   status));
    return witness_survey(client, &publish->head, status);
}
