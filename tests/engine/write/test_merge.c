/* Delta files: each is one write, whole or nothing, to one table or to several. */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/log.h"
#include "daemon/engine/lane.h"
#include "daemon/store/write/overlay.h"
#include "tests/support/engine/disk_spy.h"
#include "tests/support/engine/keyed.h"
#include "tests/support/engine/oracle.h"
#include "tests/support/engine/watch.h"
#include "tests/support/kernels/device.h"

enum {
    DIM = 16,
    SMALL = 60,
    LARGE = 24000, /* whose deltas have a file in the log, and an overlay */
    MOST_TENSORS = 400,
};

/* A table that has had the deltas of so many rounds. Each deletes a third of the numbers and writes
 * the others, but for every tenth, which only the first writes. Odd rounds have tags and prices. */
struct plain {
    char name[16]; /* "m/" and its stem */
    uint64_t size;
    bool sparse;
    unsigned round;
};

static struct files_tensor tensors[MOST_TENSORS];
static size_t tensor_total;

static int64_t id_of(const struct plain *plain, uint64_t number)
{
    return plain->sparse ? (int64_t)number * 7919 - 50000 : (int64_t)number;
}

static bool is_left_alone(uint64_t number, unsigned round)
{
    return number % 10 == 0 && round > 1;
}

/* The round that wrote it last; 0 if it is deleted. */
static unsigned writer_of(uint64_t number, unsigned round)
{
    round = is_left_alone(number, round) ? 1 : round;
    return (number + round) % 3 == 0 ? 0 : round;
}

static unsigned tagger_of(uint64_t number, unsigned round)
{
    const unsigned writer = writer_of(number, round);
    return writer % 2 || writer == 0 ? writer : writer_of(number, writer - 1);
}

static float value_of(uint64_t number, unsigned writer)
{
    return writer ? (float)(number % 7 + writer * UINT64_C(8)) : 0;
}

static void add_tensor(const char *stem, const char *name, const char *dtype, uint64_t rows,
                       uint64_t dim, const void *data)
{
    char *whole = fixture_alloc(64, 1);
    snprintf(whole, 64, "%s%s%s", stem, stem[0] ? "." : "", name);
    tensors[tensor_total++] =
        (struct files_tensor){whole, dtype, dim ? 2 : 1, {rows, dim}, data, false};
}

static void add_delta(const struct plain *plain, const char *stem, unsigned round)
{
    int64_t *ids = fixture_alloc(plain->size, sizeof *ids);
    int64_t *deleted = fixture_alloc(plain->size, sizeof *deleted);
    int64_t *tags = fixture_alloc(plain->size, sizeof *tags);
    float *rows = fixture_alloc(plain->size * DIM, sizeof *rows);
    uint64_t count = 0, deleted_count = 0;
    for (uint64_t number = plain->size; number-- > 0;) {
        if (is_left_alone(number, round))
            continue;
        if (!writer_of(number, round)) {
            deleted[deleted_count++] = id_of(plain, number);
            continue;
        }
        for (int column = 0; column < DIM; column++)
            rows[count * DIM + column] = value_of(number, round);
        tags[count] = round;
        ids[count++] = id_of(plain, number);
    }
    deleted[deleted_count++] = deleted[0];
    add_tensor(stem, "ids", "I64", count, 0, ids);
    add_tensor(stem, "rows", "F32", count, DIM, rows);
    add_tensor(stem, "deleted", "I64", deleted_count, 0, deleted);
    if (round % 2) {
        add_tensor(stem, "tags", "I64", count, 0, tags);
        add_tensor(stem, "price", "I64", count, 0, tags);
    }
}

/* Of the tensors that have been added. */
static struct request *merge_of(const char *table)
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

static struct request *next_merge(const struct plain *plains, size_t count)
{
    for (size_t i = 0; i < count; i++)
        add_delta(&plains[i], count > 1 ? plains[i].name + 2 : "", plains[i].round + 1);
    return merge_of(count > 1 ? "m" : plains->name);
}

static void advance(struct plain *plains, size_t count)
{
    for (size_t i = 0; i < count; i++)
        plains[i].round++;
}

static void merge_next(struct plain *plains, size_t count)
{
    struct request *merge = next_merge(plains, count);
    FIXTURE_OK(merge);
    advance(plains, count);
}

static void create(const struct plain *plain, struct table_options options)
{
    struct request request = {.kind = REQUEST_CREATE,
                              .args.create = {.table = plain->name,
                                              .dim = DIM,
                                              .rows = {!plain->sparse, plain->size},
                                              .sparse = plain->sparse,
                                              .options = options,
                                              .attributes = "brand:string,price:int"}};
    FIXTURE_OK(&request);
}

static struct tensor all_ids(const struct plain *plain)
{
    int64_t *ids = fixture_alloc(plain->size, sizeof *ids);
    for (uint64_t number = 0; number < plain->size; number++)
        ids[number] = id_of(plain, number);
    return vector_of(DTYPE_INT64, ids, plain->size);
}

