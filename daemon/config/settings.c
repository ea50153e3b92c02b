#include "daemon/config/settings.h"

#include <stdio.h>
#include <string.h>
#include <uv.h>

#include "common/base/address.h"
#include "common/base/number.h"
#include "daemon/config/load_keys.h"
#include "daemon/store/store.h"
#include "protocol/scanner.h"

enum {
    MOST_THREADS = 1024,
    MOST_IDS = 1 << 28,
    MOST_K = 1 << 24,
    MOST_COUNT = 1 << 20,
    MOST_TIMEOUT_MS = INT32_MAX,
};

static setting_reader read_devices, read_metrics, read_set_aside, read_table_flag;

#define OPTION(field) offsetof(struct options, field)
#define LOAD(field) offsetof(struct load_args, field)

const struct setting daemon_settings[] = {
    {"config", "FILE", setting_path, OPTION(config), .flag_only = true,
     .help = "read settings and tables from an INI file; flags override it"},
    {"check", NULL, setting_switch, OPTION(check), .flag_only = true,
     .help = "check the settings and the headers of the tables' files, and exit"},
    {"reload", "PID", setting_number, OPTION(reload), .most = INT32_MAX, .flag_only = true,
     .help = "have that daemon reload its tables, wait for the outcome, and exit"},
    {"socket", "PATH", setting_path, OPTION(socket),
     .help = "where to listen (default: $" ADDRESS_VARIABLE ", or " ADDRESS_DEFAULT ")"},
    {"socket-mode", "MODE", grants_read_socket_mode, OPTION(socket_rights.mode),
     .help = "the socket's mode, in octal (default: 0660)"},
    {"socket-group", "GROUP", grants_read_socket_group, OPTION(socket_rights.group),
     .help = "the socket's group, which the daemon's user must be in (default: its own)"},
    {"backend", "NAME", setting_choice, OPTION(backend), .choices = backend_choice_names,
     .help = "auto (default: cuda if there is a GPU), cuda or cpu"},
    {"devices", "LIST", read_devices, OPTION(devices),
     .help = "the GPUs to serve, such as 0,1, or all (default: the first)"},
    {"gpu-memory", "SIZE", setting_size, OPTION(gpu_memory),
     .help = "the most memory to use on each GPU, such as 8G or 512MiB (default: half of what is "
             "free)"},
    {"route", "NAME", setting_choice, OPTION(route), .choices = route_names,
     .help = "where a lookup into host memory runs: auto (default: where it is measured to be "
             "faster), gpu or cpu"},
    {"host-buffer-memory", "SIZE", setting_size, OPTION(host_buffer_memory),
     .help = "the most that all host buffers may hold together (default: a quarter of the memory)"},
    {"connection-memory", "SIZE", setting_size, OPTION(connection_memory),
     .help = "the most that all connections may hold for large requests and replies (default: an "
             "eighth of the memory)"},
    {"max-message-bytes", "SIZE", setting_size, OPTION(limits.message_bytes), .most = UINT32_MAX,
     .help = "the largest message (default: 256M)"},
    {"max-reply-bytes", "SIZE", setting_size, OPTION(limits.reply_bytes), .most = UINT32_MAX,
     .help = "the most tensor data in one reply (default: 1G)"},
    {"max-nesting", "N", setting_number, OPTION(limits.nesting), .most = SCANNER_MAX_NESTING,
     .help = "how deep a message may be nested (default: 32)"},
    {"max-ids", "N", setting_number, OPTION(limits.ids), .most = MOST_IDS,
     .help = "the most ids in a request (default: 16777216)"},
    {"max-lookup-values", "N", setting_number, OPTION(limits.lookup_values),
     .help = "the most ids times dim in a lookup or a prefetch (default: 4294967296)"},
    {"max-dim", "N", setting_number, OPTION(limits.dim), .most = LIMIT_DIM,
     .help = "the most values in a row (default: 16384)"},
    {"max-k", "N", setting_number, OPTION(limits.k), .most = MOST_K,
     .help = "the largest k of topk and select (default: 1048576)"},
    {"max-tables", "N", setting_number, OPTION(limits.tables), .most = MOST_COUNT,
     .help = "the most tables (default: 4096)"},
    {"max-connections", "N", setting_number, OPTION(limits.connections), .most = MOST_COUNT,
     .help = "the most connections (default: 1024)"},
    {"max-tickets", "N", setting_number, OPTION(limits.tickets), .most = MOST_COUNT,
     .help = "the most tickets of one connection (default: 1024)"},
    {"max-buffers", "N", setting_number, OPTION(limits.buffers), .most = MOST_COUNT,
     .help = "the most shared buffers of one connection (default: 256)"},
    {"max-buffer-bytes", "SIZE", setting_size, OPTION(limits.buffer_bytes),
     .help = "the most that one connection's shared buffers may hold (default: 8G)"},
    {"ticket-timeout-ms", "N", setting_number, OPTION(limits.ticket_timeout_ms),
     .most = MOST_TIMEOUT_MS, .help = "how long an unused ticket lasts (default: 60000)"},
    {"message-timeout-ms", "N", setting_number, OPTION(limits.message_timeout_ms),
     .most = MOST_TIMEOUT_MS, .help = "how long a message may take to arrive (default: 30000)"},
    {"stall-timeout-ms", "N", setting_number, OPTION(limits.stall_timeout_ms),
     .most = MOST_TIMEOUT_MS,
     .help = "how long a stalled client may hold memory that others wait for, or hold up a write "
             "to a table that it has attached (default: 2000)"},
    {"threads", "N", setting_number, OPTION(threads), .most = MOST_THREADS,
     .help = "threads for work on the CPU (default: one a core)"},
    {"io-threads", "N", setting_number, OPTION(io_threads), .most = MOST_THREADS,
     .help = "threads that serve the connections (default: a quarter of --threads, from 1 to 4)"},
    {"data-root", "DIR", setting_directories, OPTION(data_roots), .repeatable = true,
     .help =
         "a directory that clients may load from and snapshot to; repeatable (default: the working "
         "directory, unless that is /, and only for clients of the daemon's own user)"},
    {"table", "NAME=FILE", read_table_flag, OPTION(tables), .flag_only = true,
     .help = "load a table before accepting clients; repeatable"},
    {"state-dir", "DIR", state_directory_read, OPTION(state),
     .help = "keep the tables and every write here, across restarts; none keeps nothing (default: "
             "$STATE_DIRECTORY/state under systemd, or else a folder for the socket in "
             "~/.local/state/hotrow)"},
    {"checkpoint-after", "SIZE", setting_size, OPTION(checkpoint_after),
     .help = "the log of one table that calls for a checkpoint (default: as much as the table, or "
             "32M shared by small ones)"},
    {"set-aside", "NAME", read_set_aside, OPTION(set_aside), .flag_only = true,
     .help = "move a stored table out of the state directory before starting; repeatable"},
    {"remote", "URL", setting_text, OPTION(remote.address),
     .help = "the Redis or Valkey that keeps remote tables: redis://HOST:PORT, or rediss:// for "
             "TLS; put commas between a master and its replicas, or some nodes of a cluster"},
    {"remote-user", "NAME", setting_text, OPTION(remote.user),
     .help = "the user in that store (default: its default user)"},
    {"remote-password-file", "FILE", setting_path, OPTION(remote.password_file),
     .help = "a file with that user's password, outside the data roots"},
    {"remote-ca-file", "FILE", setting_path, OPTION(remote.tls.ca),
     .help = "for rediss://, the authorities to trust (default: the system's)"},
    {"remote-cert-file", "FILE", setting_path, OPTION(remote.tls.cert),
     .help = "the certificate to show to a store that asks for one"},
    {"remote-key-file", "FILE", setting_path, OPTION(remote.tls.key),
     .help = "its private key, outside the data roots (default: in that file)"},
    {"remote-timeout-ms", "N", setting_number, OPTION(remote.timeout_ms), .most = MOST_TIMEOUT_MS,
     .help = "how long to wait for the store (default: 2000)"},
    {"remote-absent-ms", "N", setting_number, OPTION(remote.absent_ms), .most = MOST_TIMEOUT_MS,
     .zero = true,
     .help = "how long to remember that the store has no row for an id (default: 60000)"},
    {"remote-stream-length", "N", setting_number, OPTION(remote.stream_length), .most = INT32_MAX,
     .help = "how many of a table's writes the store keeps for sidecars that are behind (default: "
             "10000)"},
    {"allow-read", "WHO", grants_read, OPTION(access.grants[ACCESS_READ]), .repeatable = true,
     .help = "users, @groups or * that may look up and search; repeatable. Once any role is "
             "granted, clients without one are refused"},
    {"allow-write", "WHO", grants_read, OPTION(access.grants[ACCESS_WRITE]), .repeatable = true,
     .help = "those that may also update and delete rows"},
    {"allow-admin", "WHO", grants_read, OPTION(access.grants[ACCESS_ADMIN]), .repeatable = true,
     .help = "those that may do everything (default: all who can connect)"},
    {"metrics", "ADDRESS", read_metrics, OPTION(metrics),
     .help = "serve metrics and probes on an address such as 127.0.0.1:9464"},
    {"slow-request-ms", "N", setting_number, OPTION(slow_request_ms), .zero = true,
     .help = "log requests that take this long; 0 for none (default: 1000)"},
    {"log-level", "NAME", setting_choice, OPTION(log_level), .choices = log_level_names,
     .help = "the least that is logged: error, warning or info (default)"},
    {"help", NULL, setting_switch, OPTION(help), .flag_only = true, .help = "show this text"},
    {"version", NULL, setting_switch, OPTION(version), .flag_only = true,
     .help = "show the version"},
    {0},
};

