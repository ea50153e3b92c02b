/* All that an operator can set. A new setting is a field here and a row in settings.c. */
#ifndef HOTROW_CONFIG_SETTINGS_H
#define HOTROW_CONFIG_SETTINGS_H

#include <netinet/in.h>

#include "common/base/log.h"
#include "daemon/config/grants.h"
#include "daemon/config/setting.h"
#include "daemon/config/state_directory.h"
#include "daemon/engine/admin/configured.h"
#include "daemon/engine/engine.h"

/* What a table is loaded from. Zeros match nothing. */
struct fingerprint {
    uint64_t section;
    uint64_t file; /* changes when that is replaced or written */
};

/* A section of the file, or a --table. */
struct configured_table {
    struct load_args load;
    unsigned line;             /* of its heading; 0 if a flag gave its path */
    uint64_t digest;           /* of its section's keys and values */
    struct fingerprint loaded; /* the last time */
    struct load_history history;
};

/* Its family is 0 where there is none. */
union http_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* Strings lie in the arguments, the environment or the arena. A number is 0 where absent. */
struct options {
    int argc;
    char **argv;
    const char *config;
    const char *socket;
    struct socket_rights socket_rights;
    enum backend_choice backend;
    struct device_list devices;
    enum route route;
    uint64_t gpu_memory;
    uint64_t host_buffer_memory;
    uint64_t connection_memory;
    uint64_t threads;
    uint64_t io_threads;
    struct state_setting state;
    uint64_t checkpoint_after;
    struct setting_list set_aside; /* of const char * */
    struct remote_config remote;
    struct limits limits;
    struct access_rules access;
    union http_address metrics;
    enum log_level log_level;
    uint64_t slow_request_ms;
    struct setting_list data_roots; /* of const char * */
    struct setting_list tables;     /* of struct configured_table */
    unsigned lines[SETTINGS_MOST];  /* of each row's key in the file; 0 if none, or overridden */
    uint64_t reload;                /* the process to ask */
    bool check;
    bool help;
    bool version;
    struct arena arena;
};

extern const struct setting daemon_settings[]; /* into a struct options */
extern const struct setting table_settings[];  /* into a struct load_args */

/* Their arena is empty; clear it once they have been read into. */
struct options settings_defaults(void);

/* Puts the setting of this name before the message: as a flag, or as a key with its line. */
enum status_code settings_locate(const struct options *options, const char *name,
                                 struct status *status);

/* NULL if there is none. */
struct configured_table *settings_find_table(const struct setting_list *tables, const char *name);
/* Adds a table with nothing but its name, which is borrowed. It fails as a reader does. */
enum status_code settings_add_table(struct setting_list *tables, const char *name,
                                    struct arena *arena, struct configured_table **table,
                                    struct status *status);

#endif