static bool has_rows_of(const float *rows, uint64_t count, unsigned round)
{
    for (uint64_t i = 0; i < count * DIM; i++)
        if (rows[i] != value_of(i / DIM, writer_of(i / DIM, round)))
            return false;
    return true;
}

static struct request search_of(const struct plain *plain)
{
    static const float query[DIM] = {1};
    return (struct request){.kind = REQUEST_TOPK,
                            .args.topk = {.table.name = plain->name,
                                          .k = 1,
                                          .queries = vector_of(DTYPE_FLOAT32, query, DIM)}};
}

static bool is_best_of(const struct plain *plain, const struct request *search, unsigned round)
{
    uint64_t best = 6;
    while (writer_of(best, round) != round)
        best += 7;
    return *(const int64_t *)search->result.topk.ids.data == id_of(plain, best) &&
           *(const float *)search->result.topk.scores.data == value_of(best, round);
}

static void check(const struct plain *plain)
{
    const struct feature_args feature = {.table.name = plain->name, .ids = all_ids(plain)};
    struct request lookup = {.kind = REQUEST_LOOKUP,
                             .args.lookup = {.features = &feature, .feature_count = 1}};
    struct request get = {.kind = REQUEST_GET, .args.get = {feature.table, feature.ids}};
    struct request search = search_of(plain);
    FIXTURE_OK(&lookup);
    FIXTURE_OK(&get);
    FIXTURE_OK(&search);
    ck_assert(has_rows_of(lookup.result.lookup.outputs[0].data, plain->size, plain->round));
    ck_assert(is_best_of(plain, &search, plain->round));
    const struct get_result *got = &get.result.get;
    for (uint64_t number = 0; number < plain->size; number++) {
        const unsigned tagger = tagger_of(number, plain->round);
        if (got->found[number] != (writer_of(number, plain->round) != 0) ||
            tensor_integer(&got->tags, number) != tagger || got->attributes[0].present[number] ||
            got->attributes[1].present[number] != (tagger != 0) ||
            ((const int64_t *)got->attributes[1].data)[number] != tagger)
            ck_abort_msg("number %d is wrong after round %u", (int)number, plain->round);
    }
}

static struct engine_config config_of(const char *state)
{
    struct engine_config config = oracle_config(state);
    config.state.checkpoint_after = UINT64_C(1) << 40;
    return config;
}

/* With far fewer rows in memory than any delta has. */
static struct table_options on_disk_if(bool on_disk)
{
    return (struct table_options){.host_rows = {on_disk, 10}};
}

START_TEST(each_delta_is_one_version_and_stays)
{
    struct plain plain = {"m/items", _i & 1 ? LARGE : SMALL, .sparse = _i & 2};
    oracle_restart(config_of("state"));
    create(&plain, _i & 8   ? on_disk_if(true)
                   : _i & 4 ? (struct table_options){.cache_rows = given(40),
                                                     .row_type = given(ROW_FLOAT16)}
                            : (struct table_options){.search_copy = given(SEARCH_COPY_INT8)});
    while (plain.round < 3) {
        struct request *merge = next_merge(&plain, 1);
        FIXTURE_OK(merge);
        ck_assert_uint_eq(merge->result.write.version, ++plain.round + 1);
        check(&plain);
    }
    files_remove("delta");
    oracle_restart(config_of("state"));
    ck_assert_uint_eq(fixture_table(plain.name).version, 4);
    check(&plain);
}
END_TEST

static void add_keys(const char *stem, const char *name, struct key_numbers keys)
{
    char *text = fixture_alloc(keys.count, LIMIT_KEY_BYTES + 1);
    size_t bytes = 0;
    for (uint64_t i = 0; i < keys.count; i++) {
        const struct slice key = keyed_key(keys.numbers[i]);
        memcpy(text + bytes, key.start, slice_length(key));
        bytes += slice_length(key) + 1;
    }
    add_tensor(stem, name, "U8", bytes, 0, text);
}

static void add_keyed_delta(struct keyed *model, const char *stem, struct key_numbers written,
                            float value, struct key_numbers deleted)
{
    add_keys(stem, "deleted", deleted);
    keyed_delete(model, deleted);
    if (written.count > 0) {
        add_keys(stem, "keys", written);
        add_tensor(stem, "rows", "F32", written.count, 2,
                   keyed_set(model, written, value)->args.write.values.data);
    }
}

static struct request *keyed_merge(struct keyed *model, struct key_numbers written, float value,
                                   struct key_numbers deleted)
{
    add_keyed_delta(model, "", written, value, deleted);
    return merge_of(model->name);
}

