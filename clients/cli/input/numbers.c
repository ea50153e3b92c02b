/* A row ends at a closing bracket or, outside brackets, at the end of its line. Within a row all
 * gaps are of one kind, which is what tells "1,5 2,5" from a list of four. */
#include "clients/cli/input/numbers.h"

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/number.h"

#define MAX_DEPTH 4
#define QUOTED_BYTES 40

static const char openers[] = "[({";
static const char closers[] = "])}";
static const char delimiters[] = " \t\r\n,;\"'[](){}";

/* What lies between two numbers. */
struct gap {
    char mark;      /* ',' or ';', or 0 for blanks alone */
    unsigned marks; /* how many of them */
    bool blank;
    bool wrapped; /* it holds a line break */
};

struct parser {
    const char *at;
    size_t line;
    enum numbers_kind kind;
    struct numbers numbers;
    size_t capacity;
    size_t columns; /* of the first row */

    size_t in_row;
    bool zero_padded;             /* the row's first number starts with a zero */
    bool has_nonzero, has_normal; /* of a query: as it is written, and in float32 */
    struct gap gap;
    struct gap row_gap; /* valid once has_row_gap */
    bool has_row_gap;

    char expected[MAX_DEPTH]; /* the closers of the open brackets */
    unsigned depth;
    bool after_closer;
    char quote; /* the one that is open */
    size_t in_quote;
    bool quoted_row; /* a pair of quotes in this row holds several numbers */
    struct status *status;
};

#define refuse(parser, ...) status_fail((parser)->status, STATUS_BAD_REQUEST, __VA_ARGS__)

static enum status_code end_row(struct parser *parser)
{
    const size_t length = parser->in_row;
    if (parser->has_nonzero && !parser->has_normal)
        return refuse(parser, "a query that is too small for float32; scale it up");
    parser->has_nonzero = parser->has_normal = false;
    parser->in_row = 0;
    parser->gap = (struct gap){0};
    parser->has_row_gap = false;
    parser->quoted_row = false;
    if (length == 0)
        return STATUS_OK;
    if (parser->numbers.rows++ == 0) {
        parser->columns = length;
        return STATUS_OK;
    }
    if (!numbers_are_vectors(parser->kind) && (length > 1 || parser->columns > 1))
        return refuse(parser, "several rows and columns, where a list is one row or one column; "
                              "remove other columns, thousands separators and decimal commas");
    if (length != parser->columns)
        return refuse(parser, "a vector of length %zu, but the first has length %zu", length,
                      parser->columns);
    return STATUS_OK;
}

static enum status_code check_gap(struct parser *parser)
{
    const struct gap gap = parser->gap;
    if (parser->after_closer)
        return refuse(parser, "a number stands outside the brackets before it");
    if (gap.marks > (parser->in_row > 0 ? 1U : 0U))
        return refuse(parser, "an empty field");
    if (parser->in_row == 0 || gap.wrapped)
        return STATUS_OK;
    if (!gap.mark && !gap.blank)
        return refuse(parser, "a quote inside a number; remove thousands separators");
    if (parser->has_row_gap && (gap.mark != parser->row_gap.mark ||
                                (gap.mark == ',' && gap.blank != parser->row_gap.blank)))
        return refuse(parser, "mixed separators; use one kind, with decimal points and without "
                              "thousands separators");
    parser->row_gap = gap;
    parser->has_row_gap = true;
    return STATUS_OK;
}

/* The "005" of "1,005" is a group of thousands, unless the row's numbers are padded with zeros. */
static enum status_code check_grouping(struct parser *parser, size_t length)
{
    const char *text = parser->at;
    const bool padded = text[0] == '0' && length > 1 && text[1] >= '0' && text[1] <= '9';
    if (parser->in_row == 0)
        parser->zero_padded = padded;
    else if (padded && !parser->zero_padded && strspn(text, "0123456789") == 3)
        return refuse(parser,
                      "\"%.3s\" looks like part of the number before it; remove thousands "
                      "separators and decimal commas",
                      text);
    return STATUS_OK;
}

/* Quotes hold one number, or else a whole row. In a list that row needs a mark and a blank in each
 * gap, since "1,234" and "1 234" are how spreadsheets save one number. */
static enum status_code check_quoting(struct parser *parser)
{
    const bool continues_quote = parser->quote && parser->in_quote > 0;
    if (parser->depth > 0 || parser->in_row == 0 || !(continues_quote || parser->quoted_row))
        return STATUS_OK;
    const bool clear = numbers_are_vectors(parser->kind) || (parser->gap.mark && parser->gap.blank);
    parser->quoted_row = true;
    if (!continues_quote || parser->in_row > parser->in_quote || !clear)
        return refuse(parser, "a separator inside a quoted number; remove thousands separators and "
                              "decimal commas, or put a list in brackets");
    return STATUS_OK;
}

static enum status_code make_room(struct parser *parser)
{
    if (parser->numbers.count < parser->capacity)
        return STATUS_OK;
    const size_t capacity = parser->capacity * 2 + 64;
    void *data = reallocarray(parser->numbers.data, capacity,
                              parser->kind == NUMBERS_INTEGERS ? sizeof(int64_t) : sizeof(float));
    if (!data)
        return status_fail(parser->status, STATUS_OUT_OF_MEMORY, "no memory for %zu numbers",
                           capacity);
    parser->numbers.data = data;
    parser->capacity = capacity;
    return STATUS_OK;
}

