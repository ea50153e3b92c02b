/* What each cache stage does for one key, miss or line. Both backends run these, and differ only
 * in how they spread them over threads. */
#ifndef HOTROW_KERNELS_ADMIT_H
#define HOTROW_KERNELS_ADMIT_H

#include "kernels/locate.h"
#include "kernels/policy.h"

PORTABLE uint32_t word_load(const uint32_t *word)
{
#ifdef __CUDA_ARCH__
    return *(const volatile uint32_t *)word;
#else
    return __atomic_load_n(word, __ATOMIC_RELAXED);
#endif
}

/* Whoever sees the value also sees what was written before it. */
PORTABLE void word_publish(uint32_t *word, uint32_t value)
{
#ifdef __CUDA_ARCH__
    __threadfence();
    *(volatile uint32_t *)word = value;
#else
    __atomic_store_n(word, value, __ATOMIC_RELEASE);
#endif
}

/* Returns what it held before. */
PORTABLE uint32_t word_add(uint32_t *word, uint32_t amount)
{
#ifdef __CUDA_ARCH__
    return atomicAdd(word, amount);
#else
    return __atomic_fetch_add(word, amount, __ATOMIC_ACQ_REL);
#endif
}

PORTABLE bool word_replace(uint32_t *word, uint32_t expected, uint32_t desired)
{
#ifdef __CUDA_ARCH__
    return atomicCAS(word, expected, desired) == expected;
#else
    return __atomic_compare_exchange_n(word, &expected, desired, false, __ATOMIC_RELAXED,
                                       __ATOMIC_RELAXED);
#endif
}

/* Adds 1 or -1 to a line's lock count. True if that locked a free line, or freed a locked one. */
PORTABLE bool line_lock(uint32_t *locks, uint64_t lines, uint64_t line, int32_t change)
{
    const uint32_t shift = line % 2 * 16;
    uint32_t *word = &SPAN(locks, line / 2, divide_up(lines, 2));
    return (word_add(word, (uint32_t)change << shift) >> shift & 0xffffU) == (change < 0);
}

PORTABLE bool line_is_locked(const struct lines_view *lines, uint32_t line)
{
    const uint32_t *word = &SPAN(lines->locks, line / 2, divide_up(lines->count, 2));
#ifdef __CUDA_ARCH__
    return word_load(word) >> line % 2 * 16 & 0xffffU;
#else
    return __atomic_load_n(word, __ATOMIC_ACQUIRE) >> line % 2 * 16 & 0xffffU;
#endif
}

/* Takes a line from its key, leaving `ghost` in the key's word. True if it had one. */
PORTABLE bool line_free(const struct lines_view *lines, uint32_t line, uint32_t ghost)
{
    uint32_t *owner = SPAN(lines->owners, line, lines->count);
    if (owner)
        *owner = ghost;
    lines->owners[line] = NULL;
    lines->scores[line] = 0;
    lines->touched[line] = 0;
    return owner != NULL;
}

/* Groups. The lines are split evenly into groups of at most POLICY_GROUP neighbours. The hand deals
 * one miss to each way of each group in a lap, so an empty cache fills without evicting. */
struct line_group {
    uint32_t number;
    uint32_t first;
    uint32_t ways;
};

PORTABLE uint32_t group_count(const struct lines_view *lines)
{
    return (uint32_t)divide_up(lines->count, POLICY_GROUP);
}

PORTABLE uint32_t group_clock(const struct lines_view *lines)
{
    return (uint32_t)(lines->hand / group_count(lines));
}

/* `start` is the hand's place in its lap. */
PORTABLE struct line_group group_of_miss(const struct lines_view *lines, uint32_t start,
                                         uint32_t miss)
{
    const uint32_t groups = group_count(lines);
    const uint32_t ways = lines->count / groups;
    const uint32_t wider = lines->count % groups;
    const uint32_t number = (start + miss) % lines->count % groups;
    const struct line_group group = {number, number * ways + (number < wider ? number : wider),
                                     ways + (number < wider)};
    return group;
}

/* The miss of the batch's first lap that a way is dealt. The batch may not have that many. */
PORTABLE uint32_t group_miss(const struct lines_view *lines, uint32_t start,
                             struct line_group group, uint32_t way)
{
    const uint32_t place = group.number + way * group_count(lines);
    return place >= start ? place - start : place + lines->count - start;
}

/* Every group that a batch reaches gets its first miss among this many. */
PORTABLE uint32_t group_leaders(const struct admit_job *job)
{
    return (uint32_t)min_u64(min_u64(job->count, job->lines.count),
                             2 * (uint64_t)group_count(&job->lines));
}

