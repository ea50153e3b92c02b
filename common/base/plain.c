#include "common/base/plain.h"

#include <string.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* How many bytes the printable character at `text` has in UTF-8, or 0 if it is none. */
static size_t character_bytes(const uint8_t *text)
{
    static const uint32_t least[] = {0, 0, 0xa0, 0x800, 0x10000};
    if (text[0] < 0xc0 || text[0] >= 0xf8)
        return text[0] >= ' ' && text[0] <= '~';
    const size_t bytes = 2U + (text[0] >= 0xe0) + (text[0] >= 0xf0);
    uint32_t point = text[0] & (0x7fU >> bytes);
    for (size_t i = 1; i < bytes; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (text[i] & 0x3fU);
    }
    const bool surrogate = point >= 0xd800 && point <= 0xdfff;
    /* These break a line, or turn its direction. */
    const bool steers =
        (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
    return point >= least[bytes] && point <= 0x10ffff && !surrogate && !steers ? bytes : 0;
}

void plain_text(char *text)
{
    while (*text) {
        const size_t bytes = character_bytes((const uint8_t *)text);
        if (bytes == 0)
            *text++ = '?';
        text += bytes;
    }
}

bool plain_holds(const char *text, size_t length)
{
    for (size_t at = 0, bytes; at < length; at += bytes) {
        uint8_t character[5] = {0};
        memcpy(character, text + at, length - at < 4 ? length - at : 4);
        bytes = character_bytes(character);
        if (bytes == 0)
            return false;
    }
    return true;
}
