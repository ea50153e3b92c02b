/* Messages of very many values, which are decoded beside the loop. */
#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "tests/support/daemon/served.h"

enum {
    MANY = 1 << 17,
    VERY_MANY = 1 << 22,
    TRIES = 5,
};

static void pack_zeros(struct pack *pack, const char *key, uint32_t count)
{
    pack_text(pack, key);
    pack_array(pack, count);
    for (uint32_t i = 0; i < count; i++)
        pack_unsigned(pack, 0);
}

/* Returns once the daemon has read all of it. It is refused as soon as it has been decoded. */
static void send_slow_message(struct wire *wire)
{
    struct pack pack = {0};
    pack_request(&pack, 7, "delete");
    pack_map(&pack, 2);
    pack_zeros(&pack, "ids", VERY_MANY);
    pack_zeros(&pack, "unheard_of", 1);
    wire_send_pack(wire, &pack);
    for (int unread = 1; unread > 0; usleep(100))
        ck_assert_int_eq(ioctl(wire->socket, SIOCOUTQ, &unread), 0);
}

/* A busy machine may keep the small call back for longer than the decoding takes, hence the tries.
 */
START_TEST(another_connection_is_answered_meanwhile)
{
    struct wire heavy = wire_open(&daemon_shared);
    bool overtaken = false;
    for (int tries = 0; tries < TRIES && !overtaken; tries++) {
        send_slow_message(&heavy);
        wire_call(&served, "hello", "{}");
        overtaken = poll(&(struct pollfd){.fd = heavy.socket, .events = POLLIN}, 1, 0) == 0;
        wire_error(&heavy, 7, "bad_request", "unheard_of");
    }
    ck_assert(overtaken);
    wire_close(&heavy);
}
END_TEST

/* Adds 1 to the one value of table "sum", MANY times. */
static void pack_adds(struct pack *pack, uint32_t msgid)
{
    pack_request(pack, msgid, "update");
    pack_map(pack, 4);
    pack_text(pack, "table");
    pack_text(pack, "sum");
    pack_text(pack, "op");
    pack_text(pack, "add");
    pack_zeros(pack, "ids", MANY);
    pack_text(pack, "values");
    pack_array(pack, MANY);
    for (uint32_t i = 0; i < MANY; i++) {
        pack_array(pack, 1);
        pack_unsigned(pack, 1);
    }
}

START_TEST(calls_keep_their_order)
{
    struct pack pack = {0};
    pack_request(&pack, 1, "create");
    wire_json_pack(&pack, "{'table':'sum','dim':1,'rows':1}");
    pack_adds(&pack, 2);
    pack_request(&pack, 3, "lookup");
    wire_json_pack(&pack, "{'features':[{'table':'sum','ids':[0]}]}");
    wire_send_pack(&served, &pack);
    wire_result(&served, 1);
    wire_result(&served, 2);
    wire_match(wire_result(&served, 3), "{'outputs':[{'data':[131072.0]}]}");
}
END_TEST

START_TEST(the_write_of_a_client_that_has_left_is_carried_out)
{
    struct wire leaving = wire_open(&daemon_shared);
    struct pack pack = {0};
    wire_call(&leaving, "create", "{'table':'sum','dim':1,'rows':1}");
    pack_adds(&pack, 1);
    wire_send_pack(&leaving, &pack);
    wire_close(&leaving);
    wire_await_stats(&served, "{'connections':1}");
    wire_expect(&served, "lookup", "{'features':[{'table':'sum','ids':[0]}]}",
                "{'outputs':[{'data':[131072.0]}]}");
}
END_TEST

SUITE(wire_decoding)
{
    served_add_fixtures(tests);
    tcase_add_test(tests, another_connection_is_answered_meanwhile);
    tcase_add_test(tests, calls_keep_their_order);
    tcase_add_test(tests, the_write_of_a_client_that_has_left_is_carried_out);
}
