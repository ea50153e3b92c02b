/* Host arrays that grow: where they stay, and how many addresses they take. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/base/memory/host_memory.h"
#include "daemon/store/host/address_space.h"
#include "daemon/store/host/pages.h"
#include "tests/support/suite.h"

#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

START_TEST(only_a_small_array_moves_and_a_large_one_has_room_for_the_machine)
{
    struct pages pages = {.elastic = true};
    struct pages moved = {0};
    struct status status;
    ASSERT_OK(pages_grow(&pages, suite_backend(), 1000, &status), &status);
    ck_assert_uint_le(pages.reserved, 4 * MIB);
    pages.base[999] = 7;
    ASSERT_OK(pages_prepare(&pages, suite_backend(), 5 * MIB, &moved, &status), &status);
    ck_assert(pages.base[999] == 7 && moved.base[999] == 7);
    ck_assert_uint_ge(moved.reserved, min_u64(host_memory_limit(), 256 * GIB));
    pages_free(&pages, suite_backend());
    pages_free(&moved, suite_backend());
}
END_TEST

START_TEST(what_has_been_trimmed_comes_back_as_zeros)
{
    struct pages pages = {.elastic = true};
    struct status status;
    ASSERT_OK(pages_grow(&pages, suite_backend(), 6 * MIB, &status), &status);
    const uint8_t *base = pages.base;
    pages.base[MIB - 1] = pages.base[MIB] = 7;
    pages_trim(&pages, suite_backend(), MIB);
    ck_assert_uint_eq(pages.bytes, MIB);
    ASSERT_OK(pages_grow(&pages, suite_backend(), 6 * MIB, &status), &status);
    ck_assert(pages.base == base && base[MIB - 1] == 7 && base[MIB] == 0);
    pages_free(&pages, suite_backend());
}
END_TEST

/* Each table may have seven that grow, on the host and on the GPU. */
START_TEST(the_arrays_of_4096_large_tables_leave_most_addresses_free)
{
    uint64_t taken = 0;
    for (int i = 0; i < 7 * 4096; i++) {
        const uint64_t addresses = address_space_take(32 * MIB, 1024 * GIB);
        if (addresses < 128 * MIB)
            ck_abort_msg("array %d cannot grow", i);
        taken += addresses;
    }
    ck_assert_uint_lt(taken, GIB << 16);
    address_space_give(taken);
    taken = address_space_take(32 * MIB, 64 * GIB);
    ck_assert_uint_eq(taken, 64 * GIB);
    address_space_give(taken);
}
END_TEST

/* Reads the array's first and last 16 bytes by a kernel. */
static void expect_device_reads(const struct pages *pages, uint8_t first, uint8_t last)
{
    struct backend *backend = suite_backend();
    struct status status;
    struct stream *stream;
    void *memory;
    ASSERT_OK(backend->ops->stream_open(backend, false, &stream, &status), &status);
    ASSERT_OK(backend->ops->alloc(backend, MEMORY_PINNED, 48, &memory, &status), &status);
    uint8_t *read = memory;
    uint64_t *rows = (uint64_t *)(read + 32);
    rows[0] = 0;
    rows[1] = pages->bytes / 16 - 1;
    backend->ops->copy_rows(stream, &(struct row_copy){.to = read,
                                                       .to_count = 2,
                                                       .from = pages->base,
                                                       .from_rows = rows,
                                                       .from_count = pages->bytes / 16,
                                                       .count = 2,
                                                       .stride = 16});
    ASSERT_OK(backend->ops->wait(stream, &status), &status);
    ck_assert_uint_eq(read[0], first);
    ck_assert_uint_eq(read[31], last);
    backend->ops->free(backend, MEMORY_PINNED, memory);
    backend->ops->stream_close(stream);
}

