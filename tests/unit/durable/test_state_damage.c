/* A state directory that is damaged, from a newer release or in use is refused, and left as it is.
 */
#include <glob.h>
#include <string.h>
#include <unistd.h>

#include "common/base/log.h"
#include "daemon/durable/files/records.h"
#include "tests/support/engine/oracle.h"
#include "tests/support/random.h"

static struct oracle oracles[2];

/* Both tables have a checkpoint, and writes in the log. */
static void make_state(void)
{
    uint64_t seed = 9;
    log_set_level(LOG_LEVEL_ERROR);
    oracle_restart(oracle_config("state"));
    for (int i = 0; i < 2; i++) {
        oracles[i] = (struct oracle){i ? "sparse" : "dense", .sparse = i};
        oracle_run(&oracles[i], REQUEST_LOAD, &seed);
        oracle_run(&oracles[i], REQUEST_UPDATE, &seed);
    }
    fixture_close();
}

static void assert_refused(const char *directory, const char *words)
{
    struct engine_config config = oracle_config(directory);
    struct engine *engine;
    struct status status;
    config.backend = suite_backend();
    enum status_code code = engine_open(&config, &engine, &status);
    if (code == STATUS_OK) {
        code = engine_recover(engine, &status);
        engine_close(engine);
    }
    ck_assert_msg(code != STATUS_OK && strstr(status.message, words), "%s", status.message);
}

static void assert_whole(void)
{
    oracle_restart(oracle_config("state"));
    oracle_check(&oracles[0]);
    oracle_check(&oracles[1]);
}

/* The name of a match, under the test's folder. */
static const char *find(const char *pattern, size_t which)
{
    glob_t found;
    ck_assert_int_eq(glob(files_path(pattern), 0, NULL, &found), 0);
    ck_assert_uint_gt(found.gl_pathc, which);
    const char *path = files_path(found.gl_pathv[which] + strlen(files_folder()) + 1);
    globfree(&found);
    return path + strlen(files_folder()) + 1;
}

START_TEST(a_damaged_checkpoint_is_never_served)
{
    uint64_t seed = (uint64_t)_i;
    size_t bytes;
    make_state();
    const char *name = find("state/checkpoints/*", (size_t)_i);
    uint8_t *content = files_read(files_path(name), &bytes);
    for (int round = 0; round < 60; round++) {
        const size_t at = random_below(&seed, round % 2 ? bytes : 512);
        const uint8_t bit = (uint8_t)(1 << random_below(&seed, 8));
        const bool cut = round % 10 > 7;
        content[at] ^= bit;
        files_write(name, content, cut ? at : bytes);
        content[at] ^= bit;
        assert_refused("state", name);
    }
    size_t other_bytes;
    const void *other = files_read(files_path(find("state/checkpoints/*", !_i)), &other_bytes);
    files_write(name, other, other_bytes);
    assert_refused("state", "is another file");
    files_remove(name);
    assert_refused("state", "--set-aside");
    files_write(name, content, bytes);
    assert_whole();
}
END_TEST

START_TEST(a_damaged_log_is_refused)
{
    size_t bytes;
    make_state();
    oracle_restart(oracle_config("state"));
    fixture_create("marked", 1, 1, (struct table_options){0});
    const float mark = 12345.678F;
    fixture_set("marked", &(int64_t){0}, 1, &mark, 1);
    fixture_close();
    uint8_t *log = files_read(files_path("state/log.mdb"), &bytes);
    const struct {
        const void *bytes;
        size_t size;
    } targets[] = {{&mark, sizeof mark}, {"tmarked", 7}, {"last_generation", 15}};
    for (size_t i = 0; i < sizeof targets / sizeof *targets; i++) {
        uint8_t *damaged = memcpy(fixture_alloc(bytes, 1), log, bytes);
        for (uint8_t *at; (at = memmem(damaged, bytes, targets[i].bytes, targets[i].size));)
            *at ^= 2;
        files_write("state/log.mdb", damaged, bytes);
        assert_refused("state", "the log is damaged");
    }
    for (size_t kept = 0; kept <= 8192; kept += 8192) {
        files_write("state/log.mdb", log, kept);
        assert_refused("state", "the log is cut short");
    }
    files_remove("state/log.mdb");
    assert_refused("state", "\"log.mdb\" is missing");
    files_write("state/log.mdb", log, bytes);
    assert_whole();
}
END_TEST

