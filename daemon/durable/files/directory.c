/* A new state gets its database first and its format file last, each under a draft's name until it
 * is whole. So a directory with a format file is complete, and one without has nothing to lose, or
 * else has been tampered with, and is left alone. */
#include "daemon/durable/files/directory.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/disk.h"
#include "common/base/log.h"
#include "common/formats/reading/file.h"
#include "daemon/store/disk/row_file.h"

#define FORMAT_FILE "format"
#define FORMAT_WORDS "hotrow state "
#define FORMAT_TEXT FORMAT_WORDS "2\n"
#define FORMAT_1_TEXT FORMAT_WORDS "1\n"
#define LOG_FILE "log.mdb"
#define LOG_DRAFT LOG_FILE DISK_DRAFT_SUFFIX

enum {
    NAME_DIGITS = 16,
};

struct file_name directory_name(uint64_t number, const char *suffix)
{
    struct file_name name;
    snprintf(name.text, sizeof name.text, "%016" PRIx64 "%s", number, suffix);
    return name;
}

bool directory_parse_name(const char *name, const char *suffix, uint64_t *number)
{
    *number = strtoull(name, NULL, 16);
    return strspn(name, "0123456789abcdef") == NAME_DIGITS &&
           strcmp(name + NAME_DIGITS, suffix) == 0;
}

struct file_name directory_write_name(uint64_t generation, uint64_t version)
{
    struct file_name name;
    snprintf(name.text, sizeof name.text, "%016" PRIx64 "-%016" PRIx64, generation, version);
    return name;
}

bool directory_parse_write_name(const char *name, uint64_t *generation, uint64_t *version)
{
    char *end;
    *generation = strtoull(name, &end, 16);
    *version = *end ? strtoull(end + 1, NULL, 16) : 0;
    return strcmp(name, directory_write_name(*generation, *version).text) == 0;
}

static bool is_absent(int folder, const char *name)
{
    return faccessat(folder, name, F_OK, 0) != 0 && errno == ENOENT;
}

static enum status_code check_format(const struct directory *directory, bool *current,
                                     struct status *status)
{
    char text[64] = {0};
    struct file file;
    if (file_open(directory->folder, FORMAT_FILE, true, &file, status) != STATUS_OK)
        return status_prefix(status, "its file \"" FORMAT_FILE "\": ");
    const size_t bytes = file.bytes < sizeof text ? file.bytes : sizeof text - 1;
    const enum status_code code = file_read(&file, 0, bytes, text, status);
    file_close(&file);
    *current = strcmp(text, FORMAT_TEXT) == 0;
    if (code != STATUS_OK || *current || strcmp(text, FORMAT_1_TEXT) == 0)
        return code;
    const unsigned long version = strtoul(text + strlen(FORMAT_WORDS), NULL, 10);
    if (strncmp(text, FORMAT_WORDS, strlen(FORMAT_WORDS)) != 0 || version < 3)
        return status_fail(status, STATUS_BAD_FILE,
                           "its file \"" FORMAT_FILE "\" is damaged, or is not hotrow's");
    return status_fail(status, STATUS_BAD_FILE,
                       "it has format %lu, from a newer release; hotrowd " HOTROW_VERSION
                       " reads only formats 1 and 2",
                       version);
}

static enum status_code open_log(const struct directory *directory, const char *name,
                                 struct database *database, struct status *status)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", directory->path, name);
    return database_open(database, path, status);
}

static enum status_code refuse_missing(const char *name, struct status *status)
{
    return status_fail(status, STATUS_BAD_FILE, "it holds a state, but its file \"%s\" is missing",
                       name);
}

static enum status_code refuse_checkpoint(void *context, const char *name, struct status *status)
{
    (void)context;
    uint64_t number;
    return directory_parse_name(name, SUFFIX_CHECKPOINT, &number) ||
                   directory_parse_name(name, ROW_FILE_SUFFIX, &number)
               ? refuse_missing(FORMAT_FILE, status)
               : STATUS_OK;
}

static enum status_code make_log(struct directory *directory, struct status *status)
{
    unlinkat(directory->folder, LOG_DRAFT, 0);
    TRY(open_log(directory, LOG_DRAFT, &directory->database, status));
    database_close(&directory->database);
    return disk_rename(directory->folder, LOG_DRAFT, LOG_FILE, status);
}

static enum status_code count_write(void *context, const char *name, struct status *status)
{
    (void)status;
    struct directory *directory = context;
    directory->write_bytes += (int64_t)disk_file_bytes(directory->writes, name);
    return STATUS_OK;
}

uint64_t directory_write_bytes(const struct directory *directory)
{
    const int64_t bytes = directory->write_bytes;
    return bytes > 0 ? (uint64_t)bytes : 0;
}

