#include "common/base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/clock.h"
#include "common/base/plain.h"

const char *const log_level_names[] = {"error", "warning", "info", NULL};

static enum log_level threshold = LOG_LEVEL_INFO;
static bool to_journal;

void log_detect_journal(void)
{
    const char *journal = getenv("JOURNAL_STREAM");
    struct stat stream;
    char identity[48];
    if (!journal || fstat(STDERR_FILENO, &stream) != 0)
        return;
    snprintf(identity, sizeof identity, "%ju:%ju", (uintmax_t)stream.st_dev,
             (uintmax_t)stream.st_ino);
    to_journal = strcmp(journal, identity) == 0;
}

void log_set_level(enum log_level level)
{
    threshold = level;
}

void log_write(enum log_level level, const char *format, ...)
{
    static const char *const priorities[] = {"<3>", "<4>", "<6>"};
    if (level > threshold)
        return;
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    plain_text(line);
    fprintf(stderr, "%shotrowd: %s: %s\n", to_journal ? priorities[level] : "",
            log_level_names[level], line);
}

bool log_allow(struct log_limit *limit)
{
    const uint64_t now = clock_ns();
    uint64_t next = atomic_load(&limit->next_ns);
    return now >= next && atomic_compare_exchange_strong(&limit->next_ns, &next, now + 1000000000U);
}
