#include "protocol/scanner.h"

#include <stdbool.h>

enum {
    FIRST_FIXMAP = 0x80,
    FIRST_FIXARRAY = 0x90,
    FIRST_FIXSTR = 0xa0,
    FIRST_TYPED = 0xc0,
    NEVER_USED = 0xc1,
    FIRST_NEGATIVE = 0xe0,
};

/* What follows a first byte from 0xc0 to 0xdf. */
struct layout {
    uint8_t length_bytes; /* a big-endian length */
    uint8_t fixed_bytes;
    uint8_t children; /* values for each unit of the length; with none, the length counts bytes */
};

static const struct layout layouts[FIRST_NEGATIVE - FIRST_TYPED] = {
    {0, 0, 0}, {0, 0, 0}, {0, 0, 0}, {0, 0, 0},             /* nil, unused, false, true */
    {1, 0, 0}, {2, 0, 0}, {4, 0, 0},                        /* bin */
    {1, 1, 0}, {2, 1, 0}, {4, 1, 0},                        /* ext */
    {0, 4, 0}, {0, 8, 0},                                   /* float */
    {0, 1, 0}, {0, 2, 0}, {0, 4, 0}, {0, 8, 0},             /* uint */
    {0, 1, 0}, {0, 2, 0}, {0, 4, 0}, {0, 8, 0},             /* int */
    {0, 2, 0}, {0, 3, 0}, {0, 5, 0}, {0, 9, 0}, {0, 17, 0}, /* fixext */
    {1, 0, 0}, {2, 0, 0}, {4, 0, 0},                        /* str */
    {2, 0, 1}, {4, 0, 1},                                   /* array */
    {2, 0, 2}, {4, 0, 2},                                   /* map */
};

struct value {
    uint64_t bytes; /* without its children */
    uint64_t children;
    bool container;
};

/* False if its length has not arrived yet. */
static bool measure(const uint8_t *at, size_t available, struct value *value)
{
    const unsigned first = at[0];
    if (first < FIRST_FIXMAP || first >= FIRST_NEGATIVE) {
        *value = (struct value){1, 0, false};
    } else if (first < FIRST_FIXARRAY) {
        *value = (struct value){1, UINT64_C(2) * (first - FIRST_FIXMAP), true};
    } else if (first < FIRST_FIXSTR) {
        *value = (struct value){1, first - FIRST_FIXARRAY, true};
    } else if (first < FIRST_TYPED) {
        *value = (struct value){1 + first - FIRST_FIXSTR, 0, false};
    } else {
        const struct layout layout = layouts[first - FIRST_TYPED];
        if (available <= layout.length_bytes)
            return false;
        uint64_t length = 0;
        for (unsigned i = 1; i <= layout.length_bytes; i++)
            length = length << 8 | at[i];
        value->container = layout.children != 0;
        value->children = length * layout.children;
        value->bytes =
            1U + layout.length_bytes + layout.fixed_bytes + (value->container ? 0 : length);
    }
    return true;
}

/* Enters an array or a map, before its values are owed. False if that is too deep. */
static bool descend(struct scanner *scanner, uint64_t owed, uint64_t max_nesting)
{
    if (scanner->depth >= max_nesting || scanner->depth >= SCANNER_MAX_NESTING)
        return false;
    scanner->owed_outside[scanner->depth++] = owed;
    return true;
}

/* The counts are in locals, since a byte that is read could otherwise be any of them. */
enum scanner_result scanner_resume(struct scanner *scanner, const void *data, size_t size,
                                   uint64_t max_bytes, uint64_t max_nesting)
{
    const uint8_t *bytes = data;
    uint64_t at = scanner->bytes;
    uint64_t values = scanner->values;
    uint64_t owed = values == 0 ? 1 : scanner->owed;
    enum scanner_result result = SCANNER_MORE;
    for (struct value value; owed > 0 && at < size && measure(bytes + at, size - at, &value);) {
        if (bytes[at] == NEVER_USED) {
            result = SCANNER_MALFORMED;
            break;
        }
        values++;
        owed--;
        if (value.container) {
            /* Those that are complete are left only here, where the depth matters. */
            while (scanner->depth > 0 && scanner->owed_outside[scanner->depth - 1] > owed)
                scanner->depth--;
            if (!descend(scanner, owed, max_nesting)) {
                result = SCANNER_TOO_DEEP;
                break;
            }
        }
        at += value.bytes;
        owed += value.children;
        if (at + owed > max_bytes) {
            result = SCANNER_TOO_LARGE;
            break;
        }
    }
    scanner->bytes = at;
    scanner->values = values;
    scanner->owed = values == 0 ? 0 : owed;
    return result == SCANNER_MORE && owed == 0 && at <= size ? SCANNER_DONE : result;
}
