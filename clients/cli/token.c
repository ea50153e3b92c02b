#include "clients/cli/token.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define EXACT_IN_DOUBLE (UINT64_C(1) << 53)

static const char not_a_number[] = "is not a number; remove any header, label or unit";

const char *token_integer(const char *text, size_t length, int64_t *value)
{
    const bool negative = text[0] == '-';
    const char *digits = text + (negative || text[0] == '+');
    if (!isdigit((unsigned char)digits[0]))
        return not_a_number;
    const bool hexadecimal = digits[0] == '0' && tolower((unsigned char)digits[1]) == 'x';
    char *end;
    errno = 0;
    const uint64_t magnitude = strtoull(digits, &end, hexadecimal ? 16 : 10);
    if (errno == ERANGE || (negative && magnitude > (uint64_t)INT64_MAX + 1))
        return "does not fit in 64 bits";

    /* Data frames write whole numbers as "7.0", and lose nothing on small ones. */
    const size_t rest = (size_t)(text + length - end);
    const bool whole_real = rest == 2 && memcmp(end, ".0", 2) == 0 && magnitude < EXACT_IN_DOUBLE;
    if (rest > 0 && !whole_real)
        return strchr(".eE", *end) ? "has a point or an exponent, so it may have been rounded; "
                                     "write integers in plain digits"
                                   : not_a_number;
    *value = (int64_t)(negative ? 0 - magnitude : magnitude);
    return NULL;
}

const char *token_real(const char *text, size_t length, float *value)
{
    char *end;
    errno = 0;
    *value = strtof(text, &end);
    if (end != text + length)
        return not_a_number;
    return errno == ERANGE && isinf(*value) ? "is too large for float32" : NULL;
}
