/* Addresses: a host with its port, and the daemon's socket. Any thread. */
#ifndef HOTROW_BASE_ADDRESS_H
#define HOTROW_BASE_ADDRESS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define ADDRESS_VARIABLE "HOTROW_SOCKET"
#define ADDRESS_DEFAULT "/run/hotrow/hotrow.sock"

/* The socket's path: from the environment, if that names one. */
static inline const char *address_default(void)
{
    const char *path = getenv(ADDRESS_VARIABLE);
    return path && *path ? path : ADDRESS_DEFAULT;
}

struct address {
    char host[256]; /* a name, or an IPv4 or IPv6 address without brackets */
    uint16_t port;
};

enum address_fault {
    ADDRESS_OK,
    ADDRESS_OPEN_BRACKET,
    ADDRESS_BAD_PORT,
    ADDRESS_BAD_HOST,
};

/* HOST:PORT, with an IPv6 host in brackets. The port may be left out unless `default_port` is 0.
 * It may be 0 only then, for a listener that takes any. */
enum address_fault address_parse(const char *text, size_t length, uint16_t default_port,
                                 struct address *address);
/* False unless they can be a host and a port to connect to. */
bool address_set(struct address *address, const char *host, size_t length, uint64_t port);

static inline bool address_equals(const struct address *a, const struct address *b)
{
    return a->port == b->port && strcmp(a->host, b->host) == 0;
}

#endif
