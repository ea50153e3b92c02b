#include "common/redis/client/reply.h"

#include <stdlib.h>

const struct redis_reply *redis_field(const struct redis_reply *reply, const char *name)
{
    for (size_t i = 0; redis_item(reply, i + 1); i += 2)
        if (redis_equals(&reply->items[i], name))
            return &reply->items[i + 1];
    return NULL;
}

bool redis_number(const struct redis_reply *reply, uint64_t *number)
{
    if (redis_is(reply, REDIS_INTEGER)) {
        *number = (uint64_t)reply->integer;
        return reply->integer >= 0;
    }
    return redis_is(reply, REDIS_STRING) && redis_digits(reply->bytes, reply->length, number);
}

bool redis_digits(const char *text, size_t length, uint64_t *number)
{
    *number = 0;
    for (size_t i = 0; i < length; i++)
        if (text[i] < '0' || text[i] > '9' || __builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, text[i] - '0', number))
            return false;
    return length > 0;
}

const char *redis_info(const struct redis_reply *info, const char *name)
{
    const size_t length = strlen(name);
    if (!redis_is(info, REDIS_STRING))
        return NULL;
    for (const char *line = info->bytes; (line = strchr(line, '\n'));)
        if (strncmp(++line, name, length) == 0 && line[length] == ':')
            return line + length + 1;
    return NULL;
}

bool redis_info_is(const struct redis_reply *info, const char *name, const char *value)
{
    const char *found = redis_info(info, name);
    const size_t length = strlen(value);
    return found && strcspn(found, "\r\n") == length && memcmp(found, value, length) == 0;
}

uint64_t redis_info_number(const struct redis_reply *info, const char *name)
{
    const char *found = redis_info(info, name);
    return found ? strtoull(found, NULL, 10) : 0;
}

static size_t aligned(size_t bytes)
{
    return (bytes + 15) & ~(size_t)15;
}

static size_t own_bytes(const struct redis_reply *reply)
{
    if (reply->kind == REDIS_ARRAY)
        return reply->length * sizeof *reply;
    return reply->kind == REDIS_STRING || reply->kind == REDIS_ERROR ? reply->length + 1 : 0;
}

static size_t all_bytes(const struct redis_reply *reply)
{
    size_t bytes = aligned(own_bytes(reply));
    for (size_t i = 0; redis_item(reply, i); i++)
        bytes += all_bytes(&reply->items[i]);
    return bytes;
}

/* Moves what the reply points to into the room, and returns the rest of that. */
static char *move_into(struct redis_reply *reply, char *room)
{
    const size_t bytes = own_bytes(reply);
    if (bytes == 0)
        return room;
    if (reply->kind == REDIS_ARRAY)
        reply->items = memcpy(room, reply->items, bytes);
    else
        reply->bytes = memcpy(room, reply->bytes, bytes);
    room += aligned(bytes);
    for (size_t i = 0; redis_item(reply, i); i++)
        room = move_into(&reply->items[i], room);
    return room;
}

struct redis_reply *redis_reply_copy(const struct redis_reply *reply)
{
    struct redis_reply *copy = malloc(aligned(sizeof *copy) + all_bytes(reply));
    if (!copy)
        return NULL;
    *copy = *reply;
    move_into(copy, (char *)copy + aligned(sizeof *copy));
    return copy;
}
