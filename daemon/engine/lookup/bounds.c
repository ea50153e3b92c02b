#include "daemon/engine/lookup/bounds.h"

#include <inttypes.h>

enum status_code bounds_refuse_id(const struct table *table, const char *name, uint64_t position,
                                  int64_t id, struct status *status)
{
    return status_fail(status, STATUS_OUT_OF_BOUNDS,
                       "%s[%" PRIu64 "] is %" PRId64 ", but table \"%s\" has ids 0 to %" PRIu64,
                       name, position, id, table->name, table_id_count(table) - 1);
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

static enum status_code describe_lengths(const struct tensor *offsets, int64_t ids,
                                         struct status *fault)
{
    const uint64_t bags = offsets->shape[0] - 1;
    for (uint64_t bag = 0; bag < bags; bag++) {
        const int64_t length = (int64_t)((uint64_t)tensor_integer(offsets, bag + 1) -
                                         (uint64_t)tensor_integer(offsets, bag));
        if (length < 0 || length > ids)
            return status_fail(fault, STATUS_OUT_OF_BOUNDS,
                               "lengths[%" PRIu64 "] is %" PRId64 ", but must be 0 to %" PRId64
                               ", the number of ids",
                               bag, length, ids);
    }
    if (tensor_integer(offsets, bags) != ids)
        return status_fail(fault, STATUS_OUT_OF_BOUNDS,
                           "lengths add up to %" PRId64 ", but there are %" PRId64 " ids",
                           tensor_integer(offsets, bags), ids);
    return STATUS_OK;
}

static enum status_code describe_offsets(const struct tensor *offsets, int64_t ids,
                                         struct status *fault)
{
    int64_t before = tensor_integer(offsets, 0);
    if (before != 0)
        return status_fail(fault, STATUS_OUT_OF_BOUNDS, "offsets[0] is %" PRId64 ", but must be 0",
                           before);
    for (uint64_t at = 1; at < offsets->shape[0]; at++) {
        const int64_t offset = tensor_integer(offsets, at);
        if (offset < before || offset > ids)
            return status_fail(fault, STATUS_OUT_OF_BOUNDS,
                               "offsets[%" PRIu64 "] is %" PRId64 ", but must lie between %" PRId64
                               ", the offset before it, and %" PRId64 ", the number of ids",
                               at, offset, before, ids);
        before = offset;
    }
    if (before != ids)
        return status_fail(fault, STATUS_OUT_OF_BOUNDS,
                           "offsets end at %" PRId64 ", but there are %" PRId64
                           " ids: unlike PyTorch's default, offsets need a last entry with the "
                           "number of ids, one more than there are bags",
                           before, ids);
    return STATUS_OK;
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

/* Each offset is raised to the one before it, and lowered to the number of ids. */
static void clamp(struct tensor *offsets, int64_t ids)
{
    int64_t least = 0;
    for (uint64_t at = 0; at < offsets->shape[0]; at++) {
        const int64_t offset = tensor_integer(offsets, at);
        least = offset < least ? least : offset > ids ? ids : offset;
        if (offsets->dtype == DTYPE_INT32)
            ((int32_t *)offsets->data)[at] = (int32_t)least;
        else
            ((int64_t *)offsets->data)[at] = least;
    }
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
    const bool faulty = (feature->from_lengths ? describe_lengths : describe_offsets)(
                            &offsets, gather->ids.count, &fault) != STATUS_OK;
    if (!faulty && !suspect)
        return false;
    if (faulty && is_reported(feature))
        report(feature, &fault);
    clamp(&offsets, gather->ids.count);
    gather->offsets.data = offsets.data;
    gather->loose_ends = true;
    feature->unused_ids =
        gather->ids.count -
        (uint32_t)(tensor_integer(&offsets, offsets.shape[0] - 1) - tensor_integer(&offsets, 0));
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
