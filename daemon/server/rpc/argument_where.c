/* Decodes `where` into flat conditions.
 *
 * A test must know where to go next, so the parts of a condition are read from the last to the
 * first. Each reader is given the places where its part ends, and gives the place where it starts.
 */
#include <inttypes.h>
#include <math.h>

#include "daemon/engine/where/condition.h"
#include "daemon/server/rpc/arguments.h"
#include "protocol/limits.h"

enum operand_form {
    FORM_VALUE,
    FORM_LIST,
    FORM_FLAG,
};

static const struct operator_row {
    const char *name;
    enum comparison comparison;
    enum operand_form form;
    bool negated;
} operators[] = {
    {"$eq", COMPARISON_IN, FORM_VALUE, false},
    {"$ne", COMPARISON_IN, FORM_VALUE, true},
    {"$gt", COMPARISON_ABOVE, FORM_VALUE, false},
    {"$gte", COMPARISON_AT_LEAST, FORM_VALUE, false},
    {"$lt", COMPARISON_BELOW, FORM_VALUE, false},
    {"$lte", COMPARISON_AT_MOST, FORM_VALUE, false},
    {"$in", COMPARISON_IN, FORM_LIST, false},
    {"$nin", COMPARISON_IN, FORM_LIST, true},
    {"$exists", COMPARISON_EXISTS, FORM_FLAG, false},
};

struct decoder {
    struct arena *arena;
    struct status *status;
    uint64_t values;              /* of the whole argument; a test without operands counts as one */
    struct condition_test *tests; /* of the present condition; there is room for the limit */
    uint32_t test_count;
};

/* Where a part of a condition stands. */
struct scope {
    struct where_jumps next;
    unsigned depth;
    const msgpack_object *attribute; /* NULL outside an attribute's operators */
};

static struct where_jumps swapped(struct where_jumps jumps)
{
    return (struct where_jumps){.if_true = jumps.if_false, .if_false = jumps.if_true};
}

static struct slice slice_of(const msgpack_object *value)
{
    const msgpack_object_str text = unpack_text(value);
    return (struct slice){text.ptr, text.ptr + text.size};
}

static enum status_code no_memory(struct status *status)
{
    return status_fail(status, STATUS_OUT_OF_MEMORY, " finds no memory");
}

static enum status_code read_operand(const msgpack_object *value, struct operand *operand,
                                     struct status *status)
{
    double real;
    if (unpack_is_text(value))
        *operand = (struct operand){.kind = OPERAND_STRING, .string = slice_of(value)};
    else if (value->type == MSGPACK_OBJECT_NEGATIVE_INTEGER ||
             (value->type == MSGPACK_OBJECT_POSITIVE_INTEGER && value->via.u64 <= INT64_MAX))
        *operand = (struct operand){.kind = OPERAND_INTEGER, .integer = value->via.i64};
    else if (unpack_real(value, &real) && !isnan(real))
        *operand = (struct operand){.kind = OPERAND_REAL, .real = real};
    else
        return unpack_mismatch(value, "a number or a string", status);
    return STATUS_OK;
}

static enum status_code count_values(struct decoder *decoder, uint64_t count)
{
    decoder->values += max_u64(count, 1);
    if (decoder->values > LIMIT_WHERE_VALUES)
        return status_fail(decoder->status, STATUS_TOO_LARGE,
                           " passes the limit of %d values in all the conditions of a request",
                           LIMIT_WHERE_VALUES);
    return STATUS_OK;
}

