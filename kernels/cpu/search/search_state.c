#include "kernels/cpu/search/search_state.h"

#include "kernels/cpu/cpu.h"
#include "kernels/query.h"

enum {
    BLOCK_BYTES = 32768
};

static bool same_list(struct row_list a, struct row_list b)
{
    return a.numbers == b.numbers && a.count == b.count;
}

/* A list that the query before has too gets no room: it is sorted once. */
static struct position_set carve_set(struct scratch_layout *layout, struct row_list list,
                                     bool shared)
{
    return (struct position_set){shared ? NULL : scratch_carve(layout, 2 * list.count, 8), 0};
}

static struct search_options options_of(const struct search_job *job, uint32_t index)
{
    return job->options ? job->options[index] : (struct search_options){.vector_count = 1};
}

static struct grouping carve_grouping(struct scratch_layout *layout, const struct search_job *job,
                                      struct search_group group, uint32_t k)
{
    if (group.limit == 0)
        return (struct grouping){0};
    const uint64_t entries = id_map_size_for(k);
    struct grouping grouping = {.column = job->columns ? &job->columns[group.attribute] : NULL,
                                .limit = group.limit,
                                .floor_count = grouping_floor_count(k, group.limit)};
    grouping.counts =
        id_map_over(scratch_carve(layout, entries, sizeof(struct id_map_entry)), entries);
    grouping.floors = scratch_carve(layout, grouping.floor_count, sizeof *grouping.floors);
    return grouping;
}

/* It has room for search_allowed() to read past the end. */
static uint32_t *carve_bitmap(struct scratch_layout *layout, const struct search_job *job,
                              uint32_t index, const struct query_state *state)
{
    if (!state->options.where || job->by_candidates)
        return NULL;
    if (index > 0 && state->options.where == job->options[index - 1].where)
        return layout->base ? state[-1].allowed : NULL;
    return scratch_carve(layout, bitmap_words(job->row_count) + 2, sizeof(uint32_t));
}

static void carve_query(struct scratch_layout *layout, const struct search_job *job, uint32_t index,
                        struct query_state *state)
{
    const struct search_query *query = &job->queries[index];
    const uint64_t rows = job->by_candidates ? query->candidates.count : job->row_count;
    const uint32_t k = (uint32_t)max_u64(min_u64(query->k, rows), 1);
    state->best = collector_start(scratch_carve(layout, collector_capacity(k), 8), k, true);
    state->best.ids = job->ids;
    state->options = options_of(job, index);
    state->allowed = carve_bitmap(layout, job, index, state);
    state->grouping = carve_grouping(layout, job, state->options.group, k);
    if (job->ids || state->grouping.limit > 0)
        state->best.spare = scratch_carve(layout, collector_capacity(k), 8);
    state->exclude = carve_set(layout, query->exclude,
                               index > 0 && same_list(query->exclude, query[-1].exclude));
    state->candidates = carve_set(
        layout, query->candidates,
        !job->by_candidates || (index > 0 && same_list(query->candidates, query[-1].candidates)));
}

