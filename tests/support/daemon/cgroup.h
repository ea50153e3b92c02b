/* A memory cgroup for a test's daemons: a child of the test's own, in version 1 or 2. No other
 * cgroup is changed. Every failure here fails the test. */
#ifndef HOTROW_TESTS_CGROUP_H
#define HOTROW_TESTS_CGROUP_H

#include <stdint.h>

/* Why there can be none here, or NULL. */
const char *cgroup_skip_reason(void);

/* For an unchecked fixture, whose teardown runs after a failure too. */
void cgroup_make(uint64_t limit);
void cgroup_remove(void);
/* To no more than it was made with. */
void cgroup_set_limit(uint64_t limit);

/* The `launcher` of a daemon that runs in it. */
const char *cgroup_launcher(void);

#endif
