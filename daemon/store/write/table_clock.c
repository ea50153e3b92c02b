#include "daemon/store/write/table_clock.h"

#include <sys/param.h>

#include "common/base/clock.h"
#include "common/formats/tensors/snapshot.h"

#define GRAIN_NS INT64_C(100000000)

uint64_t (*table_clock_source)(clockid_t clock) = clock_read_ns;

static int64_t time_of_day(void)
{
    const uint64_t now = table_clock_source(CLOCK_REALTIME);
    return (int64_t)MIN(now, SNAPSHOT_TIME_LIMIT - 1);
}

void table_clock_set(struct table_clock *clock, int64_t ahead_ns, uint64_t least)
{
    const int64_t most = (int64_t)SNAPSHOT_TIME_LIMIT - 1;
    const int64_t wanted = time_of_day() + MAX(MIN(ahead_ns, most), -most);
    const int64_t now = MIN(wanted, most);
    clock->offset = (uint64_t)MAX(now, (int64_t)least) - table_clock_uptime();
}

int64_t table_clock_ahead(struct table_clock clock)
{
    const int64_t ahead = (int64_t)table_clock_at(clock, table_clock_uptime()) - time_of_day();
    return (ahead + (ahead < 0 ? -GRAIN_NS : GRAIN_NS) / 2) / GRAIN_NS * GRAIN_NS;
}
