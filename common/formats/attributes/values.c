#include "common/formats/attributes/values.h"

#include <inttypes.h>
#include <string.h>
#include <unicode/ustring.h>

size_t attribute_part_width(enum attribute_type type, enum attribute_part part)
{
    if (part == VALUES_PRESENT)
        return 1;
    if (part == VALUES_MEMBERS)
        return attribute_is_set(type) ? sizeof(uint64_t) : 0;
    if (part == VALUES_STRINGS)
        return attribute_has_strings(type) ? sizeof(uint64_t) : 0;
    if (attribute_has_strings(type))
        return 1;
    return type == ATTRIBUTE_FLOAT ? sizeof(float) : sizeof(int64_t);
}

const void *attribute_part(const struct attribute_values *values, enum attribute_part part)
{
    const void *const parts[VALUES_PARTS] = {values->present, values->members, values->strings,
                                             values->data};
    return parts[part];
}

void attribute_set_part(struct attribute_values *values, enum attribute_part part, const void *data)
{
    if (part == VALUES_PRESENT)
        values->present = data;
    else if (part == VALUES_MEMBERS)
        values->members = data;
    else if (part == VALUES_STRINGS)
        values->strings = data;
    else
        values->data = data;
}

static struct part_range follow(const uint64_t *offsets, struct part_range range)
{
    return (struct part_range){offsets[range.first],
                               offsets[range.first + range.count] - offsets[range.first]};
}

struct part_range attribute_part_range(const struct attribute_values *values,
                                       enum attribute_part part, uint64_t first, uint64_t count)
{
    struct part_range range = {first, count};
    if (attribute_part_width(values->type, part) == 0)
        return (struct part_range){0};
    if (part > VALUES_MEMBERS && attribute_is_set(values->type))
        range = follow(values->members, range);
    if (part > VALUES_STRINGS && attribute_has_strings(values->type))
        range = follow(values->strings, range);
    range.count += part == VALUES_MEMBERS || part == VALUES_STRINGS;
    return range;
}

uint64_t attribute_values_bytes(const struct attribute_values *values, uint64_t count)
{
    uint64_t bytes = 0;
    for (int part = 0; part < VALUES_PARTS; part++)
        bytes += attribute_part_range(values, part, 0, count).count *
                 attribute_part_width(values->type, part);
    return bytes;
}

/* Zeros serve as each part. */
bool attribute_values_absent(uint64_t count, struct arena *arena, struct attribute_values *values)
{
    const void *zeros = arena_zeroed(arena, count + 1, sizeof(uint64_t));
    for (int part = 0; part < VALUES_PARTS; part++)
        attribute_set_part(values, part, zeros);
    return zeros != NULL;
}

static bool take_offsets(const struct attribute_values *from, enum attribute_part part,
                         const uint32_t *positions, uint64_t count, struct arena *arena,
                         struct attribute_values *to)
{
    const uint64_t *old = attribute_part(from, part);
    uint64_t *offsets =
        arena_alloc(arena, attribute_part_range(to, part, 0, count).count, sizeof *old);
    if (!offsets)
        return false;
    attribute_set_part(to, part, offsets);
    *offsets = 0;
    for (uint64_t i = 0; i < count; i++) {
        const struct part_range range = attribute_part_range(from, part, positions[i], 1);
        for (uint64_t at = range.first; at + 1 < range.first + range.count; at++, offsets++)
            offsets[1] = offsets[0] + old[at + 1] - old[at];
    }
    return true;
}

static bool take_items(const struct attribute_values *from, enum attribute_part part,
                       const uint32_t *positions, uint64_t count, struct arena *arena,
                       struct attribute_values *to)
{
    const size_t width = attribute_part_width(from->type, part);
    const uint8_t *old = attribute_part(from, part);
    uint8_t *items = arena_alloc(arena, attribute_part_range(to, part, 0, count).count, width);
    if (!items)
        return false;
    attribute_set_part(to, part, items);
    for (uint64_t i = 0; i < count; i++) {
        const struct part_range range = attribute_part_range(from, part, positions[i], 1);
        if (range.count > 0)
            items = mempcpy(items, old + range.first * width, range.count * width);
    }
    return true;
}

bool attribute_values_take(const struct attribute_values *from, const uint32_t *positions,
                           uint64_t count, struct arena *arena, struct attribute_values *to)
{
    *to = (struct attribute_values){.number = from->number, .type = from->type};
    return take_items(from, VALUES_PRESENT, positions, count, arena, to) &&
           (!attribute_is_set(from->type) ||
            take_offsets(from, VALUES_MEMBERS, positions, count, arena, to)) &&
           (!attribute_has_strings(from->type) ||
            take_offsets(from, VALUES_STRINGS, positions, count, arena, to)) &&
           take_items(from, VALUES_DATA, positions, count, arena, to);
}

static enum status_code check_strings(const struct attribute_values *values, uint64_t row,
                                      bool is_text, struct status *status)
{
    const struct part_range range = attribute_part_range(values, VALUES_STRINGS, row, 1);
    for (uint64_t at = range.first; at + 1 < range.first + range.count; at++) {
        const uint64_t bytes = values->strings[at + 1] - values->strings[at];
        if (bytes > LIMIT_STRING_BYTES)
            return status_fail(status, STATUS_TOO_LARGE,
                               " has a string of %" PRIu64 " bytes, but the limit is %d", bytes,
                               LIMIT_STRING_BYTES);
        UErrorCode error = U_ZERO_ERROR;
        if (is_text && bytes > 0)
            u_strFromUTF8(NULL, 0, NULL, (const char *)values->data + values->strings[at],
                          (int32_t)bytes, &error);
        if (error == U_INVALID_CHAR_FOUND)
            return status_fail(status, STATUS_BAD_REQUEST, " has a string that is not UTF-8");
    }
    return STATUS_OK;
}

enum status_code attribute_values_check(const struct attribute_values *values, uint64_t count,
                                        bool is_text, uint64_t *row, struct status *status)
{
    for (*row = 0; !attribute_is_number(values->type) && *row < count; ++*row) {
        const uint64_t members =
            attribute_is_set(values->type) ? values->members[*row + 1] - values->members[*row] : 0;
        if (members > LIMIT_SET_MEMBERS)
            return status_fail(status, STATUS_TOO_LARGE,
                               " has %" PRIu64 " members, but the limit is %d", members,
                               LIMIT_SET_MEMBERS);
        TRY(check_strings(values, *row, is_text, status));
    }
    return STATUS_OK;
}
