/* The baseline: each row is a Redis string, and a lookup is one MGET. Redis pools nothing.
 * Only keys under this load's own prefix are written, and none that exists is replaced. They have
 * no time to live, which would slow each read. */
#include "clients/cli/loadtest/generator/request.h"
#include "common/base/address.h"

#if HOTROW_HAS_HIREDIS

#include <errno.h>
#include <hiredis/hiredis.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

#define KEYS_A_COMMAND 1024 /* while filling and cleaning */
#define MOST_KEY_BYTES 64   /* with its framing */
#define MOST_FRAME_BYTES 32
#define READ_BYTES ((size_t)128 << 10)

/* Commands are written here, since hiredis's formatting would cost as much as Redis's answer. */
struct session {
    struct load *load;
    redisContext *context;
    char *command;
    char *end;
    char incoming[READ_BYTES];
};

static enum status_code lost(const struct session *session, const char *cause,
                             struct status *status)
{
    return load_fail(session->load, HOTROW_DISCONNECTED, status, "Redis at %s: %s",
                     session->load->plan.redis, cause);
}

static enum status_code dial(struct session *session, struct status *status)
{
    const struct load_plan *plan = &session->load->plan;
    const struct timeval timeout = {plan->timeout_ms / 1000, plan->timeout_ms % 1000 * 1000L};
    const char *text = plan->redis + (strncmp(plan->redis, "redis://", 8) == 0 ? 8 : 0);
    struct address address;
    if (text == plan->redis && (strchr(text, '/') || !strchr(text, ':')))
        session->context = redisConnectUnixWithTimeout(text, timeout);
    else if (address_parse(text, strlen(text), 0, &address) == ADDRESS_OK && address.port != 0)
        session->context = redisConnectWithTimeout(address.host, address.port, timeout);
    else
        return status_fail(status, STATUS_BAD_REQUEST,
                           "Redis's address must be a socket's path or HOST:PORT");
    if (!session->context)
        return load_no_memory(status, "a connection");
    if (session->context->err || redisSetTimeout(session->context, timeout) != REDIS_OK)
        return lost(session, session->context->errstr, status);
    return STATUS_OK;
}

/* For commands of up to `keys` keys, each with `value_bytes`. Close it whatever the code. */
static enum status_code session_open(struct load *load, uint64_t keys, uint64_t value_bytes,
                                     struct session **session, struct status *status)
{
    *session = calloc(1, sizeof **session);
    if (!*session)
        return load_no_memory(status, "a connection");
    (*session)->load = load;
    (*session)->command = malloc((keys + 1) * (MOST_KEY_BYTES + MOST_FRAME_BYTES + value_bytes));
    return (*session)->command ? dial(*session, status) : load_no_memory(status, "a command");
}

static void session_close(struct session *session)
{
    if (!session)
        return;
    if (session->context)
        redisFree(session->context);
    free(session->command);
    free(session);
}

static char *put_number(char *to, uint64_t number)
{
    char digits[20];
    size_t first = sizeof digits;
    do
        digits[--first] = (char)('0' + number % 10);
    while (number /= 10);
    return mempcpy(to, digits + first, sizeof digits - first);
}

static void put_word(struct session *session, const void *word, size_t bytes)
{
    char *to = stpcpy(put_number(stpcpy(session->end, "$"), bytes), "\r\n");
    session->end = stpcpy(mempcpy(to, word, bytes), "\r\n");
}

static void begin_command(struct session *session, const char *name, uint64_t arguments)
{
    session->end = stpcpy(put_number(stpcpy(session->command, "*"), arguments + 1), "\r\n");
    put_word(session, name, strlen(name));
}

static void put_key(struct session *session, uint32_t table, uint64_t id)
{
    char key[MOST_KEY_BYTES];
    char *end = stpcpy(stpcpy(stpcpy(key, LOAD_PREFIX ":"), session->load->tag), ":");
    end = put_number(stpcpy(put_number(end, table), ":"), id);
    put_word(session, key, (size_t)(end - key));
}

