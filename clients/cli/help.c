#include "clients/cli/help.h"

#include <stdio.h>
#include <string.h>

static const struct cli_command *const commands[] = {
    &command_tables,   &command_create,  &command_load,      &command_drop,        &command_rename,
    &command_snapshot, &command_lookup,  &command_prefetch,  &command_update,      &command_delete,
    &command_get,      &command_scan,    &command_topk,      &command_stats,       &command_top,
    &command_bench,    &command_publish, &command_unpublish, &command_accept_loss, NULL,
};

const struct cli_command *help_find_command(const char *name)
{
    const struct cli_command *const *command = commands;
    while (*command && strcmp((*command)->name, name) != 0)
        command++;
    return *command;
}

static void print_options(option_set options)
{
    puts("\nOptions:");
    for (enum cli_option option = 0; option < OPTION_COUNT; option++) {
        const struct cli_option_info *info = &cli_options[option];
        if (options & OPTION_BIT(option))
            printf("  %s %-*s %s\n", info->name, 25 - (int)strlen(info->name),
                   info->value ? info->value : "", info->help);
    }
}

static void print_overview(void)
{
    puts("Usage: hotrow [OPTIONS] COMMAND ...\n\n"
         "Look up, update and search the embedding tables that hotrowd serves.\n\n"
         "Commands:");
    for (const struct cli_command *const *command = commands; *command; command++)
        printf("  %-11s %s\n", (*command)->name, (*command)->summary);
    print_options(OPTIONS_COMMON);
    puts("\nExamples:\n"
         "  hotrow load items items.safetensors\n"
         "  hotrow lookup items 3 14 15\n"
         "  hotrow topk --help\n\n"
         "Exit status: 0 done, 1 refused by the daemon, 2 wrong usage or input, 3 no answer.");
}

void help_print(const struct cli_command *command)
{
    if (!command) {
        print_overview();
        return;
    }
    printf("Usage: hotrow %s%s [OPTIONS]\n\n%s.\n", command->name, command->usage,
           command->summary);
    print_options((command->options | OPTIONS_COMMON) & ~OPTION_BIT(OPTION_VERSION));
    if (strstr(command->usage, "IDS"))
        puts("\nGive ids, lists and vectors in place, as @FILE, or as - for standard input.");
    if (command->notes)
        printf("\n%s", command->notes);
    printf("\nExamples:\n%s", command->examples);
}
