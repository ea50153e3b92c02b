#include "common/redis/client/address.h"

#include <ctype.h>
#include <string.h>

#include "common/redis/client/reply.h"

enum {
    DEFAULT_PORT = 6379
};

bool redis_endpoint_set(struct redis_endpoint *endpoint, const char *host, size_t length,
                        uint64_t port)
{
    if (length == 0 || length >= sizeof endpoint->host || port == 0 || port > UINT16_MAX)
        return false;
    for (size_t i = 0; i < length; i++)
        if (!isalnum((unsigned char)host[i]) && (host[i] == 0 || !strchr(".-_:%", host[i])))
            return false;
    memcpy(endpoint->host, host, length);
    endpoint->host[length] = 0;
    endpoint->port = (uint16_t)port;
    return true;
}

static enum status_code refuse(const char *fault, struct status *status)
{
    return status_fail(status, STATUS_BAD_REQUEST, "the store's address %s", fault);
}

static enum status_code parse_seed(const char *text, size_t length, struct redis_endpoint *seed,
                                   struct status *status)
{
    const char *end = text + length;
    const bool bracket = *text == '[';
    const char *host = text + bracket;
    const char *host_end = memchr(host, bracket ? ']' : ':', (size_t)(end - host));
    if (!host_end && bracket)
        return refuse("has a [ without its ]", status);
    const char *rest = host_end ? host_end + bracket : end;
    uint64_t port = DEFAULT_PORT;
    if (rest < end && (*rest != ':' || !redis_digits(rest + 1, (size_t)(end - rest - 1), &port) ||
                       port == 0 || port > UINT16_MAX))
        return refuse("needs a port from 1 to 65535; an IPv6 host goes in brackets", status);
    if (!redis_endpoint_set(seed, host, (size_t)((host_end ? host_end : end) - host), port))
        return refuse("needs a host's name or IP address, as in redis://HOST:PORT", status);
    return STATUS_OK;
}

static const char *after_scheme(const char *text, const char *redis, const char *valkey)
{
    if (strncmp(text, redis, strlen(redis)) == 0)
        return text + strlen(redis);
    return strncmp(text, valkey, strlen(valkey)) == 0 ? text + strlen(valkey) : NULL;
}

enum status_code redis_address_parse(const char *text, struct redis_address *address,
                                     struct status *status)
{
    *address = (struct redis_address){0};
    if (after_scheme(text, "rediss://", "valkeys://"))
        return refuse("asks for TLS, which is not supported", status);
    const char *at = after_scheme(text, "redis://", "valkey://");
    if (!at)
        return refuse("must start with redis://", status);
    if (strchr(at, '@'))
        return refuse("must not hold a user or a password; use --remote-user and "
                      "--remote-password-file",
                      status);
    do {
        if (address->seed_count == REDIS_MAX_SEEDS)
            return refuse("may name 16 servers at most", status);
        const size_t length = strcspn(at, ",/");
        TRY(parse_seed(at, length, &address->seeds[address->seed_count++], status));
        at += length;
    } while (*at == ',' && at++);

    uint64_t database = 0;
    if (*at && at[1] && (!redis_digits(at + 1, strlen(at + 1), &database) || database > INT32_MAX))
        return refuse("may have only a database's number after the /", status);
    address->database = (unsigned)database;
    return STATUS_OK;
}
