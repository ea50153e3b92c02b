/* Attributes against a plain model: through writes, growth and compaction, read views, snapshots,
 * swaps, renames and restarts, and with allocations that fail. Each value is made from a token,
 * which is 0 for an absent one, so the model is a token for each id and attribute. */
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>

#include "common/base/random.h"
#include "daemon/engine/lane.h"
#include "daemon/store/read_view.h"
#include "tests/support/engine/disk_spy.h"
#include "tests/support/engine/oracle.h"

#define SCHEMA "int:int,float:float,string:string,int_set:int_set,string_set:string_set"

enum {
    IDS = 2400, /* of this dim, enough for a sparse table to be compacted */
    DIM = 64,
    TYPES = ATTRIBUTE_STRING_SET + 1, /* An attribute's number and name are its type's. */
    ALL_TYPES = (1 << TYPES) - 1,
    MOST_MEMBERS = 3,
    MOST_TEXT = 96,
};

struct shop {
    bool found[IDS];
    uint32_t tokens[TYPES][IDS];
};

static struct shop model;
static uint64_t dim = DIM;
static uint64_t seed;
static int64_t all_ids[IDS];

static void add_string(uint64_t *offsets, char *data, uint32_t token, int width)
{
    offsets[1] = offsets[0] + (uint64_t)sprintf(data + offsets[0], "%.*u", width, token);
}

/* Members rise, as `get` gives them. A string set's first is shared by many. */
static struct attribute_values values_of(enum attribute_type type, const uint32_t *tokens,
                                         uint64_t count)
{
    uint8_t *present = fixture_alloc(count, 1);
    uint64_t *members = fixture_alloc(count + 1, sizeof *members);
    uint64_t *strings = fixture_alloc(MOST_MEMBERS * count + 1, sizeof *strings);
    void *data = fixture_alloc(count + 1, MOST_TEXT);
    for (uint64_t i = 0; i < count; i++) {
        const uint32_t token = tokens[i];
        present[i] = token != 0;
        members[i + 1] = members[i] + token % (MOST_MEMBERS + 1);
        if (type == ATTRIBUTE_INT)
            ((int64_t *)data)[i] = (int64_t)mix_u64(token);
        if (type == ATTRIBUTE_FLOAT)
            ((float *)data)[i] = (float)token;
        if (type == ATTRIBUTE_STRING)
            add_string(&strings[i], data, token, token ? (int)(token % 40) : 0);
        for (uint64_t at = members[i]; at < members[i + 1]; at++) {
            if (type == ATTRIBUTE_INT_SET)
                ((int64_t *)data)[at] = (int64_t)token * ((int64_t)(at - members[i]) - 1);
            if (type == ATTRIBUTE_STRING_SET)
                add_string(&strings[at], data, at == members[i] ? token % 7 : token,
                           22 - 6 * (int)(at - members[i]));
        }
    }
    return (struct attribute_values){type, type, present, members, strings, data};
}

static void expect_values(const struct attribute_values *actual, const uint32_t *tokens,
                          uint64_t count)
{
    const struct attribute_values expected = values_of(actual->type, tokens, count);
    for (int part = 0; part < VALUES_PARTS; part++) {
        const uint64_t bytes = attribute_part_range(&expected, part, 0, count).count *
                               attribute_part_width(expected.type, part);
        ck_assert_msg(bytes == 0 || memcmp(attribute_part(actual, part),
                                           attribute_part(&expected, part), bytes) == 0,
                      "part %d of the %s differs", part, attribute_type_names[actual->type]);
    }
}

static void check(const char *table)
{
    struct request get = {.kind = REQUEST_GET,
                          .args.get = {{table}, vector_of(DTYPE_INT64, all_ids, IDS)}};
    FIXTURE_OK(&get);
    ck_assert(memcmp(get.result.get.found, model.found, sizeof model.found) == 0);
    ck_assert_uint_eq(get.result.get.schema->count, TYPES);
    for (int type = 0; type < TYPES; type++)
        expect_values(&get.result.get.attributes[type], model.tokens[type], IDS);
    fixture_forget();
}

/* A write, and the model as it will be afterwards. */
struct planned_write {
    struct request request;
    struct shop after;
};

