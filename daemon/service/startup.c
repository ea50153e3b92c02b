#include "daemon/service/startup.h"

#include <inttypes.h>
#include <time.h>

#include "common/base/clock.h"
#include "daemon/server/systemd.h"

enum {
    LEAST_WORK_NS = 1000000, /* a second */
};

static int64_t work_of_other_threads_ns(void)
{
    return (int64_t)(clock_read_ns(CLOCK_PROCESS_CPUTIME_ID) -
                     clock_read_ns(CLOCK_THREAD_CPUTIME_ID));
}

static void report_load(struct engine *engine)
{
    struct arena arena = {0};
    struct engine_stats survey;
    struct status status;
    if (engine_stats(engine, NULL, &arena, &survey, &status) == STATUS_OK && survey.load_count > 0)
        systemd_notify("STATUS=Loading %s: %" PRIu64 " of %" PRIu64 " rows", survey.loads->table,
                       survey.loads->rows_done, survey.loads->rows);
    arena_clear(&arena);
}

static bool ends_within_a_second(struct startup *startup)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec++;
    return sem_timedwait(&startup->ended, &until) == 0;
}

static void *report(void *argument)
{
    struct startup *startup = argument;
    int64_t seen_ns = 0;
    do {
        const int64_t work_ns = work_of_other_threads_ns();
        if (work_ns - seen_ns >= LEAST_WORK_NS)
            systemd_extend_timeout();
        seen_ns = work_ns;
        report_load(startup->engine);
    } while (!ends_within_a_second(startup));
    return NULL;
}

void startup_begin(struct startup *startup, struct engine *engine)
{
    sem_init(&startup->ended, 0, 0);
    startup->engine = engine;
    if (!systemd_notify("STATUS=Loading the tables") ||
        pthread_create(&startup->thread, NULL, report, startup) != 0)
        startup->engine = NULL;
}

void startup_end(struct startup *startup)
{
    sem_post(&startup->ended);
    if (startup->engine)
        pthread_join(startup->thread, NULL);
    sem_destroy(&startup->ended);
}
