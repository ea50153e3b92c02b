/* Stored records depend on the rules for `checksum` and `reading`. The stamp only saves time: while
 * it stays, so have the files and the keys that say how to read them. */
#include "daemon/durable/identity.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/formats/reading/checksum.h"

/* The keys that say how to read a file. */
enum reading_key {
    KEY_FORMAT,
    KEY_TENSOR,
    KEY_IDS_TENSOR,
    KEY_TAGS_TENSOR,
    KEY_ROW_TYPE,
    KEY_PACKING,
    KEY_ID_COLUMN,
    KEY_LABEL_COLUMN,
    KEY_SKIP_COLUMNS,
    KEY_HEADER_LINES,
    KEY_DECIMAL,
    KEY_DIM,
    KEY_COUNT,
};

#define ALL_KEYS ((1U << KEY_COUNT) - 1)

struct spelling {
    struct source_options file;
    struct optional row_type;
};

/* Leaves out the keys whose bits are not in `keys`. */
static struct spelling keep_keys(const struct spelling *all, unsigned keys)
{
    struct spelling some = *all;
    struct source_options *file = &some.file;
    const char **const words[KEY_COUNT] = {[KEY_FORMAT] = &file->format,
                                           [KEY_TENSOR] = &file->tensor,
                                           [KEY_IDS_TENSOR] = &file->ids_tensor,
                                           [KEY_TAGS_TENSOR] = &file->tags_tensor,
                                           [KEY_ID_COLUMN] = &file->text.id_column,
                                           [KEY_LABEL_COLUMN] = &file->text.label_column,
                                           [KEY_SKIP_COLUMNS] = &file->text.skip_columns};
    for (unsigned key = 0; key < KEY_COUNT; key++)
        if (words[key] && !(keys >> key & 1))
            *words[key] = NULL;
    some.row_type.given &= keys >> KEY_ROW_TYPE & 1;
    file->text.header_lines.given &= keys >> KEY_HEADER_LINES & 1;
    file->dim = keys >> KEY_DIM & 1 ? file->dim : (struct optional){0};
    file->packing = keys >> KEY_PACKING & 1 ? file->packing : PACKING_NONE;
    file->text.decimal = keys >> KEY_DECIMAL & 1 ? file->text.decimal : DECIMAL_AUTO;
    return some;
}

/* Release 0.1 stored this as the reading. */
static uint64_t hash_spelling(const struct spelling *spelling)
{
    const struct source_options *file = &spelling->file;
    const struct text_options *text = &file->text;
    char lines[24];
    char dim[24];
    snprintf(dim, sizeof dim, "%" PRIu64, file->dim.value);
    snprintf(lines, sizeof lines, "%" PRIu64, text->header_lines.value);
    const char *const keys[KEY_COUNT][2] = {
        {"format", file->format},
        {"tensor", file->tensor},
        {"ids_tensor", file->ids_tensor},
        {"tags_tensor", file->tags_tensor},
        {"row_type", spelling->row_type.given ? row_type_names[spelling->row_type.value] : NULL},
        {"packing", file->packing ? packing_names[file->packing] : NULL},
        {"id_column", text->id_column},
        {"label_column", text->label_column},
        {"skip_columns", text->skip_columns},
        {"header_lines", text->header_lines.given ? lines : NULL},
        {"decimal", text->decimal ? decimal_names[text->decimal] : NULL},
        {"dim", file->dim.given ? dim : NULL},
    };
    uint64_t sum = 0;
    for (size_t i = 0; i < KEY_COUNT; i++)
        if (keys[i][1])
            sum += checksum_bytes(keys[i][1], strlen(keys[i][1]),
                                  checksum_bytes(keys[i][0], strlen(keys[i][0]), 0));
    return sum;
}

/* Also spells out the format and the row type. */
static enum status_code find_reading(struct spelling *spelling, uint64_t *reading,
                                     struct status *status)
{
    struct source source;
    spelling->file.for_meaning = true;
    TRY(source_open(&spelling->file, &source, status));
    spelling->file.format = source.format;
    if (!spelling->row_type.given)
        spelling->row_type = (struct optional){true, source.row_type};
    const char *type = row_type_names[spelling->row_type.value];
    *reading = checksum_bytes(type, strlen(type), source.meaning);
    source_close(&source);
    return STATUS_OK;
}