static enum status_code read_operands(struct decoder *decoder, const msgpack_object *value,
                                      bool listed, struct condition_test *test)
{
    if (listed && value->type != MSGPACK_OBJECT_ARRAY)
        return unpack_mismatch(value, "an array", decoder->status);
    const msgpack_object *values = listed ? value->via.array.ptr : value;
    test->operand_count = listed ? value->via.array.size : 1;
    TRY(count_values(decoder, test->operand_count));
    struct operand *operands = arena_alloc(decoder->arena, test->operand_count, sizeof *operands);
    if (!operands)
        return no_memory(decoder->status);
    test->operands = operands;
    for (uint32_t i = 0; i < test->operand_count; i++)
        if (read_operand(&values[i], &operands[i], decoder->status) != STATUS_OK)
            return listed ? status_prefix(decoder->status, "[%" PRIu32 "]", i)
                          : decoder->status->code;
    return STATUS_OK;
}

static enum status_code read_test(struct decoder *decoder, const struct operator_row *row,
                                  const msgpack_object *value, struct scope scope, uint32_t *start)
{
    if (decoder->test_count == LIMIT_WHERE_TESTS)
        return status_fail(decoder->status, STATUS_TOO_LARGE,
                           " passes the limit of %d comparisons in a condition", LIMIT_WHERE_TESTS);
    if (row->form == FORM_FLAG && value->type != MSGPACK_OBJECT_BOOLEAN)
        return unpack_mismatch(value, "true or false", decoder->status);
    const bool negated = row->form == FORM_FLAG ? !value->via.boolean : row->negated;
    struct condition_test *test = &decoder->tests[decoder->test_count];
    *test = (struct condition_test){.attribute = slice_of(scope.attribute),
                                    .name = row->name,
                                    .comparison = row->comparison,
                                    .next = negated ? swapped(scope.next) : scope.next};
    *start = WHERE_FIRST_TEST + decoder->test_count++;
    return row->form == FORM_FLAG ? count_values(decoder, 0)
                                  : read_operands(decoder, value, row->form == FORM_LIST, test);
}

static enum status_code read_map(struct decoder *decoder, const msgpack_object *value,
                                 struct scope scope, uint32_t *start);

static enum status_code descend(const struct decoder *decoder, struct scope *scope)
{
    if (++scope->depth > LIMIT_WHERE_DEPTH)
        return status_fail(decoder->status, STATUS_TOO_LARGE,
                           " passes the limit of %d levels of $and, $or and $not",
                           LIMIT_WHERE_DEPTH);
    return STATUS_OK;
}

/* The array of an `$and`, which has `all`, or of an `$or`. */
static enum status_code read_terms(struct decoder *decoder, const msgpack_object *value, bool all,
                                   struct scope scope, uint32_t *start)
{
    if (value->type != MSGPACK_OBJECT_ARRAY)
        return unpack_mismatch(value, "an array of conditions", decoder->status);
    TRY(descend(decoder, &scope));
    uint32_t *rest = all ? &scope.next.if_true : &scope.next.if_false;
    for (uint32_t i = value->via.array.size; i-- > 0;)
        if (read_map(decoder, &value->via.array.ptr[i], scope, rest) != STATUS_OK)
            return status_prefix(decoder->status, "[%" PRIu32 "]", i);
    *start = *rest;
    return STATUS_OK;
}

static enum status_code read_operator(struct decoder *decoder, const msgpack_object_kv *entry,
                                      struct scope scope, uint32_t *start)
{
    for (size_t i = 0; i < sizeof operators / sizeof *operators; i++)
        if (unpack_equals(&entry->key, operators[i].name))
            return read_test(decoder, &operators[i], &entry->val, scope, start);
    return status_fail(decoder->status, STATUS_BAD_REQUEST,
                       " is an unknown operator (known here: $eq, $ne, $gt, $gte, $lt, $lte, $in, "
                       "$nin, $exists, $not)");
}

