#include "common/redis/client/slot.h"

#include <string.h>

/* CRC-16/XMODEM. Its polynomial, x^16 + x^12 + x^5 + 1, is sparse enough to need no table. */
uint16_t redis_crc(uint16_t crc, const void *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        unsigned top = (crc >> 8) ^ ((const uint8_t *)bytes)[i];
        top ^= top >> 4;
        crc = (uint16_t)((unsigned)crc << 8 ^ top << 12 ^ top << 5 ^ top);
    }
    return crc;
}

unsigned redis_slot(const void *key, size_t length)
{
    const uint8_t *first = key;
    const uint8_t *open = memchr(first, '{', length);
    const uint8_t *close = open ? memchr(open, '}', length - (size_t)(open - first)) : NULL;
    if (close && close > open + 1)
        return redis_crc(0, open + 1, (size_t)(close - open - 1)) % REDIS_SLOTS;
    return redis_crc(0, first, length) % REDIS_SLOTS;
}
