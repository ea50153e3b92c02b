/* Who may do what. A client's role comes from the user and the groups that the kernel recorded when
 * it connected. Any thread. */
#ifndef HOTROW_SERVER_ACCESS_H
#define HOTROW_SERVER_ACCESS_H

#include <sys/socket.h>

#include "daemon/config/setting.h"

/* Each includes those after it. A method that says nothing is for admins. */
enum access {
    ACCESS_ADMIN,
    ACCESS_WRITE,
    ACCESS_READ,
    ACCESS_NONE,
};

extern const char *const access_names[];

/* Whom each role is granted to. While all the lists are empty, every client is an admin. */
struct access_rules {
    struct setting_list grants[ACCESS_NONE];
    /* The operator has named the data roots. Otherwise they hold whatever happens to lie in the
     * working directory, which is only for the daemon's own user. */
    bool shares_files;
};

/* Adds to one of those lists: users, @groups, their numbers, or * for anyone. One thread at a time.
 */
setting_reader access_read_grants;

/* Each into a struct optional: the socket's mode in octal, and its group by name or number. */
setting_reader access_read_socket_mode, access_read_socket_group;

struct peer {
    struct ucred credentials;
    enum access access;
    bool may_name_files;
};

/* A peer that cannot be identified has no access. */
struct peer access_identify(const struct access_rules *rules, int socket);
/* Fails `denied` unless the peer's role includes the one that `method` needs. */
enum status_code access_check(const struct peer *peer, enum access needed, const char *method,
                              struct status *status);
/* For a method that names files. Fails `denied` unless the peer may. */
enum status_code access_check_files(const struct peer *peer, const char *method,
                                    struct status *status);

#endif
