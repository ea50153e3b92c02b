#include <stdlib.h>
#include <string.h>

#include "protocol/pack.h"
#include "protocol/unpack.h"
#include "tests/support/suite.h"

START_TEST(large_data_is_borrowed_and_pieces_resume_at_any_byte)
{
    static float values[2][600];
    for (int i = 0; i < 1200; i++)
        values[i / 600][i % 600] = (float)i;
    struct pack pack = {0};
    pack_array(&pack, 2);
    for (int i = 0; i < 2; i++)
        pack_tensor(&pack,
                    &(struct tensor){DTYPE_FLOAT32, MEMORY_HOST, 2, {3, 200}, .data = values[i]});
    struct iovec pieces[8];
    ck_assert_uint_eq(pack_pieces(&pack, 0, pieces, 8), 4);
    ck_assert_ptr_eq(pieces[1].iov_base, values[0]);
    ck_assert_ptr_eq(pieces[3].iov_base, values[1]);
    ck_assert_uint_eq(pack_pieces(&pack, pack.bytes, pieces, 8), 0);

    char *bytes = malloc(pack.bytes);
    for (uint64_t i = 0; i < pack.bytes; i++) {
        ck_assert_uint_eq(pack_pieces(&pack, i, pieces, 1), 1);
        bytes[i] = *(const char *)pieces[0].iov_base;
    }
    msgpack_zone *zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    msgpack_object message;
    ck_assert(unpack_message(bytes, pack.bytes, zone, &message));
    for (int i = 0; i < 2; i++) {
        struct tensor tensor;
        struct status status;
        ASSERT_OK(unpack_tensor(&message.via.array.ptr[i], 0, NULL, &tensor, &status), &status);
        ck_assert(tensor.rank == 2 && tensor.shape[0] == 3 && tensor.shape[1] == 200);
        ck_assert(tensor_real(&tensor, 0) == 600 * i && tensor_real(&tensor, 599) == 600 * i + 599);
    }
    msgpack_zone_free(zone);
    free(bytes);
    pack_free(&pack);
}
END_TEST

START_TEST(a_length_past_32_bits_fails_and_is_not_cut)
{
    struct pack pack = {0};
    pack_binary(&pack, "", (UINT64_C(1) << 32) + 1);
    ck_assert(pack.failed);
    pack_reset(&pack);
    pack_array(&pack, UINT32_MAX);
    ck_assert(!pack.failed && pack.bytes == 5);
    pack_map(&pack, UINT64_C(1) << 32);
    ck_assert(pack.failed);
    pack_free(&pack);
}
END_TEST

START_TEST(text_of_any_length_fits_whatever_room_is_left)
{
    enum {
        TEXTS = 2000
    };
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJ";
    struct pack pack = {0};
    pack_array(&pack, TEXTS);
    for (size_t i = 0; i < TEXTS; i++)
        pack_text(&pack, letters + i % sizeof letters);
    ck_assert(!pack.failed && pack.bytes == pack.own_bytes);
    msgpack_zone *zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    msgpack_object message;
    ck_assert(unpack_message(pack.own, pack.bytes, zone, &message));
    for (size_t i = 0; i < TEXTS; i++) {
        ck_assert(unpack_equals(&message.via.array.ptr[i], letters + i % sizeof letters));
        ck_assert(!unpack_equals(&message.via.array.ptr[i], "abc"));
    }
    msgpack_zone_free(zone);
    pack_free(&pack);
}
END_TEST

START_TEST(a_rewound_arena_uses_its_small_block_again)
{
    struct arena arena = {0};
    ck_assert_ptr_nonnull(arena_zeroed(&arena, 5000, 1));
    arena_rewind(&arena);
    ck_assert_ptr_null(arena.blocks);
    const void *small = arena_zeroed(&arena, 100, 1);
    ck_assert_ptr_nonnull(arena_zeroed(&arena, 5000, 1));
    arena_rewind(&arena);
    ck_assert_ptr_eq(arena_zeroed(&arena, 400, 1), small);
    arena_clear(&arena);
}
END_TEST

SUITE(pack)
{
    tcase_add_test(tests, text_of_any_length_fits_whatever_room_is_left);
    tcase_add_test(tests, a_rewound_arena_uses_its_small_block_again);
    tcase_add_test(tests, large_data_is_borrowed_and_pieces_resume_at_any_byte);
    tcase_add_test(tests, a_length_past_32_bits_fails_and_is_not_cut);
}
