#include "common/base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void status_set(struct status *status, enum status_code code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(status->message, sizeof status->message, format, arguments);
    va_end(arguments);
    status->code = code;
}

enum status_code status_prefix(struct status *status, const char *format, ...)
{
    const struct status cause = *status;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(status->message, sizeof status->message, format, arguments);
    va_end(arguments);
    const size_t used = strlen(status->message);
    const size_t kept = strnlen(cause.message, sizeof status->message - used - 1);
    memcpy(status->message + used, cause.message, kept);
    status->message[used + kept] = '\0';
    return status->code;
}

struct choice_list status_list_choices(const char *const *names)
{
    struct choice_list list = {""};
    for (size_t i = 0; names[i]; i++) {
        const size_t used = strlen(list.text);
        const char *joint = names[i + 1] ? ", " : " or ";
        snprintf(list.text + used, sizeof list.text - used, "%s%s", i ? joint : "", names[i]);
    }
    return list;
}

const char *status_name(enum status_code code)
{
    static const char *const names[STATUS_CODE_COUNT] = {
        [STATUS_OK] = "ok",
        [STATUS_BAD_REQUEST] = "bad_request",
        [STATUS_UNKNOWN_METHOD] = "unknown_method",
        [STATUS_NOT_FOUND] = "not_found",
        [STATUS_EXISTS] = "exists",
        [STATUS_CONFLICT] = "conflict",
        [STATUS_OUT_OF_BOUNDS] = "out_of_bounds",
        [STATUS_TOO_LARGE] = "too_large",
        [STATUS_BAD_FILE] = "bad_file",
        [STATUS_DENIED] = "denied",
        [STATUS_BUSY] = "busy",
        [STATUS_OUT_OF_MEMORY] = "out_of_memory",
        [STATUS_UNAVAILABLE] = "unavailable",
        [STATUS_INTERNAL] = "internal",
    };
    return names[code];
}
