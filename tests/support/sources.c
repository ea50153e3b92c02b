#include "tests/support/sources.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/half.h"

enum status_code sources_try(struct source_options options, struct source *source,
                             struct status *status)
{
    const char *root = files_folder();
    if (!options.roots) {
        options.roots = &root;
        options.root_count = 1;
    }
    return source_open(&options, source, status);
}

struct source sources_open(struct source_options options)
{
    struct source source;
    struct status status;
    ASSERT_OK(sources_try(options, &source, &status), &status);
    return source;
}

void sources_assert_refused(struct source_options options, enum status_code code, const char *words)
{
    struct source source;
    struct status status = {0};
    const enum status_code got = sources_try(options, &source, &status);
    ck_assert_msg(got == code && status.code == code && strstr(status.message, words),
                  "expected %s with \"%s\", but got %s: %s", status_name(code), words,
                  status_name(got), status.message);
}

enum row_type sources_assert_values(struct source_options options, uint64_t rows, uint32_t dim,
                                    const float *values)
{
    struct source source = sources_open(options);
    ck_assert_uint_eq(source.rows, rows);
    ck_assert_uint_eq(source.dim, dim);
    float *got = calloc(rows * dim, sizeof *got);
    ck_assert_ptr_nonnull(got);
    struct status status;
    ASSERT_OK(source_read_rows(&source, 0, rows, row_format_of(ROW_FLOAT32, dim), got, &status),
              &status);
    for (size_t i = 0; i < rows * dim; i++)
        if (float_bits(got[i]) != float_bits(values[i]))
            ck_abort_msg("%s: value %zu is %g, not %g", options.path, i, got[i], values[i]);
    free(got);
    source_close(&source);
    return source.row_type;
}

void sources_assert_ids(struct source_options options, uint64_t count, const int64_t *ids)
{
    struct source source = sources_open(options);
    struct status status;
    ck_assert(source.has_ids && source.rows == count);
    for (uint64_t row = 0, id; row < count; row++) {
        ASSERT_OK(source_read_ids(&source, row, 1, &id, &status), &status);
        ck_assert_int_eq((int64_t)id, ids[row]);
    }
    source_close(&source);
}

void sources_assert_words(struct source_options options, const char *words)
{
    struct source source = sources_open(options);
    struct labels labels;
    struct status status;
    ASSERT_OK(source_take_labels(&source, &labels, &status), &status);
    for (uint64_t row = 1; row < labels.count; row++)
        labels.text[labels.offsets[row] - 1] = '|';
    ck_assert_str_eq(labels.text, words);
    labels_free(&labels);
    source_close(&source);
}

void sources_assert_unreadable(struct source_options options, const char *words)
{
    struct source source;
    struct status status = {0};
    enum status_code code = sources_try(options, &source, &status);
    void *room = calloc(source.rows * (source.dim + 2) + 1, sizeof(float));
    ck_assert_ptr_nonnull(room);
    if (code == STATUS_OK && source.has_ids)
        code = source_read_ids(&source, 0, source.rows, room, &status);
    if (code == STATUS_OK)
        code = source_read_rows(&source, 0, source.rows, row_format_of(ROW_FLOAT32, source.dim),
                                room, &status);
    ck_assert_msg(code == STATUS_BAD_FILE && strstr(status.message, words),
                  "expected bad_file with \"%s\", but got %s: %s", words, status_name(code),
                  status.message);
    free(room);
    source_close(&source);
}
