// Conditions as bitmaps. A block brings the keys of 1,024 rows into shared memory, and each of its
// warps takes conditions over them: a lane has a word of 32 rows, and all lanes the same test.
#include "kernels/cuda/search/where/search_conditions.cuh"
#include "protocol/limits.h"

namespace
{

constexpr unsigned mark_threads = 128;
constexpr unsigned mark_warps = mark_threads / warp_lanes;
constexpr uint32_t block_rows = warp_lanes * tile_rows;
constexpr uint32_t block_conditions = 32;
constexpr uint32_t lead_blocks = 4;      // for each multiprocessor, by which a prefetch is ahead
constexpr uint32_t most_single_rows = 6; // of a lane, that are tested one by one

// 32 bits of the keys of a lane's rows. With the padding, lanes read from different banks.
struct alignas(16) lane_keys {
    uint32_t words[tile_rows];
    uint32_t present;
    uint32_t padding[3];
};

using key_plane = lane_keys[warp_lanes];

struct mark_job {
    device_conditions conditions;
    const uint32_t *skip;
    uint32_t *allowed;
    uint32_t row_count;
    uint32_t batches; // of conditions
    uint32_t lead_rows;
};

// With a constant type, all of a thread's loads are in flight at once. True if one of its keys
// does not fit 32 bits.
template <attribute_type type>
__device__ bool stage_column(value_column column, uint32_t first, uint32_t last, key_plane *planes)
{
    constexpr unsigned depth = block_rows / mark_threads;
    column.type = type;
    int64_t keys[depth];
    bool present[depth];
#pragma unroll
    for (unsigned step = 0; step < depth; step++) {
        const uint32_t row = min(first + step * mark_threads + threadIdx.x, last);
        keys[step] = value_key(&column, row);
        present[step] = type == ATTRIBUTE_STRING ? keys[step] != 0 : column.present[row] != 0;
    }
    const unsigned lane = threadIdx.x % warp_lanes;
    lane_keys *owners = planes[0] + threadIdx.x / warp_lanes;
    uint32_t present_rows = 0; // of the step with the lane's number
    uint32_t wide_bits = 0;
#pragma unroll
    for (unsigned step = 0; step < depth; step++) {
        const auto low = static_cast<int32_t>(keys[step]);
        const auto high = static_cast<int32_t>(keys[step] >> 32);
        const uint32_t rows = __ballot_sync(all_lanes, present[step]);
        present_rows = lane == step ? rows : present_rows;
        owners[step * mark_warps].words[lane] = low;
        if constexpr (type == ATTRIBUTE_INT) {
            owners[warp_lanes + step * mark_warps].words[lane] = high;
            wide_bits |= high ^ low >> 31;
        }
    }
    if (lane < depth)
        owners[lane * mark_warps].present = present_rows;
    return wide_bits != 0;
}

// Returns 2 bits, plus 1 if value > most. The carry takes fewer instructions than a comparison.
__device__ __forceinline__ uint32_t shift_in_above(uint32_t bits, uint32_t value, uint32_t most)
{
    asm("{ .reg .u32 sum; add.cc.u32 sum, %1, %2; addc.u32 %0, %0, %0; }"
        : "+r"(bits)
        : "r"(value), "r"(~most));
    return bits;
}

__device__ __forceinline__ uint32_t rows_in_range(const lane_keys &keys, quick_test test)
{
    uint32_t outside[2] = {}; // Two chains hide each other's latency.
#pragma unroll
    for (int at = tile_rows - 4; at >= 0; at -= 4) {
        const uint4 four = *reinterpret_cast<const uint4 *>(keys.words + at);
#pragma unroll
        for (const uint32_t key : {four.w, four.z, four.y, four.x})
            outside[at / 16] = shift_in_above(outside[at / 16], key - test.low, test.span);
    }
    return ~(outside[1] << 16 | outside[0]);
}

__device__ __forceinline__ uint32_t few_rows_in_range(const lane_keys &keys, quick_test test,
                                                      uint32_t rows)
{
    for (uint32_t left = rows; left;) {
        const unsigned bit = 31 - __clz(static_cast<int>(left));
        left ^= 1U << bit;
        rows ^= keys.words[bit] - test.low > test.span ? 1U << bit : 0;
    }
    return rows;
}

// Each lane holds a word of the bitmap. Its last bit is clear, and stands for all other keys.
__device__ __forceinline__ uint32_t rows_in_small_bitmap(const lane_keys &keys, quick_test test,
                                                         const uint32_t *bitmap)
{
    const unsigned lane = threadIdx.x % warp_lanes;
    const uint32_t word = lane > test.span / 32
                              ? 0
                              : bitmap[lane] & UINT32_MAX >> (31 - min(test.span - 32 * lane, 31U));
    uint32_t rows = 0;
#pragma unroll
    for (unsigned at = 0; at < tile_rows; at += 4) {
        const uint4 four = *reinterpret_cast<const uint4 *>(keys.words + at);
#pragma unroll
        for (const uint32_t key : {four.x, four.y, four.z, four.w}) {
            const uint32_t bit = min(key - test.low, quick_test::most_bits - 1);
            rows = __funnelshift_r(
                rows, __funnelshift_r(__shfl_sync(all_lanes, word, bit / 32), 0, bit), 1);
        }
    }
    return rows;
}

// A bit for each of the lane's rows: holds(the low half of its key, its place).
template <typename Holds>
__device__ __forceinline__ uint32_t rows_where(const lane_keys *keys, Holds holds)
{
    uint32_t rows = 0;
#pragma unroll
    for (unsigned at = 0; at < tile_rows; at += 4) {
        const uint4 low = *reinterpret_cast<const uint4 *>(keys->words + at);
        rows |= (holds(low.x, at) ? 1U << at : 0) | (holds(low.y, at + 1) ? 2U << at : 0) |
                (holds(low.z, at + 2) ? 4U << at : 0) | (holds(low.w, at + 3) ? 8U << at : 0);
    }
    return rows;
}

// One attribute of a lane's rows, in shared memory.
struct staged_column {
    const lane_keys *keys;
    bool is_int;
    bool is_wide; // some key of the block does not fit 32 bits

