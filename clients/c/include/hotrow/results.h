/* The result of each method, and the reply that owns it. */
#ifndef HOTROW_RESULTS_H
#define HOTROW_RESULTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

struct hotrow_limits {
    uint64_t message_bytes;
    uint64_t nesting;
    uint64_t reply_bytes;
    uint64_t ids;
    uint64_t dim;
    uint64_t k;
    uint64_t tables;
    uint64_t connections;
    uint64_t tickets;
    uint64_t ticket_timeout_ms;
    uint64_t buffers;           /* a connection */
    uint64_t buffer_bytes;      /* a connection */
    uint64_t host_buffer_bytes; /* the daemon */
    uint64_t connection_bytes;  /* the daemon */
    uint64_t message_values;
    uint64_t lookup_values;
    uint64_t features;
    uint64_t message_timeout_ms;
    uint64_t stall_timeout_ms;
    uint64_t sources; /* a table */
};

struct hotrow_device {
    const char *name;
    const char *uuid; /* "GPU-" and the rest, as nvidia-smi shows it; "" on the CPU */
};

struct hotrow_hello_result {
    uint64_t protocol;
    const char *version;
    const char *backend;
    const char *device;
    const struct hotrow_limits *limits;
    const char *gpu_sharing; /* "mps" or "time_slicing"; "none" on the CPU */
    const char *route;       /* "auto", "gpu" or "cpu" */
    bool durable;            /* writes are kept across a restart */
    const char *role;        /* of this connection: "read", "write" or "admin" */
    const struct hotrow_device *const *devices;
    size_t device_count;
};

struct hotrow_write_result {
    uint64_t version;
    uint64_t generation; /* of create and load */
    uint64_t rows;       /* likewise */
    uint64_t dim;        /* likewise */
    /* Of rename, and of a load with `all`, in place of the above: each has a name and those four.
     */
    const struct hotrow_table *const *tables;
    size_t table_count;
    uint64_t missing;    /* of an update without values: the ids that have no row, and got none */
    const char *skipped; /* of a load with `all`: the 2-D tensors that it left out, or "" */
    bool applied; /* of update, delete and a merge: false if the table had had the position */
};

struct hotrow_labels_result {
    uint64_t generation;
    struct hotrow_tensor ids; /* int64, for names; -1 for one that no row has */
    const char *const *names; /* for ids; NULL for one outside the table. Not always UTF-8. */
    size_t name_count;
};

struct hotrow_get_result {
    uint64_t version;
    size_t count; /* of the ids */
    const bool *found;
    struct hotrow_tensor tags; /* uint64; 0 where there is no row */
    /* All of the table's, each with `present`, and as int64, float32 or strings. If no id has a
     * value or a member, the dtype is int64, and if none has a set there are no offsets. */
    const struct hotrow_attribute *attributes;
    size_t attribute_count;
};

struct hotrow_scan_result {
    uint64_t version;
    struct hotrow_tensor ids; /* int64; it may be empty before the end */
    const char *const *names; /* their keys, if the table has string keys; else NULL */
    const char *cursor;       /* for the next page; NULL at the end */
};

struct hotrow_position {
    const char *source;
    uint64_t position;
};

struct hotrow_table {
    const char *name;
    uint64_t rows;
    uint64_t dim;
    const char *keys; /* "dense", "sparse" or "string" */
    const char *row_type;
    const char *placement;
    uint64_t version;
    uint64_t generation;
    const char *policy;  /* of a cached table */
    uint64_t cache_rows; /* the lines that a cached table can use */
    bool labels;         /* its rows have words */
    bool remote;
    uint64_t host_rows; /* 0 unless it is bounded */
    bool temporary;
    const char *attributes;  /* as in the options; empty if it has none */
    const char *search_copy; /* the narrow copy that it has now: "none", "int8" or "int4" */
    uint64_t search_copy_rows;
    uint64_t search_copy_bytes;
    uint64_t ttl_s; /* 0 without, like the next */
    uint64_t max_rows;
    const struct hotrow_position *const *positions; /* of `tables` */
    size_t position_count;
    bool applied; /* of a merge with `all`: false if this table had had the position */
};

struct hotrow_tables_result {
    const struct hotrow_table *const *tables;
    size_t table_count;
};

struct hotrow_lookup_result {
    const struct hotrow_tensor *outputs; /* one a feature, or one in all with `concat` */
    size_t output_count;
    size_t feature_count; /* the length of the three lists below */
    const uint64_t *versions;
    const uint64_t *invalid;
    const uint64_t *missing;
};

