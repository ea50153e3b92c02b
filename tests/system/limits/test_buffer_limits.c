/* The quotas on shared buffers, and what becomes of a buffer that its client never gets. */
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "daemon/server/buffers/orphans.h"
#include "protocol/limits.h"
#include "tests/support/daemon/client.h"
#include "tests/support/daemon/wire.h"

static struct daemon hotrowd;
static struct wire wire;

static void start(void)
{
    daemon_start(&hotrowd, (const char *[]){"--max-buffer-bytes", "16M", "--host-buffer-memory",
                                            "24M", NULL});
    wire = wire_open(&hotrowd);
    client_open(hotrowd.socket);
}

static void stop(void)
{
    daemon_stop(&hotrowd); /* with the connections' buffers still there */
    client_close();
    wire_close(&wire);
}

static enum hotrow_code alloc(uint64_t bytes, const struct hotrow_buffer **buffer)
{
    return hotrow_alloc(test_client, CLIENT_ARGS(alloc, .bytes = bytes), buffer);
}

START_TEST(bytes_are_limited_for_a_connection_and_for_all)
{
    const struct hotrow_buffer *first;
    const struct hotrow_buffer *second;
    wire_expect(&wire, "hello", "{}",
                "{'limits':{'buffer_bytes':16777216,'host_buffer_bytes':25165824}}");
    CLIENT_FAILS(alloc((16 << 20) + 1, &first), HOTROW_TOO_LARGE, "may hold 16777216");
    CLIENT_OK(alloc(16 << 20, &first));
    CLIENT_FAILS(alloc(1, &second), HOTROW_BUSY, "--max-buffer-bytes");
    ck_assert_ptr_null(second);
    wire_refused(&wire, "alloc", "{'bytes':8388609}", "out_of_memory", "--host-buffer-memory");
    wire_call(&wire, "alloc", "{'bytes':8388608}");
    CLIENT_OK(hotrow_free(test_client, first));
    CLIENT_OK(alloc(16 << 20, &first));
}
END_TEST

/* The client maps it a second time, which its `free` does not undo. */
START_TEST(a_freed_buffer_counts_for_as_long_as_a_client_maps_it)
{
    const struct hotrow_buffer *buffer;
    CLIENT_OK(alloc(16 << 20, &buffer));
    char *kept = mremap(buffer->data, 0, 1, MREMAP_MAYMOVE);
    ck_assert_ptr_ne(kept, MAP_FAILED);
    *kept = 7;
    CLIENT_OK(hotrow_free(test_client, buffer));
    wire_expect(&wire, "stats", "{}", "{'buffers':0,'memory':{'host_buffer_bytes':16777216}}");
    CLIENT_FAILS(alloc(16 << 20, &buffer), HOTROW_OUT_OF_MEMORY, "still map hold 16777216");
    ck_assert_int_eq(*kept, 7);
    munmap(kept, 1);
    CLIENT_OK(alloc(16 << 20, &buffer));
}
END_TEST

START_TEST(the_number_of_buffers_is_limited)
{
    const struct hotrow_buffer *buffer;
    for (uint64_t i = 0; i < limits_default().buffers; i++)
        CLIENT_OK(alloc(1, &buffer));
    CLIENT_FAILS(alloc(1, &buffer), HOTROW_BUSY, "limit of 256 buffers");
}
END_TEST

static void expect_only_a_new_buffer(void)
{
    const struct hotrow_buffer *buffer;
    CLIENT_OK(alloc(1, &buffer));
    CLIENT_CALL(select, .scores = CLIENT_FLOATS(1, 3, 2), .k = 1, .out = {buffer->id});
    client_expect_values(&test_reply->select->values, "3");
    CLIENT_OK(hotrow_stats(test_client, client_next_reply()));
    ck_assert_uint_eq(test_reply->stats->buffers, 1);
}

START_TEST(a_buffer_that_comes_too_late_is_freed)
{
    const struct hotrow_buffer *buffer;
    daemon_pause(&hotrowd, true);
    hotrow_set_timeout(test_client, 1);
    CLIENT_FAILS(alloc(1, &buffer), HOTROW_TIMED_OUT, "alloc");
    CLIENT_FAILS(alloc(1, &buffer), HOTROW_TIMED_OUT, "alloc");
    hotrow_set_timeout(test_client, 0);
    daemon_pause(&hotrowd, false);
    expect_only_a_new_buffer();
}
END_TEST

START_TEST(a_buffer_whose_descriptor_finds_no_room_is_freed)
{
    const struct hotrow_buffer *buffer;
    struct rlimit limit;
    ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &limit), 0);
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1, limit.rlim_max}), 0);
    const enum hotrow_code code = alloc(1, &buffer);
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);
    CLIENT_FAILS(code, HOTROW_UNAVAILABLE, "did not arrive");
    expect_only_a_new_buffer();
}
END_TEST

SUITE(buffer_limits)
{
    tcase_add_checked_fixture(tests, start, stop);
    tcase_add_test(tests, bytes_are_limited_for_a_connection_and_for_all);
    tcase_add_test(tests, the_number_of_buffers_is_limited);
    tcase_add_test(tests, a_buffer_that_comes_too_late_is_freed);
    tcase_add_test(tests, a_buffer_whose_descriptor_finds_no_room_is_freed);
    static struct orphans orphans;
    orphans_open(&orphans);
    if (orphans.inotify >= 0)
        tcase_add_test(tests, a_freed_buffer_counts_for_as_long_as_a_client_maps_it);
    else
        puts("buffer_limits: skipped: this kernel does not tell when a freed buffer is unmapped");
    orphans_close(&orphans);
}
