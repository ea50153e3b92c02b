/* A lookup of a table on disk that has long had no miss takes three steps: it gathers, asks for
 * what it has missed, and gets that. Here writes come between them. */
#include <stdio.h>
#include <unistd.h>

#include "daemon/engine/context.h"
#include "daemon/store/backing/backing.h"
#include "tests/support/engine/disk_spy.h"
#include "tests/support/engine/inspect.h"
#include "tests/support/engine/keyed.h"
#include "tests/support/engine/model.h"
#include "tests/support/engine/oracle.h"

enum {
    ROWS = 40,
    TABLES = 3,
};

static struct keyed items;
static struct table *gate;
static struct request *at_gate;

static struct table_options on_disk(uint64_t host_rows, bool cached)
{
    return (struct table_options){.host_rows = given(host_rows), .cache_rows = {cached, 32}};
}

static struct engine_config config_of(bool on_host)
{
    struct engine_config config = oracle_config("state");
    config.route = on_host ? ROUTE_CPU : ROUTE_GPU;
    return config;
}

static void submit_and_gather(struct request *lookup, const char *table)
{
    const uint64_t before = fixture_count(table, COUNTER_IDS);
    fixture_submit(lookup);
    while (fixture_count(table, COUNTER_IDS) == before)
        usleep(100);
}

static void forget_misses(void)
{
    const struct store *store = engine_context(fixture_engine())->store;
    for (size_t i = 0; i < store->table_count; i++)
        if (store->tables[i]->held)
            store->tables[i]->held->backing->host_cache.calm_ids = UINT64_MAX;
}

/* Until the gate opens, no lookup gets to ask, since their lane waits for another table's lock. */
static void gather_behind_gate(struct request *lookup, const char *table)
{
    struct status status;
    const struct model *model =
        model_create((struct model){"gate", 1, 1, .options = on_disk(1, 0)});
    ASSERT_OK(store_find(engine_context(fixture_engine())->store, OWNER_PUBLIC, "gate",
                         (struct optional){0}, &gate, &status),
              &status);
    forget_misses();
    table_write_lock_slow(gate->held);
    at_gate = model_request(REQUEST_LOOKUP, model_args(model, model_ids(model, 0, 1)));
    submit_and_gather(at_gate, "gate");
    submit_and_gather(lookup, table);
}

static void open_gate(struct request *lookup)
{
    ck_assert_uint_eq(fixture_place(lookup), 0);
    table_write_unlock_one(gate->held, TABLE_SLOW);
    table_release(gate);
    model_await(at_gate);
    ASSERT_OK(fixture_await(lookup), &lookup->status);
}

static struct request *ticket_for(struct request *prefetch)
{
    FIXTURE_OK(prefetch);
    return model_request(REQUEST_LOOKUP,
                         (struct lookup_args){.ticket = prefetch->result.prefetch.ticket});
}

/* Key 2 takes both the id and the row number of key 0. */
static void pass_id_on(void)
{
    keyed_run(keyed_delete(&items, KEYS(0)));
    keyed_run(keyed_set(&items, KEYS(2, 10), 2));
}

START_TEST(keys_are_found_again_when_their_rows_are_asked_for)
{
    oracle_restart(config_of(_i == 2));
    items = (struct keyed){.name = "items", .count = 12};
    keyed_create(&items, on_disk(2, _i % 2));
    keyed_run(keyed_set(&items, KEYS(0, 1, 9, 11), 1));
    struct request *lookup = _i > 2 ? ticket_for(keyed_lookup(&items, REQUEST_PREFETCH))
                                    : keyed_lookup(&items, REQUEST_LOOKUP);
    gather_behind_gate(lookup, "items");
    pass_id_on();
    open_gate(lookup);
    ck_assert_uint_eq(lookup->result.lookup.versions[0], fixture_table("items").version);
    keyed_check_lookup(&items, lookup);
    keyed_check(&items);
}
END_TEST

static void await_pins(uint64_t count)
{
    while (inspect_disk_pins(fixture_engine(), "items") < count || disk_spy_held() == 0)
        usleep(100);
}

/* The first lookup is in flight and the second in the queue, when the id changes hands. */
START_TEST(a_row_that_is_on_its_way_goes_only_to_its_own_key)
{
    static struct keyed before;
    struct engine_config config = config_of(false);
    config.state.checkpoint_after = 1;
    oracle_restart(config);
    items = (struct keyed){.name = "items", .count = 12};
    keyed_create(&items, on_disk(8, _i));
    keyed_run(keyed_set(&items, KEYS(0, 1, 9), 1));
    while (fixture_table("items").log_bytes > 0)
        usleep(1000);
    oracle_restart(config_of(false));
    before = items;
    struct request *lookups[3];
    disk_spy_hold_transfers(true);
    for (uint64_t i = 0; i < 3; i++) {
        if (i == 2)
            pass_id_on();
        fixture_submit(lookups[i] = keyed_lookup(&items, REQUEST_LOOKUP));
        await_pins(i + 1);
    }
    disk_spy_hold_transfers(false);
    for (int i = 0; i < 3; i++) {
        ASSERT_OK(fixture_await(lookups[i]), &lookups[i]->status);
        keyed_check_lookup(i < 2 ? &before : &items, lookups[i]);
    }
    keyed_check(&items);
}
END_TEST

