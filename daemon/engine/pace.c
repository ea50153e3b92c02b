#include "daemon/engine/pace.h"

static _Atomic double step_limit; /* 0 for none */

static const struct pace gpu_pace = {.longest_step = 0x1p41,
                                     .shortest_step = 0x1p35,
                                     .place = 0x1p16,
                                     .listed_id = 0x1p16,
                                     .score = 0x1p8,
                                     .host_byte = 0x1p12,
                                     .free_queries = 256,
                                     .sorters = 1};

static struct pace cpu_pace(unsigned threads)
{
    return (struct pace){.longest_step = threads * 0x1p28,
                         .shortest_step = threads * 0x1p22,
                         .place = 0x1p11,
                         .listed_id = 0x1p10,
                         .score = 0x1p4,
                         .free_queries = 16,
                         .sorters = threads};
}

struct pace pace_of(const struct backend *backend)
{
    struct pace pace = backend->is_gpu ? gpu_pace : cpu_pace(workers_count(backend->workers));
    const double limit = step_limit;
    if (limit > 0) {
        pace.shortest_step *= limit / pace.longest_step;
        pace.longest_step = limit;
    }
    return pace;
}

void pace_set_longest_step(double cost)
{
    step_limit = cost;
}
