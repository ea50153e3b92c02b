#include "daemon/server/access.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/optional.h"

const char *const access_names[] = {"admin", "write", "read", "none"};

enum grantee {
    GRANTEE_USER,
    GRANTEE_GROUP,
    GRANTEE_ANYONE,
};

struct grant {
    enum grantee to;
    id_t id;
};

struct groups {
    gid_t *ids;
    size_t count;
};

static bool find_id(const char *name, struct grant *grant)
{
    if (*name && !name[strspn(name, "0123456789")]) {
        const unsigned long long number = strtoull(name, NULL, 10);
        grant->id = (id_t)number;
        return number < (id_t)-1;
    }
    const struct group *group = grant->to == GRANTEE_GROUP ? getgrnam(name) : NULL;
    const struct passwd *user = grant->to == GRANTEE_USER ? getpwnam(name) : NULL;
    if (group)
        grant->id = group->gr_gid;
    if (user)
        grant->id = user->pw_uid;
    return group || user;
}

static enum status_code add_grant(const struct setting_value *value, const char *word,
                                  struct status *status)
{
    struct grant *grant = setting_append(value->field, sizeof *grant, value->arena, status);
    if (!grant)
        return status->code;
    const bool group = word[0] == '@';
    grant->to = group ? GRANTEE_GROUP : GRANTEE_USER;
    if (strcmp(word, "*") == 0)
        grant->to = GRANTEE_ANYONE;
    else if (!find_id(word + group, grant))
        return status_fail(status, STATUS_BAD_REQUEST, ": there is no %s \"%s\"",
                           group ? "group" : "user", word + group);
    return STATUS_OK;
}

enum status_code access_read_grants(const struct setting_value *value, struct status *status)
{
    static const char separators[] = ", \t";
    char *words = setting_copy(value->text, strlen(value->text), value->arena, status);
    if (!words)
        return status->code;
    char *rest;
    const char *word = strtok_r(words, separators, &rest);
    if (!word) /* An empty list could open the daemon to all. */
        return setting_refuse(value, "users, @groups or *", status);
    for (; word; word = strtok_r(NULL, separators, &rest))
        TRY(add_grant(value, word, status));
    return STATUS_OK;
}

/* Without its owner's rights, the next daemon could not tell that the socket is stale. */
enum status_code access_read_socket_mode(const struct setting_value *value, struct status *status)
{
    const unsigned long mode = strtoul(value->text, NULL, 8);
    const unsigned long owner = S_IRUSR | S_IWUSR;
    if (value->text[strspn(value->text, "01234567")] || mode > ACCESSPERMS ||
        (mode & owner) != owner)
        return setting_refuse(value, "an octal mode from 0600 to 0777", status);
    *(struct optional *)value->field = (struct optional){true, mode};
    return STATUS_OK;
}

enum status_code access_read_socket_group(const struct setting_value *value, struct status *status)
{
    struct grant group = {.to = GRANTEE_GROUP};
    if (!find_id(value->text, &group))
        return status_fail(status, STATUS_BAD_REQUEST, ": there is no group \"%s\"", value->text);
    *(struct optional *)value->field = (struct optional){true, group.id};
    return STATUS_OK;
}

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