START_TEST(string_keys_come_and_go_even_if_they_collide)
{
    static struct keyed model = {"words", .count = 20};
    oracle_restart(config_of("state"));
    keyed_create(&model, (struct table_options){0});
    keyed_run(keyed_merge(&model, KEYS(0, 1, 2, 6, 7, 8, 12), 1, KEYS(3, 13)));
    keyed_run(keyed_merge(&model, KEYS(4, 1, 3, 14), 2, KEYS(0, 6, 0, 5)));
    keyed_check(&model);
    keyed_run(keyed_merge(&model, keyed_range(0, 0), 0, KEYS(7, 1)));
    struct request snapshot = {.kind = REQUEST_SNAPSHOT,
                               .args.snapshot = {.table.name = "words", .path = "snapshot"}};
    FIXTURE_OK(&snapshot);
    keyed_run(keyed_delete(&model, KEYS(2, 4, 12)));
    struct request back = {.kind = REQUEST_LOAD,
                           .args.load = {.table = "words", .file.path = "snapshot", .merge = true}};
    FIXTURE_OK(&back);
    keyed_set(&model, KEYS(2, 12), 1);
    keyed_set(&model, KEYS(4), 2);
    keyed_check(&model);
    oracle_restart(config_of("state"));
    keyed_check(&model);
    struct keyed spoilt = model;
    fixture_refused(keyed_merge(&spoilt, KEYS(12), 5, KEYS(12)), STATUS_BAD_FILE, "both deletes");
    add_tensor("", "deleted", "I64", 1, 0, &(int64_t){1});
    fixture_refused(merge_of("words"), STATUS_BAD_FILE, "is U8");
    keyed_check(&model);
}
END_TEST

static const struct misfit {
    int64_t ids[2];
    int64_t deleted;
    uint64_t dim;
    float value;
    const char *ids_name;
    const char *extra;
    enum status_code code;
    const char *words;
} misfits[] = {
    {{1, SMALL}, 0, DIM, 1, "ids", NULL, STATUS_OUT_OF_BOUNDS, "ids[1] is 60"},
    {{1, -1}, 0, DIM, 1, "ids", NULL, STATUS_OUT_OF_BOUNDS, "padding"},
    {{1, 2}, -7, DIM, 1, "ids", NULL, STATUS_OUT_OF_BOUNDS, "deleted[0] is -7"},
    {{2, 2}, 0, DIM, 1, "ids", NULL, STATUS_BAD_FILE, "rows 0 and 1 both have id 2"},
    {{1, 2}, 2, DIM, 1, "ids", NULL, STATUS_BAD_FILE, "in row 1, writes id 2"},
    {{1, 2}, 0, DIM - 1, 1, "ids", NULL, STATUS_BAD_REQUEST, "have 15 values"},
    {{1, 2}, 0, DIM, 1e9F, "ids", NULL, STATUS_BAD_REQUEST, "rows[1][3] is 1e+09"},
    {{1, 2}, 0, DIM, 1, "tags", NULL, STATUS_BAD_FILE, "needs an id for each row"},
    {{1, 2}, 0, DIM, 1, "ids", "prize", STATUS_BAD_REQUEST, "tensor \"prize\" is none of"},
    {{1, 2}, 0, DIM, 1, "ids", "brand", STATUS_BAD_FILE, "attribute \"brand\""},
};

START_TEST(a_delta_that_does_not_fit_changes_no_table)
{
    struct plain plains[] = {{"m/a", SMALL, .sparse = true}, {"m/b", .size = SMALL}};
    oracle_restart(config_of(_i ? "state" : NULL));
    for (int i = 0; i < 2; i++)
        create(&plains[i], (struct table_options){.row_type = given(ROW_FLOAT16)});
    merge_next(plains, 2);
    for (size_t i = 0; i < 2 * sizeof misfits / sizeof *misfits; i++) {
        const struct misfit *misfit = &misfits[i / 2];
        const char *stem = i % 2 ? "b" : "";
        const float rows[2 * DIM] = {[DIM + 3] = misfit->value};
        if (i % 2)
            add_delta(&plains[0], "a", 2);
        add_tensor(stem, misfit->ids_name, "I64", 2, 0, misfit->ids);
        add_tensor(stem, "rows", "F32", 2, misfit->dim, rows);
        add_tensor(stem, "deleted", "I64", 1, 0, &misfit->deleted);
        if (misfit->extra)
            add_tensor(stem, misfit->extra, "I64", 2, 0, misfit->ids);
        fixture_refused(merge_of(i % 2 ? "m" : "m/b"), misfit->code, misfit->words);
    }
    add_delta(&plains[0], "a", 2);
    add_delta(&plains[1], "c", 2);
    fixture_refused(merge_of("m"), STATUS_NOT_FOUND, "m/c");
    add_delta(&plains[0], "a", 2);
    add_tensor("b", "rows", "F32", 1, DIM, (float[DIM]){0});
    fixture_refused(merge_of("m"), STATUS_BAD_FILE, "\"b.rows\" belongs to no table's delta");
    for (int i = 0; i < 2; i++) {
        ck_assert_uint_eq(fixture_table(plains[i].name).version, 2);
        check(&plains[i]);
    }
    merge_next(plains, 2);
    check(&plains[0]);
}
END_TEST

