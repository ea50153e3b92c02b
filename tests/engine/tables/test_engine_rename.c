/* rename, and temporary tables. */
#include <glob.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "tests/support/engine/oracle.h"

#define RENAME(replacing, ...)                                                                     \
    (&(struct request){                                                                            \
        .kind = REQUEST_RENAME,                                                                    \
        .args.rename = {{(struct renaming[]){__VA_ARGS__},                                         \
                         sizeof((struct renaming[]){__VA_ARGS__}) / sizeof(struct renaming)},      \
                        .replace = (replacing)}})

static const int64_t first_id = 0;

/* Its row 0 holds `value`. */
static void make(const char *name, float value, bool temporary, bool cached)
{
    const struct table_options options = {.temporary = temporary, .cache_rows = {cached, 64}};
    fixture_create(name, 100, 1, options);
    fixture_set(name, &first_id, 1, &value, 1);
}

static struct request *reading(enum request_kind kind, const char *name, struct session *session)
{
    struct feature_args *feature = fixture_alloc(1, sizeof *feature);
    struct request *request = fixture_alloc(1, sizeof *request);
    *feature =
        (struct feature_args){.table.name = name, .ids = vector_of(DTYPE_INT64, &first_id, 1)};
    *request = (struct request){
        .kind = kind, .session = session, .args.lookup = {.features = feature, .feature_count = 1}};
    return request;
}

static float value_from(struct request *lookup)
{
    FIXTURE_OK(lookup);
    return *(const float *)lookup->result.lookup.outputs[0].data;
}

static float value_of(const char *name)
{
    return value_from(reading(REQUEST_LOOKUP, name, NULL));
}

static void expect_absent(const char *name, struct session *session)
{
    fixture_refused(reading(REQUEST_LOOKUP, name, session), STATUS_NOT_FOUND, "no table");
}

/* The lookup of a new ticket. */
static struct request *ticket_for(const char *name)
{
    struct request *prefetch = reading(REQUEST_PREFETCH, name, NULL);
    struct request *lookup = fixture_alloc(1, sizeof *lookup);
    FIXTURE_OK(prefetch);
    *lookup = (struct request){.kind = REQUEST_LOOKUP,
                               .args.lookup.ticket = prefetch->result.prefetch.ticket};
    return lookup;
}

START_TEST(names_rotate_with_their_rows_and_generations_and_versions_rise)
{
    struct oracle oracles[] = {{.name = "a"}, {.name = "b", .sparse = true}, {.name = "c"}};
    uint64_t seed = 5;
    oracle_restart(oracle_config("state"));
    for (int i = 0; i < 3; i++)
        oracle_run(&oracles[i], i == 0 ? REQUEST_CREATE : REQUEST_LOAD, &seed);
    for (int round = 0; round < 7; round++) {
        for (int write = 0; write < 3 * (round + 1); write++)
            oracle_run(&oracles[write % 2 ? write % 3 : 0], REQUEST_UPDATE, &seed);
        const struct oracle before[] = {oracles[0], oracles[1], oracles[2]};
        FIXTURE_OK(RENAME(false, {"a", "b"}, {"b", "c"}, {"c", "a"}));
        for (int i = 0; i < 3; i++) {
            oracles[i] = before[(i + 2) % 3];
            oracles[i].name = before[i].name;
            oracles[i].version = fixture_table(before[i].name).version;
            ck_assert_uint_gt(oracles[i].version, before[i].version);
        }
        if (round % 2)
            oracle_restart(oracle_config("state"));
        for (int i = 0; i < 3; i++)
            oracle_check(&oracles[i]);
    }
}
END_TEST

START_TEST(a_name_that_was_left_never_goes_back_in_version)
{
    oracle_restart(oracle_config("state"));
    make("old", 1, false, false);
    const uint64_t version = fixture_table("old").version;
    FIXTURE_OK(RENAME(false, {"old", "new"}));
    if (_i)
        oracle_restart(oracle_config("state"));
    expect_absent("old", NULL);
    fixture_create("old", 1, 1, (struct table_options){0});
    ck_assert_uint_gt(fixture_table("old").version, version);
}
END_TEST

START_TEST(a_refused_rename_moves_no_name)
{
    oracle_restart(oracle_config("state"));
    make("a", 1, false, false);
    make("b", 2, false, false);
    make("t", 3, true, false);
    fixture_refused(RENAME(false, {"a", "x"}, {"t", "b"}), STATUS_EXISTS, "\"b\" exists");
    fixture_refused(RENAME(true, {"a", "x"}, {"z", "y"}), STATUS_NOT_FOUND, "\"z\"");
    fixture_refused(RENAME(true, {"a", "x"}, {"b", "x"}), STATUS_BAD_REQUEST, "to two tables");
    fixture_refused(RENAME(true, {"a", "x"}, {"a", "y"}), STATUS_BAD_REQUEST, "\"a\" twice");
    fixture_refused(RENAME(true, {"a", "x"}, {"b", "x y"}), STATUS_BAD_REQUEST, "entry 1");
    fixture_refused(&(struct request){.kind = REQUEST_RENAME}, STATUS_BAD_REQUEST, "at least one");
    ck_assert(value_of("a") == 1 && value_of("b") == 2 && value_of("t") == 3);
    expect_absent("x", NULL);
    make("x", 4, false, false);
}
END_TEST

