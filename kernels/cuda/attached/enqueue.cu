// Turns a gather into launches on the caller's stream.
#include <algorithm>
#include <unistd.h>

#include "common/base/spin.h"
#include "kernels/cuda/attached/reader.cuh"

namespace
{

constexpr uint64_t poll_ns = 20000000; // Longer waits nap between polls.

// Deals out a workspace. Without one it only measures.
struct carver {
    uintptr_t next;

    template <typename Item>
    Item *take(uint64_t count)
    {
        const uintptr_t taken = next;
        next += round_up(count * sizeof(Item), 256);
        return reinterpret_cast<Item *>(taken);
    }
};

bool converts_weights(const gpu_inputs &inputs)
{
    return inputs.weights && inputs.weights_dtype != DTYPE_FLOAT32;
}

// The gather itself checks offsets, unless there is no bag.
bool is_scanned(const gpu_gather &gather, const gpu_feature &feature)
{
    return gather.parts == 0 && feature.pooling != POOLING_NONE &&
           (feature.inputs.are_lengths || gather.bounds != GPU_BOUNDS_ERROR || feature.rows == 0);
}

// What a feature, or the jagged batch, has in the workspace.
struct made_inputs {
    uint32_t *offsets;
    float *weights;
};

made_inputs carve_inputs(const gpu_gather &gather, const gpu_feature &feature, carver &room)
{
    return {room.take<uint32_t>(is_scanned(gather, feature) ? feature.rows + 1 : 0),
            room.take<float>(converts_weights(feature.inputs) ? feature.inputs.ids.count : 0)};
}

made_inputs carve_call(const gpu_gather &gather, gather_call &call, carver &room)
{
    call.view = room.take<pinned_view>(1);
    call.words = room.take<uint64_t>(call.name_count);
    call.features = room.take<feature_state>(gather.feature_count);
    call.counters = room.take<kernel_counters>(gather.feature_count);
    call.starts = room.take<uint64_t>(gather.parts + 1);
    call.jagged = {gather.jagged.bags, gather.parts,
                   room.take<uint32_t>(uint64_t{gather.jagged.bags.count} + gather.parts),
                   room.take<uint64_t>(gather.parts)};
    return {call.jagged.offsets,
            room.take<float>(converts_weights(gather.jagged) ? gather.jagged.ids.count : 0)};
}

size_t workspace_bytes(const gpu_gather &gather, gather_call call)
{
    carver room = {};
    carve_call(gather, call, room);
    for (uint32_t i = 0; i < gather.feature_count; i++)
        carve_inputs(gather, gather.features[i], room);
    return room.next;
}

struct launcher {
    const gpu_reader &reader;
    const gpu_gather &gather;
    gather_call call;
    cuda_stream on;
    made_inputs jagged;

    void convert_weights(carver room)
    {
        if (converts_weights(gather.jagged))
            attached_convert_weights(&on, gather.jagged, jagged.weights);
        for (uint32_t i = 0; i < gather.feature_count; i++) {
            const made_inputs made = carve_inputs(gather, gather.features[i], room);
            if (converts_weights(gather.features[i].inputs))
                attached_convert_weights(&on, gather.features[i].inputs, made.weights);
        }
    }

    void begin(uint32_t first, uint32_t count, carver &room)
    {
        begin_batch batch = {first, count};
        for (uint32_t i = 0; i < count; i++) {
            const gpu_feature &feature = gather.features[first + i];
            const made_inputs made = carve_inputs(gather, feature, room);
            batch.names[i] = feature.name;
            if (is_scanned(gather, feature))
                batch.scans[batch.scan_count++] = {feature.inputs.bags, made.offsets,
                                                   feature.inputs.ids.count, uint16_t(first + i),
                                                   feature.inputs.are_lengths};
        }
        attached_begin(&on, call, batch);
    }

    feature_job job_of(uint32_t number, made_inputs made) const
    {
        const gpu_feature &feature = gather.features[number];
        const gpu_inputs &inputs = gather.parts ? gather.jagged : feature.inputs;
        if (gather.parts)
            made = {jagged.offsets + uint64_t{feature.part} * (feature.rows + 1), jagged.weights};
        const bool scanned = is_scanned(gather, feature);
        gather_feature shaped = {};
        shaped.table.format = feature.format;
        shaped.out = feature.out;
        shaped.out_stride = feature.out_stride;
        shaped.out_dtype = gather.dtype;
        shaped.pooling = feature.pooling;
        const gather_shape shape = shape_gather(call.multiprocessors, shaped, feature.rows);
        return {.ids = inputs.ids,
                .offsets = scanned || gather.parts ? integers{made.offsets, feature.rows + 1, 4}
                                                   : inputs.bags,
                .weights = converts_weights(inputs) ? made.weights
                                                    : static_cast<const float *>(inputs.weights),
                .out = feature.out,
                .out_stride = feature.out_stride,
                .out_rows = feature.out_rows,
                .if_generation = feature.if_generation,
                .number = number,
                .name = feature.name,
                .part = feature.part,
                .rows = feature.rows,
                .dim = feature.format.dim,
                .type = feature.format.type,
                .pooling = feature.pooling,
                .is_scanned = scanned,
                .is_staged = shape_is_staged(shape, shaped),
                .shape = shape};
    }

    // Only the GPU knows the sizes of a jagged batch's parts, so there earlier gathers tell.
    uint64_t bag_size(const gpu_feature &feature) const
    {
        if (gather.parts)
            return SHARED_LOAD(gpu_notes_counts(reader.notes, feature.name)[ATTACHED_IDS]);
        return feature.inputs.ids.count / std::max(feature.rows, 1U);
    }

