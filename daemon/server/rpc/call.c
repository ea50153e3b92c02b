#include "daemon/server/rpc/call.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/memory/host_memory.h"
#include "common/base/plain.h"
#include "daemon/server/buffers/discard.h"
#include "daemon/server/rpc/fetching.h"
#include "daemon/server/rpc/slow.h"
#include "kernels/fault.h"

enum {
    FIXARRAY_OF_3 = 0x93,
    FIXARRAY_OF_4 = 0x94,
    MOST_INTEGER_BYTES = 9,
    LEAST_FEATURE_VALUES = 5,
    MOST_QUICK_VALUES = 1 << 16,
#ifdef __SANITIZE_ADDRESS__
    MOST_SPARES = 1, /* so that a use after call_close() shows */
#else
    MOST_SPARES = 1024,
#endif
};

/* Hundreds of calls come and go together, which is more than malloc() has at hand. */
static struct call *take_spare(struct loop *loop)
{
    struct call *call = loop->spare_calls;
    if (!call)
        return calloc(1, sizeof *call);
    loop->spare_calls = call->next_spare;
    loop->spare_count--;
    const struct arena arena = call->request.arena;
    *call = (struct call){0};
    call->request.arena = arena;
    return call;
}

/* Hands a finished request back to its loop. Any thread. */
static void call_complete(struct request *request)
{
    struct loop *loop = ((const struct call *)request->owner)->loop;
    struct request *newest = atomic_load_explicit(&loop->completed, memory_order_relaxed);
    do {
        request->next = newest;
    } while (!atomic_compare_exchange_weak(&loop->completed, &newest, request));
    if (atomic_load(&loop->sleeping))
        uv_async_send(&loop->wake);
}

struct call *call_open(struct loop *loop, struct caller *caller, struct message *message)
{
    struct call *call = take_spare(loop);
    if (!call) {
        message_release(message);
        return NULL;
    }
    call->request.done = call_complete;
    call->request.owner = call;
    call->server = loop->server;
    call->loop = loop;
    call->caller = caller;
    call->ranges.buffers = &caller->buffers;
    call->ranges.arena = &call->request.arena;
    call->message = *message;
    call->start_ns = clock_ns();
    return call;
}

static void destroy(struct call *call)
{
    arena_clear_by(&call->request.arena, discard);
    free(call);
}

void call_close(struct call *call)
{
    struct loop *loop = call->loop;
    message_release(&call->message);
    if (call->request.descriptor.given)
        close((int)call->request.descriptor.value);
    if (loop->spare_count == MOST_SPARES) {
        destroy(call);
        return;
    }
    arena_rewind_by(&call->request.arena, discard);
    call->next_spare = loop->spare_calls;
    loop->spare_calls = call;
    loop->spare_count++;
}

void call_free_spares(struct loop *loop)
{
    for (; loop->spare_count > 0; loop->spare_count--) {
        struct call *call = loop->spare_calls;
        loop->spare_calls = call->next_spare;
        destroy(call);
    }
}

/* Reads the type and the msgid from the start of a message that cannot be unpacked. */
static bool peek_envelope(struct call *call, msgpack_zone *zone)
{
    const uint8_t *data = (const uint8_t *)call->message.data;
    const size_t bytes = call->message.bytes;
    if (bytes < 3)
        return false;
    call->notification = data[0] == FIXARRAY_OF_3 && data[1] == MESSAGE_NOTIFICATION;
    if (data[0] != FIXARRAY_OF_4 || data[1] != MESSAGE_REQUEST)
        return call->notification;
    struct scanner scanner = {0};
    msgpack_object msgid;
    if (scanner_resume(&scanner, data + 2, bytes - 2, MOST_INTEGER_BYTES, 0) != SCANNER_DONE ||
        !unpack_message(data + 2, scanner.bytes, zone, &msgid) ||
        msgid.type != MSGPACK_OBJECT_POSITIVE_INTEGER)
        return false;
    call->msgid = msgid.via.u64;
    return true;
}

static void make_fatal(struct call *call)
{
    peek_envelope(call, &call->loop->zone);
    call->notification = false;
    call->fatal = call->decoded = true;
}

