#include "daemon/engine/admin/upload.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/redis/publish.h"
#include "daemon/engine/admin/join.h"
#include "daemon/remote/copy.h"
#include "daemon/remote/remote.h"
#include "daemon/remote/table_source.h"
#include "daemon/store/inherit.h"

struct upload {
    struct store *store;
    struct reservation reservation;
    const struct publish_reader *reader;
    uint64_t old_generation; /* that this daemon has joined, or 0 */
};

static enum status_code check_successor(const struct load_args *args, const struct table *old,
                                        const struct source *source,
                                        const struct publish_reader *reader, struct status *status)
{
    const char *subject = publish_subject(reader);
    const struct optional fallback = inherit_options(old, args->options).fallback_id;
    if (old && !old->backing)
        return status_fail(status, STATUS_BAD_REQUEST, "it is local: drop it first");
    if (old && replica_of(old)->head.format.dim != source->dim)
        return status_fail(status, STATUS_BAD_FILE,
                           "%s has dim %u, but a replacement must have dim %u", subject,
                           source->dim, replica_of(old)->head.format.dim);
    if (old && replica_of(old)->head.sparse != source->has_ids)
        return status_fail(status, STATUS_BAD_FILE, "its keys are %s, but %s has %s",
                           source->has_ids ? "dense" : "sparse", subject,
                           publish_keys_text(source, reader));
    if (old && args->options.host_rows.given && !table_is_bounded(old))
        return status_fail(status, STATUS_BAD_REQUEST, "it has no host_rows so far: drop it first");
    if (fallback.given && fallback.value >= (source->has_ids ? UINT64_MAX : source->rows))
        return status_fail(status, STATUS_OUT_OF_BOUNDS,
                           "fallback_id is %" PRId64 ", which is not one of %s's ids",
                           (int64_t)fallback.value, subject);
    return STATUS_OK;
}

/* What would keep this daemon from joining is better refused before the whole fleet has swapped.
 * The old table's options are taken now, since it may be dropped before then. */
static enum status_code meet_old(struct upload *upload, struct load_args *args,
                                 const struct source *source, struct status *status)
{
    struct table *old = NULL;
    store_find(upload->store, OWNER_PUBLIC, args->table, (struct optional){0}, &old, status);
    const enum status_code code = check_successor(args, old, source, upload->reader, status);
    const struct optional row_type = args->options.row_type;
    args->options = inherit_options(old, args->options);
    args->options.row_type = row_type; /* Its default is Redis's. */
    upload->old_generation = old ? old->generation : 0;
    table_release(old);
    return code;
}

static bool goes_on(void *context, uint64_t rows_done)
{
    struct upload *upload = context;
    upload->reservation.rows_done = rows_done;
    return !upload->store->closing;
}

static enum status_code publish_source(struct lane *lane, struct request *request,
                                       const struct source *source, struct upload *upload)
{
    struct load_args *args = &request->args.load;
    struct status *status = &request->status;
    struct copy copy;
    TRY(meet_old(upload, args, source, status));
    TRY(copy_open(&copy, &lane->context->remote->config, &lane->streams, status));
    upload->reservation.rows = source->rows;
    struct publish publish = {.client = copy.client,
                              .table = args->table,
                              .if_generation = args->if_generation,
                              .only_new = !args->replace,
                              .after = upload->old_generation,
                              .source = source,
                              .reader = upload->reader,
                              .workers = lane->device->backend->workers,
                              .row_type = args->options.row_type,
                              .progress = goes_on,
                              .context = upload};
    const enum status_code code = publish_table(&publish, status);
    copy_close(&copy);
    if (publish.cleanup.code != STATUS_OK)
        log_write(LOG_LEVEL_WARNING, "table \"%s\": unused rows stay in the store: %s", args->table,
                  publish.cleanup.message);
    request->result.write = (struct write_result){
        .generation = publish.head.generation, .rows = source->rows, .dim = source->dim};
    return code;
}

static enum status_code publish_file(struct lane *lane, struct request *request,
                                     const struct source_options *file, struct upload *upload)
{
    struct source source;
    TRY(source_open(file, &source, &request->status));
    const enum status_code code = publish_source(lane, request, &source, upload);
    source_close(&source);
    return code == STATUS_OK ? code : backing_blame(request->args.load.table, &request->status);
}

