/* safetensors: the header's length in 8 bytes, the header in JSON, then the tensors' bytes.
 * This file picks the table, its ids and its tags from among the tensors. */
#include "common/formats/tensors/safetensors.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/formats/attributes/tensors.h"
#include "common/formats/tensors/delta.h"
#include "common/formats/tensors/float8_scales.h"
#include "common/formats/tensors/positions.h"
#include "common/formats/tensors/snapshot.h"
#include "common/formats/tensors/torchrec.h"
#include "common/formats/text/dialect.h"

enum {
    ANY_RANK = -1,
    LIST_BYTES = 360, /* of names in a message, which has the path and the cause to hold too */
};

struct list {
    char text[LIST_BYTES + 32];
};

static bool recognise(const char *head, uint64_t file_bytes)
{
    (void)file_bytes;
    /* The top bytes of any real length are zero, which no text file has. */
    return head[SAFETENSORS_HEADER_OFFSET] == '{' && head[SAFETENSORS_HEADER_OFFSET - 1] == 0;
}

/* In a checkpoint the embedding tables have the most rows, so a list that is cut still has them. */
static int compare_heights(const void *left, const void *right)
{
    const struct safetensors_tensor *a = left;
    const struct safetensors_tensor *b = right;
    if (a->array.rows != b->array.rows)
        return a->array.rows > b->array.rows ? -1 : 1;
    return strcmp(a->name, b->name);
}

/* The names of the tensors with this rank, or as many as fit. */
static const char *list_tensors(const struct safetensors_header *header, int rank,
                                struct list *list)
{
    size_t length = 0;
    size_t left_out = 0;
    for (size_t i = 0; i < header->count; i++) {
        const struct safetensors_tensor *tensor = &header->tensors[i];
        if (rank != ANY_RANK && tensor->rank != (size_t)rank)
            continue;
        if (length + strlen(tensor->name) + 4 > LIST_BYTES)
            left_out++;
        else
            length += (size_t)snprintf(list->text + length, sizeof list->text - length, "%s\"%s\"",
                                       length ? ", " : "", tensor->name);
    }
    if (left_out)
        snprintf(list->text + length, sizeof list->text - length, " and %zu more", left_out);
    return length || left_out ? list->text : "none";
}

static enum status_code find_named(const struct safetensors_header *header, const char *argument,
                                   const char *name, int rank,
                                   const struct safetensors_tensor **found, struct status *status)
{
    struct list list;
    const struct safetensors_tensor *tensor = safetensors_find(header, name);
    if (!tensor)
        return status_fail(status, STATUS_NOT_FOUND, "it has no %s \"%.128s\"; %d-D tensors: %s",
                           argument, name, rank, list_tensors(header, rank, &list));
    if (tensor->rank != (size_t)rank)
        return status_fail(status, STATUS_BAD_FILE, "%s \"%.128s\" is %zu-D, but must be %d-D",
                           argument, name, tensor->rank, rank);
    *found = tensor;
    return STATUS_OK;
}

static enum status_code find_only(const struct safetensors_header *header, const char *argument,
                                  int rank, const struct safetensors_tensor **found,
                                  struct status *status)
{
    struct list list;
    size_t count = 0;
    for (size_t i = 0; i < header->count; i++) {
        if (header->tensors[i].rank == (size_t)rank && !header->tensors[i].is_scale &&
            !torchrec_is_scale(header->tensors[i].name, NULL)) {
            *found = &header->tensors[i];
            count++;
        }
    }
    if (count == 0)
        return status_fail(status, STATUS_BAD_FILE, "it has no %d-D tensor; its tensors: %s", rank,
                           list_tensors(header, ANY_RANK, &list));
    if (count > 1)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "it has %zu %d-D tensors, so %s must name one: %s", count, rank,
                           argument, list_tensors(header, rank, &list));
    return STATUS_OK;
}

static enum status_code find(const struct safetensors_header *header, const char *argument,
                             const char *name, int rank, const struct safetensors_tensor **found,
                             struct status *status)
{
    TRY(name ? find_named(header, argument, name, rank, found, status)
             : find_only(header, argument, rank, found, status));
    const struct safetensors_tensor *tensor = *found;
    if (rank == 1 && !element_is_integer(tensor->array.element))
        return status_fail(status, STATUS_BAD_FILE,
                           "%s \"%.128s\" has dtype \"%.32s\", but must hold integers", argument,
                           tensor->name, tensor->dtype);
    if (tensor->array.element.bytes == 0)
        return status_fail(status, STATUS_BAD_FILE,
                           "tensor \"%.128s\" has dtype \"%.32s\"; a table needs F64, F32, F16, "
                           "BF16, F8_E4M3 or integers",
                           tensor->name, tensor->dtype);
    return STATUS_OK;
}

