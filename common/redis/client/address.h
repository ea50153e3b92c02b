/* Where Redis is, as a user or a server writes it. Any thread. */
#ifndef HOTROW_REDIS_CLIENT_ADDRESS_H
#define HOTROW_REDIS_CLIENT_ADDRESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "common/base/status.h"

enum {
    REDIS_MAX_SEEDS = 16
};

struct redis_endpoint {
    char host[256]; /* a name, or an IPv4 or IPv6 address without brackets */
    uint16_t port;
};

struct redis_address {
    struct redis_endpoint seeds[REDIS_MAX_SEEDS];
    unsigned seed_count;
    unsigned database;
};

/* An error never quotes `text`, which may hold a password by mistake. */
enum status_code redis_address_parse(const char *text, struct redis_address *address,
                                     struct status *status);

static inline bool redis_endpoint_equals(const struct redis_endpoint *a,
                                         const struct redis_endpoint *b)
{
    return a->port == b->port && strcmp(a->host, b->host) == 0;
}

/* False unless they can be a host and a port. */
bool redis_endpoint_set(struct redis_endpoint *endpoint, const char *host, size_t length,
                        uint64_t port);

#endif
