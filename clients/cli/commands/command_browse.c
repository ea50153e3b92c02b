/* The commands that ask what a table holds: get and scan. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "clients/cli/input/values.h"
#include "clients/cli/input/words.h"
#include "clients/cli/output/grid.h"
#include "clients/cli/output/output.h"
#include "clients/cli/output/text.h"

#define PAGE_IDS 1000

static uint64_t tags_of(const struct hotrow_get_result *result, uint64_t index)
{
    return ((const uint64_t *)result->tags.data)[index];
}

static json_t *element_json(const struct hotrow_tensor *values, uint64_t at)
{
    const char *const *strings = values->data;
    if (values->dtype == HOTROW_STRING)
        return strings[at] ? output_text(strings[at]) : json_null();
    return values->dtype == HOTROW_INT64 ? json_integer(((const int64_t *)values->data)[at])
                                         : output_real(hotrow_tensor_value(values, at));
}

static json_t *attribute_json(const struct hotrow_attribute *attribute, uint64_t index)
{
    if (!attribute->present[index])
        return json_null();
    if (!attribute->offsets)
        return element_json(&attribute->values, index);
    json_t *members = json_array();
    for (uint64_t at = attribute->offsets[index]; at < attribute->offsets[index + 1]; at++)
        members = output_append(members, element_json(&attribute->values, at));
    return members;
}

/* As JSON, so that an empty string or set differs from none. */
static void add_attribute_cell(struct grid *grid, const struct hotrow_attribute *attribute,
                               uint64_t index)
{
    if (!attribute->present[index]) {
        grid_left(grid, "-");
    } else if (attribute->values.dtype == HOTROW_FLOAT32) {
        grid_left(grid, text_float((float)hotrow_tensor_value(&attribute->values, index)).text);
    } else {
        json_t *value = attribute_json(attribute, index);
        char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT);
        grid_left(grid, text ? text : "");
        grid->failed |= !text;
        free(text);
        json_decref(value);
    }
}

static json_t *row_json(const struct cli *cli, uint64_t index)
{
    const struct hotrow_get_result *result = cli->reply->get;
    json_t *attributes = json_object();
    for (size_t i = 0; i < result->attribute_count; i++)
        attributes = output_set(attributes, result->attributes[i].name,
                                attribute_json(&result->attributes[i], index));
    return json_pack("{sbsoso}", "found", result->found[index], "tags",
                     output_unsigned(tags_of(result, index)), "attributes", attributes);
}

static enum status_code print_rows(struct cli *cli, const struct hotrow_tensor *ids)
{
    const struct hotrow_get_result *result = cli->reply->get;
    uint64_t found = 0;
    struct grid grid = {0};
    TRY(words_name(cli, ids));
    grid_right(&grid, "id");
    grid_left(&grid, "found");
    grid_right(&grid, "tags");
    for (size_t i = 0; i < result->attribute_count; i++)
        grid_left(&grid, result->attributes[i].name);
    grid_end_row(&grid);
    for (uint64_t i = 0; i < result->count; i++) {
        if (cli->words)
            grid_right(&grid, "%s", words_at(cli, i));
        else
            grid_right(&grid, "%" PRId64, ((const int64_t *)ids->data)[i]);
        grid_left(&grid, result->found[i] ? "yes" : "no");
        if (result->found[i])
            grid_right(&grid, "0x%" PRIx64, tags_of(result, i));
        for (size_t j = 0; result->found[i] && j < result->attribute_count; j++)
            add_attribute_cell(&grid, &result->attributes[j], i);
        grid_end_row(&grid);
        found += result->found[i];
    }
    TRY(grid_print(cli, &grid));
    return output_summary(cli, "found %" PRIu64 " of %zu id%s of %s (version %" PRIu64 ")", found,
                          result->count, text_plural(result->count), cli->table, result->version);
}

static enum status_code run_get(struct cli *cli)
{
    struct hotrow_get_args args = {.table = cli->table};
    TRY(cli_ids(cli, &args.ids));
    TRY(cli_generation(cli, &args.if_generation));
    TRY_CALL(cli, hotrow_get(cli->client, &args, &cli->reply));
    const struct hotrow_get_result *result = cli->reply->get;
    if (result->count != args.ids.shape[0]) {
        cli->call_code = HOTROW_BAD_REPLY;
        return status_fail(&cli->status, STATUS_UNAVAILABLE, "the reply does not match the ids");
    }
    if (!cli->json)
        return print_rows(cli, &args.ids);
    json_t *object = json_pack("{soso}", "table", output_text(cli->table), "version",
                               output_unsigned(result->version));
    return output_json_list(cli, object, "rows", result->count, row_json);
}

