// The cache stages that work on keys, one thread a key. Bound by random accesses to memory.
#include "common/base/clock.h"
#include "kernels/cuda/cache/cache.cuh"
#include "kernels/cuda/cache/job_batch.cuh"
#include "kernels/cuda/runtime/counters.cuh"
#include "kernels/cuda/runtime/overlap.cuh"
#include "kernels/keys.h"

namespace
{

constexpr unsigned threads = usual_threads;
constexpr uint32_t sources_a_launch = 56;
constexpr uint32_t words_a_thread = 8;

struct source_batch {
    uint32_t first_blocks[sources_a_launch + 1];
    key_source sources[sources_a_launch];
    uint32_t key_blocks; // Those after them set the runs.
    word_run runs[LINEARISE_RUNS];
};

__device__ void set_runs(const source_batch &batch)
{
    const uint64_t step = uint64_t{gridDim.x - batch.key_blocks} * threads;
    for (const word_run &run : batch.runs)
        for (uint64_t at = (blockIdx.x - batch.key_blocks) * threads + threadIdx.x; at < run.count;
             at += step)
            word_run_set(run, at);
}

__global__ void linearise_kernel(const __grid_constant__ source_batch batch, keys all,
                                 uint64_t *locations, kernel_counters *counter_sets)
{
    if (blockIdx.x >= batch.key_blocks)
        return set_runs(batch);
    uint32_t which = 0;
    while (blockIdx.x >= SPAN(batch.first_blocks, which + 1, sources_a_launch + 1))
        which++;
    const key_source &source = batch.sources[which];
    const uint32_t at = (blockIdx.x - batch.first_blocks[which]) * threads + threadIdx.x;
    const uint64_t location =
        at < source.ids.count ? key_linearise(&source, at, all, locations) : LOCATION_MISS;
    count_by_lanes(counter_sets, source.counters, &kernel_counters::padding,
                   location == LOCATION_PADDING);
    count_by_lanes(counter_sets, source.counters, &kernel_counters::invalid,
                   location == LOCATION_INVALID);
    if (location == LOCATION_INVALID)
        atomicMax(&counter_sets[source.counters].bad_id, ~at);
    if (source.kept_offsets && at < source.offsets.count)
        key_keep_offset(&source, at);
    if (at + 1 < source.offsets.count && !key_bag_is_sound(&source, at))
        atomicMax(&counter_sets[source.counters].bad_bag, ~at);
}

__global__ void unique_kernel(const __grid_constant__ job_batch<unique_job> batch, uint64_t seed)
{
    const auto place = batch.find(blockIdx.x);
    const unique_job &job = place.job;
    const uint32_t position = place.thread();
    const bool real = position < job.keys.capacity && job.keys.tables[position] != KEY_NONE;
    const uint32_t first = real ? key_representative(&job, position, seed) : ~position;
    const uint32_t listed = block_append(job.unique.count, first == position);
    if (first == position)
        key_put_unique(&job, position, listed);
    else if (position < job.keys.capacity)
        job.inverse[position] = real ? INVERSE_FOLLOWS | first : 0;
}

__device__ uint32_t table_at(keys all, uint32_t position)
{
    return position < keys_count(all) ? SPAN(all.tables, position, all.capacity) : KEY_NONE;
}

__global__ void probe_kernel(const __grid_constant__ job_batch<probe_job> batch,
                             kernel_counters *counter_sets)
{
    const auto place = batch.find(blockIdx.x);
    const probe_job &job = place.job;
    if (place.at * threads >= keys_count(job.keys))
        return;
    const uint32_t position = place.thread();
    const uint32_t table = table_at(job.keys, position);
    const uint32_t likely = table_at(job.keys, place.at * threads);
    const probe_outcome outcome = table != KEY_NONE ? key_probe(&job, position) : probe_outcome{};
    count_by_block(counter_sets, table, likely, &kernel_counters::found, outcome.found);
    count_by_block(counter_sets, table, likely, &kernel_counters::misses, outcome.missed);
    count_by_block(counter_sets, table, likely, &kernel_counters::locked, outcome.locked);
    if (!job.misses)
        return;
    const uint32_t listed = block_append(job.miss_count, outcome.missed);
    if (outcome.missed)
        key_put_miss(&job, position, listed);
}

__global__ void expand_kernel(const __grid_constant__ job_batch<expand_job> batch)
{
    const auto place = batch.find(blockIdx.x);
    if (place.thread() < place.job.count)
        key_expand(&place.job, place.thread());
}

// Only hints, since the kernel before this one may not have ended.
__device__ void prefetch_locks(const unlock_job &job, uint32_t first, uint32_t step)
{
    const uint32_t count =
        job.keys.count ? min(__ldcg(job.keys.count), job.keys.capacity) : job.keys.capacity;
#pragma unroll 4
    for (uint32_t at = first; at < count; at += step) {
        const uint64_t line = __ldcg(&job.locations[at]) & LOCATION_NUMBER;
        prefetch_line(&job.keys.tables[at]);
        if (line < job.lines.count)
            prefetch_line(&job.lines.locks[line / 2]);
    }
}

// At most a wave of blocks a job, which fetch the lock counts while the gather before them ends.
__global__ void unlock_kernel(const __grid_constant__ job_batch<unlock_job> batch,
                              kernel_counters *counter_sets)
{
    const auto place = batch.find(blockIdx.x);
    const unlock_job &job = place.job;
    const uint32_t step = place.share * threads;
    prefetch_locks(job, place.thread(), step);
    await_earlier_kernels();
    for (uint32_t first = place.at * threads; first < keys_count(job.keys); first += step) {
        const uint32_t table = table_at(job.keys, first + threadIdx.x);
        const uint32_t likely = table_at(job.keys, first);
        const bool freed = table != KEY_NONE && key_unlock(&job, first + threadIdx.x);
        count_by_block(counter_sets, table, likely, &kernel_counters::locked, freed, -1);
    }
}

} // namespace

