#include "daemon/engine/search/topk/topk_ties.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/engine/search/ranked.h"

enum {
    MOST_MARKS = 4096,
    FIRST_WINDOW_TIES = 1024, /* that a window has places for, beside k */
    GROWTH = 8,
    JOB_PLACES = 1 << 20,
    PIECE_WORDS = 2048,
};

/* A query that lacks ties. */
struct open_query {
    const struct search_query *query;
    float score;     /* of the run */
    int64_t next_id; /* it has every tie below this one */
    uint64_t likely_ties;
};

struct settling {
    struct lane *lane;
    const struct search_job *job;
    struct status *status;
    struct lease lease;
    struct open_query *open;
    uint32_t open_count;
    uint64_t window_ties;

    /* A sorted sample of the ids cuts them into `mark_count` parts. A window is some of those. */
    int64_t *marks;
    uint32_t mark_count;
    int64_t lowest_id;
    int64_t highest_id;
    uint32_t *skip;        /* the job's own, on the host */
    uint32_t *staged_skip; /* that and the rows outside the window */
    uint32_t *window_skip; /* the same on the device; NULL while the window has all ids */
};

static uint32_t wanted_of(const struct search_query *query)
{
    return query->k - TIES_SPARE_PLACES;
}

static bool cuts_a_run(const struct search_query *query)
{
    return (uint32_t)*query->count == query->k &&
           query->scores[wanted_of(query) - 1] == query->scores[query->k - 1];
}

static void *take(struct settling *self, enum memory_kind kind, uint64_t bytes)
{
    return lease_take(&self->lease, kind, bytes, self->status);
}

/* Each query keeps only the rows that are better than its run. */
static enum status_code open_queries(struct settling *self, uint32_t count)
{
    self->open = take(self, MEMORY_PINNED, count * sizeof *self->open);
    if (!self->open)
        return self->status->code;
    for (uint32_t i = 0; i < self->job->query_count; i++) {
        const struct search_query *query = &self->job->queries[i];
        if (!cuts_a_run(query))
            continue;
        const float score = query->scores[query->k - 1];
        const uint64_t rows_seen = (uint64_t)query->numbers[query->k - 1] - self->job->first + 1;
        while (*query->count > 0 && query->scores[*query->count - 1] == score)
            --*query->count;
        const uint64_t ties = query->k - (uint64_t)*query->count;
        self->open[self->open_count++] =
            (struct open_query){query, score, INT64_MIN, ties * self->job->row_count / rows_seen};
    }
    return STATUS_OK;
}

static enum status_code open_windows(struct settling *self)
{
    const struct search_job *job = self->job;
    const uint64_t bytes = bitmap_words(job->row_count) * sizeof *self->skip;
    self->mark_count = (uint32_t)min_u64(job->row_count, MOST_MARKS);
    self->marks = take(self, MEMORY_PINNED, self->mark_count * sizeof *self->marks);
    self->skip = self->marks ? take(self, MEMORY_PINNED, bytes) : NULL;
    self->staged_skip = self->skip ? take(self, MEMORY_PINNED, bytes) : NULL;
    self->window_skip = self->staged_skip ? take(self, MEMORY_DEVICE, bytes) : NULL;
    if (!self->window_skip)
        return self->status->code;
    for (uint64_t i = 0; i < self->mark_count; i++)
        self->marks[i] = job->ids[i * job->row_count / self->mark_count];
    ids_sort(self->marks, self->mark_count);
    if (job->skip)
        self->lane->ops->copy(self->lane->stream, self->skip, job->skip, bytes);
    else
        memset(self->skip, 0, bytes);
    return self->lane->ops->wait(self->lane->stream, self->status);
}

static void mark_outside_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct settling *self = context;
    const uint64_t span = (uint64_t)self->highest_id - (uint64_t)self->lowest_id;
    for (uint64_t word = begin; word < end; word++) {
        const int64_t *ids = self->job->ids + word * 32;
        const uint64_t count = min_u64(self->job->row_count - word * 32, 32);
        uint32_t bits = self->skip[word];
        for (uint64_t i = 0; i < count; i++)
            bits |= (uint32_t)((uint64_t)ids[i] - (uint64_t)self->lowest_id > span) << i;
        self->staged_skip[word] = bits;
    }
}