/* It may block, but only briefly: Redis reads on, however many replies wait. */
static enum status_code transmit(const struct session *session, struct status *status)
{
    for (const char *next = session->command; next < session->end;) {
        const ssize_t sent =
            send(session->context->fd, next, (size_t)(session->end - next), MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            return lost(session, strerror(errno == EAGAIN ? ETIMEDOUT : errno), status);
        next += MAX(sent, 0);
    }
    return STATUS_OK;
}

/* Sends the command, and waits for its number. */
static enum status_code exchange(struct session *session, long long *number, struct status *status)
{
    void *answer;
    TRY(transmit(session, status));
    if (redisGetReply(session->context, &answer) != REDIS_OK)
        return lost(session, session->context->errstr, status);
    const redisReply *reply = answer;
    const bool good = reply->type == REDIS_REPLY_INTEGER;
    *number = reply->integer;
    if (!good)
        (void)load_fail(session->load, HOTROW_UNAVAILABLE, status, "Redis refused: %s",
                        reply->str ? reply->str : "an unexpected reply");
    freeReplyObject(answer);
    return good ? STATUS_OK : STATUS_UNAVAILABLE;
}

/* `row` has room for two. */
static enum status_code fill_rows(struct session *session, uint32_t index, float *row,
                                  struct status *status)
{
    struct load *load = session->load;
    struct load_table *table = &load->tables[index];
    const uint64_t count = MIN(KEYS_A_COMMAND, table->rows - table->made);
    begin_command(session, "MSETNX", 2 * count);
    for (uint64_t id = table->made; id < table->made + count; id++) {
        truth_read(&table->truth, (int64_t)id, 0, row);
        load_narrow(row, load->plan.dim, load->dtype, row + load->plan.dim);
        put_key(session, index, id);
        put_word(session, row + load->plan.dim, load->row_bytes);
    }
    long long stored = 0;
    const enum status_code code = exchange(session, &stored, status);
    /* A command that was not answered may have been carried out. */
    if (stored || load->call_code == HOTROW_DISCONNECTED)
        table->made += count;
    if (code == STATUS_OK && !stored)
        return load_fail(load, HOTROW_EXISTS, status,
                         "Redis has keys under " LOAD_PREFIX ":%s:", load->tag);
    return code;
}

static enum status_code fill(struct session *session, struct status *status)
{
    struct load *load = session->load;
    float *row = arena_alloc(&load->arena, 2 * load->plan.dim, sizeof *row);
    if (!row)
        return load_no_memory(status, "a row");
    for (uint32_t index = 0; index < load->table_count; index++) {
        const struct load_table *table = &load->tables[index];
        while (table->made < table->rows) {
            TRY(fill_rows(session, index, row, status));
            const double done = index + (double)table->made / (double)table->rows;
            TRY(load_report(load, "filling", done / load->table_count, status));
        }
    }
    return STATUS_OK;
}

static enum status_code empty(struct session *session, struct status *status)
{
    struct load *load = session->load;
    for (uint32_t index = 0; index < load->table_count; index++) {
        const uint64_t made = load->tables[index].made;
        for (uint64_t first = 0; first < made; first += KEYS_A_COMMAND) {
            const uint64_t count = MIN(KEYS_A_COMMAND, made - first);
            long long removed;
            begin_command(session, "DEL", count);
            for (uint64_t id = first; id < first + count; id++)
                put_key(session, index, id);
            TRY(exchange(session, &removed, status));
            const double done = index + (double)first / (double)made;
            load_report(load, "cleaning up", done / load->table_count, status); /* It goes on. */
        }
    }
    return STATUS_OK;
}

static enum status_code with_session(struct load *load,
                                     enum status_code (*work)(struct session *, struct status *),
                                     struct status *status)
{
    struct session *session;
    enum status_code code = session_open(load, KEYS_A_COMMAND, load->row_bytes, &session, status);
    if (code == STATUS_OK)
        code = work(session, status);
    session_close(session);
    return code;
}

static enum status_code redis_prepare(struct load *load, struct status *status)
{
    TRY(plan_lay_out(load, status));
    return with_session(load, fill, status);
}

static enum status_code redis_clean(struct load *load, struct status *status)
{
    if (with_session(load, empty, status) == STATUS_OK)
        return STATUS_OK;
    return status_prefix(status, "keys named " LOAD_PREFIX ":%s:* may be left: ", load->tag);
}

static enum status_code redis_connect(struct link *link, struct status *status)
{
    struct session *session;
    const enum status_code code =
        session_open(link->load, link->load->lookup_ids, 0, &session, status);
    link->session = session;
    TRY(code);
    link->descriptor = session->context->fd;
    session->context->reader->maxbuf = 0; /* It keeps its buffer between replies. */
    link->inputs = calloc(1, request_input_bytes(link));
    return link->inputs && request_lay_out(link) ? STATUS_OK
                                                 : load_no_memory(status, "the requests");
}

static void redis_disconnect(struct link *link)
{
    session_close(link->session);
    free(link->inputs);
}

static enum status_code redis_stage(struct link *link, const struct slot *slot,
                                    struct status *status)
{
    (void)status;
    const struct load *load = link->load;
    begin_command(link->session, "MGET", slot->id_count);
    for (uint32_t index = 0; index < load->table_count; index++)
        for (uint64_t i = 0; i < request_feature_ids(load, slot, index); i++)
            put_key(link->session, index, (uint64_t)slot->ids[load->tables[index].first_id + i]);
    return STATUS_OK;
}

static enum status_code redis_send(struct link *link, struct slot *slot, struct status *status)
{
    (void)slot;
    return transmit(link->session, status);
}

static enum status_code next_reply(struct session *session, void **reply, struct status *status)
{
    redisReader *reader = session->context->reader;
    while (redisReaderGetReply(reader, reply) == REDIS_OK) {
        if (*reply)
            return STATUS_OK;
        const ssize_t got = recv(session->context->fd, session->incoming, READ_BYTES, MSG_DONTWAIT);
        if (got < 0 && (errno == EAGAIN || errno == EINTR))
            return STATUS_OK;
        if (got <= 0)
            return lost(session, got ? strerror(errno) : "the connection was closed", status);
        redisReaderFeed(reader, session->incoming, (size_t)got);
    }
    return lost(session, reader->errstr, status);
}

static enum status_code redis_receive(struct link *link, struct slot **slot, struct status *status)
{
    void *answer;
    *slot = NULL;
    TRY(next_reply(link->session, &answer, status));
    if (!answer)
        return STATUS_OK;
    const redisReply *reply = answer;
    *slot = TAILQ_FIRST(&link->open);
    if (reply->type == REDIS_REPLY_ARRAY && reply->elements == (*slot)->id_count) {
        (*slot)->reply = answer;
        return STATUS_OK;
    }
    status_set(status, STATUS_UNAVAILABLE, "%s", reply->str ? reply->str : "an unexpected reply");
    freeReplyObject(answer);
    return STATUS_OK;
}

/* A key that Redis has evicted is wrong even unverified: it would make Redis look faster. */
static enum status_code redis_finish(struct link *link, struct slot *slot,
                                     struct verifier *verifier, struct status *status)
{
    const struct load *load = link->load;
    const redisReply *reply = slot->reply;
    enum status_code code = STATUS_OK;
    for (uint32_t index = 0; reply && index < load->table_count; index++) {
        const struct load_table *table = &load->tables[index];
        const uint64_t end = table->first_id + request_feature_ids(load, slot, index);
        for (uint64_t i = table->first_id; i < end; i++) {
            if ((uint64_t)reply->element[i]->len != load->row_bytes)
                code = load_fail(link->load, HOTROW_NOT_FOUND, status,
                                 "Redis has lost row %" PRId64 "; is it short of memory?",
                                 slot->ids[i]);
            else if (verifier)
                verify_row(verifier, table, &slot->ids[i], 1, 0, reply->element[i]->str);
        }
    }
    freeReplyObject(slot->reply);
    return code;
}

const struct target target_redis = {
    .prepare = redis_prepare,
    .clean = redis_clean,
    .connect = redis_connect,
    .disconnect = redis_disconnect,
    .stage = redis_stage,
    .send = redis_send,
    .receive = redis_receive,
    .finish = redis_finish,
};

#else

static enum status_code redis_prepare(struct load *load, struct status *status)
{
    (void)load;
    return status_fail(status, STATUS_BAD_REQUEST,
                       "this build has no Redis client; install hiredis, and build again");
}

const struct target target_redis = {.prepare = redis_prepare};

#endif
