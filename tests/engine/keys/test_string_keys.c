/* Tables with string keys: keys that collide, and all that can come between a key and its row. */
#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#include "tests/support/engine/disk_spy.h"
#include "tests/support/engine/keyed.h"
#include "tests/support/engine/model.h"
#include "tests/support/engine/oracle.h"
#include "tests/support/random.h"

#define CRAFTED_BYTES 32
#define ON_DISK 4

static struct keyed items;

/* Odd loops have a cached table, and those from ON_DISK on have it on disk. */
static struct table_options options_of(int loop)
{
    struct table_options options = model_placed(loop % 2 ? 64 : 0);
    options.host_rows = (struct optional){loop >= ON_DISK, 5};
    return options;
}

static void open_items(int loop, const char *state, unsigned count)
{
    items = (struct keyed){.name = "items", .count = count};
    oracle_restart(oracle_config(loop >= ON_DISK ? "state" : state));
    keyed_create(&items, options_of(loop));
}

static void hold(const char *thread, struct request *request)
{
    disk_spy_hold(thread);
    fixture_submit(request);
    while (disk_spy_held() == 0)
        usleep(100);
}

static void await_ok(struct request *request)
{
    ASSERT_OK(fixture_await(request), &request->status);
}

START_TEST(keys_that_collide_keep_their_own_rows)
{
    for (unsigned key = 1; key < KEYED_COLLIDING; key++)
        ck_assert_uint_eq(key_candidate(keyed_key(key), 0), key_candidate(keyed_key(0), 0));
    open_items(_i, "state", 12);
    keyed_run(keyed_set(&items, KEYS(0), 1));
    keyed_check(&items);
    keyed_run(keyed_delete(&items, KEYS(1)));
    keyed_run(keyed_set(&items, KEYS(1, 2, 1, 6, 7, 8), 2));
    keyed_check(&items);
    keyed_run(keyed_delete(&items, KEYS(0, 3)));
    keyed_check(&items);
    keyed_run(keyed_set(&items, KEYS(2, 4), 3));
    keyed_run(keyed_add(&items, KEYS(1, 4, 1), 10));
    keyed_check(&items);
    oracle_restart(oracle_config("state"));
    keyed_check(&items);

    struct request *tagging = keyed_set(&(struct keyed){.name = "items"}, KEYS(0, 1, 3, 3), 1);
    tagging->args.write.values = (struct tensor){0};
    tagging->args.write.tags = INTEGERS(1, 1, 1, 1);
    keyed_run(tagging);
    ck_assert_uint_eq(tagging->result.write.missing, 2);
    keyed_check(&items);
}
END_TEST

/* They are all given their ids before the first of them is applied. */
START_TEST(writes_that_share_a_commit_see_the_keys_of_one_another)
{
    open_items(_i, "state", 12);
    struct request *first = keyed_set(&items, KEYS(9), 1);
    struct request *group[6];
    hold("write", first);
    fixture_submit(group[0] = keyed_set(&items, KEYS(0), 2));
    fixture_submit(group[1] = keyed_set(&items, KEYS(1, 2), 3));
    fixture_submit(group[2] = keyed_delete(&items, KEYS(3, 0)));
    fixture_submit(group[3] = keyed_add(&items, KEYS(1), 4));
    fixture_submit(group[4] = keyed_set(&items, KEYS(4, 2), 5));
    fixture_submit(group[5] = keyed_delete(&items, KEYS(5, 2)));
    disk_spy_hold(NULL);
    await_ok(first);
    for (int i = 0; i < 6; i++)
        await_ok(group[i]);
    keyed_check(&items);
    oracle_restart(oracle_config("state"));
    keyed_check(&items);
}
END_TEST

