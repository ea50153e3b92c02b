// Gathers and scatters of whole rows.
#include "kernels/cuda/lookup/move_rows.cuh"

namespace
{

struct find_listed {
    row_copy copy;

    __device__ row_move operator()(uint64_t at) const
    {
        uint8_t *to = static_cast<uint8_t *>(copy.to);
        const uint8_t *from = static_cast<const uint8_t *>(copy.from);
        const uint64_t to_row = copy.to_rows ? SPAN(copy.to_rows, at, copy.count) : at;
        const uint64_t from_row = copy.from_rows ? SPAN(copy.from_rows, at, copy.count) : at;
        return {SPAN_ROW(to, to_row, copy.to_count, copy.stride),
                SPAN_ROW(from, from_row, copy.from_count, copy.stride)};
    }
};

} // namespace

void cuda_copy_rows(stream *on, const row_copy *copy)
{
    move_rows(cuda_stream_of(on), find_listed{*copy}, copy->count, copy->stride,
              address_bits(copy->to) | address_bits(copy->from));
}
