/* The input is what a client sends. It arrives in pieces, is cut into messages, and each is decoded
 * into a call, which does not run. */
#include <sys/param.h>

#include "daemon/server/connection/connection.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/mutate.h"
#include "tests/fuzz/scripts.h"

static struct server server;
static struct loop loop = {.server = &server};

static void seed_script(msgpack_object_array script, enum message_type type)
{
    const msgpack_object number = {MSGPACK_OBJECT_POSITIVE_INTEGER, .via.u64 = type};
    msgpack_sbuffer stream = {0};
    msgpack_packer packer = {&stream, msgpack_sbuffer_write};
    for (uint32_t i = 0; i < script.size; i++) {
        msgpack_object *call = script.ptr[i].via.array.ptr;
        msgpack_object parts[] = {
            number, number, call[0], {MSGPACK_OBJECT_ARRAY, .via.array = {1, &call[1]}}};
        const uint32_t skipped = type == MESSAGE_NOTIFICATION;
        msgpack_pack_object(&packer, (msgpack_object){MSGPACK_OBJECT_ARRAY,
                                                      .via.array = {4 - skipped, parts + skipped}});
    }
    fuzz_seed(stream.data, stream.size);
    msgpack_sbuffer_destroy(&stream);
}

void fuzz_start(void)
{
    server.config.limits = limits_default();
    server.config.limits.message_bytes = 2048;
    struct status status;
    struct engine_config engine = {.limits = server.config.limits};
    ASSERT_OK(backend_open(BACKEND_CPU, workers_open(1), &engine.backend, &status), &status);
    ASSERT_OK(engine_open(&engine, &server.config.engine, &status), &status);
    ck_assert(msgpack_zone_init(&loop.zone, MSGPACK_ZONE_CHUNK_SIZE));
    const msgpack_object_array scripts = scripts_all()->via.array;
    for (uint32_t i = 0; i < scripts.size; i++)
        seed_script(scripts.ptr[i].via.array, i % 4 ? MESSAGE_REQUEST : MESSAGE_NOTIFICATION);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    return seed % 2 ? LLVMFuzzerMutate(data, size, most) : mutate_value(data, size, most, seed);
}

/* msgpack-c must see a message end where the scanner does. */
static void check_cut(const struct message *message)
{
    msgpack_object value;
    size_t used = 0;
    ck_assert_int_eq(msgpack_unpack(message->data, message->bytes, &used, &loop.zone, &value),
                     MSGPACK_UNPACK_SUCCESS);
    ck_assert_uint_eq(used, message->bytes);
}

static void check_refusal(struct call *call)
{
    struct pack pack = {0};
    msgpack_object reply;
    fuzz_check_failure(&call->request.status);
    call_pack_error(&pack, call->msgid, &call->request.status);
    ck_assert(mutate_unpack((uint8_t *)pack.own, pack.own_bytes, 2, &loop.zone, &reply));
    pack_free(&pack);
}

/* Decodes all that is whole. False at a fatal error. */
static bool decode(struct connection *connection, bool ended)
{
    for (bool fatal = false; !fatal;) {
        struct message message;
        const enum scanner_result scan =
            input_next(&connection->input, &server.config.limits, &message);
        if (scan == SCANNER_MORE && (!ended || message.bytes == 0))
            return true;
        struct call *call = call_open(&loop, &connection->caller, &message);
        if (scan == SCANNER_DONE) {
            check_cut(&message);
            call_decode(call);
        } else {
            call_refuse_stream(call, scan, &connection->input.scanner);
        }
        if (call->request.status.code != STATUS_OK)
            check_refusal(call);
        fatal = call->fatal;
        call_close(call);
        msgpack_zone_clear(&loop.zone);
    }
    return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct connection connection = {.server = &server, .loop = &loop, .caller.buffers.loop = &loop};
    const size_t piece = size % 3 ? size : 1 + size % 13;
    for (size_t at = 0; at < size;) {
        struct iovec room;
        ck_assert(input_reserve(&connection.input, &room));
        const size_t bytes = MIN(MIN(piece, size - at), room.iov_len);
        memcpy(room.iov_base, data + at, bytes);
        input_commit(&connection.input, bytes);
        at += bytes;
        if (!decode(&connection, at == size))
            break;
    }
    input_clear(&connection.input);
    call_free_spares(&loop);
    return 0;
}
