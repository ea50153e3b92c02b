#include "common/redis/client/address.h"

#include <string.h>

#include "common/redis/client/reply.h"

enum {
    DEFAULT_PORT = 6379
};

static const char *const seed_faults[] = {
    [ADDRESS_OPEN_BRACKET] = "has a [ without its ]",
    [ADDRESS_BAD_PORT] = "needs a port from 1 to 65535; an IPv6 host goes in brackets",
    [ADDRESS_BAD_HOST] = "needs a host's name or IP address, as in redis://HOST:PORT",
};

static enum status_code refuse(const char *fault, struct status *status)
{
    return status_fail(status, STATUS_BAD_REQUEST, "the store's address %s", fault);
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
    const char *at = after_scheme(text, "rediss://", "valkeys://");
    address->tls = at != NULL;
    if (!at && !(at = after_scheme(text, "redis://", "valkey://")))
        return refuse("must start with redis://, or with rediss:// for TLS", status);
    if (strchr(at, '@'))
        return refuse("must not hold a user or a password; use --remote-user and "
                      "--remote-password-file",
                      status);
    do {
        if (address->seed_count == REDIS_MAX_SEEDS)
            return refuse("may name 16 servers at most", status);
        const size_t length = strcspn(at, ",/");
        const enum address_fault fault =
            address_parse(at, length, DEFAULT_PORT, &address->seeds[address->seed_count++]);
        if (fault != ADDRESS_OK)
            return refuse(seed_faults[fault], status);
        at += length;
    } while (*at == ',' && at++);

    uint64_t database = 0;
    if (*at && at[1] && (!redis_digits(at + 1, strlen(at + 1), &database) || database > INT32_MAX))
        return refuse("may have only a database's number after the /", status);
    address->database = (unsigned)database;
    return STATUS_OK;
}