/* XXH3 adds up such a product for each 16 bytes of a short key. */
static uint64_t block_product(const uint64_t *block, const uint64_t *secret, uint64_t seed)
{
    const unsigned __int128 product =
        (unsigned __int128)(block[0] ^ (secret[0] + seed)) * (block[1] ^ (secret[1] - seed));
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* A key whose first candidate is this one of the victim's. */
static struct slice blocker_of(struct slice victim, unsigned which)
{
    uint64_t words[4];
    uint64_t *key = memcpy(fixture_alloc(1, CRAFTED_BYTES), KEYED_SECRET, CRAFTED_BYTES);
    memcpy(words, victim.start, CRAFTED_BYTES);
    key[1] ^= block_product(words, key, which) + block_product(words + 2, key + 2, which);
    key[0] ^= 1;
    return (struct slice){(char *)key, (char *)key + CRAFTED_BYTES};
}

START_TEST(a_key_whose_ids_are_all_taken_is_refused_and_missing)
{
    static const char text[CRAFTED_BYTES + 1] = "a key of just thirty-two letters";
    const struct slice victim = {text, text + CRAFTED_BYTES};
    struct slice blockers[KEY_CANDIDATES];
    for (unsigned which = 0; which < KEY_CANDIDATES; which++) {
        blockers[which] = blocker_of(victim, which);
        ck_assert_uint_eq(key_candidate(blockers[which], 0), key_candidate(victim, which));
    }
    open_items(0, NULL, 0);
    struct request *write = keyed_set(&items, keyed_range(0, KEY_CANDIDATES), 1);
    write->args.write.ids.keys = blockers;
    keyed_run(write);
    write = keyed_set(&items, KEYS(0), 1);
    write->args.write.ids.keys = &victim;
    fixture_refused(write, STATUS_CONFLICT, "ids[0] cannot be stored");
    struct request *deletion = keyed_delete(&items, KEYS(0));
    deletion->args.write.ids.keys = &victim;
    keyed_run(deletion);
    ck_assert_uint_eq(fixture_table("items").rows, KEY_CANDIDATES);

    deletion->args.write.ids.keys = &blockers[KEY_CANDIDATES - 1];
    keyed_run(deletion);
    keyed_run(write);
    struct request get = {.kind = REQUEST_GET,
                          .args.get = {.table.name = "items", .ids = keyed_ids_of(&victim, 1)}};
    keyed_run(&get);
    ck_assert(get.result.get.found[0]);
}
END_TEST

/* In each case, the id that key 0 had at the prefetch has become another key's. */
START_TEST(a_ticket_gives_the_rows_of_its_keys_at_its_lookup)
{
    open_items(_i, NULL, 12);
    keyed_run(keyed_set(&items, KEYS(0, 1, 9), 1));
    struct request *prefetch = keyed_lookup(&items, REQUEST_PREFETCH);
    keyed_run(prefetch);
    memset((char *)prefetch->args.lookup.features->ids.keys[9].start, '?', 3);
    if (!(_i & 2)) {
        keyed_run(keyed_delete(&items, KEYS(0)));
        keyed_run(keyed_set(&items, KEYS(2, 10), 2));
    } else {
        items.values[3] = 5;
        keyed_run(keyed_swap(&items));
    }
    struct request lookup = {.kind = REQUEST_LOOKUP,
                             .args.lookup.ticket = prefetch->result.prefetch.ticket};
    keyed_run(&lookup);
    keyed_check_lookup(&items, &lookup);
}
END_TEST

START_TEST(a_ticket_is_refused_once_its_name_means_a_table_of_numbers)
{
    open_items(0, NULL, 12);
    fixture_create("plain", 0, 2, (struct table_options){0});
    struct request *prefetch = keyed_lookup(&items, REQUEST_PREFETCH);
    keyed_run(prefetch);
    keyed_run(&(struct request){.kind = REQUEST_RENAME,
                                .args.rename = {{&(struct renaming){"plain", "items"}, 1}, true}});
    fixture_refused(&(struct request){.kind = REQUEST_LOOKUP,
                                      .args.lookup.ticket = prefetch->result.prefetch.ticket},
                    STATUS_CONFLICT, "another kind of keys");
}
END_TEST

struct churn {
    struct engine *engine;
    struct request *writes[4];
    _Atomic bool done;
    _Atomic unsigned made;
};

static void *churn(void *argument)
{
    struct churn *self = argument;
    while (!self->done) {
        struct request *write = self->writes[self->made % 4];
        self->made += engine_run(self->engine, write) == STATUS_OK;
        arena_clear(&write->arena);
    }
    return NULL;
}

/* Two keys take turns at one id. */
START_TEST(a_lookup_beside_writes_never_gets_the_row_of_another_key)
{
    struct engine_config config = oracle_config(_i >= ON_DISK ? "state" : NULL);
    config.route = _i & 2 ? ROUTE_CPU : ROUTE_GPU;
    oracle_restart(config);
    items = (struct keyed){.name = "items", .count = 2};
    keyed_create(&items, options_of(_i));
    struct churn writer = {.engine = fixture_engine(),
                           .writes = {keyed_set(&items, KEYS(0), 1), keyed_delete(&items, KEYS(0)),
                                      keyed_set(&items, KEYS(1), 1),
                                      keyed_delete(&items, KEYS(1))}};
    struct request *lookup = keyed_lookup(&items, REQUEST_LOOKUP);
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, churn, &writer), 0);
    unsigned wrong = 0;
    for (int lookups = 0; lookups < 300 || writer.made < 300; lookups++) {
        keyed_run(lookup);
        const float *rows = lookup->result.lookup.outputs[0].data;
        wrong += rows[0] == 2 || rows[2] == 1 || (rows[0] != 0 && rows[2] != 0);
    }
    writer.done = true;
    pthread_join(thread, NULL);
    ck_assert_uint_eq(wrong, 0);
}
END_TEST

