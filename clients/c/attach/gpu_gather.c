/* Checks what the host can see, enqueues the gather, and puts the faults that kernels find into
 * words. */
#include "clients/c/attach/gpu_gather.h"

#include <assert.h>
#include <inttypes.h>

#include "kernels/lengths.h"
#include "kernels/lookup_checks.h"

static_assert((int)HOTROW_BOUNDS_ERROR == GPU_BOUNDS_ERROR &&
                  (int)HOTROW_BOUNDS_WARN == GPU_BOUNDS_WARN &&
                  (int)HOTROW_BOUNDS_IGNORE == GPU_BOUNDS_IGNORE,
              "public bounds convert by a cast");

static enum hotrow_code refuse_table(const struct gpu_fault *fault, const char *name)
{
    if (fault->kind == GPU_FAULT_NOT_FOUND)
        return view_fail(HOTROW_NOT_FOUND, "there is no table \"%s\"", name);
    if (fault->kind == GPU_FAULT_LACKS_ROWS)
        return view_refuse_lacking(name);
    if (fault->kind == GPU_FAULT_GENERATION)
        return view_refuse_generation(name, fault->values.given, fault->values.found);
    if (fault->kind == GPU_FAULT_DIM)
        return view_fail(HOTROW_CONFLICT,
                         "table \"%s\" has dim %" PRIu64 ", but had %" PRIu64
                         " when the gather was enqueued",
                         name, fault->values.found, fault->values.given);
    return view_fail(HOTROW_NOT_ATTACHABLE,
                     "the table that has taken the name \"%s\" cannot be attached", name);
}

static enum hotrow_code refuse(const struct hotrow_view *view, const struct gpu_fault *fault)
{
    const char *name = view->names[fault->name];
    struct status status;
    switch (fault->kind) {
    case GPU_FAULT_NONE:
        return HOTROW_OK;
    case GPU_FAULT_DISCONNECTED:
    case GPU_FAULT_CUT_OFF:
        return view_refuse_lost(fault->kind == GPU_FAULT_CUT_OFF);
    case GPU_FAULT_JAGGED:
        lookup_refuse_bags(fault->bags, &status);
        return view_fail_as(&status);
    case GPU_FAULT_BAGS:
        lookup_refuse_bags(fault->bags, &status);
        break;
    case GPU_FAULT_ID:
        lookup_refuse_id("ids", fault->position, (int64_t)fault->values.given, name,
                         fault->values.found, &status);
        break;
    default:;
        const enum hotrow_code code = refuse_table(fault, name);
        return view_fail(code, "features[%u]: %s", fault->feature, hotrow_view_message());
    }
    status_prefix(&status, "features[%u].", fault->feature);
    return view_fail_as(&status);
}

enum hotrow_code hotrow_view_check(struct hotrow_view *view)
{
    if (!view)
        return view_fail(HOTROW_BAD_REQUEST, "the view is NULL");
    const struct gpu_fault fault =
        view->reader ? gpu_reader_take_fault(view->reader) : (struct gpu_fault){0};
    return refuse(view, &fault);
}

static struct gpu_inputs inputs_of(const struct inputs *inputs)
{
    const bool are_lengths = tensor_given(&inputs->lengths);
    return (struct gpu_inputs){.ids = integers_of(&inputs->ids),
                               .bags =
                                   integers_of(are_lengths ? &inputs->lengths : &inputs->offsets),
                               .are_lengths = are_lengths,
                               .weights = inputs->weights.data,
                               .weights_dtype = inputs->weights.dtype};
}

static struct gpu_feature feature_of(const struct plan *plan, size_t number)
{
    const struct planned_feature *planned = &plan->features[number];
    return (struct gpu_feature){.inputs = inputs_of(&planned->inputs),
                                .part = planned->part,
                                .name = (uint32_t)planned->position,
                                .format = planned->gather.table.format,
                                .if_generation = plan->args->features[number].if_generation,
                                .pooling = planned->gather.pooling,
                                .rows = planned->rows,
                                .out_rows = plan->args->batch ? plan->args->batch : planned->rows,
                                .out = planned->gather.out,
                                .out_stride = planned->gather.out_stride};
}

static enum status_code enqueue(const struct hotrow_view *view, struct plan *plan, void *stream,
                                struct gpu_fault *fault, struct status *status)
{
    const struct hotrow_gather_args *args = plan->args;
    struct gpu_feature *features = plan_alloc(plan, args->feature_count, sizeof *features, status);
    if (!features)
        return STATUS_OUT_OF_MEMORY;
    for (size_t i = 0; i < args->feature_count; i++)
        features[i] = feature_of(plan, i);
    const struct gpu_gather gather = {.features = features,
                                      .feature_count = (uint32_t)args->feature_count,
                                      .jagged = inputs_of(&plan->jagged),
                                      .parts = plan->parts,
                                      .dtype = (enum dtype)args->dtype,
                                      .bounds = (enum gpu_bounds)args->bounds,
                                      .stream = stream};
    return gpu_reader_gather(view->reader, &gather, args->wait ? fault : NULL, status);
}

/* The kernels pin the layout that there is when they run. This one only gives the shapes. */
enum hotrow_code gpu_gather_run(struct hotrow_view *view, struct plan *plan, void *stream)
{
    struct held_layout held;
    struct gpu_fault fault = {0};
    struct status status;
    if (plan->args->gathered)
        return view_fail(HOTROW_BAD_REQUEST, "gathered must be NULL, since the view is on a GPU");
    enum hotrow_code code = view_enter(view, &held);
    if (code != HOTROW_OK)
        return code;
    code = view_leave(view, held, plan_tables(plan, view, held.layout));
    if (code != HOTROW_OK)
        return code;
    return enqueue(view, plan, stream, &fault, &status) == STATUS_OK ? refuse(view, &fault)
                                                                     : view_fail_as(&status);
}
