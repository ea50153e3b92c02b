#include "tests/support/engine/merged.h"

#include <stdio.h>
#include <string.h>

#include "tests/support/engine/watch.h"
#include "tests/support/kernels/device.h"

#define MOST_TENSORS 400

static struct files_tensor tensors[MOST_TENSORS];
static size_t tensor_total;

int64_t merged_id(const struct merged *plain, uint64_t number)
{
    return plain->sparse ? (int64_t)number * 7919 - 50000 : (int64_t)number;
}

static bool is_left_alone(uint64_t number, unsigned round)
{
    return number % 10 == 0 && round > 1;
}

unsigned merged_writer(uint64_t number, unsigned round)
{
    round = is_left_alone(number, round) ? 1 : round;
    return (number + round) % 3 == 0 ? 0 : round;
}

static unsigned tagger_of(uint64_t number, unsigned round)
{
    const unsigned writer = merged_writer(number, round);
    return writer % 2 || writer == 0 ? writer : merged_writer(number, writer - 1);
}

float merged_value(uint64_t number, unsigned writer)
{
    return writer ? (float)(number % 7 + writer * UINT64_C(8)) : 0;
}

void merged_add_tensor(const char *stem, const char *name, const char *dtype, uint64_t rows,
                       uint64_t dim, const void *data)
{
    char *whole = fixture_alloc(64, 1);
    snprintf(whole, 64, "%s%s%s", stem, stem[0] ? "." : "", name);
    tensors[tensor_total++] =
        (struct files_tensor){whole, dtype, dim ? 2 : 1, {rows, dim}, data, false};
}

void merged_add_delta(const struct merged *plain, const char *stem, unsigned round)
{
    int64_t *ids = fixture_alloc(plain->size, sizeof *ids);
    int64_t *deleted = fixture_alloc(plain->size, sizeof *deleted);
    int64_t *tags = fixture_alloc(plain->size, sizeof *tags);
    float *rows = fixture_alloc(plain->size * MERGED_DIM, sizeof *rows);
    uint64_t count = 0, deleted_count = 0;
    for (uint64_t number = plain->size; number-- > 0;) {
        if (is_left_alone(number, round))
            continue;
        if (!merged_writer(number, round)) {
            deleted[deleted_count++] = merged_id(plain, number);
            continue;
        }
        for (int column = 0; column < MERGED_DIM; column++)
            rows[count * MERGED_DIM + column] = merged_value(number, round);
        tags[count] = round;
        ids[count++] = merged_id(plain, number);
    }
    deleted[deleted_count++] = deleted[0];
    merged_add_tensor(stem, "ids", "I64", count, 0, ids);
    merged_add_tensor(stem, "rows", "F32", count, MERGED_DIM, rows);
    merged_add_tensor(stem, "deleted", "I64", deleted_count, 0, deleted);
    if (round % 2) {
        merged_add_tensor(stem, "tags", "I64", count, 0, tags);
        merged_add_tensor(stem, "price", "I64", count, 0, tags);
    }
}

struct request *merged_request(const char *table)
{
    struct request *request = fixture_alloc(1, sizeof *request);
    request->kind = REQUEST_LOAD;
    request->args.load =
        (struct load_args){.table = table,
                           .file.path = files_write_safetensors("delta", tensors, tensor_total),
                           .merge = true,
                           .all = strcmp(table, "m") == 0};
    tensor_total = 0;
    return request;
}

struct request *merged_plan_next(const struct merged *plains, size_t count)
{
    for (size_t i = 0; i < count; i++)
        merged_add_delta(&plains[i], count > 1 ? plains[i].name + 2 : "", plains[i].round + 1);
    return merged_request(count > 1 ? "m" : plains->name);
}

void merged_advance(struct merged *plains, size_t count)
{
    for (size_t i = 0; i < count; i++)
        plains[i].round++;
}

void merged_run_next(struct merged *plains, size_t count)
{
    struct request *merge = merged_plan_next(plains, count);
    FIXTURE_OK(merge);
    merged_advance(plains, count);
}

void merged_create(const struct merged *plain, struct table_options options)
{
    struct request request = {.kind = REQUEST_CREATE,
                              .args.create = {.table = plain->name,
                                              .dim = MERGED_DIM,
                                              .rows = {!plain->sparse, plain->size},
                                              .sparse = plain->sparse,
                                              .options = options,
                                              .attributes = "brand:string,price:int"}};
    FIXTURE_OK(&request);
}

