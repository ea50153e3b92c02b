#include "common/formats/reading/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/memory/host_memory.h"
#include "common/formats/reading/checksum.h"

static enum status_code code_of(int error)
{
    switch (error) {
    case ENOENT:
    case ENOTDIR:
        return STATUS_NOT_FOUND;
    case EACCES:
    case EPERM:
        return STATUS_DENIED;
    case ENAMETOOLONG:
        return STATUS_BAD_REQUEST;
    case EMFILE:
    case ENFILE:
    case EAGAIN:
        return STATUS_BUSY;
    case ENOMEM:
        return STATUS_OUT_OF_MEMORY;
    default:
        return STATUS_BAD_FILE;
    }
}

enum status_code file_fail(int error, struct status *status)
{
    char text[128];
    return status_fail(status, code_of(error), "%s", strerror_r(error, text, sizeof text));
}

static enum status_code check_regular(const struct stat *info, struct status *status)
{
    if (S_ISREG(info->st_mode))
        return STATUS_OK;
    const char *kind = S_ISDIR(info->st_mode)    ? "folder"
                       : S_ISFIFO(info->st_mode) ? "pipe"
                       : S_ISSOCK(info->st_mode) ? "socket"
                       : S_ISLNK(info->st_mode)  ? "link"
                                                 : "device";
    return status_fail(status, STATUS_BAD_FILE, "it is a %s, not a regular file", kind);
}

enum status_code file_open(int folder, const char *path, bool follow_link, struct file *file,
                           struct status *status)
{
    /* Look first, since opening a device can act on it; and again after, in case of a swap. */
    struct stat info;
    if (fstatat(folder, path, &info, follow_link ? 0 : AT_SYMLINK_NOFOLLOW) != 0)
        return file_fail(errno, status);
    TRY(check_regular(&info, status));
    const int flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | (follow_link ? 0 : O_NOFOLLOW);
    const int descriptor = openat(folder, path, flags);
    if (descriptor < 0)
        return file_fail(errno, status);
    const enum status_code code = file_adopt(descriptor, file, status);
    if (code != STATUS_OK)
        close(descriptor);
    return code;
}

enum status_code file_adopt(int descriptor, struct file *file, struct status *status)
{
    struct stat info;
    if (fstat(descriptor, &info) != 0)
        return file_fail(errno, status);
    TRY(check_regular(&info, status));
    *file = (struct file){descriptor, (uint64_t)info.st_size, info.st_mtim, false};
    return STATUS_OK;
}

enum status_code file_append(struct file *file, const void *data, size_t bytes,
                             struct status *status)
{
    if (host_memory_check(bytes, status) != STATUS_OK)
        return status_prefix(status, "its copy in memory ");
    if (file->descriptor < 0 && (file->descriptor = memfd_create("hotrow-file", MFD_CLOEXEC)) < 0)
        return file_fail(errno, status);
    file->in_memory = true;
    for (ssize_t done; bytes > 0; data = (const char *)data + done, bytes -= (size_t)done) {
        if ((done = write(file->descriptor, data, bytes)) < 0)
            return file_fail(ENOMEM, status);
        file->bytes += (uint64_t)done;
    }
    return STATUS_OK;
}

void file_forget(const struct file *file, uint64_t offset, uint64_t bytes)
{
    if (file->in_memory && bytes > 0)
        fallocate(file->descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
                  (off_t)bytes);
}

enum status_code file_replace(struct file *file, struct file *copy, enum status_code code)
{
    file_close(code == STATUS_OK ? file : copy);
    *file = code == STATUS_OK ? *copy : *file;
    return code;
}

enum status_code file_duplicate(const struct file *file, struct file *copy, struct status *status)
{
    *copy = *file;
    copy->descriptor = fcntl(file->descriptor, F_DUPFD_CLOEXEC, 0);
    return copy->descriptor < 0 ? file_fail(errno, status) : STATUS_OK;
}

void file_close(struct file *file)
{
    if (file->descriptor >= 0)
        close(file->descriptor);
    file->descriptor = -1;
}

enum status_code file_read(const struct file *file, uint64_t offset, uint64_t bytes, void *data,
                           struct status *status)
{
    for (uint64_t done = 0; done < bytes;) {
        const ssize_t got =
            pread(file->descriptor, (char *)data + done, bytes - done, (off_t)(offset + done));
        if (got > 0) {
            done += (uint64_t)got;
        } else if (got == 0) {
            return status_fail(status, STATUS_BAD_FILE,
                               "it is cut short: there is no byte at offset %" PRIu64,
                               offset + done);
        } else if (errno != EINTR) {
            file_fail(errno, status);
            return status_prefix(status, "at offset %" PRIu64 ": ", offset + done);
        }
    }
    return STATUS_OK;
}

enum status_code file_check_unchanged(const struct file *file, struct status *status)
{
    struct stat info;
    if (file->in_memory)
        return STATUS_OK;
    if (fstat(file->descriptor, &info) != 0)
        return file_fail(errno, status);
    if ((uint64_t)info.st_size != file->bytes || info.st_mtim.tv_sec != file->modified.tv_sec ||
        info.st_mtim.tv_nsec != file->modified.tv_nsec)
        return status_fail(status, STATUS_BAD_FILE,
                           "it changed while it was being read; write a new file and rename it");
    return STATUS_OK;
}

uint64_t file_stamp(const struct file *file, uint64_t seed)
{
    struct stat info;
    if (fstat(file->descriptor, &info) != 0)
        return 0;
    const int64_t facts[] = {(int64_t)info.st_ino, info.st_size,        info.st_mtim.tv_sec,
                             info.st_mtim.tv_nsec, info.st_ctim.tv_sec, info.st_ctim.tv_nsec};
    return checksum_bytes(facts, sizeof facts, seed);
}
