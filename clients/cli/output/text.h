/* Figures and foreign text as a terminal should show them. Any thread. */
#ifndef HOTROW_CLI_OUTPUT_TEXT_H
#define HOTROW_CLI_OUTPUT_TEXT_H

#include <stdint.h>

struct text_short {
    char text[32];
};

struct text_short text_duration(double nanoseconds); /* "85 us", "1.25 s" */
struct text_short text_bytes(uint64_t bytes);        /* "512 B", "1.5 GiB" */
struct text_short text_latency(double microseconds); /* "8.52 us", "1.25 ms" */
struct text_short text_count(double count);          /* "950", "12.3k", "1.25M" */
struct text_short text_share(double share);          /* "97.3%"; "-" for NaN */
/* The fewest digits, from six up, that read back as the same float. */
struct text_short text_float(float value);

/* "s", unless `count` is 1. */
const char *text_plural(uint64_t count);

struct text_long {
    char text[4096];
};

/* With \xNN for each byte that is no visible character in this locale, so that a name can neither
 * steer the terminal nor forge a line. What does not fit is cut. */
struct text_long text_plain(const char *text);
/* The same, for each byte outside printable ASCII. */
struct text_long text_ascii(const char *text);

#endif