/* A flipped bit takes a write out of its table's range of keys, where no checksum is read. */
START_TEST(a_log_that_has_lost_a_write_is_refused)
{
    size_t bytes;
    uint64_t seed = 4;
    make_state();
    oracle_restart(oracle_config("state"));
    oracle_run(&oracles[1], REQUEST_UPDATE, &seed);
    oracle_run(&oracles[1], REQUEST_UPDATE, &seed);
    fixture_close();
    const struct key key =
        record_write_key(oracles[1].generation, oracles[1].version - (uint64_t)_i);
    uint8_t *log = files_read(files_path("state/log.mdb"), &bytes);
    for (uint8_t *at; (at = memmem(log, bytes, key.bytes, key.size));)
        at[1] ^= 0x40;
    files_write("state/log.mdb", log, bytes);
    assert_refused("state", "\"sparse\": the log is damaged");

    struct engine_config config = oracle_config("state");
    config.state.set_aside = &oracles[1].name;
    config.state.set_aside_count = 1;
    oracle_restart(config);
    oracle_check(&oracles[0]);
    oracle_run(&oracles[1], REQUEST_CREATE, &seed); /* at a version above the lost one */
}
END_TEST

START_TEST(a_record_from_a_newer_release_is_refused)
{
    static const char text[] = "{\"tables\":\"2\",\"last_generation\":\"1\",\"dropped_version\":"
                               "\"0\",\"novelty\":\"1\"}";
    const struct change change = {record_key(RECORD_COUNTERS, ""), {{text, strlen(text)}}};
    struct database database;
    struct status status;
    make_state();
    ASSERT_OK(database_open(&database, files_path("state/log.mdb"), &status), &status);
    ASSERT_OK(database_commit(&database, &change, 1, &status), &status);
    database_close(&database);
    assert_refused("state", "\"novelty\", from a newer release");
}
END_TEST

START_TEST(another_format_is_refused)
{
    make_state();
    files_write("state/format", "hotrow state 3\n", 15);
    assert_refused("state", "format 3, from a newer release");
    files_write("state/format", "something else", 14);
    assert_refused("state", "is not hotrow's");
    files_remove("state/format");
    assert_refused("state", "\"format\" is missing");
    files_write("state/format", "hotrow state 2\n", 15);
    assert_whole();
    assert_refused("state", "another hotrowd is using it");
    assert_refused("dense", "Not a directory");
    assert_refused("absent/state", "No such file");
}
END_TEST

START_TEST(a_table_can_be_set_aside_and_mended)
{
    size_t bytes;
    make_state();
    const char *name = find("state/checkpoints/*", 0);
    const char *content = files_read(files_path(name), &bytes);
    const bool sparse = memmem(content, bytes, "\"sparse\"", 8) != NULL;
    files_write(name, content, bytes - 1);
    struct engine_config config = oracle_config("state");
    config.state.set_aside = &oracles[sparse].name;
    config.state.set_aside_count = 1;
    oracle_restart(config);
    oracle_check(&oracles[!sparse]);
    struct oracle successor = oracles[sparse];
    successor.exists = false;
    oracle_check(&successor);
    oracle_run(&successor, REQUEST_CREATE, &(uint64_t){0});

    files_write(find("state/set-aside/*/checkpoints/*", 0), content, bytes);
    oracle_restart(oracle_config(find("state/set-aside/*", 0)));
    oracle_check(&oracles[sparse]);
}
END_TEST

SUITE(state_damage)
{
    oracle_add_fixture(tests);
    tcase_add_loop_test(tests, a_damaged_checkpoint_is_never_served, 0, 2);
    tcase_add_test(tests, a_damaged_log_is_refused);
    tcase_add_loop_test(tests, a_log_that_has_lost_a_write_is_refused, 0, 3);
    tcase_add_test(tests, a_record_from_a_newer_release_is_refused);
    tcase_add_test(tests, another_format_is_refused);
    tcase_add_test(tests, a_table_can_be_set_aside_and_mended);
}
