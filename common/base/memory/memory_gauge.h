/* What the kernel says of the memory of the machine, the process's cgroup and those above it.
 *
 * The files stay open and nothing is allocated, so that it can be read from inside malloc(), and
 * when descriptors have run out. Any thread may read it. */
#ifndef HOTROW_BASE_MEMORY_MEMORY_GAUGE_H
#define HOTROW_BASE_MEMORY_MEMORY_GAUGE_H

#include <stdint.h>

#define GAUGE_MOST_CGROUPS 16

/* A descriptor is -1 where there is no such file. */
struct memory_gauge {
    int machine;
    _Atomic uint64_t uncharged; /* in use by the process, though no cgroup is charged for it */
    unsigned cgroup_count;
    struct gauge_cgroup {
        const struct cgroup_version *version;
        int limit;
        int usage;
        int statistics;
    } cgroups[GAUGE_MOST_CGROUPS];
};

/* The least of each among them all; UINT64_MAX if none tells. */
struct memory_reading {
    uint64_t total;
    uint64_t available; /* with the caches that the kernel can reclaim */
};

/* `root` stands before /proc and /sys. */
void memory_gauge_open(struct memory_gauge *gauge, const char *root);
void memory_gauge_close(struct memory_gauge *gauge);
struct memory_reading memory_gauge_read(const struct memory_gauge *gauge);

#endif
