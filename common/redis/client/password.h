/* Redis's password, which comes only from a file. Any thread. */
#ifndef HOTROW_REDIS_CLIENT_PASSWORD_H
#define HOTROW_REDIS_CLIENT_PASSWORD_H

#include <stddef.h>

#include "common/base/status.h"

struct redis_password {
    char bytes[4096];
    size_t length;
};

/* The file's bytes, less a newline at the end. A failure leaves `password` as it was. */
enum status_code redis_password_read(const char *path, struct redis_password *password,
                                     struct status *status);

#endif
