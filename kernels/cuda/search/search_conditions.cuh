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

// In device memory.
struct device_conditions {
    const value_column *columns; // by attribute, for the conditions and the groups
    const where_program *programs;
    uint32_t *counts; // of the rows that pass each; they start at 0
    uint32_t count;
};

// search_conditions.cu
conditions_size search_conditions_size(query_range queries);
// Uses the stream's staging memory until the stream has been waited for.
device_conditions search_conditions_upload(cuda_stream *on, query_range queries, uint8_t *to);

// search_where.cu
// Writes the job's `allowed` bitmaps (see search_pass), without its skipped rows, and counts.
void search_where_mark(cuda_stream *on, query_range queries, device_conditions conditions,
                       uint32_t *allowed);
// Sets the bit of each row that no condition allows.
void search_where_join(cuda_stream *on, const search_pass &pass, uint32_t *unwanted);
// Offers the number of each query's allowed rows, which must not exceed the capacity. In place of
// one that something else rules out, it offers the row count.
void search_where_list(cuda_stream *on, const search_pass &pass);
