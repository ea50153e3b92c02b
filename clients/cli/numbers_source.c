/* From a command-line argument, a file or standard input to text for the parser. */
#include "clients/cli/numbers.h"

#include <errno.h>
#include <iconv.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct text {
    char *bytes; /* followed by a NUL */
    size_t size;
};

static enum status_code read_all(FILE *file, struct text *text, struct status *status)
{
    size_t capacity = 0;
    do {
        capacity = capacity * 2 + 65536;
        char *bytes = realloc(text->bytes, capacity + 1);
        if (!bytes)
            return status_fail(status, STATUS_OUT_OF_MEMORY, "no memory for %zu bytes", capacity);
        text->bytes = bytes;
        text->size += fread(bytes + text->size, 1, capacity - text->size, file);
        bytes[text->size] = '\0';
    } while (text->size == capacity);
    if (ferror(file))
        return status_fail(status, STATUS_BAD_FILE, "%s", strerror(errno));
    return STATUS_OK;
}

static bool starts_with(const struct text *text, const char *mark)
{
    return strncmp(text->bytes, mark, strlen(mark)) == 0;
}

/* Windows shells and spreadsheets save UTF-16. */
static enum status_code convert_utf16(struct text *text, struct status *status)
{
    size_t room = text->size * 2;
    char *converted = malloc(room + 1);
    if (!converted)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "no memory for %zu bytes", room);
    char *in = text->bytes;
    char *out = converted;
    size_t left = text->size;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter != -1) {
        iconv(converter, &in, &left, &out, &room);
        iconv_close(converter);
    }
    *out = '\0';
    const size_t offset = text->size - left;
    free(text->bytes);
    *text = (struct text){.bytes = converted, .size = (size_t)(out - converted)};
    if (left > 0)
        return status_fail(status, STATUS_BAD_FILE, "byte %zu cannot be read as UTF-16", offset);
    return STATUS_OK;
}

static enum status_code parse_file(FILE *file, enum numbers_kind kind, struct numbers *numbers,
                                   struct status *status)
{
    static const char utf8_mark[] = "\xef\xbb\xbf";
    struct text text = {0};
    enum status_code code = read_all(file, &text, status);
    if (code == STATUS_OK && (starts_with(&text, "\xff\xfe") || starts_with(&text, "\xfe\xff")))
        code = convert_utf16(&text, status);
    if (code == STATUS_OK) {
        const size_t skipped = starts_with(&text, utf8_mark) ? strlen(utf8_mark) : 0;
        code = numbers_parse(text.bytes + skipped, text.size - skipped, kind, numbers, status);
    }
    free(text.bytes);
    return code;
}

enum status_code numbers_read(const char *source, enum numbers_kind kind, struct numbers *numbers,
                              struct status *status)
{
    const bool is_input = strcmp(source, "-") == 0;
    if (!is_input && source[0] != '@')
        return numbers_parse(source, strlen(source), kind, numbers, status);
    FILE *file = is_input ? stdin : fopen(source + 1, "rbe");
    if (!file)
        return status_fail(status, STATUS_BAD_FILE, "%s: %s", source + 1, strerror(errno));
    const enum status_code code = parse_file(file, kind, numbers, status);
    if (!is_input)
        fclose(file);
    if (code != STATUS_OK)
        status_prefix(status, "%s: ", is_input ? "standard input" : source + 1);
    return code;
}
