/* A reload compares the file's identity with that of the one which the table grew from:
 *
 *   the file   the options   what happens
 *   the same   the same      nothing
 *   the same   others        the table is copied, with its writes, and the copy is swapped in
 *   another    any           the table is set aside, and the file is swapped in
 *
 * Either swap carries over the writes that come meanwhile. After a failure the old table serves on,
 * and the state notes the file, so that the next start does not take it. */
#include "daemon/engine/admin/configured.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/disk.h"
#include "common/base/memory/host_memory.h"
#include "daemon/durable/checkpoint/export.h"
#include "daemon/durable/set_aside.h"
#include "daemon/durable/sources.h"
#include "daemon/engine/admin/builds.h"
#include "daemon/engine/admin/swap.h"
#include "daemon/engine/write/carry.h"
#include "daemon/store/inherit.h"

struct job {
    struct lane *lane;
    struct request *request;
    struct state *state;
    struct load_history *history;
    struct configured_source source;
    struct source_record found;
    struct build build;
    struct set_aside aside; /* without a state unless a reload replaces the rows */
    bool copies;            /* the old table */
    bool carried;           /* The new table has taken writes. */
};

static enum status_code on_built(void *context, struct status *status)
{
    struct job *job = context;
    if (job->build.file == job->source.file)
        TRY(identity_confirm(&job->source, &job->found, status));
    return set_aside_prepare(&job->aside, status);
}

static enum status_code on_switch(void *context, bool carried, struct status *status)
{
    struct job *job = context;
    job->carried = carried;
    return set_aside_finish(&job->aside, status);
}

static void pass_on_notice(struct job *job)
{
    const size_t bytes = strlen(job->aside.notice) + 1;
    char *notice = bytes > 1 ? arena_alloc(&job->request->arena, bytes, 1) : NULL;
    job->history->notice = notice ? memcpy(notice, job->aside.notice, bytes) : NULL;
}

static enum status_code swap(struct job *job)
{
    struct request *request = job->request;
    struct table_info info;
    const struct swap_steps steps = {&job->found, on_built, on_switch, job, job->copies};
    const enum status_code code =
        swap_in(job->lane, &job->build, &steps, request->carry, &info, &request->status);
    set_aside_end(&job->aside);
    TRY(code);
    builds_report(request, &info);
    pass_on_notice(job);
    job->history->source = job->found;
    job->history->source.generation = info.generation;
    if (!identity_is_known(&job->found))
        job->history->source.version = job->carried ? 0 : info.version;
    return STATUS_OK;
}

static enum status_code swap_in_file(struct job *job)
{
    job->found.generation = 0;
    return swap(job);
}

static enum status_code apply_options(struct job *job, struct table *old, struct status *status);

/* A stored table comes back where it was, in memory or on disk, and its section may say otherwise.
 */
static enum status_code move_if_misplaced(struct job *job, struct status *status)
{
    struct table *old;
    if (store_find(job->lane->store, OWNER_PUBLIC, job->source.name, (struct optional){0}, &old,
                   &(struct status){0}) != STATUS_OK)
        return STATUS_OK;
    job->build.replace = true;
    const bool on_disk = old->home == &disk_home;
    if (job->source.options->host_rows.given != on_disk &&
        apply_options(job, old, status) != STATUS_OK)
        log_write(LOG_LEVEL_WARNING, "table \"%s\" stays %s: %s", old->name,
                  on_disk ? "on disk" : "in memory", status->message);
    table_release(old);
    return STATUS_OK;
}

static enum status_code start(struct job *job, struct status *status)
{
    enum source_verdict verdict = SOURCE_TO_LOAD;
    if (job->state)
        TRY(sources_match(job->state, &job->source, &job->found, &verdict, status));
    else
        TRY(identity_find(&job->source, &(struct source_record){0}, &job->found, status));
    job->history->refused = verdict == SOURCE_REFUSED;
    if (verdict == SOURCE_STANDS)
        return move_if_misplaced(job, status);
    return verdict == SOURCE_TO_LOAD ? swap_in_file(job) : STATUS_OK;
}

