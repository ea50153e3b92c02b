/* Where the daemon listens, and clients connect, unless they are told otherwise. */
#ifndef HOTROW_BASE_ADDRESS_H
#define HOTROW_BASE_ADDRESS_H

#include <stdlib.h>

#define ADDRESS_VARIABLE "HOTROW_SOCKET"
#define ADDRESS_DEFAULT "/run/hotrow/hotrow.sock"

/* The socket's path: from the environment, if that names one. */
static inline const char *address_default(void)
{
    const char *path = getenv(ADDRESS_VARIABLE);
    return path && *path ? path : ADDRESS_DEFAULT;
}

#endif