/* One integer for each row. */
static enum status_code choose_column(const struct safetensors_header *header, const char *argument,
                                      const char *name, uint64_t rows, struct array *column,
                                      const struct safetensors_tensor **found,
                                      struct status *status)
{
    if (!name)
        return STATUS_OK;
    TRY(find(header, argument, name, 1, found, status));
    *column = (*found)->array;
    if (column->rows != rows)
        return status_fail(status, STATUS_BAD_FILE,
                           "%s \"%.128s\" has %" PRIu64 " entries, but the table has %" PRIu64
                           " rows",
                           argument, name, column->rows, rows);
    return STATUS_OK;
}

enum status_code safetensors_refuse_ids(const struct safetensors_tensor *tensor,
                                        struct status *status)
{
    return status_fail(status, STATUS_BAD_REQUEST,
                       "\"%.128s\" may hold the rows' ids; name the ids in ids_tensor, or set it "
                       "to none",
                       tensor->name);
}

/* A checkpoint has many tensors as long as a table. Its ids stand beside it, or at the top. */
static bool is_named_as_ids_of(const char *name, const char *table)
{
    const char *dot = strrchr(name, '.');
    const char *last = dot ? dot + 1 : name;
    return strncmp(name, table, (size_t)(last - name)) == 0 &&
           columns_names_key((struct field){{last, last + strlen(last)}, false});
}

/* Ids that were saved with the rows are not left behind without a word. */
static enum status_code check_no_ids(const struct safetensors_header *header,
                                     const struct safetensors_tensor *chosen[PART_COUNT],
                                     const struct layout *layout, struct status *status)
{
    for (size_t i = 0; i < header->count; i++) {
        const struct safetensors_tensor *tensor = &header->tensors[i];
        if (tensor->rank == 1 && tensor->array.rows == layout->rows.rows &&
            tensor != chosen[PART_TAGS] &&
            is_named_as_ids_of(tensor->name, chosen[PART_ROWS]->name) &&
            schema_find(&layout->schema, tensor->name, strlen(tensor->name)) < 0)
            return safetensors_refuse_ids(tensor, status);
    }
    return STATUS_OK;
}

enum status_code safetensors_choose(struct safetensors_header *header,
                                    const struct source_options *options, struct layout *layout,
                                    const struct safetensors_tensor *chosen[PART_COUNT],
                                    struct status *status)
{
    qsort(header->tensors, header->count, sizeof *header->tensors, compare_heights);
    float8_mark_scales(header);
    TRY(find(header, "tensor", options->tensor, 2, &chosen[PART_ROWS], status));
    layout->rows = chosen[PART_ROWS]->array;
    TRY(torchrec_choose(header, options->packing, layout, chosen, status));
    TRY(float8_choose_scale(header, layout, chosen, status));
    const uint64_t rows = layout->rows.rows;
    if (!source_declines_ids(options))
        TRY(choose_column(header, "ids_tensor", options->ids_tensor, rows, &layout->ids,
                          &chosen[PART_IDS], status));
    return choose_column(header, "tags_tensor", options->tags_tensor, rows, &layout->tags,
                         &chosen[PART_TAGS], status);
}

/* Without a pattern, TorchRec's tables. */
static bool is_listed(const struct safetensors_tensor *tensor, const char *pattern)
{
    return tensor->rank == 2 && !tensor->is_scale && !torchrec_is_scale(tensor->name, NULL) &&
           (pattern ? fnmatch(pattern, tensor->name, 0) == 0 : torchrec_is_table(tensor->name));
}

static size_t count_listed(const struct safetensors_header *header, const char *pattern)
{
    size_t count = 0;
    for (size_t i = 0; i < header->count; i++)
        count += is_listed(&header->tensors[i], pattern);
    return count;
}

static const char *copy_name(const char *name, const char *ending, struct arena *arena)
{
    size_t length = strlen(name);
    if (length > strlen(ending) && name_ends_with(name, ending))
        length -= strlen(ending);
    char *copy = arena_zeroed(arena, length + 1, 1);
    if (copy)
        snprintf(copy, length + 1, "%s", name);
    return copy;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp((*(struct source_table *const *)left)->name,
                  (*(struct source_table *const *)right)->name);
}

