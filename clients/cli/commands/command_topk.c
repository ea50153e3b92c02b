/* The command that searches. */
#include <inttypes.h>
#include <string.h>

#include "clients/cli/input/values.h"
#include "clients/cli/input/words.h"
#include "clients/cli/output/grid.h"
#include "clients/cli/output/output.h"
#include "clients/cli/output/text.h"

#define DEFAULT_K 10

static const char *const metric_names[] = {"dot", "cosine", "l2", NULL};

static enum status_code check_needs(struct cli *cli, enum cli_option option, enum cli_option needed)
{
    if (cli->line.values[option] && !cli->line.values[needed])
        return cli_refuse(cli, "%s needs %s", cli_options[option].name, cli_options[needed].name);
    return STATUS_OK;
}

static enum status_code read_lists(struct cli *cli, enum cli_option ids, enum cli_option offsets,
                                   struct hotrow_id_lists *lists)
{
    TRY(check_needs(cli, offsets, ids));
    TRY(cli_option_ids(cli, ids, cli->table, &lists->ids));
    return cli_tensor(cli, offsets, NUMBERS_INTEGERS, &lists->offsets);
}

static enum status_code read_limits(struct cli *cli, struct hotrow_topk_args *args)
{
    TRY(read_lists(cli, OPTION_EXCLUDE, OPTION_EXCLUDE_OFFSETS, &args->exclude));
    TRY(read_lists(cli, OPTION_CANDIDATES, OPTION_CANDIDATES_OFFSETS, &args->candidates));
    TRY(cli_mask(cli, OPTION_FILTER_ALL, &args->filter.all));
    TRY(cli_mask(cli, OPTION_FILTER_ANY, &args->filter.any));
    TRY(cli_mask(cli, OPTION_FILTER_NONE, &args->filter.none));
    TRY(cli_text(cli, OPTION_WHERE, &args->where));
    args->has_threshold = cli->line.values[OPTION_THRESHOLD] != NULL;
    return cli_real(cli, OPTION_THRESHOLD, &args->threshold);
}

/* The arguments point at `boost` and `group`, if they use them. */
static enum status_code read_ranking(struct cli *cli, struct hotrow_topk_args *args,
                                     struct hotrow_boost *boost, struct hotrow_group *group)
{
    *boost = (struct hotrow_boost){.attribute = cli->line.values[OPTION_BOOST], .weight = 1};
    *group = (struct hotrow_group){.attribute = cli->line.values[OPTION_GROUP], .limit = 1};
    args->boost = boost->attribute ? boost : NULL;
    args->group = group->attribute ? group : NULL;
    TRY(check_needs(cli, OPTION_BOOST_WEIGHT, OPTION_BOOST));
    TRY(check_needs(cli, OPTION_GROUP_LIMIT, OPTION_GROUP));
    TRY(cli_decimal(cli, OPTION_BOOST_WEIGHT, &boost->weight));
    return cli_integer(cli, OPTION_GROUP_LIMIT, &group->limit);
}

static uint64_t count_of(const struct hotrow_topk_result *result, uint64_t query)
{
    return (uint64_t)((const int32_t *)result->counts.data)[query];
}

static json_t *query_json(const struct cli *cli, uint64_t query)
{
    const struct hotrow_topk_result *result = cli->reply->topk;
    const uint64_t first = query * result->ids.shape[1];
    const uint64_t count = count_of(result, query);
    json_t *object = json_pack("{soso}", "ids", output_elements(&result->ids, first, count),
                               "scores", output_elements(&result->scores, first, count));
    if (!cli->words)
        return object;
    json_t *words = json_array();
    for (uint64_t i = 0; i < count; i++)
        words = output_append(words, output_text(words_at(cli, first + i)));
    return output_set(object, result->names ? "names" : "words", words);
}

