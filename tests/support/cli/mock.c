#include "tests/support/cli/mock.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "tests/support/daemon/client.h"
#include "tests/support/files.h"

enum {
    BACKLOG = 4,
    TIMEOUT_MS = 120000,
    RECEIVE_BYTES = 65536,
};

static int listener = -1;
static struct sockaddr_un address = {.sun_family = AF_UNIX};

void mock_setup(void)
{
    files_setup();
    snprintf(address.sun_path, sizeof address.sun_path, "%s", files_path("mock.sock"));
    listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    ck_assert_int_ge(listener, 0);
    ck_assert_int_eq(bind(listener, (struct sockaddr *)&address, sizeof address), 0);
    ck_assert_int_eq(listen(listener, BACKLOG), 0);
}

void mock_teardown(void)
{
    close(listener);
    files_teardown();
}

const char *mock_socket(void)
{
    return address.sun_path;
}

static bool is_readable(int descriptor, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, timeout_ms) == 1;
}

bool mock_has_caller(void)
{
    return is_readable(listener, 0);
}

struct mock_peer mock_accept(void)
{
    ck_assert_msg(is_readable(listener, TIMEOUT_MS), "nobody connects");
    struct mock_peer peer = {.wire.socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC),
                             .unpacker = msgpack_unpacker_new(RECEIVE_BYTES)};
    ck_assert(peer.wire.socket >= 0 && peer.unpacker);
    return peer;
}

void mock_close(struct mock_peer *peer)
{
    if (!peer->unpacker)
        return;
    msgpack_unpacked_destroy(&peer->message);
    msgpack_unpacker_free(peer->unpacker);
    peer->unpacker = NULL;
    wire_close(&peer->wire);
}

const msgpack_object *mock_receive(struct mock_peer *peer)
{
    msgpack_unpack_return state;
    while ((state = msgpack_unpacker_next(peer->unpacker, &peer->message)) ==
           MSGPACK_UNPACK_CONTINUE) {
        if (!msgpack_unpacker_reserve_buffer(peer->unpacker, RECEIVE_BYTES) ||
            !is_readable(peer->wire.socket, TIMEOUT_MS))
            ck_abort_msg("no request comes");
        const ssize_t got =
            read(peer->wire.socket, msgpack_unpacker_buffer(peer->unpacker), RECEIVE_BYTES);
        if (got <= 0)
            return NULL;
        msgpack_unpacker_buffer_consumed(peer->unpacker, (size_t)got);
    }
    const msgpack_object *message = &peer->message.data;
    if (state != MSGPACK_UNPACK_SUCCESS || message->type != MSGPACK_OBJECT_ARRAY ||
        message->via.array.size < 3)
        ck_abort_msg("the client sent something that is no request");
    const msgpack_object *parts = message->via.array.ptr;
    peer->wire.msgid = parts[0].via.u64 == MESSAGE_REQUEST ? (uint32_t)parts[1].via.u64 : 0;
    return message;
}

uint32_t mock_expect(struct mock_peer *peer, const char *method, const char *arguments)
{
    const msgpack_object *message = mock_receive(peer);
    ck_assert_msg(message, "the client left before %s", method);
    json_t *actual = wire_json_from(message);
    const uint32_t msgid = peer->wire.msgid;
    wire_match(actual, msgid ? wire_format("[0,%u,'%s',[%s]]", msgid, method, arguments)
                             : wire_format("[2,'%s',[%s]]", method, arguments));
    /* A match allows further keys; each key, at any depth, brings one colon. */
    int surplus = 0;
    for (const char *at = wire_json_show(actual); *at; at++)
        surplus += *at == ':';
    for (const char *at = arguments; *at; at++)
        surplus -= *at == ':';
    ck_assert_msg(surplus == 0, "more than %s: %s", arguments, wire_json_show(actual));
    json_decref(actual);
    return msgid;
}

void mock_reply(struct mock_peer *peer, uint64_t msgid, const char *result)
{
    wire_send_json(&peer->wire, wire_format("[1,%u,null,%s]", (uint32_t)msgid, result));
}

void mock_refuse(struct mock_peer *peer, uint64_t msgid, const char *error)
{
    wire_send_json(&peer->wire, wire_format("[1,%u,%s,null]", (uint32_t)msgid, error));
}

struct mock_peer test_peer;

void mock_client_setup(void)
{
    mock_setup();
    client_open(mock_socket());
    test_peer = mock_accept();
}

void mock_client_teardown(void)
{
    client_close();
    mock_close(&test_peer);
    mock_teardown();
}
