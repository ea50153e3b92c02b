#include "protocol/positions.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/plain.h"

static enum status_code check(const char *source, size_t bytes, uint64_t position,
                              struct status *status)
{
    if (bytes == 0 || bytes > LIMIT_NAME_BYTES)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "source is a name of %zu bytes, but must have 1 to %d", bytes,
                           LIMIT_NAME_BYTES);
    if (!plain_holds(source, bytes) || memchr(source, '"', bytes) || memchr(source, '\\', bytes))
        return status_fail(status, STATUS_BAD_REQUEST,
                           "source must be printable UTF-8, without a backslash or a double quote");
    if (position > INT64_MAX)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "position is %" PRIu64 ", but must be below 2^63", position);
    return STATUS_OK;
}

enum status_code positions_check(const char *source, struct optional position,
                                 struct source_position *checked, struct status *status)
{
    *checked = (struct source_position){source, position.value};
    if ((source != NULL) != position.given)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "source and position go together: give both or neither");
    return source ? check(source, strlen(source), position.value, status) : STATUS_OK;
}

enum status_code positions_make_entry(const char *source, size_t bytes, uint64_t position,
                                      struct position_entry *entry, struct status *status)
{
    TRY(check(source, bytes, position, status));
    *entry = (struct position_entry){.position = position};
    memcpy(entry->source, source, bytes);
    return STATUS_OK;
}

enum status_code positions_check_last(const char *source, struct optional if_position,
                                      uint64_t last, struct status *status)
{
    if (!if_position.given || if_position.value == last)
        return STATUS_OK;
    return status_fail(status, STATUS_CONFLICT,
                       "if_position is %" PRIu64 ", but the table is at %" PRIu64
                       " in source \"%s\"",
                       if_position.value, last, source);
}

/* Where a source is, or belongs. */
static uint32_t place_of(const struct positions *positions, const char *source)
{
    uint32_t low = 0;
    for (uint32_t high = positions->count; low < high;) {
        const uint32_t middle = (low + high) / 2;
        if (strcmp(positions->items[middle].source, source) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool lies_at(const struct positions *positions, uint32_t place, const char *source)
{
    return place < positions->count && strcmp(positions->items[place].source, source) == 0;
}

struct optional positions_find(const struct positions *positions, const char *source)
{
    const uint32_t place = place_of(positions, source);
    if (!lies_at(positions, place, source))
        return (struct optional){0};
    return (struct optional){true, positions->items[place].position};
}

enum status_code positions_reserve(struct positions *positions, const char *source,
                                   struct status *status)
{
    if (!source || positions_find(positions, source).given)
        return STATUS_OK;
    if (positions->count == LIMIT_SOURCES)
        return status_fail(status, STATUS_TOO_LARGE,
                           "source \"%s\" is new, but a table keeps the positions of at most %d",
                           source, LIMIT_SOURCES);
    if (positions->count < positions->capacity)
        return STATUS_OK;
    const uint32_t capacity = positions->count + positions->count / 2 + 1;
    struct position_entry *items = reallocarray(positions->items, capacity, sizeof *items);
    if (!items)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate a source's position");
    positions->items = items;
    positions->capacity = capacity;
    return STATUS_OK;
}

void positions_advance(struct positions *positions, struct source_position to)
{
    if (!to.source)
        return;
    const uint32_t place = place_of(positions, to.source);
    struct position_entry *entry = &positions->items[place];
    if (!lies_at(positions, place, to.source)) {
        const size_t bytes = strlen(to.source);
        memmove(entry + 1, entry, (positions->count++ - place) * sizeof *entry);
        *entry = (struct position_entry){0};
        memcpy(entry->source, to.source, bytes + 1);
        positions->source_bytes += bytes;
    }
    if (to.position > entry->position)
        entry->position = to.position;
}

enum status_code positions_add(struct positions *positions, struct source_position to,
                               struct status *status)
{
    TRY(positions_reserve(positions, to.source, status));
    positions_advance(positions, to);
    return STATUS_OK;
}

bool positions_copy(const struct positions *from, struct arena *arena, struct positions *copy)
{
    *copy = (struct positions){0};
    if (from->count == 0)
        return true;
    const size_t bytes = from->count * sizeof *from->items;
    struct position_entry *items = arena ? arena_alloc(arena, bytes, 1) : malloc(bytes);
    if (!items)
        return false;
    memcpy(items, from->items, bytes);
    *copy = (struct positions){items, from->count, from->count, from->source_bytes};
    return true;
}

void positions_free(struct positions *positions)
{
    free(positions->items);
    *positions = (struct positions){0};
}
