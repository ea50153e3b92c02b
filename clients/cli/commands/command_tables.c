/* The commands that list, make, rename, save and remove whole tables. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "clients/cli/input/values.h"
#include "clients/cli/output/grid.h"
#include "clients/cli/output/output.h"
#include "clients/cli/output/progress.h"
#include "clients/cli/output/text.h"
#include "protocol/schema.h"

#define TABLE_OPTIONS                                                                              \
    (OPTIONS_FROM(OPTION_KEYS, OPTION_ATTRIBUTES) | OPTIONS_FROM(OPTION_ROW_TYPE, OPTION_REMOTE))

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
        snprintf(note, sizeof note, "remote, at most %" PRIu64 " here", table->host_rows);
    if (table->remote)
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
    if (table->position_count > 0) {
        snprintf(note, sizeof note, "%zu source%s", table->position_count,
                 text_plural(table->position_count));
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

static json_t *new_table_json(const struct cli *cli)
{
    const struct hotrow_write_result *result = cli->reply->write;
    return json_pack("{sososososo}", "table", output_text(cli->table), "version",
                     output_unsigned(result->version), "generation",
                     output_unsigned(result->generation), "rows", output_unsigned(result->rows),
                     "dim", output_unsigned(result->dim));
}

static const char *trial_note(const struct cli *cli)
{
    return cli->line.values[OPTION_TEMPORARY] ? "for this command only, " : "";
}

static enum status_code read_table_options(struct cli *cli, struct hotrow_table_options *options)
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

static enum status_code run_create(struct cli *cli)
{
    struct hotrow_create_args args = {.table = cli->table,
                                      .sparse = cli->line.values[OPTION_SPARSE] != NULL};
    TRY(cli_positive(cli, OPTION_DIM, &args.dim));
    TRY(cli_positive(cli, OPTION_ROWS, &args.rows));
    TRY(read_table_options(cli, &args.options));
    const bool sparse = args.sparse || args.options.string_keys;
    args.sparse &= !args.options.string_keys;
    const bool joins = args.options.remote && args.dim == 0 && args.rows == 0 && !sparse;
    if (!joins && (args.dim == 0 || sparse == (args.rows > 0)))
        return cli_refuse(cli,
                          "create needs --dim, and either --rows or --sparse, or --keys string");
    TRY_CALL(cli, hotrow_create(cli->client, &args, &cli->reply));
    if (cli->json)
        return output_json(cli, new_table_json(cli));
    return output_summary(cli, "%s%s %s (version %" PRIu64 ")", trial_note(cli),
                          args.options.remote ? "joined" : "created", cli->table,
                          cli->reply->write->version);
}

/* The daemon has a working directory of its own. It resolves links itself. */
static enum status_code make_absolute(struct cli *cli, const char **path)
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

static enum status_code print_tables(struct cli *cli, const char *verb)
{
    const struct hotrow_write_result *result = cli->reply->write;
    if (cli->json) {
        json_t *tables = json_object();
        for (size_t i = 0; i < result->table_count; i++) {
            const struct hotrow_table *table = result->tables[i];
            tables = output_set(tables, table->name,
                                json_pack("{sosososo}", "version", output_unsigned(table->version),
                                          "generation", output_unsigned(table->generation), "rows",
                                          output_unsigned(table->rows), "dim",
                                          output_unsigned(table->dim)));
        }
        json_t *all = json_pack("{so}", "tables", tables);
        if (cli->line.values[OPTION_MERGE])
            all = output_set(all, "applied", json_boolean(result->applied));
        return output_json(cli, result->skipped[0]
                                    ? output_set(all, "skipped", output_text(result->skipped))
                                    : all);
    }
    struct grid grid = {0};
    grid_titles(&grid, "<table|rows|dim");
    for (size_t i = 0; i < result->table_count; i++) {
        grid_left(&grid, result->tables[i]->name);
        grid_unsigned(&grid, result->tables[i]->rows);
        grid_unsigned(&grid, result->tables[i]->dim);
        grid_end_row(&grid);
    }
    TRY(grid_print(cli, &grid));
    return output_summary(cli, "%s%s %zu table%s%s%s", trial_note(cli), verb, result->table_count,
                          text_plural(result->table_count),
                          result->skipped[0] ? ", and skipped " : "", result->skipped);
}

static enum status_code print_merged(struct cli *cli, bool all)
{
    const struct hotrow_write_result *result = cli->reply->write;
    if (all)
        return print_tables(cli, result->applied ? "merged into" : "changed nothing in");
    if (cli->json)
        return output_json(
            cli, output_set(new_table_json(cli), "applied", json_boolean(result->applied)));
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
    TRY(make_absolute(cli, &args.path));
    if (args.ids_path)
        TRY(make_absolute(cli, &args.ids_path));
    TRY(read_table_options(cli, &args.options));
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
        return print_tables(cli, "loaded");
    if (cli->json)
        return output_json(cli, new_table_json(cli));
    return output_summary(cli,
                          "%sloaded %s: %" PRIu64 " row%s of dim %" PRIu64 " (version %" PRIu64 ")",
                          trial_note(cli), cli->table, result->rows, text_plural(result->rows),
                          result->dim, result->version);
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
    return print_tables(cli, "renamed");
}

static enum status_code run_snapshot(struct cli *cli)
{
    struct hotrow_snapshot_args args = {.table = cli->table,
                                        .path = cli->line.operands[1],
                                        .replace = cli->line.values[OPTION_REPLACE] != NULL};
    TRY(make_absolute(cli, &args.path));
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
