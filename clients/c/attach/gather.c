/* hotrow_gather(). On the host it pins an image of each table, and runs the daemon's own CPU gather
 * on the calling thread. */
#include <sched.h>
#include <string.h>

#include "clients/c/attach/gpu_gather.h"
#include "kernels/cpu/interface.h"
#include "kernels/locate.h"
#include "kernels/lookup_checks.h"

/* A table of this gather, with the image that all of its features read. */
struct pinned {
    size_t position; /* in the view */
    const struct mapped_table *table;
    struct attached_slot *slot; /* NULL for an entry that is free */
    unsigned image;
    uint64_t counts[ATTACHED_COUNTS];
};

struct gather {
    const struct hotrow_view *view;
    const struct layout *layout;
    struct plan plan;
    struct pinned **tables; /* of each feature */
    struct pinned *pinned;  /* a hash table by position, with room for all */
    size_t pinned_room;
};

static struct pinned *pin(struct gather *self, size_t position)
{
    struct pinned *pinned = &self->pinned[position % self->pinned_room];
    while (pinned->slot && pinned->position != position)
        pinned = pinned + 1 < self->pinned + self->pinned_room ? pinned + 1 : self->pinned;
    if (!pinned->slot) {
        pinned->position = position;
        pinned->table = &self->layout->tables[position];
        pinned->slot = &self->layout->readers->slots[position];
        pinned->image = pins_take(&pinned->slot->pins, &pinned->table->header->epoch);
    }
    return pinned;
}

static void unpin_all(const struct gather *self, bool counts)
{
    for (const struct pinned *pinned = self->pinned; pinned < self->pinned + self->pinned_room;
         pinned++) {
        if (!pinned->slot)
            continue;
        pins_give(&pinned->slot->pins, pinned->image);
        for (int i = 0; counts && i < ATTACHED_COUNTS; i++)
            if (pinned->counts[i] > 0)
                pinned->slot->counts[i] += pinned->counts[i];
    }
}

static void locate_overlaid(const struct mapped_table *table, struct integers ids,
                            uint64_t *locations)
{
    struct overlay overlay = table->overlay;
    overlay.index.buckets = table->header->overlay_buckets;
    overlay.index.seed = table->header->overlay_seed;
    overlay_locate(&table->view, &overlay, ids, locations);
}

static const uint8_t *find_fallback(const struct pinned *pinned)
{
    const struct mapped_table *table = pinned->table;
    const uint64_t id = table->fallback_id.value;
    uint64_t location = locate_bounds(&table->view, (int64_t)id);
    if (pinned->image == IMAGE_OVERLAID)
        locate_overlaid(table, (struct integers){&id, 1, sizeof id}, &location);
    else if (location == LOCATION_MISS)
        location = locate_key(&table->view, id);
    return locate_row(&table->view, location);
}

/* Has the feature read its table's pinned image. */
static enum status_code aim(struct gather *self, const struct pinned *pinned,
                            struct gather_feature *gather, struct status *status)
{
    if (pinned->table->fallback_id.given)
        gather->table.fallback = find_fallback(pinned);
    if (pinned->image == IMAGE_PLAIN)
        return STATUS_OK;
    uint64_t *locations = plan_alloc(&self->plan, gather->ids.count, sizeof *locations, status);
    if (!locations)
        return STATUS_OUT_OF_MEMORY;
    locate_overlaid(pinned->table, gather->ids, locations);
    gather->locations = locations;
    return STATUS_OK;
}

/* For offsets that may be at fault. Unless that is an error, the feature gets a clamped copy. */
static enum status_code judge_offsets(struct gather *self, size_t number, uint32_t *unused_ids,
                                      struct status *status)
{
    struct planned_feature *feature = &self->plan.features[number];
    struct gather_feature *gather = &feature->gather;
    const struct integers given = gather->offsets;
    void *copy = plan_alloc(&self->plan, given.count, given.size, status);
    if (!copy)
        return STATUS_OUT_OF_MEMORY;
    struct tensor offsets = {.dtype = given.size == 4 ? DTYPE_INT32 : DTYPE_INT64,
                             .rank = 1,
                             .shape = {given.count},
                             .data = memcpy(copy, given.data, (size_t)given.count * given.size)};
    if (lookup_check_offsets(&offsets, tensor_given(&feature->inputs.lengths), gather->ids.count,
                             status) != STATUS_OK) {
        if (self->plan.args->bounds == HOTROW_BOUNDS_ERROR)
            return status_prefix(status, "features[%zu].", number);
        self->tables[number]->counts[ATTACHED_WARNINGS] +=
            self->plan.args->bounds == HOTROW_BOUNDS_WARN;
    }
    *unused_ids = lookup_clamp_offsets(&offsets, gather->ids.count);
    gather->offsets.data = copy;
    gather->loose_ends = true;
    return STATUS_OK;
}

