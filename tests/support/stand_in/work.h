/* An operation of the stand-in, with its own copy of the arguments. */
#ifndef HOTROW_TESTS_STAND_IN_WORK_H
#define HOTROW_TESTS_STAND_IN_WORK_H

#include "tests/support/stand_in/internal.h"

enum work_kind {
    WORK_COPY,
    WORK_CLEAR,
    WORK_COPY_ROWS,
    WORK_SUM_LENGTHS,
    WORK_GATHER,
    WORK_REPLICATE,
    WORK_LINEARISE,
    WORK_UNIQUE,
    WORK_PROBE,
    WORK_RESERVE,
    WORK_FILL,
    WORK_PUBLISH,
    WORK_EXPAND,
    WORK_UNLOCK,
    WORK_PATCH,
    WORK_EVICT,
    WORK_REINDEX,
    WORK_SELECT,
    WORK_SEARCH,
    WORK_NARROW_ROWS,
};

struct work {
    enum work_kind kind;
    /* The operation's host array, if it has one: a copy's pageable source, features, key sources,
     * the table to evict, or a select's offsets. */
    const void *array;
    size_t array_bytes;
    union {
        struct {
            void *to;
            const void *from;
            size_t bytes;
            bool pageable; /* either side may be any memory */
        } copy;
        struct row_copy rows;
        struct length_sums sums;
        struct replicate replicate;
        struct linearise_job linearise;
        struct unique_job unique;
        struct probe_job probe;
        struct admit_job admit;
        struct fill_job fill;
        struct expand_job expand;
        struct unlock_job unlock;
        struct patch_job patch;
        struct {
            struct lines_view lines;
            uint32_t first;
            struct index_view from;
            struct index_view to;
        } sweep;
        struct select_job select;
        struct search_job search;
        struct narrow_job narrow;
    };
};

/* Checks that kernels reach the work's arrays, and runs it on a stream of the device's CPU backend.
 * The caller has revealed the device's memory. */
void work_run(const struct stand_in *device, struct stream *stream, const struct work *work);

#endif