    __device__ __forceinline__ uint32_t rows_within(int64_t low, int64_t high) const
    {
        if (!is_wide) {
            low = max(low, is_int ? int64_t{INT32_MIN} : int64_t{0});
            high = min(high, is_int ? int64_t{INT32_MAX} : int64_t{UINT32_MAX});
        }
        if (low > high)
            return 0;
        const uint64_t span = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
        if (!is_wide)
            return rows_in_range(*keys, {static_cast<uint32_t>(low), static_cast<uint32_t>(span)});
        return rows_where(keys, [&](uint32_t key, unsigned at) {
            return (uint64_t{keys[warp_lanes].words[at]} << 32 | key) - low <= span;
        });
    }

    // It may give any bit for a key outside the test's range.
    __device__ __forceinline__ uint32_t rows_in_bitmap(const where_test &test) const
    {
        const auto low = static_cast<uint32_t>(test.low);
        const auto span = static_cast<uint32_t>(test.high - test.low);
        const uint32_t *bitmap = test.bitmap;
        return rows_where(keys, [&](uint32_t key, unsigned) {
            const uint32_t bit = min(key - low, span);
            return __ldg(bitmap + bit / 32) >> bit % 32 & 1U;
        });
    }

    __device__ __forceinline__ uint32_t rows_that_hold(const where_test &test) const
    {
        const bool lists = test.kind == WHERE_LIST;
        uint32_t rows = 0;
#pragma unroll 1
        for (uint32_t i = 0; i < (lists ? test.key_count : 1); i++)
            rows |= rows_within(lists ? test.keys[i] : test.low, lists ? test.keys[i] : test.high);
        if (test.kind == WHERE_BITMAP)
            rows &= rows_in_bitmap(test);
        return rows & keys->present;
    }
};

// The rows that have jumped over some tests, each with the place where it goes on: a word for each
// bit of that place.
struct waiting_rows {
    static constexpr unsigned place_bits = 11;
    static_assert(WHERE_FIRST_TEST + LIMIT_WHERE_TESTS <= 1 << place_bits);