/* Two towers may each have a table of one name. Those keep their tensors' whole names. */
static enum status_code part_namesakes(struct source_list *list, struct status *status)
{
    struct source_table **sorted = arena_alloc(list->arena, list->count, sizeof(void *));
    if (!sorted)
        return file_fail(ENOMEM, status);
    for (size_t i = 0; i < list->count; i++)
        sorted[i] = &list->tables[i];
    qsort(sorted, list->count, sizeof(void *), compare_names);
    const char *before = "";
    for (size_t i = 0; i < list->count; i++) {
        const char *name = sorted[i]->name;
        const bool shared = strcmp(name, before) == 0 ||
                            (i + 1 < list->count && strcmp(name, sorted[i + 1]->name) == 0);
        before = name;
        if (shared && !(sorted[i]->name = copy_name(sorted[i]->tensor, ".weight", list->arena)))
            return file_fail(ENOMEM, status);
    }
    return STATUS_OK;
}

static bool is_skipped(const struct safetensors_tensor *tensor, const char *pattern)
{
    return is_listed(tensor, "*") && !is_listed(tensor, pattern);
}

static enum status_code list_skipped(const struct safetensors_header *header, const char *pattern,
                                     struct source_list *list, struct status *status)
{
    size_t bytes = 0;
    for (size_t i = 0; i < header->count; i++)
        bytes += is_skipped(&header->tensors[i], pattern) ? strlen(header->tensors[i].name) + 2 : 0;
    if (bytes == 0)
        return STATUS_OK;
    char *end = arena_alloc(list->arena, bytes, 1);
    if (!(list->skipped = end))
        return file_fail(ENOMEM, status);
    for (size_t i = 0; i < header->count; i++)
        if (is_skipped(&header->tensors[i], pattern))
            end = stpcpy(stpcpy(end, end == list->skipped ? "" : ", "), header->tensors[i].name);
    return STATUS_OK;
}

enum status_code safetensors_list(struct safetensors_header *header, const char *pattern,
                                  struct source_list *list, struct status *status)
{
    struct list names;
    qsort(header->tensors, header->count, sizeof *header->tensors, compare_heights);
    float8_mark_scales(header);
    /* Other models have an "embeddings" too, so it takes a bag to show that this is TorchRec's. */
    if (!pattern && count_listed(header, "*embedding_bags.*.weight") == 0)
        pattern = "*";
    const size_t count = count_listed(header, pattern);
    if (count == 0)
        return status_fail(status, STATUS_NOT_FOUND,
                           "it has no 2-D tensor that matches \"%.128s\"; 2-D tensors: %s", pattern,
                           list_tensors(header, 2, &names));
    TRY(list_skipped(header, pattern, list, status));
    list->tables = arena_alloc(list->arena, count, sizeof *list->tables);
    for (size_t i = 0; list->tables && i < header->count; i++) {
        const char *name = header->tensors[i].name;
        if (!is_listed(&header->tensors[i], pattern))
            continue;
        const struct source_table table = {
            copy_name(name, "", list->arena),
            copy_name(torchrec_bag_name(name) ? torchrec_bag_name(name) : name, ".weight",
                      list->arena)};
        if (table.tensor && table.name)
            list->tables[list->count++] = table;
    }
    return list->count == count ? part_namesakes(list, status) : file_fail(ENOMEM, status);
}

/* String keys are bytes: each row's key with a NUL after it. A file in a snapshot's form needs no
 * arguments for them. */
static enum status_code choose_keys(const struct safetensors_header *header,
                                    struct source_options *options, struct layout *layout,
                                    struct status *status)
{
    const struct safetensors_tensor *tensor;
    const char *name = options->ids_tensor ? options->ids_tensor : "keys";
    const bool asked = options->keys == SOURCE_KEYS_STRING;
    if (!asked && (options->ids_tensor || !snapshot_is_one(header)))
        return STATUS_OK;
    struct status absence;
    const bool found = find_named(header, "ids_tensor", name, 1, &tensor, &absence) == STATUS_OK;
    const bool has_bytes = found && strcmp(tensor->dtype, "U8") == 0;
    if (!found || (!has_bytes && !options->ids_tensor))
        return STATUS_OK;
    if (!has_bytes)
        return status_fail(status, STATUS_BAD_FILE,
                           "tensor \"%.128s\" has dtype \"%.32s\", but string keys are U8: each "
                           "row's key with a NUL after it",
                           name, tensor->dtype);
    layout->label_bytes = tensor->array;
    layout->words_are_keys = true;
    options->ids_tensor = NULL;
    return STATUS_OK;
}

