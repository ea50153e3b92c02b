/* The requests that make tables: create and load, each on a lane of its own, and the recovery of
 * the stored ones. */
#include "daemon/engine/admin/builds.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/engine/admin/configured.h"
#include "daemon/engine/admin/swap.h"
#include "daemon/engine/admin/temporary.h"
#include "daemon/engine/admin/upload.h"
#include "daemon/engine/cache/warm.h"
#include "daemon/engine/cache/warm_held.h"
#include "daemon/engine/lane_kinds.h"
#include "daemon/engine/write/sweep.h"

static void log_table(const struct table_info *info)
{
    log_write(LOG_LEVEL_INFO, "table \"%s\": %" PRIu64 " %s rows of %u x %s, %s%s", info->name,
              info->rows,
              info->keyed    ? "string-keyed"
              : info->sparse ? "sparse"
                             : "dense",
              info->dim, row_type_names[info->row_type], placement_names[info->placement],
              info->is_remote   ? ", remote"
              : info->on_disk   ? ", on disk"
              : info->temporary ? ", temporary"
                                : "");
}

void builds_report(struct request *request, const struct table_info *info)
{
    request->result.write = (struct write_result){.version = info->version,
                                                  .generation = info->generation,
                                                  .rows = info->rows,
                                                  .dim = info->dim};
    log_table(info);
}

static enum status_code build(struct lane *lane, struct request *request, const struct build *plan)
{
    struct table_info info;
    TRY(swap_in(lane, plan, NULL, request->carry, &info, &request->status));
    builds_report(request, &info);
    return STATUS_OK;
}

enum status_code builds_check_shape(const struct create_args *args, const struct limits *limits,
                                    struct status *status)
{
    if (args->dim < 1)
        return status_fail(status, STATUS_BAD_REQUEST, "dim is required, and must be 1 to %" PRIu64,
                           limits->dim);
    if (args->dim > limits->dim)
        return status_fail(status, STATUS_TOO_LARGE,
                           "dim is %" PRIu64 ", but must be 1 to %" PRIu64, args->dim, limits->dim);
    if (args->rows.given == args->sparse)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "create needs either rows or keys: \"sparse\" or \"string\"");
    if (args->rows.given && args->rows.value == 0)
        return status_fail(status, STATUS_BAD_REQUEST, "rows is 0, but must be at least 1");
    return STATUS_OK;
}

static enum status_code create(struct lane *lane, struct request *request)
{
    const struct create_args *args = &request->args.create;
    TRY(builds_check_shape(args, lane->limits, &request->status));
    return build(
        lane, request,
        &(struct build){.name = args->table,
                        .owner = temporary_owner(lane, request, args->table, &args->options),
                        .options = args->options,
                        .attributes = args->attributes,
                        .dim = (uint32_t)args->dim,
                        .rows = args->rows.value,
                        .sparse = args->sparse,
                        .keyed = args->keyed});
}

enum status_code builds_check_all(const struct load_args *args, struct status *status)
{
    if (args->replace || args->if_generation.given ||
        (args->file.ids_tensor && !source_declines_ids(&args->file)) || args->file.tags_tensor ||
        args->file.ids_path)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "all goes with none of replace, if_generation, ids_tensor, tags_tensor "
                           "and ids_path, which are about one table");
    return STATUS_OK;
}

static enum status_code load_all(struct lane *lane, struct request *request,
                                 const struct source_options *file)
{
    const struct load_args *args = &request->args.load;
    struct status *status = &request->status;
    struct arena *arena = &request->arena;
    TRY(builds_check_all(args, status));
    struct source_list list = {.arena = arena};
    TRY(store_check_name(args->table, status));
    TRY(source_list_tables(file, &list, status));
    struct source_options *files = arena_alloc(arena, list.count, sizeof *files);
    struct build *plans = arena_alloc(arena, list.count, sizeof *plans);
    struct table_info *infos = arena_alloc(arena, list.count, sizeof *infos);
    for (size_t i = 0; i < list.count; i++) {
        const size_t bytes = strlen(args->table) + strlen(list.tables[i].name) + 2;
        char *name = arena_alloc(arena, bytes, 1);
        if (!files || !plans || !infos || !name)
            return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot list %zu tables", list.count);
        snprintf(name, bytes, "%s/%s", args->table, list.tables[i].name);
        files[i] = *file;
        files[i].tensor = list.tables[i].tensor;
        plans[i] =
            (struct build){.name = name,
                           .owner = args->options.temporary ? request_owner(request) : OWNER_PUBLIC,
                           .options = args->options,
                           .file = &files[i]};
    }
    TRY(swap_in_all(lane, plans, list.count, infos, status));
    request->result.write =
        (struct write_result){.tables = infos, .table_count = list.count, .skipped = list.skipped};
    for (size_t i = 0; i < list.count; i++) {
        request->result.write.dim = max_u64(request->result.write.dim, infos[i].dim);
        log_table(&infos[i]);
    }
    return STATUS_OK;
}

struct source_options builds_file_options(const struct lane *lane, const struct load_args *args)
{
    struct source_options file = args->file;
    file.most_dim = lane->limits->dim;
    file.roots = lane->context->data_roots;
    file.root_count = lane->context->data_root_count;
    file.guard = state_guard(lane->context->state);
    file.workers = lane->device->backend->workers;
    return file;
}

static enum status_code load(struct lane *lane, struct request *request)
{
    const struct load_args *args = &request->args.load;
    if (!args->file.path)
        return status_fail(&request->status, STATUS_BAD_REQUEST, "path is required");
    struct source_options file = builds_file_options(lane, args);
    if (upload_takes(request))
        return upload_run(lane, request, &file);
    if (args->all)
        return load_all(lane, request, &file);
    if (configured_takes(lane, args))
        return configured_load(lane, request, &file);
    return build(
        lane, request,
        &(struct build){.name = args->table,
                        .owner = temporary_owner(lane, request, args->table, &args->options),
                        .options = args->options,
                        .file = &file,
                        .replace = args->replace,
                        .if_generation = args->if_generation});
}

static void warm_stored(struct lane *lane, struct table *table)
{
    if (table->held)
        warm_held_later(lane, table);
    if (table->held || !table->cached)
        return;
    const struct hot_ids hot = state_recall_hot(lane->context->state, table);
    for (struct residency *each = table->residencies; each < residencies_end(table); each++)
        warm_cache(lane, each, hot);
    free(hot.ids);
}

/* The caches are warmed last, when their sizes have settled. No other request runs yet. */
static enum status_code recover(struct lane *lane, const char *const *except, struct status *status)
{
    struct state *state = lane->context->state;
    if (!state)
        return STATUS_OK;
    if (except)
        return state_restore_placed(state, except, status);
    TRY(state_restore(state, status));
    for (size_t i = 0; i < lane->store->table_count; i++)
        warm_stored(lane, lane->store->tables[i]);
    TRY(state_start(state, status));
    return sweep_start(lane, status);
}

static enum status_code run_build(struct lane *lane, struct request *request)
{
    workers_hold_back(store_has_lookups(lane->store));
    if (request->kind == REQUEST_RECOVER)
        return recover(lane, request->args.recover_except, &request->status);
    return request->kind == REQUEST_CREATE ? create(lane, request) : load(lane, request);
}

void build_serve(struct lane *lane, struct request *request)
{
    const enum status_code code = run_build(lane, request);
    sweep_soon(lane->context);
    if (code == STATUS_OK && upload_takes(request))
        lane_push(context_lane(lane->context, LANE_JOIN, 0), request);
    else
        request_finish(request, code);
}