START_TEST(ties_do_not_depend_on_the_order_of_the_writes)
{
    static struct keyed other = {.name = "other", .count = 300};
    static const float all_alike[] = {0, 1};
    open_items(_i, NULL, 300);
    keyed_create(&other, (struct table_options){0});
    keyed_run(keyed_set(&items, keyed_range(KEYED_COLLIDING, 200), 1));
    keyed_run(keyed_set(&other, keyed_range(100, 200), 1));
    keyed_run(keyed_delete(&other, keyed_range(200 + KEYED_COLLIDING, 100 - KEYED_COLLIDING)));
    keyed_run(keyed_set(&other, keyed_range(KEYED_COLLIDING, 150), 1));
    struct request *searches[] = {keyed_search(&items), keyed_search(&other)};
    for (int i = 0; i < 2; i++) {
        searches[i]->args.topk.k = 50;
        searches[i]->args.topk.queries.data = (void *)all_alike;
        keyed_run(searches[i]);
    }
    for (int place = 0; place < 50; place++)
        ck_assert(key_equals(searches[0]->result.topk.names.words[place],
                             searches[1]->result.topk.names.words[place]));
}
END_TEST

START_TEST(the_memory_of_deleted_keys_is_used_again)
{
    open_items(0, NULL, 0);
    uint64_t early = 0;
    for (unsigned round = 0; round < 58; round++) {
        keyed_run(keyed_set(&items, keyed_range(100 + 100 * round, 100), 1));
        keyed_run(keyed_delete(&items, keyed_range(100 * round, 100)));
        if (round < 15)
            early = max_u64(early, fixture_table("items").host_bytes);
    }
    ck_assert_uint_le(fixture_table("items").host_bytes, early + early / 8);
}
END_TEST

/* Each allocation of a write, and then of each read, fails in turn. */
START_TEST(without_memory_a_request_fails_and_changes_nothing)
{
    static struct keyed written;
    open_items(_i, "state", 40);
    keyed_run(keyed_set(&items, keyed_range(1, 20), 1));
    int refusals = 0;
    for (int kind = 0; kind < 5; kind++) {
        for (int successes = 0, failed = true; failed; successes++) {
            written = items;
            struct request *request = kind == 0   ? keyed_set(&written, keyed_range(0, 35), 2)
                                      : kind == 1 ? keyed_delete(&written, KEYS(0, 7, 39))
                                      : kind == 2 ? keyed_lookup(&items, REQUEST_PREFETCH)
                                      : kind == 3 ? keyed_search(&items)
                                                  : keyed_swap(&items);
            disk_spy_fail((struct fault){.after = successes, .error = ENOMEM});
            const enum status_code code = fixture_run(request);
            failed = disk_spy_heal();
            ck_assert_msg(code == STATUS_OK || code == STATUS_OUT_OF_MEMORY, "%s",
                          request->status.message);
            refusals += code != STATUS_OK;
            if (code == STATUS_OK)
                items = written;
            keyed_check(&items);
        }
    }
    ck_assert_int_gt(refusals, 10);
    oracle_restart(oracle_config("state"));
    keyed_check(&items);
}
END_TEST

