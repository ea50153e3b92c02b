/* A program that is started with a standard stream closed would give its number to the next file or
 * socket, and then print into that. Call this first in main(). */
#ifndef HOTROW_BASE_STANDARD_STREAMS_H
#define HOTROW_BASE_STANDARD_STREAMS_H

#include <fcntl.h>
#include <unistd.h>

/* Each is opened the wrong way round, so that using it still fails. */
static inline void standard_streams_reserve(void)
{
    for (int number = STDIN_FILENO; number <= STDERR_FILENO; number++)
        if (fcntl(number, F_GETFD) < 0)
            open("/dev/null", number == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

#endif