/* Neighbours share the id at their mark, which `next_id` keeps from being taken twice. */
static void move_window(struct settling *self, uint32_t first, uint32_t end)
{
    const uint64_t words = bitmap_words(self->job->row_count);
    self->lowest_id = first > 0 ? self->marks[first] : INT64_MIN;
    self->highest_id = end < self->mark_count ? self->marks[end] : INT64_MAX;
    workers_run(self->lane->device->backend->workers, words, PIECE_WORDS, mark_outside_task, self);
    self->lane->ops->copy(self->lane->stream, self->window_skip, self->staged_skip,
                          words * sizeof *self->window_skip);
}

static int64_t id_of(const struct search_job *job, int64_t number)
{
    return job->ids[(uint64_t)number - job->first];
}

static int compare_by_id(const void *left, const void *right, void *job)
{
    const int64_t a = id_of(job, *(const int64_t *)left);
    const int64_t b = id_of(job, *(const int64_t *)right);
    return (a > b) - (a < b);
}

/* `found` has all of the query's ties in the window. */
static void take_ties(const struct settling *self, struct open_query *open,
                      const struct search_query *found)
{
    const struct search_query *query = open->query;
    uint32_t ties = 0;
    for (int32_t place = 0; place < *found->count; place++)
        if (found->scores[place] == open->score &&
            id_of(self->job, found->numbers[place]) >= open->next_id)
            found->numbers[ties++] = found->numbers[place];
    qsort_r(found->numbers, ties, sizeof *found->numbers, compare_by_id, (void *)self->job);
    for (uint32_t i = 0; i < ties && (uint32_t)*query->count < wanted_of(query); i++) {
        query->numbers[*query->count] = found->numbers[i];
        query->scores[(*query->count)++] = open->score;
    }
    if ((uint32_t)*query->count == wanted_of(query) || self->highest_id == INT64_MAX)
        open->query = NULL;
    else if (self->highest_id >= open->next_id)
        open->next_id = self->highest_id + 1;
}

static uint32_t places_for(const struct settling *self, const struct open_query *open)
{
    return (uint32_t)min_u64(wanted_of(open->query) + self->window_ties,
                             self->job->row_count + UINT64_C(1));
}

/* Searches the window for some of the queries. A client may since have put a NaN into one of its
 * own, which then ends, and the others count as having too many ties, so that they go again. */
static enum status_code search_for(const struct settling *self, struct open_query *open,
                                   uint32_t count, struct lease *lease, bool *too_many)
{
    const struct lane *lane = self->lane;
    struct search_query *queries =
        lease_take(lease, MEMORY_PINNED, count * sizeof *queries, self->status);
    if (!queries)
        return self->status->code;
    uint64_t places = 0;
    for (uint32_t i = 0; i < count; i++)
        places += places_for(self, &open[i]);
    struct ranking found;
    TRY(ranking_take(&found, places, count, lease, self->status));
    for (uint64_t i = 0, place = 0; i < count; place += queries[i++].k) {
        queries[i] = *open[i].query;
        queries[i].k = places_for(self, &open[i]);
        queries[i].threshold = open[i].score;
        queries[i].numbers = found.ids + place;
        queries[i].scores = found.scores + place;
        queries[i].count = found.counts + i;
    }
    int64_t nan_query = -1;
    struct search_job job = *self->job;
    job.skip = self->window_skip ? self->window_skip : job.skip;
    job.queries = queries;
    job.query_count = count;
    job.nan_query = &nan_query;
    job.norms = NULL;
    job.scratch = lease_take(lease, MEMORY_DEVICE,
                             lane->ops->search_scratch(lane->device->backend, &job), self->status);
    if (!job.scratch)
        return self->status->code;
    lane->ops->search(lane->stream, &job);
    TRY(lane->ops->wait(lane->stream, self->status));
    for (uint32_t i = 0; i < count; i++) {
        if (i == nan_query)
            open[i].query = NULL;
        else if (nan_query >= 0 || (uint32_t)*queries[i].count == queries[i].k)
            *too_many = true;
        else
            take_ties(self, &open[i], &queries[i]);
    }
    return STATUS_OK;
}

