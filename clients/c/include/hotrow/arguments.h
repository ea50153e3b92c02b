/* The arguments of each method. Start each struct as all zeros.
 * Wherever it stands, an `if_generation` of 0 accepts any generation. */
#ifndef HOTROW_ARGUMENTS_H
#define HOTROW_ARGUMENTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "buffers.h"
#include "tensor.h"

struct hotrow_table_options {
    const char *row_type;  /* "float32", "float16", "bfloat16", "float8", "int8" or "int4" */
    const char *placement; /* "auto", "resident" or "cached" */
    const char *policy;    /* "auto", "lru" or "lfu" */
    uint64_t cache_rows;   /* a cache of the table's own; 0: the shared one */
    int64_t fallback_id;
    bool has_fallback_id;
    uint64_t host_rows; /* the most in host memory, the rest being on disk or remote; 0: all */
    bool remote; /* of create: its rows live in the daemon's store, and may be there already */
    uint8_t padding[7];     /* never read */
    bool temporary;         /* only this connection sees it, and it ends with that unless renamed */
    bool string_keys;       /* a sparse table whose ids are given by hotrow_strings() */
    const char *attributes; /* their names and types, such as "price:float,sizes:int_set" */
    const char *search_copy; /* "auto", "none", "int8" or "int4" */
    uint64_t ttl_s;          /* a sparse table's row goes so long after it was written; 0: never */
    uint64_t max_rows;       /* beyond so many, those that were written longest ago go; 0: none */
    uint64_t reserved[3];
};

struct hotrow_create_args {
    const char *table;
    uint64_t dim;  /* 0 joins a remote table as the store has it */
    uint64_t rows; /* of a dense table */
    bool sparse;
    struct hotrow_table_options options;
    uint64_t reserved[8];
};

struct hotrow_load_args {
    const char *table;
    const char *path; /* as the daemon sees it */
    const char *format;
    const char *tensor;
    const char *ids_tensor;
    const char *tags_tensor;
    struct hotrow_table_options options;
    bool replace;           /* swaps it in for the table of that name, if there is one */
    uint64_t if_generation; /* of that table */
    const char *ids_path;   /* a file with an id for each row */
    const char *packing;    /* of quantised rows, such as "torch_int8" */
    /* Of text files. A column is its name, or its number from 1. */
    const char *id_column;
    const char *label_column;
    const char *skip_columns; /* with commas between them */
    const char *decimal;      /* "point" or "comma" */
    int64_t header_lines;
    bool has_header_lines;
    bool all;     /* every table of a checkpoint, as <table>/<name>; `tensor` is then a pattern */
    uint64_t dim; /* is checked against the file, and settles its padding */
    const char *source; /* of a merge; these four as in an update */
    uint64_t position;
    uint64_t if_position;
    bool has_if_position;
    bool merge; /* applies the file to the table as one write, with its tensor `deleted` */
    uint64_t reserved[9];
};

struct hotrow_drop_args {
    const char *table;
    uint64_t if_generation;
    uint64_t reserved[6];
};

struct hotrow_renaming {
    const char *from;
    const char *to;
};

struct hotrow_rename_args {
    const struct hotrow_renaming *tables; /* all at once, or none */
    size_t table_count;
    bool replace; /* the tables that have the new names */
    uint64_t reserved[13];
};

struct hotrow_labels_args {
    const char *table;
    uint64_t if_generation;
    struct hotrow_tensor ids;
    const char *const *names; /* instead of ids */
    size_t name_count;
    uint64_t reserved[8];
};

struct hotrow_get_args {
    const char *table;
    uint64_t if_generation;
    struct hotrow_tensor ids;
    uint64_t reserved[8];
};

struct hotrow_scan_args {
    const char *table;
    uint64_t if_generation;
    const char *cursor; /* of the page before; NULL at the start */
    uint64_t limit;     /* the most ids of the page; 0 for the daemon's default */
    const char *where;  /* a condition, as JSON */
    uint64_t reserved[11];
};

struct hotrow_snapshot_args {
    const char *table;
    uint64_t if_generation;
    const char *path; /* as the daemon sees it */
    bool replace;     /* a file that is there */
    uint64_t reserved[12];
};

enum hotrow_pool {
    HOTROW_POOL_NONE = 0,
    HOTROW_POOL_SUM = 1,
    HOTROW_POOL_MEAN = 2,
    HOTROW_POOL_MAX = 3,
};

enum hotrow_bounds {
    HOTROW_BOUNDS_ERROR = 0,
    HOTROW_BOUNDS_WARN = 1,
    HOTROW_BOUNDS_IGNORE = 2,
};

