#include "tests/support/engine/where_answer.h"

#include <math.h>
#include <stdlib.h>

/* It holds the exact sum of a huge product and a small boost. */
typedef long double wide;

struct ranked_item {
    json_t *item;
    int64_t id;
    wide ordered_score;
};

static int64_t integer_at(const json_t *array, size_t at)
{
    return json_integer_value(json_array_get(array, at));
}

static json_t *member(const json_t *object, const char *outer, const char *inner)
{
    return json_object_get(json_object_get(object, outer), inner);
}

static json_t *value_of(const json_t *item, const char *attribute)
{
    json_t *value = member(item, "attributes", attribute);
    return json_is_null(value) ? NULL : value;
}

/* Only float attributes hold reals. */
static int compare_values(const json_t *value, const json_t *operand)
{
    if (json_is_string(value))
        return strcmp(json_string_value(value), json_string_value(operand));
    const wide given =
        json_is_real(operand) ? json_real_value(operand) : (wide)json_integer_value(operand);
    const wide a =
        json_is_real(value) ? (float)json_real_value(value) : (wide)json_integer_value(value);
    const wide b = json_is_real(value) ? (float)given : given;
    return (a > b) - (a < b);
}

static bool equals(const json_t *value, const json_t *operand)
{
    bool found = value && !json_is_array(value) && compare_values(value, operand) == 0;
    for (size_t i = 0; i < json_array_size(value); i++)
        found |= compare_values(json_array_get(value, i), operand) == 0;
    return found;
}

static bool is_in(const json_t *value, const json_t *operands)
{
    bool found = false;
    for (size_t i = 0; i < json_array_size(operands); i++)
        found |= equals(value, json_array_get(operands, i));
    return found;
}

static bool meets_all(const json_t *value, json_t *operators);

static bool meets(const json_t *value, const char *name, json_t *operand)
{
    if (strcmp(name, "$not") == 0)
        return !meets_all(value, operand);
    if (strcmp(name, "$exists") == 0)
        return (value != NULL) == json_is_true(operand);
    if (strcmp(name, "$eq") == 0 || strcmp(name, "$ne") == 0)
        return equals(value, operand) == (name[1] == 'e');
    if (strcmp(name, "$in") == 0 || strcmp(name, "$nin") == 0)
        return is_in(value, operand) == (name[1] == 'i');
    if (!value)
        return false;
    const int order = compare_values(value, operand);
    return order == 0 ? name[3] == 'e' : (order > 0) == (name[1] == 'g');
}

static bool meets_all(const json_t *value, json_t *operators)
{
    bool all = true;
    for (void *at = json_object_iter(operators); at; at = json_object_iter_next(operators, at))
        all &= meets(value, json_object_iter_key(at), json_object_iter_value(at));
    return all;
}

static bool passes(const json_t *item, json_t *condition)
{
    bool all = true;
    for (void *at = json_object_iter(condition); at; at = json_object_iter_next(condition, at)) {
        const char *key = json_object_iter_key(at);
        json_t *part = json_object_iter_value(at);
        size_t passed = 0;
        for (size_t i = 0; i < json_array_size(part); i++)
            passed += passes(item, json_array_get(part, i));
        if (json_is_array(part))
            all &= strcmp(key, "$or") == 0 ? passed > 0 : passed == json_array_size(part);
        else if (strcmp(key, "$not") == 0)
            all &= !passes(item, part);
        else
            all &= json_is_object(part) ? meets_all(value_of(item, key), part)
                                        : equals(value_of(item, key), part);
    }
    return all;
}

static bool is_listed(const json_t *lists, size_t query, int64_t id)
{
    const json_t *ids = json_object_get(lists, "ids");
    const json_t *offsets = json_object_get(lists, "offsets");
    const int64_t end = offsets ? integer_at(offsets, query + 1) : (int64_t)json_array_size(ids);
    for (int64_t i = integer_at(offsets, query); i < end; i++)
        if (integer_at(ids, (size_t)i) == id)
            return true;
    return false;
}

static bool is_eligible(const json_t *item, json_t *arguments, size_t query)
{
    const int64_t id = json_integer_value(json_object_get(item, "id"));
    const json_t *candidates = json_object_get(arguments, "candidates");
    json_t *where = json_object_get(arguments, "where");
    return (!candidates || is_listed(candidates, query, id)) &&
           !is_listed(json_object_get(arguments, "exclude"), query, id) &&
           !(json_integer_value(json_object_get(item, "tags")) &
             json_integer_value(member(arguments, "filter", "none"))) &&
           passes(item, json_is_array(where) ? json_array_get(where, query) : where);
}

