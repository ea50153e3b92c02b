/* The requests that make tables: create and load, each on a lane of its own, and the recovery of
 * the stored ones. */
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/engine/swap.h"
#include "daemon/engine/warm.h"
#include "daemon/store/courtesy.h"

static enum status_code build(struct lane *lane, struct request *request, const struct build *plan,
                              const struct source_record *source)
{
    struct table_info info;
    TRY(swap_in(lane, plan, source, &info, &request->status));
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
    if (args->dim < 1 || args->dim > lane->limits->dim)
        return status_fail(status, args->dim < 1 ? STATUS_BAD_REQUEST : STATUS_TOO_LARGE,
                           "dim is %" PRIu64 ", but must be 1 to %" PRIu64, args->dim,
                           lane->limits->dim);
    if (args->rows.given == args->sparse)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "create needs either rows or keys: \"sparse\"");
    if (args->rows.given && args->rows.value == 0)
        return status_fail(status, STATUS_BAD_REQUEST, "rows is 0, but must be at least 1");
    return build(lane, request,
                 &(struct build){.name = args->table,
                                 .options = args->options,
                                 .dim = (uint32_t)args->dim,
                                 .rows = args->rows.value,
                                 .sparse = args->sparse},
                 NULL);
}

static enum status_code load(struct lane *lane, struct request *request)
{
    const struct load_args *args = &request->args.load;
    if (!args->path)
        return status_fail(&request->status, STATUS_BAD_REQUEST, "path is required");
    struct source_options file = load_source(args);
    file.most_dim = lane->limits->dim;
    file.roots = lane->context->data_roots;
    file.root_count = lane->context->data_root_count;
    struct source_record source;
    const bool configured = args->trusted && lane->context->state;
    if (configured && args->replace) {
        TRY(state_describe_source(lane->context->state, args->table, &file, &args->options, &source,
                                  &request->status));
        if (args->unless_stored && state_holds_source(lane->context->state, &source))
            return STATUS_OK;
    } else if (configured) {
        bool settled;
        TRY(state_match_source(lane->context->state, args->table, &file, &args->options, &source,
                               &settled, &request->status));
        if (settled)
            return STATUS_OK;
    }
    return build(lane, request,
                 &(struct build){.name = args->table,
                                 .options = args->options,
                                 .file = &file,
                                 .replace = args->replace,
                                 .if_generation = args->if_generation},
                 configured ? &source : NULL);
}

static void warm_stored(struct lane *lane, struct table *table)
{
    struct status status;
    if (!table->cached)
        return;
    const struct hot_ids hot = state_recall_hot(lane->context->state, table);
    if (warm_cache(lane, table, hot, &status) != STATUS_OK)
        log_write(LOG_LEVEL_WARNING, "table \"%s\": cannot warm its cache: %s", table->name,
                  status.message);
    free(hot.ids);
}

/* The caches are warmed last, when their sizes have settled. No other request runs yet. */
static enum status_code recover(struct lane *lane, struct status *status)
{
    struct state *state = lane->context->state;
    if (!state)
        return STATUS_OK;
    TRY(state_restore(state, status));
    for (size_t i = 0; i < lane->store->table_count; i++)
        warm_stored(lane, lane->store->tables[i]);
    return state_start(state, status);
}

static enum status_code run_build(struct lane *lane, struct request *request)
{
    workers_hold_back(courtesy_is_due(lane->store));
    if (request->kind == REQUEST_RECOVER)
        return recover(lane, &request->status);
    return request->kind == REQUEST_CREATE ? create(lane, request) : load(lane, request);
}

void build_serve(struct lane *lane, struct request *waiting)
{
    lane_serve_each(lane, waiting, run_build);
}
