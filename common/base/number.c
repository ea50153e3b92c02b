#include "common/base/number.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define EXACT_IN_DOUBLE (UINT64_C(1) << 53)

#define DIGITS "0123456789"

const char *number_fault(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)text[i] >= 0x80)
            return "is not a number; use only ASCII digits, signs and spaces";
    return "is not a number; remove any header, label or unit";
}

/* Data frames and NumPy save integers as "7.0", "7.000000" and "7.000e+00". That is safe where
 * every digit is written and a double held them all. A bare "7.000" may be seven thousand. */
static bool read_whole_real(const char *digits, const char *end, uint64_t *magnitude)
{
    double real;
    if (number_scan_double(digits, end, &real) != end || real >= (double)EXACT_IN_DOUBLE ||
        real != floor(real))
        return false;
    const char *point = digits + strspn(digits, DIGITS);
    const long decimals = *point == '.' ? (long)strspn(point + 1, DIGITS) : 0;
    const char *exponent = point + (*point == '.') + decimals;
    *magnitude = (uint64_t)real;
    if (exponent == end)
        return decimals > 0 && decimals != 3 && (long)strspn(point + 1, "0") == decimals;
    return tolower((unsigned char)*exponent) == 'e' && strtol(exponent + 1, NULL, 10) <= decimals;
}

const char *number_integer(const char *text, size_t length, int64_t *value)
{
    const bool negative = text[0] == '-';
    const char *digits = text + (negative || text[0] == '+');
    if (!isdigit((unsigned char)digits[0]))
        return number_fault(text, length);
    const bool hexadecimal = digits[0] == '0' && tolower((unsigned char)digits[1]) == 'x';
    char *end;
    errno = 0;
    uint64_t magnitude = strtoull(digits, &end, hexadecimal ? 16 : 10);
    if (errno == ERANGE || (negative && magnitude > (uint64_t)INT64_MAX + 1))
        return "does not fit in 64 bits";
    if (end != text + length && !strchr(".eE", *end))
        return number_fault(text, length);
    if (end != text + length && !read_whole_real(digits, text + length, &magnitude))
        return "has a point or an exponent, so it may have been rounded; write integers in plain "
               "digits";
    *value = (int64_t)(negative ? 0 - magnitude : magnitude);
    return NULL;
}

enum number_result number_real(const char *text, const char *end, char mark, float *value)
{
    while (text < end && isspace((unsigned char)*text))
        text++;
    if (text == end)
        return NUMBER_NONE;
    /* The scan would also take nan(...). */
    if (number_scan(text, end, mark, value) != end || end[-1] == ')')
        return NUMBER_NONE;
    return isinf(*value) && !isalpha((unsigned char)end[-1]) ? NUMBER_TOO_LARGE : NUMBER_OK;
}
