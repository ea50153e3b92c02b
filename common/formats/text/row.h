/* One line of a text file as a row, by the file's dialect. Any thread.
 * A line comes from lines_next(), and a failure's message lacks the line's number. */
#ifndef HOTROW_FORMATS_TEXT_ROW_H
#define HOTROW_FORMATS_TEXT_ROW_H

#include "common/formats/reading/labels.h"
#include "common/formats/text/dialect.h"

enum line_kind {
    LINE_ROW,
    LINE_BLANK,  /* or a comment */
    LINE_HOLLOW, /* delimiters, with nothing between them */
};

enum line_kind text_line_kind(const struct dialect *dialect, struct slice line);

enum status_code text_field_real(struct field field, char mark, float *value,
                                 struct status *status);
enum status_code text_field_integer(struct field field, int64_t *value, struct status *status);
/* Adds it as a word. `offset` is its line's. */
enum status_code text_field_label(struct field field, uint64_t offset, struct labels *labels,
                                  struct status *status);

/* Checks the whole line. */
enum status_code text_row_values(const struct dialect *dialect, struct slice line, float *values,
                                 struct status *status);
enum status_code text_row_id(const struct dialect *dialect, struct slice line, uint64_t *id,
                             struct status *status);
/* Adds its word. `offset` is the line's. */
enum status_code text_row_label(const struct dialect *dialect, struct slice line, uint64_t offset,
                                struct labels *labels, struct status *status);

#endif