/* A copy that keeps no empty folder, as git makes, lacks it. */
static enum status_code open_writes(struct directory *directory, struct status *status)
{
    int folder = openat(directory->folder, DIRECTORY_WRITES, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        TRY(disk_make_folder(directory->folder, DIRECTORY_WRITES, &folder, status));
    directory->writes = folder;
    return disk_list(folder, count_write, directory, status);
}

static enum status_code write_format(struct directory *directory, struct status *status)
{
    TRY(disk_replace(directory->folder, FORMAT_FILE, FORMAT_TEXT, strlen(FORMAT_TEXT), true,
                     status));
    return open_writes(directory, status);
}

enum status_code directory_upgrade(struct directory *directory, struct status *status)
{
    if (directory->writes >= 0)
        return STATUS_OK;
    TRY(write_format(directory, status));
    log_write(LOG_LEVEL_WARNING,
              "state directory %s: upgraded from format 1 to 2, which hotrowd 0.1 does not open",
              directory->path);
    return STATUS_OK;
}

/* Once the copy has the name, it takes the commits. Unless that name is known to be on disk, a
 * power cut could bring the old file back without them. */
enum status_code directory_rewrite_log(struct directory *directory, struct status *status)
{
    struct database copy;
    TRY(database_check_working(&directory->database, status));
    unlinkat(directory->folder, LOG_DRAFT, 0);
    enum status_code code = open_log(directory, LOG_DRAFT, &copy, status);
    if (code == STATUS_OK)
        code = database_copy(&directory->database, NULL, &copy, status);
    const bool whole = code == STATUS_OK;
    if (whole)
        code = disk_rename(directory->folder, LOG_DRAFT, LOG_FILE, status);
    if (code != STATUS_OK && (!whole || !is_absent(directory->folder, LOG_DRAFT))) {
        database_close(&copy);
        unlinkat(directory->folder, LOG_DRAFT, 0);
        return code;
    }
    database_close(&directory->database);
    directory->database = copy;
    if (code != STATUS_OK) {
        directory->database.broken = true;
        directory->database.cause = *status;
    }
    return code;
}

static enum status_code make_state(struct directory *directory, struct status *status)
{
    TRY(disk_list(directory->checkpoints, refuse_checkpoint, NULL, status));
    if (is_absent(directory->folder, LOG_FILE))
        TRY(make_log(directory, status));
    TRY(open_log(directory, LOG_FILE, &directory->database, status));
    if (!database_is_empty(&directory->database))
        return refuse_missing(FORMAT_FILE, status);
    return write_format(directory, status);
}

/* LMDB would take a file that is missing or empty for a new one. */
static enum status_code open_state(struct directory *directory, struct status *status)
{
    struct stat log;
    if (fstatat(directory->folder, LOG_FILE, &log, 0) != 0)
        return errno == ENOENT ? refuse_missing(LOG_FILE, status)
                               : disk_fail(errno, "open the log", status);
    if (log.st_size == 0)
        return status_fail(status, STATUS_BAD_FILE, "the log is cut short, at 0 bytes");
    TRY(open_log(directory, LOG_FILE, &directory->database, status));
    unlinkat(directory->folder, LOG_DRAFT, 0);
    if (!directory->database.misplaced)
        return STATUS_OK;
    log_write(
        LOG_LEVEL_WARNING,
        "state directory: the log has a damaged key; sorting its records again. Check the disk");
    return directory_rewrite_log(directory, status);
}

static enum status_code take_folder(struct directory *directory, const char *path,
                                    struct status *status)
{
    char real[PATH_MAX];
    TRY(disk_make_folder(AT_FDCWD, path, &directory->folder, status));
    if (!realpath(path, real))
        return disk_fail(errno, "find it", status);
    if (strlen(real) >= sizeof directory->path)
        return disk_fail(ENAMETOOLONG, "use it", status);
    memcpy(directory->path, real, strlen(real) + 1);
    if (flock(directory->folder, LOCK_EX | LOCK_NB) == 0)
        return STATUS_OK;
    return errno == EWOULDBLOCK ? status_fail(status, STATUS_BUSY, "another hotrowd is using it")
                                : disk_fail(errno, "lock it", status);
}

enum status_code directory_open(struct directory *directory, const char *path,
                                struct status *status)
{
    *directory = (struct directory){.folder = -1, .checkpoints = -1, .writes = -1};
    TRY(take_folder(directory, path, status));
    const bool fresh = is_absent(directory->folder, FORMAT_FILE);
    bool current = false;
    if (!fresh)
        TRY(check_format(directory, &current, status));
    /* This syncs the directory too: an earlier run may have died between a rename and its sync. */
    TRY(disk_make_folder(directory->folder, DIRECTORY_CHECKPOINTS, &directory->checkpoints,
                         status));
    if (current)
        TRY(open_writes(directory, status));
    return fresh ? make_state(directory, status) : open_state(directory, status);
}

void directory_close(struct directory *directory)
{
    database_close(&directory->database);
    disk_close(directory->writes);
    disk_close(directory->checkpoints);
    disk_close(directory->folder);
}

bool directory_is_checkpoint(int folder, const char *name)
{
    uint64_t number;
    return directory_parse_name(name, SUFFIX_CHECKPOINT, &number) &&
           disk_is_same(folder, ".", folder, "../" DIRECTORY_CHECKPOINTS) &&
           faccessat(folder, "../" FORMAT_FILE, F_OK, 0) == 0;
}

bool directory_owns(const struct directory *directory, int folder, const char *name)
{
    static const char *const ups[] = {".", "..", "../.."};
    if (disk_is_same(folder, ".", directory->folder, "."))
        return strcmp(name, FORMAT_FILE) == 0 || strcmp(name, LOG_FILE) == 0 ||
               strcmp(name, LOG_DRAFT) == 0 || strcmp(name, DIRECTORY_WRITES) == 0 ||
               strcmp(name, DIRECTORY_SET_ASIDE) == 0;
    for (size_t i = 0; i < sizeof ups / sizeof *ups; i++)
        if (disk_is_same(folder, ups[i], directory->folder, DIRECTORY_SET_ASIDE))
            return true;
    return disk_is_same(folder, ".", directory->checkpoints, ".") ||
           disk_is_same(folder, ".", directory->folder, DIRECTORY_WRITES);
}