void cuda_linearise(stream *opaque, const linearise_job *job)
{
    cuda_stream *on = cuda_stream_of(opaque);
    for (uint32_t done = 0; done == 0 || done < job->source_count; done += sources_a_launch) {
        source_batch batch = {};
        for (uint32_t i = 0; i < sources_a_launch && done + i < job->source_count; i++) {
            const key_source &source = batch.sources[i] = job->sources[done + i];
            batch.key_blocks += divide_up(max_u64(source.ids.count, source.offsets.count), threads);
            batch.first_blocks[i + 1] = batch.key_blocks;
        }
        uint64_t words = 0;
        for (int i = 0; done == 0 && i < LINEARISE_RUNS; i++) {
            batch.runs[i] = job->runs[i];
            // A copy may cross PCIe, so each of its words gets a thread.
            words = max_u64(words, job->runs[i].count * (job->runs[i].from ? words_a_thread : 1));
        }
        const unsigned blocks = batch.key_blocks + divide_up(words, threads * words_a_thread);
        cuda_launch(on, kernel_of<linearise_kernel, threads>(), {blocks, threads}, batch, job->keys,
                    job->locations, expected_counter_sets(on));
    }
}

void cuda_unique(stream *on, const unique_job *jobs, uint32_t count)
{
    launch_jobs<unique_kernel>(
        cuda_stream_of(on), jobs, count, [](const unique_job &job) { return job.keys.capacity; },
        clock_ns());
}

void cuda_probe(stream *opaque, const probe_job *jobs, uint32_t count)
{
    cuda_stream *on = cuda_stream_of(opaque);
    launch_jobs<probe_kernel>(
        on, jobs, count, [](const probe_job &job) { return job.keys.capacity; },
        expected_counter_sets(on));
}

void cuda_expand(stream *on, const expand_job *jobs, uint32_t count)
{
    launch_jobs<expand_kernel>(cuda_stream_of(on), jobs, count,
                               [](const expand_job &job) { return job.count; });
}

void cuda_unlock(stream *opaque, const unlock_job *jobs, uint32_t count)
{
    cuda_stream *on = cuda_stream_of(opaque);
    const uint64_t wave = on->backend->multiprocessors * 2048;
    for_each_batch(
        jobs, count,
        [&](const unlock_job &job) { return divide_up(min_u64(job.keys.capacity, wave), threads); },
        [&](const job_batch<unlock_job> &batch, uint32_t blocks) {
            cuda_launch_overlapped<unlock_kernel>(on, {blocks, threads}, batch,
                                                  expected_counter_sets(on));
        });
}
