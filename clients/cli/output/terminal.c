#include "clients/cli/output/terminal.h"

#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <termios.h>
#include <unistd.h>

#include "common/base/clock.h"

#define MOST_BAR_WIDTH 64
#define LONGEST_SLEEP_NS 200000000 /* A signal may come just before a sleep begins. */

static atomic_bool interrupted;
static bool has_keys;
static struct termios usual_mode;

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

void terminal_take_keys(void)
{
    if (tcgetpgrp(STDIN_FILENO) != getpgrp() || tcgetattr(STDIN_FILENO, &usual_mode) != 0)
        return;
    struct termios mode = usual_mode;
    mode.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    mode.c_cc[VMIN] = 1;
    mode.c_cc[VTIME] = 0;
    has_keys = tcsetattr(STDIN_FILENO, TCSANOW, &mode) == 0;
}

void terminal_release_keys(void)
{
    if (has_keys)
        tcsetattr(STDIN_FILENO, TCSANOW, &usual_mode);
    has_keys = false;
}

bool terminal_wait(uint64_t until_ns)
{
    for (uint64_t now; !interrupted && (now = clock_ns()) < until_ns;) {
        struct pollfd keys = {.fd = has_keys ? STDIN_FILENO : -1, .events = POLLIN};
        const struct timespec sleep = {0, (long)MIN(until_ns - now, LONGEST_SLEEP_NS)};
        char key;
        if (ppoll(&keys, 1, &sleep, NULL) > 0 && (read(keys.fd, &key, 1) != 1 || key == 'q'))
            return false;
    }
    return !interrupted;
}
