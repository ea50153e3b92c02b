#include "common/formats/tensors/snapshot.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/formats/attributes/tensors.h"
#include "common/formats/reading/checksum.h"
#include "common/formats/reading/packed.h"
#include "common/formats/tensors/positions.h"
#include "protocol/limits.h"

#define FORMAT_PLAIN "1"
#define FORMAT_EXTENDED "2"
#define HEADER_START "{\"__metadata__\":{\"hotrow_checksum\":\""

enum {
    CHECKSUM_OFFSET = SAFETENSORS_HEADER_OFFSET + sizeof HEADER_START - 1,
    CHECKSUM_DIGITS = 16,
};

static const char *const tensor_names[SNAPSHOT_ATTRIBUTES] = {
    "ids", "tags", SNAPSHOT_TIMES_NAME, "deleted", "rows", "labels"};

static const char *dtype_of_rows(enum row_type type)
{
    switch (type) {
    case ROW_FLOAT32:
        return "F32";
    case ROW_FLOAT16:
        return "F16";
    case ROW_BFLOAT16:
        return "BF16";
    case ROW_INT8:
    case ROW_INT4:
    case ROW_FLOAT8:
        break;
    }
    return "U8";
}

/* A tensor that the file lacks has no dtype. */
struct description {
    const char *dtype;
    uint64_t length;
    uint32_t entry_bytes;
    uint32_t alignment;
};

static struct description describe_attribute(const struct snapshot_shape *shape, uint32_t number,
                                             enum attribute_part part)
{
    const enum attribute_type type = shape->schema->items[number].type;
    const struct attribute_extent extent = shape->extents[number];
    const uint32_t width = (uint32_t)attribute_part_width(type, part);
    const uint64_t items = attribute_is_set(type) ? extent.members : shape->rows;
    const uint64_t lengths[VALUES_PARTS] = {shape->rows, shape->rows + 1, items + 1,
                                            attribute_has_strings(type) ? extent.bytes : items};
    const char *dtype = width == 1 ? "U8" : width == sizeof(float) ? "F32" : "I64";
    return (struct description){width > 0 ? dtype : NULL, lengths[part], width, width};
}

static struct description describe(const struct snapshot_shape *shape, int tensor)
{
    if (tensor >= SNAPSHOT_ATTRIBUTES)
        return describe_attribute(shape, (tensor - SNAPSHOT_ATTRIBUTES) / VALUES_PARTS,
                                  (tensor - SNAPSHOT_ATTRIBUTES) % VALUES_PARTS);
    const struct description fixed[SNAPSHOT_ATTRIBUTES] = {
        {shape->ids ? "I64" : NULL, shape->rows, 8, 8},
        {shape->tags ? "I64" : NULL, shape->rows, 8, 8},
        {shape->times ? "I64" : NULL, shape->rows, 8, 8},
        {shape->deleted > 0 ? "I64" : NULL, shape->deleted, 8, 8},
        {dtype_of_rows(shape->format.type), shape->rows,
         shape->without_rows ? 0 : shape->format.stride, 2},
        {shape->label_bytes > 0 ? "U8" : NULL, shape->label_bytes, 1, 1}};
    return fixed[tensor];
}

static uint32_t attribute_count(const struct snapshot_shape *shape)
{
    return shape->schema ? shape->schema->total : 0;
}

static int tensor_end(const struct snapshot_shape *shape)
{
    return snapshot_tensor_of(attribute_count(shape), 0);
}

uint64_t snapshot_header_bytes(const struct snapshot_shape *shape)
{
    const uint64_t positions = shape->positions ? positions_most_bytes(shape->positions) : 0;
    return SNAPSHOT_HEADER_BYTES * (1 + (uint64_t)attribute_count(shape)) +
           round_up(positions, SNAPSHOT_HEADER_BYTES);
}

/* Tensors may have no gaps between them, so those of wider items come first. The rows follow all
 * items of 4 bytes, and so are aligned for any type. */
uint64_t snapshot_lay_out(const struct snapshot_shape *shape, struct snapshot_place *places)
{
    uint64_t offset = snapshot_header_bytes(shape);
    for (uint32_t alignment = 8; alignment > 0; alignment /= 2) {
        for (int tensor = 0; tensor < tensor_end(shape); tensor++) {
            const struct description each = describe(shape, tensor);
            if (!each.dtype || each.alignment != alignment)
                continue;
            if (places)
                places[tensor] = (struct snapshot_place){offset, each.length * each.entry_bytes};
            offset += each.length * each.entry_bytes;
        }
    }
    return offset;
}

