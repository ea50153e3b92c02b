/* A matrix of numbers that lies whole in a file, read a range of rows at a time.
 * Any thread, and several at once. The caller keeps the range within the array. */
#ifndef HOTROW_FORMATS_READING_ARRAY_H
#define HOTROW_FORMATS_READING_ARRAY_H

#include "common/formats/reading/element.h"
#include "common/formats/reading/file.h"

struct array {
    struct element element;
    uint64_t offset; /* in the file, at any alignment */
    uint64_t rows;
    uint64_t columns;
    bool column_major;
};

static inline struct array array_of_floats(uint64_t offset, uint64_t rows, uint64_t columns)
{
    return (struct array){{ELEMENT_FLOAT, sizeof(float), false}, offset, rows, columns, false};
}

/* Both are for an array that must fill the rest of its file. */
struct extent array_extent(const struct array *array);
enum status_code array_check_size(const struct file *file, const struct array *array,
                                  struct status *status);

enum status_code array_read_rows(const struct file *file, const struct array *array, uint64_t first,
                                 uint64_t count, struct row_format format, void *rows,
                                 struct status *status);

/* For one column of integers. */
enum status_code array_read_integers(const struct file *file, const struct array *array,
                                     uint64_t first, uint64_t count, uint64_t *values,
                                     struct status *status);

enum status_code array_refuse_value(uint64_t row, uint64_t column, double value, enum row_type type,
                                    struct status *status);

#endif
