#include "daemon/formats/snapshot.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/formats/checksum.h"
#include "protocol/limits.h"

#define FORMAT_VERSION "1"
#define HEADER_START "{\"__metadata__\":{\"hotrow_checksum\":\""

enum {
    CHECKSUM_OFFSET = SAFETENSORS_HEADER_OFFSET + sizeof HEADER_START - 1,
    CHECKSUM_DIGITS = 16,
    PACKED_BLOCK_BYTES = 1 << 16,
};

static const char *const tensor_names[SNAPSHOT_TENSOR_COUNT] = {"ids", "tags", "deleted", "rows"};
static const char *const row_dtypes[ROW_TYPE_COUNT] = {"F32", "F16", "BF16", "U8", "U8"};

static uint64_t length_of(const struct snapshot_shape *shape, enum snapshot_tensor tensor)
{
    return tensor == SNAPSHOT_DELETED ? shape->deleted : shape->rows;
}

static bool is_present(const struct snapshot_shape *shape, enum snapshot_tensor tensor)
{
    const bool present[SNAPSHOT_TENSOR_COUNT] = {shape->ids, shape->tags, shape->deleted > 0, true};
    return present[tensor];
}

uint64_t snapshot_offset(const struct snapshot_shape *shape, enum snapshot_tensor tensor)
{
    uint64_t offset = SNAPSHOT_HEADER_BYTES;
    for (enum snapshot_tensor earlier = 0; earlier < tensor; earlier++)
        if (is_present(shape, earlier))
            offset += length_of(shape, earlier) *
                      (earlier == SNAPSHOT_ROWS ? shape->format.stride : sizeof(uint64_t));
    return offset;
}

static char *put_tensor(char *text, const struct snapshot_shape *shape, enum snapshot_tensor tensor)
{
    const struct row_format format = shape->format;
    text += sprintf(text, ",\"%s\":{\"dtype\":\"%s\",\"shape\":[%" PRIu64, tensor_names[tensor],
                    tensor == SNAPSHOT_ROWS ? row_dtypes[format.type] : "I64",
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
        if (tensor->rank != 1 || strcmp(tensor->dtype, "I64") != 0 ||
            (which != SNAPSHOT_DELETED && tensor->array.rows != layout->rows.rows))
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
        layout->packed = row_format_of(type, dim <= LIMIT_DIM ? (uint32_t)dim : 0);
        if (layout->packed.dim == 0 || layout->rows.element.bytes != 1 ||
            layout->rows.columns != layout->packed.stride)
            return status_fail(status, STATUS_BAD_FILE,
                               "its rows are not the %s rows that its metadata describes",
                               row_type_names[type]);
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
    return take_packing(header, layout, status);
}

enum status_code snapshot_verify(const struct file *file, const struct layout *layout,
                                 struct workers *workers, struct status *status)
{
    char header[SNAPSHOT_HEADER_BYTES] = {0};
    TRY(file_read(file, 0, min_u64(sizeof header, file->bytes), header, status));
    uint64_t sum = header_checksum(header);
    for (size_t i = 0; i < layout->seal.count; i++)
        TRY(checksum_add_stretch(file, layout->seal.offsets[i], layout->seal.bytes[i], workers,
                                 &sum, status));
    if (sum == layout->seal.checksum)
        return STATUS_OK;
    return status_fail(status, STATUS_BAD_FILE,
                       "it is damaged, or was edited: its bytes do not match the hotrow_checksum "
                       "in its metadata");
}

static enum status_code repack(struct row_format from, const uint8_t *packed, uint64_t row,
                               float *values, struct row_format to, void *target,
                               struct status *status)
{
    row_decode(from, packed, values);
    const int32_t bad = row_encode(to, values, target);
    return bad < 0 ? STATUS_OK
                   : array_refuse_value(row, (uint64_t)bad, values[bad], to.type, status);
}

enum status_code snapshot_read_packed(const struct file *file, const struct layout *layout,
                                      uint64_t first, uint64_t count, struct row_format format,
                                      void *rows, struct status *status)
{
    const struct row_format from = layout->packed;
    const uint64_t offset = layout->rows.offset + first * from.stride;
    if (format.type == from.type)
        return file_read(file, offset, count * from.stride, rows, status);
    float *values = malloc(from.dim * sizeof *values + PACKED_BLOCK_BYTES);
    if (!values)
        return file_fail(ENOMEM, status);
    uint8_t *block = (uint8_t *)(values + from.dim);
    const uint64_t height = PACKED_BLOCK_BYTES / from.stride;
    enum status_code code = STATUS_OK;
    for (uint64_t row = 0; row < count && code == STATUS_OK; row++) {
        if (row % height == 0)
            code = file_read(file, offset + row * from.stride,
                             min_u64(height, count - row) * from.stride, block, status);
        if (code == STATUS_OK)
            code = repack(from, block + row % height * from.stride, first + row, values, format,
                          (uint8_t *)rows + row * format.stride, status);
    }
    free(values);
    return code;
}
