#include "clients/cli/commands/tables.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "clients/cli/input/values.h"
#include "clients/cli/output/grid.h"
#include "clients/cli/output/text.h"

json_t *tables_new_json(const struct cli *cli)
{
    const struct hotrow_write_result *result = cli->reply->write;
    return json_pack("{sososososo}", "table", output_text(cli->table), "version",
                     output_unsigned(result->version), "generation",
                     output_unsigned(result->generation), "rows", output_unsigned(result->rows),
                     "dim", output_unsigned(result->dim));
}

const char *tables_trial_note(const struct cli *cli)
{
    return cli->line.values[OPTION_TEMPORARY] ? "for this command only, " : "";
}

enum status_code tables_read_options(struct cli *cli, struct hotrow_table_options *options)
{
    const char *store = cli->line.values[OPTION_REMOTE];
    unsigned keys = 0;
    TRY(cli_choice(cli, OPTION_KEYS, (const char *const[]){"", "string", NULL}, &keys));
    options->string_keys = keys == 1;
    TRY(cli_table_options(cli, options));
    options->attributes = cli->line.values[OPTION_ATTRIBUTES];
    options->temporary = cli->line.values[OPTION_TEMPORARY] != NULL;
    options->remote = store != NULL;
    if (store && *store)
        return cli_refuse(cli,
                          "this takes --remote without a URL: it uses the daemon's own --remote");
    return cli_positive(cli, OPTION_HOST_ROWS, &options->host_rows);
}

enum status_code tables_make_absolute(struct cli *cli, const char **path)
{
    char folder[PATH_MAX];
    if (**path == '/')
        return STATUS_OK;
    if (!getcwd(folder, sizeof folder))
        return cli_refuse(cli, "cannot tell the working directory: %s", strerror(errno));
    char *joined = arena_alloc(&cli->arena, strlen(folder) + strlen(*path) + 2, 1);
    if (!joined)
        return cli_no_memory(cli);
    stpcpy(stpcpy(stpcpy(joined, folder), folder[1] ? "/" : ""), *path);
    *path = joined;
    return STATUS_OK;
}

static json_t *several_json(const struct hotrow_write_result *result, bool merged)
{
    json_t *tables = json_object();
    for (size_t i = 0; i < result->table_count; i++) {
        const struct hotrow_table *table = result->tables[i];
        json_t *one = json_pack("{sosososo}", "version", output_unsigned(table->version),
                                "generation", output_unsigned(table->generation), "rows",
                                output_unsigned(table->rows), "dim", output_unsigned(table->dim));
        tables =
            output_set(tables, table->name,
                       merged ? output_set(one, "applied", json_boolean(table->applied)) : one);
    }
    json_t *all = json_pack("{so}", "tables", tables);
    if (merged)
        all = output_set(all, "applied", json_boolean(result->applied));
    return result->skipped[0] ? output_set(all, "skipped", output_text(result->skipped)) : all;
}

enum status_code tables_print(struct cli *cli, const char *verb)
{
    const struct hotrow_write_result *result = cli->reply->write;
    if (cli->json)
        return output_json(cli, several_json(result, cli->line.values[OPTION_MERGE] != NULL));
    struct grid grid = {0};
    size_t changed = 0;
    grid_titles(&grid, "<table|rows|dim");
    for (size_t i = 0; i < result->table_count; i++) {
        const struct hotrow_table *table = result->tables[i];
        grid_left(&grid, table->name);
        grid_unsigned(&grid, table->rows);
        grid_unsigned(&grid, table->dim);
        if (!table->applied)
            grid_left(&grid, "has had that position");
        grid_end_row(&grid);
        changed += table->applied;
    }
    TRY(grid_print(cli, &grid));
    char share[32] = "";
    if (changed > 0 && changed < result->table_count)
        snprintf(share, sizeof share, "%zu of ", changed);
    return output_summary(cli, "%s%s %s%zu table%s%s%s", tables_trial_note(cli), verb, share,
                          result->table_count, text_plural(result->table_count),
                          result->skipped[0] ? ", and skipped " : "", result->skipped);
}
