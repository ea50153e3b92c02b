/* Sets of ids, as sorted arrays. Any thread. */
#ifndef HOTROW_CLI_LOADTEST_GENERATOR_IDS_H
#define HOTROW_CLI_LOADTEST_GENERATOR_IDS_H

#include <stddef.h>
#include <stdint.h>

/* Sorts the ids, removes repeats, and returns how many are left. */
size_t ids_make_set(int64_t *ids, size_t count);
/* The id's place in the set, or NULL. */
const int64_t *ids_find(const int64_t *set, size_t count, int64_t id);
/* Numbers the ids from 0 in their order of value. Returns how many differ, or 0 without memory. */
size_t ids_make_dense(int64_t *ids, size_t count);

#endif
