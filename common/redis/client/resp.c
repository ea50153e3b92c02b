#include "common/redis/client/resp.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_DIGITS = 20,
    MAX_FRAMING = MAX_DIGITS + 5,
    FIRST_CAPACITY = 128
};

/* The end of what is there, with room for `length` bytes and their framing. */
static char *reserve(struct resp *resp, size_t length)
{
    resp->broken |= length > SIZE_MAX / 4;
    if (resp->broken)
        return NULL;
    const size_t need = resp->length + length + MAX_FRAMING;
    if (need > resp->capacity) {
        const size_t capacity = need + need / 2 + FIRST_CAPACITY;
        char *bytes = realloc(resp->bytes, capacity);
        resp->broken = !bytes;
        if (!bytes)
            return NULL;
        resp->bytes = bytes;
        resp->capacity = capacity;
    }
    return resp->bytes + resp->length;
}

char *resp_digits(char *at, uint64_t number)
{
    char *end = at + 1;
    for (uint64_t rest = number; rest >= 10; rest /= 10)
        end++;
    for (char *digit = end; digit > at; number /= 10)
        *--digit = (char)('0' + number % 10);
    return end;
}

static char *put_line_end(char *at)
{
    at[0] = '\r';
    at[1] = '\n';
    return at + 2;
}

static char *put_header(char *at, char mark, size_t count)
{
    *at = mark;
    return put_line_end(resp_digits(at + 1, count));
}

void resp_raw(struct resp *resp, const void *bytes, size_t length)
{
    char *at = reserve(resp, length);
    if (at) {
        memcpy(at, bytes, length);
        resp->length += length;
    }
}

void resp_begin(struct resp *resp, size_t words)
{
    char *at = reserve(resp, 0);
    if (at)
        resp->length += (size_t)(put_header(at, '*', words) - at);
}

void *resp_room(struct resp *resp, size_t length)
{
    char *at = reserve(resp, length);
    if (!at)
        return NULL;
    char *room = put_header(at, '$', length);
    resp->length += (size_t)(put_line_end(room + length) - at);
    return room;
}

void resp_word(struct resp *resp, const void *bytes, size_t length)
{
    void *room = resp_room(resp, length);
    if (room && length > 0)
        memcpy(room, bytes, length);
}

void resp_text(struct resp *resp, const char *text)
{
    resp_word(resp, text, strlen(text));
}

void resp_number(struct resp *resp, uint64_t number)
{
    char digits[MAX_DIGITS];
    resp_word(resp, digits, (size_t)(resp_digits(digits, number) - digits));
}

void resp_reset(struct resp *resp, size_t keep)
{
    if (resp->capacity > keep) {
        free(resp->bytes);
        *resp = (struct resp){0};
    }
    resp->length = 0;
    resp->broken = false;
}