static enum status_code print_ranks(struct cli *cli, enum hotrow_metric metric)
{
    const struct hotrow_topk_result *result = cli->reply->topk;
    const uint64_t queries = result->ids.shape[0];
    uint64_t found = 0;
    struct grid grid = {0};
    const char *titles = result->names ? "query|rank|score|<key"
                         : cli->words  ? "query|rank|id|score|<word"
                                       : "query|rank|id|score";
    grid_titles(&grid, titles + (queries > 1 ? 0 : strlen("query|")));
    for (uint64_t query = 0; query < queries; query++) {
        for (uint64_t rank = 0; rank < count_of(result, query); rank++, found++) {
            const uint64_t index = query * result->ids.shape[1] + rank;
            if (queries > 1)
                grid_unsigned(&grid, query);
            grid_unsigned(&grid, rank + 1);
            if (!result->names)
                grid_right(&grid, "%" PRId64, ((const int64_t *)result->ids.data)[index]);
            grid_right(&grid, "%.6g", hotrow_tensor_value(&result->scores, index));
            if (cli->words)
                grid_left(&grid, words_at(cli, index));
            grid_end_row(&grid);
        }
    }
    TRY(grid_print(cli, &grid));
    return output_summary(cli, "%" PRIu64 " result%s by %s from %s (version %" PRIu64 ")", found,
                          text_plural(found), metric_names[metric], cli->table, result->version);
}

static enum status_code name_results(struct cli *cli)
{
    const struct hotrow_topk_result *result = cli->reply->topk;
    const struct hotrow_tensor keys =
        hotrow_strings(result->names, result->ids.shape[0] * result->ids.shape[1]);
    return words_name(cli, result->names ? &keys : &result->ids);
}

static enum status_code run_topk(struct cli *cli)
{
    const char *const *values = cli->line.values;
    struct hotrow_topk_args args = {
        .table = cli->table, .k = DEFAULT_K, .query_table = values[OPTION_QUERY_TABLE]};
    if (!values[OPTION_QUERY] == !values[OPTION_LIKE])
        return cli_refuse(cli, "topk needs either --query or --like");
    TRY(cli_device(cli, &args.device, &args.has_device));
    TRY(cli_integer(cli, OPTION_K, &args.k));
    TRY(cli_choice(cli, OPTION_METRIC, metric_names, &args.metric));
    TRY(cli_tensor(cli, OPTION_QUERY, NUMBERS_QUERIES, &args.queries));
    TRY(cli_option_ids(cli, OPTION_LIKE, args.query_table ? args.query_table : cli->table,
                       &args.query_ids));
    TRY(cli_tensor(cli, OPTION_QUERY_OFFSETS, NUMBERS_INTEGERS, &args.query_offsets));
    TRY(read_limits(cli, &args));
    struct hotrow_boost boost;
    struct hotrow_group group;
    TRY(read_ranking(cli, &args, &boost, &group));
    TRY(cli_generation(cli, &args.if_generation));
    TRY(cli_orient_vectors(cli, &args.queries));
    TRY_CALL(cli, hotrow_topk(cli->client, &args, &cli->reply));
    TRY(name_results(cli));
    if (!cli->json)
        return print_ranks(cli, args.metric);
    const struct hotrow_topk_result *result = cli->reply->topk;
    json_t *object =
        json_pack("{sososs}", "table", output_text(cli->table), "version",
                  output_unsigned(result->version), "metric", metric_names[args.metric]);
    return output_json_list(cli, object, "results", result->ids.shape[0], query_json);
}

const struct cli_command command_topk = {
    .name = "topk",
    .usage = " TABLE (--query VECTORS | --like IDS)",
    .summary = "Find the best rows for each query, exactly",
    .examples = "  hotrow topk items --query 0.5,0.5,0,0 -k 5\n"
                "  hotrow topk items --like 7 --exclude 7 --metric cosine\n"
                "  hotrow topk shop --like 7 --where '{\"price\": {\"$lt\": 35}}' --group brand\n"
                "  hotrow topk glove --like king\n"
                "  hotrow topk items --query @queries.tsv --candidates @in_stock.txt --json\n",
    .options = OPTIONS_FROM(OPTION_QUERY, OPTION_DEVICE),
    .least_operands = 1,
    .most_operands = 1,
    .run = run_topk,
};
