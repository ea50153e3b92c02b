/* An engine with the state directory "state", in memory, for tests of tables on disk. */
#ifndef HOTROW_TESTS_DISK_FIXTURE_H
#define HOTROW_TESTS_DISK_FIXTURE_H

#include <limits.h>

#include "tests/support/engine/disk_spy.h"
#include "tests/support/engine/json_request.h"
#include "tests/support/engine/model.h"
#include "tests/support/engine/oracle.h"

enum {
    WIDE_DIM = 1024, /* A thousand such rows are more than may be dirty. */
    WIDE_BYTES = WIDE_DIM * sizeof(float),
};

void disk_add_fixture(TCase *tests);
struct table_options disk_options(uint64_t host_rows);

/* Of the files among the checkpoints: how many match, and the path of the first. */
size_t disk_find_files(const char *suffix, char path[PATH_MAX]);
void disk_await_files(const char *suffix, size_t count);

/* Without the hot ids. */
void disk_restart_cold(struct engine_config config);
/* Afterwards no row is dirty or in memory, and the log is empty. */
void disk_checkpoint_and_restart(void);

struct tensor disk_random_ids(const struct model *model, uint64_t count, uint64_t *seed);
void disk_run_json(enum request_kind kind, const char *arguments);

#endif
