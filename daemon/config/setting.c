#include "daemon/config/setting.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/number.h"
#include "daemon/store/table_info.h"

static void *allocate(struct arena *arena, size_t count, size_t size, struct status *status)
{
    void *memory = arena_zeroed(arena, count, size);
    if (!memory)
        status_set(status, STATUS_OUT_OF_MEMORY, ": out of memory");
    return memory;
}

void *setting_append(struct setting_list *list, size_t item_bytes, struct arena *arena,
                     struct status *status)
{
    /* The capacity is the count, rounded up to a power of two. */
    if ((list->count & (list->count - 1)) == 0) {
        void *items = allocate(arena, list->count ? 2 * list->count : 1, item_bytes, status);
        if (!items)
            return NULL;
        if (list->count > 0)
            memcpy(items, list->items, list->count * item_bytes);
        list->items = items;
    }
    return (char *)list->items + list->count++ * item_bytes;
}

char *setting_copy(const char *text, size_t length, struct arena *arena, struct status *status)
{
    char *copy = allocate(arena, length + 1, 1, status);
    return copy ? memcpy(copy, text, length) : NULL;
}

enum status_code setting_refuse(const struct setting_value *value, const char *expected,
                                struct status *status)
{
    return status_fail(status, STATUS_BAD_REQUEST, " must be %s, not \"%s\"", expected,
                       value->text);
}

bool setting_parse_size(const char *text, uint64_t *bytes)
{
    static const char prefixes[] = "KMGT";
    double size;
    const char *unit = number_scan_double(text, text + strlen(text), &size);
    if (!unit || unit != text + strspn(text, "0123456789."))
        return false;
    unit += unit[0] == ' ' && unit[1];
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    if (prefix) {
        size *= (double)(UINT64_C(1) << (10 * (prefix - prefixes + 1)));
        unit++;
    }
    if (*unit && strcasecmp(unit, "B") != 0 && !(prefix && strcasecmp(unit, "iB") == 0))
        return false;
    if (size < 1 || size >= 0x1p63)
        return false;
    *bytes = (uint64_t)size;
    return true;
}

enum status_code setting_switch(const struct setting_value *value, struct status *status)
{
    (void)status;
    *(bool *)value->field = true;
    return STATUS_OK;
}

enum status_code setting_boolean(const struct setting_value *value, struct status *status)
{
    const bool set = strcmp(value->text, "true") == 0;
    if (!set && strcmp(value->text, "false") != 0)
        return setting_refuse(value, "true or false", status);
    *(bool *)value->field = set;
    return STATUS_OK;
}

enum status_code setting_text(const struct setting_value *value, struct status *status)
{
    (void)status;
    *(const char **)value->field = value->text;
    return STATUS_OK;
}

/* NULL without memory. */
static const char *full_path(const struct setting_value *value, struct status *status)
{
    if (!value->folder || value->text[0] == '/')
        return value->text;
    const size_t bytes = strlen(value->folder) + strlen(value->text) + sizeof "/";
    char *path = allocate(value->arena, bytes, 1, status);
    if (path)
        snprintf(path, bytes, "%s/%s", value->folder, value->text);
    return path;
}

enum status_code setting_path(const struct setting_value *value, struct status *status)
{
    const char *path = full_path(value, status);
    *(const char **)value->field = path;
    return path ? STATUS_OK : status->code;
}

enum status_code setting_directories(const struct setting_value *value, struct status *status)
{
    char here[PATH_MAX];
    struct stat file;
    struct setting_value from_here = *value;
    from_here.text = full_path(value, status);
    from_here.folder = getcwd(here, sizeof here);
    if (!from_here.text)
        return status->code;
    if (stat(from_here.text, &file) != 0)
        return status_fail(status, STATUS_BAD_REQUEST, ": \"%s\": %s", from_here.text,
                           strerror(errno));
    if (!S_ISDIR(file.st_mode))
        return setting_refuse(value, "a directory", status);
    from_here.field = setting_append(value->field, sizeof(const char *), value->arena, status);
    return from_here.field ? setting_path(&from_here, status) : status->code;
}

static enum status_code read_choice(const struct setting_value *value, unsigned *choice,
                                    struct status *status)
{
    const char *const *names = value->setting->choices;
    for (*choice = 0; names[*choice]; ++*choice)
        if (strcmp(value->text, names[*choice]) == 0)
            return STATUS_OK;
    return setting_refuse(value, status_list_choices(names).text, status);
}

enum status_code setting_choice(const struct setting_value *value, struct status *status)
{
    return read_choice(value, value->field, status);
}

enum status_code setting_size(const struct setting_value *value, struct status *status)
{
    const uint64_t most = value->setting->most;
    uint64_t *bytes = value->field;
    if (!setting_parse_size(value->text, bytes))
        return setting_refuse(value, "a size such as 8G or 512MiB", status);
    if (most && *bytes > most)
        return status_fail(status, STATUS_BAD_REQUEST,
                           " must be at most %" PRIu64 " bytes, not \"%s\"", most, value->text);
    return STATUS_OK;
}

static bool parse_digits(const char *text, uint64_t *number)
{
    char *end;
    errno = 0;
    *number = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end && errno == 0;
}

static enum status_code read_number(const struct setting_value *value, uint64_t *number,
                                    struct status *status)
{
    const uint64_t least = !value->setting->zero;
    const uint64_t most = value->setting->most ? value->setting->most : INT64_MAX;
    if (parse_digits(value->text, number) && *number >= least && *number <= most)
        return STATUS_OK;
    char expected[64];
    snprintf(expected, sizeof expected, "a number from %" PRIu64 " to %" PRIu64, least, most);
    return setting_refuse(value, expected, status);
}

enum status_code setting_number(const struct setting_value *value, struct status *status)
{
    return read_number(value, value->field, status);
}

enum status_code setting_optional_choice(const struct setting_value *value, struct status *status)
{
    unsigned choice;
    TRY(read_choice(value, &choice, status));
    *(struct optional *)value->field = (struct optional){true, choice};
    return STATUS_OK;
}

enum status_code setting_optional_number(const struct setting_value *value, struct status *status)
{
    struct optional *optional = value->field;
    optional->given = true;
    return read_number(value, &optional->value, status);
}

enum status_code setting_optional_id(const struct setting_value *value, struct status *status)
{
    const bool negative = value->text[0] == '-';
    uint64_t magnitude;
    if (!parse_digits(value->text + negative, &magnitude) ||
        (negative && magnitude > UINT64_C(1) << 63))
        return setting_refuse(value, "a 64-bit integer", status);
    *(struct optional *)value->field = (struct optional){true, negative ? -magnitude : magnitude};
    return STATUS_OK;
}