_Static_assert(sizeof daemon_settings / sizeof *daemon_settings <= SETTINGS_MOST, "too many rows");

/* clang-format off */
#define TABLE_SETTING(key, field, words, argument, ...)                                            \
    {key, .offset = LOAD(field), .choices = words, .read = __VA_ARGS__}
/* clang-format on */

const struct setting table_settings[] = {
    {"path", .read = setting_path, LOAD(file.path)},
    LOAD_FILE_KEYS(TABLE_SETTING),
    TABLE_OPTION_KEYS(TABLE_SETTING),
    {0},
};

struct options settings_defaults(void)
{
    return (struct options){.socket = address_default(),
                            .remote = remote_config_default(),
                            .limits = limits_default(),
                            .log_level = LOG_LEVEL_INFO,
                            .slow_request_ms = 1000};
}

enum status_code settings_locate(const struct options *options, const char *name,
                                 struct status *status)
{
    size_t row = 0;
    while (strcmp(daemon_settings[row].name, name) != 0)
        row++;
    if (options->lines[row] == 0)
        return status_prefix(status, "--%s: ", name);
    char key[64];
    snprintf(key, sizeof key, "%s", name);
    for (char *dash = key; (dash = strchr(dash, '-'));)
        *dash = '_';
    return status_prefix(status, "%s:%u: %s: ", options->config, options->lines[row], key);
}

