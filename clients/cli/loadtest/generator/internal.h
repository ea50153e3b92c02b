/* What the parts of the generator share. During a run, its threads only read all but the atomics.
 */
#ifndef HOTROW_CLI_LOADTEST_GENERATOR_INTERNAL_H
#define HOTROW_CLI_LOADTEST_GENERATOR_INTERNAL_H

#include <sys/types.h>

#include "clients/cli/loadtest/generator/dlrm.h"
#include "clients/cli/loadtest/generator/load.h"
#include "clients/cli/loadtest/generator/truth.h"
#include "clients/cli/loadtest/generator/zipf.h"
#include "protocol/limits.h"

/* Tables and Redis keys that the generator makes have names that start so. */
#define LOAD_PREFIX "hotrow-bench"
#define LOAD_PROGRESS_NS UINT64_C(100000000)

/* A lookup has one feature for each table. Updates and searches go to the first. */
struct load_table {
    char name[LIMIT_NAME_BYTES + 1];
    uint64_t rows;
    uint64_t made;       /* rows that there are to remove */
    uint64_t generation; /* of a table that the generator made */
    uint32_t bag;        /* 0: no pooling */
    uint64_t id_count;   /* in a lookup */
    uint64_t first_id;   /* their place among the lookup's ids */
    struct zipf zipf;
    struct truth truth;
};

struct load {
    struct load_plan plan;
    const struct target *target;
    struct arena arena;
    char tag[9]; /* sets this load's names apart from another's */
    struct load_table tables[DLRM_TABLES];
    uint32_t table_count;
    enum hotrow_dtype dtype;
    uint64_t row_bytes;   /* in that type */
    uint64_t lookup_ids;  /* of all features */
    uint64_t output_rows; /* of each feature */
    const int64_t *trace; /* renumbered, for a table of the generator's */
    _Atomic uint64_t trace_position;
    uint64_t trace_end; /* after its last whole bag; UINT64_MAX if there is no end */
    uint64_t runs;
    uint64_t progress_ns; /* of the latest report */
    _Atomic enum hotrow_code call_code;

    struct hotrow_client *client; /* for all but the runs' requests */
    struct hotrow_reply *hello;
    struct hotrow_reply *listing;
    pid_t cleaner; /* 0: none */
    int cleaner_pipe;
};

/* plan.c: fills in defaults, and refuses what cannot work. Laying out needs the table's size. */
enum status_code plan_settle(struct load_plan *plan, struct status *status);
enum status_code plan_lay_out(struct load *load, struct status *status);

/* load.c. Keeps the code for load_call_code(); `client` has the message. */
enum status_code load_call(struct load *load, const struct hotrow_client *client,
                           enum hotrow_code code, struct status *status);
/* Fails if the caller wants to stop. */
enum status_code load_report(struct load *load, const char *stage, double done,
                             struct status *status);
enum status_code load_connect(struct load *load, struct hotrow_client **client,
                              struct status *status);
void load_narrow(const float *from, uint64_t count, enum hotrow_dtype dtype, void *to);

#define load_fail(load, kind, status, ...)                                                         \
    ((void)((load)->call_code = (kind)), status_fail(status, STATUS_UNAVAILABLE, __VA_ARGS__))
#define load_no_memory(status, what)                                                               \
    status_fail(status, STATUS_OUT_OF_MEMORY, "no memory for %s", what)

#endif