START_TEST(a_rename_needs_no_free_place)
{
    struct engine_config config = oracle_config(NULL);
    config.limits.tables = 1;
    oracle_restart(config);
    make("a", 1, true, false);
    FIXTURE_OK(RENAME(false, {"a", "b"}));
    ck_assert(value_of("b") == 1);
}
END_TEST

START_TEST(a_ticket_follows_the_name)
{
    oracle_restart(oracle_config(NULL));
    make("live", 1, false, _i);
    make("next", 2, false, _i);
    make("last", 3, false, _i);
    struct request *tickets[] = {ticket_for("live"), ticket_for("live"), ticket_for("next"),
                                 ticket_for("live")};
    FIXTURE_OK(RENAME(false, {"live", "old"}, {"next", "live"}));
    ck_assert(value_from(tickets[0]) == 2);
    FIXTURE_OK(RENAME(true, {"last", "live"}));
    fixture_drop("old");
    ck_assert(value_from(tickets[1]) == 3);
    fixture_refused(tickets[2], STATUS_NOT_FOUND, "no table \"next\"");
    ck_assert_uint_eq(fixture_count("live", COUNTER_LOCKED), 0);

    fixture_create("wide", 100, 2, (struct table_options){0});
    FIXTURE_OK(RENAME(true, {"wide", "live"}));
    fixture_refused(tickets[3], STATUS_CONFLICT, "whose dim is not 1");
    ck_assert_uint_eq(fixture_stats().table_count, 1);
}
END_TEST

START_TEST(a_write_that_names_the_replaced_generation_is_refused)
{
    oracle_restart(oracle_config(NULL));
    make("live", 1, false, false);
    make("next", 2, false, false);
    struct request drop = {.kind = REQUEST_DROP,
                           .args.write.table = {"live", given(fixture_table("live").generation)}};
    FIXTURE_OK(RENAME(true, {"next", "live"}));
    fixture_refused(&drop, STATUS_CONFLICT, "if_generation");
}
END_TEST

struct reader {
    pthread_t thread;
    struct engine *engine;
    atomic_bool stop;
    atomic_uint lookups;
    unsigned faults;
};

/* Under the names "x" and "y", every release has one value. */
static void *read_pairs(void *argument)
{
    struct reader *reader = argument;
    struct feature_args features[64];
    for (int i = 0; i < 64; i++)
        features[i] = (struct feature_args){.table.name = i % 2 ? "x" : "y",
                                            .ids = vector_of(DTYPE_INT64, &first_id, 1)};
    for (; !reader->stop; reader->lookups++) {
        struct request lookup = {
            .kind = REQUEST_LOOKUP,
            .args.lookup = {.features = features, .feature_count = 64, .concat = true}};
        const bool served = engine_run(reader->engine, &lookup) == STATUS_OK;
        const float *values = served ? lookup.result.lookup.outputs[0].data : NULL;
        for (int i = 0; i < 64; i++)
            reader->faults += !served || values[i] != values[0];
        arena_clear(&lookup.arena);
    }
    return NULL;
}

START_TEST(no_lookup_mixes_old_and_new_names)
{
    oracle_restart(oracle_config(NULL));
    const char *const names[] = {"x", "y", "x2", "y2"};
    for (int i = 0; i < 4; i++)
        make(names[i], i < 2 ? 1 : 2, false, _i);
    struct reader reader = {.engine = fixture_engine()};
    pthread_create(&reader.thread, NULL, read_pairs, &reader);
    for (int round = 0; round < 300 || reader.lookups < 300; round++) {
        if (round % 50 == 0) {
            make("x3", (float)round, true, _i);
            make("y3", (float)round, true, _i);
            FIXTURE_OK(RENAME(true, {"x3", "x"}, {"y3", "y"}));
        }
        FIXTURE_OK(RENAME(false, {"x", "x2"}, {"y", "y2"}, {"x2", "x"}, {"y2", "y"}));
    }
    reader.stop = true;
    pthread_join(reader.thread, NULL);
    ck_assert_uint_eq(reader.faults, 0);
}
END_TEST

