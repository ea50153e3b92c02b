#include "daemon/remote/journal/entry.h"

#include <inttypes.h>

struct fields {
    const struct redis_reply *ids;
    const struct redis_reply *rows; /* NULL in a deletion */
    const struct redis_reply *tags; /* or NULL */
    uint64_t count;
};

static enum status_code check_length(const struct redis_reply *field, const char *name,
                                     uint64_t count, uint64_t size, struct status *status)
{
    if (redis_is(field, REDIS_STRING) && field->length == count * size)
        return STATUS_OK;
    return status_fail(status, STATUS_BAD_REQUEST,
                       "%s must have %" PRIu64 " bytes for each of its %" PRIu64 " ids", name, size,
                       count);
}

static enum status_code find_fields(const struct redis_reply *reply, uint32_t stride,
                                    struct fields *fields, struct status *status)
{
    const struct redis_reply *deleted = redis_field(reply, "deleted");
    *fields = (struct fields){redis_field(reply, "ids"), redis_field(reply, "rows"),
                              redis_field(reply, "tags"), 0};
    if (deleted && (fields->ids || fields->rows || fields->tags))
        return status_fail(status, STATUS_BAD_REQUEST, "deleted goes with no other field");
    fields->ids = deleted ? deleted : fields->ids;
    if (!redis_is(fields->ids, REDIS_STRING) || fields->ids->length % sizeof(uint64_t) != 0)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "it needs ids or deleted, with 8 bytes for each id");
    fields->count = fields->ids->length / sizeof(uint64_t);
    if (!deleted)
        TRY(check_length(fields->rows, "rows", fields->count, stride, status));
    return fields->tags
               ? check_length(fields->tags, "tags", fields->count, sizeof(uint64_t), status)
               : STATUS_OK;
}

static uint64_t word_at(const struct redis_reply *field, uint64_t index)
{
    uint64_t word = 0;
    if (field)
        memcpy(&word, field->bytes + index * sizeof word, sizeof word);
    return word;
}

static enum status_code copy_rows(const struct layout_head *head, const struct fields *fields,
                                  struct id_map *places, struct row_set *set, struct status *status)
{
    for (uint64_t i = 0; i < fields->count; i++) {
        const uint64_t id = word_at(fields->ids, i);
        if (!layout_has_id(head, id))
            return status_fail(status, STATUS_BAD_REQUEST, "id %" PRId64 " is outside the table",
                               (int64_t)id);
        row_set_put(set, row_set_add_once(set, places, id),
                    fields->rows ? fields->rows->bytes + i * set->stride : NULL,
                    word_at(fields->tags, i));
    }
    return STATUS_OK;
}

enum status_code entry_read_position(const struct redis_reply *source,
                                     const struct redis_reply *position,
                                     struct position_entry *read, struct status *status)
{
    uint64_t number;
    *read = (struct position_entry){0};
    if (!source && !position)
        return STATUS_OK;
    if (!redis_is(source, REDIS_STRING) || !redis_number(position, &number))
        return status_fail(status, STATUS_BAD_REQUEST, "a source goes with a position in decimal");
    return positions_make_entry(source->bytes, source->length, number, read, status);
}

enum status_code entry_read(const struct layout_head *head, const struct redis_reply *reply,
                            struct lease *lease, struct entry *entry, struct status *status)
{
    struct fields fields;
    struct id_map places = {0};
    TRY(find_fields(reply, head->format.stride, &fields, status));
    TRY(entry_read_position(redis_field(reply, "source"), redis_field(reply, "position"),
                            &entry->position, status));
    TRY(row_set_open(&entry->set, fields.count, fields.rows ? head->format.stride : 0, lease,
                     status));
    TRY(id_map_reserve(&places, fields.count, status));
    entry->has_tags = fields.tags != NULL;
    const enum status_code code = copy_rows(head, &fields, &places, &entry->set, status);
    id_map_free(&places);
    return code;
}
