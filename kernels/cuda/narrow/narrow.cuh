// The scan of integer codes: those of a narrow copy, or a quantised table's own. It takes the place
// of a round's sample and scan (search.cu), and reads only a few true rows:
//
//   1. Each vector becomes codes of 8 bits, and its side of the bound of kernels/narrow.h.
//   2. A sample of tiles notes the row with the best bound in each. The best of those are scored,
//      and give the query a cutoff that a few times k rows should reach.
//   3. The scan lists, for each vector, the rows whose bound reaches the cutoff.
//   4. Where the lists are long, their best rows are scored, and raise the cutoff again.
//   5. The rows whose bound still reaches it are scored as any round would, and offered.
//      Those in host memory are fetched first.
//
// Both cutoffs are guesses, which the round's verdict confirms. A query whose lists overflow, or
// would, gets no keys, and is left to rounds over the true rows.
//
// Each function queues kernels on the stream and returns without waiting.
#pragma once

#include "kernels/cuda/search/search.cuh"

constexpr uint32_t code_steps = 4; // matrix instructions in a chunk of a row
constexpr uint32_t code_chunk = code_steps * 32;
constexpr uint32_t count_spacing = 32; // keeps the lists' counts in separate lines

// A vector's side of the bound; see narrow_bound.cuh.
struct coded_vector {
    float along; // these four over the scale
    float error;
    float span;
    float step;
    float rest;
    float scale;
    uint16_t query;
};

enum class code_source : uint8_t {
    copy_of_4_bits,
    copy_of_8_bits,
    rows_of_4_bits,
    rows_of_8_bits
};

// What a round tells the host about a query, beside its verdict.
struct narrow_verdict {
    uint32_t survivors; // that were read
    bool overflowed;
    bool tied; // many of the sample's best rows have one score
};

// Where survivors' rows are brought from host memory, a page at a time: a GPU translates such
// addresses slowly, unless it reads several rows of a page together.
struct row_fetch {
    static constexpr uint32_t page_places = 64;

    uint32_t slots; // 0 if the rows are near
    uint32_t pages;
    uint32_t page_rows;
    uint32_t *counts; // of the rows offered to each page, and then of the slots
    uint2 *wanted;    // [pages, page_places]: a row and its slot
    uint8_t *rows;    // [slots]
};

struct narrow_pass {
    code_source source;
    narrow_format format;
    const uint8_t *tiles; // of a copy, from the job's first row on
    const double *axis;   // null for the one whose values are all alike
    float centre;
    float slack;
    bool rows_are_far; // in host memory, or nowhere
    bool by_bounds;    // see search_job

    uint32_t panel_vectors; // that are multiplied together
    uint32_t capacity;      // of a list
    uint32_t sample_tiles;

    coded_vector *vectors;
    uint4 *codes;     // [panel][chunk][2][panel_vectors / 8][4] matrices of 8 vectors by 16 bytes
    uint32_t *counts; // of the rows offered to each list
    // [vector_count, capacity]: rank keys of bounds. Before the scan, the list of a query's first
    // vector holds its sample: a key or 0 for each sampled tile.
    uint64_t *lists;
    narrow_verdict *verdicts; // pinned

    __host__ __device__ uint32_t chunks() const
    {
        return static_cast<uint32_t>(divide_up(format.dim, code_chunk));
    }

    __host__ __device__ bool is_copy() const
    {
        return source == code_source::copy_of_4_bits || source == code_source::copy_of_8_bits;
    }

    // Of 16 bytes, for one vector.
    __host__ __device__ uint32_t code_lines() const
    {
        return chunks() * (code_chunk / sizeof(uint4));
    }

    // The 16 bytes of a vector's codes for one half of a step, counted over all chunks.
    __device__ uint4 &codes_of(uint32_t vector, uint32_t half_step) const
    {
        const uint32_t place = vector % panel_vectors;
        const uint32_t matrix = (half_step / 4 * panel_vectors + place) / 8 * 4 + half_step % 4;
        return SPAN(codes + size_t{vector - place} * code_lines(), matrix * 8 + place % 8,
                    panel_vectors * code_lines());
    }

    __device__ uint32_t &count_of(uint32_t vector) const
    {
        return counts[vector * count_spacing];
    }

    __device__ uint64_t *list_of(const search_pass &pass, uint32_t vector) const
    {
        return SPAN_ROW(lists, vector, pass.vector_count, capacity);
    }
};

// Calls visit(entry, its place) for the thread's share of every `step`-th of `count` entries, with
// `depth` loads in flight. Past the end an entry is 0.
template <unsigned depth, typename Visit>
__device__ __forceinline__ void for_each_entry(const uint64_t *list, uint32_t count, uint32_t step,
                                               Visit visit)
{
    const uint32_t stride = blockDim.x * step;
    for (uint32_t first = threadIdx.x * step; first < count; first += depth * stride) {
        uint64_t entries[depth];
#pragma unroll
        for (unsigned at = 0; at < depth; at++)
            entries[at] = first + at * stride < count ? list[first + at * stride] : 0;
#pragma unroll
        for (unsigned at = 0; at < depth; at++)
            visit(entries[at], first + at * stride);
    }
}

// The column of a chunk that a byte of a matrix instruction's operand stands for.
struct code_place {
    uint32_t step;
    uint32_t half; // of the instruction's depth
    uint32_t quad_lane;
    uint32_t byte;

    __device__ uint32_t column(code_source source) const
    {
        switch (source) {
        case code_source::copy_of_8_bits:
            return 32 * step + 16 * half + 4 * quad_lane + byte;
        case code_source::rows_of_4_bits:
            return 64 * (step / 2) + 16 * quad_lane + 8 * (step % 2) + 2 * byte + half;
        default:
            return 32 * step + 8 * quad_lane + 4 * half + byte;
        }
    }
};

// narrow_vectors.cu
// Follows search_prepare(). Also clears the counts.
void narrow_code_vectors(cuda_stream *on, const search_pass &pass, const narrow_pass &narrow);

// narrow_scan.cu
uint32_t narrow_panel_for(const cuda_backend &device, uint32_t dim, uint32_t vectors);
void narrow_sample(cuda_stream *on, const search_pass &pass, const narrow_pass &narrow);
void narrow_scan(cuda_stream *on, const search_pass &pass, const narrow_pass &narrow);

// narrow_cutoffs.cu. Both aim at the row whose rank is the task's `sample_rank`, unless that is 0.
void narrow_raise_by_sample(cuda_stream *on, const search_pass &pass, const narrow_pass &narrow);
// Also writes the verdicts.
void narrow_raise_by_lists(cuda_stream *on, const search_pass &pass, const narrow_pass &narrow);

// narrow_fetch.cu
// Copies the rows of as many survivors as there is room for, whose counts must be clear. In the
// lists, their slots take the place of their bounds.
void narrow_fetch(cuda_stream *on, const search_pass &pass, const narrow_pass &narrow,
                  const row_fetch &fetch);

// narrow_survivors.cu
// Those whose rows have been fetched if `fetch` has slots, and else the others.
void narrow_offer_survivors(cuda_stream *on, const search_pass &pass, const narrow_pass &narrow,
                            const row_fetch &fetch);
// For a search by bounds that the codes cannot serve: offers the first k eligible rows, each
// with the best score that there is.
void narrow_offer_unbounded(cuda_stream *on, const search_pass &pass);
