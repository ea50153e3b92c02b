// fast_float behind a C header. Nothing here may need the C++ run-time library.
#include <fast_float/fast_float.h>

#include "common/base/number.h"

// The sign is taken here: fast_float refuses a plus, and its branch on a minus would be guessed
// wrong for half of an embedding's values.
template <typename Real>
static const char *scan(const char *text, const char *end, char mark, Real *value)
{
    static const Real signs[] = {1, -1};
    if (text == end)
        return nullptr;
    const bool negative = *text == '-';
    text += negative | (*text == '+');
    if (text == end || *text == '-')
        return nullptr;
    const fast_float::parse_options options(fast_float::chars_format::general, mark);
    Real magnitude = 0;
    const auto result = fast_float::from_chars_advanced(text, end, magnitude, options);
    *value = std::copysign(magnitude, signs[negative]);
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

// A shortcut for values like GloVe's, of one digit and up to eight places, which fast_float reads a
// fifth slower. Where the digits and the power of ten are both exact as floats, one division rounds
// as it does.
static const char *scan_short(const char *text, const char *end, char mark, float *value)
{
    static const float powers[][8] = {{1e1F, 1e2F, 1e3F, 1e4F, 1e5F, 1e6F, 1e7F, 1e8F},
                                      {-1e1F, -1e2F, -1e3F, -1e4F, -1e5F, -1e6F, -1e7F, -1e8F}};
    const bool negative = *text == '-';
    text += negative;
    if (end - text <= 10 || (unsigned)(text[0] - '0') > 9 || text[1] != mark)
        return nullptr;
    unsigned digits = text[0] - '0';
    unsigned places = 0;
    for (unsigned digit; (digit = text[2 + places] - '0') <= 9; digits = digits * 10 + digit)
        if (++places > 8)
            return nullptr;
    if (places == 0 || digits > 1U << FLT_MANT_DIG)
        return nullptr;
    *value = (float)digits / powers[negative][places - 1];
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
            was_short = stop - at < 10;
        }
        *text = stop;
        count++;
    }
    return count;
}
