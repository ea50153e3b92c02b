/* A small cache in the image, for tests of the stages in kernels/cache.h. Each call uploads the
 * image, runs one stage and downloads the result, so a test reads and writes plain host memory.
 *
 * The tables share the lines. Each has `keys` keys, and the same ids as its neighbours. */
#ifndef HOTROW_TESTS_RIG_H
#define HOTROW_TESTS_RIG_H

#include "tests/support/kernels/image.h"

#define RIG_TABLES 3

struct rig_shape {
    uint32_t lines;
    uint32_t keys;
    uint32_t dim; /* of float16 rows */
    enum policy policy;
    unsigned hashed; /* a bit a table: sparse ids in the shared index, or else a slot map */
};

/* Pointers here lead to the image's host copy. */
struct rig {
    struct rig_shape shape;
    struct table_view tables[RIG_TABLES];
    struct lines_view lines;
    struct index_view index;
    struct table_view *device_tables;
    struct kernel_counters counter_sets[RIG_TABLES]; /* of the last stage */
    uint64_t seed;
};

struct rig_batch {
    struct keys keys;
    uint32_t count;
    uint64_t *locations;
    struct miss *misses;
    struct miss *host_misses;
    uint32_t *miss_scratch;
    uint32_t miss_count;
    uint64_t *host_rows;
    uint32_t *reserved;
};

/* The same for the same round. Successive rounds vary everything, and include a single line. */
struct rig_shape rig_shape_of(int round);
/* Clears the image first. */
void rig_open(struct rig *rig, struct rig_shape shape, uint64_t seed);
/* Call after changing `tables`. */
void rig_share_tables(struct rig *rig);

uint64_t rig_id(const struct rig *rig, uint32_t table, uint32_t key);
uint32_t rig_key(const struct rig *rig, uint32_t table, uint64_t id);
uint8_t *rig_host_row(const struct rig *rig, uint32_t table, uint32_t key);
/* The key's line, or LINE_NONE. */
uint32_t rig_line(const struct rig *rig, uint32_t table, uint32_t key);
uint32_t rig_locks(const struct rig *rig, uint32_t line);
/* Holds the words, owners, scores and rows against each other; returns how many keys are cached. */
uint32_t rig_check(const struct rig *rig);

/* The sum of a field over the counter sets of the last stage. */
#define RIG_TOTAL(rig, field)                                                                      \
    ((rig)->counter_sets[0].field + (rig)->counter_sets[1].field + (rig)->counter_sets[2].field)

/* For a stage that a test calls itself: after image_upload() and the call, rig_collect(). */
struct lines_view rig_device_lines(const struct rig *rig);
struct keys rig_device_keys(struct keys keys);
void rig_collect(struct rig *rig);

struct keys rig_keys_take(uint32_t capacity, bool counted);
/* Its keys have a count on the device. */
struct rig_batch rig_batch_take(uint32_t capacity);
void rig_batch_clear(struct rig_batch *batch);
void rig_batch_add(const struct rig *rig, struct rig_batch *batch, uint32_t table, uint32_t key);
/* Replaces the batch's keys with `count` distinct random ones. */
void rig_batch_draw(struct rig *rig, struct rig_batch *batch, uint32_t count);

/* Also looks the misses up in the host tier, where each key's row has the key's number. */
void rig_probe(struct rig *rig, struct rig_batch *batch, bool lock);
void rig_reserve(struct rig *rig, struct rig_batch *batch);
void rig_fill(struct rig *rig, struct rig_batch *batch, struct fill_range range);
void rig_publish(struct rig *rig, struct rig_batch *batch);
void rig_unlock(struct rig *rig, struct rig_batch *batch);
/* Probe to publish. The counter sets then cover all four stages. */
void rig_admit(struct rig *rig, struct rig_batch *batch);
/* Admits and unlocks random batches until the cache has been turned over. */
void rig_warm(struct rig *rig);
/* Every location of the batch leads to its key's row. */
void rig_check_batch(const struct rig *rig, const struct rig_batch *batch);

#endif
