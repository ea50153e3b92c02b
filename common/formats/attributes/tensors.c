#include "common/formats/attributes/tensors.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

const char *const attribute_part_names[VALUES_PARTS] = {"present", "members", "strings", "values"};

static const struct safetensors_tensor *find(const struct safetensors_header *header,
                                             const char *attribute, enum attribute_part part)
{
    char name[LIMIT_ATTRIBUTE_NAME_BYTES + 16];
    snprintf(name, sizeof name, "%s:%s", attribute, attribute_part_names[part]);
    return safetensors_find(header, name);
}

static bool fits(struct element element, enum attribute_type type, enum attribute_part part)
{
    if (element.bytes == 0 || (part == VALUES_DATA && type == ATTRIBUTE_FLOAT))
        return element.bytes != 0;
    return element_is_integer(element) &&
           (attribute_part_width(type, part) > 1 || element.bytes == 1);
}

/* UINT64_MAX for a part whose length the offsets give. */
static uint64_t length_of(enum attribute_type type, enum attribute_part part, uint64_t rows)
{
    if (part == VALUES_PRESENT || attribute_is_number(type))
        return rows;
    return part == (attribute_is_set(type) ? VALUES_MEMBERS : VALUES_STRINGS) ? rows + 1
                                                                              : UINT64_MAX;
}

static enum status_code take_part(const struct safetensors_tensor *tensor, enum attribute_type type,
                                  enum attribute_part part, uint64_t rows, struct array *array,
                                  struct status *status)
{
    const uint64_t length = length_of(type, part, rows);
    *array = tensor->array;
    if (strcmp(tensor->dtype, "BOOL") == 0 && tensor->bytes == array->rows)
        array->element = (struct element){.kind = ELEMENT_UNSIGNED, .bytes = 1};
    if (attribute_part_width(type, part) == 0)
        return status_fail(status, STATUS_BAD_FILE, "tensor \"%s\" belongs to another type",
                           tensor->name);
    if (tensor->rank != 1)
        return status_fail(status, STATUS_BAD_FILE, "tensor \"%s\" is %zu-D, but must be 1-D",
                           tensor->name, tensor->rank);
    if (!fits(array->element, type, part))
        return status_fail(status, STATUS_BAD_FILE, "tensor \"%s\" cannot have dtype \"%.32s\"",
                           tensor->name, tensor->dtype);
    if (length != UINT64_MAX && array->rows != length)
        return status_fail(status, STATUS_BAD_FILE,
                           "tensor \"%s\" has %" PRIu64 " entries, but needs %" PRIu64
                           " for %" PRIu64 " rows",
                           tensor->name, array->rows, length, rows);
    return STATUS_OK;
}

static enum status_code choose(const struct safetensors_header *header,
                               const struct attribute *attribute, bool is_snapshot, uint64_t rows,
                               struct array parts[VALUES_PARTS], struct status *status)
{
    if (is_snapshot && !find(header, attribute->name, VALUES_DATA))
        return STATUS_OK;
    for (int part = VALUES_DATA; part >= 0; part--) {
        const struct safetensors_tensor *tensor = find(header, attribute->name, part);
        if (!tensor && part == VALUES_DATA)
            tensor = safetensors_find(header, attribute->name);
        if (tensor)
            TRY(take_part(tensor, attribute->type, part, rows, &parts[part], status));
        else if (part == VALUES_DATA)
            return status_fail(status, STATUS_BAD_FILE,
                               "there is no tensor \"%s\" or \"%s:values\"", attribute->name,
                               attribute->name);
        else if (part != VALUES_PRESENT && attribute_part_width(attribute->type, part) > 0)
            return status_fail(status, STATUS_BAD_FILE, "there is no tensor \"%s:%s\" of offsets",
                               attribute->name, attribute_part_names[part]);
    }
    return STATUS_OK;
}

/* Some rows of one attribute, on their way from the file. */
struct piece {
    const struct file *file;
    const struct array *parts;
    struct arena *arena;
    struct attribute_values *values;
    struct part_range range; /* of the next part's items */
    struct status *status;
};

static void *room_for(const struct piece *piece, enum attribute_part part, uint64_t count)
{
    void *items =
        arena_zeroed(piece->arena, count, attribute_part_width(piece->values->type, part));
    attribute_set_part(piece->values, part, items);
    return items;
}

static enum status_code check_range(const struct piece *piece, enum attribute_part part,
                                    uint64_t more)
{
    const uint64_t length = piece->parts[part].rows;
    const struct part_range range = piece->range;
    if (more <= length && range.first <= length - more &&
        range.count <= length - more - range.first)
        return STATUS_OK;
    return status_fail(piece->status, STATUS_BAD_FILE,
                       "its offsets lead past the %" PRIu64 " entries of its \"%s\"", length,
                       attribute_part_names[part]);
}

