#include "common/formats/text/fields.h"

#include <ctype.h>
#include <string.h>
#include <unicode/uchar.h>
#include <unicode/utf8.h>

#include "common/base/number.h"
#include "common/base/portable.h"

#define DIGITS "0123456789"

/* How spreadsheets and data frames write a missing value. */
static const char *const missing_values[] = {"NA",  "N/A",     "#N/A",  "null",  "None",    "<NA>",
                                             "\\N", "#VALUE!", "#NUM!", "#REF!", "#DIV/0!", NULL};

static bool is_blank(char byte)
{
    return byte == ' ' || byte == '\t';
}

bool slice_holds(struct slice text, const char *bytes)
{
    while (*bytes && !memchr(text.start, *bytes, slice_length(text)))
        bytes++;
    return *bytes != '\0';
}

static bool is_real(struct slice text, char mark)
{
    float value;
    text = field_unquote((struct field){text, false}).text;
    return number_real(text.start, text.end, mark, &value) != NUMBER_NONE;
}

char bracket_closer(char opener)
{
    return (char)(opener == '[' ? ']' : opener == '{' ? '}' : opener == '(' ? ')' : '\0');
}

bool bracket_closes(char byte)
{
    return byte == ']' || byte == '}' || byte == ')';
}

struct slice slice_trim(struct slice text)
{
    while (text.start < text.end && is_blank(*text.start))
        text.start++;
    while (text.start < text.end && is_blank(text.end[-1]))
        text.end--;
    return text;
}

struct fields fields_of(struct slice line, char delimiter)
{
    return (struct fields){line, delimiter, false};
}

static bool next_between_blanks(struct fields *fields, struct field *field)
{
    const char *start = slice_trim(fields->rest).start;
    const char *end = start;
    while (end < fields->rest.end && !is_blank(*end))
        end++;
    *field = (struct field){{start, end}, false};
    fields->rest.start = end;
    return start < end;
}

/* Where the quote or bracket that starts `text` is closed, or NULL. */
static const char *find_closer(struct slice text)
{
    if (text.start == text.end)
        return NULL;
    const char closer = bracket_closer(*text.start);
    if (closer)
        return memchr(text.start, closer, slice_length(text));
    if (*text.start == '\'' && strchr("0123456789+-.[({", text.start[1]))
        return memchr(text.start + 1, '\'', slice_length(text) - 1);
    for (const char *at = text.start + 1; *text.start == '"' && at < text.end; at++)
        if (*at == '"' && (++at == text.end || *at != '"'))
            return at - 1;
    return NULL;
}

/* A quote that is never closed is a letter like any other, as in a file of tokens. */
bool fields_next(struct fields *fields, struct field *field)
{
    if (fields->delimiter == DELIMITER_BLANKS)
        return next_between_blanks(fields, field);
    if (fields->done)
        return false;
    struct slice *rest = &fields->rest;
    while (rest->start < rest->end && *rest->start == ' ')
        rest->start++;
    const char *closer = find_closer(*rest);
    const char *from = closer ? closer : rest->start;
    const char *end = memchr(from, fields->delimiter, (size_t)(rest->end - from));
    *field = (struct field){slice_trim((struct slice){rest->start, end ? end : rest->end}), false};
    if (closer && !bracket_closes(*closer) && closer + 1 == field->text.end)
        *field = (struct field){{field->text.start + 1, closer}, true};
    fields->done = !end;
    rest->start = end ? end + 1 : rest->end;
    return true;
}

void fields_extend_word(struct fields *fields, struct field *field, char mark)
{
    struct field next;
    for (struct fields ahead = *fields; fields->delimiter == DELIMITER_BLANKS &&
                                        fields_next(&ahead, &next) && !is_real(next.text, mark);
         *fields = ahead)
        field->text.end = next.text.end;
}

static bool in_brackets(struct slice text)
{
    return slice_length(text) >= 2 && bracket_closer(*text.start) &&
           text.end[-1] == bracket_closer(*text.start);
}

bool field_is_enclosed(struct field field)
{
    return field.quoted || in_brackets(field.text);
}

struct field field_unquote(struct field field)
{
    struct slice text = slice_trim(field.text);
    for (; slice_length(text) >= 2 && (*text.start == '"' || *text.start == '\'') &&
           text.end[-1] == *text.start;
         field.quoted = true)
        text = slice_trim((struct slice){text.start + 1, text.end - 1});
    return (struct field){text, field.quoted};
}

