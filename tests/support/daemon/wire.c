#include "tests/support/daemon/wire.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "protocol/scanner.h"
#include "tests/support/suite.h"

enum {
    TIMEOUT_SECONDS = 120,
    RECEIVE_BYTES = 256 << 10,
    POLL_US = 2000,
    MAX_POLLS = 15000,
};

struct wire wire_open(const struct daemon *daemon)
{
    struct wire wire = {.socket = daemon_connect(daemon)};
    ck_assert_msg(wire.socket >= 0, "cannot connect:\n%s", daemon_log(daemon));
    const struct timeval timeout = {.tv_sec = TIMEOUT_SECONDS};
    ck_assert(setsockopt(wire.socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) == 0 &&
              setsockopt(wire.socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) == 0);
    wire.zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    ck_assert_ptr_nonnull(wire.zone);
    return wire;
}

void wire_close(struct wire *wire)
{
    close(wire->socket);
    free(wire->received);
    msgpack_zone_free(wire->zone);
    json_decref(wire->reply);
    *wire = (struct wire){.socket = -1};
}

const char *wire_format(const char *format, ...)
{
    static char texts[4][4096];
    static unsigned turn;
    char *text = texts[turn++ % 4];
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(text, sizeof *texts, format, arguments);
    va_end(arguments);
    ck_assert_uint_lt(length, sizeof *texts);
    return text;
}

void wire_send_bytes(struct wire *wire, const void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        const ssize_t sent =
            send(wire->socket, (const char *)data + done, bytes - done, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            ck_abort_msg("cannot send: %s", strerror(errno));
        done += sent < 0 ? 0 : (size_t)sent;
    }
}

void wire_send_pack(struct wire *wire, struct pack *pack)
{
    ck_assert(!pack->failed);
    struct iovec piece;
    for (uint64_t done = 0; pack_pieces(pack, done, &piece, 1) == 1; done += piece.iov_len)
        wire_send_bytes(wire, piece.iov_base, piece.iov_len);
    pack_free(pack);
}

void wire_send_json(struct wire *wire, const char *message)
{
    struct pack pack = {0};
    wire_json_pack(&pack, message);
    wire_send_pack(wire, &pack);
}

uint32_t wire_send(struct wire *wire, const char *method, const char *arguments)
{
    struct pack pack = {0};
    pack_request(&pack, ++wire->msgid, method);
    wire_json_pack(&pack, arguments);
    wire_send_pack(wire, &pack);
    return wire->msgid;
}

/* False at the stream's end. */
static bool receive_more(struct wire *wire)
{
    if (wire->used > 0)
        memmove(wire->received, wire->received + wire->used, wire->received_bytes - wire->used);
    wire->received_bytes -= wire->used;
    wire->used = 0;
    if (wire->capacity - wire->received_bytes < RECEIVE_BYTES) {
        wire->capacity = 2 * wire->received_bytes + RECEIVE_BYTES;
        char *larger = realloc(wire->received, wire->capacity);
        ck_assert_ptr_nonnull(larger);
        wire->received = larger;
    }
    const ssize_t received =
        recv(wire->socket, wire->received + wire->received_bytes, RECEIVE_BYTES, 0);
    if (received < 0 && errno == EINTR)
        return true;
    if (received < 0 && errno != ECONNRESET)
        ck_abort_msg("no reply: %s", strerror(errno));
    if (received <= 0) {
        ck_assert_msg(wire->received_bytes == 0, "the stream ends inside a reply");
        return false;
    }
    wire->received_bytes += (size_t)received;
    return true;
}

bool wire_receive_raw(struct wire *wire, msgpack_object *reply)
{
    struct scanner scanner = {0};
    enum scanner_result result = SCANNER_MORE;
    while (result == SCANNER_MORE) {
        if (wire->received)
            result = scanner_resume(&scanner, wire->received + wire->used,
                                    wire->received_bytes - wire->used, UINT32_MAX, 16);
        if (result == SCANNER_MORE && !receive_more(wire))
            return false;
    }
    msgpack_zone_clear(wire->zone);
    if (result != SCANNER_DONE ||
        !unpack_message(wire->received + wire->used, scanner.bytes, wire->zone, reply) ||
        reply->type != MSGPACK_OBJECT_ARRAY || reply->via.array.size != 4 ||
        reply->via.array.ptr[0].via.u64 != MESSAGE_REPLY)
        ck_abort_msg("the daemon sent something that is no reply");
    wire->used += scanner.bytes;
    return true;
}

