#include "daemon/server/buffers/ranges.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    OUT_ALIGNMENT = 16,
    FIRST_CAPACITY = 2,
};

struct range {
    const struct buffer *buffer;
    uint8_t *start;
    uint64_t bytes;
    struct out_range *out; /* NULL for an input */
    bool open_ended;
    struct range_path path;
    const char *name;
};

struct range_name {
    char text[64];
};

static struct range_name name_of(const struct range *range)
{
    const struct range_path *path = &range->path;
    struct range_name name;
    if (path->listed)
        snprintf(name.text, sizeof name.text, "%s[%" PRIu32 "].%s", path->map, path->position,
                 range->name);
    else
        snprintf(name.text, sizeof name.text, "%s%s%s", path->map ? path->map : "",
                 path->map ? "." : "", range->name);
    return name;
}

static uint64_t offset_of(const struct range *range)
{
    return (uint64_t)(range->start - range->buffer->memory.data);
}

static enum status_code append(struct ranges *ranges, const struct range *range,
                               struct status *status)
{
    if (ranges->count == ranges->capacity) {
        const size_t capacity = ranges->count ? 4 * ranges->count : FIRST_CAPACITY;
        struct range *list = arena_alloc(ranges->arena, capacity, sizeof *list);
        if (!list)
            return status_fail(status, STATUS_OUT_OF_MEMORY, " finds no memory");
        if (ranges->count > 0)
            memcpy(list, ranges->list, ranges->count * sizeof *list);
        ranges->list = list;
        ranges->capacity = capacity;
    }
    ranges->list[ranges->count++] = *range;
    return STATUS_OK;
}

/* Completes a range that has its size. */
static enum status_code locate(const struct ranges *ranges, struct place place, size_t alignment,
                               struct range *range, struct status *status)
{
    struct buffer *buffer;
    if (buffers_find(ranges->buffers, place.buffer, &buffer, status) != STATUS_OK) {
        status_prefix(status, ".buffer");
        return STATUS_NOT_FOUND;
    }
    const uint64_t size = buffer->memory.bytes;
    if (place.offset > size)
        return status_fail(status, STATUS_OUT_OF_BOUNDS,
                           ".offset is %" PRIu64 ", but buffer %" PRIu64 " has %" PRIu64 " bytes",
                           place.offset, buffer->id, size);
    if (place.offset % alignment != 0)
        return status_fail(status, STATUS_BAD_REQUEST,
                           ".offset is %" PRIu64 ", but must be aligned to %zu bytes", place.offset,
                           alignment);
    if (range->bytes > size - place.offset)
        return status_fail(status, STATUS_OUT_OF_BOUNDS,
                           " has %" PRIu64 " bytes from offset %" PRIu64 ", but buffer %" PRIu64
                           " has %" PRIu64 " bytes",
                           range->bytes, place.offset, buffer->id, size);
    range->buffer = buffer;
    range->start = buffer->memory.data + place.offset;
    range->path = ranges->path;
    return STATUS_OK;
}

enum status_code ranges_add_input(struct ranges *ranges, const char *name, struct place place,
                                  struct tensor *tensor, struct status *status)
{
    struct range range = {.name = name, .bytes = tensor_bytes_saturated(tensor)};
    TRY(locate(ranges, place, dtype_size(tensor->dtype), &range, status));
    tensor->data = range.start;
    tensor->memory = range.buffer->memory.kind;
    return range.bytes > 0 ? append(ranges, &range, status) : STATUS_OK;
}

enum status_code ranges_add_output(struct ranges *ranges, const struct out_args *args,
                                   struct out_range *out, struct status *status)
{
    struct range range = {
        .name = "out", .bytes = args->bytes.value, .out = out, .open_ended = !args->bytes.given};
    TRY(locate(ranges, args->place, OUT_ALIGNMENT, &range, status));
    if (range.open_ended)
        range.bytes = range.buffer->memory.bytes - args->place.offset;
    *out = (struct out_range){range.start, range.bytes, range.buffer->memory.kind};
    return append(ranges, &range, status);
}

#define ORDER(left, right) (((left) > (right)) - ((left) < (right)))

/* By address, where one buffer's end comes before the start of a buffer that lies right behind it.
 * Outputs that start together stay in the order of their features, since the earlier may be empty.
 */
