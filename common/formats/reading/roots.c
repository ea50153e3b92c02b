/* The kernel is never allowed to follow a link or "..". This file resolves both in the text of the
 * path, and reaches each name by stepping down from its root, so swapping a folder for a link in
 * the meantime can make the walk fail but cannot lead it outside. */
#include "common/formats/reading/roots.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_LINKS = 40, /* as in Linux */
};

/* Paths here are absolute and have no slash at the end, so "/" is the empty string. */
struct root {
    char given[PATH_MAX];
    char real[PATH_MAX];
};

struct walk {
    char done[PATH_MAX]; /* resolved: free of links, "." and ".." */
    char left[PATH_MAX];
    unsigned links;
    bool last_may_lack;
    size_t root_count;
    struct root roots[];
};

static void trim_slashes(char *path)
{
    for (size_t length = strlen(path); length > 0 && path[length - 1] == '/'; length--)
        path[length - 1] = '\0';
}

static bool holds(const char *folder, const char *path)
{
    const size_t length = strlen(folder);
    return strncmp(folder, path, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

static const struct root *root_around(const struct walk *walk)
{
    for (size_t i = 0; i < walk->root_count; i++)
        if (holds(walk->roots[i].real, walk->done))
            return &walk->roots[i];
    return NULL;
}

static bool leads_to_root(const struct walk *walk)
{
    for (size_t i = 0; i < walk->root_count; i++)
        if (holds(walk->done, walk->roots[i].real) || holds(walk->done, walk->roots[i].given))
            return true;
    return false;
}

static enum status_code deny(struct status *status)
{
    return status_fail(status, STATUS_DENIED,
                       "it is not under a data root; move it, or start hotrowd with --data-root");
}

/* Opens the folder that holds the last name of `done`, and points at that name. */
static enum status_code open_parent(const struct walk *walk, const struct root *root, int *folder,
                                    const char **last, struct status *status)
{
    const int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    const char *rest = walk->done + strlen(root->real);
    *last = *rest ? strrchr(rest, '/') + 1 : ".";
    *folder = open(root->real[0] ? root->real : "/", flags);
    int error = errno;
    for (const char *end; *folder >= 0 && *rest && (end = strchr(rest + 1, '/')); rest = end) {
        char name[NAME_MAX + 1];
        snprintf(name, sizeof name, "%.*s", (int)(end - rest - 1), rest + 1);
        const int child = openat(*folder, name, flags);
        error = errno;
        close(*folder);
        *folder = child;
    }
    return *folder < 0 ? file_fail(error, status) : STATUS_OK;
}

static void step_up(struct walk *walk)
{
    char *slash = strrchr(walk->done, '/');
    if (slash)
        *slash = '\0';
}

/* If `done` is a link, puts its target before what is left to walk. */
static enum status_code follow_link(struct walk *walk, const struct root *root,
                                    struct status *status)
{
    int folder;
    const char *name;
    TRY(open_parent(walk, root, &folder, &name, status));
    char target[PATH_MAX];
    const ssize_t length = readlinkat(folder, name, target, sizeof target);
    const int error = errno;
    close(folder);
    const bool is_new = error == ENOENT && walk->last_may_lack && !walk->left[0];
    if (length <= 0)
        return error == EINVAL || is_new ? STATUS_OK : file_fail(error, status);
    const size_t left = strlen(walk->left) + 1;
    if (++walk->links > MOST_LINKS)
        return file_fail(ELOOP, status);
    if ((size_t)length + left > sizeof walk->left)
        return file_fail(ENAMETOOLONG, status);
    memmove(walk->left + length, walk->left, left);
    memcpy(walk->left, target, (size_t)length);
    step_up(walk);
    if (target[0] == '/')
        walk->done[0] = '\0';
    return STATUS_OK;
}

static enum status_code step_down(struct walk *walk, const char *name, struct status *status)
{
    const size_t length = strlen(walk->done);
    if (length + 1 + strlen(name) >= sizeof walk->done)
        return file_fail(ENAMETOOLONG, status);
    walk->done[length] = '/';
    memcpy(walk->done + length + 1, name, strlen(name) + 1);
    /* Clients may spell a root as the operator did, links and all. */
    for (size_t i = 0; i < walk->root_count; i++)
        if (strcmp(walk->done, walk->roots[i].given) == 0)
            memcpy(walk->done, walk->roots[i].real, sizeof walk->done);
    const struct root *root = root_around(walk);
    if (root)
        return follow_link(walk, root, status);
    return leads_to_root(walk) ? STATUS_OK : deny(status);
}

static enum status_code resolve(struct walk *walk, struct status *status)
{
    for (;;) {
        const char *start = walk->left + strspn(walk->left, "/");
        const size_t length = strcspn(start, "/");
        if (length == 0)
            return STATUS_OK;
        if (length > NAME_MAX)
            return file_fail(ENAMETOOLONG, status);
        char name[NAME_MAX + 1] = {0};
        memcpy(name, start, length);
        memmove(walk->left, start + length, strlen(start + length) + 1);
        if (strcmp(name, "..") == 0)
            step_up(walk);
        else if (strcmp(name, ".") != 0)
            TRY(step_down(walk, name, status));
    }
}

static enum status_code begin(struct walk *walk, const char *const *roots, size_t root_count,
                              const char *path, struct status *status)
{
    if (snprintf(walk->left, sizeof walk->left, "%s", path) >= PATH_MAX)
        return file_fail(ENAMETOOLONG, status);
    for (size_t i = 0; i < root_count; i++) {
        struct root *root = &walk->roots[walk->root_count];
        if (realpath(roots[i], root->real)) {
            snprintf(root->given, sizeof root->given, "%s", roots[i]);
            trim_slashes(root->given);
            trim_slashes(root->real);
            walk->root_count++;
        } else if (i == 0 && path[0] != '/') {
            file_fail(errno, status);
            return status_prefix(status, "the first data root: ");
        }
    }
    if (walk->root_count == 0)
        return deny(status);
    if (path[0] != '/')
        memcpy(walk->done, walk->roots[0].real, sizeof walk->done);
    return STATUS_OK;
}

static enum status_code finish(struct walk *walk, int *folder, char name[NAME_MAX + 1],
                               struct status *status)
{
    TRY(resolve(walk, status));
    const struct root *root = root_around(walk);
    if (!root)
        return deny(status);
    const char *last;
    TRY(open_parent(walk, root, folder, &last, status));
    snprintf(name, NAME_MAX + 1, "%.255s", last);
    return STATUS_OK;
}

static enum status_code locate(const char *const *roots, size_t root_count, const char *path,
                               bool last_may_lack, int *folder, char name[NAME_MAX + 1],
                               struct status *status)
{
    struct walk *walk = calloc(1, sizeof *walk + root_count * sizeof *walk->roots);
    if (!walk)
        return file_fail(ENOMEM, status);
    walk->last_may_lack = last_may_lack;
    enum status_code code = begin(walk, roots, root_count, path, status);
    if (code == STATUS_OK)
        code = finish(walk, folder, name, status);
    free(walk);
    return code;
}

enum status_code roots_check_guard(struct roots_guard guard, int folder, const char *name,
                                   struct status *status)
{
    if (guard.forbids && guard.forbids(guard.context, folder, name))
        return status_fail(status, STATUS_DENIED, "it belongs to the state directory");
    return STATUS_OK;
}

enum status_code roots_open(const char *const *roots, size_t root_count, const char *path,
                            struct roots_guard guard, struct file *file, struct status *status)
{
    int folder = -1;
    char name[NAME_MAX + 1];
    TRY(locate(roots, root_count, path, false, &folder, name, status));
    enum status_code code = roots_check_guard(guard, folder, name, status);
    if (code == STATUS_OK)
        code = file_open(folder, name, false, file, status);
    close(folder);
    return code;
}

enum status_code roots_open_folder(const char *const *roots, size_t root_count, const char *path,
                                   int *folder, char name[NAME_MAX + 1], struct status *status)
{
    int place = -1;
    TRY(locate(roots, root_count, path, true, &place, name, status));
    *folder = openat(place, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const int error = errno;
    close(place);
    return *folder < 0 ? file_fail(error, status) : STATUS_OK;
}
