#include "common/redis/client/password.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Each returns what is wrong, or NULL. */
static const char *read_line(int file, struct redis_password *password)
{
    struct stat about;
    if (fstat(file, &about) != 0 || !S_ISREG(about.st_mode))
        return "it is not a regular file";
    ssize_t length = read(file, password->bytes, sizeof password->bytes);
    if (length < 0)
        return strerror(errno);
    if (length == sizeof password->bytes)
        return "it is too long";
    length -= length > 0 && password->bytes[length - 1] == '\n';
    length -= length > 0 && password->bytes[length - 1] == '\r';
    password->length = (size_t)length;
    if (memchr(password->bytes, '\n', password->length))
        return "it has more than one line";
    return length == 0 ? "it is empty" : NULL;
}

static const char *read_file(const char *path, struct redis_password *password)
{
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return strerror(errno);
    const char *fault = read_line(file, password);
    close(file);
    return fault;
}

enum status_code redis_password_read(const char *path, struct redis_password *password,
                                     struct status *status)
{
    struct redis_password fresh;
    const char *fault = read_file(path, &fresh);
    if (!fault)
        *password = fresh;
    explicit_bzero(&fresh, sizeof fresh);
    /* The path is left out, in case the password was given in its place. */
    return fault ? status_fail(status, STATUS_BAD_FILE, "the store's password file: %s", fault)
                 : STATUS_OK;
}
