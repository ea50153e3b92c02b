/* While the tables load, a thread tells the service manager how far they are. It puts off the start
 * time-out for as long as the daemon is at work, and so not while that hangs on a dead disk. */
#ifndef HOTROW_SERVICE_STARTUP_H
#define HOTROW_SERVICE_STARTUP_H

#include <pthread.h>
#include <semaphore.h>

#include "daemon/engine/engine.h"

struct startup {
    struct engine *engine; /* NULL while there is no thread */
    pthread_t thread;
    sem_t ended;
};

/* Without a manager, or a thread, it does nothing. */
void startup_begin(struct startup *startup, struct engine *engine);
void startup_end(struct startup *startup);

#endif
