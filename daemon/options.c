#include "daemon/options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "protocol/address.h"

enum {
    MOST_THREADS = 1024,
};

const char options_help[] =
    "usage: hotrowd [OPTION]...\n"
    "Serves embedding lookup, prefetch, update and exact top-k on a Unix socket.\n"
    "\n"
    "  --socket PATH       where to listen (default: $" ADDRESS_VARIABLE ", or\n"
    "                      " ADDRESS_DEFAULT ")\n"
    "  --backend NAME      auto (default: cuda if there is a GPU), cuda or cpu\n"
    "  --gpu-memory SIZE   the most GPU memory to use, such as 8G or 512MiB\n"
    "                      (default: half of what is free)\n"
    "  --route NAME        where a lookup into host memory runs: auto (default: where\n"
    "                      it is measured to be faster), gpu or cpu\n"
    "  --buffer-quota SIZE the most that one connection's shared buffers may hold\n"
    "                      (default: 8G)\n"
    "  --host-buffer-memory SIZE\n"
    "                      the most that all host buffers may hold together\n"
    "                      (default: a quarter of the memory)\n"
    "  --threads N         threads for work on the CPU (default: one a core)\n"
    "  --io-threads N      threads that serve the connections (default: a quarter of\n"
    "                      --threads, from 1 to 4)\n"
    "  --data-root DIR     a directory that clients may load files from; repeatable\n"
    "                      (default: the working directory, unless that is /)\n"
    "  --table NAME=FILE   load a table before accepting clients; repeatable\n"
    "  -h, --help          show this text\n"
    "  --version           show the version\n"
    "\n"
    "Examples:\n"
    "  hotrowd --socket /tmp/hotrow.sock --table items=items.safetensors\n"
    "  hotrowd --backend cuda --gpu-memory 8G --data-root /srv/models\n"
    "\n"
    "SIGTERM or SIGINT stops it, once the requests in flight are answered.\n";

bool options_parse_size(const char *text, uint64_t *bytes)
{
    static const char prefixes[] = "KMGT";
    char *unit;
    double size = strtod(text, &unit);
    if (unit == text || unit != text + strspn(text, "0123456789."))
        return false;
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

static enum status_code refuse(const char *flag, const char *expected, const char *value,
                               struct status *status)
{
    return status_fail(status, STATUS_BAD_REQUEST, "%s must be %s, not \"%s\"", flag, expected,
                       value);
}

static enum status_code keep_text(struct options *options, const char *text, size_t length,
                                  const char **copy, struct status *status)
{
    char *memory = arena_zeroed(&options->arena, length + 1, 1);
    if (!memory)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "no memory for the options");
    *copy = memcpy(memory, text, length);
    return STATUS_OK;
}

/* `names` has three. */
static enum status_code set_choice(const char *flag, const char *const *names, const char *value,
                                   unsigned *choice, struct status *status)
{
    for (*choice = 0; names[*choice]; ++*choice)
        if (strcmp(value, names[*choice]) == 0)
            return STATUS_OK;
    return status_fail(status, STATUS_BAD_REQUEST, "%s must be %s, %s or %s, not \"%s\"", flag,
                       names[0], names[1], names[2], value);
}

static enum status_code set_size(const char *flag, const char *value, uint64_t *bytes,
                                 struct status *status)
{
    if (!options_parse_size(value, bytes))
        return refuse(flag, "a size such as 8G or 512MiB", value, status);
    return STATUS_OK;
}

static enum status_code set_threads(const char *flag, const char *value, unsigned *count,
                                    struct status *status)
{
    char *end;
    const long threads = strtol(value, &end, 10);
    if (*end || threads < 1 || threads > MOST_THREADS)
        return refuse(flag, "a number from 1 to 1024", value, status);
    *count = (unsigned)threads;
    return STATUS_OK;
}

