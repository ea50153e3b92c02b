/* The commands that talk to Redis, and not to a daemon. */
#include <inttypes.h>
#include <unistd.h>

#include "clients/cli/input/values.h"
#include "clients/cli/output/output.h"
#include "clients/cli/output/terminal.h"
#include "clients/cli/output/text.h"
#include "common/base/clock.h"
#include "common/redis/publish.h"
#include "protocol/name.h"

#define STORE_OPTIONS                                                                              \
    (OPTIONS_FROM(OPTION_REMOTE, OPTION_REMOTE_KEY_FILE) | OPTION_BIT(OPTION_IF_GENERATION))

enum {
    DEFAULT_TIMEOUT_MS = 30000, /* outlasts a failover with Redis's default settings */
    FIRST_TIMEOUT_MS = 3000,    /* so that a wrong address shows soon */
    FRAME_NS = 200000000,
    BAR_WIDTH = 30,
};

struct job {
    struct cli *cli;
    struct redis_config config;
    struct publish publish;
    enum status_code (*work)(struct publish *publish, struct status *status);
    struct terminal_line line;
    uint64_t draw_at; /* UINT64_MAX without a terminal */
};

static bool on_progress(void *context, uint64_t rows_done)
{
    struct job *job = context;
    const uint64_t rows = job->publish.source->rows;
    if (clock_coarse_ns() >= job->draw_at && rows > 0) {
        job->draw_at = clock_coarse_ns() + FRAME_NS;
        terminal_draw_bar(&job->line, BAR_WIDTH, (double)rows_done / (double)rows,
                          "%" PRIu64 " of %" PRIu64 " rows", rows_done, rows);
    }
    return !terminal_interrupted();
}

static void warn(const char *message)
{
    fprintf(stderr, "hotrow: %s\n", message);
}

static void on_contact(const struct redis_result *result)
{
    if (result->failure)
        *(struct status *)result->context = *result->failure;
}

static enum status_code make_contact(struct job *job, struct status *status)
{
    struct redis_client *client = job->publish.client;
    struct layout_head head = {0};
    snprintf(head.table, sizeof head.table, "%s", job->publish.table);
    struct redis_command *command = redis_command(client, "HLEN");
    layout_add_key(command, &head, LAYOUT_HEAD);
    const struct redis_call call = {.done = on_contact,
                                    .context = status,
                                    .repeatable = true,
                                    .timeout_ms =
                                        job->cli->connection.timeout_ms ? 0 : FIRST_TIMEOUT_MS};
    status->code = STATUS_OK;
    TRY(redis_send(command, &call, status));
    redis_wait(client, 0);
    return status->code;
}

static enum status_code work_with_client(struct job *job, uv_loop_t *loop, struct status *status)
{
    TRY(redis_open(loop, &job->config, &job->publish.client, status));
    TRY(make_contact(job, status));
    if (job->publish.source)
        terminal_catch_signals();
    return job->work(&job->publish, status);
}

static enum status_code run_job(struct job *job)
{
    struct cli *cli = job->cli;
    uv_loop_t loop;
    if (uv_loop_init(&loop) != 0)
        return cli_no_memory(cli);
    cli->started_ns = clock_ns();
    job->draw_at = isatty(STDERR_FILENO) ? clock_coarse_ns() : UINT64_MAX;
    const enum status_code code = work_with_client(job, &loop, &cli->status);
    cli->elapsed_ns = clock_ns() - cli->started_ns;
    cli->call_code = (enum hotrow_code)code;
    terminal_erase(&job->line);
    redis_close(job->publish.client);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);
    if (job->publish.cleanup.code)
        fprintf(stderr, "hotrow: unused rows stay until the next publish or unpublish: %s\n",
                job->publish.cleanup.message);
    return code;
}

static enum status_code read_job(struct cli *cli, struct job *job)
{
    const char *const *values = cli->line.values;
    const uint32_t timeout_ms = cli->connection.timeout_ms;
    *job = (struct job){
        .cli = cli,
        .config = {.address = values[OPTION_REMOTE],
                   .user = values[OPTION_REMOTE_USER],
                   .password_file = values[OPTION_REMOTE_PASSWORD_FILE],
                   .tls = {values[OPTION_REMOTE_CA_FILE], values[OPTION_REMOTE_CERT_FILE],
                           values[OPTION_REMOTE_KEY_FILE]},
                   .timeout_ms = timeout_ms ? timeout_ms : DEFAULT_TIMEOUT_MS,
                   .warn = warn},
        .publish = {.table = cli->table, .progress = on_progress, .context = job}};
    if (!job->config.address || !job->config.address[0])
        return cli_refuse(cli, "name the store with --remote redis://HOST:PORT");
    TRY(store_check_name(cli->table, &cli->status));
    TRY(cli_positive(cli, OPTION_IF_GENERATION, &job->publish.if_generation.value));
    job->publish.if_generation.given = values[OPTION_IF_GENERATION] != NULL;
    return redis_check(&job->config, &cli->status);
}

