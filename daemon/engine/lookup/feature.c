#include "daemon/engine/lookup/feature.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/engine/keys.h"
#include "daemon/engine/lookup/bounds.h"
#include "daemon/engine/lookup/jagged.h"
#include "daemon/store/write/overlay.h"

static uint64_t bag_count(const struct feature_args *args)
{
    return tensor_given(&args->offsets) ? args->offsets.shape[0] - 1 : tensor_count(&args->lengths);
}

static enum status_code check_features(const struct request *request,
                                       const struct feature_args *features,
                                       const struct limits *limits, struct status *status)
{
    uint64_t ids = 0;
    uint64_t bags = 0;
    for (uint32_t i = 0; i < request->args.lookup.feature_count; i++) {
        if (lookup_check_feature(feature_tensors_of(&features[i]), features[i].pooling,
                                 features[i].part, status) != STATUS_OK)
            return status_prefix(status, "features[%u].", i);
        if (request->kind == REQUEST_PREFETCH && features[i].out.data)
            return status_fail(status, STATUS_BAD_REQUEST,
                               "features[%u].out is given, but a prefetch has no output", i);
        ids += features[i].ids.shape[0];
        bags += bag_count(&features[i]);
    }
    if (max_u64(ids, bags) > limits->ids)
        return status_fail(status, STATUS_TOO_LARGE,
                           "the request has %" PRIu64 " %s, but the limit is %" PRIu64,
                           max_u64(ids, bags), ids >= bags ? "ids" : "bags", limits->ids);
    return STATUS_OK;
}

static enum status_code stage_integers(struct staging *staging, const struct tensor *tensor,
                                       struct integers *integers)
{
    integers->count = (uint32_t)tensor->shape[0];
    integers->size = (uint32_t)dtype_size(tensor->dtype);
    return staging_to_kernels(staging, tensor, &integers->data);
}

static enum status_code stage_lengths(struct staging *staging, const struct tensor *tensor,
                                      struct integers *integers)
{
    struct tensor lengths;
    TRY(staging_to_host(staging, tensor, &lengths));
    const uint64_t bags = lengths.shape[0];
    uint64_t *offsets = staging_take(staging, MEMORY_PINNED, (bags + 1) * sizeof *offsets);
    if (!offsets)
        return STATUS_OUT_OF_MEMORY;
    lookup_sum_lengths(&lengths, offsets);
    *integers = (struct integers){offsets, (uint32_t)bags + 1, sizeof *offsets};
    return STATUS_OK;
}

/* A ticket keeps its keys, which may have other ids by the time of its lookup. */
static enum status_code stage_keys(struct staging *staging, struct feature *feature)
{
    const uint64_t count = feature->given_ids.shape[0];
    const uint64_t kept = staging->keeps ? keys_copy_bytes(&feature->given_ids) : 0;
    feature->key_ids = staging_take(staging, MEMORY_PINNED, count * sizeof(uint64_t) + kept);
    if (!feature->key_ids)
        return STATUS_OUT_OF_MEMORY;
    if (staging->keeps)
        keys_copy(&feature->given_ids, feature->key_ids + count);
    feature->gather.ids = (struct integers){feature->key_ids, (uint32_t)count, sizeof(uint64_t)};
    return STATUS_OK;
}

static enum status_code stage(struct staging *staging, const struct feature_args *args,
                              struct feature *feature)
{
    struct gather_feature *gather = &feature->gather;
    gather->pooling = args->pooling;
    feature->given_ids = args->ids;
    feature->tile = args->tile;
    feature->from_lengths = tensor_given(&args->lengths);
    feature->rows =
        (uint32_t)(args->pooling == POOLING_NONE ? args->ids.shape[0] : bag_count(args));
    TRY(args->ids.keys ? stage_keys(staging, feature)
                       : stage_integers(staging, &args->ids, &gather->ids));
    if (feature->from_lengths)
        TRY(stage_lengths(staging, &args->lengths, &gather->offsets));
    else if (args->pooling != POOLING_NONE)
        TRY(stage_integers(staging, &args->offsets, &gather->offsets));
    if (tensor_given(&args->weights))
        TRY(staging_floats(staging, &args->weights, &gather->weights));
    return gather->offsets.count == 1 ? bounds_check_without_bags(feature) : STATUS_OK;
}

