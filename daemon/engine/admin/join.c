#include "daemon/engine/admin/join.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/engine/admin/builds.h"
#include "daemon/engine/admin/swap.h"
#include "daemon/engine/admin/upload.h"
#include "daemon/engine/lane_kinds.h"
#include "daemon/remote/copy.h"
#include "daemon/remote/follow.h"
#include "daemon/store/device/placement.h"
#include "daemon/store/inherit.h"

struct join {
    struct lane *lane;
    struct remote *remote;
    struct request *request;
    struct status *status;
    struct build build;
    const struct table *expected; /* the table to replace, if it is resynced */
    uint64_t failovers;           /* that had settled, and that had been seen, when it began */
    uint64_t seen_failovers;
    struct layout_head head;
    bool creates;
    struct copy copy;
    struct building building;
};

bool join_takes(const struct request *request)
{
    return (request->kind == REQUEST_CREATE && request->args.create.options.remote) ||
           (request->kind == REQUEST_LOAD && request->args.load.options.remote);
}

static enum status_code check_table(const char *name, const struct table_options *options,
                                    bool has_remote, struct status *status)
{
    if (!has_remote)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "remote needs a daemon that was started with --remote");
    TRY(placement_check(options, status));
    return store_check_name(name, status);
}

enum status_code join_check_load(const struct load_args *args, bool has_remote,
                                 struct status *status)
{
    const struct source_options *file = &args->file;
    const struct text_options *text = &file->text;
    if (file->path || file->format || file->tensor || file->ids_tensor || file->tags_tensor ||
        file->ids_path || file->attributes || file->keys || file->packing || file->dim.given ||
        text->id_column || text->label_column || text->skip_columns || text->header_lines.given ||
        text->decimal)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "a configured remote table is not loaded from a file, but only joined: "
                           "write the file to the store with hotrow publish");
    return check_table(args->table, &args->options, has_remote, status);
}

enum status_code join_check(const struct lane_context *context, struct request *request)
{
    const struct create_args *args = &request->args.create;
    struct status *status = &request->status;
    if (upload_takes(request))
        return check_table(request->args.load.table, &request->args.load.options,
                           context->remote != NULL, status);
    if (request->kind == REQUEST_LOAD)
        return join_check_load(&request->args.load, context->remote != NULL, status);
    struct schema schema;
    TRY(schema_parse(args->attributes, &schema, status));
    TRY(schema_check_remote(&schema, args->keyed, status));
    if (args->dim > 0 || args->rows.given || args->sparse)
        TRY(builds_check_shape(args, &context->limits, status));
    if ((int64_t)args->rows.value < 0)
        return status_fail(status, STATUS_TOO_LARGE, "rows is %" PRIu64 ", but must be below 2^63",
                           args->rows.value);
    return check_table(args->table, &args->options, context->remote != NULL, status);
}

static enum status_code refuse_shape(const struct join *join, const char *how)
{
    const struct layout_head *head = &join->head;
    if (head->sparse)
        return status_fail(join->status, STATUS_CONFLICT,
                           "the store has sparse rows of %u x %s, %s", head->format.dim,
                           row_type_names[head->format.type], how);
    return status_fail(join->status, STATUS_CONFLICT,
                       "the store has %" PRIu64 " dense rows of %u x %s, %s", head->rows,
                       head->format.dim, row_type_names[head->format.type], how);
}

/* A table that Redis lacks gets a head here, which is installed once the table has been built.
 */
static enum status_code find_head(struct join *join)
{
    const struct create_args *args = &join->request->args.create;
    const bool shaped = join->request->kind == REQUEST_CREATE && args->dim > 0;
    const struct optional row_type = join->build.options.row_type;
    struct layout_head *head = &join->head;
    const enum status_code code =
        layout_read_head(join->copy.client, join->build.name, head, join->status);
    struct status held;
    if (code == STATUS_NOT_FOUND && join->request->kind == REQUEST_CREATE &&
        layout_check_not_held(join->copy.client, head, &held) != STATUS_OK) {
        *join->status = held;
        return held.code;
    }
    join->creates = code == STATUS_NOT_FOUND && shaped;
    if (join->creates) {
        *head =
            layout_new_head(join->build.name, row_format_of(row_type.value, (uint32_t)args->dim),
                            args->sparse, args->rows.value);
        TRY(layout_raise_generation(join->copy.client, head, 0, join->status));
    } else {
        TRY(code);
    }
    if ((shaped && (args->dim != head->format.dim || args->rows.value != head->rows)) ||
        (row_type.given && row_type.value != head->format.type))
        return refuse_shape(join, "and not what was asked for");
    if (head->format.dim > join->lane->limits->dim)
        return status_fail(join->status, STATUS_TOO_LARGE, "dim is %u, but the limit is %" PRIu64,
                           head->format.dim, join->lane->limits->dim);
    return STATUS_OK;
}

