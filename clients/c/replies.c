/* From a whole message to the outcome of its call. */
#include "clients/c/client.h"

#include <stdio.h>

enum reply_part {
    PART_TYPE,
    PART_MSGID,
    PART_ERROR,
    PART_RESULT,
    PART_COUNT,
};

struct failure {
    enum hotrow_code code;
    char message[CLIENT_MESSAGE_BYTES];
};

void client_orphan(struct hotrow_client *client, struct call *call)
{
    const bool has_ticket = call->reply.prefetch && call->reply.prefetch->ticket;
    if (call->code == HOTROW_OK && (has_ticket || call->grant))
        TAILQ_INSERT_TAIL(&client->orphans, call, link);
    else
        call_free(call);
}

void client_settle(struct hotrow_client *client, struct call *call)
{
    if (call->state == CALL_WAITING) {
        client->waiting--;
        call->state = CALL_ANSWERED;
        TAILQ_INSERT_TAIL(&client->answered, call, link);
        return;
    }
    calls_remove(&client->calls, call);
    client_orphan(client, call);
}

static int shown_length(msgpack_object_str text)
{
    return text.size < CLIENT_MESSAGE_BYTES ? (int)text.size : CLIENT_MESSAGE_BYTES;
}

static void read_error(const msgpack_object *error, struct failure *failure)
{
    const bool is_pair = error->type == MSGPACK_OBJECT_ARRAY && error->via.array.size >= 2;
    const msgpack_object *parts = is_pair ? error->via.array.ptr : NULL;
    if (!parts || !unpack_is_text(&parts[0]) || !unpack_is_text(&parts[1])) {
        *failure = (struct failure){HOTROW_BAD_REPLY, "the reply's error is not [code, message]"};
        return;
    }
    const msgpack_object_str name = parts[0].via.str;
    const msgpack_object_str text = parts[1].via.str;
    for (enum status_code code = STATUS_OK + 1; code < STATUS_CODE_COUNT; code++) {
        if (unpack_equals(&parts[0], status_name(code))) {
            failure->code = (enum hotrow_code)code;
            snprintf(failure->message, sizeof failure->message, "%.*s", shown_length(text),
                     text.ptr);
            return;
        }
    }
    failure->code = HOTROW_OTHER_ERROR;
    snprintf(failure->message, sizeof failure->message, "%.*s: %.*s", shown_length(name), name.ptr,
             shown_length(text), text.ptr);
}

static void read_result(const msgpack_object *result, struct call *call, struct failure *failure)
{
    struct status status;
    enum status_code code = STATUS_OK;
    if (result->type != MSGPACK_OBJECT_MAP)
        code = unpack_mismatch(result, "a map", &status);
    else if (call->method->decode)
        code = call->method->decode(result, call, &status);
    failure->code = code == STATUS_OK ? HOTROW_OK : HOTROW_BAD_REPLY;
    if (code != STATUS_OK)
        snprintf(failure->message, sizeof failure->message, "the reply to %s: result%s",
                 call->method->name, status.message);
}

static void answer(struct hotrow_client *client, struct call *call, const msgpack_object *parts)
{
    struct failure failure;
    const bool succeeded = parts[PART_ERROR].type == MSGPACK_OBJECT_NIL;
    if (succeeded &&
        (call->method == &client_alloc_method || call->method == &client_attach_method ||
         call->method == &client_attach_gpu_method))
        call->descriptor = client_take_descriptor(client);
    call->buffers = &client->buffers;
    if (succeeded)
        read_result(&parts[PART_RESULT], call, &failure);
    else
        read_error(&parts[PART_ERROR], &failure);
    call->code = failure.code;
    if (failure.code != HOTROW_OK) {
        const size_t bytes = strlen(failure.message) + 1;
        char *kept = arena_alloc(&call->arena, bytes, 1);
        call->message = kept ? memcpy(kept, failure.message, bytes) : "no memory for the message";
    }
    client_settle(client, call);
}

/* An error with msgid 0 comes just before the daemon hangs up. Its code would tell a caller that
 * nothing was changed, which is sure only for the request at fault. */
static void accept_farewell(struct hotrow_client *client, const msgpack_object *error)
{
    struct failure failure;
    read_error(error, &failure);
    client_disconnect(client, client->calls.count == 1 ? failure.code : HOTROW_DISCONNECTED,
                      "the daemon closed the connection: %s", failure.message);
}

static bool has_type(const msgpack_object *message, uint32_t size, enum message_type type)
{
    return message->type == MSGPACK_OBJECT_ARRAY && message->via.array.size == size &&
           message->via.array.ptr[PART_TYPE].type == MSGPACK_OBJECT_POSITIVE_INTEGER &&
           message->via.array.ptr[PART_TYPE].via.u64 == type;
}

static void dispatch(struct hotrow_client *client, const msgpack_object *message)
{
    if (has_type(message, 3, MESSAGE_NOTIFICATION))
        return;
    if (!has_type(message, PART_COUNT, MESSAGE_REPLY)) {
        client_disconnect(client, HOTROW_BAD_REPLY, "the peer sent %s, which is no reply",
                          unpack_describe(message).text);
        return;
    }
    const msgpack_object *parts = message->via.array.ptr;
    const msgpack_object *msgid = &parts[PART_MSGID];
    const bool valid =
        msgid->type == MSGPACK_OBJECT_POSITIVE_INTEGER && msgid->via.u64 <= UINT32_MAX;
    struct call *call = valid ? calls_find(&client->calls, (uint32_t)msgid->via.u64) : NULL;
    if (call && call->state != CALL_ANSWERED)
        answer(client, call, parts);
    else if (valid && msgid->via.u64 == 0)
        accept_farewell(client, &parts[PART_ERROR]);
    else
        client_disconnect(client, HOTROW_BAD_REPLY, "the peer answered msgid %s, which is not open",
                          unpack_describe(msgid).text);
}

void client_accept(struct hotrow_client *client, const void *data, size_t bytes)
{
    msgpack_object message;
    if (unpack_message(data, bytes, client->zone, &message))
        dispatch(client, &message);
    else
        client_disconnect(client, HOTROW_DISCONNECTED, "no memory for a reply of %zu bytes", bytes);
    msgpack_zone_clear(client->zone);
}