static void record(const struct gather *self, size_t number, const struct kernel_counters *counters,
                   uint32_t unused_ids)
{
    struct pinned *pinned = self->tables[number];
    const uint32_t ids = self->plan.features[number].gather.ids.count;
    pinned->counts[ATTACHED_IDS] += ids;
    pinned->counts[ATTACHED_FOUND] +=
        ids - unused_ids - counters->padding - counters->invalid - counters->missing;
    pinned->counts[ATTACHED_INVALID] += counters->invalid;
    pinned->counts[ATTACHED_MISSING] += counters->missing;
    pinned->counts[ATTACHED_WARNINGS] +=
        counters->bad_id && self->plan.args->bounds == HOTROW_BOUNDS_WARN;
    if (self->plan.args->gathered)
        self->plan.args->gathered[number] =
            (struct hotrow_gathered){.generation = pinned->table->generation,
                                     .version = pinned->table->header->versions[pinned->image],
                                     .invalid = counters->invalid,
                                     .missing = counters->missing};
}

static void tile(const struct planned_feature *feature, uint64_t batch)
{
    const struct gather_feature *gather = &feature->gather;
    const uint64_t size = dtype_size(gather->out_dtype);
    replicate_on_caller(&(struct replicate){.out = gather->out,
                                            .period = feature->rows,
                                            .rows = batch,
                                            .row_bytes = gather->table.format.dim * size,
                                            .stride = gather->out_stride * size});
}

static enum status_code run_feature(struct gather *self, size_t number, struct status *status)
{
    const struct hotrow_feature *given = &self->plan.args->features[number];
    struct gather_feature *gather = &self->plan.features[number].gather;
    uint32_t unused_ids = 0;
    TRY(aim(self, self->tables[number], gather, status));
    struct kernel_counters counters = gather_on_caller(gather);
    /* Without a bag, the kernel reads no offset. */
    if (counters.bad_bag || gather->offsets.count == 1) {
        TRY(judge_offsets(self, number, &unused_ids, status));
        counters = gather_on_caller(gather);
    }
    if (counters.bad_id && self->plan.args->bounds == HOTROW_BOUNDS_ERROR) {
        lookup_refuse_id("ids", ~counters.bad_id, integers_at(gather->ids, ~counters.bad_id),
                         given->table, gather->table.id_count, status);
        return status_prefix(status, "features[%zu].", number);
    }
    if (given->tile)
        tile(&self->plan.features[number], self->plan.args->batch);
    record(self, number, &counters, unused_ids);
    return STATUS_OK;
}

/* False if a write to several tables may show in some of the pinned images, and not in others. */
static bool pins_agree(const struct gather *self)
{
    size_t count = 0;
    bool current = true;
    for (size_t i = 0; i < self->pinned_room; i++) {
        const struct pinned *pinned = &self->pinned[i];
        if (!pinned->slot)
            continue;
        const struct attached_header *header = pinned->table->header;
        current &= !header->switching && (header->epoch & 1) == pinned->image;
        count++;
    }
    return current || count == 1;
}

static void pin_tables(struct gather *self)
{
    for (;; sched_yield()) {
        for (size_t i = 0; i < self->plan.args->feature_count; i++)
            self->tables[i] = pin(self, self->plan.features[i].position);
        if (pins_agree(self) || !layout_is_sound(self->layout))
            return;
        unpin_all(self, false);
        memset(self->pinned, 0, self->pinned_room * sizeof *self->pinned);
    }
}

static enum hotrow_code run(struct gather *self)
{
    struct status status;
    const enum hotrow_code code = plan_tables(&self->plan, self->view, self->layout);
    if (code != HOTROW_OK)
        return code;
    pin_tables(self);
    for (size_t i = 0; i < self->plan.args->feature_count; i++)
        if (run_feature(self, i, &status) != STATUS_OK)
            return view_fail_as(&status);
    return HOTROW_OK;
}

static enum status_code prepare(struct gather *self, const void *stream, struct status *status)
{
    if (stream)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "stream must be NULL, since the view is on the host");
    TRY(plan_read_inputs(&self->plan, status));
    const size_t count = self->plan.args->feature_count;
    self->pinned_room = min_u64(2 * count, self->view->name_count);
    self->tables = plan_alloc(&self->plan, count, sizeof(struct pinned *), status);
    self->pinned = plan_alloc(&self->plan, self->pinned_room, sizeof *self->pinned, status);
    if (!self->tables || !self->pinned)
        return STATUS_OUT_OF_MEMORY;
    memset(self->pinned, 0, self->pinned_room * sizeof *self->pinned);
    return STATUS_OK;
}

static enum hotrow_code gather_on_host(struct hotrow_view *view, struct gather *self,
                                       const void *stream)
{
    struct held_layout held;
    struct status status;
    if (prepare(self, stream, &status) != STATUS_OK)
        return view_fail_as(&status);
    enum hotrow_code code = view_enter(view, &held);
    if (code != HOTROW_OK)
        return code;
    self->layout = held.layout;
    code = run(self);
    unpin_all(self, code == HOTROW_OK);
    return view_leave(view, held, code);
}

enum hotrow_code hotrow_gather(struct hotrow_view *view, const struct hotrow_gather_args *args,
                               void *stream)
{
    if (!view)
        return view_fail(HOTROW_BAD_REQUEST, "the view is NULL");
    struct gather gather = {.view = view, .plan.args = args};
    struct status status;
    const enum hotrow_code code = plan_features(&gather.plan, &status) != STATUS_OK
                                      ? view_fail_as(&status)
                                  : view->is_on_gpu ? gpu_gather_run(view, &gather.plan, stream)
                                                    : gather_on_host(view, &gather, stream);
    arena_clear(&gather.plan.arena);
    return code;
}
