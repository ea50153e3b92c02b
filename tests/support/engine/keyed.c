#include "tests/support/engine/keyed.h"

#include <stdio.h>

#include "tests/support/files.h"

#define DIM 2
#define SCAN_PAGE 37

struct slice keyed_key(unsigned number)
{
    const bool longest = number == KEYED_COLLIDING + 1;
    char *text = fixture_alloc(longest ? LIMIT_KEY_BYTES + 1 : 40, 1);
    if (number < KEYED_COLLIDING)
        sprintf(text, "%.8s%08u and a fixed end", KEYED_SECRET, number);
    else if (longest)
        memset(text, 'x', LIMIT_KEY_BYTES);
    else if (number != KEYED_COLLIDING)
        sprintf(text, number == KEYED_COLLIDING + 2 ? "\xff\n%u" : "sku-%u", number);
    return (struct slice){text, strchr(text, '\0')};
}

struct key_numbers keyed_range(unsigned first, unsigned count)
{
    unsigned *numbers = fixture_alloc(count, sizeof *numbers);
    for (unsigned i = 0; i < count; i++)
        numbers[i] = first + i;
    return (struct key_numbers){numbers, count};
}

struct tensor keyed_ids_of(const struct slice *keys, uint64_t count)
{
    int64_t *padding = fixture_alloc(count, sizeof *padding);
    struct tensor ids = vector_of(DTYPE_INT64, memset(padding, -1, count * sizeof *padding), count);
    ids.keys = keys;
    return ids;
}

struct tensor keyed_ids(struct key_numbers keys)
{
    struct slice *slices = fixture_alloc(keys.count, sizeof *slices);
    for (uint64_t i = 0; i < keys.count; i++)
        slices[i] = keyed_key(keys.numbers[i]);
    return keyed_ids_of(slices, keys.count);
}

static struct request *request_of(enum request_kind kind)
{
    struct request *request = fixture_alloc(1, sizeof *request);
    request->kind = kind;
    return request;
}

void keyed_run(struct request *request)
{
    FIXTURE_OK(request);
}

void keyed_create(const struct keyed *model, struct table_options options)
{
    struct request *create = request_of(REQUEST_CREATE);
    create->args.create = (struct create_args){
        .table = model->name, .dim = DIM, .sparse = true, .keyed = true, .options = options};
    keyed_run(create);
}

static struct request *update(struct keyed *model, struct key_numbers keys, float value,
                              enum update_op op)
{
    struct request *request = request_of(REQUEST_UPDATE);
    float *rows = fixture_alloc(keys.count, DIM * sizeof *rows);
    for (uint64_t i = 0; i < keys.count; i++) {
        float *modelled = &model->values[keys.numbers[i]];
        *modelled = value + (op == UPDATE_ADD ? *modelled : 0);
        rows[DIM * i] = op == UPDATE_ADD ? 0 : (float)keys.numbers[i] + 1;
        rows[DIM * i + 1] = value;
    }
    request->args.write =
        (struct write_args){.table.name = model->name,
                            .ids = keyed_ids(keys),
                            .values = matrix_of(DTYPE_FLOAT32, rows, keys.count, DIM),
                            .op = op};
    return request;
}

struct request *keyed_set(struct keyed *model, struct key_numbers keys, float value)
{
    return update(model, keys, value, UPDATE_SET);
}

struct request *keyed_add(struct keyed *model, struct key_numbers keys, float addend)
{
    return update(model, keys, addend, UPDATE_ADD);
}

struct request *keyed_delete(struct keyed *model, struct key_numbers keys)
{
    struct request *request = request_of(REQUEST_DELETE);
    for (uint64_t i = 0; i < keys.count; i++)
        model->values[keys.numbers[i]] = 0;
    request->args.write = (struct write_args){.table.name = model->name, .ids = keyed_ids(keys)};
    return request;
}

/* Backwards, so that keys which collide get other ids than they would by their numbers. */
struct request *keyed_swap(const struct keyed *model)
{
    float *rows = fixture_alloc(model->count, DIM * sizeof *rows);
    char *text = fixture_alloc(LIMIT_KEY_BYTES + 40 * (size_t)model->count, 1);
    uint64_t count = 0;
    char *end = text;
    for (unsigned key = model->count; key-- > 0;) {
        if (model->values[key] == 0)
            continue;
        rows[DIM * count] = (float)key + 1;
        rows[DIM * count++ + 1] = model->values[key];
        end = stpcpy(end, keyed_key(key).start) + 1;
    }
    const struct files_tensor tensors[] = {
        {"rows", "F32", 2, {count, DIM}, .data = rows},
        {"keys", "U8", 1, {(uint64_t)(end - text)}, .data = text}};
    struct request *load = request_of(REQUEST_LOAD);
    load->args.load =
        (struct load_args){.table = model->name,
                           .file.path = files_write_safetensors("keyed.safetensors", tensors, 2),
                           .replace = true};
    return load;
}