START_TEST(arguments_that_do_not_go_with_it_are_refused)
{
    struct plain plain = {"m/a", .size = SMALL};
    oracle_restart(config_of(NULL));
    create(&plain, (struct table_options){0});
    struct request *merge = next_merge(&plain, 1);
    struct load_args *args = &merge->args.load;
    const struct load_args sound = *args;
#define REFUSED(change, code, words)                                                               \
    (*args = sound, args->change, fixture_refused(merge, code, words))
    REFUSED(replace = true, STATUS_BAD_REQUEST, "neither replace");
    REFUSED(options.row_type = given(ROW_FLOAT32), STATUS_BAD_REQUEST, "neither replace");
    REFUSED(options.remote = true, STATUS_BAD_REQUEST, "remote tables");
    REFUSED(if_generation = given(99), STATUS_CONFLICT, "if_generation");
    REFUSED(table = "other", STATUS_NOT_FOUND, "other");
    REFUSED(source = "s", STATUS_BAD_REQUEST, "position");
    REFUSED(file.path = "..", STATUS_DENIED, "data root");
    REFUSED(file.attributes = "price:float", STATUS_BAD_REQUEST, "\"price\" (float)");
    ck_assert_uint_eq(fixture_table("m/a").version, 1);
}
END_TEST

static struct request *at(struct request *merge, uint64_t position)
{
    merge->args.load.source = "trainer";
    merge->args.load.position = given(position);
    return merge;
}

START_TEST(each_table_takes_a_position_once)
{
    struct plain plains[] = {{"m/a", .size = SMALL}, {"m/b", SMALL, .sparse = true}};
    oracle_restart(config_of("state"));
    for (int i = 0; i < 2; i++)
        create(&plains[i], (struct table_options){0});
    struct request *first = at(next_merge(plains, 1), 5);
    FIXTURE_OK(first);
    ck_assert(!first->result.write.repeated);
    plains[0].round++;
    oracle_restart(config_of("state"));
    files_remove("delta");
    first->session = NULL;
    FIXTURE_OK(first);
    ck_assert(first->result.write.repeated);
    struct request *both = at(next_merge(plains, 2), 5);
    both->args.load.if_position = given(4);
    fixture_refused(both, STATUS_CONFLICT, "m/b");
    both->args.load.if_position.given = false;
    FIXTURE_OK(both);
    ck_assert(!both->result.write.repeated);
    for (int i = 0; i < 2; i++) {
        const struct write_result *result = &both->result.write;
        ck_assert_int_eq(result->repeats[i], strcmp(result->tables[i].name, "m/a") == 0);
        ck_assert_uint_eq(result->tables[i].version, 2);
    }
    plains[1].round++;
    FIXTURE_OK(both);
    ck_assert(both->result.write.repeated);
    for (int i = 0; i < 2; i++)
        check(&plains[i]);
}
END_TEST

START_TEST(more_tables_than_a_group_has_writes_apply_together)
{
    struct plain plains[70];
    const int count = suite_is_small() ? 16 : 70; /* ThreadSanitizer follows only 64 held locks. */
    oracle_restart(config_of("state"));
    for (int i = 0; i < count; i++) {
        plains[i] = (struct plain){.size = SMALL, .sparse = i % 2};
        snprintf(plains[i].name, sizeof plains[i].name, i % 2 ? "m/%d.x" : "m/%d", i / 2);
        create(&plains[i], on_disk_if(i % 7 == 3));
    }
    merge_next(plains, (size_t)count);
    oracle_restart(config_of("state"));
    for (int i = 0; i < count; i++)
        check(&plains[i]);
}
END_TEST

START_TEST(many_small_deltas_do_not_overfill_the_gpus_scratch)
{
    struct plain plains[12];
    struct engine_config config = config_of(NULL);
    config.gpu_memory = UINT64_C(4) << 20;
    oracle_restart(config);
    for (int i = 0; i < 12; i++) {
        plains[i] = (struct plain){.size = 3000, .sparse = i % 2};
        snprintf(plains[i].name, sizeof plains[i].name, "m/%d", i);
        create(&plains[i], (struct table_options){.cache_rows = given(128)});
    }
    const struct scratch *scratch = engine_context(fixture_engine())->store->scratch;
    ck_assert_uint_lt(scratch->device_bytes, sizeof(float) * DIM * 12 * 2000);
    merge_next(plains, 12);
    ck_assert_uint_eq(scratch->spill_limit.next_ns, 0);
    for (int i = 0; i < 12; i++)
        check(&plains[i]);
}
END_TEST

/* Returns the round that both have got to. */
static unsigned check_together(struct plain plains[2])
{
    const uint64_t version = fixture_table(plains[0].name).version;
    ck_assert_uint_eq(fixture_table(plains[1].name).version, version);
    for (int i = 0; i < 2; i++) {
        plains[i].round = (unsigned)version - 1;
        check(&plains[i]);
    }
    return plains->round;
}

