/* A merge runs on a lane of its own, so that it waits for no load.
 *
 * It reads each table's delta into memory, and holds no lock meanwhile. Then it becomes the bulk
 * write of its tables, and gives their deltas to one joint write group, as updates. That checks and
 * reserves them all, logs them with one commit, and shows them to readers at one moment.
 *
 * What can go wrong:
 *  - The file is damaged, a delta does not fit, or memory is short. It is refused before the log,
 *    and nothing changes.
 *  - The disk fails, or the daemon crashes. The commit names all the deltas, or none. A table on
 *    disk gets its rows into its file only after that.
 *  - A swap or a rename comes while the file is read. The table that then has the name gets it.
 *  - A swap is under way. It carries the delta, like any write. */
#include "daemon/engine/write/merge.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/engine/admin/builds.h"
#include "daemon/engine/lane_kinds.h"
#include "daemon/engine/write/delta.h"
#include "daemon/engine/write/write_group.h"

struct member {
    const char *name;
    struct delta *delta;
    struct table *table; /* a reference, while it is written */
    struct request update;
};

struct merge {
    struct lane *lane;
    struct request *request;
    const struct load_args *args;
    struct status *status;
    struct member *members;
    size_t count;
};

static bool has_table_options(const struct table_options *options)
{
    for (size_t i = 0; i < sizeof *options; i++)
        if (((const uint8_t *)options)[i] != 0)
            return true;
    return false;
}

static struct write_args update_of(const struct load_args *args, const char *name)
{
    return (struct write_args){.table = {name, args->if_generation},
                               .source = args->source,
                               .position = args->position,
                               .if_position = args->if_position};
}

enum status_code merge_check(struct request *request)
{
    const struct load_args *args = &request->args.load;
    struct status *status = &request->status;
    if (request->kind != REQUEST_LOAD)
        return STATUS_OK;
    if (!args->merge && (args->source || args->position.given || args->if_position.given))
        return status_fail(status, STATUS_BAD_REQUEST,
                           "source, position and if_position go only with merge");
    if (!args->merge)
        return STATUS_OK;
    if (args->options.remote)
        return status_fail(status, STATUS_BAD_REQUEST, "merge does not work for remote tables");
    if (args->replace || has_table_options(&args->options))
        return status_fail(status, STATUS_BAD_REQUEST,
                           "merge changes only rows, so it goes with neither replace nor the "
                           "options of a new table, such as row_type and temporary");
    if (args->all)
        TRY(builds_check_all(args, status));
    const struct write_args update = update_of(args, args->table);
    return update_check_position(&update, &(struct source_position){0}, status);
}

static enum status_code find_table(const struct merge *self, const char *name, struct table **table)
{
    TRY(store_find(self->lane->store, request_owner(self->request), name, self->args->if_generation,
                   table, self->status));
    if (!(*table)->backing)
        return STATUS_OK;
    table_release(*table);
    *table = NULL;
    return status_fail(self->status, STATUS_BAD_REQUEST,
                       "merge does not work for remote tables, such as \"%s\": use update and "
                       "delete",
                       name);
}

static enum status_code take_members(struct merge *self, size_t count)
{
    self->members = arena_zeroed(&self->request->arena, count, sizeof *self->members);
    if (!self->members)
        return status_fail(self->status, STATUS_OUT_OF_MEMORY, "cannot list %zu tables", count);
    self->count = count;
    return STATUS_OK;
}

/* A checkpoint's table has its short name, unless another of its tables had that too. */
static enum status_code name_member(const struct merge *self, struct source_table listed,
                                    struct member *member)
{
    const char *prefix = self->args->table;
    const size_t bytes = strlen(prefix) + strlen(listed.tensor) + 2;
    char *name = arena_alloc(&self->request->arena, bytes, 1);
    if (!(member->name = name))
        return status_fail(self->status, STATUS_OUT_OF_MEMORY, "cannot name the tables");
    snprintf(name, bytes, "%s/%s", prefix, listed.tensor);
    if (store_peek(self->lane->store, request_owner(self->request), name).format.dim == 0)
        snprintf(name, bytes, "%s/%s", prefix, listed.name);
    for (const struct member *other = self->members; other < member; other++)
        if (strcmp(other->name, name) == 0)
            return status_fail(self->status, STATUS_BAD_FILE,
                               "the file has two deltas for table \"%s\"", name);
    return STATUS_OK;
}

static enum status_code read_member(const struct merge *self, const struct source_options *file,
                                    struct member *member)
{
    struct table *table;
    TRY(find_table(self, member->name, &table));
    const enum status_code code = delta_read(self->lane, file, table, &member->delta, self->status);
    table_release(table);
    return code;
}