/* What a scan has found so far. Without --json, that has been printed, and is only counted. */
struct listing {
    uint64_t count;
    json_t *ids;
    json_t *names;
    bool keyed;
};

static void list_page(const struct cli *cli, struct listing *listing)
{
    const struct hotrow_scan_result *page = cli->reply->scan;
    const int64_t *ids = page->ids.data;
    listing->keyed = page->names != NULL;
    listing->count += page->ids.shape[0];
    for (uint64_t i = 0; i < page->ids.shape[0]; i++) {
        const char *name = page->names && page->names[i] ? page->names[i] : "";
        if (cli->json)
            listing->ids = output_append(listing->ids, json_integer(ids[i]));
        if (cli->json && page->names)
            listing->names = output_append(listing->names, output_text(name));
        else if (page->names)
            puts(text_plain(name).text);
        else if (!cli->json)
            printf("%" PRId64 "\n", ids[i]);
    }
}

/* Leaves the last page in `cli->reply`. Each page's cursor lies in the reply before it. */
static enum status_code list_pages(struct cli *cli, struct listing *listing)
{
    struct hotrow_scan_args args = {.table = cli->table, .cursor = cli->line.values[OPTION_CURSOR]};
    uint64_t limit = UINT64_MAX;
    uint64_t elapsed_ns = 0;
    TRY(cli_text(cli, OPTION_WHERE, &args.where));
    TRY(cli_positive(cli, OPTION_LIMIT, &limit));
    TRY(cli_positive(cli, OPTION_IF_GENERATION, &args.if_generation));
    do {
        struct hotrow_reply *page;
        args.limit = MIN(limit - listing->count, PAGE_IDS);
        TRY_CALL(cli, hotrow_scan(cli->client, &args, &page));
        hotrow_reply_free(cli->reply);
        cli->reply = page;
        cli->elapsed_ns = elapsed_ns += cli->elapsed_ns;
        list_page(cli, listing);
        args.cursor = page->scan->cursor;
    } while (args.cursor && listing->count < limit && !ferror(stdout));
    return STATUS_OK;
}

static enum status_code end_listing(struct cli *cli, const struct listing *listing)
{
    const char *cursor = cli->reply->scan->cursor;
    if (!cli->json)
        return output_summary(cli, "listed %" PRIu64 " id%s of %s%s%s%s", listing->count,
                              text_plural(listing->count), cli->table,
                              cursor ? " (go on with --cursor " : "", cursor ? cursor : "",
                              cursor ? ")" : "");
    json_t *object = json_pack("{sososO}", "table", output_text(cli->table), "cursor",
                               cursor ? output_text(cursor) : json_null(), "ids", listing->ids);
    if (listing->keyed)
        object = output_set(object, "names", json_incref(listing->names));
    return output_json(cli, object);
}

static enum status_code run_scan(struct cli *cli)
{
    struct listing listing = {.ids = json_array(), .names = json_array()};
    enum status_code code = list_pages(cli, &listing);
    if (code == STATUS_OK)
        code = end_listing(cli, &listing);
    json_decref(listing.ids);
    json_decref(listing.names);
    return code;
}

const struct cli_command command_get = {
    .name = "get",
    .usage = " TABLE IDS...",
    .summary = "Tell which ids have a row, with its tags and attributes",
    .examples = "  hotrow get items 3 14 15\n"
                "  hotrow get products @skus.txt --words --json\n",
    .options = OPTIONS_FROM(OPTION_WORDS, OPTION_IF_GENERATION),
    .least_operands = 2,
    .most_operands = SIZE_MAX,
    .run = run_get,
};

const struct cli_command command_scan = {
    .name = "scan",
    .usage = " TABLE",
    .summary = "List the ids or keys that have a row",
    .examples = "  hotrow scan items --limit 20\n"
                "  hotrow scan products --where '{\"price\": {\"$lt\": 35}}' --json\n",
    .options = OPTIONS_FROM(OPTION_LIMIT, OPTION_CURSOR) | OPTION_BIT(OPTION_WHERE) |
               OPTION_BIT(OPTION_IF_GENERATION),
    .least_operands = 1,
    .most_operands = 1,
    .run = run_scan,
};
