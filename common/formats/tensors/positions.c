#include "common/formats/tensors/positions.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>

#define METADATA_KEY "hotrow_positions"

static enum status_code read_object(json_t *object, struct positions *positions,
                                    struct status *status)
{
    if (!json_is_object(object))
        return status_fail(status, STATUS_BAD_FILE,
                           "it must be a JSON object from sources to positions");
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const json_t *value = json_object_iter_value(at);
        struct source_position checked;
        if (!json_is_integer(value) || json_integer_value(value) < 0)
            return status_fail(status, STATUS_BAD_FILE,
                               "a position must be an integer from 0 to 2^63 - 1");
        TRY(positions_check(json_object_iter_key(at),
                            (struct optional){true, (uint64_t)json_integer_value(value)}, &checked,
                            status));
        TRY(positions_add(positions, checked, status));
    }
    return STATUS_OK;
}

enum status_code positions_read_metadata(const struct safetensors_header *header,
                                         struct positions *positions, struct status *status)
{
    const char *text = safetensors_metadata(header, METADATA_KEY);
    if (!text[0])
        return STATUS_OK;
    json_t *object = json_loads(text, JSON_REJECT_DUPLICATES, NULL);
    const enum status_code code = read_object(object, positions, status);
    json_decref(object);
    if (code == STATUS_BAD_REQUEST)
        status->code = STATUS_BAD_FILE;
    return code == STATUS_OK ? code : status_prefix(status, METADATA_KEY " in its metadata: ");
}

char *positions_put_metadata(char *text, const struct positions *positions)
{
    if (!positions || positions->count == 0)
        return text;
    text += sprintf(text, ",\"" METADATA_KEY "\":\"");
    for (uint32_t i = 0; i < positions->count; i++)
        text += sprintf(text, "%c\\\"%s\\\":%" PRIu64, i == 0 ? '{' : ',',
                        positions->items[i].source, positions->items[i].position);
    return text + sprintf(text, "}\"");
}
