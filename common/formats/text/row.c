#include "common/formats/text/row.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/number.h"

enum line_kind text_line_kind(const struct dialect *dialect, struct slice line)
{
    /* Among words, "#" is one more. */
    const bool has_words = dialect->has_labels ||
                           (dialect->has_attributes && dialect->purposes[0] == COLUMN_ATTRIBUTE);
    if (line.start == line.end || (!has_words && line_is_comment(line)))
        return LINE_BLANK;
    size_t delimiters = 0;
    for (const char *at = line.start; at < line.end; at++) {
        if (*at != dialect->delimiter && !strchr(dialect->width == 1 ? " \t\",;" : " \t\"", *at))
            return LINE_ROW;
        delimiters += *at == dialect->delimiter;
    }
    if (dialect->delimiter == DELIMITER_BLANKS || dialect->width == 1)
        return memchr(line.start, '"', slice_length(line)) ? LINE_ROW : LINE_BLANK;
    return delimiters + 1 >= dialect->width ? LINE_HOLLOW : LINE_BLANK;
}

/* What reals and integers have in common. */
static const char *fault_of(struct field field, const char *otherwise)
{
    const char *start = field.text.start;
    if (slice_length(field.text) == 0)
        return "is empty; write a number in an empty field, or nan for a missing value";
    if (*start == '(' && field.text.end[-1] == ')')
        return "is in parentheses, which may mean a negative number; write its sign";
    if ((*start == '"' || *start == '[') && !field_is_enclosed(field) && field.text.end[-1] != '"')
        return "is not closed, or has more beside it";
    if (field.quoted && slice_holds(field.text, ", ") && field_kind(field) != FIELD_TEXT)
        return "is not a number; write plain digits, without thousands separators or decimal "
               "commas inside a quoted number";
    return otherwise;
}

enum status_code text_field_real(struct field field, char mark, float *value, struct status *status)
{
    field = field_unquote(field);
    const enum number_result result = number_real(field.text.start, field.text.end, mark, value);
    if (result == NUMBER_OK)
        return STATUS_OK;
    const enum field_kind kind = field_kind(field);
    const char *fault =
        result == NUMBER_TOO_LARGE ? "is too large for float32"
        : kind == (mark == '.' ? FIELD_COMMA_REAL : FIELD_REAL)
            ? "has not the file's decimal mark; write decimal points, without thousands "
              "separators, or in load set decimal"
        : kind == FIELD_TEXT
            ? "is not a number; remove it, or in load see header_lines, label_column and "
              "skip_columns"
            : "is not a number; write plain ASCII digits, without units, thousands separators or "
              "mixed separators";
    return status_fail(status, STATUS_BAD_FILE, "\"%s\" %s", field_excerpt(field).text,
                       fault_of(field, fault));
}

enum status_code text_field_integer(struct field field, int64_t *value, struct status *status)
{
    const char *fault = field_integer(field, value);
    if (!fault)
        return STATUS_OK;
    if (slice_holds(field.text, " \t,;'") && field_kind(field) != FIELD_TEXT)
        fault = "is not a number; remove thousands separators and mixed separators";
    return status_fail(status, STATUS_BAD_FILE, "\"%s\" %s", field_excerpt(field).text,
                       fault_of(field, fault));
}

static enum status_code read_vector(struct field vector, uint64_t dim, float *values,
                                    struct status *status)
{
    char mark;
    uint64_t count = 0;
    float spare;
    struct fields elements = field_elements(vector, &mark);
    for (struct field field; fields_next(&elements, &field); count++)
        TRY(text_field_real(field, mark, count < dim ? &values[count] : &spare, status));
    if (count == dim)
        return STATUS_OK;
    return status_fail(status, STATUS_BAD_FILE,
                       "the vector has %" PRIu64 " values, but the first has %" PRIu64, count, dim);
}

