#include "daemon/engine/lookup/bounds.h"

enum status_code bounds_refuse_id(const struct table *table, const char *name, uint64_t position,
                                  int64_t id, struct status *status)
{
    return lookup_refuse_id(name, position, id, table->name, table_id_count(table), status);
}

enum status_code bounds_read_back(struct feature *feature, struct integers integers, uint32_t first,
                                  uint32_t count, struct tensor *copy)
{
    const struct tensor part = {.dtype = integers.size == 4 ? DTYPE_INT32 : DTYPE_INT64,
                                .memory = MEMORY_DEVICE,
                                .rank = 1,
                                .shape = {count},
                                .data = (uint8_t *)integers.data + (uint64_t)first * integers.size};
    return staging_to_host(feature->staging, &part, copy);
}

static bool is_reported(struct feature *feature)
{
    return feature->bounds == BOUNDS_ERROR ||
           (feature->bounds == BOUNDS_WARN && log_allow(&feature->table->stats.bounds_limit));
}

static void report(struct feature *feature, struct status *fault)
{
    status_prefix(fault, "features[%u].", feature->number);
    if (feature->bounds == BOUNDS_ERROR)
        feature->staging->request->status = *fault;
    else
        log_write(LOG_LEVEL_WARNING, "table \"%s\": %s", feature->table->name, fault->message);
}

/* With `suspect`, a kernel has seen a fault. If none is there now, the client has changed its
 * buffer meanwhile, and the feature runs again on the copy. */
static bool judge_offsets(struct feature *feature, bool suspect)
{
    struct gather_feature *gather = &feature->gather;
    struct tensor offsets;
    struct status fault;
    if (bounds_read_back(feature, gather->offsets, 0, gather->offsets.count, &offsets) != STATUS_OK)
        return false;
    const bool faulty = lookup_check_offsets(&offsets, feature->from_lengths, gather->ids.count,
                                             &fault) != STATUS_OK;
    if (!faulty && !suspect)
        return false;
    if (faulty && is_reported(feature))
        report(feature, &fault);
    feature->unused_ids = lookup_clamp_offsets(&offsets, gather->ids.count);
    gather->offsets.data = offsets.data;
    gather->loose_ends = true;
    return !feature_failed(feature);
}

static void judge_id(struct feature *feature, uint32_t position)
{
    struct tensor id;
    struct status fault;
    if (bounds_read_back(feature, feature->gather.ids, position, 1, &id) != STATUS_OK)
        return;
    bounds_refuse_id(feature->table, "ids", position, tensor_integer(&id, 0), &fault);
    report(feature, &fault);
}

bool bounds_judge(struct feature *feature)
{
    if (feature_failed(feature))
        return false;
    if (feature->counters.bad_bag)
        return judge_offsets(feature, true);
    if (feature->counters.bad_id && is_reported(feature))
        judge_id(feature, ~feature->counters.bad_id);
    return false;
}

enum status_code bounds_check_without_bags(struct feature *feature)
{
    judge_offsets(feature, false);
    return feature->staging->request->status.code;
}
