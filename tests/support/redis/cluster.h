/* Real Redis or Valkey servers for tests and benchmarks: on loopback, on ports that stay reserved,
 * in a temporary folder. They die with the thread that started them. One thread at a time.
 *
 * The program is HOTROW_TEST_REDIS_SERVER, or else redis-server on the PATH. A Cluster's masters
 * refuse all keys for their first two seconds, so starting one takes that long. */
#ifndef HOTROW_TESTS_CLUSTER_H
#define HOTROW_TESTS_CLUSTER_H

#include <sys/types.h>

#include "common/base/arena.h"
#include "common/base/status.h"
#include "common/redis/client/reply.h"
#include "common/redis/client/resp.h"
#include "common/redis/client/slot.h"

enum {
    CLUSTER_MAX_NODES = 8
};

struct cluster_options {
    unsigned masters;         /* of a Cluster; 0 for a single server */
    bool replicas;            /* one for each: node `masters + i` follows node i; or 1 follows 0 */
    unsigned node_timeout_ms; /* 0: a minute, so that only cluster_promote() fails over */
    const char *password;     /* of the default user */
    /* They speak TLS to each other, and on a second port to clients. `folder` then has the
     * certificates "ca" and "server", the latter for 127.0.0.1; see certificates.h. */
    bool tls;
    const char *config; /* further lines for each server */
};

struct cluster_node {
    pid_t pid; /* 0 while it is down */
    bool frozen;
    unsigned port, bus_port, tls_port;
    int reservations[3];
    char id[41];
    char address[32]; /* redis://127.0.0.1:PORT */
};

struct cluster {
    struct cluster_options options;
    char folder[32];
    char address[160]; /* of all nodes */
    char tls_address[160];
    char ca_file[48];
    unsigned count;
    struct cluster_node nodes[CLUSTER_MAX_NODES];
    struct arena replies;
};

const char *cluster_program(void);
/* Why there can be no servers here, or NULL. For a suite's `skip_reason`. */
const char *cluster_skip_reason(void);

/* Returns when all nodes serve, and replicas are in step. Call cluster_stop() even if it fails. */
enum status_code cluster_start(struct cluster *cluster, const struct cluster_options *options,
                               struct status *status);
void cluster_stop(struct cluster *cluster);

/* Where other servers reach a node. */
static inline unsigned cluster_peer_port(const struct cluster *cluster, unsigned node)
{
    return cluster->options.tls ? cluster->nodes[node].tls_port : cluster->nodes[node].port;
}

void cluster_kill(struct cluster *cluster, unsigned node);
/* A frozen node accepts connections, and answers nothing. */
void cluster_freeze(struct cluster *cluster, unsigned node, bool frozen);
/* Starts a node that is down, with only what it had saved. Returns when it accepts connections. */
enum status_code cluster_restart(struct cluster *cluster, unsigned node, struct status *status);
/* Waits until the nodes that run say that the Cluster is up, and their replicas are in step. */
enum status_code cluster_await(struct cluster *cluster, struct status *status);
/* Starts a Sentinel as a further node, which `address` does not name. It knows the single server as
 * "store". Call no function that waits for all nodes after it. */
enum status_code cluster_start_sentinel(struct cluster *cluster, struct status *status);
/* Makes a replica the master at once, with no election. */
enum status_code cluster_promote(struct cluster *cluster, unsigned replica, struct status *status);

/* The node that serves a slot or a key, as the first that runs sees it; or -1. */
int cluster_slot_owner(struct cluster *cluster, unsigned slot);
int cluster_key_owner(struct cluster *cluster, const char *key);

/* Between the two, the slot is migrating and importing, and its keys have moved if `keys` says so.
 */
enum status_code cluster_begin_move(struct cluster *cluster, unsigned slot, unsigned to, bool keys,
                                    struct status *status);
enum status_code cluster_end_move(struct cluster *cluster, unsigned slot, unsigned to,
                                  struct status *status);
enum status_code cluster_move_slot(struct cluster *cluster, unsigned slot, unsigned to,
                                   struct status *status);

/* Sends one command on a new connection, and waits. The reply lasts until the next call of any
 * function here. Where there is none, it is an error that says why. The first splits at spaces. */
const struct redis_reply *cluster_ask(struct cluster *cluster, int node, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
const struct redis_reply *cluster_send(struct cluster *cluster, int node,
                                       const struct resp *command);
/* A blocking socket, not authenticated, or -1. */
int cluster_connect(const struct cluster *cluster, unsigned node);

#endif
