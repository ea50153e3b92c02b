#include "daemon/engine/upload.h"

#include <inttypes.h>

#include "daemon/store/remote/copy.h"
#include "daemon/store/remote/publish.h"
#include "daemon/store/remote/remote.h"
#include "daemon/store/succession.h"

struct upload {
    struct store *store;
    struct claim claim;
};

static enum status_code check_successor(const struct load_args *args, const struct table *old,
                                        const struct source *source, struct status *status)
{
    const struct optional fallback = succession_options(old, args->options).fallback_id;
    if (old && !old->link)
        return status_fail(status, STATUS_BAD_REQUEST, "it is local: drop it first");
    if (old && old->link->head.format.dim != source->dim)
        return status_fail(status, STATUS_BAD_FILE,
                           "the file has dim %u, but a replacement must have dim %u", source->dim,
                           old->link->head.format.dim);
    if (old && old->link->head.sparse != source->has_ids)
        return status_fail(status, STATUS_BAD_FILE, "its keys are %s, but the file has %s",
                           source->has_ids ? "dense" : "sparse",
                           source->has_ids ? "ids" : "no ids");
    if (old && args->options.host_rows.given && !table_is_bounded(old))
        return status_fail(status, STATUS_BAD_REQUEST, "it has no host_rows so far: drop it first");
    if (fallback.given && fallback.value >= (source->has_ids ? UINT64_MAX : source->rows))
        return status_fail(status, STATUS_OUT_OF_BOUNDS,
                           "fallback_id is %" PRId64 ", which is not one of the file's ids",
                           (int64_t)fallback.value);
    return STATUS_OK;
}

/* What would keep this daemon from joining is better refused before the whole fleet has swapped. */
static enum status_code check_local(struct store *store, const struct load_args *args,
                                    const struct source *source, struct status *status)
{
    struct table *old = NULL;
    store_find(store, OWNER_PUBLIC, args->table, (struct optional){0}, &old, status);
    const enum status_code code = check_successor(args, old, source, status);
    table_release(old);
    return code;
}

static bool goes_on(void *context, uint64_t rows_done)
{
    struct upload *upload = context;
    upload->claim.rows_done = rows_done;
    return !upload->store->closing;
}

static enum status_code publish_source(struct lane *lane, struct request *request,
                                       const struct source *source, struct upload *upload)
{
    const struct load_args *args = &request->args.load;
    struct status *status = &request->status;
    struct copy copy;
    TRY(check_local(lane->store, args, source, status));
    TRY(copy_open(&copy, &lane->context->remote->config, lane->stream, status));
    upload->claim.rows = source->rows;
    struct publish publish = {.client = copy.client,
                              .table = args->table,
                              .if_generation = args->if_generation,
                              .only_new = !args->replace,
                              .source = source,
                              .workers = lane->store->backend->workers,
                              .row_type = args->options.row_type,
                              .progress = goes_on,
                              .context = upload};
    const enum status_code code = publish_table(&publish, status);
    copy_close(&copy);
    if (publish.leftovers.code != STATUS_OK)
        log_write(LOG_LEVEL_WARNING, "table \"%s\": unused rows stay in the store: %s", args->table,
                  publish.leftovers.message);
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
    return code == STATUS_OK ? code : remote_blame(request->args.load.table, &request->status);
}

enum status_code upload_run(struct lane *lane, struct request *request,
                            const struct source_options *file)
{
    const struct load_args *args = &request->args.load;
    struct status *status = &request->status;
    struct upload upload = {
        .store = lane->store,
        .claim = {.name = args->table, .kind = CLAIM_PUBLISH, .replaces = args->replace}};
    if (args->all)
        return status_fail(status, STATUS_BAD_REQUEST, "remote tables are loaded one at a time");
    if (args->if_generation.given && !args->replace)
        return status_fail(status, STATUS_BAD_REQUEST, "if_generation goes only with replace");
    TRY(store_claim(lane->store, &upload.claim, status));
    const enum status_code code = publish_file(lane, request, file, &upload);
    store_settle(lane->store, &upload.claim, NULL, NULL);
    return code;
}