enum status_code features_prepare(struct staging *staging, struct feature_list *list)
{
    const struct lookup_args *args = &staging->request->args.lookup;
    struct status *status = &staging->request->status;
    const struct feature_args *features = args->features;
    TRY(lookup_check_count(args->feature_count, status));
    if (jagged_given(args))
        TRY(jagged_split(staging, &features));
    TRY(check_features(staging->request, features, staging->lane->limits, status));
    list->features = malloc(args->feature_count * sizeof *list->features);
    if (!list->features)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate the features");
    struct store *store = staging->lane->store;
    const uint64_t owner = request_owner(staging->request);
    const uint64_t renames = store->renames;
    uint64_t values = 0;
    for (uint32_t i = 0; i < args->feature_count; i++) {
        const struct table_reference table = features[i].table;
        struct feature *feature = &list->features[i];
        *feature = (struct feature){.number = i,
                                    .renames = renames,
                                    .staging = staging,
                                    .bounds = args->bounds,
                                    .asked_bounds = args->bounds,
                                    .if_generation = table.if_generation};
        if (store_find(store, owner, table.name, table.if_generation, &feature->found, status) !=
            STATUS_OK)
            return status_prefix(status, "features[%u]: ", i);
        feature->name = table_name_as(feature->found, table.name);
        feature->table = feature->found = table_for_lookups(feature->found);
        list->count++;
        if (keys_check(feature->table, &features[i].ids, "ids", status) != STATUS_OK)
            return status_prefix(status, "features[%u].", i);
        values += features[i].ids.shape[0] * feature->table->host.format.dim;
    }
    if (values > staging->lane->limits->lookup_values)
        return status_fail(status, STATUS_TOO_LARGE,
                           "the rows of the request's ids hold %" PRIu64
                           " values, but the limit is %" PRIu64 " (see --max-lookup-values)",
                           values, staging->lane->limits->lookup_values);
    for (uint32_t i = 0; i < args->feature_count; i++)
        TRY(stage(staging, &features[i], &list->features[i]));
    return STATUS_OK;
}

/* A ticket may have locked cache lines of any of these tables, so all are kept. */
struct refound {
    struct table *table;
    struct refound *next;
};

static void release_tables(struct feature *feature)
{
    table_release(feature->found);
    for (struct refound *next; feature->refound; feature->refound = next) {
        next = feature->refound->next;
        table_release(feature->refound->table);
        free(feature->refound);
    }
}

void features_free(struct feature_list *list)
{
    for (uint32_t i = 0; i < list->count; i++)
        release_tables(&list->features[i]);
    free(list->features);
    *list = (struct feature_list){0};
}

static int compare_addresses(const void *left, const void *right)
{
    const uintptr_t a = (uintptr_t) * (struct table *const *)left;
    const uintptr_t b = (uintptr_t) * (struct table *const *)right;
    return (a > b) - (a < b);
}

/* A new table may have fewer ids, so a ticket's are judged again. */
static void follow(struct feature *feature)
{
    while (feature->table->successor) {
        feature->table = table_for_lookups(feature->table->successor);
        feature->bounds = feature->asked_bounds;
    }
}

/* The outputs have been planned for the table that was found first. This checks even the table that
 * the feature has, since follow() may have got there in the middle of a rename. */
static enum status_code move_to(struct feature *feature, struct table *table, struct status *status)
{
    const uint32_t dim = feature->found->host.format.dim;
    if (table->host.format.dim != dim || table->options.remote)
        return status_fail(status, STATUS_CONFLICT,
                           "since the request began, \"%s\" has become the name of a table that "
                           "is remote, or whose dim is not %u",
                           feature->name, dim);
    if (table_whole(table)->host.keyed != table_whole(feature->found)->host.keyed)
        return status_fail(status, STATUS_CONFLICT,
                           "since the request began, \"%s\" has become the name of a table with "
                           "another kind of keys",
                           feature->name);
    if (table == feature->table)
        return STATUS_OK;
    struct refound *refound = malloc(sizeof *refound);
    if (!refound)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate the features");
    *refound = (struct refound){table_retain(table), feature->refound};
    feature->refound = refound;
    feature->table = table;
    feature->bounds = feature->asked_bounds;
    return STATUS_OK;
}

