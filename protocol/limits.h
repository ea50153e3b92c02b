/* What one request, and one daemon, may hold. `hello` reports these. */
#ifndef HOTROW_PROTOCOL_LIMITS_H
#define HOTROW_PROTOCOL_LIMITS_H

#include <stdint.h>

#define PROTOCOL_VERSION 1

/* Fixed by the data structures. */
#define LIMIT_NAME_BYTES 255
#define LIMIT_KEY_BYTES 1024
#define LIMIT_DIM 16384
#define LIMIT_FEATURES 4096
#define LIMIT_SOURCES 1024           /* whose positions one table keeps */
#define LIMIT_QUERY_VECTORS 1024     /* of one query */
#define LIMIT_WHERE_TESTS 1024       /* comparisons in one condition */
#define LIMIT_WHERE_DEPTH 12         /* the deepest takes 31 of a message's `nesting` */
#define LIMIT_WHERE_VALUES (1 << 20) /* in all the conditions of a request */

struct limits {
    uint64_t message_bytes;
    uint64_t nesting;
    uint64_t reply_bytes;   /* of inline tensors */
    uint64_t ids;           /* a request */
    uint64_t lookup_values; /* ids times dim, over all features: it bounds a lookup's time */
    uint64_t dim;
    uint64_t k;
    uint64_t tables;
    uint64_t connections;
    uint64_t tickets; /* a connection */
    uint64_t ticket_timeout_ms;
    uint64_t buffers;      /* a connection */
    uint64_t buffer_bytes; /* a connection */
    uint64_t message_timeout_ms;
    uint64_t stall_timeout_ms;
};

static inline struct limits limits_default(void)
{
    const struct limits limits = {
        .message_bytes = UINT64_C(256) << 20,
        .nesting = 32,
        .reply_bytes = UINT64_C(1) << 30,
        .ids = UINT64_C(1) << 24,
        .lookup_values = UINT64_C(1) << 32,
        .dim = LIMIT_DIM,
        .k = UINT64_C(1) << 20,
        .tables = 4096,
        .connections = 1024,
        .tickets = 1024,
        .ticket_timeout_ms = 60000,
        .buffers = 256,
        .buffer_bytes = UINT64_C(8) << 30,
        .message_timeout_ms = 30000,
        .stall_timeout_ms = 2000,
    };
    return limits;
}

#endif
