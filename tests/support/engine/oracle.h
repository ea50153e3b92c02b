/* Oracles: seeded writes of every kind to one table, and a plain copy of what they must leave.
 * A row is ORACLE_DIM times one small whole number, so sums are exact. Checks go through the
 * fixture's engine, and files lie in files_folder(), which must be its data root. */
#ifndef HOTROW_TESTS_ORACLE_H
#define HOTROW_TESTS_ORACLE_H

#include "tests/support/engine/engine.h"
#include "tests/support/files.h"

#define ORACLE_IDS 300 /* more than a new sparse table has room for */
#define ORACLE_DIM 3
#define ORACLE_TAGS 3

struct oracle {
    const char *name;
    bool sparse;
    struct table_options options;

    bool exists;
    bool unstamped;   /* made by a request with no reply: its version and generation are higher */
    uint64_t version; /* both stay after a drop */
    uint64_t generation;
    struct optional position; /* in its one source */
    uint64_t rows_written;
    uint64_t places[ORACLE_IDS]; /* of each row among those, for `max_rows` */
    bool present[ORACLE_IDS];
    float values[ORACLE_IDS];
    uint64_t tags[ORACLE_IDS];
};

/* A request and its arrays. It must not move. */
struct oracle_write {
    struct request request;
    unsigned numbers[ORACLE_IDS];
    int64_t ids[ORACLE_IDS];
    float values[ORACLE_IDS][ORACLE_DIM];
    int64_t tags[ORACLE_IDS];
    unsigned which_delta; /* of a merge, and its file */
    char delta[16];
};

/* Writes the files that the loads read, "dense" and "sparse", with the tensor "tags" and the
 * second with "ids", and those of the merges. */
void oracle_write_files(void);
int64_t oracle_id(const struct oracle *oracle, unsigned number);

/* Makes a request of this kind, or of any that suits the table. Only the second draws merges,
 * and positions, of which some are repeats. Any thread, like the next. */
void oracle_plan(const struct oracle *oracle, enum request_kind kind, uint64_t *seed,
                 struct oracle_write *write);
void oracle_plan_any(const struct oracle *oracle, uint64_t *seed, struct oracle_write *write);
/* Enters a write. With a `result`, false if that has not the version or generation that it must. */
bool oracle_enter(struct oracle *oracle, const struct oracle_write *write,
                  const struct write_result *result);
/* Plans, runs and enters a write, which must succeed. */
void oracle_run(struct oracle *oracle, enum request_kind kind, uint64_t *seed);

/* NULL if the engine's table is the oracle's, and otherwise how they differ. */
const char *oracle_compare(struct oracle *oracle);
void oracle_check(struct oracle *oracle);
/* The table must be the oracle's, with or without all of one write. True if it has that. */
bool oracle_check_either(struct oracle *oracle, const struct oracle_write *unanswered);

/* The fixture's configuration, with this state directory under files_folder(). */
struct engine_config oracle_config(const char *state_directory);
/* Reopens the fixture's engine, and recovers. */
void oracle_restart(struct engine_config config);
size_t oracle_count_checkpoints(const char *state_directory);
void oracle_add_fixture(TCase *tests);

#endif
