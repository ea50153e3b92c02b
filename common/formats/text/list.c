/* Brackets, line ends and comments cut the text into runs, which are split as a table's vectors
 * are. A row ends at a closing bracket or, outside brackets, at the end of its line. */
#include "common/formats/text/list.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unictype.h>
#include <unistr.h>

#include "common/base/number.h"

#define MAX_DEPTH 4
#define SEPARATORS " \t,;"
#define GAP SEPARATORS "\"'"
#define RUN_ENDS "[](){}\r\n"

struct parser {
    size_t line;
    enum numbers_kind kind;
    char mark; /* the decimal one */
    struct numbers numbers;
    size_t columns; /* of the first row */

    size_t in_row;
    bool zero_padded;             /* the row's first number starts with a zero */
    bool has_nonzero, has_normal; /* of a query: as it is written, and in float32 */
    size_t marks;                 /* commas and semicolons since the last number */
    char delimiter;               /* of the row, once it has shown one */
    bool spaced;                  /* a blank goes with that */

    char expected[MAX_DEPTH]; /* the closers of the open brackets */
    unsigned depth;
    bool after_closer;
    char quote; /* the one that is open */
    struct status *status;
};

#define refuse(parser, ...) status_fail((parser)->status, STATUS_BAD_REQUEST, __VA_ARGS__)

static const char mixed[] =
    "has mixed separators; use one kind, with decimal points and without thousands separators";
static const char quoted[] = "has a separator inside a quoted number; remove thousands separators "
                             "and decimal commas, or put a list in brackets";

