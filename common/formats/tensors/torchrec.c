#include "common/formats/tensors/torchrec.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

static const char *const endings[] = {"_qscale", "_qbias"};

const char *torchrec_bag_name(const char *tensor)
{
    static const char mark[] = "embedding_bags.";
    const char *found = strstr(tensor, mark);
    return found ? found + strlen(mark) : NULL;
}

bool torchrec_is_table(const char *tensor)
{
    return fnmatch("*embedding_bags.*.weight", tensor, 0) == 0 ||
           fnmatch("*embeddings.*.weight", tensor, 0) == 0;
}

static bool is_part(const char *tensor, const char *table, const char *ending)
{
    const size_t length = strlen(tensor) - strlen(ending);
    return name_ends_with(tensor, ending) &&
           (!table || (strlen(table) == length && strncmp(tensor, table, length) == 0));
}

bool torchrec_is_scale(const char *tensor, const char *table)
{
    return is_part(tensor, table, endings[0]) || is_part(tensor, table, endings[1]);
}

/* A float16 or a float32 a row. Older versions save the float16 as two bytes. */
static uint64_t scale_bytes(const struct safetensors_tensor *tensor, uint64_t rows)
{
    const struct array *array = &tensor->array;
    const bool real = array->element.kind == ELEMENT_FLOAT && array->columns == 1 &&
                      (array->element.bytes == 2 || array->element.bytes == 4);
    const bool raw = array->element.bytes == 1 && array->columns == 2 && !array->column_major;
    return tensor->rank <= 2 && array->rows == rows && !array->element.big_endian && (real || raw)
               ? array->columns * array->element.bytes
               : 0;
}

enum status_code torchrec_choose(const struct safetensors_header *header, enum packing packing,
                                 struct layout *layout,
                                 const struct safetensors_tensor *chosen[PART_COUNT],
                                 struct status *status)
{
    const char *name = chosen[PART_ROWS]->name;
    if (layout->rows.element.bytes != 1)
        return STATUS_OK;
    const struct safetensors_tensor *parts[2] = {0};
    for (size_t i = 0; i < header->count; i++)
        for (int part = 0; part < 2; part++)
            if (is_part(header->tensors[i].name, name, endings[part]))
                parts[part] = &header->tensors[i];
    const bool apart = parts[0] || parts[1];
    if (packing == PACKING_NONE &&
        (apart || (layout->rows.element.kind == ELEMENT_UNSIGNED && torchrec_is_table(name))))
        return status_fail(status, STATUS_BAD_REQUEST,
                           "tensor \"%.128s\" holds the bytes of a quantised TorchRec table; set "
                           "packing to fbgemm_int8, fbgemm_int4 or fbgemm_float16, and give dim",
                           name);
    if (!apart)
        return STATUS_OK;
    const uint64_t rows = layout->rows.rows;
    if (!parts[0] || !parts[1] || scale_bytes(parts[0], rows) == 0 ||
        scale_bytes(parts[0], rows) != scale_bytes(parts[1], rows))
        return status_fail(status, STATUS_BAD_FILE,
                           "tensor \"%.128s\" needs both a _qscale and a _qbias, each with one "
                           "float for each of its %" PRIu64 " rows",
                           name, rows);
    for (int part = 0; part < 2; part++) {
        chosen[PART_SCALES + part] = parts[part];
        layout->scales[part] = parts[part]->array;
    }
    return STATUS_OK;
}