START_TEST(only_its_session_sees_a_temporary_table)
{
    oracle_restart(oracle_config(NULL));
    struct session *other = engine_session_open(fixture_engine());
    make("t", 1, true, _i);
    expect_absent("t", other);
    ck_assert_uint_eq(fixture_stats().table_count, 0);
    struct request drop = {.kind = REQUEST_DROP, .session = other, .args.write.table.name = "t"};
    fixture_refused(&drop, STATUS_NOT_FOUND, "no table");
    struct request *rename = RENAME(false, {"t", "stolen"});
    rename->session = other;
    fixture_refused(rename, STATUS_NOT_FOUND, "no table");

    struct request create = {
        .kind = REQUEST_CREATE, .session = other, .args.create = {"t", 1, given(100)}};
    FIXTURE_OK(&create);
    ck_assert(value_of("t") == 1 && value_from(reading(REQUEST_LOOKUP, "t", other)) == 0);
    fixture_refused(RENAME(false, {"t", "t"}), STATUS_EXISTS, "exists already");
    FIXTURE_OK(RENAME(true, {"t", "t"}));
    ck_assert(value_from(reading(REQUEST_LOOKUP, "t", other)) == 1);
    engine_session_close(fixture_engine(), other);
}
END_TEST

START_TEST(a_temporary_table_ends_with_its_session_unless_it_is_renamed)
{
    oracle_restart(oracle_config("state"));
    struct session *session = engine_session_open(fixture_engine());
    const char *const names[] = {"kept", "lost", "lost-too"};
    for (int i = 0; i < 3; i++)
        FIXTURE_OK((&(struct request){
            .kind = REQUEST_CREATE,
            .session = session,
            .args.create = {names[i], 4, given(1000), .options.temporary = true}}));
    ck_assert_uint_eq(oracle_count_checkpoints("state"), 0);
    struct request *rename = RENAME(false, {"kept", "public"});
    rename->session = session;
    FIXTURE_OK(rename);
    const uint64_t kept_bytes = fixture_table("public").host_bytes;
    ck_assert_uint_eq(fixture_stats().host_bytes, 3 * kept_bytes);
    engine_session_close(fixture_engine(), session);
    while (fixture_stats().host_bytes != kept_bytes)
        usleep(1000);
    oracle_restart(oracle_config("state"));
    ck_assert_uint_eq(fixture_stats().table_count, 1);
    ck_assert_uint_eq(fixture_table("public").rows, 1000);
}
END_TEST

START_TEST(a_renamed_temporary_table_is_stored_with_all_its_writes)
{
    struct oracle oracle = {.name = "upload", .sparse = _i, .options.temporary = true};
    uint64_t seed = 9;
    oracle_restart(oracle_config("state"));
    make("items", 7, false, false);
    oracle_run(&oracle, REQUEST_LOAD, &seed);
    oracle.options.temporary = false; /* A swap of it leaves it temporary. */
    oracle_run(&oracle, REQUEST_LOAD, &seed);
    for (int write = 0; write < 20; write++)
        oracle_run(&oracle, write % 4 ? REQUEST_UPDATE : REQUEST_DELETE, &seed);
    ck_assert_uint_eq(oracle_count_checkpoints("state"), 0);
    FIXTURE_OK(RENAME(true, {"upload", "items"}));
    oracle.name = "items";
    oracle.version = fixture_table("items").version;
    oracle_run(&oracle, REQUEST_UPDATE, &seed);
    oracle_restart(oracle_config("state"));
    oracle_check(&oracle);
    ck_assert_uint_eq(fixture_stats().table_count, 1);
}
END_TEST

/* As after a backup of the log has been put back. */
START_TEST(an_upload_that_the_log_does_not_know_is_not_deleted)
{
    size_t bytes;
    glob_t found;
    oracle_restart(oracle_config("state"));
    make("items", 1, false, false);
    for (int i = 0; i < 10; i++)
        fixture_set("items", &first_id, 1, (float[]){2}, 1);
    const void *log = files_read(files_path("state/log.mdb"), &bytes);
    make("items", 3, true, false);
    FIXTURE_OK(RENAME(true, {"items", "items"}));
    fixture_close();
    files_write("state/log.mdb", log, bytes);
    oracle_restart(oracle_config("state"));
    while (oracle_count_checkpoints("state") > 0)
        usleep(1000);
    ck_assert_int_eq(glob(files_path("state/set-aside/*.safetensors"), 0, NULL, &found), 0);
    globfree(&found);
}
END_TEST

SUITE(engine_rename)
{
    oracle_add_fixture(tests);
    tcase_add_test(tests, names_rotate_with_their_rows_and_generations_and_versions_rise);
    tcase_add_loop_test(tests, a_name_that_was_left_never_goes_back_in_version, 0, 2);
    tcase_add_test(tests, a_refused_rename_moves_no_name);
    tcase_add_test(tests, an_upload_that_the_log_does_not_know_is_not_deleted);
    tcase_add_test(tests, a_rename_needs_no_free_place);
    tcase_add_loop_test(tests, a_ticket_follows_the_name, 0, 2);
    tcase_add_test(tests, a_write_that_names_the_replaced_generation_is_refused);
    tcase_add_loop_test(tests, no_lookup_mixes_old_and_new_names, 0, 2);
    tcase_add_loop_test(tests, only_its_session_sees_a_temporary_table, 0, 2);
    tcase_add_test(tests, a_temporary_table_ends_with_its_session_unless_it_is_renamed);
    tcase_add_loop_test(tests, a_renamed_temporary_table_is_stored_with_all_its_writes, 0, 2);
}
