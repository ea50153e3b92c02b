#include "tests/support/daemon/cgroup.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/suite.h"

enum {
    POLL_US = 10000,
    MAX_POLLS = 3000,
};

static const struct version {
    const char *marker;
    const char *mount;
    const char *limit;
    const char *swap_limit;
    bool swap_limit_has_memory;
} versions[] = {
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.memsw.limit_in_bytes",
     true},
    {"::", "/sys/fs/cgroup", "memory.max", "memory.swap.max", false},
};

static char folder[PATH_MAX];
static const char *limit_file;

static bool write_number(const char *name, uint64_t number)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "r+e");
    if (!file)
        return false;
    fprintf(file, "%" PRIu64, number);
    return fclose(file) == 0;
}

static bool name_folder(const struct version *version)
{
    FILE *file = fopen("/proc/self/cgroup", "re");
    const char *path = NULL;
    char line[PATH_MAX / 2];
    while (file && !path && fgets(line, sizeof line, file))
        path = strstr(line, version->marker);
    if (file)
        fclose(file);
    if (path)
        snprintf(folder, sizeof folder, "%s%.*s/hotrow-test-%d", version->mount,
                 (int)strcspn(path + strlen(version->marker), "\n"), path + strlen(version->marker),
                 getpid());
    return path != NULL;
}

static bool try_to_make(uint64_t limit)
{
    for (size_t i = 0; i < sizeof versions / sizeof *versions; i++) {
        const struct version *version = &versions[i];
        if (!name_folder(version) || mkdir(folder, 0755) != 0)
            continue;
        limit_file = version->limit;
        if (write_number(limit_file, limit)) {
            write_number(version->swap_limit, version->swap_limit_has_memory ? limit : 0);
            return true;
        }
        rmdir(folder);
    }
    return false;
}

const char *cgroup_skip_reason(void)
{
    if (!try_to_make(UINT64_C(1) << 30))
        return "this process cannot make a memory cgroup below its own";
    rmdir(folder);
    return NULL;
}

void cgroup_make(uint64_t limit)
{
    ck_assert_msg(try_to_make(limit), "cannot make a cgroup: %s", strerror(errno));
}

/* The daemon of a test that has failed is killed, and takes a moment to go. */
void cgroup_remove(void)
{
    for (int polls = 0; rmdir(folder) != 0; polls++) {
        ck_assert_msg(errno == EBUSY && polls < MAX_POLLS, "cannot remove %s: %s", folder,
                      strerror(errno));
        usleep(POLL_US);
    }
}

void cgroup_set_limit(uint64_t limit)
{
    ck_assert_msg(write_number(limit_file, limit), "cannot set the limit: %s", strerror(errno));
}

const char *cgroup_launcher(void)
{
    static char line[2 * PATH_MAX];
    snprintf(line, sizeof line, "echo $$ > '%s/cgroup.procs' && exec \"$@\"", folder);
    return line;
}
