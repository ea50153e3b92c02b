#include "daemon/store/table_info.h"

const char *const placement_names[] = {"auto", "resident", "cached", NULL};
const char *const policy_names[] = {"auto", "lru", "lfu", NULL};
const char *const search_copy_names[] = {"auto", "none", "int8", "int4", NULL};
const char *const counter_names[] = {"ids",     "unique",    "hits",      "misses", "cpu_routed",
                                     "fetched", "evictions", "conflicts", "locked", "invalid",
                                     "missing", "expired",   "displaced", NULL};
const char *const remote_figure_names[] = {"remote_held",
                                           "remote_lag",
                                           "remote_lag_ms",
                                           "remote_pending",
                                           "remote_fetched",
                                           "remote_evictions",
                                           "remote_applied",
                                           "remote_skipped",
                                           "remote_claimed",
                                           "remote_retries",
                                           "remote_restarts",
                                           "remote_failures",
                                           NULL};