static enum status_code read_all(struct merge *self, struct source_options file)
{
    struct source_list list = {.arena = &self->request->arena};
    file.delta = true;
    TRY(store_check_name(self->args->table, self->status));
    TRY(source_list_tables(&file, &list, self->status));
    TRY(take_members(self, list.count));
    file.tensor = NULL;
    for (size_t i = 0; i < list.count; i++) {
        struct member *member = &self->members[i];
        file.delta_stem = list.tables[i].tensor;
        TRY(name_member(self, list.tables[i], member));
        if (read_member(self, &file, member) != STATUS_OK)
            return status_prefix(self->status, "delta \"%.128s\": ", file.delta_stem);
        if (member->delta->stamp != list.stamp)
            return status_fail(self->status, STATUS_BAD_FILE,
                               "the file was replaced while it was read");
    }
    return STATUS_OK;
}

static void note_outcome(struct request *update)
{
    struct merge *self = update->owner;
    if (self->status->code == STATUS_OK && update->status.code != STATUS_OK) {
        *self->status = update->status;
        if (self->args->all)
            status_prefix(self->status, "the delta of \"%s\": ", update->args.write.table.name);
    }
    arena_clear(&update->arena);
}

static void write_members(struct merge *self, struct write_group *group)
{
    for (size_t i = 0; i < self->count && self->status->code == STATUS_OK; i++) {
        struct member *member = &self->members[i];
        member->update = (struct request){.kind = REQUEST_UPDATE,
                                          .args.write = update_of(self->args, member->name),
                                          .done = note_outcome,
                                          .owner = self};
        delta_give(member->delta, &member->update.args.write);
        write_group_add(group, &member->update, table_retain(member->table));
    }
    if (self->status->code == STATUS_OK)
        write_group_commit(group);
    else
        write_group_cancel(group, self->status);
}

static enum status_code write_tables(struct merge *self)
{
    struct store *store = self->lane->store;
    struct write_group group;
    if (!write_group_init_joint(&group, self->lane, self->count, &self->request->arena))
        return status_fail(self->status, STATUS_OUT_OF_MEMORY, "cannot allocate the write");
    size_t found = 0;
    self->status->code = STATUS_OK;
    state_await_log(self->lane->context->state);
    store_pause_writes(store);
    while (found < self->count &&
           find_table(self, self->members[found].name, &self->members[found].table) == STATUS_OK)
        self->members[found++].table->in_joint_write = true;
    store_begin_bulk_write(store, self->members[0].table);
    if (found == self->count)
        write_members(self, &group);
    for (size_t i = 0; i < found; i++)
        self->members[i].table->in_joint_write = false;
    store_end_bulk_write(store);
    return self->status->code;
}

static enum status_code merge_all(struct merge *self, struct source_options file)
{
    TRY(read_all(self, file));
    struct table_info *infos = arena_zeroed(&self->request->arena, self->count, sizeof *infos);
    bool *repeats = arena_alloc(&self->request->arena, self->count, sizeof *repeats);
    if (!infos || !repeats)
        return status_fail(self->status, STATUS_OUT_OF_MEMORY, "cannot list the tables");
    TRY(write_tables(self));
    struct write_result *result = &self->request->result.write;
    *result = (struct write_result){
        .repeated = true, .tables = infos, .table_count = self->count, .repeats = repeats};
    for (size_t i = 0; i < self->count; i++) {
        const struct write_result *each = &self->members[i].update.result.write;
        infos[i] = (struct table_info){.rows = each->rows,
                                       .dim = (uint32_t)each->dim,
                                       .version = each->version,
                                       .generation = each->generation};
        snprintf(infos[i].name, sizeof infos[i].name, "%s", self->members[i].name);
        result->repeated &= repeats[i] = each->repeated;
        result->dim = max_u64(result->dim, each->dim);
    }
    return STATUS_OK;
}

/* A repeat needs no file, which may be gone by now. */
static enum status_code merge_one(struct merge *self, struct source_options file)
{
    const struct load_args *args = self->args;
    struct write_result *result = &self->request->result.write;
    struct table *table;
    const enum status_code found = find_table(self, args->table, &table);
    if (found == STATUS_NOT_FOUND)
        return status_fail(self->status, found,
                           "there is no table \"%s\"; to merge into tables under that name, give "
                           "all (--all)",
                           args->table);
    TRY(found);
    const bool repeated =
        table_has_had(table, (struct source_position){args->source, args->position.value});
    *result = write_result_of(table);
    result->repeated = repeated;
    table_release(table);
    if (repeated)
        return STATUS_OK;
    TRY(take_members(self, 1));
    self->members->name = args->table;
    TRY(read_member(self, &file, self->members));
    TRY(write_tables(self));
    *result = self->members->update.result.write;
    return STATUS_OK;
}

void merge_serve(struct lane *lane, struct request *request)
{
    struct merge merge = {
        .lane = lane, .request = request, .args = &request->args.load, .status = &request->status};
    const struct source_options file = builds_file_options(lane, merge.args);
    workers_hold_back(store_has_lookups(lane->store));
    const enum status_code code = (merge.args->all ? merge_all : merge_one)(&merge, file);
    for (size_t i = 0; i < merge.count; i++) {
        delta_release(merge.members[i].delta);
        table_release(merge.members[i].table);
    }
    request_finish(request, code);
}
