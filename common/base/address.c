#include "common/base/address.h"

#include <ctype.h>

static bool set_host(struct address *address, const char *host, size_t length)
{
    if (length == 0 || length >= sizeof address->host)
        return false;
    for (size_t i = 0; i < length; i++)
        if (!isalnum((unsigned char)host[i]) && (host[i] == 0 || !strchr(".-_:%", host[i])))
            return false;
    memcpy(address->host, host, length);
    address->host[length] = 0;
    return true;
}

bool address_set(struct address *address, const char *host, size_t length, uint64_t port)
{
    address->port = (uint16_t)port;
    return port > 0 && port <= UINT16_MAX && set_host(address, host, length);
}

enum address_fault address_parse(const char *text, size_t length, uint16_t default_port,
                                 struct address *address)
{
    const char *end = text + length;
    const bool bracket = length > 0 && *text == '[';
    const char *host = text + bracket;
    const char *host_end = memchr(host, bracket ? ']' : ':', (size_t)(end - host));
    if (!host_end && bracket)
        return ADDRESS_OPEN_BRACKET;
    const char *rest = host_end ? host_end + bracket : end;
    unsigned long port = default_port;
    char *digits_end = NULL;
    if (end - rest > 1 && rest[0] == ':' && isdigit((unsigned char)rest[1]))
        port = strtoul(rest + 1, &digits_end, 10);
    const bool whole = rest == end ? default_port != 0 : digits_end == end;
    if (!whole || port > UINT16_MAX || (port == 0 && default_port != 0))
        return ADDRESS_BAD_PORT;
    address->port = (uint16_t)port;
    const size_t host_length = (size_t)((host_end ? host_end : end) - host);
    return set_host(address, host, host_length) ? ADDRESS_OK : ADDRESS_BAD_HOST;
}
