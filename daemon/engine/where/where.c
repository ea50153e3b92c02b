#include "daemon/engine/where/where.h"

#include <inttypes.h>

#include "kernels/cpu/interface.h"
#include "protocol/unpack.h"

_Static_assert(SET_LENGTH_BITS == DICTIONARY_LENGTH_BITS, "kernels read a dictionary's entries");
_Static_assert(LIMIT_ATTRIBUTES <= 8 * sizeof(attribute_set), "a set has a bit for each");

enum {
    MOST_COMPARED_KEYS = 4, /* more go into a bitmap, if that is small enough */
    BITMAP_BITS_A_KEY = 256,
    /* For the sets that are tested here, in all, so that kernels need not test each row's. */
    MOST_SET_LOOKUPS = 1 << 18,
    ROWS_A_TESTED_SET = 4,
};

struct compiler {
    const struct table *table;
    const struct dictionaries *dictionaries;
    struct arena *arena;
    struct status *status;
    uint64_t set_lookups;
};

/* The keys that a type has. Wider than they are, so that the next one never overflows. */
struct key_range {
    __int128 low;
    __int128 high;
};

static struct key_range keys_of_type(enum attribute_type type)
{
    if (type == ATTRIBUTE_INT)
        return (struct key_range){INT64_MIN, INT64_MAX};
    if (type == ATTRIBUTE_FLOAT)
        return (struct key_range){value_key_of_float(-INFINITY), value_key_of_float(INFINITY)};
    return (struct key_range){CODE_NONE + 1, UINT32_MAX};
}

/* The keys that equal an operand are a range of one, or of none: `low` is the first that is not
 * below it, and `high` the last that is not above it. */
static struct key_range equal_ints(const struct operand *operand)
{
    if (operand->kind == OPERAND_INTEGER)
        return (struct key_range){operand->integer, operand->integer};
    const double real = fmin(fmax(operand->real, -0x1p64), 0x1p64);
    return (struct key_range){(__int128)ceil(real), (__int128)floor(real)};
}

/* An operand that is too large for a float lies between the largest one and infinity. */
static struct key_range equal_floats(const struct operand *operand)
{
    const bool real = operand->kind == OPERAND_REAL;
    const float rounded = real ? (float)operand->real : (float)operand->integer;
    const __int128 key = value_key_of_float(rounded);
    if (!real || !isinf(rounded) || isinf(operand->real))
        return (struct key_range){key, key};
    return rounded > 0 ? (struct key_range){key, key - 1} : (struct key_range){key + 1, key};
}

static struct key_range equal_keys(const struct compiler *compiler, uint32_t attribute,
                                   const struct operand *operand)
{
    const enum attribute_type type = compiler->table->host.schema->items[attribute].type;
    if (!attribute_has_strings(type))
        return type == ATTRIBUTE_FLOAT ? equal_floats(operand) : equal_ints(operand);
    const uint32_t code = dictionary_find(compiler->dictionaries[attribute].strings,
                                          operand->string.start, slice_length(operand->string));
    return (struct key_range){code + (code == CODE_NONE), code};
}

static void set_range(struct where_test *test, enum attribute_type type, struct key_range range)
{
    const struct key_range all = keys_of_type(type);
    const bool empty = range.low > range.high || range.low > all.high || range.high < all.low;
    test->kind = WHERE_RANGE;
    test->low = (int64_t)(empty ? all.high : range.low > all.low ? range.low : all.low);
    test->high = (int64_t)(empty ? all.low : range.high < all.high ? range.high : all.high);
    /* No float has the key of -0, which would come back from it as +0. */
    const int64_t gap = (int64_t)value_key_of_float(0) - 1;
    test->high -= type == ATTRIBUTE_FLOAT && test->high == gap;
}

static enum status_code no_memory(const struct compiler *compiler)
{
    return status_fail(compiler->status, STATUS_OUT_OF_MEMORY, "no memory for the condition");
}

static uint32_t *take_bitmap(const struct compiler *compiler, struct where_test *test, int64_t low,
                             int64_t high)
{
    uint32_t *bitmap =
        arena_zeroed(compiler->arena, bitmap_words((uint64_t)(high - low) + 1), sizeof *bitmap);
    *test = (struct where_test){.kind = WHERE_BITMAP,
                                .attribute = test->attribute,
                                .next = test->next,
                                .low = low,
                                .high = high,
                                .bitmap = bitmap};
    return bitmap;
}

