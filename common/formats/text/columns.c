/* Gives each column its purpose: first as the arguments say, then by its name and by what the first
 * rows hold in it. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/formats/text/plan.h"

static const char *const id_names[] = {"id", "ids", "key", "index", "idx", NULL};
static const char *const word_names[] = {"word", "token", "term", "label", "name", NULL};
static const char *const index_names[] = {"", "Unnamed: 0", NULL};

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
    if (options->id_column && !plan_wants_no_key(plan))
        TRY(choose(plan, "id_column", field_of(options->id_column), COLUMN_ID));
    if (options->label_column)
        TRY(choose(plan, "label_column", field_of(options->label_column), COLUMN_LABEL));
    if (options->id_column && !plan_wants_no_key(plan) && options->label_column)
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
        const bool ids = is_named_as_id(column) && !plan_wants_no_key(plan);
        const bool placed = first || vectors || ids || has_name(column, word_names);
        first = false;
        if (!words && !ids && !vectors)
            continue;
        if (plan_has_key(plan) || plan_wants_no_key(plan) || !placed ||
            (!words && !ids && column->kinds[FIELD_INTEGER] != plan->rows))
            return plan_refuse(plan, i,
                               "seems to be no part of the vectors; remove it, or in load name "
                               "it in skip_columns, "
                               "id_column or label_column");
        if (column->like_rows == plan->rows && !plan->sample.names)
            return plan_refuse(plan, i,
                               "may hold a word, or a word and the first value; name it in "
                               "label_column, or set format to glove");
        settle(plan, i, words ? COLUMN_LABEL : COLUMN_ID);
    }
    return STATUS_OK;
}

static enum status_code settle_purposes(struct plan *plan)
{
    const struct column *first = &plan->columns[0];
    if (plan->hints.words && !first->chosen && !plan_has_key(plan))
        settle(plan, 0, COLUMN_LABEL);
    const bool vectors = settle_plain(plan);
    /* A data frame's index is the key only if there is no other. */
    const bool indexed = !first->chosen && plan->dialect->width > 1 && has_name(first, index_names);
    TRY(settle_key(plan, indexed, vectors));
    plan->has_named_key = plan_has_key(plan);
    if (indexed && (plan_has_key(plan) || plan_wants_no_key(plan)))
        settle(plan, 0, COLUMN_SKIPPED);
    else if (indexed)
        settle(plan, 0, holds_words(plan, first) ? COLUMN_LABEL : COLUMN_ID);
    for (size_t i = 0; plan->hints.string_keys && !plan_has_key(plan) && i < plan->dialect->width;
         i++)
        if (!plan->columns[i].chosen)
            settle(plan, i, COLUMN_LABEL);
    plan->dialect->quoted_words = first->quoted == plan->rows && plan->rows > 0;
    return hidden_ids_refuse(plan);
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
    return plan_refuse(plan, example,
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
    return plan_refuse(plan, 0, "is one of several; write one id a line, or give id_column");
}

static enum status_code assign(struct plan *plan)
{
    plan_note_sample(plan);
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
