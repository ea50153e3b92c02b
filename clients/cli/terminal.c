#include "clients/cli/terminal.h"

#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <unistd.h>

#define MOST_BAR_WIDTH 64

static atomic_bool interrupted;

struct terminal_size terminal_size(int descriptor)
{
    struct winsize size;
    if (ioctl(descriptor, TIOCGWINSZ, &size) != 0)
        size = (struct winsize){0};
    return (struct terminal_size){size.ws_col ? size.ws_col : 80, size.ws_row ? size.ws_row : 24};
}

void terminal_draw_bar(struct terminal_line *line, int width, double share, const char *format, ...)
{
    char bar[MOST_BAR_WIDTH + 1] = "";
    memset(bar, '.', (size_t)width);
    memset(bar, '#', (size_t)(share * width));
    char text[256];
    const int used = snprintf(text, sizeof text, "[%s] %3d%%  ", bar, (int)(share * 100));
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + used, sizeof text - (size_t)used, format, arguments);
    va_end(arguments);
    /* A line that wrapped could not be drawn over. */
    const int columns = terminal_size(STDERR_FILENO).columns - 1;
    line->drawn = MIN(MAX((int)strlen(text), line->drawn), columns);
    fprintf(stderr, "\r%-*.*s", line->drawn, line->drawn, text);
}

void terminal_erase(struct terminal_line *line)
{
    if (line->drawn > 0)
        fprintf(stderr, "\r%*s\r", line->drawn, "");
    line->drawn = 0;
}

static void note_signal(int number)
{
    (void)number;
    interrupted = true;
}

void terminal_catch_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        const struct sigaction action = {
            .sa_handler = note_signal,
            .sa_flags = (int)(SA_RESTART | (numbers[i] == SIGPIPE ? 0 : SA_RESETHAND))};
        struct sigaction before;
        /* What the parent ignores, as nohup does, stays ignored. */
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
    }
}

bool terminal_interrupted(void)
{
    return interrupted;
}
