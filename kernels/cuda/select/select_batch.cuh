// A batch: segments of like length that go through select's kernels together.
//
//   sample   long segments only: a floor that a few more than k keys reach
//   sift     long segments only, device-wide: a radix pass. The first reads the scores, and later
//            ones the candidates that it kept. Once few are left, the remaining passes do nothing.
//   finish   a block a segment: selects among what is left, and sorts a small k
//   emit     large k only, device-wide: writes the sorted keys out, and pads
//
// Where segments are short and k is small, a warp does it all in one kernel.
//
// Nothing returns to the host in between. Finish is exact from any state, so a sample that misleads
// or a buffer that fills costs time alone. Scores that change meanwhile give wrong results, but no
// access out of bounds.
#pragma once

#include "kernels/cuda/runtime/overlap.cuh"
#include "kernels/cuda/select/select.h"
#include "kernels/cuda/select/select_block.cuh"
#include "kernels/cuda/select/select_scores.cuh"

constexpr uint32_t small_segment_length = 2048; // at most, for a warp or a small block
constexpr uint32_t block_k = 4096;              // at most, for one block to sort and pad
constexpr uint32_t finish_candidates = 8192;    // at most, for the passes to stop

constexpr unsigned sift_passes = 4;
constexpr unsigned sift_threads = 256;
constexpr unsigned sift_bins = sift_threads * bins_per_thread;

constexpr uint32_t from_scores = 2; // in place of a candidate buffer's number

// What is still to do: select the source's keys above `open` up to `ceiling`, and the best `wanted`
// within `open`. Keys above the ceiling are selected already.
struct alignas(16) select_plan {
    key_range open;
    uint64_t ceiling;
    uint32_t wanted;
    uint32_t shift; // of the next digit
    uint32_t source;
    uint32_t source_count;

    __device__ bool settled() const
    {
        return source != from_scores && source_count <= finish_candidates;
    }
};

struct select_progress {
    // Each pass has its own, since a block may start after the pass's last worker has finished.
    select_plan plans[sift_passes + 1];
    uint32_t selected;
    // The rest is of the pass under way.
    uint32_t candidates;
    uint32_t blocks_done;
    key_range seen;
    alignas(16) uint32_t bins[sift_bins];
};

struct select_batch {
    select_job job;
    const select_segment *list; // or nullptr for equal segments from `first_row` on
    uint32_t first_row;
    uint32_t count;
    uint32_t longest;
    uint32_t kept;             // the most results that a segment can have
    uint32_t capacity;         // of a candidate buffer
    uint32_t passes;           // of sift, at most sift_passes
    select_progress *progress; // [count]; nullptr for short segments
    uint64_t *candidates;      // [count, 2, capacity]
    uint64_t *selected;        // [count, kept] keys that wait to be sorted; nullptr if none do
    uint64_t *spare;           // as large, for a large k
    uint32_t *found;           // [count], for a large k

    __device__ select_segment segment(uint32_t at) const
    {
        if (list)
            return SPAN(list, at, count);
        return {(first_row + at) * job.length, longest, first_row + at};
    }

    __device__ uint64_t *buffer(uint32_t at, uint32_t number) const
    {
        return SPAN_ROW(candidates, 2 * at + number, 2 * count, capacity);
    }

    __device__ uint64_t *waiting(uint32_t at) const
    {
        return selected ? SPAN_ROW(selected, at, count, kept) : nullptr;
    }

    // A selected key waits in `keys` to be sorted, or without them goes straight to the results.
    __device__ void deliver(uint64_t *keys, select_segment to, uint32_t place, uint64_t key) const
    {
        if (place >= kept)
            return;
        if (keys)
            SPAN(keys, place, kept) = key;
        else
            select_put(&job, to, place, key);
    }
};

// select_sift.cu
void cuda_select_sift(cuda_stream *on, const select_batch &batch, select_writes writes);

// select_warp.cu, for a k of at most warp_lanes
void cuda_select_by_warps(cuda_stream *on, const select_batch &batch);

// select_finish.cu
void cuda_select_finish(cuda_stream *on, const select_batch &batch);
