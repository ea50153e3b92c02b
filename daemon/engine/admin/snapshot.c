/* snapshot: the file is written without a name, so that a crash leaves nothing, or where the file
 * system cannot do that, under a hidden one. It appears only once it is whole and on disk. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/disk.h"
#include "common/base/secret.h"
#include "common/formats/reading/roots.h"
#include "common/formats/tensors/safetensors_header.h"
#include "daemon/durable/checkpoint/export.h"
#include "daemon/durable/files/directory.h"
#include "daemon/durable/sources.h"
#include "daemon/engine/lane_kinds.h"
#include "daemon/store/backing/backing.h"

struct target {
    int folder;
    mode_t mode; /* no wider than that of the file that it replaces */
    char name[NAME_MAX + 1];
    char draft[48];
    char unnamed[32]; /* the path to the draft while it has no name, or empty */
};

static enum status_code refuse_existing(struct status *status)
{
    return status_fail(status, STATUS_EXISTS, "it exists already; pass replace to overwrite it");
}

static enum status_code check_replaceable(const struct target *target, struct status *status)
{
    struct file file;
    struct safetensors_header header = {0};
    TRY(file_open(target->folder, target->name, false, &file, status));
    const enum status_code code = safetensors_header_read(&file, &header, status);
    safetensors_header_free(&header);
    file_close(&file);
    if (code != STATUS_BAD_FILE && code != STATUS_TOO_LARGE)
        return code;
    return status_fail(status, STATUS_DENIED,
                       "it is no safetensors file, and a snapshot replaces no other kind; remove "
                       "it, or choose another name");
}

static enum status_code check_target(const struct lane *lane, struct target *target, bool replace,
                                     struct status *status)
{
    struct stat info;
    target->mode = 0666;
    TRY(roots_check_guard(state_guard(lane->context->state), target->folder, target->name, status));
    if (directory_is_checkpoint(target->folder, target->name))
        return status_fail(status, STATUS_DENIED, "it belongs to another state directory");
    if (fstatat(target->folder, target->name, &info, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT ? STATUS_OK : file_fail(errno, status);
    if (!S_ISREG(info.st_mode))
        return status_fail(status, STATUS_BAD_FILE, "it is there already, and is no regular file");
    target->mode &= info.st_mode;
    return replace ? check_replaceable(target, status) : refuse_existing(status);
}

/* The state would take it for a new file, and set the table aside with all its later writes. */
static enum status_code check_not_own_source(struct state *state, const char *table,
                                             const struct target *target, struct status *status)
{
    if (!state || !sources_is_file_of(state, table, target->folder, target->name))
        return STATUS_OK;
    return status_fail(status, STATUS_DENIED,
                       "table \"%s\" is configured with it, so the next start would set later "
                       "writes aside; choose another name",
                       table);
}

static enum status_code put_in_place(const struct target *target, bool replace,
                                     struct status *status)
{
    const int folder = target->folder;
    if (replace)
        return disk_rename(folder, target->draft, target->name, status);
    /* Some file systems cannot rename without replacing, and others cannot link. */
    if (renameat2(folder, target->draft, folder, target->name, RENAME_NOREPLACE) == 0 ||
        ((errno == EINVAL || errno == ENOSYS) &&
         linkat(folder, target->draft, folder, target->name, 0) == 0))
        return disk_sync(folder, status);
    return errno == EEXIST ? refuse_existing(status) : disk_fail(errno, "rename", status);
}

static int open_draft(struct target *target)
{
    snprintf(target->draft, sizeof target->draft, ".hotrow-snapshot-%08" PRIx32 "%08" PRIx32,
             secret_seed(), secret_seed());
    const int descriptor =
        openat(target->folder, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, target->mode);
    snprintf(target->unnamed, sizeof target->unnamed, "/proc/self/fd/%d", descriptor);
    if (descriptor >= 0 && access(target->unnamed, F_OK) == 0)
        return descriptor;
    disk_close(descriptor);
    target->unnamed[0] = '\0';
    return openat(target->folder, target->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                  target->mode);
}

static enum status_code name_draft(const struct target *target, int descriptor,
                                   struct status *status)
{
    if (!target->unnamed[0])
        return STATUS_OK;
    if (linkat(AT_FDCWD, target->unnamed, target->folder, target->draft, AT_SYMLINK_FOLLOW) != 0)
        return disk_fail(errno, "name it", status);
    return disk_sync(descriptor, status); /* for its count of links */
}

static enum status_code write_target(struct lane *lane, struct request *request,
                                     struct table *table, struct target *target)
{
    const bool replace = request->args.snapshot.replace;
    struct status *status = &request->status;
    TRY(check_not_own_source(lane->context->state, request->args.snapshot.table.name, target,
                             status));
    TRY(check_target(lane, target, replace, status));
    const int descriptor = open_draft(target);
    if (descriptor < 0)
        return errno == EACCES ? file_fail(errno, status) : disk_fail(errno, "make it", status);
    struct exported exported = {0};
    enum status_code code = export_table(lane->store, table, descriptor, &exported, status);
    if (code == STATUS_OK)
        code = name_draft(target, descriptor, status);
    close(descriptor);
    if (code == STATUS_OK) /* Another file may have got the name while this one was written. */
        code = check_target(lane, target, replace, status);
    if (code == STATUS_OK)
        code = put_in_place(target, replace, status);
    unlinkat(target->folder, target->draft, 0);
    request->result.write = (struct write_result){.version = exported.version};
    return code;
}

static enum status_code write_snapshot(struct lane *lane, struct request *request,
                                       struct table *table)
{
    const char *path = request->args.snapshot.path;
    struct status *status = &request->status;
    struct target target;
    if (table->backing)
        TRY(backing_await_settled(table, status));
    enum status_code code =
        roots_open_folder(lane->context->data_roots, lane->context->data_root_count, path,
                          &target.folder, target.name, status);
    if (code == STATUS_OK) {
        code = write_target(lane, request, table, &target);
        close(target.folder);
    }
    return code == STATUS_OK ? code : status_prefix(status, "file \"%.255s\": ", path);
}

static enum status_code run_snapshot(struct lane *lane, struct request *request)
{
    const struct snapshot_args *args = &request->args.snapshot;
    if (!args->path || !args->path[0])
        return status_fail(&request->status, STATUS_BAD_REQUEST, "path is empty");
    struct table *table;
    TRY(store_keep(lane->store, request_owner(request), args->table.name, args->table.if_generation,
                   &table, &request->status));
    const enum status_code code =
        table_is_bounded(table)
            ? status_fail(&request->status, STATUS_BAD_REQUEST,
                          "table \"%s\" has host_rows, so only part of it is here", table->name)
            : write_snapshot(lane, request, table);
    table_let_go(table);
    return code;
}

void snapshot_serve(struct lane *lane, struct request *request)
{
    request_finish(request, run_snapshot(lane, request));
}
