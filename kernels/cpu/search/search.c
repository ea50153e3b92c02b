/* Exact search on the CPU. Each thread takes a block of rows, widens it once, scores every query
 * against it from the cache, and passes on only the scores that reach a query's floor. */
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/search/search_state.h"
#include "kernels/span.h"

enum {
    PIECE_TERMS = 1 << 18, /* multiply-adds that are worth handing to another thread */
    PIECE_BYTES = 1 << 20, /* read in order, for the hardware's prefetcher */
    CANDIDATE_BLOCKS = 8,  /* a piece */
    PREPARE_QUERIES = 4,
};

/* A block and where its rows come from. */
struct loaded {
    struct search_block block;
    uint32_t count;              /* without the rows that pad the block */
    uint64_t first;              /* the position of its first row, or a lower one */
    const uint64_t *positions;   /* of each row; NULL if they follow `first` */
    float factors[SEARCH_BLOCK]; /* from a sum to an ordered score */
};

static const struct search_kernel *choose_kernel(void)
{
#ifdef __x86_64__
    if (cpu_level() != CPU_PORTABLE)
        return cpu_level() == CPU_AVX512 ? &search_kernel_avx512 : &search_kernel_avx2;
#endif
    return &search_kernel_portable;
}

static float *own_block(const struct search_state *state, unsigned slot)
{
    return state->blocks + (size_t)slot * state->block_rows * state->width;
}

/* A row whose squared norm is near either end of float32's range is normalised in float64. */
static void find_inverse_norms(const struct search_state *state, struct loaded *loaded, float *room)
{
    struct search_block *block = &loaded->block;
    state->kernel->squared_norms(block, loaded->factors);
    block->cold = false;
    for (size_t i = 0; i < loaded->count; i++) {
        const float square = loaded->factors[i];
        const bool ordinary = square > 0x1p-60F && square < 0x1p60F;
        loaded->factors[i] = ordinary ? 1 / sqrtf(square) : 1;
        if (ordinary)
            continue;
        if (block->rows != room)
            block->rows = memcpy(room, block->rows, sizeof *room * block->count * block->width);
        search_normalise(room + i * block->width, state->job->format.dim);
    }
}

static void find_factors(const struct search_state *state, struct loaded *loaded, float *room)
{
    if (state->job->metric == METRIC_COSINE)
        find_inverse_norms(state, loaded, room);
    else
        for (int i = 0; i < SEARCH_BLOCK; i++)
            loaded->factors[i] = state->job->metric == METRIC_L2 ? -1 : 1;
}

static struct search_block block_in(const struct search_state *state, const float *rows,
                                    uint32_t count)
{
    return (struct search_block){rows, (uint32_t)round_up(count, SEARCH_LANES), state->width,
                                 false};
}

static void load_range(const struct search_state *state, struct loaded *loaded, float *room)
{
    const struct search_job *job = state->job;
    const uint8_t *rows =
        job->rows +
        SPAN_CHECK("rows", loaded->first, loaded->count, job->row_count) * job->format.stride;
    loaded->block = block_in(state, room, loaded->count);
    if (job->format.type == ROW_FLOAT32 && job->format.dim == state->width &&
        loaded->count == loaded->block.count) {
        loaded->block.rows = (const float *)rows;
        loaded->block.cold = true;
    } else {
        state->kernel->decode(job->format, rows, loaded->count, room, state->width);
    }
    find_factors(state, loaded, room);
}

static void load_listed(const struct search_state *state, struct loaded *loaded, float *room)
{
    const struct search_job *job = state->job;
    for (size_t i = 0; i < loaded->count; i++)
        __builtin_prefetch(job->rows + loaded->positions[i] * job->format.stride);
    for (size_t i = 0; i < loaded->count; i++)
        state->kernel->decode(
            job->format,
            SPAN_ROW(job->rows, loaded->positions[i], job->row_count, job->format.stride), 1,
            room + i * state->width, state->width);
    loaded->block = block_in(state, room, loaded->count);
    find_factors(state, loaded, room);
}

