// One launch for the jobs of several caches. A model has a cache for each of dozens of tables, and
// a small batch spends more time on launching a stage than in it.
#pragma once

#include "kernels/cuda/cuda.cuh"

// As many jobs as a kernel's 4 KiB of arguments hold, each with the end of its share of something.
template <typename Job>
struct job_batch {
    static constexpr uint32_t fitting = 3968 / (sizeof(Job) + sizeof(uint32_t));
    static constexpr uint32_t capacity = fitting < 32 ? fitting : 32;

    uint32_t ends[capacity];
    Job jobs[capacity];

    struct place {
        const Job &job;
        uint32_t at; // within the job's share
        uint32_t share;

        // Where the shares are blocks.
        __device__ __forceinline__ uint32_t thread() const
        {
            return at * blockDim.x + threadIdx.x;
        }
    };

    __device__ __forceinline__ place find(uint32_t at) const
    {
        uint32_t which = 0;
        uint32_t first = 0;
        for (; at >= SPAN(ends, which, capacity); which++)
            first = ends[which];
        return {jobs[which], at - first, ends[which] - first};
    }
};

// Calls `launch` with each batch and the sum of its shares. A job whose share is 0 is left out.
template <typename Job, typename Share, typename Launch>
void for_each_batch(const Job *jobs, uint32_t count, Share share_of, Launch launch)
{
    for (const Job *end = jobs + count; jobs < end;) {
        job_batch<Job> batch;
        uint32_t total = 0;
        for (uint32_t taken = 0; jobs < end && taken < batch.capacity; jobs++) {
            const uint32_t share = share_of(*jobs);
            if (share == 0)
                continue;
            batch.jobs[taken] = *jobs;
            batch.ends[taken++] = total += share;
        }
        if (total > 0)
            launch(batch, total);
    }
}

// Gives each job `threads_of` threads or a few more, in blocks of its own.
template <auto kernel, typename Job, typename Threads, typename... Arguments>
void launch_jobs(cuda_stream *on, const Job *jobs, uint32_t count, Threads threads_of,
                 const Arguments &...arguments)
{
    for_each_batch(
        jobs, count, [&](const Job &job) { return divide_up(threads_of(job), usual_threads); },
        [&](const job_batch<Job> &batch, uint32_t blocks) {
            cuda_launch(on, kernel_of<kernel>(), {blocks, usual_threads}, batch, arguments...);
        });
}
