/* From the command line to a plan and a pace. An option that would have no effect is refused. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "clients/cli/input/values.h"
#include "clients/cli/loadtest/bench.h"
#include "common/base/number.h"

static bool given(const struct cli *cli, enum cli_option option)
{
    return cli->line.values[option] != NULL;
}

/* Refuses the first of the options that is given, unless `allowed`. */
static enum status_code only(struct cli *cli, option_set options, bool allowed, const char *when)
{
    for (enum cli_option option = 0; option < OPTION_COUNT; option++)
        if (!allowed && (options & OPTION_BIT(option)) && given(cli, option))
            return cli_refuse(cli, "%s applies only %s", cli_options[option].name, when);
    return STATUS_OK;
}

static enum status_code read_count(struct cli *cli, enum cli_option option, uint32_t *count)
{
    uint64_t value = *count;
    TRY(cli_positive(cli, option, &value));
    if (value > UINT32_MAX)
        return cli_refuse(cli, "%s is too large: %s", cli_options[option].name,
                          cli->line.values[option]);
    *count = (uint32_t)value;
    return STATUS_OK;
}

static enum status_code read_amount(struct cli *cli, enum cli_option option, double *amount)
{
    TRY(cli_decimal(cli, option, amount));
    if (given(cli, option) && !(*amount > 0))
        return cli_refuse(cli, "%s must be above 0, not %s", cli_options[option].name,
                          cli->line.values[option]);
    return STATUS_OK;
}

static enum status_code read_limit(struct cli *cli, double *limit_us)
{
    static const char *const units[] = {"us", "ms", "s"};
    const char *text = cli->line.values[OPTION_SWEEP];
    if (!text)
        return STATUS_OK;
    double amount;
    const char *unit = number_scan_double(text, text + strlen(text), &amount);
    for (int i = 0; unit && i < 3; i++)
        if (strcmp(unit + (*unit == ' '), units[i]) == 0)
            *limit_us = amount * pow(1000, i);
    if (!(*limit_us > 0 && isfinite(*limit_us)))
        return cli_refuse(
            cli, "--sweep takes a p99 limit in us, ms or s, such as 200us, not \"%s\"", text);
    return STATUS_OK;
}

static enum status_code read_pace(struct bench *bench)
{
    static const char *const arrivals[] = {"fixed", "poisson", NULL};
    struct cli *cli = bench->cli;
    struct load_pace *pace = &bench->pace;
    const bool sweeps = given(cli, OPTION_SWEEP);
    unsigned poisson = 0;
    TRY(only(cli, OPTION_BIT(OPTION_RATE), !sweeps, "without --sweep"));
    TRY(only(cli, OPTION_BIT(OPTION_ARRIVALS), sweeps || given(cli, OPTION_RATE),
             "with --rate or --sweep"));
    const bool once = load_replays_once(&bench->plan);
    if (once && sweeps && cli->table)
        return cli_refuse(cli,
                          "each step of a sweep would find the trace's ids in the cache of "
                          "\"%s\"; allow that with --loop, or name no table",
                          cli->table);
    *pace = (struct load_pace){.depth = sweeps ? LOAD_OPEN_DEPTH : 0, .seconds = sweeps ? 2 : 5};
    if (once && !sweeps)
        pace->seconds = LOAD_MOST_SECONDS;
    TRY(read_count(cli, OPTION_CONNECTIONS, &pace->connections));
    TRY(read_count(cli, OPTION_DEPTH, &pace->depth));
    TRY(read_count(cli, OPTION_THREADS, &pace->threads));
    TRY(read_amount(cli, OPTION_RATE, &pace->rate));
    TRY(read_amount(cli, OPTION_DURATION, &pace->seconds));
    pace->warmup_seconds = once ? 0 : pace->seconds / 5;
    TRY(cli_decimal(cli, OPTION_WARMUP, &pace->warmup_seconds));
    TRY(cli_choice(cli, OPTION_ARRIVALS, arrivals, &poisson));
    pace->poisson = poisson;
    TRY(read_limit(cli, &bench->limit_us));
    return load_settle_pace(pace, &cli->status);
}

