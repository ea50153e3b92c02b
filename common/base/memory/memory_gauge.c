#include "common/base/memory/memory_gauge.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/portable.h"

enum {
    TEXT_BYTES = 8192,
    CACHE_KEYS = 3,
};

struct cgroup_version {
    const char *marker; /* what stands before the cgroup's path in /proc/self/cgroup */
    const char *mount;
    const char *limit;
    const char *usage;
    const char *caches[CACHE_KEYS]; /* keys of memory.stat */
};

static const struct cgroup_version versions[] = {
    {"::",
     "/sys/fs/cgroup",
     "memory.max",
     "memory.current",
     {"active_file ", "inactive_file ", "slab_reclaimable "}},
    {":memory:",
     "/sys/fs/cgroup/memory",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"total_active_file ", "total_inactive_file "}},
};

static int open_in(const char *folder, const char *name)
{
    char path[PATH_MAX];
    const int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length < (int)sizeof path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
}

static void close_file(int descriptor)
{
    if (descriptor >= 0)
        close(descriptor);
}

static const char *read_text(int descriptor, char text[TEXT_BYTES])
{
    const ssize_t bytes = descriptor < 0 ? 0 : pread(descriptor, text, TEXT_BYTES - 1, 0);
    text[bytes > 0 ? bytes : 0] = '\0';
    return text;
}

static const char *next_line(const char *line)
{
    const char *end = line + strcspn(line, "\n");
    return *end ? end + 1 : end;
}

/* The number after `key` at the start of a line, or else `otherwise`. */
static uint64_t find_number(const char *text, const char *key, uint64_t otherwise)
{
    const size_t length = strlen(key);
    while (*text && strncmp(text, key, length) != 0)
        text = next_line(text);
    if (!*text)
        return otherwise;
    char *end;
    const uint64_t number = strtoull(text + length, &end, 10);
    return end > text + length ? number : otherwise;
}

static void add_cgroup(struct memory_gauge *gauge, const struct cgroup_version *version,
                       const char *folder)
{
    const int limit =
        gauge->cgroup_count < GAUGE_MOST_CGROUPS ? open_in(folder, version->limit) : -1;
    if (limit >= 0)
        gauge->cgroups[gauge->cgroup_count++] = (struct gauge_cgroup){
            version, limit, open_in(folder, version->usage), open_in(folder, "memory.stat")};
}

/* A container may have its own cgroup at the mount, and then lacks the folders on the way. */
static void add_ancestry(struct memory_gauge *gauge, const struct cgroup_version *version,
                         const char *root, const char *path)
{
    for (size_t length = strcspn(path, "\n") + 1; length-- > 0;) {
        char folder[PATH_MAX];
        const bool whole = length == 0 || (length > 1 && strchr("/\n", path[length]));
        if (whole && snprintf(folder, sizeof folder, "%s%s%.*s", root, version->mount, (int)length,
                              path) < (int)sizeof folder)
            add_cgroup(gauge, version, folder);
    }
}

void memory_gauge_open(struct memory_gauge *gauge, const char *root)
{
    char text[TEXT_BYTES];
    *gauge = (struct memory_gauge){.machine = open_in(root, "proc/meminfo")};
    const int memberships = open_in(root, "proc/self/cgroup");
    for (const char *line = read_text(memberships, text); *line; line = next_line(line)) {
        const char *rest = line + strcspn(line, ":");
        for (size_t i = 0; i < sizeof versions / sizeof *versions; i++) {
            const size_t length = strlen(versions[i].marker);
            if (strncmp(rest, versions[i].marker, length) == 0)
                add_ancestry(gauge, &versions[i], root, rest + length);
        }
    }
    close_file(memberships);
}

void memory_gauge_close(struct memory_gauge *gauge)
{
    close_file(gauge->machine);
    for (unsigned i = 0; i < gauge->cgroup_count; i++) {
        close_file(gauge->cgroups[i].limit);
        close_file(gauge->cgroups[i].usage);
        close_file(gauge->cgroups[i].statistics);
    }
}

static void lower_to_cgroup(struct memory_reading *reading, const struct gauge_cgroup *cgroup,
                            uint64_t uncharged, char text[TEXT_BYTES])
{
    uint64_t limit = find_number(read_text(cgroup->limit, text), "", UINT64_MAX);
    if (limit == UINT64_MAX)
        return;
    reading->total = min_u64(reading->total, limit);
    limit -= min_u64(uncharged, limit);
    uint64_t used = find_number(read_text(cgroup->usage, text), "", 0);
    if (limit - min_u64(used, limit) >= reading->available)
        return;
    read_text(cgroup->statistics, text);
    /* Cache that comes or goes between the readings must not pass for free memory. */
    char again[TEXT_BYTES];
    used = max_u64(used, find_number(read_text(cgroup->usage, again), "", 0));
    for (int i = 0; i < CACHE_KEYS && cgroup->version->caches[i]; i++)
        used -= min_u64(find_number(text, cgroup->version->caches[i], 0), used);
    reading->available = min_u64(limit - min_u64(used, limit), reading->available);
}

static uint64_t find_kibibytes(const char *text, const char *key)
{
    const uint64_t kibibytes = find_number(text, key, UINT64_MAX);
    return kibibytes == UINT64_MAX ? UINT64_MAX : kibibytes * 1024;
}

struct memory_reading memory_gauge_read(const struct memory_gauge *gauge)
{
    char text[TEXT_BYTES];
    read_text(gauge->machine, text);
    struct memory_reading reading = {find_kibibytes(text, "MemTotal:"),
                                     find_kibibytes(text, "MemAvailable:")};
    for (unsigned i = 0; i < gauge->cgroup_count; i++)
        lower_to_cgroup(&reading, &gauge->cgroups[i], gauge->uncharged, text);
    return reading;
}
