#include "kernels/fault.h"

#include <pthread.h>
#include <stdatomic.h>

#include "common/base/status.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct status first;
static const char *_Atomic reported;
static void (*watcher)(void *context);
static void *watcher_context;

void fault_report(const char *message)
{
    pthread_mutex_lock(&mutex);
    if (!reported) {
        status_set(&first, STATUS_UNAVAILABLE, "%s", message);
        reported = first.message;
        if (watcher)
            watcher(watcher_context);
    }
    pthread_mutex_unlock(&mutex);
}

const char *fault_message(void)
{
    return reported;
}

void fault_watch(void (*notice)(void *context), void *context)
{
    pthread_mutex_lock(&mutex);
    watcher = notice;
    watcher_context = context;
    if (watcher && reported)
        watcher(watcher_context);
    pthread_mutex_unlock(&mutex);
}
