/* What a file format provides: it knows its files, checks their headers and says where the table
 * lies. Each is one file here, and one row of the table in recognise.c. Any thread. */
#ifndef HOTROW_FORMATS_FORMAT_H
#define HOTROW_FORMATS_FORMAT_H

#include <string.h>

#include "common/formats/archive/unpacker.h"
#include "common/formats/reading/array.h"
#include "common/formats/reading/records.h"
#include "common/formats/source.h"

#define FORMAT_HEAD_BYTES 512
#define FORMAT_MOST_HEADER_BYTES (17 << 20)
#define LAYOUT_SEALED_TENSORS (6 + SCHEMA_MOST * VALUES_PARTS)

enum layout_part {
    PART_ROWS,
    PART_IDS,
    PART_TAGS,
    PART_SCALES,
    PART_BIASES,
    PART_DELETED,
    PART_COUNT,
};

/* Where the parts of a quantised row lie among its bytes. */
struct packed_rows {
    struct row_format format; /* of the same row in a table; its dim is 0 if rows are not packed */
    uint32_t bytes;
    uint32_t codes_at;
    uint32_t scale_at; /* the bias follows */
    uint32_t padding;  /* zeros at the end */
    bool half_scale;
    float common_scale; /* of float8 rows that have none of their own */
    bool own;           /* they are a table's rows, and are taken as they stand */
};

/* Every array lies within its file. One with no columns is absent. */
struct layout {
    const struct format *format;
    struct unpacker unpacker; /* open for compressed text, which its format reads as a stream */
    struct array rows;
    struct array ids;
    struct array tags;
    struct array scales[2];        /* and biases, where those lie outside the packed rows */
    struct file files[PART_COUNT]; /* open for a part that lies outside the named file */
    struct labels labels;          /* not yet indexed */
    bool words_are_keys;           /* those, or `label_bytes` */
    struct packed_rows packed;
    uint64_t dialect; /* of text: its meaning_of_dialect() */
    struct positions positions;
    struct schema schema;
    struct array attributes[SCHEMA_MOST][VALUES_PARTS]; /* of those that are tensors */

    /* For rows or ids that are no plain array, which then gives only their shape. */
    enum status_code (*read_rows)(const struct file *file, const struct layout *layout,
                                  struct row_range range, struct status *status);
    enum status_code (*read_ids)(const struct file *file, const struct layout *layout,
                                 uint64_t first, uint64_t count, uint64_t *ids,
                                 struct status *status);
    /* Set by a format that can hold attributes. `values` have their numbers and types. */
    enum status_code (*read_attributes)(const struct file *file, const struct layout *layout,
                                        uint64_t first, uint64_t count, struct arena *arena,
                                        struct attribute_values *values, struct status *status);
    void *context;
    void (*free_context)(void *context);

    struct array deleted;
    struct array times;
    int64_t clock_ahead_ns;     /* of snapshots and deltas */
    struct labels deleted_keys; /* in its place, with string keys; not yet indexed */

    /* Of snapshots only. */
    struct array label_bytes;
    struct {
        uint64_t checksum;
        uint64_t header_bytes;
        size_t count; /* of its tensors; 0 without a checksum */
        uint64_t offsets[LAYOUT_SEALED_TENSORS];
        uint64_t bytes[LAYOUT_SEALED_TENSORS];
    } seal;
};

static inline const struct file *layout_file(const struct layout *layout, enum layout_part part,
                                             const struct file *named)
{
    return layout->files[part].descriptor >= 0 ? &layout->files[part] : named;
}

/* The caller frees what it leaves in the layout, even after a failure. */
typedef enum status_code format_opener(const struct file *file,
                                       const struct source_options *options, struct layout *layout,
                                       struct status *status);

struct format {
    const char *name;
    bool is_text;
    struct element element; /* of its values, where its files do not say */
    /* `head` is the file's first FORMAT_HEAD_BYTES, with zeros past its end and after it. */
    bool (*recognise)(const char *head, uint64_t file_bytes);
    /* For a compressed file, from its first FORMAT_MOST_HEADER_BYTES. NULL if nothing there gives
     * its size. */
    enum status_code (*measure)(const struct format *format, const struct file *start,
                                struct extent *extent, struct status *status);
    format_opener *open;
    format_opener *open_ids; /* as the file of ids that goes with a table; or NULL */
    /* Only a format that names its tensors has this. */
    enum status_code (*list)(const struct file *file, const struct source_options *options,
                             struct source_list *list, struct status *status);
};

extern const struct format format_npy, format_npz, format_safetensors, format_safetensors_index,
    format_hugectr, format_word2vec_binary, format_fbin, format_fvecs, format_bvecs, format_u8bin,
    format_i8bin, format_f16bin, format_csv, format_tsv, format_glove, format_word2vec,
    format_fasttext;

static inline bool name_ends_with(const char *name, const char *ending)
{
    const size_t length = strlen(name);
    return length >= strlen(ending) && strcmp(name + length - strlen(ending), ending) == 0;
}

/* vecs.c. These files have no signature: one is known by its size, and else guessed at, or NULL. */
bool vecs_is_whole_fbin(const char *head, uint64_t file_bytes);
const struct format *vecs_guess(const char *head, uint64_t file_bytes);

/* recognise.c. Opens the file that the options name, which for a folder is the one in it that leads
 * to the table. `path` gets that file's. The layout gets its format, and an unpacker if it is
 * compressed. */
enum status_code format_find(const struct source_options *options, struct file *file,
                             char path[PATH_MAX], struct layout *layout, struct status *status);
/* Opens the file `name` in the folder of the one that the options name. */
enum status_code format_open_beside(const struct source_options *options, const char *name,
                                    struct file *file, struct status *status);

#endif
