#include "daemon/config/state_directory.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <inttypes.h>
#include <libgen.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/base/disk.h"
#include "common/base/log.h"
#include "common/formats/reading/checksum.h"

#define REMEDY "pass --state-dir with a directory, or with none to keep nothing"

enum {
    MOST_READABLE_BYTES = 100, /* of a socket's path, in its folder's name */
    STAT_BLOCK_BYTES = 512,
};

enum status_code state_directory_read(const struct setting_value *value, struct status *status)
{
    struct state_setting *setting = value->field;
    *setting = (struct state_setting){.none = strcmp(value->text, "none") == 0};
    if (!value->text[0])
        return setting_refuse(value, "a directory or none", status);
    struct setting_value path = *value;
    path.field = &setting->directory;
    return setting->none ? STATUS_OK : setting_path(&path, status);
}

/* A relative path would make the state depend on where the daemon was started. */
static const char *absolute(const char *path)
{
    return path && path[0] == '/' ? path : NULL;
}

static const char *find_home(void)
{
    if (absolute(getenv("HOME")))
        return getenv("HOME");
    const struct passwd *user = getpwuid(geteuid());
    return user ? absolute(user->pw_dir) : NULL;
}

/* The folder that holds the default. `shared` is set if it holds those of other sockets too. */
static enum status_code find_parent(char parent[PATH_MAX], bool *shared, struct status *status)
{
    const char *managed = absolute(getenv("STATE_DIRECTORY"));
    const char *base = absolute(getenv("XDG_STATE_HOME"));
    const char *home = managed || base ? NULL : find_home();
    *shared = !managed;
    if (managed) /* systemd lists a unit's directories with colons between them. */
        snprintf(parent, PATH_MAX, "%.*s", (int)strcspn(managed, ":"), managed);
    else if (base)
        snprintf(parent, PATH_MAX, "%s/hotrow", base);
    else if (home)
        snprintf(parent, PATH_MAX, "%s/.local/state/hotrow", home);
    else
        return status_fail(status, STATUS_BAD_REQUEST,
                           "there is no home directory to keep the state in; " REMEDY);
    if (strlen(parent) + NAME_MAX >= PATH_MAX)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "the default state directory's path is too long; " REMEDY);
    return STATUS_OK;
}

enum status_code state_directory_check(const struct state_setting *setting, struct status *status)
{
    char parent[PATH_MAX];
    bool shared;
    return setting->none || setting->directory ? STATUS_OK : find_parent(parent, &shared, status);
}

/* Every spelling of one socket gives the same path. */
static enum status_code resolve_socket(const struct sockaddr_un *socket, char *path, size_t bytes,
                                       struct status *status)
{
    const int most = (int)sizeof socket->sun_path - 1;
    if (!socket->sun_path[0]) {
        snprintf(path, bytes, "@%.*s", most, socket->sun_path + 1); /* in the abstract namespace */
        return STATUS_OK;
    }
    struct sockaddr_un copies[] = {*socket, *socket};
    char folder[PATH_MAX];
    if (!realpath(dirname(copies[0].sun_path), folder))
        return disk_fail(errno, "find the socket's directory", status);
    snprintf(path, bytes, "%s/%s", folder[1] ? folder : "", basename(copies[1].sun_path));
    return STATUS_OK;
}

/* The path's end, for people, and its hash, since /a/b-c and /a-b/c would read the same.
 * Stored states are found by this rule, so it must not change. */
static enum status_code name_after_socket(const struct sockaddr_un *socket, char name[NAME_MAX],
                                          struct status *status)
{
    char path[PATH_MAX + sizeof socket->sun_path] = "";
    TRY(resolve_socket(socket, path, sizeof path, status));
    const size_t length = strlen(path);
    const uint64_t hash = checksum_bytes(path, length, 0);
    char *end = path + (length > MOST_READABLE_BYTES ? length - MOST_READABLE_BYTES : 0);
    for (char *each = end; *each; each++)
        if (!isalnum((unsigned char)*each) && *each != '.' && *each != '_')
            *each = '-';
    snprintf(name, NAME_MAX, "%.*s-%016" PRIx64, MOST_READABLE_BYTES, end + strspn(end, "-."),
             hash);
    return STATUS_OK;
}

/* Makes a folder and those above it that are missing, each for the daemon's user alone. */
static enum status_code make_folders(char *path, struct status *status)
{
    for (char *end = path; *end;) {
        end = strchrnul(end + 1, '/');
        const char next = *end;
        int folder = -1;
        *end = '\0';
        const enum status_code code =
            access(path, F_OK) == 0 ? STATUS_OK : disk_make_folder(AT_FDCWD, path, &folder, status);
        *end = next;
        disk_close(folder);
        TRY(code);
    }
    return access(path, W_OK | X_OK) == 0 ? STATUS_OK : disk_fail(errno, "write there", status);
}

enum status_code state_directory_choose(const struct state_setting *setting,
                                        const struct sockaddr_un *socket, char buffer[PATH_MAX],
                                        const char **directory, struct status *status)
{
    *directory = setting->directory;
    if (setting->none || setting->directory)
        return STATUS_OK;
    bool shared;
    char name[NAME_MAX] = "state";
    TRY(find_parent(buffer, &shared, status));
    if (shared)
        TRY(name_after_socket(socket, name, status));
    if (make_folders(buffer, status) != STATUS_OK) {
        const struct status cause = *status;
        return status_fail(status, cause.code, "cannot keep the state in %.400s: %.200s; " REMEDY,
                           buffer, cause.message);
    }
    const size_t length = strlen(buffer);
    snprintf(buffer + length, PATH_MAX - length, "/%s", name);
    *directory = buffer;
    return STATUS_OK;
}

/* A checkpoint that is set aside may have two names. */
static uint64_t bytes_under(const char *directory)
{
    uint64_t bytes = 0;
    char *const roots[] = {(char *)directory, NULL};
    FTS *walk = fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    if (!walk)
        return 0;
    for (const FTSENT *entry; (entry = fts_read(walk));)
        if (entry->fts_info == FTS_F && entry->fts_statp->st_nlink > 0)
            bytes += (uint64_t)entry->fts_statp->st_blocks * STAT_BLOCK_BYTES /
                     entry->fts_statp->st_nlink;
    fts_close(walk);
    return bytes;
}

/* The directory may be yet to be made. */
static uint64_t bytes_free_at(const char *directory)
{
    char copy[PATH_MAX];
    struct statvfs disk;
    snprintf(copy, sizeof copy, "%s", directory);
    if (statvfs(directory, &disk) != 0 && statvfs(dirname(copy), &disk) != 0)
        return 0;
    return (uint64_t)disk.f_bavail * disk.f_frsize;
}

void state_directory_log(const char *directory)
{
    if (!directory) {
        log_write(LOG_LEVEL_INFO, "writes are not kept across a restart: --state-dir is none");
        return;
    }
    log_write(LOG_LEVEL_INFO, "writes are kept in %s", directory);
    log_write(LOG_LEVEL_INFO,
              "the state takes %.1f MiB of a disk with %.1f GiB free, and may grow to four times "
              "the tables' size; --state-dir none keeps nothing",
              (double)bytes_under(directory) / 0x1p20, (double)bytes_free_at(directory) / 0x1p30);
}