struct fields field_elements(struct field field, char *mark)
{
    struct slice text = slice_trim(field.text);
    if (in_brackets(text))
        text = slice_trim((struct slice){text.start + 1, text.end - 1});
    text.end -= text.end > text.start && text.end[-1] == ',';
    const bool commas_separate =
        !slice_holds(text, ";|") && slice_holds(text, ",") &&
        (!slice_holds(text, " ") || memmem(text.start, slice_length(text), ", ", 2));
    *mark = slice_holds(text, ".") || commas_separate ? '.' : ',';
    const char *delimiter = *mark == '.' ? ";|," : ";|";
    while (*delimiter && !memchr(text.start, *delimiter, slice_length(text)))
        delimiter++;
    return fields_of(text, (char)(*delimiter ? *delimiter : DELIMITER_BLANKS));
}

/* 1,234.5 or 1.234,5, which would pass for two numbers. */
static bool has_both_marks(struct slice text)
{
    const char *at = text.start + (*text.start == '-');
    const size_t lead = strspn(at, DIGITS);
    const char separator = at[lead];
    if (lead < 1 || lead > 3 || (separator != '.' && separator != ','))
        return false;
    for (at += lead; *at == separator && strspn(at + 1, DIGITS) == 3;)
        at += 4;
    return *at == (separator == '.' ? ',' : '.') && at + 1 + strspn(at + 1, DIGITS) == text.end;
}

/* One number in parentheses is how accountants write a negative one. */
static bool is_vector(struct field field)
{
    char mark;
    size_t numbers = 0;
    size_t others = 0;
    struct field element;
    for (struct fields elements = field_elements(field, &mark); fields_next(&elements, &element);)
        ++*(is_real(element.text, mark) ? &numbers : &others);
    return numbers > others &&
           (numbers > 1 || (in_brackets(field.text) && *field.text.start != '('));
}

/* Also as a vector: "[]", "[null, null]". */
static bool is_missing(struct slice text)
{
    char mark;
    struct field first = {text, false};
    if (in_brackets(text)) {
        struct fields elements = field_elements(first, &mark);
        if (!fields_next(&elements, &first) || slice_length(first.text) == 0)
            return true;
    }
    return field_is_one_of(first, missing_values);
}

enum field_kind field_kind(struct field field)
{
    const struct slice text = field_unquote(field).text;
    size_t digits = 0;
    size_t numerals = 0; /* of any script */
    size_t letters = 0;
    for (size_t at = 0; at < slice_length(text);) {
        UChar32 character;
        U8_NEXT((const uint8_t *)text.start, at, slice_length(text), character);
        digits += character >= '0' && character <= '9';
        numerals += u_isdigit(character) != 0;
        letters += u_isalpha(character) != 0;
    }
    if (text.start == text.end)
        return FIELD_EMPTY;
    if (digits > 0 && digits + (*text.start == '-' || *text.start == '+') == slice_length(text))
        return FIELD_INTEGER;
    if (is_real(text, '.'))
        return FIELD_REAL;
    if (is_real(text, ','))
        return FIELD_COMMA_REAL;
    if (!has_both_marks(text) && is_vector(field))
        return FIELD_VECTOR;
    return (numerals > 0 && letters == 0) || is_missing(text) ? FIELD_FLAWED : FIELD_TEXT;
}

bool field_equals(struct field field, struct slice text)
{
    return slice_length(field.text) == slice_length(text) &&
           strncasecmp(field.text.start, text.start, slice_length(text)) == 0;
}

bool field_is_one_of(struct field field, const char *const *texts)
{
    while (*texts && !field_equals(field, (struct slice){*texts, strchr(*texts, '\0')}))
        texts++;
    return *texts != NULL;
}

const char *field_integer(struct field field, int64_t *value)
{
    char copy[64] = {0};
    const struct slice text = field_unquote(field).text;
    const size_t length = slice_length(text);
    if (length >= sizeof copy || memchr(text.start, '\0', length))
        return "is not a number";
    memcpy(copy, text.start, length);
    return number_integer(copy, length, value);
}

struct excerpt field_excerpt(struct field field)
{
    struct excerpt excerpt = {0};
    const size_t length = min_u64(slice_length(field.text), sizeof excerpt.text - 1);
    for (size_t i = 0; i < length; i++)
        excerpt.text[i] =
            (char)(iscntrl((unsigned char)field.text.start[i]) ? '?' : field.text.start[i]);
    return excerpt;
}
