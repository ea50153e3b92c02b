/* Random features for the gather, built in the image together with their right results. What each
 * position should read is drawn first and its id is made to fit, so no kernel code is trusted. */
#ifndef HOTROW_TESTS_GATHER_CASE_H
#define HOTROW_TESTS_GATHER_CASE_H

#include "tests/support/kernels/image.h"

/* How ids lead to rows. */
enum case_path {
    PATH_DIRECT,
    PATH_DELETED,
    PATH_HASH,
    PATH_CACHED_SLOTS,
    PATH_CACHED_HASH,
    PATH_SAVED,
    PATH_COUNT,
};

struct gather_shape {
    enum row_type type;
    uint32_t dim;
    enum dtype dtype;
    enum pooling pooling;
    enum case_path path;
    uint32_t table_rows;
    uint32_t outputs;     /* rows: ids, or bags */
    uint32_t longest_bag; /* Bags have any length from 0 to this. */
    uint32_t out_gap;     /* elements between output rows */
    uint32_t out_skew;    /* elements from an aligned address to the output */
    uint32_t rowless;     /* ids in a hundred that are padding, invalid or missing */
    bool weighted;
    bool narrow_ids;
    bool narrow_offsets;
    bool fallback;
    bool overlaid; /* An overlay has other rows for some ids, and deletes some. */
    bool misses;   /* Cached paths then miss some ids. */
    bool specials; /* NaN, infinities, zeros of both signs and subnormals among the values */
    bool loose_ends;
};

struct gather_case {
    struct gather_shape shape;
    struct gather_feature feature; /* with the addresses of the image's host copy */
    uint32_t *expected;            /* the bits of each output element */
    uint8_t *touched;
    struct kernel_counters counters;
    bool missed;
};

/* Small, and random in everything but misses and loose ends. */
struct gather_shape gather_shape_random(uint64_t *seed);

void gather_case_build(struct gather_case *built, struct gather_shape shape, uint64_t *seed);
/* Changes an offset. If that is a fault, the caller also sets the counters' `bad_bag`. */
void gather_case_set_offset(struct gather_case *built, uint32_t position, int64_t offset);

/* Gathers all the cases in one call at each CPU level, checks every byte of the image and the
 * counter sets, and then frees the cases and clears the image. */
void gather_cases_check(struct gather_case *cases, uint32_t count);

#endif
