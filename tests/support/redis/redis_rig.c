#include "tests/support/redis/redis_rig.h"

#include <inttypes.h>
#include <stdio.h>

#include "common/base/clock.h"

void redis_rig_open(struct redis_rig *rig, struct redis_config config)
{
    struct status status;
    config.timeout_ms = config.timeout_ms ? config.timeout_ms : 10000;
    ck_assert_int_eq(uv_loop_init(&rig->loop), 0);
    ASSERT_OK(redis_open(&rig->loop, &config, &rig->client, &status), &status);
    rig->counters = redis_counters(rig->client);
}

void redis_rig_close(struct redis_rig *rig)
{
    redis_close(rig->client);
    ck_assert_uint_eq(rig->counters->in_flight, 0);
    uv_run(&rig->loop, UV_RUN_DEFAULT);
    ck_assert_int_eq(uv_loop_close(&rig->loop), 0);
}

static void stop_loop(uv_timer_t *timer)
{
    uv_stop(timer->loop);
}

void redis_rig_idle(struct redis_rig *rig, unsigned ms)
{
    uv_timer_t timer;
    uv_update_time(&rig->loop);
    uv_timer_init(&rig->loop, &timer);
    uv_timer_start(&timer, stop_loop, ms, 0);
    uv_run(&rig->loop, UV_RUN_DEFAULT);
    uv_close((uv_handle_t *)&timer, NULL);
    uv_run(&rig->loop, UV_RUN_NOWAIT);
}

void redis_rig_await_failover(struct redis_rig *rig, uint64_t before)
{
    for (int polls = 0; rig->counters->failovers == before; polls++) {
        ck_assert_msg(polls < 500, "no failover was noticed");
        redis_rig_idle(rig, 10);
    }
}

struct redis_command *redis_rig_command(struct redis_rig *rig, const char *line)
{
    char words[256];
    snprintf(words, sizeof words, "%s", line);
    char *rest = words;
    struct redis_command *command = redis_command(rig->client, strsep(&rest, " "));
    for (const char *word; (word = strsep(&rest, " "));)
        redis_add_key(command, word, strlen(word));
    return command;
}

static void record(const struct redis_result *result)
{
    struct redis_outcome *outcome = result->context;
    const struct redis_reply *reply = result->reply;
    outcome->calls++;
    outcome->uncertain = result->uncertain;
    outcome->took_ms = (clock_ns() - outcome->sent_ns) / 1000000;
    if (result->failure)
        outcome->status = *result->failure;
    else if (reply->kind == REDIS_INTEGER)
        snprintf(outcome->text, sizeof outcome->text, "%" PRId64, reply->integer);
    else if (reply->kind == REDIS_ARRAY)
        snprintf(outcome->text, sizeof outcome->text, "[%zu]", reply->length);
    else
        snprintf(outcome->text, sizeof outcome->text, "%s",
                 reply->kind == REDIS_NIL ? "nil" : reply->bytes);
}

void redis_rig_send(struct redis_command *command, struct redis_call call,
                    struct redis_outcome *outcome)
{
    *outcome = (struct redis_outcome){.command = command, .sent_ns = clock_ns()};
    call.done = record;
    call.context = outcome;
    struct status status;
    ASSERT_OK(redis_send(command, &call, &status), &status);
    ck_assert_uint_eq(outcome->calls, 0);
}

void redis_rig_await(struct redis_rig *rig, const struct redis_outcome *outcome)
{
    while (outcome->calls == 0)
        redis_wait(rig->client, rig->counters->in_flight - 1);
    ck_assert_uint_eq(outcome->calls, 1);
}

void redis_rig_await_text(struct redis_rig *rig, const struct redis_outcome *outcome,
                          const char *text)
{
    redis_rig_await(rig, outcome);
    ASSERT_OK(outcome->status.code, &outcome->status);
    ck_assert_str_eq(outcome->text, text);
}

void redis_rig_await_failure(struct redis_rig *rig, const struct redis_outcome *outcome,
                             enum status_code code, const char *words)
{
    redis_rig_await(rig, outcome);
    ck_assert_msg(outcome->status.code == code && strstr(outcome->status.message, words),
                  "expected %s with \"%s\", but got %s: %s%s", status_name(code), words,
                  status_name(outcome->status.code), outcome->status.message, outcome->text);
}

void redis_rig_expect(struct redis_rig *rig, const char *line, const char *text)
{
    struct redis_outcome outcome;
    redis_rig_send(redis_rig_command(rig, line), (struct redis_call){0}, &outcome);
    redis_rig_await_text(rig, &outcome, text);
}

const struct redis_outcome *redis_rig_expect_failure(struct redis_rig *rig, const char *line,
                                                     enum status_code code, const char *words)
{
    static struct redis_outcome outcome;
    redis_rig_send(redis_rig_command(rig, line), (struct redis_call){0}, &outcome);
    redis_rig_await_failure(rig, &outcome, code, words);
    return &outcome;
}
