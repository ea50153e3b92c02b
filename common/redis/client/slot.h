/* Redis Cluster's hash slots. Any thread. */
#ifndef HOTROW_REDIS_CLIENT_SLOT_H
#define HOTROW_REDIS_CLIENT_SLOT_H

#include <stddef.h>
#include <stdint.h>

enum {
    REDIS_SLOTS = 16384
};

/* Of a key with a hash tag, as in "a{tag}b", only the tag counts. */
unsigned redis_slot(const void *key, size_t length);
/* The sum that a slot is the remainder of, for keys that start alike. It starts at 0. */
uint16_t redis_crc(uint16_t crc, const void *bytes, size_t length);

#endif
