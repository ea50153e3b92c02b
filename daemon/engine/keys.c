#include "daemon/engine/keys.h"

#include <inttypes.h>

#include "daemon/store/write/overlay.h"

#define PIECE_KEYS 8192

enum status_code keys_check(const struct table *table, const struct tensor *ids, const char *name,
                            struct status *status)
{
    table = table_whole(table);
    if (table->host.keyed == (ids->keys != NULL) || tensor_count(ids) == 0)
        return STATUS_OK;
    if (table->host.keyed)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "%s has numbers, but table \"%s\" " NAME_HAS_STRING_KEYS, name,
                           table->name);
    return status_fail(status, STATUS_BAD_REQUEST,
                       "%s[0] must be a number: table \"%s\" was not made with keys: \"string\"",
                       name, table->name);
}

struct finding {
    const struct host_tier *host;
    struct overlaid_keys overlaid;
    const struct slice *keys;
    uint64_t *ids;
};

static void find_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct finding *job = context;
    keys_find(job->host, job->overlaid, job->keys + begin, end - begin, job->ids + begin);
}

void keys_find_all(const struct lane *lane, const struct table *table, const struct tensor *ids,
                   uint64_t *found)
{
    workers_run(lane->device->backend->workers, ids->shape[0], PIECE_KEYS, find_task,
                &(struct finding){&table->host,
                                  table->overlay ? table->overlay->keys : (struct overlaid_keys){0},
                                  ids->keys, found});
}

enum status_code keys_to_ids(struct staging *staging, const struct table *table, struct tensor *ids)
{
    if (!ids->keys)
        return STATUS_OK;
    uint64_t *found = staging_host_alloc(staging, ids->shape[0], sizeof *found);
    if (!found)
        return staging->request->status.code;
    keys_find_all(staging->lane, table, ids, found);
    ids->data = found;
    return STATUS_OK;
}

static uint64_t text_bytes(const struct slice *keys, uint64_t count)
{
    uint64_t bytes = 0;
    for (uint64_t i = 0; i < count; i++)
        bytes += slice_length(keys[i]);
    return bytes;
}

/* Copies the keys' bytes, and points them there. */
static void move_text(struct slice *keys, uint64_t count, char *text)
{
    for (uint64_t i = 0; i < count; i++) {
        char *start = text;
        if (!keys[i].start)
            continue;
        text = mempcpy(start, keys[i].start, slice_length(keys[i]));
        keys[i] = (struct slice){start, text};
    }
}

uint64_t keys_copy_bytes(const struct tensor *ids)
{
    const uint64_t count = ids->keys ? ids->shape[0] : 0;
    return round_up(count * sizeof *ids->keys + text_bytes(ids->keys, count), sizeof(uint64_t));
}

void keys_copy(struct tensor *ids, void *room)
{
    if (!ids->keys)
        return;
    struct slice *keys = memcpy(room, ids->keys, ids->shape[0] * sizeof *keys);
    move_text(keys, ids->shape[0], (char *)(keys + ids->shape[0]));
    ids->keys = keys;
}

static enum status_code check_reply(const struct staging *staging, uint64_t bytes)
{
    const uint64_t most = staging->lane->limits->reply_bytes;
    if (bytes <= most)
        return STATUS_OK;
    return status_fail(&staging->request->status, STATUS_TOO_LARGE,
                       "the names take %" PRIu64 " bytes, and the limit on a reply is %" PRIu64,
                       bytes, most);
}

struct slice *keys_take_names(struct staging *staging, uint64_t count)
{
    if (check_reply(staging, count) != STATUS_OK)
        return NULL;
    return staging_host_alloc(staging, count, sizeof(struct slice));
}

enum status_code keys_keep_names(struct staging *staging, struct slice *names, uint64_t count)
{
    const uint64_t bytes = text_bytes(names, count);
    TRY(check_reply(staging, bytes + count));
    char *text = staging_host_alloc(staging, bytes + 1, 1);
    if (!text)
        return staging->request->status.code;
    move_text(names, count, text);
    return STATUS_OK;
}
