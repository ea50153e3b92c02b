/* A table "t" with `ttl_s` or `max_rows`, a plain model of it, and clocks that move only when a
 * test moves them. */
#ifndef HOTROW_TESTS_AGING_H
#define HOTROW_TESTS_AGING_H

#include "tests/support/engine/oracle.h"

#define AGING_SECOND_NS INT64_C(1000000000)
#define AGING_YEAR_S INT64_C(31536000)
#define AGING_IDS 900
#define AGING_DIM                                                                                  \
    384 /* so wide that tables are compacted, and long writes are replayed in pieces */

/* Id n's row has one value throughout. */
struct aging_entry {
    uint64_t place; /* among the model's writes; 0 without a row */
    int64_t written_s;
    float value;
    int64_t tags;
};

struct aging_model {
    struct table_options options;
    int64_t now_s;
    uint64_t writes; /* of single rows */
    struct aging_entry rows[AGING_IDS];
};

enum aging_edit {
    AGING_SET,
    AGING_SET_TAGGED,
    AGING_ADD,
    AGING_ONLY_TAGS,
    AGING_DELETE,
    AGING_EDIT_COUNT,
};

extern struct aging_model aging_expected;
extern struct engine_config aging_config; /* The test sets it, for restarts. */
extern _Atomic int64_t aging_time_of_day_s;
extern _Atomic int64_t aging_fraction_ns; /* of the time of day and of the uptime */

/* Its own, and those of files.h and watch.h. */
void aging_add_fixtures(TCase *tests);

void aging_pass(int64_t seconds);
/* The host restarts too. */
void aging_restart_after(int64_t seconds);

/* These change only the model. The last returns how many rows are left. */
void aging_enter(struct aging_entry *row, enum aging_edit change, int value);
void aging_expire(void);
uint64_t aging_displace(void);

/* After the last id comes 0 again. */
struct tensor aging_range(unsigned first, unsigned count);
/* The first only gives the request. The second runs it, and enters it in the model. */
struct request *aging_plan(enum aging_edit change, unsigned first, unsigned count, int value);
void aging_write(enum aging_edit change, unsigned first, unsigned count, int value);
/* Writes the first ids to "file.safetensors", and enters them in the model. */
void aging_write_file(unsigned count);
struct request *aging_snapshot_and_plan_swap(void);

/* The only table, which may be temporary. */
struct table_info aging_described(void);
/* Both ask for sweeps while they wait. */
void aging_await_rows(uint64_t rows);
void aging_await_version_above(uint64_t version);
/* The table must be the model's. */
void aging_check(void);
void aging_check_once_swept(void);

#endif
