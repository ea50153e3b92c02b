#include "tests/support/daemon/manager.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "tests/support/files.h"

static int notify_socket = -1;

void manager_open(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", files_path("notify"));
    notify_socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    ck_assert_int_eq(bind(notify_socket, (struct sockaddr *)&address, sizeof address), 0);
    ck_assert_int_eq(setenv("NOTIFY_SOCKET", address.sun_path, 1), 0);
}

void manager_close(void)
{
    close(notify_socket);
    unsetenv("NOTIFY_SOCKET");
}

bool manager_hears(const char *words, int milliseconds)
{
    const uint64_t start_ns = clock_ns();
    for (;;) {
        const int left = milliseconds - (int)((clock_ns() - start_ns) / 1000000);
        char message[1024] = "";
        if (poll(&(struct pollfd){notify_socket, POLLIN, 0}, 1, left > 0 ? left : 0) == 0)
            return false;
        if (recv(notify_socket, message, sizeof message - 1, MSG_DONTWAIT) > 0 &&
            strstr(message, words))
            return true;
    }
}

void manager_await(const char *words)
{
    ck_assert_msg(manager_hears(words, 30000), "the manager was not told %s", words);
}

const char *manager_skip_reason(void)
{
    return HOTROW_HAS_SYSTEMD ? NULL : "the build has no libsystemd";
}
