/* What the outside knows of a table: the options that make it, its description and its counters. */
#ifndef HOTROW_STORE_TABLE_INFO_H
#define HOTROW_STORE_TABLE_INFO_H

#include "common/base/optional.h"
#include "kernels/cache.h"
#include "protocol/limits.h"
#include "protocol/positions.h"
#include "protocol/schema.h"

enum placement {
    PLACEMENT_AUTO,
    PLACEMENT_RESIDENT,
    PLACEMENT_CACHED,
};

/* The narrow copy that searches scan first; see search_copy.h. */
enum search_copy_choice {
    SEARCH_COPY_AUTO,
    SEARCH_COPY_NONE,
    SEARCH_COPY_INT8,
    SEARCH_COPY_INT4,
};

struct table_options {
    struct optional row_type;  /* enum row_type */
    struct optional placement; /* enum placement */
    struct optional policy;    /* enum policy */
    struct optional cache_rows;
    struct optional fallback_id; /* the bits of an id */
    struct optional search_copy; /* enum search_copy_choice */
    struct optional ttl_s;
    struct optional max_rows;
    /* These two are stored with a table that keeps write times, which it does for good once it has
     * had either of those. Rows that have no stored time count from the first. The second has the
     * bits of table_clock_ahead(). */
    struct optional timed_from;
    struct optional clock_ahead;
    bool remote;
    struct optional host_rows;
    struct optional row_file; /* This is stored with a table on disk: the number of its file. */
    bool temporary;
    /* What a temporary table was given as `remote` and `host_rows`. Until then it is local. */
    struct {
        bool remote;
        struct optional host_rows;
    } once_renamed;
    bool complete; /* A swap takes none of those that are not given from the old table. */
};

static inline bool table_options_mean_disk(const struct table_options *options)
{
    return options->host_rows.given && !options->remote;
}

enum counter {
    COUNTER_IDS,
    COUNTER_UNIQUE,
    COUNTER_HITS,
    COUNTER_MISSES,
    COUNTER_CPU_ROUTED,
    COUNTER_FETCHED,
    COUNTER_EVICTIONS,
    COUNTER_CONFLICTS,
    COUNTER_LOCKED,
    COUNTER_INVALID,
    COUNTER_MISSING,
    COUNTER_EXPIRED,
    COUNTER_DISPLACED,
    COUNTER_COUNT,
};

/* What a remote table shows beside its counters: some gauges, and then more counters. */
enum remote_figure {
    REMOTE_HELD,
    REMOTE_LAG,
    REMOTE_LAG_MS,
    REMOTE_PENDING,
    REMOTE_FETCHED,
    REMOTE_EVICTIONS,
    REMOTE_APPLIED,
    REMOTE_SKIPPED,
    REMOTE_CLAIMED,
    REMOTE_RETRIES,
    REMOTE_RESTARTS,
    REMOTE_FAILURES,
    REMOTE_FIGURE_COUNT,
    REMOTE_FIRST_COUNTER = REMOTE_FETCHED,
};

struct table_info {
    char name[LIMIT_NAME_BYTES + 1];
    uint64_t rows; /* dense: the number of ids; sparse: the rows that exist */
    uint32_t dim;
    bool sparse;
    bool keyed; /* by strings */
    bool has_labels;
    bool temporary;
    enum row_type row_type;
    enum placement placement; /* resident or cached */
    enum policy policy;       /* of a cached table */
    uint64_t cache_rows;      /* lines that a cached table can use now, shared or its own */
    uint64_t version;
    uint64_t generation;
    uint64_t host_bytes;
    uint64_t gpu_bytes;                  /* of the budget, apart from a shared cache */
    enum search_copy_choice search_copy; /* that it has now; never auto */
    uint64_t search_copy_rows;
    uint64_t search_copy_bytes;
    uint64_t counters[COUNTER_COUNT];
    uint64_t written_rows;
    uint64_t write_age_ms;
    uint64_t log_bytes;
    uint64_t checkpoint_age_ms;   /* UINT64_MAX without one */
    struct table_options options; /* as they were given */
    const struct schema *schema;  /* the table's own, except in the engine's statistics */
    struct positions positions;   /* only in those statistics */
    bool is_remote;
    uint64_t host_rows; /* 0 unless it is bounded */
    bool on_disk;
    uint64_t disk_bytes;
    uint64_t remote[REMOTE_FIGURE_COUNT]; /* A table on disk has some of them too. */
};

/* Each is indexed by its enum, and ended by NULL. */
extern const char *const placement_names[];
extern const char *const policy_names[];
extern const char *const search_copy_names[];
extern const char *const counter_names[];
extern const char *const remote_figure_names[];

#endif