    // Features with the longest bags go first, so that the short ones fill the end of the launch.
    // Each has a block even without rows, which leaves its job for the end.
    void gather_features(uint32_t first, uint32_t count, carver &room)
    {
        made_inputs made[launch_features];
        uint64_t bag_sizes[launch_features];
        uint32_t order[launch_features];
        for (uint32_t i = 0; i < count; i++) {
            made[i] = carve_inputs(gather, gather.features[first + i], room);
            bag_sizes[i] = bag_size(gather.features[first + i]);
            order[i] = i;
        }
        std::sort(order, order + count,
                  [&](uint32_t a, uint32_t b) { return bag_sizes[a] > bag_sizes[b]; });
        job_batch direct;
        job_batch staged;
        uint32_t blocks = direct.count = staged.count = 0;
        for (uint32_t i = 0; i < count; i++) {
            const feature_job job = job_of(first + order[i], made[order[i]]);
            job_batch &batch = job.is_staged ? staged : direct;
            blocks += job.is_staged ? 0 : std::max(blocks_of(job.shape), 1U);
            batch.end_blocks[batch.count] = blocks;
            batch.jobs[batch.count++] = job;
        }
        attached_pool(&on, call, staged);
        attached_gather(&on, call, direct);
    }

    void tile(const gpu_feature &feature)
    {
        const uint64_t element = dtype_size(gather.dtype);
        const replicate job = {feature.out, feature.rows, feature.out_rows,
                               feature.format.dim * element, feature.out_stride * element};
        cuda_replicate(reinterpret_cast<stream *>(&on), &job);
    }

    void launch(const workspace &space)
    {
        const uint32_t count = gather.feature_count;
        carver inputs = {reinterpret_cast<uintptr_t>(space.memory)};
        call.pin = space.pin;
        jagged = carve_call(gather, call, inputs);
        convert_weights(inputs);
        carver room = inputs;
        for (uint32_t first = 0; first < count; first += launch_features)
            begin(first, std::min(launch_features, count - first), room);
        room = inputs;
        for (uint32_t first = 0; first < count; first += launch_features)
            gather_features(first, std::min(launch_features, count - first), room);
        for (uint32_t i = 0; i < count; i++)
            if (gather.features[i].out_rows > gather.features[i].rows)
                tile(gather.features[i]);
        attached_end(&on, call);
    }
};

status_code find_capture(cudaStream_t stream, cudaGraph_t *graph, status *failure)
{
    cudaStreamCaptureStatus capture;
    *graph = nullptr;
    TRY(cuda_status(cudaStreamGetCaptureInfo(stream, &capture, nullptr, graph),
                    "cannot use the stream", failure));
    if (capture == cudaStreamCaptureStatusInvalidated)
        return status_fail(failure, STATUS_BAD_REQUEST, "the stream's capture has failed");
    if (capture != cudaStreamCaptureStatusActive)
        *graph = nullptr;
    return STATUS_OK;
}

// A context that has failed runs no more kernels, and says so on every stream.
status_code await_end(const gpu_reader *reader, const workspace *space, gpu_fault *fault,
                      status *failure)
{
    const auto &report = reader->reports->own[space->pin];
    for (spin waiting = {}; SHARED_LOAD(report.ended) != space->ticket;) {
        if (spin_turn(&waiting, poll_ns))
            continue;
        if (const cudaError_t error = cudaStreamQuery(reader->stream); error != cudaErrorNotReady)
            TRY(cuda_status(error, "the GPU failed", failure));
        usleep(50);
    }
    *fault = report.fault;
    return STATUS_OK;
}

} // namespace

status_code gpu_reader_gather(gpu_reader *reader, const gpu_gather *gather, gpu_fault *fault,
                              status *failure)
{
    const reader_scope scope(reader);
    launcher launches = {*reader, *gather, reader->call};
    gather_call &call = launches.call;
    launches.on.backend = &reader->device;
    launches.on.handle = static_cast<cudaStream_t>(gather->stream);
    cudaGraph_t capture;
    workspace *space;
    TRY(find_capture(launches.on.handle, &capture, failure));
    if (capture && fault)
        return status_fail(failure, STATUS_BAD_REQUEST, "wait is set, but the stream is capturing");
    TRY(workspace_take(reader, launches.on.handle, capture, workspace_bytes(*gather, call), &space,
                       failure));

    call.jagged_ids = gather->jagged.ids.count;
    call.feature_count = gather->feature_count;
    call.out_dtype = gather->dtype;
    call.bounds = gather->bounds;
    call.ticket = capture ? 0 : space->ticket + 1;
    call.is_waited_for = fault;
    if (fault)
        reader->reports->own[space->pin].fault.kind = GPU_FAULT_NONE;
    launches.launch(*space);
    status_code code = cuda_status(launches.on.failure, "cannot launch the gather", failure);
    if (capture)
        return code;
    space->ticket += code == STATUS_OK;
    if (code != STATUS_OK) { // It may have taken its pin, and has no end that gives it up.
        cudaStreamSynchronize(launches.on.handle);
        SHARED_STORE(reader->notes->pins[space->pin], 0U);
    } else if (fault) {
        code = await_end(reader, space, fault, failure);
    }
    workspace_give(space);
    return code;
}

gpu_fault gpu_reader_take_fault(gpu_reader *reader)
{
    reader_reports &reports = *reader->reports;
    gpu_fault fault = {};
    pthread_mutex_lock(&reader->mutex);
    if (const uint32_t given = SHARED_LOAD(reports.faults_given); given != reports.faults_taken) {
        fault = reports.first;
        SHARED_STORE(reports.faults_taken, given);
    }
    pthread_mutex_unlock(&reader->mutex);
    return fault;
}
