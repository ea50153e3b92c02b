// The conditions of a group of queries: their copy on the device, and a bitmap for each of the rows
// that pass it. Neighbouring queries with the same program share one condition. Host code.
#pragma once

#include "kernels/cuda/search/search.cuh"

// Queries of a job that go through rounds together.
struct query_range {
    const search_job &job;
    uint32_t first;
    uint32_t count;

    const search_query &query(uint32_t at) const
    {
        return job.queries[first + at];
    }

    search_options options(uint32_t at) const
    {
        return job.options ? job.options[first + at] : search_options{.vector_count = 1};
    }

    bool starts_condition(uint32_t at) const
    {
        return options(at).where && (at == 0 || options(at).where != options(at - 1).where);
    }
};

struct conditions_size {
    uint32_t count;
    size_t bytes; // 0 if no query has a condition or a group
};

constexpr uint32_t most_planes = 20;
constexpr uint8_t no_plane = UINT8_MAX;

// The attributes whose keys a block brings into shared memory, in planes of 32 bits a row. An int
// has two, the low halves first. Tests of the others read global memory row by row.
struct key_planes {
    uint32_t count;
    uint32_t attribute_count;
    uint8_t attributes[most_planes];
    uint8_t by_attribute[LIMIT_ATTRIBUTES]; // its first
};

// Whether it takes about the same few steps for every row.
__host__ __device__ inline bool where_is_simple(const where_test &test)
{
    constexpr uint32_t most_compared_keys = 4;
    return test.kind == WHERE_LIST ? test.key_count <= most_compared_keys
                                   : test.kind != WHERE_MEMBER;
}

// A test, digested for keys that fit 32 bits. A program's follow its tests.
struct alignas(16) quick_test {
    enum : uint8_t {
        is_range = 1,
        is_bitmap = 2, // of fewer than most_bits
        true_passes = 4,
        false_passes = 8,
        true_goes_on = 16, // to the next test
        false_goes_on = 32,
        jumps_far = 64,
    };
    static constexpr uint32_t most_bits = 32 * warp_lanes;

    uint32_t low;
    uint32_t span;
    uint32_t plane;
    uint32_t flags;
};

// Its arrays lie in device memory.
struct device_conditions {
    const value_column *columns; // by attribute, for the conditions and the groups
    const where_program *programs;
    uint32_t *counts; // of the rows that pass each; they start at 0
    uint32_t count;
    key_planes planes;
};

// search_conditions.cu
conditions_size search_conditions_size(query_range queries);
// Uses the stream's staging memory until the stream has been waited for.
device_conditions search_conditions_upload(cuda_stream *on, query_range queries, uint8_t *to);

// search_where.cu
// Writes the job's `allowed` bitmaps (see search_pass), without its skipped rows, and counts.
void search_where_mark(cuda_stream *on, query_range queries, const device_conditions &conditions,
                       uint32_t *allowed);
// Sets the bit of each row that no condition allows.
void search_where_join(cuda_stream *on, const search_pass &pass, uint32_t *unwanted);
// Offers the number of each query's allowed rows, which must not exceed the capacity. In place of
// one that something else rules out, it offers the row count.
void search_where_list(cuda_stream *on, const search_pass &pass);
