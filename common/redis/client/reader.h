/* Turns a connection's bytes into replies, with hiredis's parser and within limits on memory. The
 * only part that needs hiredis. One thread at a time. */
#ifndef HOTROW_REDIS_CLIENT_READER_H
#define HOTROW_REDIS_CLIENT_READER_H

#include "common/redis/client/reply.h"

struct redis_reader;

/* NULL without memory, or without hiredis. */
struct redis_reader *redis_reader_new(void);
void redis_reader_free(struct redis_reader *reader);

/* Passes each reply that the bytes complete to `take`, until that returns false. Returns what is
 * wrong with them, after which the reader is of no more use, or NULL. */
const char *redis_reader_feed(struct redis_reader *reader, const char *bytes, size_t length,
                              bool (*take)(void *context, const struct redis_reply *reply),
                              void *context);

#endif