static const char *const names[TABLES] = {"m/a", "m/b", "m/c"};

static int64_t *all_ids(void)
{
    int64_t *ids = fixture_alloc(ROWS, sizeof *ids);
    for (int i = 0; i < ROWS; i++)
        ids[i] = i;
    return ids;
}

/* Row i of each table becomes the version that this makes, times i. */
static void merge_all(void)
{
    const uint64_t version = fixture_table("m/a").version + 1;
    float rows[ROWS];
    for (uint64_t i = 0; i < ROWS; i++)
        rows[i] = (float)(version * i);
    struct files_tensor tensors[2 * TABLES];
    char tensor_names[2 * TABLES][16];
    for (int i = 0; i < 2 * TABLES; i++) {
        snprintf(tensor_names[i], 16, "%s.%s", names[i / 2] + 2, i % 2 ? "rows" : "ids");
        tensors[i] =
            i % 2 ? (struct files_tensor){tensor_names[i], "F32", 2, {ROWS, 1}, .data = rows}
                  : (struct files_tensor){tensor_names[i], "I64", 1, {ROWS}, .data = all_ids()};
    }
    files_write_safetensors("delta", tensors, (size_t)2 * TABLES);
    keyed_run(&(struct request){
        .kind = REQUEST_LOAD,
        .args.load = {.table = "m", .file.path = "delta", .all = true, .merge = true}});
}

static struct request *request_for_all(enum request_kind kind)
{
    struct feature_args *features = fixture_alloc(TABLES, sizeof *features);
    for (int i = 0; i < TABLES; i++)
        features[i] = (struct feature_args){.table.name = names[i],
                                            .ids = vector_of(DTYPE_INT64, all_ids(), ROWS)};
    return model_request(kind, (struct lookup_args){.features = features, .feature_count = TABLES});
}

static void expect_version(const struct request *lookup, uint64_t version)
{
    for (int table = 0; table < TABLES; table++) {
        const float *rows = lookup->result.lookup.outputs[table].data;
        ck_assert_uint_eq(lookup->result.lookup.versions[table], version);
        ck_assert_uint_eq(lookup->result.lookup.missing[table], 0);
        for (uint64_t i = 0; i < ROWS; i++)
            ck_assert_float_eq(rows[i], (float)(version * i));
    }
}

/* One table misses, one on disk holds all its rows, and one is in memory. */
static void create_all(bool on_host, bool cached)
{
    oracle_restart(config_of(on_host));
    fixture_create("m/a", 0, 1, on_disk(4, cached));
    fixture_create("m/b", ROWS, 1, on_disk(ROWS, cached));
    fixture_create("m/c", 0, 1, model_placed(cached ? 32 : 0));
    merge_all();
    keyed_run(&(struct request){.kind = REQUEST_RELEASE,
                                .args = ticket_for(request_for_all(REQUEST_PREFETCH))->args});
    ck_assert_uint_eq(fixture_table("m/b").remote[REMOTE_HELD], ROWS);
}

START_TEST(a_merge_between_the_gather_and_the_read_is_seen_in_all_tables)
{
    create_all(_i == 2, _i % 2);
    struct request *lookup =
        _i > 2 ? ticket_for(request_for_all(REQUEST_PREFETCH)) : request_for_all(REQUEST_LOOKUP);
    gather_behind_gate(lookup, "m/c");
    merge_all();
    open_gate(lookup);
    expect_version(lookup, 3);
    ck_assert_uint_eq(fixture_count("m/c", COUNTER_IDS), ROWS);
    for (int i = 0; i < TABLES; i++)
        fixture_drop(names[i]);
}
END_TEST

START_TEST(a_merge_after_a_lookup_has_asked_at_once_is_seen_in_no_table)
{
    create_all(_i == 2, _i % 2);
    struct request *lookup = request_for_all(REQUEST_LOOKUP);
    disk_spy_hold_transfers(true);
    submit_and_gather(lookup, "m/c");
    merge_all();
    disk_spy_hold_transfers(false);
    ASSERT_OK(fixture_await(lookup), &lookup->status);
    expect_version(lookup, 2);
}
END_TEST

