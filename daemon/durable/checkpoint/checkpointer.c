/* The checkpointer: the thread that writes a checkpoint of each table whose log has grown long, and
 * then collects garbage. The checkpoint and its name are on disk before the record that names it is
 * committed, and only then may the old one and the log go. After a failure it tries again, ever
 * more rarely. When the disk is short of room, it writes checkpoints early, and shrinks the log's
 * file. Now and then, and when it stops, it also notes which ids are hot. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/memory/host_memory.h"
#include "daemon/durable/catalogue.h"

/* However small the tables, their logs together may grow this long. */
#define SHARED_LOG_BYTES (UINT64_C(32) << 20)
/* Reading a write back takes as long as reading this many more bytes would. */
#define WRITE_COST_BYTES 4096
/* A start has about this much memory to spare. */
#define LEAST_SHRUNK_BYTES (UINT64_C(4) << 20)
#define SPARSE_BYTES_A_ROW 40
#define HOT_IDS_NS UINT64_C(30000000000)
#define FIRST_PAUSE_NS UINT64_C(100000000)
#define LONGEST_PAUSE_NS UINT64_C(60000000000)
/* Looking for room costs next to nothing, and writes may be waiting for it. */
#define LONGEST_PAUSE_FOR_ROOM_NS UINT64_C(1000000000)

/* The worse comes later. */
enum outcome {
    OUTCOME_DONE,
    OUTCOME_NO_ROOM,
    OUTCOME_FAILED,
};

/* It leaves out rows that their home stores. */
static uint64_t checkpoint_bytes(const struct state *state, const struct table *table)
{
    if (!table->home->storing)
        return table->stats.rows * table->host.format.stride;
    const struct stored_table *stored = catalogue_find_generation(state, table->generation);
    return stored ? stored->room.next_bytes : 0;
}

uint64_t checkpointer_due_bytes(const struct state *state, const struct table *table)
{
    const uint64_t least = max_u64(SHARED_LOG_BYTES / max_u64(state->counters.tables, 1),
                                   CHECKPOINTER_LEAST_LOG_BYTES);
    const uint64_t own = max_u64(checkpoint_bytes(state, table), least);
    return state->checkpoint_after ? state->checkpoint_after : own;
}

static bool is_due(const struct state *state, const struct table *table)
{
    return table->logged_bytes >= checkpointer_due_bytes(state, table);
}

void checkpointer_count_write(struct state *state, struct table *table, uint64_t bytes)
{
    table->logged_bytes += WRITE_COST_BYTES + bytes;
    if (!state->checkpoint_due && is_due(state, table)) {
        state->checkpoint_due = true;
        pthread_cond_signal(&state->wake);
    }
}

/* Replay takes a table through its peak, whose memory another table may have been given since. */
static void note_rows(struct state *state, struct stored_table *stored, const struct table *table,
                      uint64_t rows)
{
    const uint64_t gone = stored->peak_rows - min_u64(rows, stored->peak_rows);
    if (table->host.sparse && !table->home->storing && gone >= stored->peak_rows / 4 &&
        gone * (table->host.format.stride + SPARSE_BYTES_A_ROW) >= LEAST_SHRUNK_BYTES) {
        stored->shrunk = state->checkpoint_due = true;
        pthread_cond_signal(&state->wake);
    }
}

void checkpointer_count_deletes(struct state *state, const struct table *table, uint64_t count)
{
    struct stored_table *stored = catalogue_find_generation(state, table->generation);
    const uint64_t rows = table->host.row_count - table->host.deleted_count;
    if (!stored)
        return;
    stored->peak_rows = max_u64(stored->peak_rows, rows + table->expiry.gone);
    note_rows(state, stored, table, rows - min_u64(count, rows));
}

static enum status_code commit(struct state *state, struct table *table, const struct draft *draft,
                               uint64_t rows, struct status *status)
{
    struct stored_table *stored = catalogue_find_generation(state, table->generation);
    if (!stored)
        return STATUS_OK;
    struct table_record record = stored->record;
    const uint64_t replaced = record.file;
    record.version = draft->version;
    record.file = draft->file;
    record.checksum = draft->checksum;
    TRY(catalogue_amend(state, stored, &record, status));
    /* What was deleted meanwhile is not in the checkpoint. */
    stored->peak_rows = rows;
    stored->shrunk = false;
    note_rows(state, stored, table, table->stats.rows);
    state->room.passing_file = replaced;
    state->log_bound.uncopied = 0;
    state->checkpoint_count++;
    return STATUS_OK;
}