enum status_code upload_run(struct lane *lane, struct request *request,
                            const struct source_options *file)
{
    const struct load_args *args = &request->args.load;
    struct status *status = &request->status;
    struct upload upload = {.store = lane->store,
                            .reservation = {.name = args->table,
                                            .kind = RESERVATION_PUBLISH,
                                            .replaces = args->replace}};
    if (args->all)
        return status_fail(status, STATUS_BAD_REQUEST, "remote tables are loaded one at a time");
    if (args->if_generation.given && !args->replace)
        return status_fail(status, STATUS_BAD_REQUEST, "if_generation goes only with replace");
    TRY(store_reserve(lane->store, &upload.reservation, status));
    const enum status_code code = publish_file(lane, request, file, &upload);
    store_settle(lane->store, &upload.reservation, NULL, NULL);
    return code;
}

static enum status_code publish_local(struct lane *lane, struct request *load, struct table *table)
{
    const struct load_args *args = &load->args.load;
    struct upload upload = {.store = lane->store,
                            .reservation = {.name = args->table,
                                            .kind = RESERVATION_PUBLISH,
                                            .replaces = args->replace},
                            .reader = &table_source_reader};
    struct table_source source;
    TRY(join_check(lane->context, load));
    TRY(store_reserve(lane->store, &upload.reservation, &load->status));
    enum status_code code = table_source_open(&source, table, &load->status);
    if (code == STATUS_OK)
        code = publish_source(lane, load, &source.source, &upload);
    table_source_close(&source);
    store_settle(lane->store, &upload.reservation, NULL, NULL);
    /* There is no file to blame for a shape that does not fit. */
    if (code == STATUS_BAD_FILE)
        load->status.code = STATUS_CONFLICT;
    return code == STATUS_OK ? code : backing_blame(args->table, &load->status);
}

/* A rename that publishes goes on as a load of its own. */
struct renamed {
    struct request load;
    struct request *rename;
    struct store *store;
    struct table_info *info;
};

static void end_rename(struct request *load)
{
    struct renamed *renamed = (struct renamed *)load;
    struct request *rename = renamed->rename;
    struct table *table;
    rename->status = load->status;
    if (load->status.code == STATUS_OK &&
        store_find(renamed->store, OWNER_PUBLIC, load->args.load.table, (struct optional){0},
                   &table, &rename->status) == STATUS_OK) {
        table_describe(table, renamed->info);
        table_release(table);
        rename->result.write = (struct write_result){
            .dim = renamed->info->dim, .tables = renamed->info, .table_count = 1};
    }
    free(renamed);
    request_finish(rename, rename->status.code);
}

static struct load_args load_for(const struct rename_args *args, const struct table *table)
{
    const struct table_options *own = &table->options;
    return (struct load_args){.table = args->tables.items[0].to,
                              .replace = args->replace,
                              .options = {.row_type = {true, table->host.format.type},
                                          .placement = own->placement,
                                          .policy = own->policy,
                                          .cache_rows = own->cache_rows,
                                          .fallback_id = own->fallback_id,
                                          .search_copy = own->search_copy,
                                          .remote = true,
                                          .host_rows = own->once_renamed.host_rows}};
}

/* The table goes before the one in Redis is joined, so that there need be room for only one. */
static void publish_renamed(struct lane *lane, struct request *request, struct table *table)
{
    struct table_info *info = arena_alloc(&request->arena, 1, sizeof *info);
    struct renamed *renamed = info ? malloc(sizeof *renamed) : NULL;
    if (!renamed) {
        request_finish(request,
                       status_fail(&request->status, STATUS_OUT_OF_MEMORY, "out of memory"));
        return;
    }
    *renamed = (struct renamed){.load = {.kind = REQUEST_LOAD,
                                         .args.load = load_for(&request->args.rename, table),
                                         .done = end_rename},
                                .rename = request,
                                .store = lane->store,
                                .info = info};
    if (publish_local(lane, &renamed->load, table) != STATUS_OK) {
        end_rename(&renamed->load);
        return;
    }
    store_drop(lane->store, table);
    lane_push(context_lane(lane->context, LANE_JOIN, 0), &renamed->load);
}

bool upload_takes_rename(struct lane *lane, struct request *request)
{
    const struct renaming_list list = request->args.rename.tables;
    struct table *table;
    if (list.count != 1 ||
        store_find(lane->store, request_owner(request), list.items[0].from, (struct optional){0},
                   &table, &(struct status){0}) != STATUS_OK)
        return false;
    const bool takes = table->options.once_renamed.remote;
    if (takes)
        publish_renamed(lane, request, table);
    table_release(table);
    return takes;
}
