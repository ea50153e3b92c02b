/* Tables that get a delta file in each round, and what they must hold after any round.
 *
 * Rows go by number. Each delta deletes a third of the numbers and writes the others, but for every
 * tenth, which only the first writes. Odd rounds have tags and prices. */
#ifndef HOTROW_TESTS_MERGED_H
#define HOTROW_TESTS_MERGED_H

#include "tests/support/engine/keyed.h"
#include "tests/support/engine/oracle.h"

enum {
    MERGED_DIM = 16,
    MERGED_SMALL = 60,
    MERGED_LARGE = 24000, /* whose deltas have a file in the log, and an overlay */
};

struct merged {
    char name[16]; /* "m/" and its stem */
    uint64_t size;
    bool sparse;
    unsigned round; /* how many deltas it has had */
};

/* Those of files.h, device.h and watch.h. */
void merged_add_fixtures(TCase *tests);
/* As oracle_config(), but no log grows long enough for a checkpoint. */
struct engine_config merged_config(const char *state);
/* With far fewer rows in memory than any delta has. */
struct table_options merged_on_disk_if(bool on_disk);
void merged_create(const struct merged *plain, struct table_options options);

int64_t merged_id(const struct merged *plain, uint64_t number);
struct tensor merged_ids(const struct merged *plain);
/* The round that wrote it last; 0 if it is deleted. */
unsigned merged_writer(uint64_t number, unsigned round);
float merged_value(uint64_t number, unsigned writer);

/* These add tensors to the next file. The stem is empty in a file for one table. */
void merged_add_tensor(const char *stem, const char *name, const char *dtype, uint64_t rows,
                       uint64_t dim, const void *data);
void merged_add_delta(const struct merged *plain, const char *stem, unsigned round);
/* It also enters the delta in the model. */
void merged_add_keyed_delta(struct keyed *model, const char *stem, struct key_numbers written,
                            float value, struct key_numbers deleted);
/* Writes them to the file "delta", and gives its merge. The name "m" stands for all tables. */
struct request *merged_request(const char *table);

/* The first gives the merge of the tables' next round, the second counts that round, and the third
 * does both and runs it. */
struct request *merged_plan_next(const struct merged *plains, size_t count);
void merged_advance(struct merged *plains, size_t count);
void merged_run_next(struct merged *plains, size_t count);

/* Any thread may call these three. The rows are those of the first `count` numbers. */
bool merged_has_rows(const float *rows, uint64_t count, unsigned round);
struct request merged_search(const struct merged *plain);
bool merged_is_best(const struct merged *plain, const struct request *search, unsigned round);
/* By a lookup, a get and a search. */
void merged_check(const struct merged *plain);

#endif
