/* A raw MessagePack-RPC client, which can send anything. Every failure here fails the test.
 * Arguments and results are written as tests/support/daemon/wire_json.h describes. */
#ifndef HOTROW_TESTS_WIRE_H
#define HOTROW_TESTS_WIRE_H

#include "tests/support/daemon/daemon.h"
#include "tests/support/daemon/wire_json.h"

struct wire {
    int socket;
    uint32_t msgid; /* of the last request */
    char *received;
    size_t received_bytes;
    size_t capacity;
    size_t used; /* by the replies already returned */
    msgpack_zone *zone;
    json_t *reply;
};

struct wire wire_open(const struct daemon *daemon);
void wire_close(struct wire *wire);

void wire_send_bytes(struct wire *wire, const void *data, size_t bytes);
void wire_send_pack(struct wire *wire, struct pack *pack); /* and frees it */
void wire_send_json(struct wire *wire, const char *message);
/* Returns the msgid. */
uint32_t wire_send(struct wire *wire, const char *method, const char *arguments);

/* What these return lasts until the next reply is received. */
bool wire_receive_raw(struct wire *wire, msgpack_object *reply); /* false at the stream's end */
json_t *wire_receive(struct wire *wire);                         /* NULL at the stream's end */
/* The next reply must be a result, or an error with this code and these words in its message. */
json_t *wire_result(struct wire *wire, uint32_t msgid);
void wire_error(struct wire *wire, uint32_t msgid, const char *code, const char *words);

/* Whole round trips. A result matches if it has at least the keys given, at every depth. */
json_t *wire_call(struct wire *wire, const char *method, const char *arguments);
void wire_expect(struct wire *wire, const char *method, const char *arguments, const char *result);
void wire_refused(struct wire *wire, const char *method, const char *arguments, const char *code,
                  const char *words);
void wire_match(const json_t *actual, const char *expected);
/* Asks for `stats` until they match. */
void wire_await_stats(struct wire *wire, const char *expected);
/* Waits until the daemon has answered this many more requests of a method. */
void wire_await_calls(struct wire *wire, const char *method, long long calls);

/* What lies at a path of keys and indices, such as "tables.items.version" or "outputs.0". */
const json_t *wire_find(const json_t *value, const char *path); /* or NULL */
double wire_number(const json_t *value, const char *path);
long long wire_integer(const json_t *value, const char *path);

/* For arguments with numbers in them. The last four results stay valid. */
const char *wire_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
