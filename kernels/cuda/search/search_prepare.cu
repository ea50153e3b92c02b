// What comes before a scan: the queries in the forms that kernels read, their sets, and their
// cutoffs.
#include <cuda_bf16.h>

#include "kernels/cuda/search/scan/search_tile.cuh"
#include "kernels/cuda/select/select_block.cuh"
#include "kernels/query.h"

namespace
{

constexpr unsigned prepare_threads = 256;
constexpr unsigned raise_threads = 512;

// Every thread gets the total.
__device__ double block_total(double own)
{
    __shared__ double totals[prepare_threads / warp_lanes];
    for (unsigned step = 1; step < warp_lanes; step *= 2)
        own += __shfl_xor_sync(all_lanes, own, step);
    __syncthreads();
    if (threadIdx.x % warp_lanes == 0)
        totals[threadIdx.x / warp_lanes] = own;
    __syncthreads();
    double total = 0;
    for (const double part : totals)
        total += part;
    return total;
}

static_assert(ROW_TYPE_COUNT == 6, "a row type needs its gain, operands and terms in this file");

__device__ float round_to(row_type type, float value)
{
    if (type == ROW_FLOAT16)
        return __half2float(__float2half_rn(value));
    return type == ROW_BFLOAT16 ? __bfloat162float(__float2bfloat16_rn(value)) : value;
}

// Whether tensor cores take an element whole, as that operand. They lose low bits of the products
// of a subnormal float16.
__device__ bool operand_holds(row_type type, float element, float operand)
{
    return round_to(type, operand) == operand &&
           (type != ROW_FLOAT16 || element == 0 || fabsf(operand) >= 0x1p-14F);
}

// A float16 operand is scaled into the type's range: against codes to a norm near 2^10, and against
// float16 rows near 2^15, which leaves small elements the most room. Only the scan of codes can
// apply a gain to the squares of l2.
__device__ float gain_for(const search_pass &pass, float length)
{
    const int exponent = ilogbf(fmaxf(length, 1 / trusted_norm));
    if (row_is_quantised(pass.format.type))
        return scalbnf(1, 9 - exponent);
    return pass.format.type == ROW_FLOAT16 && pass.measure != METRIC_L2 ? scalbnf(1, 14 - exponent)
                                                                        : 1;
}

// All that does not depend on the operand.
__device__ query_terms terms_of(const search_pass &pass, double square)
{
    const double norm = sqrt(square);
    const bool cosine = pass.measure == METRIC_COSINE;
    if (!(norm <= trusted_norm) || (cosine && norm < 1 / trusted_norm))
        return {.length = INFINITY, .gain = 1, .unit = 1, .has_nan = isnan(square), .norm = norm};
    if (pass.centre)
        return {.gain = cosine ? static_cast<float>(1 / norm) : 1, .unit = 1, .norm = norm};
    const row_type type = pass.format.type;
    const auto length = static_cast<float>(norm);
    const float gain = gain_for(pass, length);
    const float floor = type == ROW_FLOAT32 || type == ROW_BFLOAT16
                            ? underflow_norm
                            : bound_constants::of(pass.format).subnormal_norm();
    return {.length = gain * (length + underflow_norm) + floor,
            .gain = gain,
            .unit = cosine ? gain * length : gain,
            .shift = pass.measure == METRIC_L2 ? static_cast<float>(gain * square) : 0,
            .norm = norm};
}

struct operand_sums {
    double elements;
    double squares;
    double residual; // the squares of what rounding to 16 bits took from them
    bool inexact;    // see operand_holds()
};

// Writes a vector's column of its panel, and returns this thread's share of the column's sums.
// A column past the last has no vector, and gets zeros.
__device__ operand_sums write_operands(const search_pass &pass, uint32_t column,
                                       const float *vector, float gain)
{
    const row_type type = pass.format.type;
    const operand_layout layout = pass.layout();
    const uint32_t word_slots = type == ROW_FLOAT32 ? 1 : 2;
    const uint32_t slots = 4 * word_slots;
    const uint32_t place = column % layout.panel_queries;
    uint4 *panel = pass.operands + column / layout.panel_queries * layout.panel_vectors();
    operand_sums sums = {};
    for (uint32_t at = threadIdx.x; at < layout.chunks * chunk_elements(type); at += blockDim.x) {
        const uint32_t slot = at % slots;
        const uint32_t quad_lane = at / slots % quad_lanes;
        const uint32_t pair = at / slots / quad_lanes;
        const uint32_t element = operand_element(type, pair, quad_lane, slot);
        const float given = vector && element < pass.format.dim ? vector[element] : 0;
        const float value =
            vector && pass.centre ? gain * given - pass.centre_at(element) : gain * given;
        const uint32_t matrix = (pair * layout.panel_queries + place) / 8 * 4 + slot / word_slots;
        uint4 &line = SPAN(panel, matrix * 8 + place % 8, layout.panel_vectors());
        void *to = reinterpret_cast<uint32_t *>(&line) + quad_lane;
        if (type == ROW_FLOAT32) {
            asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(*static_cast<uint32_t *>(to)) : "f"(value));
        } else if (type == ROW_BFLOAT16) {
            static_cast<__nv_bfloat16 *>(to)[slot % 2] = __float2bfloat16_rn(value);
        } else {
            static_cast<__half *>(to)[slot % 2] = __float2half_rn(value);
            sums.elements += round_to(ROW_FLOAT16, value);
        }
        const double lost = static_cast<double>(value) - round_to(type, value);
        sums.squares += static_cast<double>(value) * value;
        sums.residual += lost * lost;
        sums.inexact |= !operand_holds(type, given, value);
    }
    return sums;
}

