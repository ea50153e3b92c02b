/* A reply of Redis. It is well formed, but its shape and contents are the server's word, so check
 * them. The functions take NULL, and so can be chained. Any thread. */
#ifndef HOTROW_REDIS_CLIENT_REPLY_H
#define HOTROW_REDIS_CLIENT_REPLY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum redis_kind {
    REDIS_NIL,
    REDIS_INTEGER,
    REDIS_STRING,
    REDIS_ERROR,
    REDIS_ARRAY
};

struct redis_reply {
    enum redis_kind kind;
    size_t length; /* a string's or an error's bytes; an array's items */
    union {
        int64_t integer;
        const char *bytes; /* aligned to 16, and followed by a zero */
        struct redis_reply *items;
    };
};

static inline bool redis_is(const struct redis_reply *reply, enum redis_kind kind)
{
    return reply && reply->kind == kind;
}

/* NULL unless it is an array that has this item. */
static inline const struct redis_reply *redis_item(const struct redis_reply *reply, size_t index)
{
    return redis_is(reply, REDIS_ARRAY) && index < reply->length ? &reply->items[index] : NULL;
}

static inline bool redis_equals(const struct redis_reply *reply, const char *text)
{
    return redis_is(reply, REDIS_STRING) && reply->length == strlen(text) &&
           memcmp(reply->bytes, text, reply->length) == 0;
}

/* Whether it is an error that starts with these whole words. */
static inline bool redis_error_is(const struct redis_reply *reply, const char *words)
{
    const size_t length = strlen(words);
    return redis_is(reply, REDIS_ERROR) && strncmp(reply->bytes, words, length) == 0 &&
           (reply->bytes[length] == ' ' || reply->bytes[length] == 0);
}

/* The value of a name, in an array of names and values by turns. NULL if it is not there. */
const struct redis_reply *redis_field(const struct redis_reply *reply, const char *name);
/* Reads an integer that is not negative, or a string of decimal digits. */
bool redis_number(const struct redis_reply *reply, uint64_t *number);
bool redis_digits(const char *text, size_t length, uint64_t *number);

/* In an answer to INFO: where a field's value starts, or NULL; whether it is this; and as a number,
 * which is 0 if it is none. */
const char *redis_info(const struct redis_reply *info, const char *name);
bool redis_info_is(const struct redis_reply *info, const char *name, const char *value);
uint64_t redis_info_number(const struct redis_reply *info, const char *name);

/* One block, for free(). NULL without memory. */
struct redis_reply *redis_reply_copy(const struct redis_reply *reply);

#endif
