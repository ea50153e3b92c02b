/* How an attribute is laid out, and read by row number. All of it lies in host memory.
 *
 *   type         `values`                           absent
 *   int          int64_t                            0, and `present` is 0
 *   float        float, never NaN                   0, and `present` is 0
 *   string       uint32_t, a code of `strings`      CODE_NONE
 *   int_set      uint32_t, a code of `sets`         CODE_NONE
 *   string_set   uint32_t, a code of `sets`         CODE_NONE
 *
 * An entry of `sets` is an array of distinct members in rising order: int64_t, or uint32_t codes of
 * `strings`. An empty set is a value. A deleted row's values are absent. Codes have no order,
 * differ after a restart, and a dictionary may have entries that no row uses.
 *
 * host_tier_attribute() gives the present version, and read_view.h a viewed one. */
#ifndef HOTROW_STORE_ATTRIBUTES_ATTRIBUTE_COLUMN_H
#define HOTROW_STORE_ATTRIBUTES_ATTRIBUTE_COLUMN_H

#include "common/base/arena.h"
#include "common/formats/attributes/values.h"
#include "daemon/store/attributes/dictionary.h"

/* One attribute's. Each is NULL until it has an entry. */
struct dictionaries {
    struct dictionary *strings;
    struct dictionary *sets;
};

static inline struct dictionaries dictionaries_retain(struct dictionaries dictionaries)
{
    return (struct dictionaries){dictionary_retain(dictionaries.strings),
                                 dictionary_retain(dictionaries.sets)};
}

static inline void dictionaries_release(struct dictionaries *dictionaries)
{
    dictionary_release(dictionaries->strings);
    dictionary_release(dictionaries->sets);
    *dictionaries = (struct dictionaries){0};
}

struct attribute_column {
    enum attribute_type type;
    const void *values;
    const uint8_t *present; /* of numbers: 1 or 0 for each row */
    const struct dictionary *strings;
    const struct dictionary *sets;
};

static inline uint32_t attribute_code(const struct attribute_column *column, uint64_t row)
{
    return ((const uint32_t *)column->values)[row];
}

static inline bool attribute_is_present(const struct attribute_column *column, uint64_t row)
{
    return attribute_is_number(column->type) ? column->present[row]
                                             : attribute_code(column, row) != CODE_NONE;
}

static inline struct dictionary_entry attribute_string(const struct attribute_column *column,
                                                       uint64_t row)
{
    return dictionary_get(column->strings, attribute_code(column, row));
}

/* A set's members. An absent set has none. */
struct set_members {
    union {
        const int64_t *ints;
        const uint32_t *codes;
    };
    uint32_t count;
};

static inline struct set_members attribute_members_of(const struct attribute_column *column,
                                                      uint32_t code)
{
    const struct dictionary_entry set = dictionary_get(column->sets, code);
    const uint32_t count = column->type == ATTRIBUTE_INT_SET ? set.bytes / sizeof(int64_t)
                                                             : set.bytes / sizeof(uint32_t);
    return (struct set_members){.ints = set.data, .count = count};
}

static inline struct set_members attribute_members(const struct attribute_column *column,
                                                   uint64_t row)
{
    return attribute_members_of(column, attribute_code(column, row));
}

/* Some rows, of which those that are ROW_NONE have absent values. */
struct row_selection {
    const uint64_t *numbers; /* NULL: from `first` on */
    uint64_t first;
    uint64_t count;
};

struct attribute_extent attribute_measure(const struct attribute_column *column,
                                          struct row_selection rows);
/* Copies values out, with each set's members in rising order, those of strings by their bytes.
 * It leaves `number` 0. False without memory. */
bool attribute_gather(const struct attribute_column *column, struct row_selection rows,
                      struct arena *arena, struct attribute_values *values);

#endif