START_TEST(a_model_gets_all_its_deltas_or_none_whichever_call_fails)
{
    const int error = _i % 3 == 2 ? ENOMEM : EIO;
    const int step = (error == ENOMEM ? 3 : 1) * (suite_is_small() ? 7 : 1);
    int after = 0;
    log_set_level(LOG_LEVEL_ERROR);
    for (bool failed = true; failed; after += step) {
        struct plain plains[] = {{"m/a", .size = error == EIO ? LARGE : SMALL},
                                 {"m/b", SMALL, .sparse = true}};
        disk_spy_start(files_make_folder("disk"));
        oracle_restart(config_of("disk/state"));
        for (int i = 0; i < 2; i++)
            create(&plains[i], on_disk_if(_i >= 3 && (i == 1 || _i != 4)));
        merge_next(plains, 2);
        struct request *merge = next_merge(plains, 2);
        disk_spy_fail((struct fault){after, error, .lasting = true, .late = _i % 3 == 1});
        const enum status_code code = fixture_run(merge);
        failed = disk_spy_heal() && code != STATUS_OK;
        ck_assert_msg(!failed || code == (error == EIO ? STATUS_UNAVAILABLE : STATUS_OUT_OF_MEMORY),
                      "%s", merge->status.message);
        ck_assert_uint_eq(check_together(plains), failed ? 1 : 2);
        disk_spy_cut_power(files_path("cut"));
        fixture_close();
        disk_spy_stop();
        oracle_restart(config_of("cut/state"));
        ck_assert(check_together(plains) == 2 || failed);
        fixture_close();
        fixture_forget();
        files_remove("disk");
        files_remove("cut");
    }
    ck_assert_int_gt(after, 8);
}
END_TEST

struct reader {
    struct engine *engine;
    const struct plain *plains;
    struct feature_args features[2];
    _Atomic bool stops;
    _Atomic unsigned reads;
    unsigned faults;
    pthread_t thread;
};

static void *look_up(void *context)
{
    struct reader *reader = context;
    for (; !reader->stops; reader->reads++) {
        struct request lookup = {.kind = REQUEST_LOOKUP,
                                 .args.lookup = {.features = reader->features, .feature_count = 2}};
        const struct lookup_result *result = &lookup.result.lookup;
        bool right = engine_run(reader->engine, &lookup) == STATUS_OK;
        for (int i = 0; i < 2 && right; i++)
            right = result->versions[i] == result->versions[0] &&
                    has_rows_of(result->outputs[i].data, reader->features[i].ids.shape[0],
                                (unsigned)result->versions[0] - 1);
        reader->faults += !right;
        arena_clear(&lookup.arena);
    }
    return NULL;
}

static void *search(void *context)
{
    struct reader *reader = context;
    for (; !reader->stops; reader->reads++) {
        const struct plain *plain = &reader->plains[reader->reads % 2];
        struct request request = search_of(plain);
        reader->faults += engine_run(reader->engine, &request) != STATUS_OK ||
                          !is_best_of(plain, &request, (unsigned)request.result.topk.version - 1);
        arena_clear(&request.arena);
    }
    return NULL;
}

/* The snapshot is taken beside a merge, and so has the round that its version tells. */
static void merge_beside_snapshot(struct plain plains[2])
{
    struct request *merge = next_merge(plains, 2);
    struct request snapshot = {
        .kind = REQUEST_SNAPSHOT,
        .args.snapshot = {.table.name = plains[1].name, .path = "snapshot", .replace = true}};
    fixture_submit(&snapshot);
    FIXTURE_OK(merge);
    ASSERT_OK(fixture_await(&snapshot), &snapshot.status);
    advance(plains, 2);
    const struct plain copy = {"copy", LARGE, true, (unsigned)snapshot.result.write.version - 1};
    struct request load = {
        .kind = REQUEST_LOAD,
        .args.load = {.table = "copy", .file.path = "snapshot", .replace = true}};
    FIXTURE_OK(&load);
    check(&copy);
}

START_TEST(readers_see_all_of_a_models_delta_or_none)
{
    struct plain plains[] = {{"m/a", .size = LARGE}, {"m/b", LARGE, .sparse = true}};
    struct engine_config config = config_of(_i >= 3 ? "state" : NULL);
    struct reader readers[2];
    config.route = _i % 3 == 2 ? ROUTE_CPU : ROUTE_GPU;
    oracle_restart(config);
    create(&plains[0],
           (struct table_options){.cache_rows = {_i % 3 == 1, 500}, .host_rows = {_i == 4, 100}});
    create(&plains[1], on_disk_if(_i >= 3));
    merge_next(plains, 2);
    for (int i = 0; i < 2; i++) {
        readers[i] = (struct reader){.engine = fixture_engine(), .plains = plains};
        for (int j = 0; j < 2; j++) {
            readers[i].features[j] =
                (struct feature_args){.table.name = plains[j].name, .ids = all_ids(&plains[j])};
            readers[i].features[j].ids.shape[0] = 300;
        }
        ck_assert(!pthread_create(&readers[i].thread, NULL, i ? search : look_up, &readers[i]));
    }
    while (plains->round < (suite_is_small() ? 3 : 5) || readers[0].reads < 20 ||
           readers[1].reads < 4)
        merge_beside_snapshot(plains);
    for (int i = 0; i < 2; i++) {
        readers[i].stops = true;
        pthread_join(readers[i].thread, NULL);
        ck_assert_uint_eq(readers[i].faults, 0);
    }
}
END_TEST

static struct table *table_of(const struct plain *plain)
{
    struct table *table;
    struct status status;
    ASSERT_OK(store_find(engine_context(fixture_engine())->store, OWNER_PUBLIC, plain->name,
                         (struct optional){0}, &table, &status),
              &status);
    table_release(table);
    return table;
}

