/* The commands that read rows: lookup and prefetch. */
#include <inttypes.h>
#include <stdio.h>

#include "clients/cli/input/values.h"
#include "clients/cli/input/words.h"
#include "clients/cli/output/grid.h"
#include "clients/cli/output/output.h"
#include "clients/cli/output/text.h"

#define SHORT_ROW_VALUES 8

/* Each is indexed by its enum. */
static const char *const pool_names[] = {"", "sum", "mean", "max", NULL};
static const char *const bounds_names[] = {"error", "warn", "ignore", NULL};
static const char *const output_dtype_names[] = {"float32", "float16", "bfloat16", NULL};

static enum status_code read_feature(struct cli *cli, struct hotrow_feature *feature,
                                     enum hotrow_bounds *bounds)
{
    feature->table = cli->table;
    TRY(cli_choice(cli, OPTION_BOUNDS, bounds_names, bounds));
    TRY(cli_ids(cli, &feature->ids));
    return cli_generation(cli, &feature->if_generation);
}

static enum status_code read_bags(struct cli *cli, struct hotrow_feature *feature)
{
    TRY(cli_choice(cli, OPTION_POOL, pool_names, &feature->pool));
    TRY(cli_tensor(cli, OPTION_OFFSETS, NUMBERS_INTEGERS, &feature->offsets));
    TRY(cli_tensor(cli, OPTION_LENGTHS, NUMBERS_INTEGERS, &feature->lengths));
    TRY(cli_tensor(cli, OPTION_WEIGHTS, NUMBERS_REALS, &feature->weights));
    const bool has_bags = feature->offsets.rank || feature->lengths.rank;
    if (feature->pool == HOTROW_POOL_NONE && (has_bags || feature->weights.rank))
        return cli_refuse(cli, "--offsets, --lengths and --weights need --pool");
    if (feature->pool != HOTROW_POOL_NONE && !has_bags)
        feature->lengths = hotrow_vector(HOTROW_UINT64, &feature->ids.shape[0], 1);
    return STATUS_OK;
}

static json_t *row_json(const struct cli *cli, uint64_t row)
{
    const struct hotrow_tensor *output = &cli->reply->lookup->outputs[0];
    return output_elements(output, row * output->shape[1], output->shape[1]);
}

static enum status_code print_json(struct cli *cli, enum hotrow_dtype dtype)
{
    const struct hotrow_lookup_result *result = cli->reply->lookup;
    json_t *object = json_pack(
        "{sososssososo}", "table", output_text(cli->table), "version",
        output_unsigned(result->versions[0]), "dtype", output_dtype_names[dtype], "dim",
        output_unsigned(result->outputs[0].shape[1]), "invalid",
        output_unsigned(result->invalid[0]), "missing", output_unsigned(result->missing[0]));
    return output_json_list(cli, object, "rows", result->outputs[0].shape[0], row_json);
}

static void add_values(struct grid *grid, const struct hotrow_tensor *output, uint64_t row,
                       bool full)
{
    const uint64_t dim = output->shape[1];
    for (uint64_t i = 0; i < dim && (full || i < SHORT_ROW_VALUES); i++) {
        const double value = hotrow_tensor_value(output, row * dim + i);
        if (full)
            grid_right(grid, "%s", text_float((float)value).text);
        else
            grid_right(grid, "%.4g", value);
    }
    if (!full && dim > SHORT_ROW_VALUES)
        grid_left(grid, "...");
    grid_end_row(grid);
}