struct hotrow_feature {
    const char *table;
    uint64_t if_generation;
    struct hotrow_tensor ids;
    struct hotrow_tensor offsets; /* one entry more than there are bags */
    struct hotrow_tensor lengths; /* instead of offsets */
    struct hotrow_tensor weights;
    enum hotrow_pool pool;
    bool tile;
    struct hotrow_out out; /* for this feature's output alone */
    bool has_part;
    int64_t part; /* of `jagged`; by default the feature's own position */
    uint64_t reserved[16];
};

/* The ids of all features, which then have no ids, offsets, lengths or weights of their own. */
struct hotrow_jagged {
    struct hotrow_tensor ids;
    struct hotrow_tensor lengths; /* the bags of part 0, then as many of part 1, and so on */
    struct hotrow_tensor weights;
    uint64_t parts; /* 0 for one a feature */
    uint64_t reserved[15];
};

struct hotrow_lookup_args {
    const struct hotrow_feature *features;
    size_t feature_count;
    uint64_t ticket; /* instead of features */
    enum hotrow_dtype dtype;
    enum hotrow_bounds bounds;
    uint64_t batch;
    bool concat;
    struct hotrow_out out;
    const struct hotrow_jagged *jagged;
    bool has_device; /* Without it, the request runs where its GPU buffers lie, if any. */
    uint64_t device; /* a position among the `devices` of hello */
    uint64_t reserved[12];
};

struct hotrow_prefetch_args {
    const struct hotrow_feature *features;
    size_t feature_count;
    enum hotrow_bounds bounds;
    bool warm_only; /* locks nothing, and gives no ticket */
    const struct hotrow_jagged *jagged;
    bool has_device; /* these two as in a lookup */
    uint64_t device;
    uint64_t reserved[10];
};

struct hotrow_release_args {
    uint64_t ticket;
    uint64_t reserved[3];
};

enum hotrow_op {
    HOTROW_OP_SET = 0,
    HOTROW_OP_ADD = 1,
    HOTROW_OP_CODES = 2, /* a row of values is its codes, its scale and its bias */
};

struct hotrow_update_args {
    const char *table;
    uint64_t if_generation;
    struct hotrow_tensor ids;
    struct hotrow_tensor values;
    struct hotrow_tensor tags;
    enum hotrow_op op;
    const struct hotrow_attribute *attributes; /* those that are not named stay */
    size_t attribute_count;
    const char *attributes_json; /* instead of those two: {"price": [9.5, null]} */
    const char *source; /* with it, a write at or below the table's position changes nothing */
    uint64_t position;
    uint64_t if_position;
    bool has_if_position;
    uint64_t reserved[6];
};

struct hotrow_delete_args {
    const char *table;
    uint64_t if_generation;
    struct hotrow_tensor ids;
    const char *source; /* these four as in an update */
    uint64_t position;
    uint64_t if_position;
    bool has_if_position;
    uint64_t reserved[2];
};

enum hotrow_metric {
    HOTROW_METRIC_DOT = 0,
    HOTROW_METRIC_COSINE = 1,
    HOTROW_METRIC_L2 = 2, /* squared, smallest first */
};

/* One list for all queries or, with offsets, one for each. */
struct hotrow_id_lists {
    struct hotrow_tensor ids;
    struct hotrow_tensor offsets;
};

/* Masks held against each row's tags. A mask of 0 is left out. */
struct hotrow_filter {
    uint64_t all;
    uint64_t any;
    uint64_t none;
};

/* Adds the weight times a row's value of the attribute to its score. */
struct hotrow_boost {
    const char *attribute;
    double weight;
};

/* Keeps at most `limit` rows for each value of the attribute. */
struct hotrow_group {
    const char *attribute;
    int64_t limit;
};

struct hotrow_topk_args {
    const char *table;
    uint64_t if_generation;
    int64_t k;
    struct hotrow_tensor queries;
    struct hotrow_tensor query_ids; /* instead of queries */
    const char *query_table;
    struct hotrow_id_lists exclude;
    struct hotrow_id_lists candidates;
    struct hotrow_filter filter;
    double threshold;
    bool has_threshold;
    enum hotrow_metric metric;
    struct hotrow_out out;
    const char *where; /* as JSON: one condition, or an array with one for each query */
    const struct hotrow_boost *boost;
    const struct hotrow_group *group;
    struct hotrow_tensor query_offsets; /* cuts the vectors into queries */
    bool has_device;                    /* these two as in a lookup */
    uint64_t device;
    uint64_t reserved[7];
};

struct hotrow_select_args {
    struct hotrow_tensor scores;
    struct hotrow_tensor offsets;
    int64_t k;
    bool smallest;
    bool unsorted;
    struct hotrow_out out;
    bool has_device; /* these two as in a lookup */
    uint64_t device;
    uint64_t reserved[9];
};

#endif
