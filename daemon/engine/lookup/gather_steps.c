#include "daemon/engine/lookup/gather_steps.h"

#include "daemon/engine/bulk.h"
#include "daemon/engine/lookup/bounds.h"
#include "kernels/cpu/interface.h"
#include "kernels/locate.h"

enum {
    /* One thread pools a bag, however many the device has. */
    LONGEST_BAG_BYTES = 4 << 20,
    HOP_BAGS = 64,
    /* A GPU reads scattered host rows more slowly still, but steps must keep PCIe busy. */
    HOST_ROW_WEIGHT = 32,
};

/* Where the next step begins. */
struct cursor {
    struct feature **feature;
    struct feature **end;
    uint64_t bag_bytes; /* the most that a bag may have */
    uint32_t row;
    struct integers offsets; /* the feature's, where the host reads them */
};

static bool probes(const struct feature *feature)
{
    return !feature->gather.locations;
}

static uint64_t id_bytes(const struct feature *feature)
{
    const float weight = probes(feature) ? 1 : 1 + HOST_ROW_WEIGHT * feature->host_share;
    return (uint64_t)(weight * (float)cpu_row_cost(feature->gather.table.format.stride));
}

static uint64_t output_bytes(const struct feature *feature)
{
    return feature->gather.table.format.dim * dtype_size(feature->gather.out_dtype);
}

static bool has_ended(const struct feature *feature)
{
    return (probes(feature) && feature->counters.misses > 0) || feature->counters.bad_bag ||
           feature_failed(feature);
}

/* A kernel that gets some of the bags cannot check the outer ends. */
static void read_offsets(struct lane *lane, struct cursor *cursor)
{
    struct feature *feature = *cursor->feature;
    const struct gather_feature *gather = &feature->gather;
    struct tensor readable = {.data = (void *)gather->offsets.data};
    cursor->offsets = gather->offsets;
    if (!lane->scratch->backend->shares_host_memory &&
        bounds_read_back(feature, gather->offsets, 0, gather->offsets.count, &readable) !=
            STATUS_OK)
        return;
    cursor->offsets.data = readable.data;
    if (!gather->loose_ends && (integers_at(cursor->offsets, 0) != 0 ||
                                integers_at(cursor->offsets, feature->rows) != gather->ids.count))
        feature->counters.bad_bag = ~0U;
}

/* Offsets that fall give more than any bag may have. */
static uint64_t ids_of_bags(const struct cursor *cursor, uint32_t count)
{
    return (uint64_t)integers_at(cursor->offsets, (uint64_t)cursor->row + count) -
           (uint64_t)integers_at(cursor->offsets, cursor->row);
}

/* These two move the cursor over about `room` bytes of work, and return the work. */

static uint64_t pass_bags(struct cursor *cursor, uint64_t room)
{
    struct feature *feature = *cursor->feature;
    const uint64_t most_ids = cursor->bag_bytes / id_bytes(feature);
    uint64_t bytes = 0;
    while (bytes < room && cursor->row < feature->rows && !has_ended(feature)) {
        uint32_t bags = (uint32_t)min_u64(HOP_BAGS, feature->rows - cursor->row);
        if (ids_of_bags(cursor, bags) > most_ids)
            bags = 1;
        const uint64_t ids = ids_of_bags(cursor, bags);
        if (ids > most_ids && probes(feature))
            feature->counters.misses = 1;
        bytes += min_u64(ids, feature->gather.ids.count) * id_bytes(feature) +
                 bags * output_bytes(feature);
        cursor->row += bags;
    }
    return bytes;
}

static uint64_t pass_ids(struct cursor *cursor, uint64_t room)
{
    const struct feature *feature = *cursor->feature;
    const uint64_t row_bytes = id_bytes(feature) + output_bytes(feature);
    const uint64_t rows = min_u64(divide_up(room, row_bytes), feature->rows - cursor->row);
    cursor->row += (uint32_t)rows;
    return rows * row_bytes;
}

/* The work of output rows [first, end). */
static struct gather_feature slice(struct gather_feature gather, uint32_t first, uint32_t end)
{
    const bool pooled = gather.pooling != POOLING_NONE;
    struct integers *cut = pooled ? &gather.offsets : &gather.ids;
    if (first > 0) {
        cut->data = (const uint8_t *)cut->data + (uint64_t)first * cut->size;
        gather.out =
            (uint8_t *)gather.out + first * gather.out_stride * dtype_size(gather.out_dtype);
    }
    if (gather.locations && !pooled)
        gather.locations += first;
    cut->count = end - first + pooled;
    gather.loose_ends = pooled;
    return gather;
}

/* Gives the lane a slice of each of the next features, and returns how many. */
static uint32_t plan_step(struct lane *lane, struct cursor *cursor)
{
    const uint64_t room = bulk_step_bytes(lane);
    uint32_t count = 0;
    for (uint64_t bytes = 0; bytes < room && cursor->feature < cursor->end;) {
        const struct feature *feature = *cursor->feature;
        const bool pooled = feature->gather.pooling != POOLING_NONE;
        const uint32_t first = cursor->row;
        if (pooled && first == 0)
            read_offsets(lane, cursor);
        if (!has_ended(feature))
            bytes += (pooled ? pass_bags : pass_ids)(cursor, room - bytes);
        lane->gathers[count++] =
            slice(feature->gather, first, has_ended(feature) ? first : cursor->row);
        if (has_ended(feature) || cursor->row == feature->rows) {
            cursor->feature++;
            cursor->row = 0;
        }
    }
    return count;
}

/* `first` is the slice's first row. Earlier slices have the lower positions. */
static void add_counters(struct feature *feature, const struct kernel_counters *step,
                         uint32_t first)
{
    struct kernel_counters *total = &feature->counters;
    total->padding += step->padding;
    total->invalid += step->invalid;
    total->missing += step->missing;
    total->misses += step->misses;
    if (step->bad_bag && !total->bad_bag)
        total->bad_bag = step->bad_bag - first;
    if (step->bad_id && !total->bad_id)
        total->bad_id = step->bad_id - (feature->gather.pooling == POOLING_NONE ? first : 0);
}

enum status_code gather_in_steps(struct lane *lane, struct feature **features, uint32_t count,
                                 struct status *status)
{
    for (uint32_t i = 0; i < count; i++)
        features[i]->counters = (struct kernel_counters){0};
    struct cursor cursor = {.feature = features,
                            .end = features + count,
                            .bag_bytes = min_u64(LONGEST_BAG_BYTES, bulk_bytes(lane))};
    while (cursor.feature < cursor.end) {
        const struct cursor start = cursor;
        const uint32_t slices = plan_step(lane, &cursor);
        bool probing = false;
        for (uint32_t i = 0; i < slices; i++)
            probing |= probes(start.feature[i]);
        if (probing)
            caches_begin_probing(&lane->device->caches);
        lane->ops->gather(lane->stream, lane->gathers, slices);
        const enum status_code code =
            lane->ops->collect(lane->stream, lane->counter_sets, slices, status);
        if (probing)
            caches_end_probing(&lane->device->caches);
        TRY(code);
        for (uint32_t i = 0; i < slices; i++)
            add_counters(start.feature[i], &lane->counter_sets[i], i == 0 ? start.row : 0);
        lane_note_progress();
    }
    return STATUS_OK;
}