    uint32_t bits[place_bits] = {};
    bool is_used = false;

    __device__ __forceinline__ void add(uint32_t rows, uint32_t place)
    {
        is_used = true;
#pragma unroll
        for (unsigned bit = 0; bit < place_bits; bit++)
            bits[bit] |= place >> bit & 1U ? rows : 0;
    }

    __device__ __forceinline__ uint32_t take(uint32_t place)
    {
        uint32_t rows = UINT32_MAX;
#pragma unroll
        for (unsigned bit = 0; bit < place_bits; bit++)
            rows &= place >> bit & 1U ? bits[bit] : ~bits[bit];
#pragma unroll
        for (uint32_t &word : bits)
            word &= ~rows;
        return rows;
    }
};

// A lane's 32 rows.
struct lane_rows {
    const mark_job &job;
    const key_plane *planes;
    uint32_t wide_planes; // a bit for each
    uint32_t first;

    __device__ __forceinline__ uint32_t that_hold(const where_test &test, uint32_t rows) const
    {
        const value_column &column = job.conditions.columns[test.attribute];
        const uint8_t plane =
            SPAN(job.conditions.planes.by_attribute, test.attribute, LIMIT_ATTRIBUTES);
        if (plane != no_plane && where_is_simple(test)) {
            const lane_keys *keys = &planes[plane][threadIdx.x % warp_lanes];
            const staged_column staged = {keys, column.type == ATTRIBUTE_INT,
                                          (wide_planes >> plane & 1U) != 0};
            return rows & staged.rows_that_hold(test);
        }
        for (uint32_t left = rows; left; left &= left - 1) {
            const unsigned bit = __ffs(static_cast<int>(left)) - 1;
            rows ^= uint32_t{!where_holds(&test, &column, first + bit)} << bit;
        }
        return rows;
    }

    // `most` is the most rows that any lane has.
    __device__ __forceinline__ uint32_t that_hold(const where_test &test, quick_test quick,
                                                  uint32_t rows, uint32_t most) const
    {
        const lane_keys &keys = planes[quick.plane][threadIdx.x % warp_lanes];
        if (!(quick.flags & (quick_test::is_range | quick_test::is_bitmap)) ||
            (wide_planes >> quick.plane & 1U))
            return that_hold(test, rows);
        rows &= keys.present;
        if (quick.flags & quick_test::is_bitmap)
            return rows & rows_in_small_bitmap(keys, quick, test.bitmap);
        return most <= most_single_rows ? few_rows_in_range(keys, quick, rows)
                                        : rows & rows_in_range(keys, quick);
    }

