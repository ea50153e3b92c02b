#include "kernels/cpu/search/search_block.h"

#include "common/rows/row_kernels.h"
#include "kernels/span.h"

struct loaded {
    struct block_source source;
    struct search_block block;   /* with the rows that pad it */
    float factors[SEARCH_BLOCK]; /* from a sum to an ordered score */
    float best[SEARCH_BLOCK];    /* the best sums of the present query's vectors so far */
    struct search_boost boost;   /* the one that `boosts` are of */
    float boosts[SEARCH_BLOCK];
};

#define ONES_8 1, 1, 1, 1, 1, 1, 1, 1
const float search_ones[SEARCH_BLOCK] = {ONES_8, ONES_8, ONES_8, ONES_8,
                                         ONES_8, ONES_8, ONES_8, ONES_8};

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
        row_prefetch(listed_row(job, source, i), job->format.stride);
    for (size_t i = 0; i < source.count; i++)
        state->kernel->decode(job->format, listed_row(job, source, i), 1, room + i * state->width,
                              state->width);
}

static void load(const struct search_state *state, struct loaded *loaded, float *room)
{
    loaded->block = block_in(state, room, loaded->source.count);
    if (loaded->source.positions)
        load_listed(state, loaded->source, room);
    else
        load_range(state, loaded, room);
    find_factors(state, loaded, room);
}

static bool passes_where(const struct search_state *state, const struct block_source *source,
                         const struct query_state *own, uint64_t position)
{
    if (own->allowed && !source->places)
        return bitmap_get(own->allowed, position);
    return !own->options.where || where_passes(own->options.where, state->job->columns, position);
}

static bool is_eligible(const struct search_state *state, const struct block_source *source,
                        uint32_t query, uint64_t key)
{
    const struct search_job *job = state->job;
    const struct query_state *own = &state->queries[query];
    const uint64_t position = rank_key_position(key);
    const uint64_t tags = job->tags ? SPAN(job->tags, position, job->row_count) : 0;
    return !(own->grouping.limit > 0 && grouping_turns_away(&own->grouping, key, job->ids)) &&
           !(job->skip && !source->places && bitmap_get(job->skip, position)) &&
           tag_filter_passes(job->queries[query].filter, tags) &&
           passes_where(state, source, own, position) && !position_set_has(own->exclude, position);
}

/* Past the floor's own position a tie loses, so a table of equal scores stays on the fast path. */
static float cutoff_for(const struct search_job *job, uint64_t floor, uint64_t first, bool clamps)
{
    const bool ties_lose = !job->ids && first > rank_key_position(floor);
    const float cutoff = score_of_key((uint32_t)(floor >> 32) + ties_lose, true);
    /* A cosine below -1 is yet to be clamped. */
    return clamps && cutoff <= -1 ? -INFINITY : cutoff;
}

/* A bit for each of the block's rows, unless its bitmap says that the query has no use for it. */
static uint64_t rows_wanted(const struct query_state *own, const struct block_source *source)
{
    const uint64_t all = UINT64_MAX >> (64 - source->count);
    return source->positions ? all : all & search_allowed(own, source->first);
}

static void add_keys(struct query_state *own, const uint64_t *keys, uint32_t count)
{
    pthread_mutex_lock(&own->lock);
    const uint64_t floor = own->best.floor;
    for (uint32_t i = 0; i < count; i++) {
        if (own->grouping.limit > 0)
            grouping_add(&own->grouping, &own->best, keys[i]);
        else
            collector_add_key(&own->best, keys[i]);
    }
    if (own->best.floor != floor)
        atomic_store_explicit(&own->floor, own->best.floor, memory_order_relaxed);
    pthread_mutex_unlock(&own->lock);
}

void search_floor_tighten(struct query_state *own)
{
    pthread_mutex_lock(&own->lock);
    if (own->grouping.limit == 0 && own->best.count > own->best.k + own->best.k / 8) {
        collector_trim(&own->best);
        atomic_store_explicit(&own->floor, own->best.floor, memory_order_relaxed);
    }
    pthread_mutex_unlock(&own->lock);
}

/* A row's ordered score is its sum times its factor, which `clamps` keeps from -1 to 1. */
static void collect(const struct search_state *state, const struct loaded *loaded, uint32_t query,
                    const float *sums, const float *factors, bool clamps)
{
    const struct block_source *source = &loaded->source;
    struct query_state *own = &state->queries[query];
    const uint64_t floor = atomic_load_explicit(&own->floor, memory_order_relaxed);
    uint64_t reached = state->kernel->reaching(
        sums, factors, loaded->block.count, cutoff_for(state->job, floor, source->first, clamps));
    uint64_t keys[SEARCH_BLOCK];
    uint32_t count = 0;
    for (reached &= rows_wanted(own, source); reached; reached &= reached - 1) {
        const unsigned i = (unsigned)__builtin_ctzll(reached);
        const uint64_t position = source->positions ? source->positions[i] : source->first + i;
        const float ordered_score = sums[i] * factors[i];
        const uint64_t key = rank_key(clamps ? cosine_clamp(ordered_score) : ordered_score,
                                      (uint32_t)position, true);
        if (!rank_key_is_below(key, floor, state->job->ids) &&
            is_eligible(state, source, query, key))
            keys[count++] = key;
    }
    if (count > 0)
        add_keys(own, keys, count);
}

