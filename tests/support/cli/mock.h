/* A scripted stand-in for the daemon, in the test's own thread. Messages are written as
 * tests/support/daemon/wire_json.h describes. Every failure here fails the test.
 * A suite that uses it calls tcase_add_checked_fixture(tests, mock_setup, mock_teardown), which
 * brings the folder of tests/support/files.h too. */
#ifndef HOTROW_TESTS_MOCK_H
#define HOTROW_TESTS_MOCK_H

#include "tests/support/daemon/wire.h"

void mock_setup(void);
void mock_teardown(void);
const char *mock_socket(void);

struct mock_peer {
    struct wire wire; /* to send with; its msgid is that of the last request received */
    msgpack_unpacker *unpacker;
    msgpack_unpacked message;
};

struct mock_peer mock_accept(void);
void mock_close(struct mock_peer *peer);
/* Whether a connection waits to be accepted. */
bool mock_has_caller(void);

/* The next message, which lasts until the one after it; NULL at the stream's end. */
const msgpack_object *mock_receive(struct mock_peer *peer);
/* The next request or notification must have just these arguments. Returns its msgid, or 0. */
uint32_t mock_expect(struct mock_peer *peer, const char *method, const char *arguments);

void mock_reply(struct mock_peer *peer, uint64_t msgid, const char *result);
void mock_refuse(struct mock_peer *peer, uint64_t msgid, const char *error);

/* A fixture in place of the one above, which also connects the client of
 * tests/support/daemon/client.h. */
extern struct mock_peer test_peer;
void mock_client_setup(void);
void mock_client_teardown(void);

/* The text of a tensor: MOCK_TENSOR("int64", "2", "7, 8"). */
#define MOCK_TENSOR(dtype, shape, data)                                                            \
    "{'dtype':'" dtype "','shape':[" shape "],'data':[" data "]}"

#endif
