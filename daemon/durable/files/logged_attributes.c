#include "daemon/durable/files/logged_attributes.h"

#include <stdlib.h>
#include <string.h>

#define ALIGNMENT sizeof(uint64_t)

struct label {
    uint32_t number;
    uint32_t type;
};

static bool holds_offsets(enum attribute_part part)
{
    return part == VALUES_MEMBERS || part == VALUES_STRINGS;
}

/* Without a `section` these only count. Each returns the offset behind what it puts at `at`. */
static uint64_t put_part(const struct attribute_values *values, enum attribute_part part,
                         struct part_range rows, uint8_t *section, uint64_t at)
{
    const struct part_range range = attribute_part_range(values, part, rows.first, rows.count);
    const uint64_t width = attribute_part_width(values->type, part);
    const uint8_t *from = attribute_part(values, part);
    if (section && range.count > 0) {
        uint64_t *offsets = memcpy(section + at, from + range.first * width, range.count * width);
        for (uint64_t i = holds_offsets(part) ? range.count : 0; i > 0; i--)
            offsets[i - 1] -= offsets[0];
    }
    return at + round_up(range.count * width, ALIGNMENT);
}

static uint64_t put_piece(struct attribute_batch batch, struct part_range rows, uint8_t *section,
                          uint64_t at)
{
    for (uint32_t i = 0; i < batch.count; i++) {
        const struct label label = {batch.items[i].number, batch.items[i].type};
        if (section)
            memcpy(section + at, &label, sizeof label);
        at += sizeof label;
        for (int part = 0; part < VALUES_PARTS; part++)
            at = put_part(&batch.items[i], part, rows, section, at);
    }
    return at;
}

static uint64_t put_section(struct attribute_batch batch, uint64_t count, uint64_t piece_ids,
                            uint64_t pieces, uint8_t *section)
{
    uint64_t at = (pieces + 1) * sizeof at;
    for (uint64_t piece = 0;; piece++) {
        const uint64_t first = piece * piece_ids;
        if (section)
            memcpy(section + piece * sizeof at, &at, sizeof at);
        if (piece == pieces)
            return at;
        at = put_piece(batch, (struct part_range){first, min_u64(piece_ids, count - first)},
                       section, at);
    }
}

struct bytes logged_attributes_pack(struct attribute_batch batch, uint64_t count,
                                    uint64_t piece_ids, uint64_t pieces)
{
    const uint64_t size = put_section(batch, count, piece_ids, pieces, NULL);
    uint8_t *section = calloc(size, 1);
    if (section)
        put_section(batch, count, piece_ids, pieces, section);
    return (struct bytes){section, size};
}

/* NULL if less is left. */
static const void *take(struct bytes *left, uint64_t count, uint64_t width)
{
    const uint8_t *start = left->data;
    if (count > left->size / width || round_up(count * width, ALIGNMENT) > left->size)
        return NULL;
    const uint64_t bytes = round_up(count * width, ALIGNMENT);
    *left = (struct bytes){start + bytes, left->size - bytes};
    return start;
}

static bool take_part(struct bytes *left, uint64_t count, enum attribute_part part,
                      struct attribute_values *values)
{
    const uint64_t items = attribute_part_range(values, part, 0, count).count;
    const void *data = take(left, items, attribute_part_width(values->type, part));
    attribute_set_part(values, part, data);
    if (!data || !holds_offsets(part))
        return data != NULL;
    const uint64_t *offsets = data;
    for (uint64_t i = 1; i < items; i++)
        if (offsets[i] < offsets[i - 1] || offsets[i] > left->size)
            return false;
    return offsets[0] == 0;
}

static bool take_values(struct bytes *left, uint64_t count, const struct schema *schema,
                        struct attribute_values *values)
{
    const struct label *label = take(left, 1, sizeof *label);
    if (!label || label->number >= schema->total ||
        label->type != schema->items[label->number].type)
        return false;
    *values = (struct attribute_values){.number = label->number, .type = label->type};
    for (int part = 0; part < VALUES_PARTS; part++)
        if (attribute_part_width(values->type, part) > 0 && !take_part(left, count, part, values))
            return false;
    return attribute_values_check(values, count, label->number < schema->count, &(uint64_t){0},
                                  &(struct status){0}) == STATUS_OK;
}

enum status_code logged_attributes_unpack(struct bytes piece, uint64_t count,
                                          const struct schema *schema,
                                          struct attribute_values items[SCHEMA_MOST],
                                          struct attribute_batch *batch, struct status *status)
{
    *batch = (struct attribute_batch){.items = items};
    while (piece.size > 0)
        if (batch->count == schema->total ||
            !take_values(&piece, count, schema, &items[batch->count++]))
            return status_fail(status, STATUS_BAD_FILE,
                               "the log has attributes that do not fit the table");
    return STATUS_OK;
}
