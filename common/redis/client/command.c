/* A command's life: built, sent, called back, and kept for the next. */
#include <stdlib.h>

#include "common/redis/client/internal.h"

enum {
    MAX_SPARES = 16384,
    SPARE_BYTES = 512
};

static struct redis_command *fresh_command(struct redis_client *client)
{
    struct redis_command *command = client->spares;
    struct resp words = {0};
    if (command) {
        client->spares = command->next;
        client->spare_count--;
        words = command->words;
        redis_prefetch(client->spares);
        __builtin_prefetch(words.bytes, 1);
    } else if (!(command = malloc(sizeof *command))) {
        return NULL;
    }
    *command = (struct redis_command){.client = client, .words = words};
    return command;
}

struct redis_command *redis_command(struct redis_client *client, const char *name)
{
    struct redis_command *command = fresh_command(client);
    redis_add_text(command, name);
    return command;
}

static struct redis_script *find_script(struct redis_client *client, const char *source)
{
    struct redis_script *script = client->scripts;
    while (script && script->source != source)
        script = script->next;
    if (!script && (script = malloc(sizeof *script))) {
        *script = (struct redis_script){.next = client->scripts, .source = source};
        client->scripts = script;
    }
    return script;
}

struct redis_command *redis_script(struct redis_client *client, const char *source, unsigned keys)
{
    struct redis_script *script = find_script(client, source);
    struct redis_command *command = script ? fresh_command(client) : NULL;
    if (command)
        command->script = script;
    redis_add_number(command, keys);
    return command;
}

void *redis_add_room(struct redis_command *command, size_t length)
{
    if (!command)
        return NULL;
    command->word_count++;
    return resp_room(&command->words, length);
}

void redis_add(struct redis_command *command, const void *bytes, size_t length)
{
    if (!command)
        return;
    command->word_count++;
    resp_word(&command->words, bytes, length);
}

void redis_add_text(struct redis_command *command, const char *text)
{
    redis_add(command, text, strlen(text));
}

void redis_add_number(struct redis_command *command, uint64_t number)
{
    if (!command)
        return;
    command->word_count++;
    resp_number(&command->words, number);
}

void redis_add_key(struct redis_command *command, const void *key, size_t length)
{
    if (command && !command->placed)
        redis_set_slot(command, redis_slot(key, length));
    redis_add(command, key, length);
}

void redis_set_slot(struct redis_command *command, unsigned slot)
{
    if (!command)
        return;
    command->slot = slot % REDIS_SLOTS;
    command->placed = true;
}

static void take_digest(const struct redis_result *result)
{
    struct redis_script *script = result->context;
    if (redis_is(result->reply, REDIS_STRING) && result->reply->length + 1 == sizeof script->digest)
        memcpy(script->digest, result->reply->bytes, sizeof script->digest);
    script->asked = result->reply != NULL;
}

static enum status_code start(struct redis_command *command, const struct redis_call *call,
                              struct status *status)
{
    if (!command || command->words.broken) {
        redis_command_release(command);
        return status_fail(status, STATUS_OUT_OF_MEMORY, "no memory for a command to the store");
    }
    struct redis_client *client = command->client;
    if (client->closing) {
        redis_command_release(command);
        return status_fail(status, STATUS_UNAVAILABLE, "the connection to the store is closed");
    }
    const uint64_t now = redis_now();
    command->call = *call;
    if (call->timeout_ms == 0)
        command->call.timeout_ms = client->timeout_ms;
    command->deadline = now + command->call.timeout_ms + call->block_ms;
    client->counters.commands += !command->internal;
    client->counters.in_flight += !command->internal;
    redis_route(command, now);
    return STATUS_OK;
}

static void ask_digest(struct redis_client *client, struct redis_script *script, unsigned slot)
{
    struct redis_command *command = redis_command(client, "SCRIPT");
    if (!command)
        return;
    command->internal = true;
    redis_set_slot(command, slot);
    redis_add_text(command, "LOAD");
    redis_add_text(command, script->source);
    const struct redis_call call = {.done = take_digest, .context = script, .repeatable = true};
    script->asked = start(command, &call, &(struct status){0}) == STATUS_OK;
}

