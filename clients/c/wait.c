/* A call's life as its caller sees it: sent, and then waited for or abandoned. */
#include "clients/c/client.h"

#include <inttypes.h>
#include <unistd.h>

#include "clients/c/arguments.h"
#include "common/base/clock.h"

#define REPEATS 2 /* The first may reach a daemon that is still dying. */
#define RECONNECT_NS UINT64_C(2000000000)
#define RECONNECT_PAUSE_US 20000

static struct call *find_open(const struct hotrow_client *client, uint64_t number)
{
    struct call *call = calls_find(&client->calls, (uint32_t)number);
    return call && call->number == number && call->state != CALL_ABANDONED ? call : NULL;
}

/* Hands over an answered call's outcome. */
static enum hotrow_code finish(struct hotrow_client *client, struct call *call,
                               struct hotrow_reply **reply)
{
    const enum hotrow_code code = call->code;
    TAILQ_REMOVE(&client->answered, call, link);
    calls_remove(&client->calls, call);
    if (code != HOTROW_OK)
        client_fail_as(client, call);
    if (code == HOTROW_OK && reply)
        *reply = &call->reply;
    else
        call_free(call);
    return code;
}

/* Forgets a call that the daemon never got whole. */
static void withdraw(struct hotrow_client *client, struct call *call)
{
    if (call->state == CALL_WAITING)
        client->waiting--;
    else
        TAILQ_REMOVE(&client->answered, call, link);
    calls_remove(&client->calls, call);
    call_free(call);
}

static void abandon(struct hotrow_client *client, struct call *call)
{
    const bool answered = call->state == CALL_ANSWERED;
    call->state = CALL_ABANDONED;
    if (!answered) {
        client->waiting--;
        return;
    }
    TAILQ_REMOVE(&client->answered, call, link);
    client_settle(client, call);
}

/* Nobody will ever hold these tickets and buffers, which would keep cache lines and memory. */
static void pack_releases(struct pack *pack, const struct call_queue *orphans)
{
    for (const struct call *call = TAILQ_FIRST(orphans); call; call = TAILQ_NEXT(call, link)) {
        pack_array(pack, 3);
        pack_unsigned(pack, MESSAGE_NOTIFICATION);
        pack_text(pack, call->grant ? "free" : "release");
        pack_array(pack, 1);
        pack_map(pack, 1);
        if (call->grant)
            pack_unsigned_entry(pack, "buffer", call->grant->buffer);
        else
            pack_unsigned_entry(pack, "ticket", call->reply.prefetch->ticket);
    }
}

static enum hotrow_code encode(struct hotrow_client *client, const struct call *call,
                               const void *args)
{
    const struct client_method *method = call->method;
    struct pack *pack = &client->output;
    struct status status;
    pack_reset(pack);
    pack_releases(pack, &client->orphans);
    pack_request(pack, (uint32_t)call->number, method->name);
    const enum status_code code = client_pack_arguments(pack, method->arguments, args, &status);
    if (code != STATUS_OK)
        return client_fail(client, (enum hotrow_code)code, "args%s", status.message);
    if (pack->failed)
        return client_fail(client, HOTROW_OUT_OF_MEMORY, "no memory to encode %s", method->name);
    return HOTROW_OK;
}

/* More orphans may turn up during the send, so those that it carries are set apart. */
static enum hotrow_code transmit(struct hotrow_client *client, const struct call *call,
                                 uint64_t deadline)
{
    struct call_queue carried = TAILQ_HEAD_INITIALIZER(carried);
    TAILQ_CONCAT(&carried, &client->orphans, link);
    if (!client_transmit(client, deadline)) {
        TAILQ_CONCAT(&client->orphans, &carried, link);
        return client_fail(client, HOTROW_TIMED_OUT,
                           "the daemon did not take %s within %" PRIu32 " ms", call->method->name,
                           client->timeout_ms);
    }
    call_queue_clear(&carried);
    if (client->socket >= 0 || call->code == HOTROW_OK)
        return HOTROW_OK;
    /* To a daemon that has stopped reading, the request that it cut off is a bad one. */
    return call->code == HOTROW_BAD_REQUEST ? client_tell_loss(client, HOTROW_DISCONNECTED)
                                            : client_fail_as(client, call);
}

/* The call, or NULL with the cause in `*code`. */
static struct call *start(struct hotrow_client *client, const struct client_method *method,
                          const void *args, uint64_t deadline, enum hotrow_code *code)
{
    *code = client->socket < 0 ? client_reconnect(client) : HOTROW_OK;
    if (*code != HOTROW_OK)
        return NULL;
    struct call *call = calls_add(&client->calls, method);
    if (!call) {
        *code = client_fail(client, HOTROW_OUT_OF_MEMORY, "no memory for a call");
        return NULL;
    }
    client->waiting++;
    client->has_temporaries |= client_gives(method->arguments, args, "temporary");
    *code = encode(client, call, args);
    if (*code == HOTROW_OK)
        *code = transmit(client, call, deadline);
    if (*code == HOTROW_OK)
        return call;
    withdraw(client, call);
    return NULL;
}

