/* The program that a condition is compiled to, and what it means, on both backends. Any thread.
 *
 * A program is a flat list of tests. Each looks at one attribute of a row, and jumps to another
 * test or to an end. It needs no stack, and compares only the keys of values.h. */
#ifndef HOTROW_KERNELS_WHERE_H
#define HOTROW_KERNELS_WHERE_H

#include "kernels/values.h"

/* A place in a program is one of the two ends, or else WHERE_FIRST_TEST more than a test's
 * position. Each jump goes to a lower place, so a row takes no test twice. */
enum {
    WHERE_FAIL,
    WHERE_PASS,
    WHERE_FIRST_TEST,
};

struct where_jumps {
    uint32_t if_true;
    uint32_t if_false;
};

/* Each is false for an absent value. */
enum where_kind {
    WHERE_RANGE,  /* the key lies from `low` to `high` */
    WHERE_BITMAP, /* it does, and has its bit in `bitmap`, which starts at `low` */
    WHERE_LIST,   /* it is one of `keys` */
    WHERE_MEMBER, /* one of the set's members is */
};

struct where_test {
    enum where_kind kind;
    uint32_t attribute;
    struct where_jumps next;
    int64_t low; /* These two fit 32 bits, unless the attribute is an int. */
    int64_t high;
    const uint32_t *bitmap;
    const int64_t *keys; /* rising, and at least one */
    uint32_t key_count;
};

struct where_program {
    const struct where_test *tests;
    uint32_t test_count;
    uint32_t start;
    uint32_t work; /* for a row: its tests, of which one on a set counts for each of its lookups */
};

PORTABLE bool where_lists(const struct where_test *test, int64_t key)
{
    const int64_t *first = test->keys;
    for (uint32_t count = test->key_count; count > 1; count -= count / 2)
        first += first[count / 2] <= key ? count / 2 : 0;
    return *first == key;
}

PORTABLE int64_t where_member(const struct value_column *column, const void *members, uint32_t at)
{
    return column->type == ATTRIBUTE_INT_SET ? ((const int64_t *)members)[at]
                                             : (int64_t)((const uint32_t *)members)[at];
}

/* `count` is at least 1. */
PORTABLE bool where_set_has(const struct value_column *column, const void *members, uint32_t count,
                            int64_t key)
{
    uint32_t first = 0;
    for (; count > 1; count -= count / 2)
        first += where_member(column, members, first + count / 2) <= key ? count / 2 : 0;
    return where_member(column, members, first) == key;
}

/* `set` is an entry of a column's `sets`. The shorter list is looked up in the longer. */
PORTABLE bool where_lists_member(const struct where_test *test, const struct value_column *column,
                                 uint64_t set)
{
    const void *members = column->members + (set >> SET_LENGTH_BITS);
    const uint32_t bytes = (uint32_t)(set & ((1U << SET_LENGTH_BITS) - 1));
    const uint32_t count = bytes / (column->type == ATTRIBUTE_INT_SET ? 8 : 4);
    bool listed = false;
    if (test->key_count < count)
        for (uint32_t i = 0; i < test->key_count && !listed; i++)
            listed = where_set_has(column, members, count, test->keys[i]);
    else
        for (uint32_t i = 0; i < count && !listed; i++)
            listed = where_lists(test, where_member(column, members, i));
    return listed;
}

PORTABLE bool where_holds(const struct where_test *test, const struct value_column *column,
                          uint64_t row)
{
    if (!value_is_present(column, row))
        return false;
    const int64_t key = value_key(column, row);
    if (test->kind == WHERE_MEMBER)
        return where_lists_member(test, column, column->sets[key]);
    if (test->kind == WHERE_LIST)
        return where_lists(test, key);
    return key >= test->low && key <= test->high &&
           (test->kind == WHERE_RANGE || bitmap_get(test->bitmap, (uint64_t)(key - test->low)));
}

/* `columns` goes by attribute. The row must be one of the version that the program is for. */
PORTABLE bool where_passes(const struct where_program *program, const struct value_column *columns,
                           uint64_t row)
{
    uint32_t place = program->start;
    while (place >= WHERE_FIRST_TEST) {
        const struct where_test *test = &program->tests[place - WHERE_FIRST_TEST];
        place = where_holds(test, &columns[test->attribute], row) ? test->next.if_true
                                                                  : test->next.if_false;
    }
    return place == WHERE_PASS;
}

#endif
