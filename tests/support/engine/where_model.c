#include "tests/support/engine/where_model.h"

#include <inttypes.h>
#include <stdio.h>

#include "tests/support/engine/where_answer.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum {
    PRICE,
    STOCK,
    SERIAL, /* far apart, and too large to be a boost */
    BRAND,
    SIZES,
    LANDS,
    ATTRIBUTES,
};

static const char *const names[ATTRIBUTES] = {"price", "stock", "serial",
                                              "brand", "sizes", "lands"};
static const char *const types[ATTRIBUTES] = {"float",  "int",     "int",
                                              "string", "int_set", "string_set"};

static int64_t below(struct where_model *model, uint64_t bound)
{
    return (int64_t)random_below(&model->seed, bound);
}

static bool one_in(struct where_model *model, uint64_t count)
{
    return below(model, count) == 0;
}

/* A value, or a set's member. Operands also name some that no row has. */
static json_t *draw_scalar(struct where_model *model, int attribute, bool operand)
{
    static const int64_t serials[] = {INT64_MIN, -1000003, 0, INT64_C(1) << 53, INT64_MAX - 3};
    char text[16];
    switch (attribute) {
    case PRICE:
        return operand && one_in(model, 4)
                   ? json_integer(below(model, 30) - 4)
                   : json_real((double)(below(model, 40) - 2) / (one_in(model, 9) ? -2 : 2));
    case STOCK:
        return operand && one_in(model, 4) ? json_real((double)below(model, 200) / 2 - 9)
                                           : json_integer(below(model, 90) - 5);
    case SERIAL:
        return json_integer(serials[below(model, COUNT(serials))] + below(model, 4));
    case SIZES:
        return json_integer(1000 * below(model, 30 + operand) - 3000);
    default:
        snprintf(text, sizeof text, "%.0d",
                 (int)below(model, (attribute == BRAND ? 12 : 4) + operand));
        return json_string(text);
    }
}

static json_t *draw_scalars(struct where_model *model, int attribute, bool operands, int64_t count)
{
    json_t *list = json_array();
    while (count-- > 0)
        json_array_append_new(list, draw_scalar(model, attribute, operands));
    return list;
}

static json_t *draw_value(struct where_model *model, int attribute)
{
    if (one_in(model, attribute == BRAND ? 200 : 10))
        return json_null();
    return attribute < SIZES ? draw_scalar(model, attribute, false)
                             : draw_scalars(model, attribute, false, below(model, 4));
}

static json_t *draw_vector(struct where_model *model, int64_t scale)
{
    const int64_t size = scale << below(model, 3);
    json_t *vector = json_array();
    for (uint32_t i = 0, wanted = one_in(model, 4) ? 4 : 16; i < model->dim; i++) {
        const bool taken = below(model, model->dim - i) < wanted;
        json_array_append_new(vector, json_integer(!taken ? 0 : one_in(model, 2) ? size : -size));
        wanted -= taken;
    }
    return vector;
}

/* In a sparse table they have either sign, and no order. */
static json_t *id_of(const struct where_model *model, int64_t row)
{
    return json_integer(model->kind & TOPK_SPARSE ? (int64_t)mix_u64((uint64_t)row + 1) : row);
}

static json_t *array_in(json_t *object, const char *key)
{
    if (!json_object_get(object, key))
        json_object_set_new(object, key, json_array());
    return json_object_get(object, key);
}

struct request *where_model_update(struct where_model *model, uint32_t step)
{
    json_t *write = json_pack("{sss{}}", "table", "t", "attributes");
    for (int64_t row = below(model, step); row < model->rows; row += step) {
        json_t *values = json_object();
        for (int i = 0; i < ATTRIBUTES; i++) {
            json_object_set_new(values, names[i], draw_value(model, i));
            json_array_append(array_in(json_object_get(write, "attributes"), names[i]),
                              json_object_get(values, names[i]));
        }
        json_t *item =
            json_pack("{sososIso}", "id", id_of(model, row), "vector", draw_vector(model, 1),
                      "tags", (json_int_t)below(model, 4), "attributes", values);
        json_array_append(array_in(write, "ids"), json_object_get(item, "id"));
        json_array_append(array_in(write, "values"), json_object_get(item, "vector"));
        json_array_append(array_in(write, "tags"), json_object_get(item, "tags"));
        json_array_set_new(model->items, (size_t)row, item);
    }
    return json_request_of(REQUEST_UPDATE, write);
}

