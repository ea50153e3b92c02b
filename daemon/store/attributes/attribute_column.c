#include "daemon/store/attributes/attribute_column.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/cache.h"

static uint64_t row_at(struct row_selection rows, uint64_t i)
{
    return rows.numbers ? rows.numbers[i] : rows.first + i;
}

static uint32_t code_at(const struct attribute_column *column, struct row_selection rows,
                        uint64_t i)
{
    const uint64_t row = row_at(rows, i);
    return row == ROW_NONE ? CODE_NONE : attribute_code(column, row);
}

struct attribute_extent attribute_measure(const struct attribute_column *column,
                                          struct row_selection rows)
{
    struct attribute_extent extent = {0};
    for (uint64_t i = 0; column->type == ATTRIBUTE_STRING && i < rows.count; i++)
        extent.bytes += dictionary_get(column->strings, code_at(column, rows, i)).bytes;
    for (uint64_t i = 0; attribute_is_set(column->type) && i < rows.count; i++) {
        const struct set_members set = attribute_members_of(column, code_at(column, rows, i));
        extent.members += set.count;
        for (uint32_t j = 0; column->type == ATTRIBUTE_STRING_SET && j < set.count; j++)
            extent.bytes += dictionary_get(column->strings, set.codes[j]).bytes;
    }
    return extent;
}

static bool gather_numbers(const struct attribute_column *column, struct row_selection rows,
                           struct arena *arena, struct attribute_values *values)
{
    const size_t width = column->type == ATTRIBUTE_INT ? sizeof(int64_t) : sizeof(float);
    uint8_t *data = arena_zeroed(arena, rows.count, width);
    for (uint64_t i = 0; data && i < rows.count; i++)
        if (values->present[i])
            memcpy(data + i * width, (const uint8_t *)column->values + row_at(rows, i) * width,
                   width);
    values->data = data;
    return data != NULL;
}

static int compare_strings(const void *left, const void *right)
{
    const struct dictionary_entry *a = left, *b = right;
    const int order = memcmp(a->data, b->data, min_u64(a->bytes, b->bytes));
    return order != 0 ? order : (int)a->bytes - (int)b->bytes;
}

static bool join_strings(const struct dictionary_entry *entries, uint64_t count, uint64_t bytes,
                         struct arena *arena, struct attribute_values *values)
{
    uint64_t *offsets = arena_alloc(arena, count + 1, sizeof *offsets);
    uint8_t *data = arena_alloc(arena, bytes, 1);
    if (!offsets || !data)
        return false;
    offsets[0] = 0;
    for (uint64_t i = 0; i < count; i++) {
        if (entries[i].bytes > 0)
            memcpy(data + offsets[i], entries[i].data, entries[i].bytes);
        offsets[i + 1] = offsets[i] + entries[i].bytes;
    }
    values->strings = offsets;
    values->data = data;
    return true;
}

static bool gather_strings(const struct attribute_column *column, struct row_selection rows,
                           struct arena *arena, struct attribute_values *values)
{
    struct dictionary_entry *entries = arena_alloc(arena, rows.count, sizeof *entries);
    for (uint64_t i = 0; entries && i < rows.count; i++)
        entries[i] = dictionary_get(column->strings, code_at(column, rows, i));
    return entries &&
           join_strings(entries, rows.count, attribute_measure(column, rows).bytes, arena, values);
}

static bool gather_sets(const struct attribute_column *column, struct row_selection rows,
                        struct arena *arena, struct attribute_values *values)
{
    const struct attribute_extent extent = attribute_measure(column, rows);
    const bool of_ints = column->type == ATTRIBUTE_INT_SET;
    uint64_t *offsets = arena_alloc(arena, rows.count + 1, sizeof *offsets);
    int64_t *ints = arena_alloc(arena, of_ints ? extent.members : 0, sizeof *ints);
    struct dictionary_entry *entries =
        arena_alloc(arena, of_ints ? 0 : extent.members, sizeof *entries);
    if (!offsets || !ints || !entries)
        return false;
    offsets[0] = 0;
    for (uint64_t i = 0; i < rows.count; i++) {
        const struct set_members set = attribute_members_of(column, code_at(column, rows, i));
        for (uint32_t j = 0; j < set.count; j++) {
            if (of_ints)
                ints[offsets[i] + j] = set.ints[j];
            else
                entries[offsets[i] + j] = dictionary_get(column->strings, set.codes[j]);
        }
        if (!of_ints)
            qsort(entries + offsets[i], set.count, sizeof *entries, compare_strings);
        offsets[i + 1] = offsets[i] + set.count;
    }
    values->members = offsets;
    values->data = ints;
    return of_ints || join_strings(entries, extent.members, extent.bytes, arena, values);
}

bool attribute_gather(const struct attribute_column *column, struct row_selection rows,
                      struct arena *arena, struct attribute_values *values)
{
    uint8_t *present = arena_alloc(arena, rows.count, 1);
    if (!present)
        return false;
    for (uint64_t i = 0; i < rows.count; i++)
        present[i] = row_at(rows, i) != ROW_NONE && attribute_is_present(column, row_at(rows, i));
    *values = (struct attribute_values){.type = column->type, .present = present};
    if (attribute_is_number(column->type))
        return gather_numbers(column, rows, arena, values);
    return attribute_is_set(column->type) ? gather_sets(column, rows, arena, values)
                                          : gather_strings(column, rows, arena, values);
}
