/* Compiles conditions for one version of a table, and shows its attributes to kernels. Any thread.
 *
 * A comparison with an int is exact, whatever the operand: 2.5 lies between 2 and 3. For a float,
 * the operand is first rounded as a write would round it, so that 19.99 finds the rows that were
 * given 19.99. */
#ifndef HOTROW_ENGINE_WHERE_WHERE_H
#define HOTROW_ENGINE_WHERE_WHERE_H

#include "daemon/engine/where/condition.h"
#include "daemon/store/table.h"

/* A bit for each attribute, by its number. */
typedef uint64_t attribute_set;

struct where {
    const struct where_program *programs; /* one for each condition; NULL without any */
    attribute_set attributes;             /* that they read */
    attribute_set members;                /* of those, the sets whose members they look at */
    uint64_t work; /* of compiling them: the tests, operands and sets that were looked at */
};

/* The programs lie in `arena`, and hold the codes of these dictionaries, which go by attribute: a
 * read view's, or under a lock the table's own. Fails `bad_request`, naming the attribute, for one
 * that the table lacks or that has another type. */
enum status_code where_compile(const struct where_args *args, const struct table *table,
                               const struct dictionaries *dictionaries, struct arena *arena,
                               struct where *where, struct status *status);

/* Gives an attribute's number. A failure's message lacks the argument that named it. */
enum status_code where_find_attribute(const struct table *table, struct slice name,
                                      uint32_t *attribute, struct status *status);

/* From this row on. */
struct value_column where_column(struct attribute_column column, uint64_t first);

#endif
