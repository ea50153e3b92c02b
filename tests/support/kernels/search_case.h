/* A search for the conformance suites: built in host memory, changed freely by the test, and run on
 * the backend under test. It needs the fixture of device.h, and lives until device_release(). */
#ifndef HOTROW_TESTS_SEARCH_CASE_H
#define HOTROW_TESTS_SEARCH_CASE_H

#include "tests/support/kernels/device.h"
#include "tests/support/random.h"

struct search_shape {
    enum row_type type;
    uint32_t dim;
    uint32_t rows;
    uint32_t queries;
    uint32_t k;
    /* Rows hold whole numbers from -8 to 7 alone, and dot and l2 must be exact. */
    bool whole;
};

struct search_case {
    struct search_job job;
    struct search_query *queries;
    uint8_t *rows;
    float *vectors;        /* the queries', side by side */
    uint32_t column_count; /* of the job's, none of which is a set */
    bool whole;
    bool pinned; /* queries, lists and results lie in pinned memory, not on the device */
    const uint8_t *uploaded; /* the rows, until one changes */
    uint64_t seed;
};

/* A size for the backend under test. The GPU's kernels need the full one to take their sample. */
uint32_t search_case_scale(uint32_t full, uint32_t small);

/* Random rows and queries, with no filter of any kind. */
struct search_case search_case_open(struct search_shape shape);
void search_case_put(struct search_case *test, uint32_t row, const float *values);
/* Makes a query equal to a stored row. */
void search_case_aim(struct search_case *test, uint32_t query, uint32_t row);
/* Gives the job a skip bitmap, or tags, all 0. */
uint32_t *search_case_skip(struct search_case *test);
uint64_t *search_case_tags(struct search_case *test);
/* A list for the caller to fill. */
int64_t *search_case_list(struct row_list *list, uint64_t count);

/* A narrow copy of the rows as they are now, around a centre whose values are all `offset`. */
struct narrow_copy search_case_copy(const struct search_case *test, uint32_t bits, float offset);

/* Runs it with poisoned scratch and results, and returns `nan_query`. The results are then in the
 * queries, with ties in the order of their ids. A threshold that is NaN, as at the start, stands
 * for none. */
int64_t search_case_run(struct search_case *test, enum metric metric);
/* Runs it, and fails the test unless the reference agrees. */
void search_case_check(struct search_case *test, enum metric metric);
void search_case_check_metrics(struct search_case *test);

#endif