struct hotrow_prefetch_result {
    uint64_t ticket; /* 0 with `warm_only` */
    uint64_t unique;
    uint64_t fetched;
};

struct hotrow_topk_result {
    struct hotrow_tensor ids;    /* int64 [queries, k] */
    struct hotrow_tensor scores; /* float32 [queries, k] */
    struct hotrow_tensor counts; /* int32 [queries], each from 0 to k */
    uint64_t version;
    /* With string keys, those of `ids`, which are NULL past a count. Otherwise NULL. */
    const char *const *names;
};

struct hotrow_select_result {
    struct hotrow_tensor indices; /* int64 [segments, k] */
    struct hotrow_tensor values;  /* float32 [segments, k] */
    struct hotrow_tensor counts;  /* int32 [segments], each from 0 to k */
};

struct hotrow_memory_stats {
    uint64_t host_bytes;
    uint64_t gpu_bytes;
    uint64_t gpu_budget_bytes; /* 0 if there is none */
    uint64_t gpu_scratch_bytes;
    uint64_t gpu_bookkeeping_bytes;
    uint64_t host_buffer_bytes;
    uint64_t gpu_buffer_bytes; /* part of gpu_bytes */
    uint64_t connection_bytes;
};

struct hotrow_method_stats {
    const char *name;
    uint64_t count;
    uint64_t errors;
    double p50_us;
    double p99_us;
};

struct hotrow_table_stats {
    const char *name;
    uint64_t ids;
    uint64_t unique;
    uint64_t hits;
    uint64_t misses;
    uint64_t cpu_routed;
    uint64_t fetched;
    uint64_t evictions;
    uint64_t conflicts;
    uint64_t locked;
    uint64_t invalid;
    uint64_t missing;
    uint64_t host_bytes;
    uint64_t gpu_bytes; /* without the cache that tables share */
    uint64_t requests;
    double p50_us; /* of the latest requests */
    double p99_us;
    bool remote; /* Those named after it are 0 unless it is. */
    uint64_t remote_held;
    uint64_t remote_lag;
    uint64_t remote_lag_ms;
    uint64_t remote_pending;
    uint64_t remote_fetched;
    uint64_t remote_evictions;
    uint64_t remote_applied;
    uint64_t remote_skipped;
    uint64_t remote_claimed;
    uint64_t remote_retries;
    uint64_t remote_restarts;
    uint64_t remote_failures;
    uint64_t expired;   /* rows that went for `ttl_s` */
    uint64_t displaced; /* and for `max_rows` */
    bool on_disk;       /* Those named after the disk are 0 unless it is. */
    uint64_t disk_bytes;
    uint64_t disk_held;
    uint64_t disk_fetched;
    uint64_t disk_evictions;
    uint64_t disk_failures;
};

struct hotrow_device_stats {
    const char *name;
    uint64_t requests; /* that have run on it */
    uint64_t searches; /* that it has not finished */
    uint64_t gpu_bytes;
    uint64_t gpu_budget_bytes; /* 0 if there is none */
    uint64_t gpu_buffer_bytes; /* part of gpu_bytes */
};

/* A load that is under way. */
struct hotrow_load_stats {
    const char *name;
    uint64_t rows_done;
    uint64_t rows;
};

struct hotrow_stats_result {
    uint64_t connections;
    uint64_t tickets;
    uint64_t buffers;
    const struct hotrow_memory_stats *memory;
    const struct hotrow_method_stats *const *methods;
    size_t method_count;
    const struct hotrow_table_stats *const *tables;
    size_t table_count;
    const struct hotrow_load_stats *const *loads;
    size_t load_count;
    const struct hotrow_device_stats *const *devices;
    size_t device_count;
};

/* The field of the method that was called is set, and the others are NULL. All that they point to
 * lives until hotrow_reply_free(). */
struct hotrow_reply {
    const struct hotrow_hello_result *hello;
    const struct hotrow_write_result *write; /* create, load, rename, update, delete and snapshot */
    const struct hotrow_tables_result *tables;
    const struct hotrow_lookup_result *lookup;
    const struct hotrow_prefetch_result *prefetch;
    const struct hotrow_topk_result *topk;
    const struct hotrow_select_result *select;
    const struct hotrow_stats_result *stats;
    const struct hotrow_labels_result *labels;
    const struct hotrow_get_result *get;
    const struct hotrow_scan_result *scan;
};

/* Takes NULL too. */
void hotrow_reply_free(struct hotrow_reply *reply);

#ifdef __cplusplus
}
#endif
#endif
