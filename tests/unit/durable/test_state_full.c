/* A state directory on a small file system, which each test mounts in a namespace of its own. */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/disk.h"
#include "common/base/log.h"
#include "tests/support/engine/disk_spy.h"
#include "tests/support/engine/model.h"
#include "tests/support/engine/oracle.h"

enum {
    ROWS = 4096,
    DIM = 256,
    TABLE_BYTES = sizeof(float) * ROWS * DIM,
};

enum trouble {
    SLOW_CHECKPOINT,
    NEARLY_FULL, /* of another program's file, so that only the log can grow */
    WHOLLY_FULL,
    TROUBLES,
};

static bool put_text(const char *path, const char *text)
{
    const int file = open(path, O_WRONLY | O_CLOEXEC);
    const bool written = file >= 0 && write(file, text, strlen(text)) > 0;
    disk_close(file);
    return written;
}

static bool enter_namespace(void)
{
    char user[32];
    char group[32];
    snprintf(user, sizeof user, "0 %u 1", getuid());
    snprintf(group, sizeof group, "0 %u 1", getgid());
    return (unshare(CLONE_NEWNS) == 0 ||
            (unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 && put_text("/proc/self/uid_map", user) &&
             put_text("/proc/self/setgroups", "deny") && put_text("/proc/self/gid_map", group))) &&
           mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL) == 0;
}

static const char *without_mounts(void)
{
    int ending = 1;
    const pid_t child = fork();
    if (child == 0)
        _exit(!enter_namespace() || mount("none", "/tmp", "tmpfs", 0, "size=1m") != 0);
    waitpid(child, &ending, 0);
    return ending == 0 ? NULL : "no file system can be mounted in a private namespace";
}

static void mount_disk(uint64_t bytes)
{
    char size[32];
    snprintf(size, sizeof size, "size=%llu", (unsigned long long)bytes);
    ck_assert(enter_namespace());
    ck_assert_int_eq(mount("none", files_make_folder("disk"), "tmpfs", 0, size), 0);
    log_set_level(LOG_LEVEL_ERROR);
    oracle_restart(oracle_config("disk/state"));
}

static void unmount_disk(void)
{
    fixture_close();
    ck_assert_int_eq(umount(files_path("disk")), 0);
}

static void fill_disk(uint64_t but_for)
{
    const int file = open(files_path("disk/other"), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    ck_assert_int_eq(fallocate(file, 0, 0, (off_t)(disk_free_bytes(file) - but_for)), 0);
    close(file);
}

/* Of several sizes up to `most` rows, all over the table. */
static bool try_write(struct model *model, uint64_t most, uint64_t *bytes)
{
    struct status status;
    const uint64_t lot = mix_u64(model->version);
    const uint64_t rows = most - lot % (most / 8);
    const struct tensor ids = model_ids(model, (lot >> 32) % (model->size - rows), rows);
    const bool written = model_try_update(model, ids, UPDATE_SET, &status) == STATUS_OK;
    ck_assert_msg(written || (status.code == STATUS_UNAVAILABLE &&
                              strstr(status.message, "No space left on device")),
                  "%s", status.message);
    *bytes += written ? rows * model->format.stride : 0;
    fixture_forget();
    return written;
}

/* The test's time limit ends it if the writes do not come back. */
static void keep_writing(struct model *model, uint64_t most, uint64_t wanted_bytes)
{
    for (uint64_t bytes = 0; bytes < wanted_bytes;)
        if (!try_write(model, most, &bytes))
            usleep(2000);
}

static void check_restart(const struct model *model)
{
    oracle_restart(oracle_config("disk/state"));
    ck_assert_uint_eq(fixture_table(model->name).version, model->version);
    model_lookup_ids(model, model_ids(model, 0, model->size));
}

/* A sparse table grows meanwhile. The larger writes have files. */
START_TEST(writes_come_back_at_the_advised_size)
{
    const enum trouble trouble = _i % TROUBLES;
    const uint64_t most = _i / TROUBLES % 2 ? 1400 : 100;
    const bool sparse = _i / TROUBLES / 2;
    mount_disk(4 * (uint64_t)TABLE_BYTES);
    struct model *model = model_create((struct model){"items", ROWS, DIM, .sparse = sparse});
    if (trouble == SLOW_CHECKPOINT)
        disk_spy_hold("checkpointer");
    else
        fill_disk(trouble == NEARLY_FULL ? 3 * TABLE_BYTES / 4 : 0);
    for (uint64_t bytes = 0; try_write(model, most, &bytes);)
        continue;
    if (trouble == SLOW_CHECKPOINT)
        disk_spy_hold(NULL);
    else
        files_remove("disk/other");
    keep_writing(model, most, (suite_is_small() ? 4 : 8) * (uint64_t)TABLE_BYTES);
    check_restart(model);
    unmount_disk();
}
END_TEST

START_TEST(a_smaller_disk_gets_its_checkpoints_early)
{
    mount_disk(5 * (uint64_t)TABLE_BYTES / 2);
    struct model *model = model_create((struct model){"items", ROWS, .dim = DIM});
    keep_writing(model, 100, 5 * (uint64_t)TABLE_BYTES);
    check_restart(model);
    unmount_disk();
}
END_TEST

/* The small table's log takes nearly all of the disk, as it may, and leaves it as free pages. */
START_TEST(the_log_gives_its_room_to_a_load)
{
    struct request load = {.kind = REQUEST_LOAD, .args.load = {"large", .file.path = "large.npy"}};
    float *values = calloc((size_t)ROWS * DIM, sizeof *values);
    files_write_table("large.npy", ROWS, DIM, values);
    free(values);
    mount_disk(4 * (uint64_t)TABLE_BYTES);
    struct model *model = model_create((struct model){"small", 200, .dim = DIM});
    disk_spy_hold("checkpointer");
    for (uint64_t bytes = 0; try_write(model, 100, &bytes);)
        continue;
    fixture_refused(&load, STATUS_UNAVAILABLE, "No space left on device");
    disk_spy_hold(NULL);
    while (fixture_run(&load) != STATUS_OK)
        usleep(2000);
    keep_writing(model, 100, TABLE_BYTES);
    check_restart(model);
    unmount_disk();
}
END_TEST

START_TEST(a_wholly_full_disk_starts_and_takes_a_drop)
{
    mount_disk(4 * (uint64_t)TABLE_BYTES);
    struct model *kept = model_create((struct model){"kept", 200, .dim = DIM});
    struct model *dropped = model_filled((struct model){"dropped", ROWS, .dim = DIM});
    fill_disk(0);
    for (uint64_t bytes = 0; try_write(kept, 8, &bytes);)
        continue;
    check_restart(dropped);
    fixture_drop("dropped");
    keep_writing(kept, 100, 2 * (uint64_t)TABLE_BYTES);
    check_restart(kept);
    unmount_disk();
}
END_TEST

SUITE_WITH(state_full, .skip_reason = without_mounts)
{
    oracle_add_fixture(tests);
    tcase_add_loop_test(tests, writes_come_back_at_the_advised_size, 0, 4 * TROUBLES);
    tcase_add_test(tests, a_smaller_disk_gets_its_checkpoints_early);
    tcase_add_test(tests, the_log_gives_its_room_to_a_load);
    tcase_add_test(tests, a_wholly_full_disk_starts_and_takes_a_drop);
}