static int compare(const void *left_range, const void *right_range)
{
    const struct range *left = left_range;
    const struct range *right = right_range;
    const int by_start = ORDER((uintptr_t)left->start, (uintptr_t)right->start);
    if (by_start != 0)
        return by_start;
    const int by_buffer = ORDER(offset_of(right), offset_of(left));
    return by_buffer ? by_buffer : ORDER((uintptr_t)left->out, (uintptr_t)right->out);
}

static uintptr_t end_of(const struct range *range)
{
    return (uintptr_t)range->start + range->bytes;
}

/* `later` does not start before `range`. */
static bool reaches(const struct range *range, const struct range *later)
{
    return range->buffer == later->buffer && end_of(range) > (uintptr_t)later->start;
}

static enum status_code refuse_overlap(const struct range *output, const struct range *other,
                                       struct status *status)
{
    return status_fail(status, STATUS_BAD_REQUEST,
                       "%s, at offset %" PRIu64 " of buffer %" PRIu64
                       ", overlaps %s, at offset %" PRIu64,
                       name_of(output).text, offset_of(output), output->buffer->id,
                       name_of(other).text, offset_of(other));
}

enum status_code ranges_separate(struct ranges *ranges, struct status *status)
{
    if (ranges->count < 2)
        return STATUS_OK;
    qsort(ranges->list, ranges->count, sizeof *ranges->list, compare);
    const struct range *furthest_input = NULL;
    for (size_t i = 0; i < ranges->count; i++) {
        const struct range *range = &ranges->list[i];
        if (!range->out) {
            if (!furthest_input || end_of(range) > end_of(furthest_input))
                furthest_input = range;
        } else if (furthest_input && reaches(furthest_input, range)) {
            return refuse_overlap(range, furthest_input, status);
        } else if (i + 1 < ranges->count && reaches(range, range + 1)) {
            if (!range->open_ended)
                return refuse_overlap(range, range + 1, status);
            range->out->bytes = (uint64_t)(range[1].start - range->start);
        }
    }
    return STATUS_OK;
}

enum status_code ranges_find_device(const struct ranges *ranges, struct optional *device,
                                    struct status *status)
{
    const struct range *first = NULL;
    *device = ranges->device;
    for (size_t i = 0; i < ranges->count; i++) {
        const struct range *range = &ranges->list[i];
        const struct shared_memory *memory = &range->buffer->memory;
        if (memory->kind != MEMORY_DEVICE)
            continue;
        if (device->given && device->value != memory->device)
            return status_fail(
                status, STATUS_BAD_REQUEST,
                "%s lies on device %u, but %s is %s%" PRIu64 ": a request runs on one device",
                name_of(range).text, memory->device, first ? name_of(first).text : "device",
                first ? "on device " : "", device->value);
        first = range;
        *device = (struct optional){true, memory->device};
    }
    return STATUS_OK;
}

void ranges_explain_overrun(const struct ranges *ranges, const void *data, struct status *status)
{
    for (size_t i = 0; i + 1 < ranges->count; i++) {
        const struct range *range = &ranges->list[i];
        if (range->out && range->start == data && reaches(range, range + 1)) {
            struct status overlap;
            status->code = refuse_overlap(range, range + 1, &overlap);
            status_prefix(status, "%s: ", overlap.message);
            return;
        }
    }
}

/* The last range that starts at or before an address of an output is in that output's buffer. */
struct place ranges_place(const struct ranges *ranges, const void *data)
{
    size_t low = 0;
    for (size_t high = ranges->count; high - low > 1;) {
        const size_t middle = low + (high - low) / 2;
        if ((uintptr_t)ranges->list[middle].start <= (uintptr_t)data)
            low = middle;
        else
            high = middle;
    }
    const struct buffer *buffer = ranges->list[low].buffer;
    return (struct place){buffer->id, (uintptr_t)data - (uintptr_t)buffer->memory.data};
}

void ranges_pack_tensor(const struct ranges *ranges, struct pack *pack, const struct tensor *tensor)
{
    if (tensor->memory == MEMORY_HOST)
        pack_tensor(pack, tensor);
    else
        pack_placed_tensor(pack, tensor, ranges_place(ranges, tensor->data));
}