/* Half of the tokens are common ones, and the others hardly ever come twice. */
static uint32_t draw_token(void)
{
    return (uint32_t)random_below(&seed, random_below(&seed, 2) ? 5 : UINT32_MAX);
}

static struct given_attribute give(enum attribute_type type, const uint32_t *tokens, uint64_t count)
{
    struct given_attribute given = {.count = count, .values = values_of(type, tokens, count)};
    snprintf(given.name, sizeof given.name, "%s", attribute_type_names[type]);
    if (attribute_is_number(type)) {
        given.numbers = vector_of(type == ATTRIBUTE_INT ? DTYPE_INT64 : DTYPE_FLOAT32,
                                  given.values.data, count);
        given.values = (struct attribute_values){.present = given.values.present};
    }
    return given;
}

/* Ids are drawn, and so repeat. `types` has a bit for each attribute that an update names. */
static struct planned_write *plan(enum request_kind kind, uint64_t count, bool with_rows,
                                  unsigned types)
{
    struct planned_write *change = fixture_alloc(1, sizeof *change);
    struct given_attribute *given = fixture_alloc(TYPES, sizeof *given);
    struct write_args *args = &change->request.args.write;
    int64_t *ids = fixture_alloc(count, sizeof *ids);
    change->after = model;
    change->request.kind = kind;
    *args = (struct write_args){
        .table.name = "shop", .ids = vector_of(DTYPE_INT64, ids, count), .attributes.items = given};
    if (with_rows)
        args->values =
            matrix_of(DTYPE_FLOAT32, fixture_alloc(count * dim, sizeof(float)), count, dim);
    for (uint64_t i = 0; i < count; i++) {
        ids[i] = (int64_t)random_below(&seed, IDS);
        change->after.found[ids[i]] = kind == REQUEST_UPDATE && (with_rows || model.found[ids[i]]);
        for (int type = 0; type < TYPES && kind == REQUEST_DELETE; type++)
            change->after.tokens[type][ids[i]] = 0;
    }
    for (int type = 0; type < TYPES; type++) {
        if (!(types >> type & 1))
            continue;
        uint32_t *tokens = fixture_alloc(count, sizeof *tokens);
        for (uint64_t i = 0; i < count; i++) {
            tokens[i] = draw_token();
            change->after.tokens[type][ids[i]] = change->after.found[ids[i]] ? tokens[i] : 0;
        }
        given[args->attributes.count++] = give(type, tokens, count);
    }
    return change;
}

static struct planned_write *plan_any(uint64_t most)
{
    const uint64_t count = 1 + random_below(&seed, most);
    const unsigned types = (unsigned)random_below(&seed, ALL_TYPES + 1);
    return random_below(&seed, 4) == 0
               ? plan(REQUEST_DELETE, count, false, 0)
               : plan(REQUEST_UPDATE, count, types == 0 || random_below(&seed, 3) > 0, types);
}

static void run(struct planned_write *change)
{
    FIXTURE_OK(&change->request);
    model = change->after;
}

static void fill(void)
{
    run(plan(REQUEST_UPDATE, 3UL * IDS, true, ALL_TYPES));
}

/* They are under way together, so they share commits. */
static void write_several(void)
{
    struct planned_write *changes[8];
    for (int i = 0; i < 8; i++) {
        changes[i] = plan_any(60);
        model = changes[i]->after;
        fixture_submit(&changes[i]->request);
    }
    for (int i = 0; i < 8; i++)
        ASSERT_OK(fixture_await(&changes[i]->request), &changes[i]->request.status);
}

static void create(bool sparse)
{
    struct request request = {.kind = REQUEST_CREATE,
                              .args.create = {.table = "shop",
                                              .dim = dim,
                                              .rows = {!sparse, sparse ? 0 : IDS},
                                              .sparse = sparse,
                                              .options.cache_rows = {!sparse, 64},
                                              .attributes = SCHEMA}};
    FIXTURE_OK(&request);
    seed = 17 + sparse;
    model = (struct shop){0};
    for (int id = 0; id < IDS; id++) {
        all_ids[id] = id;
        model.found[id] = !sparse;
    }
}

static struct request snapshot_request(void)
{
    return (struct request){
        .kind = REQUEST_SNAPSHOT,
        .args.snapshot = {.table.name = "shop", .path = "file", .replace = true}};
}

