#include "common/base/disk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/memory/host_memory.h"
#include "common/base/portable.h"

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)
#define BLOCK_BYTES (UINT64_C(1) << 20)
#define MOST_UNSYNCED_BYTES (UINT64_C(16) << 20)
/* Steps beside small commits. */
#define STEP_UNSYNCED_BYTES (UINT64_C(2) << 20)
#define STEP_REMOVED_BYTES (UINT64_C(8) << 20)
#define NAP_US 100
#define MOST_NAPS 50
#define RECENT_NS UINT64_C(1000000000)

static _Atomic uint64_t gives_way_until_ns;
static _Atomic uint64_t small_commits_begun;
static _Atomic uint64_t small_commits_ended;
static pthread_rwlock_t removing = PTHREAD_RWLOCK_INITIALIZER; /* each removal reads */

void disk_begin_small_commit(void)
{
    gives_way_until_ns = clock_coarse_ns() + RECENT_NS;
    small_commits_begun++;
}

void disk_end_small_commit(void)
{
    small_commits_ended++;
}

/* Only for those under way, and not for long, so that a long file still gets on. */
static void await_small_commits(void)
{
    const uint64_t begun = small_commits_begun;
    for (int naps = 0; small_commits_ended < begun && naps < MOST_NAPS; naps++)
        usleep(NAP_US);
}

static bool gives_way(void)
{
    return clock_coarse_ns() < gives_way_until_ns;
}

enum status_code disk_fail(int error, const char *action, struct status *status)
{
    char text[128];
    const enum status_code code = error == ENOMEM ? STATUS_OUT_OF_MEMORY : STATUS_UNAVAILABLE;
    return status_fail(status, code, "cannot %s: %s", action, strerror_r(error, text, sizeof text));
}

enum status_code disk_write(int descriptor, uint64_t offset, const void *data, uint64_t bytes,
                            struct status *status)
{
    for (uint64_t done = 0; done < bytes;) {
        const ssize_t put =
            pwrite(descriptor, (const char *)data + done, bytes - done, (off_t)(offset + done));
        if (put > 0)
            done += (uint64_t)put;
        else if (put == 0 || errno != EINTR)
            return disk_fail(put == 0 ? EIO : errno, "write", status);
    }
    return STATUS_OK;
}

enum status_code disk_sync(int descriptor, struct status *status)
{
    return fsync(descriptor) == 0 ? STATUS_OK : disk_fail(errno, "sync", status);
}

/* A write error that this call reports is not reported again by the next sync. */
static enum status_code write_back(int descriptor, struct disk_range range, unsigned flags,
                                   struct status *status)
{
    if (range.bytes == 0 ||
        sync_file_range(descriptor, (off_t)range.offset, (off_t)range.bytes, flags) == 0 ||
        errno == ENOSYS || errno == ESPIPE || errno == EINVAL || errno == EPERM)
        return STATUS_OK;
    return disk_fail(errno, "write", status);
}

bool disk_is_in_memory(int descriptor)
{
    struct statfs disk;
    return fstatfs(descriptor, &disk) == 0 && disk.f_type == TMPFS_MAGIC;
}

static enum status_code write_counted(const struct disk_stream *stream, struct disk_range block,
                                      const void *data, struct status *status)
{
    if (stream->in_memory)
        TRY(host_memory_take(block.bytes, status));
    const enum status_code code =
        disk_write(stream->descriptor, block.offset, data, block.bytes, status);
    if (stream->in_memory)
        host_memory_settle(block.bytes);
    return code;
}

