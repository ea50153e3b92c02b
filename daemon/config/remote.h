/* The settings of Redis, which can be judged only together. */
#ifndef HOTROW_CONFIG_REMOTE_H
#define HOTROW_CONFIG_REMOTE_H

#include "daemon/config/settings.h"

/* Once the data roots are known. It reads the password's file, but does not ask Redis.
 * A failure's message says where the setting at fault was given. */
enum status_code remote_settings_check(const struct options *options, struct status *status);

#endif