static enum status_code end_row(struct parser *parser)
{
    const size_t length = parser->in_row;
    if (parser->has_nonzero && !parser->has_normal)
        return refuse(parser, "a query that is too small for float32; scale it up");
    parser->has_nonzero = parser->has_normal = false;
    parser->in_row = 0;
    parser->marks = 0;
    parser->delimiter = '\0';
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

/* The "005" of "1,005" is a group of thousands, unless the row's numbers are padded with zeros. */
static enum status_code check_grouping(struct parser *parser, const char *text)
{
    const bool padded = text[0] == '0' && isdigit((unsigned char)text[1]);
    if (parser->in_row == 0)
        parser->zero_padded = padded;
    else if (padded && !parser->zero_padded && strspn(text, "0123456789") == 3)
        return refuse(parser,
                      "\"%.3s\" looks like part of the number before it; remove thousands "
                      "separators and decimal commas",
                      text);
    return STATUS_OK;
}

/* Returns NULL, or the fault in words that follow the quoted text. */
static const char *store(struct parser *parser, struct slice text)
{
    if (parser->kind == NUMBERS_INTEGERS)
        return number_integer(text.start, slice_length(text),
                              (int64_t *)parser->numbers.data + parser->numbers.count);
    float *value = (float *)parser->numbers.data + parser->numbers.count;
    const enum number_result result = number_real(text.start, text.end, parser->mark, value);
    if (result != NUMBER_OK)
        return result == NUMBER_TOO_LARGE ? "is too large for float32"
                                          : number_fault(text.start, slice_length(text));
    if (parser->kind == NUMBERS_QUERIES) {
        const size_t zeros = strspn(text.start, parser->mark == ',' ? "+-0," : "+-0.");
        parser->has_nonzero |= isdigit((unsigned char)text.start[zeros]) != 0;
        parser->has_normal |= fabsf(*value) >= FLT_MIN;
    }
    return NULL;
}

static enum status_code pass_gap(struct parser *parser, struct slice gap)
{
    for (const char *at = gap.start; at < gap.end; at++) {
        parser->marks += *at == ',' || *at == ';';
        if (*at != '"' && *at != '\'')
            continue;
        if (parser->quote && parser->quote != *at)
            return refuse(parser, "quotes that do not match");
        parser->quote = (char)(parser->quote ? '\0' : *at);
    }
    return STATUS_OK;
}

static enum status_code read_number(struct parser *parser, struct field field)
{
    const char *fault = store(parser, field.text);
    if (fault && slice_holds(field.text, parser->mark == ',' ? " \t;" : SEPARATORS) &&
        !isalpha((unsigned char)*field.text.start))
        fault = field.quoted ? quoted : mixed;
    else if (fault && slice_holds(field.text, "\"'"))
        fault = "has a quote inside a number, or one that is not closed; remove it";
    if (fault)
        return refuse(parser, "\"%s\" %s", field_excerpt(field).text, fault);
    if (parser->after_closer)
        return refuse(parser, "a number stands outside the brackets before it");
    if (parser->marks > (parser->in_row > 0 ? 1U : 0U))
        return refuse(parser, "an empty field");
    TRY(check_grouping(parser, field.text.start));
    parser->numbers.count++;
    parser->in_row++;
    parser->marks = 0;
    return STATUS_OK;
}

/* Within a row all gaps are of one kind, which is what tells "1,5, 2,5" from a list of four. A list
 * in quotes needs a mark and a blank in each, since spreadsheets save "1,234" and "1 234". */
static enum status_code check_gap(struct parser *parser, struct field run, char delimiter,
                                  struct slice gap)
{
    const bool spaced = slice_holds(gap, " \t");
    if (run.quoted && !numbers_are_vectors(parser->kind) && parser->depth == 0 &&
        (!spaced || delimiter == DELIMITER_BLANKS))
        return refuse(parser, "\"%s\" %s", field_excerpt(run).text, quoted);
    if (parser->delimiter &&
        (delimiter != parser->delimiter || (delimiter == ',' && spaced != parser->spaced)))
        return refuse(parser, "\"%s\" %s", field_excerpt(run).text, mixed);
    parser->delimiter = delimiter;
    parser->spaced = spaced;
    return STATUS_OK;
}

/* Quotes hold one number each, or else all of them. Empty fields at the end do not count. */
static enum status_code read_run(struct parser *parser, const char *start, const char *end)
{
    struct slice text = {start + strspn(start, SEPARATORS), end};
    if (start + strspn(start, GAP) == end)
        return pass_gap(parser, (struct slice){start, end});
    while (strchr(SEPARATORS, text.end[-1]) ||
           (slice_length(text) > 3 && strchr(SEPARATORS, text.end[-3]) &&
            memcmp(text.end - 2, "\"\"", 2) == 0))
        text.end -= text.end[-1] == '"' ? 2 : 1;
    const struct field whole = field_unquote((struct field){text, false});
    const struct field run =
        whole.quoted && slice_holds(whole.text, "\"'") ? (struct field){text, false} : whole;
    const char *passed = start;
    struct fields fields = fields_of_vector(run.text, parser->mark);
    for (struct field field; fields_next(&fields, &field);) {
        field = field_unquote(field);
        if (slice_length(field.text) == 0)
            continue;
        const struct slice gap = {passed, field.text.start};
        TRY(pass_gap(parser, gap));
        TRY(read_number(parser, field));
        if (passed != start)
            TRY(check_gap(parser, run, fields.delimiter, gap));
        passed = field.text.end;
    }
    return pass_gap(parser, (struct slice){passed, end});
}

static enum status_code open_bracket(struct parser *parser, char opener)
{
    if (parser->in_row > 0)
        return refuse(parser, "a number stands outside the brackets after it");
    if (parser->depth == MAX_DEPTH)
        return refuse(parser, "brackets nested over %d deep", MAX_DEPTH);
    parser->expected[parser->depth++] = bracket_closer(opener);
    parser->after_closer = false;
    return end_row(parser);
}

static enum status_code close_bracket(struct parser *parser, char closer)
{
    if (parser->depth == 0 || parser->expected[parser->depth - 1] != closer)
        return refuse(parser, "\"%c\" closes no bracket", closer);
    if (closer == ')' && parser->in_row == 1 && parser->marks == 0)
        return refuse(parser, "one number in parentheses may mean a negative one; write its sign");
    if (numbers_are_vectors(parser->kind) && parser->in_row == 0 && !parser->after_closer)
        return refuse(parser, "an empty vector");
    parser->depth--;
    parser->after_closer = true;
    return end_row(parser);
}

static enum status_code end_line(struct parser *parser)
{
    if (parser->depth > 0)
        return STATUS_OK;
    if (parser->quote)
        return refuse(parser, "a quote is not closed; remove it");
    parser->after_closer = false;
    return end_row(parser);
}

static const char *next_line(struct parser *parser, const char *line_end)
{
    parser->line++;
    return line_end + 1 + (line_end[0] == '\r' && line_end[1] == '\n');
}

/* A comment needs its blank: a spreadsheet's "#N/A" is a missing value. */
static const char *run_end(const char *start)
{
    const char *at = start + strcspn(start, RUN_ENDS "#");
    while (*at == '#' && !(strchr(" \t\r\n", at[1]) && (at == start || strchr(GAP, at[-1]))))
        at += 1 + strcspn(at + 1, RUN_ENDS "#");
    return at;
}

static enum status_code parse(struct parser *parser, struct slice text)
{
    for (const char *at = text.start;;) {
        const char *end = run_end(at);
        TRY(read_run(parser, at, end));
        at = *end == '#' ? end + strcspn(end, "\r\n") : end;
        if (at == text.end)
            break;
        if (*at == '\0')
            return refuse(parser, "a NUL byte; this is not text");
        if (*at == '\r' || *at == '\n') {
            TRY(end_line(parser));
            at = next_line(parser, at);
        } else {
            TRY(bracket_closer(*at) ? open_bracket(parser, *at) : close_bracket(parser, *at));
            at++;
        }
    }
    if (parser->depth > 0)
        return refuse(parser, "the text ends before \"%c\"", parser->expected[parser->depth - 1]);
    return end_line(parser);
}

/* Not with a sign, a space or a digit of any script, as a number may. The byte that starts a
 * character counts as a letter where the rest of it is no UTF-8. */
static bool starts_with_letter(const char *word)
{
    ucs4_t first;
    if (u8_strmbtouc(&first, (const uint8_t *)word) < 0)
        return (uint8_t)*word >= 0xc0;
    return uc_is_general_category(first, UC_LETTER);
}

/* A title or a header starts with a letter, and has more words than numbers. It is never what a
 * damaged first row would be: a missing value, or a number with a unit. */
static bool is_heading(const char *line, size_t length)
{
    size_t words = 0;
    size_t numbers = 0;
    if (strncmp(line, "# ", 2) == 0 || strspn(line, GAP) >= length)
        return true;
    for (const char *at = line; (at += strspn(at, GAP)) < line + length;) {
        const size_t size = strcspn(at, GAP "\r\n");
        const struct field field = {{at, at + size}, false};
        const bool number = !starts_with_letter(at) || field_kind(field) != FIELD_TEXT;
        if (number && words == 0)
            return false;
        ++*(number ? &numbers : &words);
        at += size;
    }
    return words > numbers;
}

/* Returns the first line below them. A file of nothing else has none. */
static const char *pass_headings(struct parser *parser, const char *text)
{
    for (const char *line = text;;) {
        const char *start = line + strspn(line, SEPARATORS);
        const size_t length = strcspn(start, "\r\n");
        if (!is_heading(start, length))
            return line;
        if (start[length] == '\0')
            break;
        line = next_line(parser, start + length);
    }
    parser->line = 1;
    return text;
}

/* Between semicolons or tabs, a comma with a digit on each side is a decimal one. Between tabs it
 * may also part thousands, unless some other count of digits than three follows one. */
static char find_mark(const char *text)
{
    bool sure = strchr(text, ';') != NULL;
    if (strchr(text, '.') || !strchr(text, ',') || (!sure && !strchr(text, '\t')))
        return '.';
    for (const char *at = text; (at = strchr(at, ',')); at++) {
        const size_t digits = strspn(at + 1, "0123456789");
        if (at == text || !isdigit((unsigned char)at[-1]) || digits == 0 || at[digits + 1] == ',')
            return '.';
        sure |= digits != 3;
    }
    return sure ? ',' : '.';
}

/* A data frame without names heads its columns 0, 1, 2, which would be one more vector. */
static bool may_be_header(const char *line, char mark, const struct numbers *numbers)
{
    const float *values = numbers->data;
    const size_t dim = numbers->rows > 1 ? numbers->count / numbers->rows : 0;
    if (dim < 3 || (values[0] != 0 && values[0] != 1) ||
        strcspn(line, (char[]){mark, '[', '\0'}) < strcspn(line, "\r\n"))
        return false;
    for (size_t i = 1; i < dim; i++)
        if (values[i] != values[0] + (float)i)
            return false;
    return strchr(line, mark) != NULL;
}

enum status_code list_parse(struct slice text, enum numbers_kind kind, bool saved,
                            struct numbers *numbers, struct status *status)
{
    struct parser parser = {.line = 1, .kind = kind, .mark = '.', .status = status};
    /* Each number takes two bytes or more. Pages that stay unused cost no memory. */
    parser.numbers.data = calloc(slice_length(text) / 2 + 1,
                                 kind == NUMBERS_INTEGERS ? sizeof(int64_t) : sizeof(float));
    if (!parser.numbers.data)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "no memory for its numbers");
    if (saved)
        text.start = pass_headings(&parser, text.start);
    if (saved && kind != NUMBERS_INTEGERS)
        parser.mark = find_mark(text.start);
    const size_t first_line = parser.line;
    enum status_code code = parse(&parser, text);
    if (code == STATUS_OK && saved && numbers_are_vectors(kind) &&
        may_be_header(text.start, parser.mark, &parser.numbers)) {
        parser.line = first_line;
        code = refuse(&parser, "the first vector counts its columns, so it may be a header; remove "
                               "it, or write it with decimal points");
    }
    if (code != STATUS_OK) {
        free(parser.numbers.data);
        return status_prefix(status, "line %zu: ", parser.line);
    }
    *numbers = parser.numbers;
    return STATUS_OK;
}