static struct request *lookup_of(const struct plain *plain, struct tensor ids)
{
    struct feature_args *feature = fixture_alloc(1, sizeof *feature);
    struct request *lookup = fixture_alloc(1, sizeof *lookup);
    *feature = (struct feature_args){.table.name = plain->name, .ids = ids};
    lookup->kind = REQUEST_LOOKUP;
    lookup->args.lookup = (struct lookup_args){.features = feature, .feature_count = 1};
    return lookup;
}

static void check_first_rows(const struct plain *plain, const struct request *lookup,
                             uint64_t count, float fallback)
{
    ck_assert_uint_eq(lookup->result.lookup.versions[0], plain->round + 1);
    const float *rows = lookup->result.lookup.outputs[0].data;
    for (uint64_t i = 0; i < count * DIM; i++) {
        const unsigned writer = writer_of(i / DIM, plain->round);
        if (rows[i] != (writer ? value_of(i / DIM, writer) : fallback))
            ck_abort_msg("number %d has %g", (int)(i / DIM), rows[i]);
    }
}

/* Each id becomes a bag of its own. */
static void pool_alone(struct feature_args *feature)
{
    int32_t *lengths = fixture_alloc(feature->ids.shape[0], sizeof *lengths);
    for (uint64_t i = 0; i < feature->ids.shape[0]; i++)
        lengths[i] = 1;
    feature->lengths = vector_of(DTYPE_INT32, lengths, feature->ids.shape[0]);
    feature->pooling = POOLING_SUM;
}

/* Plain and pooled, and on every device unless the ids lie on one. */
static void expect_first_rows(const struct plain *plain, struct tensor ids, float fallback)
{
    const uint32_t devices = engine_context(fixture_engine())->store->device_count;
    for (uint32_t i = 0; i < 2 * (ids.memory == MEMORY_DEVICE ? 1 : devices); i++) {
        struct request *lookup = lookup_of(plain, ids);
        lookup->device = (struct optional){ids.memory != MEMORY_DEVICE, i / 2};
        if (i % 2)
            pool_alone((struct feature_args *)lookup->args.lookup.features);
        FIXTURE_OK(lookup);
        check_first_rows(plain, lookup, ids.shape[0], fallback);
    }
}

enum room {
    ROOM_FOR_ALL,
    ROOM_FOR_THE_INDEX,
    ROOM_FOR_NOTHING,
};

/* Takes so much of the first device's scratch that only this of a large delta's overlay fits. */
static struct lease leave_room(enum room room)
{
    struct lease lease = {.scratch = engine_context(fixture_engine())->store->scratch};
    const uint64_t left = room == ROOM_FOR_THE_INDEX ? 1 << 20 : 0;
    if (room != ROOM_FOR_ALL && !suite_backend()->shares_host_memory)
        ck_assert(lease_take_if_spare(&lease, lease.scratch->device_bytes / 4 * 3 - left));
    return lease;
}

static void expect_copies(const struct table_overlay *overlay, enum room room)
{
    ck_assert_int_eq(overlay->entries[0] != NULL, room != ROOM_FOR_NOTHING);
    ck_assert_int_eq(overlay->rows[0] != NULL, room == ROOM_FOR_ALL);
}

/* True during a short step in which it changes the GPU's index or bitmap. */
static bool excludes_lookups(struct table *table)
{
    pthread_rwlock_t *lock = &table->locks.each[TABLE_BRIEF];
    return pthread_rwlock_tryrdlock(lock) != 0 || pthread_rwlock_unlock(lock) != 0;
}

/* The merge is stopped before each of its copies to the GPU, where there is one. The fallback row
 * is one that it writes, deletes, or leaves alone. */
START_TEST(lookups_do_not_wait_for_a_large_delta_to_reach_the_gpu)
{
    struct plain plain = {"m/a", LARGE, .sparse = _i % 2};
    const uint64_t fallback = (const uint64_t[]){3, 1, 10}[_i / 2];
    const enum room room = (enum room)(_i % 3);
    unsigned stops = 0;
    watch_open(config_of(NULL));
    create(&plain, (struct table_options){.fallback_id = given((uint64_t)id_of(&plain, fallback))});
    merge_next(&plain, 1);
    struct table *table = table_of(&plain);
    struct lease taken = leave_room(room);
    struct tensor ids[2] = {all_ids(&plain)};
    ids[0].shape[0] = 300;
    ids[1] = ids[0];
    ids[1].memory = MEMORY_DEVICE;
    ids[1].data = device_upload(ids[0].data, tensor_bytes(ids));
    struct request *merge = next_merge(&plain, 1);
    const float value = value_of(fallback, writer_of(fallback, ++plain.round));
    const bool has_gpu = !suite_backend()->shares_host_memory;
    merge->session = engine_session_open(fixture_engine());
    has_gpu ? watch_stop_at(WATCH_COPY_ROWS, merge) : fixture_submit(merge);
    for (bool stopped = has_gpu; stopped; stopped = watch_step(merge))
        for (int i = 0; i < 2 && table->overlay && !excludes_lookups(table); i++, stops++) {
            expect_copies(table->overlay, room);
            expect_first_rows(&plain, ids[i], value);
        }
    ASSERT_OK(fixture_await(merge), &merge->status);
    engine_session_close(fixture_engine(), merge->session);
    lease_end(&taken);
    ck_assert_int_eq(stops >= 4, has_gpu);
    for (int i = 0; i < 2; i++)
        expect_first_rows(&plain, ids[i], value);
    device_release();
}
END_TEST

