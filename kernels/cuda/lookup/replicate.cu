// Tiling in one launch: every row reads its source in the first period, which stays in the L2
// cache. Bound by writing the output.
#include "kernels/cuda/lookup/move_rows.cuh"

namespace
{

struct find_in_period {
    replicate job;

    __device__ row_move operator()(uint64_t at) const
    {
        uint8_t *out = static_cast<uint8_t *>(job.out);
        return {SPAN_ROW(out, job.period + at, job.rows, job.stride),
                SPAN_ROW(out, at % job.period, job.period, job.stride)};
    }
};

} // namespace

void cuda_replicate(stream *on, const replicate *job)
{
    if (job->period > 0 && job->rows > job->period)
        move_rows(cuda_stream_of(on), find_in_period{*job}, job->rows - job->period, job->row_bytes,
                  address_bits(job->out) | job->stride, 8);
}
