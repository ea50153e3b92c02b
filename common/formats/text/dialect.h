/* How a text file is written, as its first lines show. The rest of the file is then held to that.
 * What could be read in two ways is `bad_file`, with the argument that settles it. Any thread. */
#ifndef HOTROW_FORMATS_TEXT_DIALECT_H
#define HOTROW_FORMATS_TEXT_DIALECT_H

#include "common/formats/source.h"
#include "common/formats/text/fields.h"
#include "common/formats/text/lines.h"

#define SAMPLE_LINES 128

enum column_purpose {
    COLUMN_VALUE,
    COLUMN_VECTOR,
    COLUMN_ID,
    COLUMN_LABEL,
    COLUMN_SKIPPED,
    COLUMN_EMPTY,
    COLUMN_ATTRIBUTE,
};

struct dialect {
    char newline;
    char delimiter;
    char mark;            /* the decimal one */
    uint64_t offset;      /* of the first row, or of empty lines before it */
    uint64_t rows_offset; /* the same, but past empty lines with no header above them */
    uint64_t line;        /* that line's number, from 1 */
    size_t width;         /* fields in a row */
    uint8_t *purposes;    /* of each */
    char *names;          /* the line that names the columns, or NULL */
    size_t names_bytes;
    uint64_t dim;
    bool any_length; /* of a line */
    bool has_ids;
    bool has_labels;
    bool has_attributes;
    size_t attribute_columns[LIMIT_ATTRIBUTES];
    bool quoted_words;             /* between blanks, as R writes them */
    struct optional promised_rows; /* by the first line of a word2vec file */
    uint64_t promised_dim;
};

/* What the caller knows already. */
struct dialect_hints {
    const struct text_options *options;
    const struct schema
        *schema;      /* of the attributes that the header names; NULL if there are none */
    char delimiter;   /* or 0 */
    bool words;       /* each line starts with one */
    bool string_keys; /* so the column of ids holds words */
    bool only_ids;    /* the file has no values to read */
    bool only_values; /* no column holds ids, and there may be no rows */
    bool list;        /* those values are one row of any length, or one column */
};

struct sample_line {
    struct slice text;
    uint64_t number;
    uint64_t offset;
    uint64_t end; /* where the next line starts */
};

/* The first rows, and the line that names their columns, or NULL. */
struct sample {
    const struct sample_line *names;
    const struct sample_line *rows;
    size_t count;
};

/* Replaces a file that is not UTF-8 with a row a line. Free the dialect even after a failure. */
enum status_code dialect_find(struct file *file, struct dialect_hints hints,
                              struct dialect *dialect, struct status *status);
/* Whether it would replace a file that starts so. */
bool dialect_rewrites(const struct file *file, struct dialect_hints hints);
void dialect_free(struct dialect *dialect);

/* The second half of dialect_find(), in columns.c: the purposes, the dim and the mark. */
enum status_code columns_assign(struct sample sample, struct dialect_hints hints,
                                struct dialect *dialect, struct status *status);
/* Whether a column of this name holds ids or words. */
bool columns_names_key(struct field name);

#endif
