#include "clients/cli/cli.h"

#include "common/base/clock.h"

enum status_code cli_begin_call(struct cli *cli)
{
    if (!cli->client) {
        const enum hotrow_code code = hotrow_connect(&cli->connection, &cli->client);
        if (code == HOTROW_BAD_REQUEST)
            return cli_refuse(cli, "%s", hotrow_message(cli->client));
        TRY(cli_end_call(cli, code));
    }
    cli->started_ns = clock_ns();
    return STATUS_OK;
}

enum status_code cli_end_call(struct cli *cli, enum hotrow_code code)
{
    cli->elapsed_ns = clock_ns() - cli->started_ns;
    cli->call_code = code;
    if (code != HOTROW_OK)
        return status_fail(&cli->status, STATUS_UNAVAILABLE, "%s", hotrow_message(cli->client));
    return STATUS_OK;
}

void cli_close(struct cli *cli)
{
    hotrow_reply_free(cli->reply);
    hotrow_reply_free(cli->names);
    hotrow_close(cli->client);
    arena_clear(&cli->arena);
}
