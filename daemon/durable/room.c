/* While the checkpoints that the log calls for fit the disk, the log may grow only into what they
 * leave, and they are made early once that is little. While they do not fit, the room may be
 * another program's and come back, so the log keeps to its share of the advised size. */
#include "daemon/durable/room.h"

#include <errno.h>

#include "common/base/disk.h"
#include "common/formats/tensors/snapshot.h"
#include "daemon/durable/catalogue.h"

#define PAGE_BYTES 4096
/* For the commits that a checkpoint itself takes, and for a short log's copy. */
#define MARGIN_BYTES (UINT64_C(512) << 10)
#define MOST_CREDIT_BYTES (UINT64_C(16) << 20)

struct survey {
    uint64_t tables; /* their checkpoints, if all were made now */
    uint64_t needed; /* for those with a log to get a checkpoint, and later another */
    uint64_t logged; /* as the checkpointer counts it */
    uint64_t free;   /* with what will come back, and without what is promised */
    uint64_t held;   /* by the log */
    uint64_t vacant; /* of that, the free pages of its file */
};

struct demand {
    uint64_t log;
    uint64_t filed;       /* of that */
    uint64_t checkpoints; /* by which `needed` rises */
};

static uint64_t checkpoint_bytes(const struct state *state, uint64_t file)
{
    return file ? disk_file_bytes(state->directory.checkpoints,
                                  directory_name(file, SUFFIX_CHECKPOINT).text)
                : 0;
}

static uint64_t bytes_with(const struct table *table, uint64_t additions, bool tags)
{
    const struct host_tier *host = &table->host;
    const uint64_t listed = host->sparse && !table->home->storing ? 0 : host->deleted_count;
    const struct snapshot_shape shape = {
        .format = host->format,
        .rows = host->row_count + (host->sparse ? additions - host->deleted_count + listed : 0),
        .deleted = listed,
        .without_rows = table->home->storing != NULL,
        .label_bytes = table->labels.bytes,
        .ids = host->sparse,
        .tags = host->tagged || tags,
        .times = host->order.kept,
        .schema = host->schema,
        .extents = host->extents};
    return round_up(snapshot_lay_out(&shape, NULL) +
                        round_up(table_positions_most_bytes(table), SNAPSHOT_HEADER_BYTES),
                    PAGE_BYTES);
}

void room_measure(struct stored_table *stored)
{
    stored->room.next_bytes = bytes_with(stored->table, 0, false);
}

static uint64_t less(uint64_t bytes, uint64_t taken)
{
    return bytes - min_u64(bytes, taken);
}

static struct survey survey_disk(struct state *state)
{
    struct database *database = &state->directory.database;
    struct survey survey = {0};
    uint64_t largest = 0;
    for (struct stored_table *stored = state->tables; stored; stored = stored->next) {
        struct table_room *room = &stored->room;
        if (room->file != stored->record.file)
            room->file_bytes = checkpoint_bytes(state, room->file = stored->record.file);
        survey.tables += max_u64(room->next_bytes, room->file_bytes);
        survey.needed += less(room->next_bytes, room->file_bytes);
        survey.logged += stored->table ? stored->table->logged_bytes : 0;
        largest = max_u64(largest, room->next_bytes);
    }
    survey.needed += largest;
    survey.free = checkpoint_bytes(state, state->room.draft ? state->room.draft->file
                                                            : state->room.passing_file);
    survey.free =
        less(survey.free + disk_free_bytes(state->directory.folder), state->room.promised);
    survey.held =
        database->allocated_bytes + directory_write_bytes(&state->directory) + state->room.promised;
    survey.vacant = database->allocated_bytes - database_used_bytes(database);
    return survey;
}

/* A checkpoint that is being written or removed can hide room for a moment. The log would then take
 * its share, which on a small disk is the room of the next checkpoint. */
static struct survey survey_surely(struct state *state)
{
    const struct survey survey = survey_disk(state);
    if (survey.needed <= survey.free)
        return survey;
    disk_await_removal();
    return survey_disk(state);
}

static void call_checkpointer(struct state *state)
{
    state->room.scarce = state->checkpoint_due = true;
    pthread_cond_signal(&state->wake);
}

void room_note_refusal(struct state *state)
{
    state->room.refused = true;
    state->room.credit = 0;
    call_checkpointer(state);
}

