#include "daemon/engine/search/topk/topk_disk.h"

#include "daemon/engine/search/topk/topk_scan.h"
#include "kernels/score_key.h"

enum {
    FIRST_BOUNDS_A_PLACE = 3,
    FIRST_BOUNDS_MORE = 64,
    BOUNDS_GROWTH = 32,
    LISTED_ROW_BYTES = 16 << 10, /* are streamed in the time that one listed row takes */
    LEAST_LISTED_LIMIT = 8192,
};

_Static_assert(SCAN_GROUP_QUERIES <= 1 << LISTED_QUERY_BITS, "a pair has room for its query");

/* A query as its request gave it, since each phase searches with another form of it. */
struct asked_query {
    struct search_query query; /* but its threshold rises with what the rounds have shown */
    struct search_options options;
    bool is_cut;     /* Its bounds filled their room, */
    float cut_bound; /* and those that were left out are no better than this. */
};

/* A query that has been refused keeps its stand-in. */
static void shape_queries(struct scan *scan, enum disk_phase phase)
{
    struct disk_search *disk = &scan->disk;
    const bool sifted = phase == DISK_LISTED;
    for (uint32_t i = 0; i < scan->job.query_count; i++) {
        const struct asked_query *asked = &disk->asked[i];
        scan->queries[i].k = phase == DISK_BOUNDS ? (uint32_t)disk->most_bounds : asked->query.k;
        scan->queries[i].exclude = sifted ? (struct row_list){0} : asked->query.exclude;
        scan->queries[i].candidates = asked->query.candidates;
        scan->queries[i].filter = sifted ? (struct tag_filter){0} : asked->query.filter;
        scan->options[i].where = sifted ? NULL : asked->options.where;
        scan->options[i].group =
            phase == DISK_BOUNDS ? (struct search_group){0} : asked->options.group;
    }
    disk->phase = phase;
    disk->has_window = disk->has_lost_copy = false;
    scan->job.by_bounds = phase == DISK_BOUNDS;
}

static enum status_code start_over(struct scan *scan, enum disk_phase phase)
{
    shape_queries(scan, phase);
    for (uint32_t i = 0; i < scan->job.query_count; i++)
        scan->queries[i].threshold = scan->disk.asked[i].query.threshold;
    scan->first_row = 0;
    return merge_open(&scan->merge, &scan->lease, &scan->status);
}

static uint64_t most_listed(const struct scan *scan)
{
    const struct read_view *view = &scan->reader.view;
    const uint64_t worth = view->row_count * scan->job.format.stride / LISTED_ROW_BYTES;
    return min_u64(max_u64(worth, LEAST_LISTED_LIMIT), SCAN_GROUP_PLACES);
}

static enum status_code list_candidates(struct scan *scan)
{
    struct disk_search *disk = &scan->disk;
    uint64_t most = 0;
    for (uint32_t i = 0; i < scan->job.query_count; i++)
        most += disk->asked[i].query.candidates.count;
    enum status_code code =
        listed_begin(&disk->listed, &scan->reader, most, &scan->lease, &scan->status);
    for (uint32_t i = 0; i < scan->job.query_count && code == STATUS_OK; i++) {
        const struct asked_query *asked = &disk->asked[i];
        code = listed_add(&disk->listed, i, &asked->query, &asked->options, asked->query.candidates,
                          &scan->status);
    }
    listed_end(&disk->listed);
    TRY(code);
    return start_over(scan, DISK_LISTED);
}

/* Even an empty list is searched, which checks the queries before any row is read. */
enum status_code disk_give_up_bounds(struct scan *scan)
{
    struct disk_search *disk = &scan->disk;
    disk->narrow_end = 0;
    disk->listed = (struct listed_rows){.reader = &scan->reader};
    for (uint32_t i = 0; i < scan->job.query_count; i++)
        disk->asked[i].is_cut = false;
    return start_over(scan, DISK_LISTED);
}

static enum status_code begin_bounds(struct scan *scan, uint64_t wanted)
{
    struct disk_search *disk = &scan->disk;
    const uint64_t before = disk->most_bounds;
    disk->most_bounds = min_u64(wanted, most_listed(scan) / max_u64(scan->job.query_count, 1));
    if (disk->narrow_end == 0 || disk->most_bounds <= before)
        return disk_give_up_bounds(scan);
    return start_over(scan, DISK_BOUNDS);
}

