/* Applies a table's log to its checkpoint. A write goes in pieces, so that a start needs little
 * more memory than the tables, however large the writes were. Its ids are distinct, so the pieces
 * add up to it. Those that delete go first. */
#include <inttypes.h>
#include <string.h>

#include "daemon/durable/catalogue.h"
#include "daemon/durable/files/logged_attributes.h"
#include "daemon/durable/files/write_file.h"
#include "daemon/store/write/expiry.h"

struct replay {
    struct state *state;
    struct table *table;
    uint64_t writes;  /* so far */
    uint64_t version; /* that the write makes */
    struct write_record write;
    struct file file; /* if it has one */
};

static enum status_code check_ids(const struct table *table, const struct write_batch *batch,
                                  struct status *status)
{
    const uint64_t end = table->host.sparse ? (uint64_t)ID_PADDING : table->host.row_count;
    for (uint64_t i = 0; i < batch->count; i++)
        if (batch->ids[i] >= end)
            return status_fail(status, STATUS_BAD_FILE, "the log has a write outside the table");
    return STATUS_OK;
}

static enum status_code read_content(const struct replay *replay, uint64_t offset, uint64_t bytes,
                                     void *data, struct status *status)
{
    if (replay->write.filed)
        return file_read(&replay->file, offset, bytes, data, status);
    memcpy(data, replay->write.content + offset, bytes);
    return STATUS_OK;
}

static enum status_code read_part(const struct replay *replay, uint64_t offset, uint64_t bytes,
                                  struct lease *lease, struct bytes *part, struct status *status)
{
    void *data = lease_take(lease, MEMORY_PINNED, bytes, status);
    *part = (struct bytes){data, bytes};
    return data ? read_content(replay, offset, bytes, data, status) : status->code;
}

static enum status_code refuse_damage(struct status *status)
{
    return status_fail(status, STATUS_BAD_FILE, "it is damaged: it fails its checksum");
}

static uint64_t deleted_offset(const struct write_record *write)
{
    return write->bytes - write->deleted_count * sizeof(uint64_t);
}

static enum status_code read_deleted(const struct replay *replay, uint64_t piece,
                                     struct lease *lease, struct write_batch *batch,
                                     struct status *status)
{
    const struct write_record *write = &replay->write;
    const struct part_range range = record_deleted_piece(write, piece);
    struct bytes parts[WRITE_PARTS] = {0};
    TRY(read_part(replay, deleted_offset(write) + range.first * sizeof(uint64_t),
                  range.count * sizeof(uint64_t), lease, parts, status));
    *batch = (struct write_batch){.ids = parts->data, .count = range.count, .unserved = true};
    return !write->filed || record_piece_is_sound(write, piece, parts) ? STATUS_OK
                                                                       : refuse_damage(status);
}

static enum status_code read_attributes(const struct replay *replay, uint64_t piece,
                                        struct lease *lease, struct bytes *part,
                                        struct status *status)
{
    const struct write_record *write = &replay->write;
    const uint64_t start = deleted_offset(write) - write->attribute_bytes;
    uint64_t offsets[2];
    TRY(read_content(replay, start + piece * sizeof *offsets, sizeof offsets, offsets, status));
    if (offsets[0] > offsets[1] || offsets[1] > write->attribute_bytes)
        return refuse_damage(status);
    return read_part(replay, start + offsets[0], offsets[1] - offsets[0], lease, part, status);
}

static enum status_code read_piece(const struct replay *replay, uint64_t piece, struct lease *lease,
                                   struct attribute_values *attributes, struct write_batch *batch,
                                   struct status *status)
{
    const struct write_record *write = &replay->write;
    const uint64_t first = piece * write->piece_ids;
    const uint64_t count = min_u64(write->piece_ids, write->count - first);
    struct bytes parts[WRITE_PARTS] = {0};
    uint64_t start = 0;
    *batch = (struct write_batch){.count = count, .unserved = true};
    batch->times = write->times;
    batch->times.first += write->times.first > 0 ? first : 0;
    if (write->position.source[0])
        batch->position =
            (struct source_position){write->position.source, write->position.position};
    for (int part = 0; part < WRITE_ATTRIBUTES; start += write->count * write->id_bytes[part++]) {
        const uint64_t width = write->id_bytes[part];
        if (width > 0)
            TRY(read_part(replay, start + first * width, count * width, lease, &parts[part],
                          status));
        batch->columns[write_columns[part]] = parts[part].data;
    }
    if (write->attribute_bytes > 0)
        TRY(read_attributes(replay, piece, lease, &parts[WRITE_ATTRIBUTES], status));
    if (write->filed && !record_piece_is_sound(write, piece, parts))
        return refuse_damage(status);
    return logged_attributes_unpack(parts[WRITE_ATTRIBUTES], count, replay->table->host.schema,
                                    attributes, &batch->attributes, status);
}