void call_give_up(struct call *call, enum status_code code, const char *reason)
{
    make_fatal(call);
    status_set(&call->request.status, code, "%s", reason);
}

void call_refuse_stream(struct call *call, enum scanner_result fault, const struct scanner *scanner)
{
    const struct limits *limits = &call->server->config.limits;
    struct status *status = &call->request.status;
    make_fatal(call);
    if (fault == SCANNER_TOO_LARGE)
        status_set(status, STATUS_TOO_LARGE,
                   "the message has at least %" PRIu64 " bytes; the limit is %" PRIu64,
                   call->message.skipped + scanner_least_bytes(scanner), limits->message_bytes);
    else if (fault == SCANNER_TOO_DEEP)
        status_set(status, STATUS_TOO_LARGE, "the message is nested more than %" PRIu64 " deep",
                   limits->nesting);
    else if (fault == SCANNER_MALFORMED)
        status_set(status, STATUS_BAD_REQUEST,
                   "byte %" PRIu64 " of the message is 0xc1, which is not MessagePack",
                   call->message.skipped + scanner->bytes);
    else
        status_set(status, STATUS_BAD_REQUEST, "the stream ends %" PRIu64 " bytes into a message",
                   call->message.skipped + call->message.bytes);
}

static bool is_unsigned(msgpack_object_array array, uint32_t index)
{
    return index < array.size && array.ptr[index].type == MSGPACK_OBJECT_POSITIVE_INTEGER;
}

/* Returns the method's name, which the parameters follow; NULL if this is no RPC message. */
static const msgpack_object *read_envelope(struct call *call, const msgpack_object *message)
{
    if (message->type != MSGPACK_OBJECT_ARRAY || !is_unsigned(message->via.array, 0))
        return NULL;
    const msgpack_object_array parts = message->via.array;
    if (parts.ptr[0].via.u64 == MESSAGE_NOTIFICATION && parts.size == 3) {
        call->notification = true;
        return &parts.ptr[1];
    }
    if (parts.ptr[0].via.u64 != MESSAGE_REQUEST || !is_unsigned(parts, 1))
        return NULL;
    call->msgid = parts.ptr[1].via.u64;
    return parts.size == 4 ? &parts.ptr[2] : NULL;
}

/* Leaves `map` NULL for [], [nil] and [[]]. */
static enum status_code find_arguments(const msgpack_object *parameters, const msgpack_object **map,
                                       struct status *status)
{
    const msgpack_object *fault = parameters;
    if (parameters->type == MSGPACK_OBJECT_ARRAY && parameters->via.array.size == 0)
        return STATUS_OK;
    if (parameters->type == MSGPACK_OBJECT_ARRAY && parameters->via.array.size == 1) {
        const msgpack_object *only = parameters->via.array.ptr;
        if (only->type == MSGPACK_OBJECT_MAP)
            *map = only;
        if (*map || only->type == MSGPACK_OBJECT_NIL ||
            (only->type == MSGPACK_OBJECT_ARRAY && only->via.array.size == 0))
            return STATUS_OK;
        fault = only;
    }
    return status_fail(status, STATUS_BAD_REQUEST,
                       "the parameters must be an array that holds one map of arguments, but %s %s",
                       fault == parameters ? "they are" : "it holds", unpack_describe(fault).text);
}

static enum status_code read_message(struct call *call, const msgpack_object *message,
                                     struct status *status)
{
    const msgpack_object *name = read_envelope(call, message);
    if (!name) {
        call->fatal = true;
        return status_fail(status, STATUS_BAD_REQUEST,
                           "a message must be [0, msgid, method, [args]] or [2, method, [args]], "
                           "but this is %s",
                           unpack_describe(message).text);
    }
    if (!unpack_is_text(name))
        return status_fail(status, STATUS_BAD_REQUEST, "the method must be a string, not %s",
                           unpack_describe(name).text);
    call->method = method_find(name);
    if (!call->method)
        return status_fail(status, STATUS_UNKNOWN_METHOD, "there is no method %s",
                           unpack_describe(name).text);
    TRY(access_check(&call->caller->peer, call->method->needs, call->method->name, status));
    if (call->method->names_files)
        TRY(access_check_files(&call->caller->peer, call->method->name, status));
    const msgpack_object *map = NULL;
    TRY(find_arguments(name + 1, &map, status));
    call->request.kind = call->method->kind;
    void *args =
        call->method->ordering == ORDERING_BUFFER ? (void *)&call->buffer : &call->request.args;
    TRY(arguments_decode(call->method->arguments, map, args, &call->request.arena, &call->ranges,
                         status));
    TRY(ranges_separate(&call->ranges, status));
    TRY(ranges_find_device(&call->ranges, &call->request.device, status));
    /* Its lookup will most likely write there. */
    if (call->request.kind == REQUEST_PREFETCH && !call->request.device.given)
        call->request.device = buffers_device(&call->caller->buffers);
    return STATUS_OK;
}

