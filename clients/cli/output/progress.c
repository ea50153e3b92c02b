/* A load holds up its own connection, so the figures come from `stats` on a second one. */
#include "clients/cli/output/progress.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "clients/cli/output/terminal.h"
#include "common/base/clock.h"

#define FRAME_MS 200
#define STATS_TIMEOUT_MS 500
#define BAR_WIDTH 30

struct progress {
    struct hotrow_client *watcher;
    struct terminal_line line;
};

static void draw(struct progress *progress, const struct hotrow_load_stats *load)
{
    const double share = load->rows_done < load->rows ? (double)load->rows_done / (double)load->rows
                                                      : (double)(load->rows > 0);
    terminal_draw_bar(&progress->line, BAR_WIDTH, share, "%" PRIu64 " of %" PRIu64 " rows",
                      load->rows_done, load->rows);
}

static void refresh(const struct cli *cli, struct progress *progress)
{
    const struct hotrow_options options = {
        .socket = cli->connection.socket, .timeout_ms = STATS_TIMEOUT_MS, .spin_us = -1};
    struct hotrow_reply *reply;
    if ((!progress->watcher && hotrow_connect(&options, &progress->watcher) != HOTROW_OK) ||
        hotrow_stats(progress->watcher, &reply) != HOTROW_OK)
        return;
    for (size_t i = 0; i < reply->stats->load_count; i++)
        if (strcmp(reply->stats->loads[i]->name, cli->table) == 0)
            draw(progress, reply->stats->loads[i]);
    hotrow_reply_free(reply);
}

static int left_ms(const struct cli *cli)
{
    const uint64_t spent = (clock_ns() - cli->started_ns) / 1000000;
    if (cli->connection.timeout_ms == 0)
        return HOTROW_FOREVER;
    return spent < cli->connection.timeout_ms ? (int)(cli->connection.timeout_ms - spent) : 0;
}

enum hotrow_code progress_wait(struct cli *cli, uint64_t call)
{
    const bool on_terminal = isatty(STDERR_FILENO);
    struct progress progress = {0};
    enum hotrow_code code;
    for (;;) {
        const int left = left_ms(cli);
        const bool last = !on_terminal || (left != HOTROW_FOREVER && left <= FRAME_MS);
        code = hotrow_wait(cli->client, call, last ? left : FRAME_MS, &cli->reply);
        if (last || code != HOTROW_TIMED_OUT)
            break;
        refresh(cli, &progress);
    }
    terminal_erase(&progress.line);
    hotrow_close(progress.watcher);
    return code;
}