static enum status_code apply_piece(const struct replay *replay, uint64_t piece,
                                    struct lease *lease, struct status *status)
{
    struct state *state = replay->state;
    struct write_batch batch = {0};
    struct attribute_values attributes[SCHEMA_MOST];
    TRY(piece < replay->write.pieces ? read_piece(replay, piece, lease, attributes, &batch, status)
                                     : read_deleted(replay, piece, lease, &batch, status));
    TRY(check_ids(replay->table, &batch, status));
    TRY(expiry_replay(state->store, &state->streams, replay->table, &batch, replay->write.has_times,
                      status));
    if (!batch.rows || replay->table->expiry.gone > 0)
        checkpointer_count_deletes(state, replay->table, batch.count);
    replay->table->version = replay->version - 1;
    return write_apply(state->store, &state->streams, replay->table, &batch, status);
}

static enum status_code apply_pieces(const struct replay *replay, struct status *status)
{
    struct lease lease = {.scratch = replay->state->store->scratch};
    enum status_code code = STATUS_OK;
    const uint64_t pieces = record_all_pieces(&replay->write);
    for (uint64_t i = 0; i < pieces && code == STATUS_OK; i++) {
        code = apply_piece(replay, (replay->write.pieces + i) % pieces, &lease, status);
        lease_end(&lease);
    }
    return code;
}

static enum status_code apply_file(struct replay *replay, struct status *status)
{
    const uint64_t generation = replay->table->generation;
    enum status_code code = write_file_open(&replay->state->directory, generation, replay->version,
                                            replay->write.bytes, &replay->file, status);
    if (code == STATUS_OK) {
        code = apply_pieces(replay, status);
        file_close(&replay->file);
    }
    if (code == STATUS_OK)
        return STATUS_OK;
    return status_prefix(status, "file \"" DIRECTORY_WRITES "/%s\": ",
                         directory_write_name(generation, replay->version).text);
}

static enum status_code refuse_gap(const struct table *table, struct status *status)
{
    return status_fail(status, STATUS_BAD_FILE,
                       "the log is damaged: it lacks the write of version %" PRIu64,
                       table->version + 1);
}

static enum status_code replay_write(void *context, const struct key *key, struct bytes value,
                                     struct status *status)
{
    struct replay *replay = context;
    replay->version = record_write_version(key);
    uint64_t from;
    if (record_get_jump(value, &from)) {
        if (from != replay->table->version)
            return refuse_gap(replay->table, status);
        replay->table->version = replay->version;
        return STATUS_OK;
    }
    if (replay->version != replay->table->version + 1)
        return refuse_gap(replay->table, status);
    TRY(record_get_write(value, replay->table, &replay->write, status));
    TRY(replay->write.filed ? apply_file(replay, status) : apply_pieces(replay, status));
    checkpointer_count_write(replay->state, replay->table, replay->write.bytes);
    replay->writes++;
    return STATUS_OK;
}

enum status_code replay_log(struct state *state, const struct table_record *record,
                            struct table *table, uint64_t *writes, struct status *status)
{
    struct replay replay = {.state = state, .table = table};
    const struct key_range range = record_writes_of(record);
    table->generation = record->generation;
    table->version = record->version;
    TRY(database_read(&state->directory.database, &range, replay_write, &replay, status));
    *writes = replay.writes;
    if (table->version != record->last_version)
        return refuse_gap(table, status);
    TRY(expiry_end_replay(state->store, &state->streams, table, &record->options,
                          record->floor.value, status));
    return replay.writes > 0 ? write_trim(state->store, &state->streams, table, status) : STATUS_OK;
}
