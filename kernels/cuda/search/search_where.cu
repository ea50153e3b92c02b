// Conditions as bitmaps. A block brings the keys of 1,024 rows into shared memory, and each of its
// warps takes conditions over them: a lane has a word of 32 rows, and all lanes the same test.
#include <algorithm>

#include "kernels/cuda/search/search_conditions.cuh"
#include "protocol/limits.h"

namespace
{

constexpr unsigned mark_threads = 128;
constexpr unsigned mark_warps = mark_threads / warp_lanes;
constexpr uint32_t block_rows = warp_lanes * tile_rows;
constexpr uint32_t block_conditions = 32;
constexpr uint32_t most_compared_keys = 4;
constexpr uint32_t most_planes = 20;
constexpr uint8_t no_plane = UINT8_MAX;

// 32 bits of the keys of a lane's rows. With the padding, lanes read from different banks.
struct alignas(16) lane_keys {
    uint32_t words[tile_rows];
    uint32_t present;
    uint32_t is_wide; // some int does not fit 32 bits
    uint32_t padding[2];
};

// An int has two, the low halves first.
using key_plane = lane_keys[warp_lanes];

struct mark_job {
    device_conditions conditions;
    const uint32_t *skip;
    uint32_t *allowed;
    uint32_t row_count;
    uint32_t batches; // of conditions
    uint32_t staged_count;
    uint8_t staged[most_planes]; // attributes
    uint8_t planes[LIMIT_ATTRIBUTES];
};

// Whether it takes about the same few steps for every row.
__host__ __device__ bool is_simple(const where_test &test)
{
    return test.kind == WHERE_LIST ? test.key_count <= most_compared_keys
                                   : test.kind != WHERE_MEMBER;
}

// With a constant type, all of a thread's loads are in flight at once.
template <attribute_type type>
__device__ void stage_column(value_column column, uint32_t first, uint32_t last, key_plane *planes)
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
#pragma unroll
    for (unsigned step = 0; step < depth; step++) {
        const unsigned owner = step * mark_warps + threadIdx.x / warp_lanes;
        lane_keys &low = planes[0][owner];
        low.words[threadIdx.x % warp_lanes] = static_cast<uint32_t>(keys[step]);
        const uint32_t present_rows = __ballot_sync(all_lanes, present[step]);
        bool is_wide = false;
        if constexpr (type == ATTRIBUTE_INT) {
            planes[1][owner].words[threadIdx.x % warp_lanes] =
                static_cast<uint32_t>(keys[step] >> 32);
            is_wide = __any_sync(all_lanes, keys[step] != static_cast<int32_t>(keys[step]));
        }
        if (threadIdx.x % warp_lanes == 0) {
            low.present = present_rows;
            low.is_wide = is_wide;
        }
    }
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
    bool is_wide; // in any lane