size_t search_state_layout(struct search_state *state, unsigned threads, bool place)
{
    const struct search_job *job = state->job;
    struct scratch_layout layout = {place ? job->scratch : NULL, 0};
    state->width = (uint32_t)round_up(job->format.dim, SEARCH_LANES);
    const uint64_t fitting = BLOCK_BYTES / sizeof(float) / state->width / SEARCH_LANES;
    state->block_rows = (uint32_t)min_u64(max_u64(fitting, 1) * SEARCH_LANES, SEARCH_BLOCK);
    state->queries = scratch_carve(&layout, job->query_count, sizeof *state->queries);
    state->blocks = scratch_carve(&layout, (uint64_t)threads * state->block_rows * state->width, 4);
    struct query_state unplaced;
    for (uint32_t i = 0; i < job->query_count; i++) {
        struct query_state *own = place ? &state->queries[i] : &unplaced;
        carve_query(&layout, job, i, own);
        own->first_vector = state->vector_count;
        state->vector_count += own->options.vector_count;
        state->has_bitmaps |= own->allowed != NULL;
    }
    state->vectors =
        scratch_carve(&layout, (uint64_t)state->vector_count * state->width, sizeof(float));
    state->owners = scratch_carve(&layout, state->vector_count, sizeof *state->owners);
    return layout.bytes;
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

void search_state_cut(struct search_state *state, uint64_t piece_rows)
{
    state->piece_rows = piece_rows;
    state->pieces = divide_up(state->job->row_count, piece_rows);
    state->piece_step = state->pieces * 618 / 1000 + 1;
    while (common_divisor(state->piece_step, state->pieces) != 1)
        state->piece_step++;
}

static double norm_of(const float *values, uint32_t count)
{
    double square = 0;
    for (uint32_t i = 0; i < count; i++)
        square += (double)values[i] * values[i];
    return sqrt(square);
}

void search_normalise(float *values, uint32_t count)
{
    const double norm = norm_of(values, count);
    const double factor = norm == 0 ? 0 : 1 / norm;
    for (uint32_t i = 0; i < count; i++)
        values[i] = (float)(values[i] * factor);
}

static void prepare_vector(const struct search_state *state, uint32_t query, uint64_t nth)
{
    const struct search_job *job = state->job;
    const uint64_t index = state->queries[query].first_vector + nth;
    float *vector = state->vectors + index * state->width;
    state->owners[index] = query;
    memset(vector, 0, state->width * sizeof *vector);
    const float *given = job->queries[query].vector + nth * job->format.dim;
    for (uint32_t i = 0; i < job->format.dim; i++)
        vector[i] = query_round(job->format.type, given[i]);
    if (job->norms)
        job->norms[index] = norm_of(vector, job->format.dim);
    if (job->metric == METRIC_COSINE)
        search_normalise(vector, job->format.dim);
}

/* Each number is read once, since a client may rewrite a shared list meanwhile. */
static void prepare_set(const struct search_job *job, struct row_list list,
                        struct position_set *set)
{
    if (!set->positions)
        return;
    const volatile int64_t *numbers = list.numbers;
    uint32_t count = 0;
    for (uint64_t i = 0; i < list.count; i++) {
        const uint64_t position = (uint64_t)numbers[i] - job->first;
        if (position < job->row_count)
            set->positions[count++] = position;
    }
    keys_sort(set->positions, count, set->positions + list.count);
    for (uint32_t i = 0; i < count; i++)
        if (i == 0 || set->positions[i] != set->positions[set->count - 1])
            set->positions[set->count++] = set->positions[i];
}

bool position_set_has(struct position_set set, uint64_t position)
{
    if (set.count == 0)
        return false;
    const uint64_t *first = set.positions;
    for (uint32_t count = set.count; count > 1; count -= count / 2)
        first += first[count / 2] >= position ? count / 2 : 0;
    return *first == position;
}

void search_state_prepare(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct search_state *state = context;
    const struct search_job *job = state->job;
    for (uint64_t i = begin; i < end; i++) {
        const struct search_query *query = &job->queries[i];
        struct query_state *own = &state->queries[i];
        for (uint32_t nth = 0; nth < own->options.vector_count; nth++)
            prepare_vector(state, (uint32_t)i, nth);
        for (uint64_t at = 0; at < own->grouping.floor_count; at++)
            atomic_init(&own->grouping.floors[at], 0);
        atomic_init(&own->allowed_count, 0);
        prepare_set(job, query->exclude, &own->exclude);
        prepare_set(job, query->candidates, &own->candidates);
        own->best.floor = max_u64(
            (uint64_t)score_key(query->threshold, job->metric != METRIC_L2) << 32, RANK_KEY_WORST);
        atomic_init(&own->floor, own->best.floor);
        pthread_mutex_init(&own->lock, NULL);
    }
}

void search_state_share_lists(struct search_state *state)
{
    for (uint32_t i = 1; i < state->job->query_count; i++) {
        struct query_state *own = &state->queries[i];
        if (!own->exclude.positions)
            own->exclude = own[-1].exclude;
        if (!own->candidates.positions)
            own->candidates = own[-1].candidates;
    }
}

void search_state_finish(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct search_state *state = context;
    const struct search_job *job = state->job;
    const bool largest = job->metric != METRIC_L2;
    for (uint64_t i = begin; i < end; i++) {
        const struct search_query *query = &job->queries[i];
        struct collector *best = &state->queries[i].best;
        pthread_mutex_destroy(&state->queries[i].lock);
        if (state->queries[i].grouping.limit > 0)
            grouping_trim(&state->queries[i].grouping, best);
        else
            collector_finish(best, true);
        for (uint32_t place = 0; place < query->k; place++) {
            const bool used = place < best->count;
            const uint64_t key = used ? best->keys[place] : RANK_KEY_WORST;
            query->numbers[place] = used ? (int64_t)(job->first + rank_key_position(key)) : -1;
            query->scores[place] = rank_key_score(key, largest);
        }
        *query->count = (int32_t)best->count;
    }
}
