#include "daemon/store/host/host_index.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/secret.h"
#include "kernels/admit.h"

/* By chance, a run of entries is this long in fewer than one index in 10^30. */
#define LONGEST_RUN 1024

static uint64_t home_of(const struct host_index *index, uint64_t id)
{
    return index_home(index->view, HOST_INDEX_TAG, id) - index->first_entry;
}

uint32_t host_index_buckets(uint64_t capacity)
{
    return (uint32_t)(2 * capacity / INDEX_BUCKET + 1);
}

uint64_t host_index_bytes(uint64_t capacity)
{
    const uint64_t entries = index_size(host_index_buckets(capacity));
    return entries * sizeof(struct index_entry) + entries / INDEX_BUCKET;
}

static void pass_buckets(struct host_index *index, uint64_t from, uint64_t to)
{
    for (uint64_t bucket = from / INDEX_BUCKET; index->passed && bucket < to / INDEX_BUCKET;
         bucket++)
        index->passed[bucket]++;
}

/* A copy of the index that misses these marks only probes further. */
static void mark_end(struct host_index *index, uint64_t bucket)
{
    struct index_entry *entries = index->view.entries + bucket * INDEX_BUCKET;
    for (int way = 0; index->passed[bucket] == 0 && way < INDEX_BUCKET; way++)
        if (entries[way].word == 0)
            entries[way].table = INDEX_END;
}

static void free_entry(struct index_entry *entry)
{
    entry->word = 0;
    entry->id = (uint64_t)ID_PADDING;
}

static void note_move(const struct host_index *index)
{
    if (index->moves)
        ++*index->moves;
}

void host_index_forget_moved(struct host_index *index)
{
    free(index->moved);
    index->moved = NULL;
    index->moved_count = 0;
}

static void list_moved(struct host_index *index, uint64_t position)
{
    uint64_t *moved = reallocarray(index->moved, index->moved_count + 1, sizeof *moved);
    index->lists_moved = moved != NULL;
    if (!moved) {
        host_index_forget_moved(index);
        return;
    }
    index->moved = moved;
    moved[index->moved_count++] = position;
}

/* Moves an earlier key into the free entry `hole`, if one may lie there. Returns the new hole. */
static uint64_t pull_hole(struct host_index *index, uint64_t hole)
{
    const struct index_view view = index->view;
    for (uint64_t at = hole - (INDEX_WINDOW - 1); at < hole; at++) {
        if (home_of(index, view.entries[at].id) + INDEX_WINDOW > hole) {
            view.entries[hole] = view.entries[at];
            note_move(index);
            free_entry(&view.entries[at]);
            note_move(index);
            pass_buckets(index, at, hole);
            if (index->lists_moved)
                list_moved(index, hole);
            return at;
        }
    }
    return UINT64_MAX;
}

/* A full list widens its last range. */
static void note_shuffle(struct host_index *index, struct entry_range range)
{
    if (index->shuffle_count == HOST_INDEX_SHUFFLES) {
        const struct entry_range last = index->shuffles[--index->shuffle_count];
        range =
            (struct entry_range){min_u64(range.begin, last.begin), max_u64(range.end, last.end)};
    }
    index->shuffles[index->shuffle_count++] = range;
}

uint64_t host_index_try_insert(struct host_index *index, uint64_t id, uint64_t row)
{
    const struct index_view view = index->view;
    const uint64_t size = index_size(view.buckets) - index->first_entry;
    const uint64_t home = home_of(index, id);
    uint64_t hole = home;
    while (hole < size && view.entries[hole].word != 0)
        hole++;
    if (hole >= home + INDEX_WINDOW)
        note_shuffle(index, (struct entry_range){home, hole + 1});
    while (hole < size && hole >= home + INDEX_WINDOW)
        hole = pull_hole(index, hole);
    if (hole >= size)
        return INDEX_NO_PLACE;
    view.entries[hole] = (struct index_entry){id, HOST_INDEX_TAG, WORD_PRESENT | (uint32_t)row};
    pass_buckets(index, home, hole);
    return hole;
}

uint64_t host_index_insert(struct host_index *index, uint64_t id, uint64_t row)
{
    const uint64_t position = host_index_try_insert(index, id, row);
    if (position == INDEX_NO_PLACE) {
        /* Some stretch has 60 more keys than entries. Half full, and with a seed that nobody knows,
         * that is rarer than one insert in 10^30, so memory is damaged. */
        log_write(LOG_LEVEL_ERROR, "a table's index is damaged");
        abort();
    }
    return position;
}

struct arrival {
    uint64_t home;
    uint64_t turn;
};

static int compare_homes(const void *left, const void *right)
{
    const uint64_t a = ((const struct arrival *)left)->home;
    const uint64_t b = ((const struct arrival *)right)->home;
    return (a > b) - (a < b);
}

static int compare_turns(const void *left, const void *right)
{
    const uint64_t a = ((const struct arrival *)left)->turn;
    const uint64_t b = ((const struct arrival *)right)->turn;
    return (a > b) - (a < b);
}

/* The arrivals, from the first on, that will lie in one run of entries, and where that ends. In
 * whatever order they come, they fill the same entries. */
