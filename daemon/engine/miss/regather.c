#include "daemon/engine/miss/regather.h"

#include "daemon/engine/lookup/gather.h"
#include "daemon/engine/lookup/lookup.h"

bool regather_is_due(const struct deferred *deferred)
{
    const struct feature_list *list = &((const struct lookup *)deferred->subject)->list;
    const uint64_t *gathered = deferred->staging.request->result.lookup.versions;
    for (uint32_t i = 0; list->count > 1 && i < list->count; i++) {
        const struct table *table = list->features[i].table;
        if (list->features[i].reads_through && gathered[i] < table->backing->joint_version &&
            gathered[i] < fetch_buffer_find(deferred, table)->miss->version)
            return true;
    }
    return false;
}

/* The first gather may have left it pointing at memory that was only lent. */
static enum status_code rewind_feature(struct feature *feature)
{
    struct gather_feature *gather = &feature->gather;
    if (feature->keeps_table)
        feature->table->whole->keep_count--;
    feature->keeps_table = feature->reads_through = false;
    gather->locations = NULL;
    gather->ids.size = (uint32_t)dtype_size(feature->given_ids.dtype);
    return staging_to_kernels(feature->staging, &feature->given_ids, &gather->ids.data);
}

/* The tables' counters have had all but the features that were set aside. Those are counted with
 * their read-through, unless a rename has led them to a table in memory. */
static void record(struct feature *feature)
{
    lookup_record_result(feature, table_whole(feature->table)->version);
    feature->reads_through = feature->table->whole != NULL;
    if (feature->set_aside && !feature->reads_through)
        lookup_count_gather(feature);
    feature->set_aside &= feature->reads_through;
}

static enum status_code gather_and_read(struct deferred *deferred, struct feature **features,
                                        uint32_t count)
{
    const struct lookup *lookup = deferred->subject;
    gather_run(deferred->staging.lane, features, count, &(struct line_locks){0});
    TRY(deferred->staging.request->status.code);
    for (uint32_t i = 0; i < count; i++)
        record(features[i]);
    for (uint32_t i = 0; i < count; i++)
        if (features[i]->reads_through && !fetch_buffer_find(deferred, features[i]->table))
            TRY(fetch_buffer_read_features(deferred, &lookup->list, features[i]->table, false));
    return STATUS_OK;
}

enum status_code regather(struct deferred *deferred)
{
    struct staging *staging = &deferred->staging;
    const struct feature_list *list = &((const struct lookup *)deferred->subject)->list;
    struct feature **features = staging_host_alloc(staging, list->count, sizeof(struct feature *));
    struct table **tables = staging_host_alloc(staging, list->count, sizeof(struct table *));
    if (!features || !tables)
        return STATUS_OUT_OF_MEMORY;
    uint32_t count = 0;
    for (uint32_t i = 0; i < list->count; i++)
        if (!list->features[i].table->options.remote)
            features[count++] = &list->features[i];
    for (uint32_t i = 0; i < count; i++)
        TRY(rewind_feature(features[i]));
    const struct locked_tables locks =
        features_lock(staging->lane, features, count,
                      staging->lane->kind->on_host ? TABLE_HOST : TABLE_SLOW, tables);
    const enum status_code code = gather_and_read(deferred, features, count);
    features_unlock(&locks);
    return code;
}
