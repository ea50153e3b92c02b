/* The settings that say who may connect, and with which role. One thread at a time. */
#ifndef HOTROW_CONFIG_GRANTS_H
#define HOTROW_CONFIG_GRANTS_H

#include <sys/types.h>

#include "common/base/optional.h"
#include "daemon/config/setting.h"

/* Each includes those after it. A method that says nothing is for admins. */
enum access {
    ACCESS_ADMIN,
    ACCESS_WRITE,
    ACCESS_READ,
    ACCESS_NONE,
};

enum grantee {
    GRANTEE_USER,
    GRANTEE_GROUP,
    GRANTEE_ANYONE,
};

struct grant {
    enum grantee to;
    id_t id;
};

/* Whom each role is granted to. While all the lists are empty, every client is an admin. */
struct access_rules {
    struct setting_list grants[ACCESS_NONE]; /* of struct grant */
    /* The operator has named the data roots. Otherwise they hold whatever happens to lie in the
     * working directory, which is only for the daemon's own user. */
    bool shares_files;
};

/* Adds to one of those lists: users, @groups, their numbers, or * for anyone. */
setting_reader grants_read;

/* Who can connect. By default the mode is 0660, and the group that of any new file there. */
struct socket_rights {
    struct optional mode;
    struct optional group;
};

/* Each into a struct optional: the socket's mode in octal, and its group by name or number. */
setting_reader grants_read_socket_mode, grants_read_socket_group;

#endif