    __device__ __forceinline__ uint32_t rows_within(int64_t low, int64_t high) const
    {
        if (!is_wide) {
            low = max(low, is_int ? int64_t{INT32_MIN} : int64_t{0});
            high = min(high, is_int ? int64_t{INT32_MAX} : int64_t{UINT32_MAX});
        }
        if (low > high)
            return 0;
        const uint64_t span = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
        if (is_wide)
            return rows_where(keys, [&](uint32_t key, unsigned at) {
                return (uint64_t{keys[warp_lanes].words[at]} << 32 | key) - low <= span;
            });
        return rows_where(keys, [&](uint32_t key, unsigned) {
            return key - static_cast<uint32_t>(low) <= static_cast<uint32_t>(span);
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
    uint32_t first;

    __device__ __forceinline__ uint32_t that_hold(const where_test &test, uint32_t rows) const
    {
        const value_column &column = job.conditions.columns[test.attribute];
        const uint8_t plane = SPAN(job.planes, test.attribute, LIMIT_ATTRIBUTES);
        if (plane != no_plane && is_simple(test)) {
            const lane_keys *keys = &planes[plane][threadIdx.x % warp_lanes];
            const staged_column staged = {keys, column.type == ATTRIBUTE_INT,
                                          __any_sync(all_lanes, keys->is_wide) != 0};
            return rows & staged.rows_that_hold(test);
        }
        for (uint32_t left = rows; left; left &= left - 1) {
            const unsigned bit = __ffs(static_cast<int>(left)) - 1;
            rows ^= uint32_t{!where_holds(&test, &column, first + bit)} << bit;
        }
        return rows;
    }

    __device__ __forceinline__ uint32_t that_pass(const where_program &program, uint32_t rows) const
    {
        uint32_t passed = program.start == WHERE_PASS ? rows : 0;
        waiting_rows waiting;
        for (uint32_t place = program.start; place >= WHERE_FIRST_TEST; place--) {
            const uint32_t here = rows | (waiting.is_used ? waiting.take(place) : 0);
            rows = 0;
            if (!__any_sync(all_lanes, here != 0))
                continue;
            const auto jump = [&](uint32_t jumping, uint32_t to) {
                if (to < WHERE_FIRST_TEST)
                    passed |= to == WHERE_PASS ? jumping : 0;
                else if (to == place - 1)
                    rows |= jumping;
                else
                    waiting.add(jumping, to);
            };
            const where_test &test =
                SPAN(program.tests, place - WHERE_FIRST_TEST, program.test_count);
            const uint32_t held = that_hold(test, here);
            jump(held, test.next.if_true);
            jump(here & ~held, test.next.if_false);
        }
        return passed;
    }
};

__device__ void stage_columns(const mark_job &job, uint32_t first, key_plane *planes)
{
    for (uint32_t i = 0; i < job.staged_count; i++) {
        const value_column column = job.conditions.columns[job.staged[i]];
        key_plane *own = planes + job.planes[job.staged[i]];
        if (column.type == ATTRIBUTE_INT)
            stage_column<ATTRIBUTE_INT>(column, first, job.row_count - 1, own);
        else if (column.type == ATTRIBUTE_FLOAT)
            stage_column<ATTRIBUTE_FLOAT>(column, first, job.row_count - 1, own);
        else
            stage_column<ATTRIBUTE_STRING>(column, first, job.row_count - 1, own);
    }
}

// A block takes 1,024 rows and 32 conditions, and neighbouring blocks share the rows in L2. Bound
// by memory bandwidth for a few conditions, and then by about four instructions a row and test.
__global__ void __launch_bounds__(mark_threads) mark_rows(const __grid_constant__ mark_job job)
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
    stage_columns(job, first_tile * tile_rows, planes);
    __syncthreads();

    const lane_rows own = {job, planes, (first_tile + lane) * tile_rows};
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
    uint32_t count = 0;
    uint32_t tiles = 0; // that have a row
#pragma unroll
    for (unsigned at = 0; at < listed_tiles; at++) {
        const uint32_t rows =
            first + at < pass.tile_count() ? pass.allowed_rows(task, first + at) : 0;
        count += __popc(rows);
        tiles |= uint32_t{rows != 0} << at;
    }
    if (count == 0 || pass.sits_out(query))
        return;
    uint32_t place = atomicAdd(&SPAN(pass.counts, query, pass.query_count), count);
    for (; tiles; tiles &= tiles - 1) {
        const uint32_t tile = first + __ffs(static_cast<int>(tiles)) - 1;
        for (uint32_t rows = pass.allowed_rows(task, tile); rows; rows &= rows - 1) {
            const uint32_t row = tile * tile_rows + __ffs(static_cast<int>(rows)) - 1;
            const bool eligible =
                tag_filter_passes(task.asked.filter, pass.tags_of(row)) && !task.set.has(row);
            SPAN(pass.keys_of(query), place, pass.capacity) = eligible ? row : pass.row_count;
            place++;
        }
    }
}

// Attributes get planes while there are any. Tests of the others read global memory row by row.
uint32_t choose_planes(query_range queries, mark_job &job)
{
    uint32_t planes = 0;
    std::fill_n(job.planes, LIMIT_ATTRIBUTES, no_plane);
    for (uint32_t i = 0; i < queries.count; i++) {
        const where_program *program = queries.options(i).where;
        for (uint32_t j = 0; queries.starts_condition(i) && j < program->test_count; j++) {
            const uint32_t attribute = program->tests[j].attribute;
            const uint32_t needed = queries.job.columns[attribute].type == ATTRIBUTE_INT ? 2 : 1;
            if (job.planes[attribute] != no_plane || !is_simple(program->tests[j]) ||
                planes + needed > most_planes)
                continue;
            job.staged[job.staged_count++] = static_cast<uint8_t>(attribute);
            job.planes[attribute] = static_cast<uint8_t>(planes);
            planes += needed;
        }
    }
    return planes;
}

} // namespace

void search_where_mark(cuda_stream *on, query_range queries, device_conditions conditions,
                       uint32_t *allowed)
{
    mark_job job = {conditions, queries.job.skip, allowed, queries.job.row_count,
                    static_cast<uint32_t>(divide_up(conditions.count, block_conditions))};
    const uint32_t planes = choose_planes(queries, job);
    const auto blocks = static_cast<unsigned>(divide_up(job.row_count, block_rows) * job.batches);
    cuda_launch(on, kernel_of<mark_rows, mark_threads, most_planes * sizeof(key_plane)>(),
                {blocks, mark_threads, planes * sizeof(key_plane)}, job);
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
