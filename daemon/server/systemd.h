/* The service manager. Where there is none, or the build has no libsystemd, nothing is sent and
 * nothing is inherited. Any thread. */
#ifndef HOTROW_SERVER_SYSTEMD_H
#define HOTROW_SERVER_SYSTEMD_H

#include <stdbool.h>
#include <stdint.h>

#include "common/base/status.h"

/* Lines such as READY=1. False unless a manager was told. */
bool systemd_notify(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Asks for more time to start or to reload. */
void systemd_extend_timeout(void);
/* How long the manager waits for WATCHDOG=1, or 0. */
uint64_t systemd_watchdog_ns(void);
/* The listening socket that the manager has passed, or -1. Call it once, before any thread starts.
 */
enum status_code systemd_take_socket(int *socket, struct status *status);

#endif