static struct request load_request(const char *table)
{
    return (struct request){.kind = REQUEST_LOAD,
                            .args.load = {.table = table, .file.path = "file", .replace = true}};
}

/* The writes that come during the load are carried over. */
static void swap_for_snapshot(void)
{
    struct request snapshot = snapshot_request();
    struct request load = load_request("shop");
    FIXTURE_OK(&snapshot);
    fixture_submit(&load);
    for (int i = 0; i < 4; i++)
        run(plan_any(60));
    ASSERT_OK(fixture_await(&load), &load.status);
}

static void rename_a_copy(void)
{
    struct request snapshot = snapshot_request();
    struct request load = load_request("next");
    struct request rename = {.kind = REQUEST_RENAME,
                             .args.rename = {{&(struct renaming){"next", "shop"}, 1}, true}};
    FIXTURE_OK(&snapshot);
    FIXTURE_OK(&load);
    FIXTURE_OK(&rename);
}

/* The odd loops write checkpoints all the time, and the even ones keep a long log. */
START_TEST(a_table_keeps_its_attributes_through_its_whole_life)
{
    struct engine_config config = oracle_config("state");
    config.state.checkpoint_after = _i % 2 ? 100000 : UINT64_C(1) << 40;
    oracle_restart(config);
    create(_i / 2);
    for (int step = 0; step < 36; step++) {
        if (step % 12 == 1)
            fill();
        else if (step % 12 == 5)
            run(plan(REQUEST_DELETE, 2UL * IDS, false, 0));
        else if (step % 3 == 0)
            write_several();
        else
            run(plan_any(500));
        if (step == 16 || step == 30)
            swap_for_snapshot();
        if (step == 21)
            rename_a_copy();
        if (step % 7 == 3)
            oracle_restart(config);
        check("shop");
    }
}
END_TEST

START_TEST(a_large_write_is_replayed_piece_by_piece)
{
    struct engine_config config = oracle_config("state");
    config.state.checkpoint_after = UINT64_C(1) << 40;
    oracle_restart(config);
    dim = 4UL * DIM;
    create(true);
    fill();
    glob_t files;
    ck_assert_int_eq(glob(files_path("state/writes/*"), 0, NULL, &files), 0);
    globfree(&files);
    oracle_restart(config);
    check("shop");
    dim = DIM;
}
END_TEST

static struct table *find_shop(void)
{
    struct table *table;
    struct status status;
    ASSERT_OK(store_find(engine_context(fixture_engine())->store, OWNER_PUBLIC, "shop",
                         (struct optional){0}, &table, &status),
              &status);
    return table;
}

/* Of the row at this place among the copies, or with NULL in the table. */
static void expect_viewed(const struct read_view *view, const struct row_copies *copies,
                          uint64_t place, const struct shop *viewed)
{
    const uint8_t *ids =
        copies ? copies->values[COLUMN_IDS] : view->table->host.columns[COLUMN_IDS].base;
    const uint64_t id = ((const uint64_t *)ids)[place];
    struct arena arena = {0};
    for (uint32_t type = 0; type < TYPES; type++) {
        const struct attribute_column column = read_view_attribute(view, copies, type);
        struct attribute_values values;
        ck_assert(
            attribute_gather(&column, (struct row_selection){NULL, place, 1}, &arena, &values));
        expect_values(&values, &viewed->tokens[type][id], 1);
    }
    arena_clear(&arena);
    fixture_forget();
}

