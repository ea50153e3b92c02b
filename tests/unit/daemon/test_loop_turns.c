/* A loop sends and frees something huge a piece a turn. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/server/buffers/discard.h"
#include "daemon/server/buffers/output.h"
#include "tests/support/suite.h"

#define MIB ((size_t)1 << 20)

static void *drain(void *socket)
{
    static char bytes[MIB];
    while (read(*(int *)socket, bytes, sizeof bytes) > 0)
        continue;
    return NULL;
}

/* The socket blocks, which is what a client that keeps up amounts to. */
START_TEST(a_reply_goes_out_a_mebibyte_a_turn)
{
    struct output output = {0};
    struct tensor reply = {.dtype = DTYPE_FLOAT32, .rank = 1, .shape = {2 * MIB}};
    int ends[2];
    pthread_t reader;
    reply.data = calloc(1, tensor_bytes(&reply));
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    ck_assert_int_eq(pthread_create(&reader, NULL, drain, &ends[1]), 0);
    pack_tensor(output_pack(&output), &reply);
    for (size_t turn = 1; turn <= 8; turn++) {
        ck_assert_int_eq(output_send(&output, ends[0]), OUTPUT_WAITING);
        ck_assert_uint_eq(output.sent_in_all, turn * MIB);
    }
    ck_assert_int_eq(output_send(&output, ends[0]), OUTPUT_EMPTY);
    close(ends[0]);
    pthread_join(reader, NULL);
    close(ends[1]);
    output_clear(&output);
    free(reply.data);
}
END_TEST

START_TEST(only_a_large_block_is_freed_in_steps)
{
    unsigned steps = 0;
    discard_begin();
    discard(malloc(MIB));
    discard(NULL);
    ck_assert(!discard_step());
    discard(malloc(40 * MIB));
    while (discard_step())
        steps++;
    ck_assert_uint_ge(steps, 16);
    discard(malloc(40 * MIB));
    discard_end();
    ck_assert(!discard_step());
}
END_TEST

SUITE(loop_turns)
{
    tcase_add_test(tests, a_reply_goes_out_a_mebibyte_a_turn);
    tcase_add_test(tests, only_a_large_block_is_freed_in_steps);
}