static void find_again(struct store *store, struct feature *feature)
{
    struct request *request = feature->staging->request;
    struct status *status = &request->status;
    struct table *table = NULL;
    if (feature_failed(feature) || feature->found->options.remote)
        return;
    if (store_find(store, request_owner(request), feature->name, (struct optional){0}, &table,
                   status) != STATUS_OK ||
        move_to(feature, table_for_lookups(table), status) != STATUS_OK)
        status_prefix(status, "features[%u]: ", feature->number);
    table_release(table);
}

static void move_on(struct store *store, struct feature *const *features, uint32_t count)
{
    const uint64_t renames = store->renames;
    for (uint32_t i = 0; i < count; i++) {
        if (features[i]->renames != renames)
            find_again(store, features[i]);
        features[i]->renames = renames;
        follow(features[i]);
    }
}

/* False if one of the tables has been replaced, or any table renamed. */
static bool lock_tables(const struct store *store, struct locked_tables *locks,
                        struct feature *const *features, uint32_t count)
{
    struct table **room = locks->tables;
    bool current = true;
    uint32_t listed = 0;
    for (uint32_t i = 0; i < count; i++)
        if (listed == 0 || features[i]->table != room[listed - 1])
            room[listed++] = features[i]->table;
    qsort(room, listed, sizeof(struct table *), compare_addresses);
    for (uint32_t i = 0; i < listed; i++) {
        if (locks->count > 0 && room[i] == room[locks->count - 1])
            continue;
        room[locks->count++] = room[i];
        table_read_lock(room[i], locks->lock);
        current &= !room[i]->successor;
    }
    const uint64_t renames = store->renames;
    for (uint32_t i = 0; i < count; i++)
        current &= features[i]->renames == renames;
    return current;
}

/* The host tier if `device` is NULL. */
static struct table_view view_on(const struct table *table, const struct device *device)
{
    struct table_view view =
        device ? residency_view(residency_on(table, device)) : table_host_view(table);
    if (table->overlay)
        overlay_cover(table->overlay, device, &view);
    return view;
}

struct locked_tables features_lock(const struct lane *lane, struct feature *const *features,
                                   uint32_t count, enum table_lock lock, struct table **room)
{
    const enum table_lock light = lane_name_of(lane) == LANE_HOST_DEFERRED ? TABLE_SLOW : lock;
    struct locked_tables locks = {.tables = room, .lock = lane->kind->bulk ? TABLE_BULK : light};
    while (!lock_tables(lane->store, &locks, features, count)) {
        features_unlock(&locks);
        locks.count = 0;
        move_on(lane->store, features, count);
    }
    for (uint32_t i = 0; i < count; i++)
        feature_find_keys(lane, features[i], locks.lock);
    /* A ticket's line locks are on the table that was found, or on one that came after it. */
    for (uint32_t i = 0; lock != TABLE_HOST && i < count; i++)
        if (features[i]->table->cached || features[i]->table != features[i]->found)
            locks.entered = &lane->device->caches;
    if (locks.entered)
        caches_enter(locks.entered);
    for (uint32_t i = 0; i < count; i++) {
        struct feature *feature = features[i];
        struct status *status = &feature->staging->request->status;
        if (feature_failed(feature))
            continue;
        if (table_check_alive(feature->table, status) == STATUS_OK &&
            table_check_generation(feature->table, feature->if_generation, status) == STATUS_OK)
            feature->gather.table =
                view_on(feature->table, lock == TABLE_HOST ? NULL : lane->device);
        else
            status_prefix(status, "features[%u]: ", feature->number);
    }
    return locks;
}

void features_unlock(const struct locked_tables *locks)
{
    if (locks->entered)
        caches_leave(locks->entered);
    for (uint32_t i = 0; i < locks->count; i++)
        table_read_unlock(locks->tables[i], locks->lock);
}
