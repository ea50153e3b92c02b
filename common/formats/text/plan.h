/* What the first rows of a text file hold in each column. For columns.c and hidden_ids.c. */
#ifndef HOTROW_FORMATS_TEXT_PLAN_H
#define HOTROW_FORMATS_TEXT_PLAN_H

#include "common/formats/text/dialect.h"

#define TELLING_ROWS 4 /* In fewer, a column of values may be whole by chance. */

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
    /* Of its whole numbers: */
    float last;
    float largest; /* magnitude */
    size_t rises;  /* from one row to the next */
    size_t counts; /* rises by one */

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
    /* If not NULL, the columns are the places in the vectors of that plan's column `vectors`. */
    const struct plan *outer;
    size_t vectors;
    struct status *status;
};

/* Fills `columns` and `rows`. */
void plan_note_sample(struct plan *plan);
/* The fields of a row of the sample. False if it has not the usual width. */
bool plan_fields(const struct plan *plan, size_t row, struct fields *fields);
/* `bad_file`, with an example from the column. */
enum status_code plan_refuse(const struct plan *plan, size_t column, const char *why);

static inline bool plan_has_key(const struct plan *plan)
{
    return plan->dialect->has_ids || plan->dialect->has_labels;
}

/* Whether `id_column` is "none". */
bool plan_wants_no_key(const struct plan *plan);

/* In hidden_ids.c. Refuses values that may be ids, once every column has its purpose. */
enum status_code hidden_ids_refuse(const struct plan *plan);

#endif
