#include "daemon/config/remote.h"

#include <stdlib.h>

#include "common/formats/reading/roots.h"
#include "daemon/remote/remote.h"

/* A `load` that fails quotes its file. */
static enum status_code check_hidden(const struct options *options, struct status *status)
{
    const char *const *roots = options->data_roots.items;
    char path[PATH_MAX];
    if (!options->remote.password_file || !realpath(options->remote.password_file, path))
        return STATUS_OK;
    for (size_t i = 0; i < options->data_roots.count; i++) {
        struct file file;
        if (roots_open(&roots[i], 1, path, (struct roots_guard){0}, &file, status) != STATUS_OK)
            continue;
        file_close(&file);
        return status_fail(status, STATUS_BAD_REQUEST,
                           "clients could read it, since it lies under the data root \"%s\"; move "
                           "it, or name another root with --data-root",
                           roots[i]);
    }
    return STATUS_OK;
}

/* Each check adds one setting, so that a failure is that one's. */
enum status_code remote_settings_check(const struct options *options, struct status *status)
{
    struct remote_config config = options->remote;
    config.user = config.password_file = NULL;
    if (remote_check_config(&config, status) != STATUS_OK)
        return settings_locate(options, "remote", status);
    config.password_file = options->remote.password_file;
    if (remote_check_config(&config, status) != STATUS_OK ||
        check_hidden(options, status) != STATUS_OK)
        return settings_locate(options, "remote-password-file", status);
    if (remote_check_config(&options->remote, status) != STATUS_OK)
        return settings_locate(options, "remote-user", status);
    return STATUS_OK;
}
