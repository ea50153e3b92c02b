// Reading a segment's scores, of any float type, as float32 that is turned so that larger is
// better. The type is chosen once for several loads, so that they are all in flight together.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <type_traits>

#include "kernels/cuda/cuda.cuh"
#include "kernels/select_rules.h"

// Four scores, loaded together. They are read once, so they are the first to leave the cache.
template <typename Score>
struct score_quad {
    using word = std::conditional_t<sizeof(Score) == 2, uint2, uint4>;
    static constexpr unsigned word_count = 4 * sizeof(Score) / sizeof(word);

    word words[word_count];

    __device__ void load(const Score *first)
    {
#pragma unroll
        for (unsigned i = 0; i < word_count; i++)
            words[i] = __ldcs(reinterpret_cast<const word *>(first) + i);
    }

    __device__ float operator[](unsigned i) const
    {
        Score scores[4];
        memcpy(static_cast<void *>(scores), words, sizeof scores);
        return static_cast<float>(scores[i]);
    }
};

struct segment_scores {
    const void *data;
    uint32_t length;
    enum dtype dtype;
    float sign;

    __device__ static segment_scores of(const select_job &job, select_segment segment)
    {
        return {select_scores_of(&job, segment), segment.length, job.dtype,
                job.largest ? 1.0F : -1.0F};
    }

    template <typename Use>
    __device__ void typed(Use use) const
    {
        if (dtype == DTYPE_FLOAT32)
            use(static_cast<const float *>(data));
        else if (dtype == DTYPE_FLOAT16)
            use(static_cast<const __half *>(data));
        else if (dtype == DTYPE_BFLOAT16)
            use(static_cast<const __nv_bfloat16 *>(data));
        else
            use(static_cast<const double *>(data));
    }

    // Sets turned[i] to the score at position_of(i), or to NaN if that is outside the segment.
    template <unsigned count, typename Position>
    __device__ void read(float (&turned)[count], Position position_of) const
    {
        typed([&](const auto *scores) {
            std::decay_t<decltype(*scores)> loaded[count] = {};
#pragma unroll
            for (unsigned i = 0; i < count; i++)
                if (position_of(i) < length)
                    loaded[i] = SPAN(scores, position_of(i), length);
#pragma unroll
            for (unsigned i = 0; i < count; i++)
                turned[i] = position_of(i) < length ? sign * static_cast<float>(loaded[i]) : NAN;
        });
    }

    // The same for quads that lie within the segment, from `first` on and `stride` scores apart.
    template <unsigned count>
    __device__ void read_quads(float (&turned)[count], uint32_t first, uint32_t stride) const
    {
        typed([&](const auto *scores) {
            using quad = score_quad<std::decay_t<decltype(*scores)>>;
            const auto *own = SPAN_RANGE(scores, first, (count / 4 - 1) * stride + 4, length);
            quad loaded[count / 4];
#pragma unroll
            for (unsigned i = 0; i < count / 4; i++)
                loaded[i].load(own + i * stride);
#pragma unroll
            for (unsigned i = 0; i < count; i++)
                turned[i] = sign * loaded[i / 4][i % 4];
        });
    }

    // How many scores lie between the last quad boundary and the segment's start.
    __device__ uint32_t skew() const
    {
        uint32_t before = 0;
        typed([&](const auto *scores) {
            before = reinterpret_cast<uintptr_t>(scores) / sizeof *scores % 4;
        });
        return before;
    }
};