static enum status_code list_to_bitmap(const struct compiler *compiler, struct where_test *test)
{
    const struct where_test list = *test;
    const int64_t low = list.keys[0];
    const int64_t high = list.keys[list.key_count - 1];
    if (list.key_count <= MOST_COMPARED_KEYS ||
        (uint64_t)high - (uint64_t)low > (uint64_t)list.key_count * BITMAP_BITS_A_KEY)
        return STATUS_OK;
    uint32_t *bitmap = take_bitmap(compiler, test, low, high);
    for (uint32_t i = 0; bitmap && i < list.key_count; i++)
        bitmap_put(bitmap, (uint64_t)(list.keys[i] - low), true);
    return bitmap ? STATUS_OK : no_memory(compiler);
}

/* About the most that testing so many of the table's sets takes. */
static uint64_t lookups_for(const struct compiler *compiler, const struct where_test *test,
                            uint64_t sets)
{
    return min_u64(sets * test->key_count,
                   sets + compiler->table->host.extents[test->attribute].members);
}

static uint32_t work_of(const struct compiler *compiler, const struct where_test *test)
{
    const uint64_t rows = max_u64(compiler->table->stats.rows, 1);
    return test->kind == WHERE_MEMBER ? (uint32_t)(lookups_for(compiler, test, rows) / rows) : 1;
}

/* Where rows share few sets, a bitmap of those that pass takes the place of the list. */
static enum status_code members_to_bitmap(struct compiler *compiler, enum attribute_type type,
                                          struct where_test *test)
{
    const struct dictionary *sets = compiler->dictionaries[test->attribute].sets;
    const struct where_test list = *test;
    const uint32_t last = dictionary_code_end(sets) - 1;
    const uint64_t lookups = lookups_for(compiler, test, last);
    if (last == CODE_NONE || last > compiler->table->stats.rows / ROWS_A_TESTED_SET ||
        compiler->set_lookups + lookups > MOST_SET_LOOKUPS)
        return STATUS_OK;
    compiler->set_lookups += lookups;
    const struct value_column column = {.type = type, .members = sets->bytes};
    uint32_t *bitmap = take_bitmap(compiler, test, CODE_NONE + 1, last);
    for (uint32_t code = last; bitmap && code > CODE_NONE; code--)
        bitmap_put(bitmap, code - 1, where_lists_member(&list, &column, sets->entries[code]));
    return bitmap ? STATUS_OK : no_memory(compiler);
}

static enum status_code compile_list(struct compiler *compiler, const struct condition_test *given,
                                     enum attribute_type type, struct where_test *test)
{
    /* keys_sort() takes them unsigned, and puts the highest first. */
    const uint64_t reversal = INT64_MAX;
    const struct key_range all = keys_of_type(type == ATTRIBUTE_INT_SET ? ATTRIBUTE_INT : type);
    uint64_t *keys = arena_alloc(compiler->arena, given->operand_count, 2 * sizeof *keys);
    uint32_t count = 0;
    if (!keys)
        return no_memory(compiler);
    for (uint32_t i = 0; i < given->operand_count; i++) {
        const struct key_range equal = equal_keys(compiler, test->attribute, &given->operands[i]);
        if (equal.low == equal.high && equal.low >= all.low && equal.low <= all.high)
            keys[count++] = (uint64_t)equal.low ^ reversal;
    }
    if (count == 0) {
        set_range(test, type, (struct key_range){1, 0});
        return STATUS_OK;
    }
    keys_sort(keys, count, keys + count);
    for (uint32_t i = 0; i < count; i++)
        keys[i] ^= reversal;
    test->kind = attribute_is_set(type) ? WHERE_MEMBER : WHERE_LIST;
    test->keys = (const int64_t *)keys;
    test->key_count = count;
    if (attribute_is_set(type))
        return members_to_bitmap(compiler, type, test);
    return type == ATTRIBUTE_FLOAT ? STATUS_OK : list_to_bitmap(compiler, test);
}

static struct description quoted(struct slice text)
{
    return unpack_describe(&(msgpack_object){
        MSGPACK_OBJECT_STR, .via.str = {(uint32_t)slice_length(text), text.start}});
}

