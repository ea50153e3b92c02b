#include "tests/fuzz/reader.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/formats/archive/unpacker.h"
#include "protocol/limits.h"

#define MOST_VALUES (1 << 22)

void reader_fill(int file, const uint8_t *data, size_t size)
{
    ck_assert(pwrite(file, data, size, 0) == (ssize_t)size && ftruncate(file, (off_t)size) == 0);
}

static const char *make_file(const uint8_t *data, size_t size)
{
    static int file = -1;
    static char path[32];
    if (file < 0) {
        file = memfd_create("input", MFD_CLOEXEC);
        snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    }
    reader_fill(file, data, size);
    return path;
}

/* The rows must be the same whether they are read in one piece or in two. */
static void read_rows(const struct source *source, enum row_type type)
{
    const struct row_format format = row_format_of(type, source->dim);
    const uint64_t half = source->rows / 2;
    const size_t bytes = source->rows * format.stride;
    char *whole = malloc(bytes);
    char *parts = malloc(bytes);
    struct status status;
    if (source_read_rows(source, 0, source->rows, format, whole, &status) == STATUS_OK) {
        ASSERT_OK(source_read_rows(source, 0, half, format, parts, &status), &status);
        ASSERT_OK(source_read_rows(source, half, source->rows - half, format,
                                   parts + half * format.stride, &status),
                  &status);
        ck_assert(memcmp(whole, parts, bytes) == 0);
    } else {
        fuzz_check_failure(&status);
    }
    free(parts);
    free(whole);
}

static void read_integers(const struct source *source)
{
    uint64_t *values = malloc((source->rows + source->deleted) * sizeof *values);
    struct status status;
    if (source->has_ids && source_read_ids(source, 0, source->rows, values, &status) != STATUS_OK)
        fuzz_check_failure(&status);
    if (source->has_tags && source_read_tags(source, 0, source->rows, values, &status) != STATUS_OK)
        fuzz_check_failure(&status);
    if (source->deleted > 0 &&
        source_read_deleted(source, 0, source->deleted, values, &status) != STATUS_OK)
        fuzz_check_failure(&status);
    free(values);
}

static void read_attributes(const struct source *source)
{
    struct attribute_values values[SCHEMA_MOST];
    struct arena arena = {0};
    struct status status;
    const uint64_t first = source->rows / 3;
    if (source_read_attributes(source, first, source->rows - first, &arena, values, &status) !=
        STATUS_OK)
        fuzz_check_failure(&status);
    arena_clear(&arena);
}

static void read_labels(const struct source *source)
{
    struct labels labels;
    struct status status;
    const bool taken = source_take_labels(source, &labels, &status) == STATUS_OK;
    if (!taken)
        fuzz_check_failure(&status);
    for (uint64_t row = 0; taken && row < source->rows; row++) {
        const struct slice word = labels_name(&labels, row);
        ck_assert((uint64_t)labels_find(&labels, word.start, slice_length(word)) <= row);
    }
    labels_free(&labels);
}

void reader_try_path(size_t size, struct source_options options)
{
    static struct workers *workers;
    struct source source;
    struct status status;
    workers = workers ? workers : workers_open(1);
    options.trusted = true;
    if (source_open(&options, &source, &status) == STATUS_OK) {
        ck_assert(source.dim >= 1 && source.dim <= LIMIT_DIM);
        ck_assert_msg(source.in_memory || source.rows <= 2 * size,
                      "the file cannot hold so many rows");
        /* A ragged text file shows only when it is read. */
        if (source.rows * source.dim <= MOST_VALUES) {
            read_rows(&source, source.row_type);
            read_rows(&source, (enum row_type)(size % ROW_TYPE_COUNT));
        }
        if (source.has_labels)
            read_labels(&source);
        if (source.schema->total > 0)
            read_attributes(&source);
        read_integers(&source);
        if (source_verify(&source, workers, &status) != STATUS_OK)
            fuzz_check_failure(&status);
    } else {
        fuzz_check_failure(&status);
    }
    source_close(&source);
}

void reader_try_any(const uint8_t *data, size_t size, struct source_options options)
{
    *(options.path ? &options.ids_path : &options.path) = make_file(data, size);
    reader_try_path(size, options);
}

void reader_try(const uint8_t *data, size_t size, struct source_options options)
{
    char head[16] = {0};
    memcpy(head, data, min_u64(size, sizeof head));
    if (archive_kind_of(head) == ARCHIVE_KIND_NONE)
        reader_try_any(data, size, options);
}
