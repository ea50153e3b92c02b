// The cache stages that work on keys. cache_lines.cu has those that work on lines, and the table.
#pragma once

#include "kernels/cuda/cuda.cuh"

void cuda_linearise(stream *on, const linearise_job *job);
void cuda_unique(stream *on, const unique_job *jobs, uint32_t count);
void cuda_probe(stream *on, const probe_job *jobs, uint32_t count);
void cuda_expand(stream *on, const expand_job *jobs, uint32_t count);
void cuda_unlock(stream *on, const unlock_job *jobs, uint32_t count);