/* The mutex is let go meanwhile, here and in collect_garbage(). */
static enum outcome checkpoint(struct state *state, struct table *table)
{
    const uint64_t covered = table->logged_bytes;
    const uint64_t rows = table->stats.rows;
    struct draft draft = {0};
    struct status status;
    table_retain(table);
    state->room.draft = &draft;
    pthread_mutex_unlock(&state->mutex);
    enum status_code code = state_write_draft(state, table, &draft, &status);
    catalogue_lock(state);
    if (code == STATUS_OK)
        code = commit(state, table, &draft, rows, &status);
    if (code == STATUS_OK)
        table->logged_bytes -= covered;
    state->room.draft = NULL;
    pthread_mutex_unlock(&state->mutex);
    state_end_draft(state, &draft);
    const bool failed = code != STATUS_OK && code != STATUS_NOT_FOUND && !state->store->closing;
    if (failed)
        log_write(LOG_LEVEL_WARNING, "table \"%s\": a checkpoint failed, so its log grows on: %s",
                  table->name, status.message);
    table_release(table);
    catalogue_lock(state);
    return failed ? OUTCOME_FAILED : OUTCOME_DONE;
}

static enum outcome await_room(struct stored_table *stored)
{
    if (!stored->room.awaited)
        log_write(LOG_LEVEL_WARNING,
                  "table \"%s\": its next checkpoint waits for %" PRIu64 " bytes of the disk: %s",
                  stored->record.name, stored->room.next_bytes, strerror(ENOSPC));
    stored->room.awaited = true;
    return OUTCOME_NO_ROOM;
}

static void warn_of_space(const struct status *status)
{
    log_write(LOG_LEVEL_WARNING, "state directory: cannot free space: %s", status->message);
}

static void collect_garbage(struct state *state)
{
    struct status status;
    if (!state->gc_due && !state->gc_failed)
        return;
    const bool sweep = state->unswept || state->sweep_failed;
    state->gc_due = state->unswept = false;
    pthread_mutex_unlock(&state->mutex);
    state->gc_failed = gc_recorded(state, &status) != STATUS_OK;
    state->sweep_failed = sweep && gc_sweep(state, &status) != STATUS_OK;
    state->gc_failed |= state->sweep_failed;
    if (state->gc_failed)
        warn_of_space(&status);
    catalogue_lock(state);
}

/* This holds every commit up, so it is done only once something has been refused. */
static void shrink_log(struct state *state)
{
    struct status status;
    if (!state->stopping && room_favours_rewrite(state) &&
        directory_rewrite_log(&state->directory, &status) != STATUS_OK)
        warn_of_space(&status);
}

static void compact_log(struct state *state)
{
    struct status status;
    if (log_bound_compact(state, &status) != STATUS_OK)
        warn_of_space(&status);
}

/* When room is scarce, a log calls for a checkpoint if it has half the size of the mean one. */
static uint64_t least_early_bytes(const struct state *state)
{
    uint64_t bytes = 0;
    uint64_t count = 0;
    for (const struct stored_table *stored = state->tables; stored; stored = stored->next) {
        bytes += stored->table->logged_bytes;
        count += stored->table->logged_bytes > 0;
    }
    return count > 0 ? bytes / count / 2 : UINT64_MAX;
}

static enum outcome write_checkpoints(struct state *state, uint64_t early_bytes)
{
    enum outcome worst = OUTCOME_DONE;
    for (struct stored_table *stored = state->tables; stored && !state->stopping;) {
        const uint64_t next = stored->record.generation + 1;
        if (!stored->shrunk && !is_due(state, stored->table) &&
            stored->table->logged_bytes < early_bytes) {
            stored = stored->next;
            continue;
        }
        const bool fits = room_fits_checkpoint(state, stored);
        stored->room.awaited &= !fits;
        const enum outcome outcome = fits ? checkpoint(state, stored->table) : await_room(stored);
        worst = outcome > worst ? outcome : worst;
        collect_garbage(state);
        stored = catalogue_from(state, next);
    }
    return worst;
}

