#include "kernels/cpu/narrow/scan.h"

#include "common/rows/row_kernels.h"
#include "kernels/cpu/narrow/narrow_kernel.h"
#include "kernels/cpu/search/search_block.h"

_Static_assert(NARROW_BLOCK_ROWS == SEARCH_BLOCK, "a block's survivors are the bits of one word");

enum {
    FETCH_COST = 16,    /* of a true row, in the time of scoring it for one more query */
    CROWDED_ROWS = 48,  /* survivors, for which their block is better read whole */
    LONGEST_PAUSE = 31, /* in blocks */
    PREPARE_QUERIES = 16,
    LINE_BYTES = 64,
};

/* Rows that are to be scored for one query. */
struct own_list {
    uint64_t positions[SEARCH_LANES];
    uint32_t count;
};

struct thread_state {
    _Alignas(64) uint64_t shared[SEARCH_BLOCK]; /* rows that are to be scored for all queries */
    uint32_t shared_count;
    struct own_list *lists;
    uint64_t *survivors; /* of the present block, for each query */
    /* Where the copy rules out too little, it is left unread for ever longer pauses. */
    uint32_t next_pause;
    uint32_t pause_left;
    uint64_t survivor_count;
};

struct narrow_scan {
    const struct search_state *state;
    const struct narrow_copy *copy;
    const struct narrow_kernel *kernel;
    uint64_t row_count; /* the job's rows that are in the copy */
    float slack;
    struct narrow_query *queries; /* one for each vector */
    int8_t *codes;
    struct thread_state *threads;
};

static size_t code_bytes(const struct search_job *job)
{
    return round_up(job->format.dim, LINE_BYTES);
}

static struct narrow_scan *lay_out(struct scratch_layout *layout, const struct search_state *state,
                                   unsigned threads)
{
    const uint64_t count = state->job->query_count;
    struct narrow_scan *scan = scratch_carve(layout, 1, sizeof *scan);
    const struct narrow_scan parts = {
        .queries = scratch_carve(layout, state->vector_count, sizeof *parts.queries),
        .codes = scratch_carve(layout, state->vector_count, code_bytes(state->job)),
        .threads = scratch_carve(layout, threads, sizeof *parts.threads)};
    for (unsigned slot = 0; slot < threads; slot++) {
        struct own_list *lists = scratch_carve(layout, count, sizeof *lists);
        uint64_t *survivors = scratch_carve(layout, count, sizeof *survivors);
        for (uint64_t i = 0; scan && i < count; i++)
            lists[i].count = 0;
        if (scan)
            parts.threads[slot] = (struct thread_state){.lists = lists, .survivors = survivors};
    }
    if (scan)
        *scan = parts;
    return scan;
}

size_t narrow_scan_bytes(const struct search_state *state, unsigned threads)
{
    struct scratch_layout layout = {0};
    if (state->job->narrow)
        lay_out(&layout, state, threads);
    return layout.bytes;
}

static void prepare_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct narrow_scan *scan = context;
    const struct search_state *state = scan->state;
    const struct narrow_format format = scan->copy->format;
    for (uint64_t i = begin; i < end; i++) {
        struct narrow_query *query = &scan->queries[i];
        *query = (struct narrow_query){.codes = scan->codes + i * code_bytes(state->job)};
        query->terms = narrow_query_terms(
            scan->copy, state->vectors + i * state->width, state->job->metric, scan->slack,
            format.bits == 4 ? INT8_MAX : scan->kernel->largest_code, query->codes);
        for (uint32_t column = 0; column < format.dim; column++)
            query->start -= query->codes[column] * (1 << (format.bits - 1));
    }
}

struct narrow_scan *narrow_scan_begin(const struct search_state *state, void *scratch,
                                      struct workers *workers)
{
    const struct search_job *job = state->job;
    if (!job->narrow || job->narrow->row_count <= job->first)
        return NULL;
    struct narrow_scan *scan =
        lay_out(&(struct scratch_layout){.base = scratch}, state, workers_count(workers));
    scan->state = state;
    scan->copy = job->narrow;
    scan->kernel = narrow_kernel_choose();
    scan->row_count = min_u64(job->narrow->row_count - job->first, job->row_count);
    scan->slack = narrow_slack(search_roundings(state->kernel, state->width));
    workers_run(workers, state->vector_count, PREPARE_QUERIES, prepare_task, scan);
    return scan;
}

