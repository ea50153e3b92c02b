/* One attribute's values for some rows, as they travel between requests, files, the log and a
 * table: flat arrays, laid out as in Arrow. Any thread.
 *
 *   int, float   `data` has a number for each row, which is 0 where the value is absent.
 *   string       Row i has the bytes of `data` from strings[i] to strings[i + 1].
 *   int_set      Row i has the int64 of `data` from members[i] to members[i + 1].
 *   string_set   Row i has the strings from members[i] to members[i + 1].
 *
 * An absent string or set is empty. A set's members may come in any order, and more than once. */
#ifndef HOTROW_FORMATS_ATTRIBUTES_VALUES_H
#define HOTROW_FORMATS_ATTRIBUTES_VALUES_H

#include "protocol/schema.h"

struct attribute_values {
    uint32_t number; /* in the table's schema */
    enum attribute_type type;
    const uint8_t *present; /* 1 or 0 for each row */
    const uint64_t *members;
    const uint64_t *strings;
    const void *data;
};

/* Some of a table's attributes, each once, for the same rows. Zero is none. */
struct attribute_batch {
    const struct attribute_values *items;
    uint32_t count;
};

#endif
