/* Exact search on the CPU. Threads take pieces of the rows, or of the candidates, and score each a
 * block at a time (search_block.h), unless the scan of a narrow copy spares them most. */
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/narrow/scan.h"
#include "kernels/cpu/search/search_block.h"
#include "kernels/cpu/search/search_where.h"

enum {
    PIECE_TERMS = 1 << 18, /* multiply-adds that are worth handing to another thread */
    PIECE_BYTES = 1 << 20, /* read in order, for the hardware's prefetcher */
    CANDIDATE_BLOCKS = 8,  /* a piece */
    REPLACED_ROWS = 1024,  /* a piece */
    PREPARE_QUERIES = 4,
};

static const struct search_kernel *choose_kernel(void)
{
#ifdef __x86_64__
    if (cpu_level() != CPU_PORTABLE)
        return cpu_level() == CPU_AVX512 ? &search_kernel_avx512 : &search_kernel_avx2;
#endif
    return &search_kernel_portable;
}

static void scan_pieces(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    const struct search_state *state = context;
    for (uint64_t turn = begin; turn < end; turn++) {
        uint64_t first = search_state_piece(state, turn);
        const uint64_t last = min_u64(first + state->piece_rows, state->job->row_count);
        float *room = search_block_room(state, slot);
        if (state->narrow)
            first = narrow_scan_rows(state->narrow, first, last, room, slot);
        search_range_score(state, first, last, room);
    }
}

static void score_replaced(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    const struct search_state *state = context;
    const struct search_job *job = state->job;
    float *room = search_block_room(state, slot);
    uint64_t positions[SEARCH_BLOCK];
    uint64_t places[SEARCH_BLOCK];
    while (begin < end) {
        struct block_source source = {.positions = positions, .places = places};
        for (; begin < end && source.count < state->block_rows; begin++) {
            places[source.count] = begin;
            positions[source.count] = job->replaced.numbers[begin] - job->first;
            source.count += positions[source.count] < job->row_count;
        }
        if (source.count > 0)
            search_block_score(state, source, room, 0, job->query_count);
    }
}

static void scan_rows(struct search_state *state, struct workers *workers)
{
    const uint64_t fewest = PIECE_TERMS / ((uint64_t)state->width * state->vector_count);
    const uint64_t even = state->job->row_count / (8 * (uint64_t)workers_count(workers));
    const uint64_t rows = max_u64(min_u64(even, PIECE_BYTES / 4 / state->width), fewest);
    search_state_cut(
        state, round_up(max_u64(rows, 1), state->narrow ? NARROW_BLOCK_ROWS : state->block_rows));
    workers_run(workers, state->pieces, 1, scan_pieces, state);
    if (state->narrow)
        narrow_scan_end(state->narrow, workers);
}

static void score_rows(struct search_state *state, void *narrow_scratch, struct workers *workers)
{
    state->narrow = narrow_scan_begin(state, narrow_scratch, workers);
    search_where_mark(state, workers);
    if (!state->job->by_bounds &&
        search_where_is_selective(state, state->narrow ? NARROW_SCAN_SHARE : 1))
        search_where_gather(state, workers);
    else
        scan_rows(state, workers);
    workers_run(workers, state->job->replaced.count, REPLACED_ROWS, score_replaced, state);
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
        float *room = search_block_room(state, slot);
        for (uint64_t i = first; i < last; i += state->block_rows) {
            const struct block_source source = {.count =
                                                    (uint32_t)min_u64(last - i, state->block_rows),
                                                .positions = own->candidates.positions + i};
            search_block_score(state, source, room, query, query + 1);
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
        const uint32_t vectors = job->options ? job->options[query].vector_count : 1;
        unsigned nans = 0;
        for (uint32_t i = 0; i < vectors * job->format.dim; i++)
            nans += isnan(job->queries[query].vector[i]) != 0;
        if (nans > 0)
            return query;
    }
    return -1;
}

size_t cpu_search_scratch(const struct backend *backend, const struct search_job *job)
{
    struct search_state state = {.job = job};
    const size_t bytes = search_state_layout(&state, workers_count(backend->workers), false);
    return bytes + narrow_scan_bytes(&state, workers_count(backend->workers));
}

void cpu_search(struct stream *stream, const struct search_job *job)
{
    struct workers *workers = cpu_stream(stream)->workers;
    *job->nan_query = find_nan_query(job);
    if (*job->nan_query >= 0 || job->query_count == 0)
        return;
    struct search_state state = {.job = job, .kernel = choose_kernel()};
    const size_t bytes = search_state_layout(&state, workers_count(workers), true);
    workers_run(workers, job->query_count, PREPARE_QUERIES, search_state_prepare, &state);
    search_state_share_lists(&state);
    if (job->by_candidates)
        score_candidates(&state, workers);
    else
        score_rows(&state, (uint8_t *)job->scratch + bytes, workers);
    workers_run(workers, job->query_count, 1, search_state_finish, &state);
}