/* msgpack-c takes short arrays' memory in small blocks, which would use up the reserve. */
static bool unpack(struct call *call, msgpack_zone *zone, msgpack_object *message)
{
    struct status ignored;
    const uint64_t bytes = call->message.values * sizeof *message;
    return (bytes < POOL_ALLOWANCE || host_memory_check(bytes, &ignored) == STATUS_OK) &&
           unpack_message(call->message.data, call->message.bytes, zone, message);
}

static enum status_code unpack_and_read(struct call *call, msgpack_zone *zone,
                                        struct status *status)
{
    struct server *server = call->server;
    msgpack_object message;
    if (call->message.skipped > 0)
        status_set(status, STATUS_OUT_OF_MEMORY,
                   "no memory to receive a message of %" PRIu64 " bytes",
                   call->message.skipped + call->message.bytes);
    else if (call->message.values > server_message_values(server))
        status_set(status, STATUS_TOO_LARGE,
                   "the message has %" PRIu64 " values; the limit is %" PRIu64
                   ", so send large tensors as {dtype, shape, data}",
                   call->message.values, server_message_values(server));
    else if (!unpack(call, zone, &message))
        status_set(status, STATUS_OUT_OF_MEMORY,
                   "no memory to unpack %" PRIu64
                   " values; tensors sent as {dtype, shape, data} need less",
                   call->message.values);
    else
        return read_message(call, &message, status);
    call->fatal = !peek_envelope(call, zone);
    return status->code;
}

/* At most, every value is in a plain array, or the values make as many features as they can. */
uint64_t call_decoded_bytes(const struct call *call)
{
    const uint64_t features = MIN(call->message.values / LEAST_FEATURE_VALUES, LIMIT_FEATURES);
    return sizeof *call + call->message.values * sizeof(int64_t) +
           features * sizeof(struct feature_args) + call->ranges.key_count * sizeof(struct slice);
}

bool call_is_slow_to_decode(const struct call *call)
{
    return call->message.values > MOST_QUICK_VALUES &&
           call->message.values <= server_message_values(call->server);
}

void call_read(struct call *call, msgpack_zone *zone)
{
    if (unpack_and_read(call, zone, &call->request.status) != STATUS_OK) {
        memset(&call->request.args, 0, sizeof call->request.args);
        arena_rewind(&call->request.arena);
    }
    msgpack_zone_clear(zone);
}

void call_end_decoding(struct call *call)
{
    call->decoded = true;
    call->most_bytes = 0;
    if (call->request.status.code != STATUS_OK)
        return;
    const double result = call->method->bound ? call->method->bound(call) : 0;
    const double limit = (double)call->server->config.limits.reply_bytes;
    call->most_bytes = call_decoded_bytes(call);
    call->result_bytes = (uint64_t)MIN(result, limit);
    call->fetching_bytes = fetching_bytes(call);
}

void call_decode(struct call *call)
{
    call_read(call, &call->loop->zone);
    call_end_decoding(call);
}

void call_pack_error(struct pack *pack, uint64_t msgid, struct status *status)
{
    /* A message may quote any bytes, and stock clients fail on a `str` that is not UTF-8. */
    plain_text(status->message);
    pack_array(pack, 4);
    pack_unsigned(pack, MESSAGE_REPLY);
    pack_unsigned(pack, msgid);
    pack_array(pack, 2);
    pack_text(pack, status_name(status->code));
    pack_text(pack, status->message);
    pack_nil(pack);
}