json_t *wire_receive(struct wire *wire)
{
    msgpack_object reply;
    json_decref(wire->reply);
    wire->reply = NULL;
    if (wire_receive_raw(wire, &reply))
        wire->reply = wire_json_from(&reply);
    return wire->reply;
}

static json_t *receive_for(struct wire *wire, uint32_t msgid)
{
    json_t *reply = wire_receive(wire);
    ck_assert_msg(reply, "the connection closed before reply %u", msgid);
    ck_assert_msg(json_integer_value(json_array_get(reply, 1)) == msgid, "not reply %u: %s", msgid,
                  wire_json_show(reply));
    return reply;
}

json_t *wire_result(struct wire *wire, uint32_t msgid)
{
    const json_t *reply = receive_for(wire, msgid);
    json_t *result = json_array_get(reply, 3);
    if (!json_is_null(json_array_get(reply, 2)) || !json_is_object(result))
        ck_abort_msg("not a result: %s", wire_json_show(reply));
    return result;
}

static bool is_error(const json_t *reply, const char *code, const char *words)
{
    const json_t *error = json_array_get(reply, 2);
    const char *actual_code = json_string_value(json_array_get(error, 0));
    const char *message = json_string_value(json_array_get(error, 1));
    return actual_code && message && strcmp(actual_code, code) == 0 && strstr(message, words) &&
           json_is_null(json_array_get(reply, 3));
}

void wire_error(struct wire *wire, uint32_t msgid, const char *code, const char *words)
{
    const json_t *reply = receive_for(wire, msgid);
    ck_assert_msg(is_error(reply, code, words), "expected %s with \"%s\", got %s", code, words,
                  wire_json_show(reply));
}

json_t *wire_call(struct wire *wire, const char *method, const char *arguments)
{
    return wire_result(wire, wire_send(wire, method, arguments));
}

void wire_expect(struct wire *wire, const char *method, const char *arguments, const char *result)
{
    wire_match(wire_call(wire, method, arguments), result);
}

void wire_refused(struct wire *wire, const char *method, const char *arguments, const char *code,
                  const char *words)
{
    const json_t *reply = receive_for(wire, wire_send(wire, method, arguments));
    ck_assert_msg(is_error(reply, code, words), "%s %.500s: expected %s with \"%s\", got %s",
                  method, arguments, code, words, wire_json_show(reply));
}

void wire_match(const json_t *actual, const char *expected)
{
    if (!wire_json_matches(actual, expected))
        ck_abort_msg("expected %.1000s, got %s", expected, wire_json_show(actual));
}

void wire_await_stats(struct wire *wire, const char *expected)
{
    for (int polls = 0; polls < MAX_POLLS; polls++) {
        if (wire_json_matches(wire_call(wire, "stats", "{}"), expected))
            return;
        usleep(POLL_US);
    }
    wire_expect(wire, "stats", "{}", expected);
}

const json_t *wire_find(const json_t *value, const char *path)
{
    for (const char *key = path; *key;) {
        const size_t length = strcspn(key, ".");
        value = json_is_array(value) ? json_array_get(value, strtoul(key, NULL, 10))
                                     : json_object_getn(value, key, length);
        key += length + (key[length] == '.');
    }
    return value;
}

double wire_number(const json_t *value, const char *path)
{
    value = wire_find(value, path);
    ck_assert_msg(json_is_number(value), "there is no number at %s", path);
    return json_number_value(value);
}

void wire_await_calls(struct wire *wire, const char *method, long long calls)
{
    char path[64];
    snprintf(path, sizeof path, "methods.%s.count", method);
    const long long before = wire_integer(wire_call(wire, "stats", "{}"), path);
    for (int polls = 0; wire_integer(wire_call(wire, "stats", "{}"), path) < before + calls;
         polls++) {
        ck_assert_msg(polls < MAX_POLLS, "nobody calls %s", method);
        usleep(POLL_US);
    }
}

long long wire_integer(const json_t *value, const char *path)
{
    value = wire_find(value, path);
    ck_assert_msg(json_is_integer(value), "there is no integer at %s", path);
    return json_integer_value(value);
}