struct configured_table *settings_find_table(const struct setting_list *tables, const char *name)
{
    struct configured_table *items = tables->items;
    for (size_t i = 0; i < tables->count; i++)
        if (strcmp(items[i].load.table, name) == 0)
            return &items[i];
    return NULL;
}

enum status_code settings_add_table(struct setting_list *tables, const char *name,
                                    struct arena *arena, struct configured_table **table,
                                    struct status *status)
{
    if (store_check_name(name, status) != STATUS_OK) {
        status_prefix(status, ": ");
        return STATUS_BAD_REQUEST;
    }
    *table = setting_append(tables, sizeof **table, arena, status);
    if (!*table)
        return STATUS_OUT_OF_MEMORY;
    (*table)->load =
        (struct load_args){.table = name, .file.trusted = true, .options.complete = true};
    return STATUS_OK;
}

/* For a table that has a section, the flag overrides the path alone. */
static enum status_code read_table_flag(const struct setting_value *value, struct status *status)
{
    const char *equals = strchr(value->text, '=');
    if (!equals || equals == value->text || equals[1] == '\0')
        return setting_refuse(value, "NAME=FILE", status);
    const char *name =
        setting_copy(value->text, (size_t)(equals - value->text), value->arena, status);
    if (!name)
        return status->code;
    struct configured_table *table = settings_find_table(value->field, name);
    if (!table)
        TRY(settings_add_table(value->field, name, value->arena, &table, status));
    else if (table->line == 0)
        return status_fail(status, STATUS_BAD_REQUEST, " names \"%s\" twice", name);
    table->load.file.path = equals + 1;
    table->line = 0;
    return STATUS_OK;
}

static enum status_code read_devices(const struct setting_value *value, struct status *status)
{
    struct device_list *list = value->field;
    *list = (struct device_list){.all = strcmp(value->text, "all") == 0};
    for (const char *next = value->text; !list->all; next++) {
        int64_t ordinal;
        next += strspn(next, " ");
        const size_t digits = strspn(next, "0123456789");
        const char *end = next + digits + strspn(next + digits, " ");
        if (digits == 0 || (*end != ',' && *end != '\0') ||
            number_integer(next, digits, &ordinal) || (uint64_t)ordinal > INT32_MAX)
            return setting_refuse(value, "all, or numbers of GPUs such as 0,1", status);
        if (list->count == DEVICE_LIMIT)
            return status_fail(status, STATUS_BAD_REQUEST, " names more than %d devices",
                               DEVICE_LIMIT);
        list->ordinals[list->count++] = (uint32_t)ordinal;
        if (*(next = end) == '\0')
            break;
    }
    return STATUS_OK;
}

static enum status_code read_metrics(const struct setting_value *value, struct status *status)
{
    union http_address *metrics = value->field;
    struct address address;
    if (!HOTROW_HAS_MICROHTTPD)
        return status_fail(status, STATUS_BAD_REQUEST, " needs a build with libmicrohttpd");
    if (address_parse(value->text, strlen(value->text), 0, &address) != ADDRESS_OK ||
        (*value->text == '[' ? uv_ip6_addr(address.host, address.port, &metrics->v6)
                             : uv_ip4_addr(address.host, address.port, &metrics->v4)) != 0)
        return setting_refuse(value, "an address such as 127.0.0.1:9464 or [::1]:9464", status);
    return STATUS_OK;
}

static enum status_code read_set_aside(const struct setting_value *value, struct status *status)
{
    const char **name = setting_append(value->field, sizeof *name, value->arena, status);
    if (!name)
        return status->code;
    *name = value->text;
    return STATUS_OK;
}