static enum status_code write_block(struct disk_stream *stream, struct disk_range block,
                                    const void *data, struct status *status)
{
    struct disk_range *oldest = &stream->in_flight[stream->count++ % DISK_BLOCKS_IN_FLIGHT];
    const bool in_steps = small_commits_begun != stream->earlier_commits && gives_way();
    if (in_steps)
        TRY(write_back(stream->descriptor, *oldest, SYNC_FILE_RANGE_WAIT_BEFORE, status));
    *oldest = block;
    await_small_commits();
    TRY(write_counted(stream, block, data, status));
    TRY(write_back(stream->descriptor, block, SYNC_FILE_RANGE_WRITE, status));
    stream->unsynced_bytes += block.bytes;
    if (stream->unsynced_bytes < (in_steps ? STEP_UNSYNCED_BYTES : MOST_UNSYNCED_BYTES))
        return STATUS_OK;
    stream->unsynced_bytes = 0;
    TRY(disk_sync(stream->descriptor, status));
    if (stream->uncached)
        posix_fadvise(stream->descriptor, 0, 0, POSIX_FADV_DONTNEED);
    return STATUS_OK;
}

enum status_code disk_stream_write(struct disk_stream *stream, uint64_t offset, const void *data,
                                   uint64_t bytes, struct status *status)
{
    if (stream->count == 0) {
        stream->in_memory = disk_is_in_memory(stream->descriptor);
        stream->earlier_commits = small_commits_begun;
    }
    for (uint64_t done = 0; done < bytes; done += BLOCK_BYTES) {
        const struct disk_range block = {offset + done, min_u64(bytes - done, BLOCK_BYTES)};
        TRY(write_block(stream, block, (const uint8_t *)data + done, status));
    }
    return STATUS_OK;
}

/* A file in memory lasts, so it gets none of the reserve. */
int disk_allocate(int descriptor, bool in_memory, uint64_t offset, uint64_t bytes)
{
    struct status status;
    const uint64_t memory = in_memory ? bytes : 0;
    const bool had_reserve = host_memory_use_reserve(false);
    const bool granted = memory == 0 || host_memory_take(memory, &status) == STATUS_OK;
    host_memory_use_reserve(had_reserve);
    if (!granted)
        return ENOMEM;
    const int error = fallocate(descriptor, 0, (off_t)offset, (off_t)bytes) == 0 ? 0 : errno;
    host_memory_settle(memory);
    return error == EOPNOTSUPP || error == ENOSYS ? 0 : error;
}

uint64_t disk_free_bytes(int descriptor)
{
    struct statfs disk;
    if (fstatfs(descriptor, &disk) != 0 || disk.f_blocks == 0 || disk.f_frsize <= 0 ||
        disk.f_bavail > INT64_MAX / (uint64_t)disk.f_frsize)
        return INT64_MAX;
    return disk.f_bavail * (uint64_t)disk.f_frsize;
}

enum status_code disk_check_room(int descriptor, uint64_t bytes, const char *action,
                                 struct status *status)
{
    if (bytes > disk_free_bytes(descriptor))
        return disk_fail(ENOSPC, action, status);
    return disk_is_in_memory(descriptor) ? host_memory_check(bytes, status) : STATUS_OK;
}