// Of a vector that the bound holds for. `square` is its operand's.
__device__ void add_centred_terms(const search_pass &pass, double square, query_terms &terms)
{
    const bound_constants constants = bound_constants::of(pass.format);
    const float uncentred = 5 * constants.sum_error;
    terms.length = static_cast<float>(sqrt(square)) + 2 * underflow_norm;
    if (pass.measure == METRIC_L2)
        terms.shift = static_cast<float>(square);
    else
        terms.length += uncentred / (uncentred + constants.operand_error);
}

// The whole block calls it. See search_bound.cuh for the residual, which is NaN beside an infinity.
__device__ void add_operand_terms(const search_pass &pass, operand_sums own, query_terms &terms)
{
    terms.is_exact = !__syncthreads_or(own.inexact);
    if (pass.centre && terms.length < INFINITY)
        add_centred_terms(pass, block_total(own.squares), terms);
    if (row_is_quantised(pass.format.type)) {
        terms.sum = static_cast<float>(block_total(own.elements));
    } else if (pass.format.type != ROW_FLOAT32 && !pass.by_product) {
        const auto residual = static_cast<float>(sqrt(block_total(own.residual)));
        const float growth = 1.03F * residual / bound_constants::of(pass.format).sum_error;
        terms.length = fminf(terms.length + growth, INFINITY);
    }
}

// A query that sits out counts as overflowed from the start, so that nothing works on it.
__device__ void decide_sitting_out(const search_pass &pass, query_terms &terms)
{
    const bool by_product = terms.is_exact && score_is_product(pass.format.type, pass.measure);
    terms.sits_out = terms.has_nan || by_product != pass.by_product;
    SPAN(pass.counts, terms.query, pass.query_count) = terms.sits_out ? pass.capacity + 1 : 0;
}

// A block a vector, up to whole panels. Bound by the latency of host memory.
__global__ void __launch_bounds__(prepare_threads)
    prepare_vectors(const __grid_constant__ search_pass pass, staged_tasks *staged)
{
    __shared__ query_task task;
    follow_previous_kernel();
    const uint32_t column = blockIdx.x;
    if (column >= pass.vector_count) {
        write_operands(pass, column, nullptr, 1);
        return;
    }
    const uint32_t query = pass.vector_count == pass.query_count ? column : staged->owners[column];
    const bool copies = threadIdx.x < sizeof task / sizeof(uint64_t);
    uint64_t *words = reinterpret_cast<uint64_t *>(&task);
    if (copies)
        words[threadIdx.x] = reinterpret_cast<const uint64_t *>(staged->tasks + query)[threadIdx.x];
    __syncthreads();
    if (copies && column == task.first_vector)
        reinterpret_cast<uint64_t *>(&pass.task_of(query))[threadIdx.x] = words[threadIdx.x];

    const uint32_t dim = pass.format.dim;
    const float *given =
        SPAN_ROW(task.asked.vector, column - task.first_vector, task.vector_count, dim);
    float *kept = task.kept_vectors + (given - task.asked.vector);
    float *vector = SPAN_ROW(pass.vectors, column, pass.vector_count, pass.vector_stride());
    double square = 0;
#pragma unroll 4
    for (uint32_t at = threadIdx.x; at < dim; at += prepare_threads) {
        const float value = query_round(pass.format.type, __ldg(given + at));
        vector[at] = value;
        if (kept != given)
            kept[at] = value;
        square += static_cast<double>(value) * value;
    }
    query_terms terms = terms_of(pass, block_total(square));
    add_operand_terms(pass, write_operands(pass, column, vector, terms.gain), terms);
    if (threadIdx.x != 0)
        return;
    terms.query = static_cast<uint16_t>(query);
    terms.zero_is_best =
        (pass.measure == METRIC_L2 || terms.norm == 0) && !pass.has_boost && !pass.ids;
    if (task.vector_count == 1)
        decide_sitting_out(pass, terms);
    pass.terms_of(column) = terms;
    staged->norms[column] = terms.norm;
}

