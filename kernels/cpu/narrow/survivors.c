#include "kernels/cpu/narrow/survivors.h"

#include "common/rows/row_kernels.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/search/search_block.h"

enum {
    FETCH_COST = 16,   /* of a true row, in the time of scoring it for one more query */
    CROWDED_ROWS = 48, /* for which a block is better read whole */
    THREAD_KEYS = 32768,
    LEAST_LIMIT = 128,
    MOST_LIMIT = 8192,
    FIRST_SHARE = 8, /* of a list, that is scored before the floor is looked at again */
};

void survivors_lay_out(struct survivors *self, const struct search_state *state,
                       struct scratch_layout *layout)
{
    const uint64_t queries = state->job->query_count;
    const uint64_t limit =
        min_u64(max_u64(THREAD_KEYS / max_u64(queries, 1), LEAST_LIMIT), MOST_LIMIT);
    *self = (struct survivors){.state = state, .most_limit = (uint32_t)limit};
    self->lists = scratch_carve(layout, queries, sizeof *self->lists);
    self->wanting = scratch_carve(layout, queries, sizeof *self->wanting);
    uint64_t *keys = scratch_carve(layout, queries * (limit + SEARCH_BLOCK), sizeof *keys);
    for (uint64_t i = 0; self->lists && i < queries; i++)
        self->lists[i] =
            (struct survivor_list){.keys = keys + i * (limit + SEARCH_BLOCK), .limit = LEAST_LIMIT};
}

static void score_positions(struct survivors *self, const uint64_t *positions, uint32_t count,
                            float *room, uint32_t first_query, uint32_t end_query)
{
    struct block_source source = {.count = count, .first = UINT64_MAX, .positions = positions};
    for (uint32_t i = 0; i < count; i++)
        source.first = min_u64(source.first, positions[i]);
    if (count > 0)
        search_block_score(self->state, source, room, first_query, end_query);
    self->read_count += count;
}

static void score_keys(struct survivors *self, uint32_t query, const uint64_t *keys, uint32_t count,
                       float *room)
{
    uint64_t positions[SEARCH_BLOCK];
    for (uint32_t at = 0, taken = 0; at < count; at++) {
        positions[taken++] = rank_key_position(keys[at]);
        if (taken < self->state->block_rows && at + 1 < count)
            continue;
        score_positions(self, positions, taken, room, query, query + 1);
        taken = 0;
    }
}

/* Keeps those from `first` on that reach the floor. */
static void drop_below_floor(struct survivor_list *list, uint32_t first,
                             const struct query_state *own)
{
    const uint64_t floor = atomic_load_explicit(&own->floor, memory_order_relaxed);
    uint32_t kept = 0;
    for (uint32_t i = first; i < list->count; i++) {
        const uint64_t key = list->keys[i];
        list->keys[kept] = key;
        kept += key >> 32 >= floor >> 32;
    }
    list->count = kept;
}

/* Scores ever larger parts of a list, from the highest bound down, until so many are left. */
static void shorten(struct survivors *self, uint32_t query, uint32_t left, float *room)
{
    struct survivor_list *list = &self->lists[query];
    struct query_state *own = &self->state->queries[query];
    drop_below_floor(list, 0, own);
    for (uint64_t part = max_u64(list->count / FIRST_SHARE, SEARCH_LANES); list->count > left;
         part *= 2) {
        const uint32_t count = (uint32_t)min_u64(part, list->count);
        if (count < list->count)
            keys_select(list->keys, list->count, count);
        score_keys(self, query, list->keys, count, room);
        search_floor_tighten(own);
        drop_below_floor(list, count, own);
    }
}

void survivors_add(struct survivors *self, uint32_t query, uint64_t first, uint64_t rows,
                   const float *bounds)
{
    struct survivor_list *list = &self->lists[query];
    self->wanting[self->wanting_count++] = query;
    self->wanted |= rows;
    for (list->settled = list->count; rows; rows &= rows - 1) {
        const unsigned i = (unsigned)__builtin_ctzll(rows);
        list->keys[list->count++] = rank_key(bounds[i], (uint32_t)(first + i), true);
        self->pairs++;
    }
}

static void score_shared(struct survivors *self, float *room)
{
    score_positions(self, self->shared, self->shared_count, room, 0, self->state->job->query_count);
    self->shared_count = 0;
}

static void share(struct survivors *self, uint64_t first, float *room)
{
    const struct search_job *job = self->state->job;
    for (uint64_t rows = self->wanted; rows; rows &= rows - 1) {
        const uint64_t position = first + (unsigned)__builtin_ctzll(rows);
        if (self->shared_count == self->state->block_rows)
            score_shared(self, room);
        row_prefetch(job->rows + position * job->format.stride, job->format.stride);
        self->shared[self->shared_count++] = position;
    }
}

bool survivors_end_block(struct survivors *self, uint64_t first, float *room)
{
    if (!self->wanted)
        return true;
    const uint32_t queries = self->state->job->query_count;
    const uint32_t rows = (uint32_t)__builtin_popcountll(self->wanted);
    const bool pays = self->pairs * (FETCH_COST + 1) >= rows * (FETCH_COST + queries);
    const bool crowded = pays && rows >= CROWDED_ROWS;
    const bool shares = pays && !crowded && self->pairs >= 2 * rows;
    for (uint32_t i = 0; i < self->wanting_count; i++) {
        struct survivor_list *list = &self->lists[self->wanting[i]];
        if (crowded || shares) {
            list->count = list->settled;
        } else if (list->count > list->limit) {
            shorten(self, self->wanting[i], list->limit / 2, room);
            list->limit = (uint32_t)min_u64(list->limit + list->limit / 2, self->most_limit);
        }
    }
    if (shares)
        share(self, first, room);
    self->wanted = self->wanting_count = self->pairs = 0;
    return !crowded;
}

void survivors_finish(struct survivors *self, float *room)
{
    score_shared(self, room);
    for (uint32_t query = 0; query < self->state->job->query_count; query++)
        shorten(self, query, 0, room);
}