/* The other table's delta makes the write large. The first six keys have the same hash. */
START_TEST(lookups_by_string_keys_do_not_wait_for_a_large_delta)
{
    static struct keyed model;
    struct plain plains[] = {{"m/a", .size = LARGE}, {.name = "m/words"}};
    const bool has_gpu = !suite_backend()->shares_host_memory;
    unsigned stops = 0;
    model = (struct keyed){"m/words", .count = 20};
    watch_open(config_of(NULL));
    create(&plains[0], (struct table_options){0});
    keyed_create(&model, (struct table_options){0});
    keyed_run(keyed_set(&model, KEYS(0, 1, 2, 3, 7, 12, 13, 15), 1));
    keyed_run(keyed_delete(&model, KEYS(15)));
    add_delta(&plains[0], "a", 1);
    add_keyed_delta(&model, "words", KEYS(1, 4, 6, 8, 12, 14), 2, KEYS(0, 3, 5, 13));
    struct request *merge = merge_of("m");
    struct table *table = table_of(&plains[1]);
    merge->session = engine_session_open(fixture_engine());
    has_gpu ? watch_stop_at(WATCH_COPY_ROWS, merge) : fixture_submit(merge);
    for (bool stopped = has_gpu; stopped; stopped = watch_step(merge)) {
        if (!table->overlay || excludes_lookups(table))
            continue;
        struct request *lookup = keyed_lookup(&model, REQUEST_LOOKUP);
        FIXTURE_OK(lookup);
        keyed_check_lookup(&model, lookup);
        stops++;
    }
    ASSERT_OK(fixture_await(merge), &merge->status);
    engine_session_close(fixture_engine(), merge->session);
    ck_assert_int_eq(stops > 0, has_gpu);
    keyed_check(&model);
}
END_TEST

/* Lets the merge take a step each time that the lookup waits for its turn at the caches. One that
 * waits for anything else makes the watch fail. */
static void run_between_patches(struct request *lookup, const struct request *merge)
{
    pthread_mutex_t *turnstile =
        &engine_context(fixture_engine())->store->devices->caches.next_to_probe;
    bool stopped = true;
    fixture_submit(lookup);
    while (stopped && fixture_place(lookup) == 0) {
        if (pthread_mutex_trylock(turnstile) == 0)
            pthread_mutex_unlock(turnstile);
        else
            stopped = watch_step(merge);
        usleep(200);
    }
    if (stopped)
        watch_release();
    ASSERT_OK(fixture_await(lookup), &lookup->status);
}

/* Half of the lookup's ids are in the cache, and are the last that the merge patches there. Or all
 * are, since it has a ticket from before the merge. */
START_TEST(lookups_of_a_cached_table_do_not_wait_for_a_large_delta)
{
    struct plain plain = {"m/a", LARGE, .sparse = _i % 2};
    watch_open(config_of(NULL));
    create(&plain, (struct table_options){.cache_rows = given(1000)});
    merge_next(&plain, 1);
    struct tensor ids = all_ids(&plain);
    ids.shape[0] = 150;
    expect_first_rows(&plain, ids, 0);
    ids.shape[0] = 300;
    const bool has_ticket = _i > 2;
    struct lease taken = leave_room((enum room)(_i % 3));
    struct request *merge = next_merge(&plain, 1);
    struct request *lookup = lookup_of(&plain, ids);
    lookup->device = given(0);
    struct request prefetch = {.kind = REQUEST_PREFETCH, .args = lookup->args, .device = given(0)};
    if (has_ticket) {
        FIXTURE_OK(&prefetch);
        *lookup = (struct request){.kind = REQUEST_LOOKUP,
                                   .args.lookup.ticket = prefetch.result.prefetch.ticket,
                                   .device = given(0)};
    }
    const uint64_t fetched = fixture_count(plain.name, COUNTER_FETCHED);
    plain.round++;
    merge->session = engine_session_open(fixture_engine());
    watch_stop_at(WATCH_PATCH, merge);
    run_between_patches(lookup, merge);
    check_first_rows(&plain, lookup, ids.shape[0], 0);
    ASSERT_OK(fixture_await(merge), &merge->status);
    /* Of the other half, those that the delta leaves alone and that have a row. */
    ck_assert_uint_eq(fixture_count(plain.name, COUNTER_FETCHED) - fetched, has_ticket ? 0 : 10);
    engine_session_close(fixture_engine(), merge->session);
    lease_end(&taken);
    expect_first_rows(&plain, ids, 0);
}
END_TEST

