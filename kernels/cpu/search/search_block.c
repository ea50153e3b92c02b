#include "kernels/cpu/search/search_block.h"

#include "kernels/span.h"

struct loaded {
    struct block_source source;
    struct search_block block;   /* with the rows that pad it */
    float factors[SEARCH_BLOCK]; /* from a sum to an ordered score */
};

/* A row whose squared norm is near either end of float32's range is normalised in float64. */
static void find_inverse_norms(const struct search_state *state, struct loaded *loaded, float *room)
{
    struct search_block *block = &loaded->block;
    state->kernel->squared_norms(block, loaded->factors);
    block->cold = false;
    for (size_t i = 0; i < loaded->source.count; i++) {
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
    const struct block_source source = loaded->source;
    const uint8_t *rows =
        job->rows +
        SPAN_CHECK("rows", source.first, source.count, job->row_count) * job->format.stride;
    if (job->format.type == ROW_FLOAT32 && job->format.dim == state->width &&
        source.count == loaded->block.count) {
        loaded->block.rows = (const float *)rows;
        loaded->block.cold = true;
    } else {
        state->kernel->decode(job->format, rows, source.count, room, state->width);
    }
}

static const uint8_t *listed_row(const struct search_job *job, struct block_source source, size_t i)
{
    if (source.places)
        return SPAN_ROW(job->replaced.rows, source.places[i], job->replaced.count,
                        job->format.stride);
    return SPAN_ROW(job->rows, source.positions[i], job->row_count, job->format.stride);
}

static void load_listed(const struct search_state *state, struct block_source source, float *room)
{
    const struct search_job *job = state->job;
    for (size_t i = 0; i < source.count; i++)
        __builtin_prefetch(listed_row(job, source, i));
    for (size_t i = 0; i < source.count; i++)
        state->kernel->decode(job->format, listed_row(job, source, i), 1, room + i * state->width,
                              state->width);
}

static bool is_eligible(const struct search_state *state, const struct block_source *source,
                        uint32_t query, uint64_t position)
{
    const struct search_job *job = state->job;
    const uint64_t tags = job->tags ? SPAN(job->tags, position, job->row_count) : 0;
    return !(job->skip && !source->places && bitmap_get(job->skip, position)) &&
           tag_filter_passes(job->queries[query].filter, tags) &&
           !position_set_has(state->queries[query].exclude, position);
}

/* Past the floor's own position a tie loses, so a table of equal scores stays on the fast path. */
static float cutoff_for(const struct search_job *job, uint64_t floor, uint64_t first)
{
    const bool ties_lose = !job->ids && first > rank_key_position(floor);
    const float cutoff = score_of_key((uint32_t)(floor >> 32) + ties_lose, true);
    /* A cosine below -1 is yet to be clamped. */
    return job->metric == METRIC_COSINE && cutoff <= -1 ? -INFINITY : cutoff;
}

static void collect(const struct search_state *state, const struct loaded *loaded, uint32_t query,
                    const float *sums)
{
    const struct block_source *source = &loaded->source;
    struct query_state *own = &state->queries[query];
    const uint64_t floor = atomic_load_explicit(&own->floor, memory_order_relaxed);
    const bool cosine = state->job->metric == METRIC_COSINE;
    uint64_t reached = state->kernel->reaching(sums, loaded->factors, loaded->block.count,
                                               cutoff_for(state->job, floor, source->first));
    uint64_t keys[SEARCH_BLOCK];
    uint32_t count = 0;
    for (reached &= UINT64_MAX >> (64 - source->count); reached; reached &= reached - 1) {
        const unsigned i = (unsigned)__builtin_ctzll(reached);
        const uint64_t position = source->positions ? source->positions[i] : source->first + i;
        const float ordered_score = sums[i] * loaded->factors[i];
        const uint64_t key = rank_key(cosine ? cosine_clamp(ordered_score) : ordered_score,
                                      (uint32_t)position, true);
        if (!rank_key_is_below(key, floor, state->job->ids) &&
            is_eligible(state, source, query, position))
            keys[count++] = key;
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

float *search_block_room(const struct search_state *state, unsigned slot)
{
    const size_t floats = (size_t)state->block_rows * state->width;
    return memset(state->blocks + slot * floats, 0, floats * sizeof(float));
}

void search_block_score(const struct search_state *state, struct block_source source, float *room,
                        uint32_t first, uint32_t end)
{
    _Alignas(64) float sums[SEARCH_GROUP][SEARCH_BLOCK];
    struct loaded loaded = {.source = source, .block = block_in(state, room, source.count)};
    if (source.positions)
        load_listed(state, source, room);
    else
        load_range(state, &loaded, room);
    find_factors(state, &loaded, room);
    for (; first < end; first += SEARCH_GROUP) {
        const uint32_t count = (uint32_t)min_u64(end - first, SEARCH_GROUP);
        state->kernel->sums(&loaded.block, state->vectors + (size_t)first * state->width, count,
                            state->job->metric == METRIC_L2, sums);
        loaded.block.cold = false;
        for (uint32_t i = 0; i < count; i++)
            collect(state, &loaded, first + i, sums[i]);
    }
}
