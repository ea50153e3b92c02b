#include "daemon/config/remote.h"

#include <stdlib.h>

#include "common/formats/reading/roots.h"
#include "daemon/remote/remote.h"

/* A `load` that fails quotes its file. */
static enum status_code check_hidden(const struct options *options, const char *secret,
                                     struct status *status)
{
    const char *const *roots = options->data_roots.items;
    char path[PATH_MAX];
    if (!secret || !realpath(secret, path))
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

static enum status_code check_setting(const struct options *options,
                                      const struct remote_config *config, const char *name,
                                      const char *secret, struct status *status)
{
    if (remote_check_config(config, status) == STATUS_OK &&
        check_hidden(options, secret, status) == STATUS_OK)
        return STATUS_OK;
    return settings_locate(options, name, status);
}

/* Each check adds one setting, so that a failure is that one's. */
enum status_code remote_settings_check(const struct options *options, struct status *status)
{
    const struct remote_config *given = &options->remote;
    struct remote_config config = *given;
    config.user = config.password_file = NULL;
    config.tls = (struct tls_files){0};
    TRY(check_setting(options, &config, "remote", NULL, status));
    config.password_file = given->password_file;
    TRY(check_setting(options, &config, "remote-password-file", config.password_file, status));
    config.user = given->user;
    TRY(check_setting(options, &config, "remote-user", NULL, status));
    config.tls.ca = given->tls.ca;
    TRY(check_setting(options, &config, "remote-ca-file", NULL, status));
    return given->tls.key
               ? check_setting(options, given, "remote-key-file", given->tls.key, status)
               : check_setting(options, given, "remote-cert-file", given->tls.cert, status);
}
