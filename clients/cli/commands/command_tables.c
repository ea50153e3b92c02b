/* The commands that list, make, rename, save and remove whole tables. */
#include <inttypes.h>

#include "clients/cli/commands/tables.h"
#include "clients/cli/input/values.h"
#include "clients/cli/output/grid.h"
#include "clients/cli/output/output.h"
#include "clients/cli/output/text.h"
#include "protocol/marks.h"
#include "protocol/schema.h"

static json_t *schema_json(const char *text)
{
    struct schema schema;
    json_t *types = json_object();
    schema_parse(text, &schema, &(struct status){0});
    for (uint32_t i = 0; i < schema.count; i++)
        types = output_set(types, schema.items[i].name,
                           output_text(attribute_type_names[schema.items[i].type]));
    return types;
}

static json_t *positions_json(const struct hotrow_table *table)
{
    json_t *positions = json_object();
    for (size_t i = 0; i < table->position_count; i++)
        positions = output_set(positions, table->positions[i]->source,
                               output_unsigned(table->positions[i]->position));
    return positions;
}

static json_t *table_json(const struct hotrow_table *table)
{
    json_t *object = json_pack(
        "{sosososososososososbsbso}", "rows", output_unsigned(table->rows), "dim",
        output_unsigned(table->dim), "keys", output_text(table->keys), "row_type",
        output_text(table->row_type), "placement", output_text(table->placement), "policy",
        table->policy[0] ? output_text(table->policy) : json_null(), "cache_rows",
        table->policy[0] ? output_unsigned(table->cache_rows) : json_null(), "version",
        output_unsigned(table->version), "generation", output_unsigned(table->generation), "labels",
        table->labels, "remote", table->remote, "host_rows",
        table->host_rows ? output_unsigned(table->host_rows) : json_null());
    if (table->ttl_s > 0)
        object = output_set(object, "ttl_s", output_unsigned(table->ttl_s));
    if (table->max_rows > 0)
        object = output_set(object, "max_rows", output_unsigned(table->max_rows));
    object = output_set(object, "search_copy", output_text(table->search_copy));
    object = output_set(object, "search_copy_rows", output_unsigned(table->search_copy_rows));
    object = output_set(object, "search_copy_bytes", output_unsigned(table->search_copy_bytes));
    object = output_set(object, "positions", positions_json(table));
    return output_set(object, "attributes", schema_json(table->attributes));
}

static void add_table_row(struct grid *grid, const struct hotrow_table *table)
{
    grid_left(grid, table->name);
    grid_unsigned(grid, table->rows);
    grid_unsigned(grid, table->dim);
    grid_left(grid, table->keys);
    grid_left(grid, table->row_type);
    grid_left(grid, table->placement);
    if (table->policy[0])
        grid_unsigned(grid, table->cache_rows);
    else
        grid_right(grid, "-");
    grid_unsigned(grid, table->version);
    grid_unsigned(grid, table->generation);
    char note[64] = "remote";
    if (table->host_rows > 0)
        snprintf(note, sizeof note,
                 table->remote ? "remote, at most %" PRIu64 " here"
                               : "on disk, at most %" PRIu64 " in memory",
                 table->host_rows);
    if (table->remote || table->host_rows > 0)
        grid_left(grid, note);
    if (table->ttl_s > 0) {
        snprintf(note, sizeof note, "rows last %" PRIu64 " s", table->ttl_s);
        grid_left(grid, note);
    }
    if (table->max_rows > 0) {
        snprintf(note, sizeof note, "at most %" PRIu64 " rows", table->max_rows);
        grid_left(grid, note);
    }
    if (table->search_copy_bytes > 0) {
        snprintf(note, sizeof note, "%s search copy of %s", table->search_copy,
                 text_bytes(table->search_copy_bytes).text);
        grid_left(grid, note);
    }
    size_t sources = 0;
    for (size_t i = 0; i < table->position_count; i++)
        sources += !source_is_mark(table->positions[i]->source);
    if (sources > 0) {
        snprintf(note, sizeof note, "%zu source%s", sources, text_plural(sources));
        grid_left(grid, note);
    }
    if (table->attributes[0])
        grid_left(grid, table->attributes);
    grid_end_row(grid);
}

static enum status_code run_tables(struct cli *cli)
{
    TRY_CALL(cli, hotrow_tables(cli->client, &cli->reply));
    const struct hotrow_tables_result *result = cli->reply->tables;
    if (cli->json) {
        json_t *tables = json_object();
        for (size_t i = 0; i < result->table_count; i++)
            tables = output_set(tables, result->tables[i]->name, table_json(result->tables[i]));
        return output_json(cli, json_pack("{so}", "tables", tables));
    }
    struct grid grid = {0};
    if (result->table_count > 0)
        grid_titles(&grid,
                    "<table|rows|dim|<keys|<row type|<placement|cache rows|version|generation");
    for (size_t i = 0; i < result->table_count; i++)
        add_table_row(&grid, result->tables[i]);
    TRY(grid_print(cli, &grid));
    return output_summary(cli, "listed %zu table%s", result->table_count,
                          text_plural(result->table_count));
}

