/* Where Redis is, as a user or a server writes it. Any thread. */
#ifndef HOTROW_REDIS_CLIENT_ADDRESS_H
#define HOTROW_REDIS_CLIENT_ADDRESS_H

#include "common/base/address.h"
#include "common/base/status.h"

enum {
    REDIS_MAX_SEEDS = 16
};

struct redis_address {
    struct address seeds[REDIS_MAX_SEEDS];
    unsigned seed_count;
    unsigned database;
    bool tls;
};

/* An error never quotes `text`, which may hold a password by mistake. */
enum status_code redis_address_parse(const char *text, struct redis_address *address,
                                     struct status *status);

#endif