START_TEST(the_disk_is_not_kept_waiting_while_another_tables_delta_is_uploaded)
{
    struct plain plains[] = {{"m/a", .size = LARGE}, {"m/b", .size = SMALL}};
    struct status status;
    watch_open(config_of("state"));
    ASSERT_OK(engine_recover(fixture_engine(), &status), &status);
    create(&plains[0], (struct table_options){0});
    create(&plains[1], (struct table_options){.host_rows = given(8)});
    merge_next(plains, 2);
    struct request *merge = next_merge(plains, 2);
    struct request *lookup = lookup_of(&plains[1], all_ids(&plains[1]));
    merge->session = engine_session_open(fixture_engine());
    if (suite_backend()->shares_host_memory) {
        fixture_submit(merge);
    } else {
        watch_stop_at(WATCH_LARGE_COPY, merge);
        FIXTURE_OK(lookup);
        check_first_rows(&plains[1], lookup, SMALL, 0);
        watch_release();
    }
    ASSERT_OK(fixture_await(merge), &merge->status);
    engine_session_close(fixture_engine(), merge->session);
    advance(plains, 2);
    check(&plains[1]);
}
END_TEST

START_TEST(a_fallback_row_follows_a_large_delta)
{
    struct plain plain = {"m/a", LARGE, .sparse = true};
    const struct feature_args feature = {.table.name = "m/a",
                                         .ids = vector_of(DTYPE_INT64, &(int64_t){5}, 1)};
    struct request lookup = {.kind = REQUEST_LOOKUP,
                             .args.lookup = {.features = &feature, .feature_count = 1}};
    oracle_restart(config_of(NULL));
    create(&plain, (struct table_options){.fallback_id = given((uint64_t)id_of(&plain, 1))});
    while (plain.round < 3) {
        merge_next(&plain, 1);
        FIXTURE_OK(&lookup);
        ck_assert_float_eq(*(const float *)lookup.result.lookup.outputs[0].data,
                           value_of(1, writer_of(1, plain.round)));
    }
}
END_TEST

/* The old table's rows are too coarse for the deltas' values, which the new one must get whole. */
START_TEST(a_swap_carries_deltas_to_a_table_of_another_type)
{
    struct plain plain = {"m/a", SMALL, .sparse = _i};
    struct request snapshot = {.kind = REQUEST_SNAPSHOT,
                               .args.snapshot = {.table.name = "m/a", .path = "snapshot"}};
    struct request swap = {.kind = REQUEST_LOAD,
                           .args.load = {.table = "m/a",
                                         .file.path = "snapshot",
                                         .replace = true,
                                         .options.row_type = given(ROW_FLOAT32)}};
    struct status status;
    watch_open(config_of("state"));
    ASSERT_OK(engine_recover(fixture_engine(), &status), &status);
    create(&plain,
           (struct table_options){.cache_rows = given(128), .row_type = given(ROW_BFLOAT16)});
    merge_next(&plain, 1);
    check(&plain);
    FIXTURE_OK(&snapshot);
    watch_stop_at(WATCH_FILL, &swap);
    for (plain.round = 40; plain.round < 43;)
        merge_next(&plain, 1);
    files_remove("delta");
    watch_release();
    ASSERT_OK(fixture_await(&swap), &swap.status);
    check(&plain);
    oracle_restart(config_of("state"));
    check(&plain);
}
END_TEST

SUITE(merge)
{
    tcase_add_checked_fixture(tests, files_setup_in_memory, files_teardown);
    tcase_add_checked_fixture(tests, device_setup, device_teardown);
    watch_add_fixture(tests);
    tcase_add_loop_test(tests, each_delta_is_one_version_and_stays, 0, suite_is_small() ? 9 : 12);
    tcase_add_test(tests, string_keys_come_and_go_even_if_they_collide);
    tcase_add_loop_test(tests, a_delta_that_does_not_fit_changes_no_table, 0, 2);
    tcase_add_test(tests, arguments_that_do_not_go_with_it_are_refused);
    tcase_add_test(tests, each_table_takes_a_position_once);
    tcase_add_test(tests, more_tables_than_a_group_has_writes_apply_together);
    tcase_add_test(tests, many_small_deltas_do_not_overfill_the_gpus_scratch);
    tcase_add_loop_test(tests, a_model_gets_all_its_deltas_or_none_whichever_call_fails, 0,
                        suite_is_small() ? 3 : 6);
    tcase_add_loop_test(tests, readers_see_all_of_a_models_delta_or_none, 0, 6);
    tcase_add_loop_test(tests, lookups_do_not_wait_for_a_large_delta_to_reach_the_gpu, 0, 6);
    tcase_add_loop_test(tests, lookups_of_a_cached_table_do_not_wait_for_a_large_delta, 0, 5);
    tcase_add_test(tests, lookups_by_string_keys_do_not_wait_for_a_large_delta);
    tcase_add_test(tests, the_disk_is_not_kept_waiting_while_another_tables_delta_is_uploaded);
    tcase_add_test(tests, a_fallback_row_follows_a_large_delta);
    tcase_add_loop_test(tests, a_swap_carries_deltas_to_a_table_of_another_type, 0, 2);
}