    __device__ __forceinline__ uint32_t that_pass(const where_program program, uint32_t rows) const
    {
        const auto *quick_tests = reinterpret_cast<const quick_test *>(round_up(
            reinterpret_cast<uintptr_t>(program.tests + program.test_count), alignof(quick_test)));
        uint32_t passed = program.start == WHERE_PASS ? rows : 0;
        waiting_rows waiting;
        for (uint32_t place = program.start; place >= WHERE_FIRST_TEST; place--) {
            const quick_test quick =
                SPAN(quick_tests, place - WHERE_FIRST_TEST, program.test_count);
            const where_test &test = program.tests[place - WHERE_FIRST_TEST];
            if (waiting.is_used)
                rows |= waiting.take(place);
            const uint32_t most = __reduce_max_sync(all_lanes, static_cast<uint32_t>(__popc(rows)));
            if (most == 0)
                continue;
            const uint32_t held = that_hold(test, quick, rows, most);
            const uint32_t failed = rows ^ held;
            const auto chosen = [&](uint32_t if_true, uint32_t if_false) {
                return (quick.flags & if_true ? held : 0) | (quick.flags & if_false ? failed : 0);
            };
            passed |= chosen(quick_test::true_passes, quick_test::false_passes);
            rows = chosen(quick_test::true_goes_on, quick_test::false_goes_on);
            if (quick.flags & quick_test::jumps_far) {
                waiting.add(held & ~(passed | rows), test.next.if_true);
                waiting.add(failed & ~(passed | rows), test.next.if_false);
            }
        }
        return passed;
    }
};

// Asks L2 for the keys of a block that is yet to start, so that memory is read while others count.
__device__ void prefetch_columns(const mark_job &job, uint32_t first)
{
    constexpr uint32_t line_bytes = 128;
    const key_planes &staged = job.conditions.planes;
    for (uint32_t i = threadIdx.x / warp_lanes; i < staged.attribute_count; i += mark_warps) {
        const value_column column = job.conditions.columns[staged.attributes[i]];
        const auto prefetch = [&](const void *values, uint32_t width) {
            const uint8_t *start = static_cast<const uint8_t *>(values) + size_t{first} * width;
            for (uint32_t at = threadIdx.x % warp_lanes * line_bytes; at < block_rows * width;
                 at += warp_lanes * line_bytes)
                prefetch_line(start + at);
        };
        prefetch(column.values, column.type == ATTRIBUTE_INT ? sizeof(int64_t) : sizeof(uint32_t));
        if (column.present)
            prefetch(column.present, 1);
    }
}

// Returns a bit for each plane whose attribute has a key that does not fit 32 bits.
__device__ uint32_t stage_columns(const mark_job &job, uint32_t first, key_plane *planes)
{
    __shared__ uint32_t wide_by_warp[mark_warps];
    const key_planes &staged = job.conditions.planes;
    uint32_t wide = 0;
    for (uint32_t i = 0; i < staged.attribute_count; i++) {
        const value_column column = job.conditions.columns[staged.attributes[i]];
        const uint32_t plane = staged.by_attribute[staged.attributes[i]];
        if (column.type == ATTRIBUTE_INT)
            wide |= stage_column<ATTRIBUTE_INT>(column, first, job.row_count - 1, planes + plane)
                    << plane;
        else if (column.type == ATTRIBUTE_FLOAT)
            stage_column<ATTRIBUTE_FLOAT>(column, first, job.row_count - 1, planes + plane);
        else
            stage_column<ATTRIBUTE_STRING>(column, first, job.row_count - 1, planes + plane);
    }
    wide = __reduce_or_sync(all_lanes, wide);
    if (threadIdx.x % warp_lanes == 0)
        wide_by_warp[threadIdx.x / warp_lanes] = wide;
    __syncthreads();
    for (const uint32_t other : wide_by_warp)
        wide |= other;
    return wide;
}

// A block takes 1,024 rows and 32 conditions, and neighbouring blocks share the rows in L2. Bound
// by memory bandwidth for a few conditions, and then by about three instructions a row and test.
__global__ void __launch_bounds__(mark_threads, 8) mark_rows(const __grid_constant__ mark_job job)
{
    extern __shared__ uint4 memory[];
    __shared__ uint32_t words[warp_lanes][block_conditions + 1]; // by tile
    __shared__ uint32_t counts[block_conditions];
    const unsigned lane = threadIdx.x % warp_lanes;
    const uint32_t first_tile = blockIdx.x / job.batches * warp_lanes;
    const uint32_t first = blockIdx.x % job.batches * block_conditions;
    const uint32_t count = min(job.conditions.count - first, block_conditions);
    auto *planes = reinterpret_cast<key_plane *>(memory);
    const uint32_t rows = rows_of_tile(job.row_count, job.skip, first_tile + lane);
    if (first == 0 && first_tile * tile_rows + job.lead_rows + block_rows <= job.row_count)
        prefetch_columns(job, first_tile * tile_rows + job.lead_rows);
    const uint32_t wide_planes = stage_columns(job, first_tile * tile_rows, planes);

    const lane_rows own = {job, planes, wide_planes, (first_tile + lane) * tile_rows};
    for (uint32_t at = threadIdx.x / warp_lanes; at < count; at += mark_warps) {
        const uint32_t passed = own.that_pass(job.conditions.programs[first + at], rows);
        const uint32_t total = __reduce_add_sync(all_lanes, __popc(passed));
        words[lane][at] = passed;
        if (lane == 0)
            counts[at] = total;
    }
    __syncthreads();

    const uint32_t tiles =
        min(static_cast<uint32_t>(bitmap_words(job.row_count)) - first_tile, warp_lanes);
    for (uint32_t tile = threadIdx.x / warp_lanes; tile < tiles && lane < count; tile += mark_warps)
        SPAN_ROW(job.allowed, first_tile + tile, bitmap_words(job.row_count), job.conditions.count)
    [first + lane] = words[tile][lane];
    if (threadIdx.x < count && counts[threadIdx.x] > 0)
        atomicAdd(&job.conditions.counts[first + threadIdx.x], counts[threadIdx.x]);
}

// A thread a tile.
__global__ void join_bitmaps(const __grid_constant__ search_pass pass, uint32_t *unwanted)
{
    const uint32_t tile = blockIdx.x * blockDim.x + threadIdx.x;
    if (tile >= pass.tile_count())
        return;
    uint32_t rows = 0;
#pragma unroll 4
    for (uint32_t condition = 0; condition < pass.conditions; condition++)
        rows |= pass.rows_of_condition(condition, tile);
    unwanted[tile] = ~rows;
}

constexpr unsigned listed_tiles = 16;

// A thread takes a few tiles for one query, and neighbouring threads the same for the next queries.
// Bound by memory bandwidth.
__global__ void list_rows(const __grid_constant__ search_pass pass)
{
    follow_previous_kernel();
    const uint64_t thread = uint64_t{blockIdx.x} * blockDim.x + threadIdx.x;
    const auto query = static_cast<uint32_t>(thread % pass.query_count);
    const auto first = static_cast<uint32_t>(thread / pass.query_count * listed_tiles);
    const query_task &task = pass.task_of(query);
    const uint32_t condition = task.condition;
    uint32_t words[listed_tiles];
#pragma unroll
    for (unsigned at = 0; at < listed_tiles; at++)
        words[at] = pass.rows_of_condition(condition, min(first + at, pass.tile_count() - 1));
    uint32_t count = 0;
    uint32_t tiles = 0; // that have a row
#pragma unroll
    for (unsigned at = 0; at < listed_tiles; at++) {
        const uint32_t rows = first + at < pass.tile_count() ? words[at] : 0;
        count += __popc(rows);
        tiles |= uint32_t{rows != 0} << at;
    }
    if (count == 0 || pass.sits_out(query))
        return;
    const tag_filter filter = task.asked.filter;
    const row_set excluded = task.set;
    uint32_t place = atomicAdd(&SPAN(pass.counts, query, pass.query_count), count);
    for (; tiles; tiles &= tiles - 1) {
        const uint32_t tile = first + __ffs(static_cast<int>(tiles)) - 1;
        for (uint32_t rows = pass.rows_of_condition(condition, tile); rows; rows &= rows - 1) {
            const uint32_t row = tile * tile_rows + __ffs(static_cast<int>(rows)) - 1;
            const bool eligible =
                tag_filter_passes(filter, pass.tags_of(row)) && !excluded.has(row);
            SPAN(pass.keys_of(query), place, pass.capacity) = eligible ? row : pass.row_count;
            place++;
        }
    }
}

} // namespace

void search_where_mark(cuda_stream *on, query_range queries, const device_conditions &conditions,
                       uint32_t *allowed)
{
    mark_job job = {conditions, queries.job.skip, allowed, queries.job.row_count,
                    static_cast<uint32_t>(divide_up(conditions.count, block_conditions))};
    job.lead_rows = divide_up(lead_blocks * on->backend->multiprocessors, job.batches) * block_rows;
    const auto blocks = static_cast<unsigned>(divide_up(job.row_count, block_rows) * job.batches);
    cuda_launch(on, kernel_of<mark_rows, mark_threads, most_planes * sizeof(key_plane)>(),
                {blocks, mark_threads, conditions.planes.count * sizeof(key_plane)}, job);
}

void search_where_join(cuda_stream *on, const search_pass &pass, uint32_t *unwanted)
{
    cuda_launch(on, kernel_of<join_bitmaps>(), shape_for(pass.tile_count()), pass, unwanted);
}

void search_where_list(cuda_stream *on, const search_pass &pass)
{
    search_launch(on, kernel_of<list_rows>(),
                  shape_for(divide_up(pass.tile_count(), listed_tiles) * pass.query_count), pass);
}
