/* Tables of rows like embeddings, for the cases of the narrow copy, in the search cases' engine.
 *
 * A clustered row is one of 4,096 normal centres plus 0.7 x normal noise, with column j scaled by
 * 1/sqrt(j), rotated, moved by 2 in a common direction, and brought to length 1. The noise is a sum
 * of four vectors, each one of 2,048, which is quick to draw. Queries are drawn as rows are. Any
 * row can be computed again, until a table of another dim is loaded. */
#ifndef HOTROW_BENCH_SEARCH_ROWS_H
#define HOTROW_BENCH_SEARCH_ROWS_H

#include "tests/bench/cases/search_shared.h"

/* A shop's attributes. */
enum {
    CATEGORY,
    PRICE,
    BRAND,
    RATING,
    ATTRIBUTES
};

extern const char *const search_rows_attribute_names[ATTRIBUTES];

/* Even over 100 categories, prices below 1,000, 1,000 brands, and ratings below 5. */
double search_rows_attribute(int attribute, uint64_t row);

struct search_rows {
    struct search_table search; /* from search_describe(): float16 or float32, by 32 columns */
    bool clustered;             /* or else normal */
    float offset;               /* added to every value */
    bool tenth_equal;           /* every tenth row, and every query, is one vector */
    bool has_attributes;
    enum search_copy_choice search_copy;
    uint64_t host_rows; /* puts it on disk, unless 0 */
};

enum status_code search_rows_load(struct bench *bench, const struct search_rows *rows);
enum status_code search_rows_drop(struct bench *bench, const struct search_rows *rows);
/* These two are for any thread. */
struct request search_rows_update(const struct search_rows *rows, int64_t *ids, float *values,
                                  uint64_t count);
void search_rows_draw(const struct search_rows *rows, uint64_t row, float *values);

/* A request for k rows for each of so many queries, from the `first` on. */
enum status_code search_rows_open_run(struct bench *bench, const struct search_rows *rows,
                                      uint64_t first, uint32_t queries, uint32_t k,
                                      struct search_run *run);
/* Repeats a search until the table's copy, if it gets one, is whole and keeps its width. */
enum status_code search_rows_settle(struct bench *bench, const struct search_rows *rows,
                                    struct search_run *run);
/* Times a search once the table's copy has settled. Checks its first query's scores, their order,
 * and a sample of the rows that it has left out. */
enum status_code search_rows_time(struct bench *bench, const struct search_rows *rows,
                                  uint32_t queries, enum metric metric, struct search_run *run,
                                  double *time);
enum status_code search_rows_describe(struct bench *bench, const struct search_rows *rows,
                                      struct table_info *info);

#endif
