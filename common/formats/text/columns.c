/* Gives each column its purpose: first as the arguments say, then by its name and by what the first
 * rows hold in it. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/number.h"
#include "common/formats/text/dialect.h"

static const char *const id_names[] = {"id", "ids", "key", "index", "idx", NULL};
static const char *const word_names[] = {"word", "token", "term", "label", "name", NULL};
static const char *const index_names[] = {"", "Unnamed: 0", NULL};

enum {
    MOST_WHOLE_COLUMNS = 3, /* More are a part of the vectors. */
    TELLING_ROWS = 4,       /* In fewer, a column of values may be whole by chance. */
};

struct column {
    struct field name;
    struct field example;
    size_t kinds[FIELD_KIND_COUNT];
    size_t grouped; /* numbers such as 1,234 and 1.234 */
    size_t pointed;
    size_t whole;     /* reals such as 7.0 */
    size_t like_rows; /* words that end in a fraction, such as "king 0.5" */
    size_t quoted;    /* between blanks */
    bool varies;
    size_t elements; /* of its first vector */
    bool chosen;     /* its purpose is settled */
};

struct plan {
    struct sample sample;
    struct dialect_hints hints;
    struct dialect *dialect;
    struct column *columns;
    size_t rows;        /* of the sample, with the usual width */
    bool has_named_key; /* ids or words, other than a data frame's index */
    struct status *status;
};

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

static bool is_whole(struct field field, enum field_kind kind)
{
    float value;
    const struct slice text = field_unquote(field).text;
    return (kind == FIELD_REAL || kind == FIELD_COMMA_REAL) &&
           number_real(text.start, text.end, kind == FIELD_REAL ? '.' : ',', &value) == NUMBER_OK &&
           isfinite(value) && value == floorf(value);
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
    column->kinds[kind]++;
    column->whole += is_whole(field, kind);
    column->quoted += plan->dialect->delimiter == DELIMITER_BLANKS && *field.text.start == '"' &&
                      field_unquote(field).quoted;
    column->like_rows += kind == FIELD_TEXT && ends_in_fraction(field);
    column->grouped += (kind == FIELD_REAL || kind == FIELD_COMMA_REAL) && is_grouped(field);
    column->pointed +=
        kind == FIELD_REAL && memchr(field.text.start, '.', slice_length(field.text));
}

