#include "common/base/plain.h"

#include <stdint.h>
#include <string.h>

/* How many bytes the character at `text` has in UTF-8, or 0 if it is none. */
static size_t decode(const uint8_t *text, uint32_t *point)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    *point = text[0];
    if (text[0] < 0xc0 || text[0] >= 0xf8)
        return text[0] < 0x80;
    const size_t bytes = 2U + (text[0] >= 0xe0) + (text[0] >= 0xf0);
    *point &= 0x7fU >> bytes;
    for (size_t i = 1; i < bytes; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        *point = *point << 6 | (text[i] & 0x3fU);
    }
    const bool surrogate = *point >= 0xd800 && *point <= 0xdfff;
    return *point >= least[bytes] && *point <= 0x10ffff && !surrogate ? bytes : 0;
}

static bool is_printable(uint32_t point)
{
    const bool controls = point < ' ' || (point > '~' && point < 0xa0);
    /* These break a line, or turn its direction. */
    const bool steers =
        (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
    return !controls && !steers;
}

void plain_text(char *text)
{
    while (*text) {
        uint32_t point;
        const size_t bytes = decode((const uint8_t *)text, &point);
        if (bytes > 0 && is_printable(point))
            text += bytes;
        else
            *text++ = '?';
    }
}

static bool is_utf8(const char *text, size_t length, bool printable)
{
    for (size_t at = 0, bytes; at < length; at += bytes) {
        uint8_t character[5] = {(uint8_t)text[at]};
        uint32_t point;
        if (character[0] >= 0x80)
            memcpy(character, text + at, length - at < 4 ? length - at : 4);
        bytes = decode(character, &point);
        if (bytes == 0 || (printable && !is_printable(point)))
            return false;
    }
    return true;
}

bool plain_holds(const char *text, size_t length)
{
    return is_utf8(text, length, true);
}

bool plain_is_utf8(const char *text, size_t length)
{
    return is_utf8(text, length, false);
}
