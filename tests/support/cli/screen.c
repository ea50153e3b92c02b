#include "tests/support/cli/screen.h"

#include <poll.h>
#include <pty.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/suite.h"

#define TIMEOUT_MS 60000

void screen_open(struct screen *screen, int columns, int rows)
{
    const struct winsize size = {.ws_col = (unsigned short)columns, .ws_row = (unsigned short)rows};
    *screen = (struct screen){0};
    ck_assert_int_eq(openpty(&screen->master, &screen->device, NULL, NULL, &size), 0);
}

void screen_await(struct screen *screen, const char *words)
{
    while (!strstr(screen->text, words)) {
        struct pollfd watched = {.fd = screen->master, .events = POLLIN};
        const size_t room = sizeof screen->text - 1 - screen->bytes;
        const ssize_t got = poll(&watched, 1, TIMEOUT_MS) == 1
                                ? read(screen->master, screen->text + screen->bytes, room)
                                : 0;
        ck_assert_msg(got > 0, "no \"%s\" in: %.2000s", words, screen->text);
        screen->bytes += (size_t)got;
    }
}

void screen_close(struct screen *screen)
{
    close(screen->device);
    close(screen->master);
}
