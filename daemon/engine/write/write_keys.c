#include "daemon/engine/write/write_keys.h"

#include <inttypes.h>

#include "common/base/id_map.h"
#include "daemon/engine/keys.h"

/* The ids that have no row yet, but are promised to a key. An id that a pending write deletes stays
 * its key's until that is applied. */
struct promises {
    const struct host_tier *host;
    struct id_map places; /* of each id's key in `keys`, plus 1 */
    struct slice *keys;
};

static void promise(struct promises *promises, uint64_t id, struct slice key)
{
    promises->keys[promises->places.count] = key;
    id_map_add(&promises->places, id, promises->places.count + 1);
}

static bool adds_to(const struct pending_write *write, const struct table *table)
{
    return write->table == table && write->batch.additions > 0;
}

static void promise_batch(struct promises *promises, const struct write_batch *batch)
{
    const struct attribute_values *keys = batch->attributes.items;
    while (keys->number != keys_attribute(promises->host))
        keys++;
    const char *text = keys->data;
    for (uint64_t i = 0; i < batch->count; i++)
        promise(promises, batch->ids[i],
                (struct slice){text + keys->strings[i], text + keys->strings[i + 1]});
}

/* For a key that has no row: the id that it has been promised, or else its first that is free.
 * Promises are only added to, so the one never comes after the other. */
static uint64_t place(struct promises *promises, struct slice key)
{
    for (unsigned which = 0; which < KEY_CANDIDATES; which++) {
        const uint64_t id = key_candidate(key, which);
        const uint64_t promised = id_map_get(&promises->places, id);
        if (promised && key_equals(key, promises->keys[promised - 1]))
            return id;
        if (!promised && host_tier_find(promises->host, id) == ROW_NONE) {
            promise(promises, id, key);
            return id;
        }
    }
    return KEY_MISSING;
}

static enum status_code place_missing(struct request *request, struct promises *promises,
                                      const struct tensor *tensor)
{
    uint64_t *ids = tensor->data;
    for (uint64_t i = 0; i < tensor->shape[0]; i++) {
        if (ids[i] != KEY_MISSING)
            continue;
        ids[i] = place(promises, tensor->keys[i]);
        if (ids[i] == KEY_MISSING && tensor_given(&request->args.write.values))
            return status_fail(&request->status, STATUS_CONFLICT, "ids[%" PRIu64 "]" KEY_NO_PLACE,
                               i);
    }
    return STATUS_OK;
}

enum status_code write_keys_to_ids(struct staging *staging, const struct table *table,
                                   const struct pending_write *pending, size_t pending_count,
                                   struct tensor *ids)
{
    struct status *status = &staging->request->status;
    if (!ids->keys)
        return STATUS_OK;
    TRY(keys_to_ids(staging, table, ids));
    uint64_t most = 0;
    for (uint64_t i = 0; i < ids->shape[0]; i++) {
        if (!ids->keys[i].start)
            return status_fail(status, STATUS_OUT_OF_BOUNDS,
                               "ids[%" PRIu64 "] is nil, which is padding and cannot be written",
                               i);
        most += ((const uint64_t *)ids->data)[i] == KEY_MISSING;
    }
    if (most == 0)
        return STATUS_OK;

    for (size_t i = 0; i < pending_count; i++)
        most += adds_to(&pending[i], table) ? pending[i].batch.count : 0;
    struct promises promises = {.host = &table->host,
                                .keys = staging_host_alloc(staging, most, sizeof *promises.keys)};
    if (!promises.keys)
        return status->code;
    TRY(id_map_reserve(&promises.places, most, status));
    for (size_t i = 0; i < pending_count; i++)
        if (adds_to(&pending[i], table))
            promise_batch(&promises, &pending[i].batch);
    const enum status_code code = place_missing(staging->request, &promises, ids);
    id_map_free(&promises.places);
    return code;
}

enum status_code write_keys_add(struct staging *staging, const struct table *table,
                                const uint32_t *positions, uint32_t count,
                                struct attribute_batch *batch)
{
    const struct slice *keys = staging->request->args.write.ids.keys;
    if (!keys)
        return STATUS_OK;
    uint8_t *present = staging_host_alloc(staging, count, 1);
    uint64_t *offsets = staging_host_alloc(staging, (uint64_t)count + 1, sizeof *offsets);
    if (!present || !offsets)
        return STATUS_OUT_OF_MEMORY;
    for (uint32_t i = 0; i < count; i++)
        offsets[i + 1] = offsets[i] + slice_length(keys[positions[i]]);
    char *text = staging_host_alloc(staging, offsets[count], 1);
    if (!text)
        return STATUS_OUT_OF_MEMORY;
    for (uint32_t i = 0; i < count; i++)
        memcpy(text + offsets[i], keys[positions[i]].start, offsets[i + 1] - offsets[i]);
    ((struct attribute_values *)batch->items)[batch->count++] =
        (struct attribute_values){.number = keys_attribute(&table->host),
                                  .type = ATTRIBUTE_STRING,
                                  .present = memset(present, 1, count),
                                  .strings = offsets,
                                  .data = text};
    return STATUS_OK;
}
