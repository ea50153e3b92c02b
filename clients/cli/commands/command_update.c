/* The commands that write rows: update and delete. */
#include <inttypes.h>

#include "clients/cli/input/values.h"
#include "clients/cli/output/output.h"
#include "clients/cli/output/text.h"

static const char *const op_names[] = {"set", "add", "codes", NULL};

static json_t *write_json(const struct cli *cli)
{
    return json_pack("{sososb}", "table", output_text(cli->table), "version",
                     output_unsigned(cli->reply->write->version), "applied",
                     cli->reply->write->applied);
}

static enum status_code print_write(struct cli *cli, const char *verb, uint64_t given)
{
    const struct hotrow_write_result *result = cli->reply->write;
    const uint64_t ids = given - result->missing;
    char missing[48] = "";
    if (!result->applied)
        return output_summary(cli,
                              "changed nothing: %s has had that position (version %" PRIu64 ")",
                              cli->table, result->version);
    if (result->missing > 0)
        snprintf(missing, sizeof missing, ", %" PRIu64 " missing", result->missing);
    return output_summary(cli, "%s %" PRIu64 " id%s of %s%s (version %" PRIu64 ")", verb, ids,
                          text_plural(ids), cli->table, missing, result->version);
}

static enum status_code run_update(struct cli *cli)
{
    struct hotrow_update_args args = {.table = cli->table};
    if (!cli->line.values[OPTION_VALUES] && !cli->line.values[OPTION_TAGS] &&
        !cli->line.values[OPTION_ATTRIBUTES])
        return cli_refuse(cli, "update needs --values, --tags or --attributes");
    TRY(cli_choice(cli, OPTION_OP, op_names, &args.op));
    TRY(CLI_POSITION(cli, &args));
    TRY(cli_ids(cli, &args.ids));
    TRY(cli_generation(cli, &args.if_generation));
    TRY(cli_tensor(cli, OPTION_VALUES, NUMBERS_VECTORS, &args.values));
    TRY(cli_tensor(cli, OPTION_TAGS, NUMBERS_INTEGERS, &args.tags));
    TRY(cli_text(cli, OPTION_ATTRIBUTES, &args.attributes_json));
    TRY(cli_orient_vectors(cli, &args.values));
    TRY_CALL(cli, hotrow_update(cli->client, &args, &cli->reply));
    if (cli->json)
        return output_json(cli, output_set(write_json(cli), "missing",
                                           output_unsigned(cli->reply->write->missing)));
    return print_write(cli, "updated", args.ids.shape[0]);
}

static enum status_code run_delete(struct cli *cli)
{
    const int64_t no_id = 0;
    struct hotrow_delete_args args = {.table = cli->table,
                                      .ids = hotrow_vector(HOTROW_INT64, &no_id, 0)};
    TRY(CLI_POSITION(cli, &args));
    if (cli->line.operand_count > 1)
        TRY(cli_ids(cli, &args.ids));
    else if (!args.source)
        return cli_refuse(cli, "delete needs ids, or a position to move the table to");
    TRY(cli_generation(cli, &args.if_generation));
    TRY_CALL(cli, hotrow_delete(cli->client, &args, &cli->reply));
    if (cli->json)
        return output_json(cli, write_json(cli));
    return print_write(cli, "deleted", args.ids.shape[0]);
}

const struct cli_command command_update = {
    .name = "update",
    .usage = " TABLE IDS... --values VECTORS",
    .summary = "Set rows, their tags or their attributes, or add to rows",
    .examples = "  hotrow update items 7 --values 0.5,0.5,0,0\n"
                "  hotrow update items 7 8 --values '[[1, 0, 0, 0], [0, 1, 0, 0]]' --op add\n"
                "  hotrow update items 7 --values 1,0,0,0 --op add --source clicks --position 42\n"
                "  hotrow update items @ids.txt --values @vectors.csv\n"
                "  hotrow update items 7 8 --attributes '{\"price\": [19.5, null]}'\n",
    .options = OPTION_BIT(OPTION_ATTRIBUTES) | OPTIONS_FROM(OPTION_VALUES, OPTION_TAGS) |
               OPTIONS_POSITION | OPTIONS_FROM(OPTION_WORDS, OPTION_IF_GENERATION),
    .least_operands = 2,
    .most_operands = SIZE_MAX,
    .run = run_update,
};

const struct cli_command command_delete = {
    .name = "delete",
    .usage = " TABLE IDS...",
    .summary = "Delete rows",
    .examples = "  hotrow delete items 7 8\n"
                "  hotrow delete items --source clicks --position 42\n",
    .options = OPTIONS_POSITION | OPTIONS_FROM(OPTION_WORDS, OPTION_IF_GENERATION),
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .run = run_delete,
};