/* The space before the last field up to `end`, or NULL. */
static const char *blank_before_last(const char *start, const char *end)
{
    while (end > start && end[-1] == ' ')
        end--;
    return memrchr(start, ' ', (size_t)(end - start));
}

/* Where the dim is promised, a word may be blank or hold whole numbers: it is all that stands
 * before so many values. Only a line that could have such a word is counted from its end. */
static bool take_odd_word(const struct dialect *dialect, struct fields *fields, struct field *word)
{
    const struct slice line = fields->rest;
    struct fields ahead = *fields;
    struct field next;
    if (!fields_next(&ahead, word))
        return false;
    fields_extend_word(&ahead, word, dialect->mark);
    if (word->text.start == line.start &&
        (!fields_next(&ahead, &next) || slice_holds(next.text, ".,eE")))
        return false;
    const char *end = line.end;
    for (uint64_t i = 0; i < dialect->promised_dim && end; i++)
        end = blank_before_last(line.start, end);
    if (!end || end == word->text.end)
        return false;
    const struct slice trimmed = slice_trim((struct slice){line.start, end});
    if (trimmed.end > word->text.end &&
        slice_holds((struct slice){word->text.end, trimmed.end}, "."))
        return false; /* likelier a value too many */
    word->text = trimmed.start < trimmed.end ? trimmed : (struct slice){line.start, end};
    fields->rest.start = end;
    return true;
}

static bool next_field(const struct dialect *dialect, size_t column, struct fields *fields,
                       struct field *field)
{
    if (column == 0 && dialect->promised_dim + 1 == dialect->width && dialect->promised_dim > 0 &&
        dialect->delimiter == DELIMITER_BLANKS && dialect->purposes[0] == COLUMN_LABEL &&
        take_odd_word(dialect, fields, field))
        return true;
    if (!fields_next(fields, field))
        return false;
    if (column + 1 < dialect->width && dialect->purposes[column] == COLUMN_LABEL &&
        dialect->purposes[column + 1] != COLUMN_VECTOR)
        fields_extend_word(fields, field, dialect->mark);
    return true;
}

static enum status_code refuse_width(const struct dialect *dialect, struct slice line,
                                     struct status *status)
{
    size_t width = 0;
    struct field field;
    for (struct fields fields = fields_of(line, dialect->delimiter);
         next_field(dialect, width, &fields, &field);)
        width++;
    return status_fail(status, STATUS_BAD_FILE, "it has %zu field%s, but the other rows have %zu",
                       width, width == 1 ? "" : "s", dialect->width);
}

/* The first column from this one on that holds no value. */
static size_t end_of_values(const struct dialect *dialect, size_t column)
{
    while (column < dialect->width && dialect->purposes[column] == COLUMN_VALUE)
        column++;
    return column;
}

/* Nearly all of a file: plain numbers, each with one delimiter after it. Returns how many. */
static size_t read_plain(const struct dialect *dialect, size_t most, struct fields *fields,
                         float *values)
{
    struct slice *rest = &fields->rest;
    if (dialect->mark == dialect->delimiter) /* so fractions are quoted */
        return 0;
    rest->start += rest->start < rest->end && *rest->start == ' ';
    const size_t run =
        number_scan_run(&rest->start, rest->end, dialect->mark, dialect->delimiter, values, most);
    if (run > 0 && rest->start < rest->end)
        rest->start++;
    else if (run > 0)
        fields->done = true;
    return run;
}

static enum status_code read_field(const struct dialect *dialect, enum column_purpose purpose,
                                   struct field field, float *values, struct status *status)
{
    if (purpose == COLUMN_VALUE)
        return text_field_real(field, dialect->mark, values, status);
    if (purpose == COLUMN_VECTOR)
        return read_vector(field, dialect->dim, values, status);
    if (purpose == COLUMN_EMPTY && slice_length(field.text) > 0)
        return status_fail(status, STATUS_BAD_FILE,
                           "\"%s\" stands where the first rows have nothing",
                           field_excerpt(field).text);
    return STATUS_OK;
}

