/* A table file, opened for reading. The format is recognised by content unless it is named.
 * Files are read, never mapped, so one that shrinks meanwhile is an error and not a signal.
 * A damaged file is `bad_file`, with the cause and where it lies. */
#ifndef HOTROW_FORMATS_SOURCE_H
#define HOTROW_FORMATS_SOURCE_H

#include <limits.h>
#include <string.h>

#include "common/base/arena.h"
#include "common/base/optional.h"
#include "common/base/workers.h"
#include "common/formats/attributes/values.h"
#include "common/formats/reading/labels.h"
#include "common/formats/reading/roots.h"
#include "common/rows/row.h"
#include "protocol/positions.h"

#define SOURCE_MOST_FILES 8

enum packing {
    PACKING_NONE,
    PACKING_TORCH_INT8,
    PACKING_TORCH_INT4,
    PACKING_FBGEMM_INT8,
    PACKING_FBGEMM_INT4,
    PACKING_FBGEMM_FLOAT16,
};

enum decimal_mark {
    DECIMAL_AUTO,
    DECIMAL_POINT,
    DECIMAL_COMMA,
};

enum source_keys {
    SOURCE_KEYS_AUTO,
    SOURCE_KEYS_STRING, /* the file's words are its rows' keys */
};

/* Each is indexed by its enum, and ended by NULL. */
extern const char *const packing_names[];
extern const char *const decimal_names[];
extern const char *const source_keys_names[];

/* A column is its name, or its number from 1. */
struct text_options {
    const char *id_column;
    const char *label_column;
    const char *skip_columns; /* with commas between them */
    struct optional header_lines;
    enum decimal_mark decimal;
};

struct source_options {
    const char *path;   /* as the client gave it; a relative one starts at the first root */
    const char *format; /* NULL where absent, like the four below */
    const char *tensor;
    const char *ids_tensor;
    const char *tags_tensor;
    const char *ids_path;
    /* The texts of schemas: the attributes to read, or NULL for those that the file declares; and
     * those of a file that declares none, if its format has any. */
    const char *attributes;
    const char *default_attributes;
    enum packing packing;
    struct optional dim;
    struct optional row_type; /* that the rows will be read as, if it is known */
    enum source_keys keys;
    struct text_options text;
    /* The file holds changes to a table, which has the `default_attributes`; see delta.h. */
    bool delta;
    const char *delta_stem;   /* picks one table's among several */
    struct workers *workers;  /* to count the rows of a text file; may be NULL */
    const char *const *roots; /* a path outside them, by any route, is `denied` */
    size_t root_count;
    struct roots_guard guard;
    uint64_t most_dim; /* 0 for LIMIT_DIM */
    bool trusted; /* the operator's own path: roots do not apply, and it is opened as it stands */
    const uint64_t *checksum; /* if given, the file must be a snapshot with this one */
    bool without_rows;        /* It is the checkpoint of a table on disk, so its `dim` is 0. */
    bool for_meaning;         /* no table is made, so ids that it would leave behind are no fault */
};

static inline bool source_declines_ids(const struct source_options *options)
{
    return options->ids_tensor && strcmp(options->ids_tensor, "none") == 0;
}

/* Whether a tensor that may hold ids makes the file ambiguous. */
static inline bool source_leaves_ids_open(const struct source_options *options)
{
    return !options->ids_tensor && !options->ids_path && !options->for_meaning;
}

struct source {
    uint64_t rows;
    uint32_t dim;           /* 1 to LIMIT_DIM */
    enum row_type row_type; /* the one that holds the file's values best */
    bool has_ids;
    bool has_tags;
    bool has_times;         /* It is a snapshot of a table that keeps write times. */
    int64_t clock_ahead_ns; /* of that table's clock */
    bool has_labels;
    bool words_are_keys; /* Its labels, of which it may have none without rows, are string keys. */
    bool in_memory;      /* it was unpacked, so see source_forget_rows() */
    const struct schema *schema;       /* with the key, if it has strings as keys; NULL is empty */
    uint64_t deleted;                  /* how many a dense snapshot or a delta lists as deleted */
    const char *format;                /* its name */
    uint64_t meaning;                  /* see meaning.h */
    const struct positions *positions; /* that its rows have got to; NULL is none */
    uint64_t stamp;                    /* see file_stamp() */
    struct source_state *state;
};

enum status_code source_open(const struct source_options *options, struct source *source,
                             struct status *status);
/* Also harmless after an open that failed. */
void source_close(struct source *source);

/* If the file has a checksum, reads all of it to check that. */
enum status_code source_verify(const struct source *source, struct workers *workers,
                               struct status *status);

/* Each reads rows [first, first + count). Several threads may call them at once. They need little
 * memory of their own, whatever the count. A value that `format` cannot hold is `bad_file`. */
enum status_code source_read_rows(const struct source *source, uint64_t first, uint64_t count,
                                  struct row_format format, void *rows, struct status *status);
enum status_code source_read_ids(const struct source *source, uint64_t first, uint64_t count,
                                 uint64_t *ids, struct status *status);
enum status_code source_read_tags(const struct source *source, uint64_t first, uint64_t count,
                                  uint64_t *tags, struct status *status);
enum status_code source_read_times(const struct source *source, uint64_t first, uint64_t count,
                                   uint64_t *times, struct status *status);
/* Gives `values` an item for each of the schema's `total`, within their limits. They lie in the
 * arena, so ask for a few thousand rows at a time. */
enum status_code source_read_attributes(const struct source *source, uint64_t first, uint64_t count,
                                        struct arena *arena, struct attribute_values *values,
                                        struct status *status);
/* Part of the list of deleted ids. */
enum status_code source_read_deleted(const struct source *source, uint64_t first, uint64_t count,
                                     uint64_t *ids, struct status *status);
/* In its place, for a delta with string keys. It is like source_take_labels(). */
enum status_code source_take_deleted_keys(const struct source *source, struct labels *keys,
                                          struct status *status);
/* The rows before `end` will not be read again, which frees their memory if they were unpacked. */
void source_forget_rows(const struct source *source, uint64_t end);
/* Hands over the words, indexed. The caller frees them, even after a failure. */
enum status_code source_take_labels(const struct source *source, struct labels *labels,
                                    struct status *status);

struct source_table {
    const char *tensor;
    const char
        *name; /* without the tensor's ".weight", or what TorchRec puts before a unique name */
};

/* Give it an arena. */
struct source_list {
    struct arena *arena;
    struct source_table *tables;
    size_t count;
    uint64_t stamp; /* of the file; see file_stamp() */
    const char
        *skipped; /* the other 2-D tensors, with commas between them; NULL if there are none */
};

/* The tables of a checkpoint, at least one: the 2-D tensors that match the pattern in `tensor`.
 * Without one, those that TorchRec names as tables, or else all. */
enum status_code source_list_tables(const struct source_options *options, struct source_list *list,
                                    struct status *status);

/* Opens every file that the table would be read from, and looks no further than it must to find
 * them. After a success, close `*count` of them. */
enum status_code source_open_files(const struct source_options *options,
                                   struct file files[SOURCE_MOST_FILES], size_t *count,
                                   struct status *status);

#endif