static bool is_eligible(const struct search_state *state, uint32_t query, uint64_t position)
{
    const struct search_job *job = state->job;
    const uint64_t tags = job->tags ? SPAN(job->tags, position, job->row_count) : 0;
    return !(job->skip && bitmap_get(job->skip, position)) &&
           tag_filter_passes(job->queries[query].filter, tags) &&
           !position_set_has(state->queries[query].exclude, position);
}

/* Past the floor's own position a tie loses, so a table of equal scores stays on the fast path. */
static float cutoff_for(uint64_t floor, uint64_t first, bool cosine)
{
    const bool ties_lose = first > rank_key_position(floor);
    const float cutoff = score_of_key((uint32_t)(floor >> 32) + ties_lose, true);
    return cosine && cutoff <= -1 ? -INFINITY
                                  : cutoff; /* A cosine below -1 is yet to be clamped. */
}

static void collect(const struct search_state *state, const struct loaded *loaded, uint32_t query,
                    const float *sums)
{
    struct query_state *own = &state->queries[query];
    const uint64_t floor = atomic_load_explicit(&own->floor, memory_order_relaxed);
    const bool cosine = state->job->metric == METRIC_COSINE;
    uint64_t reached = state->kernel->reaching(sums, loaded->factors, loaded->block.count,
                                               cutoff_for(floor, loaded->first, cosine));
    uint64_t keys[SEARCH_BLOCK];
    uint32_t count = 0;
    for (reached &= UINT64_MAX >> (64 - loaded->count); reached; reached &= reached - 1) {
        const unsigned i = (unsigned)__builtin_ctzll(reached);
        const uint64_t position = loaded->positions ? loaded->positions[i] : loaded->first + i;
        const float ordered_score = sums[i] * loaded->factors[i];
        if (is_eligible(state, query, position))
            keys[count++] = rank_key(cosine ? cosine_clamp(ordered_score) : ordered_score,
                                     (uint32_t)position, true);
    }
    if (count == 0)
        return;
    pthread_mutex_lock(&own->lock);
    for (uint32_t i = 0; i < count; i++)
        collector_add_key(&own->best, keys[i]);
    if (own->best.floor != floor)
        atomic_store_explicit(&own->floor, own->best.floor, memory_order_relaxed);
    pthread_mutex_unlock(&own->lock);
}

static void score(const struct search_state *state, struct loaded *loaded, uint32_t first,
                  uint32_t end)
{
    _Alignas(64) float sums[SEARCH_GROUP][SEARCH_BLOCK];
    for (; first < end; first += SEARCH_GROUP) {
        const uint32_t count = (uint32_t)min_u64(end - first, SEARCH_GROUP);
        state->kernel->sums(&loaded->block, state->vectors + (size_t)first * state->width, count,
                            state->job->metric == METRIC_L2, sums);
        loaded->block.cold = false;
        for (uint32_t i = 0; i < count; i++)
            collect(state, loaded, first + i, sums[i]);
    }
}

/* Decoding leaves a block's padding alone, so each piece starts from zeros. */
static float *clean_block(const struct search_state *state, unsigned slot)
{
    return memset(own_block(state, slot), 0, sizeof(float) * state->block_rows * state->width);
}

static void scan_pieces(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    const struct search_state *state = context;
    for (uint64_t turn = begin; turn < end; turn++) {
        const uint64_t first = turn * state->piece_step % state->pieces * state->piece_rows;
        const uint64_t last = min_u64(first + state->piece_rows, state->job->row_count);
        float *room = clean_block(state, slot);
        struct loaded loaded = {0};
        for (loaded.first = first; loaded.first < last; loaded.first += state->block_rows) {
            loaded.count = (uint32_t)min_u64(last - loaded.first, state->block_rows);
            load_range(state, &loaded, room);
            score(state, &loaded, 0, state->job->query_count);
        }
    }
}