static wide ordered_score(const char *metric, const json_t *query, const json_t *row)
{
    wide product = 0, query_square = 0, row_square = 0;
    for (size_t i = 0; i < json_array_size(row); i++) {
        const wide q = (wide)integer_at(query, i);
        const wide x = (wide)integer_at(row, i);
        product += q * x;
        query_square += q * q;
        row_square += x * x;
    }
    if (strcmp(metric, "l2") == 0)
        return 2 * product - query_square - row_square;
    return strcmp(metric, "dot") == 0 ? product : product / sqrtl(query_square * row_square);
}

/* NULL for an id without a row. */
static const json_t *vector_at(const json_t *items, const json_t *arguments, size_t at)
{
    const json_t *ids = json_object_get(arguments, "query_ids");
    for (size_t i = 0; ids && i < json_array_size(items); i++)
        if (json_equal(json_object_get(json_array_get(items, i), "id"), json_array_get(ids, at)))
            return json_object_get(json_array_get(items, i), "vector");
    return json_array_get(json_object_get(arguments, "queries"), at);
}

static json_t *query_vectors(const json_t *items, const json_t *arguments, size_t query)
{
    const json_t *offsets = json_object_get(arguments, "query_offsets");
    const size_t end = offsets ? (size_t)integer_at(offsets, query + 1) : query + 1;
    json_t *vectors = json_array();
    for (size_t i = offsets ? (size_t)integer_at(offsets, query) : query; i < end; i++)
        json_array_append(vectors, (json_t *)vector_at(items, arguments, i));
    return vectors;
}

static int compare_ranked(const void *left, const void *right)
{
    const struct ranked_item *a = left, *b = right;
    if (a->ordered_score != b->ordered_score)
        return a->ordered_score < b->ordered_score ? 1 : -1;
    return (a->id > b->id) - (a->id < b->id);
}

static int sign_of(const json_t *arguments)
{
    return strcmp(json_string_value(json_object_get(arguments, "metric")), "l2") == 0 ? -1 : 1;
}

static size_t rank(json_t *items, json_t *arguments, size_t query, struct ranked_item *ranked)
{
    const char *metric = json_string_value(json_object_get(arguments, "metric"));
    const char *boost = json_string_value(member(arguments, "boost", "attribute"));
    const wide weight =
        sign_of(arguments) * json_number_value(member(arguments, "boost", "weight"));
    json_t *vectors = query_vectors(items, arguments, query);
    size_t count = 0;
    for (size_t row = 0; json_array_size(vectors) > 0 && row < json_array_size(items); row++) {
        json_t *item = json_array_get(items, row);
        if (json_is_null(item) || !is_eligible(item, arguments, query))
            continue;
        wide best = -INFINITY;
        for (size_t i = 0; i < json_array_size(vectors); i++)
            best = fmaxl(best, ordered_score(metric, json_array_get(vectors, i),
                                             json_object_get(item, "vector")));
        best += boost ? weight * json_number_value(value_of(item, boost)) : 0;
        ranked[count++] =
            (struct ranked_item){item, json_integer_value(json_object_get(item, "id")), best};
    }
    json_decref(vectors);
    qsort(ranked, count, sizeof *ranked, compare_ranked);
    return count;
}

static bool finds_room(const json_t *arguments, const struct ranked_item *kept, size_t count,
                       const json_t *item)
{
    const char *group = json_string_value(member(arguments, "group", "attribute"));
    const json_t *value = group ? value_of(item, group) : NULL;
    json_int_t alike = 0;
    for (size_t i = 0; value && i < count; i++)
        alike += equals(value_of(kept[i].item, group), value);
    return !value || alike < json_integer_value(member(arguments, "group", "limit"));
}

void where_answer(json_t *items, json_t *arguments, struct where_search *search)
{
    const size_t k = (size_t)json_integer_value(json_object_get(arguments, "k"));
    const json_t *threshold = json_object_get(arguments, "threshold");
    const float sign = (float)sign_of(arguments);
    const float least = threshold ? sign * (float)json_number_value(threshold) : -INFINITY;
    struct ranked_item *ranked = fixture_alloc(json_array_size(items), sizeof *ranked);
    search->ids = fixture_alloc(search->queries * k, sizeof *search->ids);
    search->scores = fixture_alloc(search->queries * k, sizeof *search->scores);
    search->counts = fixture_alloc(search->queries, sizeof *search->counts);
    for (size_t query = 0; query < search->queries; query++) {
        const size_t count = rank(items, arguments, query, ranked);
        size_t kept = 0;
        for (size_t i = 0; i < count && kept < k && (float)ranked[i].ordered_score >= least; i++)
            if (finds_room(arguments, ranked, kept, ranked[i].item))
                ranked[kept++] = ranked[i];
        search->counts[query] = (int32_t)kept;
        for (size_t i = 0; i < k; i++) {
            search->ids[query * k + i] = i < kept ? ranked[i].id : -1;
            search->scores[query * k + i] =
                sign * (i < kept ? (float)ranked[i].ordered_score : -INFINITY);
        }
    }
}
