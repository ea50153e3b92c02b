/* The requests that change tables: create and load, each on a lane of its own, and update, delete
 * and drop on the one lane that writes to tables once they serve. */
#include <inttypes.h>

#include "daemon/engine/swap.h"
#include "daemon/engine/update.h"
#include "daemon/store/courtesy.h"

static enum status_code change(struct lane *lane, struct request *request, struct table *table)
{
    struct staging staging = staging_for(lane, request, (struct out_range){0});
    struct write_batch batch;
    enum status_code code = update_prepare(&staging, table, &batch);
    if (code == STATUS_OK)
        code = write_apply(lane->store, lane->stream, table, &batch, &request->status);
    lease_end(&staging.lease);
    request->result.write = (struct write_result){table->version, table->generation,
                                                  table->shown_rows, table->host.format.dim};
    return code;
}

static enum status_code find_and_write(struct lane *lane, struct request *request)
{
    const struct table_reference reference = request->args.write.table;
    struct table *table;
    TRY(store_find(lane->store, reference.name, reference.if_generation, &table, &request->status));
    enum status_code code = STATUS_OK;
    if (request->kind == REQUEST_DROP)
        store_drop(lane->store, table);
    else
        code = change(lane, request, table);
    table_release(table);
    return code;
}

static enum status_code run_write(struct lane *lane, struct request *request)
{
    pthread_rwlock_rdlock(&lane->store->switching);
    const enum status_code code = find_and_write(lane, request);
    pthread_rwlock_unlock(&lane->store->switching);
    return code;
}

void write_serve(struct lane *lane, struct request *waiting)
{
    lane_serve_each(lane, waiting, run_write);
}

static enum status_code build(struct lane *lane, struct request *request, const struct build *plan)
{
    struct table_info info;
    TRY(swap_in(lane, plan, &info, &request->status));
    request->result.write =
        (struct write_result){info.version, info.generation, info.rows, info.dim};
    log_write(LOG_LEVEL_INFO, "table \"%s\": %" PRIu64 " %s rows of %u x %s, %s", info.name,
              info.rows, info.sparse ? "sparse" : "dense", info.dim, row_type_names[info.row_type],
              placement_names[info.placement]);
    return STATUS_OK;
}

static enum status_code create(struct lane *lane, struct request *request)
{
    const struct create_args *args = &request->args.create;
    struct status *status = &request->status;
    if ((int64_t)args->dim < 1)
        return status_fail(status, STATUS_BAD_REQUEST, "dim is %" PRId64 ", but must be 1 to %d",
                           (int64_t)args->dim, LIMIT_DIM);
    if (args->dim > LIMIT_DIM)
        return status_fail(status, STATUS_TOO_LARGE, "dim is %" PRIu64 ", but must be 1 to %d",
                           args->dim, LIMIT_DIM);
    if (args->rows.given == args->sparse)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "create needs either rows or keys: \"sparse\"");
    if (args->rows.given && (int64_t)args->rows.value < 1)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "rows is %" PRId64 ", but must be at least 1",
                           (int64_t)args->rows.value);
    return build(lane, request,
                 &(struct build){.name = args->table,
                                 .options = args->options,
                                 .dim = (uint32_t)args->dim,
                                 .rows = args->rows.value,
                                 .sparse = args->sparse});
}

static enum status_code load(struct lane *lane, struct request *request)
{
    const struct load_args *args = &request->args.load;
    if (!args->path)
        return status_fail(&request->status, STATUS_BAD_REQUEST, "path is required");
    struct source_options file = load_source(args);
    file.roots = lane->context->data_roots;
    file.root_count = lane->context->data_root_count;
    return build(lane, request,
                 &(struct build){.name = args->table,
                                 .options = args->options,
                                 .file = &file,
                                 .replace = args->replace,
                                 .if_generation = args->if_generation});
}

static enum status_code run_build(struct lane *lane, struct request *request)
{
    workers_hold_back(courtesy_is_due(lane->store));
    return request->kind == REQUEST_CREATE ? create(lane, request) : load(lane, request);
}

void build_serve(struct lane *lane, struct request *waiting)
{
    lane_serve_each(lane, waiting, run_build);
}
