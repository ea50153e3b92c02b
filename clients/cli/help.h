/* The list of commands, and what --help prints about them. */
#ifndef HOTROW_CLI_HELP_H
#define HOTROW_CLI_HELP_H

#include "clients/cli/cli.h"

/* NULL if there is none of that name. */
const struct cli_command *help_find_command(const char *name);
/* The overview, if `command` is NULL. */
void help_print(const struct cli_command *command);

#endif