/* An operator chooses from the list of tables what to drop, so it may use the reserve. */
void call_start_survey(struct call *call)
{
    const bool before = host_memory_use_reserve(true);
    call->method->start(call);
    host_memory_use_reserve(before);
}

static void pack_survey(const struct call *call, struct pack *pack)
{
    const bool before = host_memory_use_reserve(true);
    call->method->pack(call, pack);
    host_memory_use_reserve(before);
}

static int take_descriptor(struct call *call)
{
    if (!call->request.descriptor.given)
        return buffer_take_descriptor(call->buffer.made);
    call->request.descriptor.given = false;
    return (int)call->request.descriptor.value;
}

static void pack_result(struct call *call, struct output *output)
{
    struct pack *pack = output_pack(output);
    const struct pack_mark mark = pack_mark(pack);
    pack_array(pack, 4);
    pack_unsigned(pack, MESSAGE_REPLY);
    pack_unsigned(pack, call->msgid);
    pack_nil(pack);
    (call->method->surveys ? pack_survey : call->method->pack)(call, pack);
    if (call->method->passes_descriptor)
        output_pass(output, take_descriptor(call));
    if (pack->reference_count > mark.reference_count && !pack->failed)
        output_keep(output, &call->request.arena, call_decoded_bytes(call));
    /* A write has been made, and must not be reported as refused. */
    if (!pack->failed || call->method->ordering != ORDERING_READ)
        return;
    pack_rewind(pack, mark);
    status_set(&call->request.status, STATUS_OUT_OF_MEMORY, "no memory for the reply");
    call_pack_error(pack, call->msgid, &call->request.status);
}

static void record(const struct call *call, uint64_t now_ns)
{
    struct server *server = call->server;
    const struct request *request = &call->request;
    struct method_stats *stats = &server->statistics.methods[call->method - methods];
    histogram_add(&stats->latency, now_ns - call->start_ns);
    if (request->status.code != STATUS_OK) {
        stats->errors++;
        server->statistics.errors[request->status.code]++;
        return;
    }
    traffic_count(&server->statistics.traffic, request, now_ns - call->start_ns);
    if (call->method->ordering == ORDERING_WRITE)
        server_note_dim(server, request->result.write.dim,
                        request->kind == REQUEST_CREATE &&
                            request->args.create.options.host_rows.given);
}

void call_record(const struct request *requests)
{
    struct statistics *statistics = &((const struct call *)requests->owner)->server->statistics;
    const uint64_t now_ns = clock_ns();
    pthread_mutex_lock(&statistics->mutex);
    for (const struct request *request = requests; request; request = request->next) {
        const struct call *call = request->owner;
        if (call->method)
            record(call, now_ns);
    }
    pthread_mutex_unlock(&statistics->mutex);
    slow_log(requests, now_ns);
}

void call_blame_fault(struct call *call)
{
    status_set(&call->request.status, STATUS_UNAVAILABLE,
               "the daemon is stopping after a fault: %s", fault_message());
}

/* What a dead GPU can look like. */
static bool may_follow_fault(enum status_code code)
{
    return code == STATUS_UNAVAILABLE || code == STATUS_OUT_OF_MEMORY || code == STATUS_INTERNAL;
}

void call_reply(struct call *call, struct output *output)
{
    struct status *status = &call->request.status;
    if (may_follow_fault(status->code) && fault_message())
        call_blame_fault(call);
    if (status->code == STATUS_OUT_OF_BOUNDS && call->request.overrun)
        ranges_explain_overrun(&call->ranges, call->request.overrun, status);
    if (call->notification) {
        /* Nobody else will hear of it. */
        const bool matters =
            call->method ? status->code != STATUS_OK : status->code == STATUS_OUT_OF_MEMORY;
        if (matters && log_allow(&call->server->client_log))
            log_write(LOG_LEVEL_WARNING, "a notification of %s failed: %s: %s",
                      call->method ? call->method->name : "an unread method",
                      status_name(status->code), status->message);
    } else if (output && call->method && status->code == STATUS_OK) {
        pack_result(call, output);
    } else if (output) {
        call_pack_error(output_pack(output), call->msgid, status);
    }
}
