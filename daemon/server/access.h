/* Who may do what. A client's role comes from the user and the groups that the kernel recorded when
 * it connected. Any thread. */
#ifndef HOTROW_SERVER_ACCESS_H
#define HOTROW_SERVER_ACCESS_H

#include <sys/socket.h>

#include "daemon/config/grants.h"

extern const char *const access_names[];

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
