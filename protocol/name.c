#include "protocol/name.h"

#include <string.h>

#include "protocol/limits.h"

enum status_code store_check_name(const char *name, struct status *status)
{
    static const char allowed[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_./-";
    if (!name)
        return status_fail(status, STATUS_BAD_REQUEST, "table is required");
    const size_t length = strlen(name);
    if (length == 0 || length > LIMIT_NAME_BYTES)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "table is a name of %zu bytes, but must have 1 to %d", length,
                           LIMIT_NAME_BYTES);
    const size_t sound = strspn(name, allowed);
    if (sound < length)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "table has byte 0x%02x at position %zu, but a name may hold only "
                           "A-Z a-z 0-9 _ . / -",
                           (unsigned char)name[sound], sound);
    return STATUS_OK;
}