static bool is_nonzero(const char *text, size_t length)
{
    for (size_t i = 0; i < length && text[i] != 'e' && text[i] != 'E'; i++)
        if (text[i] >= '1' && text[i] <= '9')
            return true;
    return false;
}

static const char *read_real(const char *text, size_t length, float *value)
{
    const enum number_result result = number_real(text, text + length, '.', value);
    if (result == NUMBER_TOO_LARGE)
        return "is too large for float32";
    return result == NUMBER_OK ? NULL : number_fault(text, length);
}

static enum status_code read_number(struct parser *parser)
{
    const char *text = parser->at;
    const size_t length = strcspn(text, delimiters);
    struct numbers *numbers = &parser->numbers;
    TRY(make_room(parser));
    const char *fault =
        parser->kind == NUMBERS_INTEGERS
            ? number_integer(text, length, (int64_t *)numbers->data + numbers->count)
            : read_real(text, length, (float *)numbers->data + numbers->count);
    if (fault)
        return refuse(parser, "\"%.*s\" %s", (int)(length < QUOTED_BYTES ? length : QUOTED_BYTES),
                      text, fault);
    TRY(check_gap(parser));
    TRY(check_grouping(parser, length));
    TRY(check_quoting(parser));
    if (parser->kind == NUMBERS_QUERIES) {
        parser->has_nonzero |= is_nonzero(text, length);
        parser->has_normal |= fabsf(((float *)numbers->data)[numbers->count]) >= FLT_MIN;
    }
    numbers->count++;
    parser->in_row++;
    parser->in_quote++;
    parser->gap = (struct gap){0};
    parser->at += length;
    return STATUS_OK;
}

static enum status_code open_bracket(struct parser *parser, char opener)
{
    if (parser->in_row > 0)
        return refuse(parser, "a number stands outside the brackets after it");
    if (parser->depth == MAX_DEPTH)
        return refuse(parser, "brackets nested over %d deep", MAX_DEPTH);
    parser->expected[parser->depth++] = closers[strchr(openers, opener) - openers];
    parser->after_closer = false;
    return end_row(parser);
}

static enum status_code close_bracket(struct parser *parser, char closer)
{
    if (parser->depth == 0 || parser->expected[parser->depth - 1] != closer)
        return refuse(parser, "\"%c\" closes no bracket", closer);
    if (closer == ')' && parser->in_row == 1 && !parser->gap.mark)
        return refuse(parser, "one number in parentheses may mean a negative one; write its sign");
    if (numbers_are_vectors(parser->kind) && parser->in_row == 0 && !parser->after_closer)
        return refuse(parser, "an empty vector");
    parser->depth--;
    parser->after_closer = true;
    return end_row(parser);
}

static enum status_code toggle_quote(struct parser *parser, char quote)
{
    if (parser->quote && parser->quote != quote)
        return refuse(parser, "quotes that do not match");
    parser->quote = (char)(parser->quote ? '\0' : quote);
    parser->in_quote = 0;
    return STATUS_OK;
}

static enum status_code end_line(struct parser *parser)
{
    if (parser->depth > 0) {
        parser->gap.wrapped = true;
        return STATUS_OK;
    }
    if (parser->quote)
        return refuse(parser, "a quote is not closed; remove it, if it separates thousands");
    parser->after_closer = false;
    return end_row(parser);
}

static enum status_code read_delimiter(struct parser *parser)
{
    const char delimiter = *parser->at++;
    switch (delimiter) {
    case '\r':
    case '\n':
        TRY(end_line(parser));
        parser->at += delimiter == '\r' && *parser->at == '\n';
        parser->line++;
        return STATUS_OK;
    case ' ':
    case '\t':
        parser->gap.blank = true;
        return STATUS_OK;
    case ',':
    case ';':
        parser->gap.mark = delimiter;
        parser->gap.marks++;
        return STATUS_OK;
    case '"':
    case '\'':
        return toggle_quote(parser, delimiter);
    default:
        return strchr(openers, delimiter) ? open_bracket(parser, delimiter)
                                          : close_bracket(parser, delimiter);
    }
}

static enum status_code parse(struct parser *parser, const char *end)
{
    while (parser->at < end) {
        const char *at = parser->at;
        if (*at == '\0')
            return refuse(parser, "a NUL byte; this is not text");
        /* A comment needs its blank: a spreadsheet's "#N/A" is a missing value. */
        if (*at == '#' && strchr(" \t\r\n", at[1]))
            parser->at += strcspn(at, "\r\n");
        else
            TRY(strchr(delimiters, *at) ? read_delimiter(parser) : read_number(parser));
    }
    if (parser->depth > 0)
        return refuse(parser, "the text ends before \"%c\"", parser->expected[parser->depth - 1]);
    return end_line(parser);
}

enum status_code numbers_parse(const char *text, size_t size, enum numbers_kind kind,
                               struct numbers *numbers, struct status *status)
{
    struct parser parser = {.at = text, .line = 1, .kind = kind, .status = status};
    const enum status_code code = parse(&parser, text + size);
    if (code != STATUS_OK) {
        free(parser.numbers.data);
        status_prefix(status, "line %zu: ", parser.line);
        return code;
    }
    *numbers = parser.numbers;
    return STATUS_OK;
}
