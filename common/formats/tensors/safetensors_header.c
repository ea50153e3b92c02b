#include "common/formats/tensors/safetensors_header.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/formats/reading/json_text.h"

enum {
    /* Room for 100,000 tensors. Parsed JSON takes tens of times the memory of its text. */
    MOST_HEADER_BYTES = 16 << 20,
};

static const struct {
    const char *name;
    enum element_kind kind;
    unsigned bytes;
} dtypes[] = {
    {"F64", ELEMENT_FLOAT, 8},      {"F32", ELEMENT_FLOAT, 4},    {"F16", ELEMENT_FLOAT, 2},
    {"BF16", ELEMENT_BFLOAT, 2},    {"I64", ELEMENT_SIGNED, 8},   {"I32", ELEMENT_SIGNED, 4},
    {"I16", ELEMENT_SIGNED, 2},     {"I8", ELEMENT_SIGNED, 1},    {"U64", ELEMENT_UNSIGNED, 8},
    {"U32", ELEMENT_UNSIGNED, 4},   {"U16", ELEMENT_UNSIGNED, 2}, {"U8", ELEMENT_UNSIGNED, 1},
    {"F8_E4M3", ELEMENT_FLOAT8, 1},
};

static struct element element_of(const char *dtype)
{
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++)
        if (strcmp(dtype, dtypes[i].name) == 0)
            return (struct element){.kind = dtypes[i].kind, .bytes = dtypes[i].bytes};
    return (struct element){0};
}

static enum status_code parse_json(const char *text, uint64_t length,
                                   struct safetensors_header *header, struct status *status)
{
    json_error_t error;
    TRY(json_text_parse(text, length, &header->json, &error, status));
    if (header->json)
        return STATUS_OK;
    return status_fail(status, STATUS_BAD_FILE,
                       "the safetensors header is damaged at offset %d: %s",
                       SAFETENSORS_HEADER_OFFSET + error.position, error.text);
}

/* Also gives the offset at which the header ends. */
static enum status_code read_json(const struct file *file, struct safetensors_header *header,
                                  uint64_t *end, struct status *status)
{
    uint64_t length;
    TRY(file_read(file, 0, sizeof length, &length, status));
    if (length > file->bytes - SAFETENSORS_HEADER_OFFSET)
        return status_fail(status, STATUS_BAD_FILE,
                           "the safetensors header claims %" PRIu64 " bytes, in a file of %" PRIu64,
                           length, file->bytes);
    if (length > MOST_HEADER_BYTES)
        return status_fail(status, STATUS_BAD_FILE,
                           "the safetensors header claims %" PRIu64 " bytes, and the limit is %d",
                           length, MOST_HEADER_BYTES);
    *end = SAFETENSORS_HEADER_OFFSET + length;
    char *text = malloc(length + 1);
    if (!text)
        return file_fail(ENOMEM, status);
    enum status_code code = file_read(file, SAFETENSORS_HEADER_OFFSET, length, text, status);
    if (code == STATUS_OK)
        code = parse_json(text, length, header, status);
    free(text);
    return code;
}

static enum status_code parse_shape(const json_t *shape, struct safetensors_tensor *tensor,
                                    struct status *status)
{
    if (!json_is_array(shape))
        return status_fail(status, STATUS_BAD_FILE, "shape is not a list");
    uint64_t extents[2] = {1, 1};
    uint64_t bytes = tensor->array.element.bytes;
    tensor->rank = json_array_size(shape);
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        const json_t *item = json_array_get(shape, axis);
        if (!json_is_integer(item) || json_integer_value(item) < 0)
            return status_fail(status, STATUS_BAD_FILE, "shape[%zu] is not a count", axis);
        const uint64_t extent = (uint64_t)json_integer_value(item);
        if (__builtin_mul_overflow(bytes, extent, &bytes))
            return status_fail(status, STATUS_BAD_FILE, "its shape needs over 2^64 bytes");
        if (axis < 2)
            extents[axis] = extent;
    }
    tensor->array.rows = extents[0];
    tensor->array.columns = extents[1];
    if (tensor->array.element.bytes != 0 && bytes != tensor->bytes)
        return status_fail(status, STATUS_BAD_FILE,
                           "its shape and dtype need %" PRIu64
                           " bytes, but data_offsets span %" PRIu64,
                           bytes, tensor->bytes);
    return STATUS_OK;
}