static enum status_code check_old(const struct join *join, const struct table *old)
{
    if (join->expected && old != join->expected)
        return table_not_found(join->build.name, join->status);
    if (!old || !old->backing)
        return STATUS_OK;
    if (replica_of(old)->head.format.dim != join->head.format.dim ||
        replica_of(old)->head.sparse != join->head.sparse)
        return refuse_shape(join,
                            "which its clients could not go on with: drop it, and join again");
    if (join->build.options.host_rows.given && !table_is_bounded(old))
        return status_fail(join->status, STATUS_BAD_REQUEST,
                           "it has no host_rows so far: drop it, and join again");
    return STATUS_OK;
}

/* A bounded table is sparse, whatever its ids are. */
static enum status_code plan(struct join *join, const struct table *old)
{
    const struct layout_head *head = &join->head;
    struct build *build = &join->build;
    TRY(check_old(join, old));
    const struct table_options options = inherit_options(old, build->options);
    if (options.fallback_id.given && !layout_has_id(head, options.fallback_id.value))
        return status_fail(join->status, STATUS_OUT_OF_BOUNDS,
                           "fallback_id is %" PRId64 ", which is not one of its ids",
                           (int64_t)options.fallback_id.value);
    build->options.row_type = (struct optional){true, head->format.type};
    build->dim = head->format.dim;
    build->sparse = head->sparse || options.host_rows.given;
    build->bounded_ids = options.host_rows.given && !head->sparse ? head->rows : 0;
    build->rows = !options.host_rows.given ? head->rows
                  : head->sparse           ? options.host_rows.value
                                           : min_u64(options.host_rows.value, head->rows);
    return STATUS_OK;
}

static enum status_code start_following(void *context, struct status *status)
{
    (void)status;
    const struct join *join = context;
    struct table *table = join->building.table;
    const struct table *old = join->building.old;
    table->generation = join->head.generation;
    for (int figure = REMOTE_FIRST_COUNTER; old && figure < REMOTE_FIGURE_COUNT; figure++)
        table->backing->figures[figure] =
            old->backing->figures[figure] + (figure == REMOTE_RESTARTS);
    replica_of(table)->follower.failovers = join->failovers;
    replica_of(table)->verdict = (struct verdict){.failovers = join->seen_failovers};
    follow_start(join->remote, replica_of(table));
    return STATUS_OK;
}

static enum status_code fill(struct join *join)
{
    struct building *building = &join->building;
    struct table *table = building->table;
    const uint64_t host_rows = table_is_bounded(table) ? join->build.rows : 0;
    TRY(redis_backing_attach(join->remote, table, &join->head, host_rows, join->status));
    if (join->creates)
        TRY(layout_install(join->copy.client, &join->head, NULL, LAYOUT_CREATED, NULL,
                           join->status));
    return copy_fill(&join->copy, replica_of(table), building->old, &building->reservation,
                     join->status);
}

static enum status_code fill_and_commit(struct join *join, struct table_info *info)
{
    struct building *building = &join->building;
    struct table *old = building->old ? table_retain(building->old) : NULL;
    building->record = start_following;
    building->context = join;
    enum status_code code = fill(join);
    if (old)
        backing_freeze(old->backing);
    if (code == STATUS_OK)
        code = copy_finish(&join->copy, old, join->status);
    /* The copy may come from a master that has taken over since the join began. At the old one, the
     * remote thread would take the table for lost. */
    if (code == STATUS_OK)
        code = remote_await_redis(join->remote, join->status);
    if (code == STATUS_OK) {
        code = swap_commit(join->lane, building, info, join->status);
    } else {
        build_abandon(join->lane->store, building);
        code = backing_blame(join->build.name, join->status);
    }
    if (old && code != STATUS_OK)
        backing_thaw(old->backing);
    table_release(old);
    return code;
}

static enum status_code attempt(struct join *join, struct table_info *info)
{
    struct store *store = join->lane->store;
    struct table *old = NULL;
    if (join->build.replace)
        store_find(store, OWNER_PUBLIC, join->build.name, (struct optional){0}, &old, join->status);
    enum status_code code = find_head(join);
    if (code == STATUS_OK)
        code = plan(join, old);
    if (code == STATUS_OK)
        code = redis_check_eviction(join->copy.client, join->status);
    table_release(old);
    if (code != STATUS_OK)
        return backing_blame(join->build.name, join->status);
    TRY(build_begin(store, &join->lane->streams, &join->build, &join->building, join->status));
    code = fill_and_commit(join, info);
    build_end(&join->building);
    return code;
}

