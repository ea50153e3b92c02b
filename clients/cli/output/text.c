#include "clients/cli/output/text.h"

#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

struct text_short text_duration(double nanoseconds)
{
    struct text_short out;
    if (nanoseconds < 999.5e3)
        snprintf(out.text, sizeof out.text, "%.0f us", nanoseconds / 1e3);
    else if (nanoseconds < 999.5e6)
        snprintf(out.text, sizeof out.text, "%.3g ms", nanoseconds / 1e6);
    else
        snprintf(out.text, sizeof out.text, "%.2f s", nanoseconds / 1e9);
    return out;
}

struct text_short text_latency(double microseconds)
{
    struct text_short out = text_duration(microseconds * 1000);
    if (microseconds < 100)
        snprintf(out.text, sizeof out.text, "%.3g us", microseconds);
    return out;
}

struct text_short text_count(double count)
{
    static const char *const units[] = {"", "k", "M", "G", "T"};
    unsigned unit = 0;
    for (; count >= 999.5 && unit + 1 < sizeof units / sizeof *units; unit++)
        count /= 1000;
    struct text_short out;
    snprintf(out.text, sizeof out.text, "%.3g%s", count, units[unit]);
    return out;
}

struct text_short text_share(double share)
{
    struct text_short out = {"-"};
    if (!isnan(share))
        snprintf(out.text, sizeof out.text, "%.1f%%", 100 * share);
    return out;
}

struct text_short text_bytes(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double)bytes;
    unsigned unit = 0;
    for (; amount >= 1024; unit++)
        amount /= 1024;
    struct text_short out;
    snprintf(out.text, sizeof out.text, "%.*f %s", unit > 0, amount, units[unit]);
    return out;
}

struct text_short text_float(float value)
{
    struct text_short out;
    for (int digits = FLT_DIG; digits <= FLT_DECIMAL_DIG; digits++) {
        snprintf(out.text, sizeof out.text, "%.*g", digits, value);
        if (strtof(out.text, NULL) == value)
            break;
    }
    return out;
}

const char *text_plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

/* The bytes of the first character, or 0 if it is not to be shown. */
static size_t visible_length(const char *text, bool ascii_only)
{
    if ((unsigned char)*text < 0x80 || ascii_only)
        return *text >= ' ' && *text <= '~';
    wchar_t character;
    mbstate_t state = {0};
    const size_t length = mbrtowc(&character, text, strnlen(text, MB_LEN_MAX), &state);
    return length <= MB_LEN_MAX && wcwidth(character) > 0 ? length : 0;
}

static struct text_long escape(const char *text, bool ascii_only)
{
    struct text_long out;
    size_t used = 0;
    while (*text && used + MB_LEN_MAX < sizeof out.text) {
        const size_t length = visible_length(text, ascii_only);
        memcpy(out.text + used, text, length);
        used += length;
        text += length;
        if (length == 0)
            used += (size_t)snprintf(out.text + used, sizeof out.text - used, "\\x%02x",
                                     (unsigned char)*text++);
    }
    out.text[used] = '\0';
    return out;
}

struct text_long text_plain(const char *text)
{
    return escape(text, false);
}

struct text_long text_ascii(const char *text)
{
    return escape(text, true);
}