static enum status_code run_create(struct cli *cli)
{
    struct hotrow_create_args args = {.table = cli->table,
                                      .sparse = cli->line.values[OPTION_SPARSE] != NULL};
    TRY(cli_positive(cli, OPTION_DIM, &args.dim));
    TRY(cli_positive(cli, OPTION_ROWS, &args.rows));
    TRY(tables_read_options(cli, &args.options));
    const bool sparse = args.sparse || args.options.string_keys;
    args.sparse &= !args.options.string_keys;
    const bool joins = args.options.remote && args.dim == 0 && args.rows == 0 && !sparse;
    if (!joins && (args.dim == 0 || sparse == (args.rows > 0)))
        return cli_refuse(cli,
                          "create needs --dim, and either --rows or --sparse, or --keys string");
    TRY_CALL(cli, hotrow_create(cli->client, &args, &cli->reply));
    if (cli->json)
        return output_json(cli, tables_new_json(cli));
    return output_summary(cli, "%s%s %s (version %" PRIu64 ")", tables_trial_note(cli),
                          args.options.remote ? "joined" : "created", cli->table,
                          cli->reply->write->version);
}

static enum status_code run_drop(struct cli *cli)
{
    struct hotrow_drop_args args = {.table = cli->table};
    TRY(cli_positive(cli, OPTION_IF_GENERATION, &args.if_generation));
    TRY_CALL(cli, hotrow_drop(cli->client, &args, NULL));
    if (cli->json)
        return output_json(cli, json_pack("{so}", "table", output_text(cli->table)));
    return output_summary(cli, "dropped %s", cli->table);
}

static enum status_code run_rename(struct cli *cli)
{
    char **names = cli->line.operands;
    const size_t count = cli->line.operand_count / 2;
    if (cli->line.operand_count % 2)
        return cli_refuse(cli, "\"%s\" has no new name: rename takes pairs, FROM TO",
                          names[2 * count]);
    struct hotrow_renaming *tables = arena_alloc(&cli->arena, count, sizeof *tables);
    if (!tables)
        return cli_no_memory(cli);
    for (size_t i = 0; i < count; i++)
        tables[i] = (struct hotrow_renaming){.from = names[2 * i], .to = names[2 * i + 1]};
    const struct hotrow_rename_args args = {.tables = tables,
                                            .table_count = count,
                                            .replace = cli->line.values[OPTION_REPLACE] != NULL};
    TRY_CALL(cli, hotrow_rename(cli->client, &args, &cli->reply));
    return tables_print(cli, "renamed");
}

static enum status_code run_snapshot(struct cli *cli)
{
    struct hotrow_snapshot_args args = {.table = cli->table,
                                        .path = cli->line.operands[1],
                                        .replace = cli->line.values[OPTION_REPLACE] != NULL};
    TRY(tables_make_absolute(cli, &args.path));
    TRY(cli_positive(cli, OPTION_IF_GENERATION, &args.if_generation));
    TRY_CALL(cli, hotrow_snapshot(cli->client, &args, &cli->reply));
    const uint64_t version = cli->reply->write->version;
    if (cli->json)
        return output_json(cli,
                           json_pack("{sososo}", "table", output_text(cli->table), "path",
                                     output_text(args.path), "version", output_unsigned(version)));
    return output_summary(cli, "wrote %s (version %" PRIu64 ") to %s", cli->table, version,
                          cli->line.operands[1]);
}

const struct cli_command command_tables = {
    .name = "tables",
    .usage = "",
    .summary = "List the tables",
    .examples = "  hotrow tables\n"
                "  hotrow tables --json\n",
    .run = run_tables,
};

const struct cli_command command_create = {
    .name = "create",
    .usage = " TABLE --dim N (--rows N | --sparse | --keys string)",
    .summary = "Make a table of zeros, or an empty sparse one, or join a remote one",
    .examples =
        "  hotrow create items --dim 4 --rows 1000\n"
        "  hotrow create users --dim 64 --sparse --row-type float16\n"
        "  hotrow create products --dim 64 --keys string --attributes price:float,brand:string\n"
        "  hotrow create ads --remote --host-rows 1000000\n",
    .options = OPTIONS_FROM(OPTION_DIM, OPTION_SPARSE) | TABLE_OPTIONS,
    .least_operands = 1,
    .most_operands = 1,
    .run = run_create,
};

const struct cli_command command_drop = {
    .name = "drop",
    .usage = " TABLE",
    .summary = "Remove a table",
    .examples = "  hotrow drop items\n",
    .options = OPTION_BIT(OPTION_IF_GENERATION),
    .least_operands = 1,
    .most_operands = 1,
    .run = run_drop,
};

const struct cli_command command_rename = {
    .name = "rename",
    .usage = " FROM TO [FROM TO]...",
    .summary = "Give tables new names, all at once or none",
    .examples = "  hotrow rename items old-items\n"
                "  hotrow rename next/users users next/items items --replace\n",
    .options = OPTION_BIT(OPTION_REPLACE),
    .least_operands = 2,
    .most_operands = SIZE_MAX,
    .run = run_rename,
};

const struct cli_command command_snapshot = {
    .name = "snapshot",
    .usage = " TABLE FILE",
    .summary = "Write a table to a safetensors file under a data root",
    .examples = "  hotrow snapshot items items.safetensors\n"
                "  hotrow snapshot items latest.safetensors --replace\n",
    .options = OPTION_BIT(OPTION_REPLACE) | OPTION_BIT(OPTION_IF_GENERATION),
    .least_operands = 2,
    .most_operands = 2,
    .run = run_snapshot,
};