/* Takes "kind" or "kind=weight". Returns its end, or NULL. */
static const char *read_share(const char *text, uint32_t *mix, bool *named)
{
    const size_t length = strcspn(text, "=,");
    for (enum load_kind kind = 0; kind < LOAD_TICKET; kind++) {
        if (strlen(load_kind_names[kind]) != length ||
            strncmp(text, load_kind_names[kind], length) != 0 || named[kind])
            continue;
        named[kind] = true;
        mix[kind] = 1;
        if (text[length] != '=')
            return text + length;
        const char *weight = text + length + 1;
        const size_t digits = strspn(weight, "0123456789");
        mix[kind] = (uint32_t)strtoul(weight, NULL, 10);
        return digits >= 1 && digits <= 9 ? weight + digits : NULL;
    }
    return NULL;
}

static enum status_code read_mix(struct cli *cli, uint32_t *mix)
{
    const char *text = given(cli, OPTION_MIX) ? cli->line.values[OPTION_MIX] : "lookup";
    bool named[LOAD_TICKET] = {0};
    const char *end = read_share(text, mix, named);
    while (end && *end == ',')
        end = read_share(end + 1 + (end[1] == ' '), mix, named);
    if (!end || *end ||
        !(mix[LOAD_LOOKUP] | mix[LOAD_PREFETCH] | mix[LOAD_UPDATE] | mix[LOAD_TOPK]))
        return cli_refuse(cli,
                          "--mix takes lookup, prefetch, update and topk, each once and with a "
                          "whole weight, such as lookup=9,update=1; not \"%s\"",
                          text);
    return STATUS_OK;
}

static enum status_code read_requests(struct cli *cli, struct load_plan *plan)
{
    TRY(read_mix(cli, plan->mix));
    TRY(only(cli, OPTION_BIT(OPTION_K) | OPTION_BIT(OPTION_QUERIES), plan->mix[LOAD_TOPK],
             "with topk in --mix"));
    TRY(only(cli, OPTION_BIT(OPTION_OVERWRITE), cli->table && plan->mix[LOAD_UPDATE],
             "to a named table, with update in --mix"));
    TRY(only(cli, OPTION_BIT(OPTION_REDIS),
             !(plan->mix[LOAD_PREFETCH] | plan->mix[LOAD_UPDATE] | plan->mix[LOAD_TOPK]),
             "to lookups"));
    TRY(cli_device(cli, &plan->device, &plan->has_device));
    TRY(cli_positive(cli, OPTION_IDS, &plan->ids));
    TRY(read_count(cli, OPTION_BAG, &plan->bag));
    TRY(read_count(cli, OPTION_K, &plan->k));
    TRY(read_count(cli, OPTION_QUERIES, &plan->queries));
    TRY(cli_choice(cli, OPTION_BUFFERS, load_memory_names, &plan->outputs));
    plan->inputs = plan->outputs == LOAD_INLINE ? LOAD_INLINE : LOAD_HOST;
    return cli_choice(cli, OPTION_INPUTS, load_memory_names, &plan->inputs);
}

static enum status_code read_trace(struct bench *bench)
{
    static const char *const formats[] = {"text", "le32", "le64", "be32", "be64", NULL};
    struct cli *cli = bench->cli;
    const char *path = cli->line.values[OPTION_TRACE];
    unsigned format = 0;
    TRY(cli_choice(cli, OPTION_TRACE_FORMAT, formats, &format));
    char *source = arena_alloc(&cli->arena, strlen(path) + 2, 1);
    if (!source)
        return cli_no_memory(cli);
    stpcpy(stpcpy(source, strcmp(path, "-") == 0 || path[0] == '@' ? "" : "@"), path);
    struct numbers ids;
    const char *name = formats[format];
    const enum status_code code = format
                                      ? numbers_read_binary(source, name[2] == '3' ? 4 : 8,
                                                            name[0] == 'b', &ids, &cli->status)
                                      : numbers_read(source, NUMBERS_INTEGERS, &ids, &cli->status);
    if (code == STATUS_BAD_REQUEST && !given(cli, OPTION_TRACE_FORMAT))
        return status_prefix(&cli->status, "--trace, read as text for want of --trace-format: ");
    if (code != STATUS_OK)
        return status_prefix(&cli->status, "--trace: ");
    bench->plan.trace = bench->trace = ids.data;
    bench->plan.trace_count = ids.count;
    return STATUS_OK;
}

