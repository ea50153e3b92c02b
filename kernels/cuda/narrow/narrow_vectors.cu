// The vectors of a round as integer codes, and their side of the bound.
#include "kernels/cuda/narrow/narrow.cuh"

static_assert(ROW_TYPE_COUNT == 6,
              "a row type with products needs its floor in floor_of_products()");

namespace
{

constexpr unsigned coding_threads = code_chunk;

// Joins both values over the block, the second by `join`. Every thread gets the result.
template <typename Join>
__device__ double2 block_join(double2 own, Join join)
{
    __shared__ double2 parts[coding_threads / warp_lanes];
    for (unsigned step = 1; step < warp_lanes; step *= 2)
        own = {own.x + __shfl_xor_sync(all_lanes, own.x, step),
               join(own.y, __shfl_xor_sync(all_lanes, own.y, step))};
    __syncthreads();
    if (threadIdx.x % warp_lanes == 0)
        parts[threadIdx.x / warp_lanes] = own;
    __syncthreads();
    double2 all = {};
    for (const double2 part : parts)
        all = {all.x + part.x, join(all.y, part.y)};
    return all;
}

__device__ double add(double a, double b)
{
    return a + b;
}

// A block's work on one vector. A thread has the same byte of the operand in every chunk.
struct vector_coder {
    const search_pass &pass;
    const narrow_pass &narrow;
    const uint32_t vector = blockIdx.x;
    const code_place place = {threadIdx.x / 32, threadIdx.x / 16 % 2, threadIdx.x / 4 % 4,
                              threadIdx.x % 4};
    const uint32_t first = place.column(narrow.source);
    const uint32_t dim = pass.format.dim;

    __device__ void write(uint32_t chunk, int code) const
    {
        uint4 &line = narrow.codes_of(vector, chunk * 2 * code_steps + threadIdx.x / 16);
        reinterpret_cast<int8_t *>(&line)[threadIdx.x % 16] = static_cast<int8_t>(code);
    }

    __device__ void write_zeros() const
    {
        for (uint32_t chunk = 0; chunk < narrow.chunks(); chunk++)
            write(chunk, 0);
    }

    __device__ double axis(uint32_t at) const
    {
        return narrow.axis ? narrow.axis[at] : rsqrt(static_cast<double>(dim));
    }

    // Codes the vector times `factor`. Its scale is a float, and at least 2^-24 of what lies along
    // the axis, so that the scan can divide by it.
    __device__ narrow_query_split split(double factor) const
    {
        const float *values =
            SPAN_ROW(pass.vectors, vector, pass.vector_count, pass.vector_stride());
        double along = 0;
        for (uint32_t at = first; at < dim; at += code_chunk)
            along += axis(at) * values[at];
        along = factor * block_join({along, 0}, add).x;
        const auto across = [&](uint32_t at) {
            return at < dim ? factor * values[at] - along * axis(at) : 0;
        };
        double2 size = {};
        for (uint32_t at = first; at < dim; at += code_chunk)
            size = {size.x + across(at) * across(at), fmax(size.y, fabs(across(at)))};
        size = block_join(size, [](double a, double b) { return fmax(a, b); });
        const double centred = along - (pass.measure == METRIC_L2 ? narrow.centre : 0);
        const double scale = __double2float_ru(
            fmax(fmax(size.y / INT8_MAX, fabs(centred) * 0x1p-24), NARROW_LEAST_QUERY_SCALE));
        double2 squares = {};
        for (uint32_t chunk = 0; chunk < narrow.chunks(); chunk++) {
            const double value = across(chunk * code_chunk + first);
            const double code = rint(value / scale);
            const double lost = value - code * scale;
            write(chunk, static_cast<int>(code));
            squares = {squares.x + code * code, squares.y + lost * lost};
        }
        squares = block_join(squares, add);
        return {along, scale, size.x, squares.x * scale * scale, squares.y};
    }

    // Tensor cores treat a small element as if it were larger; see search_bound.cuh.
    __device__ float floor_of_products(double norm) const
    {
        if (!pass.by_product)
            return 0;
        const double least = pass.format.type == ROW_FLOAT16 ? 0x1p-14 * sqrt(1.0 * dim) : 0;
        return __double2float_ru(narrow.slack * least * norm + 0x1p-100);
    }

    // A row's step over the scale of its fragments. A table's rows have theirs in their error.
    __device__ float step_over_scale() const
    {
        return narrow.is_copy() ? narrow.format.unit * (narrow.format.bits == 4 ? 16 : 1) : 0;
    }

    __device__ coded_vector code(double norm) const
    {
        const bool cosine = pass.measure == METRIC_COSINE;
        if (cosine ? !isfinite(norm) : !(norm <= NARROW_LONGEST)) {
            write_zeros();
            return {.rest = INFINITY, .scale = 1};
        }
        const narrow_terms terms = narrow_split_terms(split(cosine && norm > 0 ? 1 / norm : 1),
                                                      narrow.centre, pass.measure, narrow.slack);
        const float error = narrow.is_copy() ? terms.error : fmaxf(terms.error, terms.step);
        return {terms.along / terms.scale,
                error / terms.scale,
                terms.span / terms.scale,
                step_over_scale() * terms.step / terms.scale,
                __fadd_ru(terms.rest, cosine ? terms.along : floor_of_products(norm)),
                terms.scale};
    }
};

// A block a vector, up to whole panels. Bound by its barriers.
__global__ void __launch_bounds__(coding_threads)
    code_vectors(const __grid_constant__ search_pass pass,
                 const __grid_constant__ narrow_pass narrow)
{
    follow_previous_kernel();
    const vector_coder coder = {pass, narrow};
    if (coder.vector >= pass.vector_count) {
        coder.write_zeros();
        return;
    }
    const query_terms &terms = pass.terms_of(coder.vector);
    const query_task &task = pass.task_of(terms.query);
    coded_vector coded = coder.code(terms.norm);
    coded.query = terms.query;
    if (threadIdx.x == 0) {
        SPAN(narrow.vectors, coder.vector, pass.vector_count) = coded;
        narrow.count_of(coder.vector) = terms.sits_out ? narrow.capacity + 1 : 0;
    }
    if (task.vector_count > 1 && coder.vector == task.first_vector)
        for (uint32_t tile = threadIdx.x; tile < narrow.sample_tiles; tile += coding_threads)
            narrow.list_of(pass, coder.vector)[tile] = 0;
}

} // namespace

void narrow_code_vectors(cuda_stream *on, const search_pass &pass, const narrow_pass &narrow)
{
    const auto blocks = static_cast<unsigned>(round_up(pass.vector_count, narrow.panel_vectors));
    search_launch(on, kernel_of<code_vectors, coding_threads>(), {blocks, coding_threads}, pass,
                  narrow);
}
