#include "common/formats/tensors/float8_scales.h"

#include <inttypes.h>
#include <string.h>

#include "common/formats/reading/packed.h"
#include "protocol/limits.h"

/* Each ending of the table's name, with what takes its place. A scale "_inv" multiplies too. */
static const char *const endings[][2] = {
    {"", "_scale"}, {"", "_scale_inv"}, {".weight", ".scale"}, {".weight", ".scale_weight"}};

#define ENDINGS (sizeof endings / sizeof *endings)

bool float8_is_scale(const char *tensor, const char *table)
{
    for (size_t i = 0; i < ENDINGS; i++) {
        if (!name_ends_with(table, endings[i][0]))
            continue;
        const size_t stem = strlen(table) - strlen(endings[i][0]);
        if (strncmp(tensor, table, stem) == 0 && strcmp(tensor + stem, endings[i][1]) == 0)
            return true;
    }
    return false;
}

void float8_mark_scales(struct safetensors_header *header)
{
    bool has_float8 = false;
    for (size_t i = 0; i < header->count; i++)
        has_float8 |= header->tensors[i].array.element.kind == ELEMENT_FLOAT8;
    for (size_t i = 0; has_float8 && i < header->count; i++)
        for (size_t ending = 0; ending < ENDINGS; ending++)
            header->tensors[i].is_scale |=
                name_ends_with(header->tensors[i].name, endings[ending][1]);
}

/* 0 unless it holds floats of 2 or 4 bytes. */
static uint64_t count_floats(const struct safetensors_tensor *tensor)
{
    const struct element element = tensor->array.element;
    return !element_is_integer(element) && (element.bytes == 2 || element.bytes == 4)
               ? tensor->bytes / element.bytes
               : 0;
}

static enum status_code take_scale(const struct safetensors_tensor *scale, struct layout *layout,
                                   const struct safetensors_tensor *chosen[PART_COUNT],
                                   struct status *status)
{
    const uint64_t count = count_floats(scale);
    const struct array array = {scale->array.element, scale->array.offset, count, 1, false};
    float common = 0;
    if (count == 1) {
        TRY(array_read_rows(scale->file, &array, 0, 1, row_format_of(ROW_FLOAT32, 1), &common,
                            status));
    } else if (count > 0 && count == layout->rows.rows && scale->array.rows == count) {
        layout->scales[0] = array;
        chosen[PART_SCALES] = scale;
    } else {
        return status_fail(status, STATUS_BAD_FILE,
                           "tensor \"%.128s\" must hold one float, or one for each of the %" PRIu64
                           " rows; with scales for blocks or columns, save the table as float16",
                           scale->name, layout->rows.rows);
    }
    packed_describe_float8(common, layout);
    return STATUS_OK;
}

/* A dim that is out of range is refused later. */
enum status_code float8_choose_scale(const struct safetensors_header *header, struct layout *layout,
                                     const struct safetensors_tensor *chosen[PART_COUNT],
                                     struct status *status)
{
    const struct safetensors_tensor *scale = NULL;
    if (layout->rows.element.kind != ELEMENT_FLOAT8 || layout->rows.columns - 1 >= LIMIT_DIM)
        return STATUS_OK;
    for (const struct safetensors_tensor *each = header->tensors;
         each < header->tensors + header->count; each++) {
        if (!float8_is_scale(each->name, chosen[PART_ROWS]->name))
            continue;
        if (scale)
            return status_fail(status, STATUS_BAD_FILE,
                               "both \"%.128s\" and \"%.128s\" are named as its scale", scale->name,
                               each->name);
        scale = each;
    }
    return scale ? take_scale(scale, layout, chosen, status) : STATUS_OK;
}