static enum status_code read_ids(struct bench *bench)
{
    static const char *const distributions[] = {"uniform", "zipf", "dlrm", NULL};
    struct cli *cli = bench->cli;
    struct load_plan *plan = &bench->plan;
    const bool traced = given(cli, OPTION_TRACE);
    TRY(only(cli, OPTION_BIT(OPTION_DISTRIBUTION) | OPTION_BIT(OPTION_ROWS), !traced,
             "without --trace"));
    TRY(only(cli, OPTIONS_FROM(OPTION_TRACE_FORMAT, OPTION_LOOP), traced, "with --trace"));
    TRY(cli_choice(cli, OPTION_DISTRIBUTION, distributions, &plan->draw));
    TRY(only(cli, OPTION_BIT(OPTION_EXPONENT), plan->draw != LOAD_UNIFORM,
             "with --distribution zipf or dlrm"));
    TRY(read_amount(cli, OPTION_EXPONENT, &plan->exponent));
    TRY(cli_mask(cli, OPTION_SEED, &plan->seed));
    if (traced)
        plan->draw = LOAD_TRACE;
    return STATUS_OK;
}

/* cli_table_options() takes one size, so a list is taken out of its way. */
static enum status_code read_cache_sizes(struct bench *bench)
{
    struct cli *cli = bench->cli;
    const char *text = cli->line.values[OPTION_CACHE_ROWS];
    struct hotrow_tensor list;
    if (!text || !strpbrk(text, ", "))
        return STATUS_OK;
    TRY(cli_tensor(cli, OPTION_CACHE_ROWS, NUMBERS_INTEGERS, &list));
    const int64_t *sizes = list.data;
    bool rising = list.shape[0] >= 2 && list.shape[0] <= SWEEP_MOST_STEPS;
    for (size_t i = 0; rising && i < list.shape[0]; i++)
        rising = sizes[i] > (i > 0 ? sizes[i - 1] : 0);
    if (!rising || !given(cli, OPTION_TRACE))
        return cli_refuse(cli, "--cache-rows takes one size or, with --trace, up to %d rising ones",
                          SWEEP_MOST_STEPS);
    TRY(only(cli, OPTION_BIT(OPTION_SWEEP) | OPTION_BIT(OPTION_REDIS) | OPTION_BIT(OPTION_LOOP),
             false, "with one size in --cache-rows"));
    bench->cache_sizes = sizes;
    bench->cache_size_count = list.shape[0];
    bench->plan.options.cache_rows = (uint64_t)sizes[0];
    cli->line.values[OPTION_CACHE_ROWS] = NULL;
    return STATUS_OK;
}

enum status_code bench_read_settings(struct bench *bench)
{
    struct cli *cli = bench->cli;
    struct load_plan *plan = &bench->plan;
    *plan = (struct load_plan){.socket = cli->connection.socket,
                               .timeout_ms = cli->connection.timeout_ms,
                               .table = cli->table,
                               .overwrite = given(cli, OPTION_OVERWRITE),
                               .cleaner = true,
                               .loop = given(cli, OPTION_LOOP),
                               .dtype = cli->line.values[OPTION_DTYPE],
                               .verify = given(cli, OPTION_VERIFY)};
    TRY(only(cli, BENCH_TABLE_OPTIONS, !cli->table, "to a generated table, so name none"));
    TRY(cli_positive(cli, OPTION_ROWS, &plan->rows));
    TRY(cli_positive(cli, OPTION_DIM, &plan->dim));
    TRY(read_cache_sizes(bench));
    TRY(cli_table_options(cli, &plan->options));
    TRY(read_requests(cli, plan));
    /* A lookup that names its device is not routed to the CPU, and so reaches the cache. */
    plan->has_device |= bench->cache_size_count > 0;
    TRY(read_ids(bench));
    TRY(read_pace(bench));
    return plan->draw == LOAD_TRACE ? read_trace(bench) : STATUS_OK;
}
