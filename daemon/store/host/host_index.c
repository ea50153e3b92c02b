#include "daemon/store/host/host_index.h"

#include <stdlib.h>

#include "common/base/log.h"
#include "common/base/secret.h"
#include "kernels/admit.h"

static uint32_t buckets_for(uint64_t capacity)
{
    return (uint32_t)(2 * capacity / INDEX_BUCKET + 1);
}

uint64_t host_index_bytes(uint64_t capacity)
{
    const uint64_t entries = index_size(buckets_for(capacity));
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

/* Moves an earlier key into the free entry `hole`, if one may lie there. Returns the new hole. */
static uint64_t pull_hole(struct host_index *index, uint64_t hole)
{
    const struct index_view view = index->view;
    for (uint64_t at = hole - (INDEX_WINDOW - 1); at < hole; at++) {
        if (index_home(view, HOST_INDEX_TAG, view.entries[at].id) + INDEX_WINDOW > hole) {
            view.entries[hole] = view.entries[at];
            note_move(index);
            free_entry(&view.entries[at]);
            note_move(index);
            pass_buckets(index, at, hole);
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

uint64_t host_index_insert(struct host_index *index, uint64_t id, uint64_t row)
{
    const struct index_view view = index->view;
    const uint64_t size = index_size(view.buckets);
    const uint64_t home = index_home(view, HOST_INDEX_TAG, id);
    uint64_t hole = home;
    while (hole < size && view.entries[hole].word != 0)
        hole++;
    if (hole >= home + INDEX_WINDOW)
        note_shuffle(index, (struct entry_range){home, hole + 1});
    while (hole < size && hole >= home + INDEX_WINDOW)
        hole = pull_hole(index, hole);
    if (hole >= size) {
        /* Some stretch has 60 more keys than entries. Half full, and with a seed that only attached
         * clients know, that is rarer than one insert in 10^30, so memory is damaged. */
        log_write(LOG_LEVEL_ERROR, "a table's index is damaged");
        abort();
    }
    view.entries[hole] = (struct index_entry){id, HOST_INDEX_TAG, WORD_PRESENT | (uint32_t)row};
    pass_buckets(index, home, hole);
    return hole;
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

enum status_code host_index_build(struct host_index *index, const struct host_index *from,
                                  uint64_t capacity, struct backend *backend, struct status *status)
{
    const struct index_view old = from->view;
    *index = (struct host_index){.capacity = capacity, .pages.shared = from->pages.shared};
    TRY(pages_grow(&index->pages, backend, host_index_bytes(capacity), status));
    /* With the same seed the keys keep their order, so both indexes are walked in sequence. */
    index->view =
        (struct index_view){(struct index_entry *)index->pages.base, buckets_for(capacity),
                            old.entries ? old.seed : secret_seed()};
    index->passed = (uint8_t *)(index->view.entries + index_size(index->view.buckets));
    host_index_clear(index);
    for (uint64_t at = 0; old.entries && at < index_size(old.buckets); at++)
        if (old.entries[at].word != 0)
            host_index_insert(index, old.entries[at].id, old.entries[at].word & ~WORD_PRESENT);
    return STATUS_OK;
}
