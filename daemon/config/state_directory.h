/* Where the daemon keeps its state: the directory that the operator names, none, or a default.
 * One thread at a time. */
#ifndef HOTROW_CONFIG_STATE_DIRECTORY_H
#define HOTROW_CONFIG_STATE_DIRECTORY_H

#include <limits.h>
#include <sys/un.h>

#include "daemon/config/setting.h"

/* Zero asks for the default. */
struct state_setting {
    const char *directory;
    bool none;
};

/* Into a struct state_setting: a path, or the word none. */
setting_reader state_directory_read;

/* Fails if the default is asked for and there is none. It makes nothing. */
enum status_code state_directory_check(const struct state_setting *setting, struct status *status);

/* Gives the directory of the daemon on this socket, or NULL for none. A default's path is put in
 * `buffer`, and the folders above it are made. */
enum status_code state_directory_choose(const struct state_setting *setting,
                                        const struct sockaddr_un *socket, char buffer[PATH_MAX],
                                        const char **directory, struct status *status);

/* Logs where the state lies and how much of the disk it takes, or that there is none. */
void state_directory_log(const char *directory);

#endif
