/* Finds the ids, classes and years that no header or argument names, and that would load as values.
 */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/formats/text/plan.h"

enum {
    MOST_WHOLE_COLUMNS = 3, /* More are a part of the vectors. */
    RISING_ROWS = 8,        /* In fewer, values may rise by chance. */
    OUTSTANDING = 16,       /* times the largest of all other values */
};

/* Of the columns of values. */
struct census {
    size_t count;
    size_t first;
    size_t last;
    size_t integers;
    size_t whole; /* integers included */
    size_t rising;
    size_t largest; /* the column with the largest whole number */
    float second;   /* the largest in any other */
};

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
        struct fields fields;
        if (!plan_fields(plan, row, &fields))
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

static struct census take_census(const struct plan *plan)
{
    struct census census = {0};
    for (size_t i = 0; i < plan->dialect->width; i++) {
        const struct column *column = &plan->columns[i];
        if (plan->dialect->purposes[i] != COLUMN_VALUE)
            continue;
        census.last = i;
        census.integers += holds_integers(plan, column);
        census.whole += holds_whole_numbers(plan, column);
        census.rising += column->rises + 1 == plan->rows;
        if (census.count++ == 0) {
            census.first = census.largest = i;
            continue;
        }
        const float largest = plan->columns[census.largest].largest;
        census.second = fmaxf(census.second, fminf(largest, column->largest));
        census.largest = column->largest > largest ? i : census.largest;
    }
    return census;
}

static bool are_few(size_t columns, struct census census)
{
    return columns <= MOST_WHOLE_COLUMNS && 2 * columns <= census.count;
}

static bool has_few_whole(const struct plan *plan, struct census census)
{
    return census.whole == 1 || (are_few(census.whole, census) && plan->rows >= TELLING_ROWS);
}

/* Among fractions, whole numbers that all differ may be ids wherever they stand. A single row
 * shows nothing, unless its one whole number is written as an integer. */
static size_t find_among_fractions(const struct plan *plan)
{
    for (size_t i = 0; i < plan->dialect->width; i++)
        if (plan->dialect->purposes[i] == COLUMN_VALUE &&
            (plan->rows > 1 ? holds_whole_numbers : holds_integers)(plan, &plan->columns[i]) &&
            all_differ(plan, i))
            return i;
    return SIZE_MAX;
}

static bool numbers_the_rows(const struct plan *plan, const struct column *column)
{
    return (plan->rows < RISING_ROWS ? column->counts : column->rises) + 1 == plan->rows;
}

/* Among whole numbers, ids show by being the only ones that rise, or by their size. */
static size_t find_among_whole_numbers(const struct plan *plan, struct census census)
{
    if (plan->rows < TELLING_ROWS || census.whole < census.count)
        return SIZE_MAX;
    if (census.rising == 1 && numbers_the_rows(plan, &plan->columns[census.first]))
        return census.first;
    if (census.rising == 1 && numbers_the_rows(plan, &plan->columns[census.last]))
        return census.last;
    const bool stands_out =
        plan->columns[census.largest].largest > OUTSTANDING * fmaxf(census.second, 1);
    return stands_out && all_differ(plan, census.largest) ? census.largest : SIZE_MAX;
}

/* This and the next return the column, or SIZE_MAX. */
static size_t find_ids(const struct plan *plan, struct census census)
{
    if (plan->has_named_key || plan->rows == 0 || census.count < 2)
        return SIZE_MAX;
    if (plan->rows < TELLING_ROWS && plan->rows < plan->sample.count)
        return SIZE_MAX; /* It is ragged, which is the better reason to give. */
    return has_few_whole(plan, census) ? find_among_fractions(plan)
                                       : find_among_whole_numbers(plan, census);
}

/* Whole numbers at either end of rows of fractions are likely ids, or classes. NumPy saves ids
 * beside vectors as reals; a constant real, or one at the end that repeats, is likelier to be a
 * value. */
static size_t find_at_ends(const struct plan *plan, struct census census)
{
    const struct column *first = &plan->columns[census.first];
    const struct column *last = &plan->columns[census.last];
    if (census.count > 1 && first->quoted == plan->rows && last->quoted == 0)
        return census.first; /* R quotes the names of rows */
    if (plan->rows < 2 || census.count < 2)
        return SIZE_MAX;
    const bool few = are_few(census.integers, census);
    if ((few && holds_integers(plan, first)) ||
        (has_few_whole(plan, census) && first->whole == plan->rows && first->varies))
        return census.first;
    return few && holds_integers(plan, last) && census.count > 2 && plan->rows >= TELLING_ROWS
               ? census.last
               : SIZE_MAX;
}

/* Beside a key, such a column may be a year, a class, or the ids after a data frame's index. */
static enum status_code check_columns(const struct plan *plan)
{
    const struct census census = take_census(plan);
    size_t column = find_at_ends(plan, census);
    column = column == SIZE_MAX ? find_ids(plan, census) : column;
    if (column == SIZE_MAX ||
        (plan_has_key(plan) && (plan->hints.words || plan->hints.options->skip_columns)) ||
        (plan->has_named_key && plan->rows < TELLING_ROWS))
        return STATUS_OK;
    char why[256];
    snprintf(why, sizeof why, "has whole numbers %s, so it may %s",
             census.whole < census.count ? "among fractions" : "unlike the other columns'",
             plan_has_key(plan)
                 ? "be no part of the vectors; name it in id_column, or with any others like it in "
                   "skip_columns, or set skip_columns to none"
                 : "hold ids or values; name it in id_column or skip_columns, or set id_column to "
                   "none");
    return plan_refuse(plan, column, why);
}

static enum status_code check_places(struct plan *places)
{
    plan_note_sample(places);
    const size_t place = find_ids(places, take_census(places));
    if (place == SIZE_MAX)
        return STATUS_OK;
    char why[256];
    snprintf(why, sizeof why,
             "has whole numbers in place %zu of its vectors, which may be ids or values; give the "
             "ids a column of their own, or set id_column to none",
             place + 1);
    return plan_refuse(places->outer, places->vectors, why);
}

static enum status_code check_vectors(const struct plan *plan, size_t column)
{
    const size_t dim = plan->columns[column].elements;
    if (plan->has_named_key || dim < 2 || dim > LIMIT_DIM + 1)
        return STATUS_OK;
    struct dialect dialect = {.delimiter = ',', .width = dim, .purposes = calloc(dim, 1)};
    struct plan places = {.sample = {NULL, plan->sample.rows, plan->sample.count},
                          .hints = plan->hints,
                          .dialect = &dialect,
                          .columns = calloc(dim, sizeof *places.columns),
                          .outer = plan,
                          .vectors = column};
    const enum status_code code = dialect.purposes && places.columns
                                      ? check_places(&places)
                                      : file_fail(ENOMEM, plan->status);
    free(dialect.purposes);
    free(places.columns);
    return code;
}

enum status_code hidden_ids_refuse(const struct plan *plan)
{
    if (plan_wants_no_key(plan) || plan->hints.only_values)
        return STATUS_OK;
    for (size_t i = 0; i < plan->dialect->width; i++)
        if (plan->dialect->purposes[i] == COLUMN_VECTOR)
            return check_vectors(plan, i);
    return check_columns(plan);
}
