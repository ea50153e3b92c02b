#include "common/formats/tensors/delta.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>

#include "common/formats/attributes/tensors.h"
#include "common/formats/tensors/snapshot.h"
#include "common/formats/tensors/torchrec.h"

#define ROWS "rows"
#define IDS "ids"
#define KEYS "keys"
#define TAGS "tags"
#define DELETED "deleted"

/* A tensor's name within a stem's delta, or NULL. */
static const char *within(const char *name, const char *stem)
{
    const size_t length = strlen(stem);
    if (strncmp(name, stem, length) != 0)
        return NULL;
    return name[length] == '.' ? name + length + 1 : name[length] == '\0' ? ROWS : NULL;
}

/* The length of the stem that a tensor of ids or keys makes; else 0. */
static size_t stem_length(const char *name)
{
    static const char *const endings[] = {"." IDS, "." KEYS, "." DELETED};
    for (size_t i = 0; i < sizeof endings / sizeof *endings; i++)
        if (name_ends_with(name, endings[i]))
            return strlen(name) - strlen(endings[i]);
    return 0;
}

/* With stems "a" and "a.b", the tensor "a.b.rows" is the second's. */
static bool has_longer_stem(const struct safetensors_header *header, const char *name,
                            const char *stem)
{
    for (size_t i = 0; strlen(name) > strlen(stem) && i < header->count; i++) {
        const size_t length = stem_length(header->tensors[i].name);
        if (length > strlen(stem) && strncmp(name, header->tensors[i].name, length) == 0 &&
            (name[length] == '.' || name[length] == '\0'))
            return true;
    }
    return false;
}

static void narrow(struct safetensors_header *header, const char *stem)
{
    size_t kept = 0;
    for (size_t i = 0; i < header->count; i++) {
        const struct safetensors_tensor tensor = header->tensors[i];
        if (!within(tensor.name, stem) || has_longer_stem(header, tensor.name, stem))
            continue;
        header->tensors[i] = header->tensors[kept];
        header->tensors[kept++] = tensor;
    }
    header->count = kept;
    for (size_t i = 0; i < kept; i++)
        header->tensors[i].name = within(header->tensors[i].name, stem);
}

static bool is_part_of(const char *tensor, const char *attribute)
{
    const size_t length = strlen(attribute);
    if (strncmp(tensor, attribute, length) != 0)
        return false;
    for (int part = 0; tensor[length] == ':' && part < VALUES_PARTS; part++)
        if (strcmp(tensor + length + 1, attribute_part_names[part]) == 0)
            return true;
    return tensor[length] == '\0';
}

static bool is_reserved(const char *name)
{
    return strcmp(name, ROWS) == 0 || strcmp(name, IDS) == 0 || strcmp(name, KEYS) == 0 ||
           strcmp(name, TAGS) == 0 || strcmp(name, DELETED) == 0;
}

/* An attribute that is called "tags", say, is only ever "tags:values". */
static bool has_attribute(const struct safetensors_header *header, const char *attribute)
{
    for (size_t i = 0; i < header->count; i++)
        if (is_part_of(header->tensors[i].name, attribute) && !is_reserved(header->tensors[i].name))
            return true;
    return false;
}

static void list_attributes(const struct safetensors_header *header, const char *table_attributes,
                            struct schema_text *text)
{
    struct schema schema;
    uint32_t kept = 0;
    schema_parse(table_attributes, &schema, &(struct status){0});
    for (uint32_t i = 0; i < schema.count; i++)
        if (has_attribute(header, schema.items[i].name))
            schema.items[kept++] = schema.items[i];
    schema.count = schema.total = kept;
    schema_print(&schema, text);
}

static const char *usual(const struct safetensors_header *header, const char *given,
                         const char *name)
{
    return given ? given : safetensors_find(header, name) ? name : NULL;
}

enum status_code delta_check_single(const struct safetensors_header *header,
                                    const struct source_options *options, struct status *status)
{
    if (options->delta_stem || options->tensor || options->ids_tensor || options->ids_path ||
        safetensors_find(header, IDS) || safetensors_find(header, KEYS) ||
        safetensors_find(header, DELETED) || has_attribute(header, SCHEMA_KEY_NAME))
        return STATUS_OK;
    for (size_t i = 0; i < header->count; i++)
        if (stem_length(header->tensors[i].name) > 0)
            return status_fail(status, STATUS_BAD_FILE,
                               "tensor \"%.128s\" is named as in a delta for several tables; give "
                               "all (--all), and the name that they are under",
                               header->tensors[i].name);
    return STATUS_OK;
}

void delta_name_tensors(struct safetensors_header *header, struct source_options *options,
                        struct schema_text *attributes)
{
    if (options->delta_stem)
        narrow(header, options->delta_stem);
    options->tensor = usual(header, options->tensor, ROWS);
    options->tags_tensor = usual(header, options->tags_tensor, TAGS);
    if (options->keys == SOURCE_KEYS_STRING)
        options->ids_tensor = usual(header, options->ids_tensor, KEYS);
    if (!options->ids_path && !has_attribute(header, SCHEMA_KEY_NAME))
        options->ids_tensor = usual(header, options->ids_tensor, IDS);
    list_attributes(header, options->default_attributes, attributes);
    options->default_attributes = attributes->text;
}

