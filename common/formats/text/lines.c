#include "common/formats/text/lines.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/portable.h"
#include "common/formats/text/encoding.h"

#define HEAD_BYTES (1 << 18)

enum status_code lines_open(const struct file *file, bool any_length, struct lines *lines,
                            struct status *status)
{
    struct window window = {.file = file};
    const size_t bytes = min_u64(file->bytes, HEAD_BYTES);
    const char *head;
    *lines = (struct lines){{.file = file, .any_length = any_length}, '\n', .number = 0};
    const enum status_code code = window_take(&window, bytes, &head, status);
    if (code == STATUS_OK && bytes > 0) {
        lines->window.offset = encoding_start(head, bytes);
        lines->newline = !memchr(head, '\n', bytes) && memchr(head, '\r', bytes - 1) ? '\r' : '\n';
    }
    window_close(&window);
    return code;
}

bool line_is_numeric(struct slice line)
{
    static const char numerals[] = "0123456789+-.,; \t\"'[](){}abcdefABCDEFxXiInN";
    return strspn(line.start, numerals) >= slice_length(line);
}

/* A comment needs its blank: a spreadsheet's "#N/A" is a missing value. */
bool line_is_comment(struct slice line)
{
    const char *at = line.start + strspn(line.start, " \t");
    return at < line.end && *at == '#' && (at + 1 == line.end || at[1] == ' ');
}

enum status_code lines_next_whole(struct lines *lines, struct slice *line, struct status *status)
{
    TRY(window_take_until(&lines->window, lines->newline, line, status));
    const bool continued = *line->start == LINE_CONTINUED;
    line->start += continued;
    line->end -= line->start < line->end && line->end[-1] == '\r';
    lines->number += !continued;
    return STATUS_OK;
}

enum status_code lines_next(struct lines *lines, struct slice *line, struct status *status)
{
    TRY(lines_next_whole(lines, line, status));
    const char *hash = memchr(line->start, '#', slice_length(*line));
    if (hash && !lines->has_text && hash > line->start + strspn(line->start, " \t") &&
        hash[1] == ' ' && strchr(" \t,;", hash[-1]) &&
        line_is_numeric((struct slice){line->start, hash}))
        line->end = hash;
    while (line->start < line->end && (line->end[-1] == ' ' || line->end[-1] == '\r'))
        line->end--;
    return STATUS_OK;
}

enum status_code lines_blame(const struct lines *lines, struct status *status)
{
    return status_prefix(status, "line %" PRIu64 ": ", lines->number);
}
