/* From a command-line argument, a file or standard input to text for the parser. */
#include "clients/cli/input/numbers.h"

#include <ctype.h>
#include <errno.h>
#include <iconv.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "protocol/token.h"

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

static enum status_code check_bare(const struct text *text, struct status *status)
{
    if (starts_with(text, "\xfd\x37zXZ") || starts_with(text, "\x1f\x8b\x08") ||
        starts_with(text, "\x28\xb5\x2f\xfd"))
        return status_fail(status, STATUS_BAD_FILE,
                           "it is compressed; unpack it into a pipe, and give - as the file");
    if (starts_with(text, "\x93NUMPY"))
        return status_fail(status, STATUS_BAD_FILE,
                           "it is a .npy file; save the numbers with numpy.savetxt");
    return STATUS_OK;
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

static void drop_front(struct text *text, size_t bytes)
{
    text->size -= bytes;
    memmove(text->bytes, text->bytes + bytes, text->size + 1);
}

static enum status_code decode(struct text *text, struct status *status)
{
    static const char utf8_mark[] = "\xef\xbb\xbf";
    TRY(check_bare(text, status));
    if (starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff"))
        TRY(convert_utf16(text, status));
    if (starts_with(text, utf8_mark))
        drop_front(text, strlen(utf8_mark));
    return STATUS_OK;
}

/* Outside ASCII, all but the signs, spaces and digits with which a number may have been written. */
static bool starts_with_letter(const char *word)
{
    /* UTF-8 sorts as its code points do. */
    static const char *const others[][2] = {
        {"\x80", "\u00c0"},   /* Latin-1's signs */
        {"\u0660", "\u066d"}, /* Arabic digits */
        {"\u06f0", "\u06fa"}, /* Persian digits */
        {"\u0966", "\u0970"}, /* Devanagari digits */
        {"\u2000", "\u2c00"}, /* spaces, dashes, currencies and operators */
        {"\u3000", "\u3005"}, /* the ideographic space and marks */
        {"\ufe50", "\ufe70"}, /* small signs */
        {"\ufeff", "\uff21"}, /* a byte-order mark, and full-width signs and digits */
    };
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        if (strcmp(word, others[i][0]) >= 0 && strcmp(word, others[i][1]) < 0)
            return false;
    return (unsigned char)*word >= 0x80 || isalpha((unsigned char)*word);
}

/* A title or a header starts with a letter, and has more words than numbers. It is never what a
 * damaged first row would be: a missing value, or a number with a unit. */
static bool is_heading(const char *line, size_t length)
{
    static const char separators[] = " \t,;\"'\r\n";
    size_t words = 0;
    size_t numbers = 0;
    if (length > 0 && (strncmp(line, "# ", 2) == 0 || strspn(line, separators) >= length))
        return true;
    for (const char *at = line; (at += strspn(at, separators)) < line + length;) {
        const size_t size = strcspn(at, separators);
        float value;
        const bool number = size == 0 || !token_real(at, size, &value) ||
                            token_is_missing(at, size) || !starts_with_letter(at);
        if (number && (words == 0 || size == 0))
            return false;
        ++*(number ? &numbers : &words);
        at += size;
    }
    return words > numbers;
}

/* Blanks them, so that the lines keep their numbers. A file of nothing else stays as it is. */
static void blank_headings(struct text *text)
{
    char *end = text->bytes;
    for (;; end += strcspn(end, "\r\n")) {
        end += strspn(end, "\r\n \t,;");
        if (!is_heading(end, strcspn(end, "\r\n")))
            break;
    }
    while (end > text->bytes && !strchr("\r\n", end[-1]) && *end)
        end--;
    for (char *at = text->bytes; *end && at < end; at += strspn(at, "\r\n")) {
        const size_t length = strcspn(at, "\r\n");
        memset(at, ' ', length);
        at += length;
    }
}

/* Between semicolons or tabs, a comma with a digit on each side is a decimal one. Between tabs it
 * may also part thousands, unless some other count of digits than three follows one. */
static void change_decimal_commas(struct text *text)
{
    bool sure = strchr(text->bytes, ';') != NULL;
    if (strchr(text->bytes, '.') || (!sure && !strchr(text->bytes, '\t')))
        return;
    for (const char *at = text->bytes; (at = strchr(at, ',')); at++) {
        const size_t digits = strspn(at + 1, "0123456789");
        if (at == text->bytes || !isdigit((unsigned char)at[-1]) || digits == 0 ||
            at[digits + 1] == ',')
            return;
        sure |= digits != 3;
    }
    for (char *at = text->bytes; sure && (at = strchr(at, ','));)
        *at = '.';
}

/* A data frame without names heads its columns 0, 1, 2, which would be one more vector. */
static bool may_be_header(const struct text *text, const struct numbers *numbers)
{
    const float *values = numbers->data;
    const size_t dim = numbers->rows > 1 ? numbers->count / numbers->rows : 0;
    const char *line = text->bytes + strspn(text->bytes, " \r\n");
    if (dim < 3 || (values[0] != 0 && values[0] != 1) ||
        strcspn(line, ".[") < strcspn(line, "\r\n"))
        return false;
    for (size_t i = 1; i < dim; i++)
        if (values[i] != values[0] + (float)i)
            return false;
    return strchr(line, '.') != NULL;
}

static enum status_code parse_text(struct text *text, enum numbers_kind kind,
                                   struct numbers *numbers, struct status *status)
{
    TRY(decode(text, status));
    blank_headings(text);
    if (kind != NUMBERS_INTEGERS)
        change_decimal_commas(text);
    TRY(numbers_parse(text->bytes, text->size, kind, numbers, status));
    if (!numbers_are_vectors(kind) || !may_be_header(text, numbers))
        return STATUS_OK;
    free(numbers->data);
    return status_fail(status, STATUS_BAD_REQUEST,
                       "the first vector counts its columns, so it may be a header; remove it, or "
                       "write it with decimal points");
}

/* Any bytes would pass for ids, so a likely slip is told by its content. */
static enum status_code check_binary(const struct text *text, size_t width, struct status *status)
{
    TRY(check_bare(text, status));
    if (text->size >= 8 && strspn(text->bytes, "0123456789-,; \t\r\n") == text->size)
        return status_fail(status, STATUS_BAD_FILE, "it is text, not binary");
    if (text->size % width != 0)
        return status_fail(status, STATUS_BAD_FILE,
                           "its %zu bytes are no whole number of %zu-byte ids", text->size, width);
    return STATUS_OK;
}

static enum status_code parse_binary(const struct text *text, size_t width, bool big_endian,
                                     struct numbers *numbers, struct status *status)
{
    TRY(check_binary(text, width, status));
    const size_t count = text->size / width;
    uint64_t *ids = calloc(count + 1, sizeof *ids);
    if (!ids)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "no memory for %zu ids", count);
    for (size_t i = 0; i < count; i++)
        for (size_t byte = 0; byte < width; byte++)
            ids[i] = ids[i] << 8 |
                     (uint8_t)text->bytes[i * width + (big_endian ? byte : width - 1 - byte)];
    *numbers = (struct numbers){.data = ids, .count = count, .rows = count};
    return STATUS_OK;
}

static enum status_code read_source(const char *source, struct text *text, struct status *status)
{
    if (strcmp(source, "-") == 0)
        return read_all(stdin, text, status);
    FILE *file = fopen(source + 1, "rbe");
    if (!file)
        return status_fail(status, STATUS_BAD_FILE, "%s", strerror(errno));
    const enum status_code code = read_all(file, text, status);
    fclose(file);
    return code;
}

/* Frees the text, and names the source in a failure. */
static enum status_code end_source(const char *source, struct text *text, enum status_code code,
                                   struct status *status)
{
    free(text->bytes);
    if (code != STATUS_OK)
        status_prefix(status, "%s: ", source[0] == '@' ? source + 1 : "standard input");
    return code;
}

enum status_code numbers_read(const char *source, enum numbers_kind kind, struct numbers *numbers,
                              struct status *status)
{
    if (strcmp(source, "-") != 0 && source[0] != '@')
        return numbers_parse(source, strlen(source), kind, numbers, status);
    struct text text = {0};
    enum status_code code = read_source(source, &text, status);
    if (code == STATUS_OK)
        code = parse_text(&text, kind, numbers, status);
    return end_source(source, &text, code, status);
}

enum status_code numbers_read_text(const char *source, char **result, struct status *status)
{
    struct text text = {0};
    enum status_code code = read_source(source, &text, status);
    if (code == STATUS_OK)
        code = decode(&text, status);
    if (code != STATUS_OK)
        return end_source(source, &text, code, status);
    *result = text.bytes;
    return STATUS_OK;
}

enum status_code numbers_read_binary(const char *source, size_t width, bool big_endian,
                                     struct numbers *numbers, struct status *status)
{
    struct text text = {0};
    enum status_code code = read_source(source, &text, status);
    if (code == STATUS_OK)
        code = parse_binary(&text, width, big_endian, numbers, status);
    return end_source(source, &text, code, status);
}