enum status_code text_row_values(const struct dialect *dialect, struct slice line, float *values,
                                 struct status *status)
{
    struct fields fields = fields_of(line, dialect->delimiter);
    struct field field;
    size_t column = 0;
    for (size_t values_end = 0;; column++) {
        if (column >= values_end)
            values_end = end_of_values(dialect, column);
        const size_t plain = read_plain(dialect, values_end - column, &fields, values);
        column += plain;
        values += plain;
        if (!next_field(dialect, column, &fields, &field))
            break;
        if (column >= dialect->width && slice_length(field.text) > 0)
            return refuse_width(dialect, line, status);
        const enum column_purpose purpose =
            column < dialect->width ? dialect->purposes[column] : COLUMN_EMPTY;
        if (read_field(dialect, purpose, field, values, status) != STATUS_OK)
            return status_prefix(status, "column %zu: ", column + 1);
        values += purpose == COLUMN_VALUE;
    }
    for (; column < dialect->width; column++)
        if (dialect->purposes[column] != COLUMN_EMPTY)
            return refuse_width(dialect, line, status);
    return STATUS_OK;
}

/* The field with this purpose, which is empty in a line that is too short. */
static struct field find_field(const struct dialect *dialect, struct slice line,
                               enum column_purpose purpose)
{
    struct fields fields = fields_of(line, dialect->delimiter);
    struct field field;
    for (size_t column = 0; next_field(dialect, column, &fields, &field); column++)
        if (dialect->purposes[column] == purpose)
            return field;
    return (struct field){{line.end, line.end}, false};
}

enum status_code text_row_id(const struct dialect *dialect, struct slice line, uint64_t *id,
                             struct status *status)
{
    const struct field field = find_field(dialect, line, COLUMN_ID);
    if (text_field_integer(field, (int64_t *)id, status) != STATUS_OK)
        return field_kind(field) == FIELD_TEXT
                   ? status_fail(status, STATUS_BAD_FILE,
                                 "id \"%s\" is not a number; if the rows have names, give their "
                                 "column as label_column, or set keys to string",
                                 field_excerpt(field).text)
                   : status_prefix(status, "id ");
    /* A file of ids alone has its lines checked nowhere else. */
    return dialect->dim == 0 ? text_row_values(dialect, line, &(float){0}, status) : STATUS_OK;
}

/* A quote inside quotes is doubled, or else R has put a backslash before it. */
static enum status_code add_label(struct field field, bool backslashes, uint64_t offset,
                                  struct labels *labels, struct status *status)
{
    const uint64_t start = labels->bytes;
    TRY(labels_add(labels, field.text, offset, status));
    if (!field.quoted)
        return STATUS_OK;
    const uint64_t end = labels->bytes;
    labels->bytes = start;
    for (uint64_t at = start; at < end; at++) {
        const char byte = labels->text[at];
        at += (byte == '"' || (byte == '\\' && backslashes)) && labels->text[at + 1] == '"';
        labels->text[labels->bytes++] = labels->text[at];
    }
    return STATUS_OK;
}

/* Between blanks a quote may be a token, or part of one. So quotes are taken off only where all
 * words have them, or around a phrase. */
enum status_code text_row_label(const struct dialect *dialect, struct slice line, uint64_t offset,
                                struct labels *labels, struct status *status)
{
    struct field field = find_field(dialect, line, COLUMN_LABEL);
    const struct slice text = field.text;
    const bool bare = dialect->delimiter == DELIMITER_BLANKS;
    if (bare && slice_length(text) >= 2 && *text.start == '"' && text.end[-1] == '"' &&
        (dialect->quoted_words || slice_holds(text, " ")))
        field = (struct field){{text.start + 1, text.end - 1}, true};
    return add_label(field, bare, offset, labels, status);
}

enum status_code text_field_label(struct field field, uint64_t offset, struct labels *labels,
                                  struct status *status)
{
    return add_label(field, false, offset, labels, status);
}