static enum status_code check_types(const struct condition_test *given,
                                    const struct attribute *attribute, struct status *status)
{
    const char *type = attribute_type_names[attribute->type];
    const bool strings = attribute_has_strings(attribute->type);
    if (given->comparison != COMPARISON_IN && given->comparison != COMPARISON_EXISTS &&
        !attribute_is_number(attribute->type))
        return status_fail(status, STATUS_BAD_REQUEST,
                           "attribute \"%s\" has the type %s, but %s needs an int or a float",
                           attribute->name, type, given->name);
    for (uint32_t i = 0; i < given->operand_count; i++) {
        const struct operand *operand = &given->operands[i];
        if ((operand->kind == OPERAND_STRING) != strings)
            return status_fail(status, STATUS_BAD_REQUEST,
                               "attribute \"%s\" has the type %s, so %s needs a %s, not %s",
                               attribute->name, type, given->name, strings ? "string" : "number",
                               strings ? "a number" : quoted(operand->string).text);
    }
    return STATUS_OK;
}

static enum status_code compile_test(struct compiler *compiler, const struct condition_test *given,
                                     struct where_test *test)
{
    *test = (struct where_test){.next = given->next};
    TRY(where_find_attribute(compiler->table, given->attribute, &test->attribute,
                             compiler->status));
    const struct attribute *attribute = &compiler->table->host.schema->items[test->attribute];
    TRY(check_types(given, attribute, compiler->status));
    if (given->comparison == COMPARISON_IN)
        return compile_list(compiler, given, attribute->type, test);
    struct key_range range = keys_of_type(attribute->type);
    if (given->comparison != COMPARISON_EXISTS) {
        const struct key_range equal = equal_keys(compiler, test->attribute, given->operands);
        if (given->comparison == COMPARISON_ABOVE || given->comparison == COMPARISON_AT_LEAST)
            range.low = given->comparison == COMPARISON_ABOVE ? equal.high + 1 : equal.low;
        else
            range.high = given->comparison == COMPARISON_BELOW ? equal.low - 1 : equal.high;
    }
    set_range(test, attribute->type, range);
    return STATUS_OK;
}

static enum status_code compile(struct compiler *compiler, const struct condition *condition,
                                struct where_test *tests, struct where_program *program,
                                struct where *where)
{
    *program = (struct where_program){tests, condition->test_count, condition->start, 0};
    for (uint32_t i = condition->test_count; i-- > 0;) {
        TRY(compile_test(compiler, &condition->tests[i], &tests[i]));
        program->work += work_of(compiler, &tests[i]);
        where->attributes |= (attribute_set)1 << tests[i].attribute;
        where->members |= (attribute_set)(tests[i].kind == WHERE_MEMBER) << tests[i].attribute;
        where->work += 1 + condition->tests[i].operand_count;
    }
    return STATUS_OK;
}

enum status_code where_compile(const struct where_args *args, const struct table *table,
                               const struct dictionaries *dictionaries, struct arena *arena,
                               struct where *where, struct status *status)
{
    struct compiler compiler = {table, dictionaries, arena, status, 0};
    *where = (struct where){0};
    if (!args->conditions)
        return STATUS_OK;
    struct where_program *programs = arena_alloc(arena, args->count, sizeof *programs);
    struct where_test *tests = arena_alloc(arena, args->test_count, sizeof *tests);
    if (!programs || !tests)
        return no_memory(&compiler);
    for (uint64_t i = 0; i < args->count; tests += args->conditions[i++].test_count) {
        if (compile(&compiler, &args->conditions[i], tests, &programs[i], where) != STATUS_OK)
            return args->listed ? status_prefix(status, "where[%" PRIu64 "]: ", i)
                                : status_prefix(status, "where: ");
    }
    where->programs = programs;
    where->work += compiler.set_lookups;
    return STATUS_OK;
}

enum status_code where_find_attribute(const struct table *table, struct slice name,
                                      uint32_t *attribute, struct status *status)
{
    const int found = schema_find(table->host.schema, name.start, slice_length(name));
    *attribute = (uint32_t)found;
    if (found >= 0)
        return STATUS_OK;
    struct schema_text known;
    schema_print(table->host.schema, &known);
    return status_fail(status, STATUS_BAD_REQUEST,
                       "table \"%s\" has no attribute %s (known: %.300s)", table->name,
                       quoted(name).text, known.text[0] ? known.text : "none");
}

struct value_column where_column(struct attribute_column column, uint64_t first)
{
    const uint64_t width = column.type == ATTRIBUTE_INT ? sizeof(int64_t) : sizeof(uint32_t);
    return (struct value_column){
        .type = column.type,
        .values = column.values ? (const uint8_t *)column.values + first * width : NULL,
        .present = column.present ? column.present + first : NULL,
        .sets = column.sets ? (const uint64_t *)column.sets->entries : NULL,
        .members = column.sets ? column.sets->bytes : NULL};
}