static uint64_t common_divisor(uint64_t a, uint64_t b)
{
    while (b != 0) {
        const uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* Pieces are visited in golden-ratio strides: in table order, rising scores would all be kept. */
static void scan_rows(struct search_state *state, struct workers *workers)
{
    const struct search_job *job = state->job;
    const uint64_t fewest = PIECE_TERMS / ((uint64_t)state->width * job->query_count);
    const uint64_t even = job->row_count / (8 * (uint64_t)workers_count(workers));
    const uint64_t rows = max_u64(min_u64(even, PIECE_BYTES / 4 / state->width), fewest);
    state->piece_rows = round_up(max_u64(rows, 1), state->block_rows);
    state->pieces = divide_up(job->row_count, state->piece_rows);
    state->piece_step = state->pieces * 618 / 1000 + 1;
    while (common_divisor(state->piece_step, state->pieces) != 1)
        state->piece_step++;
    workers_run(workers, state->pieces, 1, scan_pieces, state);
}

static uint32_t query_of_piece(const struct search_state *state, uint64_t piece)
{
    uint32_t query = 0;
    for (uint32_t count = state->job->query_count; count > 1; count -= count / 2)
        query += state->queries[query + count / 2].first_piece <= piece ? count / 2 : 0;
    return query;
}

static void score_candidate_pieces(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    const struct search_state *state = context;
    for (uint64_t piece = begin; piece < end; piece++) {
        const uint32_t query = query_of_piece(state, piece);
        const struct query_state *own = &state->queries[query];
        const uint64_t first = (piece - own->first_piece) * state->piece_rows;
        const uint64_t last = min_u64(first + state->piece_rows, own->candidates.count);
        float *room = clean_block(state, slot);
        struct loaded loaded = {0};
        for (uint64_t i = first; i < last; i += state->block_rows) {
            loaded.count = (uint32_t)min_u64(last - i, state->block_rows);
            loaded.positions = own->candidates.positions + i;
            load_listed(state, &loaded, room);
            score(state, &loaded, query, query + 1);
        }
    }
}

static void score_candidates(struct search_state *state, struct workers *workers)
{
    state->piece_rows = (uint64_t)CANDIDATE_BLOCKS * state->block_rows;
    for (uint32_t i = 0; i < state->job->query_count; i++) {
        state->queries[i].first_piece = state->pieces;
        state->pieces += divide_up(state->queries[i].candidates.count, state->piece_rows);
    }
    workers_run(workers, state->pieces, 1, score_candidate_pieces, state);
}

static int64_t find_nan_query(const struct search_job *job)
{
    for (uint32_t query = 0; query < job->query_count; query++) {
        unsigned nans = 0;
        for (uint32_t i = 0; i < job->format.dim; i++)
            nans += isnan(job->queries[query].vector[i]) != 0;
        if (nans > 0)
            return query;
    }
    return -1;
}

size_t cpu_search_scratch(const struct backend *backend, const struct search_job *job)
{
    struct search_state state = {.job = job};
    return search_state_layout(&state, workers_count(backend->workers), false);
}

void cpu_search(struct stream *stream, const struct search_job *job)
{
    struct workers *workers = cpu_stream(stream)->workers;
    *job->nan_query = find_nan_query(job);
    if (*job->nan_query >= 0 || job->query_count == 0)
        return;
    struct search_state state = {.job = job, .kernel = choose_kernel()};
    search_state_layout(&state, workers_count(workers), true);
    workers_run(workers, job->query_count, PREPARE_QUERIES, search_state_prepare, &state);
    search_state_share_lists(&state);
    if (job->by_candidates)
        score_candidates(&state, workers);
    else
        scan_rows(&state, workers);
    workers_run(workers, job->query_count, 1, search_state_finish, &state);
}