static enum status_code read_file_options(struct cli *cli, struct source_options *options)
{
    const char *const *values = cli->line.values;
    unsigned packing = PACKING_NONE;
    unsigned decimal = DECIMAL_AUTO;
    int64_t header_lines = 0;
    uint64_t dim = 0;
    TRY(cli_positive(cli, OPTION_DIM, &dim));
    TRY(cli_choice(cli, OPTION_PACKING, packing_names, &packing));
    TRY(cli_choice(cli, OPTION_DECIMAL, decimal_names, &decimal));
    TRY(cli_integer(cli, OPTION_HEADER_LINES, &header_lines));
    if (header_lines < 0)
        return cli_refuse(cli, "--header-lines must not be negative");
    *options = (struct source_options){
        .path = cli->line.operands[1],
        .packing = packing,
        .dim = {dim != 0, dim},
        .text = {.header_lines = {values[OPTION_HEADER_LINES] != NULL, (uint64_t)header_lines},
                 .decimal = decimal},
        .trusted = true};
#define READ(option, sent, read) options->read = values[option];
    CLI_FILE_TEXTS(READ)
    return STATUS_OK;
}

static json_t *generation_json(const struct layout_head *head)
{
    return json_pack("{soso}", "table", output_text(head->table), "generation",
                     output_unsigned(head->generation));
}

static enum status_code print_published(struct cli *cli, const struct publish *publish)
{
    const struct layout_head *head = &publish->head;
    const uint64_t rows = publish->source->rows;
    if (publish->source->has_labels)
        fprintf(stderr, "hotrow: the store keeps no words, so the rows go by their ids\n");
    if (!cli->json)
        return output_summary(
            cli, "published %s: %" PRIu64 " row%s of dim %u (generation %" PRIu64 ")", head->table,
            rows, text_plural(rows), head->format.dim, head->generation);
    json_t *object = output_set(generation_json(head), "rows", output_unsigned(rows));
    object = output_set(object, "dim", output_unsigned(head->format.dim));
    object = output_set(object, "keys", output_text(head->sparse ? "sparse" : "dense"));
    return output_json(
        cli, output_set(object, "row_type", output_text(row_type_names[head->format.type])));
}

static enum status_code publish_file(struct job *job, const struct source_options *options)
{
    struct source source;
    enum status_code code = source_open(options, &source, &job->cli->status);
    job->publish.source = &source;
    if (code == STATUS_OK)
        code = run_job(job);
    if (code == STATUS_OK)
        code = print_published(job->cli, &job->publish);
    job->publish.source = NULL;
    source_close(&source);
    return code;
}

static enum status_code run_publish(struct cli *cli)
{
    struct job job;
    struct source_options options;
    unsigned row_type = 0;
    TRY(read_job(cli, &job));
    TRY(read_file_options(cli, &options));
    TRY(cli_choice(cli, OPTION_ROW_TYPE, row_type_names, &row_type));
    job.work = publish_table;
    job.publish.row_type = (struct optional){cli->line.values[OPTION_ROW_TYPE] != NULL, row_type};
    job.publish.workers = options.workers = workers_open(0);
    if (!options.workers)
        return cli_no_memory(cli);
    const enum status_code code = publish_file(&job, &options);
    workers_close(options.workers);
    return code;
}

static enum status_code run_unpublish(struct cli *cli)
{
    struct job job;
    TRY(read_job(cli, &job));
    job.work = publish_removal;
    TRY(run_job(&job));
    if (cli->json)
        return output_json(cli, generation_json(&job.publish.head));
    return output_summary(cli, "removed %s from the store", cli->table);
}

static enum status_code run_accept_loss(struct cli *cli)
{
    struct job job;
    TRY(read_job(cli, &job));
    job.work = publish_accept_loss;
    TRY(run_job(&job));
    if (cli->json)
        return output_json(cli, generation_json(&job.publish.head));
    return output_summary(cli, "%s goes on with the rows that the store has", cli->table);
}

const struct cli_command command_publish = {
    .name = "publish",
    .usage = " TABLE FILE --remote redis://HOST:PORT",
    .summary = "Write a table file to Redis or Valkey; the fleet swaps to it",
    .examples = "  hotrow publish items items.safetensors --remote redis://store:6379\n"
                "  hotrow publish users users.csv --id-column user --row-type float16 \\\n"
                "      --remote redis://a:6379,b:6379 --remote-password-file password\n",
    .options = (OPTIONS_FROM(OPTION_FORMAT, OPTION_DECIMAL) & ~OPTION_BIT(OPTION_ALL)) |
               OPTION_BIT(OPTION_DIM) | OPTION_BIT(OPTION_ROW_TYPE) | STORE_OPTIONS,
    .least_operands = 2,
    .most_operands = 2,
    .run = run_publish,
};

const struct cli_command command_unpublish = {
    .name = "unpublish",
    .usage = " TABLE --remote redis://HOST:PORT",
    .summary = "Remove a table from Redis or Valkey",
    .examples = "  hotrow unpublish items --remote redis://store:6379\n",
    .options = STORE_OPTIONS,
    .least_operands = 1,
    .most_operands = 1,
    .run = run_unpublish,
};

const struct cli_command command_accept_loss = {
    .name = "accept-loss",
    .usage = " TABLE --remote redis://HOST:PORT",
    .summary = "Go on with a table of which Redis or Valkey has lost rows",
    .examples =
        "  hotrow drop items  # first, on every host; lost rows will be old, missing or zeros\n"
        "  hotrow accept-loss items --remote redis://store:6379\n"
        "  hotrow create items --remote --host-rows 1000000  # on every host\n",
    .options = STORE_OPTIONS,
    .least_operands = 1,
    .most_operands = 1,
    .run = run_accept_loss,
};
