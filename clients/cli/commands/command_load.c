/* hotrow load: a table, all those of a checkpoint, or a delta. */
#include <inttypes.h>

#include "clients/cli/commands/tables.h"
#include "clients/cli/input/values.h"
#include "clients/cli/output/progress.h"
#include "clients/cli/output/text.h"

static enum status_code print_merged(struct cli *cli, bool all)
{
    const struct hotrow_write_result *result = cli->reply->write;
    if (all)
        return tables_print(cli, result->applied ? "merged into" : "changed nothing in");
    if (cli->json)
        return output_json(
            cli, output_set(tables_new_json(cli), "applied", json_boolean(result->applied)));
    if (!result->applied)
        return output_summary(cli,
                              "changed nothing: %s has had that position (version %" PRIu64 ")",
                              cli->table, result->version);
    return output_summary(cli, "merged into %s, which has %" PRIu64 " row%s (version %" PRIu64 ")",
                          cli->table, result->rows, text_plural(result->rows), result->version);
}

static enum status_code run_load(struct cli *cli)
{
    const char *const *values = cli->line.values;
    struct hotrow_load_args args = {.table = cli->table,
                                    .path = cli->line.operands[1],
                                    .packing = values[OPTION_PACKING],
                                    .decimal = values[OPTION_DECIMAL],
                                    .has_header_lines = values[OPTION_HEADER_LINES] != NULL,
                                    .all = values[OPTION_ALL] != NULL,
                                    .merge = values[OPTION_MERGE] != NULL,
                                    .replace = values[OPTION_REPLACE] != NULL};
#define SEND(option, sent, read) args.sent = values[option];
    CLI_FILE_TEXTS(SEND)
    TRY(cli_positive(cli, OPTION_IF_GENERATION, &args.if_generation));
    TRY(cli_positive(cli, OPTION_DIM, &args.dim));
    TRY(cli_integer(cli, OPTION_HEADER_LINES, &args.header_lines));
    TRY(CLI_POSITION(cli, &args));
    TRY(tables_make_absolute(cli, &args.path));
    if (args.ids_path)
        TRY(tables_make_absolute(cli, &args.ids_path));
    TRY(tables_read_options(cli, &args.options));
    uint64_t call;
    TRY_CALL(cli, hotrow_send_load(cli->client, &args, &call));
    if (cli_end_call(cli, progress_wait(cli, call)) != STATUS_OK) {
        if (cli->call_code == HOTROW_TIMED_OUT)
            status_set(&cli->status, STATUS_UNAVAILABLE,
                       "no reply to load within %" PRIu32 " ms; the daemon may still finish it",
                       cli->connection.timeout_ms);
        return STATUS_UNAVAILABLE;
    }
    const struct hotrow_write_result *result = cli->reply->write;
    if (args.merge)
        return print_merged(cli, args.all);
    if (args.all)
        return tables_print(cli, "loaded");
    if (cli->json)
        return output_json(cli, tables_new_json(cli));
    return output_summary(cli,
                          "%sloaded %s: %" PRIu64 " row%s of dim %" PRIu64 " (version %" PRIu64 ")",
                          tables_trial_note(cli), cli->table, result->rows,
                          text_plural(result->rows), result->dim, result->version);
}

const struct cli_command command_load = {
    .name = "load",
    .usage = " TABLE FILE",
    .summary = "Load a table from a file under one of the daemon's data roots",
    .examples = "  hotrow load items items.npy\n"
                "  hotrow load items model.safetensors --tensor items.weight --cache-rows 100000\n"
                "  hotrow load model checkpoint/ --all\n"
                "  hotrow load users users.csv --id-column user --skip-columns city\n"
                "  hotrow load items tonight.npy --replace\n"
                "  hotrow load items delta.safetensors --merge --source trainer --position 42\n",
    .options = OPTION_BIT(OPTION_DIM) | OPTIONS_FROM(OPTION_FORMAT, OPTION_REPLACE) |
               TABLE_OPTIONS | OPTIONS_POSITION | OPTION_BIT(OPTION_IF_GENERATION),
    .least_operands = 2,
    .most_operands = 2,
    .run = run_load,
};