// A warp a query. It goes by products only if each of its vectors can.
__global__ void __launch_bounds__(warp_lanes) join_vectors(const __grid_constant__ search_pass pass)
{
    follow_previous_kernel();
    const query_task &task = pass.task_of(blockIdx.x);
    const uint32_t end = task.first_vector + task.vector_count;
    query_terms all = {
        .query = static_cast<uint16_t>(blockIdx.x), .is_exact = true, .zero_is_best = true};
    for (uint32_t vector = task.first_vector + threadIdx.x; vector < end; vector += warp_lanes) {
        const query_terms &terms = pass.terms_of(vector);
        all.is_exact &= terms.is_exact;
        all.has_nan |= terms.has_nan;
        all.zero_is_best &= terms.zero_is_best;
    }
    all.is_exact = __all_sync(all_lanes, all.is_exact);
    all.has_nan = __any_sync(all_lanes, all.has_nan);
    all.zero_is_best = __all_sync(all_lanes, all.zero_is_best);
    if (threadIdx.x == 0)
        decide_sitting_out(pass, all);
    all.sits_out = __any_sync(all_lanes, all.sits_out);
    for (uint32_t vector = task.first_vector + threadIdx.x; vector < end; vector += warp_lanes) {
        query_terms &terms = pass.terms_of(vector);
        terms.has_nan = all.has_nan;
        terms.sits_out = all.sits_out;
        terms.zero_is_best = all.zero_is_best;
    }
}

// A thread an exclusion, and a row of blocks a query.
__global__ void fill_sets(const __grid_constant__ search_pass pass)
{
    follow_previous_kernel();
    const query_task &task = pass.task_of(blockIdx.y);
    const row_list list = task.asked.exclude;
    const uint64_t at = uint64_t{blockIdx.x} * blockDim.x + threadIdx.x;
    if (!task.fills_set || at >= list.count)
        return;
    const uint32_t row = pass.row_of(SPAN(list.numbers, at, list.count));
    if (row < pass.row_count)
        task.set.add(row);
}

// The cutoff that a vector's sample stands for.
__device__ uint64_t cutoff_of_sample(const search_pass &pass, uint32_t vector, uint32_t key)
{
    if (key <= SCORE_KEY_WORST)
        return 0;
    return cutoff_of_ordered_score(score_of_key(key, true), pass.terms_of(vector),
                                   bound_constants::of(pass.format));
}

// Ordered scores differ from vector to vector. The first one's sample becomes the best scores.
__device__ void join_samples(const search_pass &pass, const query_task &task)
{
    const uint32_t end = task.first_vector + task.vector_count;
    for (uint32_t tile = threadIdx.x; tile < pass.sample_tiles; tile += raise_threads) {
        uint64_t best = 0;
#pragma unroll 4
        for (uint32_t vector = task.first_vector; vector < end; vector++)
            best = max_u64(best, cutoff_of_sample(pass, vector, pass.sample_of(vector, tile)));
        pass.sample_of(task.first_vector, tile) = static_cast<uint32_t>(best >> 32);
    }
}

// A block a query.
__global__ void __launch_bounds__(raise_threads)
    raise_cutoffs(const __grid_constant__ search_pass pass)
{
    __shared__ select_shared<raise_threads> shared;
    follow_previous_kernel();
    query_task &task = pass.task_of(blockIdx.x);
    const uint32_t vector = task.first_vector;
    if (task.sample_rank == 0)
        return;
    if (task.vector_count > 1)
        join_samples(pass, task);
    const auto for_each = [&](auto visit) {
#pragma unroll 4
        for (uint32_t tile = threadIdx.x; tile < pass.sample_tiles; tile += raise_threads)
            visit(uint64_t{pass.sample_of(vector, tile)} << 32 | tile);
    };
    // Tiles with no eligible row are left out. With too few others, the cutoff stays where it is.
    const key_range ordered_scores = {RANK_KEY_WORST + (uint64_t{1} << 32), RANK_KEY_BEST};
    const uint64_t key = block_select(shared, for_each, task.sample_rank, ordered_scores).low;
    if (threadIdx.x != 0 || key <= ordered_scores.low)
        return;
    const auto sampled = static_cast<uint32_t>(key >> 32);
    task.cutoff =
        max_u64(task.cutoff, task.vector_count > 1 ? uint64_t{sampled} << 32
                                                   : cutoff_of_sample(pass, vector, sampled));
}

} // namespace

bool search_kernels_overlap()
{
    static const bool overlap = [] {
        cudaFuncAttributes compiled = {};
        return cudaFuncGetAttributes(&compiled, prepare_vectors) == cudaSuccess &&
               compiled.ptxVersion >= 90;
    }();
    return overlap;
}

void search_prepare(cuda_stream *on, const search_pass &pass, staged_tasks *staged)
{
    const uint32_t panel = pass.layout().panel_queries;
    const auto blocks = static_cast<unsigned>(round_up(pass.vector_count, panel));
    cuda_launch(on, kernel_of<prepare_vectors, prepare_threads>(), {blocks, prepare_threads}, pass,
                staged);
    if (pass.vector_count > pass.query_count)
        search_launch(on, kernel_of<join_vectors, warp_lanes>(), {pass.query_count, warp_lanes},
                      pass);
}

void search_fill_sets(cuda_stream *on, const search_pass &pass, uint64_t longest)
{
    launch_shape shape = shape_for(longest);
    shape.blocks.y = pass.query_count;
    cuda_launch(on, kernel_of<fill_sets>(), shape, pass);
}

void search_raise_cutoffs(cuda_stream *on, const search_pass &pass)
{
    search_launch(on, kernel_of<raise_cutoffs, raise_threads>(), {pass.query_count, raise_threads},
                  pass);
}
