/* What a file format provides: it knows its files, checks their headers and says where the table
 * lies. Each is one file here, and one row of the table in recognise.c. Any thread. */
#ifndef HOTROW_FORMATS_FORMAT_H
#define HOTROW_FORMATS_FORMAT_H

#include "common/formats/reading/array.h"
#include "common/formats/reading/records.h"
#include "common/formats/source.h"

#define FORMAT_HEAD_BYTES 512
#define LAYOUT_SEALED_TENSORS (5 + SCHEMA_MOST * VALUES_PARTS)

enum layout_part {
    PART_ROWS,
    PART_IDS,
    PART_TAGS,
    PART_COUNT,
};

/* Where the parts of a quantised row lie among its bytes. */
struct packed_rows {
    struct row_format format; /* of the same row in a table; its dim is 0 if rows are not packed */
    uint32_t bytes;
    uint32_t codes_at;
    uint32_t scale_at; /* the bias follows */
    bool half_scale;
};

/* Every array lies within its file. One with no columns is absent. */
struct layout {
    struct array rows;
    struct array ids;
    struct array tags;
    struct file files[PART_COUNT]; /* open for a part that lies outside the named file */
    struct labels labels;          /* not yet indexed */
    struct packed_rows packed;
    uint64_t dialect; /* of text: its meaning_of_dialect() */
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

    /* Of snapshots only. */
    struct array deleted;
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
    /* `head` is the file's first FORMAT_HEAD_BYTES, with zeros past its end and after it. */
    bool (*recognise)(const char *head, uint64_t file_bytes);
    format_opener *open;
    format_opener *open_ids; /* as the file of ids that goes with a table; or NULL */
    /* Only a format that names its tensors has this. */
    enum status_code (*list)(const struct file *file, const struct source_options *options,
                             struct source_list *list, struct status *status);
};

extern const struct format format_npy, format_safetensors, format_safetensors_index, format_hugectr,
    format_word2vec_binary, format_fbin, format_fvecs, format_csv, format_tsv, format_glove,
    format_word2vec, format_fasttext;

/* recognise.c. Opens the file that the options name, which for a folder is the one in it that leads
 * to the table, and chooses its format. `path` gets that file's. */
enum status_code format_find(const struct source_options *options, struct file *file,
                             char path[PATH_MAX], const struct format **format,
                             struct status *status);
/* Opens the file `name` in the folder of the one that the options name. */
enum status_code format_open_beside(const struct source_options *options, const char *name,
                                    struct file *file, struct status *status);

#endif