static enum status_code print_rows(struct cli *cli, const struct hotrow_feature *feature)
{
    const struct hotrow_lookup_result *result = cli->reply->lookup;
    const struct hotrow_tensor *output = &result->outputs[0];
    const uint64_t rows = output->shape[0];
    const bool pooled = feature->pool != HOTROW_POOL_NONE;
    struct grid grid = {0};
    if (!pooled)
        TRY(words_name(cli, &feature->ids));
    for (uint64_t row = 0; row < rows; row++) {
        if (pooled)
            grid_right(&grid, "bag %" PRIu64 ":", row);
        else if (cli->words)
            grid_right(&grid, "%s:", words_at(cli, row));
        else
            grid_right(&grid, "%" PRId64 ":", ((const int64_t *)feature->ids.data)[row]);
        add_values(&grid, output, row, cli->line.values[OPTION_FULL] != NULL);
    }
    TRY(grid_print(cli, &grid));
    char faults[80] = "";
    if (result->invalid[0] || result->missing[0])
        snprintf(faults, sizeof faults, "; ids: %" PRIu64 " invalid, %" PRIu64 " missing",
                 result->invalid[0], result->missing[0]);
    return output_summary(cli,
                          "%" PRIu64 " %s%s of dim %" PRIu64 " from %s (version %" PRIu64 "%s)",
                          rows, pooled ? "bag" : "row", text_plural(rows), output->shape[1],
                          cli->table, result->versions[0], faults);
}

static enum status_code run_lookup(struct cli *cli)
{
    struct hotrow_feature feature = {0};
    struct hotrow_lookup_args args = {.features = &feature, .feature_count = 1};
    TRY(cli_choice(cli, OPTION_DTYPE, output_dtype_names, &args.dtype));
    TRY(cli_device(cli, &args.device, &args.has_device));
    TRY(read_feature(cli, &feature, &args.bounds));
    TRY(read_bags(cli, &feature));
    TRY_CALL(cli, hotrow_lookup(cli->client, &args, &cli->reply));
    const struct hotrow_lookup_result *result = cli->reply->lookup;
    if (result->feature_count != 1 ||
        (feature.pool == HOTROW_POOL_NONE && result->outputs[0].shape[0] != feature.ids.shape[0])) {
        cli->call_code = HOTROW_BAD_REPLY;
        return status_fail(&cli->status, STATUS_UNAVAILABLE, "the reply does not match the ids");
    }
    return cli->json ? print_json(cli, args.dtype) : print_rows(cli, &feature);
}

static enum status_code run_prefetch(struct cli *cli)
{
    struct hotrow_feature feature = {0};
    /* A ticket would end with this connection. */
    struct hotrow_prefetch_args args = {
        .features = &feature, .feature_count = 1, .warm_only = true};
    TRY(cli_device(cli, &args.device, &args.has_device));
    TRY(read_feature(cli, &feature, &args.bounds));
    TRY_CALL(cli, hotrow_prefetch(cli->client, &args, &cli->reply));
    const struct hotrow_prefetch_result *result = cli->reply->prefetch;
    if (cli->json)
        return output_json(cli, json_pack("{sososo}", "table", output_text(cli->table), "unique",
                                          output_unsigned(result->unique), "fetched",
                                          output_unsigned(result->fetched)));
    return output_summary(
        cli, "prefetched %" PRIu64 " distinct row%s of %s (%" PRIu64 " fetched from the host tier)",
        result->unique, text_plural(result->unique), cli->table, result->fetched);
}

const struct cli_command command_lookup = {
    .name = "lookup",
    .usage = " TABLE IDS...",
    .summary = "Print rows, or pooled bags of them",
    .examples = "  hotrow lookup items 3 14 15\n"
                "  hotrow lookup items 3,14,15,92 --lengths 3,1 --pool mean\n"
                "  hotrow lookup items @ids.txt --json\n",
    .options = OPTIONS_FROM(OPTION_POOL, OPTION_FULL) | OPTIONS_FROM(OPTION_WORDS, OPTION_DEVICE),
    .least_operands = 2,
    .most_operands = SIZE_MAX,
    .run = run_lookup,
};

const struct cli_command command_prefetch = {
    .name = "prefetch",
    .usage = " TABLE IDS...",
    .summary = "Warm the GPU cache with rows",
    .examples = "  hotrow prefetch items 3 14 15\n"
                "  seq 0 999 | hotrow prefetch items -\n",
    .options = OPTION_BIT(OPTION_BOUNDS) | OPTIONS_FROM(OPTION_WORDS, OPTION_DEVICE),
    .least_operands = 2,
    .most_operands = SIZE_MAX,
    .run = run_prefetch,
};