static uint64_t find_run(struct index_view view, const struct arrival *arrivals, uint64_t count,
                         uint64_t *end)
{
    uint64_t taken = 0;
    for (*end = arrivals->home; taken < count && arrivals[taken].home <= *end; taken++, ++*end)
        while (*end < index_size(view.buckets) && view.entries[*end].word != 0)
            ++*end;
    return taken;
}

/* Inserts them into a copy of their run. */
static enum status_code try_run(struct index_view view, const uint64_t *ids,
                                struct arrival *arrivals, uint64_t count, uint64_t end, bool *takes,
                                struct status *status)
{
    const uint64_t begin = arrivals->home;
    struct index_entry *run = calloc(end - begin, sizeof *run);
    if (!run)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot try its new ids");
    memcpy(run, view.entries + begin, (end - begin) * sizeof *run);
    struct host_index trial = {.view = {run, view.buckets, view.seed}, .first_entry = begin};
    qsort(arrivals, count, sizeof *arrivals, compare_turns);
    for (uint64_t i = 0; *takes && i < count; i++)
        *takes = host_index_try_insert(&trial, ids[arrivals[i].turn], 0) != INDEX_NO_PLACE;
    free(run);
    return STATUS_OK;
}

enum status_code host_index_takes(const struct host_index *index, const uint64_t *ids,
                                  const uint64_t *which, uint64_t count, bool *takes,
                                  struct status *status)
{
    struct arrival *arrivals = calloc(count + 1, sizeof *arrivals);
    if (!arrivals)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot try its new ids");
    for (uint64_t i = 0; i < count; i++)
        arrivals[i] = (struct arrival){home_of(index, ids[which[i]]), which[i]};
    qsort(arrivals, count, sizeof *arrivals, compare_homes);
    enum status_code code = STATUS_OK;
    *takes = true;
    for (uint64_t first = 0, taken, end; code == STATUS_OK && *takes && first < count;
         first += taken) {
        taken = find_run(index->view, arrivals + first, count - first, &end);
        const uint64_t length = end - arrivals[first].home;
        *takes = end <= index_size(index->view.buckets) && length <= LONGEST_RUN;
        if (*takes && length > INDEX_WINDOW)
            code = try_run(index->view, ids, arrivals + first, taken, end, takes, status);
    }
    free(arrivals);
    return code;
}

uint64_t host_index_remove(struct host_index *index, uint64_t id)
{
    struct index_entry *entry = index_entry_of(index->view, HOST_INDEX_TAG, id);
    free_entry(entry);
    const uint64_t at = (uint64_t)(entry - index->view.entries);
    const uint64_t home = index_home(index->view, HOST_INDEX_TAG, id);
    for (uint64_t bucket = home / INDEX_BUCKET; index->passed && bucket <= at / INDEX_BUCKET;
         bucket++) {
        index->passed[bucket] -= bucket < at / INDEX_BUCKET;
        mark_end(index, bucket);
    }
    return at;
}

uint64_t host_index_renumber(struct host_index *index, uint64_t id, uint64_t row)
{
    struct index_entry *entry = index_entry_of(index->view, HOST_INDEX_TAG, id);
    /* Whoever sees the new number finds the row there. */
    __atomic_store_n(&entry->word, WORD_PRESENT | (uint32_t)row, __ATOMIC_RELEASE);
    return (uint64_t)(entry - index->view.entries);
}

void host_index_clear(struct host_index *index)
{
    for (uint64_t at = 0, size = index_size(index->view.buckets); at < size; at++)
        index->view.entries[at] = (struct index_entry){(uint64_t)ID_PADDING, INDEX_END, 0};
}

enum status_code host_index_copy(struct host_index *index, const struct host_index *from,
                                 struct backend *backend, struct status *status)
{
    struct pages pages;
    TRY(pages_copy(&from->pages, backend, &pages, status));
    *index = *from;
    index->pages = pages;
    index->view.entries = (struct index_entry *)pages.base;
    index->passed = from->passed ? pages.base + (from->passed - from->pages.base) : NULL;
    return STATUS_OK;
}

static bool fill_from(struct host_index *index, struct index_view old)
{
    host_index_clear(index);
    for (uint64_t at = 0; old.entries && at < index_size(old.buckets); at++)
        if (old.entries[at].word != 0 &&
            host_index_try_insert(index, old.entries[at].id,
                                  old.entries[at].word & ~WORD_PRESENT) == INDEX_NO_PLACE)
            return false;
    return true;
}

enum status_code host_index_build(struct host_index *index, const struct host_index *from,
                                  uint64_t capacity, struct backend *backend, struct status *status)
{
    const struct index_view old = from->view;
    *index = (struct host_index){.capacity = capacity,
                                 .pages.shared = from->pages.shared,
                                 .seed_is_known = from->seed_is_known};
    TRY(pages_grow(&index->pages, backend, host_index_bytes(capacity), status));
    /* With the same seed the keys keep their order, so both indexes are walked in sequence. */
    index->view =
        (struct index_view){(struct index_entry *)index->pages.base, host_index_buckets(capacity),
                            old.entries && !from->seed_is_spent ? old.seed : secret_seed()};
    index->passed = (uint8_t *)(index->view.entries + index_size(index->view.buckets));
    while (!fill_from(index, old)) {
        index->view.seed = secret_seed();
        memset(index->passed, 0, index_size(index->view.buckets) / INDEX_BUCKET);
    }
    return STATUS_OK;
}