static enum status_code take_deleted(const struct file *file,
                                     const struct safetensors_header *header,
                                     const struct source_options *options, struct layout *layout,
                                     struct status *status)
{
    const struct safetensors_tensor *tensor;
    struct labels *keys = &layout->deleted_keys;
    TRY(delta_find_deleted(header, &tensor, status));
    if (!tensor)
        return STATUS_OK;
    if (options->keys != SOURCE_KEYS_STRING)
        return delta_take_deleted_ids(tensor, layout, status);
    if (strcmp(tensor->dtype, "U8") == 0) {
        TRY(labels_extend(keys, tensor->bytes, status));
        TRY(file_read(file, tensor->array.offset, tensor->bytes, keys->text, status));
    }
    if (keys->bytes == 0 || keys->text[keys->bytes - 1] != '\0')
        return status_fail(status, STATUS_BAD_FILE,
                           "with string keys, tensor \"deleted\" is U8: each key with a NUL after "
                           "it");
    return STATUS_OK;
}

/* A delta needs none of a snapshot's metadata, but may be one. */
static enum status_code choose_delta(const struct file *file, struct safetensors_header *header,
                                     const struct source_options *options, struct layout *layout,
                                     struct status *status)
{
    const struct safetensors_tensor *chosen[PART_COUNT];
    struct source_options named = *options;
    struct schema_text attributes;
    TRY(delta_check_single(header, options, status));
    delta_name_tensors(header, &named, &attributes);
    TRY(take_deleted(file, header, options, layout, status));
    if (!delta_has_rows(header, options, layout))
        return STATUS_OK;
    TRY(choose_keys(header, &named, layout, status));
    TRY(safetensors_choose(header, &named, layout, chosen, status));
    if (!options->delta_stem)
        TRY(snapshot_recognise(header, layout, status));
    TRY(attribute_tensors_choose(header, &named, false, layout, status));
    return delta_check_used(header, options, layout, status);
}

static enum status_code open_delta(const struct file *file, const struct source_options *options,
                                   struct layout *layout, struct status *status)
{
    struct safetensors_header header = {0};
    enum status_code code = safetensors_header_read(file, &header, status);
    if (code == STATUS_OK)
        code = choose_delta(file, &header, options, layout, status);
    safetensors_header_free(&header);
    return code;
}

static enum status_code open_safetensors(const struct file *file,
                                         const struct source_options *options,
                                         struct layout *layout, struct status *status)
{
    if (options->delta)
        return open_delta(file, options, layout, status);
    struct safetensors_header header = {0};
    const struct safetensors_tensor *chosen[PART_COUNT] = {0};
    enum status_code code = safetensors_header_read(file, &header, status);
    struct source_options rest = *options;
    if (code == STATUS_OK)
        code = choose_keys(&header, &rest, layout, status);
    if (code == STATUS_OK)
        code = safetensors_choose(&header, &rest, layout, chosen, status);
    if (code == STATUS_OK)
        code = snapshot_recognise(&header, layout, status);
    if (code == STATUS_OK)
        code = positions_read_metadata(&header, &layout->positions, status);
    if (code == STATUS_OK)
        code = attribute_tensors_choose(&header, options, snapshot_is_one(&header), layout, status);
    if (code == STATUS_OK && source_leaves_ids_open(options) && !layout->words_are_keys &&
        !snapshot_is_one(&header))
        code = check_no_ids(&header, chosen, layout, status);
    safetensors_header_free(&header);
    return code;
}

static enum status_code open_ids(const struct file *file, const struct source_options *options,
                                 struct layout *layout, struct status *status)
{
    struct safetensors_header header = {0};
    const struct safetensors_tensor *tensor = NULL;
    enum status_code code = safetensors_header_read(file, &header, status);
    if (code == STATUS_OK)
        code = find(&header, "ids_tensor", options->ids_tensor, 1, &tensor, status);
    if (code == STATUS_OK)
        layout->ids = tensor->array;
    safetensors_header_free(&header);
    return code;
}

static enum status_code list_tables(const struct file *file, const struct source_options *options,
                                    struct source_list *list, struct status *status)
{
    struct safetensors_header header = {0};
    enum status_code code = safetensors_header_read(file, &header, status);
    if (code == STATUS_OK)
        code = options->delta ? delta_list(&header, options->tensor, list, status)
                              : safetensors_list(&header, options->tensor, list, status);
    safetensors_header_free(&header);
    return code;
}

static enum status_code measure(const struct format *format, const struct file *start,
                                struct extent *extent, struct status *status)
{
    (void)format;
    return safetensors_header_measure(start, extent, status);
}

const struct format format_safetensors = {.name = "safetensors",
                                          .recognise = recognise,
                                          .measure = measure,
                                          .open = open_safetensors,
                                          .open_ids = open_ids,
                                          .list = list_tables};