#define VICTIM_NONE 0xffffffffU

/* Ages a line as `ticks` misses reach its group. Returns its rank as a victim, lowest first, with
 * its way in the low bits; VICTIM_NONE if it is locked. */
PORTABLE uint32_t line_visit(const struct lines_view *lines, struct line_group group, uint32_t way,
                             uint32_t ticks)
{
    const uint32_t line = group.first + way;
    uint32_t score = SPAN(lines->scores, line, lines->count);
    if (score != 0) {
        const bool touched = lines->touched[line];
        score = policy_visit(lines->policy, score, touched, ticks);
        lines->scores[line] = (uint16_t)score;
        if (touched) {
            lines->touched[line] = 0;
            *lines->owners[line] = WORD_PRESENT | line;
        }
    }
    return line_is_locked(lines, line) ? VICTIM_NONE : score * POLICY_GROUP + way;
}

/* Gives a line to a miss, locked. True if that evicted a row. */
PORTABLE bool line_reserve(const struct admit_job *job, uint32_t line, uint32_t miss)
{
    const struct lines_view *lines = &job->lines;
    const uint32_t score = SPAN(lines->scores, line, lines->count);
    SPAN(job->reserved, miss, job->count) = line;
    line_lock(lines->locks, lines->count, line, 1);
    return line_free(lines, line, policy_ghost(lines->policy, score, group_clock(lines)));
}

/* The entry that holds a key or its ghost, or NULL. */
PORTABLE struct index_entry *index_entry_of(struct index_view index, uint32_t table, uint64_t id)
{
    struct index_entry *window = SPAN_RANGE(index.entries, index_home(index, table, id),
                                            INDEX_WINDOW, index_size(index.buckets));
    for (int at = 0; at < INDEX_WINDOW; at += INDEX_BUCKET) {
        int found = -1;
        for (int way = at; way < at + INDEX_BUCKET; way++) {
            const struct index_entry entry = window[way];
            found = ((entry.id == id) & (entry.table == table) & (entry.word != 0)) ? way : found;
        }
        if (found >= 0)
            return &window[found];
    }
    return NULL;
}

/* Enters a key in the nearest bucket with room, over the ghost that is worth least. Returns its
 * word, or NULL if its window is full. Views probe meanwhile, so until the entry has its key it
 * leads to a line that they take for none. */
PORTABLE uint32_t *index_claim(struct index_view index, struct index_entry entry, uint32_t clock)
{
    struct index_entry *window = SPAN_RANGE(index.entries, index_home(index, entry.table, entry.id),
                                            INDEX_WINDOW, index_size(index.buckets));
    for (int at = 0; at < INDEX_WINDOW;) {
        struct index_entry *best = NULL;
        uint32_t best_word = 0;
        uint32_t best_worth = UINT32_MAX;
        for (int way = at; way < at + INDEX_BUCKET; way++) {
            const uint32_t word = word_load(&window[way].word);
            const uint32_t worth =
                word & WORD_PRESENT ? UINT32_MAX : policy_ghost_worth(word, clock);
            if (worth < best_worth) {
                best = &window[way];
                best_word = word;
                best_worth = worth;
            }
        }
        if (!best) {
            at += INDEX_BUCKET;
        } else if (word_replace(&best->word, best_word, WORD_PRESENT | WORD_LINE)) {
            best->id = entry.id;
            best->table = entry.table;
            word_publish(&best->word, entry.word);
            return &best->word;
        }
    }
    return NULL;
}

/* The word that holds an id's line or ghost, or NULL. */
PORTABLE uint32_t *table_word(const struct table_view *table, uint64_t id)
{
    if (table->slots)
        return &SPAN(table->slots, id, table->id_count);
    struct index_entry *entry = index_entry_of(table->index, table->tag, id);
    return entry ? &entry->word : NULL;
}

/* Makes a filled line an id's, unless the id has one or its window is full. */
PORTABLE void line_publish(const struct lines_view *lines, const struct table_view *table,
                           uint64_t id, uint32_t line)
{
    uint32_t *word = table_word(table, id);
    const uint32_t ghost = word ? word_load(word) : 0;
    if (ghost & WORD_PRESENT)
        return;
    const uint32_t clock = group_clock(lines);
    if (table->slots) {
        *word = WORD_PRESENT | line;
    } else {
        if (word)
            word_replace(word, ghost, 0);
        const struct index_entry entry = {id, table->tag, WORD_PRESENT | line};
        word = index_claim(table->index, entry, clock);
    }
    SPAN(lines->owners, line, lines->count) = word;
    lines->scores[line] = word ? (uint16_t)policy_admit(lines->policy, ghost, clock) : 0;
}