/* Waits for `call`, or with NULL for any. Returns the answered call, or NULL at the deadline. */
static struct call *await(struct hotrow_client *client, struct call *call, uint64_t deadline)
{
    for (bool in_time = true;;
         in_time = client_receive(client, deadline) && clock_ns() < deadline) {
        struct call *candidate = call ? call : TAILQ_FIRST(&client->answered);
        if (candidate && candidate->state == CALL_ANSWERED)
            return candidate;
        if (!in_time)
            return NULL;
    }
}

enum hotrow_code client_send(struct hotrow_client *client, const struct client_method *method,
                             const void *args, uint64_t *number)
{
    enum hotrow_code code;
    struct call *call = start(client, method, args, client_own_deadline(client), &code);
    if (number) {
        *number = call ? call->number : 0;
    } else if (call) {
        /* This caller may never wait, and unread replies would pile up in the daemon. */
        abandon(client, call);
        client_receive(client, 0);
    }
    return code;
}

static enum hotrow_code call_once(struct hotrow_client *client, const struct client_method *method,
                                  const void *args, uint64_t deadline, struct hotrow_reply **reply)
{
    enum hotrow_code code;
    struct call *call = start(client, method, args, deadline, &code);
    if (!call)
        return code;
    if (await(client, call, deadline))
        return finish(client, call, reply);
    abandon(client, call);
    return client_fail(client, HOTROW_TIMED_OUT, "no reply to %s within %" PRIu32 " ms",
                       method->name, client->timeout_ms);
}

/* A repeat hides the loss from the caller, so nothing else may go with the connection. */
static bool holds_nothing(const struct hotrow_client *client)
{
    return client->calls.count == 0 && LIST_EMPTY(&client->buffers) && !client->has_temporaries;
}

static bool await_daemon(struct hotrow_client *client, uint64_t deadline)
{
    const uint64_t latest = clock_ns() + RECONNECT_NS;
    while (client_reconnect(client) != HOTROW_OK) {
        if (clock_ns() >= latest || clock_ns() >= deadline)
            return false;
        usleep(RECONNECT_PAUSE_US);
    }
    return true;
}

enum hotrow_code client_call(struct hotrow_client *client, const struct client_method *method,
                             const void *args, struct hotrow_reply **reply)
{
    if (reply)
        *reply = NULL;
    const uint64_t deadline = client_own_deadline(client);
    const bool alone = holds_nothing(client) && (client->socket >= 0 || client->loss_told);
    for (int repeats = 0;; repeats++) {
        const enum hotrow_code code = call_once(client, method, args, deadline, reply);
        if (code != HOTROW_DISCONNECTED || !alone || repeats == REPEATS ||
            !client_gives(method->arguments, args, "position") || !await_daemon(client, deadline))
            return code;
    }
}

static enum hotrow_code wait_for(struct hotrow_client *client, struct call *wanted, int timeout_ms,
                                 uint64_t *number, struct hotrow_reply **reply)
{
    struct call *call = await(client, wanted, client_deadline(timeout_ms));
    if (!call)
        return client_fail(client, HOTROW_TIMED_OUT, "no reply within %d ms", timeout_ms);
    if (number)
        *number = call->number;
    return finish(client, call, reply);
}

enum hotrow_code hotrow_wait(struct hotrow_client *client, uint64_t call, int timeout_ms,
                             struct hotrow_reply **reply)
{
    if (reply)
        *reply = NULL;
    struct call *wanted = find_open(client, call);
    if (!wanted)
        return client_fail(client, HOTROW_BAD_REQUEST, "call %" PRIu64 " is not open", call);
    return wait_for(client, wanted, timeout_ms, NULL, reply);
}

enum hotrow_code hotrow_wait_any(struct hotrow_client *client, uint64_t *call, int timeout_ms,
                                 struct hotrow_reply **reply)
{
    if (reply)
        *reply = NULL;
    if (call)
        *call = 0;
    if (client->waiting == 0 && TAILQ_EMPTY(&client->answered))
        return client_fail(client, HOTROW_BAD_REQUEST, "no call is open");
    return wait_for(client, NULL, timeout_ms, call, reply);
}

bool hotrow_answered(const struct hotrow_client *client)
{
    return !TAILQ_EMPTY(&client->answered);
}

void hotrow_abandon(struct hotrow_client *client, uint64_t call)
{
    struct call *open = find_open(client, call);
    if (open)
        abandon(client, open);
}