struct tensor merged_ids(const struct merged *plain)
{
    int64_t *ids = fixture_alloc(plain->size, sizeof *ids);
    for (uint64_t number = 0; number < plain->size; number++)
        ids[number] = merged_id(plain, number);
    return vector_of(DTYPE_INT64, ids, plain->size);
}

bool merged_has_rows(const float *rows, uint64_t count, unsigned round)
{
    for (uint64_t i = 0; i < count * MERGED_DIM; i++)
        if (rows[i] != merged_value(i / MERGED_DIM, merged_writer(i / MERGED_DIM, round)))
            return false;
    return true;
}

struct request merged_search(const struct merged *plain)
{
    static const float query[MERGED_DIM] = {1};
    return (struct request){.kind = REQUEST_TOPK,
                            .args.topk = {.table.name = plain->name,
                                          .k = 1,
                                          .queries = vector_of(DTYPE_FLOAT32, query, MERGED_DIM)}};
}

bool merged_is_best(const struct merged *plain, const struct request *search, unsigned round)
{
    uint64_t best = 6;
    while (merged_writer(best, round) != round)
        best += 7;
    return *(const int64_t *)search->result.topk.ids.data == merged_id(plain, best) &&
           *(const float *)search->result.topk.scores.data == merged_value(best, round);
}

void merged_check(const struct merged *plain)
{
    const struct feature_args feature = {.table.name = plain->name, .ids = merged_ids(plain)};
    struct request lookup = {.kind = REQUEST_LOOKUP,
                             .args.lookup = {.features = &feature, .feature_count = 1}};
    struct request get = {.kind = REQUEST_GET, .args.get = {feature.table, feature.ids}};
    struct request search = merged_search(plain);
    FIXTURE_OK(&lookup);
    FIXTURE_OK(&get);
    FIXTURE_OK(&search);
    ck_assert(merged_has_rows(lookup.result.lookup.outputs[0].data, plain->size, plain->round));
    ck_assert(merged_is_best(plain, &search, plain->round));
    const struct get_result *got = &get.result.get;
    for (uint64_t number = 0; number < plain->size; number++) {
        const unsigned tagger = tagger_of(number, plain->round);
        if (got->found[number] != (merged_writer(number, plain->round) != 0) ||
            tensor_integer(&got->tags, number) != tagger || got->attributes[0].present[number] ||
            got->attributes[1].present[number] != (tagger != 0) ||
            ((const int64_t *)got->attributes[1].data)[number] != tagger)
            ck_abort_msg("number %d is wrong after round %u", (int)number, plain->round);
    }
}

struct engine_config merged_config(const char *state)
{
    struct engine_config config = oracle_config(state);
    config.state.checkpoint_after = UINT64_C(1) << 40;
    return config;
}

struct table_options merged_on_disk_if(bool on_disk)
{
    return (struct table_options){.host_rows = {on_disk, 10}};
}

static void add_keys(const char *stem, const char *name, struct key_numbers keys)
{
    char *text = fixture_alloc(keys.count, LIMIT_KEY_BYTES + 1);
    size_t bytes = 0;
    for (uint64_t i = 0; i < keys.count; i++) {
        const struct slice key = keyed_key(keys.numbers[i]);
        memcpy(text + bytes, key.start, slice_length(key));
        bytes += slice_length(key) + 1;
    }
    merged_add_tensor(stem, name, "U8", bytes, 0, text);
}

void merged_add_keyed_delta(struct keyed *model, const char *stem, struct key_numbers written,
                            float value, struct key_numbers deleted)
{
    add_keys(stem, "deleted", deleted);
    keyed_delete(model, deleted);
    if (written.count > 0) {
        add_keys(stem, "keys", written);
        merged_add_tensor(stem, "rows", "F32", written.count, 2,
                          keyed_set(model, written, value)->args.write.values.data);
    }
}

void merged_add_fixtures(TCase *tests)
{
    tcase_add_checked_fixture(tests, files_setup_in_memory, files_teardown);
    tcase_add_checked_fixture(tests, device_setup, device_teardown);
    watch_add_fixture(tests);
}