struct request *where_model_delete(struct where_model *model, uint32_t step)
{
    json_t *write = json_pack("{ss}", "table", "t");
    for (int64_t row = below(model, step); row < model->rows; row += step) {
        json_array_append_new(array_in(write, "ids"), id_of(model, row));
        json_array_set_new(model->items, (size_t)row, json_null());
    }
    return json_request_of(REQUEST_DELETE, write);
}

void where_model_open(struct where_model *model)
{
    json_t *create = json_pack("{sssisssss{}}", "table", "t", "dim", (int)model->dim, "row_type",
                               row_type_names[model->type], "placement",
                               model->kind & TOPK_CACHED ? "cached" : "resident", "attributes");
    json_object_set_new(create, "search_copy", json_string(search_copy_names[model->search_copy]));
    if (model->kind & TOPK_ON_DISK)
        json_object_set_new(create, "host_rows", json_integer(100));
    if (model->kind & TOPK_SPARSE)
        json_object_set_new(create, "keys", json_string("sparse"));
    else
        json_object_set_new(create, "rows", json_integer(model->rows));
    for (int i = 0; i < ATTRIBUTES; i++)
        json_object_set_new(json_object_get(create, "attributes"), names[i], json_string(types[i]));
    struct request *request = json_request_of(REQUEST_CREATE, create);
    FIXTURE_OK(request);
    model->items = json_array();
    for (uint32_t row = 0; row < model->rows; row++)
        json_array_append_new(model->items, json_null());
    request = where_model_update(model, 1);
    FIXTURE_OK(request);
    model->version = request->result.write.version;
}

void where_model_close(struct where_model *model)
{
    json_decref(model->items);
}

static json_t *draw_operators(struct where_model *model, int attribute)
{
    static const char *const all[] = {"$in", "$nin", "$exists", "$not", "$eq",
                                      "$ne", "$gt",  "$gte",    "$lt",  "$lte"};
    json_t *operators = json_object();
    do {
        const int64_t chosen = below(model, attribute < BRAND ? COUNT(all) : COUNT(all) - 4);
        json_object_set_new(operators, all[chosen],
                            chosen < 2    ? draw_scalars(model, attribute, true,
                                                         below(model, one_in(model, 2) ? 4 : 20))
                            : chosen == 2 ? json_boolean(!one_in(model, 3))
                            : chosen == 3 ? draw_operators(model, attribute)
                                          : draw_scalar(model, attribute, true));
    } while (one_in(model, 4));
    return operators;
}

static json_t *draw_condition(struct where_model *model, int depth)
{
    json_t *condition = json_object();
    while (!one_in(model, json_object_size(condition) == 0 ? 30 : 1 + one_in(model, 2))) {
        const int attribute = (int)below(model, ATTRIBUTES);
        if (depth == 0 || !one_in(model, 3)) {
            json_object_set_new(condition, names[attribute],
                                one_in(model, 4) ? draw_scalar(model, attribute, true)
                                                 : draw_operators(model, attribute));
        } else if (one_in(model, 3)) {
            json_object_set_new(condition, "$not", draw_condition(model, depth - 1));
        } else {
            json_t *terms = array_in(condition, one_in(model, 3) ? "$and" : "$or");
            for (int64_t count = below(model, 4); count > 0; count--)
                json_array_append_new(terms, draw_condition(model, depth - 1));
        }
    }
    return condition;
}

/* Returns the last one. */
static int64_t draw_offsets(struct where_model *model, json_t *offsets, uint64_t lists,
                            uint64_t most)
{
    int64_t total = 0;
    json_array_append_new(offsets, json_integer(0));
    for (uint64_t i = 0; i < lists; i++)
        json_array_append_new(offsets, json_integer(total += below(model, most + 1)));
    return total;
}

/* Some have no row. */
static json_t *draw_ids(struct where_model *model, int64_t count)
{
    json_t *ids = json_array();
    while (count-- > 0)
        json_array_append_new(ids, id_of(model, below(model, model->rows + model->rows / 8)));
    return ids;
}

static json_t *draw_lists(struct where_model *model, uint64_t queries, uint64_t most)
{
    json_t *lists = json_object();
    const int64_t count = one_in(model, 2)
                              ? below(model, most)
                              : draw_offsets(model, array_in(lists, "offsets"), queries, most);
    json_object_set_new(lists, "ids", draw_ids(model, count));
    return lists;
}