enum status_code redis_send(struct redis_command *command, const struct redis_call *call,
                            struct status *status)
{
    if (command && command->script && !command->script->asked)
        ask_digest(command->client, command->script, command->slot);
    return start(command, call, status);
}

bool redis_probe(struct redis_node *node, const char *name, const char *argument,
                 void (*done)(const struct redis_result *result))
{
    struct redis_command *command = redis_command(node->client, name);
    if (!command)
        return false;
    redis_add_text(command, argument);
    command->internal = command->probe = true;
    redis_command_hold(command, node);
    /* A write that waits for a standby that hangs has time left when that is given up. */
    const struct redis_call call = {.done = done,
                                    .context = node,
                                    .timeout_ms =
                                        node->standby.master ? node->client->timeout_ms / 2 : 0};
    return start(command, &call, &(struct status){0}) == STATUS_OK;
}

/* No master has so many replicas, so it always asks them. */
bool redis_prompt_replicas(struct redis_node *node, void (*done)(const struct redis_result *result))
{
    struct redis_command *command = redis_command(node->client, "WAIT");
    if (!command)
        return false;
    const struct redis_call call = {.done = done, .context = node, .block_ms = 1};
    redis_add_number(command, INT32_MAX);
    redis_add_number(command, call.block_ms);
    command->internal = command->probe = true;
    redis_command_hold(command, node);
    return start(command, &call, &(struct status){0}) == STATUS_OK;
}

void redis_command_write(const struct redis_command *command, struct resp *output)
{
    if (command->asking) {
        resp_begin(output, 1);
        resp_text(output, "ASKING");
    }
    const struct redis_script *script = command->script;
    resp_begin(output, command->word_count + (script ? 2 : 0));
    if (script) {
        const bool known = script->digest[0] && !command->in_full;
        resp_text(output, known ? "EVALSHA" : "EVAL");
        resp_text(output, known ? script->digest : script->source);
    }
    resp_raw(output, command->words.bytes, command->words.length);
}

void redis_command_hold(struct redis_command *command, struct redis_node *node)
{
    if (command->node)
        command->node->holders--;
    if (node)
        node->holders++;
    command->node = node;
}

static bool end(struct redis_command *command)
{
    if (command->over)
        return false;
    command->over = true;
    command->client->counters.in_flight -= !command->internal;
    return true;
}

void redis_cancel(struct redis_command *command)
{
    end(command);
    redis_wake_at(command->client, 0);
}

void redis_command_report(struct redis_command *command, const struct redis_reply *reply,
                          const struct status *failure)
{
    if (!end(command))
        return;
    command->client->counters.failures += failure && !command->internal;
    const struct redis_result result = {.failure = failure,
                                        .reply = reply,
                                        .uncertain = failure && command->uncertain,
                                        .context = command->call.context,
                                        .tag = command->call.tag};
    if (command->call.done)
        command->call.done(&result);
}

void redis_command_release(struct redis_command *command)
{
    if (!command)
        return;
    struct redis_client *client = command->client;
    redis_command_hold(command, NULL);
    const bool keep = client->spare_count < MAX_SPARES;
    resp_reset(&command->words, keep ? SPARE_BYTES : 0);
    if (!keep) {
        free(command);
        return;
    }
    command->next = client->spares;
    client->spares = command;
    client->spare_count++;
}

void redis_command_finish(struct redis_command *command, const struct redis_reply *reply,
                          const struct status *failure)
{
    redis_command_report(command, reply, failure);
    redis_command_release(command);
}

void redis_commands_free(struct redis_client *client)
{
    for (struct redis_command *command = client->spares, *next; command; command = next) {
        next = command->next;
        resp_reset(&command->words, 0);
        free(command);
    }
    for (struct redis_script *script = client->scripts, *next; script; script = next) {
        next = script->next;
        free(script);
    }
}
