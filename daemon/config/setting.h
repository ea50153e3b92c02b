/* A setting: one row that gives a flag, its key in the configuration file, and its help.
 * The rows are in settings.c. One thread at a time. */
#ifndef HOTROW_CONFIG_SETTING_H
#define HOTROW_CONFIG_SETTING_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/arena.h"
#include "common/base/status.h"

struct setting;

/* One value being read. */
struct setting_value {
    const struct setting *setting;
    const char *text;   /* it outlasts the field */
    const char *folder; /* where a relative path starts; NULL for the working directory */
    void *field;
    struct arena *arena;
};

/* A failure's message lacks its subject: ` must be ...`, or `: ...`. */
typedef enum status_code setting_reader(const struct setting_value *value, struct status *status);

/* A table has at most SETTINGS_MOST rows, and then one without a name. */
struct setting {
    const char *name;        /* as a flag spells it; a key has _ for - */
    const char *placeholder; /* of the value, in the help; NULL for a flag that takes none */
    setting_reader *read;
    size_t offset; /* of the field */
    const char *help;
    const char *const *choices; /* ended by NULL */
    uint64_t most;              /* of a number or a size; 0 for as much as the field holds */
    bool zero;                  /* the number may be 0 */
    bool repeatable;            /* the field is a struct setting_list */
    bool flag_only;
};

#define SETTINGS_MOST 128

struct setting_list {
    void *items;
    size_t count;
};

/* Adds an item of zeros. NULL without memory, and then `status` says so. */
void *setting_append(struct setting_list *list, size_t item_bytes, struct arena *arena,
                     struct status *status);
/* A string in the arena, with the same failure. */
char *setting_copy(const char *text, size_t length, struct arena *arena, struct status *status);
/* Fails with ` must be <expected>, not "<text>"`. */
enum status_code setting_refuse(const struct setting_value *value, const char *expected,
                                struct status *status);

/* Bytes, with K, M, G or T for a power of 1024: 8G, 8GiB, 1.5 gb. False unless it is 1 or more. */
bool setting_parse_size(const char *text, uint64_t *bytes);

/* The readers, each with the type of its field. */
setting_reader setting_switch;          /* bool: set by a flag without a value */
setting_reader setting_boolean;         /* bool: true or false */
setting_reader setting_text;            /* const char * */
setting_reader setting_path;            /* const char *: it need not exist */
setting_reader setting_directories;     /* a list of const char *: absolute, with their links */
setting_reader setting_choice;          /* an enum */
setting_reader setting_size;            /* uint64_t */
setting_reader setting_number;          /* uint64_t */
setting_reader setting_optional_choice; /* struct optional */
setting_reader setting_optional_number; /* struct optional */
setting_reader setting_optional_id;     /* struct optional: 64 bits, of either sign */

#endif
