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

#include "common/base/arena.h"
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

/* What the values of some rows add up to. */
struct attribute_extent {
    uint64_t members; /* of sets */
    uint64_t bytes;   /* of strings */
};

/* Those arrays, in the order in which they are stored. */
enum attribute_part {
    VALUES_PRESENT,
    VALUES_MEMBERS,
    VALUES_STRINGS,
    VALUES_DATA,
    VALUES_PARTS,
};

/* The bytes of one item of a part, or 0 if the type has no such part. */
size_t attribute_part_width(enum attribute_type type, enum attribute_part part);
const void *attribute_part(const struct attribute_values *values, enum attribute_part part);
void attribute_set_part(struct attribute_values *values, enum attribute_part part,
                        const void *data);

/* A run of a part's items. */
struct part_range {
    uint64_t first;
    uint64_t count;
};

/* The items that so many rows from `first` on have, with the offset that ends them. It reads only
 * the parts before this one. */
struct part_range attribute_part_range(const struct attribute_values *values,
                                       enum attribute_part part, uint64_t first, uint64_t count);
uint64_t attribute_values_bytes(const struct attribute_values *values, uint64_t count);

/* Makes all of them absent, and keeps the number and the type. False without memory. */
bool attribute_values_absent(uint64_t count, struct arena *arena, struct attribute_values *values);
/* Copies the rows at these positions of strings or sets. False without memory. */
bool attribute_values_take(const struct attribute_values *from, const uint32_t *positions,
                           uint64_t count, struct arena *arena, struct attribute_values *to);

/* Refuses a string or a set past its limit as `too_large`, and a string that `is_text` but not
 * UTF-8 as `bad_request`. The message lacks its subject, which is the value of row `*row`. */
enum status_code attribute_values_check(const struct attribute_values *values, uint64_t count,
                                        bool is_text, uint64_t *row, struct status *status);

#endif
