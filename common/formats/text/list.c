#include "common/formats/text/list.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/number.h"
#include "common/formats/text/index.h"

#define refuse(...) status_fail(status, STATUS_BAD_FILE, __VA_ARGS__)

/* "1,5, 2,5" and "1,005" would pass for more numbers than were meant; "001,005" is padded. */
static enum status_code check_grouping(struct slice line, struct status *status)
{
    const char *first = line.start + strcspn(line.start, "0123456789\r\n");
    const bool padded = first[0] == '0' && isdigit((unsigned char)first[1]);
    bool commas[2] = {false}; /* before a digit, and before a space */
    for (const char *at = first; at + 1 < line.end; at++) {
        commas[0] |= at[0] == ',' && isdigit((unsigned char)at[1]);
        commas[1] |= at[0] == ',' && at[1] == ' ';
        if ((commas[0] && commas[1]) ||
            (at[1] == '0' && strchr(", ", *at) && !padded && strspn(at + 1, "0123456789") == 3))
            return refuse("it has mixed separators, or thousands separators; use one kind, with "
                          "decimal points");
    }
    return STATUS_OK;
}

/* The elements of a field in brackets or quotes, or else the fields of the line. A list in quotes
 * needs a blank after each comma, since spreadsheets save "1,234" and "1 234". */
static struct fields list_fields(const struct dialect *dialect, struct slice line, char *mark)
{
    struct field whole;
    struct fields fields = fields_of(line, DELIMITER_NONE);
    fields_next(&fields, &whole);
    if (!field_is_enclosed(whole))
        return fields_of(line, dialect->delimiter);
    const bool several =
        *whole.text.start == '('
            ? slice_holds(whole.text, ", ")
            : bracket_closer(*whole.text.start) || memmem(line.start, slice_length(line), ", ", 2);
    return several ? field_elements(whole, mark) : fields_of(line, DELIMITER_NONE);
}

static enum status_code read_list(const struct dialect *dialect, struct slice line,
                                  enum numbers_kind kind, struct numbers *numbers,
                                  struct status *status)
{
    char mark = dialect->mark;
    struct field field;
    for (struct fields fields = list_fields(dialect, line, &mark); fields_next(&fields, &field);) {
        if (slice_length(field.text) == 0 &&
            field.text.end + strspn(field.text.end, " \t,;\"]})") >= line.end)
            break;
        const size_t at = numbers->count++;
        TRY(kind == NUMBERS_REALS
                ? text_field_real(field, mark, (float *)numbers->data + at, status)
                : text_field_integer(field, (int64_t *)numbers->data + at, status));
    }
    if (numbers->rows > 1 && numbers->count > numbers->rows)
        return refuse("several rows and columns, where a list is one row or one column; remove "
                      "other columns, thousands separators and decimal commas");
    return STATUS_OK;
}

static enum status_code check_query(struct slice line, const float *values, size_t dim,
                                    struct status *status)
{
    for (size_t i = 0; i < dim; i++)
        if (!(fabsf(values[i]) < FLT_MIN))
            return STATUS_OK;
    for (const char *at = line.start; at < line.end; at++) {
        if (*at >= '1' && *at <= '9')
            return refuse("a query that is too small for float32; scale it up");
        at += tolower((unsigned char)*at) == 'e' ? strspn(at + 1, "+-0123456789") : 0;
    }
    return STATUS_OK;
}

static enum status_code read_row(const struct dialect *dialect, struct slice line,
                                 enum numbers_kind kind, struct numbers *numbers,
                                 struct status *status)
{
    numbers->rows++;
    if (dialect->mark == '.' && dialect->delimiter != ';')
        TRY(check_grouping(line, status));
    if (!numbers_are_vectors(kind))
        return read_list(dialect, line, kind, numbers, status);
    float *values = (float *)numbers->data + numbers->count;
    numbers->count += dialect->dim;
    TRY(text_row_values(dialect, line, values, status));
    return kind == NUMBERS_QUERIES ? check_query(line, values, dialect->dim, status) : STATUS_OK;
}

static enum status_code read_rows(struct text_cursor *cursor, enum numbers_kind kind,
                                  struct numbers *numbers, struct status *status)
{
    if (cursor->dialect->has_ids || cursor->dialect->has_labels)
        return refuse("it has a column of ids or words; give only the vectors");
    /* Each number takes two bytes or more. Pages that stay unused cost no memory. */
    numbers->data =
        calloc(cursor->lines.window.file->bytes / 2 + 1 + cursor->dialect->dim, sizeof(int64_t));
    if (!numbers->data)
        return file_fail(ENOMEM, status);
    for (struct slice line;;) {
        TRY(text_cursor_find(cursor, &line, status));
        if (!line.start)
            return text_check_promise(cursor->dialect, numbers->rows, status);
        if (read_row(cursor->dialect, line, kind, numbers, status) != STATUS_OK)
            return lines_blame(&cursor->lines, status);
    }
}

enum status_code list_read(struct file *file, enum numbers_kind kind, bool typed,
                           struct numbers *numbers, struct status *status)
{
    const struct text_options options = {
        .header_lines.given = typed,
        .decimal = typed || kind == NUMBERS_INTEGERS ? DECIMAL_POINT : DECIMAL_AUTO};
    const struct dialect_hints hints = {
        .options = &options, .only_values = true, .list = !numbers_are_vectors(kind)};
    struct dialect dialect = {0};
    *numbers = (struct numbers){0};
    enum status_code code = dialect_find(file, hints, &dialect, status);
    struct text_cursor cursor = text_cursor_at(file, &dialect, dialect.offset, dialect.line - 1);
    if (code == STATUS_OK && (code = read_rows(&cursor, kind, numbers, status)) != STATUS_OK)
        free(numbers->data);
    window_close(&cursor.lines.window);
    dialect_free(&dialect);
    return code;
}
