/* A client of Redis on a loop of its own, for the tests of that client. Any failure fails the test.
 */
#ifndef HOTROW_TESTS_REDIS_RIG_H
#define HOTROW_TESTS_REDIS_RIG_H

#include "common/redis/client/client.h"
#include "tests/support/redis/cluster.h"
#include "tests/support/suite.h"

struct redis_rig {
    uv_loop_t loop;
    struct redis_client *client;
    const struct redis_counters *counters;
};

struct redis_outcome {
    struct redis_command *command;
    unsigned calls;
    bool uncertain;
    struct status status;
    char text[64]; /* a string's start, an integer, "nil", or an array's "[LENGTH]" */
    uint64_t sent_ns, took_ms;
};

void redis_rig_open(struct redis_rig *rig, struct redis_config config);
/* Demands that nothing is left on the loop. */
void redis_rig_close(struct redis_rig *rig);
/* Runs the loop for so long. */
void redis_rig_idle(struct redis_rig *rig, unsigned ms);
void redis_rig_await_failover(struct redis_rig *rig, uint64_t before);

/* `line` is split at spaces, and its second word is the key. */
struct redis_command *redis_rig_command(struct redis_rig *rig, const char *line);
void redis_rig_send(struct redis_command *command, struct redis_call call,
                    struct redis_outcome *outcome);
void redis_rig_await(struct redis_rig *rig, const struct redis_outcome *outcome);
/* Each waits, and demands the outcome. */
void redis_rig_await_text(struct redis_rig *rig, const struct redis_outcome *outcome,
                          const char *text);
void redis_rig_await_failure(struct redis_rig *rig, const struct redis_outcome *outcome,
                             enum status_code code, const char *words);
void redis_rig_expect(struct redis_rig *rig, const char *line, const char *text);
/* Returns a buffer that the next call overwrites. */
const struct redis_outcome *redis_rig_expect_failure(struct redis_rig *rig, const char *line,
                                                     enum status_code code, const char *words);

#endif
