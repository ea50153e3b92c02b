/* The CPU backend's parts. An operation runs to its end on the calling thread and the workers. */
#ifndef HOTROW_KERNELS_CPU_CPU_H
#define HOTROW_KERNELS_CPU_CPU_H

#include "common/base/cpu_level.h"
#include "kernels/cpu/interface.h"

struct cpu_stream {
    struct workers *workers;
    struct status failure;
    uint64_t timer_start_ns;
    uint64_t waited_ns;
    struct kernel_counters counter_sets[KERNEL_COUNTER_SETS];
};

static inline struct cpu_stream *cpu_stream(struct stream *stream)
{
    return (struct cpu_stream *)stream;
}

void cpu_copy_rows(struct stream *stream, const struct row_copy *copy);
void cpu_sum_lengths(struct stream *stream, const struct length_sums *job);
void cpu_gather(struct stream *stream, const struct gather_feature *features, uint32_t count);
void cpu_replicate(struct stream *stream, const struct replicate *replicate);
extern const struct cache_ops cpu_cache_ops;
/* Moves the highest `wanted` keys (1 to `count`) to the front, and returns the lowest of them. */
uint64_t keys_select(uint64_t *keys, uint32_t count, uint32_t wanted);
size_t cpu_select_scratch(const struct backend *backend, const struct select_job *job);
void cpu_select(struct stream *stream, const struct select_job *job);
size_t cpu_search_scratch(const struct backend *backend, const struct search_job *job);
void cpu_search(struct stream *stream, const struct search_job *job);
void cpu_narrow_rows(struct stream *stream, const struct narrow_job *job);

#endif