PORTABLE uint64_t miss_row(const struct admit_job *job, uint32_t at)
{
    return job->host_rows ? SPAN(job->host_rows, at, job->count)
                          : SPAN(job->misses, at, job->count).id;
}

PORTABLE bool miss_has_row(const struct admit_job *job, uint32_t at)
{
    return at < job->count && (!job->host_rows || miss_row(job, at) != ROW_NONE);
}

/* Publishes one miss, and returns its location. */
PORTABLE uint64_t miss_publish(const struct admit_job *job, uint32_t at)
{
    const struct miss miss = SPAN(job->misses, at, job->count);
    const uint64_t row = miss_row(job, at);
    const uint32_t line = job->reserved[at];
    uint64_t location = row == ROW_NONE ? LOCATION_MISSING : LOCATION_HOST | LOCATION_FETCHED | row;
    if (line != LINE_NONE) {
        line_publish(&job->lines, &SPAN(job->tables, miss.table, job->table_count), miss.id, line);
        location = LOCATION_ROW | LOCATION_FETCHED | line;
    }
    SPAN(job->locations, miss.position, job->location_count) = location;
    return location;
}

/* One row to copy; nothing if `to` is NULL. */
struct row_move {
    uint8_t *to;
    const uint8_t *from;
};

PORTABLE struct row_move miss_fill(const struct admit_job *job, struct fill_range range,
                                   uint32_t at)
{
    struct row_move move = {NULL, NULL};
    const uint32_t miss = range.first + at;
    const uint32_t line = SPAN(job->reserved, miss, job->count);
    if (line == LINE_NONE)
        return move;
    move.to = SPAN_ROW(job->lines.rows, line, job->lines.count, job->lines.stride);
    move.from = range.staged
                    ? SPAN_ROW(range.staged, at, range.count, job->lines.stride)
                    : locate_row(&SPAN(job->tables, job->misses[miss].table, job->table_count),
                                 LOCATION_HOST | miss_row(job, miss));
    return move;
}

/* Drops a patched id from the cache, or says how to give it its new row. Padding is skipped. */
PORTABLE struct row_move line_patch(const struct patch_job *job, uint32_t at)
{
    struct row_move move = {NULL, NULL};
    const uint64_t id = SPAN(job->ids, at, job->count);
    const uint32_t *word = id == (uint64_t)ID_PADDING ? NULL : table_word(&job->table, id);
    if (!word || !(*word & WORD_PRESENT))
        return move;
    const uint32_t line = *word & WORD_LINE;
    if (job->rows) {
        move.to = SPAN_ROW(job->lines.rows, line, job->lines.count, job->lines.stride);
        move.from = SPAN_ROW(job->rows, at, job->count, job->lines.stride);
    } else {
        line_free(&job->lines, line, 0);
    }
    return move;
}

/* The entry of `index` that owns a line, or NULL. */
PORTABLE const struct index_entry *line_entry(const struct lines_view *lines, uint32_t line,
                                              struct index_view index)
{
    const uintptr_t owner = (uintptr_t)SPAN(lines->owners, line, lines->count);
    const uint64_t at = (owner - (uintptr_t)index.entries) / sizeof *index.entries;
    return index.entries && at < index_size(index.buckets) ? &index.entries[at] : NULL;
}

PORTABLE bool line_belongs(const struct lines_view *lines, uint32_t line,
                           const struct table_view *table)
{
    const uintptr_t owner = (uintptr_t)SPAN(lines->owners, line, lines->count);
    if (table->slots)
        return (owner - (uintptr_t)table->slots) / sizeof *table->slots < table->id_count;
    const struct index_entry *entry = line_entry(lines, line, table->index);
    return entry && entry->table == table->tag;
}

/* A key that has another line in `to` loses this one, and one that has a ghost there loses that. */
PORTABLE void line_reindex(const struct lines_view *lines, uint32_t line, struct index_view from,
                           struct index_view to)
{
    const struct index_entry *entry = line_entry(lines, line, from);
    if (!entry)
        return;
    struct index_entry *known = index_entry_of(to, entry->table, entry->id);
    const uint32_t word = known ? word_load(&known->word) : 0;
    if (word & WORD_PRESENT) {
        line_free(lines, line, 0);
        return;
    }
    if (known)
        word_replace(&known->word, word, 0);
    lines->owners[line] = index_claim(to, *entry, 0);
    if (!lines->owners[line])
        lines->scores[line] = 0;
}

#endif