/* The rename waits for the lookup, which has kept the table that it met. */
START_TEST(such_a_lookup_follows_a_rename_that_comes_after_the_merge)
{
    create_all(false, _i);
    fixture_create("other", ROWS, 1, on_disk(2, _i));
    struct request *lookup = request_for_all(REQUEST_LOOKUP);
    struct request rename = {.kind = REQUEST_RENAME,
                             .args.rename = {{&(struct renaming){"other", "m/a"}, 1}, true}};
    gather_behind_gate(lookup, "m/c");
    merge_all();
    fixture_submit(&rename);
    while (fixture_table("m/a").sparse)
        usleep(100);
    open_gate(lookup);
    ASSERT_OK(fixture_await(&rename), &rename.status);
    const struct lookup_result *result = &lookup->result.lookup;
    ck_assert_uint_eq(result->versions[0], fixture_table("m/a").version);
    for (int table = 0; table < TABLES; table++)
        ck_assert_float_eq(((const float *)result->outputs[table].data)[1], table == 0 ? 0 : 3);
}
END_TEST

enum {
    LARGE = 30000, /* ids, for which a merge takes overlays */
};

static struct request *large_merge(void)
{
    int64_t *ids = fixture_alloc(LARGE, sizeof *ids);
    float *rows = fixture_alloc(LARGE, sizeof *rows);
    for (int i = 0; i < LARGE; i++) {
        ids[i] = i;
        rows[i] = (float)(3 * i);
    }
    const struct files_tensor tensors[] = {{"a.ids", "I64", 1, {ROWS + 99}, .data = ids},
                                           {"a.rows", "F32", 2, {ROWS + 99, 1}, .data = rows},
                                           {"b.ids", "I64", 1, {ROWS}, .data = ids},
                                           {"b.rows", "F32", 2, {ROWS, 1}, .data = rows},
                                           {"c.ids", "I64", 1, {LARGE}, .data = ids},
                                           {"c.rows", "F32", 2, {LARGE, 1}, .data = rows}};
    struct request *merge = fixture_alloc(1, sizeof *merge);
    *merge =
        (struct request){.kind = REQUEST_LOAD,
                         .args.load = {.table = "m",
                                       .file.path = files_write_safetensors("delta", tensors, 6),
                                       .all = true,
                                       .merge = true}};
    return merge;
}

/* The merge is stopped where it is to enter the new ids of "m/a". The miss is set aside before the
 * gather, and is counted once although it is gathered again. */
START_TEST(hits_go_on_while_a_large_merge_enters_its_ids)
{
    struct status status;
    struct table *table;
    create_all(_i == 2, _i % 2);
    ASSERT_OK(store_find(engine_context(fixture_engine())->store, OWNER_PUBLIC, "m/a",
                         (struct optional){0}, &table, &status),
              &status);
    struct request *merge = large_merge();
    struct request *hit = request_for_all(REQUEST_LOOKUP);
    struct request *miss = request_for_all(REQUEST_LOOKUP);
    table_read_lock(table, TABLE_HOST);
    fixture_submit(merge);
    while (table_try_slow_lock(table)) {
        table_read_unlock(table, TABLE_SLOW);
        usleep(100);
    }
    submit_and_gather(miss, "m/c");
    hit->args.lookup.features++;
    hit->args.lookup.feature_count--;
    FIXTURE_OK(hit);
    for (int i = 0; i < 2; i++) {
        ck_assert_uint_eq(hit->result.lookup.versions[i], 2);
        ck_assert_float_eq(((const float *)hit->result.lookup.outputs[i].data)[5], 10);
    }
    table_read_unlock(table, TABLE_HOST);
    table_release(table);
    ASSERT_OK(fixture_await(merge), &merge->status);
    ASSERT_OK(fixture_await(miss), &miss->status);
    expect_version(miss, 3);
    ck_assert_uint_eq(fixture_count("m/a", COUNTER_HITS) + fixture_count("m/a", COUNTER_MISSES) +
                          fixture_count("m/a", COUNTER_CPU_ROUTED),
                      ROWS);
}
END_TEST

static void teardown(void)
{
    model_free_all();
    fixture_teardown();
}

SUITE(disk_overtaken)
{
    tcase_add_checked_fixture(tests, files_setup_in_memory, files_teardown);
    tcase_add_checked_fixture(tests, fixture_setup, teardown);
    tcase_add_loop_test(tests, keys_are_found_again_when_their_rows_are_asked_for, 0, 5);
    tcase_add_loop_test(tests, a_row_that_is_on_its_way_goes_only_to_its_own_key, 0, 2);
    tcase_add_loop_test(tests, a_merge_between_the_gather_and_the_read_is_seen_in_all_tables, 0, 5);
    tcase_add_loop_test(tests, a_merge_after_a_lookup_has_asked_at_once_is_seen_in_no_table, 0, 3);
    tcase_add_loop_test(tests, such_a_lookup_follows_a_rename_that_comes_after_the_merge, 0, 2);
    tcase_add_loop_test(tests, hits_go_on_while_a_large_merge_enters_its_ids, 0, 3);
}
