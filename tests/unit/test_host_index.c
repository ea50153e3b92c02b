/* A sparse table's index, where random ids almost never take it: a key whose window is full. */
#include "daemon/store/host_index.h"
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
    uint64_t ids[KEYS];
    for (uint64_t row = 0; row < KEYS; row++) {
        const uint64_t bucket = row < SETTLED ? row / INDEX_BUCKET : 0;
        ids[row] = next_id_at(&index, bucket, row > 0 ? ids[row - 1] : 0);
        index.shuffled = false;
        const uint64_t entry = host_index_insert(&index, ids[row], row);
        ck_assert_uint_eq(index.view.entries[entry].id, ids[row]);
        ck_assert_int_eq(index.shuffled, row >= SETTLED);
    }
    for (uint32_t row = 0; row < KEYS; row++)
        ck_assert_uint_eq(index_find(index.view, HOST_INDEX_TAG, ids[row]), WORD_PRESENT | row);
    pages_free(&index.pages, suite_backend());
}
END_TEST

SUITE(host_index)
{
    tcase_add_test(tests, a_key_whose_window_is_full_moves_its_neighbours_on);
}
