#include "kernels/cpu/narrow/scan.h"

#include "kernels/cpu/narrow/narrow_kernel.h"
#include "kernels/cpu/narrow/survivors.h"
#include "kernels/cpu/search/search_block.h"

_Static_assert(NARROW_BLOCK_ROWS == SEARCH_BLOCK, "a block's survivors are the bits of one word");

enum {
    LONGEST_PAUSE = 31, /* in blocks */
    PREPARE_QUERIES = 16,
    LINE_BYTES = 64,
};

struct thread_state {
    _Alignas(64) struct survivors survivors;
    /* Where the copy rules out too little, it is left unread for ever longer pauses. */
    uint32_t next_pause;
    uint32_t pause_left;
};

struct narrow_scan {
    const struct search_state *state;
    const struct narrow_copy *copy;
    const struct narrow_kernel *kernel;
    uint64_t row_count; /* the job's rows that it takes on */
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
    struct narrow_scan *scan = scratch_carve(layout, 1, sizeof *scan);
    const struct narrow_scan parts = {
        .queries = scratch_carve(layout, state->vector_count, sizeof *parts.queries),
        .codes = scratch_carve(layout, state->vector_count, code_bytes(state->job)),
        .threads = scratch_carve(layout, threads, sizeof *parts.threads)};
    for (unsigned slot = 0; slot < threads; slot++) {
        struct thread_state own = {0};
        survivors_lay_out(&own.survivors, state, layout);
        if (scan)
            parts.threads[slot] = own;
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

/* Where the table has outgrown the copy, the caller's rows start at a block too. */
static uint64_t rows_in_copy(const struct search_job *job)
{
    if (!job->narrow || job->narrow->row_count <= job->first)
        return 0;
    const uint64_t rows = job->narrow->row_count - job->first;
    return rows < job->row_count ? rows - rows % NARROW_BLOCK_ROWS : job->row_count;
}

struct narrow_scan *narrow_scan_begin(const struct search_state *state, void *scratch,
                                      struct workers *workers)
{
    const struct search_job *job = state->job;
    if (rows_in_copy(job) == 0)
        return NULL;
    struct narrow_scan *scan =
        lay_out(&(struct scratch_layout){.base = scratch}, state, workers_count(workers));
    scan->state = state;
    scan->copy = job->narrow;
    scan->kernel = narrow_kernel_choose();
    scan->row_count = rows_in_copy(job);
    scan->slack = narrow_slack(search_roundings(state->kernel, state->width));
    workers_run(workers, state->vector_count, PREPARE_QUERIES, prepare_task, scan);
    return scan;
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
    float highest[SEARCH_BLOCK]; /* of the bounds of the present query's vectors so far */
    struct search_boost boost;   /* the one that `boosts` are of */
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

/* A query's vectors come in order, and the last one's bounds take in those of the others. False
 * for any but the last. */
static bool gather_bounds(const struct query_state *own, uint32_t vector, struct sifting *sifting,
                          float *bounds)
{
    if (vector > own->first_vector)
        for (size_t i = 0; i < SEARCH_BLOCK; i++)
            bounds[i] = narrow_larger(bounds[i], sifting->highest[i]);
    if (vector + 1 == own->first_vector + own->options.vector_count)
        return true;
    memcpy(sifting->highest, bounds, sizeof sifting->highest);
    return false;
}

/* False if the block is left to the caller. */
static bool sift_block(const struct narrow_scan *scan, struct survivors *survivors, uint64_t first,
                       uint32_t row_count, float *room)
{
    const struct search_state *state = scan->state;
    _Alignas(64) float bounds[NARROW_GROUP][NARROW_BLOCK_ROWS];
    struct sifting sifting;
    sifting.source = (struct block_source){.count = row_count, .first = first};
    sifting.present = present_rows(state->job, first, row_count);
    sifting.boost = (struct search_boost){0};
    if (!sifting.present)
        return true;
    struct narrow_block block;
    block.format = scan->copy->format;
    block.tiles = scan->copy->tiles + narrow_bytes(block.format, state->job->first + first);
    scan->kernel->find_terms(&block, scan->copy->centre, state->job->metric, scan->slack);
    for (uint32_t vector = 0; vector < state->vector_count; vector += NARROW_GROUP) {
        const uint32_t count = (uint32_t)min_u64(state->vector_count - vector, NARROW_GROUP);
        block.cold = vector == 0;
        scan->kernel->bounds(&block, scan->queries + vector, count, bounds);
        for (uint32_t i = 0; i < count; i++) {
            const uint32_t query = state->owners[vector + i];
            if (!gather_bounds(&state->queries[query], vector + i, &sifting, bounds[i]))
                continue;
            const uint64_t rows = survivors_of(state, query, &sifting, bounds[i]);
            if (rows && state->job->by_bounds)
                search_block_offer(state, sifting.source, query, bounds[i]);
            else if (rows)
                survivors_add(survivors, query, first, rows, bounds[i]);
        }
    }
    return state->job->by_bounds || survivors_end_block(survivors, first, room);
}

uint64_t narrow_scan_rows(struct narrow_scan *scan, uint64_t first, uint64_t end, float *room,
                          unsigned slot)
{
    struct thread_state *own = &scan->threads[slot];
    for (end = min_u64(end, scan->row_count); first < end;) {
        const uint32_t count = (uint32_t)min_u64(end - first, NARROW_BLOCK_ROWS);
        const bool pauses = own->pause_left > 0;
        if (!pauses && sift_block(scan, &own->survivors, first, count, room)) {
            own->next_pause = 0;
        } else {
            own->pause_left = pauses ? own->pause_left - 1 : own->next_pause;
            if (!pauses)
                own->next_pause = (uint32_t)min_u64(2 * own->next_pause + 1, LONGEST_PAUSE);
            own->survivors.read_count += count;
            search_range_score(scan->state, first, first + count, room);
        }
        first += count;
    }
    return first;
}

static void finish_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    const struct narrow_scan *scan = context;
    float *room = search_block_room(scan->state, slot);
    for (uint64_t i = begin; i < end; i++)
        survivors_finish(&scan->threads[i].survivors, room);
}

void narrow_scan_end(struct narrow_scan *scan, struct workers *workers)
{
    const struct search_job *job = scan->state->job;
    workers_run(workers, workers_count(workers), 1, finish_task, scan);
    job->narrow_counts->scanned += scan->row_count;
    for (unsigned slot = 0; slot < workers_count(workers); slot++)
        job->narrow_counts->survivors += scan->threads[slot].survivors.read_count;
}
