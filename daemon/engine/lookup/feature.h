/* The features of a lookup or prefetch: checked, with their inputs where kernels reach them, and
 * their tables locked. For lanes. */
#ifndef HOTROW_ENGINE_LOOKUP_FEATURE_H
#define HOTROW_ENGINE_LOOKUP_FEATURE_H

#include "daemon/engine/staging.h"
#include "kernels/lookup_checks.h"

struct feature {
    struct table *found;     /* a reference */
    struct table *table;     /* that, or the one that has its name now */
    const char *name;        /* by which it was found */
    uint64_t renames;        /* the store's count when `table` had that name */
    struct refound *refound; /* references to the tables that renames have led it to */
    struct optional if_generation;
    enum bounds asked_bounds;
    uint32_t number; /* its position in its request */
    uint32_t rows;   /* that it computes, before any tiling */
    bool tile;
    bool from_lengths;
    uint32_t unused_ids; /* that clamped offsets leave outside every bag */
    struct gather_feature gather;
    /* for a read-through, since `gather.ids` may not outlast a gather */
    struct tensor given_ids;
    /* If those have keys: their numbers, in pinned memory, as of this table and version. */
    uint64_t *key_ids;
    const struct table *keys_table;
    uint64_t keys_version;

    /* Saved by the cache pipeline; `gather.locations` holds while all of these do. */
    uint64_t located_version;
    uint64_t located_renumberings;
    uint64_t located_epoch;
    float host_share; /* of its batch's distinct rows, those that found no line and stay on the host
                       */

    /* Of the request that is running it. */
    struct staging *staging;
    enum bounds bounds;
    struct kernel_counters counters;
    unsigned earlier_streak; /* of its table, while the new one is counted */
    bool finished;
    bool set_aside;     /* it was not gathered before its read-through */
    bool reads_through; /* its output is void until it has been gathered from a fetch buffer */
    bool keeps_table;   /* meanwhile, as store_keep() does */
};

struct feature_list {
    struct feature *features; /* from malloc, since a ticket outlives its request */
    uint32_t count;
};

static inline struct feature_tensors feature_tensors_of(const struct feature_args *args)
{
    return (struct feature_tensors){&args->ids, &args->offsets, &args->lengths, &args->weights};
}

/* Checks and stages a request's features. Free the list even if this fails. */
enum status_code features_prepare(struct staging *staging, struct feature_list *list);
void features_free(struct feature_list *list);

/* True if the request that the feature belongs to has failed. */
static inline bool feature_failed(const struct feature *feature)
{
    return feature->staging->request->status.code != STATUS_OK;
}

/* The distinct tables of some features, locked for reading, and the caches entered if any is
 * cached. */
struct locked_tables {
    struct table **tables;
    uint32_t count;
    enum table_lock lock;
    struct caches *entered; /* or NULL */
};

/* A bulk lane gets TABLE_BULK in place of `lock`, and a deferred one TABLE_SLOW; `lock` still
 * chooses the tier that is read. `room` holds a pointer for each feature. A feature whose table was
 * dropped fails its request, and one whose table was replaced or renamed moves on to the table that
 * has the name now. String keys are turned into ids here, under the lock. */
struct locked_tables features_lock(const struct lane *lane, struct feature *const *features,
                                   uint32_t count, enum table_lock lock, struct table **room);
void features_unlock(const struct locked_tables *locks);
/* That turning alone, for one who has `taken` a lock on the feature's table. */
void feature_find_keys(const struct lane *lane, struct feature *feature, enum table_lock taken);

#endif
