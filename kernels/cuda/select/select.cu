// Select on the GPU, the host's side: segments are grouped by length, and each group runs in
// batches that fit the scratch. select_batch.cuh describes the kernels.
#include <cstdlib>

#include "kernels/cuda/select/select_batch.cuh"

namespace
{

constexpr uint32_t most_candidates = 1 << 22;  // in one buffer
constexpr uint32_t most_listed = 1 << 18;      // segments in a batch of a ragged job
constexpr uint32_t most_flat = 1 << 24;        // segments in a batch whose grids have one row
constexpr uint64_t small_job_values = 1 << 22; // scores and places
// Up to this length, one block soon reads a segment again where its sample has misled.
constexpr uint32_t one_pass_length = 1 << 18;
constexpr size_t part_alignment = 256;
constexpr size_t part_count = 6;

// The longest segment of each group.
constexpr uint32_t group_limits[] = {small_segment_length,
                                     SELECT_SAMPLED_ABOVE,
                                     one_pass_length,
                                     1 << 21,
                                     1 << 24,
                                     1 << 27,
                                     UINT32_MAX};
constexpr unsigned group_count = sizeof group_limits / sizeof *group_limits;

struct group {
    uint32_t count;
    uint32_t longest;
};

struct grouping {
    group groups[group_count];
};

unsigned group_of(uint32_t length)
{
    unsigned number = 0;
    for (const uint32_t limit : group_limits)
        number += length > limit;
    return number;
}

grouping group_segments(const select_job &job)
{
    grouping all = {};
    if (!job.offsets) {
        const uint32_t length = static_cast<uint32_t>(job.length);
        all.groups[group_of(length)] = {job.segments, length};
        return all;
    }
    for (uint32_t row = 0; row < job.segments; row++) {
        const uint32_t length = select_segment_at(&job, row).length;
        group &own = all.groups[group_of(length)];
        own = {own.count + 1, length > own.longest ? length : own.longest};
    }
    return all;
}

// Room for the keys that reach the sample's floor, with five standard deviations to spare.
uint32_t candidate_capacity(uint32_t length, uint32_t k)
{
    const double rank = select_sample_rank(length, k);
    const double keys = (rank + 5 * sqrt(rank) + 8) * length / select_sample_count(length);
    return static_cast<uint32_t>(
        min_u64(static_cast<uint64_t>(keys), min_u64(length, most_candidates)));
}

// Hands out the parts of the scratch in turn.
struct carver {
    uint8_t *scratch; // nullptr only measures
    size_t alignment;
    size_t bytes = 0;

    template <typename Item>
    Item *take(bool needed, size_t count)
    {
        const size_t first = bytes;
        bytes += needed ? round_up(count * sizeof(Item), alignment) : 0;
        return needed && scratch ? reinterpret_cast<Item *>(scratch + first) : nullptr;
    }
};

select_batch lay_out(const select_job &job, uint32_t longest, uint32_t count, carver &parts)
{
    const bool sampled = longest > SELECT_SAMPLED_ABOVE;
    const bool large_k = job.k > block_k;
    select_batch batch = {.job = job, .count = count, .longest = longest};
    batch.kept = static_cast<uint32_t>(min_u64(job.k, longest));
    batch.capacity = sampled ? candidate_capacity(longest, job.k) : 0;
    batch.passes =
        longest <= one_pass_length && batch.capacity <= 2 * finish_candidates ? 1 : sift_passes;
    const size_t keys = size_t{count} * batch.kept;
    batch.list = parts.take<select_segment>(job.offsets != nullptr, count);
    batch.progress = parts.take<select_progress>(sampled, count);
    batch.candidates = parts.take<uint64_t>(sampled, size_t{count} * 2 * batch.capacity);
    batch.selected = parts.take<uint64_t>(job.sorted && (sampled || large_k), keys);
    batch.spare = parts.take<uint64_t>(job.sorted && large_k, keys);
    batch.found = parts.take<uint32_t>(large_k, count);
    return batch;
}

// How many of a group's segments run together.
uint32_t batch_size(const select_job &job, group all)
{
    carver one = {nullptr, 1};
    lay_out(job, all.longest, 1, one);
    const uint64_t room = SELECT_SCRATCH_BYTES - part_count * part_alignment;
    const bool flat = all.longest <= SELECT_SAMPLED_ABOVE && job.k <= block_k;
    const uint32_t most = !flat ? most_grid_rows : job.offsets ? most_listed : most_flat;
    return static_cast<uint32_t>(
        min_u64(min_u64(all.count, most), max_u64(room / max_u64(one.bytes, 1), 1)));
}

// Lists the group's next `count` segments from `*row` on.
void list_segments(const select_job &job, unsigned number, uint32_t *row, uint32_t count,
                   select_segment *list)
{
    for (uint32_t listed = 0; listed < count; ++*row) {
        const select_segment segment = select_segment_at(&job, *row);
        if (group_of(segment.length) == number)
            list[listed++] = segment;
    }
}

void run_group(stream *opaque, const select_job &job, group all, select_writes writes)
{
    cuda_stream *on = cuda_stream_of(opaque);
    const uint32_t size = batch_size(job, all);
    select_segment *list = nullptr;
    if (job.offsets && !(list = static_cast<select_segment *>(malloc(size * sizeof *list)))) {
        cuda_check(on, cudaErrorMemoryAllocation);
        return;
    }
    for (uint32_t done = 0, row = 0; done < all.count;) {
        carver parts = {static_cast<uint8_t *>(job.scratch), part_alignment};
        const uint32_t count = static_cast<uint32_t>(min_u64(size, all.count - done));
        select_batch batch = lay_out(job, all.longest, count, parts);
        batch.first_row = done;
        if (list) { // A copy from pageable memory has read its source when it returns.
            list_segments(job, group_of(all.longest), &row, count, list);
            cuda_copy(opaque, const_cast<select_segment *>(batch.list), list, count * sizeof *list);
        }
        if (batch.progress)
            cuda_select_sift(on, batch, writes);
        if (batch.longest <= small_segment_length && job.k <= warp_lanes)
            cuda_select_by_warps(on, batch);
        else
            cuda_select_finish(on, batch);
        done += count;
    }
    free(list);
}

} // namespace

size_t cuda_select_scratch(const backend *, const select_job *job)
{
    size_t bytes = 0;
    for (const group all : group_segments(*job).groups) {
        carver parts = {nullptr, part_alignment};
        lay_out(*job, all.longest, batch_size(*job, all), parts);
        bytes = max_u64(bytes, parts.bytes);
    }
    return bytes;
}

void cuda_select_with(stream *on, const select_job *job, select_writes writes)
{
    const uint64_t scores =
        job->offsets ? job->offsets[job->segments] - job->offsets[0] : job->length * job->segments;
    const small_job hurry(cuda_stream_of(on),
                          scores + uint64_t{job->segments} * job->k <= small_job_values);
    for (const group all : group_segments(*job).groups)
        if (all.count > 0)
            run_group(on, *job, all, writes);
}

void cuda_select(stream *on, const select_job *job)
{
    cuda_select_with(on, job, SELECT_STAGED);
}
