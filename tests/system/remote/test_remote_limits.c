/* What requests that wait for the store cost the daemon. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/daemon/strain.h"
#include "tests/support/redis/cluster.h"

enum {
    REQUESTS = 32,
    IDS = 256, /* of 16 KiB each, so the requests would hold 128 MiB together */
};

static struct cluster store;

static void start(void)
{
    struct status status;
    ASSERT_OK(cluster_start(&store, &(struct cluster_options){0}, &status), &status);
    /* Or malloc() keeps some twenty freed blocks, which would hide the difference. */
    ck_assert_int_eq(setenv("MALLOC_MMAP_THRESHOLD_", "1048576", 1), 0);
    strain_start(DAEMON_FLAGS("--remote", store.address, "--remote-timeout-ms", "60000",
                              "--connection-memory", "16M"));
    wire_call(&polite, "create", "{'table':'t','remote':true,'dim':4096,'rows':256,'host_rows':1}");
}

static void stop(void)
{
    strain_stop();
    cluster_stop(&store);
}

static const char *all_ids(void)
{
    static char text[IDS * sizeof "999,"];
    char *end = text + sprintf(text, "0");
    for (int id = 1; id < IDS; id++)
        end += sprintf(end, ",%d", id);
    return text;
}

static const char *bag(void)
{
    return wire_format("{'features':[{'table':'t','pool':'sum','ids':[%s],'lengths':[%d]}]}",
                       all_ids(), IDS);
}

static void send_bag(long long ticket)
{
    (void)ticket;
    wire_send(&polite, "lookup", bag());
}

static void send_ticket(long long ticket)
{
    wire_send(&polite, "lookup", wire_format("{'ticket':%lld}", ticket));
}

static void send_jagged(long long ticket)
{
    (void)ticket;
    wire_send(&polite, "lookup",
              wire_format("{'features':[{'table':'t','pool':'sum'}],"
                          "'jagged':{'ids':[%s],'lengths':[%d]}}",
                          all_ids(), IDS));
}

static void send_search(long long ticket)
{
    (void)ticket;
    wire_send(
        &polite, "topk",
        wire_format("{'table':'t','k':1,'query_ids':[0],'candidates':{'ids':[%s]}}", all_ids()));
}

static void (*const senders[])(long long) = {send_bag, send_ticket, send_jagged, send_search};

START_TEST(small_requests_for_many_rows_take_turns_in_the_pool)
{
    long long tickets[REQUESTS] = {0};
    for (int i = 0; senders[_i] == send_ticket && i < REQUESTS; i++)
        tickets[i] = wire_integer(wire_call(&polite, "prefetch", bag()), "ticket");
    strain_mark_memory();
    for (int i = 0; i < REQUESTS; i++)
        senders[_i](tickets[i]);
    for (int i = 0; i < REQUESTS; i++) {
        msgpack_object reply;
        ck_assert(wire_receive_raw(&polite, &reply));
        ck_assert_msg(reply.via.array.ptr[2].type == MSGPACK_OBJECT_NIL, "%s",
                      wire_json_show(wire_json_from(&reply)));
    }
    if (STRAIN_MEASURES)
        ck_assert_uint_lt(strain_memory_rise(), 48 * MIB);
    wire_await_stats(&polite, "{'memory':{'connection_bytes':0}}");
}
END_TEST

SUITE_WITH(remote_limits, .skip_reason = cluster_skip_reason)
{
    tcase_add_checked_fixture(tests, start, stop);
    tcase_add_loop_test(tests, small_requests_for_many_rows_take_turns_in_the_pool, 0,
                        sizeof senders / sizeof *senders);
}
