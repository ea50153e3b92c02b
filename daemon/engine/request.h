/* Requests as the engine takes them: decoded arguments in, a result or a status out.
 *
 * The arguments mirror the wire protocol, and zero stands for each one's default. The caller
 * vouches only that a tensor's data matches its dtype and shape; the engine checks all the rest.
 * Arguments stay alive and unchanged until `done` is called, except that a client may rewrite the
 * data of pinned and device tensors at any time: that spoils only its own result. Results live in
 * the request's arena, which the caller clears. */
#ifndef HOTROW_ENGINE_REQUEST_H
#define HOTROW_ENGINE_REQUEST_H

#include "common/base/arena.h"
#include "common/base/status.h"
#include "common/formats/attributes/values.h"
#include "common/formats/source.h"
#include "daemon/engine/where/condition.h"
#include "daemon/store/table_info.h"
#include "kernels/topk.h"

enum request_kind {
    REQUEST_CREATE,
    REQUEST_LOAD,
    REQUEST_DROP,
    REQUEST_LOOKUP,
    REQUEST_PREFETCH,
    REQUEST_RELEASE,
    REQUEST_UPDATE,
    REQUEST_DELETE,
    REQUEST_TOPK,
    REQUEST_SELECT,
    REQUEST_LABELS,
    REQUEST_GET,
    REQUEST_SCAN,
    REQUEST_SNAPSHOT,
    REQUEST_RENAME,
    REQUEST_ATTACH,
    REQUEST_RECOVER, /* see engine_recover() */
    REQUEST_REJOIN,  /* see join_again() */
    REQUEST_KIND_COUNT,
};

struct table_reference {
    const char *name;
    struct optional if_generation;
};

/* Pinned or device memory that takes a request's result tensors, in order, each 256-byte aligned
 * from its start. Without it (`data` is NULL) they are inline: in the request's arena. */
struct out_range {
    void *data;
    uint64_t bytes;
    enum memory_kind memory;
};

struct create_args {
    const char *table;
    uint64_t dim;
    struct optional rows;
    bool sparse;
    bool keyed; /* `keys: "string"`, which is sparse too */
    struct table_options options;
    const char *attributes; /* the text of a schema */
};

struct load_args {
    const char *table;
    struct source_options file; /* The engine adds the data roots, the limit and the workers. */
    /* Every table of a checkpoint: `table` starts their names, and `tensor` is a pattern. */
    bool all;
    bool replace;
    bool merge;                    /* The file is a delta, and the table is there already. */
    struct optional if_generation; /* of the table that it replaces or changes */
    const char *source;            /* These three are a merge's, as they are an update's. */
    struct optional position;
    struct optional if_position;
    struct load_history *history; /* of a configured table: see configured.h */
    struct table_options options;
};

struct word_list {
    const struct slice *words; /* NULL where the list is absent */
    uint64_t count;
};

struct labels_args {
    struct table_reference table;
    struct tensor ids;
    struct word_list names;
};

struct get_args {
    struct table_reference table;
    struct tensor ids;
};

#define SCAN_DEFAULT_LIMIT 1000
#define SCAN_CURSOR_BYTES 32

struct scan_args {
    struct table_reference table;
    const char *cursor;
    struct optional limit;
    struct where_args where;
};

struct snapshot_args {
    struct table_reference table;
    const char *path;
    bool replace;
};

struct renaming {
    const char *from;
    const char *to;
};

struct renaming_list {
    const struct renaming *items;
    size_t count;
};

struct rename_args {
    struct renaming_list tables;
    bool replace;
};

struct name_list {
    const char *const *names;
    size_t count;
};

struct attach_args {
    struct name_list tables;
    uint64_t layout;
    const char *gpu; /* as gpu_name_of() gives it; NULL for the host */
    bool again;
};

enum bounds {
    BOUNDS_ERROR,
    BOUNDS_WARN,
    BOUNDS_IGNORE,
};

struct feature_args {
    struct table_reference table;
    struct tensor ids;
    struct tensor offsets;
    struct tensor lengths;
    struct tensor weights;
    struct optional part; /* of `jagged`; by default the feature's own position */
    enum pooling pooling;
    bool tile;
    /* Takes this feature's output, which then has no place in the request's `out`. A prefetch and
     * `concat` refuse it. */
    struct out_range out;
};

/* The ids of all features, part after part. Every part has the same number of bags. */
struct jagged_args {
    struct tensor ids;
    struct tensor lengths;
    struct tensor weights;
    struct optional parts; /* by default one for each feature */
};

/* Of lookup (features or a ticket), prefetch (features, bounds, unlocked) and release (a ticket).
 */
struct lookup_args {
    const struct feature_args *features;
    uint32_t feature_count;
    struct jagged_args jagged;
    enum bounds bounds;
    bool bounds_given; /* even as the default, which a ticket's lookup refuses like any other */
    struct optional ticket;
    enum dtype dtype;
    struct optional batch;
    bool concat;
    bool unlocked; /* `lock: false` */
    struct out_range out;
};

static inline bool jagged_given(const struct lookup_args *args)
{
    return tensor_given(&args->jagged.ids);
}

static inline uint64_t jagged_parts(const struct lookup_args *args)
{
    return args->jagged.parts.given ? args->jagged.parts.value : args->feature_count;
}

/* Of each part; 0 without `jagged`. */
static inline uint64_t jagged_bags(const struct lookup_args *args)
{
    return jagged_parts(args) > 0 ? args->jagged.lengths.shape[0] / jagged_parts(args) : 0;
}

/* Bounds on a feature's size, before anything is checked. Any part may have all of the ids. */
static inline uint64_t lookup_most_ids(const struct lookup_args *args, uint32_t feature)
{
    return tensor_count(jagged_given(args) ? &args->jagged.ids : &args->features[feature].ids);
}

