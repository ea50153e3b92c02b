// fast_float behind a C header. Nothing here may need the C++ run-time library.
#include <fast_float/fast_float.h>

#include "common/base/number.h"

#define MOST_PLACES 12

static const float signs[] = {1, -1};

// The sign is taken here: fast_float refuses a plus, and its branch on a minus would be guessed
// wrong for half of an embedding's values.
template <typename Real>
static const char *scan(const char *text, const char *end, char mark, Real *value)
{
    if (text == end)
        return nullptr;
    const bool negative = *text == '-';
    text += negative | (*text == '+');
    if (text == end || *text == '-')
        return nullptr;
    const fast_float::parse_options options(fast_float::chars_format::general, mark);
    Real magnitude = 0;
    const auto result = fast_float::from_chars_advanced(text, end, magnitude, options);
    *value = std::copysign(magnitude, (Real)signs[negative]);
    return result.ec == std::errc::invalid_argument ? nullptr : result.ptr;
}

const char *number_scan(const char *text, const char *end, char mark, float *value)
{
    return scan(text, end, mark, value);
}

const char *number_scan_double(const char *text, const char *end, double *value)
{
    return scan(text, end, '.', value);
}

// A shortcut for values like -0.41242, which fast_float reads a fifth slower. Their digits and
// their power of ten are exact as doubles, so the quotient is the nearest double. That gives the
// nearest float too: as 5^12 < 2^29, no such value comes within a double's rounding of the middle
// between two floats.
static const char *scan_short(const char *text, const char *end, char mark, float *value)
{
    static const double powers[MOST_PLACES + 1] = {1e0, 1e1, 1e2, 1e3,  1e4,  1e5, 1e6,
                                                   1e7, 1e8, 1e9, 1e10, 1e11, 1e12};
    const bool negative = *text == '-';
    text += negative;
    if (end - text <= MOST_PLACES + 2 || (unsigned)(text[0] - '0') > 9 || text[1] != mark)
        return nullptr;
    int64_t digits = text[0] - '0';
    unsigned places = 0;
    for (unsigned digit; (digit = text[2 + places] - '0') <= 9; digits = digits * 10 + digit)
        if (++places > MOST_PLACES)
            return nullptr;
    *value = (float)((double)digits / powers[places]) * signs[negative];
    return text + 2 + places;
}

[[gnu::flatten]] size_t number_scan_run(const char **text, const char *end, char mark,
                                        char delimiter, float *values, size_t most)
{
    size_t count = 0;
    bool was_short = true; // so that long values are not read twice
    for (const char *at = *text; count < most && at < end; at = *text + 1) {
        const char *stop = was_short ? scan_short(at, end, mark, &values[count]) : nullptr;
        if (!stop || *stop != delimiter) {
            stop = scan(at, end, mark, &values[count]);
            if (!stop || (stop < end && *stop != delimiter) || !std::isfinite(values[count]))
                break;
            was_short = stop - at <= MOST_PLACES + 3;
        }
        *text = stop;
        count++;
    }
    return count;
}