/* Some are so long that they are ranked in float64. */
static void draw_queries(struct where_model *model, json_t *arguments, enum metric metric,
                         int64_t count)
{
    const int64_t scale = !one_in(model, 6) ? 1 : INT64_C(1) << (metric == METRIC_L2 ? 18 : 48);
    if (count == 0 || one_in(model, 4))
        json_object_set_new(arguments, "query_ids", draw_ids(model, count));
    else
        while (count-- > 0)
            json_array_append_new(array_in(arguments, "queries"), draw_vector(model, scale));
}

static void draw_options(struct where_model *model, json_t *arguments, unsigned options,
                         uint64_t queries)
{
    const bool listed = one_in(model, 2);
    if (options & 1 && !listed)
        json_object_set_new(arguments, "where", draw_condition(model, 3));
    for (uint64_t i = 0; options & 1 && listed && i < queries; i++)
        json_array_append_new(array_in(arguments, "where"),
                              one_in(model, 12) ? json_null() : draw_condition(model, 2));
    if (options & 2)
        json_object_set_new(arguments, "boost",
                            json_pack("{sssf}", "attribute", names[below(model, SERIAL)], "weight",
                                      (double)(below(model, 9) - 4) / 4));
    if (options & 4)
        json_object_set_new(arguments, "group",
                            json_pack("{sssI}", "attribute", names[below(model, SIZES)], "limit",
                                      (json_int_t)below(model, 3) + 1));
}

struct where_search where_model_draw(struct where_model *model, enum metric metric,
                                     enum memory_kind memory)
{
    static const char *const metrics[] = {"dot", "cosine", "l2"};
    static const int ks[] = {1, 5, 20, 20, 70, 2000};
    const unsigned options = one_in(model, 4) ? 1 : 1 + (unsigned)below(model, 15);
    struct where_search search = {.version = model->version, .queries = 1 + below(model, 6)};
    json_t *arguments = json_pack("{sssiss}", "table", "t", "k", ks[below(model, COUNT(ks))],
                                  "metric", metrics[metric]);
    draw_queries(model, arguments, metric,
                 options & 8
                     ? draw_offsets(model, array_in(arguments, "query_offsets"), search.queries, 6)
                     : (int64_t)search.queries);
    draw_options(model, arguments, options, search.queries);
    if (one_in(model, 4))
        json_object_set_new(arguments, "exclude", draw_lists(model, search.queries, 100));
    if (one_in(model, 5))
        json_object_set_new(arguments, "candidates", draw_lists(model, search.queries, 300));
    if (one_in(model, 4))
        json_object_set_new(arguments, "filter", json_pack("{si}", "none", 1));
    if (one_in(model, 5))
        json_object_set_new(arguments, "threshold",
                            json_real(metric == METRIC_L2    ? 60
                                      : metric == METRIC_DOT ? 8
                                                             : 0.25));
    where_answer(model->items, arguments, &search);
    const size_t bytes = json_dumpb(arguments, NULL, 0, JSON_COMPACT | JSON_SORT_KEYS);
    char *text = fixture_alloc(bytes + 1, 1);
    json_dumpb(arguments, text, bytes, JSON_COMPACT | JSON_SORT_KEYS);
    search.text = text;
    search.request = topk_request_in(memory, json_request_of(REQUEST_TOPK, arguments)->args.topk);
    return search;
}

void where_model_check(const struct where_search *search)
{
    const struct topk_result result = topk_result_of(search->request);
    const uint64_t k = (uint64_t)search->request->args.topk.k;
    ck_assert_uint_eq(result.version, search->version);
    ck_assert_uint_eq(result.ids.shape[0], search->queries);
    for (uint64_t i = 0; i < search->queries * k; i++)
        if (topk_id_at(result, i) != search->ids[i] ||
            tensor_real(&result.scores, i) != search->scores[i] ||
            topk_count_at(result, i / k) != search->counts[i / k])
            ck_abort_msg("query %" PRIu64 " has id %" PRId64 " with %g at place %" PRIu64
                         ", not %" PRId64 " with %g, or lacks the count %d: %.3000s",
                         i / k, topk_id_at(result, i), tensor_real(&result.scores, i), i % k,
                         search->ids[i], search->scores[i], search->counts[i / k], search->text);
}