enum status_code disk_begin_group(struct scan *scan)
{
    struct disk_search *disk = &scan->disk;
    const struct read_view *view = &scan->reader.view;
    scan->next_extreme = scan->extreme_count = 0;
    if (!disk->window.rows)
        TRY(window_open(&disk->window, &scan->reader, &scan->status));
    disk->asked = lease_take(&scan->lease, MEMORY_PINNED,
                             scan->job.query_count * sizeof *disk->asked, &scan->status);
    if (!disk->asked)
        return scan->status.code;
    disk->most_bounds = 0; /* A round must have more than k. */
    for (uint32_t i = 0; i < scan->job.query_count; i++) {
        disk->asked[i] =
            (struct asked_query){.query = scan->queries[i], .options = scan->options[i]};
        disk->most_bounds = max_u64(disk->most_bounds, scan->queries[i].k);
    }
    if (scan->job.by_candidates) {
        disk->narrow_end = view->row_count;
        return list_candidates(scan);
    }
    const uint64_t held =
        scan->job.narrow ? residency_on(view->table, scan->lane->device)->search_copy.rows : 0;
    disk->narrow_end = held >= view->row_count ? view->row_count : held - held % CHUNK_UNIT;
    return begin_bounds(scan, FIRST_BOUNDS_A_PLACE * disk->most_bounds + FIRST_BOUNDS_MORE);
}

/* The copy has the new values of a row that has been written since the view began. */
static enum status_code list_survivors(struct scan *scan, uint32_t query, int64_t *written)
{
    struct disk_search *disk = &scan->disk;
    const struct row_copies *saved = &scan->reader.view.saved;
    struct asked_query *asked = &disk->asked[query];
    const struct ranking best = merge_best(&scan->merge, query);
    const uint64_t count = (uint64_t)*best.counts;
    asked->is_cut = count == disk->most_bounds;
    asked->cut_bound = best.scores[disk->most_bounds - 1];
    for (uint64_t place = 0; place < count; place++)
        best.ids[place] = (int64_t)reader_row_of(&scan->reader, (uint64_t)best.ids[place]).number;
    TRY(listed_add(&disk->listed, query, &asked->query, &asked->options,
                   (struct row_list){best.ids, count}, &scan->status));
    uint64_t written_count = 0;
    for (uint64_t i = 0; i < saved->count; i++)
        if (saved->numbers[i] < disk->narrow_end)
            written[written_count++] = (int64_t)saved->numbers[i];
    return listed_add(&disk->listed, query, &asked->query, &asked->options,
                      (struct row_list){written, written_count}, &scan->status);
}

/* By this the copy is judged. */
static void count_survivors(const struct scan *scan, uint64_t count)
{
    struct residency *residency = residency_on(scan->reader.view.table, scan->lane->device);
    search_copy_hold(residency)->survivors += count;
    search_copy_release(residency);
}

enum status_code disk_end_bounds(struct scan *scan)
{
    struct disk_search *disk = &scan->disk;
    const uint64_t saved = scan->reader.view.saved.count;
    const uint64_t queries = scan->job.query_count;
    if (saved > most_listed(scan) || saved * queries > SCAN_GROUP_PLACES)
        return disk_give_up_bounds(scan);
    int64_t *written =
        lease_take(&scan->lease, MEMORY_PINNED, saved * sizeof *written, &scan->status);
    if (!written)
        return scan->status.code;
    enum status_code code =
        listed_begin(&disk->listed, &scan->reader, queries * (disk->most_bounds + saved),
                     &scan->lease, &scan->status);
    for (uint32_t i = 0; i < queries && code == STATUS_OK; i++)
        code = list_survivors(scan, i, written);
    listed_end(&disk->listed);
    TRY(code);
    count_survivors(scan, disk->listed.count / max_u64(queries, 1));
    return start_over(scan, DISK_LISTED);
}

/* The merge has raised each threshold to the k-th score, where there is one. */
enum status_code disk_end_listed(struct scan *scan)
{
    struct disk_search *disk = &scan->disk;
    const bool largest = scan->merge.largest;
    bool complete = true;
    for (uint32_t i = 0; i < scan->job.query_count; i++) {
        struct asked_query *asked = &disk->asked[i];
        asked->query.threshold = scan->queries[i].threshold;
        complete &=
            !asked->is_cut || topk_failed(scan->requests[scan->origins[i].request]) ||
            score_key(asked->cut_bound, largest) < score_key(asked->query.threshold, largest);
    }
    if (!complete)
        return begin_bounds(scan, BOUNDS_GROWTH * disk->most_bounds);
    shape_queries(scan, DISK_ROWS);
    scan->first_row = disk->narrow_end;
    return STATUS_OK;
}

bool disk_has_rows(struct scan *scan)
{
    struct disk_search *disk = &scan->disk;
    struct row_window *window = &disk->window;
    if (disk->has_window &&
        (disk->phase == DISK_LISTED || scan->first_row < disk->window_first + window->count))
        return true;
    disk->has_window = true;
    disk->window_first = scan->first_row;
    window->count = 0;
    if (disk->phase == DISK_LISTED)
        listed_fill_window(&disk->listed, window);
    const uint64_t end = min_u64(scan->first_row + window->capacity, scan->reader.view.row_count);
    for (uint64_t number = scan->first_row; disk->phase == DISK_ROWS && number < end; number++)
        window_want(window, number);
    return window->unread_count == 0;
}
