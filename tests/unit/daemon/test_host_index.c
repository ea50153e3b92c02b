/* A sparse table's index, where random ids almost never take it: a key whose window is full. */
#include <pthread.h>
#include <sys/mman.h>

#include "common/base/memory/shared_file.h"
#include "daemon/store/host/host_index.h"
#include "kernels/attached.h"
#include "kernels/cpu/interface.h"
#include "kernels/locate.h"
#include "tests/support/suite.h"

enum {
    FULL_BUCKETS = 40,
    SETTLED = FULL_BUCKETS * INDEX_BUCKET,
    KEYS = SETTLED + 8,
};

static uint64_t next_id_at(const struct host_index *index, uint64_t bucket, uint64_t id)
{
    do
        id++;
    while (index_home(index->view, HOST_INDEX_TAG, id) != bucket * INDEX_BUCKET);
    return id;
}

START_TEST(a_key_whose_window_is_full_moves_its_neighbours_on)
{
    struct host_index index;
    struct status status;
    ASSERT_OK(host_index_build(&index, &(struct host_index){0}, KEYS, suite_backend(), &status),
              &status);
    static struct index_entry entries[2 * KEYS + 2 * INDEX_WINDOW];
    const struct index_view copy = {entries, index.view.buckets, index.view.seed};
    uint64_t ids[KEYS];
    for (uint64_t row = 0; row < KEYS; row++) {
        const uint64_t bucket = row < SETTLED ? row / INDEX_BUCKET : 0;
        ids[row] = next_id_at(&index, bucket, row > 0 ? ids[row - 1] : 0);
        index.shuffle_count = 0;
        const uint64_t entry = host_index_insert(&index, ids[row], row);
        ck_assert_uint_eq(index.view.entries[entry].id, ids[row]);
        ck_assert_int_eq(index.shuffle_count, row >= SETTLED);
        const struct entry_range range =
            row >= SETTLED ? index.shuffles[0] : (struct entry_range){0};
        for (uint64_t at = range.begin; at < range.end; at++)
            entries[at] = index.view.entries[at];
        entries[entry] = index.view.entries[entry];
    }
    for (uint32_t row = 0; row < KEYS; row++) {
        ck_assert_uint_eq(index_find(index.view, HOST_INDEX_TAG, ids[row]), WORD_PRESENT | row);
        ck_assert_uint_eq(index_find(copy, HOST_INDEX_TAG, ids[row]), WORD_PRESENT | row);
    }
    for (uint32_t row = 0; row < KEYS; row++) {
        host_index_remove(&index, ids[row]);
        for (uint32_t later = row + 1; later < KEYS; later++)
            if (index_find(index.view, HOST_INDEX_TAG, ids[later]) != (WORD_PRESENT | later))
                ck_abort_msg("removing key %u hides key %u", row, later);
    }
    for (uint64_t at = 0; at < index_size(index.view.buckets); at++)
        ck_assert_uint_eq(index.view.entries[at].table, INDEX_END);
    pages_free(&index.pages, suite_backend());
}
END_TEST

/* The copy gets only the entries that the changes return, as the GPU's does. */
START_TEST(probes_stay_short_and_right_while_keys_come_and_go)
{
    enum {
        HELD = 500,
        CHANGES = 20000
    };
    static struct index_entry entries[2 * HELD + 2 * INDEX_WINDOW];
    struct host_index index;
    struct status status;
    ASSERT_OK(host_index_build(&index, &(struct host_index){0}, HELD, suite_backend(), &status),
              &status);
    const struct index_view copy = {entries, index.view.buckets, index.view.seed};
    for (uint64_t id = 0; id < CHANGES; id++) {
        if (id >= HELD) {
            if (!index_find(index.view, HOST_INDEX_TAG, id - HELD) ||
                !index_find(copy, HOST_INDEX_TAG, id - HELD))
                ck_abort_msg("a key is hidden");
            const uint64_t at = host_index_remove(&index, id - HELD);
            entries[at] = index.view.entries[at];
        }
        const uint64_t at = host_index_insert(&index, id, id % HELD);
        entries[at] = index.view.entries[at];
    }
    uint32_t ends = 0;
    for (uint64_t bucket = 0; bucket < index.view.buckets; bucket++)
        ends += index_ends_at(&index.view.entries[bucket * INDEX_BUCKET]);
    ck_assert_uint_gt(ends, index.view.buckets / 2);
    pages_free(&index.pages, suite_backend());
}
END_TEST

struct prober {
    struct table_view table;
    struct overlay overlay;
    const uint64_t *ids;
    _Atomic unsigned wrong;
    _Atomic unsigned rounds;
    _Atomic bool done;
};

static void *probe_on(void *context)
{
    struct prober *prober = context;
    uint64_t locations[SETTLED];
    for (; !prober->done; prober->rounds++) {
        overlay_locate(&prober->table, &prober->overlay,
                       (struct integers){prober->ids, SETTLED, sizeof *prober->ids}, locations);
        for (uint64_t row = 0; row < SETTLED; row++)
            prober->wrong += locations[row] != (LOCATION_ROW | row);
    }
    return NULL;
}

/* As an attached client does, through a mapping of its own. Each new key moves some of the others.
 */
START_TEST(a_reader_beside_the_writer_finds_keys_that_are_being_moved)
{
    static struct index_entry no_entries[INDEX_BUCKET + INDEX_WINDOW];
    struct host_index index;
    struct status status;
    _Atomic uint64_t moves = 0;
    uint64_t ids[KEYS];
    ASSERT_OK(host_index_build(&index, &(struct host_index){.pages.shared = true}, KEYS,
                               suite_backend(), &status),
              &status);
    host_index_clear(&(struct host_index){.view = {no_entries, 1, 0}});
    index.moves = &moves;
    for (uint64_t row = 0; row < KEYS; row++)
        ids[row] =
            next_id_at(&index, row < SETTLED ? row / INDEX_BUCKET : 0, row > 0 ? ids[row - 1] : 0);
    struct prober prober = {
        .table = {.tag = HOST_INDEX_TAG, .id_count = UINT64_MAX, .index = index.view},
        .overlay = {{no_entries, 1, 0}, &moves},
        .ids = ids};
    prober.table.index.entries = shared_file_map(index.pages.file, index.pages.bytes, false);
    for (int turn = 0; turn < 200; turn++) {
        pthread_t thread;
        for (uint64_t row = 0; row < SETTLED; row++)
            host_index_insert(&index, ids[row], row);
        prober.done = false;
        prober.rounds = 0;
        ck_assert_int_eq(pthread_create(&thread, NULL, probe_on, &prober), 0);
        while (prober.rounds == 0)
            sched_yield();
        for (uint64_t row = SETTLED; row < KEYS; row++)
            host_index_insert(&index, ids[row], row);
        prober.done = true;
        pthread_join(thread, NULL);
        for (uint64_t row = 0; row < KEYS; row++)
            host_index_remove(&index, ids[row]);
    }
    ck_assert_uint_gt(moves, 0);
    ck_assert_uint_eq(prober.wrong, 0);
    munmap(prober.table.index.entries, index.pages.bytes);
    pages_free(&index.pages, suite_backend());
}
END_TEST

SUITE(host_index)
{
    tcase_add_test(tests, a_reader_beside_the_writer_finds_keys_that_are_being_moved);
    tcase_add_test(tests, a_key_whose_window_is_full_moves_its_neighbours_on);
    tcase_add_test(tests, probes_stay_short_and_right_while_keys_come_and_go);
}
