/* The conditions of a `where`, as a request brings them: flat, within the limits of
 * protocol/limits.h, and not yet held against any table. where.h compiles them for one.
 *
 * A condition is a list of tests, each of which names the test to take next, as kernels/where.h
 * describes. So `$and`, `$or` and `$not` have left no trace but those jumps. Names and strings
 * point into the message. */
#ifndef HOTROW_ENGINE_WHERE_CONDITION_H
#define HOTROW_ENGINE_WHERE_CONDITION_H

#include "common/formats/reading/window.h"
#include "kernels/where.h"

/* `$ne`, `$nin` and `$exists: false` are their opposites, with the two jumps swapped. */
enum comparison {
    COMPARISON_IN, /* `$eq` too */
    COMPARISON_ABOVE,
    COMPARISON_AT_LEAST,
    COMPARISON_BELOW,
    COMPARISON_AT_MOST,
    COMPARISON_EXISTS,
};

enum operand_kind {
    OPERAND_INTEGER,
    OPERAND_REAL, /* never NaN; also an integer from 2^63 on */
    OPERAND_STRING,
};

struct operand {
    enum operand_kind kind;
    union {
        int64_t integer;
        double real;
        struct slice string;
    };
};

struct condition_test {
    struct slice attribute;
    const char *name; /* of the operator, for messages */
    enum comparison comparison;
    struct where_jumps next;
    const struct operand *operands; /* any number for IN, none for EXISTS, and else one */
    uint32_t operand_count;
};

/* Zero is one that no row passes. */
struct condition {
    const struct condition_test *tests;
    uint32_t test_count;
    uint32_t start;
};

/* Zero is a `where` that is absent. */
struct where_args {
    const struct condition *conditions;
    uint64_t count;
    bool listed;         /* there is one for each query, and not one for all */
    uint64_t test_count; /* of all the conditions */
};

#endif
