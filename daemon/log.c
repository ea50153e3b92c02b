#include "daemon/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "protocol/clock.h"

const char *const log_level_names[] = {"error", "warning", "info", NULL};

static enum log_level threshold = LOG_LEVEL_INFO;

void log_set_level(enum log_level level)
{
    threshold = level;
}

void log_write(enum log_level level, const char *format, ...)
{
    if (level > threshold)
        return;
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *at = line; *at; at++)
        if ((unsigned char)*at < ' ' || *at == '\x7f')
            *at = '?';
    fprintf(stderr, "hotrowd: %s: %s\n", log_level_names[level], line);
}

bool log_allow(struct log_limit *limit)
{
    const uint64_t now = clock_ns();
    uint64_t next = atomic_load(&limit->next_ns);
    return now >= next && atomic_compare_exchange_strong(&limit->next_ns, &next, now + 1000000000U);
}
