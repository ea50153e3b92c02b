#include "daemon/durable/log_bound.h"

#include <inttypes.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "daemon/durable/catalogue.h"

/* A group of writes can leave this much free beside the least allowance. */
#define USUAL_VACANT_BYTES (UINT64_C(16) << 20)
#define MOST_ALLOWANCE (UINT64_MAX / 8)
#define WARNING_NS UINT64_C(60000000000)

static uint64_t allowance_now(const struct state *state)
{
    uint64_t sum = 0;
    for (const struct stored_table *stored = state->tables; stored; stored = stored->next) {
        const struct table *table = stored->table;
        if (!table)
            continue;
        const uint64_t size =
            max_u64(table->stats.rows * table->host.format.stride, stored->room.next_bytes);
        const uint64_t own = max_u64(size, checkpointer_due_bytes(state, table));
        sum += min_u64(max_u64(own, CHECKPOINTER_LEAST_LOG_BYTES), MOST_ALLOWANCE - sum);
    }
    return max_u64(sum, CHECKPOINTER_LEAST_LOG_BYTES);
}

/* The tables are gone through only when the allowance that is known does not suffice. */
static bool exceeds(struct state *state, uint64_t bytes, uint64_t allowances)
{
    struct log_bound *bound = &state->log_bound;
    if (bytes > allowances * bound->allowance)
        bound->allowance = max_u64(bound->allowance, allowance_now(state));
    return bytes > allowances * bound->allowance;
}

static uint64_t used_bytes(struct state *state)
{
    return database_used_bytes(&state->directory.database) +
           directory_write_bytes(&state->directory);
}

static uint64_t held_bytes(const struct state *state)
{
    return state->directory.database.allocated_bytes + directory_write_bytes(&state->directory);
}

static bool is_full(struct state *state)
{
    return exceeds(state, used_bytes(state), 2);
}

static bool is_scattered(struct state *state)
{
    const struct log_bound *bound = &state->log_bound;
    const uint64_t held = held_bytes(state);
    return held > USUAL_VACANT_BYTES + bound->uncopied + bound->uncopied / 2 &&
           exceeds(state, held - USUAL_VACANT_BYTES, 3) &&
           held > used_bytes(state) + bound->allowance + USUAL_VACANT_BYTES;
}

void log_bound_review(struct state *state)
{
    struct log_bound *bound = &state->log_bound;
    const bool reached = state->started && !state->directory.database.broken &&
                         (is_full(state) || is_scattered(state));
    bound->newly_reached |= reached && !bound->reached;
    bound->reached = reached;
    if (!reached) {
        bound->reached_all_round = bound->checkpoints_fail = false;
        bound->last_held_ns = 0;
        return;
    }
    state->checkpoint_due = true;
    pthread_cond_signal(&state->wake);
}

void log_bound_begin_round(struct state *state)
{
    state->log_bound.newly_reached = false;
    state->log_bound.reached_all_round = state->log_bound.reached;
}

void log_bound_end_round(struct state *state, bool sound)
{
    struct log_bound *bound = &state->log_bound;
    bound->checkpoints_fail = !sound && bound->reached_all_round && is_full(state);
}

enum status_code log_bound_admit(struct state *state, struct status *status)
{
    if (!state->log_bound.checkpoints_fail || !is_full(state))
        return STATUS_OK;
    return status_fail(status, STATUS_UNAVAILABLE,
                       "the log has reached its bound of %" PRIu64
                       " bytes, and checkpoints fail; the daemon's log says why",
                       2 * state->log_bound.allowance);
}

/* Without a copy, writes go on: there are free pages for them, and the disk's room is watched. */
enum status_code log_bound_compact(struct state *state, struct status *status)
{
    if (state->stopping || !is_scattered(state))
        return STATUS_OK;
    state->log_bound.uncopied = held_bytes(state);
    if (!room_fits_log_copy(state))
        return STATUS_OK;
    TRY(directory_rewrite_log(&state->directory, status));
    state->log_bound.uncopied = 0;
    return STATUS_OK;
}

bool state_log_is_at_bound(const struct state *state)
{
    return state && state->log_bound.reached;
}

bool state_log_holds_writes(struct state *state)
{
    if (!state_log_is_at_bound(state) || state->store->closing)
        return false;
    struct log_bound *bound = &state->log_bound;
    catalogue_lock(state);
    log_bound_review(state);
    const bool holds = bound->reached && !bound->checkpoints_fail;
    const uint64_t now_ns = clock_ns();
    bound->wait_ns += bound->last_held_ns ? now_ns - bound->last_held_ns : 0;
    bound->last_held_ns = holds ? now_ns : 0;
    const bool is_news = holds && now_ns >= bound->next_warning_ns;
    if (is_news)
        bound->next_warning_ns = now_ns + WARNING_NS;
    pthread_mutex_unlock(&state->mutex);
    if (is_news)
        log_write(LOG_LEVEL_WARNING,
                  "state directory: the log is at its bound, so writes wait for a checkpoint");
    return holds;
}

uint64_t state_log_wait_ms(const struct state *state)
{
    return state ? state->log_bound.wait_ns / 1000000 : 0;
}

void state_await_log(struct state *state)
{
    while (state_log_holds_writes(state))
        usleep(STATE_LOG_POLL_NS / 1000);
}