/* By then the dictionaries have been swept, and the viewed codes mean other values. */
START_TEST(a_read_view_keeps_the_values_of_its_version)
{
    struct read_view search, snapshot;
    struct status status;
    create(true);
    run(plan(REQUEST_UPDATE, 600, true, ALL_TYPES));
    const struct shop viewed = model;
    struct table *table = find_shop();
    ASSERT_OK(read_view_begin_snapshot(&snapshot, table, &status), &status);
    read_view_begin_search(&search, table->residencies);
    table_read_unlock(table, TABLE_SLOW);
    for (int i = 0; i < 12; i++)
        run(plan(i == 5 ? REQUEST_DELETE : REQUEST_UPDATE, 400, false, i == 5 ? 0 : ALL_TYPES));
    table_read_lock(table, TABLE_SLOW);
    ck_assert_ptr_ne(search.dictionaries[ATTRIBUTE_STRING].strings,
                     table->host.dictionaries[ATTRIBUTE_STRING].strings);
    ck_assert(search.saved.count > 0 && search.saved.count < search.row_count);
    for (uint64_t i = 0; i < search.saved.count; i++)
        expect_viewed(&search, &search.saved, i, &viewed);
    for (uint64_t row = 0; row < search.row_count; row++)
        if (!bitmap_get(search.skip, row))
            expect_viewed(&search, NULL, row, &viewed);
    read_view_end(&search);

    fill();
    run(plan(REQUEST_DELETE, 3UL * IDS, false, 0));
    ck_assert_uint_gt(table->host.renumberings, 0);
    while (snapshot.cursor < snapshot.row_count) {
        ASSERT_OK(read_view_advance(&snapshot, &status), &status);
        for (uint64_t i = 0; i < snapshot.piece.count; i++)
            expect_viewed(&snapshot, &snapshot.piece, i, &viewed);
    }
    read_view_end(&snapshot);
    table_release(table);
    check("shop");
}
END_TEST

/* Each round brings new values for most rows, as batches of either size. */
START_TEST(endless_rewriting_takes_no_more_memory)
{
    create(true);
    const uint64_t empty = fixture_table("shop").host_bytes;
    fill();
    const uint64_t filled = fixture_table("shop").host_bytes;
    for (int i = 0; i < (_i ? 25 : 400); i++) {
        run(plan(REQUEST_UPDATE, _i ? IDS : 100, false, ALL_TYPES));
        fixture_forget();
        ck_assert_uint_lt(fixture_table("shop").host_bytes, filled + filled / 4);
    }
    check("shop");
    run(plan(REQUEST_DELETE, 12UL * IDS, false, 0));
    ck_assert_uint_lt(fixture_table("shop").host_bytes, empty + (filled - empty) / 10);
}
END_TEST

/* Gives the number of refusals. */
static int starve_in_turn(struct request *request, const struct shop *after)
{
    int refusals = 0;
    for (int successes = 0;; successes++) {
        disk_spy_fail((struct fault){.after = successes, .error = ENOMEM, .lasting = true});
        const enum status_code code = engine_run(fixture_engine(), request);
        disk_spy_heal();
        arena_clear(&request->arena);
        if (code == STATUS_OK)
            break;
        ck_assert_msg(code == STATUS_OUT_OF_MEMORY, "%s", request->status.message);
        request->status = (struct status){0};
        struct request get = {.kind = REQUEST_GET,
                              .args.get = {{"shop"}, vector_of(DTYPE_INT64, all_ids, 200)}};
        FIXTURE_OK(&get);
        for (int type = 0; type < TYPES; type++)
            expect_values(&get.result.get.attributes[type], model.tokens[type], 200);
        refusals++;
    }
    model = *after;
    return refusals;
}

START_TEST(a_request_without_memory_changes_nothing)
{
    struct request snapshot = snapshot_request();
    struct request load = load_request("shop");
    disk_spy_start(files_make_folder("disk"));
    oracle_restart(oracle_config("disk/state"));
    create(true);
    for (int i = 0; i < 3; i++) {
        struct planned_write *change = plan(REQUEST_UPDATE, 200, true, ALL_TYPES);
        ck_assert_int_gt(starve_in_turn(&change->request, &change->after), 0);
        check("shop");
    }
    ck_assert_int_gt(starve_in_turn(&snapshot, &model), 0);
    ck_assert_int_gt(starve_in_turn(&load, &model), 0);
    check("shop");
    oracle_restart(oracle_config("disk/state"));
    check("shop");
    fixture_close();
    disk_spy_stop();
}
END_TEST

SUITE(attributes)
{
    oracle_add_fixture(tests);
    tcase_add_loop_test(tests, a_table_keeps_its_attributes_through_its_whole_life, 0, 4);
    tcase_add_test(tests, a_large_write_is_replayed_piece_by_piece);
    tcase_add_test(tests, a_read_view_keeps_the_values_of_its_version);
    tcase_add_loop_test(tests, endless_rewriting_takes_no_more_memory, 0, 2);
    tcase_add_test(tests, a_request_without_memory_changes_nothing);
}
