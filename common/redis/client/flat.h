/* A shortcut for the one reply that a fetch gets by the thousand: an array of strings and nils that
 * has arrived whole. It never finds fault; whatever it does not take is for hiredis.
 * It parses such a reply in under a third of the time of hiredis, with which a bulk fetch of
 * scattered rows takes about a seventh more processor time in the client. */
#ifndef HOTROW_REDIS_CLIENT_FLAT_H
#define HOTROW_REDIS_CLIENT_FLAT_H

#include "common/redis/client/reply.h"

enum {
    FLAT_ITEMS = 64,
    FLAT_BYTES = 16 << 10,
};

struct flat_reply {
    struct redis_reply root;
    struct redis_reply items[FLAT_ITEMS];
    _Alignas(16) char strings[FLAT_BYTES];
};

/* Returns the length of the reply that the bytes start with, or 0 if it is not such a one. */
size_t flat_read(const char *bytes, size_t length, struct flat_reply *reply);

#endif