static void score_list(const struct search_state *state, const uint64_t *positions, uint32_t *count,
                       float *room, uint32_t first_query, uint32_t end_query)
{
    struct block_source source = {.count = *count, .first = UINT64_MAX, .positions = positions};
    for (uint32_t i = 0; i < *count; i++)
        source.first = min_u64(source.first, positions[i]);
    if (*count > 0)
        search_block_score(state, source, room, first_query, end_query);
    *count = 0;
}

/* Takes the lowest of the rows, and starts to load it. */
static uint64_t take_row(const struct search_job *job, uint64_t first, uint64_t *rows)
{
    const uint64_t position = first + (unsigned)__builtin_ctzll(*rows);
    *rows &= *rows - 1;
    row_prefetch(job->rows + position * job->format.stride, job->format.stride);
    return position;
}

static void queue_for_all(const struct search_state *state, struct thread_state *own,
                          uint64_t first, uint64_t rows, float *room)
{
    while (rows) {
        if (own->shared_count == state->block_rows)
            score_list(state, own->shared, &own->shared_count, room, 0, state->job->query_count);
        own->shared[own->shared_count++] = take_row(state->job, first, &rows);
    }
}

static void queue_for_each(const struct search_state *state, struct thread_state *own,
                           uint64_t first, float *room)
{
    for (uint32_t query = 0; query < state->job->query_count; query++) {
        struct own_list *list = &own->lists[query];
        for (uint64_t rows = own->survivors[query]; rows;) {
            if (list->count == SEARCH_LANES)
                score_list(state, list->positions, &list->count, room, query, query + 1);
            list->positions[list->count++] = take_row(state->job, first, &rows);
        }
    }
}

/* Those of the block's rows that the job has, and does not skip. */
static uint64_t present_rows(const struct search_job *job, uint64_t first, uint32_t count)
{
    uint64_t skipped = job->skip ? job->skip[first / 32] : 0;
    if (job->skip && count > 32)
        skipped |= (uint64_t)job->skip[first / 32 + 1] << 32;
    return UINT64_MAX >> (SEARCH_BLOCK - count) & ~skipped;
}

/* The block that is being sifted. */
struct sifting {
    struct block_source source;
    uint64_t present;
    struct search_boost boost; /* the one that `boosts` are of */
    float boosts[SEARCH_BLOCK];
};

/* Rounding keeps the order of two sums that have an addend in common. Opposite infinities say
 * nothing of the score. */
static void add_boosts(const struct search_job *job, struct search_boost boost,
                       struct sifting *sifting, float *bounds)
{
    if (boost.weight != sifting->boost.weight || boost.attribute != sifting->boost.attribute) {
        memset(sifting->boosts, 0, sizeof sifting->boosts);
        search_block_boosts(job, boost, &sifting->source, sifting->boosts);
        sifting->boost = boost;
    }
    for (size_t i = 0; i < SEARCH_BLOCK; i++) {
        const float sum = bounds[i] + sifting->boosts[i];
        bounds[i] = isnan(sum) ? INFINITY : sum;
    }
}

/* The one place where bounds meet a floor. Rows that the query may not have go here too, since its
 * floor says nothing of them, and many would survive. */
static uint64_t survivors_of(const struct search_state *state, uint32_t query,
                             struct sifting *sifting, float *bounds)
{
    const struct search_job *job = state->job;
    const struct query_state *own = &state->queries[query];
    const uint64_t first = sifting->source.first;
    const uint64_t floor = atomic_load_explicit(&own->floor, memory_order_relaxed);
    if (own->options.boost.weight != 0)
        add_boosts(job, own->options.boost, sifting, bounds);
    uint64_t rows = sifting->present & search_allowed(own, first) &
                    state->kernel->reaching(bounds, search_ones, SEARCH_BLOCK,
                                            score_of_key((uint32_t)(floor >> 32), true));
    for (uint64_t left = job->tags ? rows : 0; left; left &= left - 1) {
        const unsigned i = (unsigned)__builtin_ctzll(left);
        if (!tag_filter_passes(job->queries[query].filter, job->tags[first + i]))
            rows &= ~(UINT64_C(1) << i);
    }
    return rows;
}

