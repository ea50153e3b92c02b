#include "daemon/server/access.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

const char *const access_names[] = {"admin", "write", "read", "none"};

struct groups {
    gid_t *ids;
    size_t count;
};

/* The supplementary groups; none where they cannot be read. Free the ids. */
static struct groups groups_of(int socket)
{
    socklen_t bytes = 0;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, NULL, &bytes) == 0 || errno != ERANGE)
        return (struct groups){0};
    gid_t *ids = malloc(bytes);
    const bool known = ids && getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, ids, &bytes) == 0;
    return (struct groups){ids, known ? bytes / sizeof *ids : 0};
}

static bool covers(struct grant grant, const struct ucred *credentials, struct groups groups)
{
    if (grant.to != GRANTEE_GROUP)
        return grant.to == GRANTEE_ANYONE || grant.id == credentials->uid;
    for (size_t i = 0; i < groups.count; i++)
        if (groups.ids[i] == grant.id)
            return true;
    return grant.id == credentials->gid;
}

static enum access highest_role(const struct access_rules *rules, const struct ucred *credentials,
                                struct groups groups)
{
    enum access unlisted = ACCESS_ADMIN;
    for (enum access role = ACCESS_ADMIN; role < ACCESS_NONE; role++) {
        const struct grant *grants = rules->grants[role].items;
        for (size_t i = 0; i < rules->grants[role].count; i++) {
            if (covers(grants[i], credentials, groups))
                return role;
            unlisted = ACCESS_NONE;
        }
    }
    return unlisted;
}

struct peer access_identify(const struct access_rules *rules, int socket)
{
    struct peer peer = {.credentials.uid = (uid_t)-1, .access = ACCESS_NONE};
    socklen_t bytes = sizeof peer.credentials;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer.credentials, &bytes) != 0)
        return peer;
    const struct groups groups = groups_of(socket);
    peer.access = highest_role(rules, &peer.credentials, groups);
    peer.may_name_files = rules->shares_files || peer.credentials.uid == geteuid();
    free(groups.ids);
    return peer;
}

enum status_code access_check(const struct peer *peer, enum access needed, const char *method,
                              struct status *status)
{
    if (peer->access <= needed)
        return STATUS_OK;
    return status_fail(status, STATUS_DENIED,
                       "%s needs the %s role, but uid %u has %s; see hotrowd's --allow-%s", method,
                       access_names[needed], peer->credentials.uid, access_names[peer->access],
                       access_names[needed]);
}

enum status_code access_check_files(const struct peer *peer, const char *method,
                                    struct status *status)
{
    if (peer->may_name_files)
        return STATUS_OK;
    return status_fail(status, STATUS_DENIED,
                       "%s names a file, which without hotrowd's --data-root only its own user "
                       "(uid %u) may do, and not uid %u",
                       method, geteuid(), peer->credentials.uid);
}
