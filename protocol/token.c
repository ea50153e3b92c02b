#include "protocol/token.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define EXACT_IN_DOUBLE (UINT64_C(1) << 53)

#define DIGITS "0123456789"

static const char *not_a_number(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)text[i] >= 0x80)
            return "is not a number; use only ASCII digits, signs and spaces";
    return "is not a number; remove any header, label or unit";
}

/* Data frames and NumPy save integers as "7.0" and "7.000e+00". That is safe where every digit is
 * written and a double held them all. A bare "7.000" may be seven thousand. */
static bool read_whole_real(const char *digits, const char *end, uint64_t *magnitude)
{
    char *stop;
    const double real = strtod(digits, &stop);
    if (stop != end || real >= (double)EXACT_IN_DOUBLE || real != floor(real))
        return false;
    const char *point = digits + strspn(digits, DIGITS);
    const long decimals = *point == '.' ? (long)strspn(point + 1, DIGITS) : 0;
    const char *exponent = point + (*point == '.') + decimals;
    *magnitude = (uint64_t)real;
    if (exponent == end)
        return decimals == 1 && point[1] == '0';
    return tolower((unsigned char)*exponent) == 'e' && strtol(exponent + 1, NULL, 10) <= decimals;
}

const char *token_integer(const char *text, size_t length, int64_t *value)
{
    const bool negative = text[0] == '-';
    const char *digits = text + (negative || text[0] == '+');
    if (!isdigit((unsigned char)digits[0]))
        return not_a_number(text, length);
    const bool hexadecimal = digits[0] == '0' && tolower((unsigned char)digits[1]) == 'x';
    char *end;
    errno = 0;
    uint64_t magnitude = strtoull(digits, &end, hexadecimal ? 16 : 10);
    if (errno == ERANGE || (negative && magnitude > (uint64_t)INT64_MAX + 1))
        return "does not fit in 64 bits";
    if (end != text + length && !strchr(".eE", *end))
        return not_a_number(text, length);
    if (end != text + length && !read_whole_real(digits, text + length, &magnitude))
        return "has a point or an exponent, so it may have been rounded; write integers in plain "
               "digits";
    *value = (int64_t)(negative ? 0 - magnitude : magnitude);
    return NULL;
}

const char *token_real(const char *text, size_t length, float *value)
{
    char *end;
    errno = 0;
    *value = strtof(text, &end);
    if (end != text + length)
        return not_a_number(text, length);
    return errno == ERANGE && isinf(*value) ? "is too large for float32" : NULL;
}

bool token_is_missing(const char *text, size_t length)
{
    static const char *const missing_values[] = {"NA",    "N/A",   "#N/A",    "null",
                                                 "None",  "<NA>",  "\\N",     "#VALUE!",
                                                 "#NUM!", "#REF!", "#DIV/0!", NULL};

    const char *const *value = missing_values;
    while (*value && (strlen(*value) != length || strncasecmp(*value, text, length) != 0))
        value++;
    return *value != NULL;
}
