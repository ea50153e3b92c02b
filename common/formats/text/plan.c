#include "common/formats/text/plan.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/base/number.h"

static bool is_grouped(struct field field)
{
    const char *digits = field.text.start + (*field.text.start == '-');
    const size_t whole = strspn(digits, "0123456789");
    return whole >= 1 && whole <= 3 && *digits != '0' && digits + whole + 4 == field.text.end &&
           strchr(".,", digits[whole]) && strspn(digits + whole + 1, "0123456789") == 3;
}

static bool ends_in_fraction(struct field field)
{
    const char *blank = memrchr(field.text.start, ' ', slice_length(field.text));
    return blank && !field.quoted &&
           field_kind((struct field){{blank + 1, field.text.end}, false}) == FIELD_REAL;
}

static void note_if_whole(struct column *column, struct field field, enum field_kind kind)
{
    float value;
    const struct slice text = field_unquote(field).text;
    const char mark = kind == FIELD_COMMA_REAL ? ',' : '.';
    if ((kind != FIELD_INTEGER && kind != FIELD_REAL && kind != FIELD_COMMA_REAL) ||
        number_real(text.start, text.end, mark, &value) != NUMBER_OK || !isfinite(value) ||
        value != floorf(value))
        return;
    const bool follows = column->whole + column->kinds[FIELD_INTEGER] > 0;
    column->rises += follows && value > column->last;
    column->counts += follows && value - column->last == 1;
    column->last = value;
    column->largest = fmaxf(column->largest, fabsf(value));
    column->whole += kind != FIELD_INTEGER;
}

static size_t count_fields(struct fields fields)
{
    size_t count = 0;
    for (struct field field; fields_next(&fields, &field);)
        count++;
    return count;
}

static void note_field(const struct plan *plan, struct column *column, struct field field)
{
    enum field_kind kind = field_kind(field);
    char mark;
    if (kind == FIELD_COMMA_REAL && plan->hints.options->decimal == DECIMAL_POINT &&
        !is_grouped(field) && (!plan->hints.only_values || plan->dialect->width == 1))
        kind = FIELD_VECTOR;
    if (kind == FIELD_VECTOR && column->elements == 0)
        column->elements = count_fields(field_elements(field, &mark));
    if (!column->example.text.start)
        column->example = field;
    column->varies |= !field_equals(field, column->example.text);
    note_if_whole(column, field, kind);
    column->kinds[kind]++;
    column->quoted += plan->dialect->delimiter == DELIMITER_BLANKS && *field.text.start == '"' &&
                      field_unquote(field).quoted;
    column->like_rows += kind == FIELD_TEXT && ends_in_fraction(field);
    column->grouped += (kind == FIELD_REAL || kind == FIELD_COMMA_REAL) && is_grouped(field);
    column->pointed +=
        kind == FIELD_REAL && memchr(field.text.start, '.', slice_length(field.text));
}

bool plan_fields(const struct plan *plan, size_t row, struct fields *fields)
{
    const struct dialect *lines = (plan->outer ? plan->outer : plan)->dialect;
    *fields = fields_of(plan->sample.rows[row].text, lines->delimiter);
    if (count_fields(*fields) != lines->width)
        return false;
    if (!plan->outer)
        return true;
    struct field vector;
    char mark;
    for (size_t i = 0; i <= plan->vectors; i++)
        fields_next(fields, &vector);
    *fields = field_elements(vector, &mark);
    return count_fields(*fields) == plan->dialect->width;
}

void plan_note_sample(struct plan *plan)
{
    const struct dialect *dialect = plan->dialect;
    struct field field;
    for (size_t row = 0; row < plan->sample.count; row++) {
        struct fields fields;
        if (!plan_fields(plan, row, &fields))
            continue;
        plan->rows++;
        for (size_t i = 0; fields_next(&fields, &field); i++)
            note_field(plan, &plan->columns[i], field);
    }
    struct slice names = plan->sample.names ? plan->sample.names->text : (struct slice){0};
    if (!names.start)
        return;
    names.start += *names.start == '#'; /* as numpy.savetxt writes them */
    struct fields fields = fields_of(names, dialect->delimiter);
    for (size_t i = 0; i < dialect->width && fields_next(&fields, &field); i++)
        plan->columns[i].name = field;
}

enum status_code plan_refuse(const struct plan *plan, size_t column, const char *why)
{
    return status_fail(plan->status, STATUS_BAD_FILE,
                       "line %" PRIu64 ": column %zu, with \"%s\", %s", plan->sample.rows->number,
                       column + 1, field_excerpt(plan->columns[column].example).text, why);
}

bool plan_wants_no_key(const struct plan *plan)
{
    const char *name = plan->hints.options->id_column;
    return name && strcmp(name, "none") == 0;
}