static char *put_tensor(char *text, const struct snapshot_shape *shape, int tensor,
                        struct snapshot_place place)
{
    const struct row_format format = shape->format;
    const struct description each = describe(shape, tensor);
    const uint64_t begin = place.offset - snapshot_header_bytes(shape);
    const int part = tensor - SNAPSHOT_ATTRIBUTES;
    text += part < 0 ? sprintf(text, ",\"%s", tensor_names[tensor])
                     : sprintf(text, ",\"%s:%s", shape->schema->items[part / VALUES_PARTS].name,
                               attribute_part_names[part % VALUES_PARTS]);
    text += sprintf(text, "\":{\"dtype\":\"%s\",\"shape\":[%" PRIu64, each.dtype, each.length);
    if (tensor == SNAPSHOT_ROWS)
        text += sprintf(text, ",%u",
                        shape->without_rows             ? 0
                        : row_is_quantised(format.type) ? format.stride
                                                        : format.dim);
    return text + sprintf(text, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}", begin,
                          begin + place.bytes);
}

static uint64_t header_checksum(char *header, uint64_t bytes)
{
    memset(header + CHECKSUM_OFFSET, '0', CHECKSUM_DIGITS);
    return checksum_bytes(header, bytes, 0);
}

static char *put_metadata(char *text, const struct snapshot_shape *shape)
{
    text += sprintf(
        text,
        HEADER_START "%016d\",\"hotrow_format\":\"%s"
                     "\",\"row_type\":\"%s\",\"dim\":\"%u\",\"table\":\"%s\"",
        0, snapshot_header_bytes(shape) > SNAPSHOT_HEADER_BYTES ? FORMAT_EXTENDED : FORMAT_PLAIN,
        row_type_names[shape->format.type], shape->format.dim, shape->table);
    if (shape->version > 0)
        text += sprintf(text, ",\"version\":\"%" PRIu64 "\"", shape->version);
    if (shape->clock_ahead_ns != 0)
        text += sprintf(text, ",\"clock_ahead_ns\":\"%" PRId64 "\"", shape->clock_ahead_ns);
    if (shape->schema && shape->schema->count > 0) {
        struct schema_text schema;
        schema_print(shape->schema, &schema);
        text += sprintf(text, ",\"attributes\":\"%s\"", schema.text);
    }
    text = positions_put_metadata(text, shape->positions);
    *text++ = '}';
    return text;
}

/* No name needs escapes. With the longest ones the text is under 950 bytes, and as much again for
 * each attribute. */
uint64_t snapshot_make_header(const struct snapshot_shape *shape, uint64_t sum, char *header)
{
    const uint64_t bytes = snapshot_header_bytes(shape);
    const uint64_t length = bytes - SAFETENSORS_HEADER_OFFSET;
    struct snapshot_place places[SNAPSHOT_MOST_TENSORS] = {0};
    snapshot_lay_out(shape, places);
    memcpy(header, &length, sizeof length);
    char *text = put_metadata(header + SAFETENSORS_HEADER_OFFSET, shape);
    for (int tensor = 0; tensor < tensor_end(shape); tensor++)
        if (describe(shape, tensor).dtype)
            text = put_tensor(text, shape, tensor, places[tensor]);
    *text++ = '}';
    memset(text, ' ', (size_t)(header + bytes - text));

    char digits[CHECKSUM_DIGITS + 1];
    sum += header_checksum(header, bytes);
    sprintf(digits, "%016" PRIx64, sum);
    memcpy(header + CHECKSUM_OFFSET, digits, CHECKSUM_DIGITS);
    return sum;
}

static enum status_code take_integers(const struct safetensors_header *header,
                                      enum snapshot_tensor which, struct layout *layout,
                                      struct array *array, struct status *status)
{
    for (size_t i = 0; i < header->count && array->columns == 0; i++) {
        const struct safetensors_tensor *tensor = &header->tensors[i];
        if (strcmp(tensor->name, tensor_names[which]) != 0)
            continue;
        if (tensor->rank != 1 ||
            strcmp(tensor->dtype, which == SNAPSHOT_LABELS ? "U8" : "I64") != 0 ||
            (which < SNAPSHOT_DELETED && tensor->array.rows != layout->rows.rows))
            return status_fail(status, STATUS_BAD_FILE,
                               "tensor \"%s\" has not the shape and dtype of a snapshot's",
                               tensor->name);
        *array = tensor->array;
    }
    return STATUS_OK;
}

