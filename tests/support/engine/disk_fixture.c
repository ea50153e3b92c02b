#include "tests/support/engine/disk_fixture.h"

#include <glob.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base/log.h"
#include "tests/support/random.h"

struct table_options disk_options(uint64_t host_rows)
{
    return (struct table_options){.host_rows = given(host_rows)};
}

static void setup(void)
{
    fixture_setup();
    files_setup_in_memory();
    oracle_restart(oracle_config("state"));
}

static void teardown(void)
{
    disk_spy_spoil_blocks(0, 0, BAD_BLOCK_NONE);
    log_set_level(LOG_LEVEL_INFO);
    model_free_all();
    fixture_teardown();
    files_teardown();
}

size_t disk_find_files(const char *suffix, char path[PATH_MAX])
{
    glob_t found = {0};
    snprintf(path, PATH_MAX, "%s/state/checkpoints/*%s", files_folder(), suffix);
    glob(path, 0, NULL, &found);
    const size_t count = found.gl_pathc;
    snprintf(path, PATH_MAX, "%s", count > 0 ? found.gl_pathv[0] : "");
    globfree(&found);
    return count;
}

void disk_await_files(const char *suffix, size_t count)
{
    char path[PATH_MAX];
    for (int naps = 0; disk_find_files(suffix, path) != count; naps++) {
        ck_assert_int_lt(naps, 10000);
        usleep(1000);
    }
}

void disk_restart_cold(struct engine_config config)
{
    char path[PATH_MAX];
    fixture_close();
    while (disk_find_files(".hot", path) > 0)
        ck_assert_int_eq(unlink(path), 0);
    oracle_restart(config);
}

void disk_checkpoint_and_restart(void)
{
    struct engine_config config = oracle_config("state");
    config.state.checkpoint_after = 1;
    disk_restart_cold(config);
    for (size_t i = 0; i < fixture_stats().table_count; i++)
        while (fixture_stats().tables[i].log_bytes > 0)
            usleep(1000);
    oracle_restart(oracle_config("state"));
}

struct tensor disk_random_ids(const struct model *model, uint64_t count, uint64_t *seed)
{
    int64_t *ids = fixture_alloc(count, sizeof *ids);
    for (uint64_t i = 0; i < count; i++)
        ids[i] = model_id(model, random_below(seed, model->size));
    return vector_of(DTYPE_INT64, ids, count);
}

void disk_run_json(enum request_kind kind, const char *arguments)
{
    struct request *request = json_request(kind, arguments);
    ASSERT_OK(request->status.code, &request->status);
    FIXTURE_OK(request);
}

void disk_add_fixture(TCase *tests)
{
    tcase_add_checked_fixture(tests, setup, teardown);
    json_request_add_fixture(tests);
}