/* True if `stored` is the hash of some of these keys, which mean the same as all of them. */
static bool was_spelt_as(const struct spelling *all, uint64_t reading, uint64_t stored)
{
    for (unsigned keys = 0; keys <= ALL_KEYS; keys++) {
        struct spelling some = keep_keys(all, keys);
        if (hash_spelling(&some) != stored)
            continue;
        uint64_t earlier;
        struct status status;
        return find_reading(&some, &earlier, &status) == STATUS_OK && earlier == reading;
    }
    return false;
}

struct file_set {
    struct file files[SOURCE_MOST_FILES];
    size_t count;
    uint64_t stamp;
};

static struct spelling spelling_of(const struct configured_source *source)
{
    return (struct spelling){*source->file, source->options->row_type};
}

static enum status_code open_files(const struct configured_source *source, struct file_set *set,
                                   struct status *status)
{
    const struct spelling spelling = spelling_of(source);
    TRY(source_open_files(source->file, set->files, &set->count, status));
    const char *attributes = source->file->attributes;
    set->stamp = hash_spelling(&spelling) + 1;
    if (attributes)
        set->stamp = checksum_bytes(attributes, strlen(attributes), set->stamp);
    for (size_t i = 0; i < set->count; i++)
        set->stamp = file_stamp(&set->files[i], set->stamp);
    return STATUS_OK;
}

static void close_files(struct file_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        file_close(&set->files[i]);
}

static enum status_code sum_files(const struct source_options *options, const struct file_set *set,
                                  uint64_t *checksum, struct status *status)
{
    uint64_t sum = 0;
    for (const struct file *file = set->files; file < set->files + set->count; file++) {
        sum *= 3; /* so that their order counts */
        if (checksum_add_range(file, 0, file->bytes, options->workers, &sum, status) != STATUS_OK ||
            file_check_unchanged(file, status) != STATUS_OK)
            return status_prefix(status, "file \"%.255s\": ", options->path);
    }
    *checksum = sum;
    return STATUS_OK;
}

static enum status_code examine(const struct configured_source *source, const struct file_set *set,
                                const struct source_record *known, struct source_record *found,
                                struct status *status)
{
    found->stamp = set->stamp;
    bool same = identity_is_known(known) && set->stamp != 0 && set->stamp == known->stamp;
    if (same) {
        found->checksum = known->checksum;
        found->reading = known->reading;
    } else {
        struct spelling spelling = spelling_of(source);
        TRY(sum_files(source->file, set, &found->checksum, status));
        TRY(find_reading(&spelling, &found->reading, status));
        same = identity_is_known(known) && found->checksum == known->checksum &&
               (found->reading == known->reading ||
                was_spelt_as(&spelling, found->reading, known->reading));
    }
    found->generation = same ? known->generation : 0;
    found->version = same ? known->version : 0;
    return STATUS_OK;
}

enum status_code identity_find(const struct configured_source *source,
                               const struct source_record *known, struct source_record *found,
                               struct status *status)
{
    struct file_set set;
    *found = (struct source_record){0};
    snprintf(found->name, sizeof found->name, "%s", source->name);
    TRY(open_files(source, &set, status));
    const enum status_code code = examine(source, &set, known, found, status);
    close_files(&set);
    return code;
}

uint64_t identity_hash(const struct source_record *found)
{
    return checksum_bytes(&found->checksum, sizeof found->checksum, found->reading);
}

enum status_code identity_confirm(const struct configured_source *source,
                                  const struct source_record *found, struct status *status)
{
    struct file_set set;
    TRY(open_files(source, &set, status));
    close_files(&set);
    if (set.stamp == found->stamp)
        return STATUS_OK;
    return status_fail(status, STATUS_BAD_FILE,
                       "file \"%.255s\": it changed while it was being read", source->file->path);
}