/* Another program may create or publish the table meanwhile, or outrun the reading. */
static enum status_code join_table(struct join *join, struct table_info *info)
{
    const struct build asked = join->build;
    enum status_code code = STATUS_CONFLICT;
    if (remote_await_redis(join->remote, join->status) != STATUS_OK)
        return backing_blame(asked.name, join->status);
    join->failovers = join->remote->failovers;
    join->seen_failovers = join->remote->seen_failovers;
    TRY(copy_open(&join->copy, &join->remote->config, &join->lane->streams, join->status));
    for (int round = 0; round < 3 && code == STATUS_CONFLICT; round++) {
        join->build = asked;
        code = attempt(join, info);
    }
    copy_close(&join->copy);
    return code;
}

static struct build build_for(const struct request *request)
{
    const struct load_args *load = &request->args.load;
    const struct table *old = request->owner;
    if (request->kind == REQUEST_CREATE)
        return (struct build){.name = request->args.create.table,
                              .options = request->args.create.options};
    if (request->kind == REQUEST_LOAD)
        return (struct build){
            .name = load->table, .options = load->options, .replace = load->replace};
    return (struct build){.name = old->name,
                          .options.remote = true,
                          .replace = true,
                          .if_generation = {true, old->generation}};
}

static enum status_code run_join(struct lane *lane, struct request *request)
{
    struct join join = {.lane = lane,
                        .remote = lane->context->remote,
                        .request = request,
                        .status = &request->status,
                        .build = build_for(request),
                        .expected = request->kind == REQUEST_REJOIN ? request->owner : NULL};
    struct table_info info;
    TRY(backing_enter(lane->store, join.status));
    const enum status_code code = join_table(&join, &info);
    backing_leave(lane->store);
    if (code == STATUS_OK)
        builds_report(request, &info);
    return code;
}

static bool is_same(struct optional a, struct optional b)
{
    return a.given == b.given && (!a.given || a.value == b.value);
}

static bool has_options(const struct table *table, struct table_options asked)
{
    const struct table_options *own = &table->options;
    const struct table_options wanted = inherit_options(table, asked);
    return is_same(wanted.placement, own->placement) && is_same(wanted.policy, own->policy) &&
           is_same(wanted.cache_rows, own->cache_rows) &&
           is_same(wanted.fallback_id, own->fallback_id) &&
           is_same(wanted.search_copy, own->search_copy) &&
           is_same(wanted.host_rows, own->host_rows);
}

/* A table that is joined already has followed Redis by itself, and may need nothing more. */
static bool has_followed(struct store *store, struct request *request)
{
    const struct load_args *args = &request->args.load;
    struct write_result *result = &request->result.write;
    struct table *table;
    if (store_find(store, OWNER_PUBLIC, args->table, (struct optional){true, result->generation},
                   &table, &request->status) != STATUS_OK)
        return false;
    const bool followed = has_options(table, args->options);
    result->version = table->version;
    table_release(table);
    return followed;
}

/* Redis has changed by now, and only `unavailable` leaves room for that. */
static enum status_code join_uploaded(struct lane *lane, struct request *request)
{
    const struct write_result published = request->result.write;
    if (has_followed(lane->store, request) || run_join(lane, request) == STATUS_OK) {
        if (request->result.write.generation == published.generation)
            request->result.write.rows = published.rows;
        return STATUS_OK;
    }
    request->status.code = STATUS_UNAVAILABLE;
    return status_prefix(
        &request->status,
        "it is published as generation %" PRIu64 ", but not served here: ", published.generation);
}

void join_serve(struct lane *lane, struct request *request)
{
    request_finish(request,
                   upload_takes(request) ? join_uploaded(lane, request) : run_join(lane, request));
}

static void end_rejoin(struct request *request)
{
    struct table *table = request->owner;
    follow_reloaded(replica_of(table), request->status.code == STATUS_OK ? NULL : &request->status);
    table_release(table);
    free(request);
}

void join_again(void *context, struct table *table)
{
    struct request *request = malloc(sizeof *request);
    if (!request) {
        follow_reloaded(replica_of(table), &(struct status){STATUS_OUT_OF_MEMORY, "out of memory"});
        table_release(table);
        return;
    }
    *request = (struct request){.kind = REQUEST_REJOIN, .done = end_rejoin, .owner = table};
    lane_push(&((struct lane_context *)context)->lanes[LANE_JOIN], request);
}