struct request *keyed_lookup(const struct keyed *model, enum request_kind kind)
{
    struct request *request = request_of(kind);
    struct feature_args *feature = fixture_alloc(1, sizeof *feature);
    *feature = (struct feature_args){.table.name = model->name,
                                     .ids = keyed_ids(keyed_range(0, model->count))};
    request->args.lookup = (struct lookup_args){.features = feature, .feature_count = 1};
    return request;
}

static uint64_t row_count(const struct keyed *model)
{
    uint64_t count = 0;
    for (unsigned key = 0; key < model->count; key++)
        count += model->values[key] != 0;
    return count;
}

void keyed_check_lookup(const struct keyed *model, const struct request *lookup)
{
    const float *row = lookup->result.lookup.outputs[0].data;
    for (unsigned key = 0; key < model->count; key++, row += DIM)
        if (row[0] != (model->values[key] != 0 ? (float)key + 1 : 0) ||
            row[1] != model->values[key])
            ck_abort_msg("key %u has the row [%g, %g], and the value %g in the model", key, row[0],
                         row[1], model->values[key]);
    ck_assert_uint_eq(lookup->result.lookup.missing[0], model->count - row_count(model));
}

struct request *keyed_search(const struct keyed *model)
{
    static const float by_number[DIM] = {1, 0};
    struct request *search = request_of(REQUEST_TOPK);
    search->args.topk = (struct topk_args){.table.name = model->name,
                                           .k = model->count,
                                           .queries = vector_of(DTYPE_FLOAT32, by_number, DIM)};
    return search;
}

void keyed_check_search(const struct keyed *model, const struct request *search)
{
    const struct word_list names = search->result.topk.names;
    uint64_t place = 0;
    ck_assert_uint_eq(names.count, model->count);
    for (unsigned key = model->count; key-- > 0;)
        if (model->values[key] != 0 && !key_equals(names.words[place++], keyed_key(key)))
            ck_abort_msg("the search lacks key %u in its place", key);
    for (; place < names.count; place++)
        if (names.words[place].start)
            ck_abort_msg("the search has a name past its count");
}

static void check_get(const struct keyed *model)
{
    struct request *get = request_of(REQUEST_GET);
    get->args.get = (struct get_args){.table.name = model->name,
                                      .ids = keyed_ids(keyed_range(0, model->count))};
    keyed_run(get);
    for (unsigned key = 0; key < model->count; key++)
        if (get->result.get.found[key] != (model->values[key] != 0))
            ck_abort_msg("get is wrong about key %u", key);
}

/* The rows of the names that it gives tell which keys those are. */
static void check_scan(const struct keyed *model)
{
    bool *seen = fixture_alloc(model->count, sizeof *seen);
    uint64_t count = 0;
    for (const char *cursor = NULL; !cursor || cursor[0];) {
        struct request *scan = request_of(REQUEST_SCAN);
        scan->args.scan = (struct scan_args){
            .table.name = model->name, .cursor = cursor, .limit = given(SCAN_PAGE)};
        keyed_run(scan);
        const struct word_list names = scan->result.scan.names;
        const struct feature_args feature = {.table.name = model->name,
                                             .ids = keyed_ids_of(names.words, names.count)};
        struct request *lookup = request_of(REQUEST_LOOKUP);
        lookup->args.lookup = (struct lookup_args){.features = &feature, .feature_count = 1};
        keyed_run(lookup);
        for (uint64_t i = 0; i < names.count; i++, count++) {
            const int key = (int)((float *)lookup->result.lookup.outputs[0].data)[DIM * i] - 1;
            if (key < 0 || seen[key])
                ck_abort_msg("the scan gives a key without a row, or one twice");
            seen[key] = true;
        }
        cursor = scan->result.scan.cursor;
    }
    ck_assert_uint_eq(count, row_count(model));
}

void keyed_check(const struct keyed *model)
{
    struct request *lookup = keyed_lookup(model, REQUEST_LOOKUP);
    struct request *search = keyed_search(model);
    keyed_run(lookup);
    keyed_check_lookup(model, lookup);
    keyed_run(search);
    keyed_check_search(model, search);
    check_get(model);
    check_scan(model);
}

void keyed_expect_names(const struct request *search, uint64_t first, struct key_numbers keys)
{
    const struct slice *names = search->result.topk.names.words + first;
    for (uint64_t i = 0; i < keys.count; i++)
        ck_assert(key_equals(names[i], keyed_key(keys.numbers[i])));
    ck_assert_ptr_null(names[keys.count].start);
}
