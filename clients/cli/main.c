/* hotrow: checks the command line, runs one command, and turns its outcome into an exit status. */
#include <errno.h>
#include <limits.h>
#include <locale.h>
#include <math.h>
#include <string.h>

#include "clients/cli/help.h"
#include "clients/cli/input/values.h"
#include "clients/cli/input/words.h"
#include "clients/cli/output/output.h"
#include "clients/cli/output/text.h"
#include "common/base/standard_streams.h"

static enum status_code check_usage(struct cli *cli, const struct cli_command *command)
{
    for (enum cli_option option = 0; option < OPTION_COUNT; option++)
        if (cli->line.values[option] && !((command->options | OPTIONS_COMMON) & OPTION_BIT(option)))
            return cli_refuse(cli, "%s takes no %s", command->name, cli_options[option].name);
    if (cli->line.operand_count > command->most_operands)
        return cli_refuse(cli, "unexpected \"%s\"; usage: hotrow %s%s",
                          cli->line.operands[command->most_operands], command->name,
                          command->usage);
    if (cli->line.operand_count < command->least_operands)
        return cli_refuse(cli, "usage: hotrow %s%s", command->name, command->usage);
    return STATUS_OK;
}

static enum status_code read_connection(struct cli *cli)
{
    double seconds = 0;
    TRY(cli_real(cli, OPTION_TIMEOUT, &seconds));
    if (cli->line.values[OPTION_TIMEOUT] && !(seconds >= 0.001 && seconds * 1000 < INT_MAX))
        return cli_refuse(cli, "--timeout must be from 0.001 to %d seconds", INT_MAX / 1000);
    cli->connection = (struct hotrow_options){.socket = cli->line.values[OPTION_SOCKET],
                                              .timeout_ms = (uint32_t)lround(seconds * 1000)};
    return STATUS_OK;
}

static enum status_code run(struct cli *cli)
{
    struct cli_line *line = &cli->line;
    const struct cli_command *command = NULL;
    if (line->operand_count > 0) {
        command = help_find_command(line->operands[0]);
        if (!command)
            return cli_refuse(cli, "unknown command \"%s\"; see hotrow --help", line->operands[0]);
        line->operands++;
        line->operand_count--;
    }
    if (line->values[OPTION_HELP]) {
        help_print(command);
        return STATUS_OK;
    }
    if (line->values[OPTION_VERSION]) {
        printf("hotrow %s\n", hotrow_version());
        return STATUS_OK;
    }
    if (!command)
        return cli_refuse(cli, "no command; see hotrow --help");
    TRY(check_usage(cli, command));
    TRY(read_connection(cli));
    cli->table = line->operand_count > 0 ? line->operands[0] : NULL;
    const enum status_code code = command->run(cli);
    const bool takes_ids = command->options & OPTION_BIT(OPTION_WORDS);
    return code != STATUS_OK && takes_ids && words_try_as_keys(cli) ? command->run(cli) : code;
}

static enum cli_exit report(const struct cli *cli, enum status_code code)
{
    const enum hotrow_code call_code = cli->call_code;
    const char *name = call_code == HOTROW_OK ? status_name(code) : hotrow_code_name(call_code);
    if (cli->json && !cli->reported)
        output_json_error(name, cli->status.message);
    if (call_code == HOTROW_OK) {
        fprintf(stderr, "hotrow: %s\n", text_plain(cli->status.message).text);
        return code == STATUS_OUT_OF_MEMORY || cli->reported ? CLI_EXIT_FAILED : CLI_EXIT_USAGE;
    }
    fprintf(stderr, "hotrow: %s: %s\n", name, text_plain(cli->status.message).text);
    const bool unanswered = call_code == HOTROW_TIMED_OUT || call_code == HOTROW_DISCONNECTED ||
                            call_code == HOTROW_BAD_REPLY;
    return unanswered ? CLI_EXIT_CONNECTION : CLI_EXIT_FAILED;
}

int main(int argc, char **argv)
{
    standard_streams_reserve();
    setlocale(LC_CTYPE, ""); /* Numbers keep the C locale's decimal point. */
    struct cli cli = {0};
    enum status_code code =
        cli_line_parse(argv + 1, argc > 0 ? (size_t)argc - 1 : 0, &cli.line, &cli.status);
    cli.json = cli.line.values[OPTION_JSON] != NULL;
    if (code == STATUS_OK)
        code = run(&cli);
    enum cli_exit exit_status = code == STATUS_OK ? CLI_EXIT_DONE : report(&cli, code);
    errno = 0; /* The cause of an earlier failed write is no longer known. */
    if ((fflush(stdout) != 0 || ferror(stdout)) && exit_status == CLI_EXIT_DONE) {
        fprintf(stderr, "hotrow: cannot write the output%s%s\n", errno ? ": " : "",
                errno ? strerror(errno) : "");
        exit_status = CLI_EXIT_FAILED;
    }
    cli_close(&cli);
    return (int)exit_status;
}
