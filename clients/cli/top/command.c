/* The live view's course: read the statistics, wait, read them again, and show the difference. */
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "clients/cli/input/values.h"
#include "clients/cli/output/output.h"
#include "clients/cli/top/top.h"
#include "common/base/clock.h"

#define LEAST_INTERVAL 0.01
#define MOST_INTERVAL 86400
#define FIRST_INTERVAL 0.2 /* on a screen, which would stay empty for too long */

#define CLEAR_SCREEN "\033[H\033[J"
#define CUT_LONG_LINES "\033[?7l"
#define WRAP_LONG_LINES "\033[?7h"

struct reading {
    struct hotrow_reply *reply;
    uint64_t time_ns;
};

struct top {
    struct cli *cli;
    double interval;
    uint64_t frames;
    enum top_order order;
    bool redraws;
    struct reading before;
    struct reading now;
};

static enum status_code read_settings(struct top *top)
{
    static const char *const orders[] = {"requests", "ids", "p99", "memory", "name", NULL};
    struct cli *cli = top->cli;
    const char *terminal = getenv("TERM");
    top->redraws = !cli->json && isatty(STDOUT_FILENO) && terminal && strcmp(terminal, "dumb") != 0;
    TRY(cli_decimal(cli, OPTION_INTERVAL, &top->interval));
    if (!(top->interval >= LEAST_INTERVAL && top->interval <= MOST_INTERVAL))
        return cli_refuse(cli, "--interval must be from %g to %d seconds", LEAST_INTERVAL,
                          MOST_INTERVAL);
    TRY(cli_positive(cli, OPTION_FRAMES, &top->frames));
    return cli_choice(cli, OPTION_SORT, orders, &top->order);
}

static enum status_code take_reading(struct top *top)
{
    struct cli *cli = top->cli;
    hotrow_reply_free(top->before.reply);
    top->before = top->now;
    TRY(cli_begin_call(cli));
    const enum hotrow_code code = hotrow_stats(cli->client, &top->now.reply);
    top->now.time_ns = clock_ns();
    return cli_end_call(cli, code);
}

static enum status_code draw(const struct top *top, const struct top_frame *frame, bool first)
{
    const struct hotrow_hello_result *daemon = top->cli->reply->hello;
    if (top->cli->json)
        return output_json(top->cli, top_json(frame));
    if (top->redraws) {
        fputs(CUT_LONG_LINES CLEAR_SCREEN, stdout);
        top_print(frame, daemon, terminal_size(STDOUT_FILENO));
        fputs(WRAP_LONG_LINES, stdout);
    } else {
        fputs(first ? "" : "\n", stdout);
        top_print(frame, daemon, (struct terminal_size){INT_MAX, INT_MAX});
    }
    return STATUS_OK;
}

static enum status_code show(const struct top *top, bool first)
{
    const double seconds = (double)(top->now.time_ns - top->before.time_ns) / 1e9;
    struct arena arena = {0};
    struct top_frame frame;
    enum status_code code;
    if (top_compare(top->before.reply->stats, top->now.reply->stats, seconds, &arena, &frame)) {
        top_sort(&frame, top->order);
        code = draw(top, &frame, first);
    } else {
        code = cli_no_memory(top->cli);
    }
    arena_clear(&arena);
    return code;
}

static enum status_code watch(struct top *top)
{
    for (uint64_t shown = 0; shown < top->frames && fflush(stdout) == 0; shown++) {
        const double seconds =
            top->redraws && shown == 0 ? fmin(top->interval, FIRST_INTERVAL) : top->interval;
        if (!terminal_wait(top->now.time_ns + (uint64_t)(seconds * 1e9)))
            break;
        TRY(take_reading(top));
        TRY(show(top, shown == 0));
    }
    return STATUS_OK;
}

static enum status_code run_top(struct cli *cli)
{
    static char screen[1 << 16]; /* A frame that is written at once does not flicker. */
    struct top top = {.cli = cli, .interval = 1, .frames = UINT64_MAX};
    TRY(read_settings(&top));
    TRY_CALL(cli, hotrow_hello(cli->client, &cli->reply));
    TRY(take_reading(&top));
    if (top.redraws) {
        setvbuf(stdout, screen, _IOFBF, sizeof screen);
        terminal_catch_signals();
        terminal_take_keys();
    }
    const enum status_code code = watch(&top);
    terminal_release_keys();
    hotrow_reply_free(top.before.reply);
    hotrow_reply_free(top.now.reply);
    return code;
}

const struct cli_command command_top = {
    .name = "top",
    .usage = "",
    .summary = "Watch each table's rates, latency, hit rate and memory",
    .notes = "Press q to stop. Off a terminal, or with --json, updates follow one another.\n"
             "Latency is the daemon's own share, over a table's latest requests.\n",
    .examples = "  hotrow top\n"
                "  hotrow top --sort p99 --interval 5\n"
                "  hotrow top --count 60 --json > minute.jsonl\n",
    .options = OPTIONS_FROM(OPTION_INTERVAL, OPTION_SORT),
    .run = run_top,
};