static enum outcome make_round(struct state *state)
{
    enum outcome outcome = OUTCOME_DONE;
    collect_garbage(state);
    const bool scarce = state->room.scarce;
    const bool refused = state->room.refused;
    state->room.scarce = state->room.refused = false;
    log_bound_begin_round(state);
    if (state->checkpoint_due) {
        state->checkpoint_due = false;
        outcome = write_checkpoints(state, scarce ? least_early_bytes(state) : UINT64_MAX);
    }
    if (refused)
        shrink_log(state);
    compact_log(state);
    if (outcome != OUTCOME_DONE) {
        state->checkpoint_due = true;
        state->room.scarce |= scarce;
        state->room.refused |= refused;
    }
    return state->gc_failed ? OUTCOME_FAILED : outcome;
}

/* A drop cuts even the pause after a failure short, since it may be meant to make room. So does
 * a log that reaches its bound. */
static bool is_needed(const struct state *state, bool sound)
{
    return !state->directory.database.broken &&
           (state->gc_due || state->log_bound.newly_reached ||
            (sound && (state->checkpoint_due || state->room.refused)));
}

static void sleep_until(struct state *state, uint64_t until_ns, bool sound)
{
    const struct timespec until = clock_deadline(until_ns);
    while (!state->stopping && !is_needed(state, sound))
        if (pthread_cond_timedwait(&state->wake, &state->mutex, &until) != 0)
            return;
}

/* A full disk can also fail a checkpoint midway, or the garbage collection. */
static uint64_t next_pause(const struct state *state, uint64_t pause_ns, enum outcome outcome)
{
    const bool for_room =
        outcome == OUTCOME_NO_ROOM || state->room.refused || state->log_bound.reached;
    if (outcome == OUTCOME_DONE)
        return 0;
    return min_u64(max_u64(2 * pause_ns, FIRST_PAUSE_NS),
                   for_room ? LONGEST_PAUSE_FOR_ROOM_NS : LONGEST_PAUSE_NS);
}

/* Returns when to do it again: so that it takes at most a hundredth of the time. */
static uint64_t save_hot_ids(struct state *state)
{
    const uint64_t start_ns = clock_ns();
    hot_ids_save(state);
    return start_ns + max_u64(HOT_IDS_NS, 100 * (clock_ns() - start_ns));
}

static void *run_checkpointer(void *argument)
{
    struct state *state = argument;
    pthread_setname_np(pthread_self(), "checkpointer");
    host_memory_use_reserve(true);
    pthread_mutex_lock(&state->mutex);
    uint64_t hot_ids_ns = clock_ns() + HOT_IDS_NS;
    for (uint64_t pause_ns = 0; !state->stopping;) {
        const enum outcome outcome =
            state->directory.database.broken ? OUTCOME_DONE : make_round(state);
        const bool sound = outcome == OUTCOME_DONE;
        log_bound_end_round(state, sound);
        pause_ns = next_pause(state, pause_ns, outcome);
        if (clock_ns() >= hot_ids_ns)
            hot_ids_ns = save_hot_ids(state);
        sleep_until(state, sound ? hot_ids_ns : clock_ns() + pause_ns, sound);
    }
    hot_ids_save(state);
    pthread_mutex_unlock(&state->mutex);
    return NULL;
}

enum status_code checkpointer_start(struct state *state, struct status *status)
{
    const int error = pthread_create(&state->checkpointer, NULL, run_checkpointer, state);
    if (error != 0)
        return status_fail(status, STATUS_UNAVAILABLE, "cannot start a thread: %s",
                           strerror(error));
    state->started = true;
    return STATUS_OK;
}

void checkpointer_stop(struct state *state)
{
    if (!state->started)
        return;
    pthread_mutex_lock(&state->mutex);
    state->stopping = true;
    pthread_cond_signal(&state->wake);
    pthread_mutex_unlock(&state->mutex);
    pthread_join(state->checkpointer, NULL);
}
