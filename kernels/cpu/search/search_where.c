#include "kernels/cpu/search/search_where.h"

#include "kernels/cpu/search/search_block.h"
#include "kernels/cpu/where/where.h"

enum {
    MARKED_ROWS = 16384, /* a piece, whose columns stay in the cache from query to query */
    GATHERED_ROWS = 256, /* a piece, for each query on average */
    /* In the time that a scan takes to score one more vector against a row. */
    SCAN_COST = 8,
    GATHER_COST = 8,
};

static bool owns_bitmap(const struct search_state *state, uint32_t query)
{
    const struct query_state *own = &state->queries[query];
    return own->allowed && (query == 0 || own->allowed != own[-1].allowed);
}

static void mark_rows(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct search_state *state = context;
    const struct search_job *job = state->job;
    for (uint32_t query = 0; query < job->query_count; query++) {
        struct query_state *own = &state->queries[query];
        if (owns_bitmap(state, query))
            own->allowed_count +=
                where_mark(own->options.where, job->columns, job->skip, begin, end, own->allowed);
    }
}

void search_where_mark(struct search_state *state, struct workers *workers)
{
    if (!state->has_bitmaps)
        return;
    workers_run(workers, state->job->row_count, MARKED_ROWS, mark_rows, state);
    for (uint32_t query = 0; query < state->job->query_count; query++) {
        struct query_state *own = &state->queries[query];
        if (own->allowed && !owns_bitmap(state, query))
            own->allowed_count = own[-1].allowed_count;
    }
}

bool search_where_is_selective(const struct search_state *state, double scan_share)
{
    double gathering = 0;
    for (uint32_t query = 0; query < state->job->query_count; query++) {
        const struct query_state *own = &state->queries[query];
        if (!own->allowed)
            return false;
        gathering += (double)own->allowed_count * (GATHER_COST + own->options.vector_count);
    }
    return gathering < scan_share * state->job->row_count * (SCAN_COST + state->vector_count);
}

static void gather_rows(const struct search_state *state, uint32_t query, uint64_t first_word,
                        uint64_t end_word, float *room)
{
    const uint32_t *allowed = state->queries[query].allowed;
    uint64_t positions[SEARCH_BLOCK];
    struct block_source source = {.first = first_word * 32, .positions = positions};
    for (uint64_t word = first_word; word < end_word; word++) {
        for (uint32_t bits = allowed[word]; bits != 0; bits &= bits - 1) {
            positions[source.count++] = word * 32 + (unsigned)__builtin_ctz(bits);
            if (source.count < state->block_rows)
                continue;
            search_block_score(state, source, room, query, query + 1);
            source.count = 0;
        }
    }
    if (source.count > 0)
        search_block_score(state, source, room, query, query + 1);
}

/* All queries take a piece in turn, so a row that several want comes from memory once. */
static void gather_pieces(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    const struct search_state *state = context;
    float *room = search_block_room(state, slot);
    for (uint64_t turn = begin; turn < end; turn++) {
        const uint64_t first = search_state_piece(state, turn);
        const uint64_t last = min_u64(first + state->piece_rows, state->job->row_count);
        for (uint32_t query = 0; query < state->job->query_count; query++)
            gather_rows(state, query, first / 32, bitmap_words(last), room);
    }
}

void search_where_gather(struct search_state *state, struct workers *workers)
{
    const struct search_job *job = state->job;
    uint64_t passed = 0;
    for (uint32_t query = 0; query < job->query_count; query++)
        passed += state->queries[query].allowed_count;
    if (passed == 0)
        return;
    const uint64_t pieces = max_u64(passed / job->query_count / GATHERED_ROWS,
                                    min_u64(passed / GATHERED_ROWS + 1, workers_count(workers)));
    search_state_cut(state, round_up(divide_up(job->row_count, pieces), 32));
    workers_run(workers, state->pieces, 1, gather_pieces, state);
}
