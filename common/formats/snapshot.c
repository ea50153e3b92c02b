#include "common/formats/snapshot.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/formats/reading/checksum.h"
#include "common/formats/reading/packed.h"
#include "protocol/limits.h"

#define FORMAT_VERSION "1"
#define HEADER_START "{\"__metadata__\":{\"hotrow_checksum\":\""

enum {
    CHECKSUM_OFFSET = SAFETENSORS_HEADER_OFFSET + sizeof HEADER_START - 1,
    CHECKSUM_DIGITS = 16,
};

static const char *const tensor_names[SNAPSHOT_TENSOR_COUNT] = {"ids", "tags", "deleted", "rows",
                                                                "labels"};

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
        break;
    }
    return "U8";
}

static uint64_t length_of(const struct snapshot_shape *shape, enum snapshot_tensor tensor)
{
    if (tensor == SNAPSHOT_LABELS)
        return shape->label_bytes;
    return tensor == SNAPSHOT_DELETED ? shape->deleted : shape->rows;
}

static bool is_present(const struct snapshot_shape *shape, enum snapshot_tensor tensor)
{
    const bool present[SNAPSHOT_TENSOR_COUNT] = {shape->ids, shape->tags, shape->deleted > 0, true,
                                                 shape->label_bytes > 0};
    return present[tensor];
}

static const char *dtype_of(enum snapshot_tensor tensor)
{
    return tensor == SNAPSHOT_LABELS ? "U8" : "I64";
}

uint64_t snapshot_offset(const struct snapshot_shape *shape, enum snapshot_tensor tensor)
{
    const uint64_t entry_bytes[SNAPSHOT_TENSOR_COUNT] = {sizeof(uint64_t), sizeof(uint64_t),
                                                         sizeof(uint64_t), shape->format.stride, 1};
    uint64_t offset = SNAPSHOT_HEADER_BYTES;
    for (enum snapshot_tensor earlier = 0; earlier < tensor; earlier++)
        if (is_present(shape, earlier))
            offset += length_of(shape, earlier) * entry_bytes[earlier];
    return offset;
}

static char *put_tensor(char *text, const struct snapshot_shape *shape, enum snapshot_tensor tensor)
{
    const struct row_format format = shape->format;
    text += sprintf(text, ",\"%s\":{\"dtype\":\"%s\",\"shape\":[%" PRIu64, tensor_names[tensor],
                    tensor == SNAPSHOT_ROWS ? dtype_of_rows(format.type) : dtype_of(tensor),
                    length_of(shape, tensor));
    if (tensor == SNAPSHOT_ROWS)
        text += sprintf(text, ",%u", row_is_quantised(format.type) ? format.stride : format.dim);
    return text + sprintf(text, "],\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}",
                          snapshot_offset(shape, tensor) - SNAPSHOT_HEADER_BYTES,
                          snapshot_offset(shape, tensor + 1) - SNAPSHOT_HEADER_BYTES);
}

static uint64_t header_checksum(char *header)
{
    memset(header + CHECKSUM_OFFSET, '0', CHECKSUM_DIGITS);
    return checksum_bytes(header, SNAPSHOT_HEADER_BYTES, 0);
}

/* A table's name needs no escapes, and with the longest one the text is under 900 bytes. */
uint64_t snapshot_make_header(const struct snapshot_shape *shape, uint64_t sum,
                              char header[SNAPSHOT_HEADER_BYTES])
{
    const uint64_t length = SNAPSHOT_HEADER_BYTES - SAFETENSORS_HEADER_OFFSET;
    memcpy(header, &length, sizeof length);
    char *text = header + SAFETENSORS_HEADER_OFFSET;
    text += sprintf(text,
                    HEADER_START "%016d\",\"hotrow_format\":\"" FORMAT_VERSION
                                 "\",\"row_type\":\"%s\",\"dim\":\"%u\",\"table\":\"%s\"",
                    0, row_type_names[shape->format.type], shape->format.dim, shape->table);
    if (shape->version > 0)
        text += sprintf(text, ",\"version\":\"%" PRIu64 "\"", shape->version);
    *text++ = '}';
    for (enum snapshot_tensor tensor = 0; tensor < SNAPSHOT_TENSOR_COUNT; tensor++)
        if (is_present(shape, tensor))
            text = put_tensor(text, shape, tensor);
    *text++ = '}';
    memset(text, ' ', (size_t)(header + SNAPSHOT_HEADER_BYTES - text));

    char digits[CHECKSUM_DIGITS + 1];
    sum += header_checksum(header);
    sprintf(digits, "%016" PRIx64, sum);
    memcpy(header + CHECKSUM_OFFSET, digits, CHECKSUM_DIGITS);
    return sum;
}