void search_block_offer(const struct search_state *state, struct block_source source,
                        uint32_t query, const float *bounds)
{
    struct loaded loaded;
    loaded.source = source;
    loaded.block.count = SEARCH_BLOCK;
    collect(state, &loaded, query, bounds, search_ones, false);
}

void search_block_boosts(const struct search_job *job, struct search_boost boost,
                         const struct block_source *source, float *boosts)
{
    const struct value_column column = job->columns[boost.attribute];
    const double weight = job->metric == METRIC_L2 ? -boost.weight : boost.weight;
    const uint64_t count = source->count;
    if (source->positions)
        for (uint64_t i = 0; i < count; i++)
            boosts[i] = (float)(weight * value_number(&column, source->positions[i]));
    else
        for (uint64_t i = 0; i < count; i++)
            boosts[i] = (float)(weight * value_number(&column, source->first + i));
}

static void collect_boosted(const struct search_state *state, struct loaded *loaded, uint32_t query,
                            const float *sums)
{
    const struct search_boost boost = state->queries[query].options.boost;
    const uint32_t count = loaded->block.count;
    if (boost.weight != loaded->boost.weight || boost.attribute != loaded->boost.attribute) {
        search_block_boosts(state->job, boost, &loaded->source, loaded->boosts);
        for (uint32_t i = loaded->source.count; i < count; i++)
            loaded->boosts[i] = 0;
        loaded->boost = boost;
    }
    float scores[SEARCH_BLOCK];
    if (state->job->metric == METRIC_COSINE)
        for (uint32_t i = 0; i < count; i++)
            scores[i] = cosine_clamp(sums[i] * loaded->factors[i]) + loaded->boosts[i];
    else
        for (uint32_t i = 0; i < count; i++)
            scores[i] = sums[i] * loaded->factors[i] + loaded->boosts[i];
    collect(state, loaded, query, scores, search_ones, false);
}

/* A NaN gives way to any other sum. */
static void keep_best(const struct search_job *job, struct loaded *loaded, const float *sums)
{
    const float sign = job->metric == METRIC_L2 ? -1 : 1;
    const uint32_t count = loaded->block.count;
    for (uint32_t i = 0; i < count; i++) {
        const float best = loaded->best[i];
        const bool is_better = (sums[i] * sign > best * sign) | (isnan(best) != 0);
        loaded->best[i] = is_better ? sums[i] : best;
    }
}

/* A query's vectors come in order, and the last one collects for all. */
static void take_sums(const struct search_state *state, struct loaded *loaded, uint32_t vector,
                      const float *sums)
{
    const uint32_t query = state->owners[vector];
    const struct query_state *own = &state->queries[query];
    if (own->options.vector_count > 1) {
        if (vector == own->first_vector)
            memcpy(loaded->best, sums, loaded->block.count * sizeof *sums);
        else
            keep_best(state->job, loaded, sums);
        if (vector + 1 < own->first_vector + own->options.vector_count)
            return;
        sums = loaded->best;
    }
    if (own->options.boost.weight != 0)
        collect_boosted(state, loaded, query, sums);
    else
        collect(state, loaded, query, sums, loaded->factors, state->job->metric == METRIC_COSINE);
}

/* A bit for each of these vectors whose query has a use for the block. */
static unsigned vectors_wanted(const struct search_state *state, const struct block_source *source,
                               uint32_t first, uint32_t count)
{
    if (!state->has_bitmaps)
        return (1U << count) - 1;
    unsigned wanted = 0;
    for (uint32_t i = 0; i < count; i++)
        wanted |= (unsigned)(rows_wanted(&state->queries[state->owners[first + i]], source) != 0)
                  << i;
    return wanted;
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
    struct loaded loaded;
    loaded.source = source;
    loaded.block.rows = NULL;
    loaded.boost = (struct search_boost){0};
    const struct query_state *last = &state->queries[end - 1];
    const uint32_t end_vector = last->first_vector + last->options.vector_count;
    for (uint32_t vector = state->queries[first].first_vector; vector < end_vector;
         vector += SEARCH_GROUP) {
        const uint32_t count = (uint32_t)min_u64(end_vector - vector, SEARCH_GROUP);
        const unsigned wanted = vectors_wanted(state, &source, vector, count);
        if (wanted == 0)
            continue;
        if (!loaded.block.rows)
            load(state, &loaded, room);
        state->kernel->sums(&loaded.block, state->vectors + (size_t)vector * state->width, count,
                            state->job->metric == METRIC_L2, sums);
        loaded.block.cold = false;
        for (uint32_t i = 0; i < count; i++)
            if (wanted >> i & 1)
                take_sums(state, &loaded, vector + i, sums[i]);
    }
}

void search_range_score(const struct search_state *state, uint64_t first, uint64_t end, float *room)
{
    for (struct block_source source = {.first = first}; source.first < end;
         source.first += state->block_rows) {
        source.count = (uint32_t)min_u64(end - source.first, state->block_rows);
        search_block_score(state, source, room, 0, state->job->query_count);
    }
}