static void note_sample(struct plan *plan)
{
    const struct dialect *dialect = plan->dialect;
    struct field field;
    for (size_t row = 0; row < plan->sample.count; row++) {
        struct fields fields = fields_of(plan->sample.rows[row].text, dialect->delimiter);
        if (count_fields(fields) != dialect->width)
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

static bool has_name(const struct column *column, const char *const *names)
{
    return column->name.text.start && field_is_one_of(column->name, names);
}

static void settle(struct plan *plan, size_t column, enum column_purpose purpose)
{
    purpose = purpose == COLUMN_ID && plan->hints.string_keys ? COLUMN_LABEL : purpose;
    plan->columns[column].chosen = true;
    plan->dialect->purposes[column] = purpose;
    plan->dialect->has_ids |= purpose == COLUMN_ID;
    plan->dialect->has_labels |= purpose == COLUMN_LABEL;
}

/* By its number from 1, or else by its name. */
static enum status_code choose(struct plan *plan, const char *argument, struct field wanted,
                               enum column_purpose purpose)
{
    const size_t width = plan->dialect->width;
    const struct excerpt name = field_excerpt(wanted);
    int64_t number = 0;
    if (field_kind(wanted) != FIELD_INTEGER || field_integer(wanted, &number))
        for (size_t i = width; i-- > 0;)
            if (plan->columns[i].name.text.start &&
                field_equals(plan->columns[i].name, wanted.text))
                number = (int64_t)i + 1;
    if (number < 1 || (uint64_t)number > width)
        return status_fail(plan->status, STATUS_NOT_FOUND,
                           "%s is \"%s\", but its columns are 1 to %zu, and %s", argument,
                           name.text, width,
                           plan->sample.names ? "none has that name" : "have no names");
    if (plan->columns[number - 1].chosen)
        return status_fail(plan->status, STATUS_BAD_REQUEST,
                           "%s names column %" PRId64 ", which is named twice", argument, number);
    settle(plan, (size_t)number - 1, purpose);
    return STATUS_OK;
}

static struct field field_of(const char *text)
{
    return (struct field){{text, text + strlen(text)}, false};
}

static bool wants_no_key(const struct text_options *options)
{
    return options->id_column && strcmp(options->id_column, "none") == 0;
}

static enum status_code choose_attributes(struct plan *plan, const struct schema *schema)
{
    struct dialect *dialect = plan->dialect;
    for (uint32_t i = 0; i < schema->count; i++) {
        const char *name = schema->items[i].name;
        size_t found = 0;
        for (size_t column = 0; column < dialect->width; column++)
            if (has_name(&plan->columns[column], (const char *const[]){name, NULL}) && found++ == 0)
                dialect->attribute_columns[i] = column;
        if (found != 1 || plan->columns[dialect->attribute_columns[i]].chosen)
            return status_fail(
                plan->status, STATUS_BAD_FILE,
                "attribute \"%s\" needs one column of its own, but the header has %zu "
                "of that name",
                name, found);
        settle(plan, dialect->attribute_columns[i], COLUMN_ATTRIBUTE);
    }
    dialect->has_attributes = true;
    return STATUS_OK;
}

static enum status_code follow_arguments(struct plan *plan)
{
    const struct text_options *options = plan->hints.options;
    if (plan->hints.schema)
        TRY(choose_attributes(plan, plan->hints.schema));
    if (options->id_column && !wants_no_key(options))
        TRY(choose(plan, "id_column", field_of(options->id_column), COLUMN_ID));
    if (options->label_column)
        TRY(choose(plan, "label_column", field_of(options->label_column), COLUMN_LABEL));
    if (options->id_column && !wants_no_key(options) && options->label_column)
        return status_fail(plan->status, STATUS_BAD_REQUEST,
                           "a table has ids or words, so give id_column or label_column, not both");
    if (!options->skip_columns || !options->skip_columns[0] ||
        strcmp(options->skip_columns, "none") == 0)
        return STATUS_OK;
    struct fields list = fields_of(field_of(options->skip_columns).text, ',');
    for (struct field field; fields_next(&list, &field);)
        TRY(choose(plan, "skip_columns", field, COLUMN_SKIPPED));
    return STATUS_OK;
}

static bool holds_words(const struct plan *plan, const struct column *column)
{
    const size_t words = column->kinds[FIELD_TEXT];
    return words * 2 > plan->rows ||
           (words * 2 == plan->rows && column->pointed == 0 && column->kinds[FIELD_INTEGER] == 0);
}

static bool holds_vectors(const struct plan *plan, const struct column *column)
{
    return column->kinds[FIELD_VECTOR] > 0 && column->kinds[FIELD_VECTOR] * 2 >= plan->rows;
}

static bool is_named_as_id(const struct column *column)
{
    const struct slice name = column->name.text;
    if (!name.start || slice_length(name) <= 2)
        return has_name(column, id_names);
    return has_name(column, id_names) || memcmp(name.end - 2, "Id", 2) == 0 ||
           memcmp(name.end - 2, "ID", 2) == 0 ||
           (strchr("_ -.", name.end[-3]) && memcmp(name.end - 2, "id", 2) == 0);
}

bool columns_names_key(struct field name)
{
    const struct column column = {.name = name};
    return is_named_as_id(&column) || has_name(&column, word_names);
}

static enum status_code refuse_column(const struct plan *plan, size_t column, const char *why)
{
    return status_fail(plan->status, STATUS_BAD_FILE,
                       "line %" PRIu64 ": column %zu, with \"%s\", %s", plan->sample.rows->number,
                       column + 1, field_excerpt(plan->columns[column].example).text, why);
}

static bool has_key(const struct plan *plan)
{
    return plan->dialect->has_ids || plan->dialect->has_labels;
}

/* Empty columns, and the one with the vectors. Returns whether there is such a one. */
static bool settle_plain(struct plan *plan)
{
    bool vectors = false;
    for (size_t i = 0; i < plan->dialect->width; i++) {
        const struct column *column = &plan->columns[i];
        if (column->chosen)
            continue;
        if (column->kinds[FIELD_EMPTY] == plan->rows && slice_length(column->name.text) == 0 &&
            (plan->rows > 1 || !plan->hints.only_values || i + 1 == plan->dialect->width)) {
            settle(plan, i, COLUMN_EMPTY);
        } else if (!vectors && holds_vectors(plan, column)) {
            settle(plan, i, COLUMN_VECTOR);
            plan->dialect->dim = column->elements;
            vectors = true;
        }
    }
    return vectors;
}

/* Beside vectors any other column is a key. Among values only the first is, or one named so. */
static enum status_code settle_key(struct plan *plan, size_t from, bool vectors)
{
    bool first = true;
    for (size_t i = from; i < plan->dialect->width; i++) {
        const struct column *column = &plan->columns[i];
        if (column->chosen)
            continue;
        const bool words = holds_words(plan, column) || (has_name(column, word_names) &&
                                                         column->kinds[FIELD_EMPTY] < plan->rows);
        const bool ids = is_named_as_id(column) && !wants_no_key(plan->hints.options);
        const bool placed = first || vectors || ids || has_name(column, word_names);
        first = false;
        if (!words && !ids && !vectors)
            continue;
        if (has_key(plan) || wants_no_key(plan->hints.options) || !placed ||
            (!words && !ids && column->kinds[FIELD_INTEGER] != plan->rows))
            return refuse_column(plan, i,
                                 "seems to be no part of the vectors; remove it, or in load name "
                                 "it in skip_columns, "
                                 "id_column or label_column");
        if (column->like_rows == plan->rows && !plan->sample.names)
            return refuse_column(plan, i,
                                 "may hold a word, or a word and the first value; name it in "
                                 "label_column, or set format to glove");
        settle(plan, i, words ? COLUMN_LABEL : COLUMN_ID);
    }
    return STATUS_OK;
}

static bool holds_integers(const struct plan *plan, const struct column *column)
{
    return column->kinds[FIELD_INTEGER] == plan->rows;
}

static bool holds_whole_numbers(const struct plan *plan, const struct column *column)
{
    return column->kinds[FIELD_INTEGER] + column->whole == plan->rows;
}

static bool all_differ(const struct plan *plan, size_t column)
{
    struct field seen[SAMPLE_LINES];
    size_t count = 0;
    for (size_t row = 0; row < plan->sample.count; row++) {
        struct fields fields = fields_of(plan->sample.rows[row].text, plan->dialect->delimiter);
        if (count_fields(fields) != plan->dialect->width)
            continue;
        for (size_t i = 0; i <= column; i++)
            fields_next(&fields, &seen[count]);
        for (size_t i = 0; i < count; i++)
            if (field_equals(seen[i], seen[count].text))
                return false;
        count++;
    }
    return true;
}

/* Whole numbers that all differ may be ids wherever they stand, and however they are written. */
static size_t find_distinct_column(const struct plan *plan)
{
    if (plan->has_named_key || plan->rows < TELLING_ROWS)
        return SIZE_MAX;
    for (size_t i = 0; i < plan->dialect->width; i++)
        if (plan->dialect->purposes[i] == COLUMN_VALUE &&
            holds_whole_numbers(plan, &plan->columns[i]) && all_differ(plan, i))
            return i;
    return SIZE_MAX;
}

/* Whole numbers at either end of rows of fractions are likely ids, or classes. NumPy saves ids
 * beside vectors as reals; a constant real, or one at the end that repeats, is likelier to be a
 * value. Returns the column, or SIZE_MAX. */
static size_t find_whole_column(const struct plan *plan)
{
    size_t ends[2] = {SIZE_MAX, 0};
    size_t integers = 0;
    size_t whole = 0;
    size_t values = 0;
    for (size_t i = 0; i < plan->dialect->width; i++) {
        const struct column *column = &plan->columns[i];
        if (plan->dialect->purposes[i] != COLUMN_VALUE)
            continue;
        ends[0] = min_u64(ends[0], i);
        ends[1] = i;
        integers += holds_integers(plan, column);
        whole += holds_whole_numbers(plan, column);
        values++;
    }
    const struct column *first = &plan->columns[values > 0 ? ends[0] : 0];
    if (values > 1 && first->quoted == plan->rows && plan->columns[ends[1]].quoted == 0)
        return ends[0]; /* R quotes the names of rows */
    if (plan->rows < 2 || values < 2)
        return SIZE_MAX;
    const bool few = integers <= MOST_WHOLE_COLUMNS && 2 * integers <= values;
    const bool few_whole = whole == 1 || (whole <= MOST_WHOLE_COLUMNS && 2 * whole <= values &&
                                          plan->rows >= TELLING_ROWS);
    const bool at_start = (few && holds_integers(plan, first)) ||
                          (few_whole && first->whole == plan->rows && first->varies);
    const bool at_end = few && holds_integers(plan, &plan->columns[ends[1]]) && values > 2 &&
                        plan->rows >= TELLING_ROWS;
    if (at_start || at_end)
        return ends[!at_start];
    return few_whole ? find_distinct_column(plan) : SIZE_MAX;
}

/* Beside a key, such a column may be a year, a class, or the ids after a data frame's index. */
static enum status_code check_whole_columns(const struct plan *plan)
{
    const struct text_options *options = plan->hints.options;
    const size_t column = find_whole_column(plan);
    if (column == SIZE_MAX || wants_no_key(options) || plan->hints.only_values)
        return STATUS_OK;
    if (!has_key(plan))
        return refuse_column(plan, column,
                             "has whole numbers among fractions, so it may hold ids or values; "
                             "name it in id_column or skip_columns, or set id_column to none");
    if (plan->hints.words || options->skip_columns || plan->rows < TELLING_ROWS)
        return STATUS_OK;
    return refuse_column(plan, column,
                         "has whole numbers among fractions, so it may be no part of the vectors; "
                         "name it in id_column, or with any others like it in skip_columns, or set "
                         "skip_columns to none");
}

static enum status_code settle_purposes(struct plan *plan)
{
    const struct column *first = &plan->columns[0];
    if (plan->hints.words && !first->chosen && !has_key(plan))
        settle(plan, 0, COLUMN_LABEL);
    const bool vectors = settle_plain(plan);
    /* A data frame's index is the key only if there is no other. */
    const bool indexed = !first->chosen && plan->dialect->width > 1 && has_name(first, index_names);
    TRY(settle_key(plan, indexed, vectors));
    plan->has_named_key = has_key(plan);
    if (indexed && (has_key(plan) || wants_no_key(plan->hints.options)))
        settle(plan, 0, COLUMN_SKIPPED);
    else if (indexed)
        settle(plan, 0, holds_words(plan, first) ? COLUMN_LABEL : COLUMN_ID);
    for (size_t i = 0; plan->hints.string_keys && !has_key(plan) && i < plan->dialect->width; i++)
        if (!plan->columns[i].chosen)
            settle(plan, i, COLUMN_LABEL);
    plan->dialect->quoted_words = first->quoted == plan->rows && plan->rows > 0;
    return check_whole_columns(plan);
}

/* A mark before three digits may part thousands, unless it is the one that goes with the delimiter.
 */
static enum status_code settle_mark(struct plan *plan)
{
    struct dialect *dialect = plan->dialect;
    const enum decimal_mark given = plan->hints.options->decimal;
    size_t commas = 0;
    size_t points = 0;
    size_t grouped = 0;
    size_t example = 0;
    for (size_t i = dialect->width; i-- > 0;) {
        if (dialect->purposes[i] != COLUMN_VALUE)
            continue;
        dialect->dim++;
        commas += plan->columns[i].kinds[FIELD_COMMA_REAL];
        points += plan->columns[i].pointed;
        grouped += plan->columns[i].grouped;
        example = plan->columns[i].grouped || dialect->dim == 1 ? i : example;
    }
    const char usual = dialect->delimiter == ';' ? ',' : '.';
    dialect->mark = (char)(given != DECIMAL_AUTO ? (given == DECIMAL_COMMA ? ',' : '.')
                           : commas == points    ? usual
                           : commas > points     ? ','
                                                 : '.');
    if (given != DECIMAL_AUTO || dialect->mark == usual ||
        (grouped < commas + points && (dialect->dim > 1 || dialect->mark == '.')))
        return STATUS_OK;
    return refuse_column(plan, example,
                         "has a mark that may be a decimal one or a separator; remove thousands "
                         "separators, and write decimal points or in load set decimal");
}

static enum status_code settle_only_ids(struct plan *plan)
{
    settle_plain(plan);
    size_t open = 0;
    for (size_t i = 0; i < plan->dialect->width; i++)
        open += !plan->columns[i].chosen;
    for (size_t i = 0; i < plan->dialect->width; i++)
        if (!plan->columns[i].chosen || plan->dialect->purposes[i] == COLUMN_VECTOR)
            settle(plan, i,
                   !plan->dialect->has_ids && (open == 1 || is_named_as_id(&plan->columns[i]))
                       ? COLUMN_ID
                       : COLUMN_SKIPPED);
    if (plan->dialect->has_ids)
        return STATUS_OK;
    return refuse_column(plan, 0, "is one of several; write one id a line, or give id_column");
}

static enum status_code assign(struct plan *plan)
{
    note_sample(plan);
    if (plan->rows == 0 && plan->hints.schema)
        return status_fail(plan->status, STATUS_BAD_FILE,
                           "line %" PRIu64 ": no row has the header's %zu fields",
                           plan->sample.rows->number, plan->dialect->width);
    TRY(follow_arguments(plan));
    if (plan->hints.only_ids)
        return settle_only_ids(plan);
    if (!plan->hints.list)
        TRY(settle_purposes(plan));
    return settle_mark(plan);
}

enum status_code columns_assign(struct sample sample, struct dialect_hints hints,
                                struct dialect *dialect, struct status *status)
{
    struct plan plan = {sample, hints, dialect, calloc(dialect->width, sizeof *plan.columns),
                        .status = status};
    dialect->purposes = calloc(dialect->width, sizeof *dialect->purposes);
    const enum status_code code =
        plan.columns && dialect->purposes ? assign(&plan) : file_fail(ENOMEM, status);
    free(plan.columns);
    return code;
}