static void expect_exports_cover(const struct pages *pages)
{
    struct status status;
    uint64_t covered = 0;
    for (size_t i = 0; i < pages->piece_count; i++) {
        struct exported_piece piece;
        ASSERT_OK(pages_export_piece(pages, suite_backend(), i, &piece, &status), &status);
        ck_assert_uint_eq(piece.offset, covered);
        ck_assert_int_eq(fcntl(piece.descriptor, F_GETFD), FD_CLOEXEC);
        close(piece.descriptor);
        covered += piece.bytes;
    }
    ck_assert_uint_eq(covered, pages->bytes);
}

/* The second loop is a driver without host pieces. */
START_TEST(a_pinned_array_grows_and_shrinks_in_place)
{
    struct backend *backend = suite_backend();
    const struct host_piece_ops *host_pieces = backend->host_pieces;
    struct pages pages = {.elastic = true, .pinned = true};
    struct status status;
    backend->host_pieces = _i == 0 ? host_pieces : NULL;
    ASSERT_OK(pages_grow(&pages, backend, MIB, &status), &status);
    ck_assert(!pages.in_pieces && pages.bytes == MIB);
    pages.base[0] = 7;
    ASSERT_OK(pages_grow(&pages, backend, 6 * MIB, &status), &status);
    ck_assert(pages.in_pieces == (backend->host_pieces != NULL));
    const struct pages before = pages;
    for (int round = 0; round < 2; round++) {
        ASSERT_OK(pages_grow(&pages, backend, 9 * MIB, &status), &status);
        ck_assert(pages.base == before.base && pages.stamp != before.stamp);
        for (uint64_t at = 1; at < pages.bytes; at += 4096)
            if (pages.base[at] != 0)
                ck_abort_msg("new memory is not zero");
        memset(pages.base + 6 * MIB, 9, pages.bytes - 6 * MIB);
        expect_device_reads(&pages, 7, 9);
        if (pages.in_pieces)
            expect_exports_cover(&pages);
        pages_trim(&pages, backend, 6 * MIB);
        ck_assert_uint_eq(pages.bytes, 6 * MIB);
        expect_device_reads(&pages, 7, 0);
    }
    pages_free(&pages, backend);
    backend->host_pieces = host_pieces;
}
END_TEST

static void take_if_moved(struct pages *pages, struct pages *moved)
{
    if (!moved->base)
        return;
    pages_free(pages, suite_backend());
    *pages = *moved;
    *moved = (struct pages){0};
}

START_TEST(an_array_stays_whole_as_it_is_pinned_and_then_shared)
{
    struct backend *backend = suite_backend();
    struct pages pages = {0};
    struct pages moved = {0};
    struct status status;
    ASSERT_OK(pages_grow(&pages, backend, 6 * MIB, &status), &status);
    pages.base[0] = 7;
    pages.base[6 * MIB - 1] = 9;
    ASSERT_OK(pages_pin(&pages, backend, &moved, &status), &status);
    take_if_moved(&pages, &moved);
    ck_assert(pages.pinned && pages.in_pieces == (backend->host_pieces != NULL));
    expect_device_reads(&pages, 7, 9);

    pages.shared = true;
    ASSERT_OK(pages_prepare(&pages, backend, 6 * MIB, &moved, &status), &status);
    take_if_moved(&pages, &moved);
    ck_assert(pages.pinned && pages.sealed && !pages.in_pieces);
    expect_device_reads(&pages, 7, 9);
    pages_free(&pages, backend);
}
END_TEST

SUITE(pages)
{
    tcase_add_loop_test(tests, a_pinned_array_grows_and_shrinks_in_place, 0, 2);
    tcase_add_test(tests, an_array_stays_whole_as_it_is_pinned_and_then_shared);
    tcase_add_test(tests, only_a_small_array_moves_and_a_large_one_has_room_for_the_machine);
    tcase_add_test(tests, what_has_been_trimmed_comes_back_as_zeros);
    tcase_add_test(tests, the_arrays_of_4096_large_tables_leave_most_addresses_free);
}