static inline uint64_t lookup_most_bags(const struct lookup_args *args, uint32_t feature)
{
    return jagged_given(args) ? jagged_bags(args)
                              : tensor_count(&args->features[feature].offsets) +
                                    tensor_count(&args->features[feature].lengths);
}

enum update_op {
    UPDATE_SET,
    UPDATE_ADD,
    UPDATE_CODES,
};

/* An attribute's values as a request has them, whatever the table's type for it. */
struct given_attribute {
    char name[LIMIT_ATTRIBUTE_NAME_BYTES + 1];
    uint64_t count;
    struct tensor numbers;
    /* Strings or sets. Beside `numbers` it has only `present`, or not even that. */
    struct attribute_values values;
};

struct given_attributes {
    const struct given_attribute *items; /* with distinct names */
    uint32_t count;
};

/* Of update, delete (table and ids) and drop (table). */
struct write_args {
    struct table_reference table;
    struct tensor ids;
    struct tensor values;
    struct tensor tags;
    enum update_op op;
    struct given_attributes attributes;
    struct optional uptime_ns; /* the engine's: when a carried write was first made */
    bool is_sweep;             /* the engine's: see write/sweep.h */
    struct delta *delta; /* the engine's: a merge's, in the place of those; see write/delta.h */
    const char *source;
    struct optional position;
    struct optional if_position;
};

struct id_lists {
    struct tensor ids;
    struct tensor offsets;
};

/* Each of these two is absent without its attribute. */
struct boost_args {
    const char *attribute;
    double weight;
};

struct group_args {
    const char *attribute;
    int64_t limit;
};

struct topk_args {
    struct table_reference table;
    int64_t k;
    struct tensor queries;
    struct tensor query_ids;
    const char *query_table;
    struct tensor query_offsets;
    enum metric metric;
    struct id_lists exclude;
    struct id_lists candidates;
    struct tag_filter filter;
    struct where_args where;
    struct boost_args boost;
    struct group_args group;
    bool has_threshold;
    double threshold;
    struct out_range out;
};

struct select_args {
    struct tensor scores;
    int64_t k;
    struct tensor offsets;
    bool smallest; /* `largest: false` */
    bool unsorted; /* `sorted: false` */
    struct out_range out;
};

/* Of create, load, rename, update and delete, and of snapshot (the version). */
struct write_result {
    uint64_t version;
    uint64_t generation;
    uint64_t rows;
    uint64_t dim;
    uint64_t missing; /* of an update without values: its distinct ids that have no row */
    bool repeated;    /* The table has had the write's position, so nothing changed. */
    /* Of a rename, and of a load with `all`. The dim is then the largest. */
    const struct table_info *tables;
    size_t table_count;
    const bool *repeats; /* of a merge with `all`: each table's `repeated` */
    const char *skipped; /* of that load: see `struct source_list` */
};

struct labels_result {
    uint64_t generation;
    struct tensor ids;
    struct word_list names; /* one whose start is NULL is that of an id outside the table */
};

struct get_result {
    uint64_t version;
    const bool *found; /* one for each of the tags */
    struct tensor tags;
    const struct schema *schema;
    const struct attribute_values *attributes; /* one for each of the schema's `count` */
};

struct scan_result {
    uint64_t version;
    struct tensor ids;
    struct word_list names;             /* their keys, if those are strings */
    char cursor[SCAN_CURSOR_BYTES + 1]; /* empty at the end */
};

struct lookup_result {
    struct tensor *outputs;
    uint32_t output_count;
    uint32_t feature_count; /* the length of the three lists below */
    uint64_t *versions;
    uint64_t *invalid;
    uint64_t *missing;
};

struct prefetch_result {
    struct optional ticket;
    uint64_t unique;
    uint64_t fetched;
};

/* Of topk, and of select (indices and values; no version). */
struct topk_result {
    struct tensor ids;
    struct tensor scores;
    struct tensor counts;
    struct word_list names; /* the keys of `ids`, if those are strings */
    uint64_t version;
};

struct request {
    enum request_kind kind;
    struct session *session;
    /* Where it is to run, and where its tensors in device memory lie. Unless it is given, the
     * engine sets `value` alone: with several devices, give it for any such tensor. */
    struct optional device;
    struct deferred *deferred; /* the engine's; NULL unless it waits for a backing */
    union {
        struct create_args create;
        struct load_args load;
        struct labels_args labels;
        struct get_args get;
        struct scan_args scan;
        struct snapshot_args snapshot;
        struct rename_args rename;
        struct attach_args attach;
        struct lookup_args lookup;
        struct write_args write;
        struct topk_args topk;
        struct select_args select;
        const char *const *recover_except; /* see engine_recover_placed(); else NULL */
    } args;
    union {
        struct write_result write;
        struct labels_result labels;
        struct get_result get;
        struct scan_result scan;
        struct lookup_result lookup;
        struct prefetch_result prefetch;
        struct topk_result topk;
    } result;
    struct status status;
    const void *overrun; /* after a failure, the `data` of the out range that was too small */
    struct optional descriptor; /* a result of attach, which the caller must close */
    struct arena arena;
    /* Called once, on an engine thread or inside engine_submit(). It must not block. */
    void (*done)(struct request *request);
    uint64_t routed_bytes;     /* the engine's; 0 unless the router has counted it */
    struct carry *carry;       /* the engine's; NULL unless it is a swap */
    _Atomic uint64_t *counted; /* the engine's: its device's searches, if it is one of them */
    void *owner;               /* the caller's */
    struct request *next;      /* the engine's until `done`, and then the caller's */
};

#endif
