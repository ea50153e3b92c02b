#include "daemon/config/options.h"

#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/config/config.h"
#include "daemon/config/remote.h"

enum {
    FIRST_ROW = 256, /* what getopt_long() returns for the first setting */
    HELP_INDENT = 22,
    HELP_WIDTH = 80,
};

static void print_setting(FILE *stream, const struct setting *setting)
{
    size_t column =
        (size_t)fprintf(stream, "  --%s%s%s", setting->name, setting->placeholder ? " " : "",
                        setting->placeholder ? setting->placeholder : "");
    if (column >= HELP_INDENT)
        column = HELP_WIDTH;
    for (const char *word = setting->help; *word;) {
        const size_t length = strcspn(word, " ");
        if (column + 1 + length > HELP_WIDTH) {
            fputc('\n', stream);
            column = 0;
        }
        const int gap = column < HELP_INDENT ? HELP_INDENT - (int)column : 1;
        column += (size_t)fprintf(stream, "%*s%.*s", gap, "", (int)length, word);
        word += length + (word[length] == ' ');
    }
    fputc('\n', stream);
}

void options_print_help(FILE *stream)
{
    fputs("usage: hotrowd [OPTION]...\n"
          "Serves embedding lookup, prefetch, update and exact top-k on a Unix socket.\n\n",
          stream);
    for (const struct setting *setting = daemon_settings; setting->name; setting++)
        print_setting(stream, setting);
    fputs("\nExamples:\n"
          "  hotrowd --socket /tmp/hotrow.sock --table items=items.safetensors\n"
          "  hotrowd --backend cuda --gpu-memory 8G --data-root /srv/models\n"
          "  hotrowd --config /etc/hotrow/hotrow.conf --check\n\n"
          "SIGTERM or SIGINT stops it, once the requests in flight are answered.\n"
          "SIGHUP reloads the configured tables that have changed, as --reload does.\n",
          stream);
}

/* `first` is its first use, at which a repeatable flag drops the file's list. */
static enum status_code apply(const struct setting *setting, bool first, struct options *options,
                              struct status *status)
{
    const struct setting_value value = {.setting = setting,
                                        .text = optarg,
                                        .field = (char *)options + setting->offset,
                                        .arena = &options->arena};
    if (first && setting->repeatable)
        *(struct setting_list *)value.field = (struct setting_list){0};
    if (setting->read(&value, status) != STATUS_OK)
        return status_prefix(status, "--%s", setting->name);
    return STATUS_OK;
}

/* getopt_long() takes any unique start of a name, which a later flag could make ambiguous. */
static bool is_spelt_out(const char *word, const char *name)
{
    return strcspn(word, "=") == strlen("--") + strlen(name);
}

static enum status_code read_flags(int argc, char **argv, struct options *options,
                                   struct status *status)
{
    struct option flags[SETTINGS_MOST] = {0};
    bool seen[SETTINGS_MOST] = {0};
    for (int row = 0; daemon_settings[row].name; row++)
        flags[row] =
            (struct option){daemon_settings[row].name,
                            daemon_settings[row].placeholder ? required_argument : no_argument,
                            NULL, FIRST_ROW + row};
    optind = 0; /* restarts getopt_long() */
    for (int word = 1, flag; (flag = getopt_long(argc, argv, "+:h", flags, NULL)) != -1;
         word = optind) {
        if (flag == 'h') {
            options->help = true;
        } else if (flag < FIRST_ROW ||
                   !is_spelt_out(argv[word], daemon_settings[flag - FIRST_ROW].name)) {
            return status_fail(status, STATUS_BAD_REQUEST, "%s %s", argv[word],
                               flag == ':' ? "needs a value" : "is an unknown option");
        } else {
            const int row = flag - FIRST_ROW;
            TRY(apply(&daemon_settings[row], !seen[row], options, status));
            seen[row] = true;
            options->lines[row] = 0;
        }
    }
    if (optind < argc)
        return status_fail(status, STATUS_BAD_REQUEST,
                           "\"%s\" is no option; to serve a file, use --table NAME=FILE",
                           argv[optind]);
    return STATUS_OK;
}

/* Services start in /, which would open every file to every client. */
static enum status_code default_data_root(struct options *options, struct status *status)
{
    char directory[PATH_MAX];
    if (options->data_roots.count > 0 || !realpath(".", directory) || strcmp(directory, "/") == 0)
        return STATUS_OK;
    const struct setting_value value = {
        .text = setting_copy(directory, strlen(directory), &options->arena, status),
        .field = &options->data_roots,
        .arena = &options->arena};
    if (!value.text || setting_directories(&value, status) != STATUS_OK)
        return status_prefix(status, "the working directory");
    return STATUS_OK;
}

enum status_code options_parse(int argc, char **argv, struct options *options,
                               struct status *status)
{
    *options = settings_defaults();
    if (read_flags(argc, argv, options, status) != STATUS_OK) {
        const struct status cause = *status;
        return status_fail(status, cause.code, "%s (see hotrowd --help)", cause.message);
    }
    const char *config = options->config;
    const bool serves = !options->help && !options->version && !options->reload;
    if (config && serves) {
        options_free(options);
        *options = settings_defaults();
        TRY(config_read(config, options, status));
        TRY(read_flags(argc, argv, options, status));
    }
    options->argc = argc;
    options->argv = argv;
    options->access.shares_files = options->data_roots.count > 0;
    TRY(default_data_root(options, status));
    return serves ? remote_settings_check(options, status) : STATUS_OK;
}

void options_free(struct options *options)
{
    arena_clear(&options->arena);
}
