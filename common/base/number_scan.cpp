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

[[gnu::flatten]] const char *number_scan(const char *text, const char *end, char mark, float *value)
{
    return scan(text, end, mark, value);
}

const char *number_scan_double(const char *text, const char *end, double *value)
{
    return scan(text, end, '.', value);
}