/* Makes them start at 0, and moves the range on to the items that they span. */
static enum status_code read_offsets(struct piece *piece, enum attribute_part part)
{
    const struct part_range range = piece->range;
    TRY(check_range(piece, part, 1));
    uint64_t *offsets = room_for(piece, part, range.count + 1);
    if (!offsets)
        return file_fail(ENOMEM, piece->status);
    TRY(array_read_integers(piece->file, &piece->parts[part], range.first, range.count + 1, offsets,
                            piece->status));
    for (uint64_t i = 0; i < range.count; i++)
        if (offsets[i + 1] < offsets[i])
            return status_fail(piece->status, STATUS_BAD_FILE,
                               "its offsets in \"%s\" fall at entry %" PRIu64,
                               attribute_part_names[part], range.first + i + 1);
    piece->range = (struct part_range){offsets[0], offsets[range.count] - offsets[0]};
    for (uint64_t i = 0; i <= range.count; i++)
        offsets[i] -= piece->range.first;
    return STATUS_OK;
}

static enum status_code read_data(const struct piece *piece)
{
    const struct array *array = &piece->parts[VALUES_DATA];
    const struct part_range range = piece->range;
    TRY(check_range(piece, VALUES_DATA, 0));
    void *data = room_for(piece, VALUES_DATA, range.count);
    if (!data)
        return file_fail(ENOMEM, piece->status);
    if (attribute_has_strings(piece->values->type))
        return file_read(piece->file, array->offset + range.first, range.count, data,
                         piece->status);
    if (piece->values->type == ATTRIBUTE_FLOAT)
        return array_read_rows(piece->file, array, range.first, range.count,
                               row_format_of(ROW_FLOAT32, 1), data, piece->status);
    TRY(array_read_integers(piece->file, array, range.first, range.count, data, piece->status));
    for (uint64_t i = 0; array->element.kind == ELEMENT_UNSIGNED && i < range.count; i++)
        if (((const int64_t *)data)[i] < 0)
            return status_fail(piece->status, STATUS_BAD_FILE,
                               "entry %" PRIu64 " of its values is 2^63 or more", range.first + i);
    return STATUS_OK;
}

static enum status_code read_presence(const struct piece *piece, uint64_t first, uint64_t count)
{
    const struct attribute_values *values = piece->values;
    const struct array *array = &piece->parts[VALUES_PRESENT];
    const size_t width = attribute_part_width(values->type, VALUES_DATA);
    uint8_t *present = room_for(piece, VALUES_PRESENT, count);
    if (!present)
        return file_fail(ENOMEM, piece->status);
    if (array->columns != 0)
        TRY(file_read(piece->file, array->offset + first, count, present, piece->status));
    for (uint64_t i = 0; i < count; i++) {
        present[i] = (array->columns == 0 || present[i]) &&
                     (values->type != ATTRIBUTE_FLOAT || !isnan(((const float *)values->data)[i]));
        if (!present[i] && attribute_is_number(values->type))
            memset((uint8_t *)values->data + i * width, 0, width);
    }
    return STATUS_OK;
}

static enum status_code read_one(struct piece *piece)
{
    const struct part_range rows = piece->range;
    if (piece->parts[VALUES_DATA].columns == 0)
        return attribute_values_absent(rows.count, piece->arena, piece->values)
                   ? STATUS_OK
                   : file_fail(ENOMEM, piece->status);
    if (attribute_is_set(piece->values->type))
        TRY(read_offsets(piece, VALUES_MEMBERS));
    if (attribute_has_strings(piece->values->type))
        TRY(read_offsets(piece, VALUES_STRINGS));
    TRY(read_data(piece));
    return read_presence(piece, rows.first, rows.count);
}

static enum status_code blame(const struct attribute *attribute, struct status *status)
{
    return status_prefix(status, "attribute \"%s\" (%s): ", attribute->name,
                         attribute_type_names[attribute->type]);
}

static enum status_code read_attributes(const struct file *file, const struct layout *layout,
                                        uint64_t first, uint64_t count, struct arena *arena,
                                        struct attribute_values *values, struct status *status)
{
    for (uint32_t i = 0; i < layout->schema.total; i++) {
        struct piece piece = {file,       layout->attributes[i], arena,
                              &values[i], {first, count},        status};
        if (read_one(&piece) != STATUS_OK)
            return blame(&layout->schema.items[i], status);
    }
    return STATUS_OK;
}

/* Other programs may use that key of the metadata for something else. */
static enum status_code settle_schema(const struct safetensors_header *header,
                                      const struct source_options *options, bool is_snapshot,
                                      struct schema *schema, struct status *status)
{
    const char *declared = safetensors_metadata(header, "attributes");
    if (options->attributes)
        return schema_parse(options->attributes, schema, status);
    if (declared[0] && schema_parse(declared, schema, status) == STATUS_OK)
        return STATUS_OK;
    if (declared[0] && is_snapshot)
        return status->code = STATUS_BAD_FILE;
    *status = (struct status){0};
    return schema_parse(is_snapshot ? NULL : options->default_attributes, schema, status);
}

enum status_code attribute_tensors_choose(const struct safetensors_header *header,
                                          const struct source_options *options, bool is_snapshot,
                                          struct layout *layout, struct status *status)
{
    struct schema *schema = &layout->schema;
    TRY(settle_schema(header, options, is_snapshot, schema, status));
    if (find(header, SCHEMA_KEY_NAME, VALUES_DATA))
        schema_add_key(schema);
    for (uint32_t i = 0; i < schema->total; i++)
        if (choose(header, &schema->items[i], is_snapshot, layout->rows.rows, layout->attributes[i],
                   status) != STATUS_OK)
            return blame(&schema->items[i], status);
    layout->read_attributes = read_attributes;
    return STATUS_OK;
}