static enum status_code parse_tensor(json_t *entry, uint64_t data_offset,
                                     struct safetensors_tensor *tensor, struct status *status)
{
    json_error_t error;
    json_t *shape;
    json_int_t begin;
    json_int_t end;
    if (json_unpack_ex(entry, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &tensor->dtype, "shape",
                       &shape, "data_offsets", &begin, &end) != 0)
        return status_fail(status, STATUS_BAD_FILE,
                           "it needs a dtype, a shape and two data_offsets (%s)", error.text);
    if (begin < 0 || end < begin)
        return status_fail(status, STATUS_BAD_FILE, "data_offsets [%lld, %lld] are not a range",
                           (long long)begin, (long long)end);
    tensor->bytes = (uint64_t)(end - begin);
    tensor->array.offset = data_offset + (uint64_t)begin;
    tensor->array.element = element_of(tensor->dtype);
    return parse_shape(shape, tensor, status);
}

static int compare_places(const void *left, const void *right)
{
    const struct safetensors_tensor *a = left;
    const struct safetensors_tensor *b = right;
    if (a->array.offset != b->array.offset)
        return a->array.offset < b->array.offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static enum status_code check_places(const struct file *file, struct safetensors_header *header,
                                     uint64_t data_offset, struct status *status)
{
    qsort(header->tensors, header->count, sizeof *header->tensors, compare_places);
    uint64_t end = data_offset;
    for (size_t i = 0; i < header->count; i++) {
        const struct safetensors_tensor *tensor = &header->tensors[i];
        if (tensor->array.offset != end)
            return status_fail(status, STATUS_BAD_FILE,
                               "tensor \"%.128s\" starts at offset %" PRIu64
                               ", which %s: what comes before it ends at %" PRIu64,
                               tensor->name, tensor->array.offset,
                               tensor->array.offset < end ? "overlaps" : "leaves a gap", end);
        end += tensor->bytes;
    }
    if (end == file->bytes)
        return STATUS_OK;
    return status_fail(status, STATUS_BAD_FILE,
                       "it is %s: the tensors end at offset %" PRIu64 ", and the file at %" PRIu64,
                       end > file->bytes ? "cut short" : "too long", end, file->bytes);
}

static enum status_code read_tensors(const struct file *file, struct safetensors_header *header,
                                     uint64_t *data_offset, struct status *status)
{
    TRY(read_json(file, header, data_offset, status));
    header->tensors = calloc(json_object_size(header->json) + 1, sizeof *header->tensors);
    if (!header->tensors)
        return file_fail(ENOMEM, status);
    for (void *entry = json_object_iter(header->json); entry;
         entry = json_object_iter_next(header->json, entry)) {
        const char *name = json_object_iter_key(entry);
        if (strcmp(name, "__metadata__") == 0)
            continue;
        struct safetensors_tensor *tensor = &header->tensors[header->count++];
        tensor->file = file;
        tensor->name = name;
        if (parse_tensor(json_object_iter_value(entry), *data_offset, tensor, status) != STATUS_OK)
            return status_prefix(status, "tensor \"%.128s\": ", name);
    }
    return STATUS_OK;
}

enum status_code safetensors_header_read(const struct file *file, struct safetensors_header *header,
                                         struct status *status)
{
    uint64_t data_offset = 0;
    TRY(read_tensors(file, header, &data_offset, status));
    return check_places(file, header, data_offset, status);
}

enum status_code safetensors_header_measure(const struct file *start, struct extent *extent,
                                            struct status *status)
{
    struct safetensors_header header = {0};
    uint64_t end = 0;
    const enum status_code code = read_tensors(start, &header, &end, status);
    for (size_t i = 0; i < header.count; i++)
        end = max_u64(end, header.tensors[i].array.offset + header.tensors[i].bytes);
    *extent = (struct extent){end, end};
    safetensors_header_free(&header);
    return code;
}

void safetensors_header_free(struct safetensors_header *header)
{
    free(header->tensors);
    json_decref(header->json);
}

const struct safetensors_tensor *safetensors_find(const struct safetensors_header *header,
                                                  const char *name)
{
    for (size_t i = 0; i < header->count; i++)
        if (strcmp(header->tensors[i].name, name) == 0)
            return &header->tensors[i];
    return NULL;
}

const char *safetensors_metadata(const struct safetensors_header *header, const char *key)
{
    const char *value =
        json_string_value(json_object_get(json_object_get(header->json, "__metadata__"), key));
    return value ? value : "";
}
