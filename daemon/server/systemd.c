#include "daemon/server/systemd.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>

#if HOTROW_HAS_SYSTEMD
#include <systemd/sd-daemon.h>
#endif

bool systemd_notify(const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
#if HOTROW_HAS_SYSTEMD
    return sd_notify(0, message) > 0;
#else
    return false;
#endif
}

void systemd_extend_timeout(void)
{
    systemd_notify("EXTEND_TIMEOUT_USEC=300000000");
}

uint64_t systemd_watchdog_ns(void)
{
#if HOTROW_HAS_SYSTEMD
    uint64_t microseconds;
    if (sd_watchdog_enabled(0, &microseconds) > 0)
        return microseconds * 1000;
#endif
    return 0;
}

enum status_code systemd_take_socket(int *socket, struct status *status)
{
    *socket = -1;
#if HOTROW_HAS_SYSTEMD
    const int count = sd_listen_fds(1);
    if (count == 0)
        return STATUS_OK;
    /* Any other kind has no peer to take a role from. */
    if (count != 1 || sd_is_socket_unix(SD_LISTEN_FDS_START, SOCK_STREAM, 1, NULL, 0) <= 0)
        return status_fail(status, STATUS_UNAVAILABLE,
                           "the service manager must pass one listening Unix stream socket");
    *socket = SD_LISTEN_FDS_START;
#else
    (void)status;
#endif
    return STATUS_OK;
}
