/* What the commands that make, load, rename and save whole tables share. */
#ifndef HOTROW_CLI_COMMANDS_TABLES_H
#define HOTROW_CLI_COMMANDS_TABLES_H

#include "clients/cli/output/output.h"

#define TABLE_OPTIONS                                                                              \
    (OPTIONS_FROM(OPTION_KEYS, OPTION_ATTRIBUTES) | OPTIONS_FROM(OPTION_ROW_TYPE, OPTION_REMOTE))

enum status_code tables_read_options(struct cli *cli, struct hotrow_table_options *options);
/* The daemon has a working directory of its own. It resolves links itself. */
enum status_code tables_make_absolute(struct cli *cli, const char **path);

/* Starts the summary of a command with --temporary. */
const char *tables_trial_note(const struct cli *cli);
/* These two are about the reply: its one table, or its several. */
json_t *tables_new_json(const struct cli *cli);
enum status_code tables_print(struct cli *cli, const char *verb);

#endif