static enum status_code take_packing(const struct safetensors_header *header, struct layout *layout,
                                     struct status *status)
{
    const uint64_t dim = strtoull(safetensors_metadata(header, "dim"), NULL, 10);
    for (enum row_type type = 0; type < ROW_TYPE_COUNT; type++) {
        if (!row_is_quantised(type) ||
            strcmp(safetensors_metadata(header, "row_type"), row_type_names[type]) != 0)
            continue;
        const struct row_format format = row_format_of(type, dim <= LIMIT_DIM ? (uint32_t)dim : 0);
        if (format.dim == 0 || layout->rows.element.bytes != 1 ||
            layout->rows.columns != format.stride)
            return status_fail(status, STATUS_BAD_FILE,
                               "its rows are not the %s rows that its metadata describes",
                               row_type_names[type]);
        packed_describe_own(format, layout);
    }
    return STATUS_OK;
}

static enum status_code take_checksum(const struct safetensors_header *header,
                                      struct layout *layout, struct status *status)
{
    const char *digits = safetensors_metadata(header, "hotrow_checksum");
    if (!digits[0])
        return STATUS_OK;
    if (strlen(digits) != CHECKSUM_DIGITS ||
        strspn(digits, "0123456789abcdef") != CHECKSUM_DIGITS ||
        header->count > LAYOUT_SEALED_TENSORS)
        return status_fail(status, STATUS_BAD_FILE, "its hotrow_checksum is damaged");
    layout->seal.checksum = strtoull(digits, NULL, 16);
    layout->seal.count = header->count;
    layout->seal.header_bytes = UINT64_MAX;
    for (size_t i = 0; i < header->count; i++) {
        layout->seal.header_bytes =
            min_u64(layout->seal.header_bytes, header->tensors[i].array.offset);
        layout->seal.offsets[i] = header->tensors[i].array.offset;
        layout->seal.bytes[i] = header->tensors[i].bytes;
    }
    return STATUS_OK;
}

bool snapshot_is_one(const struct safetensors_header *header)
{
    return safetensors_metadata(header, "hotrow_format")[0] != '\0';
}

enum status_code snapshot_recognise(const struct safetensors_header *header, struct layout *layout,
                                    struct status *status)
{
    const char *version = safetensors_metadata(header, "hotrow_format");
    TRY(take_checksum(header, layout, status));
    if (!version[0])
        return STATUS_OK;
    if (strcmp(version, FORMAT_PLAIN) != 0 && strcmp(version, FORMAT_EXTENDED) != 0)
        return status_fail(status, STATUS_BAD_FILE,
                           "it is a snapshot of format %.32s, but this release reads only "
                           "formats " FORMAT_PLAIN " and " FORMAT_EXTENDED,
                           version);
    TRY(take_integers(header, SNAPSHOT_IDS, layout, &layout->ids, status));
    TRY(take_integers(header, SNAPSHOT_TAGS, layout, &layout->tags, status));
    if (layout->deleted_keys.bytes == 0)
        TRY(take_integers(header, SNAPSHOT_DELETED, layout, &layout->deleted, status));
    TRY(take_integers(header, SNAPSHOT_TIMES, layout, &layout->times, status));
    layout->clock_ahead_ns = strtoll(safetensors_metadata(header, "clock_ahead_ns"), NULL, 10);
    TRY(take_integers(header, SNAPSHOT_LABELS, layout, &layout->label_bytes, status));
    return layout->rows.columns > 0 ? take_packing(header, layout, status) : STATUS_OK;
}

enum status_code snapshot_verify(const struct file *file, const struct layout *layout,
                                 struct workers *workers, struct status *status)
{
    const uint64_t bytes = max_u64(layout->seal.header_bytes, SNAPSHOT_HEADER_BYTES);
    char *header = calloc(bytes, 1);
    if (!header)
        return file_fail(ENOMEM, status);
    const enum status_code code = file_read(file, 0, min_u64(bytes, file->bytes), header, status);
    uint64_t sum = header_checksum(header, bytes);
    free(header);
    TRY(code);
    for (size_t i = 0; i < layout->seal.count; i++)
        TRY(checksum_add_range(file, layout->seal.offsets[i], layout->seal.bytes[i], workers, &sum,
                               status));
    if (sum == layout->seal.checksum)
        return STATUS_OK;
    return status_fail(status, STATUS_BAD_FILE,
                       "it is damaged, or was edited: its bytes do not match the hotrow_checksum "
                       "in its metadata");
}
