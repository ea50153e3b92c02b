/* What the operator says about the Redis that holds remote tables. */
#ifndef HOTROW_REMOTE_CONFIG_H
#define HOTROW_REMOTE_CONFIG_H

#include <stdint.h>

#include "common/redis/client/tls.h"

#define REMOTE_TIMEOUT_MS_DEFAULT 2000
#define REMOTE_ABSENT_MS_DEFAULT 60000
#define REMOTE_STREAM_LENGTH_DEFAULT 10000

/* The strings are borrowed. */
struct remote_config {
    const char *address; /* NULL if there is no Redis */
    const char *user;
    const char *password_file;
    struct tls_files tls;
    uint64_t timeout_ms;
    uint64_t absent_ms; /* how long an id is remembered to have no row */
    uint64_t stream_length;
};

static inline struct remote_config remote_config_default(void)
{
    return (struct remote_config){.timeout_ms = REMOTE_TIMEOUT_MS_DEFAULT,
                                  .absent_ms = REMOTE_ABSENT_MS_DEFAULT,
                                  .stream_length = REMOTE_STREAM_LENGTH_DEFAULT};
}

#endif
