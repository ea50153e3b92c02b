#include "daemon/config/grants.h"

#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/number.h"

static bool find_id(const char *name, struct grant *grant)
{
    if (*name && !name[strspn(name, "0123456789")]) {
        int64_t number;
        if (number_integer(name, strlen(name), &number))
            return false;
        grant->id = (id_t)number;
        return (uint64_t)number < (id_t)-1;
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

enum status_code grants_read(const struct setting_value *value, struct status *status)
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
enum status_code grants_read_socket_mode(const struct setting_value *value, struct status *status)
{
    const unsigned long mode = strtoul(value->text, NULL, 8);
    const unsigned long owner = S_IRUSR | S_IWUSR;
    if (value->text[strspn(value->text, "01234567")] || mode > ACCESSPERMS ||
        (mode & owner) != owner)
        return setting_refuse(value, "an octal mode from 0600 to 0777", status);
    *(struct optional *)value->field = (struct optional){true, mode};
    return STATUS_OK;
}

enum status_code grants_read_socket_group(const struct setting_value *value, struct status *status)
{
    struct grant group = {.to = GRANTEE_GROUP};
    if (!find_id(value->text, &group))
        return status_fail(status, STATUS_BAD_REQUEST, ": there is no group \"%s\"", value->text);
    *(struct optional *)value->field = (struct optional){true, group.id};
    return STATUS_OK;
}