static enum status_code read_entry(struct decoder *decoder, const msgpack_object_kv *entry,
                                   struct scope scope, uint32_t *start)
{
    const msgpack_object *key = &entry->key;
    if (unpack_equals(key, "$not")) {
        TRY(descend(decoder, &scope));
        scope.next = swapped(scope.next);
        return read_map(decoder, &entry->val, scope, start);
    }
    if (scope.attribute)
        return read_operator(decoder, entry, scope, start);
    if (unpack_equals(key, "$and") || unpack_equals(key, "$or"))
        return read_terms(decoder, &entry->val, unpack_equals(key, "$and"), scope, start);
    if (unpack_text(key).size > 0 && unpack_text(key).ptr[0] == '$')
        return status_fail(decoder->status, STATUS_BAD_REQUEST,
                           " is an unknown operator (known here: $and, $or, $not)");
    scope.attribute = key;
    if (entry->val.type == MSGPACK_OBJECT_MAP)
        return read_map(decoder, &entry->val, scope, start);
    return read_test(decoder, &operators[0], &entry->val, scope, start);
}

static enum status_code name_key(const msgpack_object *key, struct status *status)
{
    const struct description quoted = unpack_describe(key);
    return status_prefix(status, ".%.*s", (int)strlen(quoted.text) - 2, quoted.text + 1);
}

/* A condition, or an attribute's operators. Either way all entries must hold. */
static enum status_code read_map(struct decoder *decoder, const msgpack_object *value,
                                 struct scope scope, uint32_t *start)
{
    if (value->type != MSGPACK_OBJECT_MAP)
        return unpack_mismatch(value, "a map", decoder->status);
    if (scope.attribute && value->via.map.size == 0)
        return status_fail(decoder->status, STATUS_BAD_REQUEST, " needs an operator, such as $eq");
    for (uint32_t i = value->via.map.size; i-- > 0;) {
        const msgpack_object_kv *entry = &value->via.map.ptr[i];
        if (!unpack_is_text(&entry->key))
            return status_fail(decoder->status, STATUS_BAD_REQUEST,
                               " has the key %s, but keys must be strings",
                               unpack_describe(&entry->key).text);
        if (read_entry(decoder, entry, scope, &scope.next.if_true) != STATUS_OK)
            return name_key(&entry->key, decoder->status);
    }
    *start = scope.next.if_true;
    return STATUS_OK;
}

static enum status_code read_condition(struct decoder *decoder, const msgpack_object *value,
                                       struct condition *condition)
{
    const struct scope whole = {.next = {.if_true = WHERE_PASS, .if_false = WHERE_FAIL}};
    *condition = (struct condition){.start = WHERE_PASS};
    if (value->type == MSGPACK_OBJECT_NIL)
        return STATUS_OK;
    decoder->test_count = 0;
    TRY(read_map(decoder, value, whole, &condition->start));
    struct condition_test *tests = arena_alloc(decoder->arena, decoder->test_count, sizeof *tests);
    if (!tests)
        return no_memory(decoder->status);
    condition->tests = memcpy(tests, decoder->tests, decoder->test_count * sizeof *tests);
    condition->test_count = decoder->test_count;
    return STATUS_OK;
}

enum status_code argument_where(const struct reading *reading, struct status *status)
{
    const msgpack_object *value = reading->value;
    struct condition_test tests[LIMIT_WHERE_TESTS];
    struct decoder decoder = {.arena = reading->arena, .status = status, .tests = tests};
    struct where_args where = {.listed = value->type == MSGPACK_OBJECT_ARRAY};
    if (!where.listed && value->type != MSGPACK_OBJECT_MAP)
        return unpack_mismatch(value, "a condition, which is a map, or an array of them", status);
    const msgpack_object *values = where.listed ? value->via.array.ptr : value;
    where.count = where.listed ? value->via.array.size : 1;
    struct condition *conditions = arena_alloc(reading->arena, where.count, sizeof *conditions);
    if (!conditions)
        return no_memory(status);
    for (uint64_t i = 0; i < where.count; i++) {
        if (read_condition(&decoder, &values[i], &conditions[i]) != STATUS_OK)
            return where.listed ? status_prefix(status, "[%" PRIu64 "]", i) : status->code;
        where.test_count += conditions[i].test_count;
    }
    where.conditions = conditions;
    *(struct where_args *)reading->field = where;
    return STATUS_OK;
}
