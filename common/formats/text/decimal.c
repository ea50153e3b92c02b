#include "common/formats/text/decimal.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_DIGITS = 19, /* that fit in 64 bits */
    LEAST_POWER = -37,
    MOST_POWER = 19,
    DROPPED_BITS = 29, /* of a double, as it becomes a float */
    MARGIN = 8,
    MOST_TEXT_BYTES = 400,
};

/* With MOST_DIGITS, every product is a normal float32. */
static const double powers[MOST_POWER - LEAST_POWER + 1] = {
    1e-37, 1e-36, 1e-35, 1e-34, 1e-33, 1e-32, 1e-31, 1e-30, 1e-29, 1e-28, 1e-27, 1e-26,
    1e-25, 1e-24, 1e-23, 1e-22, 1e-21, 1e-20, 1e-19, 1e-18, 1e-17, 1e-16, 1e-15, 1e-14,
    1e-13, 1e-12, 1e-11, 1e-10, 1e-9,  1e-8,  1e-7,  1e-6,  1e-5,  1e-4,  1e-3,  1e-2,
    1e-1,  1e0,   1e1,   1e2,   1e3,   1e4,   1e5,   1e6,   1e7,   1e8,   1e9,   1e10,
    1e11,  1e12,  1e13,  1e14,  1e15,  1e16,  1e17,  1e18,  1e19,
};

/* Appends digits to `number`, and returns how many. */
static inline long take_digits(const char **text, uint64_t *number)
{
    const char *start = *text;
    for (unsigned digit; (digit = (unsigned)**text - '0') < 10; ++*text)
        *number = *number * 10 + digit;
    return *text - start;
}

/* Digits times a power of ten is within a few last places of the true double. That decides the
 * float32, unless it lies as near as that to the middle between two of them. */
const char *decimal_scan(const char *text, char mark, float *value)
{
    const uint64_t negative = *text == '-';
    text += negative;
    uint64_t number = 0;
    long digits = take_digits(&text, &number);
    long power = 0;
    if (*text == mark) {
        text++;
        power = -take_digits(&text, &number);
        digits -= power;
    }
    if ((*text | 0x20) == 'e') {
        const bool down = *++text == '-';
        text += down || *text == '+';
        uint64_t exponent = 0;
        const long length = take_digits(&text, &exponent);
        if (length == 0 || length > 3)
            return NULL;
        power += down ? -(long)exponent : (long)exponent;
    }
    if (digits == 0 || digits > MOST_DIGITS || power < LEAST_POWER || power > MOST_POWER)
        return NULL;
    double real = (double)number * powers[power - LEAST_POWER];
    uint64_t bits;
    memcpy(&bits, &real, sizeof bits);
    if (((bits - (1U << (DROPPED_BITS - 1)) + MARGIN) & ((1U << DROPPED_BITS) - 1)) <=
        MARGIN + MARGIN)
        return NULL;
    bits |= negative << 63; /* A branch on the sign would be guessed wrong half the time. */
    memcpy(&real, &bits, sizeof bits);
    *value = (float)real;
    return text;
}

enum decimal_result decimal_parse(struct slice text, char mark, float *value)
{
    char copy[MOST_TEXT_BYTES];
    const size_t length = slice_length(text);
    if (length == 0 || length >= sizeof copy)
        return DECIMAL_NO_NUMBER;
    memcpy(copy, text.start, length);
    copy[length] = '\0';
    if (decimal_scan(copy, mark, value) == copy + length)
        return DECIMAL_OK;
    /* strtod() would also take hexadecimal, and nan(...). */
    if (strpbrk(copy, mark == '.' ? "xX(" : "xX(."))
        return DECIMAL_NO_NUMBER;
    char *point = strchr(copy, mark);
    if (point)
        *point = '.';
    char *end;
    errno = 0;
    const double real = strtod(copy, &end);
    if (end != copy + length)
        return DECIMAL_NO_NUMBER;
    *value = (float)real;
    return isinf(*value) && (isfinite(real) || errno == ERANGE) ? DECIMAL_TOO_LARGE : DECIMAL_OK;
}
