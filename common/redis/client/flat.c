#include "common/redis/client/flat.h"

#define NIL "$-1\r\n"
#define MOST_DIGITS 5

static bool ends_line(const char *at, const char *end)
{
    return end - at >= 2 && at[0] == '\r' && at[1] == '\n';
}

/* Returns what follows a line of the mark and a small number, or NULL. */
static const char *read_header(const char *at, const char *end, char mark, size_t *number)
{
    if (end - at < 2 || at[0] != mark || at[1] < '1' || at[1] > '9')
        return NULL;
    const char *first = ++at;
    for (*number = 0; at < end && at - first < MOST_DIGITS && *at >= '0' && *at <= '9'; at++)
        *number = *number * 10 + (size_t)(*at - '0');
    return ends_line(at, end) ? at + 2 : NULL;
}

size_t flat_read(const char *bytes, size_t length, struct flat_reply *reply)
{
    const char *const end = bytes + length;
    size_t count;
    size_t used = 0;
    const char *at = read_header(bytes, end, '*', &count);
    if (!at || count > FLAT_ITEMS)
        return 0;
    for (size_t i = 0; i < count; i++) {
        if ((size_t)(end - at) >= strlen(NIL) && memcmp(at, NIL, strlen(NIL)) == 0) {
            reply->items[i] = (struct redis_reply){.kind = REDIS_NIL};
            at += strlen(NIL);
            continue;
        }
        size_t size;
        at = read_header(at, end, '$', &size);
        if (!at || size >= FLAT_BYTES - used || size > (size_t)(end - at) ||
            !ends_line(at + size, end))
            return 0;
        char *copy = memcpy(reply->strings + used, at, size);
        copy[size] = 0;
        reply->items[i] = (struct redis_reply){.kind = REDIS_STRING, .length = size, .bytes = copy};
        used += (size + 16) / 16 * 16;
        at += size + 2;
    }
    reply->root = (struct redis_reply){.kind = REDIS_ARRAY, .length = count, .items = reply->items};
    return (size_t)(at - bytes);
}