bool delta_has_rows(const struct safetensors_header *header, const struct source_options *options,
                    struct layout *layout)
{
    bool has_rows = options->tensor || header->count == 0;
    for (size_t i = 0; i < header->count; i++)
        has_rows |=
            header->tensors[i].array.rows > 0 && strcmp(header->tensors[i].name, DELETED) != 0;
    if (!has_rows)
        layout->rows = array_of_floats(0, 0, 0);
    return has_rows;
}

enum status_code delta_find_deleted(const struct safetensors_header *header,
                                    const struct safetensors_tensor **deleted,
                                    struct status *status)
{
    const struct safetensors_tensor *tensor = safetensors_find(header, DELETED);
    if (tensor && tensor->rank != 1)
        return status_fail(status, STATUS_BAD_FILE,
                           "tensor \"" DELETED "\" is %zu-D, but must be 1-D", tensor->rank);
    *deleted = tensor && tensor->array.rows > 0 ? tensor : NULL;
    return STATUS_OK;
}

/* Bytes would be the keys of another kind of table. */
enum status_code delta_take_deleted_ids(const struct safetensors_tensor *deleted,
                                        struct layout *layout, struct status *status)
{
    if (!element_is_integer(deleted->array.element) || deleted->array.element.bytes < 2)
        return status_fail(status, STATUS_BAD_FILE,
                           "tensor \"" DELETED "\" has dtype \"%.32s\", but must hold ids: "
                           "integers of 16 bits or more",
                           deleted->dtype);
    layout->deleted = deleted->array;
    return STATUS_OK;
}

static bool is_named(const char *name, const char *given)
{
    return given && strcmp(name, given) == 0;
}

static bool is_used(const struct safetensors_tensor *tensor, const struct source_options *given,
                    const struct layout *layout, bool has_named_rows)
{
    const char *name = tensor->name;
    for (uint32_t i = 0; i < layout->schema.total; i++)
        if (is_part_of(name, layout->schema.items[i].name))
            return true;
    return is_reserved(name) || is_named(name, given->ids_tensor) ||
           is_named(name, given->tags_tensor) || is_named(name, SNAPSHOT_TIMES_NAME) ||
           torchrec_is_scale(name, NULL) || (tensor->is_scale && layout->packed.format.dim > 0) ||
           (tensor->rank == 2 && !has_named_rows) || layout->rows.rows == 0;
}

enum status_code delta_check_used(const struct safetensors_header *header,
                                  const struct source_options *given, const struct layout *layout,
                                  struct status *status)
{
    const bool has_named_rows = safetensors_find(header, ROWS) != NULL;
    for (size_t i = 0; !given->tensor && i < header->count; i++)
        if (!is_used(&header->tensors[i], given, layout, has_named_rows))
            return status_fail(status, STATUS_BAD_REQUEST,
                               "tensor \"%.128s\" is none of ids, rows, tags and deleted, and is "
                               "not read as an attribute of the table; give tensor to pass it over",
                               header->tensors[i].name);
    return STATUS_OK;
}

static bool is_listed(const struct source_list *list, const char *tensor, bool exactly)
{
    for (size_t i = 0; i < list->count; i++)
        if (exactly ? strcmp(tensor, list->tables[i].tensor) == 0
                    : within(tensor, list->tables[i].tensor) != NULL)
            return true;
    return false;
}

/* A pattern that picked the tables of a checkpoint picks their deltas too. */
static bool add_stem(struct source_list *list, const char *tensor, const char *pattern)
{
    const int length = (int)stem_length(tensor);
    char *stem = arena_alloc(list->arena, (size_t)length + sizeof ".weight", 2);
    if (!stem)
        return false;
    char *name = stem + sprintf(stem, "%.*s", length, tensor) + 1;
    sprintf(name, "%.*s%s", length, tensor, name_ends_with(stem, ".weight") ? "" : ".weight");
    if (is_listed(list, stem, true) ||
        (pattern && fnmatch(pattern, stem, 0) != 0 && fnmatch(pattern, name, 0) != 0))
        return true;
    name[strlen(name) - strlen(".weight")] = '\0';
    list->tables[list->count++] =
        (struct source_table){stem, torchrec_bag_name(name) ? torchrec_bag_name(name) : name};
    return true;
}

enum status_code delta_list(const struct safetensors_header *header, const char *pattern,
                            struct source_list *list, struct status *status)
{
    list->tables = arena_alloc(list->arena, header->count + 1, sizeof *list->tables);
    if (!list->tables)
        return file_fail(ENOMEM, status);
    for (size_t i = 0; i < header->count; i++)
        if (stem_length(header->tensors[i].name) > 0 &&
            !add_stem(list, header->tensors[i].name, pattern))
            return file_fail(ENOMEM, status);
    if (list->count == 0)
        return status_fail(status, STATUS_BAD_FILE,
                           "it has no table's delta%s: no tensor NAME.ids, NAME.keys or "
                           "NAME.deleted",
                           pattern ? " that matches tensor" : "");
    for (size_t i = 0; !pattern && i < header->count; i++)
        if (!is_listed(list, header->tensors[i].name, false))
            return status_fail(status, STATUS_BAD_FILE,
                               "tensor \"%.128s\" belongs to no table's delta, which needs "
                               "NAME.ids, NAME.keys or NAME.deleted; a pattern in tensor passes "
                               "it over",
                               header->tensors[i].name);
    return STATUS_OK;
}
