#include "common/formats/text/unwrap.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/formats/text/fields.h"
#include "common/formats/text/lines.h"

#define MOST_DEPTH 4
#define HEAD_BYTES (1 << 18)
#define GAP " \t,;\"'"

struct unwrapping {
    char *out;
    char *row; /* where the latest bracket stands in the copy, while that is open */
    char closers[MOST_DEPTH];
    unsigned depth;
    bool row_on_line;
    uint64_t joined; /* line ends inside the open row */
};

#define refuse(...) status_fail(status, STATUS_BAD_FILE, __VA_ARGS__)

/* Brackets may be words too, so all lines below the headings must hold only numbers. Gives the
 * number of the first of them, or 0 if every row has its line already. */
static enum status_code find_wrapped(struct lines *lines, uint64_t *first, struct status *status)
{
    bool wrapped = false;
    size_t pairs = 0;
    for (struct slice line; !window_at_end(&lines->window) && lines->window.offset < HEAD_BYTES;) {
        TRY(lines_next(lines, &line, status));
        if (line.start == line.end || line_is_comment(line))
            continue;
        if (!line_is_numeric(line) || (!*first && isalpha((unsigned char)*line.start))) {
            if (!*first && field_kind((struct field){line, false}) != FIELD_VECTOR)
                continue;
            *first = 0;
            return STATUS_OK;
        }
        *first = *first ? *first : lines->number;
        pairs = 0;
        int depth = 0;
        for (const char *at = line.start; at < line.end; at++) {
            pairs += bracket_closer(*at) != '\0';
            depth += (bracket_closer(*at) != '\0') - bracket_closes(*at);
            wrapped |= depth > 1;
        }
        wrapped |=
            depth != 0 || (pairs > 1 && lines->number == *first && window_at_end(&lines->window));
    }
    *first = wrapped ? *first : 0;
    return STATUS_OK;
}

static void end_lines(struct unwrapping *text, uint64_t count)
{
    text->out = (char *)memset(text->out, '\n', count) + count;
    text->joined = 0;
    text->row_on_line = false;
}

static enum status_code open_bracket(struct unwrapping *text, char opener, struct status *status)
{
    if (text->depth == MOST_DEPTH)
        return refuse("brackets are nested over %d deep", MOST_DEPTH);
    *text->out = '\0';
    if (text->row && text->row + 1 + strspn(text->row + 1, GAP) < text->out)
        return refuse("a number stands outside the brackets after it");
    text->out = text->row ? text->row : text->out;
    if (text->joined > 0)
        end_lines(text, text->joined);
    if (text->row_on_line)
        text->out = stpcpy(text->out, (char[]){'\n', LINE_CONTINUED, '\0'});
    text->row_on_line = false;
    text->closers[text->depth++] = bracket_closer(opener);
    text->row = text->out;
    *text->out++ = opener;
    return STATUS_OK;
}

/* Of what stands outside all rows, only the fields before the first on a line are kept. */
static enum status_code copy_byte(struct unwrapping *text, char byte, struct status *status)
{
    if (bracket_closer(byte))
        return open_bracket(text, byte, status);
    const bool closes = bracket_closes(byte);
    if (closes && (text->depth == 0 || text->closers[--text->depth] != byte))
        return refuse("\"%c\" closes no bracket", byte);
    if (text->row || (text->depth == 0 && !text->row_on_line && !closes && byte != '"'))
        *text->out++ = byte;
    else if (!closes && !strchr(GAP, byte))
        return refuse("a number stands outside the brackets before it");
    text->row_on_line |= closes;
    text->row = closes ? NULL : text->row;
    return STATUS_OK;
}

static enum status_code copy_lines(struct lines *lines, uint64_t first, struct unwrapping *text,
                                   struct status *status)
{
    for (struct slice line; !window_at_end(&lines->window);) {
        TRY(lines_next(lines, &line, status));
        line.end = line_is_comment(line) ? line.start : line.end;
        if (lines->number < first)
            text->out = mempcpy(text->out, line.start, slice_length(line));
        for (const char *at = line.start; at < line.end && lines->number >= first; at++)
            TRY(copy_byte(text, *at, status));
        text->joined++;
        if (text->row)
            *text->out++ = ' ';
        else
            end_lines(text, text->joined);
    }
    return text->depth ? refuse("the text ends before \"%c\"", text->closers[text->depth - 1])
                       : STATUS_OK;
}

/* A file that cannot be read fails again for its reader. */
static uint64_t first_wrapped_line(const struct file *file)
{
    struct lines lines;
    struct status status;
    uint64_t first = 0;
    const bool read = lines_open(file, true, &lines, &status) == STATUS_OK &&
                      find_wrapped(&lines, &first, &status) == STATUS_OK;
    window_close(&lines.window);
    return read ? first : 0;
}

bool unwrap_is_needed(const struct file *file)
{
    return first_wrapped_line(file) != 0;
}

enum status_code unwrap_brackets(struct file *file, struct status *status)
{
    struct lines lines;
    const uint64_t first = first_wrapped_line(file);
    if (first == 0)
        return STATUS_OK;
    TRY(lines_open(file, true, &lines, status));
    /* A line end or a bracket takes two bytes at most. Unused pages cost no memory. */
    char *start = malloc(2 * file->bytes + 3);
    struct unwrapping text = {.out = start};
    struct file copy = {.descriptor = -1};
    if (!start)
        return file_fail(ENOMEM, status);
    const enum status_code code =
        copy_lines(&lines, first, &text, status) == STATUS_OK
            ? file_append(&copy, start, (size_t)(text.out - start), status)
            : lines_blame(&lines, status);
    window_close(&lines.window);
    free(start);
    return file_replace(file, &copy, code);
}
