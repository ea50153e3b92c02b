#include "daemon/store/table_info.h"

const char *const placement_names[] = {"auto", "resident", "cached", NULL};
const char *const policy_names[] = {"auto", "lru", "lfu", NULL};
const char *const counter_names[] = {"ids",        "unique",  "hits",      "misses",
                                     "cpu_routed", "fetched", "evictions", "conflicts",
                                     "locked",     "invalid", "missing",   NULL};