/* It has no name, and so goes when it is closed. */
static enum status_code open_copy(const struct job *job, const struct table *old, int *descriptor,
                                  struct status *status)
{
    if (job->state)
        return state_open_scratch(job->state, descriptor, status);
    TRY(host_memory_check(old->stats.host_bytes, status));
    *descriptor = memfd_create("hotrow-copy", MFD_CLOEXEC);
    return *descriptor < 0 ? disk_fail(errno, "copy the table", status) : STATUS_OK;
}

static enum status_code swap_in_copy(struct job *job, struct table *old, struct status *status)
{
    int descriptor;
    struct exported exported = {0};
    TRY(open_copy(job, old, &descriptor, status));
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    const struct source_options copy = {
        .path = path, .trusted = true, .checksum = &exported.checksum};
    enum status_code code = export_table(job->lane->store, old, descriptor, &exported, status);
    if (code == STATUS_OK) {
        if (job->request->carry)
            carry_skip_through(job->request->carry, exported.version);
        job->copies = true;
        job->build.options.timed_from = old->options.timed_from;
        job->build.file = &copy;
        code = swap(job);
        job->build.file = NULL;
    }
    close(descriptor);
    return code;
}

/* A table that a client has put in the place of the configured one keeps its own options. */
static enum status_code apply_options(struct job *job, struct table *old, struct status *status)
{
    if (old->options.remote && job->history->section_changed)
        return swap_in_file(job); /* which says why it cannot */
    if (old->generation != job->found.generation ||
        inherit_changes_nothing(old, job->source.options))
        return STATUS_OK;
    if (job->request->carry)
        carry_every_write(job->request->carry);
    job->build.if_generation = (struct optional){true, old->generation};
    /* The file has no write times, and has the rows that have gone. */
    const bool is_as_loaded = old->version == job->found.version && !old->host.order.kept;
    return is_as_loaded ? swap_in_file(job) : swap_in_copy(job, old, status);
}

static enum status_code reload_same_file(struct job *job, struct status *status)
{
    struct table *old;
    job->history->source = job->found;
    if (job->state)
        sources_renew(job->state, &job->found);
    if (store_find(job->lane->store, OWNER_PUBLIC, job->source.name, (struct optional){0}, &old,
                   &(struct status){0}) != STATUS_OK)
        return job->history->section_changed ? swap_in_file(job) : STATUS_OK;
    const enum status_code code = apply_options(job, old, status);
    table_release(old);
    return code;
}

static enum status_code reload(struct job *job, struct status *status)
{
    const struct source_record known =
        job->state ? sources_recall(job->state, job->source.name) : job->history->source;
    TRY(identity_find(&job->source, &known, &job->found, status));
    if (identity_is_known(&job->found))
        return reload_same_file(job, status);
    job->aside = (struct set_aside){.state = job->state, .found = &job->found};
    return swap_in_file(job);
}

bool configured_takes(const struct lane *lane, const struct load_args *args)
{
    return args->file.trusted && (args->history || lane->context->state);
}

enum status_code configured_load(struct lane *lane, struct request *request,
                                 const struct source_options *file)
{
    const struct load_args *args = &request->args.load;
    struct load_history forgotten = {0};
    struct job job = {.lane = lane,
                      .request = request,
                      .state = lane->context->state,
                      .history = args->history ? args->history : &forgotten,
                      .source = {args->table, file, &args->options},
                      .build = {.name = args->table,
                                .options = args->options,
                                .file = file,
                                .replace = args->replace,
                                .if_generation = args->if_generation}};
    TRY(store_check_name(args->table, &request->status));
    const enum status_code code = (args->replace ? reload : start)(&job, &request->status);
    if (job.state && code == STATUS_OK)
        sources_note_path(job.state, args->table, file->path);
    if (!args->replace)
        return code;
    job.history->refused = code != STATUS_OK;
    if (job.history->refused && job.state && !lane->store->closing)
        sources_refuse(job.state, &job.found);
    return code;
}