bool disk_is_same(int folder, const char *path, int other, const char *other_path)
{
    struct stat a;
    struct stat b;
    return fstatat(folder, path, &a, 0) == 0 && fstatat(other, other_path, &b, 0) == 0 &&
           a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

uint64_t disk_file_bytes(int folder, const char *name)
{
    struct stat file;
    return fstatat(folder, name, &file, 0) == 0
               ? min_u64((uint64_t)file.st_blocks * 512, round_up((uint64_t)file.st_size, 4096))
               : 0;
}

/* A parent that cannot be read or written was not changed by this daemon. */
static enum status_code sync_parent(int folder, struct status *status)
{
    const int parent = openat(folder, "..", FOLDER_FLAGS);
    const int error = parent < 0 || fsync(parent) != 0 ? errno : 0;
    disk_close(parent);
    if (error == 0 || error == EACCES || error == EROFS || error == EINVAL)
        return STATUS_OK;
    return disk_fail(error, "sync a folder's parent", status);
}

/* Whoever made a folder that is there already may not have synced its name. */
enum status_code disk_make_folder(int parent, const char *name, int *folder, struct status *status)
{
    *folder = openat(parent, name, FOLDER_FLAGS);
    if (*folder < 0 && errno == ENOENT) {
        if (mkdirat(parent, name, 0700) != 0 && errno != EEXIST)
            return disk_fail(errno, "make a folder", status);
        *folder = openat(parent, name, FOLDER_FLAGS);
    }
    if (*folder < 0)
        return disk_fail(errno, "open a folder", status);
    if (sync_parent(*folder, status) == STATUS_OK)
        return STATUS_OK;
    close(*folder);
    *folder = -1;
    return status->code;
}

enum status_code disk_rename(int folder, const char *from, const char *to, struct status *status)
{
    if (renameat(folder, from, folder, to) != 0)
        return disk_fail(errno, "rename", status);
    return disk_sync(folder, status);
}

enum status_code disk_replace(int folder, const char *name, const void *data, uint64_t bytes,
                              bool synced, struct status *status)
{
    char draft[NAME_MAX + 1];
    snprintf(draft, sizeof draft, "%s" DISK_DRAFT_SUFFIX, name);
    const int descriptor = openat(folder, draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (descriptor < 0)
        return disk_fail(errno, "make a file", status);
    enum status_code code = disk_write(descriptor, 0, data, bytes, status);
    if (code == STATUS_OK && synced)
        code = disk_sync(descriptor, status);
    close(descriptor);
    if (code == STATUS_OK && renameat(folder, draft, folder, name) != 0)
        code = disk_fail(errno, "rename", status);
    if (code == STATUS_OK && synced)
        code = disk_sync(folder, status);
    if (code != STATUS_OK)
        unlinkat(folder, draft, 0);
    return code;
}

/* A lease is granted only if nobody else has the file open. */
static bool is_last_holder(int descriptor, const struct stat *file)
{
    return file->st_nlink == 0 && fcntl(descriptor, F_SETLEASE, F_WRLCK) == 0 &&
           fcntl(descriptor, F_SETLEASE, F_UNLCK) == 0;
}

/* A file system may discard the blocks at once, which keeps the disk busy. Others get as long again
 * after each step. */
static void shorten_in_steps(int descriptor)
{
    struct stat file;
    if (fstat(descriptor, &file) != 0 || !is_last_holder(descriptor, &file))
        return;
    for (uint64_t bytes = (uint64_t)file.st_size; bytes > STEP_REMOVED_BYTES && gives_way();) {
        const uint64_t start_ns = clock_ns();
        bytes -= STEP_REMOVED_BYTES;
        if (ftruncate(descriptor, (off_t)bytes) != 0)
            return;
        usleep((useconds_t)((clock_ns() - start_ns) / 1000));
    }
}

bool disk_remove(int folder, const char *name)
{
    const bool in_steps = gives_way() && disk_file_bytes(folder, name) > STEP_REMOVED_BYTES;
    const int descriptor = in_steps ? openat(folder, name, O_WRONLY | O_NOFOLLOW | O_CLOEXEC) : -1;
    pthread_rwlock_rdlock(&removing);
    const bool removed = unlinkat(folder, name, 0) == 0;
    if (removed && descriptor >= 0)
        shorten_in_steps(descriptor);
    disk_close(descriptor);
    pthread_rwlock_unlock(&removing);
    return removed;
}

void disk_await_removal(void)
{
    pthread_rwlock_wrlock(&removing);
    pthread_rwlock_unlock(&removing);
}

enum status_code disk_list(int folder, disk_visit *visit, void *context, struct status *status)
{
    const int descriptor = openat(folder, ".", FOLDER_FLAGS);
    DIR *listing = descriptor < 0 ? NULL : fdopendir(descriptor);
    if (!listing) {
        disk_fail(errno, "list a folder", status);
        disk_close(descriptor);
        return status->code;
    }
    enum status_code code = STATUS_OK;
    for (const struct dirent *entry; code == STATUS_OK && (entry = readdir(listing));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            code = visit(context, entry->d_name, status);
    closedir(listing);
    return code;
}

void disk_close(int descriptor)
{
    if (descriptor >= 0)
        close(descriptor);
}