/* Half of them are among the odd keys at the start. */
static struct key_numbers random_keys(uint64_t *seed)
{
    const uint64_t count = 1 + random_below(seed, random_below(seed, 4) ? 6 : items.count);
    unsigned *numbers = fixture_alloc(count, sizeof *numbers);
    for (uint64_t i = 0; i < count; i++)
        numbers[i] = (unsigned)random_below(seed, count <= 6 && i % 2 ? 10 : items.count);
    return (struct key_numbers){numbers, count};
}

/* Of the model that the table will be in the end. */
static void write_at_random(uint64_t *seed, int writes)
{
    for (int i = 0; i < writes; i++) {
        const struct key_numbers keys = random_keys(seed);
        if (random_below(seed, 3) == 0) {
            keyed_run(keyed_delete(&items, keys));
            continue;
        }
        keyed_run(keyed_set(&items, keys, (float)(1 + random_below(seed, 1000))));
        if (random_below(seed, 3) == 0)
            keyed_run(keyed_add(&items, keys, 1));
    }
}

static void swap_beside_writes(uint64_t *seed)
{
    for (unsigned key = 0; key < items.count; key++)
        items.values[key] = random_below(seed, 2) ? (float)(1 + random_below(seed, 1000)) : 0;
    struct request *swap = keyed_swap(&items);
    hold("load", swap);
    write_at_random(seed, 6);
    disk_spy_hold(NULL);
    await_ok(swap);
}

static void replace_by_snapshot(struct optional host_rows)
{
    keyed_run(&(struct request){
        .kind = REQUEST_SNAPSHOT,
        .args.snapshot = {.table.name = "items", .path = "snapshot", .replace = true}});
    keyed_run(&(struct request){
        .kind = REQUEST_LOAD,
        .args.load = {.table = "copy", .file.path = "snapshot", .options.host_rows = host_rows}});
    keyed_run(&(struct request){.kind = REQUEST_RENAME,
                                .args.rename = {{&(struct renaming){"copy", "items"}, 1}, true}});
}

START_TEST(a_table_follows_its_model_through_restarts_swaps_and_snapshots)
{
    uint64_t seed = 17 + (uint64_t)_i;
    open_items(_i, "state", 400);
    struct engine_config config = oracle_config("state");
    config.state.checkpoint_after = _i & 2 ? 4000 : 0;
    for (int round = 0; round < 16; round++) {
        write_at_random(&seed, 12);
        keyed_check(&items);
        const uint64_t event = random_below(&seed, 4);
        if (event == 0)
            swap_beside_writes(&seed);
        else if (event == 1)
            replace_by_snapshot(options_of(_i).host_rows);
        else
            oracle_restart(config);
        keyed_check(&items);
        fixture_forget();
    }
}
END_TEST

SUITE(string_keys)
{
    tcase_add_checked_fixture(tests, files_setup_in_memory, files_teardown);
    tcase_add_checked_fixture(tests, fixture_setup, fixture_teardown);
    tcase_add_loop_test(tests, keys_that_collide_keep_their_own_rows, 0, 2);
    tcase_add_loop_test(tests, writes_that_share_a_commit_see_the_keys_of_one_another, 0, 2);
    tcase_add_test(tests, a_key_whose_ids_are_all_taken_is_refused_and_missing);
    tcase_add_loop_test(tests, a_ticket_gives_the_rows_of_its_keys_at_its_lookup, 0, 8);
    tcase_add_test(tests, a_ticket_is_refused_once_its_name_means_a_table_of_numbers);
    tcase_add_loop_test(tests, a_lookup_beside_writes_never_gets_the_row_of_another_key, 0, 8);
    tcase_add_loop_test(tests, ties_do_not_depend_on_the_order_of_the_writes, 0, 2);
    tcase_add_test(tests, the_memory_of_deleted_keys_is_used_again);
    tcase_add_loop_test(tests, without_memory_a_request_fails_and_changes_nothing, 0, 2);
    tcase_add_loop_test(tests, a_table_follows_its_model_through_restarts_swaps_and_snapshots, 0,
                        8);
    tcase_add_loop_test(tests, keys_that_collide_keep_their_own_rows, ON_DISK, ON_DISK + 2);
    tcase_add_loop_test(tests, without_memory_a_request_fails_and_changes_nothing, ON_DISK,
                        ON_DISK + 1);
}