static enum status_code add_data_root(struct options *options, const char *value,
                                      struct status *status)
{
    char path[PATH_MAX];
    struct stat file;
    if (!realpath(value, path) || stat(path, &file) != 0)
        return status_fail(status, STATUS_BAD_REQUEST, "--data-root \"%s\": %s", value,
                           strerror(errno));
    if (!S_ISDIR(file.st_mode))
        return refuse("--data-root", "a directory", value, status);
    return keep_text(options, path, strlen(path), &options->data_roots[options->data_root_count++],
                     status);
}

static enum status_code add_table(struct options *options, const char *value, struct status *status)
{
    const char *equals = strchr(value, '=');
    if (!equals || equals == value || equals[1] == '\0')
        return refuse("--table", "NAME=FILE", value, status);
    struct table_file *table = &options->tables[options->table_count++];
    table->path = equals + 1;
    return keep_text(options, value, (size_t)(equals - value), &table->name, status);
}

/* `word` is the argument that held the flag. */
static enum status_code apply(struct options *options, int flag, const char *word,
                              struct status *status)
{
    switch (flag) {
    case 's':
        options->socket = optarg;
        return STATUS_OK;
    case 'b':
        return set_choice("--backend", backend_choice_names, optarg, &options->backend, status);
    case 'o':
        return set_choice("--route", route_names, optarg, &options->route, status);
    case 'm':
        return set_size("--gpu-memory", optarg, &options->gpu_memory, status);
    case 'q':
        return set_size("--buffer-quota", optarg, &options->buffer_quota, status);
    case 'p':
        return set_size("--host-buffer-memory", optarg, &options->host_buffer_memory, status);
    case 'j':
        return set_threads("--threads", optarg, &options->threads, status);
    case 'i':
        return set_threads("--io-threads", optarg, &options->io_threads, status);
    case 'r':
        return add_data_root(options, optarg, status);
    case 't':
        return add_table(options, optarg, status);
    case 'h':
        options->help = true;
        return STATUS_OK;
    case 'v':
        options->version = true;
        return STATUS_OK;
    case ':':
        return status_fail(status, STATUS_BAD_REQUEST, "%s needs a value", word);
    default:
        return status_fail(status, STATUS_BAD_REQUEST, "%s is an unknown option", word);
    }
}

enum status_code options_parse(int argc, char **argv, struct options *options,
                               struct status *status)
{
    static const struct option flags[] = {
        {"socket", required_argument, NULL, 's'},
        {"backend", required_argument, NULL, 'b'},
        {"gpu-memory", required_argument, NULL, 'm'},
        {"route", required_argument, NULL, 'o'},
        {"buffer-quota", required_argument, NULL, 'q'},
        {"host-buffer-memory", required_argument, NULL, 'p'},
        {"threads", required_argument, NULL, 'j'},
        {"io-threads", required_argument, NULL, 'i'},
        {"data-root", required_argument, NULL, 'r'},
        {"table", required_argument, NULL, 't'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'v'},
        {0},
    };
    *options = (struct options){.socket = address_default()};
    options->data_roots = arena_alloc(&options->arena, (size_t)argc + 1, sizeof(const char *));
    options->tables = arena_alloc(&options->arena, (size_t)argc, sizeof *options->tables);
    if (!options->data_roots || !options->tables)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "no memory for the options");
    optind = 0; /* starts getopt_long() afresh */
    for (int word = 1, flag; (flag = getopt_long(argc, argv, "+:h", flags, NULL)) != -1;
         word = optind)
        TRY(apply(options, flag, argv[word], status));
    if (optind < argc)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "\"%s\" is no option; to serve a file, use --table NAME=FILE",
                           argv[optind]);
    /* Services start in /, which would open every file to every client. */
    char directory[PATH_MAX];
    if (options->data_root_count == 0 && realpath(".", directory) && strcmp(directory, "/") != 0)
        return add_data_root(options, directory, status);
    return STATUS_OK;
}

void options_free(struct options *options)
{
    arena_clear(&options->arena);
}