static const char *metadata_of(const struct safetensors_header *header, const char *key)
{
    const char *value =
        json_string_value(json_object_get(json_object_get(header->json, "__metadata__"), key));
    return value ? value : "";
}

static enum status_code take_integers(const struct safetensors_header *header,
                                      enum snapshot_tensor which, struct layout *layout,
                                      struct array *array, struct status *status)
{
    for (size_t i = 0; i < header->count && array->columns == 0; i++) {
        const struct safetensors_tensor *tensor = &header->tensors[i];
        if (strcmp(tensor->name, tensor_names[which]) != 0)
            continue;
        if (tensor->rank != 1 || strcmp(tensor->dtype, dtype_of(which)) != 0 ||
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
    const uint64_t dim = strtoull(metadata_of(header, "dim"), NULL, 10);
    for (enum row_type type = 0; type < ROW_TYPE_COUNT; type++) {
        if (!row_is_quantised(type) ||
            strcmp(metadata_of(header, "row_type"), row_type_names[type]) != 0)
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
    const char *digits = metadata_of(header, "hotrow_checksum");
    if (!digits[0])
        return STATUS_OK;
    if (strlen(digits) != CHECKSUM_DIGITS ||
        strspn(digits, "0123456789abcdef") != CHECKSUM_DIGITS ||
        header->count > LAYOUT_SEALED_TENSORS)
        return status_fail(status, STATUS_BAD_FILE, "its hotrow_checksum is damaged");
    layout->seal.checksum = strtoull(digits, NULL, 16);
    layout->seal.count = header->count;
    for (size_t i = 0; i < header->count; i++) {
        layout->seal.offsets[i] = header->tensors[i].array.offset;
        layout->seal.bytes[i] = header->tensors[i].bytes;
    }
    return STATUS_OK;
}

enum status_code snapshot_recognise(const struct safetensors_header *header, struct layout *layout,
                                    struct status *status)
{
    const char *version = metadata_of(header, "hotrow_format");
    TRY(take_checksum(header, layout, status));
    if (!version[0])
        return STATUS_OK;
    if (strcmp(version, FORMAT_VERSION) != 0)
        return status_fail(status, STATUS_BAD_FILE,
                           "it is a snapshot of format %.32s, but this release reads only "
                           "format " FORMAT_VERSION,
                           version);
    TRY(take_integers(header, SNAPSHOT_IDS, layout, &layout->ids, status));
    TRY(take_integers(header, SNAPSHOT_TAGS, layout, &layout->tags, status));
    TRY(take_integers(header, SNAPSHOT_DELETED, layout, &layout->deleted, status));
    TRY(take_integers(header, SNAPSHOT_LABELS, layout, &layout->label_bytes, status));
    return take_packing(header, layout, status);
}

enum status_code snapshot_verify(const struct file *file, const struct layout *layout,
                                 struct workers *workers, struct status *status)
{
    char header[SNAPSHOT_HEADER_BYTES] = {0};
    TRY(file_read(file, 0, min_u64(sizeof header, file->bytes), header, status));
    uint64_t sum = header_checksum(header);
    for (size_t i = 0; i < layout->seal.count; i++)
        TRY(checksum_add_range(file, layout->seal.offsets[i], layout->seal.bytes[i], workers, &sum,
                               status));
    if (sum == layout->seal.checksum)
        return STATUS_OK;
    return status_fail(status, STATUS_BAD_FILE,
                       "it is damaged, or was edited: its bytes do not match the hotrow_checksum "
                       "in its metadata");
}