/* A row survives for a query if it does for any of its vectors. */
static void find_survivors(const struct narrow_scan *scan, uint64_t first, uint32_t row_count,
                           uint64_t present, uint64_t *survivors)
{
    const struct search_state *state = scan->state;
    _Alignas(64) float bounds[NARROW_GROUP][NARROW_BLOCK_ROWS];
    struct sifting sifting;
    sifting.source = (struct block_source){.count = row_count, .first = first};
    sifting.present = present;
    sifting.boost = (struct search_boost){0};
    struct narrow_block block;
    block.format = scan->copy->format;
    block.tiles = scan->copy->tiles + narrow_bytes(block.format, state->job->first + first);
    scan->kernel->find_terms(&block, scan->copy->centre, state->job->metric, scan->slack);
    memset(survivors, 0, state->job->query_count * sizeof *survivors);
    for (uint32_t vector = 0; vector < state->vector_count; vector += NARROW_GROUP) {
        const uint32_t count = (uint32_t)min_u64(state->vector_count - vector, NARROW_GROUP);
        block.cold = vector == 0;
        scan->kernel->bounds(&block, scan->queries + vector, count, bounds);
        for (uint32_t i = 0; i < count; i++) {
            const uint32_t query = state->owners[vector + i];
            survivors[query] |= survivors_of(state, query, &sifting, bounds[i]);
        }
    }
}

/* Rows that many queries want, such as copies of a default vector, are read once for all. False if
 * nearly all of the block is like that, and then it is left to the caller. */
static bool sift_block(const struct narrow_scan *scan, struct thread_state *own, uint64_t first,
                       uint32_t count, float *room)
{
    const struct search_state *state = scan->state;
    const uint32_t queries = state->job->query_count;
    const uint64_t present = present_rows(state->job, first, count);
    if (!present)
        return true;
    find_survivors(scan, first, count, present, own->survivors);
    uint64_t wanted = 0;
    uint64_t pairs = 0;
    for (uint32_t query = 0; query < queries; query++) {
        wanted |= own->survivors[query];
        if (own->survivors[query])
            pairs += (unsigned)__builtin_popcountll(own->survivors[query]);
    }
    const uint64_t rows = wanted ? (unsigned)__builtin_popcountll(wanted) : 0;
    const bool shares = pairs * (FETCH_COST + 1) >= rows * (FETCH_COST + queries);
    if (shares && rows >= CROWDED_ROWS)
        return false;
    own->survivor_count += shares ? rows : pairs;
    if (shares)
        queue_for_all(state, own, first, wanted, room);
    else
        queue_for_each(state, own, first, room);
    return true;
}

uint64_t narrow_scan_rows(struct narrow_scan *scan, uint64_t first, uint64_t end, float *room,
                          unsigned slot)
{
    struct thread_state *own = &scan->threads[slot];
    for (end = min_u64(end, scan->row_count); first < end;) {
        const uint32_t count = (uint32_t)min_u64(end - first, NARROW_BLOCK_ROWS);
        const bool pauses = own->pause_left > 0;
        if (!pauses && sift_block(scan, own, first, count, room)) {
            own->next_pause = 0;
        } else {
            own->pause_left = pauses ? own->pause_left - 1 : own->next_pause;
            if (!pauses)
                own->next_pause = (uint32_t)min_u64(2 * own->next_pause + 1, LONGEST_PAUSE);
            own->survivor_count += count;
            search_range_score(scan->state, first, first + count, room);
        }
        first += count;
    }
    return first;
}

static void finish_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    const struct narrow_scan *scan = context;
    const struct search_state *state = scan->state;
    float *room = search_block_room(state, slot);
    for (struct thread_state *own = scan->threads + begin; own < scan->threads + end; own++) {
        score_list(state, own->shared, &own->shared_count, room, 0, state->job->query_count);
        for (uint32_t query = 0; query < state->job->query_count; query++)
            score_list(state, own->lists[query].positions, &own->lists[query].count, room, query,
                       query + 1);
    }
}

void narrow_scan_end(struct narrow_scan *scan, struct workers *workers)
{
    const struct search_job *job = scan->state->job;
    workers_run(workers, workers_count(workers), 1, finish_task, scan);
    job->narrow_counts->scanned += scan->row_count;
    for (unsigned slot = 0; slot < workers_count(workers); slot++)
        job->narrow_counts->survivors += scan->threads[slot].survivor_count;
}
