/* The engine: runs requests against the tables, on threads of its own.
 *
 * Lookups, prefetches, searches, writes and loads each have a lane: a thread with a queue and a
 * stream. Lanes run side by side, so requests finish in any order; a caller that needs one request
 * to see another waits for the first. Any thread may call these functions, and none but open,
 * recover, close and engine_run() waits for the GPU or the disk. */
#ifndef HOTROW_ENGINE_ENGINE_H
#define HOTROW_ENGINE_ENGINE_H

#include "daemon/durable/config.h"
#include "daemon/engine/request.h"
#include "daemon/remote/config.h"
#include "kernels/backend.h"

struct engine;

/* Where a lookup runs if its inputs and outputs all lie in host memory. The bits are the same. */
enum route {
    ROUTE_AUTO, /* a small one on the CPU, while that is measured to be faster */
    ROUTE_GPU,
    ROUTE_CPU,
};

/* Indexed by route, and ended by NULL. */
extern const char *const route_names[];

#define ENGINE_QUEUE_DEFAULT 65536
#define ENGINE_SESSION_QUEUE_DEFAULT 4096

struct engine_config {
    struct backend *backend; /* of the first device; borrowed, like the data roots */
    uint64_t gpu_memory;     /* each device's budget in bytes; 0 for half of what is free */
    struct limits limits;
    const char *const *data_roots; /* the directories under which `load` may read */
    size_t data_root_count;
    struct state_config state;
    struct remote_config remote;
    enum route route;
    /* How many requests may be unfinished, in all and of one session, before the next is `busy`.
     * 0 for the defaults above. */
    uint64_t queue;
    uint64_t session_queue;
};

enum status_code engine_open(const struct engine_config *config, struct engine **engine,
                             struct status *status);
/* With a state directory, this comes after the trusted loads and before any other request. It
 * brings back the other stored tables, and warms the caches with the ids that were hot. */
enum status_code engine_recover(struct engine *engine, struct status *status);
/* Optional, among the trusted loads: brings back the stored tables that claim a place on the GPU,
 * but for those in `except`, which ends with NULL. */
enum status_code engine_recover_placed(struct engine *engine, const char *const *except,
                                       struct status *status);
/* Finishes what is queued; a load in progress ends as `unavailable`. Close the sessions first. */
void engine_close(struct engine *engine);

/* Ends the loads and searches under way, and all later ones, as `unavailable`. */
void engine_give_up(struct engine *engine);

/* A session owns tickets. Closing it ends them, and those of its prefetches still under way.
 * Its requests need not have finished; once they have, its temporary tables are dropped. NULL
 * without memory. */
struct session *engine_session_open(struct engine *engine);
void engine_session_close(struct engine *engine, struct session *session);

void engine_submit(struct engine *engine, struct request *request);
/* Submits and waits. It sets the request's `done` and `owner`. */
enum status_code engine_run(struct engine *engine, struct request *request);

/* That of a device; NULL, with `bad_request`, if there is no such device. */
struct backend *engine_backend(struct engine *engine, uint64_t device, struct status *status);
/* Charges GPU memory that the caller allocates itself to a device's budget, and gives it back. Both
 * may resize the shared caches, and so wait for the GPU. */
enum status_code engine_charge_gpu(struct engine *engine, uint32_t device, uint64_t bytes,
                                   struct status *status);
void engine_refund_gpu(struct engine *engine, uint32_t device, uint64_t bytes);

struct load_progress {
    char table[LIMIT_NAME_BYTES + 1];
    uint64_t rows_done;
    uint64_t rows;
};

struct device_stats {
    const struct backend *backend;
    uint64_t requests; /* that it has taken */
    uint64_t searches; /* under way, or waiting */
    uint64_t gpu_bytes;
    uint64_t gpu_budget; /* UINT64_MAX if there is none */
};

/* The figures of GPU memory are sums over the devices. */
struct engine_stats {
    struct device_stats *devices;
    uint32_t device_count;
    struct table_info *tables; /* the public ones and then the temporary ones, each by name */
    size_t table_count;
    struct load_progress *loads; /* under way */
    size_t load_count;
    uint64_t tickets;
    uint64_t log_wait_ms;
    uint64_t host_bytes; /* of the tables */
    uint64_t gpu_bytes;  /* tables, caches and scratch */
    uint64_t gpu_budget; /* UINT64_MAX if there is none */
    uint64_t gpu_scratch_bytes;
    uint64_t gpu_bookkeeping_bytes;
};

size_t engine_table_count(struct engine *engine);
/* At most what the positions of all tables take in a reply. */
uint64_t engine_position_bytes(struct engine *engine);
/* The bytes of a table's longest word; 0 if there is no such table, or it has none. */
uint64_t engine_longest_label(struct engine *engine, const struct session *session,
                              const char *name);
bool engine_has_string_keys(struct engine *engine, const struct session *session, const char *name);
/* A `session` adds its temporary tables. The lists are put in `arena`. Fails only without memory.
 */
enum status_code engine_stats(struct engine *engine, const struct session *session,
                              struct arena *arena, struct engine_stats *stats,
                              struct status *status);

struct stall {
    const char *thread; /* NULL if all are idle */
    uint64_t since_ns;
};

/* Of the lanes that serve reads, the busy one that has gone longest without a step. */
struct stall engine_longest_stall(struct engine *engine);

#endif
