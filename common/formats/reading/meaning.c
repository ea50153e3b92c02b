#include "common/formats/reading/meaning.h"

#include <string.h>

#include "common/formats/reading/checksum.h"

uint64_t meaning_of_dialect(const struct dialect *dialect)
{
    const uint64_t facts[] = {(uint8_t)dialect->newline, (uint8_t)dialect->delimiter,
                              (uint8_t)dialect->mark, dialect->rows_offset};
    return checksum_bytes(dialect->purposes, dialect->width,
                          checksum_bytes(facts, sizeof facts, 0));
}

static uint64_t add_array(const struct array *array, uint64_t seed)
{
    const uint64_t facts[] = {array->columns,           array->rows,         array->offset,
                              array->column_major,      array->element.kind, array->element.bytes,
                              array->element.big_endian};
    return checksum_bytes(facts, array->columns ? sizeof facts : sizeof *facts, seed);
}

static uint64_t add_packing(const struct packed_rows *packed, uint64_t seed)
{
    const uint64_t facts[] = {packed->format.dim, packed->bytes, packed->codes_at, packed->scale_at,
                              packed->half_scale};
    return checksum_bytes(facts, sizeof facts, seed);
}

uint64_t meaning_of_layout(const struct format *format, const struct layout *layout, uint64_t seed)
{
    /* The formats of text differ only in their dialect. */
    uint64_t hash = format->is_text ? checksum_bytes(&layout->dialect, sizeof layout->dialect, seed)
                                    : checksum_bytes(format->name, strlen(format->name), seed);
    const struct array *const arrays[] = {&layout->rows, &layout->ids, &layout->tags,
                                          &layout->deleted, &layout->label_bytes};
    for (size_t i = 0; i < sizeof arrays / sizeof(struct array *); i++)
        hash = add_array(arrays[i], hash);
    for (uint32_t i = 0; i < layout->schema.total; i++) {
        const struct attribute *attribute = &layout->schema.items[i];
        hash = checksum_bytes(attribute->name, strlen(attribute->name), hash + attribute->type);
    }
    for (int i = 0; i < 2 && layout->scales[0].columns != 0; i++)
        hash = add_array(&layout->scales[i], hash);
    return add_packing(&layout->packed, hash + layout->words_are_keys);
}