static enum status_code search_window(struct settling *self, bool *too_many)
{
    for (uint32_t first = 0, end = 0; first < self->open_count; first = end) {
        for (uint64_t places = 0; end < self->open_count && places < JOB_PLACES; end++)
            places += places_for(self, &self->open[end]);
        struct lease lease = {.scratch = self->lease.scratch};
        const enum status_code code =
            search_for(self, self->open + first, end - first, &lease, too_many);
        lease_end(&lease);
        lane_note_progress();
        TRY(code);
    }
    uint32_t kept = 0;
    for (uint32_t i = 0; i < self->open_count; i++)
        if (self->open[i].query)
            self->open[kept++] = self->open[i];
    self->open_count = kept;
    return STATUS_OK;
}

/* The ties that a window should hold: those that the query lacks, and half of the places beyond. */
static uint64_t aim_of(const struct settling *self, const struct open_query *open)
{
    return wanted_of(open->query) - (uint64_t)*open->query->count + self->window_ties / 2;
}

static bool is_short(const struct settling *self, const struct open_query *open)
{
    return open->likely_ties <= aim_of(self, open);
}

/* It needs no pass over the ids. A run that was not short after all is taken to be dense. */
static enum status_code settle_short_runs(struct settling *self)
{
    bool any = false;
    for (uint32_t i = 0; i < self->open_count; i++) {
        if (!is_short(self, &self->open[i]))
            continue;
        any = true;
        self->open[i].likely_ties = self->job->row_count / GROWTH + 1;
    }
    return any ? search_window(self, &(bool){false}) : STATUS_OK;
}

/* Candidates are few beside the chunk's rows, so they get no windows, and more places instead. */
static enum status_code settle_candidates(struct settling *self)
{
    while (self->open_count > 0) {
        TRY(search_window(self, &(bool){false}));
        self->window_ties = min_u64(self->window_ties * GROWTH, self->job->row_count);
    }
    return STATUS_OK;
}

/* Gives its width, and makes places for the ties of GROWTH parts at least, since parts vary. */
static uint64_t plan_first_window(struct settling *self)
{
    for (uint32_t i = 0; i < self->open_count; i++)
        self->window_ties =
            max_u64(self->window_ties, GROWTH * self->open[i].likely_ties / self->mark_count);
    uint64_t width = self->mark_count;
    for (const struct open_query *open = self->open; open < self->open + self->open_count; open++)
        width = min_u64(width, divide_up(aim_of(self, open) * self->mark_count, open->likely_ties));
    return width;
}

static enum status_code settle_in_windows(struct settling *self)
{
    TRY(open_windows(self));
    uint64_t width = plan_first_window(self);
    uint32_t crowded_end = 0; /* of the last window that had too many ties */
    for (uint32_t first = 0; self->open_count > 0;) {
        const uint32_t end = first < crowded_end
                                 ? first + (crowded_end - first + 1) / 2
                                 : (uint32_t)min_u64(first + width, self->mark_count);
        const uint32_t open_before = self->open_count;
        bool too_many = false;
        move_window(self, first, end);
        TRY(search_window(self, &too_many));
        if (too_many && end == first + 1)
            self->window_ties = min_u64(self->window_ties * GROWTH, self->job->row_count);
        if (too_many) {
            crowded_end = end;
            continue;
        }
        if (self->open_count < open_before)
            crowded_end = 0;
        width = (uint64_t)(end - first) * GROWTH;
        first = end;
    }
    return STATUS_OK;
}

static enum status_code settle(struct settling *self, uint32_t count)
{
    TRY(open_queries(self, count));
    if (self->job->by_candidates)
        return settle_candidates(self);
    TRY(settle_short_runs(self));
    return self->open_count > 0 ? settle_in_windows(self) : STATUS_OK;
}

enum status_code ties_settle(struct lane *lane, const struct search_job *job, struct status *status)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < job->query_count; i++)
        count += cuts_a_run(&job->queries[i]);
    if (count == 0)
        return STATUS_OK;
    struct settling self = {.lane = lane,
                            .job = job,
                            .status = status,
                            .lease = {.scratch = &lane->device->scratch},
                            .window_ties = FIRST_WINDOW_TIES,
                            .highest_id = INT64_MAX};
    const enum status_code code = settle(&self, count);
    if (code != STATUS_OK)
        lane->ops->wait(lane->stream, &(struct status){0});
    lease_end(&self.lease);
    return code;
}