static bool admit_beside_checkpoints(struct state *state, const struct survey *survey,
                                     struct demand demand, enum commit_room *how)
{
    const uint64_t slack = survey->free - survey->needed;
    const uint64_t usable = less(slack, MARGIN_BYTES);
    if (usable + survey->vacant < survey->logged)
        call_checkpointer(state);
    if (demand.log + demand.checkpoints <= usable) {
        state->room.credit =
            min_u64((usable - demand.log - demand.checkpoints) / 4, MOST_CREDIT_BYTES);
        return true;
    }
    *how = COMMIT_REUSING;
    return demand.filed + demand.checkpoints <= usable;
}

static bool admit_within_share(struct state *state, const struct survey *survey,
                               struct demand demand, enum commit_room *how)
{
    const uint64_t tables = survey->tables + demand.checkpoints / 2;
    const uint64_t share = less(tables + tables / 2, survey->held);
    if (demand.log <= share) {
        state->room.credit = min_u64((share - demand.log) / 4, MOST_CREDIT_BYTES);
        return demand.filed <= survey->free;
    }
    *how = COMMIT_REUSING;
    return demand.filed == 0 && survey->held - survey->vacant <= max_u64(tables, MARGIN_BYTES);
}

/* Of the table that the last of these writes goes to, once they have been applied. */
static uint64_t bytes_after(const struct pending_write *writes, size_t count)
{
    const struct table *table = writes[count - 1].table;
    uint64_t additions = 0;
    uint64_t attribute_bytes = 0;
    bool tags = false;
    for (size_t i = 0; i < count; i++) {
        additions += writes[i].table == table ? writes[i].batch.additions : 0;
        tags |= writes[i].table == table && writes[i].batch.tags;
        const struct write_batch *batch = &writes[i].batch;
        for (uint32_t j = 0; writes[i].table == table && j < batch->attributes.count; j++)
            attribute_bytes += attribute_values_bytes(&batch->attributes.items[j], batch->count);
    }
    return bytes_with(table, additions, tags) + attribute_bytes;
}

enum status_code room_admit(struct state *state, const struct pending_write *writes, size_t count,
                            uint64_t filed_bytes, enum commit_room *how, struct status *status)
{
    struct demand demand = {.filed = filed_bytes};
    for (size_t i = 0; i < count; i++) {
        demand.log += PAGE_BYTES + write_batch_bytes(writes[i].table, &writes[i].batch);
        struct stored_table *stored = catalogue_find_generation(state, writes[i].table->generation);
        if (!stored)
            continue;
        const uint64_t before = stored->room.next_bytes;
        room_measure(stored);
        state->room.credit = less(state->room.credit, 2 * less(stored->room.next_bytes, before));
        demand.checkpoints += 2 * (bytes_after(&writes[i], 1) - stored->room.next_bytes);
    }
    *how = COMMIT_GROWING;
    if (demand.log + demand.checkpoints <= state->room.credit) {
        state->room.credit -= demand.log + demand.checkpoints;
    } else {
        const struct survey survey = survey_surely(state);
        state->room.credit = 0;
        if (!(survey.needed <= survey.free ? admit_beside_checkpoints
                                           : admit_within_share)(state, &survey, demand, how)) {
            room_note_refusal(state);
            return disk_fail(ENOSPC, "write the log and keep room for a checkpoint", status);
        }
    }
    for (size_t i = 0; i < count; i++) {
        struct stored_table *stored = catalogue_find_generation(state, writes[i].table->generation);
        if (stored)
            stored->room.next_bytes = bytes_after(writes, i + 1);
    }
    return STATUS_OK;
}

bool room_fits_checkpoint(const struct state *state, const struct stored_table *stored)
{
    return stored->room.next_bytes <= disk_free_bytes(state->directory.folder);
}

bool room_fits_log_copy(struct state *state)
{
    const uint64_t used = database_used_bytes(&state->directory.database);
    return used + used / 8 <= disk_free_bytes(state->directory.folder);
}

bool room_favours_rewrite(struct state *state)
{
    struct database *database = &state->directory.database;
    const uint64_t used = database_used_bytes(database);
    return database->allocated_bytes - used >= max_u64(used, MARGIN_BYTES) &&
           room_fits_log_copy(state);
}
